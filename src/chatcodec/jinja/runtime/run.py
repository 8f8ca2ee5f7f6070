"""The state of one render: its output so far, and its account of work and memory.

Compiled code pays for loops, macro calls and large values out of a small credit of steps, which costs one subtraction.
Only when that runs out are the limits checked, and only a render past the fixed allowances has its request measured.
Whatever makes a large value, or calls a method of one, pays by its size, and the checks come more often from then on.
A template also pays for each container that it builds, by weight, so that no value is too large to print or compare.
"""

from collections.abc import Callable, Collection, Iterable, Iterator, Sized
from datetime import datetime
from itertools import chain, islice
from time import thread_time
from typing import Any, NoReturn

from msgspec import Struct
from msgspec.msgpack import Encoder

from chatcodec.base.errors import LimitError
from chatcodec.base.limits import Limits

STEPS_BETWEEN_CHECKS = 8192
SMALL = 16_384
"""A value up to this long is free."""
CHARS_PER_STEP = 16
_BYTES_PER_STEP = 4
"""Of a container. It bounds how large one can get, and so what weighing a few of them at once can take."""
FEW_PIECES = 24
"""So many pieces may be joined first and measured after."""
UNCHECKED_CHARS = 2**27
"""The most that can be allocated between two checks."""
CONTAINERS: tuple[type[Iterable[Any]], ...] = (list, tuple, dict, type({}.items()), type({}.keys()), type({}.values()))


def _walk(value: Any) -> Iterator[Any]:
    stack = [value]
    while stack:
        value = stack.pop()
        yield value
        if isinstance(value, CONTAINERS):
            stack += value
            if isinstance(value, dict):
                stack += value.values()


def _flat(value: Any) -> Any:
    return str.__str__(value) if isinstance(value, str) else list(value) if isinstance(value, CONTAINERS) else None


_pack = Encoder(enc_hook=_flat).encode


class Run(Struct, gc=False):
    """Compiled code takes from `credit` itself, and calls `check` or `overdrawn` when that goes below zero."""

    variables: dict[str, Any]
    limits: Limits
    now: datetime | None
    out: list[str]
    credit: int = STEPS_BETWEEN_CHECKS
    interval: int = STEPS_BETWEEN_CHECKS
    granted: int = STEPS_BETWEEN_CHECKS
    steps: int = 0
    written: int = 0
    counted: int = 0
    """How many pieces of the output are in `written`."""
    request_bytes: int = 0
    started: float = 0.0
    repeatable: bool = True
    """False once the template has asked the clock or chance."""
    request_ids: frozenset[int] | None = None
    holders: dict[int, int] | None = None
    """In a template that changes containers: how many times each is held by others."""

    def spend(self, steps: int) -> None:
        self.credit -= steps
        if self.credit < 0:
            self.check()

    def overdrawn[T](self, items: Collection[T], steps: int) -> Iterator[T]:
        """The items of a loop that the credit could not pay for at once."""
        self.credit += len(items) * steps
        return chain.from_iterable(self._batches(iter(items), steps))

    def _batches[T](self, items: Iterator[T], steps: int) -> Iterator[list[T]]:
        """They grow, so that a loop which ends early pays for little that it did not do."""
        count = 1
        while batch := list(islice(items, count)):
            self.spend(len(batch) * steps)
            yield batch
            count = min(4 * count, 1 + self.interval // steps)

    def paced[T](self, items: Iterable[T], steps: int) -> Iterator[T]:
        for item in items:
            self.credit -= steps
            if self.credit < 0:
                self.check()
            yield item

    def made[S: Sized](self, value: S) -> S:
        """Pay for a text or list that was just made."""
        if len(value) > SMALL:
            self.allow(len(value))
        return value

    def allow(self, size: int) -> None:
        """Pay for a text or list of this length, before it is made."""
        if size > SMALL:
            self.check_size(size)
            self.interval = min(self.interval, UNCHECKED_CHARS // size)
            self.steps += size // CHARS_PER_STEP
            self.check()

    def weigh[T](self, value: T, copies: int = 1) -> T:
        """Pay for putting `value` in a container. Shared parts count each time, as printing would meet them."""
        try:
            size = len(_pack(value)) * copies
        except OverflowError, UnicodeError:  # msgpack has no huge integers or lone surrogates.
            size = len(repr(value)) * copies
        self.steps += size // _BYTES_PER_STEP
        self.credit -= 1 + size // SMALL * STEPS_BETWEEN_CHECKS
        if self.credit < 0:
            self.check_size(size)
            self.check()
        if self.holders is not None:
            for node in _walk(value):
                if isinstance(node, CONTAINERS):
                    self.holders[id(node)] = self.holders.get(id(node), 0) + copies
        return value

    def change(self, container: Any, additions: Any) -> None:
        """Permit and pay for a change to a list or dict, which must be the template's own."""
        if self.request_ids is None:
            self.request_ids = frozenset(id(node) for node in _walk(self.variables) if isinstance(node, CONTAINERS))
        if id(container) in self.request_ids:
            raise TypeError("a template may change only the lists and dicts that it made, not the request")
        self.weigh(additions, 1 + (self.holders or {}).get(id(container), 0))

    def take(self, start: int, join: Callable[[list[str]], str], _written: None = None) -> str:
        """Remove and return the output from `start` on: the value of a macro call or a `set` block."""
        out = self.out
        if start < self.counted:
            self.counted = start
        if len(out) == start + 1 and type(out[start]) is str and len(out[start]) <= SMALL:
            return out.pop()
        pieces = out[start:]
        del out[start:]
        if len(pieces) > FEW_PIECES:
            self.allow(sum(map(len, pieces)))
        text = join(pieces)
        if len(text) > SMALL:
            self.allow(len(text))
        return text

    def check_size(self, size: int) -> None:
        limits = self.limits
        if size > limits.output_chars and size > limits.output_chars + limits.output_chars_per_byte * self._request():
            self._refuse(f"builds a text or list of {size:,} items", "output_chars")

    def check(self) -> None:
        limits, clock = self.limits, thread_time()
        self.steps += self.granted - self.credit
        self.credit = self.granted = self.interval
        self.started = self.started or clock
        if self.steps > limits.steps and self.steps > limits.steps + limits.steps_per_byte * self._request():
            self._refuse(f"takes more than {self.steps - 1:,} steps", "steps")
        late = clock - self.started - limits.seconds
        if late > 0 and late > limits.seconds_per_megabyte * self._request() / 1e6:
            self._refuse(f"has run for {clock - self.started:.1f} s", "seconds")
        self.check_output()

    def check_output(self) -> None:
        self.written += sum(map(len, self.out[self.counted :]))
        self.counted = len(self.out)
        if self.written > self.limits.output_chars:  # Some of it may have been taken back since.
            self.written = 0
            self.check_size(sum(map(len, self.out)))

    def _request(self) -> int:
        if not self.request_bytes:
            self.request_bytes = sum(len(node) + 3 if isinstance(node, str) else 3 for node in _walk(self.variables))
        return self.request_bytes

    def _refuse(self, what: str, limit: str) -> NoReturn:
        raise LimitError(f"the template {what} on this request; if that is intended, raise Limits.{limit}")
