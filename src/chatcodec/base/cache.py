"""Caches for what is costly to derive from a request, such as a grammar. Each is bounded by the bytes that it holds."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from functools import cache, wraps
from itertools import chain
from sys import getsizeof
from types import FunctionType, ModuleType
from typing import Any

from msgspec import Struct
from msgspec.structs import astuple

MB = 1 << 20
ENTRY_BYTES = 200
"""What a cache itself needs for each entry."""


class Cache[K: Hashable, V]:
    """Holds at most `room` bytes, in two generations of half that; what is used again stays.

    It takes no lock, so that a forked process cannot inherit a held one. At worst, two threads make the same value.
    """

    def __init__(self, room: int) -> None:
        self._half = room // 2
        self._used = 0
        self._newer: dict[K, tuple[V, int]] = {}
        self._older: dict[K, tuple[V, int]] = {}

    def get(self, key: K) -> V | None:
        if found := self._newer.get(key):
            return found[0]
        found = self._older.get(key)
        return self.put(key, *found) if found else None

    def put(self, key: K, value: V, weight: int | None = None) -> V:
        """`weight` is the entry's size in bytes, measured if left out. Put a value again whenever it grows."""
        if weight is None:
            weight = size_of(key, value) + ENTRY_BYTES
        self._older.pop(key, None)
        if old := self._newer.pop(key, None):
            self._used -= old[1]
        if weight <= self._half:
            if self._used + weight > self._half:
                self._older, self._newer, self._used = self._newer, {}, 0
            self._used += weight
            self._newer[key] = value, weight
        return value


def cached[*A, R](room: int) -> Callable[[Callable[[*A], R]], Callable[[*A], R]]:
    """`functools.lru_cache`, but bounded by the bytes of the arguments and results. A result must not grow."""

    def decorate(function: Callable[[*A], R]) -> Callable[[*A], R]:
        results: Cache[tuple[*A], tuple[R]] = Cache(room)

        @wraps(function, updated=())
        def call(*arguments: *A) -> R:
            return (results.get(arguments) or results.put(arguments, (function(*arguments),)))[0]

        return call

    return decorate


def size_of(*roots: object) -> int:
    """The bytes of these objects and of all that they hold, each counted once.

    It looks into containers, records and instances, but not into functions, classes or native objects. An object with
    an `nbytes`, as numpy's arrays have, is taken at its word.
    """
    size, level = 0, list[Any](roots)
    seen: dict[int, object] = {}  # Holding all that was found keeps a temporary object from passing its identity on.
    while level:  # Breadth first, so that the objects of one type are measured and opened together, outside Python.
        by_type: defaultdict[Any, list[Any]] = defaultdict(list)
        for each in level:
            if (identity := id(each)) not in seen:
                seen[identity] = each
                by_type[type(each)].append(each)
        level = []
        for kind, alike in by_type.items():
            header = getsizeof(alike[0]) - kind.__sizeof__(alike[0])  # The collector's. `getsizeof` is slow to call.
            size += header * len(alike) + sum(map(kind.__sizeof__, alike))
            if (parts := _parts_of(kind)) is _stated:
                size += sum(map(parts, alike))
            elif parts:
                level += chain.from_iterable(map(parts, alike))
    return size


def _stated(holder: Any) -> Any:
    return holder.nbytes


@cache
def _parts_of(kind: Any) -> Callable[[Any], Any] | None:
    """How to list what an object of this type holds."""
    if hasattr(kind, "nbytes"):
        return _stated
    if issubclass(kind, type | FunctionType | ModuleType):
        return None
    ways: list[Callable[[Any], Iterable[Any]]] = []
    if issubclass(kind, Struct):
        ways.append(astuple)
    elif slots := [name for base in kind.__mro__ for name in vars(base).get("__slots__", ()) if name[:2] != "__"]:
        ways.append(lambda each: [getattr(each, name, None) for name in slots])
    if issubclass(kind, dict):
        ways.append(lambda each: [*each, *each.values()])
    elif issubclass(kind, list | tuple | set | frozenset):
        ways.append(iter)
    if kind.__dictoffset__:
        ways.append(lambda each: [getattr(each, "__dict__", None)])
    return ways[0] if len(ways) == 1 else (lambda each: chain(*(way(each) for way in ways))) if ways else None
