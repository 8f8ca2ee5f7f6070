"""Reads a data set's row as the fields of a request, whichever of the common styles it is in."""

from collections.abc import Callable
from typing import Any

from chatcodec.base.errors import RequestError
from chatcodec.base.records import Json
from chatcodec.request.exact import REASONING_KEYS
from chatcodec.request.typed import decode_json

_CONVERSATIONS = ("messages", "conversations", "conversation")
_FIELDS = ("tools", "functions", "documents", "chat_template_kwargs")
COLUMNS = (*_CONVERSATIONS, "prompt", "completion", "system", *_FIELDS)
"""All that is read of a row."""

_ROLES = ("user", "assistant", "system", "tool")
_CALLERS = ("function_call", "tool_call")
_SPEAKERS = {
    "system": "system",
    **dict.fromkeys(("human", "user"), "user"),
    **dict.fromkeys(("gpt", "assistant", "chatgpt", "bard", "bing", "bot", "ai", "model", *_CALLERS), "assistant"),
    **dict.fromkeys(("observation", "tool", "function_response", "tool_response"), "tool"),
    **{role: role for role in ("developer", "function", "ipython")},
}
"""Data sets' names for roles. Under any other name, an answer would silently go untrained."""
_WITHOUT_TEXT = frozenset({"tool_calls", "function_call", "refusal", "tools", "tool_responses", *REASONING_KEYS})
_LABELS = ("role", "name", "id", "tool_call_id")


def read_row(row: Any) -> Json:
    if type(row) is not dict:
        if type(row) is not list:
            raise row if isinstance(row, RequestError) else RequestError("a row must be a JSON object")
        if row and type(row[0]) is dict and not row[0].keys().isdisjoint((*_CONVERSATIONS, "prompt")):
            raise RequestError("it is a list of rows; JSON Lines has one row on each line")
        row = {"messages": row}
    fields = {"messages": _conversation(row)}
    if len(row) > 1:
        for name in _FIELDS:
            if value := row.get(name):
                fields[name] = _decoded(value, name)
        if isinstance(tools := fields.get("tools"), list):
            fields["tools"] = [_decoded(tool, "tools") for tool in tools]
        if (system := row.get("system")) and not any(message.get("role") == "system" for message in fields["messages"]):
            fields["messages"].insert(0, {"role": "system", "content": system})
    return fields


def _decoded(value: Any, path: str) -> Any:
    """Data whose shape varies from row to row is often stored as JSON text."""
    return decode_json(value, path) if type(value) is str else value


def _conversation(row: Json) -> list[Json]:
    for name in _CONVERSATIONS:
        if row.get(name) is not None:
            return _messages(_decoded(row[name], name), name)
    if row.get("prompt") is None or row.get("completion") is None:
        raise RequestError("the row has no `messages`, `conversations`, or `prompt` and `completion`")
    prompt, completion = (
        [{"role": role, "content": row[name]}] if type(row[name]) is str else _messages(row[name], name)
        for name, role in (("prompt", "user"), ("completion", "assistant"))
    )
    return [message | {"weight": 0} for message in prompt] + completion


def _messages(given: Any, name: str) -> list[Json]:
    if type(given) is not list:
        raise RequestError("must be a list of messages", name)
    for at, message in enumerate(given):
        if (
            type(message) is not dict
            or len(message) != 2
            or message.get("role") not in _ROLES
            or "content" not in message
        ):
            given[at] = _message(message, f"{name}[{at}]")
    return given


def _message(given: Any, path: str) -> Json:
    message = _decoded(given, path)
    if type(message) is not dict:
        raise RequestError("must be an object", path)
    if message.get("role") is None and "from" in message:
        message["role"] = message.pop("from")
        if str(message["role"]).strip().lower() not in _SPEAKERS:
            reason = f"{message['role']!r:.100} is no known speaker; use `human`, `gpt`, `system` or `tool`"
            raise RequestError(reason, f"{path}.from")
    if message.get("content") is None:
        _find_text(message, path)
    if type(role := message.get("role")) is str:
        message["role"] = _SPEAKERS.get(speaker := role.strip().lower(), role)
        if speaker in _CALLERS and "tool_calls" not in message:
            calls = _decoded(message.pop("content", None), path)
            message["tool_calls"] = calls if type(calls) is list else [calls]
    if type(message.get("tool_calls")) is str:
        message["tool_calls"] = decode_json(message["tool_calls"] or "null", f"{path}.tool_calls")
    return message


def _find_text(message: Json, path: str) -> None:
    """Text under a key that is not read would be trained on as an empty turn."""
    for key in ("value", "text"):
        if message.get(key) is not None:
            message["content"] = message.pop(key)
            return
    if "content" not in message and _WITHOUT_TEXT.isdisjoint(message):
        for key, value in message.items():
            if value and type(value) in (str, list) and key not in _LABELS:
                raise RequestError(f"has no `content` or `value`; if its text is in {key!r:.100}, rename that", path)


def unpad(row: Any) -> Any:
    """A JSON row without the nulls that it got by passing through Arrow, which gives each object its siblings' keys.

    A null can also be meant: an argument, or a schema's `default`. Those stay unless the row is plainly padded.
    """
    if type(row) is not dict:
        return row
    messages = next((row[name] for name in (*_CONVERSATIONS, "prompt") if type(row.get(name)) is list), ())
    if any(type(m) is dict and m.get("role") == "user" and m.get("tool_calls", ()) is None for m in messages):
        return _without_nulls(row, ())
    return row | {name: _without_nulls(row[name], ("default", "const")) for name in _FIELDS[:3] if name in row}


def _without_nulls(value: Any, kept: tuple[str, ...]) -> Any:
    if type(value) is dict:
        return {key: _without_nulls(each, kept) for key, each in value.items() if each is not None or key in kept}
    return [_without_nulls(each, kept) for each in value] if type(value) is list else value


def arrow_rows(batch: Any) -> list[Json | RequestError]:
    """The rows of an Arrow table or record batch, as the JSON that they were made from, or why one cannot be read."""
    found = {name: column for name, column in zip(batch.schema.names, batch.columns, strict=True) if name in COLUMNS}
    if not found:
        return [{}] * len(batch)
    try:
        columns = [map(_restorer(column.type), column.to_pylist()) for column in found.values()]
        return [dict(zip(found, values, strict=True)) for values in zip(*columns, strict=True)]
    except (ValueError, OverflowError) as error:  # Text that is not UTF-8, or a date out of range.
        if len(batch) == 1:
            return [RequestError(f"it cannot be read ({error})")]
        return [row for at in range(len(batch)) for row in arrow_rows(batch.slice(at, 1))]


def _same(value: Any) -> Any:
    return value


def _restorer(kind: Any) -> Callable[[Any], Any]:
    """What undoes Arrow's storage of a value of this type: padded structs, maps as pairs, JSON and text as bytes."""
    from pyarrow import types

    if getattr(kind, "extension_name", "") == "arrow.json":
        return _json_or_text
    if types.is_binary(kind) or types.is_large_binary(kind):
        return _text_of
    if types.is_struct(kind):
        members = {field.name: _restorer(field.type) for field in kind}
        return lambda value: value and {key: members[key](each) for key, each in value.items() if each is not None}
    if types.is_map(kind):
        member = _restorer(kind.item_type)
        return lambda pairs: None if pairs is None else {key: member(each) for key, each in pairs}
    if hasattr(kind, "value_field") and (item := _restorer(kind.value_type)) is not _same:  # Any kind of list.
        return lambda values: values and list(map(item, values))
    return _same


def _text_of(data: bytes | None) -> str | None:
    """Some writers store text as bytes. What is not UTF-8 is refused only if it reaches the prompt."""
    return None if data is None else data.decode(errors="surrogateescape")


def _json_or_text(text: str | None) -> Any:
    """What is not JSON is left for the row's own checks, which can say where it is."""
    try:
        return text and decode_json(text, "")
    except RequestError:
        return text
