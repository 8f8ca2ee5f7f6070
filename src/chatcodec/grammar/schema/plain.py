"""A short way to the values of the schemas that most tools have: types, lists of words, arrays and closed objects.

It gives what the general way gives, with no shapes to expand. Equal parts are built once for a request, so they are
printed once too. At anything else, malformed keywords included, it gives None.
"""

from collections.abc import Hashable
from typing import Any

from ..notation import Layout, Value, united
from ..tree import ANYTHING, NEVER, Node, choice, literal, rule
from .arrays import in_sequence
from .document import Document
from .keywords import KEYWORDS
from .numbers import INTEGER, NUMBER
from .objects import Member, arranged

_SCALARS = {
    "string": Value(strings=ANYTHING),
    "integer": Value(numbers=INTEGER, integers=INTEGER),
    "number": Value(numbers=NUMBER, integers=INTEGER),
    "boolean": Value(words=(True, False)),
    "null": Value(words=(None,)),
}
_BESIDE_TYPE = frozenset(KEYWORDS) - {"type"}
_ENUM, _ITEMS, _ANY_OF = {"enum"}, {"items"}, {"anyOf"}
_OF_OBJECTS = {"properties", "required", "additionalProperties"}
_TEXTS = {str}


class PlainValues:
    """One for each layout of a request. `levels` is how much deeper a schema may go."""

    def __init__(self, layout: Layout) -> None:
        self.layout = layout
        self._values: dict[Hashable, Value] = {}
        """By what they are made of. This keeps them alive, so they can be told apart by their identity."""
        self._members: dict[Hashable, Node] = {}
        self._seen: dict[tuple[int, int], tuple[Any, Value | None]] = {}

    def value(self, schema: Any, levels: int, document: Document) -> Value | None:
        if type(schema) is not dict:
            return None
        kind, keywords = schema.get("type"), _BESIDE_TYPE.intersection(schema)
        if not keywords:
            return _SCALARS.get(kind) if type(kind) is str else None
        if levels < 1:
            return None
        if kind == "string" and keywords == _ENUM:
            return self._words(schema["enum"], document)
        if kind == "array" and keywords == _ITEMS:
            return self._array(self.value(schema["items"], levels - 1, document))
        key = id(schema), levels
        if key not in self._seen:
            if kind is None and keywords == _ANY_OF:
                self._seen[key] = schema, self._union(schema["anyOf"], levels, document)
            else:
                self._seen[key] = schema, self._object(schema, levels, document, self.layout)
        return self._seen[key][1]

    def arguments(self, schema: Any, levels: int, document: Document, layout: Layout) -> Node | None:
        """An object whose top level is in another layout."""
        value = self._object(schema, levels, document, layout) if type(schema) is dict and levels > 0 else None
        return None if value is None else value.object

    def _words(self, words: Any, document: Document) -> Value | None:
        if type(words) is not list or set(map(type, words)) != _TEXTS:
            return None
        key = ("enum", *words)
        if key not in self._values:
            document.budget.spend(1 + len(words) // 10, document.root.path)
            self._values[key] = Value(strings=choice(map(literal, dict.fromkeys(words))))
        return self._values[key]

    def _array(self, item: Value | None) -> Value | None:
        if item is None:
            return None
        key, layout = ("array", id(item)), self.layout
        if key not in self._values:
            items = in_sequence([], rule("item", layout.item(item)), layout.separator, 0, None)
            self._values[key] = Value(array=rule("array", layout.array(items)))
        return self._values[key]

    def _union(self, options: Any, levels: int, document: Document) -> Value | None:
        if type(options) is not list:
            return None
        document.budget.spend(len(options), document.root.path)
        values = []
        for option in options:
            if (value := self.value(option, levels - 1, document)) is None:
                return None
            values.append(value)
        key = ("anyOf", *map(id, values))
        if key not in self._values:
            self._values[key] = united(values)
        return self._values[key]

    def _object(self, schema: dict[str, Any], levels: int, document: Document, layout: Layout) -> Value | None:
        properties, required = schema.get("properties"), schema.get("required", [])
        if not (
            schema.get("type") == "object"
            and _BESIDE_TYPE.intersection(schema) <= _OF_OBJECTS
            and schema.get("additionalProperties", False) is False
            and type(properties) is dict
            and type(required) is list
            and set(map(type, [*properties, *required])) == _TEXTS
            and properties.keys() >= (needed := set(required))
        ):
            return None
        document.budget.spend(1 + len(properties), document.root.path)
        listed: list[Member] = []
        parts: list[Hashable] = [layout, frozenset(needed)]
        for name, inner in properties.items():
            if (value := self.value(inner, levels - 1, document)) is None:
                return None
            part = layout, name, id(value)
            if part not in self._members:
                self._members[part] = layout.member(name, value)
            if (node := self._members[part]) is NEVER:
                return None
            listed.append((name, name in needed, node))
            parts.append(part)
        key = tuple(parts)
        if key not in self._values:
            members = arranged(listed, NEVER, layout.separator, 0, None, layout.any_order)
            self._values[key] = Value(object=rule("object", layout.object(members)))
        return self._values[key]
