"""Takes `$ref`, `allOf`, `anyOf`, `oneOf`, `not`, `if` and dependencies out of a schema.

What is left is its disjunctive normal form: a list of clauses, of which a valid value fits at least one.

    {"type": "integer", "anyOf": [{"minimum": 5}, {"not": {"minimum": 0}}]}
    -> [an integer with minimum 5, an integer with exclusiveMaximum 0]

Only the value itself is expanded. The schemas of its members and items are left for later, so recursion ends.
"""

from collections.abc import Iterable, Sequence
from typing import Any

from msgspec import Struct, field
from msgspec.structs import replace

from chatcodec.base.errors import LimitError

from .clause import Clause
from .document import Subschema
from .keywords import DEPENDENCIES, IGNORED, REFERENCES, kind_of
from .negation import Branch, Negation, Negator, absent, implied
from .work import Walk

_MOST_EXACT_STEPS = 3000
"""Past this the conditions and negations are left out, with a note."""
_APPLICATORS = {"allOf", "anyOf", "oneOf", "not", "if", IGNORED, *REFERENCES, *DEPENDENCIES}
_READ_WITH_OTHERS = {"then", "else", "nullable"}


class _Draft(Struct):
    """A clause in the making: the subschemas still to take in, and the forks still to choose at."""

    clause: Clause
    todo: list[Subschema]
    forks: list[list[Branch]] = field(default_factory=list)
    negations: list[Negation] = field(default_factory=list)
    seen: set[int] = field(default_factory=set)

    def along(self, branch: Branch) -> _Draft:
        old = self.clause
        clause = replace(old, kinds=old.kinds & branch.kinds, said=dict(old.said), denied=dict(old.denied))
        for keyword, sub in branch.denied:
            clause.denied[keyword] = (*clause.denied.get(keyword, ()), sub)
        return _Draft(clause, list(branch.subs), list(self.forks), [*self.negations, *branch.negations], set(self.seen))


class _TooManyConditions(Exception):
    pass


class Expander:
    def __init__(self, walk: Walk) -> None:
        self.walk = walk
        self.negator = Negator(walk)
        self._known: dict[tuple[int, ...], list[Clause]] = {}

    def clauses(self, subs: Sequence[Subschema]) -> list[Clause]:
        """The clauses of a value that must fit all of these subschemas."""
        key = tuple([id(sub.keywords) for sub in subs])
        if key not in self._known:
            try:
                self._known[key] = self._expand(subs, exact=True)
            except _TooManyConditions:
                self._known[key] = self._expand(subs, exact=False)
        return self._known[key]

    def _expand(self, subs: Sequence[Subschema], exact: bool) -> list[Clause]:
        budget, document = self.walk.budget, self.walk.document
        whole = Clause(outermost=subs[0].keywords if len(subs) == 1 else None)
        clauses, waiting, before = [], [_Draft(whole, list(subs))], budget.left
        while waiting:
            draft = waiting.pop()
            if not self._absorb(draft, exact):
                continue
            spent = before - budget.left
            if exact and spent > _MOST_EXACT_STEPS:
                raise _TooManyConditions
            if spent > document.limits.schema_nodes // 10:
                advice = "simplify it or raise Limits.schema_nodes"
                raise LimitError(f"{document.path}: the schema's alternatives multiply; {advice}")
            branches = draft.forks.pop(0) if draft.forks else self._negate(draft, exact)
            if branches is None:
                clauses.append(draft.clause)
            else:
                self.walk.spend(len(branches) * (1 + (len(draft.seen) + len(draft.forks) + len(draft.negations)) // 50))
                waiting += [draft.along(branch) for branch in reversed(branches)]
        return clauses

    def _negate(self, draft: _Draft, exact: bool) -> list[Branch] | None:
        """The ways to fail the next subschema that must not hold. Negations come last, when most are moot."""
        while draft.negations:
            negation = draft.negations.pop()
            if not exact:
                self.walk.cannot_enforce(negation.owner, negation.keyword, "its alternatives multiply")
            elif (branches := self.negator.branches(negation, draft.clause)) is not None:
                return branches
        return None

    def _absorb(self, draft: _Draft, exact: bool) -> bool:
        """Take in the subschemas that are waiting. False if no value fits them."""
        clause = draft.clause
        for sub in draft.todo:
            self.walk.spend(1 + len(sub.keywords) // 4 + len(draft.seen) // 200)
            if id(sub.keywords) in draft.seen:
                continue
            draft.seen.add(id(sub.keywords))
            for keyword, value in sub.keywords.items():
                if keyword in _APPLICATORS:
                    self._apply(draft, sub, keyword, exact)
                elif keyword not in _READ_WITH_OTHERS:
                    clause.said[keyword] = (*clause.said.get(keyword, ()), sub)
                    if keyword == "type":
                        clause.kinds &= value
                    elif keyword in ("enum", "const"):
                        self._enumerate(draft, sub, value)
        return bool(clause.kinds) and clause.constants != {}

    def _apply(self, draft: _Draft, sub: Subschema, keyword: str, exact: bool) -> None:
        value = sub.keywords[keyword]
        if keyword == "$ref":
            draft.clause.is_shared = True
            if target := self.walk.follow(sub):
                draft.todo.append(target)
                if sub.keywords is draft.clause.outermost and len(sub.keywords) == 1:
                    draft.clause.outermost = target.keywords
        elif keyword in REFERENCES:
            self.walk.cannot_enforce(sub, keyword, "only `$ref` is followed")
        elif keyword == IGNORED:
            for slip in value.items():
                self.walk.cannot_enforce(sub, *slip)
        elif keyword == "not":
            draft.negations.append(Negation(sub.beside(value, ".not", lists=False), sub, keyword))
        elif keyword == "allOf":
            draft.todo += sub.options(keyword)
        elif keyword.endswith("Of"):
            draft.forks.append(list(self._alternatives(sub, keyword, exact)))
        elif not exact:
            self.walk.cannot_enforce(sub, keyword, "its alternatives multiply")
        elif keyword == "if":
            test = sub.beside(value, ".if", lists=False)
            then, otherwise = (sub.beside(sub.keywords.get(word, True), f".{word}") for word in ("then", "else"))
            draft.forks.append([Branch((test, then)), Branch((otherwise,), (Negation(test, sub, keyword),))])
        else:
            if len(value) > _MOST_EXACT_STEPS:
                raise _TooManyConditions
            for name, needs in value.items():
                self.walk.spend(4)
                present = implied(sub, {"required": [name]}), sub.beside(needs, f".{keyword}.{name[:80]}", lists=False)
                draft.forks.append([Branch((absent(sub, name),)), Branch(present)])

    def _alternatives(self, sub: Subschema, keyword: str, exact: bool) -> Iterable[Branch]:
        options = sub.options(keyword)
        self.walk.spend(len(options) // 2)
        if keyword == "oneOf" and not self.negator.are_tagged(options):
            if exact and len(options) ** 2 < _MOST_EXACT_STEPS:
                negations = [Negation(option, sub, keyword) for option in options]
                return (Branch((one,), tuple(n for n in negations if n.sub is not one)) for one in options)
            self.walk.cannot_enforce(sub, keyword, "a value may fit several of its many alternatives")
        return (Branch((option,)) for option in options)

    def _enumerate(self, draft: _Draft, sub: Subschema, values: list[Any]) -> None:
        """Scalars narrow the clause. A list or object becomes the schema that admits only it."""
        self.walk.spend(len(values) // 5)
        scalars = {(kind_of(v), v): v for v in values if not isinstance(v, list | tuple | dict)}
        if compound := [value for value in values if isinstance(value, list | tuple | dict)]:
            self.walk.spend(sum(3 + len(value) for value in compound))
            schemas = [{"enum": list(scalars.values())}, *map(_only, compound)]
            draft.forks.append([Branch((implied(sub, schema),)) for schema in schemas])
            return
        clause, known = draft.clause, draft.clause.constants
        self.walk.spend(len(known or ()) // 20)
        clause.kinds = clause.kinds.intersection(kind for kind, _ in scalars)
        clause.constants = scalars if known is None else {key: v for key, v in known.items() if key in scalars}


def _only(value: Any) -> dict[str, Any]:
    if isinstance(value, dict):
        properties = {key: {"const": member} for key, member in value.items()}
        return {"type": "object", "properties": properties, "required": list(value), "additionalProperties": False}
    return {"type": "array", "prefixItems": [{"const": item} for item in value], "items": False, "minItems": len(value)}
