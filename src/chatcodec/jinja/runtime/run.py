"""The state of one render: its output so far, and its account of work and memory.

Both are counted in steps. A step pays for about one statement or 32 bytes, so the limit on steps bounds memory too.
Compiled code pays out of a small credit, which costs one subtraction. Only when that runs out are the limits checked,
and only a render past the fixed allowances has its request measured. `costs.py` has the price of each operation.

A small text is free to make. That is safe because whatever could keep many of them alive is paid for: a container by
the weight of all that it holds, a macro call by the most that its variables can hold, and a namespace or macro that is
stored away by the most that it can reach.
"""

from collections.abc import Callable, Collection, Iterable, Iterator, Sized
from datetime import datetime
from itertools import chain, islice
from time import thread_time
from types import NoneType
from typing import Any, NoReturn

from jinja2 import Undefined
from msgspec import Struct
from msgspec.msgpack import Encoder

from chatcodec.base.errors import LimitError
from chatcodec.base.limits import Limits
from chatcodec.jinja import spans

STEPS_BETWEEN_CHECKS = 8192
SMALL = 1024
"""A text or list up to this long is free."""
SMALL_PIECE = 4096
"""A text up to this long is free to print or to search, as neither keeps a copy out of sight."""
SMALL_VALUE_STEPS = 256
"""The most memory that a free value takes, which is 8 KB for a list or an integer."""
_FREE_VARIABLES = 2**20
"""In steps: variables may hold so much before they are paid for."""
FEW_PIECES = 8
"""So many pieces may be joined first and measured after."""
VIEWS: tuple[type[Any], ...] = (type({}.items()), type({}.keys()), type({}.values()))
CONTAINERS: tuple[type[Any], ...] = (list, tuple, dict, set, *VIEWS)
_CONTAINER_TYPES = frozenset(CONTAINERS)
SCALARS = frozenset({bool, float, NoneType, Undefined})
DATA = frozenset({int, *SCALARS, *spans.UNESCAPED, *CONTAINERS})
"""The types that keep nothing alive that is not paid for."""


class Namespace:
    """What `namespace()` makes."""

    __slots__ = ("values",)

    def __init__(self, values: dict[str, Any]) -> None:
        self.values = values

    def __repr__(self) -> str:
        return "<Namespace>"


def walk(value: Any) -> Iterator[Any]:
    """The value and all that it holds. Shared parts come each time, as printing would meet them."""
    stack = [iter([value])]
    while stack:
        for node in stack[-1]:
            yield node
            if isinstance(node, CONTAINERS):
                stack.append(chain(node, node.values()) if isinstance(node, dict) else iter(node))
                break
        else:
            stack.pop()


def is_lazy(value: Any) -> bool:
    """Whether it is an iterator, as the result of `map` or `select` is."""
    return hasattr(value, "__next__") and hasattr(value, "__iter__")


def _packable(value: Any) -> str:
    return "Undefined" if type(value) is Undefined else str.__str__(value)  # Anything else is a TypeError.


_pack = Encoder(enc_hook=_packable).encode


class Run(Struct):
    """Compiled code takes from `credit` itself, and calls `check` or `overdrawn` when that goes below zero."""

    variables: dict[str, Any]
    limits: Limits
    now: datetime | None
    out: list[str]
    held: int = 0
    """In steps: the most that the variables of the template, and of the macro calls under way, can hold for free."""
    attributes: int = 0
    """How many attributes the template can add to a namespace."""
    credit: int = STEPS_BETWEEN_CHECKS
    steps: int = 0
    """All that has been spent is `steps + STEPS_BETWEEN_CHECKS - credit`."""
    held_paid: int = _FREE_VARIABLES
    first: int = 0
    """Where in `out` the output begins that is measured."""
    counted: int = 0
    written: int = 0
    """The length of the output up to the piece `counted`, some of which may have been taken back since."""
    request_bytes: int = 0
    started: float = 0.0
    replayed_seconds: float = 0.0
    repeatable: bool = True
    """False once the template has asked the clock or chance, or has made a value that only a large request allows."""
    request_ids: frozenset[int] | None = None
    holders: dict[int, tuple[Any, int]] | None = None
    """In a template that changes containers: each by its id, which it so keeps, and how many times others hold it."""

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
            count = min(4 * count, 1 + STEPS_BETWEEN_CHECKS // steps)

    def paced[T](self, items: Iterable[T], steps: int) -> Iterator[T]:
        for item in items:
            self.credit -= steps
            if self.credit < 0:
                self.check()
            yield item

    def made[S: Sized](self, value: S) -> S:
        """Pay for a text or list that was just made, or that is about to be read through."""
        if (size := len(value)) > SMALL:
            if size > self.limits.output_chars:
                self.check_size(size)
            if not isinstance(value, str):
                self.credit -= size >> 2
            else:
                self.credit -= size >> 5 if value.isascii() else size >> 3
                if type(value) is not str and isinstance(value, spans.Mixed):
                    self.credit -= len(value.leaves) >> 2
            if self.credit < 0:
                self.check()
        return value

    def allow(self, size: int) -> None:
        """Pay for a text of this length, before it is made."""
        if size > SMALL:
            self.check_size(size)
            self.spend(size >> 3)

    def weight(self, value: Any) -> int:
        """The price of printing, hashing or copying all of `value`. For a container it is about its size in bytes."""
        kind = type(value)
        if kind in _CONTAINER_TYPES or isinstance(value, tuple):
            try:
                return len(_pack(list(value) if kind in VIEWS else value))
            except TypeError, OverflowError, UnicodeError:  # msgpack has no objects, huge integers or lone surrogates.
                return sum(map(self._own_weight, self.paced(walk(value), 4)))
        if isinstance(value, str):
            leaves = len(value.leaves) if kind is spans.Mixed or kind is spans.SafeMixed else 0  # type: ignore[attr-defined]
            return (len(value) >> 5 if value.isascii() else len(value) >> 3) + 8 * leaves
        if kind is int:
            return int.bit_length(value) >> 3
        if kind in SCALARS:
            return 0
        if kind is range:
            return (1 + len(value[: 2**62])) * (2 + self.weight(value.start) + self.weight(value.step))
        if kind is Namespace:
            return SMALL_VALUE_STEPS * (1 + len(value.values) + self.attributes)
        return SMALL_VALUE_STEPS + (0 if is_lazy(value) and not callable(value) else self.held)

    def _own_weight(self, node: Any) -> int:
        if isinstance(node, VIEWS):  # Each comparison with one hashes its keys anew.
            self.spend(len(node))
            return 1 + sum(self.weight(key) ** 2 for key in node.mapping if isinstance(key, tuple))
        return 1 + (len(node) if isinstance(node, str) else 0 if isinstance(node, CONTAINERS) else self.weight(node))

    def used[T](self, value: T) -> T:
        """Pay for going through all of `value` once, or for storing what is not `DATA`."""
        self.spend(self.weight(value))
        return value

    def text(self, value: Any) -> str:
        """`str(value)`, paid for."""
        kind = type(value)
        if kind in spans.UNESCAPED:
            return value  # type: ignore[no-any-return]
        if kind in SCALARS:
            return str(value)
        self.spend(self.weight(value))
        return text if len(text := str(value)) <= SMALL else self.made(text)

    def listed(self, value: Any) -> list[Any]:
        """`list(value)`, paid for. An iterator gives only what exists or has been paid for, so it can pay after."""
        if type(value) is not list and not hasattr(value, "__next__"):
            self.spend(3 * self.count(value))
        items = list(value)
        self.credit -= len(items) >> 2 if type(value) is list else 2 * len(items)
        if self.credit < 0:
            self.check()
        return items if len(items) <= SMALL else self.made(items)

    def count(self, value: Any) -> int:
        """How many items `value` has, where one that is slow to make counts several times."""
        if isinstance(value, str):
            return len(value) * (1 if type(value) is str else 8)
        return self.weight(value) if type(value) is range else len(value) if isinstance(value, CONTAINERS) else 0

    def weigh[T](self, value: T, copies: int = 1) -> T:
        """Pay for putting `value` in a container, by its weight. So no container is too large to print or compare."""
        size = (1 + (len(value) if isinstance(value, str) else self.weight(value))) * copies
        self.credit -= size
        if self.credit < 0:
            self.check_size(size)
            self.check()
        if self.holders is not None:
            for node in self.paced(walk(value), 1):
                if type(node) is list or type(node) is dict:
                    self.holders[id(node)] = node, self.holders.get(id(node), (node, 0))[1] + copies
                    self.credit -= 8
        return value

    def change(self, container: Any, additions: Any) -> None:
        """Permit and pay for a change to a list or dict, which must be the template's own."""
        if self.request_ids is None:
            self.request_ids = frozenset(id(node) for node in walk(self.variables) if isinstance(node, CONTAINERS))
        if id(container) in self.request_ids:
            raise TypeError("a template may change only the lists and dicts that it made, not the request")
        self.weigh(additions, 1 + (self.holders or {}).get(id(container), (container, 0))[1])
        if any(node is container for node in walk(additions)):
            raise TypeError("a list or dict cannot be made to hold itself")

    def take(self, start: int, join: Callable[[list[str]], str], _written: None = None) -> str:
        """Remove and return the output from `start` on: the value of a macro call or a `set` block."""
        out = self.out
        if start < self.counted:
            self.counted = start
        if len(out) == start + 1 and type(out[start]) is str:
            text = out.pop()
        else:
            pieces = out[start:]
            del out[start:]
            if len(pieces) > FEW_PIECES:
                self.check_size(sum(map(len, pieces)))
            text = join(pieces)
        return text if len(text) <= SMALL else self.made(text)

    def priced(self, work: Callable[[], None]) -> int:
        """Do the work and return its steps, which the caller is to spend. They do not depend on what came before."""
        before = self.credit, self.steps, self.held_paid, self.first, self.counted, self.written
        self.steps = start = self.steps + STEPS_BETWEEN_CHECKS - self.credit
        self.credit, self.held_paid, self.written = STEPS_BETWEEN_CHECKS, _FREE_VARIABLES, 0
        self.first = self.counted = len(self.out)
        work()
        steps = self.steps + STEPS_BETWEEN_CHECKS - self.credit - start
        self.credit, self.steps, self.held_paid, self.first, self.counted, self.written = before
        return steps

    def check_size(self, size: int) -> None:
        limits = self.limits
        if size > limits.output_chars:
            self.repeatable = False
            if size > limits.output_chars + limits.output_chars_per_byte * self._request():
                self._refuse(f"builds a text or list of {min(size, 10**18):,} items", "output_chars")

    def check(self) -> None:
        limits, clock = self.limits, thread_time()
        self.steps += STEPS_BETWEEN_CHECKS - self.credit
        self.credit = STEPS_BETWEEN_CHECKS
        if self.held > self.held_paid:
            self.steps, self.held_paid = self.steps + self.held - self.held_paid, self.held
        if self.steps > limits.steps and self.steps > (most := limits.steps + limits.steps_per_byte * self._request()):
            self._refuse(f"takes more than {most:,} steps", "steps")
        self.started = self.started or clock
        seconds = clock - self.started + self.replayed_seconds
        if seconds > limits.seconds and seconds > limits.seconds + limits.seconds_per_megabyte * self._request() / 1e6:
            self._refuse(f"has run for {seconds:.1f} s", "seconds")
        self.written += sum(map(len, self.out[self.counted :]))
        self.counted = len(self.out)
        if self.written > limits.output_chars:
            self.written = 0
            self.check_size(sum(map(len, self.out[self.first :])))

    def _request(self) -> int:
        if not self.request_bytes:
            self.request_bytes = sum(len(node) + 3 if isinstance(node, str) else 3 for node in walk(self.variables))
        return self.request_bytes

    def _refuse(self, what: str, limit: str) -> NoReturn:
        raise LimitError(f"the template {what} on this request; if that is intended, raise Limits.{limit}")
