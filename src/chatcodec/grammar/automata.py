"""Intersection and difference of regular parts of the tree, which no GBNF can say as such.

The method is the subset construction. The parts become one nondeterministic automaton, and each set of its states that
some text reaches becomes one state of the result. That state accepts if all the kept parts do, and no dropped one:

    keep [ab]*, drop .*aa.*  ->  s0 ::= "a" s1 | "b" s0 | ""
                                 s1 ::= "b" s0 | ""
"""

from bisect import bisect_left
from collections.abc import Callable, Iterable

from chatcodec.schema import ranges
from chatcodec.schema.ranges import Ranges

from .metering import TooLarge, remembered, spend
from .plans import Edges, explore
from .tree import ANY, NEVER, Chars, Choice, Exact, Graph, Intersection, Lexeme, Marker, Node, Repeat, Rule, Seq, repeat

_MOST_WORK = 300_000
_WORK_PER_NODE = 5
_MOST_COUNTED_STATES = 8000


def intersect(keep: Iterable[Node], drop: Iterable[Node] = ()) -> Node:
    """The texts that match all of `keep` and none of `drop`. Raises `TooLarge`."""
    kept, dropped = tuple(keep), tuple(node for node in drop if node is not NEVER)
    return kept[0] if len(kept) == 1 and not dropped else determinized(kept, dropped)


def determinized(keep: tuple[Node, ...], drop: tuple[Node, ...] = ()) -> Node:
    """Raises `TooLarge`."""
    return _subsets(keep, drop)


def no_longer_than(node: Node, most: int) -> Node:
    """The node's texts of at most so many characters. Raises `TooLarge`."""
    return _counted(node if isinstance(node, Intersection) else determinized((node,)), most)


@remembered
def _counted(node: Node, most: int) -> Node:
    """A state for each pair of the automaton's state and the length so far. They are counted before any is made."""
    if not (isinstance(node, Intersection) and isinstance(node.graph, Graph)):
        return NEVER
    states, size, layer = node.graph.plan.states, 0, {0}
    for _ in range(most):
        spend(sum(1 + len(states[number].edges) for number in layer) // 20)
        if not (layer := {target for number in layer for _, target in states[number].edges}):
            break
        if (size := size + len(layer)) > _MOST_COUNTED_STATES:
            raise TooLarge

    def step(key: tuple[int, int]) -> tuple[bool, Edges[tuple[int, int]]]:
        state, length = states[key[0]], key[1]
        return state.accepts, [(labels, (target, length + 1)) for labels, target in state.edges if length < most]

    plan = explore((0, 0), step)
    keep = (*node.keep, repeat(ANY, 0, most))
    return Intersection(keep, node.drop, Graph(plan, node.graph.labels)) if plan else NEVER


@remembered
def _subsets(keep: tuple[Node, ...], drop: tuple[Node, ...]) -> Node:
    machine = _Machine()
    starts, ends = [], []
    for node in keep + drop:
        starts.append(machine.state())
        ends.append(machine.add(node, starts[-1]))
    kept_ends, dropped_ends = set(ends[: len(keep)]), set(ends[len(keep) :])
    parts = list(zip(starts, [*starts[1:], len(machine.moves)], strict=True))[: len(keep)]
    points = sorted({point for moves in machine.moves for members, _ in moves for point in _points(members)})
    sets = {members for moves in machine.moves for members, _ in moves}
    machine.spend(sum(map(len, sets)) * (1 + len(points) // 2000))
    masks = {members: _mask(members, points) for members in sets}
    moves = [[(masks[members], target) for members, target in listed] for listed in machine.moves]
    labels: dict[int, int] = {}
    width = 1 + len(points) // 2000

    def is_doomed(states: frozenset[int]) -> bool:
        machine.spend(len(parts) * len(states) // 20)
        dead_part = any(all(not first <= state < end for state in states) for first, end in parts)
        return dead_part or not states.isdisjoint(sinks)

    def step(states: frozenset[int]) -> tuple[bool, Edges[frozenset[int]]]:
        reached: dict[frozenset[int], int] = {}
        for mask, targets in _split((move for state in states for move in moves[state]), width, machine.spend):
            closed = machine.closure(targets)
            if not is_doomed(closed):
                reached[closed] = reached.get(closed, 0) | mask
        edges = [((labels.setdefault(mask, len(labels)),), target) for target, mask in reached.items()]
        return kept_ends <= states and dropped_ends.isdisjoint(states), edges

    sinks = {state for state in machine.loops_on_all if not dropped_ends.isdisjoint(machine.closure([state]))}
    plan = explore(machine.closure(starts), step)
    if plan is None:
        return NEVER
    machine.spend(len(labels) * len(points) * width // 10)
    return Intersection(keep, drop, Graph(plan, tuple(Chars(_members(mask, points)) for mask in labels)))


def admits(node: Node, text: str) -> bool:
    """Whether a regular node matches the text, in time linear in the text. Raises `TooLarge`."""
    machine = _Machine()
    end = machine.add(node, start := machine.state())
    states = machine.closure([start])
    for character in text:
        moves = (move for state in states for move in machine.moves[state])
        states = machine.closure([target for members, target in moves if ranges.holds(members, character)])
    return end in states


class _Machine:
    """A nondeterministic automaton. No edge enters the state that a part starts from, so parts can share it."""

    def __init__(self) -> None:
        self.moves: list[list[tuple[Ranges, int]]] = []
        self.jumps: list[list[int]] = []
        self.loops_on_all: list[int] = []
        self.work = 0

    def spend(self, work: int) -> None:
        self.work += work
        spend(-(-work // _WORK_PER_NODE))
        if self.work > _MOST_WORK:
            raise TooLarge

    def state(self, *sources: int) -> int:
        self.spend(_WORK_PER_NODE)
        for source in sources:
            self.jumps[source].append(len(self.moves))
        self.moves.append([])
        self.jumps.append([])
        return len(self.moves) - 1

    def add(self, node: Node, at: int) -> int:
        """Add the node after a state, and give the state in which it ends."""
        match node:
            case Chars(members):
                self.spend(len(members) // 4)
                self.moves[at].append((members, at := self.state()))
            case Exact(text) | Marker(text):
                for code in map(ord, text):
                    self.moves[at].append((((code, code),), at := self.state()))
            case Seq(items):
                for item in items:
                    at = self.add(item, at)
            case Choice(items):
                self.spend(len(items))
                at = self.state(*[self.add(item, at) for item in items])
            case Rule(_, body) | Lexeme(body) | Intersection(_, _, body):
                at = self.add(body, at)
            case Repeat():
                at = self._add_repeat(node, at)
            case Graph(plan, labels, start):
                states = [self.state() for _ in plan.states]
                self.jumps[at].append(states[start])
                for source, state in zip(states, plan.states, strict=True):
                    for path, target in state.edges:
                        self.jumps[self.add(Seq(tuple(labels[n] for n in path)), source)].append(states[target])
                at = self.state(*(source for source, s in zip(states, plan.states, strict=True) if s.accepts))
        return at

    def _add_repeat(self, node: Repeat, at: int) -> int:
        for _ in range(node.least):
            self.spend(1)
            at = self.add(node.item, at)
        if node.most is None:
            loop = self.state(at)
            self.jumps[self.add(node.item, loop)].append(loop)
            if node.item == Chars(ranges.EVERY):
                self.loops_on_all.append(loop)
            return self.state(loop)
        ends = [at]
        for _ in range(node.most - node.least):
            self.spend(1)
            ends.append(self.add(node.item, ends[-1]))
        return self.state(*ends)

    def closure(self, states: Iterable[int]) -> frozenset[int]:
        """The states that need no character to reach, less those that only lead on to others."""
        found = set(states)
        waiting = list(found)
        while waiting:
            for target in self.jumps[waiting.pop()]:
                if target not in found:
                    found.add(target)
                    waiting.append(target)
        self.spend(len(found))
        return frozenset(state for state in found if self.moves[state] or not self.jumps[state])


def _points(members: Ranges) -> Iterable[int]:
    return (point for first, last in members for point in (first, last + 1))


def _mask(members: Ranges, points: list[int]) -> int:
    """A bit for each stretch between neighbouring points."""
    return sum((1 << bisect_left(points, last + 1)) - (1 << bisect_left(points, first)) for first, last in members)


def _members(mask: int, points: list[int]) -> Ranges:
    return ranges.merged((points[bit], points[bit + 1] - 1) for bit in range(mask.bit_length()) if mask >> bit & 1)


def _split(moves: Iterable[tuple[int, int]], width: int, spend: Callable[[int], None]) -> list[tuple[int, list[int]]]:
    """Disjoint masks, each with every state that its characters lead to."""
    by_mask: dict[int, list[int]] = {}
    for mask, target in moves:
        by_mask.setdefault(mask, []).append(target)
    groups: list[tuple[int, list[int]]] = []
    for mask, targets in by_mask.items():
        spend(len(groups) * width // 8)
        refined = []
        for other, theirs in groups:
            if other & mask:
                refined.append((other & mask, theirs + targets))
            if other & ~mask:
                refined.append((other & ~mask, theirs))
            mask &= ~other
        groups = [*refined, (mask, targets)] if mask else refined
    return groups
