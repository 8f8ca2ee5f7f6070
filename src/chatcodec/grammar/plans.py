"""State machines that say in which orders the members of an object or array may come.

For a required `a` and an optional `b`, `in_order` admits `a` and `a, b`, and `in_any_order` also `b, a`. A plan holds
numbered labels in place of the members, so objects with the same pattern of required members share one.
"""

from collections.abc import Callable, Hashable, Iterable

from .metering import TooLarge, remembered, spend
from .tree import NEVER, Graph, Node, Plan, State

type Edges[Key] = Iterable[tuple[tuple[int, ...], Key]]

MOST_STATES = 20_000
MOST_REQUIRED = 6
"""Past `MOST_TRACKED` members only the required ones are tracked, and only so many of them may come in any order."""
SEPARATOR, EXTRA, FIRST_MEMBER = 0, 1, 2
"""The labels of a plan for members: what parts them, a member that is not listed, and the listed ones."""


def explore[Key: Hashable](start: Key, step: Callable[[Key], tuple[bool, Edges[Key]]]) -> Plan | None:
    """The plan of all that `step` reaches, without the states that cannot finish. None if the start cannot."""
    keys, numbers = [start], {start: 0}
    found: list[tuple[bool, list[tuple[tuple[int, ...], int]]]] = []
    sources: list[list[int]] = [[]]
    for number, key in enumerate(keys):
        accepts, edges = step(key)
        numbered = []
        for labels, target in edges:
            if target not in numbers:
                numbers[target] = len(keys)
                keys.append(target)
                sources.append([])
            sources[numbers[target]].append(number)
            numbered.append((labels, numbers[target]))
        found.append((accepts, numbered))
        spend(2 + len(numbered))
        if len(keys) > MOST_STATES:
            raise TooLarge
    waiting = [number for number, (accepts, _) in enumerate(found) if accepts]
    alive = set(waiting)
    while waiting:
        fresh = set(sources[waiting.pop()]) - alive
        alive |= fresh
        waiting += fresh
    if 0 not in alive:
        return None
    kept = {old: new for new, old in enumerate(sorted(alive))}
    states = [
        State(found[old][0], tuple((labels, kept[target]) for labels, target in found[old][1] if target in kept))
        for old in kept
    ]
    return Plan(tuple(states), sum(len(state.edges) for state in states))


def graph(plan: Plan | None, labels: tuple[Node, ...]) -> Node:
    spend(plan.edges // 10 if plan else 0)  # For printing it.
    return Graph(plan, labels) if plan else NEVER


def _edge(label: int, count: int) -> tuple[int, ...]:
    return (SEPARATOR, label) if count else (label,)


def _counted(count: int, least: int, most: int | None) -> int:
    """Counts above every bound are all alike."""
    return min(count + 1, max(least, most or 0, 1))


@remembered
def in_order(required: tuple[bool, ...], extras: bool, least: int, most: int | None) -> Plan | None:
    """The listed members as they are listed, then the others."""
    size = len(required)
    # Skipping by blocks keeps both the edges and the chains of empty edges short; llama.cpp refuses a chain of 256.
    block = max(8, size // 100)

    def step(key: tuple[int, int]) -> tuple[bool, Edges[tuple[int, int]]]:
        at, count = key
        room, after = most is None or count < most, _counted(count, least, most)
        edges: list[tuple[tuple[int, ...], tuple[int, int]]] = []
        for index in range(at, size):
            if index > at and index % block == 0:
                return False, [*edges, ((), (index, count))]
            if room:
                edges.append((_edge(FIRST_MEMBER + index, count), (index + 1, after)))
            if required[index]:
                return False, edges
        if extras and room:
            edges.append((_edge(EXTRA, count), (size, after)))
        return count >= least, edges

    return explore((0, 0), step)


@remembered
def in_any_order(required: tuple[bool, ...], extras: bool, least: int, most: int | None) -> Plan | None:
    """Each listed member once, and the others anywhere. Past `MOST_REQUIRED`, the listed ones keep their order."""
    size = len(required)
    needed = sum(1 << index for index, is_required in enumerate(required) if is_required)

    def step(key: tuple[int, int]) -> tuple[bool, Edges[tuple[int, int]]]:
        seen, count = key
        edges = []
        if most is None or count < most:
            after = _counted(count, least, most)
            upcoming = range(size) if size <= MOST_REQUIRED else range(size)[seen.bit_length() :][:1]
            edges = [(_edge(FIRST_MEMBER + n, count), (seen | 1 << n, after)) for n in upcoming if not seen >> n & 1]
            if extras:
                edges.append((_edge(EXTRA, count), (seen, after)))
        return seen & needed == needed and count >= least, edges

    return explore((0, 0), step)
