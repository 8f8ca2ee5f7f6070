"""Caches the rendered tool list.

Agents send the same tools on every turn, and `{% for tool in tools %}` is most of a short render. The compiler proves
from the tree which variables such a loop reads, itself or through its macros (see `compiler/scopes.py`), and passes
their values. If those are only the tools and scalars, and the loop asks neither the clock nor chance, it can do nothing
but write the same text again.
"""

from collections.abc import Callable
from io import BytesIO
from pickle import Pickler
from typing import Any, NoReturn

from jinja2.runtime import Undefined

from chatcodec.jinja import spans
from chatcodec.jinja.runtime.run import Run

_SCALARS = frozenset({str, spans.TemplateText, bool, int, type(None), object})
_MOST_LOOPS = 8
_LONGEST_SCALAR = 1000
_CHARS_PER_BYTE = 8


class _BuiltinsOnly(Pickler):
    def reducer_override(self, obj: Any) -> NoReturn:
        """Pickle asks this about every object that is not exactly of a built-in type."""
        raise TypeError


def data_key(value: Any) -> bytes | None:
    """A cache key for data of Python's built-in types, such as tools. None if it holds any other object, or itself.

    Values have the same key only if no template can tell them apart: `[1]`, `(1,)`, `[1.0]` and `[True]` all differ,
    and so do dicts in another order. JSON and msgpack would confuse the first two, and `==` the last three.
    """
    pickler = _BuiltinsOnly(key := BytesIO())
    pickler.fast = True  # No memo, so the key does not depend on which equal parts are one object.
    try:
        pickler.dump(value)
    except TypeError, ValueError, RecursionError:
        return None
    return key.getvalue()


class ToolListCache:
    """`tools` is shared between renders, and nothing may change it. `size` is about its size in bytes."""

    def __init__(self, tools: Any, size: int) -> None:
        self.tools = tools
        self._room = _CHARS_PER_BYTE * size
        self._written: dict[tuple[Any, ...], list[str]] = {}

    def list_tools(self, run: Run, which: object, loop: Callable[[], None], *inputs: Any) -> None:
        """Run or replay a loop. `which` tells it from all other loops, and `inputs` are all that it reads."""
        key = [which]
        for value in inputs:
            if (kind := type(value)) is Undefined or value is self.tools:
                key.append(kind)
            elif kind in _SCALARS and (not isinstance(value, str) or len(value) < _LONGEST_SCALAR):
                key += (kind, value)
            else:
                loop()
                return
        if (pieces := self._written.get(tuple(key))) is not None:
            run.spend(len(pieces))
            run.allow(sum(map(len, pieces)))
            run.out += pieces
            return
        start, repeatable, run.repeatable = len(run.out), run.repeatable, True
        loop()
        pieces = run.out[start:]
        if run.repeatable and len(self._written) < _MOST_LOOPS and sum(map(len, pieces)) < self._room:
            self._written[tuple(key)] = spans.compacted(pieces)
        run.repeatable &= repeatable
