"""Finds the reading of some markup that is one slip away from the Format.

The readers match exactly, and come here only where that fails. Each method matches the markup from one free text to
the next, as from a value through its closer to the next key, and allows one edit in all of it (see phrases.py). What
comes after the slip must bear the reading out: an offered name, a declared key, or the end of the turn.
"""

import sys
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from chatcodec.base.records import Tool
from chatcodec.formats.call_starts import FENCES
from chatcodec.formats.records import fill, markers_in
from chatcodec.parsing.call_syntax import CallForm, PairForm
from chatcodec.parsing.cursor import Cursor
from chatcodec.parsing.matching import MORE, NO, exactly, skip_space
from chatcodec.parsing.phrases import Match, Phrase, PhraseMatcher, Undecided
from chatcodec.parsing.schema import schema_of
from chatcodec.parsing.syntax import Mark, Syntax

_OBJECT = Phrase("{")
_MOST_VAIN = 2000
"""A search costs as much as reading some kilobytes, so a turn that is full of loose markers gets no more than these."""


class Slip(Struct, frozen=True):
    """A reading. `end` is where the markup that was asked for ends; `match` runs on through what confirmed it."""

    end: int
    match: Match
    call: CallForm | None = None
    pair: PairForm | None = None
    follower: Literal["pair", "call", "end", "text"] = "text"
    """What came after it. "text" confirms nothing."""
    intact: bool = True
    """The slip is not in the first phrase, such as the section's opener or the value's closer."""
    mark: Mark | None = None


class SlipFinder(Struct):
    """The methods that take a position give a `Slip`, `NO` or `MORE`."""

    _syntax: Syntax
    _cursor: Cursor
    tools: Mapping[str, Tool]
    fenced: bool = False
    """The whole reply may be in a code fence, whose closing line then ends it."""
    _seen: Collection[str] = ()
    _vain: set[int] = set()
    """The positions that were searched in vain."""
    _last: int = sys.maxsize
    """No search starts after this."""
    _keys: frozenset[str] | None = None

    def has_given_up(self, position: int) -> bool:
        return position > self._last

    def is_declared(self, key: str) -> bool:
        """Whether any offered tool has this key."""
        if self._keys is None:
            self._keys = frozenset().union(*(schema_of(tool).keys for tool in self.tools.values()))
        return key in self._keys

    def start(self, at: int) -> Slip | int:
        """The section's opener and a call's head. `end` is after the opener."""
        return self._first(self._starts, at) if self._may_start(at) else NO

    def head(self, at: int) -> Slip | int:
        """A call up to its body."""
        return self._first(lambda matcher, match: self._heads(matcher, match, True), at)

    def step(self, at: int, call: CallForm, slots: Mapping[str, str], seen: Collection[str]) -> Slip | int:
        """The next pair's head or else, with `end` at `at`, the call's tail."""
        self._seen = seen
        return self._first(lambda matcher, match: self._steps(matcher, match, call, True), at, slots)

    def value_end(
        self, at: int, pair: PairForm, call: CallForm, slots: Mapping[str, str], seen: Collection[str]
    ) -> Slip | int:
        """A value's closer."""

        def readings(matcher: PhraseMatcher, start: Match) -> Iterator[Slip]:
            if pair.is_keyed:
                matcher.markers = [*matcher.markers, *markers_in(fill(pair.written_closer, **slots))]
            for closed in matcher.read(pair.closer_phrase, start, strays=False):
                # After a whole closer, even a key that is not declared shows that the value is over.
                matcher.any_key = not (closed.slip or pair.quote) and pair.is_marked
                for step in self._steps(matcher, closed, call, closed.at > at):
                    yield Slip(closed.at, step.match, follower=step.follower, intact=not closed.slip)

        self._seen = seen
        return self._first(readings, at, slots)

    def tail(self, at: int, call: CallForm, slots: Mapping[str, str]) -> Slip | int:
        return self._first(lambda matcher, match: self._tails(matcher, match, call, True), at, slots)

    def section_end(self, at: int) -> Slip | int:
        """The section's closer, of which something is there."""
        return self._first(lambda matcher, match: (Slip(m.at, m) for m in self._closers(matcher, match)), at)

    def boundary(self, at: int, openers: bool) -> Slip | int:
        """A block's closer before the next block or, with `openers`, a block's opener."""

        def readings(matcher: PhraseMatcher, start: Match) -> Iterator[Slip]:
            matcher.markers = self._syntax.block_markers
            phrases = self._syntax.opener_phrases if openers else []
            found = [
                Slip(m.at, m, mark=mark) for opener, mark in phrases for m in matcher.read(opener, start) if m.marked
            ]
            yield from sorted(found, key=lambda slip: bool(slip.match.left_out))
            for closer in self._syntax.closer_phrases:
                for closed in matcher.read(closer, start, openers):
                    for after in self._blocks(matcher, closed):
                        if after.marked and (closed.at > at or not openers):
                            yield Slip(closed.at, after, mark=Mark.CLOSE)

        return self._first(readings, at)

    def goes_on(self, at: int) -> int:
        """`at`, if the turn ends here or an offered call comes next, with no slip."""
        found = self._first(lambda matcher, match: self._after_call(matcher, replace(match, slip="none")), at)
        return found if isinstance(found, int) else NO if found.follower == "text" else at

    def _first(
        self, readings: Callable[[PhraseMatcher, Match], Iterator[Slip]], at: int, slots: Mapping[str, str] = {}
    ) -> Slip | int:
        """The first reading that something confirms, or else the first of all."""
        cursor, calls, best = self._cursor, self._syntax.calls, None
        position = cursor.position - cursor.at + at
        if self.has_given_up(position):
            return NO
        markers, named = (calls.markers, calls.named_markers) if calls else ([], [])
        matcher = PhraseMatcher(cursor.text, cursor.final, markers, named, self._choices)
        try:
            for slip in readings(matcher, Match(at, slots)):
                if not (cursor.exact and cursor.is_spelled(at, slip.match.at)):
                    if slip.follower != "text" or slip.mark:
                        return slip
                    best = best or slip
        except Undecided:
            return MORE
        if best is None:
            self._vain.add(position)
            self._last = min(self._last, position) if len(self._vain) >= _MOST_VAIN else self._last
        return best or NO

    def _choices(self, slot: str, slots: Mapping[str, str]) -> Iterable[str]:
        return self.tools if slot == "name" else schema_of(self.tools.get(slots["name"])).keys.difference(self._seen)

    def _may_start(self, at: int) -> bool:
        """A quick test, which nearly all prose fails."""
        calls, text = self._syntax.calls, self._cursor.text
        if calls is None or not calls.start_phrases:
            return False
        words = (*calls.start_pieces, *(self.tools if calls.names_start else ()))
        return any(word[0] == text[at] and exactly(word, text, at) != NO for word in words if word)

    def _starts(self, matcher: PhraseMatcher, start: Match) -> Iterator[Slip]:
        assert self._syntax.calls
        for section in self._syntax.calls.start_phrases:
            for opened in matcher.read(section, start, False):
                for head in self._heads(matcher, opened, opened.at > start.at):
                    if head.match.slip:
                        yield replace(head, end=opened.at)

    def _heads(self, matcher: PhraseMatcher, start: Match, strays: bool) -> Iterator[Slip]:
        calls = self._syntax.calls
        assert calls
        self._seen = ()
        foreign = () if start.slip else calls.foreign_patterns
        for call in (*calls.patterns, *foreign):
            first = replace(start, slip="the call was written as JSON of another shape") if call in foreign else start
            for head in matcher.read(call.head_phrase, first, strays):
                if call.body is None:
                    bodies = [head]
                elif calls.pairs and call.body == "args":
                    # A head that has shown a marker stands on its own, so the first pair may have a slip too.
                    steps = self._steps(matcher, replace(head, slip="") if head.marked else head, call, True)
                    bodies = [replace(head, at=step.match.at) if head.slip else step.match for step in steps][:1]
                else:
                    bodies = [body for body in matcher.read(_OBJECT, head, head.at > start.at) if body.left_out != "{"]
                for body in bodies:
                    end = body.at - 1 if call.body == "object" or (call.body and not calls.pairs) else head.at
                    yield Slip(end, replace(body, slots=head.slots), call, follower="call")

    def _steps(self, matcher: PhraseMatcher, start: Match, call: CallForm, strays: bool) -> Iterator[Slip]:
        assert self._syntax.calls
        pairs = self._syntax.calls.pairs
        assert pairs
        unkeyed = replace(start, slots={slot: text for slot, text in start.slots.items() if slot != "key"})
        for separated in matcher.read(pairs.separator_phrase, unkeyed, strays) if self._seen else [unkeyed]:
            for pair in pairs.patterns:
                for head in matcher.read(pair.head_phrase, separated, strays):
                    yield Slip(head.at, head, pair=pair, follower="pair")
        for tail in self._tails(matcher, start, call, strays):
            yield replace(tail, end=start.at)

    def _tails(self, matcher: PhraseMatcher, start: Match, call: CallForm, strays: bool) -> Iterator[Slip]:
        pieces = call.tail_phrase.pieces
        pairs = self._syntax.calls.pairs if self._syntax.calls and call.body == "args" else None
        for tail in matcher.read(call.tail_phrase, start, strays):
            lacks_end = bool(pieces) and tail.left_out != start.left_out and tail.left_out.endswith(pieces[-1].text)
            # At the end of the output, the tail must show that no pair was to follow.
            shown = matcher.text[start.at : tail.at].strip()
            is_cut = skip_space(matcher.text, tail.at) == len(matcher.text) and any(
                lead.text.startswith(shown) for lead in (pairs.leads if pairs else ())
            )
            for after in self._after_call(matcher, replace(tail, slots={})):
                if not is_cut and not (lacks_end and after.follower == "text"):
                    yield Slip(tail.at, replace(after.match, slots=tail.slots), follower=after.follower)

    def _after_call(self, matcher: PhraseMatcher, start: Match) -> Iterator[Slip]:
        calls = self._syntax.calls
        assert calls
        for ended in (*self._ends(matcher, start), *self._closers(matcher, start)):
            yield Slip(ended.at, ended, follower="end")
        for separated in (*matcher.read(calls.separator_phrase, start), start):
            for call in calls.patterns:
                for head in matcher.read(call.head_phrase, separated):
                    if call.body != "object" or matcher.exactly("{", skip_space(matcher.text, head.at)) >= 0:
                        yield Slip(head.at, head, follower="call")
        yield Slip(start.at, start)

    def _closers(self, matcher: PhraseMatcher, start: Match) -> Iterator[Match]:
        assert self._syntax.calls
        for closer in self._syntax.calls.section_phrases:
            for closed in matcher.read(closer, start):
                is_bracket = closed.left_out != start.left_out and not closed.marked
                if closed.at > start.at and not (is_bracket and not any(self._ends(matcher, closed))):
                    yield closed

    def _ends(self, matcher: PhraseMatcher, start: Match) -> Iterator[Match]:
        """The end of the turn."""
        at, ends = (
            skip_space(matcher.text, start.at),
            (*(stop.text for stop in self._syntax.stops), *FENCES * self.fenced),
        )
        if at == len(matcher.text) and not matcher.final:
            raise Undecided
        if at == len(matcher.text) or any(matcher.exactly(end, at) >= 0 for end in ends):
            yield start

    def _blocks(self, matcher: PhraseMatcher, start: Match) -> Iterator[Match]:
        """What can follow a block's closer."""
        yield from self._ends(matcher, start)
        for opener, _ in self._syntax.opener_phrases:
            yield from matcher.read(opener, start)
        if calls := self._syntax.calls:
            for section in calls.start_phrases:
                for opened in matcher.read(section, start):
                    yield from (head.match for head in self._heads(matcher, opened, True))
