"""A call's head, which is all that comes before its arguments. It tells the start of a call from prose."""

import re
from collections.abc import Mapping, Sequence

from msgspec import Struct

from chatcodec.base.records import Tool
from chatcodec.parsing.call_syntax import CallForm, CallSyntax, Opener
from chatcodec.parsing.cursor import Cursor
from chatcodec.parsing.matching import (
    MORE,
    NO,
    REACH,
    exactly,
    first_of,
    odd_ones,
    skip_space,
    starts_with_brace,
)
from chatcodec.parsing.raw import is_mentioned
from chatcodec.parsing.slips import Slip, SlipFinder

_OBJECT_START = re.compile(rf"""\{{\s{{0,{REACH}}}(["']|\Z)""").match


class HeadFinder(Struct):
    """The public fields describe the last head that was tried."""

    _syntax: CallSyntax
    _cursor: Cursor
    _tools: Mapping[str, Tool]
    _slips: SlipFinder
    pattern: CallForm = CallForm("")
    slots: dict[str, str] = {}
    _matched: tuple[str, int, int] = ("", NO, NO)
    """The text, the start and the end of the head that `pattern` and `slots` are from."""
    name: str = ""
    """The name that the last head held, even if that head failed."""
    odd: Sequence[str] | None = None
    """The offered names that a slot could not find the end of unaided."""

    def opens(self, start: Opener, text: str, at: int, in_text: bool) -> int:
        """Match the section opener, which may be empty, if calls are meant to follow it."""
        end = start.section.match(text, at) if start.section.text else at
        if end < 0:
            return end
        head = self.head(start.patterns, text, end)
        offered = self.name in self._tools
        if start.plain:
            if head == MORE:
                return end if self._cursor.final and offered and not text.endswith(self.name) else MORE
            return end if head >= 0 and (offered or not self.name) else NO
        if head == MORE and not self._cursor.final:
            return MORE
        if (
            in_text
            and head != MORE
            and (head >= 0 or offered or start.telling)
            and not start.section.text
            and is_mentioned(self._cursor.before(at))
        ):
            body = self._body_starts(self.pattern, text, skip_space(text, head)) if head >= 0 else NO
            return end if body >= 0 or (body == MORE and self._cursor.final) else body
        if head >= 0:
            return end
        lead = start.patterns[0].head.lead
        if offered or (start.telling and lead.match(text, end) >= 0):
            return end
        if head == MORE:
            return MORE if any(name.startswith(self.name) for name in self._tools) else NO
        if not start.section.text:
            return NO
        closed = first_of(self._syntax.section_closers, text, end, self._cursor.final)
        if closed != NO:
            return min(closed, end)
        return self._after_noise(text, end)

    def has_head(self, at: int) -> bool:
        """Whether the last head that matched starts here."""
        return self._matched[0] is self._cursor.text and self._matched[1] == at

    def _after_noise(self, text: str, at: int) -> int:
        """Stray words after a section opener do not make it prose, if a marked call comes soon after them."""
        if not self._syntax.leads:
            return NO
        if any(text.find(lead.text, at, at + REACH) >= 0 for lead in self._syntax.leads):
            return at
        return NO if self._cursor.final or len(text) >= at + REACH else MORE

    def head(self, patterns: list[CallForm], text: str, at: int) -> int:
        """Match a call up to its body, and keep the pattern and the slots."""
        self.name = ""
        result = NO
        for pattern in patterns:
            slots: dict[str, str] = {}
            if pattern.head.steps and self.odd is None:
                self.odd = odd_ones(self._tools)
            end = pattern.head.match(text, at, slots, self.odd or ())
            self.name = self.name or slots.get("name", "")
            if end >= 0 and (pattern.body == "object" or (pattern.body and pattern.head.ends_in_slot)):
                body = self._body_starts(pattern, text, skip_space(text, end))
                end = end if body >= 0 else body
            if end >= 0:
                self.pattern, self.slots, self.name = pattern, slots, slots.get("name", "")
                self._matched = (text, at, end)
                return end
            if end == MORE and not self._cursor.final:
                return MORE
            result = min(result, end)
        return result

    def _body_starts(self, pattern: CallForm, text: str, at: int) -> int:
        if pattern.body == "object" and at < len(text):
            found = _OBJECT_START(text, at)
            return NO if not found else at if found[1] else MORE
        if pattern.body is None:
            return at
        if pairs := self._syntax.pairs:
            return first_of((pattern.tail.lead, *pairs.leads), text, at, final=True)
        return exactly("{", text, at)

    def mended_head(self, is_plain: bool) -> Slip | int:
        """The head at the cursor or, if that is not there or leads nowhere, the one that is a slip away."""
        cursor = self._cursor
        end = self._matched[2] if self.has_head(cursor.at) else self.head(self._syntax.patterns, cursor.text, cursor.at)
        if is_plain or (end == MORE and not cursor.final):
            return end
        has_json = end >= 0 and self.pattern.body == "args" and not self._syntax.pairs
        body = starts_with_brace(cursor.text, end) if has_json else end
        if body == MORE and not cursor.final:
            return MORE
        is_unknown = end >= 0 and bool(self.name) and self.name not in self._tools
        if body >= 0 and not is_unknown:
            return end
        slip = self._slips.head(cursor.at)
        # A name that is not offered is what the model meant, unless it ran into what follows for lack of a marker.
        is_better = isinstance(slip, Slip) and (body < 0 or slip.match.left_out in self._syntax.markers)
        return slip if is_better or slip == MORE else end
