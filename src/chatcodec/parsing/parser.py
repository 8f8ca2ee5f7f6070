"""The incremental parser. Chunks of text or token ids go in, and events come out.

A chunk costs the same however long the output is, any chunking gives the same message, nothing sent is taken back,
and no output makes the parser raise.
"""

from collections.abc import Callable, Mapping, Sequence

from chatcodec.base.errors import ParseError
from chatcodec.base.limits import DEFAULT_LIMITS, Limits
from chatcodec.base.records import Json, Tool
from chatcodec.formats.opening import Opening
from chatcodec.formats.records import Format
from chatcodec.parsing.calls import CallReader
from chatcodec.parsing.cursor import EAGER, Cursor
from chatcodec.parsing.events import ArgumentText, ContentText, Event, ReasoningText, TurnEnded, message_of
from chatcodec.parsing.fences import CodeTracker
from chatcodec.parsing.heads import HeadFinder
from chatcodec.parsing.marks import MarkFinder
from chatcodec.parsing.slips import SlipFinder
from chatcodec.parsing.syntax import syntax_of
from chatcodec.parsing.token_ids import TokenDecoder, TokenSource, ids_of
from chatcodec.parsing.turn import TurnReader
from chatcodec.parsing.usual import UsualTurn
from chatcodec.parsing.values import escaped
from chatcodec.parsing.writers import CallWriter, Repairs, TextWriter

type Chunk = str | int | Sequence[int]

# Nested tags are read by generators inside generators, and Python's stack must hold them all.
_DEEPEST = 200


class Parser:
    """Parses one turn. `feed` and `finish` return the new events; `message` is what they add up to.

    A call is sent once it is whole. With `partial_calls`, its arguments are sent as they come. Without `repair`, a call
    that has a slip is invalid, and stray control text stays in the content.
    """

    def __init__(
        self,
        format: Format,
        opening: Opening,
        tools: Mapping[str, Tool],
        new_id: Callable[[str, int], str],
        vocabulary: Callable[[], TokenSource],
        partial_calls: bool = False,
        limits: Limits = DEFAULT_LIMITS,
        repair: bool = True,
    ) -> None:
        self._syntax = syntax = syntax_of(format, bool(tools))
        self._cursor = cursor = Cursor(opening.written, len(opening.written))
        self._events: list[Event] = []
        self._calls = writer = CallWriter(self._events, tools, new_id, partial_calls, Repairs(repair))
        self._opening, self._tools, self._new_id = opening, tools, new_id
        self._nesting = nesting = limits.nesting if limits.nesting < _DEEPEST else _DEEPEST
        slips = SlipFinder(syntax, cursor, tools)
        calls = None
        if syntax.calls:
            heads = HeadFinder(syntax.calls, cursor, tools, slips)
            calls = CallReader(syntax.calls, cursor, writer, tools, nesting, slips, heads)
        content = TextWriter(ContentText, self._events, CodeTracker(syntax.watched), cursor.prefilled)
        reasoning = TextWriter(ReasoningText, self._events, CodeTracker())
        marks = MarkFinder(syntax, cursor, content.code, calls, slips if repair else None)
        self._turn = TurnReader(syntax, cursor, content, reasoning, writer, marks, opening.place == "reasoning")
        self._reader = self._turn.read(opening)
        self._token_source = vocabulary
        self._tokens: TokenDecoder | None = None
        self._pending: list[str] = []
        self._wait, self._kept = EAGER, ""
        self._started = self._done = False
        self.ended = False
        """Whether an end-of-turn marker has been seen. Whatever comes after it is ignored."""

    @property
    def in_reasoning(self) -> bool:
        """Whether the output so far is inside the reasoning block, which the prompt may have opened."""
        return self._turn.in_reasoning

    @property
    def message(self) -> Json:
        """The message so far. It holds whole calls only."""
        self._catch_up()
        return message_of(self._events)

    def feed(self, chunk: Chunk) -> list[Event]:
        """Take text, a token id, or a sequence of ids."""
        if not isinstance(chunk, str):
            ids, tokens = (chunk,) if type(chunk) is int else ids_of(chunk), self._tokens
            if tokens and len(ids) == 1 and ids[0] not in tokens.markers:
                return self._feed_text(tokens.text_of(ids[0]), False)
            return self._feed_ids(ids)
        return self._feed_text(str(chunk))

    def is_plain(self, ids: Sequence[int]) -> bool:
        """Whether these ids would only add to the text that is being read. Any others can take long, as at a repair."""
        tokens = self._tokens or self._start_tokens()
        return tokens.markers.isdisjoint(ids) and self._wait.wake(tokens.peek(ids)) is None

    def finish(self) -> list[Event]:
        """Say that the output is over, and get what was held back."""
        return self._advance(self._tokens.rest() if self._tokens else "", True, False)

    def parse(self, output: Chunk, is_partial: bool = False) -> Json:
        """The message in a whole output, for a parser that is new. Raises ParseError if a call is broken or cut.

        With `is_partial` more output may come: the call that is under way is shown, with its arguments so far.
        """
        calls = self._calls
        calls.partial_calls = is_partial
        if type(output) is str and not is_partial:
            turn = UsualTurn(self._syntax, output, self._tools, self._new_id, self._nesting)
            if (events := turn.read(self._opening)) is not None:
                return message_of(events)
            self._advance(output, final=True)
        else:
            self.feed(output)
            self._catch_up() if is_partial else self.finish()
        if calls.drafts and not calls.holding:
            self._events += (calls.ended(draft, index) for index, draft in enumerate(calls.drafts, calls.count - 1))
        message = message_of(self._events)
        for call in message.get("invalid_tool_calls", ()):
            raise ParseError(f"the output holds an invalid call ({call['error']}): {call['raw'][:80]!r}", message)
        return message

    def _feed_text(self, text: str, control: bool | None = None) -> list[Event]:
        wait = self._wait
        if self._kept:
            text, self._kept = self._kept + text, ""
        if (wait.needs in text or text[-1:] < " ") and wait.wake(text) is not None:
            if not (wait.passes and text[-1] in "\n\\") or wait.wake(text[:-1]):
                return self._advance(text, False, control)
            # The readers would only hold this character back, so it joins the next chunk without waking them.
            text, self._kept = text[:-1], text[-1]
        self._pending.append(text)
        if not (text and (event := wait.passes)):
            return []
        if event is ContentText or event is ReasoningText:
            return [event(text)]
        return [ArgumentText(self._calls.count - 1, escaped(text) if wait.is_raw else text)]

    def _catch_up(self) -> None:
        """Record, as one event, the chunks that went straight out."""
        if self._wait.write and (passed := "".join(self._pending)):
            self._pending.clear()
            self._wait.write(passed)
            self._cursor.extend(passed, len(passed))

    def _advance(self, chunk: str, final: bool = False, control: bool | None = None) -> list[Event]:
        """Run the readers over the chunks that have piled up, and this one.

        For text that came as ids, `control` says whether it is a control token.
        """
        if self._done:
            return []
        if self._wait.write:
            self._catch_up()
        cursor, sent = self._cursor, len(self._events)
        if control is None and chunk:
            cursor.controls = None  # In text, a control token cannot be told from its spelling.
        cursor.extend("".join(self._pending) + self._kept + chunk, 0, chunk if control else None)
        self._pending.clear()
        self._kept = ""
        cursor.final, self._started = final, True
        wait = next(self._reader, None)
        self._wait = wait or EAGER
        if wait is None:
            self._done, self.ended = True, self.ended or self._turn.stopped
            self._events.append(TurnEnded(self.ended, tuple(self._calls.repairs.made)))
        return self._events[sent:]

    def _feed_ids(self, ids: Sequence[int]) -> list[Event]:
        tokens = self._tokens or self._start_tokens()
        events: list[Event] = []
        for text, token in tokens.pieces(ids):
            if token is None:
                events += self._feed_text(text, False)
                continue
            ends = token in tokens.source.end_ids and not (text and self._syntax.format.can_hold(text))
            self.ended |= ends
            events += self._advance("" if ends and text not in self._syntax.format.stops else text, ends, True)
        return events

    def _start_tokens(self) -> TokenDecoder:
        self._tokens = TokenDecoder(self._token_source(), self._syntax.all_literals)
        if not self._started:
            self._cursor.controls = self._tokens.controls
        return self._tokens
