"""A call's arguments against its tool's schema: confirming a repair, and finding arguments that were put elsewhere."""

import json
import re
from collections.abc import Mapping, Sequence
from typing import Any

from chatcodec.base.records import Tool
from chatcodec.parsing.cursor import EAGER, Broken, Cursor, Reading, Refused
from chatcodec.parsing.matching import REACH, SPACE
from chatcodec.parsing.schema import schema_of
from chatcodec.parsing.values import ValueReader, literal, quoted
from chatcodec.parsing.writers import Draft
from chatcodec.schema import type_of

# Only types matter here, and Python refuses very long integers.
_decode = json.JSONDecoder(parse_int=lambda _: 0, parse_float=lambda text: 0 if float(text).is_integer() else 0.5)
_FIRST_KEY = re.compile(r'\{\s*+("(?:[^"\\]++|\\.)*+")').match
_KEY_SO_FAR = re.compile(rf"""\{{{SPACE}["']?([^"':}}]{{0,{REACH}}})""").match


def first_key(arguments: str) -> str | None:
    """Of a valid JSON object."""
    found = _FIRST_KEY(arguments)
    return None if not found else json.loads(found[1]) if "\\" in found[1] else found[1][1:-1]


def read_object(cursor: Cursor, values: ValueReader, draft: Draft, tool: Tool | None) -> Reading[None]:
    """The arguments whose brace is at the cursor. They are sent as they come, unless they may be a wrapper."""
    while draft.index is not None and (key := _KEY_SO_FAR(cursor.text, cursor.at)):
        if key.end() < len(cursor.text) or cursor.final:
            if key[1] and expects(tool, key[1]):
                draft.go_live()
            break
        yield EAGER
    yield from values.container(draft)


def is_open(tool: Tool) -> bool:
    """Whether the tool takes keys that it does not name."""
    if tool.parameters.get("additionalProperties") not in (None, False) or "patternProperties" in tool.parameters:
        return True
    return "properties" not in tool.parameters and not schema_of(tool).keys


def expects(tool: Tool | None, key: str) -> bool:
    """Whether a call may well have this key."""
    if tool is None or (type(named := tool.parameters.get("properties")) is dict and key in named):
        return True
    return key in schema_of(tool).keys or is_open(tool)


def confirm(tool: Tool | None, arguments: str, repairs: Sequence[str]) -> None:
    """A repaired call stands only if its tool is offered, its keys are declared, and its values fit their types."""
    doubt = "its tool is not offered" if tool is None else _misfit(tool, _decode.decode(arguments))
    if doubt:
        raise Refused(f"the call is malformed ({'; '.join(repairs)}), and {doubt}")


def lacks_required(tool: Tool | None, arguments: str) -> bool:
    return not _decode.decode(arguments).keys() >= set(schema_of(tool).names("required"))


def _misfit(tool: Tool, arguments: Mapping[str, Any]) -> str:
    schema = schema_of(tool)
    if not arguments and schema.names("required"):
        return "it has no arguments"
    for key, value in arguments.items():
        if not expects(tool, key):
            return f"its key {key[:80]!r} is not declared"
        types, kind = schema.member(key).types, type_of(value)
        if types and kind not in types and not (kind == "integer" and "number" in types):
            return f"the value of {key[:80]!r} is not of its type"
    return ""


def as_object(value: str, nesting: int) -> str | None:
    """The object that this JSON is, or that it holds as a string."""
    found = literal(json.loads(value), nesting) if value[0] == '"' else value
    return found if found and found[0] == "{" else None


def holds_arguments(tool: Tool | None, value: str | None) -> bool:
    """Whether this is an object with a key that the tool declares."""
    return bool(value) and not schema_of(tool).keys.isdisjoint(_decode.decode(value or ""))


def unwrapped(tool: Tool, arguments: str, nesting: int) -> str | None:
    """The arguments inside `{"input": {...}}`, where the only key is one that the tool does not declare."""
    if len(_decode.decode(arguments)) != 1:
        return None
    _, end = _decode.raw_decode(arguments, arguments.index('"'))
    start = len(arguments) - len(arguments[end:].lstrip(": \t\r\n"))
    inner = as_object(arguments[start : _decode.raw_decode(arguments, start)[1]], nesting)
    return inner if holds_arguments(tool, inner) else None


def hides_arguments(tool: Tool, arguments: str) -> bool:
    """Whether no key is declared, although one is but for its quotes, or holds an object with one that is."""
    keys, members = schema_of(tool).keys, _decode.decode(arguments)
    inner = (key for value in members.values() if isinstance(value, dict) for key in value)
    return keys.isdisjoint(members) and not keys.isdisjoint([*inner, *(key.strip("\"'") for key in members)])


def merged(arguments: str, members: Mapping[str, str]) -> str:
    """The object with these members, whose values are JSON, after its own."""
    own = _decode.decode(arguments)
    if not own.keys().isdisjoint(members):
        raise Broken("the call has an argument twice")
    added = ", ".join(f"{quoted(key)}: {value}" for key, value in members.items())
    return f"{arguments[:-1]}, {added}}}" if own else f"{{{added}}}"
