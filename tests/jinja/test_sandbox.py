import tracemalloc
from contextlib import suppress

import pytest

from chatcodec import ChatTemplate, LimitError, Limits, TemplateError, TemplateRaised
from chatcodec.jinja import Program
from chatcodec.jinja.compiler import write_source
from chatcodec.jinja.syntax import Survey, parse
from random_templates import FILTERS, METHODS, PRIVATE, escape_attempts

HI = [{"role": "user", "content": "Hi."}]
DOUBLING = "{%% set n = namespace(s=%s) %%}{%% for i in range(64) %%}{%% set n.s = %s %%}{%% endfor %%}{{ n.s }}"
SMALL = Limits(steps=200_000, output_chars=200_000)


@pytest.mark.parametrize(
    "value", ["'a'", "'a'|safe", "messages", "namespace", "namespace()", "range(2)|map('int')", "'a'.upper"]
)
def test_python_attributes_are_out_of_reach(value):
    for name in PRIVATE:
        for source in escape_attempts(value, name):
            assert ChatTemplate(source).render(HI) in ("", "False"), source


def test_no_template_text_enters_the_python_source():
    tree = parse(
        "zzz{% macro zzz(zzz1='zzz') %}{{ zzz1.zzz(zzz=1)|zzz }}{% endmacro %}{% set zzz.zzz = {'zzz': zzz()} %}"
    )
    source = write_source(tree, Survey(tree), {}, with_spans=False)
    assert "zzz" in source.constants.values()
    assert "zzz" not in "".join(source.lines)


def test_objects_are_seen_as_plain_data():
    class Image:
        def save(self):
            raise AssertionError

    template = ChatTemplate("{{ messages[0].image }}{{ messages[0].image.save is defined }}")
    assert template.render([{"role": "user", "image": Image()}]) == "<Image>False"


@pytest.mark.parametrize("messages", [HI, [{"parts": [1]}], [{"parts": [1], "name": None}]])
@pytest.mark.parametrize(
    "change",
    [
        *("messages.append(1)", "messages[0].update(a=1)", "tools[0].clear()", "option.pop()"),
        "(messages[0].parts or messages).pop()",
    ],
)
def test_the_request_cannot_be_changed(change, messages):
    with pytest.raises(TemplateError, match="not the request"):
        ChatTemplate(f"{{{{ {change} }}}}").render(messages, tools=[{"a": 1}], option=[1])


@pytest.mark.parametrize(
    "source",
    [
        "{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}",
        "{% for a in range(99999) %}0123456789{% endfor %}",
        "{% for a in [1] recursive %}{{ loop([1, 1]) }}{% endfor %}",
        "{% macro m() %}{{ m() }}{% endmacro %}{{ m() }}",
        "{% macro m(n) %}{% if n %}{{ m(n - 1) }}{{ m(n - 1) }}{% endif %}{% endmacro %}{{ m(60) }}",
        "{% macro m() %}{{ m(varargs, varargs) if varargs|string|length else '' }}{% endmacro %}{{ m() }}",
        "{% set a = [] %}{% set n = namespace(l=a) %}{% for i in range(64) %}{% set b = [] %}"
        "{% set _ = n.l.extend([b, b]) %}{% set n.l = b %}{% endfor %}{{ a }}",
        *(
            DOUBLING % ("'x'", step)
            for step in ("n.s ~ n.s", "n.s + n.s", "n.s + 'x' + n.s", "n.s * 2", "[n.s, n.s]|join")
        ),
        *(
            DOUBLING % ("'xx'", step)
            for step in ("n.s.replace('x', 'xx')", "'%s%s' % (n.s, n.s)", "'{0}{0}'.format(n.s)")
        ),
        *(DOUBLING % ("'\"'", step) for step in ("n.s|tojson", "[n.s, n.s]|string", "n.s.join('abc')")),
        *(
            DOUBLING % ("[1]", step)
            for step in ("n.s + n.s", "[n.s, n.s]", "{'a': n.s, 'b': n.s}", "[n.s] * 2", "[n.s, n.s]|sum(start=[])")
        ),
        DOUBLING % ("3", "n.s * n.s"),
        "{% set n = namespace(s='x') %}{% for i in range(64) %}{% set n.s %}{{ n.s }}{{ n.s }}{% endset %}{% endfor %}",
        "{% macro m(s) %}{{ s }}{{ s }}{% endmacro %}" + DOUBLING % ("'x'", "m(n.s)"),
        "{% for a in range(99999) %}{% for b in range(99999) if not b %}{% endfor %}{% endfor %}",
        "{{ 9 ** (9 ** 9) }}",
        "{{ range(10**9)|list }}",
        "{{ lipsum(10**9) }}",
        *(
            f"{{{{ 'x'{wide} }}}}"
            for wide in (".ljust(10**10)", "|center(10**10)", "|indent(10**10)", "|batch(10**10, 1)|list")
        ),
        "{{ '\t'.expandtabs(2**30) }}",
        "{{ 1|round(10**9, 'ceil') }}",
        "{{ '%9999999999s'|format('x') }}",
        "{{ '%*s' % (10**10, 'x') }}",
        "{{ '{:{}}'.format('x', 10**10) }}",
        "{{ [[1]]|tojson(indent=10**10) }}",
        "{{ " + "(" * 5000 + "1" + ")" * 5000 + " }}",
        "{{ 1" + "|abs" * 5000 + " }}",
        "{% for a in 'x' %}" * 30 + "{% endfor %}" * 30,
        "x" * 600_000,
    ],
    ids=lambda source: source[-60:],
)
@pytest.mark.parametrize("call", ["render", "apply"])
def test_runaway_templates_are_stopped(source, call):
    with pytest.raises(LimitError):
        getattr(ChatTemplate(source, limits=SMALL), call)(HI)


@pytest.mark.parametrize("with_spans", [False, True])
@pytest.mark.parametrize("value", ["text", "many", "table", "own"])
def test_work_on_a_large_value_is_paid_for(value, with_spans):
    """Else a loop could repeat it some thousands of times before any limit is looked at."""
    size = 40_000
    variables = {
        "messages": [],
        "text": " Ab," * size,
        "many": ["a"] * size,
        "table": dict.fromkeys(map(str, range(size))),
    }
    operations = [f"|{name}" for name in (*FILTERS, "from_json", "pprint")] + [f".{name}" for name in METHODS]
    expressions = [value + operation.replace("@", "'b'") for operation in (*operations, "[1:]", ".copy()", " ~ ''")]
    statements = [
        f"{{% set x = {each} %}}" for each in (*expressions, f"namespace({value})", f"{value}|replace('A', '')")
    ]
    printed = [f"{{{{ {each} }}}}." for each in (value, f"{value} + {value}")]
    limits = Limits(steps=1000, steps_per_byte=0)
    start, unpaid = f"{{% set own = '{'A ' * size}' %}}" * (value == "own"), []
    for statement in (*statements, *printed, f"{{% autoescape true %}}{printed[0]}{{% endautoescape %}}"):
        program = Program(start + statement, {}, limits)
        with suppress(TemplateError, LimitError):
            program.run(variables, None, with_spans)
            tracemalloc.start()
            text = program.run(variables, None, with_spans)[0]
            if tracemalloc.get_traced_memory()[1] > size + len(text) * with_spans:
                unpaid.append(statement)
            tracemalloc.stop()
    assert unpaid == []


def test_a_long_loop_that_ends_early_pays_little():
    source = "{% for a in range(2000) %}{% for b in range(99999) %}{% break %}{% endfor %}{% endfor %}done"
    assert ChatTemplate(source, limits=SMALL).render(HI) == "done"


def test_slow_steps_meet_the_clock():
    source = "{% set s = 'a' * 3000000 %}{% for i in range(99999) %}{{ s.title() == '' or '' }}{% endfor %}"
    with pytest.raises(LimitError, match=r"Limits\.seconds"):
        ChatTemplate(source, limits=Limits(seconds=0.05)).render(HI)


def test_allowances_grow_with_the_request():
    source = "{% set n = namespace(s='') %}{% for m in messages %}{% set n.s = n.s + m.content %}{% endfor %}{{ n.s }}"
    messages = [{"role": "user", "content": "x" * 1000}] * 1000
    assert len(ChatTemplate(source, limits=SMALL).render(messages)) == 1_000_000


@pytest.mark.parametrize(
    ("source", "line", "words"),
    [
        ("a\n\n{% for m in messages %}", 3, "endfor"),
        ("a\n{{ 1 }}\n{{ absent.key }}", 3, "'absent' is undefined"),
        ("{% macro f() %}\n{{ 'a' + 1 }}\n{% endmacro %}\n{{ f() }}", 2, "concatenate"),
        ("\n{{ 1|nope }}", 2, "no filter named 'nope'"),
        ("\n{% include 'other' %}", 2, "another file"),
        ("{{ {}.pop(7 ** 9999) }}", 1, "no such key"),
        ("{% break %}", 1, "outside a loop"),
    ],
)
def test_faults_name_the_line(source, line, words):
    with pytest.raises(TemplateError, match=words) as caught:
        ChatTemplate(source).render(HI)
    assert caught.value.line == line


def test_raise_exception_gives_the_templates_words():
    with pytest.raises(TemplateRaised) as caught:
        ChatTemplate("{{ raise_exception('No ' ~ messages[0].role) }}").render(HI)
    assert str(caught.value) == "No user"
