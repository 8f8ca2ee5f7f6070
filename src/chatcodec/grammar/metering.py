"""Counts the work of building a grammar, and keeps results in a way that leaves the count the same.

A request must pass or fail by itself, whatever came before it. So a result is cached with the steps that it took, and
each request that uses it pays those steps once, whether the result is made anew or not.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import wraps
from typing import Any

from chatcodec.base.cache import MB, Cache
from chatcodec.base.errors import LimitError
from chatcodec.base.limits import Limits
from chatcodec.schema import Budget

_UNLIMITED = Limits(schema_nodes=2**62)


class TooLarge(Exception):
    """A state machine would be larger than engines load with ease."""


class Meter:
    """A budget, and the results that it has paid for."""

    def __init__(self, budget: Budget) -> None:
        self.budget = budget
        self.paid: dict[Any, Any] = {}


_METER: ContextVar[Meter | None] = ContextVar("meter", default=None)
_RESULTS: Cache[Any, tuple[Any, int]] = Cache(32 * MB)


@contextmanager
def metered(meter: Meter) -> Iterator[None]:
    """Count what is built meanwhile. Outside this, only each state machine's own bound applies."""
    try:
        with _METER.set(meter):
            yield
    except TooLarge:
        raise LimitError("a schema lists too many properties or items: it makes too large a grammar") from None


def spend(work: int) -> None:
    if meter := _METER.get():
        meter.budget.spend(work)


def once[*A, R](function: Callable[[*A], R]) -> Callable[[*A], R]:
    """Keep the function's results for the rest of the request. Equal parts are then one node, and are printed once."""

    @wraps(function)
    def call(*arguments: *A) -> R:
        if (meter := _METER.get()) is None:
            return function(*arguments)
        found: R | None = meter.paid.get(key := (function, arguments))
        if found is None:
            found = meter.paid[key] = function(*arguments)
        return found

    return call


def remembered[*A, R](function: Callable[[*A], R]) -> Callable[[*A], R]:
    """Keep its results for later requests too. `TooLarge` is kept as well, since a failure costs the most."""

    @once
    def paid_for(*arguments: *A) -> tuple[Any, int]:
        if known := _RESULTS.get(key := (function, arguments)):
            spend(known[1])
            return known
        meter = _METER.get()
        # With a meter of its own, the cost does not depend on what this request has paid for so far.
        own = Meter(meter.budget if meter else Budget(_UNLIMITED))
        before = own.budget.left
        with _METER.set(own):
            try:
                result: Any = function(*arguments)
            except TooLarge:
                result = TooLarge
        return _RESULTS.put(key, (result, before - own.budget.left))

    @wraps(function)
    def call(*arguments: *A) -> R:
        result: R = paid_for(*arguments)[0]
        if result is TooLarge:
            raise TooLarge
        return result

    return call
