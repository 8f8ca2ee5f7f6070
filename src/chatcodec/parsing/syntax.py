"""A Format's turn, made ready for matching: what to expect at each place. It is built once for each Format."""

from collections.abc import Iterable
from enum import Enum, auto
from functools import cached_property, lru_cache

from chatcodec.formats.call_starts import FENCES
from chatcodec.formats.records import (
    Block,
    Format,
    atoms,
    is_plain,
    markers_in,
)
from chatcodec.parsing.call_syntax import CallSyntax, Opener, first_atoms, longest_first
from chatcodec.parsing.matching import Literal, Search, Wake
from chatcodec.parsing.phrases import Phrase


class Mark(Enum):
    """What a literal of the turn's layout does."""

    REASONING = auto()
    CONTENT = auto()
    CLOSE = auto()
    CALLS = auto()
    STOP = auto()


type Marks = list[tuple[Literal, Mark]]


def _marks(mark: Mark, texts: Iterable[str]) -> Marks:
    return [(literal, mark) for literal in longest_first(texts)]


class Expected:
    """What can come at one place of a turn: literals, then calls, then stops, in that order of precedence.

    Slips are looked for last, and only at a named `place`: inside text, only at `slip_targets`.
    """

    def __init__(
        self,
        marks: Marks,
        starts: list[Opener],
        stops: Marks,
        place: str = "",
        slip_targets: Iterable[str] = (),
        strays: Iterable[tuple[Literal, Mark]] = (),
    ) -> None:
        self.marks, self.starts, self.stops, self.place, self.strays = marks, starts, stops, place, list(strays)
        self.stray_initials = {literal.text[0] for literal, _ in self.strays}
        self.slip_targets = tuple({*slip_targets, *(literal.atoms[0] for literal, _ in self.strays)})
        firsts = [literal.atoms[0] for literal, _ in marks + stops] + [start.first for start in starts]
        self.initials = {first[:1] for first in firsts}
        self._firsts = [*firsts, *self.slip_targets]

    @cached_property
    def code_search(self) -> Search:
        """Finds the ends of Markdown code too."""
        return Search([*self._firsts, *FENCES, "`", "\n"])

    @cached_property
    def search(self) -> Search:
        return Search(self._firsts)

    @cached_property
    def wake(self) -> Wake:
        return self.search.wake("\r\n")

    @cached_property
    def needs(self) -> str:
        """The character that all of it starts with, if there is one."""
        initials = {first[:1] for first in self._firsts}
        return initials.pop() if len(initials) == 1 else ""


class Syntax:
    """`with_calls` is false when no tool is offered: call markers are then plain text."""

    def __init__(self, format: Format, with_calls: bool) -> None:
        format.validate()
        self.format = format
        self.calls = calls = CallSyntax(format.calls, format) if format.calls and with_calls else None
        reasoning, content = format.reasoning or Block(), format.content
        openers = _marks(Mark.REASONING, reasoning.open) + _marks(Mark.CONTENT, content.open)
        openers.sort(key=lambda entry: len(entry[0].text), reverse=True)
        stops = _marks(Mark.STOP, format.stops + format.soft_stops)
        closers = reasoning.close + content.close
        starts, inline, marked = (calls.starts, calls.inline_starts, calls.marked_starts) if calls else ([], [], [])
        separator = format.calls.separator if format.calls and not format.calls.section.open else None
        # Punctuation between calls is framing only before another call, which the call reader sees to.
        separators = () if separator is None or is_plain(separator) else (separator,)
        is_marked = (stop for stop in format.stops if markers_in(stop) and not format.can_hold(stop))
        self.usual_ends = {"", *is_marked}
        self.stops = [literal for literal, _ in stops]
        # A slip between blocks can be told only where their markers come in runs, as in a message's header.
        long_closers = [text for text in dict.fromkeys(closers + separators) if len(markers_in(text)) > 1]
        self.closer_phrases = [Phrase(text) for text in long_closers]
        blocks = ((content.open, Mark.CONTENT), (reasoning.open, Mark.REASONING))
        long_openers = [
            (text, mark) for texts, mark in blocks for text in texts if markers_in(text) not in ([], atoms(text))
        ]
        self.opener_phrases = [(Phrase(text, "opener"), mark) for text, mark in long_openers]
        found = (marker for text in (*long_closers, *dict(long_openers)) for marker in markers_in(text))
        self.block_markers = [marker for marker in dict.fromkeys(found) if marker not in format.stops]
        borders = [marker for text in long_closers for marker in markers_in(text)[:2]]
        borders += [marker for text, _ in long_openers if long_closers for marker in markers_in(text)[:1]]
        phrases = [*self.closer_phrases, *(phrase for phrase, _ in self.opener_phrases)]
        self.boundary_initials = {piece.text[0] for phrase in phrases for piece in phrase.pieces[:2]}
        call_closers = calls.strays if calls else []
        between = _marks(Mark.CLOSE, call_closers)
        empty = [opener + closer for opener in reasoning.open for closer in reasoning.lone_closers]
        late = [text for text in reasoning.open if len(atoms(text)) > 1 and markers_in(atoms(text)[0])]
        strays = _marks(Mark.CLOSE, [*empty, *reasoning.lone_closers, *call_closers]) + _marks(Mark.REASONING, late)
        soft = [stop.replace("/", "") for stop in format.soft_stops]
        self.watched = tuple(first_atoms([*reasoning.open, *(calls.opening_markers if calls else ()), *soft]))
        """An answer that holds one of these speaks of markers."""
        targets = [*borders, *(calls.slip_targets if calls else ())]
        self.between = Expected(openers + _marks(Mark.CLOSE, closers), starts, stops, "between", (), between)
        self.after_call = Expected(
            openers + _marks(Mark.CLOSE, closers + separators), starts, stops, "between", (), between
        )
        self.openers = Expected(openers, [], [])
        self.content = Expected(_marks(Mark.CLOSE, content.close), inline, stops, "content", targets, strays)
        self.reasoning = Expected(_marks(Mark.CLOSE, reasoning.close), marked, stops, "reasoning", borders)
        self.reasoning_end = Expected(self.reasoning.marks, [], [], "reasoning", borders)

    def may_be_markup(self, first: str, names: Iterable[str]) -> bool:
        """Whether anything but text can start a block with this character. Nearly all prose fails this test."""
        if first in self._block_initials or "" in self._block_initials:
            return True
        return bool(self.calls and self.calls.names_start) and any(name[:1] == first for name in names)

    @cached_property
    def _block_initials(self) -> set[str]:
        pieces = self.calls.start_pieces if self.calls else ()
        expected = self.after_call.initials | self.after_call.stray_initials
        return {*expected, *self.boundary_initials, *(text[0] for text in (*FENCES, *pieces))}

    @cached_property
    def all_literals(self) -> str:
        return "\0".join([*self.format.literals(), *self.format.stops])


syntax_of = lru_cache(maxsize=256)(Syntax)
