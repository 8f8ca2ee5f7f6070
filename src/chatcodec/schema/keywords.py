"""What the keywords of one subschema mean, in any draft, and with the slips that people and generators make.

`read_keywords` gives them in one standard form, and no other code looks at their spelling:

    {"type": "Float", "minimum": 0, "exclusiveMinimum": True, "maximum": None, "title": "Size"}
    -> {"type": {"integer", "fraction"}, "exclusiveMinimum": 0}
"""

import math
from collections.abc import Callable, Container, Iterator
from fractions import Fraction
from typing import Any

from chatcodec.base.errors import LimitError, RequestError
from chatcodec.base.records import Json

JSON_TYPES = ("string", "integer", "number", "boolean", "null", "array", "object")
NUMBERS = frozenset({"integer", "fraction"})
ARRAY, OBJECT, STRING = frozenset({"array"}), frozenset({"object"}), frozenset({"string"})
KINDS = NUMBERS | STRING | ARRAY | OBJECT | {"boolean", "null"}
"""JSON's types, with numbers split so that no two kinds overlap."""

REFERENCES = ("$ref", "$dynamicRef", "$recursiveRef")
DEPENDENCIES = ("dependentRequired", "dependentSchemas", "dependencies")
IGNORED = "ignored"
"""In the standard form, the keywords that were left out as slips, each with the reason."""

_TYPES = {str: "string", bool: "boolean", int: "integer", float: "number", list: "array", dict: "object"}
_KINDS = {name: frozenset({name}) for name in JSON_TYPES} | {"number": NUMBERS, "any": KINDS}
# Tools that are described from Python signatures often carry Python's names.
_KINDS |= {cls.__name__: _KINDS[name] for cls, name in _TYPES.items()} | {"tuple": ARRAY, "none": _KINDS["null"]}
_MOST_HUGE = 100
"""Such integers can be chosen to hash alike, which makes a set of them take quadratic time."""
_INCLUSIVE = {"exclusiveMinimum": "minimum", "exclusiveMaximum": "maximum"}
_RESPELLED = {"enum", "const", "required", *DEPENDENCIES, *_INCLUSIVE}


def _is_number(value: Any) -> bool:
    return (type(value) is int and value.bit_length() <= 1024) or (type(value) is float and math.isfinite(value))


def _are_names(value: Any) -> bool:
    return isinstance(value, list | tuple) and {str}.issuperset(map(type, value))


def _is_schema(value: Any) -> bool:
    return isinstance(value, dict | bool)


type _Form = tuple[str, Callable[[Any], bool]]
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
    **dict.fromkeys(REFERENCES, (KINDS, _TEXT)),
    **dict.fromkeys(("allOf", "anyOf", "oneOf"), (KINDS, _SCHEMAS)),
    **dict.fromkeys(("not", "if", "then", "else"), (KINDS, _SCHEMA)),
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
    **dict.fromkeys(DEPENDENCIES, (OBJECT, _MAP)),
    **dict.fromkeys(("additionalProperties", "unevaluatedProperties", "propertyNames"), (OBJECT, _SCHEMA)),
    **dict.fromkeys(("minProperties", "maxProperties"), (OBJECT, _COUNT)),
    "required": (OBJECT, ("a list of property names", lambda value: isinstance(value, bool) or _are_names(value))),
}
"""For each keyword that constrains a value: the kinds of value that it is about, and what it must hold."""


def type_of(value: object) -> str:
    """The JSON type of a decoded value."""
    return _TYPES.get(type(value), "null")


def kind_of(value: Any) -> str | None:
    """The kind of a decoded value. None if it is not JSON."""
    if isinstance(value, float):
        return ("fraction" if value % 1 else "integer") if math.isfinite(value) else None
    if value is None or type(value) in _TYPES:
        return type_of(value)
    return "array" if isinstance(value, tuple) else next((k for c, k in _TYPES.items() if isinstance(value, c)), None)


def exact(number: float) -> Fraction:
    """The number as it was written in JSON, not as the float that stands for it."""
    return Fraction(repr(number)) if isinstance(number, float) and abs(number) < 2**53 else Fraction(number)


def kinds_named(name: Any) -> frozenset[str]:
    """The kinds that a type's name stands for, however it is spelled. Empty if it names no type."""
    return _KINDS.get(str(name).lower(), frozenset())


def children(schema: Json, keywords: Container[str]) -> Iterator[tuple[Any, Any]]:
    """The container and key of each subschema under these keywords, for code that rewrites a schema as it is."""
    for keyword in filter(keywords.__contains__, schema):
        value = schema[keyword]
        if isinstance(value, list | tuple):
            yield from ((value, place) for place in range(len(value)))
        elif keyword in KEYWORDS and KEYWORDS[keyword][1] is not _MAP:
            yield schema, keyword
        elif isinstance(value, dict):
            yield from ((value, name) for name in value)


def read_keywords(schema: Any, path: str) -> Json:
    """The standard form. `type` is a set of kinds, `const` is a list like `enum`, and each dependency is a schema.

    `required` is a dict, as an ordered set. A keyword that is null counts as left out, as clients mean it.
    The subschemas inside are not read.
    """
    if isinstance(schema, bool):
        return {} if schema else {"type": frozenset()}
    if not isinstance(schema, dict):
        raise RequestError(f"a schema must be an object, true or false, not {type(schema).__name__}", path)
    found = {}
    for keyword, value in schema.items():
        if keyword in KEYWORDS and (value is not None or keyword == "const"):
            expected, fits = KEYWORDS[keyword][1]
            if not fits(value):
                raise RequestError(f"must be {expected}", f"{path}.{keyword}")
            found[keyword] = value
    if found and schema.get("nullable") is True:  # OpenAPI's way to say "or null". transformers writes it too.
        return {"anyOf": [found, {"type": "null"}], "nullable": True}
    if "type" in found:
        found["type"] = _kinds(found["type"], path)
    if not _RESPELLED.isdisjoint(found):
        for keyword in [keyword for keyword in found if keyword in _RESPELLED]:
            _respell(found, keyword, path)
    return found


def _kinds(named: str | list[str], path: str) -> frozenset[str]:
    if not isinstance(named, str):
        return frozenset().union(*(_kinds(name, path) for name in named))
    if kinds := _KINDS.get(named) or kinds_named(named):
        return kinds
    raise RequestError(f"{named[:40]!r} is no JSON type; use one of {', '.join(JSON_TYPES)}", f"{path}.type")


def _respell(found: Json, keyword: str, path: str) -> None:
    value, kinds = found[keyword], found.get("type")
    if keyword in ("enum", "const"):
        found[keyword] = values = value if keyword == "enum" else [value]
        held = {kind_of(each) for each in values}
        huge = [each for each in values if isinstance(each, int) and each.bit_length() > 64]
        if None in held or not all(map(_is_number, huge)):
            raise RequestError("holds a value that is not JSON, or a number too large for a float", f"{path}.{keyword}")
        if len(huge) > _MOST_HUGE:
            raise LimitError(f"{path}.{keyword}: it lists more than {_MOST_HUGE} integers of over 64 bits")
        if kinds and kinds.isdisjoint(held):
            # A common slip, as is an empty list made from data. One such tool should not refuse the whole request.
            found.setdefault(IGNORED, {})[keyword] = "none of its values has the schema's type"
            del found[keyword]
    elif keyword in DEPENDENCIES:
        found[keyword] = {name: {"required": v} if isinstance(v, list) else v for name, v in value.items()}
    elif keyword == "required" and not isinstance(value, bool):
        found[keyword] = dict.fromkeys(value)
    elif isinstance(value, bool):  # Flags of drafts 3 and 4.
        del found[keyword]
        if value and keyword == "required" and "object" in (kinds or KINDS):
            found.setdefault(IGNORED, {})[keyword] = "it must be a list of names"
        elif value and _INCLUSIVE.get(keyword) in found:
            found[keyword] = found.pop(_INCLUSIVE[keyword])
