import random

import pytest

from chatcodec import ChatTemplate
from random_templates import Writer, compare

START = "{% set ns = namespace(a='q', b=0) %}{% set m = messages[0] %}{% set a = 'x y' ~ word %}{% set b = [1, 2] %}"


@pytest.mark.parametrize("seed", range(4))
def test_random_templates(seed):
    writer = Writer(random.Random(seed).choice)
    assert sum(compare(writer.template()) for _ in range(150)) > 30


@pytest.mark.parametrize("seed", range(4))
def test_random_expressions(seed):
    writer = Writer(random.Random(seed).choice)
    assert sum(compare(f"{START}{{{{ {writer.expression()} }}}}") for _ in range(400)) > 120


@pytest.mark.parametrize(
    "source",
    [
        "{% set a = 1 %}{% for i in range(3) %}{{ a }}{% set a = a + 1 %}{{ a }}{% endfor %}{{ a }}",
        "{% for i in range(2) %}{{ late }}{% endfor %}{% set late = 1 %}{{ late }}",
        "{% macro f() %}{{ x }}{% endmacro %}{% set x = 1 %}{{ f() }}{% set x = 2 %}{{ f() }}",
        "{% macro f(a) %}{{ a }}{{ varargs }}{{ kwargs }}{% endmacro %}{{ f(1, 2, k=3) }}{{ f(*[4], **{'z': 5}) }}",
        "{% macro f() %}[{{ caller(2) }}]{% endmacro %}{% call(n) f() %}{{ n }}{{ word }}{% endcall %}",
        "{% for x in [[1, [2]], 3] recursive %}{{ loop.depth }}{{ loop(x) if x is iterable else x }}{% endfor %}",
        "{% set ns = namespace(n=0) %}{% for i in range(5) if ns.n < 2 %}{% set ns.n = ns.n + 1 %}{{ i }}{% endfor %}",
        "{% for i in range(2) %}{% macro f() %}{{ loop.index }}{% endmacro %}{{ f() }}{% set l = loop %}{{ l.last }}{% endfor %}",
        "{% for i in [1] %}{% break %}{% else %}none{% endfor %}",
        "{% for m in messages %}{{ m.role }}{% set m = {'role': 'x'} %}{{ m.role }}{% endfor %}",
        "{% set messages = ['a'] %}{% for m in messages %}{{ m.role }}|{% endfor %}",
        "{{ table.items is defined }}{{ table['keys'] is defined }}{{ table.update is defined }}{{ table.pop }}",
        "{{ messages[1].items is callable }}{{ messages[1]['items'] }}",
        "{{ '\"' + word|safe + '<' }}{{ ('<'|e)[1:] }}{{ ('a'|safe).zfill(3) ~ '<' }}",
        "{% set x = word + '&' + '<'|safe + 'é_1' + '>'|safe + '' %}{{ x }}{{ x + '<' }}",
        "{% autoescape true %}<{{ '<' ~ word ~ ('>'|safe) }}{% set x %}&{% endset %}{{ x }}{% endautoescape %}{{ '<' }}",
        "{% block a %}{{ word }}{% endblock %}{% raw %}{{ x }}{% endraw %}",
        "{% if false %}{{ 1|no_such_filter }}{% include 'x' %}{% endif %}ok",
        "{% set c = cycler('a', 'b') %}{% set j = joiner() %}{% for i in range(3) %}{{ j() }}{{ c.next() }}{% endfor %}",
        "{{ '%(a)s %(b)05.1f%%' % {'a': word, 'b': 2} }}{{ '%*d' % (3, 1) }}{{ '{0[a][0]:>{1}} {w!r} {{}}'.format(table, 6, w=word) }}",
        "{{ [1e-7, 1e16, 0.00001, 10**30, {1: 2, none: 3}, '\\u2028\\x7f\\x01']|tojson }}{{ table|tojson(indent='\\t') }}",
        "{{ {'a': [], 'b': {}}|tojson(indent=0) }}{{ table|tojson(2) }}{{ ('nan'|float)|tojson }}",
        "{% for i in range(3) %}{% if i == 1 %}{% set word = i %}{% endif %}{% for j in 'a' %}{% if j == 1 %}"
        "{% set word = j %}{% endif %}{{ word }}{% endfor %}{% endfor %}",
        "{% set ns = namespace() %}{% for i in range(2) %}{{ ns.f() if i }}{% set x = i %}"
        "{% macro f() %}[{{ x }}]{% endmacro %}{% set ns.f = f %}{% endfor %}",
        "{% for k in table %}{{ loop.previtem }}<{{ k }}>{{ loop.nextitem }}{% endfor %}"
        "{% for k, v in table.items() %}{% if loop.first %}{% continue %}{% endif %}{{ loop.revindex }}{% endfor %}",
        "{% for i in range(20000) if i % 7 %}{{ loop.index if loop.last or i == 9999 }}{% endfor %}",
        "{% if false %}{{ 1|tojson(separators=1) }}{{ 1|tojson(a=1) }}{% endif %}{{ table|tojson(indent=count) }}",
        "{{ nothing|default('a') }}{{ nothing|d('a', true) }}{{ nothing|d('a', false) }}{{ absent|default(none, 1) }}",
        "{{ (1, 2) ~ '%s' }}{% set x = (1, 2) ~ '%s' ~ absent ~ ('<'|safe) %}{{ x + '<' }}",
        "{% set class = 1 %}{% set out = 2 %}{% set s = 3 %}{% set ünï = 4 %}{{ class + out + s + ünï }}",
    ],
)
def test_known_traps(source):
    assert compare(source)


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        (
            "{% set l = [] %}{% for i in range(3) %}{% set _ = l.append(i) %}{% endfor %}{{ l }}{{ l.pop() }}",
            "[0, 1, 2]2",
        ),
        (
            "{% set d = {'a': []} %}{% set _ = d.a.extend([1]) %}{% set _ = d.update(b=2) %}{{ d }}",
            "{'a': [1], 'b': 2}",
        ),
        ("{{ ('{\"a\": [1]}'|from_json).a[0] }}", "1"),
        ("{{ messages|map(attribute='role')|tojson }}", '["user"]'),
        ("{% generation %}a{% set x = 1 %}{% endgeneration %}{{ x }}", "a"),
    ],
)
def test_what_plain_jinja_lacks(source, expected):
    assert ChatTemplate(source).render([{"role": "user", "content": ""}]) == expected
