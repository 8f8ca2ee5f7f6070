"""The filters, tests and global functions that templates see. Each takes the run first, and pays its price in `costs`.

They are Jinja's own, except where one must keep spans, works out its own price, or is common enough in chat templates
for its speed to matter.
"""

import json
import random
import re
from collections.abc import Callable, Iterator
from datetime import datetime
from functools import partial
from operator import index
from typing import Any, NoReturn

from jinja2 import Environment, filters, nodes, utils
from jinja2.runtime import LoopContext, Undefined
from markupsafe import Markup

from chatcodec.base.errors import LimitError, TemplateRaised
from chatcodec.jinja import spans
from chatcodec.jinja.runtime import costs, sandbox, strings
from chatcodec.jinja.runtime.costs import Operation
from chatcodec.jinja.runtime.operators import COMPARISONS, check_integer
from chatcodec.jinja.runtime.run import Namespace, Run
from chatcodec.jinja.runtime.sandbox import Function, Macro, call_method, item
from chatcodec.jinja.tojson import tojson

LONGEST_RANGE = 100_000
_NOT_INPUT = frozenset({spans.TemplateText, bool, int, float, type(None)})
_DATE_WIDTH = re.compile(r"%[-_0^#+]*+(\d{1,20})")
_LONGEST_DATE_FIELD = 64
_STEPS_PER_CALL = 12
"""What one of Jinja's filters takes on the smallest input."""


class _Lookups(Environment):
    """What Jinja's filters use to follow an `attribute=` argument."""

    def getitem(self, obj: Any, argument: Any) -> Any:
        return item(obj, argument)


_JINJA = _Lookups()
_CONTEXT = nodes.EvalContext(_JINJA)


def _jinjas_filter(name: str) -> Operation:
    def run_filter(run: Run, value: Any, /, *args: Any, **kwargs: Any) -> Any:
        run.credit -= _STEPS_PER_CALL
        result = _JINJA.call_filter(name, value, args, kwargs, eval_ctx=_CONTEXT)
        if type(result) is int:
            check_integer(result.bit_length())
        elif type(result) is str:
            is_own = type(value) is spans.TemplateText and _NOT_INPUT.issuperset(map(type, (*args, *kwargs.values())))
            return run.made(spans.TemplateText(result) if is_own else result)
        elif name in ("groupby", "sum", "truncate"):  # These can put a part of their input in twice.
            run.weigh(result)
        return (run.weigh(row) for row in result) if name in ("batch", "slice") else result

    return run_filter


def _jinjas_test(name: str) -> Operation:
    test: Callable[..., bool] = _JINJA.tests[name]  # type: ignore[assignment]
    return lambda _, /, *args, **kwargs: test(*args, **kwargs)


def text(run: Run, value: Any) -> str:
    """Unlike `run.text`, it leaves markup as it is."""
    return value if isinstance(value, str) else run.text(value)


def _method(name: str) -> Operation:
    return lambda run, value, /, *args: call_method(run, text(run, value), name, *args)


def _is_key(path: Any) -> bool:
    return isinstance(path, str) and len(path) < 256 and path.isidentifier()


def _following(run: Run, path: Any, default: Any = None) -> Callable[[Any], Any]:
    """What reads an `attribute=` such as "function.name" from an item. A path pays at each use."""
    if _is_key(path) and default is None:
        return lambda value: item(value, path)
    run.spend(steps := 4 * run.count(path) + run.weight(path))
    get = filters.make_attrgetter(_JINJA, path, default=default)
    has_index = not isinstance(path, str) or any(map(str.isdigit, path))  # An index can go through a text's spans.

    def follow(value: Any) -> Any:
        run.spend(steps + (run.weight(value) if has_index else 0))
        return get(value)

    return follow


def _join(run: Run, value: Any, d: Any = "", attribute: Any = None) -> str:
    items = run.listed(value if attribute is None else map(_following(run, attribute), run.paced(value, 8)))
    if not spans.UNESCAPED.issuperset(map(type, items)):
        items = list(map(run.text, run.paced(items, 4)))
    return strings.join(run, run.text(d), items)


def _replace(run: Run, s: Any, old: Any, new: Any, count: int | None = None) -> str:
    return strings.replace(run, run.text(s), run.text(old), run.text(new), -1 if count is None else count)


def _format(run: Run, value: Any, /, *args: Any, **kwargs: Any) -> str:
    if args and kwargs:
        raise TypeError("format takes positional or keyword arguments, not both")
    return strings.percent(run, text(run, value), kwargs or args)


def _select(keep: bool, by_attribute: bool, run: Run, value: Any, /, *args: Any, **kwargs: Any) -> Iterator[Any]:
    if not value:
        return
    path, rest = (args[0], args[1:]) if by_attribute else (None, args)
    test, rest = (named(TESTS, "test", rest[0]), rest[1:]) if rest else (None, rest)
    is_key, get = _is_key(path), None
    for each in value:
        run.credit -= 2
        if run.credit < 0:
            run.check()
        if is_key and type(each) is dict and path in each:
            tested = each[path]
        else:
            tested = (get := get or _following(run, path))(each) if by_attribute else each
        if bool(test(run, tested, *rest, **kwargs) if test else tested) is keep:
            yield each


def _map(run: Run, value: Any, /, *args: Any, **kwargs: Any) -> Iterator[Any]:
    if not value:
        return
    if args:
        function = named(FILTERS, "filter", args[0])
        for each in run.paced(value, 4 + len(args) + len(kwargs)):
            yield run.weigh(function(run, each, *args[1:], **kwargs))
    else:
        get = _following(run, kwargs.pop("attribute"), **kwargs)
        for each in run.paced(value, 4):
            yield run.weigh(get(each)) if kwargs else get(each)


def _default(_run: Run, value: Any, default_value: Any = "", boolean: bool = False) -> Any:
    return default_value if type(value) is Undefined or (boolean and not value) else value


def _attr(_run: Run, value: Any, name: str) -> Any:
    is_key = type(value) is dict and name not in sandbox.DICT_NAMES
    return sandbox.undefined(value, name) if is_key else sandbox.attribute(value, name)


def _random(run: Run, value: Any) -> Any:
    run.repeatable = False
    return random.choice(value) if len(value) else Undefined("the sequence is empty")


def named(table: dict[str, Operation], what: str, name: str) -> Operation:
    if not isinstance(name, str):
        raise TypeError(f"the name of a {what} must be text")
    if name not in table:
        raise TypeError(f"there is no {what} named {name[:80]!r}")
    return table[name]


OWN_FILTERS: dict[str, Operation] = {
    **{name: _method(name) for name in ("capitalize", "lower", "upper")},
    **dict.fromkeys(("d", "default"), _default),
    **dict.fromkeys(("e", "escape"), lambda run, value: run.made(spans.escaped(value))),
    **dict.fromkeys(("from_json", "fromjson"), lambda _, value: json.loads(value)),
    "attr": _attr,
    "center": lambda run, value, width=80: call_method(run, text(run, value), "center", width),
    "forceescape": lambda run, value: run.made(spans.escaped(str(value))),
    "format": _format,
    "indent": strings.indent,
    "join": _join,
    "list": Run.listed,
    "map": _map,
    "random": _random,
    "reject": partial(_select, False, False),
    "rejectattr": partial(_select, False, True),
    "replace": _replace,
    "safe": lambda run, value: spans.safe(run.made(text(run, value))),
    "select": partial(_select, True, False),
    "selectattr": partial(_select, True, True),
    "string": text,
    "title": lambda run, value: run.made(spans.recased(str(value), filters.do_title)),
    "tojson": tojson,
    "trim": lambda run, value, chars=None: call_method(run, text(run, value), "strip", chars),
}
FILTERS = {
    name: costs.charged(cost, OWN_FILTERS.get(name) or _jinjas_filter(name)) for name, cost in costs.FILTERS.items()
}

_ALIASES = {"eq": "==", "equalto": "==", "ne": "!=", "gt": ">", "greaterthan": ">", "ge": ">="}
_ALIASES |= {"lt": "<", "lessthan": "<", "le": "<="}
OWN_TESTS: dict[str, Operation] = {
    **{name: COMPARISONS[_ALIASES.get(name, name)] for name in (*_ALIASES, *_ALIASES.values(), "in")},
    "callable": lambda _, value: isinstance(value, (Function, Macro, Undefined, LoopContext, utils.Joiner)),
    # Jinja's own apply `%`, which on a string would format it without a size check.
    "divisibleby": lambda _, value, num: +value % num == 0,
    "even": lambda _, value: +value % 2 == 0,
    "odd": lambda _, value: +value % 2 == 1,
    # Jinja's own find out by an exception, or by an abstract class.
    "iterable": lambda _, value: hasattr(value, "__iter__") or hasattr(value, "__getitem__"),
    "sequence": lambda _, value: hasattr(value, "__len__") and hasattr(value, "__getitem__"),
    "number": lambda _, value: isinstance(value, (int, float, complex)),
    "integer": lambda _, value: type(value) is int,
    "filter": lambda _, name: name in FILTERS,
    "test": lambda _, name: name in TESTS,
    "escaped": lambda _, value: isinstance(value, Markup),
}
TESTS: dict[str, Operation] = {
    name: costs.charged(cost, OWN_TESTS.get(name) or _jinjas_test(name)) for name, cost in costs.TESTS.items()
}


def _raise_exception(_run: Run, message: Any) -> NoReturn:
    raise TemplateRaised(str.__str__(str(message)))


def _strftime_now(run: Run, format: str) -> str:
    """The C library takes a width in each field, as in `%1000Y`."""
    run.spend(4 * len(format))
    run.allow(len(format) + format.count("%") * _LONGEST_DATE_FIELD + sum(map(int, _DATE_WIDTH.findall(format))))
    run.now, run.repeatable = run.now or datetime.now(), False
    return spans.like(format, run.now.strftime(format))


def _range(run: Run, *args: int) -> range:
    run.spend(2 + (sum(map(int.bit_length, map(index, args))) // 256) ** 2)  # It divides its span by its step.
    numbers = range(*args)
    if numbers[LONGEST_RANGE:]:
        raise LimitError(f"the template asks for a range of more than {LONGEST_RANGE:,} numbers")
    return numbers


def _lipsum(run: Run, n: int = 5, html: bool = True, min: int = 20, max: int = 100) -> str:
    run.spend(abs(index(n)) * (4 + abs(index(max))) * 16 + run.weight(min))
    run.repeatable = False
    return utils.generate_lorem_ipsum(n, html, min, max)


_filled = costs.charged(costs.NEW_KEYS, lambda _, table, /, *args, **kwargs: table | dict(*args, **kwargs))


def _dict(run: Run, /, *args: Any, **kwargs: Any) -> Any:
    return run.weigh(_filled(run, {}, *(sandbox.members(run, each, as_pairs=True) for each in args), **kwargs))


FUNCTIONS: dict[str, Operation] = {
    "cycler": lambda run, *items: utils.Cycler(*run.weigh(items)),
    "dict": _dict,
    "joiner": lambda _, /, *args, **kwargs: utils.Joiner(*args, **kwargs),
    "lipsum": _lipsum,
    "namespace": lambda run, /, *args, **kwargs: Namespace(_dict(run, *args, **kwargs)),
    "raise_exception": _raise_exception,
    "range": _range,
    "strftime_now": _strftime_now,
}


def _global(name: str) -> Function:
    """It has arguments, but no value that it applies to."""
    function, cost = FUNCTIONS[name], costs.GLOBALS[name]
    if cost is costs.ITSELF:
        return Function(name, function)
    paying = costs.charged(cost, lambda run, _, /, *args, **kwargs: function(run, *args, **kwargs))
    return Function(name, lambda run, /, *args, **kwargs: paying(run, None, *args, **kwargs))


GLOBALS = {name: _global(name) for name in costs.GLOBALS}
