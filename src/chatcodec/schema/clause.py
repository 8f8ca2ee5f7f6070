"""A clause: keywords that must all hold for one value, with no reference or combinator left among them."""

from collections.abc import Iterable
from typing import Any

from msgspec import Struct, field

from .document import Subschema
from .keywords import KEYWORDS, KINDS

_ABOUT_OTHERS = ("additionalProperties", "unevaluatedProperties", "patternProperties")
_WITH_NAMES = {"properties", "patternProperties", "required"}

type Constants = dict[tuple[str | None, Any], Any]
"""Scalars by kind and value, since Python takes true for 1."""


class Clause(Struct):
    kinds: frozenset[str] = KINDS
    constants: Constants | None = None
    said: dict[str, tuple[Subschema, ...]] = field(default_factory=dict)
    """The subschemas that use each keyword."""
    denied: dict[str, tuple[Subschema, ...]] = field(default_factory=dict)
    """The same, for keywords that must not hold."""
    is_shared: bool = False
    """Whether a `$ref` leads here, so that the clause may hold itself."""
    outermost: Any = None
    """The keywords of the subschema that all the others are part of, if there is one."""

    def each(self, keyword: str) -> list[Any]:
        return [sub.keywords[keyword] for sub in self.said.get(keyword, ())]

    def refused(self) -> list[Any]:
        """The scalars that the value must not be."""
        return [value for sub in self.denied.get("enum", ()) for value in sub.keywords["enum"]]

    def count(self, what: str) -> tuple[int, int | None]:
        """The tightest of the bounds `min<what>` and `max<what>`."""
        least, most = f"min{what}", f"max{what}"
        return (
            int(max(self.each(least))) if least in self.said else 0,
            int(min(self.each(most))) if most in self.said else None,
        )

    def intended_kinds(self) -> frozenset[str]:
        """A schema with `properties` and no `type` is valid for any number too, but it means an object."""
        if "type" in self.said or self.constants is not None:
            return self.kinds
        hints = [KEYWORDS[keyword][0] for keyword, subs in self.said.items() if any(sub.lists for sub in subs)]
        return self.kinds & frozenset().union(*hints) or self.kinds

    def required(self) -> list[str]:
        return [name for names in self.each("required") for name in names]

    def names(self) -> dict[str, None]:
        """The properties that are listed or required, in order."""
        return dict.fromkeys([name for listed in self.each("properties") for name in listed] + self.required())

    def is_closed(self) -> bool:
        """Whether only those are meant. They are where some are listed, unless the schema speaks of others."""
        said = self.said
        if "patternProperties" not in said and False in self.each("additionalProperties"):
            return True
        # Inside a schema, empty `properties` is how some generators say "any object". At its top it means "nothing".
        lists = any(sub.lists and (sub.keywords["properties"] or not sub.depth) for sub in said.get("properties", ()))
        if not lists or not said.keys().isdisjoint(_ABOUT_OTHERS):
            return False
        return "minProperties" not in said or self.count("Properties")[0] <= len(self.names())

    def patterns(self) -> list[tuple[Subschema, str]]:
        """Each pattern of `patternProperties`, with the subschema that has it."""
        return [(sub, p) for sub in self.said.get("patternProperties", ()) for p in sub.keywords["patternProperties"]]

    def member(self, name: str | None, matched: Iterable[tuple[Subschema, str]] = ()) -> list[Subschema]:
        """The subschemas for the member with this key, or with an unlisted one, given the patterns that match it."""
        owners = [sub for sub in self.said.get("properties", ()) if name in sub.keywords["properties"]]
        subs = [owner.property(name or "") for owner in owners]
        for owner, pattern in matched:
            owners.append(owner)
            subs.append(owner.patterned(pattern))
        if self.said.keys().isdisjoint(_ABOUT_OTHERS):
            return subs
        is_listed, served = any(owner.lists for owner in owners), set(map(id, owners))
        for keyword in ("additionalProperties", "unevaluatedProperties"):
            for sub in self.said.get(keyword, ()):
                # `unevaluatedProperties` also sees the subschemas below it. From the outermost, that is all of them.
                sees_below = keyword == "unevaluatedProperties" and sub.keywords is self.outermost
                if id(sub) not in served and not (sees_below and is_listed):
                    subs.append(sub.under(keyword))
        return subs

    def prefix_size(self) -> int:
        """How many of the first items have subschemas of their own."""
        return max([sub.prefix_size() for sub in self._about_items()], default=0)

    def item(self, place: int) -> list[Subschema]:
        return [found for sub in self._about_items() if (found := sub.item(place))]

    def size(self) -> int:
        """How many subschemas, names and refused values it has: a measure of what any of these questions costs."""
        size = sum(map(len, self.said.values()))
        for keyword in self.said.keys() & _WITH_NAMES:
            size += sum(map(len, self.each(keyword)))
        return size + sum([len(sub.keywords["enum"]) for sub in self.denied.get("enum", ())])

    def _about_items(self) -> Iterable[Subschema]:
        return {id(sub): sub for keyword in ("prefixItems", "items") for sub in self.said.get(keyword, ())}.values()
