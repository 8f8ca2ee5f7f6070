"""A turn's calls: telling their start from prose, reading them, and going on after a broken one.

A call that is broken or cut goes into the message raw. An opener that no call follows is left to be text.
"""

import re
from collections.abc import Mapping, Sequence
from functools import partial

from msgspec import Struct

from chatcodec.base.records import Tool
from chatcodec.formats.records import fill
from chatcodec.parsing.cursor import EAGER, Broken, Cursor, Cut, Reading
from chatcodec.parsing.matching import MORE, NO, REACH, Literal, exactly, first_of, odd_ones, skip_space
from chatcodec.parsing.objects import NotACall, ObjectReader
from chatcodec.parsing.pairs import PairReader
from chatcodec.parsing.schema import schema_of
from chatcodec.parsing.syntax import CallPattern, CallSyntax, Opener
from chatcodec.parsing.values import ValueReader
from chatcodec.parsing.writers import CallWriter, Draft

_OBJECT_START = re.compile(rf"""\{{\s{{0,{REACH}}}(["']|\Z)""").match


class CallReader(Struct):
    _syntax: CallSyntax
    _cursor: Cursor
    _writer: CallWriter
    _tools: Mapping[str, Tool]
    _nesting: int
    _pattern: CallPattern = CallPattern("")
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
    stopped: bool = False
    """A cut call had a stop at its end."""

    def opens(self, start: Opener, text: str, at: int) -> int:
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
        if head >= 0:
            return end
        if head == MORE and not self._cursor.final:
            return MORE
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

    def _match(self, literals: Sequence[Literal], text: str, at: int) -> int:
        return first_of(literals, text, at, self._cursor.final)

    def _after_noise(self, text: str, at: int) -> int:
        """Stray words after a section opener do not make it prose, if a marked call comes soon after them."""
        if not self._syntax.leads:
            return NO
        if any(text.find(lead.text, at, at + REACH) >= 0 for lead in self._syntax.leads):
            return at
        return NO if self._cursor.final or len(text) >= at + REACH else MORE

    def _head(self, patterns: list[CallPattern], text: str, at: int) -> int:
        """Match a call up to its body, and keep the pattern and the slots."""
        self._name = ""
        result = NO
        for pattern in patterns:
            slots: dict[str, str] = {}
            if pattern.head.steps and self._odd is None:
                self._odd = odd_ones(self._tools)
            end = pattern.head.match(text, at, slots, self._odd or ())
            self._name = self._name or slots.get("name", "")
            is_plain_object = end >= 0 and pattern.body == "object" and self._syntax.object_head.match(text, end)
            if (
                end >= 0
                and not is_plain_object
                and (pattern.body == "object" or (pattern.body and pattern.head.ends_in_slot))
            ):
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

    def _body_starts(self, pattern: CallPattern, text: str, at: int) -> int:
        if pattern.body == "object" and at < len(text):
            found = _OBJECT_START(text, at)
            return NO if not found else at if found[1] else MORE
        if pairs := self._syntax.pairs:
            return first_of((pattern.tail.lead, *pairs.leads), text, at, final=True)
        return exactly("{", text, at)

    def read(self, start: Opener, inside: int) -> Reading[bool]:
        """Read the calls that `opens` found. False, with the cursor back where it was, if they are text after all."""
        cursor, writer = self._cursor, self._writer
        origin, earlier = cursor.position, len(writer.events)
        cursor.exact = not (cursor.controls and cursor.is_spelled(cursor.at, inside))
        cursor.at = inside
        self._sectioned = bool(start.section.text)
        self._closers = self._syntax.section_closers if self._sectioned else []
        # With no marker around them, calls are known to be calls only when their section closes.
        together = start.plain and bool(self._closers)
        may_go_on = self._sectioned or self._syntax.plain_separator  # Otherwise the turn finds the next call itself.
        text, at, _ = self._matched
        may_be_empty = self._sectioned and not start.plain and (text is not cursor.text or at != inside)
        since = origin
        try:
            while True:
                try:
                    if may_be_empty and not (yield from self._goes_on(True)):
                        break
                    yield from self._call(start.plain)
                    if not together:
                        writer.accept()
                    if not may_go_on:
                        break
                    since = since if together else cursor.position
                    if not (yield from self._goes_on(together)):
                        break
                except Broken as fault:
                    yield from self._recover(since, fault)
                    since = cursor.position
                    if isinstance(fault, Cut) or not (yield from self._resumes()):
                        break
                may_be_empty = False
        except NotACall:
            if writer.drafts:
                yield from self._recover(since, Broken("the list of calls holds something that is no call"))
            else:
                cursor.rewind(since)
                return len(writer.events) > earlier
        finally:
            cursor.exact = True
        writer.accept()
        return True

    def _goes_on(self, unclosed: bool) -> Reading[bool]:
        """Pass what lies between two calls, or the section's closer. Whether a call is next.

        With `unclosed`, the output must not end here.
        """
        cursor, syntax = self._cursor, self._syntax
        while True:
            text, at = cursor.text, cursor.at
            closed = self._match(self._closers, text, at)
            if closed >= 0:
                cursor.at = closed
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
            elif (stop := self._match(syntax.stops, text, at)) == MORE and not cursor.final:
                yield EAGER
            elif unclosed and (head == MORE or stop >= 0):
                raise Cut if stop < 0 else Broken("the turn ends before its calls do")
            elif stop >= 0 or not (self._closers or head == MORE):
                return False
            elif beyond == len(text) or (closed == MORE and head == NO):
                cursor.at = len(text)
                return False
            else:
                raise Cut if head == MORE else Broken("the calls have stray text among them")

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

    def _call(self, plain: bool) -> Reading[None]:
        cursor, syntax, writer = self._cursor, self._syntax, self._writer
        text, at, end = self._matched
        if text is not cursor.text or at != cursor.at:
            end = yield from cursor.settle(partial(self._head, syntax.patterns))
        if end == NO:
            leads = (pattern.head.lead.match(cursor.text, cursor.at) for pattern in syntax.patterns)
            cursor.at = max(cursor.at, *leads)
            raise Broken("the call does not start as this model's calls do")
        pattern, slots = self._pattern, self._slots
        if plain and slots.get("name", "") not in self._tools and "name" in slots:
            raise NotACall
        cursor.exact = cursor.exact and not (cursor.controls and cursor.is_spelled(cursor.at, end))
        cursor.at = end
        draft = Draft(slots.get("name", ""), self._id(slots) if slots else "", writer.events)
        values = self._values = self._values or ValueReader(cursor, self._nesting, syntax.custom_quote)
        if not writer.partial_calls and (not plain or draft.name):
            cursor.patience, cursor.closer = pattern.patience, pattern.closer
        try:
            if pattern.body == "object":
                offered = self._tools if plain and not draft.name else None
                reader = ObjectReader(syntax, cursor, values, writer, draft, offered, pattern)
                if not reader.takes_whole():
                    yield from reader.read()
            else:
                writer.begin(draft, pattern.id_follows)
                yield from self._arguments(pattern, draft, values)
            while (end := self._tail(pattern, slots, cursor.text, cursor.at)) == MORE:
                yield cursor.wait()
        finally:
            cursor.patience, cursor.closer = EAGER, ""
        if end == NO:
            raise Broken("the call is not closed after its arguments")
        cursor.at = end
        draft.id = draft.id or self._slots.get("id", "")

    def _tail(self, pattern: CallPattern, slots: dict[str, str], text: str, at: int) -> int:
        self._slots = dict(slots)
        if self._syntax.trailing_comma and text.startswith(",", at):
            at += 1
        end = pattern.tail.match(text, at, self._slots)
        return len(text) if end == MORE and pattern.tail.ends_in_slot and self._cursor.final else end

    def _id(self, slots: dict[str, str]) -> str:
        pattern = self._syntax.record.id
        return fill(pattern, **slots) if pattern and "index" in slots else slots.get("id", "")

    def _arguments(self, pattern: CallPattern, draft: Draft, values: ValueReader) -> Reading[None]:
        cursor, pairs = self._cursor, self._syntax.pairs
        if pattern.body is None:
            draft.write("{}")
        elif pairs:
            schema = schema_of(self._tools.get(draft.name))
            slots = self._slots
            tail = partial(self._ends_pairs, pattern, slots) if pattern.tail.lead.text else None
            last = partial(self._ends_output, pattern, slots) if tail and not pattern.weak_tail else None
            reader = PairReader(pairs, cursor, values, schema, tail, last, self._nesting)
            if not reader.takes_whole(draft):
                yield from reader.read(draft)
        elif (yield from cursor.next_character()) == "{":
            yield from values.container(draft)
        elif not pattern.weak_tail and (yield from cursor.settle(pattern.tail.lead.match)) >= 0:
            draft.write("{}")
        else:
            raise Broken("the arguments are not a JSON object")

    def _ends_pairs(self, pattern: CallPattern, slots: dict[str, str], text: str, at: int) -> int:
        """The call's tail. A mere bracket may be part of a value, so what follows it must fit too."""
        end = self._tail(pattern, slots, text, at)
        if end < 0 or not pattern.weak_tail or not self._closers:
            return end
        beyond = first_of(self._closers, text, end, final=True)
        if beyond == NO:
            separated = self._syntax.separator.match(text, end)
            beyond = separated if separated < 0 else pattern.head.match(text, separated, {}, self._odd or ())
        return end if beyond >= 0 or (beyond == MORE and self._cursor.final) else beyond

    def _ends_output(self, pattern: CallPattern, slots: dict[str, str], text: str, at: int) -> int:
        """The call's tail, with nothing after it but the section's closer and a stop."""
        end = self._tail(pattern, slots, text, at)
        if end < 0:
            return end
        for optional in (self._closers, self._syntax.stops):
            beyond = self._match(optional, text, end)
            if beyond == MORE and not self._cursor.final:
                return MORE
            end = max(end, beyond)
        return NO if skip_space(text, end) < len(text) else end if self._cursor.final else MORE

    def _recover(self, since: int, fault: Broken) -> Reading[None]:
        """Set the broken call aside, up to its closer or to the next thing that is surely not part of it."""
        cursor, syntax = self._cursor, self._syntax
        if isinstance(fault, Cut):
            cursor.at = len(cursor.text)
        while cursor.at < len(cursor.text) or not cursor.final:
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
