"""A Format's calls, made ready for matching. These tables are built once for each Format and never change."""

import re
from collections.abc import Iterable, Mapping
from functools import cached_property

from chatcodec.formats.call_starts import FENCES, CallStart, call_starts
from chatcodec.formats.records import (
    GENERIC_CALLS,
    Calls,
    Format,
    Pairs,
    atoms,
    fill,
    is_plain,
    markers_in,
    object_paths,
    split,
)
from chatcodec.parsing.cursor import EAGER, Wait
from chatcodec.parsing.matching import SPACE, Literal, Pattern, Search
from chatcodec.parsing.phrases import Phrase, static_markers
from chatcodec.parsing.values import Delimiter
from chatcodec.schema import JSON_TYPES

_SYNONYMS = ("arguments", "parameters")
_STEM = re.compile(r"\W*\w{4}").match


def first_atoms(literals: Iterable[str]) -> list[str]:
    return [atom for literal in literals for atom in atoms(literal)[:1]]


def longest_first(texts: Iterable[str]) -> list[Literal]:
    """Longest first, so that one which starts with another wins."""
    return [Literal(text) for text in sorted(dict.fromkeys(filter(str.strip, texts)), key=len, reverse=True)]


class CallForm:
    """One call pattern, cut at its body: the `{args}` or the `{object}`."""

    def __init__(self, pattern: str) -> None:
        self.body = next((slot for slot in ("object", "args") if f"{{{slot}}}" in pattern), None)
        head, _, tail = pattern.partition(f"{{{self.body}}}") if self.body else (pattern, "", "")
        self.head = Pattern(head)
        self.tail = Pattern(tail)
        self.head_phrase, self.tail_phrase = Phrase(head, "head"), Phrase(tail)
        self.id_follows = "{id}" in tail
        self.weak_tail = is_plain(tail)
        self.closer = "".join(atoms(split(tail)[-1])[-1:])
        """The last atom of a call."""
        if not self.closer and not tail.strip() and self.body:
            self.closer = "}"
        last, before = re.escape(self.closer[-1:]), re.escape(self.closer[-2:-1])
        wake = re.compile(f"{last}(?<![^{before}]{last})" if before else last).search
        self.patience = Wait(wake, needs=self.closer[-1]) if last else EAGER


class Opener:
    """A `CallStart` made ready for matching. `patterns` are all the call patterns that begin as its own does."""

    def __init__(self, start: CallStart, patterns: list[CallForm], usual: str) -> None:
        self.lacks_opener = not start.plain and not start.opener.startswith(usual)
        """It starts further in than the model's usual calls do."""
        self.section = Literal(start.section)
        self.patterns = patterns
        self.first, self.plain, self.anchored, self.telling = start.first, start.plain, start.anchored, start.telling


class PairForm:
    """One pair pattern, cut at its value. With a `quote`, it is the pattern around a string in those quotes."""

    def __init__(self, pairs: Pairs, pattern: str, tails: list[str], quote: str = "") -> None:
        head, _, closer = pattern.partition("{value}")
        self.head = Pattern(head, spaced_keys=pairs.notation == "bare")
        self.closer = Pattern(closer)
        self.quote = quote
        self.written_closer = closer = quote + closer
        self.head_phrase, self.closer_phrase = Phrase(head, "key"), Phrase(closer)
        self.delimited = bool(closer.strip())
        self.padding = "" if quote else head[len(head.rstrip()) :]
        stated = {kind for kind in JSON_TYPES if pairs.pattern(kind) == pattern}
        self.types = stated if stated == {"string"} or "string" not in stated else None
        """The types that this spelling states, if it tells a string from the rest."""
        self.is_marked = bool(markers_in(closer))
        """The value ends at a marker, so that a slip there can be told from its text."""
        self.is_keyed = "{key}" in closer
        self.first_closer = "".join(closer.split()[:1])
        # Where a control token goes before each tag, a bare `<html>` in the value of `html` is plain text.
        self.value_opener = quote or (head.strip() if self.is_keyed else "".join(markers_in(head)[-1:]))
        self._key_leads = [f"{pairs.separator}{gap}{head}" for gap in ("", " ")] if quote else []
        if quote:
            ends = [quote, *tails] if self.is_marked else [quote]
        elif self.delimited:
            # A closer that lacks its first marker starts with its second.
            rest = "".join(atoms(split(closer)[0])[1:]) if not self.is_keyed else ""
            ends = [*first_atoms([split(closer)[0], *tails, split(head)[0]]), rest]
        else:
            between = closer + pairs.separator
            ends = [between.strip() or between[:1] or ",", *first_atoms([*tails, split(head)[0]])]
        self.delimiter = Delimiter([*filter(None, ends)], closer if self.delimited else "")
        self.in_quotes = PairForm(pairs, pattern, tails, pairs.quote) if pairs.quote and not quote else None

    def has_opener(self, value: str, key: str) -> bool:
        return bool(self.value_opener) and self.value_opener.replace("{key}", key) in value

    def delimiter_with(self, keys: Iterable[str]) -> Delimiter:
        """A string that lacks its closing quote may end at any of these keys, where pairs have no marker."""
        leads = [lead.replace("{key}", key) for lead in self._key_leads for key in keys]
        return Delimiter([*self.delimiter.search.targets, *leads]) if leads else self.delimiter


class PairSyntax:
    def __init__(self, pairs: Pairs, tails: list[str]) -> None:
        self.record = pairs
        texts = dict.fromkeys([*(text for _, text in pairs.typed), pairs.pair])
        self.patterns = [PairForm(pairs, text, tails) for text in texts]
        self.leads = [pattern.head.lead for pattern in self.patterns]
        self.separator = Literal(pairs.separator if pairs.separator.strip() or self.patterns[0].delimited else ",")
        self.needs_separator = bool(pairs.separator.strip())
        self.separator_phrase = Phrase(pairs.separator)
        self.python_quotes = pairs.quote in ("'", '"')
        self.quote = (pairs.quote, Delimiter([pairs.quote])) if pairs.quote and not self.python_quotes else None
        """A quote of the syntax's own."""
        self.backslashed = self.python_quotes and pairs.escape == "backslash"
        self._tails = tails
        self.markers = [marker for text in (pairs.pair, pairs.quote, *tails) for marker in static_markers(text)]
        forms = [pattern.in_quotes or pattern for pattern in self.patterns]
        forms = [form for form in forms if form.is_marked and not form.is_keyed]
        after_keys = [text.partition("{key}")[2].partition("{value}")[0] for text in texts if forms]
        leads = [lead.text for lead in self.leads if markers_in(lead.text)]
        self.seams = [
            *(form.written_closer + pairs.separator for form in forms),
            *(form.written_closer + pairs.separator + lead for form in forms for lead in leads),
            *filter(markers_in, after_keys),
            *(form.value_opener + form.padding for form in forms if form.value_opener),
        ]
        """What is left between two values when the rest of the second one's head is missing."""

    @cached_property
    def usual_heads(self) -> tuple[re.Pattern[str], re.Pattern[str]]:
        """The head of the first pair, and of a later one, as the template spells them. Group n is pattern n's key."""
        pairs, patterns = self.record, self.patterns
        is_exact = pairs.quoting == "strings" and pairs.escape != "xml"
        is_usual = is_exact if pairs.quote else all(pattern.delimited for pattern in patterns)
        is_usual = is_usual and all(pattern.head.regex and len(pattern.head.steps) == 1 for pattern in patterns)
        no_tail = "".join(f"(?!{SPACE}{re.escape(atom)})" for atom in first_atoms(self._tails))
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
        self.patterns = [CallForm(text) for text in texts]
        by_lead: dict[str, list[CallForm]] = {}
        for pattern in self.patterns:
            by_lead.setdefault(pattern.head.lead.text, []).append(pattern)
        openers = (*(calls.section.open or ("",)), *calls.tolerated_section.open)
        section_closers = calls.section.close + calls.tolerated_section.close
        first = Phrase(openers[0] or texts[0]).pieces[0]
        self.opener = first.text if first.kind != "slot" else ""
        """The first marker of the usual start."""
        starts = {(start.section, split(start.pattern)[0].strip()): start for start in reversed(call_starts(format))}
        self.starts = [
            Opener(starts[opener, lead], alike, self.opener) for opener in openers for lead, alike in by_lead.items()
        ]
        self.inline_starts = [start for start in self.starts if not start.anchored]
        self.marked_starts = [start for start in self.inline_starts if not start.plain]
        self.leads = [pattern.head.lead for pattern in self.patterns if not is_plain(pattern.head.lead.text)]
        self.section_closers = longest_first(section_closers)
        self.separator = Literal(calls.separator or "")
        self.plain_separator = bool(self.separator.text) and is_plain(self.separator.text)
        self.stops = longest_first(format.stops + format.soft_stops)
        self.section_ends = [*self.stops, *longest_first(FENCES)]
        """What shows that a section is over, although its closer has not come."""
        tails = [pattern.tail.lead.text for pattern in self.patterns]
        self.pairs = PairSyntax(calls.pairs, tails) if calls.pairs else None
        self.trailing_comma = bool(calls.pairs and calls.pairs.separator.strip() == ",")
        self.custom_quote = self.pairs.quote if self.pairs else None
        self.is_json = not calls.pairs or (calls.pairs.notation == "json" and not calls.pairs.quote)
        self.takes_json = bool(calls.pairs and markers_in(calls.pairs.pair))
        """A JSON object in place of the pairs cannot be mistaken for them."""
        self.own_paths = object_paths(calls.object or GENERIC_CALLS.object or "") or {}
        self.paths = _with_synonyms(self.own_paths)
        self.branches = {path[:length] for path in self.paths for length in range(1, len(path))}
        self.has_id = "id" in self.paths.values()
        # After a fault, reading goes on after a closer, or at anything else that is surely the layout's.
        closers = [*tails, *(pattern.closer for pattern in self.patterns)]
        self.call_closers = longest_first(closer for closer in closers if not is_plain(closer))
        resume_points = [*openers, *section_closers, *format.content.close, calls.separator or ""]
        marked = [text for text in resume_points if not is_plain(text)]
        self.resume_points = [*self.leads, *longest_first([*marked, *format.stops])]
        self._add_slips(calls, texts, format)
        self._add_usual(calls)

    def id_of(self, slots: Mapping[str, str]) -> str:
        """The id that the model wrote, if any."""
        return fill(self.record.id, **slots) if self.record.id and "index" in slots else slots.get("id", "")

    def _add_usual(self, calls: Calls) -> None:
        """What usual.py works from: the calls as the template spells them, with a group for each slot."""
        head, _, tail = calls.spelled(calls.call[0]).partition("{args}")
        slots = split(head + tail)[1::2]
        is_usual = (
            len(set(slots)) == len(slots) and "{name}" in head and self.patterns[0].body and bool(self.starts[0].first)
        )
        is_usual = is_usual and (bool(tail.strip()) or not calls.pairs) and not calls.tolerated_section.open
        opener, closer = ("".join(texts[:1]) for texts in (calls.section.open, calls.section.close))
        start = _as_written((opener + head).lstrip()) + ("" if calls.pairs else r"(?=\{)")
        self.usual_start = re.compile(r"\s{0,8}" + start if is_usual else "(?!)").match
        gap = tail[len(tail.rstrip()) :]
        between = _as_written(gap + (calls.separator or "") + head) + ("" if calls.pairs else r"(?=\{)")
        self.usual_next = re.compile(between if is_usual and calls.separator is not None else "(?!)").match
        self.usual_tail = re.compile(_as_written(tail.rstrip()) if is_usual else "(?!)").match
        self.usual_tail_start = split(tail)[0].rstrip()
        self.usual_closer = (gap + closer).rstrip()

    def _add_slips(self, calls: Calls, texts: list[str], format: Format) -> None:
        """The tables that slips.py works from."""
        pairs = [calls.pairs.pair, calls.pairs.quote] if calls.pairs else []
        sections = calls.section.open + calls.section.close
        found = (marker for text in (*sections, *texts, *pairs) for marker in static_markers(text))
        self.markers = [marker for marker in dict.fromkeys(found) if marker not in format.stops]
        self.named_markers = [marker for marker in markers_in(texts[0]) if "{name}" in marker]
        closer = "".join(calls.section.close[:1])
        self.closer_is_marked = bool(markers_in(closer))
        self.closer_is_stop = closer.rstrip().endswith(format.stops)
        self.separator_phrase = Phrase(calls.separator or "")
        self.section_phrases = [Phrase(text) for text in calls.section.close]
        marked = [text for text in calls.section.open or ("",) if markers_in(text or "".join(texts))]
        self.start_phrases = [Phrase(text) for text in marked]
        head, _, tail = texts[0].partition("{object}" if calls.object else "{args}")
        outer = "".join(static_markers(head.partition("{name}")[0])[:1]), "".join(static_markers(tail)[-1:])
        frames = [("", "")] * bool(calls.section.open and not calls.object) + [outer] * bool(outer[0])
        bodies = ["[{object}]"] if calls.object else ["{object}", "[{object}]"]
        self.foreign_patterns = [CallForm(body.join(frame)) for frame in frames for body in bodies]
        """A JSON object, or a list of one, between this syntax's outer markers."""
        heads = [pattern.head_phrase for pattern in self.patterns]
        pieces = [piece for phrase in self.start_phrases + heads for piece in phrase.pieces[:3]]
        self.names_start = any(piece.kind == "slot" for piece in pieces)
        self.start_pieces = {"<", "[", "{", *(piece.text for piece in pieces if piece.kind != "slot")}
        """What a start that has one slip can begin with, besides a name."""
        leads = [piece.text for piece in pieces if piece.kind in ("marker", "lead")]
        self.opening_markers = [
            piece.text
            for phrase in self.start_phrases + heads
            for piece in phrase.pieces
            if piece.kind in ("marker", "lead")
        ]
        key = [f'{{"{path[0]}"' for path, slot in self.own_paths.items() if slot == "name" and calls.object]
        is_inline = self.start_phrases and self.inline_starts
        self.slip_targets = [*leads, *map(_stem, leads), *map(_stem, _without_bars(leads)), *key] if is_inline else []
        """The same inside text, where only a marker or an object is worth a look."""
        self.strays = [
            marker
            for text in (*calls.section.close, *(p.tail.lead.text for p in self.patterns))
            for marker in static_markers(text)
            if marker in self.markers
        ]

    @cached_property
    def recovery(self) -> Search:
        return Search(literal.atoms[0] for literal in (*self.call_closers, *self.resume_points))


def _stem(marker: str) -> str:
    """A marker up to its fourth letter, which its siblings share."""
    found = _STEM(marker)
    return found[0] if found else marker


def _without_bars(markers: list[str]) -> list[str]:
    return [marker.replace("|", "") for marker in markers]


def _as_written(pattern: str) -> str:
    runs = {"index": "[0-9]{1,9}", "name": r"[A-Za-z0-9_-]{1,128}", "id": r"[A-Za-z0-9_-]{1,128}"}
    return "".join(
        f"(?P<{piece}>{runs[piece]})" if n % 2 else re.escape(piece) for n, piece in enumerate(split(pattern))
    )


def _with_synonyms(paths: dict[tuple[str, ...], str]) -> dict[tuple[str, ...], str]:
    """Models write `arguments` for `parameters`, and the other way round. OpenAI's own nesting is read as well as
    the flat object, since a template that dumps its input shows the one to a model that learned the other."""
    names = [path for path, slot in paths.items() if slot == "name"]
    if names in ([("name",)], [("function", "name")]):
        paths = {(*home, "name"): "name" for home in ((), ("function",))} | paths
    homes = [path[:-1] for path, slot in paths.items() if slot in ("name", "args") and path[-1] != "{name}"]
    return {(*home, key): "args" for home in homes for key in _SYNONYMS} | paths
