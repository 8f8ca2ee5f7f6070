"""Caches the rendered tool list.

Agents send the same tools on every turn, and `{% for tool in tools %}` is most of a short render. The compiler proves
from the tree which variables such a loop reads, itself or through its macros (see `compiler/scopes.py`), and passes
their values. If those are only the tools and scalars, and the loop asks neither the clock nor chance, it can do nothing
but write the same text again. A replay is charged the steps and the time of the run that it stands for.
"""

from collections.abc import Callable
from io import BytesIO
from pickle import Pickler
from time import thread_time
from typing import Any, NamedTuple, NoReturn

from jinja2.runtime import Undefined

from chatcodec.base.cache import MB, Cache
from chatcodec.jinja import spans
from chatcodec.jinja.runtime.run import Run

_SCALARS = frozenset({str, spans.TemplateText, bool, int, type(None), object})
_LONGEST_SCALAR = 1000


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


class _Replay(NamedTuple):
    """What a loop wrote, and what that cost."""

    pieces: list[str]
    steps: int
    seconds: float


_REPLAYS: Cache[tuple[Any, ...], _Replay] = Cache(32 * MB)


class ToolListCache:
    """The tools that some requests have in common. Renders share `tools`, and nothing may change it."""

    def __init__(self, tools: Any) -> None:
        self.tools = tools
        self._token = object()
        """It stands for the tools in keys, which so do not keep them alive."""

    def list_tools(self, run: Run, which: object, loop: Callable[[], None], *inputs: Any) -> None:
        """Run or replay a loop. `which` tells it from all other loops, and `inputs` are all that it reads."""
        key = [self._token, which, run.held]
        for value in inputs:
            if (kind := type(value)) is Undefined or value is self.tools:
                key.append(kind)
            elif kind in _SCALARS and (not isinstance(value, str) or len(value) < _LONGEST_SCALAR):
                key += (kind, value)
            else:
                loop()
                return
        start = len(run.out)
        if replay := _REPLAYS.get(tuple(key)):
            run.replayed_seconds += replay.seconds
        else:
            replay = self._record(run, tuple(key), loop)
        # From here on nothing tells a replay from a first run, so no limit depends on what was cached.
        run.out[start:] = replay.pieces
        run.spend(replay.steps)

    def _record(self, run: Run, key: tuple[Any, ...], loop: Callable[[], None]) -> _Replay:
        start, clock, repeatable, run.repeatable = len(run.out), thread_time(), run.repeatable, True
        steps = run.priced(loop)
        pieces = run.out[start:]
        run.check_size(size := sum(map(len, pieces)))
        leaves = sum(len(spans.leaves(piece)) for piece in pieces)
        steps += size // 8 + 4 * leaves
        replay = _Replay(spans.compacted(pieces), steps, thread_time() - clock)
        if run.repeatable:
            _REPLAYS.put(key, replay)
        run.repeatable &= repeatable
        return replay
