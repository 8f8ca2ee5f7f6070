"""The keywords that constrain a value, what each must hold, and the kind of value that it is about."""

import math
from collections.abc import Callable
from typing import Any

from msgspec import Struct

from chatcodec.base.errors import RequestError

NUMBERS = frozenset({"integer", "fraction"})
STRING, ARRAY, OBJECT = frozenset({"string"}), frozenset({"array"}), frozenset({"object"})
KINDS = NUMBERS | STRING | ARRAY | OBJECT | {"boolean", "null"}
"""JSON's types, with numbers split so that no two kinds overlap."""

_TYPES = {kind: frozenset({kind}) for kind in KINDS - {"fraction"}} | {"number": NUMBERS, "any": KINDS}
# Tools that are described from Python signatures often carry Python's names.
_ALIASES = {"str": "string", "int": "integer", "float": "number", "bool": "boolean", "none": "null"}
_ALIASES |= {"dict": "object", "list": "array", "tuple": "array"}


class Sub(Struct, gc=False):
    """A subschema, and how it was reached."""

    schema: Any
    path: str
    depth: int = 0
    via: tuple[int, ...] = ()
    """The schema of the member or item, and the targets of the `$ref`s followed from there."""
    lists: bool = True
    """False for a condition or a negation: the properties that it names do not close the object."""

    def beside(self, schema: Any, step: str, *, lists: bool = True) -> Sub:
        """A subschema about the same value."""
        return Sub(schema, self.path + step, self.depth + 1, self.via, self.lists and lists)

    def inside(self, schema: Any, step: str) -> Sub:
        """A subschema about a member or item."""
        return Sub(schema, self.path + step, self.depth + 1, (id(schema),))


def _is_number(value: Any) -> bool:
    return (type(value) is int and value.bit_length() <= 1024) or (type(value) is float and math.isfinite(value))


def _are_names(value: Any) -> bool:
    return isinstance(value, list | tuple) and all(type(name) is str for name in value)


def _is_schema(value: Any) -> bool:
    return isinstance(value, dict | bool)


_Form = tuple[str, Callable[[Any], bool]]
_SCHEMA: _Form = ("a schema", _is_schema)
_SCHEMAS: _Form = ("a list of schemas", lambda value: isinstance(value, list | tuple))
_MAP: _Form = ("an object", lambda value: isinstance(value, dict) and _are_names(list(value)))
_TEXT: _Form = ("a string", lambda value: isinstance(value, str))
_NUMBER: _Form = ("a number", _is_number)
_EXCLUSIVE: _Form = ("a number", lambda value: isinstance(value, bool) or _is_number(value))
_COUNT: _Form = ("a whole number, 0 or more", lambda value: _is_number(value) and value >= 0 and value % 1 == 0)

KEYWORDS: dict[str, tuple[frozenset[str], _Form]] = {
    "type": (KINDS, ("a type or a list of types", lambda value: isinstance(value, str) or _are_names(value))),
    "enum": (KINDS, ("a list", _SCHEMAS[1])),
    "const": (KINDS, ("a value", lambda _: True)),
    **dict.fromkeys(("$ref", "$dynamicRef", "$recursiveRef"), (KINDS, _TEXT)),
    **dict.fromkeys(("allOf", "anyOf", "oneOf"), (KINDS, _SCHEMAS)),
    **dict.fromkeys(("not", "if"), (KINDS, _SCHEMA)),
    **dict.fromkeys(("minimum", "maximum"), (NUMBERS, _NUMBER)),
    **dict.fromkeys(("exclusiveMinimum", "exclusiveMaximum"), (NUMBERS, _EXCLUSIVE)),
    "multipleOf": (NUMBERS, ("a number above 0", lambda value: _is_number(value) and value > 0)),
    **dict.fromkeys(("minLength", "maxLength"), (STRING, _COUNT)),
    **dict.fromkeys(("pattern", "format"), (STRING, _TEXT)),
    "items": (ARRAY, ("a schema", lambda value: _is_schema(value) or _SCHEMAS[1](value))),
    "prefixItems": (ARRAY, _SCHEMAS),
    **dict.fromkeys(("contains", "additionalItems", "unevaluatedItems"), (ARRAY, _SCHEMA)),
    **dict.fromkeys(("minItems", "maxItems", "minContains", "maxContains"), (ARRAY, _COUNT)),
    "uniqueItems": (ARRAY, ("true or false", lambda value: isinstance(value, bool))),
    **dict.fromkeys(("properties", "patternProperties"), (OBJECT, _MAP)),
    **dict.fromkeys(("dependentRequired", "dependentSchemas", "dependencies"), (OBJECT, _MAP)),
    **dict.fromkeys(("additionalProperties", "unevaluatedProperties", "propertyNames"), (OBJECT, _SCHEMA)),
    **dict.fromkeys(("minProperties", "maxProperties"), (OBJECT, _COUNT)),
    "required": (OBJECT, ("a list of property names", lambda value: isinstance(value, bool) or _are_names(value))),
}


def keywords_of(sub: Sub) -> list[str]:
    """The keywords that a subschema uses. One that is null counts as left out, as clients mean it."""
    if not isinstance(sub.schema, dict):
        raise RequestError(f"a schema must be an object, true or false, not {type(sub.schema).__name__}", sub.path)
    found = []
    for keyword, value in sub.schema.items():
        if keyword in KEYWORDS and (value is not None or keyword == "const"):
            expected, fits = KEYWORDS[keyword][1]
            if not fits(value):
                raise RequestError(f"must be {expected}", f"{sub.path}.{keyword}")
            found.append(keyword)
    return found


def kinds_of(sub: Sub) -> frozenset[str]:
    """The kinds that the subschema's `type` names."""
    named = sub.schema["type"]
    kinds: frozenset[str] = frozenset()
    for name in (named,) if isinstance(named, str) else named:
        found = _TYPES.get(name) or _TYPES.get(_ALIASES.get(name.lower(), name.lower()))
        if found is None:
            known = "string, number, integer, boolean, null, array or object"
            raise RequestError(f"{name[:40]!r} is no JSON type; use {known}", f"{sub.path}.type")
        kinds |= found
    return kinds


def kind_of(value: Any, path: str) -> str:
    if isinstance(value, str):
        return "string"
    if value is None or isinstance(value, bool):
        return "null" if value is None else "boolean"
    if isinstance(value, list | tuple) or _MAP[1](value):
        return "object" if isinstance(value, dict) else "array"
    if not _is_number(value):
        raise RequestError("holds a value that is not JSON, or a number too large for a float", path)
    return "fraction" if value % 1 else "integer"
