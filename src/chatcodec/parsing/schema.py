"""What a tool's JSON Schema says of the type of a value, for syntaxes that write `7` and `"7"` alike.

This only tells types apart and never refuses a value, so a schema that makes no sense counts as no schema.
"""

from collections.abc import Iterable, Sequence
from contextlib import suppress

from chatcodec.base.cache import Cache
from chatcodec.base.errors import ChatError
from chatcodec.base.limits import DEFAULT_LIMITS
from chatcodec.base.records import Tool
from chatcodec.parsing.matching import odd_ones
from chatcodec.parsing.values import literal
from chatcodec.schema import KINDS, Budget, Clause, Document, Expander, Subschema, Walk

_KEPT_LEVELS = 2
_INITIALS = {'"': "string", "t": "boolean", "f": "boolean", "n": "null", "[": "array", "{": "object"}


class Schema:
    """The clauses of one value, as the grammar has them. `types` is empty if they do not say."""

    def __init__(self, clauses: Sequence[Clause] = (), depth: int = 0) -> None:
        self._clauses = clauses
        self._depth = depth
        self._members: dict[str | int, Schema] = {}
        kinds = {kind for clause in clauses for kind in clause.intended_kinds()}
        self.types = set() if kinds == KINDS else {"number" if kind == "fraction" else kind for kind in kinds}
        self.keys = frozenset(self.names("properties"))
        self.odd_keys = odd_ones(self.keys)

    def names(self, keyword: str) -> list[str]:
        """The keys under "properties" or "required"."""
        said = (sub for clause in self._clauses for sub in clause.said.get(keyword, ()) if sub.lists)
        return [name for sub in said for name in sub.keywords[keyword]]

    def member(self, key: str | int) -> Schema:
        """The schema of an object's member, or of a list's item."""
        if member := self._members.get(key):
            return member
        member = _expanded((subs for clause in self._clauses for subs in _member(clause, key)), self._depth + 1)
        if key in self.keys and self._depth < _KEPT_LEVELS:  # A model's output must not make this grow for ever.
            self._members[key] = member
        return member


_SCHEMAS: Cache[int, tuple[Tool, Schema]] = Cache(256)


def schema_of(tool: Tool | None) -> Schema:
    """Requests that repeat their tools share the records, and so share what has been worked out about them."""
    if tool is None:
        return Schema()
    if known := _SCHEMAS.get(id(tool)):
        return known[1]
    roots = ([document.root()] for document in [Document(tool.parameters, "", DEFAULT_LIMITS)])
    return _SCHEMAS.put(id(tool), (tool, _expanded(roots, 0)), 1)[1]


def _expanded(alternatives: Iterable[list[Subschema]], depth: int) -> Schema:
    budget, clauses = Budget(DEFAULT_LIMITS.schema_nodes // 10), []
    with suppress(ChatError):
        for subs in filter(None, alternatives):
            clauses += Expander(Walk(subs[0].document, budget)).clauses(subs)
    return Schema(clauses, depth)


def _member(clause: Clause, key: str | int) -> list[list[Subschema]]:
    if isinstance(key, int):
        return clause.positions()[: key + 1][-1:]
    # A caller's regex is never run on a model's text: any of the patterns may be the one.
    return [clause.member(key), *(clause.member(key, [pattern]) for pattern in clause.patterns())]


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
