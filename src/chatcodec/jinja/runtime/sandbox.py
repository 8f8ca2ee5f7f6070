"""The sandbox: all that a template can do to a value, which is attributes, items, calls and operators.

Each has Jinja's meaning. A template holds no Python function, and reaches no Python attribute. Methods run from the
allow-list below, and what is not listed is undefined.
"""

import re
from collections.abc import Callable, Sequence
from functools import partial, reduce
from itertools import count
from typing import Any

from jinja2 import Environment
from jinja2.runtime import LoopContext, Undefined
from jinja2.utils import Cycler, Joiner
from markupsafe import Markup
from msgspec import Struct

from chatcodec.base.errors import LimitError
from chatcodec.jinja import spans
from chatcodec.jinja.runtime import strings
from chatcodec.jinja.runtime.run import Run
from chatcodec.jinja.syntax import Signature

TEXT_READERS = frozenset(
    """capitalize casefold count endswith find index isalnum isalpha isascii isdecimal isdigit isidentifier islower
    isnumeric isprintable isspace istitle isupper lower lstrip partition removeprefix removesuffix rfind rindex
    rpartition rsplit rstrip split splitlines startswith strip swapcase title upper""".split()  # noqa: SIM905
)
DICT_READERS = frozenset({"get", "items", "keys", "values"})
_PADDERS = frozenset({"center", "ljust", "rjust", "zfill"})
_TEXT_METHODS = TEXT_READERS | _PADDERS | {"expandtabs", "format", "format_map", "join", "replace"}
_METHODS: dict[type, frozenset[str]] = {
    **dict.fromkeys((*spans.UNESCAPED, Markup, spans.SafeMixed), _TEXT_METHODS),
    dict: DICT_READERS | {"copy"},
    list: frozenset({"copy", "count", "index"}),
    tuple: frozenset({"count", "index"}),
    range: frozenset({"count", "index"}),
    int: frozenset({"bit_length"}),
    float: frozenset({"is_integer"}),
    LoopContext: frozenset({"changed", "cycle"}),
    Cycler: frozenset({"next", "reset"}),
}
_LOOP_FIELDS = "depth depth0 first index index0 last length nextitem previtem revindex revindex0"
_GROUP = type(Environment().call_filter("groupby", [[0]], [0])[0])
_FIELDS: dict[type, frozenset[str]] = {
    LoopContext: frozenset(_LOOP_FIELDS.split()),
    Cycler: frozenset({"current", "items", "pos"}),
    _GROUP: frozenset({"grouper", "list"}),
    range: frozenset({"start", "step", "stop"}),
}
# transformers refuses these, but llama.cpp runs them and some published templates rely on that.
MUTATORS: dict[type, frozenset[str]] = {
    list: frozenset({"append", "clear", "extend", "insert", "pop", "remove", "reverse"}),
    dict: frozenset({"clear", "pop", "popitem", "setdefault", "update"}),
}
DICT_NAMES = frozenset(dir(dict))
"""`value.name` means the key only when a dict has no attribute of that name."""
ATTRIBUTES = DICT_NAMES.union(*_METHODS.values(), *_FIELDS.values())
INTEGER_BITS = 2**16
MISSING: Any = object()
_TEXT_AND_MARKUP = {str, Markup}
_FIELD_STEP = re.compile(r"\.([^.\[]+)|\[([^\]]+)\]")


class Namespace(Struct, eq=False):
    values: dict[str, Any]

    def __repr__(self) -> str:
        return "<Namespace>"


class Function(Struct, eq=False):
    """A global function or a method, which a template may call. `run` takes the `Run` first."""

    name: str
    run: Callable[..., Any]

    def __repr__(self) -> str:
        return f"<function {self.name}>"


class Macro(Struct, eq=False):
    """`body` is the compiled function, which writes to the run's output."""

    signature: Signature
    body: Callable[..., None]

    def __repr__(self) -> str:
        return f"<Macro {self.signature.name!r}>"


def attribute(value: Any, name: str) -> Any:
    """`value.name`."""
    kind = type(value)
    if kind is Namespace:
        found = value.values.get(name, MISSING)
    elif kind is dict and name not in DICT_NAMES:
        found = value.get(name, MISSING)
    elif kind is Undefined:
        return value[name]  # It raises, with the name of what is undefined.
    elif name in _METHODS.get(kind, ()):
        return Function(name, lambda run, /, *args, **kwargs: call_method(run, value, name, *args, **kwargs))
    else:
        found = getattr(value, name) if name in _FIELDS.get(kind, ()) else MISSING
    return Undefined(None, value, name) if found is MISSING else found


def field(value: Any, name: str, absent: Any) -> Any:
    """`value.name` or `value["name"]`, where the value is no dict and the name is not in `ATTRIBUTES`."""
    if type(value) is Namespace:
        return value.values.get(name, absent)
    return value[name] if type(value) is Undefined else absent


def item(value: Any, key: Any) -> Any:
    """`value[key]`."""
    try:
        return value[key]
    except TypeError, LookupError:
        return attribute(value, key) if isinstance(key, str) else Undefined(None, value, key)


def namespace_of(value: Any) -> dict[str, Any]:
    if type(value) is not Namespace:
        raise TypeError("cannot assign an attribute on something that is not a namespace")
    return value.values


def call(run: Run, target: Any, /, *args: Any, **kwargs: Any) -> Any:
    kind = type(target)
    if kind is Function:
        return target.run(run, *args, **kwargs)
    if kind is Macro:
        for each in (*args, *kwargs.values()) if target.signature.extras else ():
            run.weigh(each)
        return run.take(len(run.out), spans.join, target.body(*target.signature.bind(args, kwargs, MISSING)))
    if kind in (LoopContext, Joiner, Undefined):
        return target(*args, **kwargs)
    raise TypeError(f"a {kind.__name__} is not callable")


def call_method(run: Run, value: Any, name: str, /, *args: Any, **kwargs: Any) -> Any:
    """`value.name(...)`."""
    kind = type(value)
    if kind is str and name == "replace":
        return strings.replace(run, value, *args, **kwargs)
    if name in MUTATORS.get(kind, ()):
        if name in ("extend", "update"):
            args = tuple(each if isinstance(each, dict) else list(each) for each in args)
        run.change(value, (args, kwargs))
    elif name not in _METHODS.get(kind, ()):
        return call(run, attribute(value, name), *args, **kwargs)
    elif isinstance(value, str):
        return _call_text_method(run, run.made(value), name, args, kwargs)
    elif name in ("copy", "count", "index"):
        run.made(value)
    return getattr(value, name)(*args, **kwargs)


def _call_text_method(run: Run, text: str, name: str, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    if name in TEXT_READERS:
        if isinstance(text, (spans.SpanText, spans.SafeMixed)):
            return spans.call_method(text, name, args, kwargs)
        return getattr(text, name)(*args, **kwargs)
    if name in _PADDERS:
        return strings.padded(run, text, name, args)
    if name == "join":
        return strings.join(run, text, *args)
    if name == "replace":
        return strings.replace(run, text, *args, **kwargs)
    if name == "expandtabs":
        run.allow(text.count("\t") * max((8, *args, *kwargs.values())))
        return spans.recased(text, lambda plain: plain.expandtabs(*args, **kwargs))
    if name == "format_map":
        kwargs, args = args[0], []
    return strings.braces(run, text, partial(_format_field, args, kwargs, count()))


def _format_field(args: Sequence[Any], kwargs: dict[str, Any], automatic: count[int], field: str) -> Any:
    head = re.split(r"[.\[]", field)[0]
    value = args[int(head or next(automatic))] if head.isdigit() or not head else kwargs[head]
    for name, key in _FIELD_STEP.findall(field, len(head)):
        value = attribute(value, name) if name else item(value, int(key) if key.isdigit() else key)
    return value


def add(run: Run, left: Any, right: Any, *more: Any) -> Any:
    """A chain of `+`."""
    if more or (type(left) is not type(right) and isinstance(left, str)):
        operands = (left, right, *more)
        kinds = set(map(type, operands))
        if kinds <= spans.UNESCAPED or kinds == _TEXT_AND_MARKUP:
            run.allow(sum(map(len, operands)))
            return run.made(spans.add(operands)) if Markup in kinds else spans.join(operands)
        if more:
            return reduce(partial(add, run), operands)
    total = left + right
    if isinstance(total, (list, tuple)):
        run.weigh(min(left, right, key=len))  # The longer one is paid for, and often is a list that keeps growing.
    return run.made(total) if isinstance(total, (str, list, tuple)) else total


def multiply(run: Run, left: Any, right: Any) -> Any:
    if isinstance(left, int) and isinstance(right, int):
        _check_integer(left.bit_length() + right.bit_length())
    for repeated, times in ((left, right), (right, left)):
        if isinstance(repeated, (str, list, tuple)) and isinstance(times, int) and times > 0:
            run.allow(len(repeated) * times)
            if not isinstance(repeated, str):
                run.weigh(repeated, times)
    return left * right


def power(_run: Run, base: Any, exponent: Any) -> Any:
    if isinstance(base, int) and isinstance(exponent, int) and abs(base) > 1:
        _check_integer(base.bit_length() * exponent)
    return base**exponent


def modulo(run: Run, left: Any, right: Any) -> Any:
    return strings.percent(run, left, right) if isinstance(left, str) else left % right


def _check_integer(bits: int) -> None:
    if bits > INTEGER_BITS:
        raise LimitError(f"the template computes an integer of more than {INTEGER_BITS:,} bits")
