"""A schema as a whole: its subschemas, each read once, and where its `$ref`s lead."""

from functools import cached_property
from typing import Any
from urllib.parse import unquote, urljoin

from msgspec import Struct

from chatcodec.base.errors import LimitError, RequestError
from chatcodec.base.limits import Limits
from chatcodec.base.records import Json

from .keywords import read_keywords

_LONGEST_PATH = 300
"""Of a path or an address. Longer ones are cut, so that no step costs more for the length of a name."""

type Place = tuple[Any, str, str]
"""A schema as it is written, its path, and the base address around it."""


class Subschema(Struct, gc=False):
    """A subschema, and how it was reached. Two are the same one if their `keywords` are the same object."""

    document: Document
    keywords: Json
    """In the standard form that `read_keywords` gives."""
    path: str
    depth: int
    via: tuple[int, ...]
    """The schema of the member or item, and the targets of the `$ref`s followed from there."""
    base: str
    """The address that references are relative to, as the `$id`s around it give it."""
    lists: bool
    """False for a condition or a negation: the properties that it names do not close the object."""

    def beside(self, schema: Any, step: str, *, lists: bool = True) -> Subschema:
        """A subschema about the same value."""
        return self.document.read(schema, self.path + step, self.depth + 1, self.via, self.base, self.lists and lists)

    def inside(self, schema: Any, step: str) -> Subschema:
        """A subschema about a member or item."""
        return self.document.read(schema, self.path + step, self.depth + 1, (id(schema),), self.base)

    def under(self, keyword: str) -> Subschema:
        """The subschema about members or items that a keyword such as `contains` holds."""
        return self.inside(self.keywords[keyword], f".{keyword}")

    def property(self, name: str) -> Subschema:
        return self.inside(self.keywords.get("properties", {}).get(name, True), f".properties.{name[:80]}")

    def patterned(self, pattern: str) -> Subschema:
        return self.inside(self.keywords["patternProperties"][pattern], f".patternProperties.{pattern[:80]}")

    def options(self, keyword: str) -> list[Subschema]:
        """The subschemas of `allOf`, `anyOf` or `oneOf`."""
        step = "" if "nullable" in self.keywords else f".{keyword}[{{}}]"
        return [self.beside(option, step.format(n)) for n, option in enumerate(self.keywords[keyword])]

    def prefix_size(self) -> int:
        """How many of the first items have a subschema of their own."""
        return len(self.keywords.get(self._item_keywords()[0], ()))

    def item(self, place: int) -> Subschema | None:
        first, others = self._item_keywords()
        if place < self.prefix_size():
            return self.inside(self.keywords[first][place], f".{first}[{place}]")
        return self.under(others) if others in self.keywords else None

    def _item_keywords(self) -> tuple[str, str]:
        is_older_draft = isinstance(self.keywords.get("items"), list | tuple)
        return ("items", "additionalItems") if is_older_draft else ("prefixItems", "items")

    def target(self, keyword: str = "$ref") -> Subschema | None:
        """What the reference points at. None if that lies in another document, which is never fetched."""
        reference = self.keywords[keyword]
        if (found := self.document.resolve(reference, self.base, self.path)) is None:
            return None
        schema, path, base = found
        if id(schema) in self.via:
            raise RequestError(f"the `$ref` {reference[:200]!r} is a cycle that never reaches a value", self.path)
        return self.document.read(schema, path, 0, (*self.via, id(schema)), base, self.lists)


class Document:
    """Reads no more than it is asked for. `path` is where the schema stands in the request."""

    def __init__(self, schema: Any, path: str, limits: Limits) -> None:
        self.schema = schema
        self.path = path
        self.limits = limits
        self._read: dict[int, tuple[Any, Json]] = {}
        """By the schema's identity. Holding the schema keeps another from taking that identity."""
        self._resolved: dict[tuple[str, str], Place | None] = {}

    def root(self) -> Subschema:
        return self.read(self.schema, self.path, 0, (id(self.schema),), "")

    def base_address(self) -> str:
        return _base_inside(self.schema, "")

    def read(
        self, schema: Any, path: str, depth: int, via: tuple[int, ...], base: str, lists: bool = True
    ) -> Subschema:
        if depth + len(via) > (most := self.limits.nesting):
            raise LimitError(f"{self.path}: the schema nests more than {most} deep; flatten it or raise Limits.nesting")
        if len(path) > _LONGEST_PATH:
            path = f"{path[: _LONGEST_PATH // 2]}...{path[-_LONGEST_PATH // 3 :]}"
        known = self._read.get(id(schema)) or self._read.setdefault(id(schema), (schema, read_keywords(schema, path)))
        return Subschema(self, known[1], path, depth, via, _base_inside(schema, base), lists)

    def resolve(self, reference: str, base: str = "", source: str = "") -> Place | None:
        """What a reference such as `#/$defs/Name` points at. None for another document. `source` is its own path."""
        if (base, reference) not in self._resolved:
            try:
                self._resolved[base, reference] = self._find(reference, base)
            except LookupError, TypeError, ValueError:
                raise RequestError(f"the `$ref` {reference[:200]!r} points at nothing in this schema", source) from None
        return self._resolved[base, reference]

    def _find(self, reference: str, base: str) -> Place | None:
        address, _, fragment = reference.partition("#")
        address = _joined(base, address)
        if address and address not in self._named:
            return None
        if fragment[:1] not in "/":
            return self._named[f"{address}#{fragment}"]
        schema, path, base = self._named[address] if address else (self.schema, self.path, "")
        for escaped in unquote(fragment).split("/")[1:]:
            step, base = escaped.replace("~1", "/").replace("~0", "~"), _base_inside(schema, base)
            schema = schema[step if isinstance(schema, dict) else int(step)]
            path = f"{path[:_LONGEST_PATH]}.{step[:80]}"
        return schema, path, base

    @cached_property
    def _named(self) -> dict[str, Place]:
        """The subschemas that have an `$id` or an anchor, by their whole address."""
        named, seen, waiting = {}, set(), [(self.schema, self.path, "")]
        while waiting:
            schema, path, outer = place = waiting.pop()
            if id(schema) in seen:
                continue
            seen.add(id(schema))
            members, base = schema if isinstance(schema, dict) else dict(enumerate(schema)), _base_inside(schema, outer)
            if base != outer:
                named[base] = place
            for keyword in ("$id", "$anchor", "$dynamicAnchor"):
                if isinstance(name := members.get(keyword), str) and (keyword != "$id" or name[:1] == "#"):
                    named[f"{base}#{name.removeprefix('#')}"] = place
            inner = ((key, member) for key, member in members.items() if isinstance(member, dict | list))
            waiting += [(member, f"{path}.{key}"[:_LONGEST_PATH], base) for key, member in inner]
        return named


def _base_inside(schema: Any, base: str) -> str:
    name = schema.get("$id") if isinstance(schema, dict) else None
    return _joined(base, name[:_LONGEST_PATH].partition("#")[0]) if isinstance(name, str) else base


def _joined(base: str, address: str) -> str:
    try:
        return (urljoin(base, address[:_LONGEST_PATH]) if base and address else address or base)[-_LONGEST_PATH:]
    except ValueError:
        return address
