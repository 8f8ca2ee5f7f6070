"""A typed Python function with a Google-style docstring, as a tool. The schema is the one that transformers makes."""

import inspect
import json
import re
import textwrap
import types
import typing
from collections.abc import Callable, Mapping, Sequence
from enum import Enum
from typing import Any

import msgspec

from chatcodec.base.errors import RequestError

_TYPES: dict[Any, str] = {
    bool: "boolean",
    int: "integer",
    float: "number",
    str: "string",
    type(None): "null",
    list: "array",
    tuple: "array",
    dict: "object",
}
_SECTION = re.compile(r"^[ \t]*(Args|Returns|Raises):", re.MULTILINE)
_NEXT_SECTION = re.compile(r"\n[A-Z][\w ]*:[ \t]*\n")
_ARGUMENT = re.compile(r"^(\w+)[ \t]*(?:\([^()\n]*\))?:", re.MULTILINE)
_CHOICES = re.compile(r"\(choices:(.*)\)$", re.IGNORECASE)


def describe_function(function: Callable[..., Any]) -> dict[str, Any]:
    name = getattr(function, "__name__", "")
    try:
        return {"type": "function", "function": {"name": name, **_describe(function)}}
    except (TypeError, NameError, ValueError, SyntaxError, AttributeError) as error:  # Hints can be code to evaluate.
        raise RequestError(f"cannot describe the function {name}: {error}", "tools") from None


def _sections(pattern: re.Pattern[str], text: str) -> tuple[str, dict[str, str]]:
    head, *rest = pattern.split(text)
    return head.strip(), dict(zip(rest[::2], rest[1::2], strict=True))


def _describe(function: Callable[..., Any]) -> dict[str, Any]:
    summary, sections = _sections(_SECTION, inspect.getdoc(function) or "")
    notes = _sections(_ARGUMENT, textwrap.dedent(_NEXT_SECTION.split(sections.get("Args", ""))[0]))[1]
    hints = typing.get_type_hints(function)
    definitions: dict[str, Any] = {}
    properties, required = {}, []
    for place, (name, parameter) in enumerate(inspect.signature(function).parameters.items()):
        if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            continue
        if name not in hints:
            if place == 0 and name in ("self", "cls"):
                continue
            raise TypeError(f"its parameter {name} has no type hint")
        properties[name] = _schema(hints[name], definitions) | _note(notes.get(name))
        if parameter.default is parameter.empty:
            required.append(name)
    parameters = {"type": "object", "properties": properties, "required": required, "$defs": definitions}
    described = {"description": summary, "parameters": {k: v for k, v in parameters.items() if v or k == "properties"}}
    if "return" in hints and _is_builtin(hints["return"]):
        returns = {"description": sections["Returns"].strip()} if "Returns" in sections else {}
        described["return"] = _schema(hints["return"], {}) | returns
    return described


def _is_builtin(hint: Any) -> bool:
    """transformers leaves out a return type that is not made of these."""
    origin = typing.get_origin(hint) or hint
    if origin is Any or origin is typing.Literal:
        return True
    is_known = origin in (*_TYPES, typing.Union, types.UnionType)
    return is_known and all(_is_builtin(each) for each in typing.get_args(hint) if each is not Ellipsis)


def _note(text: str | None) -> dict[str, Any]:
    if text is None:
        return {}
    text = re.sub(r"\s*\n\s*", " ", text.strip())
    if choices := _CHOICES.search(text):
        listed = [choice.strip() if isinstance(choice, str) else choice for choice in json.loads(choices[1])]
        return {"enum": listed, "description": text[: choices.start()].strip()}
    return {"description": text}


def _schema(hint: Any, definitions: dict[str, Any]) -> dict[str, Any]:
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if hint is Any:
        return {}
    if origin is typing.Literal or (isinstance(hint, type) and issubclass(hint, Enum)):
        values = list(arguments) or [member.value for member in hint]
        names = list(dict.fromkeys(_schema(type(value), definitions)["type"] for value in values))
        return {"type": names[0] if len(names) == 1 else names, "enum": values}
    if not arguments and (origin or hint) in _TYPES:
        return {"type": _TYPES[origin or hint]}
    members = [_schema(argument, definitions) for argument in arguments if argument is not Ellipsis]
    if origin in (typing.Union, types.UnionType):
        union = _union([member for member in members if member != {"type": "null"}])
        return union | {"nullable": True} if type(None) in arguments else union
    if origin is tuple and Ellipsis not in arguments:
        return {"type": "array", "prefixItems": members}
    if origin in (list, tuple, set, Sequence):
        return {"type": "array", "items": members[0]}
    if origin in (dict, Mapping):
        return {"type": "object", "additionalProperties": members[1]}
    try:
        schema: dict[str, Any] = (
            hint.model_json_schema() if hasattr(hint, "model_json_schema") else msgspec.json.schema(hint)
        )
    except TypeError, RuntimeError:  # pydantic's errors are one or the other, by version.
        raise TypeError(f"{inspect.formatannotation(hint)} has no JSON Schema") from None
    definitions |= schema.pop("$defs", {})
    return schema


def _union(members: list[dict[str, Any]]) -> dict[str, Any]:
    if len(members) == 1:
        return members[0]
    if all(list(member) == ["type"] and isinstance(member["type"], str) for member in members):
        names = sorted({member["type"] for member in members})
        return {"type": names[0] if len(names) == 1 else names}
    return {"anyOf": members}
