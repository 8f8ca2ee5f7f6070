"""A cache of what is computed from a text, such as its ids. It is bounded in bytes, and a hit is one look-up."""

from collections.abc import Callable

_ENTRY_BYTES = 250


class TextCache[V](dict[str, V]):
    """`cache[text]` computes what is missing. Entries live in two generations; one that is used again stays.

    It takes no lock, so that a forked process cannot inherit a held one. At worst, two threads compute the same value.
    """

    def __init__(self, compute: Callable[[str], V], weigh: Callable[[V], int], max_bytes: int) -> None:
        self._compute = compute
        self._weigh = weigh
        self._allowance = max_bytes // 2
        self._used = 0
        self._older: dict[str, V] = {}

    def __missing__(self, text: str) -> V:
        value = self._older.get(text)
        if value is None:
            value = self._compute(text)
        size = text.__sizeof__() + self._weigh(value) + _ENTRY_BYTES
        if size <= self._allowance:
            if self._used + size > self._allowance:
                self._used = 0
                self._older = self.copy()
                self.clear()
            self._used += size
            self[text] = value
        return value
