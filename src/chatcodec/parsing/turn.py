"""The layout of a turn: reasoning, content and calls, in any order, up to a stop.

Only the framing next to a marker is removed from text. Output with no marker comes back exactly. A call that is shown
in Markdown code is text, unless the fence is the whole reply.
"""

from collections.abc import Iterator
from contextlib import contextmanager

from msgspec import Struct

from chatcodec.formats.opening import Opening
from chatcodec.parsing.cursor import EAGER, Cursor, Cut, Reading, Wait
from chatcodec.parsing.fences import fence_line
from chatcodec.parsing.marks import CALLS, CLOSE, CONTENT, REASONING, STOP, MarkFinder
from chatcodec.parsing.matching import MORE, NO, exactly
from chatcodec.parsing.syntax import Expected, Mark, Syntax
from chatcodec.parsing.writers import CallWriter, TextWriter


class TurnReader(Struct):
    """`read` gives the generator that parses the whole turn."""

    _syntax: Syntax
    _cursor: Cursor
    _content_writer: TextWriter
    _reasoning_writer: TextWriter
    _call_writer: CallWriter
    _marks: MarkFinder
    in_reasoning: bool
    stopped: bool = False
    _never_closes: bool = False
    """The rest of the output is known to hold no closer of reasoning."""
    _unclosed_up_to: int = 0
    """Code that is open before this position is known never to close."""
    _fence_at: tuple[int, int] = (NO, NO)
    """Where the closing line of a fence around the whole reply starts and ends."""

    def read(self, opening: Opening) -> Reading[None]:
        syntax, cursor = self._syntax, self._cursor
        mark: Mark | None
        if opening.place == "start":
            mark = yield from self._between(syntax.between, False, opening.reasoned)
        elif opening.place == "content":
            mark = yield from self._content()
        elif opening.continued:
            mark = yield from self._reasoning()
        else:
            mark = yield from self._prompted_reasoning()
        while mark is not None and mark is not STOP:
            self.in_reasoning = mark is REASONING
            if mark is REASONING or mark is CONTENT:
                yield from self._framing(self._marks.padding)
                if cursor.text[cursor.at : cursor.at + 1] in syntax.openers.initials and (
                    yield from self._reopens(mark)
                ):
                    continue
                mark = yield from self._reasoning() if mark is REASONING else self._content()
            elif cursor.final and cursor.at == len(cursor.text):
                break
            else:
                mark = yield from self._between(syntax.after_call if mark is CALLS else syntax.between, True)
        self.stopped = mark is STOP or bool(self._marks.calls and self._marks.calls.stopped)

    def _enter(self, mark: Mark, alone: bool = False) -> Reading[bool]:
        """Pass the mark that was found, and read the calls if it starts them. False if they prove to be text.

        `alone` says that no text has come before.
        """
        cursor, marks = self._cursor, self._marks
        if mark is not CALLS:
            self._pass()
        elif marks.start is None:
            self._call_writer.reject(cursor.take(marks.end), str(Cut()))
        elif not (marks.calls and (yield from marks.calls.read(marks.start, marks.end, alone))):
            return False
        if cursor.prefilled:
            self._content_writer.skip = max(0, cursor.prefilled - cursor.position)
        return True

    def _pass(self) -> None:
        self._cursor.at = self._marks.end
        if self._marks.repair:
            self._call_writer.repairs.made.append(self._marks.repair)

    def _space(self) -> Reading[str]:
        """Pass all the whitespace here."""
        cursor = self._cursor
        spaces = [cursor.skip_space()]
        while cursor.at == len(cursor.text) and not cursor.final:
            yield EAGER
            spaces.append(cursor.skip_space())
        return "".join(spaces)

    def _between(self, expected: Expected, framed: bool, reasoned: bool = False) -> Reading[Mark | None]:
        """Where any block may start. A marker came just before: in the output (`framed`), or in the prompt."""
        cursor, content, marks = self._cursor, self._content_writer, self._marks
        space = yield from self._space()
        if not (framed or cursor.prefilled or reasoned):
            space = space.removeprefix(self._syntax.format.before_content)
        if cursor.at == len(cursor.text):
            if not framed:
                content.write(space, "")
            return None
        if cursor.text[cursor.at] in "`~" and (yield from self._passes_fence()):
            return CLOSE
        found = marks.look(expected)
        mark = found if type(found) is Mark else (yield from marks.decide(expected, found))
        if mark and (yield from self._enter(mark, not content.begun)):
            return mark
        content.write(space[space.rfind("\n") + 1 :] if framed and not (content.begun or content.skip) else space)
        return (yield from self._content(1))

    def _framing(self, padding: str) -> Reading[None]:
        """Pass the whitespace that belongs to the opener just read: its own, and any newlines."""
        cursor = self._cursor
        while (end := exactly(padding, cursor.text, cursor.at)) == MORE and not cursor.final:
            yield EAGER
        if end > cursor.at:
            cursor.at = end
        while True:
            while cursor.text.startswith(("\n", "\r"), cursor.at):
                cursor.at += 1
            if cursor.at < len(cursor.text) or cursor.final:
                return
            yield EAGER

    def _reopens(self, mark: Mark) -> Reading[bool]:
        """Pass a second opener of the block that has just begun."""
        cursor, marks, openers, exact = self._cursor, self._marks, self._syntax.openers, self._cursor.exact
        while (found := marks.look(openers)) == MORE and not cursor.final:
            yield EAGER
        if found is not mark or not self._call_writer.repairs.allowed or cursor.is_spelled(cursor.at, marks.end):
            cursor.exact = exact
            return False
        self._call_writer.repairs.made.append(f"{cursor.take(marks.end)} was stray")
        return True

    def _text(self, field: TextWriter | None, expected: Expected, known: int = 0) -> Reading[Mark | None]:
        """Send text up to the next mark, and leave the cursor there. With no field, only pass over it.

        The first `known` characters start no mark.
        """
        cursor, marks = self._cursor, self._marks
        while True:
            piece = cursor.take(expected.search.find(cursor.text, cursor.at + known))
            known = 0
            if field and piece:
                field.write(piece)
            if cursor.at < len(cursor.text):
                found = marks.look(expected)
                mark = found if type(found) is Mark else (yield from marks.decide(expected, found))
                if mark is CALLS and field and cursor.position >= self._unclosed_up_to and field.code.open_code():
                    yield from self._pass_shown(field, expected)
                elif mark:
                    return mark
                else:
                    known = 1
            elif cursor.final:
                return None
            elif field is None:
                yield Wait(expected.wake)
            elif field.held or field.skip:
                yield EAGER
            else:
                yield Wait(expected.wake, field.event, field.write, expected.needs)

    def _content(self, known: int = 0) -> Reading[Mark | None]:
        content = self._content_writer
        while mark := (yield from self._text(content, self._syntax.content, known)):
            if mark is STOP:
                content.held[:] = ["".join(content.held).removesuffix(self._syntax.format.before_stop)]
                break
            if (yield from self._enter(mark)):
                return mark
            known = 1
        content.release()
        return mark

    def _prompted_reasoning(self) -> Reading[Mark | None]:
        """The prompt opened the block, but a model may open it again, or go straight to its answer."""
        openers = self._syntax.openers
        yield from self._framing("")
        if mark := (yield from self._marks.decide(openers, self._marks.look(openers))):
            self._pass()
            return mark
        return (yield from self._reasoning())

    def _reasoning(self) -> Reading[Mark | None]:
        cursor, syntax, reasoning = self._cursor, self._syntax, self._reasoning_writer
        mark = yield from self._text(reasoning, syntax.reasoning)
        if mark is CALLS and syntax.calls and syntax.calls.record.ends_reasoning:
            return CLOSE
        if mark is CALLS or mark is STOP:
            # Reasoning may quote a call or a stop. It is one only if the reasoning never closes.
            since = cursor.position
            if self._never_closes or not (yield from self._text(None, syntax.reasoning_end)):
                self._never_closes = True
                cursor.rewind(since)
                return CLOSE
            length = self._marks.end - cursor.at
            reasoning.write(cursor.since(since))
            mark, self._marks.end = CLOSE, cursor.at + length
        if mark is None:
            reasoning.release()
        else:
            self._pass()
        return mark

    @contextmanager
    def _dry_run(self) -> Iterator[CallWriter]:
        """Calls that are read meanwhile go to a writer of their own."""
        marks, calls = self._marks, self._marks.calls
        assert calls
        marks.calls, writer = calls.for_dry_run()
        yield writer
        marks.calls = calls

    def _passes_call(self, alone: bool) -> Reading[bool]:
        marks = self._marks
        return bool(marks.calls and marks.start and (yield from marks.calls.read(marks.start, marks.end, alone)))

    def _pass_shown(self, field: TextWriter, expected: Expected) -> Reading[None]:
        """At a call inside open code: if the code closes, send all up to there as text.

        Calls are passed by their structure, since a fence inside an argument closes nothing.
        """
        cursor, marks, since = self._cursor, self._marks, self._cursor.position
        code, is_fence, margin = field.code.open_code(), field.code.in_fence, field.code.margin
        search, closed, by_structure, after_call = expected.code_search, False, True, NO
        with self._dry_run() as writer:
            while not closed:
                at = cursor.at = search.find(cursor.text, cursor.at)
                if at == len(cursor.text):
                    if cursor.final:
                        break
                    yield EAGER
                    continue
                if cursor.text[at] == code[0]:
                    end, mark, info = fence_line(cursor.text, at, cursor.final)
                    if is_fence and end == MORE:
                        yield EAGER
                        continue
                    is_placed = cursor.position == after_call or cursor.before(at).rstrip(margin).endswith("\n")
                    # A stop or a sentence may stand on the closing line, but a language's name opens another fence.
                    is_bare = not info or info.startswith(self._syntax.format.stops)
                    is_bare = is_bare or (cursor.text.startswith(" ", at + len(mark)) and " " in info)
                    closed = not is_fence or (is_placed and mark.startswith(code) and is_bare)
                elif cursor.text[at] == "\n" and not is_fence:
                    break
                else:
                    found, start = (yield from marks.decide(expected, marks.look(expected))), cursor.position
                    if found is STOP or (found is CLOSE and not marks.repair):
                        break
                    if found is CALLS and by_structure:
                        if (yield from self._passes_call(False)) and not writer.failed:
                            after_call = cursor.position
                            continue
                        by_structure = not writer.failed  # An example need not be valid.
                        cursor.rewind(start)
                cursor.at += 1
        if closed:
            field.write(cursor.since(since))
        else:
            self._unclosed_up_to = cursor.position + 1
            cursor.rewind(since)

    def _passes_fence(self) -> Reading[bool]:
        """Pass a line of the fence that is around the whole reply, if that holds calls and nothing else."""
        cursor, marks, repairs = self._cursor, self._marks, self._call_writer.repairs
        since, between = cursor.position, self._syntax.between
        if since == self._fence_at[0]:
            cursor.rewind(self._fence_at[1])
            return True
        if not (marks.calls and repairs.allowed) or self._content_writer.begun or self._call_writer.count:
            return False
        lines: list[tuple[int, int]] = []
        marks.calls.slips.fenced = True
        with self._dry_run() as writer:
            while len(lines) < 2 and not writer.failed and cursor.at < len(cursor.text):
                while (line := fence_line(cursor.text, cursor.at, cursor.final))[0] == MORE:
                    yield EAGER
                if line[0] >= 0:
                    end = cursor.at + len(line[1]) if lines else line[0]
                    lines.append((cursor.position, cursor.position + end - cursor.at))
                    cursor.at = end
                elif (
                    not lines
                    or (yield from marks.decide(between, marks.look(between))) is not CALLS
                    or not (yield from self._passes_call(True))
                ):
                    break
                yield from self._space()
        while len(lines) == 2 and (ends := marks.turn_ends(cursor.at)) == MORE:
            yield EAGER
        if len(lines) < 2 or ends < 0 or not writer.count:
            marks.calls.slips.fenced = False
            cursor.rewind(since)
            return False
        self._fence_at = lines[1]
        repairs.made.append("the calls were in a code fence")
        cursor.rewind(lines[0][1])
        return True
