"""What stands at the cursor in a turn: a block's opener or closer, the start of calls, a stop, or just text."""

from msgspec import Struct

from chatcodec.formats.records import markers_in
from chatcodec.parsing.call_syntax import Opener
from chatcodec.parsing.calls import CallReader
from chatcodec.parsing.cursor import EAGER, Cursor, Reading
from chatcodec.parsing.fences import CodeTracker
from chatcodec.parsing.matching import MORE, NO, first_of, skip_space
from chatcodec.parsing.raw import is_mentioned
from chatcodec.parsing.slips import Slip, SlipFinder
from chatcodec.parsing.syntax import Expected, Mark, Marks, Syntax

# Looking a member up on an Enum is slow, for as often as these are.
REASONING, CONTENT, CLOSE, CALLS, STOP = Mark
_SENTENCE_ENDS = tuple("\n.!?。！？")


class MarkFinder(Struct):
    """The last four fields describe the mark that was found last."""

    _syntax: Syntax
    _cursor: Cursor
    _content: CodeTracker
    calls: CallReader | None
    _slips: SlipFinder | None
    """None if no repairs are to be made."""
    end: int = 0
    padding: str = ""
    start: Opener | Slip | None = None
    """How the calls start. None if the output ends inside their opener."""
    repair: str = ""

    def look(self, expected: Expected) -> Mark | int:
        """A mark, `NO` or `MORE`. At the end of the output, `MORE` is a literal cut short."""
        cursor = self._cursor
        text, at = cursor.text, cursor.at
        self.repair = ""
        is_possible = text[at : at + 1] in expected.initials or at == len(text) or "" in expected.initials
        found = self._exact(expected) if is_possible else NO
        if type(found) is Mark or (found == MORE and not cursor.final) or not (self._slips and expected.place):
            return found
        slipped = self._slipped(self._slips, expected)
        return found if slipped == NO or (slipped == MORE and cursor.final) else slipped

    def decide(self, expected: Expected, found: Mark | int) -> Reading[Mark | None]:
        """Wait until the text at the cursor is known to be a mark or not, after a `look` that `found` none."""
        cursor = self._cursor
        while found == MORE and not cursor.final:
            yield EAGER
            found = self.look(expected)
        if type(found) is Mark:
            return found
        if found != MORE or not markers_in(cursor.text[cursor.at :]):
            return None
        # The output ends in a literal, past its first marker. That is no text: it is framing, or a cut call.
        mark = CLOSE if self._literal(expected.marks) == MORE or not expected.starts else CALLS
        self.end, self.start = len(cursor.text), None
        return mark

    def turn_ends(self, at: int) -> int:
        """`at`, if only whitespace lies between here and the end of the turn."""
        cursor = self._cursor
        beyond = skip_space(cursor.text, at)
        if beyond == len(cursor.text):
            return at if cursor.final else MORE
        stop = first_of(self._syntax.stops, cursor.text, beyond, cursor.final)
        return at if stop >= 0 else NO if cursor.final else stop

    def _exact(self, expected: Expected) -> Mark | int:
        cursor = self._cursor
        found = self._literal(expected.marks)
        if type(found) is Mark or (found == MORE and not cursor.final):
            return found
        for start in expected.starts:
            assert self.calls
            end = self.calls.heads.opens(start, cursor.text, cursor.at, expected.place != "between")
            if end >= 0:
                # An opener that no call follows may be the first of two.
                is_odd = self._slips and start.section.text and not self.calls.heads.has_head(end)
                slip = (
                    self._slips.start(cursor.at)
                    if self._slips and is_odd and cursor.position >= self.calls.tried_up_to
                    else NO
                )
                self.start, self.end = (slip, slip.end) if isinstance(slip, Slip) else (start, end)
                return MORE if slip == MORE else CALLS
            if end == MORE and not cursor.final:
                return MORE
            if end == MORE and not start.plain:
                found = MORE
        stop = self._literal(expected.stops)
        return stop if isinstance(stop, Mark) or stop == MORE else found

    def _literal(self, marks: Marks) -> Mark | int:
        cursor = self._cursor
        text, at, result = cursor.text, cursor.at, NO
        for literal, mark in marks:
            if len(text) - at >= len(first := literal.atoms[0]) and not text.startswith(first, at):
                continue
            if literal.starts_line and mark is STOP and not cursor.before(at).endswith("\n"):
                continue
            end = literal.match(text, at)
            if end == MORE and not cursor.final:
                return MORE
            if end >= 0:
                if mark is STOP and literal.text in self._syntax.format.soft_stops and self._is_text(at):
                    continue
                spelled = cursor.controls is not None and cursor.is_spelled(cursor.at, end)
                if spelled and (mark is STOP or (mark is CLOSE and cursor.exact)):
                    continue
                cursor.exact = not spelled or mark is CLOSE
                self.end, self.padding = end, literal.padding
                return mark
            if end == MORE:
                result = MORE
        return result

    def _is_text(self, at: int) -> bool:
        """Whether the answer shows the marker here, or speaks of such markers."""
        return bool(self._content.open_code() or self._content.has_watched or is_mentioned(self._cursor.before(at)))

    def _slipped(self, slips: SlipFinder, expected: Expected) -> Mark | int:
        cursor, between = self._cursor, expected.place == "between"
        text, at = cursor.text, cursor.at
        if at == len(text) or slips.has_given_up(cursor.position):
            return NO
        if between and not self._syntax.may_be_markup(text[at], slips.tools):
            return NO
        if not between:
            if not text.startswith(expected.slip_targets, at):
                return (
                    MORE
                    if any(target.startswith(text[at : at + len(target)]) for target in expected.slip_targets)
                    else NO
                )
            if is_mentioned(cursor.before(at)):
                return NO
        if expected.place != "reasoning" and self.calls and cursor.position >= self.calls.tried_up_to:
            slip = slips.start(at)
            if isinstance(slip, Slip):
                self.start, self.end = slip, slip.end
                return CALLS
            if slip == MORE:
                return MORE
        if text[at] in self._syntax.boundary_initials:
            slip = slips.boundary(at, between)
            if isinstance(slip, Slip) and slip.mark:
                self.end, self.padding, self.repair = slip.end, "", slip.match.slip
                return slip.mark
            if slip == MORE:
                return MORE
        return self._stray(expected) if text[at] in expected.stray_initials else NO

    def _stray(self, expected: Expected) -> Mark | int:
        """Control text that has no place here, such as a lone closer. An answer that speaks of markers keeps it."""
        cursor, content, exact = self._cursor, self._content, self._cursor.exact
        mark = self._literal(expected.strays)
        is_spelled, cursor.exact = type(mark) is Mark and cursor.is_spelled(cursor.at, self.end), exact
        if type(mark) is not Mark or is_spelled:
            return NO if is_spelled or cursor.final else mark
        if expected.place == "content":
            if self._is_text(cursor.at):
                return NO
            is_apart = (
                mark is REASONING or cursor.before(cursor.at).endswith(_SENTENCE_ENDS)
            ) and content.first not in '{["'
            if not is_apart and (ends := self.turn_ends(self.end)) < 0:
                return ends
        self.repair = f"{' '.join(cursor.text[cursor.at : self.end].split())} was stray"
        return mark
