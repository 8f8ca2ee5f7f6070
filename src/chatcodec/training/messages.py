"""Reads the messages of a data set's row as OpenAI's, whatever the data calls a role, a text, a thought or a call."""

from collections.abc import Container, Mapping
from typing import Any

from chatcodec.base.errors import RequestError
from chatcodec.base.records import Json
from chatcodec.request.exact import REASONING_KEYS
from chatcodec.request.typed import decode_json

_ROLES = ("user", "assistant", "system", "tool")
_CALLERS = ("function_call", "tool_call")
_THOUGHTS = ("thought", "thoughts", "think", "analysis", "reasoning_text", *REASONING_KEYS)
"""What data sets call reasoning, as a key, a role or a channel."""
_SPEAKERS = {
    **dict.fromkeys(("human", "user", "prompter"), "user"),
    **dict.fromkeys(("gpt", "assistant", "chatgpt", "bard", "bing", "bot", "ai", "model"), "assistant"),
    **dict.fromkeys((*_CALLERS, *_THOUGHTS), "assistant"),
    **dict.fromkeys(("observation", "tool", "function_response", "tool_response"), "tool"),
    **{role: role for role in ("system", "developer", "function", "ipython")},
}
"""Data sets' names for roles. Under any other name, an answer would silently go untrained."""
_WITHOUT_TEXT = frozenset({"tool_calls", "function_call", "refusal", "tools", "tool_responses", *_THOUGHTS})
_LABELS = ("role", "name", "id", "tool_call_id")


def decoded(value: Any, path: str) -> Any:
    """Data whose shape varies from row to row is often stored as JSON text."""
    if type(value) is not str:
        return value
    try:
        return decode_json(value, path)
    except RequestError:
        if value.lstrip("[ ").startswith(("{'", "array(")):
            raise RequestError(
                "is printed as Python, as `to_csv` does; save it as JSON Lines or Parquet", path
            ) from None
        raise


def read_messages(given: Any, name: str, speakers: Mapping[str, str], roles: Container[str]) -> list[Json]:
    """Changes `given`. `speakers` maps more names to roles, and `roles` are the others that the template names."""
    if type(given) is not list or not given:
        raise RequestError("must be a list of at least one message", name)
    for at, message in enumerate(given):
        if (
            type(message) is not dict
            or len(message) != 2
            or message.get("role") not in _ROLES
            or type(message.get("content")) is not str
            or speakers
        ):
            given[at] = _message(message, f"{name}[{at}]", speakers, roles)
    return given


def _message(given: Any, path: str, speakers: Mapping[str, str], roles: Container[str]) -> Json:
    message = decoded(given, path)
    if type(message) is not dict:
        raise RequestError("must be an object", path)
    key = "from" if message.get("role") is None and "from" in message else "role"
    if type(said := message.pop(key, None)) is not str:
        raise RequestError(f"has no `role` or `from` that is text, only: {', '.join(message):.200}", path)
    speaker = speakers.get(said, said).strip().lower()
    role = _SPEAKERS.get(speaker) or speakers.get(said) or (speaker if speaker in roles else None)
    if not role:
        reason = f"{said!r:.100} is no known speaker, nor a role of this template; correct it, or map it with --role"
        raise RequestError(reason, f"{path}.{key}")
    message = {"role": role} | message
    if message.get("content") is None:
        _find_text(message, path)
    if speaker in _CALLERS and not message.get("tool_calls"):
        calls = decoded(message.pop("content", None), path)
        message["tool_calls"] = calls if type(calls) is list else [calls]
    elif role == "assistant":
        _find_reasoning(message, speaker)
    for calls in ("tool_calls", "function_call"):
        if type(message.get(calls)) is str:
            message[calls] = decoded(message[calls] or "null", f"{path}.{calls}")
    return message


def _find_text(message: Json, path: str) -> None:
    """Text under a key that is not read would be trained on as an empty turn."""
    for key in ("value", "text"):
        if message.get(key) is not None:
            message["content"] = message.pop(key)
            return
    if not any(map(message.get, _WITHOUT_TEXT)):
        for key, value in message.items():
            if value and type(value) in (str, list) and key not in _LABELS:
                raise RequestError(f"has no `content` or `value`; if its text is in {key!r:.100}, rename that", path)
        if message["role"] == "user":
            raise RequestError("has no text", path)


def _find_reasoning(message: Json, speaker: str) -> None:
    if any(map(message.get, REASONING_KEYS)):
        return
    if speaker in _THOUGHTS or message.get("channel") in _THOUGHTS:
        message.pop("channel", None)
        message["reasoning_content"], message["content"] = message.get("content"), ""
    for key in ("reasoning_details", "thinking_blocks"):  # As gateways log it.
        blocks = [each for each in message[key] if type(each) is dict] if type(message.get(key)) is list else []
        if text := "".join(str(each.get("text") or each.get("thinking") or "") for each in blocks):
            message["reasoning_content"] = text
    for key in _THOUGHTS:
        if message.get(key) and key not in REASONING_KEYS:
            message["reasoning_content"] = message.pop(key)
