"""The ways in which a value can fail a subschema, as `not`, `if` and `oneOf` need them."""

from collections.abc import Iterator, Sequence
from typing import Any

from msgspec import Struct

from .document import Document
from .keywords import ARRAY, KEYWORDS, KINDS, OBJECT, Sub, keywords_of, kind_of, kinds_of
from .shape import Shape, required_by

_OPPOSITES = {"minimum": "exclusiveMaximum", "maximum": "exclusiveMinimum"}
_OPPOSITES |= {value: key for key, value in _OPPOSITES.items()}
_COUNTS = {f"{side}{what}" for side in ("min", "max") for what in ("Length", "Items", "Properties")}


class Denial(Struct):
    """`sub` must not hold, because of this keyword of `owner`."""

    sub: Sub
    owner: Sub
    keyword: str


class Way(Struct):
    """One side of a fork."""

    subs: tuple[Sub, ...] = ()
    denials: tuple[Denial, ...] = ()
    kinds: frozenset[str] = KINDS
    denied: tuple[tuple[str, Sub], ...] = ()


class _NoOpposite(Exception):
    pass


class Negator:
    def __init__(self, document: Document) -> None:
        self.document = document
        self._kept: list[Sub] = []
        self._opposites: dict[int, dict[str, Any]] = {}

    def kept(self, sub: Sub) -> Sub:
        """Keep a made-up schema alive, so that no other takes its identity."""
        self._kept.append(sub)
        return sub

    def made(self, sub: Sub, schema: dict[str, Any]) -> Sub:
        return self.kept(sub.beside(schema, "", lists=False))

    def absent(self, sub: Sub, name: str) -> Sub:
        return self.made(sub, {"properties": {name: False}})

    def opposite(self, schema: Any) -> dict[str, Any]:
        """The same object every time, or a recursive schema would never be seen to recur."""
        return self._opposites.setdefault(id(schema), {"not": schema})

    def are_tagged(self, options: Sequence[Sub]) -> bool:
        """Whether constants tell the options apart: their own, or those of a property that they all require."""
        resolved = [self._resolved(option) for option in options]
        if _are_distinct([_constants(option) for option in resolved]):
            return True
        return any(
            all(name in required_by(option) for option in resolved)
            and _are_distinct([_constants(self._property(option, name)) for option in resolved])
            for name in (required_by(resolved[0]) if resolved else ())
        )

    def ways(self, denial: Denial, shape: Shape) -> list[Way] | None:
        """None if the shape needs nothing more: it fails the subschema already, or that cannot be said."""
        sub = denial.sub
        self.document.visit(sub)
        if isinstance(sub.schema, bool):
            return [] if sub.schema else None
        if self._are_disjoint(shape, self._resolved(sub)):
            return None
        relevant = [keyword for keyword in keywords_of(sub) if KEYWORDS[keyword][0] & shape.kinds]
        try:
            return [way for keyword in relevant for way in self._failures(denial, keyword, shape)]
        except _NoOpposite as error:
            self.document.cannot_enforce(denial.owner, denial.keyword, f"a grammar cannot negate `{error}`")
            return None

    def _failures(self, denial: Denial, keyword: str, shape: Shape) -> Iterator[Way]:
        sub = denial.sub
        value, kinds = sub.schema[keyword], KEYWORDS[keyword][0]

        def having(schema: dict[str, Any]) -> Way:
            return Way((self.made(sub, schema),), kinds=kinds)

        def failing(*subs: Sub) -> tuple[Denial, ...]:
            return tuple(Denial(inner, denial.owner, denial.keyword) for inner in subs)

        if keyword == "type":
            yield Way(kinds=KINDS - kinds_of(sub))
        elif keyword in ("enum", "const") and (constants := _constants(sub)) is not None:
            yield Way(denied=(("enum", self.made(sub, {"enum": [constant for _, constant in constants]})),))
        elif keyword in ("pattern", "format"):
            yield Way(kinds=kinds, denied=((keyword, sub),))
        elif keyword in _OPPOSITES and not any(isinstance(sub.schema.get(bound), bool) for bound in _OPPOSITES):
            yield having({_OPPOSITES[keyword]: value})
        elif keyword in _COUNTS:
            if keyword.startswith("max"):
                yield having({f"min{keyword[3:]}": value + 1})
            elif value:
                yield having({f"max{keyword[3:]}": value - 1})
        elif keyword == "required":
            yield from (Way((self.absent(sub, name),), kinds=OBJECT) for name in required_by(sub))
        elif keyword == "properties":
            yield from (having({"required": [k], "properties": {k: self.opposite(v)}}) for k, v in value.items())
        elif keyword == "additionalProperties" and isinstance(value, bool) and "patternProperties" not in sub.schema:
            unknown = [name for name in shape.names() if name not in (sub.schema.get("properties") or ())]
            yield from (having({"required": [name]}) for name in unknown if not value)
        elif keyword == "items" and not isinstance(value, list | tuple) and "prefixItems" not in sub.schema:
            yield Way((self.made(sub, {"contains": self.opposite(value)}),), kinds=ARRAY)
        elif keyword == "not":
            yield Way((sub.beside(value, ".not", lists=False),))
        elif keyword in ("allOf", "anyOf"):
            options = [sub.beside(option, f".{keyword}[{n}]") for n, option in enumerate(value)]
            yield from (
                [Way(denials=failing(*options))] if keyword == "anyOf" else [Way((), failing(o)) for o in options]
            )
        elif keyword == "$ref" and (target := self.document.follow(sub)):
            yield Way(denials=failing(target))
        else:
            raise _NoOpposite(keyword)

    def _are_disjoint(self, shape: Shape, other: Sub) -> bool:
        if not isinstance(other.schema, dict):
            return False
        kinds = shape.kinds & (kinds_of(other) if "type" in keywords_of(other) else KINDS)
        if kinds != OBJECT:
            constants = _constants(other)
            return not kinds or bool(shape.constants and constants and constants.keys().isdisjoint(shape.constants))
        names = shape.names()
        if shape.is_closed() and any(name not in names for name in required_by(other)):
            return True
        return any(
            _are_distinct([_constants(self._property(own, name)), _constants(self._property(other, name))])
            for name in shape.required()
            for own in shape.said.get("properties", ())
        )

    def _resolved(self, sub: Sub) -> Sub:
        """The target of a bare `$ref`."""
        self.document.visit(sub)
        while not isinstance(sub.schema, bool) and keywords_of(sub) == ["$ref"] and (to := self.document.follow(sub)):
            self.document.visit(sub := to)
        return sub

    def _property(self, sub: Sub, name: str) -> Sub:
        schema = (sub.schema.get("properties") or {}).get(name, True)
        return self._resolved(sub.inside(schema, f".properties.{name}"))


def _constants(sub: Sub) -> dict[tuple[str, Any], None] | None:
    """The scalars that the subschema is limited to, if it is."""
    schema = sub.schema if isinstance(sub.schema, dict) else {}
    values = [schema["const"]] if "const" in schema else schema.get("enum")
    if values is None or any(isinstance(value, list | tuple | dict) for value in values):
        return None
    return dict.fromkeys((kind_of(value, sub.path), value) for value in values)


def _are_distinct(groups: list[dict[tuple[str, Any], None] | None]) -> bool:
    every = [constant for group in groups for constant in group or ()]
    return None not in groups and len(set(every)) == len(every)
