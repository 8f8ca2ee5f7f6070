"""The objects that a shape admits."""

from itertools import product
from typing import TYPE_CHECKING

from ..automata import admits
from ..notation import NOTHING, Layout, Value
from ..plans import MOST_REQUIRED, MOST_TRACKED, TooLarge, graph, in_any_order, in_order
from ..tree import NEVER, Node, choice, literal
from .document import TOO_LARGE
from .keywords import Sub
from .shape import Shape
from .strings import matching, narrowed

if TYPE_CHECKING:
    from .values import Values

_MOST_PATTERNS = 4
_MOST_COUNTED = 200
_STRING = {"type": "string"}

Pattern = tuple[Sub, Sub, Node, Node]
"""One of `patternProperties`: its owner, its schema, the keys that surely match, and those that may."""
Member = tuple[str, bool, Node]
"""A key, whether it is required, and the member as it is written."""


def members(values: Values, shape: Shape, layout: Layout) -> Node:
    said, document = shape.said, values.document
    required = set(shape.required())
    for sub in said.get("required", ()):
        if sub.schema["required"] is True:
            document.cannot_enforce(sub, "required", "it must be a list of names")
    patterns = _patterns(values, shape) if "patternProperties" in said else []
    keys = _keys(values, shape) if "propertyNames" in said else None
    names = shape.names()
    document.budget.spend(len(names), document.root.path)
    listed: list[Member] = []
    for name in names:
        subs = _applying(shape, name, [p for p in patterns if _may_match(p[3], name)] if patterns else patterns)
        is_allowed = keys is None or _may_match(keys, name)
        node = layout.member(name, values.value(subs) if is_allowed else NOTHING)
        if node is not NEVER:
            listed.append((name, name in required, node))
        elif name in required:
            values.impossible = values.impossible or (subs[0].path if subs else "")
            return NEVER
    extra = NEVER if shape.is_closed() else _extra(values, shape, layout, patterns, keys)
    least, most = shape.count("Properties")
    if extra is NEVER and most is not None and most >= len(listed):
        most = None
    if max(least, most or 0) * (len(listed) + 1) > _MOST_COUNTED * 20 or max(least, most or 0) > _MOST_COUNTED:
        for keyword in {"minProperties", "maxProperties"} & said.keys():
            document.cannot_enforce(said[keyword][0], keyword, TOO_LARGE)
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


def _applying(shape: Shape, name: str | None, patterns: list[Pattern]) -> list[Sub]:
    """The subschemas for the member with this key, or with one that is not listed, given the patterns that match it."""
    said = shape.said
    owners = [sub for sub in said.get("properties", ()) if name in sub.schema["properties"]]
    subs = [sub.inside(sub.schema["properties"][name], f".properties.{name}") for sub in owners]
    for owner, sub, _, _ in patterns:
        owners.append(owner)
        subs.append(sub)
    for keyword in ("additionalProperties", "unevaluatedProperties"):
        for sub in said.get(keyword, ()):
            # `unevaluatedProperties` also sees the subschemas below it. From the outermost, that is all of them.
            sees_below = keyword == "unevaluatedProperties" and sub.schema is shape.outermost
            if not any(owner is sub or (sees_below and owner.lists) for owner in owners):
                subs.append(sub.inside(sub.schema[keyword], f".{keyword}"))
    return subs


def _patterns(values: Values, shape: Shape) -> list[Pattern]:
    found = []
    for owner in shape.said["patternProperties"]:
        for pattern, schema in owner.schema["patternProperties"].items():
            surely, maybe = (matching(pattern, values.document, owner, "patternProperties", w) for w in (False, True))
            if surely is not None and maybe is not None:
                found.append((owner, owner.inside(schema, f".patternProperties.{pattern}"), surely, maybe))
    return found


def _keys(values: Values, shape: Shape) -> Node:
    subs = [sub.inside(sub.schema["propertyNames"], ".propertyNames") for sub in shape.said["propertyNames"]]
    return values.value([*subs, Sub(_STRING, subs[0].path)]).strings


def _may_match(keys: Node, name: str) -> bool:
    try:
        return admits(keys, name)
    except TooLarge:
        return True


def _extra(values: Values, shape: Shape, layout: Layout, patterns: list[Pattern], keys: Node | None) -> Node:
    """A member that is not listed. Its key matches some set of the patterns, and that set decides its value."""
    document = values.document
    owner = next((subs[0] for subs in shape.said.values()), document.root)
    if layout.free_keys is NEVER:
        document.note(owner, "this template's syntax lets a grammar write only the properties that are listed")
        return NEVER
    size = len(patterns)
    if size <= _MOST_PATTERNS:
        matches = list(product((False, True), repeat=size))
    else:
        matches = [tuple(n == one for n in range(size)) for one in range(size + 1)]
    taken = choice(map(literal, shape.names()))
    found: list[tuple[Node, Value]] = []
    for match in matches:
        hit = [pattern for pattern, is_hit in zip(patterns, match, strict=True) if is_hit]
        missed = [pattern[3] for pattern, is_hit in zip(patterns, match, strict=True) if not is_hit]
        value = values.value(_applying(shape, None, hit))
        if value != NOTHING:
            keep = [pattern[2] for pattern in hit] + ([] if keys is None else [keys])
            keyword = "patternProperties" if patterns else "propertyNames" if keys else "additionalProperties"
            found.append((narrowed(layout.free_keys, keep, [taken, *missed], document, owner, keyword), value))
    return choice(layout.extra(language, value) for language, value in found if language is not NEVER)
