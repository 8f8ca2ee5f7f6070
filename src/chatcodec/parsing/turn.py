"""The layout of a turn: reasoning, content and calls, in any order, up to a stop.

Only the framing next to a marker is removed from text. Output with no marker comes back exactly.
"""

from msgspec import Struct

from chatcodec.formats.opening import Opening
from chatcodec.formats.records import markers_in
from chatcodec.parsing.calls import CallReader
from chatcodec.parsing.cursor import EAGER, Cursor, Cut, Reading, Wait
from chatcodec.parsing.matching import MORE, NO, exactly
from chatcodec.parsing.syntax import Expected, Mark, Marks, Opener, Syntax
from chatcodec.parsing.writers import CallWriter, TextWriter

# Looking a member up on an Enum is slow, for as often as these are.
_REASONING, _CONTENT, _CLOSE, _CALLS, _STOP = Mark


class TurnReader(Struct):
    """`read` gives the generator that parses the whole turn."""

    _syntax: Syntax
    _cursor: Cursor
    _content_writer: TextWriter
    _reasoning_writer: TextWriter
    _call_writer: CallWriter
    _calls: CallReader | None
    _end: int = 0
    """Where the literal that `_look` found ends."""
    _padding: str = ""
    _start: Opener | None = None
    stopped: bool = False
    in_reasoning: bool = False

    def read(self, opening: Opening) -> Reading[None]:
        syntax = self._syntax
        mark: Mark | None
        if opening.place == "start":
            mark = yield from self._between(syntax.between, framed=False)
        elif opening.place == "content":
            mark = yield from self._content()
        elif opening.continued:
            mark = yield from self._reasoning()
        else:
            mark = yield from self._prompted_reasoning()
        cursor = self._cursor
        while mark is not None and mark is not _STOP:
            self.in_reasoning = mark is _REASONING
            if mark is _REASONING or mark is _CONTENT:
                yield from self._framing()
                mark = yield from self._reasoning() if mark is _REASONING else self._content()
            elif cursor.final and cursor.at == len(cursor.text):
                break
            else:
                mark = yield from self._between(syntax.after_call if mark is _CALLS else syntax.between, True)
        self.stopped = mark is _STOP or bool(self._calls and self._calls.stopped)

    def _look(self, expected: Expected) -> Mark | int:
        """What is at the cursor: a mark, `NO` or `MORE`. At the end of the output, `MORE` is a literal cut short."""
        cursor = self._cursor
        text, at = cursor.text, cursor.at
        if text[at : at + 1] not in expected.initials and at < len(text) and "" not in expected.initials:
            return NO
        found = self._literal(expected.marks)
        if type(found) is Mark or (found == MORE and not cursor.final):
            return found
        for start in expected.starts:
            assert self._calls
            end = self._calls.opens(start, text, at)
            if end >= 0:
                self._start, self._end = start, end
                return _CALLS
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
            if literal.starts_line and mark is _STOP and cursor.preceding(at) != "\n":
                continue
            end = literal.match(text, at)
            if end == MORE and not cursor.final:
                return MORE
            if end >= 0:
                spelled = cursor.controls is not None and cursor.is_spelled(cursor.at, end)
                if spelled and (mark is _STOP or (mark is _CLOSE and cursor.exact)):
                    continue
                cursor.exact = not spelled or mark is _CLOSE
                self._end, self._padding = end, literal.padding
                return mark
            if end == MORE:
                result = MORE
        return result

    def _decide(self, expected: Expected, found: Mark | int) -> Reading[Mark | None]:
        """Wait until the text at the cursor is known to be a mark or not, after a `_look` that `found` none."""
        cursor = self._cursor
        while found == MORE and not cursor.final:
            yield EAGER
            found = self._look(expected)
        if type(found) is Mark:
            return found
        if found == MORE and markers_in(cursor.text[cursor.at :]):
            return self._cut_short(expected)
        return None

    def _cut_short(self, expected: Expected) -> Mark:
        """The output ends in a literal, past its first marker. That is no text: it is framing, or a cut call."""
        self._end = len(self._cursor.text)
        self._start = None
        return _CLOSE if self._literal(expected.marks) == MORE or not expected.starts else _CALLS

    def _enter(self, mark: Mark) -> bool:
        """Pass the mark that was decided on, unless it starts calls, which must be read."""
        cursor = self._cursor
        if mark is not _CALLS:
            cursor.at = self._end
        elif self._start is None:
            self._call_writer.reject(cursor.take(self._end), str(Cut()))
        else:
            return False
        self._skip_prefilled()
        return True

    def _read_calls(self) -> Reading[bool]:
        """False if they prove to be text."""
        assert self._calls
        assert self._start
        are_calls = yield from self._calls.read(self._start, self._end)
        if are_calls:
            self._skip_prefilled()
        return are_calls

    def _skip_prefilled(self) -> None:
        self._content_writer.skip = max(0, self._cursor.prefilled - self._cursor.position)

    def _between(self, expected: Expected, framed: bool) -> Reading[Mark | None]:
        """Where any block may start. `framed` says that a marker came just before."""
        cursor, content = self._cursor, self._content_writer
        spaces = [cursor.skip_space()]
        while cursor.at == len(cursor.text) and not cursor.final:
            yield EAGER
            spaces.append(cursor.skip_space())
        space = "".join(spaces)
        if cursor.at == len(cursor.text):
            if not framed:
                content.write(space, "")
            return None
        found = self._look(expected)
        mark = found if type(found) is Mark else (yield from self._decide(expected, found))
        if mark and (self._enter(mark) or (yield from self._read_calls())):
            return mark
        content.write(space[space.rfind("\n") + 1 :] if framed and not (content.begun or content.skip) else space)
        return (yield from self._content(1))

    def _framing(self) -> Reading[None]:
        """Pass the whitespace that belongs to the opener just read: its own, and any newlines."""
        cursor = self._cursor
        while (end := exactly(self._padding, cursor.text, cursor.at)) == MORE and not cursor.final:
            yield EAGER
        if end > cursor.at:
            cursor.at = end
        while True:
            while cursor.text.startswith(("\n", "\r"), cursor.at):
                cursor.at += 1
            if cursor.at < len(cursor.text) or cursor.final:
                return
            yield EAGER

    def _text(self, field: TextWriter | None, expected: Expected, known: int = 0) -> Reading[Mark | None]:
        """Send text up to the next mark, and leave the cursor there. With no field, only pass over it.

        The first `known` characters start no mark.
        """
        cursor = self._cursor
        while True:
            piece = cursor.take(expected.search.find(cursor.text, cursor.at + known))
            known = 0
            if field and piece:
                field.write(piece)
            if cursor.at < len(cursor.text):
                found = self._look(expected)
                if mark := found if type(found) is Mark else (yield from self._decide(expected, found)):
                    return mark
                known = 1
            elif cursor.final:
                return None
            elif field is None:
                yield Wait(expected.wake)
            else:
                yield EAGER if field.held or field.skip else Wait(expected.wake, field.event, field.release)

    def _content(self, known: int = 0) -> Reading[Mark | None]:
        content = self._content_writer
        while mark := (yield from self._text(content, self._syntax.content, known)):
            if mark is _STOP:
                content.held[:] = ["".join(content.held).removesuffix(self._syntax.format.before_stop)]
                break
            if self._enter(mark) or (yield from self._read_calls()):
                return mark
            known = 1
        content.release()
        return mark

    def _prompted_reasoning(self) -> Reading[Mark | None]:
        """The prompt opened the block, but a model may open it again, or go straight to its answer."""
        self._padding = ""
        yield from self._framing()
        mark = yield from self._decide(self._syntax.openers, self._look(self._syntax.openers))
        if mark:
            self._cursor.at = self._end
            return mark
        return (yield from self._reasoning())

    def _reasoning(self) -> Reading[Mark | None]:
        cursor, syntax, reasoning = self._cursor, self._syntax, self._reasoning_writer
        self.in_reasoning = True
        mark = yield from self._text(reasoning, syntax.reasoning)
        if mark is _CALLS or mark is _STOP:
            # Reasoning may quote a call or a stop. It is one only if the reasoning never closes.
            since = cursor.position
            if not (yield from self._text(None, syntax.reasoning_end)):
                cursor.rewind(since)
                return _CLOSE
            length = self._end - cursor.at
            reasoning.write(cursor.since(since))
            mark, self._end = _CLOSE, cursor.at + length
        if mark is None:
            reasoning.release()
        else:
            cursor.at = self._end
        return mark
