"""The worst-case price of every filter, test, method, operator and global function, which is paid before it runs.

These tables are also the allow-lists: a name that has no price here cannot be reached from a template.

Prices are in steps (see `run.py`), each worth about 0.2 µs or 32 bytes. `text.strip(chars)`, for example, may compare
each character of the text with each of `chars`, so it costs the weight of both, and `len(text) * len(chars) / 256`.
"""

import re
from collections.abc import Callable, Sequence
from typing import Any, Literal

from jinja2.runtime import LoopContext
from jinja2.utils import Cycler
from markupsafe import Markup
from msgspec import Struct

from chatcodec.jinja import spans
from chatcodec.jinja.runtime.run import CONTAINERS, DATA, SMALL, VIEWS, Run, is_lazy

type Operation = Callable[..., Any]
"""It takes the run, the value and then its own arguments."""
type Arguments = Sequence[Any]

_COMPARED_PER_STEP = 16
"""Of a container's weight. Comparing is quicker than printing, and makes nothing."""
_PAIRS_PER_STEP = 256
"""Of characters that a search compares."""
_SHORT = 32
_WORD_OR_GAP = re.compile(r"\S+|\s+", re.ASCII)


class Cost(Struct, frozen=True):
    """An operation pays the weight of each argument, and what these fields add."""

    reads: bool = True
    """It pays the weight of the value."""
    each: int = 0
    """Steps for each character or item of the value."""
    more: Callable[[Run, Any, Arguments], int] | None = None
    """Steps for the work that can outgrow the input. The rest is paid first, so this may go through the input."""
    takes: Literal["text", "items", ""] = ""
    """What it makes of its value. That is made first, so that it can be measured."""


FIXED = Cost(reads=False)
"""It takes no longer for a larger input, and keeps nothing."""
ITSELF = Cost(reads=False)
"""It works out its own price from its arguments, and pays that before it does the work."""
LINEAR = Cost()
LAZY = Cost(reads=False)
"""It keeps its arguments, and pays for each item as that is asked for."""


def charged(cost: Cost, operation: Operation) -> Operation:
    if cost is FIXED or cost is ITSELF:
        return operation
    reads, each, more, takes = cost.reads, cost.each, cost.more, cost.takes

    def pay_and_run(run: Run, value: Any, /, *args: Any, **kwargs: Any) -> Any:
        if takes == "text" and not isinstance(value, str):
            value = run.text(value)
        elif takes == "items" and type(value) not in DATA and is_lazy(value):
            value = run.listed(value)
        if type(value) is str and len(value) <= SMALL:
            steps = 4 + (len(value) >> 3) + each * len(value)
        else:
            steps = 4 + (run.weight(value) if reads or type(value) not in DATA else 0)
            steps += each and each * run.count(value)
        arguments = (*args, *kwargs.values()) if kwargs else args
        for argument in arguments:
            if type(argument) is not str or len(argument) > _SHORT:
                run.spend(run.weight(argument))
        run.credit -= steps
        if run.credit < 0:
            run.check()
        if more:
            run.spend(more(run, value, arguments))
        return operation(run, value, *args, **kwargs)

    return pay_and_run


def _chars(arguments: Arguments) -> int:
    return sum([len(argument) for argument in arguments if isinstance(argument, str)])


def _numbers(arguments: Arguments) -> int:
    return sum(abs(argument) for argument in arguments if isinstance(argument, int))


def comparison(run: Run, left: Any, right: Any) -> int:
    if isinstance(left, str) and isinstance(right, str):
        return min(len(left), len(right)) // _PAIRS_PER_STEP
    if isinstance(left, CONTAINERS) and isinstance(right, CONTAINERS):
        return 4 + (run.weight(left) + run.weight(right)) // _COMPARED_PER_STEP
    return 0


def search(run: Run, within: Any, wanted: Any) -> int:
    """The price of `wanted in within`, and of looking a key up."""
    if isinstance(within, str):  # Since 3.10, Python finds a long text in linear time.
        return len(within) * min(len(wanted), 100) // _PAIRS_PER_STEP if isinstance(wanted, str) else 0
    if isinstance(wanted, str):
        kind = type(within)
        return (
            (1 if kind is dict else len(within) if kind is list else run.count(within))
            * (32 + len(wanted))
            // _PAIRS_PER_STEP
        )
    if type(within) is range and type(wanted) is int:
        return _division(run, wanted, [within.start, within.step])
    # In a dict too it may be compared with every key: a template can choose numbers or tuples whose hashes collide.
    steps = run.count(within) * (4 + run.weight(wanted))
    is_deep = isinstance(wanted, CONTAINERS)
    return (steps + (16 * run.weight(wanted) + run.weight(within) if is_deep else 0)) // _COMPARED_PER_STEP


def _search(run: Run, value: Any, arguments: Arguments) -> int:
    return search(run, value, arguments[0]) if arguments else 0


def _all_pairs(_run: Run, text: str, arguments: Arguments) -> int:
    return len(text) * _chars(arguments) // _PAIRS_PER_STEP


def _split(run: Run, text: str, arguments: Arguments) -> int:
    """A new text for each piece. With no separator, every other character can be one."""
    separator = ""
    for argument in arguments:
        separator = argument if isinstance(argument, str) else separator
    if len(separator) > 8:  # Up to there, the weight of the text covers the search.
        run.spend(search(run, text, separator))
    pieces = str.count(text, separator) if separator else len(text) // 2
    return pieces * (3 if type(text) is str else 24)


def _hashing(run: Run, keys: Any) -> int:
    """Putting them in one set or dict. Only texts are sure not to collide: their hashes have a secret seed."""
    if not run.count(keys) or isinstance(keys, str) or all(isinstance(key, str) for key in keys):
        return 4 * run.count(keys)
    return len(keys) * (64 + run.weight(keys)) // _COMPARED_PER_STEP


def _new_keys(run: Run, table: Any, arguments: Arguments) -> int:
    """A dict or pairs that go into `table`. Keys that are not text may collide with those that it has."""
    given = [each for each in arguments if isinstance(each, CONTAINERS)]
    odd = [each for each in given if not all(isinstance(key, str) for key in each)]
    return sum(_hashing(run, each) + run.count(table) * run.weight(each) // _COMPARED_PER_STEP for each in odd)


def _by_key(run: Run, value: Any, arguments: Arguments) -> int:
    """Each item's key may be a path (`attribute="a.b,c"`) or a default, and is compared log n times."""
    count = run.count(value)
    if not arguments:
        return count * (count.bit_length() // 2)
    parts = sum(1 + path.count(".") + path.count(",") for path in arguments if isinstance(path, str))
    steps = count * (count.bit_length() // 2 + 4 * parts + sum(map(run.weight, arguments)))
    return steps + (parts * run.weight(value) if parts else 0)


def _unique(run: Run, value: Any, arguments: Arguments) -> int:
    keys = run.count(value) * run.weight(value) // _COMPARED_PER_STEP if arguments else _hashing(run, value)
    return keys + _by_key(run, value, arguments)


def _sum(run: Run, value: Any, arguments: Arguments) -> int:
    """Lists are added by copying all that came before."""
    starts = [start for start in arguments if isinstance(start, (list, tuple))]
    return _by_key(run, value, arguments) + (run.count(value) * run.weight(value) // 32 if starts else 0)


def _rows(run: Run, _value: Any, arguments: Arguments) -> int:
    """`batch` and `slice` make as many rows or fillers as they are asked for."""
    return _numbers(arguments) * (
        8 + sum(len(each) if isinstance(each, str) else run.weight(each) for each in arguments)
    )


def _by_word(run: Run, text: Any, arguments: Arguments) -> int:
    """Each word is searched from each of its places, and an argument may be put in after each character."""
    if any(argument != argument for argument in arguments):  # No line ever reaches a width of NaN.
        return 2**63
    words = _WORD_OR_GAP.findall(text) if isinstance(text, str) else []
    return sum(len(word) ** 2 for word in words) + sum(map(len, words)) * sum(map(run.weight, arguments), 4)


def _pprint(run: Run, value: Any, _arguments: Arguments) -> int:
    """Each level is tried on one line first, and then indented by the keys above it."""
    steps, stack = 0, [(value, 1, 0)]
    while stack:
        node, depth, margin = stack.pop()
        run.spend(4 + 4 * run.count(node) * isinstance(node, CONTAINERS))
        size = 1 + (len(node) if isinstance(node, str) else 0 if isinstance(node, CONTAINERS) else run.weight(node))
        steps += 16 * depth + size * (8 + depth // 8 + margin // 8)
        if isinstance(node, dict):
            stack += ((each, depth + 1, margin + 4 + len(run.text([key]))) for key in node for each in (key, node[key]))
        elif isinstance(node, CONTAINERS):
            stack += ((each, depth + 1, margin + 1) for each in node)
    return steps


def _round(run: Run, value: Any, arguments: Arguments) -> int:
    """It multiplies by `10 ** precision`, which repeats a text or list."""
    digits = _numbers(arguments)
    repeated = (run.count(value) + run.weight(value)) * 10 ** min(digits, 20) if isinstance(value, Sequence) else 0
    return int(repeated) + (digits + run.weight(value)) ** 2 // 256


def _division(run: Run, value: Any, arguments: Arguments) -> int:
    """Long multiplication and division take time by the product of the lengths."""
    return run.weight(value) * sum(map(run.weight, arguments)) // 1024 if isinstance(value, int) else 0


def _difference(run: Run, left: Any, arguments: Arguments) -> int:
    """With a dict's keys or items, `-` makes a set."""
    sides = (left, *arguments)
    is_set = any(isinstance(side, (set, *VIEWS)) for side in sides)
    return _hashing(run, [each for side in sides for each in run.listed(side)]) if is_set else 0


def _spanned(run: Run, value: Any, _arguments: Arguments) -> int:
    """An index into a text with spans goes through them."""
    return run.weight(value) if isinstance(value, str) and type(value) is not str else 0


def _priced(cost: Cost, names: str) -> dict[str, Cost]:
    return dict.fromkeys(names.split(), cost)


_SEARCH = Cost(reads=False, more=_search)
_SORT = Cost(each=8, more=_by_key, takes="items")
_DIVISION = Cost(more=_division)

FILTERS = {
    **_priced(FIXED, "count d default first length"),
    **_priced(LAZY, "attr items map reject rejectattr select selectattr"),
    **_priced(ITSELF, "capitalize center format indent join list lower replace safe string tojson trim upper"),
    **_priced(LINEAR, "abs truncate"),
    **_priced(Cost(reads=False, more=_spanned), "last random"),
    **_priced(Cost(each=1, takes="text"), "e escape forceescape"),
    **_priced(Cost(each=4, takes="text"), "title wordcount"),
    **_priced(Cost(each=2), "filesizeformat float from_json fromjson int"),
    **_priced(_SORT, "dictsort groupby max min sort"),
    **_priced(Cost(each=4, more=_rows, takes="items"), "batch slice"),
    **_priced(
        Cost(more=lambda run, value, _: 8 * (run.weight(value) + run.count(value)), takes="items"), "urlencode xmlattr"
    ),
    "pprint": Cost(more=_pprint),
    "reverse": Cost(reads=False, each=1, takes="items"),
    "round": Cost(more=_round),
    "striptags": Cost(each=4, more=lambda _, text, __: text.count("<") * len(text) // 1024, takes="text"),
    "sum": Cost(each=2, more=_sum, takes="items"),
    "unique": Cost(each=4, more=_unique, takes="items"),
    "urlize": Cost(each=16, more=_by_word, takes="text"),
    "wordwrap": Cost(each=16, more=_by_word),
}
TESTS = {
    **_priced(FIXED, "boolean callable defined escaped false float integer iterable mapping none number sameas"),
    **_priced(FIXED, "sequence string true undefined"),
    **_priced(ITSELF, "in == eq equalto != ne > gt greaterthan >= ge < lt lessthan <= le"),
    **_priced(LINEAR, "even filter lower odd test upper"),
    "divisibleby": _DIVISION,
}
"""Those that are also operators pay `comparison` or `search`."""
OPERATORS = {
    **_priced(ITSELF, "+ ~ % **"),
    **_priced(_DIVISION, "* / //"),
    "-": Cost(more=_difference),
}
GLOBALS = {
    **_priced(LINEAR, "cycler joiner raise_exception"),
    **_priced(ITSELF, "dict lipsum namespace range strftime_now"),
}
NEW_KEYS = Cost(reads=False, more=_new_keys)

TEXT_READERS = {
    **_priced(LINEAR, "lower upper removeprefix removesuffix"),
    **_priced(Cost(each=1), "capitalize casefold swapcase title"),
    **_priced(LINEAR, "isalnum isalpha isascii isdecimal isdigit isidentifier islower isnumeric isprintable isspace"),
    **_priced(LINEAR, "istitle isupper"),
    **_priced(Cost(reads=False), "endswith startswith"),
    **_priced(Cost(more=_search), "count find index partition"),
    **_priced(Cost(more=_all_pairs), "lstrip rfind rindex rpartition rstrip strip"),
    "rsplit": Cost(more=lambda run, text, arguments: _all_pairs(run, text, arguments) + _split(run, text, arguments)),
    "split": Cost(more=_split),
    "splitlines": Cost(each=3),
}
"""The methods that add no text of their arguments."""
_TEXT_BUILDERS = _priced(LINEAR, "center expandtabs format format_map join ljust rjust zfill") | {"replace": ITSELF}
"""Besides, each pays for the size of its result before it makes it."""
_SEQUENCE_READERS = _priced(_SEARCH, "count index")
# transformers refuses to change a container, but llama.cpp does not, and some published templates rely on that.
MUTATORS: dict[type, dict[str, Cost]] = {
    list: {
        **_priced(Cost(reads=False), "append extend"),
        **_priced(Cost(reads=False, more=lambda _, items, __: len(items) // 32), "clear insert pop reverse"),
        "remove": _SEARCH,
    },
    dict: {
        **_priced(Cost(reads=False, each=1), "clear popitem"),
        **_priced(_SEARCH, "pop setdefault"),
        "update": NEW_KEYS,
    },
}
"""Besides, each pays the weight of what it adds."""
METHODS: dict[type, dict[str, Cost]] = {
    **dict.fromkeys((*spans.UNESCAPED, Markup, spans.SafeMixed), TEXT_READERS | _TEXT_BUILDERS),
    **dict.fromkeys((tuple, range), _SEQUENCE_READERS),
    list: {**_SEQUENCE_READERS, "copy": Cost(reads=False, each=1), **MUTATORS[list]},
    dict: {**_priced(FIXED, "items keys values"), "get": ITSELF, "copy": Cost(reads=False, each=2), **MUTATORS[dict]},
    int: {"bit_length": FIXED},
    float: {"is_integer": FIXED},
    LoopContext: {"changed": ITSELF, "cycle": FIXED},
    Cycler: {"next": FIXED, "reset": FIXED},
}
