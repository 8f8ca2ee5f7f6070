"""The sandbox: all that a template can reach from a value, which is attributes, items and calls.

Each has Jinja's meaning. A template holds no Python function, and reaches no Python attribute. Methods run from the
allow-lists in `costs.py`, and what is not listed is undefined.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import count
from typing import Any

from jinja2 import Environment
from jinja2.runtime import LoopContext, Undefined
from jinja2.utils import Cycler, Joiner
from msgspec import Struct

from chatcodec.jinja import spans
from chatcodec.jinja.runtime import costs, strings
from chatcodec.jinja.runtime.costs import Cost, Operation
from chatcodec.jinja.runtime.run import SMALL, Namespace, Run
from chatcodec.jinja.syntax import Signature

MISSING: Any = object()
_FIELD_STEP = re.compile(r"\.([^.\[]+)|\[([^\]]+)\]")


class Function(Struct, eq=False):
    """A global function or a method, which a template may call. `run` takes the `Run` first."""

    name: str
    run: Operation

    def __repr__(self) -> str:
        return f"<function {self.name}>"


class Macro(Struct, eq=False):
    """`body` is the compiled function, which writes to the run's output."""

    signature: Signature
    body: Callable[..., None]

    def __repr__(self) -> str:
        return f"<Macro {self.signature.name[:80]!r}>"


def undefined(value: Any, key: Any) -> Undefined:
    """It holds only its message, as the value and the key could be large."""
    lacking = f"attribute {str.__getitem__(key, slice(80))!r}" if isinstance(key, str) else "such item"
    return Undefined(f"'{'str' if isinstance(value, str) else type(value).__name__} object' has no {lacking}")


def attribute(value: Any, name: str) -> Any:
    """`value.name`."""
    kind = type(value)
    if kind is Namespace:
        found = value.values.get(name, MISSING)
    elif kind is dict and name not in DICT_NAMES:
        found = value.get(name, MISSING)
    elif kind is Undefined:
        return value[name]  # It raises, with the name of what is undefined.
    elif name in METHODS.get(kind, ()) and name not in costs.MUTATORS.get(kind, ()):
        return Function(name, lambda run, /, *args, **kwargs: call_method(run, value, name, *args, **kwargs))
    else:
        found = getattr(value, name) if name in _FIELDS.get(kind, ()) else MISSING
    return undefined(value, name) if found is MISSING else found


def field(value: Any, name: str, absent: Any) -> Any:
    """`value.name` or `value["name"]`, where the value is no dict and the name is not in `ATTRIBUTES`."""
    if type(value) is Namespace:
        return value.values.get(name, absent)
    return value[name] if type(value) is Undefined else absent


def item(value: Any, key: Any) -> Any:
    """`value[key]`, where that is free or has been paid for."""
    try:
        return value[key]
    except TypeError, LookupError:
        return attribute(value, key) if isinstance(key, str) else undefined(value, key)


def lookup(run: Run, value: Any, key: Any) -> Any:
    """`value[key]`, for any key."""
    if isinstance(key, str):
        run.made(key)
    elif type(value) is dict:
        run.spend(costs.search(run, value, key))
    elif type(value) in (spans.Mixed, spans.SafeMixed):
        run.used(value)
    elif type(value) is range:
        run.spend(run.weight(value[:0]))
    return item(value, key)


def sliceable(run: Run, value: Any, has_step: bool) -> Any:
    """Pay for slicing what is no plain text or list. With a step, spans are followed one character at a time."""
    if type(value) in (spans.Mixed, spans.SafeMixed, range):
        run.spend(run.weight(value) + has_step * run.count(value))
    return value


def namespace_of(value: Any) -> dict[str, Any]:
    if type(value) is not Namespace:
        raise TypeError("cannot assign an attribute on something that is not a namespace")
    return value.values


def call(run: Run, target: Any, /, *args: Any, **kwargs: Any) -> Any:
    kind = type(target)
    if kind is Function:
        return target.run(run, *args, **kwargs)
    if kind is Macro:
        for each in (*args, *kwargs.values()) if {"varargs", "kwargs"} & {*target.signature.extras} else ():
            run.weigh(each)
        return run.take(len(run.out), spans.join, target.body(*target.signature.bind(args, kwargs, MISSING)))
    if kind in (LoopContext, Joiner, Undefined):
        return target(*args, **kwargs)
    raise TypeError(f"a {kind.__name__} is not callable")


def call_method(run: Run, value: Any, name: str, /, *args: Any, **kwargs: Any) -> Any:
    """`value.name(...)`."""
    if (methods := METHODS.get(type(value))) and (method := methods.get(name)):
        return method(run, value, *args, **kwargs)
    return call(run, attribute(value, name), *args, **kwargs)


def _builtin(name: str) -> Operation:
    return lambda _, value, /, *args, **kwargs: getattr(value, name)(*args, **kwargs)


def _text_reader(name: str) -> Operation:
    gives_text = not name.endswith("with")

    def read(run: Run, text: str, /, *args: Any, **kwargs: Any) -> Any:
        has_spans = gives_text and type(text) is not str and isinstance(text, (spans.SpanText, spans.SafeMixed))
        result = spans.call_method(text, name, args, kwargs) if has_spans else getattr(text, name)(*args, **kwargs)  # type: ignore[arg-type]
        return run.made(result) if isinstance(result, str) and len(result) > SMALL else result

    return read


def _mutator(name: str, cost: Cost) -> Operation:
    method = costs.charged(cost, _builtin(name))

    def change(run: Run, container: Any, /, *args: Any, **kwargs: Any) -> Any:
        if name in ("extend", "update"):
            args = tuple(members(run, each, name == "update") for each in args)
        run.change(container, () if name in ("pop", "remove") else (args, kwargs))
        return method(run, container, *args, **kwargs)

    return change


def members(run: Run, given: Any, as_pairs: bool) -> Any:
    """What `extend`, `update` or `dict` takes, as a dict or list that can be measured."""
    if as_pairs and type(given) is dict:
        run.spend(4 * len(given))  # For the copies on the way.
        return given
    return [run.listed(pair) for pair in run.paced(given, 2)] if as_pairs else run.listed(given)


def _get(run: Run, table: dict[Any, Any], key: Any, default: Any = None, /) -> Any:
    run.spend(costs.search(run, table, key))
    return table.get(key, default)


def _format(run: Run, text: str, /, *args: Any, **kwargs: Any) -> str:
    return strings.braces(run, text, partial(_format_field, run, args, kwargs, count()))


def _format_field(run: Run, args: Sequence[Any], kwargs: Any, automatic: Iterator[int], field: str) -> Any:
    run.spend(4 * len(field))
    head = re.split(r"[.\[]", field)[0]
    value = args[int(head or next(automatic))] if head.isdigit() or not head else kwargs[head]
    for name, key in _FIELD_STEP.findall(field, len(head)):
        value = attribute(value, name) if name else lookup(run, value, int(key) if key.isdigit() else key)
    return value


_OWN_METHODS: dict[str, Operation] = {
    **{name: partial(strings.padded, name) for name in ("center", "ljust", "rjust", "zfill")},
    "expandtabs": strings.expand_tabs,
    "format": _format,
    "format_map": lambda run, text, table: strings.braces(run, text, partial(_format_field, run, [], table, count())),
    "join": lambda run, text, items: strings.join(run, text, run.listed(items)),
    "replace": strings.replace,
    "get": _get,
    "changed": lambda run, loop, *args: loop.changed(*map(run.used, args)),
}


def _method(kind: type, name: str, cost: Cost) -> Operation:
    if name in costs.MUTATORS.get(kind, ()):
        return _mutator(name, cost)
    is_reader = issubclass(kind, str) and name in costs.TEXT_READERS
    return costs.charged(cost, _text_reader(name) if is_reader else _OWN_METHODS.get(name) or _builtin(name))


METHODS = {
    kind: {name: _method(kind, name, cost) for name, cost in prices.items()} for kind, prices in costs.METHODS.items()
}
_LOOP_FIELDS = "depth depth0 first index index0 last length nextitem previtem revindex revindex0"
_GROUP = type(Environment().call_filter("groupby", [[0]], [0])[0])
_FIELDS: dict[type, frozenset[str]] = {
    LoopContext: frozenset(_LOOP_FIELDS.split()),
    Cycler: frozenset({"current", "items", "pos"}),
    _GROUP: frozenset({"grouper", "list"}),
    range: frozenset({"start", "step", "stop"}),
}
DICT_NAMES = frozenset(dir(dict))
"""`value.name` means the key only when a dict has no attribute of that name."""
ATTRIBUTES = DICT_NAMES.union(*METHODS.values(), *_FIELDS.values())
