"""The input items of a Responses request: finding those that it refers to, and turning them into messages.

A stored response has three records: itself under its id, and the JSON lists of its whole input and of its output under
`ID:input` and `ID:output`. So one response is enough to go on from, whatever has happened to those before it. An
item's id holds its response's, and needs no record of its own.
"""

import re
from collections.abc import Mapping
from typing import Any

import msgspec

from chatcodec.base.errors import RequestError
from chatcodec.base.records import Json
from chatcodec.engines import ApiError
from chatcodec.protocols.content import Transcript, content_of, image_part, text_part, unseal
from chatcodec.protocols.request import get, objects
from chatcodec.protocols.tools import Toolbox, custom_arguments, flat_name

_RESPONSE_ID = re.compile(r"resp_[0-9a-f]{32}").fullmatch
_ITEM_ID = re.compile(r"[a-z]{2,3}_([0-9a-f]{32})_[0-9]+").fullmatch

type Items = list[tuple[Json, str]]
"""Each item, with its path in the request."""


def record_keys(response_id: str) -> list[str]:
    """The keys of a response, of its input and of its output. An id that is not one of ours has none."""
    return [response_id, f"{response_id}:input", f"{response_id}:output"] if _RESPONSE_ID(response_id) else []


def item_id(prefix: str, response_id: str, index: int) -> str:
    return f"{prefix}_{response_id.removeprefix('resp_')}_{index}"


def not_stored(id: str, param: str | None = None) -> ApiError:
    message = f"{id!r:.80} is not stored here: it has expired, was deleted, or was made with `store: false`"
    code = "previous_response_not_found" if param == "previous_response_id" else "not_found"
    return ApiError(404, message, param=param, code=code)


def stored_keys(body: Json) -> list[str]:
    """The records that a request refers to. Fetch them, and give `read` those that exist."""
    keys = record_keys(get(body, "previous_response_id", str, default=""))[1:]
    for item, path in _given(body):
        if _is_reference(item):
            keys.append(_output_key(get(item, "id", str, path)))
    return list(filter(None, dict.fromkeys(keys)))


def resolve(body: Json, stored: Mapping[str, bytes]) -> Items:
    """The whole history. A part that is missing is an error, never a shorter history."""
    items: Items = []
    if previous := get(body, "previous_response_id", str, default=""):
        keys = record_keys(previous)[1:]
        if not keys or not all(key in stored for key in keys):
            raise not_stored(previous, "previous_response_id")
        items += [(item, "previous_response_id") for key in keys for item in msgspec.json.decode(stored[key])]
    outputs: dict[str, dict[str, Json]] = {}
    seen = set()
    for item, path in _given(body):
        if _is_reference(item):
            id = get(item, "id", str, path)
            if id in seen:  # Else a small request could stand for gigabytes.
                raise RequestError("refers to an item for the second time", path)
            seen.add(id)
            key = _output_key(id)
            if key not in outputs:
                outputs[key] = {each["id"]: each for each in msgspec.json.decode(stored.get(key, b"[]"))}
            if id not in outputs[key]:
                raise not_stored(id, path)
            item = outputs[key][id]
        items.append((item, path))
    return items


def _given(body: Json) -> Items:
    given = body.get("input")
    if type(given) is str:
        return [({"role": "user", "content": given}, "input")]
    return list(objects([] if given is None else given, "input"))


def _is_reference(item: Json) -> bool:
    return (item.get("type") or ("role" not in item and "item_reference")) == "item_reference"


def _output_key(id: str) -> str:
    """The key of the output that holds this item, or "" for an id that is not one of ours."""
    return record_keys(f"resp_{found[1]}")[2] if (found := _ITEM_ID(id)) else ""


def messages_of(instructions: str, items: Items, toolbox: Toolbox) -> list[Json]:
    """The items as Chat Completions messages. Tools that an item adds go into `toolbox`."""
    transcript = Transcript()
    if instructions:
        transcript.add("system", instructions)
    for item, path in items:
        match kind := item.get("type") or "message":
            case "message" if item.get("role") == "assistant":
                if transcript.has_only_text:
                    transcript.end_turn()
                transcript.text(_text(item.get("content"), f"{path}.content"))
            case "message":
                transcript.add(get(item, "role", str, path), _content(item.get("content"), f"{path}.content"))
            case "reasoning":
                if transcript.has_only_text:
                    transcript.end_turn()
                transcript.reasoning(
                    _text(item.get("content") or "", f"{path}.content")
                    or unseal(get(item, "encrypted_content", str, path, ""), f"{path}.encrypted_content")
                    or _text(item.get("summary") or "", f"{path}.summary")
                )
            case "function_call" | "custom_tool_call":
                name = flat_name(get(item, "name", str, path), get(item, "namespace", str, path, ""))
                text = get(item, "arguments" if kind == "function_call" else "input", str, path)
                arguments = text if kind == "function_call" else custom_arguments(text)
                transcript.call(get(item, "call_id", str, path), name, arguments)
            case "function_call_output" | "custom_tool_call_output":
                content = _content(item.get("output"), f"{path}.output")
                transcript.add("tool", content, tool_call_id=get(item, "call_id", str, path))
            case "additional_tools":
                toolbox.add_flat(item.get("tools"), f"{path}.tools")
            case _:
                raise RequestError(f"this server cannot show a model an item of type {kind!r:.80}", f"{path}.type")
    return transcript.messages()


def _text(given: Any, path: str) -> str:
    return given if type(given) is str else "".join([_part_text(part, place) for part, place in objects(given, path)])


def _part_text(part: Json, path: str) -> str:
    if part.get("type") in (None, "text", "input_text", "output_text", "reasoning_text", "summary_text"):
        return get(part, "text", str, path)
    if part["type"] == "refusal":
        return get(part, "refusal", str, path)
    raise RequestError("this server takes text only, and images from users and tools", path)


def _content(given: Any, path: str) -> str | list[Json]:
    if type(given) is str:
        return given
    return content_of(
        [
            image_part(part.get("image_url"), f"{place}.image_url")
            if part.get("type") == "input_image"
            else text_part(_part_text(part, place))
            for part, place in objects(given, path)
        ]
    )
