"""The arrays that a clause admits."""

from typing import TYPE_CHECKING

from msgspec.structs import replace

from chatcodec.base.limits import MOST_TRACKED
from chatcodec.schema import Clause, Subschema

from ..notation import NOTHING, Value
from ..plans import Edges, explore, graph
from ..tree import EMPTY, NEVER, Node, optional, repeat, rule, seq
from .objects import arranged

if TYPE_CHECKING:
    from .values import Values

_MOST_COUNTED = 2000


def array(values: Values, clause: Clause) -> Node:
    layout, said = values.layout, clause.said
    least, most = clause.count("Items")
    places = range(clause.prefix_size() + 1)
    values.walk.spend(len(places) * (1 + len(said.get("prefixItems", ())) + len(said.get("items", ()))))
    positions = [clause.item(place) for place in places]
    for sub in said.get("unevaluatedItems", ()):
        values.walk.cannot_enforce(sub, "unevaluatedItems", "use `items` in its place")
    if "uniqueItems" in said and any(clause.each("uniqueItems")) and (most is None or most > 1):
        choices = _constants(values, positions[0]) if len(positions) == 1 and "contains" not in said else None
        if choices is not None and len(choices) * max(least, min(most or 0, len(choices)), 1) <= _MOST_COUNTED:
            listed = [("", False, node) for node in map(layout.item, choices) if node is not NEVER]
            most = None if most is None or most >= len(listed) else most
            return layout.array(arranged(listed, NEVER, layout.separator, least, most, len(listed) <= MOST_TRACKED))
        values.walk.cannot_enforce(said["uniqueItems"][0], "uniqueItems", "its items are not a short `enum`")
    if "contains" in said and (node := _containing(values, clause, positions)) is not None:
        return layout.array(node)
    *first, other = [rule("item", layout.item(values.value(subs))) for subs in positions]
    return layout.array(_in_sequence(first, other, layout.separator, least, most))


def _in_sequence(first: list[Node], other: Node, separator: Node, least: int, most: int | None) -> Node:
    if most == 0:
        return NEVER if least else EMPTY
    head = first[:most] or [other]
    size = len(head)
    tail = repeat(seq(separator, other), max(least - size, 0), None if most is None else most - size)
    if size == 1:
        return seq(head[0], tail) if least else optional(seq(head[0], tail))
    labels = (head[0], *(seq(separator, item) for item in head[1:]), tail)

    def step(count: int) -> tuple[bool, Edges[int]]:
        goes_on = count <= size and labels[count] is not NEVER
        return count > size or least <= count < size, [((count,), count + 1)] * goes_on

    return graph(explore(0, step), labels)


def _constants(values: Values, subs: list[Subschema]) -> list[Value] | None:
    """Each value that the subschemas admit, if they list them."""
    found: dict[object, Value] = {}
    for clause in values.expander.clauses(subs):
        constants = clause.constants
        if constants is None and clause.kinds <= {"boolean", "null"}:
            constants = {("boolean", True): True, ("boolean", False): False, ("null", None): None}
        if constants is None:
            return None
        for key, constant in constants.items():
            if (value := values.of_clause(replace(clause, constants={key: constant}))) != NOTHING:
                found[key] = value
    return list(found.values())


def _containing(values: Values, clause: Clause, positions: list[list[Subschema]]) -> Node | None:
    """Counts the items, and those among them that fit `contains`. None, with a note, if there is too much to count."""
    layout, walk = values.layout, values.walk
    owner, *others = clause.said["contains"]
    for other in others:
        walk.cannot_enforce(other, "contains", "the array has another already")
    least, most = clause.count("Items")
    fewest, at_most = owner.keywords.get("minContains", 1), owner.keywords.get("maxContains")
    last, enough = max(least, most or 0, len(positions)), max(fewest, at_most or 0)
    if last * (enough + 1) > _MOST_COUNTED:
        walk.cannot_enforce(owner, "contains")
        return None
    wanted = owner.under("contains")
    opposite = values.expander.negator.opposite(owner.keywords["contains"])
    unwanted = [] if at_most is None else [owner.inside(opposite, ".contains")]
    items = [layout.item(values.value([*subs, *more])) for subs in positions for more in (unwanted, [wanted])]
    labels = (layout.separator, *(rule("item", item) for item in items))

    def step(key: tuple[int, int]) -> tuple[bool, Edges[tuple[int, int]]]:
        count, found = key
        edges = []
        for fits in (0, 1):
            label = 1 + 2 * min(count, len(positions) - 1) + fits
            if labels[label] is not NEVER and count != most and not (fits and found == at_most):
                edges.append(((0, label) if count else (label,), (min(count + 1, last), min(found + fits, enough))))
        return count >= least and found >= fewest, edges

    return graph(explore((0, 0), step), labels)
