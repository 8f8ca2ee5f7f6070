"""Builds the grammar of a schema's values, in a given notation.

Everything that the grammar admits is valid, apart from what the walk's notes list. Not all that is valid is
admitted: numbers have a bounded count of digits, and an object that lists properties takes no others unasked.
"""

from collections.abc import Hashable, Sequence
from typing import Any

from chatcodec.base.errors import RequestError
from chatcodec.base.records import Json
from chatcodec.schema import KEYWORDS, NUMBERS, Clause, Expander, Subschema, Walk

from ..analysis import can_end, rules_that
from ..notation import NOTHING, Layout, Value, united
from ..tree import NEVER, Node, Ref, choice, rule
from .arrays import array
from .numbers import numbers
from .objects import members
from .strings import strings

_CONTAINERS = frozenset({"array", "object"})
_MOST_INLINE = 8
"""Deeper containers become rules that are built later, so neither the tree nor the stack grows deep."""


class Values:
    """One for each document. `rules` and `shared` values serve all the documents of a grammar."""

    def __init__(self, walk: Walk, layout: Layout, rules: dict[str, Node], shared: dict[Any, Value]) -> None:
        self.walk = walk
        self.layout = layout
        self.expander = Expander(walk)
        self.impossible = ""
        """The path of the first subschema that was needed and that no value fits."""
        self._rules = rules
        self._shared = shared
        self._values: dict[Any, Value] = {}
        self._keys: dict[tuple[object, ...], str] = {}
        self._waiting: list[tuple[str, Clause, str]] = []
        self._endless: set[str] = set()
        self._depth = 0

    def whole(self) -> Value:
        """The document's values."""
        while True:
            value = self.value([self.walk.document.root()])
            if self._is_settled():
                self._check(value != NOTHING)
                return value

    def arguments(self, layout: Layout) -> Node:
        """The document's objects, with their top level in another layout."""
        while True:
            clauses = self.expander.clauses([self.walk.document.root()])
            node = choice([members(self, clause, layout) for clause in clauses if "object" in clause.kinds])
            if self._is_settled():
                self._check(node is not NEVER)
                return node

    def value(self, subs: Sequence[Subschema]) -> Value:
        """What fits all of these subschemas."""
        self.walk.spend(1 + len(subs) // 2)
        known, key = self._shared, self._shared_key(subs[0]) if len(subs) == 1 else None
        if key is None:
            known, key = self._values, tuple([id(sub.keywords) for sub in subs if sub.keywords])
        if key not in known:
            found = [self.of_clause(clause) for clause in self.expander.clauses(subs)]
            known[key] = found[0] if len(found) == 1 else united(found)
        return known[key]

    def _shared_key(self, sub: Subschema) -> Hashable | None:
        """Most parameters are just a scalar type, or a list of one. Those mean the same in every document."""
        keywords = sub.keywords
        if len(keywords) == 2 and keywords.get("type") == {"array"} and type(keywords.get("items")) is dict:
            kinds = _scalar_kinds(sub.under("items").keywords) if self._depth < _MOST_INLINE else None
            return kinds and (kinds, self.layout)
        return _scalar_kinds(keywords)

    def of_clause(self, clause: Clause) -> Value:
        self.walk.spend(1 + clause.size() // 10)
        kinds = clause.intended_kinds()
        texts = strings(clause, self.walk) if "string" in kinds else NEVER
        return Value(
            texts,
            *((NEVER, NEVER) if kinds.isdisjoint(NUMBERS) else numbers(clause, self.walk)),
            _words(clause, kinds) if "boolean" in kinds or "null" in kinds else (),
            self._container(clause, "array") if "array" in kinds else NEVER,
            self._container(clause, "object") if "object" in kinds else NEVER,
            texts is not NEVER and not kinds.isdisjoint(NUMBERS),
        )

    def _container(self, clause: Clause, kind: str) -> Node:
        about = [(word, subs) for word, subs in clause.said.items() if word != "type" and kind in KEYWORDS[word][0]]
        if about and not clause.is_shared and self._depth < _MOST_INLINE:
            self._depth += 1
            node = self._built(clause, kind)
            self._depth -= 1
            return rule(kind, node)
        identity = (kind, *[(word, id(sub.keywords), sub.lists) for word, subs in about for sub in subs])
        if identity not in self._keys:
            self._keys[identity] = key = str(len(self._rules))
            self._rules[key] = NEVER
        key = self._keys[identity]
        if key in self._endless:
            return NEVER
        if self._rules[key] is NEVER:
            self._rules[key] = Ref(key)
            self._waiting.append((key, clause, kind))
        return Ref(key)

    def _built(self, clause: Clause, kind: str) -> Node:
        return array(self, clause) if kind == "array" else members(self, clause, self.layout)

    def _is_settled(self) -> bool:
        """Build the waiting rules. If some admit no finite value, start afresh without them."""
        if not self._keys:
            return True
        while self._waiting:
            key, clause, kind = self._waiting.pop()
            self._rules[key] = self._built(clause, kind)
        own = {key: self._rules[key] for key in self._keys.values() if key not in self._endless}
        endless = own.keys() - rules_that(can_end, own)
        if endless:
            self._endless |= endless
            self._rules.update(dict.fromkeys(own, NEVER))
            self._values.clear()
        return not endless

    def _check(self, is_possible: bool) -> None:
        if not is_possible:
            raise RequestError(
                "no value that this template can write fits this schema: "
                "look for keywords that contradict each other, or a required `$ref` cycle",
                self.impossible or self.walk.document.path,
            )


def _scalar_kinds(keywords: Json) -> frozenset[str] | None:
    """The kinds of a subschema that has only a `type`, if none is a container."""
    kinds = keywords.get("type") if len(keywords) == 1 else None
    return kinds if kinds and kinds.isdisjoint(_CONTAINERS) else None


def _words(clause: Clause, kinds: frozenset[str]) -> tuple[bool | None, ...]:
    return tuple(
        word
        for kind, word in (("boolean", True), ("boolean", False), ("null", None))
        if kind in kinds
        and (clause.constants is None or (kind, word) in clause.constants)
        and not any(word is value for value in clause.refused())
    )
