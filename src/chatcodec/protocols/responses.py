"""OpenAI's Responses: `POST /v1/responses`. `items` reads the input, and says how responses are stored."""

from collections.abc import Mapping, Sequence
from itertools import count
from typing import Any

import msgspec

from chatcodec.base.errors import RequestError
from chatcodec.base.records import Json
from chatcodec.engines import ApiError, Sampling
from chatcodec.protocols import writer
from chatcodec.protocols.content import seal
from chatcodec.protocols.fields import read_fields
from chatcodec.protocols.items import item_id, messages_of, not_stored, record_keys, resolve, stored_keys
from chatcodec.protocols.reply import Reply
from chatcodec.protocols.request import ClientRequest, get, present, renamed
from chatcodec.protocols.tools import Toolbox
from chatcodec.protocols.writer import ReplyBlock

__all__ = ["Writer", "not_stored", "read", "record_keys", "stored_keys"]

_ECHOED: Json = {
    **dict.fromkeys(("instructions", "max_output_tokens", "previous_response_id", "reasoning", "temperature", "top_p")),
    "metadata": {},
    "parallel_tool_calls": True,
    "text": {"format": {"type": "text"}},
    "tool_choice": "auto",
    "tools": [],
}
# `truncation` would matter only past the context, and that is an error here.
_OWN = ("include", "input", "instructions", "max_output_tokens", "previous_response_id", "text", "tools", "truncation")
_NAMES = {"max_completion_tokens": "max_output_tokens"}
_BROKEN_CALL = ApiError(502, "the model wrote a broken call, which is left out", code="server_error").body()["error"]


def read(
    body: Json,
    sampling: type[Sampling] = Sampling,
    defaults: Json | None = None,
    stored: Mapping[str, bytes] | None = None,
) -> ClientRequest:
    """As `chat.read`. `stored` has those of the records named by `stored_keys(body)` that exist."""
    fields = present(body)
    if "messages" in fields or not ("input" in fields or "previous_response_id" in fields):
        raise RequestError("must be text or a list of items, and takes the place of `messages`", "input")
    items, toolbox = resolve(fields, stored or {}), Toolbox()
    toolbox.add_flat(fields.get("tools", []), "tools")
    translated = {key: value for key, value in fields.items() if key not in _OWN}
    translated["messages"] = messages_of(get(fields, "instructions", str, default=""), items, toolbox)
    if form := get(get(fields, "text", dict, default={}), "format", dict, "text", {}):
        translated["response_format"] = {"type": form.get("type"), "json_schema": form}
    if "max_output_tokens" in fields:
        translated["max_completion_tokens"] = fields["max_output_tokens"]
    if "message.output_text.logprobs" in get(fields, "include", list, default=[]):
        translated["logprobs"] = True
    try:
        request = read_fields(translated, sampling, defaults, toolbox)
    except RequestError as error:
        raise renamed(error, _NAMES) from None
    if request.n > 1:
        raise RequestError("a response has one choice; use Chat Completions", "n")
    request.echo = {key: msgspec.Raw(msgspec.json.encode(fields.get(key, usual))) for key, usual in _ECHOED.items()}
    if get(fields, "store", bool, default=True):
        request.items = msgspec.json.encode([item for item, _ in items])
    return request


class Writer(writer.Writer):
    id_prefix = "resp_"

    def __init__(self, request: ClientRequest, model: str, replies: Sequence[Reply]) -> None:
        super().__init__(request, model, replies)
        self._numbers = count()
        self._item_id = ""

    def begin(self) -> list[Json]:
        return [self._event("response.created", response=self._response("in_progress", [])), *self.ping()]

    def ping(self) -> list[Json]:
        return [self._event("response.in_progress", response=self._response("in_progress", []))]

    def whole(self) -> Json:
        reply = self.replies[0]
        status = {"length": "incomplete", "invalid_tool_call": "failed"}.get(reply.finish_reason, "completed")
        return self._response(status, [self._item(block) for block in self._blocks[0]]) | {
            "error": _BROKEN_CALL if status == "failed" else None,
            "incomplete_details": {"reason": "max_output_tokens"} if status == "incomplete" else None,
            "usage": {
                "input_tokens": reply.prompt_tokens,
                "input_tokens_details": {"cached_tokens": reply.cached_tokens, "cache_write_tokens": 0},
                "output_tokens": reply.tokens,
                "output_tokens_details": {"reasoning_tokens": reply.reasoning_tokens},
                "total_tokens": reply.prompt_tokens + reply.tokens,
            },
        }

    def records(self) -> dict[str, bytes]:
        if self.request.items is None:
            return {}
        whole = self.whole()
        values = msgspec.json.encode(whole), self.request.items, msgspec.json.encode(whole["output"])
        return dict(zip(record_keys(self.id), values, strict=True))

    def fail(self, error: ApiError) -> list[Json]:
        """Codex reads `response.failed`. OpenAI's SDK raises only at an event with an `error` object."""
        code = error.code if error.code == "context_length_exceeded" else "server_error"
        failed = self._response("failed", []) | {"error": {"code": code, "message": str(error)}, "store": False}
        last = {"code": error.code, "message": str(error), "param": error.param, **error.body()}
        return [self._event("response.failed", response=failed), self._event("error", **last)]

    def _opening(self, block: ReplyBlock) -> list[Json]:
        item = self._item(block) | {"status": "in_progress"}
        self._item_id = item["id"]
        if block.kind == "call":
            return [self._event("response.output_item.added", output_index=block.index, item=item)]
        return [
            self._event("response.output_item.added", output_index=block.index, item=item | {"content": []}),
            self._inside("response.content_part.added", block, content_index=0, part=item["content"][0]),
        ]

    def _delta(self, block: ReplyBlock, text: str, logprobs: list[msgspec.Raw]) -> Json:
        if block.kind == "content":
            return self._inside("response.output_text.delta", block, content_index=0, delta=text, logprobs=logprobs)
        if block.kind == "reasoning":
            return self._inside("response.reasoning_text.delta", block, content_index=0, delta=text)
        kind = "custom_tool_call_input" if block.tool.is_custom else "function_call_arguments"
        return self._inside(f"response.{kind}.delta", block, delta=text)

    def _closing(self, block: ReplyBlock) -> list[Json]:
        item, text = self._item(block), block.text
        if block.kind != "call":
            part = item["content"][0]
            more = {"logprobs": block.logprobs} if block.kind == "content" else {}
            events = [
                self._inside(f"response.{part['type']}.done", block, content_index=0, text=text, **more),
                self._inside("response.content_part.done", block, content_index=0, part=part),
            ]
        elif block.tool.is_custom:
            events = [self._inside("response.custom_tool_call_input.done", block, input=text)]
        else:
            events = [self._inside("response.function_call_arguments.done", block, arguments=text, name=item["name"])]
        return [*events, self._event("response.output_item.done", output_index=block.index, item=item)]

    def _last_events(self) -> list[Json]:
        response = self.whole()
        return [self._event(f"response.{response['status']}", response=response)]

    def _item(self, block: ReplyBlock) -> Json:
        text, tool = block.text, block.tool
        if block.kind == "content":
            part = {"type": "output_text", "text": text, "annotations": [], "logprobs": block.logprobs.copy()}
            prefix, item = "msg", {"type": "message", "role": "assistant", "content": [part]}
        elif block.kind == "reasoning":
            # Several clients send back the encrypted content and drop the rest, so it is always there.
            prefix, item = (
                "rs",
                {"type": "reasoning", "summary": [], "content": [{"type": "reasoning_text", "text": text}]},
            )
            item |= {"encrypted_content": seal(text)} if text else {}
        else:
            prefix, kind, key = (
                ("ctc", "custom_tool_call", "input") if tool.is_custom else ("fc", "function_call", "arguments")
            )
            item = present(
                {"type": kind, "call_id": block.call_id, "name": tool.name, "namespace": tool.namespace, key: text}
            )
        is_cut = block.kind != "call" and block is self._blocks[0][-1] and self.replies[0].finish_reason == "length"
        return {"id": item_id(prefix, self.id, block.index), **item, "status": "incomplete" if is_cut else "completed"}

    def _response(self, status: str, output: list[Json]) -> Json:
        return {
            "id": self.id,
            "object": "response",
            "created_at": self._created,
            "status": status,
            "model": self._model,
            "output": output,
            **dict.fromkeys(("error", "incomplete_details", "usage")),
            "store": self.request.items is not None,
            **self.request.echo,
        }

    def _event(self, kind: str, **fields: Any) -> Json:
        return {"type": kind, "sequence_number": next(self._numbers), **fields}

    def _inside(self, kind: str, block: ReplyBlock, **fields: Any) -> Json:
        """An event about the item that is open."""
        number = next(self._numbers)
        return {
            "type": kind,
            "sequence_number": number,
            "item_id": self._item_id,
            "output_index": block.index,
            **fields,
        }
