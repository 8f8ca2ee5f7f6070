"""What a template's loop over the tools wrote, kept for the next request that has the same tools.

Such a loop is compiled to a function of its own, so its closure is all that it can read. If that is only the tools,
scalars and macros of the same kind, the loop can do nothing but write the same text again.
"""

from collections.abc import Callable
from io import BytesIO
from pickle import Pickler
from types import FunctionType
from typing import TYPE_CHECKING, Any, NoReturn

from jinja2.runtime import Undefined

from chatcodec.jinja import spans

if TYPE_CHECKING:
    from chatcodec.jinja.runtime.run import Run

UNSTEADY = "__unsteady__"
"""Among the globals of compiled code: the names of the macros that ask the clock or chance."""
_SCALARS = frozenset({str, spans.TemplateText, bool, int, type(None)})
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

    def run(self, run: Run, loop: Callable[[], None]) -> None:
        inputs: list[Any] = [loop.__globals__["render"]]  # Names are unique only within one compiled template.
        if not self._collect(run, loop, inputs, {}):
            loop()
        elif (pieces := self._written.get(key := tuple(inputs))) is not None:
            run.spend(len(pieces))
            run.allow(sum(map(len, pieces)))
            run.out += pieces
        else:
            start = len(run.out)
            loop()
            pieces = run.out[start:]
            if len(self._written) < _MOST_LOOPS and sum(map(len, pieces)) < self._room:
                self._written[key] = spans.compacted(pieces)

    def _collect(self, run: Run, function: Any, inputs: list[Any], seen: dict[Any, int]) -> bool:
        """Add all that the function can read to `inputs`. False if some of it could differ and look the same."""
        if function in seen:  # A macro that calls itself, or is called from two places.
            inputs.append(seen[function])
            return True
        if function.__name__ in function.__globals__[UNSTEADY]:
            return False
        seen[function] = len(seen)
        inputs.append(function.__name__)
        for cell in function.__closure__ or ():
            try:
                value = cell.cell_contents
            except ValueError:  # A variable of a branch that was not taken.
                return False
            kind = type(value)
            if kind is FunctionType:
                if not self._collect(run, value, inputs, seen):
                    return False
            elif kind in _SCALARS and (not isinstance(value, str) or len(value) < _LONGEST_SCALAR):
                inputs += (kind, value)
            elif kind is Undefined or value is self.tools:
                inputs.append(kind)
            elif value is not run and value is not run.out:
                return False
        return True
