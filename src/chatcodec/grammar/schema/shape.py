"""A shape: plain keywords that must all hold for one value."""

from collections.abc import Sequence
from typing import Any

from msgspec import Struct, field

from .keywords import KEYWORDS, KINDS, Sub

_ABOUT_OTHERS = ("additionalProperties", "unevaluatedProperties", "patternProperties")

Constants = dict[tuple[str, Any], Any]
"""Scalars by kind and value, since Python takes true for 1."""


class Shape(Struct):
    kinds: frozenset[str] = KINDS
    constants: Constants | None = None
    said: dict[str, tuple[Sub, ...]] = field(default_factory=dict)
    """The subschemas that use each keyword."""
    denied: dict[str, tuple[Sub, ...]] = field(default_factory=dict)
    """The same, for keywords that must not hold."""
    is_shared: bool = False
    """Whether a `$ref` leads here, so that the shape may hold itself."""
    outermost: Any = None
    """The schema that all the others are part of, if there is one."""

    def each(self, keyword: str) -> list[Any]:
        return [sub.schema[keyword] for sub in self.said.get(keyword, ())]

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
        return [name for sub in self.said.get("required", ()) for name in required_by(sub)]

    def names(self) -> dict[str, None]:
        """The properties that are listed or required, in order."""
        return dict.fromkeys([name for listed in self.each("properties") for name in listed] + self.required())

    def is_closed(self) -> bool:
        """Whether the grammar writes only those. It does where some are listed, unless the schema speaks of others."""
        said = self.said
        if "patternProperties" not in said and False in self.each("additionalProperties"):
            return True
        # Inside a schema, empty `properties` is how some generators say "any object". At its top it means "nothing".
        lists = any(sub.lists and (sub.schema["properties"] or not sub.depth) for sub in said.get("properties", ()))
        if not lists or not said.keys().isdisjoint(_ABOUT_OTHERS):
            return False
        return "minProperties" not in said or self.count("Properties")[0] <= len(self.names())


def required_by(sub: Sub) -> Sequence[str]:
    names = sub.schema.get("required") if isinstance(sub.schema, dict) else None
    return names if isinstance(names, list | tuple) else ()
