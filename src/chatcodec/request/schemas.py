"""Simplifies tool schemas for templates that walk them by hand and choke on, or hide, what they do not expect.

This changes only what the model is shown. The parser and the grammar get the caller's own schemas.
"""

from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from typing import Any, NamedTuple

from chatcodec.base.cache import size_of
from chatcodec.base.errors import LimitError, RequestError
from chatcodec.base.limits import Limits
from chatcodec.base.records import Json
from chatcodec.jinja.tojson import to_json
from chatcodec.request.dialect import Notes
from chatcodec.request.typed import plain
from chatcodec.schema import Budget, Document, children, kinds_named

_DEFINITIONS = ("$defs", "definitions")
_UNIONS = ("anyOf", "oneOf", "allOf")
_SHOWN = ("properties", "items", "prefixItems", "additionalProperties", *_DEFINITIONS, *_UNIONS)
"""The keywords whose subschemas a template may walk."""


def _subschemas(function: Json) -> Iterator[Json]:
    """The schemas below `parameters`. What the caller puts into one is visited too."""
    stack = [function.get("parameters", {})]
    while stack:
        for holder, key in list(children(schema := stack.pop(), _SHOWN)):
            if isinstance(holder[key], bool) and (holder is not schema or key == "items"):
                holder[key] = {}
            if isinstance(holder[key], dict):
                yield holder[key]
                stack.append(holder[key])


def _drop_nulls(function: Json, _budget: Budget) -> None:
    for schema in chain([function.get("parameters", {})], _subschemas(function)):
        for keyword in [key for key, value in schema.items() if value is None and key not in ("const", "default")]:
            del schema[keyword]


def _inline_references(function: Json, budget: Budget) -> None:
    root, path = function.get("parameters", {}), f"the $refs of the tool {function['name'][:80]!r}"
    document = Document(plain(root), "", budget.limits)
    base = document.base_address()
    stack: list[tuple[Json, tuple[str, ...]]] = [(root, ("#",))]
    for keyword in _DEFINITIONS:
        root.pop(keyword, None)
    while stack:
        schema, within = stack.pop()
        while isinstance(reference := schema.pop("$ref", None), str):
            try:
                target = (document.resolve(reference, base) or [None])[0]
            except RequestError:  # The grammar reports it, with its path.
                target = None
            if reference in within or not isinstance(target, dict):  # A cycle is shown once, and then by name.
                target = {"type": "object", "description": f"A {reference.rpartition('/')[2].strip('#') or 'repeat'}."}
            added = plain({key: v for key, v in target.items() if key not in schema and key not in _DEFINITIONS})
            budget.spend(len(target) + len(reference) // 200 + size_of(added) // 200, path)
            schema |= added
            within += (reference,)
            if len(within) > budget.limits.nesting:
                raise LimitError(f"{path} lead to one another past Limits.nesting")
        stack += ((holder[key], within) for holder, key in children(schema, _SHOWN) if isinstance(holder[key], dict))


def _is(schema: Json, kind: str) -> bool:
    return kinds_named(schema.get("type")) == {kind}


def _describe(schema: Json, words: str) -> None:
    schema["description"] = f"{schema.get('description') or ''} {words}".strip()


def _single_types(function: Json, _budget: Budget) -> None:
    for schema in _subschemas(function):
        if isinstance(types := schema.get("type"), list):
            first, *others = sorted(map(str, types or ["string"]), key=lambda name: kinds_named(name) == {"null"})
            schema["type"] = first
            if others:
                _describe(schema, f"(or {' or '.join(others)})")


def _first_alternatives(function: Json, _budget: Budget) -> None:
    for schema in _subschemas(function):
        for keyword in _UNIONS:
            members = schema.get(keyword)
            if isinstance(members, list) and members and all(isinstance(member, dict) for member in members):
                first, *others = sorted(schema.pop(keyword), key=lambda member: _is(member, "null"))
                schema.update({key: value for key, value in first.items() if key not in schema})
                shown = [other["type"] if list(other) == ["type"] else to_json(other) for other in others]
                if shown:
                    _describe(schema, " ".join(f"({'and' if keyword == 'allOf' else 'or'} {each})" for each in shown))


def _gather_parameters(function: Json, _budget: Budget) -> None:
    """Parameters that are declared only in the members of a union at the top."""
    root = function.get("parameters", {})
    members = [(word, each) for word in _UNIONS if isinstance(root.get(word), list) for each in root[word]]
    required: list[Any] = []
    for keyword, member in members:
        if isinstance(member, dict) and isinstance(found := member.get("properties"), dict):
            root.setdefault("type", "object")
            if isinstance(known := root.setdefault("properties", {}), dict):
                known |= {name: plain(schema) for name, schema in found.items() if name not in known}
            if keyword == "allOf" and isinstance(member.get("required"), list):
                required += member["required"]
    if required:
        names = [*(root["required"] if isinstance(root.get("required"), list) else ()), *required]
        root["required"] = list({repr(name): name for name in names}.values())


def _defaults_as_text(function: Json, _budget: Budget) -> None:
    for schema in _subschemas(function):
        if ("enum" in schema or "oneOf" in schema) and not isinstance(schema.get("default", ""), str):
            schema["default"] = to_json(schema["default"])


def _describe_keyword_names(function: Json, _budget: Budget) -> None:
    """Gemma 4 takes a parameter named `type` for the keyword, and skips it."""
    owners = [(function, function.get("parameters", {})), *((each, each) for each in _subschemas(function))]
    for described, schema in owners:
        properties = schema.get("properties")
        for name in properties if isinstance(properties, dict) else ():
            if name in ("description", "nullable", "properties", "required", "type"):
                _describe(described, f"(also takes {name}: {to_json(schema['properties'][name])})")


def _add_types(function: Json, _budget: Budget) -> None:
    for schema in _subschemas(function):
        schema.setdefault("type", "object" if "properties" in schema else "array" if "items" in schema else "any")


def _add_members(function: Json, _budget: Budget) -> None:
    for schema in _subschemas(function):
        if _is(schema, "array"):
            schema.setdefault("items", {"type": "any"})
        elif _is(schema, "object"):
            schema.setdefault("properties", {})


def _add_value_types(function: Json, _budget: Budget) -> None:
    for schema in _subschemas(function):
        if _is(schema, "object") and not isinstance(schema.get("additionalProperties"), dict):
            schema["additionalProperties"] = {"type": "any"}


def _add_parameters(function: Json, _budget: Budget) -> None:
    parameters = function.setdefault("parameters", {})
    for key, empty in (("type", "object"), ("properties", {}), ("required", [])):
        parameters.setdefault(key, empty)


def _add_descriptions(function: Json, _budget: Budget) -> None:
    for described in (function, *_subschemas(function)):
        described.setdefault("description", "")


class Repair(NamedTuple):
    note: str
    change: Callable[[Json, Budget], None]


REPAIRS = {
    "nulls": Repair("null keywords in tool schemas were removed", _drop_nulls),
    "references": Repair("$refs in tool schemas were written out", _inline_references),
    "top_union": Repair("the parameters in a union at the top of a tool's schema were gathered", _gather_parameters),
    "unions": Repair("anyOf, oneOf and allOf in tool schemas were simplified", _first_alternatives),
    "type_lists": Repair("type lists in tool schemas were simplified", _single_types),
    "defaults": Repair("defaults of choices in tool schemas were written as text", _defaults_as_text),
    "keyword_names": Repair("parameters named as schema keywords were put in descriptions", _describe_keyword_names),
    "types": Repair("parameters with no type were given one", _add_types),
    "members": Repair("arrays and objects in tool schemas were given empty members", _add_members),
    "value_types": Repair("objects in tool schemas were given a type of value", _add_value_types),
    "parameters": Repair("missing parameters were filled in as empty", _add_parameters),
    "descriptions": Repair("missing descriptions were filled in as empty", _add_descriptions),
}
"""In the order in which they are made. `learning` finds out which ones a template needs."""


def repair(tools: list[Json], repairs: Iterable[Repair], limits: Limits, notes: Notes) -> list[Json]:
    budget = Budget(limits)
    for each in repairs:
        changed: list[Json] = plain(tools)
        for one in changed:
            each.change(one["function"], budget)
        if changed != tools:
            notes.add(each.note)
        tools = changed
    return tools
