"""The filters, tests and global functions that templates see. Each filter and function takes the run first.

They are Jinja's own, except where one must keep spans, check a size before it allocates, or is common enough in chat
templates for its speed to matter.
"""

import json
import random
from collections.abc import Callable, Iterator, Sequence
from datetime import datetime
from functools import partial
from typing import Any, NoReturn, cast

from jinja2 import Environment, filters, nodes, tests, utils
from jinja2.runtime import LoopContext, Undefined
from markupsafe import Markup

from chatcodec.base.errors import LimitError, TemplateRaised
from chatcodec.jinja import spans
from chatcodec.jinja.runtime import sandbox, strings
from chatcodec.jinja.runtime.run import CONTAINERS, Run
from chatcodec.jinja.runtime.sandbox import Function, Macro, Namespace, item
from chatcodec.jinja.tojson import tojson

LONGEST_RANGE = 100_000
_NOT_INPUT = frozenset({spans.TemplateText, bool, int, float, type(None)})


def _numbers(_value: Any, options: Sequence[Any]) -> int:
    return sum(abs(option) for option in options if isinstance(option, int))


def _insertions(value: Any, options: Sequence[Any]) -> int:
    return len(value) * (1 + sum(len(option) for option in options if isinstance(option, str)))


_COSTS: dict[str, Callable[[Any, Sequence[Any]], int]] = {
    "batch": _numbers,
    "slice": lambda value, options: 16 * _numbers(value, options),
    "round": lambda value, options: 1000 * _numbers(value, options),
    "sum": lambda value, _: len(value) * sum(len(each) for each in value if isinstance(each, (list, tuple))) // 64,
    "urlize": _insertions,
    "wordwrap": _insertions,
}
"""For the filters whose work can far outgrow their input: the size to pay for, from the value and the options."""

_QUICK = ("count", "first", "items", "last", "length")
"""The filters that take no longer for a larger input."""


class _Lookups(Environment):
    """What Jinja's filters use to follow an `attribute=` argument."""

    def getitem(self, obj: Any, argument: Any) -> Any:
        return item(obj, argument)


_LOOKUPS = _Lookups()
_CONTEXT = nodes.EvalContext(_LOOKUPS)


def _borrowed(name: str) -> Callable[..., Any]:
    """One of Jinja's filters, paid for by the size of what goes in and comes out."""

    def run_filter(run: Run, value: Any, /, *args: Any, **kwargs: Any) -> Any:
        if (isinstance(value, str) or type(value) in CONTAINERS) and name not in _QUICK:
            run.made(value)
        if name in _COSTS:
            value = list(value) if name == "sum" else value
            run.allow(_COSTS[name](value, (*args, *kwargs.values())))
        result = _LOOKUPS.call_filter(name, value, args, kwargs, eval_ctx=_CONTEXT)
        if type(result) is str:
            is_own = type(value) is spans.TemplateText and _NOT_INPUT.issuperset(map(type, (*args, *kwargs.values())))
            return run.made(spans.TemplateText(result) if is_own else result)
        return (run.weigh(row) for row in result) if name in ("batch", "slice") else result

    return run_filter


def text(value: Any) -> str:
    return value if isinstance(value, str) else str(value)


def _method(name: str) -> Callable[..., Any]:
    return lambda run, value, /, *args: sandbox.call_method(run, text(value), name, *args)


def _trim(run: Run, value: Any, chars: str | None = None) -> Any:
    return sandbox.call_method(run, text(value), "strip", chars)


def _getter(path: Any, default: Any = None) -> Callable[[Any], Any]:
    if isinstance(path, str) and path.isidentifier() and default is None:
        return lambda value: item(value, path)
    return filters.make_attrgetter(_LOOKUPS, path, default=default)


def _join(run: Run, value: Any, d: Any = "", attribute: Any = None) -> str:
    return strings.join(run, str(d), map(str, value if attribute is None else map(_getter(attribute), value)))


def _replace(run: Run, s: Any, old: Any, new: Any, count: int | None = None) -> str:
    return strings.replace(run, s if type(s) is str else str(s), str(old), str(new), -1 if count is None else count)


def _format(run: Run, value: Any, /, *args: Any, **kwargs: Any) -> str:
    if args and kwargs:
        raise TypeError("format takes positional or keyword arguments, not both")
    return strings.percent(run, text(value), kwargs or args)


def _select(keep: bool, by_attribute: bool, run: Run, value: Any, /, *args: Any, **kwargs: Any) -> Iterator[Any]:
    if not value:
        return
    path, rest = (args[0], args[1:]) if by_attribute else (None, args)
    test, rest = (named(TESTS, "test", rest[0]), rest[1:]) if rest else (bool, rest)
    is_key = type(path) is not int and (path or "").isidentifier()
    for each in value:
        run.credit -= 1
        if is_key and type(each) is dict and path in each:
            tested = each[path]
        else:
            tested = _getter(path)(each) if by_attribute else each
        if bool(test(tested, *rest, **kwargs)) is keep:
            yield each
    run.spend(1)


def _map(run: Run, value: Any, /, *args: Any, **kwargs: Any) -> Iterator[Any]:
    if not value:
        return
    if args:
        function = named(FILTERS, "filter", args[0])
        for each in value:
            yield run.weigh(function(run, each, *args[1:], **kwargs))
    else:
        get = _getter(kwargs.pop("attribute"), **kwargs)
        for each in run.paced(value, 1):
            yield run.weigh(get(each)) if kwargs else get(each)


def _default(_run: Run, value: Any, default_value: Any = "", boolean: bool = False) -> Any:
    return default_value if type(value) is Undefined or (boolean and not value) else value


def _attr(_run: Run, value: Any, name: str) -> Any:
    is_key = type(value) is dict and name not in sandbox.DICT_NAMES
    return Undefined(None, value, name) if is_key else sandbox.attribute(value, name)


def _random(run: Run, value: Any) -> Any:
    run.repeatable = False
    return random.choice(value) if len(value) else Undefined("the sequence is empty")


def named(table: dict[str, Callable[..., Any]], what: str, name: str) -> Callable[..., Any]:
    if name not in table:
        raise TypeError(f"there is no {what} named {name!r}")
    return table[name]


_OWN_FILTERS: dict[str, Callable[..., Any]] = {
    **{name: _method(name) for name in ("capitalize", "lower", "upper")},
    **dict.fromkeys(("d", "default"), _default),
    **dict.fromkeys(("e", "escape"), lambda run, value: run.made(spans.escaped(text(value)))),
    **dict.fromkeys(("from_json", "fromjson"), lambda run, value: json.loads(run.made(value))),
    "attr": _attr,
    "center": lambda run, value, width=80: strings.padded(run, text(value), "center", (width,)),
    "forceescape": lambda run, value: run.made(spans.escaped(str(value))),
    "format": _format,
    "indent": strings.indent,
    "join": _join,
    "list": lambda run, value: run.made(list(value)),
    "map": _map,
    "random": _random,
    "reject": partial(_select, False, False),
    "rejectattr": partial(_select, False, True),
    "replace": _replace,
    "safe": lambda run, value: spans.safe(run.made(text(value))),
    "select": partial(_select, True, False),
    "selectattr": partial(_select, True, True),
    "string": lambda run, value: run.made(text(value)),
    "title": lambda run, value: spans.recased(run.made(str(value)), filters.do_title),
    "tojson": tojson,
    "trim": _trim,
}
FILTERS = {name: _borrowed(name) for name in filters.FILTERS if name not in _OWN_FILTERS} | _OWN_FILTERS

TESTS: dict[str, Callable[..., Any]] = {
    **cast("dict[str, Callable[..., Any]]", tests.TESTS),
    "callable": lambda value: isinstance(value, (Function, Macro, Undefined, LoopContext, utils.Joiner)),
    # Jinja's own apply `%`, which on a string would format it without a size check.
    "divisibleby": lambda value, num: +value % num == 0,
    "even": lambda value: +value % 2 == 0,
    "odd": lambda value: +value % 2 == 1,
    # Jinja's own find out by an exception.
    "iterable": lambda value: hasattr(value, "__iter__") or hasattr(value, "__getitem__"),
    "sequence": lambda value: hasattr(value, "__len__") and hasattr(value, "__getitem__"),
    "filter": lambda name: name in FILTERS,
    "test": lambda name: name in TESTS,
    "escaped": lambda value: isinstance(value, Markup),
}


def _raise_exception(_run: Run, message: Any) -> NoReturn:
    raise TemplateRaised(str.__str__(str(message)))


def _strftime_now(run: Run, format: str) -> str:
    run.now, run.repeatable = run.now or datetime.now(), False
    return spans.like(format, run.made(run.now.strftime(format)))


def _range(_run: Run, *args: int) -> range:
    numbers = range(*args)
    if numbers[LONGEST_RANGE:]:
        raise LimitError(f"the template asks for a range of more than {LONGEST_RANGE:,} numbers")
    return numbers


def _lipsum(run: Run, n: int = 5, html: bool = True, min: int = 20, max: int = 100) -> str:
    run.spend(n * max * 16)
    run.repeatable = False
    return utils.generate_lorem_ipsum(n, html, min, max)


_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "cycler": lambda run, *items: utils.Cycler(*run.weigh(items)),
    "dict": lambda run, /, *args, **kwargs: run.weigh(dict(*args, **kwargs)),
    "joiner": lambda _, /, *args, **kwargs: utils.Joiner(*args, **kwargs),
    "lipsum": _lipsum,
    "namespace": lambda run, /, *args, **kwargs: Namespace(run.made(dict(*args, **kwargs))),
    "raise_exception": _raise_exception,
    "range": _range,
    "strftime_now": _strftime_now,
}
GLOBALS = {name: Function(name, body) for name, body in _FUNCTIONS.items()}
