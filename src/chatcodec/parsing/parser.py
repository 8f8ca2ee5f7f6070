"""The incremental parser. Chunks of text or token ids go in, and events come out.

A chunk costs the same however long the output is, any chunking gives the same message, nothing sent is taken back,
and no output makes the parser raise.
"""

import codecs
import re
from collections.abc import Callable, Mapping, Sequence
from operator import index
from typing import Any, Protocol

from chatcodec.base.errors import ParseError, RequestError
from chatcodec.base.limits import DEFAULT_LIMITS, Limits
from chatcodec.base.records import Json, Tool
from chatcodec.formats.opening import Opening
from chatcodec.formats.records import Format
from chatcodec.parsing.calls import CallReader
from chatcodec.parsing.cursor import EAGER, Cursor
from chatcodec.parsing.events import ContentText, Event, ReasoningText, TurnEnded, message_of
from chatcodec.parsing.syntax import syntax_of
from chatcodec.parsing.turn import TurnReader
from chatcodec.parsing.writers import CallWriter, TextWriter

type Chunk = str | int | Sequence[int]

# Nested tags are read by generators inside generators, and Python's stack must hold them all.
_DEEPEST = 200


class Vocabulary(Protocol):
    """What the parser needs of a tokenizer."""

    @property
    def controls(self) -> Mapping[str, int]: ...

    @property
    def end_ids(self) -> frozenset[int]: ...

    def token_bytes(self, id: int, /) -> bytes: ...


class Parser:
    """Parses one turn. `feed` and `finish` return the new events; `message` is what they add up to.

    A call is sent once it is whole. With `partial_calls`, its arguments are sent as they come.
    """

    def __init__(
        self,
        format: Format,
        opening: Opening,
        tools: Mapping[str, Tool],
        new_id: Callable[[str, int], str],
        vocabulary: Callable[[], Vocabulary],
        partial_calls: bool = False,
        limits: Limits = DEFAULT_LIMITS,
    ) -> None:
        self._syntax = syntax = syntax_of(format, bool(tools))
        self._cursor = cursor = Cursor(opening.written, len(opening.written))
        self._events: list[Event] = []
        self._calls = writer = CallWriter(self._events, tools, new_id, partial_calls)
        nesting = limits.nesting if limits.nesting < _DEEPEST else _DEEPEST
        calls = CallReader(syntax.calls, cursor, writer, tools, nesting) if syntax.calls else None
        content = TextWriter(ContentText, self._events, cursor.prefilled)
        self._turn = TurnReader(syntax, cursor, content, TextWriter(ReasoningText, self._events), writer, calls)
        self._turn.in_reasoning = opening.place == "reasoning"
        self._reader = self._turn.read(opening)
        self._vocabulary = vocabulary
        self._tokens: tuple[Vocabulary, frozenset[int], codecs.IncrementalDecoder] | None = None
        self._pending: list[str] = []
        self._wake, self._passes, self._write = EAGER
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
            return self._feed_ids((chunk,) if type(chunk) is int else _ids(chunk))
        self._cursor.controls = None  # In text, a control token cannot be told from its spelling.
        return self._feed_text(str(chunk))

    def finish(self) -> list[Event]:
        """Say that the output is over, and get what was held back."""
        return self._advance(self._tokens[2].decode(b"", True) if self._tokens else "", final=True)

    def parse(self, output: Chunk, is_partial: bool = False) -> Json:
        """The message in a whole output, for a parser that is new. Raises ParseError if a call is broken or cut.

        With `is_partial` more output may come: the call that is under way is shown, with its arguments so far.
        """
        calls = self._calls
        calls.partial_calls = is_partial
        if type(output) is str and not is_partial:
            self._advance(output, final=True)
        else:
            self.feed(output)
            self._catch_up() if is_partial else self.finish()
        self._events += (calls.ended(draft, index) for index, draft in enumerate(calls.drafts, calls.count - 1))
        message = message_of(self._events)
        for call in message.get("invalid_tool_calls", ()):
            raise ParseError(f"the output holds an invalid call ({call['error']}): {call['raw'][:80]!r}", message)
        return message

    def _feed_text(self, text: str) -> list[Event]:
        if self._wake(text) is not None:
            return self._advance(text)
        self._pending.append(text)
        return [self._passes(text)] if self._passes and text else []

    def _catch_up(self) -> None:
        """Record, as one event, the chunks that went straight out."""
        if self._write and (passed := "".join(self._pending)):
            self._pending.clear()
            self._write(passed)
            self._cursor.extend(passed, len(passed), 0)

    def _advance(self, chunk: str, final: bool = False, control: bool = False) -> list[Event]:
        """Run the readers over the chunks that have piled up, and this one."""
        if self._done:
            return []
        self._catch_up()
        cursor, sent = self._cursor, len(self._events)
        cursor.extend("".join(self._pending) + chunk, 0, len(chunk) if control else 0)
        self._pending.clear()
        cursor.final, self._started = final, True
        wait = next(self._reader, None)
        self._wake, self._passes, self._write = wait or EAGER
        if wait is None:
            self._done, self.ended = True, self.ended or self._turn.stopped
            self._events.append(TurnEnded(self.ended))
        return self._events[sent:]

    def _feed_ids(self, ids: Sequence[int]) -> list[Event]:
        vocabulary, markers, decoder = self._tokens or self._start_tokens()
        events: list[Event] = []
        run: list[bytes] = []
        for token in ids:
            if token not in markers:
                run.append(vocabulary.token_bytes(token))
                continue
            events += self._feed_text(decoder.decode(b"".join(run), True))
            run.clear()
            text = vocabulary.token_bytes(token).decode(errors="replace")
            ends = token in vocabulary.end_ids and not (text and self._syntax.format.can_hold(text))
            self.ended |= ends
            events += self._advance("" if ends and text not in self._syntax.format.stops else text, ends, True)
        return events + self._feed_text(decoder.decode(b"".join(run)))

    def _start_tokens(self) -> tuple[Vocabulary, frozenset[int], codecs.IncrementalDecoder]:
        """The ids that are fed one by one, and a decoder that keeps back the bytes of an unfinished character."""
        vocabulary, literals = self._vocabulary(), self._syntax.all_literals
        used = sorted((text for text in vocabulary.controls if text.strip() and text in literals), key=len)
        markers = vocabulary.end_ids.union(map(vocabulary.controls.__getitem__, used))
        self._tokens = vocabulary, markers, codecs.getincrementaldecoder("utf-8")("replace")
        if used and not self._started:
            self._cursor.controls = re.compile("|".join(map(re.escape, reversed(used))))
        return self._tokens


def _ids(chunk: Any) -> list[int]:
    """Takes what engines hand out too: numpy's and torch's integers and arrays."""
    try:
        if isinstance(chunk, bytes | bytearray):
            raise TypeError
        chunk = chunk.tolist() if hasattr(chunk, "tolist") else chunk
        return [chunk] if isinstance(chunk, int) else list(map(index, chunk))
    except TypeError:
        raise RequestError(
            f"output must be text, a token id or a list of ids, not this {type(chunk).__name__}"
        ) from None
