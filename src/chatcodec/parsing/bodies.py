"""One call, from the end of its head: the arguments, the tail, and the schema's word on any repair."""

from collections.abc import Mapping, Sequence

from msgspec import Struct

from chatcodec.base.records import Tool
from chatcodec.parsing.arguments import (
    confirm,
    expects,
    first_key,
    hides_arguments,
    lacks_required,
    read_object,
    unwrapped,
)
from chatcodec.parsing.call_syntax import CallForm, CallSyntax
from chatcodec.parsing.cursor import EAGER, Broken, Cursor, Reading, Refused
from chatcodec.parsing.matching import MORE, NO, Literal, first_of, starts_with_brace
from chatcodec.parsing.objects import ObjectReader
from chatcodec.parsing.pairs import CallContext, PairReader
from chatcodec.parsing.schema import schema_of
from chatcodec.parsing.slips import Slip, SlipFinder
from chatcodec.parsing.values import ValueReader
from chatcodec.parsing.writers import NO_ARGUMENTS, CallWriter, Draft


class BodyReader(Struct):
    _syntax: CallSyntax
    _cursor: Cursor
    _writer: CallWriter
    _tools: Mapping[str, Tool]
    _values: ValueReader
    _slips: SlipFinder
    _pattern: CallForm
    _slots: Mapping[str, str]
    _closers: Sequence[Literal]
    """Those of the section that the call is in."""
    _odd: Sequence[str]
    _tail_slots: dict[str, str] = {}
    left_out: str = ""
    """What the tail lacked."""

    def read(self, must_be_offered: bool) -> Reading[None]:
        """With `must_be_offered`, an object that names no offered tool raises NotACall."""
        cursor, syntax, writer, pattern, slots = self._cursor, self._syntax, self._writer, self._pattern, self._slots
        draft = Draft(slots.get("name", ""), syntax.id_of(slots), writer.events)
        offered = self._tools if must_be_offered and not draft.name else None
        if not writer.partial_calls and offered is None:
            cursor.patience, cursor.closer = pattern.patience, pattern.closer
        try:
            if pattern.body == "object":
                reader = ObjectReader(syntax, cursor, self._values, writer, draft, self._tools, offered, pattern)
                yield from reader.read()
            else:
                writer.begin(draft, pattern.id_follows)
                yield from self._arguments(draft)
            while (end := self._mended_tail(cursor.text, cursor.at)) == MORE:
                yield cursor.wait()
        finally:
            cursor.patience, cursor.closer = EAGER, ""
        if end == NO:
            raise Broken("the call is not closed after its arguments")
        cursor.at = end
        draft.id = draft.id or self._tail_slots.get("id", "")
        self._settle(draft)

    def _settle(self, draft: Draft) -> None:
        repairs, tool, arguments = self._writer.repairs, self._tools.get(draft.name), draft.joined()
        is_odd = (key := first_key(arguments)) is not None and not expects(tool, key)
        if tool and is_odd and (inner := unwrapped(tool, arguments, self._values.nesting)):
            repairs.note(f"the arguments were inside {key}")
            draft.parts = [arguments := inner]
        elif tool and is_odd and hides_arguments(tool, arguments):
            raise Refused("the call's arguments are not where its tool declares them")
        if repairs.pending and not repairs.allowed:
            raise Refused(f"the call is malformed ({'; '.join(repairs.pending)})")
        if repairs.pending and repairs.in_doubt:
            confirm(tool, arguments, list(repairs.pending))
        if repairs.has_closer_inside and (repairs.in_doubt or lacks_required(tool, arguments)):
            raise Refused("a value holds its own closer, and may have run into what was meant to follow it")
        draft.repairs = repairs.take()

    def _tail(self, text: str, at: int) -> int:
        self._tail_slots, tail = dict(self._slots), self._pattern.tail
        if self._syntax.trailing_comma and text.startswith(",", at):
            at += 1
        end = tail.match(text, at, self._tail_slots)
        return len(text) if end == MORE and tail.ends_in_slot and self._cursor.final else end

    def _mended_tail(self, text: str, at: int) -> int:
        end = self._tail(text, at)
        if end >= 0 or (end == MORE and not self._cursor.final):
            return end
        slip = self._slips.tail(at, self._pattern, self._slots)
        if not isinstance(slip, Slip):
            return min(end, slip)
        self._writer.repairs.note(slip.match.slip or "the call's closer was spelled with spaces")
        self.left_out = slip.match.left_out
        return slip.end

    def _arguments(self, draft: Draft) -> Reading[None]:
        cursor, pairs, pattern, values = self._cursor, self._syntax.pairs, self._pattern, self._values
        tool = self._tools.get(draft.name)
        if pattern.body is None:
            draft.write("{}", last=True)
        elif pairs and not (self._syntax.takes_json and (yield from cursor.settle(starts_with_brace)) >= 0):
            tail = self._ends_pairs if pattern.tail.lead.text else None
            call = CallContext(self._slips, pattern, self._slots, tool)
            reader = PairReader(pairs, cursor, values, schema_of(tool), tail, call, values.nesting)
            yield from reader.read(draft)
        elif (yield from cursor.next_character()) == "{":
            if pairs:
                values.repairs.note("the arguments were written as JSON")
            yield from read_object(cursor, values, draft, tool)
        elif not pattern.weak_tail and (yield from cursor.settle(pattern.tail.lead.match)) >= 0:
            values.repairs.note(NO_ARGUMENTS)
            draft.write("{}", last=True)
        else:
            raise Broken("the arguments are not a JSON object")

    def _ends_pairs(self, text: str, at: int) -> int:
        """The call's tail. A mere bracket may be part of a value, so what follows it must fit too."""
        end, pattern = self._tail(text, at), self._pattern
        if end < 0 or not pattern.weak_tail or not self._closers:
            return end
        beyond = first_of(self._closers, text, end, final=True)
        if beyond == NO:
            separated = self._syntax.separator.match(text, end)
            beyond = separated if separated < 0 else pattern.head.match(text, separated, {}, self._odd)
        return end if beyond >= 0 or (beyond == MORE and self._cursor.final) else beyond
