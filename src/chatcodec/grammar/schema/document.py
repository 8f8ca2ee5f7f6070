"""One schema as a whole: where its `$ref`s lead, what it may cost, and what could not be enforced."""

from functools import cached_property
from typing import Any, Self
from urllib.parse import unquote

from chatcodec.base.errors import LimitError, RequestError
from chatcodec.base.limits import Limits

from ..automata import METER
from ..plans import TooLarge
from .keywords import Sub

TOO_LARGE = "it makes too large a grammar"


class Budget:
    """The work that one request's schemas may take. While it is entered, automata count against it too."""

    def __init__(self, limits: Limits) -> None:
        self.limits = limits
        self.left = limits.schema_nodes

    def __enter__(self) -> Self:
        self._token = METER.set(lambda work: self.spend(work, "the request"))
        return self

    def __exit__(self, kind: object, *_: object) -> None:
        METER.reset(self._token)
        if kind is TooLarge:
            raise LimitError(f"a schema lists too many properties or items: {TOO_LARGE}") from None

    def spend(self, work: int, path: str) -> None:
        self.left -= work
        if self.left < 0:
            raise LimitError(
                f"{path}: the schemas expand to more than {self.limits.schema_nodes:,} parts; "
                "simplify their `$ref`s, patterns and alternatives, or raise Limits.schema_nodes"
            )


class Document:
    def __init__(self, schema: Any, path: str, owner: str, strict: bool, budget: Budget) -> None:
        self.root = Sub(schema, path, 0, (id(schema),))
        self.owner = owner
        self.strict = strict
        self.budget = budget
        self.notes: dict[str, None] = {}

    def visit(self, sub: Sub) -> None:
        self.budget.spend(1, self.root.path)
        if sub.depth + len(sub.via) > (most := self.budget.limits.nesting):
            raise LimitError(
                f"{self.root.path}: the schema nests more than {most} deep; flatten it or raise Limits.nesting"
            )

    def cannot_enforce(self, sub: Sub, keyword: str, reason: str) -> None:
        if self.strict:
            raise RequestError(f"`{keyword}` cannot be enforced: {reason}. Remove it, or turn `strict` off", sub.path)
        self.note(sub, f"`{keyword}` is not enforced: {reason}")

    def note(self, sub: Sub, text: str) -> None:
        place = sub.path.removeprefix(self.root.path).lstrip(".")
        self.notes[f"{self.owner}{', at ' * bool(place)}{place}: {text}"] = None

    def follow(self, sub: Sub) -> Sub | None:
        """The target of the subschema's `$ref`. None, with a note, if that lies in another document."""
        reference = sub.schema["$ref"]
        address, _, fragment = reference.partition("#")
        target = self._named.get(address) if address else self.root
        if target is None:
            self.cannot_enforce(sub, "$ref", "other documents are not fetched")
            return None
        try:
            if fragment and not fragment.startswith("/"):
                target = self._named[f"#{fragment}"]
            schema, path = target.schema, target.path
            for escaped in unquote(fragment).split("/")[1:]:
                step = escaped.replace("~1", "/").replace("~0", "~")
                schema, path = schema[step if isinstance(schema, dict) else int(step)], f"{path}.{step}"
        except LookupError, TypeError, ValueError:
            raise RequestError(f"the `$ref` {reference[:200]!r} points at nothing in this schema", sub.path) from None
        if id(schema) in sub.via:
            raise RequestError(f"the `$ref` {reference[:200]!r} is a cycle that never reaches a value", sub.path)
        return Sub(schema, path, 0, (*sub.via, id(schema)), sub.lists)

    @cached_property
    def _named(self) -> dict[str, Sub]:
        """The subschemas that have an `$id` or an `$anchor`."""
        named = {}
        waiting = [self.root]
        while waiting:
            sub = waiting.pop()
            self.budget.spend(1, self.root.path)
            members = sub.schema if isinstance(sub.schema, dict) else dict(enumerate(sub.schema))
            for prefix, keyword in (("", "$id"), ("#", "$anchor")):
                if isinstance(name := members.get(keyword), str):
                    named[prefix + name.rstrip("#")] = sub
            inner = ((key, member) for key, member in members.items() if isinstance(member, dict | list))
            waiting += [Sub(member, f"{sub.path[:500]}.{key}") for key, member in inner]
        return named
