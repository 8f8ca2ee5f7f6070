"""The objects that a clause admits."""

from itertools import product
from typing import TYPE_CHECKING

from chatcodec.base.limits import MOST_TRACKED
from chatcodec.schema import Clause, Subschema

from ..automata import admits
from ..metering import TooLarge
from ..notation import NOTHING, Layout, Value
from ..plans import MOST_REQUIRED, graph, in_any_order, in_order
from ..tree import NEVER, Node, choice, literal
from .strings import matching, narrowed

if TYPE_CHECKING:
    from .values import Values

_MOST_PATTERNS = 4
_MOST_COUNTED = 200
_STRING = {"type": "string"}

type KeyPattern = tuple[tuple[Subschema, str], Node, Node]
"""One of `patternProperties`, the keys that surely match it, and those that may."""
type Member = tuple[str, bool, Node]
"""A key, whether it is required, and the member as it is written."""


def members(values: Values, clause: Clause, layout: Layout) -> Node:
    said, walk = clause.said, values.walk
    required = set(clause.required())
    patterns = _patterns(values, clause) if "patternProperties" in said else []
    keys = _keys(values, clause) if "propertyNames" in said else None
    names = clause.names()
    owners = sum(len(said.get(word, ())) for word in ("properties", "additionalProperties", "unevaluatedProperties"))
    walk.spend(len(names) * (2 + owners // 10) + sum(map(len, names)) // 50)
    listed: list[Member] = []
    for name in names:
        subs = clause.member(name, [pattern for pattern, _, maybe in patterns if _may_match(maybe, name)])
        is_allowed = keys is None or _may_match(keys, name)
        node = layout.member(name, values.value(subs) if is_allowed else NOTHING)
        if node is not NEVER:
            listed.append((name, name in required, node))
        elif name in required:
            values.impossible = values.impossible or (subs[0].path if subs else "")
            return NEVER
    extra = NEVER if clause.is_closed() else _extra(values, clause, layout, patterns, keys)
    least, most = clause.count("Properties")
    if extra is NEVER and most is not None and most >= len(listed):
        most = None
    if max(least, most or 0) * (len(listed) + 1) > _MOST_COUNTED * 20 or max(least, most or 0) > _MOST_COUNTED:
        for keyword in {"minProperties", "maxProperties"} & said.keys():
            walk.cannot_enforce(said[keyword][0], keyword)
        least, most = 0, None
    return layout.object(arranged(listed, extra, layout.separator, least, most, layout.any_order))


def arranged(listed: list[Member], extra: Node, separator: Node, least: int, most: int | None, any_order: bool) -> Node:
    """The members in each order that a grammar of fair size can allow."""

    def plan(tracked: list[Member], others: Node, order: bool) -> Node:
        flags = tuple([is_required for _, is_required, _ in tracked])
        states = (in_any_order if order else in_order)(flags, others is not NEVER, least, most)
        return graph(states, (separator, others, *[node for _, _, node in tracked]))

    if not any_order or (len(listed) > MOST_TRACKED and (least or most is not None)):
        return plan(listed, extra, False)
    if len(listed) <= MOST_TRACKED:
        return plan(listed, extra, True)
    needed = [member for member in listed if member[1]]
    others = choice([extra, *(node for _, is_required, node in listed if not is_required)])
    # Some templates sort the keys, and their models learn that order.
    by_key = sorted(needed, key=lambda member: member[0].lower()) if len(needed) > MOST_REQUIRED else needed
    return choice(plan(order, others, True) for order in ([needed] if by_key == needed else [needed, by_key]))


def _patterns(values: Values, clause: Clause) -> list[KeyPattern]:
    found = []
    for owner, pattern in clause.patterns():
        values.walk.spend(2)
        surely, maybe = (matching(pattern, values.walk, owner, "patternProperties", wide) for wide in (False, True))
        if surely is not None and maybe is not None:
            found.append(((owner, pattern), surely, maybe))
    return found


def _keys(values: Values, clause: Clause) -> Node:
    subs = [sub.under("propertyNames") for sub in clause.said["propertyNames"]]
    return values.value([*subs, subs[0].beside(_STRING, "")]).strings


def _may_match(keys: Node, name: str) -> bool:
    try:
        return admits(keys, name)
    except TooLarge:
        return True


def _extra(values: Values, clause: Clause, layout: Layout, patterns: list[KeyPattern], keys: Node | None) -> Node:
    """A member that is not listed. Its key matches some set of the patterns, and that set decides its value."""
    walk = values.walk
    owner = next((subs[0] for subs in clause.said.values()), walk.document.root())
    if layout.free_keys is NEVER:
        walk.note(owner, "this template's syntax lets a grammar write only the properties that are listed")
        return NEVER
    size = len(patterns)
    walk.spend(size**2 // 5)
    if size <= _MOST_PATTERNS:
        matches = list(product((False, True), repeat=size))
    else:
        matches = [tuple(n == one for n in range(size)) for one in range(size + 1)]
    taken = choice(map(literal, clause.names()))
    found: list[tuple[Node, Value]] = []
    for match in matches:
        hit = [pattern for pattern, is_hit in zip(patterns, match, strict=True) if is_hit]
        missed = [pattern[2] for pattern, is_hit in zip(patterns, match, strict=True) if not is_hit]
        value = values.value(clause.member(None, [pattern[0] for pattern in hit]))
        if value != NOTHING:
            keep = [pattern[1] for pattern in hit] + ([] if keys is None else [keys])
            keyword = "patternProperties" if patterns else "propertyNames" if keys else "additionalProperties"
            found.append((narrowed(layout.free_keys, keep, [taken, *missed], walk, owner, keyword), value))
    return choice(layout.extra(language, value) for language, value in found if language is not NEVER)
