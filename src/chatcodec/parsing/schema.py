"""What a tool's JSON Schema says of the type of a value, for syntaxes that write `7` and `"7"` alike.

It never raises, so a schema that makes no sense counts as no schema.
"""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any

from chatcodec.base.cache import MB, Cache, size_of
from chatcodec.base.errors import ChatError
from chatcodec.base.limits import DEFAULT_LIMITS
from chatcodec.base.records import Tool
from chatcodec.parsing.matching import odd_ones
from chatcodec.parsing.values import literal
from chatcodec.schema import KINDS, Budget, Clause, Document, Expander, Subschema, Walk, first_fault, may_match

_INITIALS = {'"': "string", "t": "boolean", "f": "boolean", "n": "null", "[": "array", "{": "object"}
_PARTS = 10
"""The parser must never take long, so each question gets a tenth of the usual work. Matching a key gets less still."""
_READ_FACTOR, _STEP_BYTES, _KEY_BYTES = 6, 1500, 200
"""The most that a schema grows by being read, that a step of expansion leaves behind, and that a key takes."""

type Alternatives = Sequence[Sequence[Subschema]]


class Schema:
    """What one value may be: it fits all the subschemas of some alternative. `types` is empty if they do not say."""

    def __init__(self, tool: _ToolSchemas | None = None, alternatives: Alternatives = ()) -> None:
        self._tool = tool
        self._alternatives = alternatives
        self._clauses = tool.expand(alternatives) if tool else []
        self._members: dict[str | int | None, Schema] = {}
        kinds = {kind for clause in self._clauses for kind in clause.intended_kinds()}
        self.types = set() if kinds == KINDS else {"number" if kind == "fraction" else kind for kind in kinds}
        self.keys = frozenset(self.names("properties"))
        self.odd_keys = odd_ones(self.keys)
        self._prefix_size = max([clause.prefix_size() for clause in self._clauses], default=0)
        self._has_patterns = any("patternProperties" in clause.said for clause in self._clauses)

    def names(self, keyword: str) -> list[str]:
        """The keys under "properties" or "required". What only a condition or a negation requires is left out."""
        said = {id(sub.keywords): sub for clause in self._clauses for sub in clause.said.get(keyword, ())}
        subs = (sub for sub in said.values() if sub.lists or keyword == "properties")
        return [name for sub in subs for name in sub.keywords[keyword]]

    def member(self, key: str | int) -> Schema:
        """The schema of an object's member, or of a list's item."""
        if member := self._members.get(key):
            return member
        if self._tool is None:
            return self
        # Output can hold any number of keys and items, so those that the schema does not tell apart are kept as one.
        slot = min(key, self._prefix_size) if isinstance(key, int) else key if key in self.keys else None
        if slot is None and self._has_patterns:
            return self._tool.schema(self._applying(key))
        if slot not in self._members:
            self._members[slot] = self._tool.schema(self._applying(slot))
            self._tool.grow(_KEY_BYTES + size_of(slot))
        return self._members[slot]

    def admits(self, value: Any) -> bool:
        """Whether a decoded value is valid. True if that cannot be told."""
        budget = Budget(DEFAULT_LIMITS, _PARTS)
        with suppress(ChatError):
            fits = (not any(first_fault(sub, value, budget) for sub in subs) for subs in self._alternatives)
            return not self._alternatives or any(fits)
        return True

    def _applying(self, key: str | int | None) -> Iterable[list[Subschema]]:
        budget = Budget(DEFAULT_LIMITS, _PARTS**2)
        for clause in self._clauses:
            if isinstance(key, int):
                yield clause.item(key)
            else:
                patterns = clause.patterns() if key is not None else ()
                yield clause.member(key, [each for each in patterns if may_match(*each, key or "", budget)])


class _ToolSchemas:
    """All that has been worked out about one tool. It is weighed again whenever it grows."""

    def __init__(self, tool: Tool) -> None:
        self.tool = tool
        self.size = _READ_FACTOR * size_of(tool)
        self._known: dict[frozenset[tuple[int, ...]], Schema] = {}
        self.root = NO_SCHEMA
        with suppress(ChatError):
            self.root = Schema(self, [[Document(tool.parameters, "", DEFAULT_LIMITS).root()]])
        self.grow(_STEP_BYTES + _KEY_BYTES * len(self.root.keys))

    def schema(self, alternatives: Iterable[list[Subschema]]) -> Schema:
        """One for each set of subschemas, so that a recursive schema is a finite graph."""
        found = {}
        with suppress(ChatError):
            found = {tuple([id(sub.keywords) for sub in subs]): subs for subs in alternatives if subs}
        if (key := frozenset(found)) not in self._known:
            self._known[key] = schema = Schema(self, list(found.values()))
            self.grow(_STEP_BYTES + _KEY_BYTES * len(schema.keys))
        return self._known[key]

    def expand(self, alternatives: Alternatives) -> list[Clause]:
        budget, clauses = Budget(DEFAULT_LIMITS, _PARTS), []
        with suppress(ChatError):
            clauses = [each for subs in alternatives for each in Expander(Walk(subs[0].document, budget)).clauses(subs)]
        self.size += _STEP_BYTES * (Budget(DEFAULT_LIMITS, _PARTS).left - budget.left + sum(map(len, alternatives)))
        return clauses

    def grow(self, size: int) -> None:
        self.size += size
        _TOOLS.put(id(self.tool), self, self.size)


NO_SCHEMA = Schema()
_TOOLS: Cache[int, _ToolSchemas] = Cache(16 * MB)


def schema_of(tool: Tool | None) -> Schema:
    """Requests that repeat their tools share the records, and so share what has been worked out about them."""
    return NO_SCHEMA if tool is None else (_TOOLS.get(id(tool)) or _ToolSchemas(tool)).root


def typed(text: str, types: set[str], words: tuple[str, ...], nesting: int) -> str | None:
    """The JSON that a raw value stands for, or None if it is a string as written."""
    bare = text.strip()
    if types and "string" not in types:
        return literal(bare.lower() if bare.lower() in ("true", "false", "null") else bare, nesting)
    value = literal(bare, nesting)
    if value is None or value[0] == '"':
        return None
    if not types:
        return value
    kind = _INITIALS.get(value[0]) or ("integer" if value.lstrip("-").isdigit() else "number")
    if kind in ("boolean", "null") and bare != value and bare not in words:
        return None
    return value if kind in types or (kind == "integer" and "number" in types) else None
