"""A turn's calls: reading them one after another, and going on after a broken one.

A call that is broken or cut goes into the message raw. An opener that no call follows is left to be text.
Calls whose very start has a slip are held until they are whole and confirmed, and are text if they are not.
"""

from collections.abc import Mapping, Sequence

from msgspec import Struct

from chatcodec.base.records import Tool
from chatcodec.parsing.bodies import BodyReader
from chatcodec.parsing.call_syntax import CallSyntax, Opener
from chatcodec.parsing.cursor import EAGER, Broken, Cursor, Cut, Reading, Refused
from chatcodec.parsing.heads import HeadFinder
from chatcodec.parsing.matching import (
    MORE,
    NO,
    Literal,
    first_of,
    skip_space,
)
from chatcodec.parsing.objects import NotACall
from chatcodec.parsing.raw import is_mentioned
from chatcodec.parsing.slips import Slip, SlipFinder
from chatcodec.parsing.values import ValueReader
from chatcodec.parsing.writers import NO_SECTION_CLOSER, CallWriter, Repairs


class CallReader(Struct):
    _syntax: CallSyntax
    _cursor: Cursor
    _writer: CallWriter
    _tools: Mapping[str, Tool]
    _nesting: int
    slips: SlipFinder
    heads: HeadFinder
    _sectioned: bool = False
    _closers: Sequence[Literal] = ()
    """Those of the section that is being read."""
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
        return CallReader(
            self._syntax, self._cursor, writer, self._tools, self._nesting, self.slips, self.heads
        ), writer

    def _match(self, literals: Sequence[Literal], text: str, at: int) -> int:
        return first_of(literals, text, at, self._cursor.final)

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
        may_be_empty = self._sectioned and not is_plain and not self.heads.has_head(inside)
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
            head = self.heads.head(syntax.patterns, text, beyond)
            if MORE in (closed, separated, head) and not cursor.final:
                yield EAGER
            elif head >= 0 and (self._sectioned or not self.heads.name or self.heads.name in self._tools):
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
        while (head := self.heads.mended_head(is_plain)) == MORE:
            yield cursor.wait()
        if isinstance(head, Slip):
            repairs.note(head.match.slip or "the call's opener was spelled with spaces")
            end, pattern, slots, left_out = (
                head.end,
                head.call or self.heads.pattern,
                head.match.slots,
                head.match.left_out,
            )
        else:
            end, pattern, slots, left_out = head, self.heads.pattern, self.heads.slots, ""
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
        odd = self.heads.odd or ()
        body = BodyReader(
            syntax, cursor, self._writer, self._tools, values, self.slips, pattern, slots, self._closers, odd
        )
        yield from body.read(must_be_offered)
        if self._opened and left_out and body.left_out:
            raise Refused("the call lacks both its opener and its closer")
        self._closed = not (self._sectioned or pattern.weak_tail or body.left_out)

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
