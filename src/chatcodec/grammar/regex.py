"""Reads a JSON Schema `pattern` (an ECMA-262 regular expression) into the tree.

Validators differ on whether `\\d`, `\\w` and `\\s` reach beyond ASCII. The result holds only texts that match either
way; with `wide`, for a pattern that must not match, it holds all that match either way.
"""

import re
import unicodedata
from functools import cache, lru_cache
from itertools import groupby

from . import ranges
from .analysis import is_nullable
from .automata import determinized, intersect
from .ranges import Ranges
from .tree import ANYTHING, EMPTY, Node, Repeat, chars, choice, descendants, repeat, seq

_MOST_DEPTH = 30
_QUANTIFIER = re.compile(r"(?:([*+?])|\{([0-9]{1,30})(?:(,)([0-9]{0,30}))?\})\??")
_GROUP = re.compile(r"\((\?(?::|=|!|P?<\w+>)?)?")
_CODE = re.compile(r"x([0-9a-fA-F]{2})|u([0-9a-fA-F]{4})|u\{(10[0-9a-fA-F]{4}|0?[0-9a-fA-F]{1,5})\}")
_PROPERTY = re.compile(r"[pP]\{([LMNPSZC][a-z]?)\}")
_CONTROLS = {"n": "\n", "r": "\r", "t": "\t", "f": "\f", "v": "\v", "0": "\0"}
_SIGNS = {"*": (0, None), "+": (1, None), "?": (0, 1)}
_ASCII = {"d": ((48, 57),), "w": ((48, 57), (65, 90), (95, 95), (97, 122)), "s": ((9, 13), (32, 32))}
_SPACES = (
    *_ASCII["s"],
    (0x2000, 0x200A),
    *ranges.of("\x1c\x1d\x1e\x1f\x85\xa0\u1680\u2028\u2029\u202f\u205f\u3000\ufeff"),
)


class UnsupportedPattern(Exception):
    """The pattern is malformed, or uses what a grammar cannot say."""


@lru_cache(maxsize=256)
def from_pattern(pattern: str, wide: bool = False) -> Node:
    """The texts in which the pattern finds a match. Raises `UnsupportedPattern` or `TooLarge`."""
    reader = _Reader(pattern, wide)
    node = reader.alternatives(0, at_start=True, at_end=True)
    if reader.at < len(pattern):
        raise UnsupportedPattern("it has an unmatched ')'")
    # llama.cpp takes a repeated part that can be empty for left recursion. An automaton has none.
    repeated = (part.item for part in descendants(node) if isinstance(part, Repeat) and part.most != 1)
    return determinized((node,)) if any(map(is_nullable, repeated)) else node


class _Reader:
    """Anchors can stand only at the edges of the pattern. An edge that has none is padded with any text."""

    def __init__(self, pattern: str, wide: bool) -> None:
        self.pattern = pattern
        self.wide = wide
        self.at = 0
        self.closers = _closers(pattern)

    def take(self, *texts: str) -> bool:
        found = next((text for text in texts if self.pattern.startswith(text, self.at)), "")
        self.at += len(found)
        return bool(found)

    def ends_branch(self, at: int) -> bool:
        return self.pattern[at : at + 1] in "|)"

    def alternatives(self, depth: int, at_start: bool, at_end: bool, anchored: bool = False) -> Node:
        if depth > _MOST_DEPTH:
            raise UnsupportedPattern(f"its groups nest more than {_MOST_DEPTH} deep")
        branches = [self.branch(depth, at_start, at_end, anchored)]
        while self.take("|"):
            branches.append(self.branch(depth, at_start, at_end, anchored))
        return choice(branches)

    def branch(self, depth: int, at_start: bool, at_end: bool, anchored: bool) -> Node:
        while at_start and self.take("^", r"\A"):
            anchored = True
        keep: list[Node] = []
        drop: list[Node] = []
        while anchored and at_end and self.pattern.startswith(("(?=", "(?!"), self.at):
            is_negative = self.pattern[self.at + 2] == "!"
            self.at += 3
            self.wide ^= is_negative
            (drop if is_negative else keep).append(self.group(depth, True, True, True))
            self.wide ^= is_negative
        items: list[Node] = []
        open_start, open_end = at_start and not anchored, at_end
        while not self.ends_branch(self.at):
            if self.take("$", r"\Z", r"\z"):
                if not (at_end and self.ends_branch(self.at)):
                    raise UnsupportedPattern("it has an anchor in the middle")
                open_end = False
                continue
            after = self.closers.get(self.at, 0) + 1
            is_plain_group = after > 1 and not _QUANTIFIER.match(self.pattern, after)
            first = is_plain_group and at_start and not items and not keep and not drop
            last = is_plain_group and at_end and self.ends_branch(after)
            items.append(self.quantified(self.atom(depth, first, last, anchored and first)))
            open_start, open_end = open_start and not first, open_end and not last
        body = seq(ANYTHING if open_start else EMPTY, *items, ANYTHING if open_end else EMPTY)
        return intersect([body, *keep], drop)

    def group(self, depth: int, at_start: bool, at_end: bool, anchored: bool) -> Node:
        node = self.alternatives(depth + 1, at_start, at_end, anchored)
        if not self.take(")"):
            raise UnsupportedPattern("it has an unclosed '('")
        return node

    def atom(self, depth: int, at_start: bool, at_end: bool, anchored: bool) -> Node:
        if opener := _GROUP.match(self.pattern, self.at):
            if opener[1] in ("?", "?=", "?!"):
                raise UnsupportedPattern("it has flags, a lookbehind, or a lookahead that does not follow '^'")
            self.at = opener.end()
            return self.group(depth, at_start, at_end, anchored)
        if _QUANTIFIER.match(self.pattern, self.at) or self.pattern.startswith(("^", "{,"), self.at):
            raise UnsupportedPattern(f"it has a misplaced {self.pattern[self.at]!r}")
        if self.take("."):
            return chars(ranges.inverted(ranges.of("\n" if self.wide else "\n\r\u2028\u2029")))
        members = self.bracketed() if self.take("[") else self.member(self.wide)
        return chars(ranges.without(members, ()))

    def quantified(self, node: Node) -> Node:
        found = _QUANTIFIER.match(self.pattern, self.at)
        if not found:
            return node
        self.at = found.end()
        bounds = counts(found)
        if bounds[1] is not None and bounds[1] < bounds[0]:
            raise UnsupportedPattern("its counts are out of order")
        return repeat(node, *bounds)

    def bracketed(self) -> Ranges:
        is_negated = self.take("^")
        if self.pattern.startswith("]", self.at):
            raise UnsupportedPattern("validators disagree on a class that starts with ']'")
        members: list[tuple[int, int]] = []
        while not self.take("]"):
            first = ranges.of("\b") if self.take(r"\b") else self.member(self.wide != is_negated)
            if _is_single(first) and not self.pattern.startswith("-]", self.at) and self.take("-"):
                last = self.member(self.wide != is_negated)
                if not _is_single(last) or last < first:
                    raise UnsupportedPattern("it has a bad range")
                first = ((first[0][0], last[0][0]),)
            members += first
        return ranges.inverted(members) if is_negated else ranges.merged(members)

    def member(self, wide: bool) -> Ranges:
        is_escaped = self.take("\\")
        if self.at >= len(self.pattern):
            raise UnsupportedPattern("it ends too early")
        letter = self.pattern[self.at]
        if is_escaped and (found := _CODE.match(self.pattern, self.at)):
            self.at = found.end()
            return ranges.of(chr(int(found[found.lastindex or 0], 16)))
        if is_escaped and (found := _PROPERTY.match(self.pattern, self.at)):
            self.at = found.end()
            return _category(found[1]) if letter == "p" else ranges.inverted(_category(found[1]))
        self.at += 1
        if not (is_escaped and letter.isascii() and letter.isalnum()):
            return ranges.of(letter)
        if letter in "dws":
            return _shorthand(letter, wide)
        if letter in "DWS":
            return ranges.inverted(_shorthand(letter.lower(), not wide))
        if letter not in _CONTROLS or (letter == "0" and self.pattern[self.at : self.at + 1].isdigit()):
            raise UnsupportedPattern(f"it uses \\{letter}")
        return ranges.of(_CONTROLS[letter])


def counts(quantifier: re.Match[str]) -> tuple[int, int | None]:
    """The bounds in a match whose groups are a sign, or else the least count, a comma and the most."""
    sign, least, comma, most = quantifier.groups()
    return _SIGNS[sign] if sign else (int(least), int(most) if most else None if comma else int(least))


def _is_single(members: Ranges) -> bool:
    return len(members) == 1 and members[0][0] == members[0][1]


def _closers(pattern: str) -> dict[int, int]:
    """Where each group ends, by where it starts."""
    closers, opened, in_class = {}, [], False
    for found in re.finditer(r"\\.|[][()]", pattern, re.DOTALL):
        in_class = found[0] != "]" if in_class else found[0] == "["
        if found[0] == "(" and not in_class:
            opened.append(found.start())
        elif found[0] == ")" and not in_class and opened:
            closers[opened.pop()] = found.start()
    return closers


def _shorthand(letter: str, wide: bool) -> Ranges:
    if not wide:
        return _ASCII[letter]
    if letter == "s":
        return ranges.merged(_SPACES)
    return _category("Nd") if letter == "d" else (*_ASCII["w"], (0x80, ranges.LAST))


def _category(prefix: str) -> Ranges:
    return ranges.merged((first, last) for name, first, last in _categories() if name.startswith(prefix))


@cache
def _categories() -> list[tuple[str, int, int]]:
    runs, first = [], 0
    for name, run in groupby(map(unicodedata.category, map(chr, range(ranges.LAST + 1)))):
        size = len(list(run))
        runs.append((name, first, first + size - 1))
        first += size
    return runs
