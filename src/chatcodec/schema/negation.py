"""The ways in which a value can fail a subschema, as `not`, `if` and `oneOf` need them.

By De Morgan's law, a value fails a subschema if it fails any one keyword:

    not {"type": "string", "maxLength": 3}  ->  [anything but a string, a string with minLength 4]
"""

from collections.abc import Iterator, Sequence
from typing import Any

from msgspec import Struct

from .clause import Clause, Constants
from .document import Subschema
from .keywords import KEYWORDS, KINDS, OBJECT, kind_of
from .work import Walk

_OPPOSITES = {"minimum": "exclusiveMaximum", "maximum": "exclusiveMinimum"}
_OPPOSITES |= {value: key for key, value in _OPPOSITES.items()}
_COUNTS = {f"{side}{what}" for side in ("min", "max") for what in ("Length", "Items", "Properties")}


class Negation(Struct):
    """`sub` must not hold, because of this keyword of `owner`."""

    sub: Subschema
    owner: Subschema
    keyword: str


class Branch(Struct):
    """One side of a fork: what it adds to a clause."""

    subs: tuple[Subschema, ...] = ()
    negations: tuple[Negation, ...] = ()
    kinds: frozenset[str] = KINDS
    denied: tuple[tuple[str, Subschema], ...] = ()


class _NoOpposite(Exception):
    pass


def implied(sub: Subschema, schema: dict[str, Any]) -> Subschema:
    """A subschema that the caller did not write, but that follows from this one."""
    return sub.beside(schema, "", lists=False)


def absent(sub: Subschema, name: str) -> Subschema:
    return implied(sub, {"properties": {name: False}})


class Negator:
    def __init__(self, walk: Walk) -> None:
        self.walk = walk
        self._opposites: dict[int, dict[str, Any]] = {}

    def opposite(self, schema: Any) -> dict[str, Any]:
        """The same object every time, or a recursive schema would never be seen to recur."""
        return self._opposites.setdefault(id(schema), {"not": schema})

    def are_tagged(self, options: Sequence[Subschema]) -> bool:
        """Whether constants tell the options apart: their own, or those of a property that they all require."""
        resolved = [self._resolved(option) for option in options]
        if self._are_distinct(resolved):
            return True
        required = [option.keywords.get("required", {}) for option in resolved]
        self.walk.spend(sum(map(len, required)) // 10)
        shared = (name for name in required[0] if all(name in names for names in required))
        return any(self._are_distinct([option.property(name) for option in resolved]) for name in shared)

    def branches(self, negation: Negation, clause: Clause) -> list[Branch] | None:
        """None if the clause needs nothing more: it fails the subschema already, or that cannot be said."""
        self.walk.spend(clause.size() // 20)
        if self._are_disjoint(clause, self._resolved(negation.sub)):
            return None
        relevant = [word for word in negation.sub.keywords if word in KEYWORDS and KEYWORDS[word][0] & clause.kinds]
        held = [negation.sub.keywords[word] for word in relevant]
        self.walk.spend(sum(len(value) for value in held if isinstance(value, list | tuple | dict)) // 2)
        try:
            return [branch for keyword in relevant for branch in self._failures(negation, keyword, clause)]
        except _NoOpposite as error:
            self.walk.cannot_enforce(negation.owner, negation.keyword, f"a grammar cannot negate `{error}`")
            return None

    def _failures(self, negation: Negation, keyword: str, clause: Clause) -> Iterator[Branch]:
        sub = negation.sub
        value, kinds = sub.keywords[keyword], KEYWORDS[keyword][0]

        def having(schema: dict[str, Any]) -> Branch:
            self.walk.spend(1)
            return Branch((implied(sub, schema),), kinds=kinds)

        def failing(*subs: Subschema) -> Branch:
            return Branch(negations=tuple(Negation(inner, negation.owner, negation.keyword) for inner in subs))

        if keyword == "type":
            yield Branch(kinds=KINDS - value)
        elif keyword in ("enum", "const") and self._constants(sub) is not None:
            yield Branch(denied=(("enum", implied(sub, {"enum": value})),))
        elif keyword in ("pattern", "format"):
            yield Branch(kinds=kinds, denied=((keyword, sub),))
        elif keyword in _OPPOSITES:
            yield having({_OPPOSITES[keyword]: value})
        elif keyword in _COUNTS:
            if keyword.startswith("max"):
                yield having({f"min{keyword[3:]}": value + 1})
            elif value:
                yield having({f"max{keyword[3:]}": value - 1})
        elif keyword == "required":
            yield from (Branch((absent(sub, name),), kinds=kinds) for name in value)
        elif keyword == "properties":
            yield from (having({"required": [k], "properties": {k: self.opposite(v)}}) for k, v in value.items())
        elif keyword == "additionalProperties" and isinstance(value, bool) and "patternProperties" not in sub.keywords:
            unknown = [name for name in clause.names() if name not in sub.keywords.get("properties", ())]
            yield from (having({"required": [name]}) for name in unknown if not value)
        elif keyword == "items" and not isinstance(value, list | tuple) and "prefixItems" not in sub.keywords:
            yield having({"contains": self.opposite(value)})
        elif keyword == "not":
            yield Branch((sub.beside(value, ".not", lists=False),))
        elif keyword == "anyOf":
            yield failing(*sub.options(keyword))
        elif keyword == "allOf":
            yield from map(failing, sub.options(keyword))
        elif keyword == "$ref" and (target := self.walk.follow(sub)):
            yield failing(target)
        elif keyword not in ("then", "else"):
            raise _NoOpposite(keyword)

    def _are_disjoint(self, clause: Clause, other: Subschema) -> bool:
        kinds = clause.kinds & other.keywords.get("type", KINDS)
        if kinds != OBJECT:
            constants = self._constants(other)
            return not kinds or bool(clause.constants and constants and constants.keys().isdisjoint(clause.constants))
        names = clause.names()
        if clause.is_closed() and any(name not in names for name in other.keywords.get("required", ())):
            return True
        return any(
            self._are_distinct([own.property(name), other.property(name)])
            for name in clause.required()
            for own in clause.said.get("properties", ())
        )

    def _are_distinct(self, subs: Sequence[Subschema]) -> bool:
        """Whether each is limited to some scalars, and no two share one."""
        groups = [self._constants(self._resolved(sub)) for sub in subs]
        every = [constant for group in groups for constant in group or ()]
        return None not in groups and len(set(every)) == len(every)

    def _resolved(self, sub: Subschema) -> Subschema:
        """The target of a bare `$ref`."""
        self.walk.spend(1)
        while sub.keywords.keys() == {"$ref"} and (target := self.walk.follow(sub)):
            sub = target
        return sub

    def _constants(self, sub: Subschema) -> Constants | None:
        """The scalars that the subschema is limited to, if it is."""
        values = sub.keywords.get("const") or sub.keywords.get("enum")
        self.walk.spend(len(values or ()) // 5)
        if values is None or any(isinstance(value, list | tuple | dict) for value in values):
            return None
        return {(kind_of(value), value): value for value in values}
