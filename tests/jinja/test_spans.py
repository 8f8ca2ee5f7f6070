from itertools import product

import pytest

from chatcodec import Limits, TemplateError
from chatcodec.jinja import Program, spans


def marked(source):
    """The render, with its input in «»."""
    variables = {"messages": [], "x": "in", "pad": " in \n", "d": {"k": "v"}}
    variables |= {"trusted": spans.tag("<a>X", 0), "other": spans.tag("o", 1)}
    parts = spans.prompt_parts(Program(source, {"eos_token": "</s>"}, Limits()).run(variables, None, True)[1], {0})
    return "".join(f"«{part.text}»" if part.is_input else part.text for part in parts)


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("a{{ x }}{{ eos_token }}", "a«in»</s>"),
        ("{% set t = '<' + x + '>' %}{{ t ~ t }}", "<«in»><«in»>"),
        ("{% macro f(a) %}<{{ a }}>{% endmacro %}{{ f(x) }}{{ f('own')|upper }}", "<«in»><OWN>"),
        ("{% set t %} <{{ pad }}{% endset %}{{ t|trim }}", "<« in»"),
        ("{{ ('<a>' ~ x ~ ',<b>').split(',')|reverse|join('|') }}", "<b>|<a>«in»"),
        ("{{ ('<a>' ~ x ~ '<b>')[1:-1] }}{{ ('ab' ~ x)[::-1] }}", "a>«in»<b«ni»ba"),
        ("{{ ('<a>' ~ x) * 2 }}", "<a>«in»<a>«in»"),
        ("{{ ('<a> ' ~ x).title() }}{{ ('ß' ~ x)|upper }}", "<A> «In»SS«IN»"),
        ("{{ '<%s|%s>'|format(x, 'own') }}{{ '<{}|{a}>'.format(x, a='own') }}", "<«in»|own><«in»|own>"),
        ("{{ '<a>X<b>'.replace('X', x) }}{{ ('X' ~ x)|replace('X', '<c>') }}", "<a>«in»<b><c>«in»"),
        ("{{ ('<a>\n' ~ x)|indent(2) }}", "<a>\n  «in»"),
        ("{{ '<a>' ~ (x|safe) }}{{ '[A]' + x|safe }}", "<a>«in»[A]«in»"),
        ("{{ ['<a>', x]|tojson }}", '«["»<a>«", "in"]»'),
        ("{{ absent|default('<a>') }}{{ {'in': '<b>'}[x] }}{{ ['<c>']|first }}", "<a><b><c>"),
        ("{% for k, v in d.items() %}{{ k }}={{ v }}{% endfor %}", "«k»=«v»"),
    ],
)
def test_spans_survive(source, expected):
    assert marked(source) == expected


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("{{ x.replace('in', '<tok>') }}", "«<tok>»"),
        ("{{ ('<a>' ~ x)|replace('in', '<tok>') }}", "<a>«<tok>»"),
        ("{{ 'a'.ljust(3, x[0]) }}", "a«ii»"),
        ("{{ 'a b c'|wordwrap(1, wrapstring=x) }}", "«ainbinc»"),
    ],
)
def test_input_cannot_steer_text_into_being_the_templates(source, expected):
    assert marked(source) == expected


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("{{ trusted.replace('X', x) }}", "<a>«in»"),
        ("{{ ('<b>' ~ trusted)|replace('X', '<c>' ~ x) }}", "<b><a><c>«in»"),
        ("{{ trusted.replace('X', other) }}", "<a>«o»"),
        ("{{ 'a b'|wordwrap(1, wrapstring=other) }}", "«aob»"),
    ],
)
def test_input_put_into_a_trusted_message_stays_input(source, expected):
    assert marked(source) == expected


def test_errors_call_every_text_a_str():
    with pytest.raises(TemplateError, match="'str object' has no attribute 'nothing'"):
        marked("{{ 'a'.nothing() }}")


def test_compacted_pieces_give_the_same_parts():
    leaves = [
        "",
        "in",
        spans.TemplateText(""),
        spans.TemplateText("<a>"),
        spans.join(["in", spans.TemplateText("<b>"), "put"]),
    ]
    for before, *pieces, after in product(leaves, repeat=5):
        compacted = spans.compacted(pieces)
        assert len(compacted) <= 3
        assert spans.prompt_parts([before, *compacted, after]) == spans.prompt_parts([before, *pieces, after])
        assert spans.prompt_parts(spans.flatten(compacted)) == spans.prompt_parts(pieces)
