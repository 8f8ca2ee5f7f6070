"""Reads a data set's row as the fields of a request, whichever of the common styles it is in."""

from collections.abc import Callable
from typing import Any

from chatcodec.errors import RequestError
from chatcodec.request.typed import Json, decode_json

_CONVERSATIONS = ("messages", "conversations", "conversation")
_FIELDS = ("tools", "functions", "documents", "chat_template_kwargs")
COLUMNS = (*_CONVERSATIONS, "prompt", "completion", "system", *_FIELDS)
"""All that is read of a row."""

_ROLES = ("user", "assistant", "system", "tool")
_SPEAKERS = {
    "system": "system",
    **dict.fromkeys(("human", "user"), "user"),
    **dict.fromkeys(("gpt", "assistant", "chatgpt", "bard", "bing", "model", "function_call"), "assistant"),
    **dict.fromkeys(("observation", "tool", "function_response"), "tool"),
}
"""Data sets' names for roles. Under any other name, an answer would silently go untrained."""


def read_row(row: Any) -> Json:
    if type(row) is not dict:
        if type(row) is not list:
            raise RequestError("a row must be a JSON object")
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
        if type(message) is not dict or len(message) != 2 or message.get("role") not in _ROLES:
            given[at] = _message(message, f"{name}[{at}]")
    return given


def _message(given: Any, path: str) -> Json:
    message = _decoded(given, path)
    if type(message) is not dict:
        raise RequestError("must be an object", path)
    if message.get("role") is None and "from" in message:
        message |= {"role": message.pop("from"), "content": message.pop("value", None)}
    if type(speaker := message.get("role")) is str:
        message["role"] = _SPEAKERS.get(speaker.strip().lower(), speaker)
        if speaker == "function_call":
            calls = _decoded(message.pop("content", None), path)
            message["tool_calls"] = calls if type(calls) is list else [calls]
    if type(message.get("tool_calls")) is str:
        message["tool_calls"] = decode_json(message["tool_calls"] or "null", f"{path}.tool_calls")
    return message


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


def arrow_rows(batch: Any) -> list[Json]:
    """The rows of an Arrow table or record batch, as the JSON that they were made from."""
    names = [name for name in batch.schema.names if name in COLUMNS]
    columns = [map(_restorer(batch.schema.field(name).type), batch.column(name).to_pylist()) for name in names]
    if not columns:
        return [{}] * len(batch)
    return [dict(zip(names, values, strict=True)) for values in zip(*columns, strict=True)]


def _same(value: Any) -> Any:
    return value


def _restorer(kind: Any) -> Callable[[Any], Any]:
    """What undoes Arrow's storage of a value of this type: padded structs, maps as pairs, and JSON as text."""
    from pyarrow import types

    if getattr(kind, "extension_name", "") == "arrow.json":
        return _json_or_text
    if types.is_struct(kind):
        members = {field.name: _restorer(field.type) for field in kind}
        return lambda value: value and {key: members[key](each) for key, each in value.items() if each is not None}
    if types.is_map(kind):
        member = _restorer(kind.item_type)
        return lambda pairs: None if pairs is None else {key: member(each) for key, each in pairs}
    if (types.is_list(kind) or types.is_large_list(kind)) and (item := _restorer(kind.value_type)) is not _same:
        return lambda values: values and list(map(item, values))
    return _same


def _json_or_text(text: str | None) -> Any:
    """What is not JSON is left for the row's own checks, which can say where it is."""
    try:
        return text and decode_json(text, "")
    except RequestError:
        return text
