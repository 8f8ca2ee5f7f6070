"""A small cache for what is costly to derive from a request: a set of tools, a grammar, a profile."""

from collections.abc import Hashable


class Cache[K: Hashable, V]:
    """Holds at most twice `room` in weight, in two generations; what is used again stays.

    It takes no lock, so that a forked process cannot inherit a held one. At worst, two threads make the same value.
    """

    def __init__(self, room: int) -> None:
        self._room = room
        self._used = 0
        self._newer: dict[K, tuple[V, int]] = {}
        self._older: dict[K, tuple[V, int]] = {}

    def get(self, key: K) -> V | None:
        if found := self._newer.get(key):
            return found[0]
        found = self._older.get(key)
        return self.put(key, *found) if found else None

    def put(self, key: K, value: V, weight: int = 1) -> V:
        if weight <= self._room:
            if self._used + weight > self._room:
                self._older, self._newer, self._used = self._newer, {}, 0
            self._used += weight
            self._newer[key] = value, weight
        return value
