"""The layout of a turn: reasoning, content and calls, in any order, up to a stop.

Only the framing next to a marker is removed from text. Output with no marker comes back exactly.
"""

from collections.abc import Mapping

from chatcodec.formats.opening import Opening
from chatcodec.formats.records import markers_in
from chatcodec.parsing.calls import CallReader
from chatcodec.parsing.cursor import EAGER, Cursor, Cut, Reading, Wait
from chatcodec.parsing.matching import MORE, NO, exactly
from chatcodec.parsing.message import Message, Text
from chatcodec.parsing.syntax import Mark, Marks, Start, Syntax, Watch
from chatcodec.records import Tool


class Turn:
    """`read` gives the generator that parses the whole turn."""

    def __init__(self, syntax: Syntax, cursor: Cursor, message: Message, tools: Mapping[str, Tool], nesting: int):
        self._syntax = syntax
        self._cursor = cursor
        self._message = message
        self._calls = CallReader(syntax.calls, cursor, message, tools, nesting) if syntax.calls else None
        self._end = 0
        """Where the literal that `_look` found ends."""
        self._padding = ""
        self._start: Start | None = None
        self.ended = False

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
        while mark is not None and mark is not Mark.STOP:
            if mark is Mark.REASONING:
                yield from self._framing()
                mark = yield from self._reasoning()
            elif mark is Mark.CONTENT:
                yield from self._framing()
                mark = yield from self._content()
            else:
                mark = yield from self._between(syntax.after_call if mark is Mark.CALLS else syntax.between, True)
        self.ended = mark is Mark.STOP or bool(self._calls and self._calls.stopped)

    def _look(self, watch: Watch) -> Mark | int:
        """What is at the cursor: a mark, `NO` or `MORE`. At the end of the output, `MORE` is a literal cut short."""
        cursor = self._cursor
        text, at = cursor.text, cursor.at
        if text[at : at + 1] not in watch.initials and at < len(text) and "" not in watch.initials:
            return NO
        found = self._literal(watch.marks)
        if isinstance(found, Mark) or (found == MORE and not cursor.final):
            return found
        for start in watch.starts:
            assert self._calls
            end = self._calls.opens(start, text, at)
            if end >= 0:
                self._start, self._end = start, end
                return Mark.CALLS
            if end == MORE and not cursor.final:
                return MORE
            if end == MORE and not start.plain:
                found = MORE
        stop = self._literal(watch.stops)
        return stop if isinstance(stop, Mark) else min(found, stop)

    def _literal(self, marks: Marks) -> Mark | int:
        cursor = self._cursor
        result = NO
        for literal, mark in marks:
            if mark is Mark.STOP and literal.starts_line and cursor.preceding(cursor.at) != "\n":
                continue
            end = literal.match(cursor.text, cursor.at)
            if end == MORE and not cursor.final:
                return MORE
            if end >= 0:
                spelled = cursor.controls is not None and cursor.is_spelled(cursor.at, end)
                if spelled and (mark is Mark.STOP or (mark is Mark.CLOSE and cursor.exact)):
                    continue
                cursor.exact = not spelled or mark is Mark.CLOSE
                self._end, self._padding = end, literal.padding
                return mark
            result = min(result, end)
        return result

    def _decide(self, watch: Watch) -> Reading[Mark | None]:
        """Wait until the text at the cursor is known to be a mark or not. The cursor stays."""
        cursor = self._cursor
        while (found := self._look(watch)) == MORE and not cursor.final:
            yield EAGER
        if isinstance(found, Mark):
            return found
        if found == MORE and markers_in(cursor.text[cursor.at :]):
            return self._cut_short(watch)
        return None

    def _cut_short(self, watch: Watch) -> Mark:
        """The output ends in a literal, past its first marker. That is no text: it is framing, or a cut call."""
        self._end = len(self._cursor.text)
        self._start = None
        return Mark.CLOSE if self._literal(watch.marks) == MORE or not watch.starts else Mark.CALLS

    def _enter(self, mark: Mark) -> Reading[bool]:
        """Pass the mark that was decided on, and for calls, read them. False if they prove to be text."""
        cursor = self._cursor
        if mark is not Mark.CALLS:
            cursor.at = self._end
        elif self._start is None:
            self._message.reject(cursor.take(self._end), str(Cut()))
        else:
            assert self._calls
            if not (yield from self._calls.read(self._start, self._end)):
                return False
        self._message.content.skip = max(0, cursor.prefilled - cursor.position)
        return True

    def _space(self) -> Reading[str]:
        cursor = self._cursor
        parts = [cursor.skip_space()]
        while cursor.at == len(cursor.text) and not cursor.final:
            yield EAGER
            parts.append(cursor.skip_space())
        return "".join(parts)

    def _between(self, watch: Watch, framed: bool) -> Reading[Mark | None]:
        """Where any block may start. `framed` says that a marker came just before."""
        cursor, content = self._cursor, self._message.content
        space = yield from self._space()
        if cursor.at == len(cursor.text):
            if not framed:
                content.write(space, "")
            return None
        mark = yield from self._decide(watch)
        if mark and (yield from self._enter(mark)):
            return mark
        content.write(space[space.rfind("\n") + 1 :] if framed and not (content.parts or content.skip) else space)
        content.write(cursor.take(cursor.at + 1))
        return (yield from self._content())

    def _framing(self) -> Reading[None]:
        """Pass the whitespace that belongs to the opener just read: its own, and any newlines."""
        cursor = self._cursor
        while (end := exactly(self._padding, cursor.text, cursor.at)) == MORE and not cursor.final:
            yield EAGER
        cursor.at = max(cursor.at, end)
        while True:
            while cursor.text.startswith(("\n", "\r"), cursor.at):
                cursor.at += 1
            if cursor.at < len(cursor.text) or cursor.final:
                return
            yield EAGER

    def _text(self, field: Text | None, watch: Watch) -> Reading[Mark | None]:
        """Send text up to the next mark, and leave the cursor there. With no field, only pass over it."""
        cursor = self._cursor
        while True:
            piece = cursor.take(watch.search.find(cursor.text, cursor.at))
            if field and piece:
                field.write(piece)
            if cursor.at < len(cursor.text):
                if mark := (yield from self._decide(watch)):
                    return mark
                piece = cursor.take(cursor.at + 1)
                if field:
                    field.write(piece)
            elif cursor.final:
                return None
            elif field is None:
                yield Wait(watch.wake)
            else:
                yield EAGER if field.held or field.skip else Wait(watch.wake, field.field, field.parts)

    def _content(self) -> Reading[Mark | None]:
        cursor, content = self._cursor, self._message.content
        while mark := (yield from self._text(content, self._syntax.content)):
            if mark is Mark.STOP:
                content.held[:] = ["".join(content.held).removesuffix(self._syntax.format.before_stop)]
                break
            if (yield from self._enter(mark)):
                return mark
            content.write(cursor.take(cursor.at + 1))
        content.release()
        return mark

    def _prompted_reasoning(self) -> Reading[Mark | None]:
        """The prompt opened the block, but a model may open it again, or go straight to its answer."""
        self._padding = ""
        yield from self._framing()
        mark = yield from self._decide(self._syntax.openers)
        if mark:
            self._cursor.at = self._end
            return mark
        return (yield from self._reasoning())

    def _reasoning(self) -> Reading[Mark | None]:
        cursor, syntax, reasoning = self._cursor, self._syntax, self._message.reasoning
        mark = yield from self._text(reasoning, syntax.reasoning)
        if mark is Mark.CALLS or mark is Mark.STOP:
            # Reasoning may quote a call or a stop. It is one only if the reasoning never closes.
            since = cursor.position
            if not (yield from self._text(None, syntax.reasoning_end)):
                cursor.rewind(since)
                return Mark.CLOSE
            length = self._end - cursor.at
            reasoning.write(cursor.since(since))
            mark, self._end = Mark.CLOSE, cursor.at + length
        if mark is None:
            reasoning.release()
        else:
            cursor.at = self._end
        return mark
