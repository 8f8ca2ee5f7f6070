"""The parser's events as OpenAI's streaming deltas."""

from typing import Any

from chatcodec.base.records import Json
from chatcodec.parsing.events import ArgumentText, CallBegun, CallEnded, ContentText, Event, ReasoningText
from chatcodec.parsing.parser import Chunk, Parser

_FIELDS: dict[object, str] = {ContentText: "content", ReasoningText: "reasoning_content"}


def _arguments(event: ArgumentText) -> Json:
    return {"tool_calls": [{"index": event.index, "function": {"arguments": event.text}}]}


class Stream:
    """Parses one turn. `feed` and `finish` return the new deltas; `message` is what they add up to.

    A call is one delta, once it is whole. With `partial_calls`, its arguments are sent as they come.
    """

    def __init__(self, parser: Parser) -> None:
        self._parser = parser
        self._sent_id = False
        self._wake, self._pending, self._field = parser._wake, parser._pending, ""
        self._needs = ""
        self._passes: Any = None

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
        if self._needs in chunk and self._wake(chunk) is not None:
            return self._deltas(self._parser._advance(chunk))
        # Most chunks are held, or are plain text. To make no event for those saves half of their cost.
        self._pending.append(chunk)
        if self._passes is None:
            return []
        return [{self._field: chunk}] if self._field else [_arguments(self._passes(chunk))]

    def finish(self) -> list[Json]:
        """Say that the output is over, and get what was held back."""
        return self._deltas(self._parser.finish())

    def _deltas(self, events: list[Event]) -> list[Json]:
        deltas: list[Json] = []
        parser, in_parts = self._parser, self._parser._calls.partial_calls
        self._wake, self._passes, self._field = parser._wake, parser._passes, _FIELDS.get(parser._passes, "")
        self._needs = parser._needs
        for event in events:
            if type(event) is ContentText or type(event) is ReasoningText:
                deltas.append({_FIELDS[type(event)]: event.text})
            elif type(event) is ArgumentText and in_parts:
                deltas.append(_arguments(event))
            elif type(event) is CallBegun and in_parts:
                self._sent_id = event.id is not None
                call = CallEnded(event.index, event.id or "", event.name, "", event.unknown_tool).to_dict()
                deltas.append({"tool_calls": [{"index": event.index, **{key: v for key, v in call.items() if v}}]})
            elif type(event) is CallEnded and not self._sent_id:
                call = {"id": event.id} if in_parts else event.to_dict()
                deltas.append({"tool_calls": [{"index": event.index, **call}]})
        return deltas
