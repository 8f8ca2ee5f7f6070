"""The parser's events as OpenAI's streaming deltas."""

from json.encoder import encode_basestring

from chatcodec.base.records import Json
from chatcodec.parsing.cursor import EAGER
from chatcodec.parsing.events import ArgumentText, CallBegun, CallEnded, ContentText, Event, ReasoningText
from chatcodec.parsing.parser import Chunk, Parser

_FIELDS: dict[object, str] = {ContentText: "content", ReasoningText: "reasoning_content"}


class Stream:
    """Parses one turn. `feed` and `finish` return the new deltas; `message` is what they add up to.

    A call is one delta, once it is whole. With `partial_calls`, its arguments are sent as they come.
    """

    def __init__(self, parser: Parser) -> None:
        self._parser = parser
        self._in_parts, self._sent_id, self._index = parser._calls.partial_calls, False, 0
        self._wait, self._pending, self._field = parser._wait, parser._pending, ""

    @property
    def ended(self) -> bool:
        """Whether an end-of-turn marker has been seen. Whatever comes after it is ignored."""
        return self._parser.ended

    @property
    def message(self) -> Json:
        """The message so far. It holds whole calls only."""
        return self._parser.message

    def feed(self, chunk: Chunk) -> list[Json]:
        """Take text, a token id, or a sequence of ids."""
        if type(chunk) is not str or not chunk:
            return self._deltas(self._parser.feed(chunk))
        wait = self._wait
        if (wait.needs in chunk or (self._field and chunk[-1] < " ")) and wait.wake(chunk):
            return self._deltas(self._parser._feed_text(chunk))
        # Most chunks are held, or are plain text. To make no event for those saves half of their cost.
        self._pending.append(chunk)
        if self._field:
            return [{self._field: chunk}]
        if wait.passes is None:
            return []
        text = encode_basestring(chunk)[1:-1] if wait.is_raw else chunk
        return [{"tool_calls": [{"index": self._index, "function": {"arguments": text}}]}]

    def finish(self) -> list[Json]:
        """Say that the output is over, and get what was held back."""
        return self._deltas(self._parser.finish())

    def _deltas(self, events: list[Event]) -> list[Json]:
        deltas: list[Json] = []
        self._wait = wait = EAGER if self._parser._kept else self._parser._wait
        self._field, in_parts = _FIELDS.get(wait.passes, ""), self._in_parts
        for event in events:
            if type(event) is ContentText or type(event) is ReasoningText:
                deltas.append({_FIELDS[type(event)]: event.text})
            elif type(event) is ArgumentText and in_parts:
                deltas.append({"tool_calls": [{"index": event.index, "function": {"arguments": event.text}}]})
            elif type(event) is CallBegun and in_parts:
                self._sent_id, self._index = event.id is not None, event.index
                call = CallEnded(event.index, event.id or "", event.name, "", event.unknown_tool).to_dict()
                deltas.append({"tool_calls": [{"index": event.index, **{key: v for key, v in call.items() if v}}]})
            elif type(event) is CallEnded and not self._sent_id:
                call = {"id": event.id} if in_parts else event.to_dict()
                deltas.append({"tool_calls": [{"index": event.index, **call}]})
        return deltas
