"""What the three protocols' writers share: folding events into blocks, and framing server-sent events."""

import secrets
import time
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import ClassVar, Literal

import msgspec
from msgspec import Struct

from chatcodec.base.records import Json
from chatcodec.engines import ApiError
from chatcodec.parsing.events import ArgumentText, CallBegun, CallEnded, CallFailed, ContentText, ReasoningText
from chatcodec.protocols.logprobs import ContentLogprobs
from chatcodec.protocols.reply import Reply, ReplyEvent
from chatcodec.protocols.request import ClientRequest, ToolName

_encode = msgspec.json.Encoder().encode


class ReplyBlock(Struct):
    """A run of reasoning or of content, or one call. It is a Responses item, and a Messages content block."""

    kind: Literal["reasoning", "content", "call"]
    choice: int
    index: int
    """Its place among the blocks of its choice."""
    call_id: str = ""
    tool: ToolName = ToolName("")
    pieces: list[str] = []
    logprobs: list[msgspec.Raw] = []

    @property
    def text(self) -> str:
        """For a call, its arguments, or a custom tool's input."""
        return "".join(self.pieces)


class Writer(ABC):
    """Writes the answer to one request. `replies` has a `Reply` for each choice, and `model` is the name to tell.

    Give `write` all events of the replies. A stream is what `begin`, each `write`, and then `end` or `fail` return.
    Otherwise those return nothing to send, and the answer is `whole`. All values are for `msgspec.json.encode`.
    """

    id_prefix: ClassVar[str]
    names_events: ClassVar[bool] = True
    done: ClassVar[bytes] = b""
    """What follows the events of `end`."""

    def __init__(self, request: ClientRequest, model: str, replies: Sequence[Reply]) -> None:
        self.id = self.id_prefix + secrets.token_hex(16)
        self.request = request
        self.replies = replies
        self._model = model
        self._created = int(time.time())
        self._blocks: list[list[ReplyBlock]] = [[] for _ in replies]
        self._open: list[ReplyBlock | None] = [None] * len(replies)

    def write(self, events: list[ReplyEvent], choice: int = 0) -> list[Json]:
        sent: list[Json] = []
        block, is_stream = self._open[choice], self.request.stream
        logprobs: list[msgspec.Raw] = []
        for event in events:
            if type(event) is ContentText or type(event) is ReasoningText or type(event) is ArgumentText:
                kind = _KINDS[type(event)]
                if block is None or block.kind != kind:
                    block = self._switch(choice, ReplyBlock(kind, choice, len(self._blocks[choice])), sent)
                block.pieces.append(event.text)
                if is_stream:
                    sent.append(self._delta(block, event.text, logprobs))
                if logprobs:
                    block.logprobs += logprobs
                    logprobs = []
            elif type(event) is ContentLogprobs:
                logprobs = event.entries
            elif type(event) is CallBegun:
                call = ReplyBlock(
                    "call", choice, len(self._blocks[choice]), event.id or "", self.request.tool(event.name)
                )
                block = self._switch(choice, call, sent)
            elif type(event) is CallEnded:
                self._close_open(choice, sent)
                block = None
            elif type(event) is CallFailed and event.index is not None:
                self._blocks[choice].pop()
                block = self._open[choice] = None
        return sent

    def end(self) -> list[Json]:
        sent: list[Json] = []
        for choice in range(len(self.replies)):
            self._close_open(choice, sent)
        return sent + self._last_events() if self.request.stream else []

    def encode(self, events: list[Json]) -> bytes:
        """The events as they go on the wire."""
        if self.names_events:
            data = b"".join([b"event: %b\ndata: %b\n\n" % (each["type"].encode(), _encode(each)) for each in events])
        else:
            data = b"".join([b"data: %b\n\n" % _encode(each) for each in events])
        if not data.isascii():
            # Clients that split lines as Python's `splitlines` does would cut an event at these.
            for character in "\x85\u2028\u2029":
                data = data.replace(character.encode(), b"\\u%04x" % ord(character))
        return data

    def records(self) -> dict[str, bytes]:
        """What a store must keep, by key, before the client has the end of the answer."""
        return {}

    @abstractmethod
    def begin(self) -> list[Json]: ...

    @abstractmethod
    def ping(self) -> list[Json]:
        """Events that add nothing, for a silent stream. Clients do not count comments as a sign of life."""

    @abstractmethod
    def whole(self) -> Json: ...

    def fail(self, error: ApiError) -> list[Json]:
        """The last events of a stream that has failed."""
        return [self.error_body(error)]

    @staticmethod
    def error_body(error: ApiError) -> Json:
        """The body of an HTTP error."""
        return error.body()

    @abstractmethod
    def _opening(self, block: ReplyBlock) -> list[Json]: ...

    @abstractmethod
    def _delta(self, block: ReplyBlock, text: str, logprobs: list[msgspec.Raw]) -> Json: ...

    @abstractmethod
    def _closing(self, block: ReplyBlock) -> list[Json]: ...

    @abstractmethod
    def _last_events(self) -> list[Json]: ...

    def _switch(self, choice: int, block: ReplyBlock, sent: list[Json]) -> ReplyBlock:
        self._close_open(choice, sent)
        self._blocks[choice].append(block)
        self._open[choice] = block
        if self.request.stream:
            sent += self._opening(block)
        return block

    def _close_open(self, choice: int, sent: list[Json]) -> None:
        if (block := self._open[choice]) and self.request.stream:
            sent += self._closing(block)
        self._open[choice] = None


_KINDS: dict[type, Literal["reasoning", "content", "call"]] = {
    ReasoningText: "reasoning",
    ContentText: "content",
    ArgumentText: "call",
}
