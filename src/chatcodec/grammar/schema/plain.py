"""A short way to the values of the schemas that most tools have: types, words, arrays, closed objects, and unions
and definitions of these.

It gives what the general way gives, with no shapes to expand. Equal parts are built once for a request, so they are
printed once too. At anything else, malformed keywords included, it gives None.
"""

import re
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
_REF, _ITEMS, _ANY_OF = {"$ref"}, {"items"}, {"anyOf"}
_OF_WORDS = ({"enum"}, {"const"})
_NOT_OF_OBJECTS = _BESIDE_TYPE - {"properties", "required", "additionalProperties"}
_TEXTS = {str}
_DEFINITION = re.compile(r"#/(\$defs|definitions)/([^/%~]+)")


class PlainValues:
    """One for each layout of a request. `levels` is how much deeper a schema may go."""

    def __init__(self, layout: Layout) -> None:
        self.layout = layout
        self._values: dict[Hashable, Value] = {}
        """By what they are made of. This keeps them alive, so they can be told apart by their identity."""
        self._members: dict[Hashable, Node] = {}
        self._seen: dict[tuple[int, int, Document], tuple[Any, Value | None]] = {}

    def value(self, schema: Any, levels: int, document: Document) -> Value | None:
        if type(schema) is not dict:
            return None
        kind = schema.get("type")
        if _BESIDE_TYPE.isdisjoint(schema):
            if type(kind) is str:
                return _SCALARS.get(kind)
            if type(kind) is list and set(map(type, kind)) == _TEXTS and _SCALARS.keys() >= set(kind):
                return self._united([_SCALARS[each] for each in kind])
            return None
        if levels < 1:
            return None
        keywords = _BESIDE_TYPE.intersection(schema)
        if kind in ("string", None) and keywords in _OF_WORDS:
            return self._words(schema["enum"] if "enum" in schema else [schema["const"]], document)
        if kind is None and keywords == _REF:
            return self._defined(schema["$ref"], levels, document)
        if kind == "array" and keywords == _ITEMS:
            return self._array(self.value(schema["items"], levels - 1, document))
        key = id(schema), levels, document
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
        document.budget.spend(1 + len(words) // 10, document.root.path)
        key = ("enum", *words)
        if key not in self._values:
            self._values[key] = Value(strings=choice(map(literal, dict.fromkeys(words))))
        return self._values[key]

    def _defined(self, reference: Any, levels: int, document: Document) -> Value | None:
        """A definition at the root. Not a union, which is no rule, and so would be written out for each use."""
        root, found = document.root.schema, _DEFINITION.fullmatch(reference) if type(reference) is str else None
        definitions = root.get(found[1]) if found and type(root) is dict else None
        target = definitions.get(found[2]) if found and type(definitions) is dict else None
        return self.value(target, levels - 1, document) if type(target) is dict and "anyOf" not in target else None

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
        return self._united(values)

    def _united(self, values: list[Value]) -> Value:
        key = ("anyOf", *map(id, values))
        if key not in self._values:
            self._values[key] = united(values)
        return self._values[key]

    def _object(self, schema: dict[str, Any], levels: int, document: Document, layout: Layout) -> Value | None:
        properties, required = schema.get("properties"), schema.get("required", [])
        if not (
            schema.get("type") == "object"
            and _NOT_OF_OBJECTS.isdisjoint(schema)
            and schema.get("additionalProperties", False) is False
            and type(properties) is dict
            and type(required) is list
            and set(map(type, [*properties, *required])) == _TEXTS
            and properties.keys() >= (needed := frozenset(required))
        ):
            return None
        document.budget.spend(1 + len(properties), document.root.path)
        listed: list[Member] = []
        key: list[Hashable] = [layout, needed]
        for name, inner in properties.items():
            if (value := self.value(inner, levels - 1, document)) is None:
                return None
            part = layout, name, id(value)
            if (node := self._members.get(part)) is None:
                node = self._members[part] = layout.member(name, value)
            if node is NEVER:
                return None
            listed.append((name, name in needed, node))
            key.append(id(node))
        if (value := self._values.get(parts := tuple(key))) is None:
            members = arranged(listed, NEVER, layout.separator, 0, None, layout.any_order)
            value = self._values[parts] = Value(object=rule("object", layout.object(members)))
        return value
