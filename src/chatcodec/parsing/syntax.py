"""A Format made ready for matching. These tables are built once for each Format and never change."""

import re
from collections.abc import Iterable
from enum import Enum, auto
from functools import cached_property, lru_cache

from chatcodec.formats.call_starts import CallStart, call_starts
from chatcodec.formats.records import (
    Block,
    Calls,
    Format,
    Pairs,
    atoms,
    fill,
    is_plain,
    object_paths,
    split,
)
from chatcodec.parsing.cursor import EAGER, Wait
from chatcodec.parsing.matching import SPACE, Literal, Pattern, Search, Wake
from chatcodec.parsing.values import Delimiter
from chatcodec.schema import JSON_TYPES

_SYNONYMS = ("arguments", "parameters")


class Mark(Enum):
    """What a literal of the turn's layout does."""

    REASONING = auto()
    CONTENT = auto()
    CLOSE = auto()
    CALLS = auto()
    STOP = auto()


Marks = list[tuple[Literal, Mark]]


def _first_atoms(literals: Iterable[str]) -> list[str]:
    return [atom for literal in literals for atom in atoms(literal)[:1]]


def _literals(texts: Iterable[str]) -> list[Literal]:
    """Longest first, so that one which starts with another wins."""
    return [Literal(text) for text in sorted(dict.fromkeys(filter(str.strip, texts)), key=len, reverse=True)]


def _marks(mark: Mark, texts: Iterable[str]) -> Marks:
    return [(literal, mark) for literal in _literals(texts)]


class CallPattern:
    """One call pattern, cut at its body: the `{args}` or the `{object}`."""

    def __init__(self, pattern: str) -> None:
        self.body = next((slot for slot in ("object", "args") if f"{{{slot}}}" in pattern), None)
        head, _, tail = pattern.partition(f"{{{self.body}}}") if self.body else (pattern, "", "")
        self.head = Pattern(head)
        self.tail = Pattern(tail)
        self.id_follows = "{id}" in tail
        self.weak_tail = is_plain(tail)
        self.closer = "".join(atoms(split(tail)[-1])[-1:])
        """The last atom of a call."""
        if not self.closer and not tail.strip() and self.body:
            self.closer = "}"
        last, before = re.escape(self.closer[-1:]), re.escape(self.closer[-2:-1])
        self.patience = Wait(re.compile(f"{last}(?<![^{before}]{last})" if before else last).search) if last else EAGER


class Opener:
    """A `CallStart` made ready for matching. `patterns` are all the call patterns that begin as its own does."""

    def __init__(self, start: CallStart, patterns: list[CallPattern]) -> None:
        self.section = Literal(start.section)
        self.patterns = patterns
        self.first, self.plain, self.anchored, self.telling = start.first, start.plain, start.anchored, start.telling


class PairPattern:
    """One pair pattern, cut at its value."""

    def __init__(self, pairs: Pairs, pattern: str, tails: list[str]) -> None:
        head, _, closer = pattern.partition("{value}")
        self.head = Pattern(head, spaced_keys=pairs.notation == "bare")
        self.closer = Pattern(closer)
        self.written_closer = closer
        self.delimited = bool(closer.strip())
        self.padding = head[len(head.rstrip()) :]
        stated = {kind for kind in JSON_TYPES if pairs.pattern(kind) == pattern}
        self.types = stated if stated == {"string"} or "string" not in stated else None
        """The types that this spelling states, if it tells a string from the rest."""
        if self.delimited:
            padding = closer[: -len(closer.lstrip())]
            ends = _first_atoms([split(closer)[0], *tails, split(head)[0] if padding else ""])
        else:
            padding, between = "", closer + pairs.separator
            ends = [between.strip() or between[:1] or ",", *_first_atoms([*tails, split(head)[0]])]
        self.delimiter = Delimiter(ends, padding)


class PairSyntax:
    def __init__(self, pairs: Pairs, tails: list[str]) -> None:
        self.record = pairs
        texts = dict.fromkeys([*(text for _, text in pairs.typed), pairs.pair])
        self.patterns = [PairPattern(pairs, text, tails) for text in texts]
        self.leads = [pattern.head.lead for pattern in self.patterns]
        self.separator = Literal(pairs.separator if pairs.separator.strip() or self.patterns[0].delimited else ",")
        self.needs_separator = bool(pairs.separator.strip())
        self.quote = (pairs.quote, Delimiter([pairs.quote])) if pairs.quote else None
        self.python_quotes = pairs.quote in ("'", '"')
        self.backslashed = self.python_quotes and pairs.escape == "backslash"
        self._tails = tails

    @cached_property
    def usual_heads(self) -> tuple[re.Pattern[str], re.Pattern[str]]:
        """The head of the first pair, and of a later one, as the template spells them. Group n is pattern n's key."""
        pairs, patterns = self.record, self.patterns
        is_exact = pairs.quoting == "strings" and pairs.escape != "xml"
        is_usual = is_exact if pairs.quote else all(pattern.delimited for pattern in patterns)
        is_usual = is_usual and all(pattern.head.regex and len(pattern.head.steps) == 1 for pattern in patterns)
        no_tail = "".join(f"(?!{SPACE}{re.escape(atom)})" for atom in _first_atoms(self._tails))
        heads = "|".join(each.head.regex + re.escape(each.padding) for each in patterns) if is_usual else "(?!)"
        first, later = (re.compile(f"{no_tail}{gap}(?:{heads})") for gap in (SPACE, re.escape(pairs.separator)))
        return first, later


class CallSyntax:
    def __init__(self, calls: Calls, format: Format) -> None:
        self.record = calls
        texts = [*calls.call, *calls.tolerated]
        if calls.empty is not None:
            usual, empty = ("".join(pattern.split()) for pattern in (calls.spelled(calls.call[0]), calls.empty))
            if empty != fill(usual, args=""):
                texts.insert(len(texts) if usual.startswith(empty) else 0, calls.empty)
        self.patterns = [CallPattern(text) for text in texts]
        by_lead: dict[str, list[CallPattern]] = {}
        for pattern in self.patterns:
            by_lead.setdefault(pattern.head.lead.text, []).append(pattern)
        openers = (*(calls.section.open or ("",)), *calls.tolerated_section.open)
        section_closers = calls.section.close + calls.tolerated_section.close
        starts = {(start.section, split(start.pattern)[0].strip()): start for start in reversed(call_starts(format))}
        self.starts = [
            Opener(starts[opener, lead], patterns) for opener in openers for lead, patterns in by_lead.items()
        ]
        self.inline_starts = [start for start in self.starts if not start.anchored]
        self.marked_starts = [start for start in self.inline_starts if not start.plain]
        self.leads = [pattern.head.lead for pattern in self.patterns if not is_plain(pattern.head.lead.text)]
        self.section_closers = _literals(section_closers)
        self.separator = Literal(calls.separator or "")
        self.plain_separator = bool(self.separator.text) and is_plain(self.separator.text)
        self.stops = _literals(format.stops)
        tails = [pattern.tail.lead.text for pattern in self.patterns]
        self.pairs = PairSyntax(calls.pairs, tails) if calls.pairs else None
        self.trailing_comma = bool(calls.pairs and calls.pairs.separator.strip() == ",")
        self.custom_quote = self.pairs.quote if self.pairs and not self.pairs.python_quotes else None
        self.paths = _with_synonyms(object_paths(calls.object) or {}) if calls.object else {}
        self.branches = {path[:length] for path in self.paths for length in range(1, len(path))}
        self.object_head, self.object_end = _usual_object(calls.object or "")
        self.has_id = "id" in self.paths.values()
        # After a fault, reading goes on after a closer, or at anything else that is surely the layout's.
        closers = [*tails, *(pattern.closer for pattern in self.patterns)]
        self.call_closers = _literals(closer for closer in closers if not is_plain(closer))
        resume_points = [*openers, *section_closers, *format.content.close, calls.separator or ""]
        marked = [text for text in resume_points if not is_plain(text)]
        self.resume_points = [*self.leads, *_literals([*marked, *format.stops])]

    @cached_property
    def recovery(self) -> Search:
        return Search(literal.atoms[0] for literal in (*self.call_closers, *self.resume_points))


def _usual_object(pattern: str) -> tuple[re.Pattern[str], re.Pattern[str]]:
    """An object as the template spells it, before and after its arguments. Each slot is a group."""
    pieces = split(pattern)
    if sorted(pieces[1::2]) not in (["args", "name"], ["args", "id", "name"]) or "{name}" in pattern.split("{args}")[1]:
        return re.compile("(?!)"), re.compile("(?!)")
    parts = [rf"(?P<{piece}>[\w.-]+)" if n % 2 else re.escape(piece) for n, piece in enumerate(pieces)]
    middle = pieces.index("args")
    return re.compile(rf"\s?{''.join(parts[:middle])}(?=\{{)"), re.compile("".join(parts[middle + 1 :]))


def _with_synonyms(paths: dict[tuple[str, ...], str]) -> dict[tuple[str, ...], str]:
    """Models write `arguments` for `parameters`, and the other way round."""
    homes = [path[:-1] for path, slot in paths.items() if slot == "args" and path[-1] != "{name}"]
    return {(*home, key): "args" for home in homes for key in _SYNONYMS} | paths


class Expected:
    """What can come at one place of a turn: literals, then calls, then stops, in that order of precedence."""

    def __init__(self, marks: Marks, starts: list[Opener], stops: Marks) -> None:
        self.marks = marks
        self.starts = starts
        self.stops = stops
        self._firsts = [literal.atoms[0] for literal, _ in marks + stops] + [start.first for start in starts]
        self.initials = {first[:1] for first in self._firsts}

    @cached_property
    def search(self) -> Search:
        return Search(self._firsts)

    @cached_property
    def wake(self) -> Wake:
        return self.search.wake("\r\n")


class Syntax:
    """`with_calls` is false when no tool is offered: call markers are then plain text."""

    def __init__(self, format: Format, with_calls: bool) -> None:
        format.validate()
        self.format = format
        self.calls = calls = CallSyntax(format.calls, format) if format.calls and with_calls else None
        reasoning, content = format.reasoning or Block(), format.content
        openers = _marks(Mark.REASONING, reasoning.open) + _marks(Mark.CONTENT, content.open)
        openers.sort(key=lambda entry: len(entry[0].text), reverse=True)
        stops = _marks(Mark.STOP, format.stops)
        closers = reasoning.close + content.close
        starts, inline, marked = (calls.starts, calls.inline_starts, calls.marked_starts) if calls else ([], [], [])
        separator = format.calls.separator if format.calls and not format.calls.section.open else None
        # Punctuation between calls is framing only before another call, which the call reader sees to.
        separators = () if separator is None or is_plain(separator) else (separator,)
        self.between = Expected(openers + _marks(Mark.CLOSE, closers), starts, stops)
        self.after_call = Expected(openers + _marks(Mark.CLOSE, closers + separators), starts, stops)
        self.openers = Expected(openers, [], [])
        self.content = Expected(_marks(Mark.CLOSE, content.close), inline, stops)
        self.reasoning = Expected(_marks(Mark.CLOSE, reasoning.close), marked, stops)
        self.reasoning_end = Expected(self.reasoning.marks, [], [])

    @cached_property
    def all_literals(self) -> str:
        return "\0".join([*self.format.literals(), *self.format.stops])


syntax_of = lru_cache(maxsize=256)(Syntax)
