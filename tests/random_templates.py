"""Random Jinja templates, and the comparison of our render with Jinja's under the settings of transformers."""

import json
import re
from copy import deepcopy

from jinja2.ext import LoopControlExtension
from jinja2.sandbox import ImmutableSandboxedEnvironment

from chatcodec import ChatError, LimitError, Limits
from chatcodec.jinja import Program, spans

INPUT = "§"
"""In every input string and in no template, so that its span can be checked."""
VARIABLES = {
    "messages": [
        {"role": "§user", "content": " §a,§B\n§c "},
        {"role": "§bot", "content": [{"type": "§t", "text": "§<x>"}], "items": 3, "n": 1.5e-7},
        {"role": "§user"},
    ],
    "word": "§Hi §there",
    "count": 3,
    "nothing": None,
    "table": {"b": 1, "a": [True, None, "§é"]},
}
NAMES = ["a", "b", "c", "m", "word", "count", "nothing", "table", "messages", "absent"]
KEYS = ["role", "content", "a", "b", "n", "text", "absent", "update"]
LITERALS = [
    "''",
    "'a'",
    "' x y '",
    "'A,b\\nc'",
    "'<%s>'",
    "'[{}|{}]'",
    "'ß&\"'",
    "0",
    "1",
    "2",
    "7",
    "0.5",
    "true",
    "none",
]
FILTERS = """length trim string list first last upper lower title capitalize int float abs reverse|list sort unique|list
tojson tojson(indent=2) tojson(sort_keys=true) tojson(separators=[',',':']) tojson(true) safe e forceescape items|list dictsort
default(@) default(@,true) join join(@) replace(@,@) replace('',@,2) format(@) indent indent(2,true,true) center(9) trim(@) sum
min max map('upper')|list map(attribute='role')|list map(attribute='n',default=@)|list select|list reject('none')|list
selectattr('content')|list selectattr('role','eq',@)|list rejectattr('n','defined')|list batch(2,@)|list slice(2)|list
wordcount truncate(5) round attr('a') groupby('role')|list striptags urlencode""".split()  # noqa: SIM905
TESTS = """defined undefined none string mapping iterable sequence number boolean true false integer callable
eq(@) in(@) escaped lower""".split()  # noqa: SIM905
METHODS = """strip() lstrip('a_') rstrip(@) split() split(',') split(@,1) rsplit(@,1) splitlines() partition(@) upper() title()
startswith(@) find(@) count(@) replace(@,@) join(@) format(@,@) get(@) get(@,@) items()|list keys()|list values()|list
removeprefix(@) ljust(6) center(7,'-') zfill(4) index(@)""".split()  # noqa: SIM905
LOOP = "index index0 first last length revindex revindex0 previtem nextitem depth cycle(1,2) changed(a)".split()  # noqa: SIM905


class Writer:
    """`choose(options)` makes every decision, so that a seed or a fuzzer can drive it."""

    def __init__(self, choose):
        self.choose = choose

    def template(self):
        return "{% set ns = namespace(a='', b=0) %}" + self.block(3, False)

    def fill(self, layout, depth):
        return re.sub("@", lambda _: self.expression(depth - 1), layout)

    def expression(self, depth=3):
        choose = self.choose
        if depth <= 0:
            return choose(choose([NAMES, NAMES, LITERALS, LITERALS, ["ns.a", "ns.b", "m.content", "m['role']"]]))
        layout = choose(
            [
                *("@", "@", "@", "(@ ~ @)", "('<' + @ + '>')", "(not @)", "(@ if @)", "(@ if @ else @)"),
                lambda: (
                    f"(@ {choose(['+', '+', '-', '*', '//', '%', '==', '!=', '<', 'in', 'not in', 'and', 'or'])} @)"
                ),
                lambda: choose(["[@, @]", "(@, @)", "{'a': @}", "range(3)", "dict(a=@)", "(@)[@]", "(-@)"]),
                lambda: f"(@ if count)[{choose(['0', '-1', '1:', ':-1', '::-1', '1:3'])}]",
                lambda: f"(@).{choose(KEYS)}",
                lambda: f"(@|{choose(FILTERS)})",
                lambda: f"(@|string|{choose(FILTERS)})",
                lambda: f"(@ is {choose(TESTS)})",
                lambda: f"(@|int is {choose(['even', 'odd', 'divisibleby(3)'])})",
                lambda: f"((@).{choose(METHODS)})",
                lambda: f"((@ ~ word ~ @).{choose(METHODS)})",
                lambda: f"(loop.{choose(LOOP)} if loop is defined)",
                lambda: (
                    f"({choose(['f(@)', 'f(@, b=@)', 'f()', 'g(@, @, @)', 'g(c=@)'])} if f is defined and g is defined)"
                ),
            ]
        )
        return self.fill(layout() if callable(layout) else layout, depth)

    def tag(self, text):
        return f"{{%{self.choose(['', '', '-', '+'])} {text} {self.choose(['', '', '-'])}%}}"

    def block(self, depth, in_loop):
        return "".join(self.statement(depth, in_loop) for _ in range(self.choose([1, 2, 3, 4])))

    def statement(self, depth, in_loop):
        choose, tag = self.choose, self.tag
        name = choose(NAMES[:5])

        def value():
            return self.expression(choose([0, 0, 1, 1, 2]))

        def nest(opener, closer, in_loop=in_loop, middle=()):
            branches = [tag(text) + self.block(depth - 1, in_loop and closer == "endif") for text in middle]
            return tag(opener) + self.block(depth - 1, in_loop) + "".join(branches) + tag(closer)

        def loop():
            items = choose(["messages", "messages[1:]", "range(3)", "[]", "table", "word|list", value()])
            test = choose(["", "", f" if {value()}", " if ns.b != 1", " recursive"])
            return nest(f"for {choose(['m', name])} in {items}{test}", "endfor", True, choose([(), (), ("else",)]))

        simple = [
            lambda: choose(["x", " ", "\n", "\n  ", "y\r\n", "{# note #}\n"]),
            lambda: f"{{{{{choose(['', '-'])} {value()} {choose(['', '-'])}}}}}",
            lambda: f"{{{{ {name} }}}}",
            lambda: tag(f"set {choose([name, name, 'ns.a', 'ns.b'])} = {value()}"),
            lambda: tag(f"set a, b = {value()}, {value()}"),
            lambda: tag(f"if {value()}") + tag(choose(["break", "continue"])) + tag("endif") if in_loop else "",
            lambda: f"{{{{ loop.{choose(LOOP)} }}}}" if in_loop else "{{ caller(1) if caller is defined }}",
        ]
        nested = [
            loop,
            loop,
            lambda: nest(f"if {value()}", "endif", middle=choose([(), ("else",), (f"elif {value()}", "else")])),
            lambda: nest(f"macro {choose(['f(a, b=a)', 'g(a=1, b=c, c=2)', 'f(m)'])}", "endmacro", False),
            lambda: nest(f"set {name}{choose(['', ' | trim', ' | upper'])}", "endset"),
            lambda: nest(f"filter {choose(['trim', 'upper', 'indent(1)'])}", "endfilter"),
            lambda: nest(f"with {name} = {value()}", "endwith"),
            lambda: tag("if f is defined") + nest("call(c) f(1)", "endcall", False) + tag("endif"),
        ]
        return choose(simple + nested if depth else simple)()


def _tojson(value, ensure_ascii=False, indent=None, separators=None, sort_keys=False):
    return json.dumps(value, ensure_ascii=ensure_ascii, indent=indent, separators=separators, sort_keys=sort_keys)


JINJA = ImmutableSandboxedEnvironment(
    trim_blocks=True, lstrip_blocks=True, extensions=[LoopControlExtension], optimized=False
)
JINJA.filters["tojson"] = _tojson
LIMITS = Limits(steps=200_000, output_chars=100_000)
_PYTHON_OBJECT = re.compile(r"(?i) at 0x|0x7f|(<|&lt;|%3c)(function|bound|built-in|macro)")


def compare(source):
    """Returns whether Jinja rendered it. We may run what Jinja refuses only in the ways that llama.cpp does."""
    try:
        program = Program(source, {}, LIMITS)
        ours, pieces = program.run(dict(VARIABLES), None)[0], program.run(dict(VARIABLES), None, True)[1]
    except LimitError:
        return False
    except ChatError as error:
        ours, pieces = error, None
    try:
        theirs = JINJA.from_string(source).render(deepcopy(VARIABLES))  # Its `indent` changes a list in place.
    except Exception:
        return False
    if _PYTHON_OBJECT.search(theirs):
        return False
    assert ours == theirs, source
    assert "".join(pieces) == theirs, source
    assert not any(INPUT in part.text for part in spans.prompt_parts(pieces) if not part.is_input), source
    return True


PRIVATE = """__class__ __globals__ __init__ __dict__ __call__ __self__ gi_frame gi_code mro body __defaults__ leaves
_iterable _undefined_obj encode translate unescape""".split()  # noqa: SIM905


def escape_attempts(value, name):
    """Templates that print something only if they reach the Python attribute `name` of `value`."""
    reads = (f"x.{name}", f"x['{name}']", f"x|attr('{name}')", f"[x]|map(attribute='{name}')|first")
    start = f"{{% set ns = namespace() %}}{{% set x = {value} %}}"
    return [*(f"{start}{{{{ ({read}) is defined }}}}" for read in reads), f"{start}{{{{ '{{0.{name}}}'.format(x) }}}}"]
