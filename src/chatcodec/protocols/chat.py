"""OpenAI's Chat Completions: `POST /v1/chat/completions`."""

from collections.abc import Sequence

import msgspec

from chatcodec.base.records import Json
from chatcodec.engines import Sampling
from chatcodec.protocols import writer
from chatcodec.protocols.fields import read_fields
from chatcodec.protocols.reply import Reply
from chatcodec.protocols.request import ClientRequest
from chatcodec.protocols.writer import ReplyBlock


def read(body: Json, sampling: type[Sampling] = Sampling, defaults: Json | None = None) -> ClientRequest:
    """`sampling` is the engine's class of sampling fields. `defaults` are Chat Completions fields for any request."""
    return read_fields(body, sampling, defaults)


class Writer(writer.Writer):
    id_prefix = "chatcmpl-"
    names_events = False
    done = b"data: [DONE]\n\n"

    def __init__(self, request: ClientRequest, model: str, replies: Sequence[Reply]) -> None:
        super().__init__(request, model, replies)
        self._calls_begun = [0] * len(replies)

    def begin(self) -> list[Json]:
        return [self._chunk(choice, {"role": "assistant", "content": ""}) for choice in range(len(self.replies))]

    def ping(self) -> list[Json]:
        return [self._chunk(0, {})]

    def whole(self) -> Json:
        head = {"id": self.id, "object": "chat.completion", "created": self._created, "model": self._model}
        return {**head, "choices": list(map(self._choice, range(len(self.replies)))), "usage": self._usage()}

    def _choice(self, index: int) -> Json:
        blocks = self._blocks[index]
        content, reasoning = ("".join(b.text for b in blocks if b.kind == kind) for kind in ("content", "reasoning"))
        calls = [_call(block, block.text) for block in blocks if block.kind == "call"]
        message: Json = {"role": "assistant", "content": content or (None if calls else ""), "refusal": None}
        if reasoning:
            message["reasoning_content"] = reasoning
        if calls:
            message["tool_calls"] = calls
        entries = [entry for block in blocks for entry in block.logprobs]
        logprobs = None if self.request.top_logprobs is None else {"content": entries, "refusal": None}
        reason = self.replies[index].finish_reason
        return {"index": index, "message": message, "logprobs": logprobs, "finish_reason": reason}

    def _opening(self, block: ReplyBlock) -> list[Json]:
        if block.kind != "call":
            return []
        call = {"index": self._calls_begun[block.choice], **_call(block, "")}
        self._calls_begun[block.choice] += 1
        return [self._chunk(block.choice, {"tool_calls": [call]})]

    def _delta(self, block: ReplyBlock, text: str, logprobs: list[msgspec.Raw]) -> Json:
        if block.kind == "content":
            return self._chunk(block.choice, {"content": text}, {"content": logprobs} if logprobs else None)
        if block.kind == "reasoning":
            return self._chunk(block.choice, {"reasoning_content": text})
        part = {"custom": {"input": text}} if block.tool.is_custom else {"function": {"arguments": text}}
        return self._chunk(block.choice, {"tool_calls": [{"index": self._calls_begun[block.choice] - 1, **part}]})

    def _closing(self, block: ReplyBlock) -> list[Json]:
        return []

    def _last_events(self) -> list[Json]:
        last = [self._chunk(choice, {}, None, reply.finish_reason) for choice, reply in enumerate(self.replies)]
        return [*last, last[0] | {"choices": [], "usage": self._usage()}] if self.request.include_usage else last

    def _chunk(self, choice: int, delta: Json, logprobs: Json | None = None, finish_reason: str | None = None) -> Json:
        return {
            "id": self.id,
            "object": "chat.completion.chunk",
            "created": self._created,
            "model": self._model,
            "choices": [{"index": choice, "delta": delta, "logprobs": logprobs, "finish_reason": finish_reason}],
        }

    def _usage(self) -> Json:
        first, written = self.replies[0], sum(reply.tokens for reply in self.replies)
        return {
            "prompt_tokens": first.prompt_tokens,
            "completion_tokens": written,
            "total_tokens": first.prompt_tokens + written,
            "prompt_tokens_details": {"cached_tokens": first.cached_tokens},
            "completion_tokens_details": {"reasoning_tokens": sum(reply.reasoning_tokens for reply in self.replies)},
        }


def _call(block: ReplyBlock, text: str) -> Json:
    if block.tool.is_custom:
        return {"id": block.call_id, "type": "custom", "custom": {"name": block.tool.name, "input": text}}
    return {"id": block.call_id, "type": "function", "function": {"name": block.tool.name, "arguments": text}}
