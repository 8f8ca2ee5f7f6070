"""Templates that try to take time or memory that they do not pay for, and large inputs for every operation."""

from functools import cache, partial

from markupsafe import Markup

from chatcodec.jinja import spans
from chatcodec.jinja.runtime import library, operators, sandbox


def _any(_value):
    return True


def _has_method(name, value):
    return name in sandbox.METHODS.get(type(value), ())


def _method(name):
    return lambda run, value, *args: sandbox.call_method(run, value, name, *args)


OPERATIONS = {
    **{f"|{name}": (_any, operation) for name, operation in library.FILTERS.items()},
    **{f"is {name}": (_any, operation) for name, operation in library.TESTS.items()},
    **{f"{name}()": (_any, function.run) for name, function in library.GLOBALS.items()},
    **{symbol: (_any, operation) for symbol, operation in operators.OPERATORS.items()},
    **{f".{name}": (partial(_has_method, name), _method(name)) for table in sandbox.METHODS.values() for name in table},
    "[]": (_any, sandbox.lookup),
}
"""By name: whether it applies to a value, and the operation. A new one comes in by itself."""


def _with_room(container):
    """A copy that need not move to take one more item. What a move costs is spread over all the items."""
    copy = container.copy()
    if type(copy) is list:
        copy.append(0)
        copy.pop()
    else:
        copy[0] = 0
        del copy[0]
    return copy


@cache
def values(size):
    """Each is a function that gives the value, as some are changed or used up."""
    texts = [
        "a" * size,
        "🙂 \n" * size,
        '<"\t' * size,
        "%s{}" * size,
        Markup("<" * size),
        spans.TemplateText("é " * size),
    ]
    mixed = spans.join([spans.TemplateText("é"), "ā "] * size)
    containers = [["🙂"] * size, [[False]] * size, dict.fromkeys(map(str, range(size)), 1.5)]
    return [
        *(lambda value=value: value for value in (*texts, mixed, range(size), 7**9000, containers[-1].items())),
        *(partial(_with_room, container) for container in containers),
        lambda: iter(containers[0]),
    ]


@cache
def _arguments(size):
    return [(), ("a",), ("é",), (size,), (2, "b" * size), ("", "é" * 99), ("0," * 99,), (None, []), (6, "ceil")]


def arguments(size, value):
    return [*_arguments(size), (value,)]


def _repeated(start, work):
    return start + "{% for a in range(99999) %}{% for b in range(99999) %}" + work + "{% endfor %}{% endfor %}"


def _each_round(start, expression):
    """Few rounds, so that only a price that grows with the value stops it."""
    return start + "{% for a in range(5000) %}{% set x = " + expression + " %}{% endfor %}"


_TEXTS = "{% set s = 'a' * 200000 %}{% set t = 'a' * 200000 %}"
_LISTS = "{% set l = [0] * 20000 %}{% set m = [0] * 20000 %}{% set k = (0,) * 20000 %}"
_MIXED = "{% set s = ('a' ~ messages[0].content) * 20000 %}"
_NUMBERS = "{% set n = 7 ** 20000 %}{% set m = 7 ** 10000 %}"
_CHAIN = "{% set ns = namespace(last=none) %}{% set s = '🙂' * 1000 %}"
_COLLIDING = "range(0, (2 ** 61 - 1) * 3000, 2 ** 61 - 1)"
RUNAWAYS = {
    "a test that searches": "{% set l = range(9999)|list %}{{ l|select('in', l)|list|length }}",
    "a filter over a range": _each_round("{% set r = range(9999) %}", "r|max"),
    "a search of a range": _each_round("{% set r = range(9999) %}", "0.5 in r"),
    "a long strip": "{{ ('a' * 20000).strip('b' * 20000 + 'a') }}",
    "a search from the right": "{{ ('a' * 99999).rfind('ab' + 'a' * 9999) }}",
    "a wide date": "{{ strftime_now('%1000Y' * 9999)|length }}",
    "a key that hides a width": "{{ '%((a))99999999s' % {'(a)': 1} }}",
    "rounding a text": "{{ 'abc'|round(9, 'ceil') }}",
    "no width": "{{ 'a b'|wordwrap('nan'|float) }}",
    "a long word": "{{ (')' * 9999 ~ 'a)')|urlize }}",
    "a wide margin": "{{ {'k' * 9999: [1] * 9999}|pprint }}",
    "deep indents": "{% set ns = namespace(l=[1] * 3000) %}{% for a in range(60) %}{% set ns.l = [[[[ns.l]]]] %}"
    "{% endfor %}{{ ns.l|tojson(indent=8) }}",
    "a sum of lists": "{{ ([[0]] * 9999)|sum(start=[])|length }}",
    "many keys to sort by": "{{ (['a' * 999] * 99)|sort(attribute='0,' * 9999 ~ '0')|length }}",
    "a large filler": "{{ [1]|batch(9999, 'a' * 99999)|list|length }}",
    "colliding numbers": f"{{{{ {_COLLIDING}|unique|list|length }}}}",
    "colliding keys": f"{{{{ dict({_COLLIDING}|batch(2))|length }}}}",
    "a set of colliding numbers": f"{{{{ ({{}}.keys() - {_COLLIDING})|length }}}}",
    "a huge number": "{{ ('f' * 99999)|int(base=16) > 1 }}",
    "a huge literal": "{{ 0x" + "f" * 20000 + " > 1 }}",
    "a growing range": "{% set ns = namespace(r=range(2)) %}{% set n = 7 ** 20000 %}{% for a in range(999) %}"
    "{% set ns.r = ns.r[::n] %}{% endfor %}",
    "a long literal in a list": "{% set ns = namespace(l=[]) %}{% for a in range(999) %}{% set ns.l = ns.l + ['"
    + "a" * 9999
    + "'] %}{% endfor %}",
    **{
        f"texts: {work}": _each_round(_TEXTS, work)
        for work in ("s == t", "'' < s <= t", "'b' in s", "s is eq(t)", "s.startswith(t)", "{'a': 1}[s]", "s|trim")
    },
    **{
        f"lists: {work}": _each_round(_LISTS, work)
        for work in (
            *("l == m", "1 in l", "'a' in l", "k in {}", "{}.get(k)", "{}[k]", "l.count(1)", "l|sort", "l is lower"),
            *("loop.cycle(*l)", "loop.changed(l)", "l.pop(0)", "l ~ ''"),
        )
    },
    **{f"numbers: {work}": _each_round(_NUMBERS, work) for work in ("n // m", "n % m", "m * m", "n is divisibleby(m)")},
    "a text with spans": _each_round(_MIXED, "s[::-1]"),
    "a loop over a text": _TEXTS + "{% for a in range(999) %}{% for b in s %}{% break %}{% endfor %}{% endfor %}",
    "statements with no expression": "{% for a in range(9999) %}" + "x{% with %}{% endwith %}" * 999 + "{% endfor %}",
    "a chain of namespaces": _CHAIN
    + "{% for a in range(9999) %}{% set ns.last = namespace(last=ns.last, s=s ~ a) %}{% endfor %}",
    "a chain of macros": _CHAIN + "{% macro link(last, s) %}{% macro f() %}{{ last }}{{ s }}{% endmacro %}"
    "{% set ns.last = f %}{% endmacro %}{% for a in range(9999) %}{{ link(ns.last, s ~ a) }}{% endfor %}",
    "a chain of filters": _CHAIN + "{% for a in range(9999) %}{% set ns.last = ns.last|map(s ~ a) %}{% endfor %}",
    "variables of a deep macro": _CHAIN
    + "{% macro f(n) %}"
    + "".join(f"{{% set a{n} = s ~ n %}}" for n in range(200))
    + "{{ f(n - 1) if n }}{% endmacro %}{{ f(200) }}",
    "doubled namespaces": _CHAIN + "{% for a in range(9999) %}{% set ns.last = namespace(a=ns.last, b=ns.last) %}"
    "{% endfor %}{{ [ns.last] }}",
    "empty pieces": _repeated("{% set e = '' %}", "{{ e }}" * 99),
}

_LARGE = """'a'*99999 'ab'*9+'a'*9999 '🙂\\n'*50000 (')'*9999~'@a.')*3 '%s{}<&'*9999 ('<'*99999)|safe ('é'~word)*9999
'0.a,'*9999 '9'*4000 [0]*50000 ['a'*999]*99 [[1]]*9999 (0,)*9999 range(99999) range(0,2**75,2**61-1) 7**20000 7**9999
dict(range(600)|batch(2)) {'k'*9999:[1]*999} {(0,)*999:1}.keys() range(9999)|reverse 99999 10**9 -9999 3 'nan'|float
'' 'a' '0' none true [] ns ns.kept messages loop""".split()  # noqa: SIM905
_INFIX = (*operators.OPERATORS, *operators.COMPARISONS)


def costly_template(choose):
    """A loop that applies any operations to large values, and may keep the result. `choose` makes every decision."""

    def expression(depth):
        if not depth:
            return choose("abc")
        value, name = expression(depth - 1), choose(list(OPERATIONS))
        given = [choose(["a", "b", "c", "ns.kept", "attribute=b"]) for _ in range(choose([0, 0, 1, 1, 2, 3]))]
        listed = ", ".join(sorted(given, key=lambda argument: "=" in argument))
        if name.endswith("()"):
            layout = f"{name[:-2]}({choose([value, f'*{value}'])}, {listed})"
        else:
            layout = f"{value} {name}({listed})" if name[0] in "|.i" else f"{value}[b]"
        others = (f"{value} {choose(_INFIX)} {choose('abc')}", f"[{value}, b]", f"{value}[::c]", f"{value}|list")
        return f"({choose([layout, layout, layout, *others])})"

    start = "{% set ns = namespace(kept=[]) %}{% for _ in 'a' %}"
    start += "".join(f"{{% set {name} = {choose(_LARGE)} %}}" for name in "abc")
    use = choose(["{% set x = @ %}", "{% set ns.kept = @ %}", "{{ @ }}", "{% for x in @ %}{% break %}{% endfor %}"])
    return (
        start + "{% for _ in range(99999) %}" + use.replace("@", expression(choose([1, 1, 2, 3]))) + "{% endfor %}" * 2
    )
