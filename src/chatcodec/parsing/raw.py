"""Where a raw value ends: one that is not escaped, so that it may hold the Format's own markers.

It ends at the first closer that a legal continuation follows. Two things inside it raise a doubt: a reading that is
one slip away, and the head of another pair. Counting brackets settles it. The text ahead is scanned with a stack of
the heads that open and the closers that close. If a closer is left over for this value, as after an example of a call
in a file, all up to there is data. If none is, the value lacks its closer, and the slip is the reading.
"""

import re
from collections.abc import Callable

from msgspec import Struct

from chatcodec.parsing.call_syntax import PairForm
from chatcodec.parsing.cursor import EAGER, Broken, Cursor, Reading, Wait
from chatcodec.parsing.matching import DOUBT, MORE, NO, Matcher, exactly
from chatcodec.parsing.phrases import are_alike
from chatcodec.parsing.slips import Slip
from chatcodec.parsing.values import Delimiter, ValueReader
from chatcodec.parsing.writers import Draft

_LAST_TAG = re.compile(r"</([^<>\n]*)>?\Z").search


def is_mentioned(before: str) -> bool:
    """Whether a marker after this text stands in a sentence, and not where a template would put it."""
    line = before.rpartition("\n")[2]
    return (line.endswith(" ") and not line.isspace()) or (line.endswith("`") and not line.endswith("```"))


class RawReader(Struct):
    """Reads one value. The matchers are the pair reader's, which knows what may come next."""

    _cursor: Cursor
    _values: ValueReader
    _pair: PairForm
    _key: str
    _delimiter: Delimiter
    _padded: bool
    """The value began with the template's padding, so its closer would have its padding too."""
    _closes: Matcher
    """The closer, if a legal continuation follows it."""
    _opens: Callable[[str, int], str | int]
    """The key of a pair's head here, `NO` or `MORE`."""
    _slips: Callable[[int], Slip | int]
    _is_declared: Callable[[str], bool]
    _slip: Slip | None = None
    _is_suspect: bool = False
    """The head that raised the doubt looks so real that the value cannot stand with it unclosed."""

    def read(self, write: Callable[[str], object], sink: Draft | None = None) -> Reading[None]:
        cursor, values = self._cursor, self._values
        yield from self._pass_second_opener()
        while (found := (yield from values.raw(write, self._delimiter, self._ends, sink))) is not None:
            slip, start, base = self._slip, cursor.position, cursor.position - cursor.at
            held, end = cursor.text[cursor.at : found], slip.end if slip else found
            if not (slip and slip.intact and slip.follower != "text"):
                cursor.at = end
                if (yield from self._has_closer([])):
                    write(cursor.since(start).removesuffix(self._delimiter.padding))
                    cursor.at = self._closes(cursor.text, cursor.at)
                    return
                cursor.rewind(start)
            if slip is None and not self._is_suspect:
                write(cursor.take(cursor.at + len(held) + 1))
                continue
            if slip is None or (slip.follower == "text" and not slip.intact):
                cursor.rewind(base + end)
                raise Broken("an argument is not closed after its value")
            values.repairs.note(slip.match.slip)
            write(self._without_debris(held, slip))
            cursor.rewind(base + end)
            return

    def _pass_second_opener(self) -> Reading[None]:
        cursor, opener = self._cursor, self._pair.value_opener.replace("{key}", self._key)
        while opener and (end := exactly(opener, cursor.text, cursor.at)) != NO:
            closed = self._closes(cursor.text, cursor.at)
            if (MORE in (end, closed) or end == len(cursor.text)) and not cursor.final:
                yield EAGER
                continue
            if end < 0 or closed >= 0 or cursor.text.startswith(" ", end) or cursor.starts_spelled(cursor.at):
                return
            start, cursor.at = cursor.position, end
            is_data = yield from self._has_closer([False])
            cursor.rewind(start)
            if not is_data:
                self._values.repairs.note(f"{opener} was stray")
                cursor.at += len(opener)
                cursor.at += len(self._pair.padding) * cursor.text.startswith(self._pair.padding, cursor.at)
            return

    def _ends(self, text: str, at: int) -> int:
        cursor, padding = self._cursor, self._delimiter.padding
        end = self._closes(text, at)
        if end >= 0 or at == len(text) or (end == MORE and not cursor.final):
            return end
        before = cursor.before(at)
        if is_mentioned(before) or cursor.starts_spelled(at):
            return NO
        slip, key = self._slips(at), self._head(text, at)
        if MORE in (slip, key) and not cursor.final:
            return MORE
        self._values.repairs.has_closer_inside |= slip == NO and text.startswith(self._pair.first_closer, at)
        is_placed = not self._padded or padding in before[-len(padding) :] or _LAST_TAG(before)
        self._slip = slip if isinstance(slip, Slip) and (is_placed or slip.follower == "end") else None
        if self._slip and not self._slip.match.slip:
            self._slip = None
        self._is_suspect = isinstance(key, str) and bool(is_placed) and (self._pair.is_keyed or self._is_declared(key))
        return DOUBT if self._slip or isinstance(key, str) else NO

    def _head(self, text: str, at: int) -> str | int:
        """The key of a head that this value's kind of closer would close."""
        cursor, quote = self._cursor, self._pair.quote
        if quote:
            return "" if text.startswith(quote, at) and cursor.before(at)[-1:] in ":=[," else NO
        key = self._opens(text, at)
        return NO if isinstance(key, str) and self._pair.is_keyed and key != self._key else key

    def _has_closer(self, stack: list[bool]) -> Reading[bool]:
        """Move to the closer that is this value's own, if there is one.

        `stack` has an item for each open head: true if it looks so real that only a legal closer can close it.
        """
        cursor, repairs, closed_one = self._cursor, self._values.repairs, False
        closer = self._pair.first_closer.replace("{key}", self._key)
        while repairs.scans:
            text = cursor.text
            at = cursor.at = self._delimiter.search.find(text, cursor.at)
            if at == len(text):
                if cursor.final:
                    repairs.scans -= 1
                    break
                yield Wait(self._delimiter.wake)
                continue
            legal, mere, key = self._closes(text, at), exactly(closer, text, at), self._head(text, at)
            if MORE in (legal, mere, key) and not cursor.final:
                yield EAGER
                continue
            if legal >= 0 and not stack:
                return True
            if legal >= 0:
                stack.pop()
                closed_one = True
            elif isinstance(key, str) and not (cursor.starts_spelled(at) or is_mentioned(cursor.before(at))):
                stack.append(closed_one and self._is_declared(key))
            elif mere >= 0 and stack and not stack[-1]:
                stack.pop()
            cursor.at += 1
        return False

    def _without_debris(self, held: str, slip: Slip) -> str:
        """The value's last text. A closer that was left out leaves its whitespace, or is there but misspelled."""
        closer = self._pair.written_closer
        if slip.match.left_out and not slip.intact:
            whole = held.removesuffix(closer[len(closer.rstrip()) :])
            tag = _LAST_TAG(whole)
            if tag and self._pair.is_keyed:
                raise Broken("an argument is not closed after its value")
            if tag and (tag[1] == self._key or are_alike(tag[0], closer.strip())):
                self._values.repairs.note(f"{closer.strip()} was spelled {tag[0]}")
                whole = whole[: tag.start()]
            held = whole
        return held.removesuffix(self._delimiter.padding)
