"""The learner's diffs. They compare renders by *units* (whole markers, words and other characters).

By characters, `<think>` and `</think>` would share a `<`. There are three operations:

- Common prefix (`shared`): `<a> x` and `<a> y` share the units `<a>` and a space.
- Affix stripping that ignores whitespace (`after`, `before`): `after("<a>", " <a>x")` is `x`.
- List induction (`repetition`), as wrapper induction does it for web pages: from `[<c>1</c>,<c>2</c>]` it finds the
  list's `[` and `]`, each item's `<c>` and `</c>`, and the separator `,`.
"""

import re
from collections.abc import Iterable, Sequence
from itertools import takewhile
from operator import eq

from chatcodec.formats.records import split_markers
from chatcodec.learning.samples import TURN_MARKS

_UNIT = re.compile(rf"{TURN_MARKS.pattern}|(?:(?!{TURN_MARKS.pattern})\w)+|.", re.DOTALL)
"""A mark is a word of its own, even where a template writes `Assistant` straight before it."""
_CLOSING = tuple(">)]}\"'")


def units(literal: str) -> list[str]:
    """Markers, words and single characters, which join to the literal."""
    pieces = split_markers(literal)
    return [unit for place, piece in enumerate(pieces) for unit in ([piece] if place % 2 else _UNIT.findall(piece))]


def solid(literal: str) -> list[str]:
    """The units that are not whitespace."""
    return [unit for unit in units(literal) if not unit.isspace()]


def shared(first: Iterable[str], second: Iterable[str]) -> int:
    """How many units the two start with in common."""
    return sum(takewhile(bool, map(eq, first, second, strict=False)))


def leading_space(text: str) -> str:
    return text[: len(text) - len(text.lstrip())]


def trailing_space(text: str) -> str:
    return text[len(text.rstrip()) :]


def cut(text: str, count: int) -> tuple[str, str]:
    """The text up to the end of its first `count` solid units, and the rest."""
    at = 0
    for unit in solid(text)[:count]:
        at = text.index(unit, at) + len(unit)
    return text[:at], text[at:]


def after(literal: str, text: str) -> str | None:
    """The rest of a text that starts with this literal, whatever its whitespace. The literal's padding goes too."""
    wanted = solid(literal)
    if not wanted or solid(text)[: len(wanted)] != wanted:
        return None
    return cut(text, len(wanted))[1].removeprefix(trailing_space(literal))


def before(literal: str, text: str) -> str | None:
    """The start of a text that ends with this literal, whatever its whitespace. The literal's padding goes too."""
    wanted, found = solid(literal), solid(text)
    if not wanted or found[-len(wanted) :] != wanted:
        return None
    start, rest = cut(text, len(found) - len(wanted))
    return start + leading_space(rest).removesuffix(leading_space(literal))


def repetition(start: str, middle: str, end: str, lead: Sequence[str]) -> tuple[str, str, str, str, str]:
    """Take apart the text before, between and after two items.

    What the middle shares with the end closes an item, and what it shares with the start opens one. This gives the
    list's opener, an item's opener, the separator, an item's closer and the list's closer. `lead` holds the unit that
    this syntax starts its openers with, which settles who owns text that both could claim.
    """
    first, between = units(start), units(middle)
    closes = shared(between, units(end))
    opens = len(between) - shared(reversed(between), reversed(first))
    if opens < closes:

        def merit(at: int) -> tuple[bool, bool, bool, bool, int]:
            last, following = "".join(between[at - 1 : at]), "".join(between[at : at + 1])
            is_in_run = last == following and not last.isspace()  # As between the brackets of `((`.
            return following not in _CLOSING, not is_in_run, following in lead, last.isspace(), at

        opens = closes = max(range(opens, closes + 1), key=merit)
    closer, separator, opener = "".join(between[:closes]), "".join(between[closes:opens]), "".join(between[opens:])
    return start.removesuffix(opener), opener, separator, closer, end.removeprefix(closer)


def slashed(opener: str) -> str:
    """The closer that goes with an opener, by the custom of `<x>` and `</x>`."""
    return re.sub(r"(?=\w)", "/", opener.strip(), count=1)


def are_partners(opener: str, closer: str) -> bool:
    """Whether two markers differ by a slash, or by one word of several."""
    words, others = (re.findall(r"[^\W_]+", marker) for marker in (opener, closer))
    differing = sum(word != other for word, other in zip(words, others, strict=False))
    return closer == slashed(opener) or (len(words) == len(others) > 1 and differing == 1)


def uncounted(stop: str, earlier: str, later: str) -> list[str]:
    """A stop that holds the number of the turn, as `[Round 2]`, ends before that.

    `earlier` and `later` follow two answers. Mere words could start a line of the answer, so they keep the first
    digit: there is a stop for each.
    """
    for number in re.finditer(r"\d{1,9}", stop) if stop in earlier and stop not in later else ():
        start = stop[: number.start()]
        if any(f"{start}{int(number[0]) + step}" in later for step in (1, 2)):
            if not any(map(str.isalpha, start)):
                return []  # A number alone is how any list goes on.
            return [start.rstrip()] if start.lstrip()[0] in "<[" else [f"{start}{digit}" for digit in range(1, 10)]
    return [stop]
