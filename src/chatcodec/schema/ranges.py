"""Sets of characters, as sorted and disjoint pairs of first and last code point."""

from bisect import bisect_right
from collections.abc import Iterable

type Ranges = tuple[tuple[int, int], ...]

LAST = 0x10FFFF
SURROGATES: Ranges = ((0xD800, 0xDFFF),)


def merged(ranges: Iterable[tuple[int, int]]) -> Ranges:
    result: list[tuple[int, int]] = []
    for first, last in sorted(ranges):
        if result and first <= result[-1][1] + 1:
            result[-1] = (result[-1][0], max(last, result[-1][1]))
        else:
            result.append((first, last))
    return tuple(result)


def inverted(ranges: Iterable[tuple[int, int]]) -> Ranges:
    """Every other character. Surrogates are no characters, so they are never among them."""
    taken = merged((*ranges, *SURROGATES))
    starts = (0, *(last + 1 for _, last in taken))
    ends = (*(first - 1 for first, _ in taken), LAST)
    return tuple((first, last) for first, last in zip(starts, ends, strict=True) if first <= last)


def without(ranges: Ranges, removed: Ranges) -> Ranges:
    return inverted((*inverted(ranges), *removed))


def of(characters: Iterable[str]) -> Ranges:
    return merged((ord(character), ord(character)) for character in characters)


def holds(ranges: Ranges, character: str) -> bool:
    at = bisect_right(ranges, (ord(character), LAST))
    return at > 0 and ord(character) <= ranges[at - 1][1]


EVERY = inverted(())
