"""What a tool's JSON Schema says of the type of a value, for syntaxes that write `7` and `"7"` alike.

This only tells types apart and never refuses a value, so a schema that makes no sense counts as no schema.
"""

from functools import partial
from typing import Any

from chatcodec.base.cache import Cache
from chatcodec.base.records import Tool
from chatcodec.formats.records import type_of
from chatcodec.parsing.matching import odd_ones
from chatcodec.parsing.values import literal
from chatcodec.schema.pointers import pointed_at

_DEEPEST = 50
_KEPT_LEVELS = 2
_IMPLIED = {"properties": "object", "items": "array", "prefixItems": "array"}
_INITIALS = {'"': "string", "t": "boolean", "f": "boolean", "n": "null", "[": "array", "{": "object"}
_ALIASES = {"str": "string", "int": "integer", "float": "number", "bool": "boolean", "list": "array", "dict": "object"}


class Schema:
    """All the subschemas that may describe one value, with `$ref`, `anyOf`, `oneOf` and `allOf` followed."""

    __slots__ = ("_depth", "_members", "_nodes", "_root", "keys", "odd_keys", "types")

    def __init__(self, starts: list[Any], root: Any, depth: int = 0) -> None:
        self._root = root
        self._depth = depth
        self._nodes: list[dict[str, Any]] = []
        self._members: dict[str | int, Schema] = {}
        self.types: set[str] = set().union(*(_types(node, root, {}) for node in starts))
        """Empty if the schema does not say."""
        seen = set()
        for node in starts:
            if isinstance(node, dict) and id(node) not in seen:
                seen.add(id(node))
                self._nodes.append(node)
                if "$ref" in node:
                    starts.append(pointed_at(root, node["$ref"]))
                for keyword in ("anyOf", "oneOf", "allOf"):
                    starts += _members(node, keyword)
        self.keys = frozenset(self.names("properties"))
        self.odd_keys = odd_ones(self.keys)

    def names(self, keyword: str) -> list[str]:
        """The keys under "properties" or "required"."""
        groups = (node.get(keyword) for node in self._nodes)
        return [name for group in groups if isinstance(group, dict | list) for name in group if isinstance(name, str)]

    def member(self, key: str | int) -> Schema:
        """The schema of an object's member, or of a list's item."""
        if member := self._members.get(key):
            return member
        found = [_item(node, key) if isinstance(key, int) else _property(node, key) for node in self._nodes]
        member = Schema(found, self._root, self._depth + 1)
        if key in self.keys and self._depth < _KEPT_LEVELS:  # A model's output must not make this grow for ever.
            self._members[key] = member
        return member


_SCHEMAS: Cache[int, tuple[Tool, Schema]] = Cache(256)


def schema_of(tool: Tool | None) -> Schema:
    """Requests that repeat their tools share the records, and so share what has been worked out about them."""
    if tool is None:
        return Schema([], None)
    known = _SCHEMAS.get(id(tool)) or _SCHEMAS.put(id(tool), (tool, Schema([tool.parameters], tool.parameters)))
    return known[1]


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _members(node: Any, keyword: str) -> list[Any]:
    return _listed(node[keyword]) if keyword in node else []


def _types(node: Any, root: Any, known: dict[int, set[str]], levels: int = _DEEPEST) -> set[str]:
    """The types that every keyword of the schema allows. Empty if none of them says."""
    if not isinstance(node, dict) or not levels:
        return set()
    if id(node) not in known:
        known[id(node)] = set()  # What a cycle sees.
        inner = partial(_types, root=root, known=known, levels=levels - 1)
        stated = {_ALIASES.get(name, name) for name in _members(node, "type") if isinstance(name, str)}
        demands = [
            stated,
            set(map(type_of, _members(node, "enum"))),
            {type_of(node["const"])} if "const" in node else set(),
        ]
        demands += map(inner, [pointed_at(root, node.get("$ref")), *_members(node, "allOf")])
        demands += (set().union(*map(inner, _members(node, keyword))) for keyword in ("anyOf", "oneOf"))
        demands = [demand | {"integer"} if "number" in demand else demand for demand in demands if demand]
        types = set.intersection(*demands) or demands[0] if demands else {_IMPLIED[k] for k in _IMPLIED.keys() & node}
        known[id(node)] = types | {"null"} if types and node.get("nullable") is True else types
    return known[id(node)]


def _property(node: dict[str, Any], key: str) -> Any:
    properties, patterned = node.get("properties"), node.get("patternProperties")
    if isinstance(properties, dict) and key in properties:
        return properties[key]
    # A caller's regex is never run on a model's text: any of the patterns may be the one.
    others = list(patterned.values()) if isinstance(patterned, dict) else []
    return {"anyOf": [*others, node.get("additionalProperties")]}


def _item(node: dict[str, Any], place: int) -> Any:
    for leading in (node.get("prefixItems"), node.get("items")):
        if isinstance(leading, list) and place < len(leading):
            return leading[place]
    return node.get("items")


def typed(text: str, types: set[str], words: tuple[str, ...], nesting: int) -> str | None:
    """The JSON that a raw value stands for, or None if it is a string as written."""
    bare = text.strip()
    if types and "string" not in types:
        return literal(bare.lower() if bare.lower() in ("true", "false", "null") else bare, nesting)
    value = literal(bare, nesting)
    if value is None or value[0] == '"':
        return None
    if not types:
        return value
    kind = _INITIALS.get(value[0]) or ("integer" if value.lstrip("-").isdigit() else "number")
    if kind in ("boolean", "null") and bare != value and bare not in words:
        return None
    return value if kind in types or (kind == "integer" and "number" in types) else None
