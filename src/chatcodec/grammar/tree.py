"""The tree that a grammar is built as, and that the GBNF and Lark printers read.

Each node stands for a set of texts: `seq(Exact("-"), repeat(span("0", "9"), 1))` is GBNF's `"-" [0-9]+`.
Build nodes with the functions at the end, which fold away `EMPTY` and `NEVER`: a tree holds no dead end, so a sampler
that follows it can always finish.
"""

from collections.abc import Iterable, Iterator
from typing import Literal

from msgspec import Struct

from chatcodec.schema import ranges
from chatcodec.schema.ranges import Ranges

type Controls = Literal["none", "foreign", "any"]

MOST_REPEATS = 2**31 - 1
"""No engine counts higher, and no output is that long."""


class Node(Struct, frozen=True, cache_hash=True, gc=False):
    """A set of texts. Nodes form no cycles, and the collector's passes over them would double a large build's time."""


class Exact(Node, frozen=True):
    """Just this text, spelled out."""

    text: str


class Marker(Node, frozen=True):
    """The template's own text. Unlike `Exact`, it may be written with control tokens."""

    text: str


class Chars(Node, frozen=True):
    ranges: Ranges


class Token(Node, frozen=True):
    """One token, by id or by its text in angle brackets; or, negated, any other token."""

    token: int | str
    negated: bool


class Seq(Node, frozen=True):
    items: tuple[Node, ...]


class Choice(Node, frozen=True):
    items: tuple[Node, ...]


class Repeat(Node, frozen=True):
    item: Node
    least: int
    most: int | None


class Rule(Node, frozen=True):
    """A part that is printed once, however often it is used. The name is only a hint for readers."""

    name: str
    body: Node


class Ref(Node, frozen=True):
    """A rule of the `Grammar`, by its key. The only way to recurse."""

    key: str


class State(Struct, frozen=True):
    accepts: bool
    edges: tuple[tuple[tuple[int, ...], int], ...]
    """Each edge is the labels to match in turn, and the next state."""


class Plan(Struct, frozen=True, cache_hash=True):
    """A state machine over numbered labels. Every state can reach an end."""

    states: tuple[State, ...]
    edges: int

    @property
    def nbytes(self) -> int:
        """Its size, for caches. Most are shared, and to measure one each time would cost more than to print it."""
        return 160 * len(self.states) + 180 * self.edges


class Graph(Node, frozen=True):
    plan: Plan
    labels: tuple[Node, ...]
    start: int = 0


class Intersection(Node, frozen=True):
    """The texts that match all of `keep` and none of `drop`. `graph` is the same set, as an automaton."""

    keep: tuple[Node, ...]
    drop: tuple[Node, ...]
    graph: Node


class Lexeme(Node, frozen=True):
    """A part with no `Ref`, `Token` or bare `Graph`, for llguidance's lexer to match in one piece.

    That lexer is greedy and never gives a character back. So whatever else may start where a lexeme starts must part
    from it before either ends, or end together with it, as two JSON strings do.
    """

    body: Node


class Scan(Node, frozen=True):
    """`text`, and then one exit: a lead, which is lexed in one piece with the text, and what follows it."""

    text: Node
    exits: tuple[tuple[Node, Node], ...]
    controls: Controls
    """The control tokens that may stand in the text: none, those that no marker uses, or any that start no exit."""


class Grammar(Struct, frozen=True):
    root: Node
    rules: dict[str, Node]


EMPTY: Node = Seq(())
NEVER: Node = Choice(())
ANY = Chars(ranges.EVERY)
ANYTHING = Repeat(ANY, 0, None)


def literal(text: str) -> Node:
    return Exact(text) if text else EMPTY


def marker(text: str) -> Node:
    return Marker(text) if text else EMPTY


def chars(members: Ranges) -> Node:
    return Chars(members) if members else NEVER


def span(first: str, last: str) -> Node:
    return Chars(((ord(first), ord(last)),)) if first <= last else NEVER


def one_of(characters: str) -> Node:
    return chars(ranges.of(characters))


def none_of(characters: str) -> Node:
    return chars(ranges.inverted(ranges.of(characters)))


def seq(*items: Node) -> Node:
    kept = []
    for item in items:
        if item is NEVER:
            return NEVER
        if item is not EMPTY:
            kept.append(item)
    return kept[0] if len(kept) == 1 else Seq(tuple(kept)) if kept else EMPTY


def choice(items: Iterable[Node]) -> Node:
    kept = [item for item in items if item is not NEVER]
    return kept[0] if len(kept) == 1 else Choice(tuple(kept)) if kept else NEVER


def either(*items: Node) -> Node:
    return choice(items)


def repeat(item: Node, least: int = 0, most: int | None = None) -> Node:
    if most is not None and most < least:
        return NEVER
    if item is NEVER:
        return NEVER if least else EMPTY
    if most == 0 or item is EMPTY:
        return EMPTY
    if least == most == 1:
        return item
    return Repeat(item, min(least, MOST_REPEATS), None if most is None or most >= MOST_REPEATS else most)


def optional(item: Node) -> Node:
    return repeat(item, 0, 1)


def rule(name: str, body: Node) -> Node:
    return body if body is NEVER or body is EMPTY or type(body) is Rule or type(body) is Ref else Rule(name, body)


def lexeme(body: Node) -> Node:
    return body if body is NEVER or body is EMPTY else Lexeme(body)


def scan(text: Node, exits: Iterable[tuple[Node, Node]], controls: Controls = "none") -> Node:
    kept = tuple((lead, rest) for lead, rest in exits if lead is not NEVER and rest is not NEVER)
    return Scan(text, kept, controls) if kept and text is not NEVER else NEVER


def containing(item: Node) -> Node:
    return seq(ANYTHING, item, ANYTHING)


def children(node: Node) -> tuple[Node, ...]:
    match node:
        case Seq(items) | Choice(items) | Graph(_, items):
            return items
        case Repeat(item) | Rule(_, item) | Lexeme(item):
            return (item,)
        case Intersection(keep, drop):
            return keep + drop
        case Scan(text, exits):
            return (text, *(part for pair in exits for part in pair))
    return ()


def descendants(*roots: Node) -> Iterator[Node]:
    """Each node under the roots, once. A `Ref` is not followed."""
    seen = set()
    waiting = list(roots)
    while waiting:
        node = waiting.pop()
        if id(node) not in seen:
            seen.add(id(node))
            yield node
            waiting += children(node)
