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


class PaddedArguments(dict[str, Any]):
    """A call's arguments that are known to have come through Arrow, with their nulls."""


def unpad(row: Json) -> Json:
    """A row of JSON without its padding, but for that of arguments. A schema's `default` stays unless it is padded."""
    for value in row.values():
        for message in value if type(value) is list else ():
            if type(message) is dict and message.get("tool_calls", ()) is None and message.get("role") == "user":
                return {name: _without_nulls(each, ()) for name, each in row.items()}
    if "tools" not in row and "functions" not in row:
        return row
    return row | {name: _without_nulls(row.get(name), ("default", "const")) for name in ("tools", "functions")}


def restore_arguments(fields: Json, notes: list[str]) -> None:
    """Remove the nulls that are no arguments from a request's calls. Arguments that are JSON text were never padded."""
    for message in fields["messages"]:
        if "tool_calls" not in message and "function_call" not in message:
            continue
        calls = message.get("tool_calls")
        for call in (*(calls if type(calls) is list else ()), message.get("function_call")):
            function = call.get("function") or call if type(call) is dict else None
            if type(function) is not dict or not isinstance(arguments := function.get("arguments"), dict):
                continue
            if (is_padded := type(arguments) is PaddedArguments) or _may_be_padded(arguments):
                name = str(function.get("name"))
                parameters = parameters_by_name(fields).get(name)
                tool = Tool(name, parameters) if type(parameters) is dict else None
                function["arguments"] = _restored(arguments, schema_of(tool), is_padded, notes, tool is not None)


def parameters_by_name(fields: Json) -> Json:
    """The schema of each offered tool, in any of the forms that a request may give one."""
    tools, found = fields.get("tools") or fields.get("functions"), dict[str, Any]()
    for tool in tools if type(tools) is list else ():
        function = tool.get("function", tool) if type(tool) is dict else None
        if type(function) is dict and type(function.get("name")) is str:
            found[function["name"]] = next(filter(None, map(function.get, _SCHEMA_KEYS)), {})
    return found


def _without_nulls(value: Any, kept: tuple[str, ...]) -> Any:
    if type(value) is not dict:
        return [_without_nulls(each, kept) for each in value] if type(value) is list else value
    bare = {key: _without_nulls(each, kept) for key, each in value.items() if each is not None or key in kept}
    if type(value.get("name")) is str and type(value.get("arguments")) is dict:
        bare["arguments"] = PaddedArguments(value["arguments"])
    return bare


def _may_be_padded(value: Any) -> bool:
    if isinstance(value, dict | list):
        return any(map(_may_be_padded, value.values() if isinstance(value, dict) else value))
    return value is None or type(value) is float


def _restored(value: Any, schema: Schema, is_padded: bool, notes: list[str], is_top: bool = False) -> Any:
    if type(value) is float and value.is_integer() and "integer" in schema.types and "number" not in schema.types:
        return int(value)
    if type(value) is list:
        return [_restored(item, schema.member(at), is_padded, notes) for at, item in enumerate(value)]
    if not isinstance(value, dict):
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
