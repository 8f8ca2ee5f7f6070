"""Reads a JSON Schema `pattern` into a syntax tree, for the grammar and for validation.

A pattern is an ECMAScript regular expression. Python's spellings are taken too, since many schemas are made from
Python code: `\\A`, `\\Z`, `(?P<name>...)`, `(?i)`, `[\\w-.]` and needless escapes such as `\\_`.
"""

import re
import unicodedata
from bisect import bisect_left, bisect_right
from functools import cache
from itertools import groupby

from msgspec import Struct

from chatcodec.base.cache import MB, cached

from . import ranges
from .ranges import Ranges

NARROW, STANDARD, WIDE = -1, 0, 1
"""Validators differ on how far `\\d`, `\\w`, `\\s` and `.` reach beyond ASCII. A pattern that is read narrowly matches
only what all of them match, and one that is read widely matches what any of them does."""

_MOST_DEPTH = 30
_MOST_COST = 50_000
_QUANTIFIER = re.compile(r"(?:([*+?])|\{([0-9]{1,30})(?:(,)([0-9]{0,30}))?\})\??")
_GROUP = re.compile(r"\((?:\?(?:(?P<look><?[=!])|P?<(?P<name>\w+)>|(?P<on>[imsu]*)(?:-(?P<off>[ims]+))?:)|(?!\?))")
_FLAGS = re.compile(r"\(\?([imsu]+)\)")
_ANCHOR = re.compile(r"[$^]|\\[AZzbB]")
_BACKREFERENCE = re.compile(r"\\([1-9][0-9]?)|\\k<(\w+)>|\(\?P=(\w+)\)")
_PAIR = re.compile(r"u([dD][89abAB][0-9a-fA-F]{2})\\u([dD][c-fC-F][0-9a-fA-F]{2})")
_CODE = re.compile(r"x([0-9a-fA-F]{2})|u([0-9a-fA-F]{4})|u\{(10[0-9a-fA-F]{4}|0?[0-9a-fA-F]{1,5})\}")
_PROPERTY = re.compile(r"[pP]\{([LMNPSZC][a-z]?)\}")
_CONTROLS = {"n": "\n", "r": "\r", "t": "\t", "f": "\f", "v": "\v", "0": "\0"}
_SIGNS = {"*": (0, None), "+": (1, None), "?": (0, 1)}
_ANCHORS = {"^": "start", r"\A": "start", "$": "end", r"\Z": "end", r"\z": "end", r"\b": "word", r"\B": "no word"}
_ASCII = {"d": ((48, 57),), "w": ((48, 57), (65, 90), (95, 95), (97, 122)), "s": ((9, 13), (32, 32))}
_SPACES = (*_ASCII["s"], (0x2000, 0x200A), *ranges.of("\xa0\u1680\u2028\u2029\u202f\u205f\u3000\ufeff"))


class CharSet(Struct, frozen=True):
    members: Ranges


class Alternation(Struct, frozen=True):
    """Alternatives, each a sequence. `number` is what a backreference calls it, or 0."""

    branches: tuple[tuple[Term, ...], ...]
    number: int = 0


class Repetition(Struct, frozen=True):
    part: Term
    least: int
    most: int | None


class Anchor(Struct, frozen=True):
    """Matches no character, but a place: "start", "end", "line start", "line end", "word" (its edge) or "no word"."""

    place: str


class Lookaround(Struct, frozen=True):
    group: Alternation
    is_behind: bool
    is_negative: bool


class Backreference(Struct, frozen=True):
    number: int


type Term = CharSet | Alternation | Repetition | Anchor | Lookaround | Backreference


class Regex(Struct, frozen=True):
    """`root` is None if the pattern could not be read, and `fault` says why. `cost` is the steps that reading took."""

    root: Alternation | None
    cost: int
    referenced: frozenset[int] = frozenset()
    """The groups that backreferences name."""
    fault: str = ""
    is_malformed: bool = False
    """Whether no validator would take it. If not, it only uses what this reader does not know."""


class _Unknown(Exception):
    pass


class _Malformed(_Unknown):
    pass


@cached(4 * MB)
def read_pattern(text: str, width: int) -> Regex:
    reader = _Reader(text, width)
    try:
        root = Alternation(reader.branches(0))
        if reader.at < len(text):
            raise _Malformed("it has an unmatched ')'")
    except _Unknown as error:
        return Regex(None, reader.cost, fault=str(error), is_malformed=isinstance(error, _Malformed))
    return Regex(root, reader.cost, frozenset(reader.referenced))


class _Reader:
    """Recursive descent. `width` and `flags` are those in force where it stands."""

    def __init__(self, text: str, width: int) -> None:
        self.text = text
        self.width = width
        self.flags = set[str]()
        self.at = self.cost = self.groups = 0
        self.names: dict[str, int] = {}
        self.referenced = set[int]()

    def spend(self, work: int) -> None:
        self.cost += work
        if self.cost > _MOST_COST:
            raise _Unknown("it is too long")

    def take(self, text: str) -> bool:
        found = self.text.startswith(text, self.at)
        self.at += found * len(text)
        return found

    def match(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        if found := pattern.match(self.text, self.at):
            self.at = found.end()
        return found

    def branches(self, depth: int) -> tuple[tuple[Term, ...], ...]:
        if depth > _MOST_DEPTH:
            raise _Unknown(f"its groups nest more than {_MOST_DEPTH} deep")
        branches: list[list[Term]] = [[]]
        while self.text[self.at : self.at + 1] not in ")":
            self.spend(1)
            if self.take("|"):
                branches.append([])
            elif flags := self.match(_FLAGS):
                self.flags = self.flags.union(flags[1])
            elif anchor := self.match(_ANCHOR):
                is_of_lines = "m" in self.flags and len(anchor[0]) == 1
                branches[-1].append(Anchor("line " * is_of_lines + _ANCHORS[anchor[0]]))
            else:
                branches[-1].append(self.quantified(self.atom(depth)))
        return tuple(map(tuple, branches))

    def atom(self, depth: int) -> Term:
        if found := self.match(_BACKREFERENCE):
            self.referenced.add(number := int(found[1] or self.names.get(found[2] or found[3], 0)))
            if not 0 < number <= self.groups:
                raise _Unknown("it refers to a group that has not begun")
            return Backreference(number)
        if opener := self.match(_GROUP):
            return self.group(opener, depth)
        if _QUANTIFIER.match(self.text, self.at) or self.text.startswith(("(", "{,"), self.at):
            raise _Unknown(f"it uses {self.text[self.at : self.at + 3]!r} in a way that is not known")
        if self.take("."):
            ends = "" if "s" in self.flags else "\n" if self.width == WIDE else "\n\r\u2028\u2029"
            return CharSet(ranges.inverted(ranges.of(ends)))
        return CharSet(self.bracketed() if self.take("[") else self.folded(self.member(self.width)))

    def group(self, opener: re.Match[str], depth: int) -> Term:
        outer, look, number = (self.width, self.flags), opener["look"] or "", 0
        if opener[0] == "(" or opener["name"]:
            number = self.names[opener["name"] or ""] = self.groups = self.groups + 1
        self.flags = self.flags.union(opener["on"] or "").difference(opener["off"] or "")
        self.width *= -1 if "!" in look else 1
        group = Alternation(self.branches(depth + 1), number)
        self.width, self.flags = outer
        if not self.take(")"):
            raise _Malformed("it has an unclosed '('")
        return Lookaround(group, "<" in look, "!" in look) if look else group

    def quantified(self, part: Term) -> Term:
        if not (found := self.match(_QUANTIFIER)):
            return part
        least, most = counts(found)
        if most is not None and most < least:
            raise _Malformed("its counts are out of order")
        return Repetition(part, least, most)

    def bracketed(self) -> Ranges:
        is_negated = self.take("^")
        if self.text.startswith("]", self.at):
            raise _Unknown("validators disagree on a class that starts with ']'")
        members: list[tuple[int, int]] = []
        width = -self.width if is_negated else self.width
        while not self.take("]"):
            first = ranges.of("\b") if self.take(r"\b") else self.member(width)
            if _is_single(first) and not self.text.startswith("-]", self.at) and self.take("-"):
                last = self.member(width)
                if not _is_single(last) or last < first:
                    raise _Malformed("it has a bad range")
                first = ((first[0][0], last[0][0]),)
            members += self.folded(first)
        return ranges.inverted(members) if is_negated else ranges.merged(members)

    def folded(self, members: Ranges) -> Ranges:
        """With the other case of each letter, if case is ignored."""
        self.spend(1 + len(members) // 2)
        if "i" not in self.flags:
            return members
        cased = _cased()
        letters = "".join(cased[bisect_left(cased, chr(a)) : bisect_right(cased, chr(b))] for a, b in members)
        self.spend(len(letters) // 4)
        return ranges.merged((*members, *ranges.of(map(str.swapcase, letters))))

    def member(self, width: int) -> Ranges:
        is_escaped = self.take("\\")
        if self.at >= len(self.text):
            raise _Malformed("it ends too early")
        letter = self.text[self.at]
        if is_escaped and (found := self.match(_PAIR)):
            return ranges.of(bytes.fromhex(found[1] + found[2]).decode("utf-16-be"))
        if is_escaped and (found := self.match(_CODE)):
            return ranges.of(chr(int(found[found.lastindex or 0], 16)))
        if is_escaped and (found := self.match(_PROPERTY)):
            return _category(found[1]) if letter == "p" else ranges.inverted(_category(found[1]))
        self.at += 1
        if not (is_escaped and letter.isascii() and letter.isalnum()):
            return ranges.of(letter)
        if letter in "dws":
            return _shorthand(letter, width)
        if letter in "DWS":
            return ranges.inverted(_shorthand(letter.lower(), -width))
        if letter not in _CONTROLS or (letter == "0" and self.text[self.at : self.at + 1].isdigit()):
            raise _Unknown(f"it uses \\{letter}")
        return ranges.of(_CONTROLS[letter])


def counts(quantifier: re.Match[str]) -> tuple[int, int | None]:
    """The bounds in a match whose groups are a sign, or else the least count, a comma and the most."""
    sign, least, comma, most = quantifier.groups()
    return _SIGNS[sign] if sign else (int(least), int(most) if most else None if comma else int(least))


def _is_single(members: Ranges) -> bool:
    return len(members) == 1 and members[0][0] == members[0][1]


def _shorthand(letter: str, width: int) -> Ranges:
    if letter == "s" and width != NARROW:
        return ranges.merged((*_SPACES, *ranges.of("\x1c\x1d\x1e\x1f\x85" * width)))
    if width != WIDE:
        return _ASCII[letter]
    return _category("Nd") if letter == "d" else (*_ASCII["w"], (0x80, ranges.LAST))


@cache  # There are only so many categories.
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


@cache
def _cased() -> str:
    """The letters that are one of a pair, in order. All lie in the first two planes."""
    letters = (letter for letter in map(chr, range(0x20000)) if letter.swapcase() != letter)
    return "".join(letter for letter in letters if letter.swapcase().swapcase() == letter and not letter.swapcase()[1:])
