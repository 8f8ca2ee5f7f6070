"""A turn's calls: telling their start from prose, reading them, and going on after a broken one.

A call that is broken or cut goes into the message raw. An opener that no call follows is left to be text.
Calls whose very start has a slip are held until they are whole and confirmed, and are text if they are not.
"""

import re
from collections.abc import Mapping, Sequence

from msgspec import Struct

from chatcodec.base.records import Tool
from chatcodec.parsing.bodies import BodyReader
from chatcodec.parsing.call_syntax import CallForm, CallSyntax, Opener
from chatcodec.parsing.cursor import EAGER, Broken, Cursor, Cut, Reading, Refused
from chatcodec.parsing.matching import (
    MORE,
    NO,
    REACH,
    Literal,
    exactly,
    first_of,
    odd_ones,
    skip_space,
    starts_with_brace,
)
from chatcodec.parsing.objects import NotACall
from chatcodec.parsing.raw import is_mentioned
from chatcodec.parsing.slips import Slip, SlipFinder
from chatcodec.parsing.values import ValueReader
from chatcodec.parsing.writers import NO_SECTION_CLOSER, CallWriter, Repairs

_OBJECT_START = re.compile(rf"""\{{\s{{0,{REACH}}}(["']|\Z)""").match


class CallReader(Struct):
    _syntax: CallSyntax
    _cursor: Cursor
    _writer: CallWriter
    _tools: Mapping[str, Tool]
    _nesting: int
    slips: SlipFinder
    _pattern: CallForm = CallForm("")
    _slots: dict[str, str] = {}
    _matched: tuple[str, int, int] = ("", NO, NO)
    """The text, the start and the end of the head that `_pattern` and `_slots` are from."""
    _name: str = ""
    """The name that the last head held, even if that head failed."""
    _sectioned: bool = False
    _closers: Sequence[Literal] = ()
    """Those of the section that is being read."""
    _odd: Sequence[str] | None = None
    _values: ValueReader | None = None
    _opened: bool = False
    """The opener of the section that is being read was there."""
    _closed: bool = False
    """The outermost closer of the last calls was there."""
    tried_up_to: int = 0
    """A start with a slip was read this far in vain. None is looked for before here, which keeps the work linear."""
    stopped: bool = False
    """A cut call had a stop at its end."""

    def for_dry_run(self) -> tuple[CallReader, CallWriter]:
        """A reader at the same cursor, whose events go nowhere."""
        writer = CallWriter([], self._tools, lambda name, _: name, False, Repairs(scans=0))
        return CallReader(self._syntax, self._cursor, writer, self._tools, self._nesting, self.slips), writer

    def opens(self, start: Opener, text: str, at: int, in_text: bool) -> int:
        """Match the section opener, which may be empty, if calls are meant to follow it."""
        end = start.section.match(text, at) if start.section.text else at
        if end < 0:
            return end
        head = self._head(start.patterns, text, end)
        offered = self._name in self._tools
        if start.plain:
            if head == MORE:
                return end if self._cursor.final and offered and not text.endswith(self._name) else MORE
            return end if head >= 0 and (offered or not self._name) else NO
        if head == MORE and not self._cursor.final:
            return MORE
        if in_text and head != MORE and not start.section.text and is_mentioned(self._cursor.before(at)):
            body = self._body_starts(self._pattern, text, skip_space(text, head)) if head >= 0 else NO
            return end if body >= 0 or (body == MORE and self._cursor.final) else body
        if head >= 0:
            return end
        lead = start.patterns[0].head.lead
        if offered or (start.telling and lead.match(text, end) >= 0):
            return end
        if head == MORE:
            return MORE if any(name.startswith(self._name) for name in self._tools) else NO
        if not start.section.text:
            return NO
        closed = self._match(self._syntax.section_closers, text, end)
        if closed != NO:
            return min(closed, end)
        return self._after_noise(text, end)

    def has_head(self, at: int) -> bool:
        """Whether the last head that matched starts here."""
        return self._matched[0] is self._cursor.text and self._matched[1] == at

    def _match(self, literals: Sequence[Literal], text: str, at: int) -> int:
        return first_of(literals, text, at, self._cursor.final)

    def _after_noise(self, text: str, at: int) -> int:
        """Stray words after a section opener do not make it prose, if a marked call comes soon after them."""
        if not self._syntax.leads:
            return NO
        if any(text.find(lead.text, at, at + REACH) >= 0 for lead in self._syntax.leads):
            return at
        return NO if self._cursor.final or len(text) >= at + REACH else MORE

    def _head(self, patterns: list[CallForm], text: str, at: int) -> int:
        """Match a call up to its body, and keep the pattern and the slots."""
        self._name = ""
        result = NO
        for pattern in patterns:
            slots: dict[str, str] = {}
            if pattern.head.steps and self._odd is None:
                self._odd = odd_ones(self._tools)
            end = pattern.head.match(text, at, slots, self._odd or ())
            self._name = self._name or slots.get("name", "")
            if end >= 0 and (pattern.body == "object" or (pattern.body and pattern.head.ends_in_slot)):
                body = self._body_starts(pattern, text, skip_space(text, end))
                end = end if body >= 0 else body
            if end >= 0:
                self._pattern, self._slots, self._name = pattern, slots, slots.get("name", "")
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

    def read(self, start: Opener | Slip, inside: int, alone: bool) -> Reading[bool]:
        """Read the calls that start here. False, with the cursor back where it was, if they are text after all.

        `alone` says that no text came before them.
        """
        cursor, writer, syntax = self._cursor, self._writer, self._syntax
        origin, earlier = cursor.position, len(writer.events)
        cursor.exact = not (cursor.controls and cursor.is_spelled(cursor.at, inside))
        if isinstance(start, Slip):
            writer.repairs.note(start.match.slip)
            is_plain, is_marked, self._sectioned = False, start.match.marked, bool(syntax.record.section.open)
            lacks_opener = start.match.left_out.startswith(syntax.opener)
            writer.holding = True
        else:
            is_plain, is_marked, self._sectioned = start.plain, False, bool(start.section.text)
            writer.holding = lacks_opener = start.lacks_opener and is_mentioned(cursor.before(cursor.at))
        cursor.at, self._opened = inside, self._sectioned and not lacks_opener
        self._closers, self._closed = syntax.section_closers if self._sectioned else (), False
        # With no marker around them, calls are known to be calls only when their section closes.
        must_close = is_plain and bool(self._closers)
        together = must_close or writer.holding
        may_go_on = self._sectioned or syntax.plain_separator  # Otherwise the turn finds the next call itself.
        may_be_empty = self._sectioned and not is_plain and not self.has_head(inside)
        since = origin
        try:
            while True:
                try:
                    if may_be_empty and not (yield from self._goes_on(True, is_plain, origin)):
                        break
                    yield from self._call(is_plain, is_plain or (writer.holding and not is_marked))
                    if not together:
                        writer.accept()
                    if not may_go_on:
                        break
                    since = since if together else cursor.position
                    if not (yield from self._goes_on(must_close, is_plain, origin)):
                        break
                except Broken as fault:
                    if writer.holding and not (is_marked and writer.drafts):
                        raise NotACall from None
                    yield from self._recover(since, fault)
                    since, together, writer.holding, lacks_opener = cursor.position, must_close, False, False
                    if isinstance(fault, Cut) or not (yield from self._resumes()):
                        break
                may_be_empty = False
            if lacks_opener and not self._closed and not (yield from self._stands_apart(is_marked or alone)):
                raise NotACall
        except NotACall:
            if writer.drafts and not writer.holding:
                yield from self._recover(since, Broken("the list of calls holds something that is no call"))
            else:
                self.tried_up_to = cursor.position if writer.holding else self.tried_up_to
                writer.discard()
                cursor.rewind(since)
                return len(writer.events) > earlier
        finally:
            cursor.exact, writer.holding = True, False
        writer.accept()
        writer.repairs.made += writer.repairs.take()
        return True

    def _stands_apart(self, may: bool) -> Reading[bool]:
        """Calls with neither opener nor closer are calls only if no text follows them."""
        while may and (end := self.slips.goes_on(self._cursor.at)) == MORE:
            yield EAGER
        return may and end >= 0

    def _goes_on(self, unclosed: bool, is_plain: bool, origin: int) -> Reading[bool]:
        """Pass what lies between two calls, or the section's closer. Whether a call is next.

        With `unclosed`, the output must not end here.
        """
        cursor, syntax = self._cursor, self._syntax
        while True:
            text, at = cursor.text, cursor.at
            closed = self._match(self._closers, text, at)
            if closed >= 0:
                cursor.at, self._closed = closed, syntax.closer_is_marked
                return False
            separated = syntax.separator.match(text, at)
            if not self._sectioned and separated == NO:
                return False
            beyond = skip_space(text, max(at, separated))
            head = self._head(syntax.patterns, text, beyond)
            if MORE in (closed, separated, head) and not cursor.final:
                yield EAGER
            elif head >= 0 and (self._sectioned or not self._name or self._name in self._tools):
                cursor.at = beyond
                return True
            elif not self._sectioned:
                return False
            elif (stop := self._match(syntax.section_ends, text, at)) == MORE and not cursor.final:
                yield EAGER
            elif unclosed and (head == MORE or stop >= 0):
                raise Cut if stop < 0 else Broken("the turn ends before its calls do")
            elif stop >= 0 or not (self._closers or head == MORE):
                return self._lacks_closer(at, origin)
            elif beyond == len(text) or (closed == MORE and head == NO):
                return self._lacks_closer(len(text), origin)
            elif (slip := NO if is_plain else self._slip_in_section(beyond)) == MORE:
                yield EAGER
            elif not isinstance(slip, Slip):
                raise Cut if head == MORE else Broken("the calls have stray text among them")
            elif slip.call:
                cursor.at = beyond
                return True
            else:
                self._closed = not slip.match.left_out or slip.match.marked
                return self._mends_section(slip.end, origin, slip.match.slip or NO_SECTION_CLOSER)

    def _slip_in_section(self, at: int) -> Slip | int:
        slip = self.slips.head(at)
        return self.slips.section_end(at) if slip == NO else slip

    def _lacks_closer(self, end: int, origin: int) -> bool:
        """The turn ends inside the section. An engine may have taken off a closer that is also a stop."""
        if self._closers and not self._syntax.closer_is_stop:
            return self._mends_section(end, origin, NO_SECTION_CLOSER)
        self._cursor.at = end
        return False

    def _mends_section(self, end: int, origin: int, repair: str) -> bool:
        """The section ends at `end`, with a repair. No call is next."""
        cursor, writer = self._cursor, self._writer
        cursor.at = end
        if writer.repairs.allowed:
            writer.repairs.note(repair)
        else:
            writer.reject(cursor.since(origin).strip(), f"the calls are malformed ({repair})")
        return False

    def _resumes(self) -> Reading[bool]:
        """After a fault: whether the section goes on with a call. Its closer is passed."""
        cursor, syntax = self._cursor, self._syntax
        while self._sectioned:
            text, at = cursor.text, cursor.at
            closed = self._match(self._closers, text, at)
            if closed >= 0:
                cursor.at = closed
                break
            separated = syntax.separator.match(text, at)
            lead = self._match(syntax.leads, text, max(at, separated))
            if lead >= 0:
                cursor.at = max(at, separated)
                return True
            if cursor.final or MORE not in (closed, lead, separated):
                break
            yield EAGER
        return False

    def _call(self, is_plain: bool, must_be_offered: bool) -> Reading[None]:
        cursor, syntax, repairs = self._cursor, self._syntax, self._writer.repairs
        while (head := self._mended_head(is_plain)) == MORE:
            yield cursor.wait()
        if isinstance(head, Slip):
            repairs.note(head.match.slip or "the call's opener was spelled with spaces")
            end, pattern, slots, left_out = head.end, head.call or self._pattern, head.match.slots, head.match.left_out
        else:
            end, pattern, slots, left_out = head, self._pattern, self._slots, ""
        if end == NO:
            leads = (pattern.head.lead.match(cursor.text, cursor.at) for pattern in syntax.patterns)
            cursor.at = max(cursor.at, *leads)
            raise Broken("the call does not start as this model's calls do")
        if is_plain and "name" in slots and slots["name"] not in self._tools:
            raise NotACall
        cursor.exact = cursor.exact and not (cursor.controls and cursor.is_spelled(cursor.at, end))
        cursor.at = end
        values = self._values = self._values or ValueReader(
            cursor, self._nesting, repairs, syntax.is_json, syntax.custom_quote
        )
        odd = self._odd or ()
        body = BodyReader(
            syntax, cursor, self._writer, self._tools, values, self.slips, pattern, slots, self._closers, odd
        )
        yield from body.read(must_be_offered)
        if self._opened and left_out and body.left_out:
            raise Refused("the call lacks both its opener and its closer")
        self._closed = not (self._sectioned or pattern.weak_tail or body.left_out)

    def _mended_head(self, is_plain: bool) -> Slip | int:
        """The head at the cursor or, if that is not there or leads nowhere, the one that is a slip away."""
        cursor = self._cursor
        end = (
            self._matched[2] if self.has_head(cursor.at) else self._head(self._syntax.patterns, cursor.text, cursor.at)
        )
        if is_plain or (end == MORE and not cursor.final):
            return end
        has_json = end >= 0 and self._pattern.body == "args" and not self._syntax.pairs
        body = starts_with_brace(cursor.text, end) if has_json else end
        if body == MORE and not cursor.final:
            return MORE
        is_unknown = end >= 0 and bool(self._name) and self._name not in self._tools
        if body >= 0 and not is_unknown:
            return end
        slip = self.slips.head(cursor.at)
        # A name that is not offered is what the model meant, unless it ran into what follows for lack of a marker.
        is_better = isinstance(slip, Slip) and (body < 0 or slip.match.left_out in self._syntax.markers)
        return slip if is_better or slip == MORE else end

    def _recover(self, since: int, fault: Broken) -> Reading[None]:
        """Set the broken call aside, up to its closer or to the next thing that is surely not part of it."""
        cursor, syntax = self._cursor, self._syntax
        if isinstance(fault, Cut):
            cursor.at = len(cursor.text)
        while not isinstance(fault, Refused) and (cursor.at < len(cursor.text) or not cursor.final):
            text = cursor.text
            at = cursor.at = syntax.recovery.find(text, cursor.at)
            closed, marked = self._match(syntax.call_closers, text, at), self._match(syntax.resume_points, text, at)
            if (at == len(text) or MORE in (closed, marked)) and not cursor.final:
                yield EAGER
            elif closed >= 0:
                cursor.at = closed
                break
            elif marked >= 0 and cursor.position > since:
                break
            else:
                cursor.at = min(at + 1, len(text))
        raw = cursor.since(since).strip()
        if isinstance(fault, Cut) and (
            stop := next((stop.text for stop in syntax.stops if raw.endswith(stop.text)), None)
        ):
            raw, self.stopped = raw.removesuffix(stop), True
        self._writer.reject(raw, str(fault))
