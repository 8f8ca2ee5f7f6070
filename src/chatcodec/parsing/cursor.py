"""The parser's place in the output, and how it waits for more.

The readers are generators. One that runs out of text yields a `Wait`, and is resumed when a chunk comes that matters.
The text before the cursor is never scanned again, unless a reader rewinds.
"""

import re
from collections.abc import Callable, Generator

from msgspec import Struct

from chatcodec.parsing.events import ArgumentText, ContentText, ReasoningText
from chatcodec.parsing.matching import MORE, Matcher, Wake


class Wait(Struct, frozen=True):
    """What becomes of the chunks that do not `wake` the reader. They pile up, unless `passes` is set."""

    wake: Wake
    passes: type[ContentText | ReasoningText | ArgumentText] | None = None
    """The event in which such a chunk goes straight out."""
    write: Callable[[str], object] | None = None
    """Is given those chunks later, joined, to keep the record."""
    needs: str = ""
    """A character that any chunk which wakes the reader has, but for text that ends a line. It is quicker to find."""
    is_raw: bool = False
    """The chunks are part of a raw value, and go out escaped as the inside of a JSON string."""


type Reading[T] = Generator[Wait, None, T]

EAGER = Wait(len)
_LOOK_BACK = 80
_SPACES = re.compile(r"\s*").match


class Broken(Exception):
    """The call cannot be read. The cursor is at the fault."""


class Cut(Broken):
    """The output ends inside the call."""

    def __init__(self) -> None:
        super().__init__("the output ends before the call does")


class Refused(Broken):
    """The call was read to its end, but only with a repair that cannot stand."""


class Cursor(Struct):
    """`text[at:]` is unread. `final` says that no more will come."""

    text: str = ""
    prefilled: int = 0
    """How much of the text is the prompt's, whose markers count as real."""
    final: bool = False
    at: int = 0
    patience: Wait = EAGER
    """Inside a call that is sent whole, nothing matters until `closer` may have come."""
    closer: str = ""
    controls: re.Pattern[str] | None = None
    """With token ids as input: the control tokens that occur in the Format's literals."""
    real: set[int] = set()
    """The positions where such a token was fed, as opposed to its text."""
    exact: bool = True
    """Whether only a real control token can close the present block or value."""
    _past: list[str] = []
    _base: int = 0

    @property
    def position(self) -> int:
        """The cursor, counted from the start of the output."""
        return self._base + self.at

    def extend(self, more: str, read: int, control: str | None = None) -> None:
        """Add text. Its first `read` characters have been dealt with; it ends with the `control` token, if any."""
        text, at = self.text + more, self.at + read
        if control is not None:
            self.real.add(self._base + len(text) - len(control))
        if self._past and len(self._past[-1]) < _LOOK_BACK:
            self._past[-1] += text[:at]
        elif at:
            self._past.append(text[:at])
        self._base += at
        self.text, self.at = text[at:], 0

    def rewind(self, position: int) -> None:
        pieces = [self.text]
        while self._base > position:
            pieces.append(self._past.pop())
            self._base -= len(pieces[-1])
        self.text = "".join(reversed(pieces))
        self.at = position - self._base

    def since(self, position: int) -> str:
        """The text from there to the cursor."""
        end = self.position
        self.rewind(position)
        return self.take(end - self._base)

    def take(self, end: int) -> str:
        piece = self.text[self.at : end]
        self.at = end
        return piece

    def before(self, at: int) -> str:
        """The text just before `text[at]`: enough to tell how a marker there is placed."""
        text, piece = self.text[max(0, at - _LOOK_BACK) : at], len(self._past)
        while len(text) < _LOOK_BACK and piece:
            piece -= 1
            text = self._past[piece][len(text) - _LOOK_BACK :] + text
        return text

    def is_spelled(self, start: int, end: int) -> bool:
        """Whether `text[start:end]` holds the text of a control token that came as ordinary tokens."""
        if self.controls is None:
            return False
        positions = (self._base + hit.start() for hit in self.controls.finditer(self.text, start, end))
        return any(position not in self.real and position >= self.prefilled for position in positions)

    def is_real(self, at: int) -> bool:
        """Whether a control token starts at `text[at]`."""
        return self._base + at in self.real

    def starts_spelled(self, at: int) -> bool:
        """`is_spelled`, for a token that starts at `text[at]`."""
        found = self.controls.match(self.text, at) if self.controls and self.exact else None
        return bool(found and self.is_spelled(at, found.end()))

    def wait(self) -> Wait:
        """What to yield when the text has run out inside a call."""
        if self.final:
            raise Cut
        return EAGER if self.text.find(self.closer, self.at) >= 0 else self.patience

    def settle(self, matcher: Matcher) -> Reading[int]:
        """Wait until the matcher knows. The cursor stays."""
        while (end := matcher(self.text, self.at)) == MORE:
            yield self.wait()
        return end

    def next_character(self) -> Reading[str]:
        """Pass any whitespace, and show what follows."""
        while not (character := self.text[self.at : self.at + 1]) or character.isspace():
            if not self.skip_space():
                yield self.wait()
        return character

    def skip_space(self) -> str:
        space = _SPACES(self.text, self.at)[0]  # type: ignore[index]
        self.at += len(space)
        return space
