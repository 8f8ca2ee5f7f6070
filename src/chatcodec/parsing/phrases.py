"""Matches a Format's patterns against text that may have one slip in it.

This is approximate matching with an edit distance of one, by backtracking. The edits work on whole pieces of the
pattern, not on characters: a piece is left out, a stray marker is put in, or a piece is spelled as a sibling. Names
and keys are never edited, and match only those that the request offers. So `</arg_key><arg_value>` matches

    </arg_key>                          <arg_value> is left out
    </arg_key></arg_key><arg_value>     </arg_key> is stray
    </arg_key><arg_val>                 <arg_value> is spelled <arg_val>
"""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Literal

from msgspec import Struct

from chatcodec.formats.records import SLOTS, fill, markers_in, split, split_markers
from chatcodec.parsing.matching import MORE, NO, exactly, skip_space

_SLOT = rf"""(?P<quote>["']?)\{{(?P<slot>{"|".join(SLOTS)})\}}(?P=quote)"""
_BOUND_SLOT = rf"(?P<binder>\s\w+=|=)?{_SLOT}"
_IN_TEXT = re.compile(rf'{_BOUND_SLOT}|(?P<word>\w+="\w+"|\w+)|`+|\S')
_BINDERS = ("=", ":", "name=", "key=", "")
_QUOTES = ('"', "'", "")
_SIGNS = ("=", ":")
_STRAY_SIGNS = ("}", "]", ",", ";")
_WORD = re.compile(r"\w{0,64}").match
_RUNS = {"id": re.compile(r"(?=[A-Za-z]{0,8}[0-9])[A-Za-z0-9]{9}").match, "index": re.compile("[0-9]{1,9}").match}
_TAG = re.compile(r"<[^<>\n]{1,64}>|\[/?\w{1,64}\]|(<[^<>\n]{0,64}|\[/?\w{0,64})\Z").match
_NOT_LETTERS = re.compile(r"[\W_]+")
_ALIKE = 4
_HEADERS = ("head", "opener")


class Undecided(Exception):
    """The text ends before the match is known, and more may come."""


class Piece(Struct, frozen=True):
    kind: Literal["marker", "lead", "word", "sign", "slot"]
    """A "lead" is the start of a marker that has a slot in it, as `<function` is of `<function={name}>`."""
    text: str
    binder: str = ""
    """For a slot: what ties it to the text before it, such as `name=`."""
    quote: str = ""

    def __str__(self) -> str:
        return f"{self.binder}{self.quote}{{{self.text}}}{self.quote}" if self.kind == "slot" else self.text


class Phrase:
    """A pattern cut into pieces. `gaps[i]` lists where a run that starts at piece i, and may be left out, ends."""

    def __init__(self, pattern: str, role: Literal["head", "opener", "key", "other"] = "other") -> None:
        """A call's "head" and a block's "opener" may hold stray words. An opener's own words tell blocks apart.

        A value follows the head of a pair, whose role is "key".
        """
        self.pattern, self.role = pattern, role
        self.pieces = pieces = [piece for n, text in enumerate(split_markers(pattern)) for piece in _cut(text, n % 2)]
        telling = (
            n for n, piece in enumerate(pieces) if (piece.text == "name" if role == "head" else piece.kind == "word")
        )
        self.told = next(telling, len(pieces))
        """The place of the piece that says which tool or block this is."""
        self.gaps = [
            [end for end in range(start + 1, len(pieces) + 1) if self._may_lack(start, end)]
            for start in range(len(pieces))
        ]

    def _may_lack(self, start: int, end: int) -> bool:
        run = self.pieces[start:end]
        kinds = [piece.text if piece.kind == "slot" else piece.kind for piece in run]
        if "name" in kinds or "key" in kinds or "lead" in kinds or (self.role == "opener" and "word" in kinds):
            return False
        if kinds == ["sign"] and [piece.kind for piece in self.pieces] == ["slot", "sign"]:
            return False  # Without its colon, `key:` is just a word.
        paired = (["marker", "word"], ["marker", "id"], ["word", "sign"], ["sign", "index"])
        return len(run) in (1, len(self.pieces)) or kinds in paired


def _cut(text: str, is_marker: int) -> Iterator[Piece]:
    at = 0
    if is_marker:
        slot = re.search(_BOUND_SLOT, text)
        at = slot.start() if slot else len(text)
        yield Piece("lead" if slot else "marker", text[:at])
    for found in _IN_TEXT.finditer(text, at):
        if found["slot"]:
            yield Piece("slot", found["slot"], (found["binder"] or "").strip(), found["quote"])
        else:
            yield Piece("word" if found["word"] else "sign", found[0])


def _closes(marker: str) -> bool:
    return "/" in marker[:3]


def are_alike(one: str, other: str) -> bool:
    """Whether two markers or words are siblings: both close or neither does, and they start or end alike."""
    first, second = (_NOT_LETTERS.sub("", text.lower()) for text in (one, other))
    is_shared = first[:_ALIKE] == second[:_ALIKE] or first[-_ALIKE:] == second[-_ALIKE:]
    return bool(first) and is_shared and _closes(one) == _closes(other)


def static_markers(pattern: str) -> list[str]:
    """The pattern's markers that hold no slot."""
    return [marker for marker in markers_in(pattern) if len(split(marker)) == 1]


class Match(Struct, frozen=True):
    """How far a run of phrases has matched."""

    at: int
    slots: Mapping[str, str] = {}
    slip: str = ""
    """The one edit so far, in words."""
    left_out: str = ""
    marked: bool = False
    """A marker was met, so this is more than prose could be by chance."""


class PhraseMatcher(Struct):
    """Raises `Undecided` on the first attempt that runs out of text, so that any chunking finds the same match."""

    text: str
    final: bool
    markers: Sequence[str]
    """Those that can be stray, or stand for one another."""
    named_markers: Sequence[str]
    """Those that hold the call's name, and can be stray as a repeat."""
    choices: Callable[[str, Mapping[str, str]], Iterable[str]]
    """Gives the names or the keys that a slot may hold, given the slots so far."""
    any_key: bool = False
    """Any word will do as a key, besides those."""

    def exactly(self, literal: str, at: int) -> int:
        end = exactly(literal, self.text, at)
        if end == MORE and not self.final:
            raise Undecided
        return end

    def read(self, phrase: Phrase, match: Match, strays: bool = True, place: int = 0) -> Iterator[Match]:
        """Every way to match the phrase from `match` on, the exact one first. `strays` allows one before its start."""
        if place == len(phrase.pieces):
            yield match
            return
        piece, at = phrase.pieces[place], skip_space(self.text, match.at)
        marked = match.marked or piece.kind in ("marker", "lead")
        for end, slots in self._piece(piece, at, match.slots):
            yield from self.read(phrase, Match(end, slots, match.slip, match.left_out, marked), True, place + 1)
        if match.slip:
            return
        # The order is that of preference. A marker of the Format's own most likely means what it says.
        for end in self._strays(phrase, place, at, match.slots) if strays else ():
            edited = Match(end, match.slots, f"{self.text[at:end]} was stray", "", match.marked)
            yield from self.read(phrase, edited, True, place)
        for end, slots in self._siblings(phrase, place, at, match.slots):
            edited = Match(end, slots, f"{piece} was spelled {self.text[at:end]}", "", marked)
            yield from self.read(phrase, edited, True, place + 1)
        others = self._other_markers(piece, at)
        for after in phrase.gaps[place]:
            lost = "".join(map(str, phrase.pieces[place:after]))
            end = match.at if after < len(phrase.pieces) else self._early_end(phrase, lost, match.at)
            if end >= 0 and not (others and phrase.role == "key" and after == len(phrase.pieces)):
                yield from self.read(
                    phrase, Match(end, match.slots, f"{lost} was left out", lost, match.marked), True, after
                )
        for end in others:
            edited = Match(end, match.slots, f"{piece} was spelled {self.text[at:end]}", "", marked)
            yield from self.read(phrase, edited, True, place + 1)

    def _early_end(self, phrase: Phrase, lost: str, at: int) -> int:
        """The end of a phrase that lacks its last pieces. That is never inside a name or a key."""
        if lost == ">":
            return at if self.exactly("\n", at) >= 0 else NO
        if lost != "," and self.text[at - 1 : at].isalnum() and self._word(at) > at:
            return NO
        before = phrase.pattern.rstrip().removesuffix(lost) if phrase.role == "key" else ""
        return max(at, self.exactly(before[len(before.rstrip()) :], at))

    def _other_markers(self, piece: Piece, at: int) -> list[int]:
        markers = (
            marker for marker in self.markers if piece.kind == "marker" and _closes(marker) == _closes(piece.text)
        )
        return [end for marker in markers if (end := self.exactly(marker, at)) >= 0]

    def _word(self, at: int) -> int:
        end = _WORD(self.text, at).end()  # type: ignore[union-attr]
        if end == len(self.text) and not self.final:
            raise Undecided
        return end

    def _tag(self, at: int) -> int:
        """The end of anything here that is shaped like a marker."""
        found = _TAG(self.text, at)
        if not self.final and (at == len(self.text) or (found and found[1])):
            raise Undecided
        return found.end() if found and not found[1] else NO

    def _piece(self, piece: Piece, at: int, slots: Mapping[str, str]) -> Iterator[tuple[int, Mapping[str, str]]]:
        if piece.kind != "slot":
            if (end := self.exactly(piece.text, at)) >= 0:
                yield end, slots
            return
        slot = piece.text
        if (at := self.exactly(piece.binder + piece.quote, at)) < 0:
            return
        if slot in _RUNS and slot not in slots:
            self._word(at)
            values: Iterable[str] = [found[0]] if (found := _RUNS[slot](self.text, at)) else ()
        else:
            values = [slots[slot]] if slot in slots else self.choices(slot, slots)
        if slot == "key" and self.any_key and slot not in slots and (end := self._word(at)) > at:
            values = [*values, self.text[at:end]]
        initial = self.text[at : at + 1]
        for value in sorted((value for value in values if value.startswith(initial)), key=len, reverse=True):
            if (end := self.exactly(value + piece.quote, at)) >= 0:
                yield end, {**slots, slot: value}

    def _strays(self, phrase: Phrase, place: int, at: int, slots: Mapping[str, str]) -> Iterator[int]:
        yield from (
            end
            for text in (*self.markers, *_STRAY_SIGNS * (phrase.role != "opener"))
            if (end := self.exactly(text, at)) >= 0
        )
        if "name" in slots:
            repeats = (self.exactly(fill(marker, **slots), at) for marker in self.named_markers)
            yield from (end for end in repeats if end >= 0)
        is_before_marker = place and phrase.role in _HEADERS and phrase.pieces[place].kind == "marker"
        if is_before_marker and not _WORD(self.text, at - 1, at)[0] and (end := self._word(at)) > at:  # type: ignore[index]
            yield end

    def _siblings(
        self, phrase: Phrase, place: int, at: int, slots: Mapping[str, str]
    ) -> Iterator[tuple[int, Mapping[str, str]]]:
        piece, ends = phrase.pieces[place], []
        if piece.kind == "slot" and piece.text in ("name", "key"):
            for binder in _BINDERS if piece.binder else ("",):
                for quote in _QUOTES:
                    yield from self._piece(Piece("slot", piece.text, binder, quote), at, slots)
        elif piece.kind == "marker":
            tag = self.text[at : max(at, self._tag(at))]
            ends = [at + len(tag)] if tag not in self.markers and are_alike(piece.text, tag) else []
        elif piece.kind == "lead" and self.exactly("<", at) >= 0 and (end := self._word(at + 1)) > at:
            ends = [end] if are_alike(piece.text, self.text[at:end]) else []
        elif piece.kind == "word" and (end := self._word(at)) > at:
            # A header's later words, such as a content type, say nothing that matters here.
            is_free = phrase.role in _HEADERS and place > phrase.told
            ends = [end] if is_free or are_alike(piece.text, self.text[at:end]) else []
        elif piece.text in _SIGNS:
            ends = [self.exactly(sign, at) for sign in _SIGNS]
        yield from ((end, slots) for end in ends if end >= 0)
