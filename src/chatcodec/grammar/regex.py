"""Turns a JSON Schema `pattern` into the tree of the texts in which it finds a match.

An edge of the pattern that has no anchor is padded with any text: `^a|b` is `"a" .* | .* "b" .*`. A lookahead right
after `^` becomes an intersection. Anchors and lookarounds elsewhere, and backreferences, are more than a tree can say.
"""

from chatcodec.schema import ranges
from chatcodec.schema.patterns import (
    NARROW,
    WIDE,
    Alternation,
    Anchor,
    CharSet,
    Lookaround,
    Repetition,
    Term,
    read_pattern,
)

from .analysis import is_nullable
from .automata import determinized, intersect
from .metering import remembered, spend
from .tree import ANYTHING, EMPTY, Node, Repeat, chars, choice, descendants, repeat, seq

_START, _END = Anchor("start"), Anchor("end")


class UnsupportedPattern(Exception):
    """The pattern is malformed, or uses what a grammar cannot say."""


def from_pattern(pattern: str, wide: bool = False) -> Node:
    """The texts that all validators find a match in, or with `wide`, any. Raises `UnsupportedPattern` or `TooLarge`."""
    if isinstance(found := _converted(pattern, wide), str):
        raise UnsupportedPattern(found)
    return found


@remembered
def _converted(text: str, wide: bool) -> Node | str:
    """The tree, or why there is none."""
    pattern = read_pattern(text, WIDE if wide else NARROW)
    spend(3 * pattern.cost + len(text) // 200)
    if pattern.root is None:
        return pattern.fault
    try:
        node = _node(pattern.root, True, True)
    except UnsupportedPattern as error:
        return str(error)
    # llama.cpp takes a repeated part that can be empty for left recursion. An automaton has none.
    repeated = (part.item for part in descendants(node) if isinstance(part, Repeat) and part.most != 1)
    return determinized((node,)) if any(map(is_nullable, repeated)) else node


def _node(part: Term, at_start: bool = False, at_end: bool = False, anchored: bool = False) -> Node:
    """`at_start` and `at_end` say whether the part is at an edge of the pattern, `anchored` whether `^` came before."""
    match part:
        case CharSet(members):
            return chars(ranges.without(members, ()))
        case Repetition(inner, least, most):
            return repeat(_node(inner), least, most)
        case Alternation(branches):
            return choice([_branch(branch, at_start, at_end, anchored) for branch in branches])
        case Anchor():
            raise UnsupportedPattern(r"it has `\b`, an anchor of lines, or an anchor in the middle")
    raise UnsupportedPattern("it has a backreference, a lookbehind, or a lookahead that does not follow '^'")


def _branch(parts: tuple[Term, ...], at_start: bool, at_end: bool, anchored: bool) -> Node:
    first, end = 0, len(parts)
    while at_start and first < end and parts[first] == _START:
        first, anchored = first + 1, True
    keep: list[Node] = []
    drop: list[Node] = []
    while anchored and at_end and first < end and isinstance(look := parts[first], Lookaround) and not look.is_behind:
        (drop if look.is_negative else keep).append(_node(look.group, True, True, True))
        first += 1
    while at_end and first < end and parts[end - 1] == _END:
        end -= 1
    open_start, open_end = at_start and not anchored, at_end and end == len(parts)
    items = []
    for at, part in enumerate(parts[first:end], first):
        # A group at an edge pads each of its own branches.
        leads = isinstance(part, Alternation) and at_start and at == first and not keep and not drop
        trails = isinstance(part, Alternation) and open_end and at == end - 1
        items.append(_node(part, leads, trails, anchored and leads))
        open_start, open_end = open_start and not leads, open_end and not trails
    body = seq(ANYTHING if open_start else EMPTY, *items, ANYTHING if open_end else EMPTY)
    return intersect([body, *keep], drop)
