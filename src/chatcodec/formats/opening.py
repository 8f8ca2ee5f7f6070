"""The state that a prompt leaves the turn in. The parser and the grammar both start from it."""

import re
from typing import Literal

from msgspec import Struct

from chatcodec.formats.call_starts import CallStart, call_starts, reasoning_enders
from chatcodec.formats.records import Format

LONGEST_ANSWER = 16_000
"""Of begun JSON. It is part of a grammar's key in the cache, and the grammar follows it character by character."""

_JSON_START = re.compile(r'\s*(?:[-\d"{\[]|true|false|null)')


class Opening(Struct, frozen=True, kw_only=True):
    """Where the output starts."""

    place: Literal["start", "reasoning", "content"] = "start"
    """"start": between blocks, so any opener may come. Otherwise inside that block, after its opener."""
    reasoned: bool = False
    """The prompt has closed the reasoning block, or gone past it."""
    written: str = ""
    """What the prompt already holds of the next literal (`>>>`) or of the calls, from their opener on. The output is
    the rest: `written` plus the output is what a model would write from `place`."""
    continued: bool = False
    """The prompt ends in the middle of the block's text, so whitespace that starts the output is data."""
    answer: str = ""
    """The content so far, if it may be the start of JSON that a response format has to finish."""


def opening(format: Format, tail: str, prefilled: str = "") -> Opening:
    """`tail` is the template's text after the last input, or before `prefilled`: the turn that the caller began."""
    rest = _turn(format, tail) + prefilled
    reasoning, content = format.reasoning, format.content
    reasoned = False
    at = 0
    while True:
        if reasoning and (inside := _after(reasoning.open, rest, at)) is not None:
            closed = _after_first(reasoning.close, rest, inside)
            if calls := [at for text in reasoning_enders(format) if (at := rest.find(text, inside, closed)) >= 0]:
                closed = min(calls)
            if closed is None:
                return Opening(place="reasoning", continued=bool(rest[inside:].strip()))
            at, reasoned = closed, True
        elif reasoning and (closed := _after(reasoning.lone_closers, rest, at)) is not None:
            at, reasoned = closed, True
        elif (inside := _after(content.open, rest, at)) is not None:
            closed = _after_first(content.close, rest, inside)
            if closed is None:
                return _in_content(format, rest[inside:])
            at, reasoned = closed, True
        else:
            break
    rest = rest[at:]
    begun = rest.lstrip()
    if not begun:
        return Opening(reasoned=reasoned)
    starts = call_starts(format)
    openers = [*(start.opener for start in starts), *content.open, *(reasoning.open if reasoning else ())]
    if any(opener.lstrip().startswith(begun) for opener in openers) or any(
        begun.startswith(_first_word(start)) for start in starts if start.first
    ):
        return Opening(reasoned=reasoned, written=rest)
    # Text of the template's own that opens nothing is no part of the answer.
    return _in_content(format, rest) if prefilled else Opening(reasoned=reasoned)


def _turn(format: Format, tail: str) -> str:
    """The part of the tail that belongs to the assistant's turn."""
    header = format.header.strip()
    if header and header in tail:
        return tail.rpartition(header)[2].removeprefix(format.header[len(format.header.rstrip()) :])
    reasoning = format.reasoning.open + format.reasoning.close if format.reasoning else ()
    starts = [tail.find(literal.strip()) for literal in reasoning + format.content.open]
    return tail[min((start for start in starts if start >= 0), default=len(tail)) :]


def _after(literals: tuple[str, ...], text: str, at: int) -> int | None:
    """The end of the literal that comes next."""
    while text[at : at + 1].isspace():
        at += 1
    return next((at + len(bare) for bare in map(str.strip, literals) if text.startswith(bare, at)), None)


def _after_first(literals: tuple[str, ...], text: str, at: int) -> int | None:
    """The end of the first of these literals, anywhere from here on."""
    for bare in map(str.strip, literals):
        if (start := text.find(bare, at)) >= 0:
            return start + len(bare)
    return None


def _first_word(start: CallStart) -> str:
    """Models vary the whitespace after it."""
    return (start.opener or start.first).split()[0]


def _in_content(format: Format, text: str) -> Opening:
    leads = [_first_word(start) for start in call_starts(format) if not (start.plain or start.anchored)]
    start = min((text.find(lead) for lead in leads if lead in text), default=len(text))
    said, written = text[:start], text[start:]
    answer = said if not written and len(said) <= LONGEST_ANSWER and _JSON_START.match(said) else ""
    return Opening(place="content", reasoned=True, written=written, continued=bool(said.strip()), answer=answer)
