"""Undoes what a passage through Arrow does to a row's JSON.

Arrow gives each object all the keys that its siblings in the column have, with null for those that it lacked, and makes
a whole number a float if a sibling is one. So `{"city": "Oslo"}` comes back as `{"city": "Oslo", "days": null}`, even
in JSON Lines that was exported later. But a null argument can be meant, and only its tool's schema tells which is.
"""

from typing import Any

from chatcodec.base.records import Json, Tool
from chatcodec.parsing.schema import Schema, schema_of

_DROPPED = "null arguments that the tool's schema does not allow were removed"
_SCHEMA_KEYS = ("parameters", "input_schema", "inputSchema")


def unpad(fields: Json, is_padded: bool, notes: list[str]) -> None:
    """Change the fields of a request. Unless it `is_padded` for sure, a null on which the schema is silent stays."""
    callers, messages = [], fields["messages"]
    for at, message in enumerate(messages):
        if len(message) > 2 or type(message.get("content")) is not str:
            is_padded = is_padded or (message["role"] == "user" and message.get("tool_calls", ()) is None)
            callers.append(at)
    if len(fields) > 1:
        kept = () if is_padded else ("default", "const")
        for name in fields if is_padded else fields.keys() & {"tools", "functions"}:
            if name != "messages":
                fields[name] = _without_nulls(fields[name], kept)
    for at in callers:
        message = messages[at]
        calls = {key: message[key] for key in ("tool_calls", "function_call") if message.get(key)}
        if is_padded:
            message = _without_nulls(message | dict.fromkeys(calls), ())
        messages[at] = message | {key: _calls(value, fields, is_padded, notes) for key, value in calls.items()}


def parameters_by_name(fields: Json) -> Json:
    """The schema of each offered tool, in any of the forms that a request may give one."""
    tools, found = fields.get("tools") or fields.get("functions"), dict[str, Any]()
    for tool in tools if type(tools) is list else ():
        function = tool.get("function", tool) if type(tool) is dict else None
        if type(function) is dict and type(function.get("name")) is str:
            found[function["name"]] = next(filter(None, map(function.get, _SCHEMA_KEYS)), {})
    return found


def _without_nulls(value: Any, kept: tuple[str, ...]) -> Any:
    if type(value) is dict:
        return {key: _without_nulls(each, kept) for key, each in value.items() if each is not None or key in kept}
    return [_without_nulls(each, kept) for each in value] if type(value) is list else value


def _calls(value: Any, fields: Json, is_padded: bool, notes: list[str]) -> Any:
    """A list of calls, a call or its function. Arguments that are JSON text were never padded."""
    if type(value) is list:
        return [_calls(call, fields, is_padded, notes) for call in value]
    if type(value) is not dict:
        return value
    call = {key: each for key, each in value.items() if each is not None}
    if "function" in call:
        call["function"] = _calls(call["function"], fields, is_padded, notes)
    elif type(arguments := call.get("arguments")) is dict and _may_be_padded(arguments):
        parameters = parameters_by_name(fields).get(str(call.get("name")))
        tool = Tool(str(call.get("name")), parameters) if type(parameters) is dict else None
        call["arguments"] = _restored(arguments, schema_of(tool), is_padded, notes, is_top=tool is not None)
    return call


def _may_be_padded(value: Any) -> bool:
    if type(value) in (dict, list):
        return any(map(_may_be_padded, value.values() if type(value) is dict else value))
    return value is None or type(value) is float


def _restored(value: Any, schema: Schema, is_padded: bool, notes: list[str], is_top: bool = False) -> Any:
    if type(value) is float and value.is_integer() and "integer" in schema.types and "number" not in schema.types:
        return int(value)
    if type(value) is list:
        return [_restored(item, schema.member(at), is_padded, notes) for at, item in enumerate(value)]
    if type(value) is not dict:
        return value
    restored = {}
    for key, each in value.items():
        member = schema.member(key)
        if each is not None:
            restored[key] = _restored(each, member, is_padded, notes)
        elif _is_meant(key, member, schema, is_padded, is_top):
            restored[key] = None
        else:
            notes.append(_DROPPED)
    return restored


def _is_meant(key: str, member: Schema, schema: Schema, is_padded: bool, is_top: bool) -> bool:
    """Whether a null under this key is an argument. `is_top` says that `schema` is a tool's own."""
    if key in schema.keys:
        return "null" in member.types if member.types else key in schema.names("required") or not is_padded
    is_free_form = "null" in member.types if member.types else not (schema.keys or is_top)
    return is_free_form and not is_padded
