"""Takes `$ref`, `allOf`, `anyOf`, `oneOf`, `not`, `if` and dependencies out of a schema.

What is left is a list of shapes. A value is valid if it fits any one, and a shape is plain keywords that must all hold.
"""

from collections.abc import Iterable, Sequence
from typing import Any

from msgspec import Struct, field
from msgspec.structs import replace

from chatcodec.base.errors import LimitError

from .document import Document
from .keywords import Sub, keywords_of, kind_of, kinds_of
from .negation import Denial, Negator, Way
from .shape import Shape

_MOST_EXACT_STEPS = 3000
_DEPENDENCIES = ("dependentRequired", "dependentSchemas", "dependencies")
_APPLICATORS = {"$ref", "$dynamicRef", "$recursiveRef", "allOf", "anyOf", "oneOf", "not", "if", *_DEPENDENCIES}


class _Branch(Struct):
    shape: Shape
    todo: list[Sub]
    forks: list[list[Way]] = field(default_factory=list)
    denials: list[Denial] = field(default_factory=list)
    seen: set[int] = field(default_factory=set)

    def along(self, way: Way) -> _Branch:
        old = self.shape
        shape = replace(old, kinds=old.kinds & way.kinds, said=dict(old.said), denied=dict(old.denied))
        for keyword, sub in way.denied:
            shape.denied[keyword] = (*shape.denied.get(keyword, ()), sub)
        return _Branch(shape, list(way.subs), list(self.forks), [*self.denials, *way.denials], set(self.seen))


class _TooManyConditions(Exception):
    pass


class Expander:
    """Keeps every schema that it makes up, since subschemas are told apart by their identity."""

    def __init__(self, document: Document) -> None:
        self.document = document
        self.negator = Negator(document)
        self._known: dict[tuple[int, ...], tuple[Sequence[Sub], list[Shape]]] = {}

    def shapes(self, subs: Sequence[Sub]) -> list[Shape]:
        """The shapes of a value that must fit all of these subschemas."""
        key = tuple([id(sub.schema) for sub in subs])
        if key not in self._known:
            try:
                self._known[key] = subs, self._expand(subs, exact=True)
            except _TooManyConditions:
                self._known[key] = subs, self._expand(subs, exact=False)
        return self._known[key][1]

    def _expand(self, subs: Sequence[Sub], exact: bool) -> list[Shape]:
        budget, path = self.document.budget, self.document.root.path
        whole = Shape(outermost=subs[0].schema if len(subs) == 1 else None)
        shapes, waiting, before = [], [_Branch(whole, list(subs))], budget.left
        while waiting:
            branch = waiting.pop()
            if not self._absorb(branch, exact):
                continue
            spent = before - budget.left
            if exact and spent > _MOST_EXACT_STEPS:
                raise _TooManyConditions
            if spent > budget.limits.schema_nodes // 10:
                raise LimitError(
                    f"{path}: the schema's alternatives multiply; simplify it or raise Limits.schema_nodes"
                )
            ways = branch.forks.pop(0) if branch.forks else self._deny(branch, exact)
            if ways is None:
                shapes.append(branch.shape)
            else:
                budget.spend(len(ways) * (1 + len(branch.seen) // 100), path)
                waiting += [branch.along(way) for way in reversed(ways)]
        return shapes

    def _deny(self, branch: _Branch, exact: bool) -> list[Way] | None:
        """The ways to fail the next subschema that must not hold. Denials come last, when most are moot."""
        while branch.denials:
            denial = branch.denials.pop()
            if not exact:
                self.document.cannot_enforce(denial.owner, denial.keyword, "its alternatives multiply")
            elif (ways := self.negator.ways(denial, branch.shape)) is not None:
                return ways
        return None

    def _absorb(self, branch: _Branch, exact: bool) -> bool:
        """Take in the subschemas that are waiting. False if no value fits them."""
        shape = branch.shape
        for sub in branch.todo:
            self.document.visit(sub)
            if sub.schema is False:
                return False
            if sub.schema is True or id(sub.schema) in branch.seen:
                continue
            branch.seen.add(id(sub.schema))
            for keyword in keywords_of(sub):
                if keyword in _APPLICATORS:
                    self._apply(branch, sub, keyword, exact)
                    continue
                shape.said[keyword] = (*shape.said.get(keyword, ()), sub)
                if keyword == "type":
                    shape.kinds &= kinds_of(sub)
                elif keyword in ("enum", "const"):
                    self._enumerate(branch, sub, keyword)
        return bool(shape.kinds) and shape.constants != {}

    def _apply(self, branch: _Branch, sub: Sub, keyword: str, exact: bool) -> None:
        value = sub.schema[keyword]
        if keyword == "$ref":
            branch.shape.is_shared = True
            if target := self.document.follow(sub):
                branch.todo.append(target)
                if sub.schema is branch.shape.outermost and keywords_of(sub) == ["$ref"]:
                    branch.shape.outermost = target.schema
        elif keyword.startswith("$"):
            self.document.cannot_enforce(sub, keyword, "only `$ref` is followed")
        elif keyword == "not":
            branch.denials.append(Denial(sub.beside(value, ".not", lists=False), sub, keyword))
        elif keyword.endswith("Of"):
            options = [sub.beside(option, f".{keyword}[{n}]") for n, option in enumerate(value)]
            if keyword == "allOf":
                branch.todo += options
            else:
                branch.forks.append(list(self._alternatives(sub, keyword, options, exact)))
        elif not exact:
            self.document.cannot_enforce(sub, keyword, "its alternatives multiply")
        elif keyword == "if":
            condition = sub.beside(value, ".if", lists=False)
            then, otherwise = (sub.beside(sub.schema.get(word, True), f".{word}") for word in ("then", "else"))
            branch.forks.append([Way((condition, then)), Way((otherwise,), (Denial(condition, sub, keyword),))])
        else:
            for name, needs in value.items():
                absent, present = self.negator.absent(sub, name), self.negator.made(sub, {"required": [name]})
                step = f".{keyword}.{name}"
                then = sub.beside({"required": needs} if isinstance(needs, list) else needs, step, lists=False)
                branch.forks.append([Way((absent,)), Way((present, self.negator.kept(then)))])

    def _alternatives(self, sub: Sub, keyword: str, options: list[Sub], exact: bool) -> Iterable[Way]:
        if keyword == "oneOf" and not self.negator.are_tagged(options):
            if exact and len(options) ** 2 < _MOST_EXACT_STEPS:
                return (Way((one,), tuple(Denial(o, sub, keyword) for o in options if o is not one)) for one in options)
            self.document.cannot_enforce(sub, keyword, "a value may fit several of its many alternatives")
        return (Way((option,)) for option in options)

    def _enumerate(self, branch: _Branch, sub: Sub, keyword: str) -> None:
        """Scalars narrow the shape. A list or object becomes the schema that admits only it."""
        values = sub.schema["enum"] if keyword == "enum" else [sub.schema["const"]]
        self.document.budget.spend(len(values) // 10, sub.path)
        kinds = [kind_of(value, f"{sub.path}.{keyword}") for value in values]
        if not self.document.strict and sub.schema.get("type") and kinds_of(sub).isdisjoint(kinds):
            # A common slip, as is an empty list made from data. One such tool should not refuse the whole request.
            self.document.cannot_enforce(sub, keyword, "none of its values has the schema's type")
            return
        scalars = {(k, v): v for k, v in zip(kinds, values, strict=True) if k not in ("array", "object")}
        if compound := [value for value in values if isinstance(value, list | tuple | dict)]:
            schemas = [{"enum": list(scalars.values())}, *map(_only, compound)]
            branch.forks.append([Way((self.negator.made(sub, schema),)) for schema in schemas])
            return
        shape = branch.shape
        shape.kinds &= frozenset(kinds)
        shape.constants = (
            scalars if shape.constants is None else {k: v for k, v in shape.constants.items() if k in scalars}
        )


def _only(value: Any) -> dict[str, Any]:
    if isinstance(value, dict):
        properties = {key: {"const": member} for key, member in value.items()}
        return {"type": "object", "properties": properties, "required": list(value), "additionalProperties": False}
    return {"type": "array", "prefixItems": [{"const": item} for item in value], "items": False, "minItems": len(value)}
