"""Anthropic's Messages: `POST /v1/messages`."""

from typing import Any

import msgspec

from chatcodec.base.errors import RequestError
from chatcodec.base.records import Json
from chatcodec.engines import ApiError, Sampling
from chatcodec.protocols import writer
from chatcodec.protocols.content import Transcript, content_of, image_part, seal, text_part, unseal
from chatcodec.protocols.fields import read_fields
from chatcodec.protocols.request import ClientRequest, get, objects, present, renamed
from chatcodec.protocols.tools import Toolbox
from chatcodec.protocols.writer import ReplyBlock

_CHOICES = {"auto": "auto", "any": "required", "none": "none"}
_NAMES = {"stop": "stop_sequences"}
_STOP_REASONS = {
    "stop": "end_turn",
    "length": "max_tokens",
    "tool_calls": "tool_use",
    "invalid_tool_call": "schema_enforcement_failed",
}
_ERROR_TYPES = {
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    503: "overloaded_error",
    504: "timeout_error",
}


def read(body: Json, sampling: type[Sampling] = Sampling, defaults: Json | None = None) -> ClientRequest:
    """`sampling` is the engine's class of sampling fields. `defaults` are Chat Completions fields for any request."""
    fields = present(body)
    if get(fields, "thread", dict, default={}).get("type") == "continue":
        # At this code, Anthropic's SDK sends the whole history again.
        raise ApiError(404, "this server keeps no threads; send all messages", param="thread", code="thread_not_found")
    messages = fields["messages"] = _messages(fields.get("system"), fields.get("messages"))
    if messages and messages[-1]["role"] == "assistant" and messages[-1].keys() <= {"role", "content"}:
        fields.setdefault("continue_final_message", True)
    toolbox = Toolbox()
    for tool, path in objects(fields.get("tools", []), "tools"):
        if tool.get("type") in (None, "custom"):
            toolbox.add_function(tool, path, "input_schema")
        else:
            toolbox.leave_out(tool)
    if "tool_choice" in fields:
        choice = get(fields, "tool_choice", dict)
        kind = get(choice, "type", str, "tool_choice")
        if kind != "tool" and kind not in _CHOICES:
            raise RequestError('must be "auto", "any", "tool" or "none"', "tool_choice.type")
        fields["tool_choice"] = _CHOICES.get(kind) or {"name": choice.get("name")}
        if get(choice, "disable_parallel_tool_use", bool, "tool_choice", False):
            fields["parallel_tool_calls"] = False
    output = get(fields, "output_config", dict, default={})
    if form := get(output, "format", dict, "output_config", get(fields, "output_format", dict, default={})):
        schema = get(form, "schema", dict, "output_config.format")
        fields["response_format"] = {"type": "json_schema", "json_schema": {"schema": schema}}
    fields |= present({"reasoning_effort": output.get("effort"), "stop": fields.get("stop_sequences")})
    for key in ("system", "tools", "thread", "output_config", "output_format", "stop_sequences"):
        fields.pop(key, None)
    try:
        request = read_fields(fields, sampling, defaults, toolbox)
    except RequestError as error:
        raise renamed(error, _NAMES) from None
    if request.n > 1 or request.top_logprobs is not None:
        raise RequestError("a message has no place for it", "n" if request.n > 1 else "logprobs")
    return request


def _messages(system: Any, given: Any) -> list[Json]:
    transcript = Transcript()
    if system:
        transcript.add("system", _content(system, "system"))
    for message, path in objects(given, "messages"):
        role, content = get(message, "role", str, path), message.get("content")
        blocks = objects([text_part(content)] if type(content) is str else content, f"{path}.content")
        if role == "assistant":
            transcript.text("")  # A turn with no blocks is still a turn.
            for block, place in blocks:
                _add_written(transcript, block, place)
            transcript.end_turn()
        elif role in ("user", "system"):
            parts: list[Json] = []
            has_results = False
            for block, place in blocks:
                if block.get("type") == "tool_result":
                    _add_result(transcript, block, place)
                    has_results = True
                else:
                    parts += _parts(block, place)
            if parts or not has_results:
                transcript.add(role, content_of(parts))
        else:
            raise RequestError('must be "user", "assistant" or "system"', f"{path}.role")
    return transcript.messages()


def _add_written(transcript: Transcript, block: Json, path: str) -> None:
    match block.get("type"):
        case "text":
            transcript.text(get(block, "text", str, path))
        case "thinking":
            shown = get(block, "thinking", str, path)
            transcript.reasoning(shown or unseal(get(block, "signature", str, path, ""), f"{path}.signature"))
        case "redacted_thinking":
            transcript.reasoning(unseal(get(block, "data", str, path), f"{path}.data"))
        case "tool_use":
            transcript.call(get(block, "id", str, path), get(block, "name", str, path), get(block, "input", dict, path))
        case _:
            raise RequestError("must be a `text`, `thinking` or `tool_use` block", path)


def _add_result(transcript: Transcript, block: Json, path: str) -> None:
    content = _content(block.get("content") or "", f"{path}.content")
    # Few templates read `is_error`, so an error that has no text of its own gets some.
    failure = {"is_error": True} if block.get("is_error") else {}
    transcript.add(
        "tool", content or "Error" * bool(failure), tool_call_id=get(block, "tool_use_id", str, path), **failure
    )


def _content(given: Any, path: str) -> str | list[Json]:
    if type(given) is str:
        return given
    return content_of([part for block, place in objects(given, path) for part in _parts(block, place)])


def _parts(block: Json, path: str) -> list[Json]:
    """A block of input as Chat Completions parts. A document or a search result is its text, under its title."""
    match block:
        case {"type": "text"}:
            return [text_part(get(block, "text", str, path))]
        case {"type": "image", "source": {"type": "base64", "media_type": str(kind), "data": str(data)}}:
            return [image_part(f"data:{kind};base64,{data}", f"{path}.source")]
        case {"type": "image", "source": dict(source)}:
            return [image_part(source.get("url"), f"{path}.source")]
        case {"type": "tool_reference", "tool_name": str(name)}:
            return [text_part(name)]
        case {
            "type": "document",
            "source": {"type": "text", "data": content} | {"type": "content", "content": content},
        } | {"type": "search_result", "content": content}:
            heads = [text for key in ("title", "source", "context") if type(text := block.get(key)) is str]
            inner = objects([text_part(content)] if type(content) is str else content, f"{path}.content")
            return [text_part(text) for text in heads + [get(each, "text", str, place) for each, place in inner]]
    raise RequestError("must be text, a base64 image, a document of text or a tool result", path)


class Writer(writer.Writer):
    id_prefix = "msg_"

    def begin(self) -> list[Json]:
        return [{"type": "message_start", "message": self._message([], None)}]

    def ping(self) -> list[Json]:
        return [{"type": "ping"}]

    def whole(self) -> Json:
        return self._message([self._block(block, block.text) for block in self._blocks[0]], self._stop_reason())

    @staticmethod
    def error_body(error: ApiError) -> Json:
        kind = _ERROR_TYPES.get(error.status, "invalid_request_error" if error.status < 500 else "api_error")
        # These first words make Anthropic's clients shorten the conversation.
        message = f"prompt is too long: {error}" if error.code == "context_length_exceeded" else str(error)
        details = {"details": {"error_code": error.code}} if error.code else {}
        return {"type": "error", "error": {"type": kind, "message": message, **details}}

    def _opening(self, block: ReplyBlock) -> list[Json]:
        return [{"type": "content_block_start", "index": block.index, "content_block": self._block(block, "")}]

    def _delta(self, block: ReplyBlock, text: str, logprobs: list[msgspec.Raw]) -> Json:
        if block.kind == "content":
            delta = {"type": "text_delta", "text": text}
        elif block.kind == "call":
            delta = {"type": "input_json_delta", "partial_json": text}
        else:
            delta = {"type": "thinking_delta", "thinking": "" if self.request.hides_reasoning else text}
        return {"type": "content_block_delta", "index": block.index, "delta": delta}

    def _closing(self, block: ReplyBlock) -> list[Json]:
        stop = {"type": "content_block_stop", "index": block.index}
        if block.kind != "reasoning":
            return [stop]
        delta = {"type": "signature_delta", "signature": self._block(block, block.text)["signature"]}
        return [{"type": "content_block_delta", "index": block.index, "delta": delta}, stop]

    def _last_events(self) -> list[Json]:
        delta = {"stop_reason": self._stop_reason(), "stop_sequence": self.replies[0].stop}
        return [{"type": "message_delta", "delta": delta, "usage": self._usage()}, {"type": "message_stop"}]

    def _block(self, block: ReplyBlock, text: str) -> Json:
        if block.kind == "content":
            return {"type": "text", "text": text}
        if block.kind == "call":
            return {
                "type": "tool_use",
                "id": block.call_id,
                "name": block.tool.name,
                "input": msgspec.Raw(text or "{}"),
            }
        # Clients drop a thinking block that has no signature. Hidden reasoning travels in it.
        shown, hidden = ("", text) if self.request.hides_reasoning else (text, "")
        return {"type": "thinking", "thinking": shown, "signature": text and seal(hidden)}

    def _stop_reason(self) -> str:
        reply = self.replies[0]
        return "stop_sequence" if reply.stop and reply.finish_reason == "stop" else _STOP_REASONS[reply.finish_reason]

    def _message(self, content: list[Json], stop_reason: str | None) -> Json:
        return {
            "id": self.id,
            "type": "message",
            "role": "assistant",
            "model": self._model,
            "content": content,
            "stop_reason": stop_reason,
            "stop_sequence": stop_reason and self.replies[0].stop,
            "usage": self._usage(),
        }

    def _usage(self) -> Json:
        """Here the input tokens do not include the cached ones."""
        reply = self.replies[0]
        return {
            "input_tokens": reply.prompt_tokens - reply.cached_tokens,
            "cache_creation_input_tokens": 0,
            "cache_read_input_tokens": reply.cached_tokens,
            "output_tokens": reply.tokens,
            "output_tokens_details": {"thinking_tokens": reply.reasoning_tokens},
        }
