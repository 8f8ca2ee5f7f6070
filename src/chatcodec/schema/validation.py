"""Checks a value against a schema, in counted steps.

Two things keep the work in step with the sizes of the schema and the value. What a `$ref`'s target says of a value is
worked out once, so a recursive union is not exponential in the depth. And subschemas are visited by generators on a
stack of our own, so depth costs no recursion. `format` is an annotation, as in the standard, and is not checked.
"""

import operator
from collections.abc import Callable, Generator, Iterable
from typing import Any

import msgspec
from msgspec import Struct

from chatcodec.base.errors import RequestError
from chatcodec.base.limits import DEFAULT_LIMITS, Limits
from chatcodec.base.records import Json

from .document import Document, Subschema
from .keywords import DEPENDENCIES, KEYWORDS, NUMBERS, REFERENCES, children, exact, kind_of
from .matching import finds
from .patterns import STANDARD, Regex, read_pattern
from .values import canonical, check_depth, too_deep
from .work import Budget

_BOUNDS: dict[str, tuple[Callable[[Any, Any], bool], str]] = {
    "minimum": (operator.ge, "must be at least {}"),
    "maximum": (operator.le, "must be at most {}"),
    "exclusiveMinimum": (operator.gt, "must be above {}"),
    "exclusiveMaximum": (operator.lt, "must be below {}"),
    "multipleOf": (lambda number, step: not exact(number) % exact(step), "must be a multiple of {}"),
}
for _name, _parts in {"Length": "characters", "Items": "items", "Properties": "properties"}.items():
    _BOUNDS[f"min{_name}"] = (lambda value, least: len(value) >= least, f"must have at least {{}} {_parts}")
    _BOUNDS[f"max{_name}"] = (lambda value, most: len(value) <= most, f"must have at most {{}} {_parts}")
_IN_PLACE = {"allOf", "anyOf", "oneOf", "not", "if", *REFERENCES, *DEPENDENCIES}
_UNEVALUATED = {"array": "unevaluatedItems", "object": "unevaluatedProperties"}
_WITH_SUBSCHEMAS = KEYWORDS.keys() - {"type", "enum", "const", "required", "pattern", "format", "uniqueItems", *_BOUNDS}
_WITH_SUBSCHEMAS -= {"minContains", "maxContains", *REFERENCES}


class Violation(Struct, gc=False):
    reason: str
    place: tuple[str | int, ...] = ()


type Outcome = Violation | set[str | int]
"""Why the value is invalid, or else the keys or places in it that the subschema has looked at."""
type Question = tuple[Subschema, Any, int, bool]
"""A subschema, a value, its depth, and whether every alternative must be tried, as `unevaluated...` needs."""
type Checking[T] = Generator[Question, Outcome, T]


class Validator:
    """Reads no more of the schema than values lead it to, and keeps no other state. Threads may share one.

    Its methods raise RequestError for a malformed schema or a `$ref` to another document, and LimitError for a value
    past `Limits.nesting` or work past `Limits.schema_nodes`. `path` is where the schema stands in the request.
    Each call has that much work to itself, unless it is given a `budget` to share with others.
    """

    def __init__(self, schema: Any, limits: Limits = DEFAULT_LIMITS, path: str = "schema") -> None:
        self._document = Document(schema, path, limits)

    def __reduce__(self) -> tuple[Any, ...]:
        return Validator, (self._document.schema, self._document.limits, self._document.path)

    def fault(self, value: Any, budget: Budget | None = None) -> str | None:
        """None if the decoded value is valid. Else why not, as "does not fit the schema at /city: must be ..."."""
        found = first_fault(self._document.root(), value, budget or Budget(self._document.limits))
        place = "/".join(str(step)[:80] for step in found.place) if found else ""
        return f"does not fit the schema at /{place}: {found.reason}" if found else None

    def fault_in_json(self, text: str, budget: Budget | None = None) -> str | None:
        """The same for JSON text, whose depth is checked before it is decoded."""
        check_depth(text, self._document.limits, "the value")
        try:
            value = msgspec.json.decode(text)
        except (ValueError, msgspec.DecodeError) as error:
            return f"is not valid JSON ({error})"
        return self.fault(value, budget)

    def check_schema(self, budget: Budget | None = None) -> None:
        """Read all that a value could lead to now, so that a bad schema is refused before anything is generated."""
        run = _Run(budget or Budget(self._document.limits), True)
        seen, waiting = set(), [self._document.root()]
        while waiting:
            sub = waiting.pop()
            run.spend(1)
            if id(keywords := sub.keywords) not in seen:
                seen.add(id(keywords))
                for pattern in (keywords.get("pattern", ""), *keywords.get("patternProperties", ())):
                    run.pattern(sub, pattern)
                waiting += [_target(sub, keyword) for keyword in REFERENCES if keyword in keywords]
                for keyword in filter(_WITH_SUBSCHEMAS.__contains__, keywords):
                    for holder, key in children(keywords, (keyword,)):
                        waiting.append(sub.inside(holder[key], f".{keyword}" + f".{key}"[:80] * (key != keyword)))


def first_fault(sub: Subschema, value: Any, budget: Budget) -> Violation | None:
    """A pattern that cannot be read gets the benefit of the doubt: the value must fail whether or not it matches."""
    run, question = _Run(budget, True), (sub, value, 0, False)
    outcome = run.answer(question)
    if not isinstance(outcome, Violation) or (
        run.has_guessed and isinstance(_Run(budget, False).answer(question), set)
    ):
        return None
    return outcome


def may_match(sub: Subschema, pattern: str, text: str, budget: Budget) -> bool:
    """Whether one of the subschema's patterns matches the text, or cannot be read."""
    return _Run(budget, True).matches(sub, pattern, text)


def _target(sub: Subschema, keyword: str) -> Subschema:
    """A dynamic reference is followed as `$ref` is, which is the same in a schema with no embedded documents."""
    if (target := sub.target(keyword)) is None:
        raise RequestError("a `$ref` must point inside its own schema, for output to be checked against it", sub.path)
    return target


class _Run:
    """One validation. Each `yield` asks a question, and is sent its outcome."""

    def __init__(self, budget: Budget, guess: bool) -> None:
        self.budget = budget
        self.guess = guess
        self.has_guessed = False
        self._outcomes: dict[tuple[int, int, bool], Outcome] = {}
        self._listed: dict[int, set[str]] = {}
        self._patterns: dict[str, Regex] = {}

    def spend(self, work: int) -> None:
        self.budget.spend(work, "validation")

    def answer(self, question: Question) -> Outcome:
        stack = [self._check(*question)]
        outcome: Any = None
        while stack:
            try:
                stack.append(self._check(*stack[-1].send(outcome)))
                outcome = None
            except StopIteration as end:
                stack.pop()
                outcome = end.value
        return outcome  # type: ignore[no-any-return]

    def pattern(self, sub: Subschema, text: str) -> Regex:
        if text not in self._patterns:
            self._patterns[text] = read_pattern(text, STANDARD)
            self.spend(self._patterns[text].cost)
        if (pattern := self._patterns[text]).is_malformed:
            raise RequestError(f"{text[:80]!r} is no regular expression: {pattern.fault}", sub.path)
        return pattern

    def matches(self, sub: Subschema, pattern: str, text: str) -> bool:
        read = self.pattern(sub, pattern)
        self.has_guessed |= not read.root
        return finds(read, text, self.spend) if read.root else self.guess

    def _check(self, sub: Subschema, value: Any, depth: int, thorough: bool) -> Checking[Outcome]:
        keywords, kind = sub.keywords, kind_of(value)
        self.spend(1 + len(keywords) // 3)
        if kind is None:
            return Violation("is not JSON")
        if kind in _UNEVALUATED and depth >= self.budget.limits.nesting:
            raise too_deep("the value", self.budget.limits)
        for keyword in keywords:
            if keyword in KEYWORDS and kind in KEYWORDS[keyword][0] and (reason := self._broken(sub, keyword, value)):
                return Violation(reason)
        seen: set[str | int] = set()
        rest = _UNEVALUATED.get(kind) in keywords
        if kind in _UNEVALUATED:
            inside = self._members if kind == "object" else self._items
            if fault := (yield from inside(sub, value, depth + 1, seen)):
                return fault
        for keyword in keywords:
            if keyword in _IN_PLACE and kind in KEYWORDS[keyword][0]:
                for outcome in (yield from self._in_place(sub, keyword, (value, depth, thorough or rest))):
                    if isinstance(outcome, Violation):
                        return outcome
                    self.spend(len(outcome) // 50)
                    seen |= outcome
        if rest:
            other = sub.under(_UNEVALUATED[kind])
            keys = [key for key in (value if kind == "object" else range(len(value))) if key not in seen]
            return (yield from self._each(((key, other) for key in keys), value, depth + 1, seen)) or seen
        return seen

    def _broken(self, sub: Subschema, keyword: str, value: Any) -> str | None:
        """Why the value fails a keyword that holds no subschema, if it does."""
        demand = sub.keywords[keyword]
        if keyword == "type" and kind_of(value) not in demand:
            names = sorted({"number" if kind in NUMBERS <= demand else kind for kind in demand})
            return f"must be of type {' or '.join(names)}" if names else "is not allowed"
        if keyword in _BOUNDS:
            self.spend(3 * (keyword == "multipleOf"))
            holds, reason = _BOUNDS[keyword]
            return None if holds(value, demand) else reason.format(demand)
        if keyword in ("enum", "const"):
            if id(demand) not in self._listed:
                self._listed[id(demand)] = {canonical(each, self.budget) for each in demand}
            return None if canonical(value, self.budget) in self._listed[id(demand)] else f"is not in `{keyword}`"
        if keyword == "required":
            self.spend(len(demand) // 50)
            return next((f"lacks the required {name[:80]!r}" for name in demand if name not in value), None)
        if keyword == "pattern" and not self.matches(sub, demand, value):
            return f"must match {demand[:80]!r}"
        if keyword == "uniqueItems" and demand and len({canonical(item, self.budget) for item in value}) < len(value):
            return "must not hold an item twice"
        return None

    def _each(
        self, parts: Iterable[tuple[Any, Subschema]], value: Any, depth: int, seen: set[str | int]
    ) -> Checking[Violation | None]:
        """Check members or items, each by its key or place."""
        for key, sub in parts:
            if isinstance(outcome := (yield sub, value[key], depth, False), Violation):
                return Violation(outcome.reason, (key, *outcome.place))
            seen.add(key)
        return None

    def _members(self, sub: Subschema, value: Json, depth: int, seen: set[str | int]) -> Checking[Violation | None]:
        keywords = sub.keywords
        listed, patterns = keywords.get("properties", ()), keywords.get("patternProperties", ())
        other = sub.under("additionalProperties") if "additionalProperties" in keywords else None
        self.spend(len(value) * (1 + len(patterns)) // 10)
        for key in value if "propertyNames" in keywords else ():
            if isinstance(outcome := (yield sub.under("propertyNames"), key, depth, False), Violation):
                return Violation(f"its key {outcome.reason}", (key,))

        def applying(key: str) -> list[Subschema]:
            subs = [sub.patterned(pattern) for pattern in patterns if self.matches(sub, pattern, key)]
            return [sub.property(key), *subs] if key in listed else subs or ([other] if other else [])

        keys = value if patterns or other else [key for key in value if key in listed]
        return (yield from self._each(((key, each) for key in keys for each in applying(key)), value, depth, seen))

    def _items(self, sub: Subschema, value: list[Any], depth: int, seen: set[str | int]) -> Checking[Violation | None]:
        keywords, first = sub.keywords, sub.prefix_size()
        other = sub.item(first)
        places = range(len(value) if other else min(first, len(value)))
        parts = ((at, each) for at in places if (each := sub.item(at) if at < first else other))
        if (fault := (yield from self._each(parts, value, depth, seen))) or "contains" not in keywords:
            return fault
        wanted, count = sub.under("contains"), 0
        for at in range(len(value)):
            count += not (yield from self._each([(at, wanted)], value, depth, seen))
        if not keywords.get("minContains", 1) <= count <= keywords.get("maxContains", count):
            return Violation(f"has {count} items that fit `contains`")
        return None

    def _in_place(self, sub: Subschema, keyword: str, about: tuple[Any, int, bool]) -> Checking[list[Outcome]]:
        """The outcomes that count, of a keyword whose subschemas are about the value itself."""
        demand, (value, _, thorough) = sub.keywords[keyword], about
        if keyword in REFERENCES:
            target = _target(sub, keyword)
            if (key := (id(target.keywords), id(value), thorough)) not in self._outcomes:
                self._outcomes[key] = yield target, *about
            return [self._outcomes[key]]
        if keyword in ("not", "if"):
            test = yield sub.beside(demand, f".{keyword}"), *about
            if keyword == "not":
                return [] if isinstance(test, Violation) else [Violation("must not fit the schema under `not`")]
            word, outcomes = ("else", []) if isinstance(test, Violation) else ("then", [test])
            return [*outcomes, (yield sub.beside(sub.keywords.get(word, True), f".{word}"), *about)]
        self.spend(len(demand) // 3)
        if keyword in DEPENDENCIES:
            options = [sub.beside(needs, f".{keyword}.{name[:80]}") for name, needs in demand.items() if name in value]
        else:
            options = sub.options(keyword)
        faults: list[Violation] = []
        fitting: list[Outcome] = []
        for option in options:
            if not isinstance(outcome := (yield option, *about), Violation):
                fitting.append(outcome)
                if keyword == "anyOf" and not thorough:
                    break
            elif keyword in ("anyOf", "oneOf"):
                faults.append(outcome)
            else:
                return [outcome]
        if keyword == "oneOf" and len(fitting) > 1:
            return [Violation("fits more than one alternative of `oneOf`")]
        if keyword in ("anyOf", "oneOf") and not fitting:
            # The alternative that got furthest into the value is most likely the one that was meant.
            return [
                max([Violation(f"fits no alternative of `{keyword}`"), *faults], key=lambda fault: len(fault.place))
            ]
        return fitting
