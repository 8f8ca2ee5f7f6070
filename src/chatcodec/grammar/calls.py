"""The calls of a turn, for the offered tools, in a Format's own syntax."""

import re
from collections.abc import Collection, Iterable, Sequence
from functools import lru_cache

from chatcodec.base.errors import RequestError
from chatcodec.formats.call_starts import CallStart, call_starts
from chatcodec.formats.records import Calls, Format, fill, split

from .analysis import is_nullable
from .derivative import after
from .notation import GAP, SPACE
from .quoting import JSON_QUOTES, writable
from .tree import (
    EMPTY,
    NEVER,
    Exact,
    Marker,
    Node,
    choice,
    either,
    lexeme,
    marker,
    one_of,
    optional,
    repeat,
    rule,
    seq,
    span,
)

_ID = repeat(choice([span("a", "z"), span("A", "Z"), span("0", "9"), one_of("_-")]), 1, 40)
_INDEX = choice([Exact("0"), seq(span("1", "9"), repeat(span("0", "9"), 0, 3))])
_AFTER_NAME = re.compile(r"\{name\}[^{}]+(?=\{args\})")
_JSON_PIECE = re.compile(r'"(?:[^"\\]|\\.)*"|\{(?:args|index)\}|[^\s\w]|[\w.+-]+')

type Piece = Node | str
"""A part that is the same for all tools; or "{name}", "{args}", or a JSON string that holds the name."""


class CallPattern:
    """Patterns of a call that differ at most in the literal after the name, without their outer whitespace."""

    def __init__(self, calls: Calls, patterns: list[str]) -> None:
        self.pattern = patterns[0]
        spelled = calls.spelled(self.pattern)
        self.has_arguments = "{args}" in spelled
        self.has_pairs = calls.pairs is not None
        self._calls = calls
        # A grammar cannot copy what the model chose, so a slot that repeats is given one value.
        self._slots = {
            "id": _ID if spelled.count("{id}") < 2 else Exact("call00000"),
            "index": _INDEX if spelled.count("{index}") < 2 else Exact(str(calls.first_index)),
        }
        places = zip(*(self._pieces(trimmed(each)) for each in patterns), strict=True)
        self.pieces = [_any_of(dict.fromkeys(place)) for place in places]
        varying = [at for at, piece in enumerate(self.pieces) if isinstance(piece, str)]
        self._varying = self.pieces[varying[0] : varying[-1] + 1]
        self.before = seq(*self.filled(self.pieces[: varying[0]], "", EMPTY))
        self.after = seq(*self.filled(self.pieces[varying[-1] + 1 :], "", EMPTY))

    def middle(self, name: str, arguments: Node) -> Node:
        """What lies between `before` and `after` in a call to one tool."""
        return seq(*self.filled(self._varying, name, arguments))

    def lead_size(self, start: CallStart) -> int:
        """How many of the pieces it takes until free text is ruled out."""
        pieces = self.pieces
        if start.keys:
            return pieces.index("{args}") - 2
        named = next(at for at, piece in enumerate(pieces) if isinstance(piece, str) and "{name}" in piece)
        return named + 1 + (named + 1 < len(pieces) and isinstance(pieces[named + 1], Marker))

    def filled(self, pieces: Sequence[Piece], name: str, arguments: Node) -> list[Node]:
        return [
            (arguments if piece == "{args}" else _named(piece, name)) if isinstance(piece, str) else piece
            for piece in pieces
        ]

    def _pieces(self, pattern: str) -> list[Piece]:
        pieces: list[Piece] = []
        for at, part in enumerate(split(fill(pattern, id=self._calls.id or "{id}"))):
            if not at % 2:
                pieces += [Marker(part)] if part else []
            elif part == "object":
                pieces += self._object()
            else:
                pieces.append(lexeme(self._slots[part]) if part in self._slots else f"{{{part}}}")
        return pieces

    def _object(self) -> list[Piece]:
        """The object is read as real JSON, so it has JSON's whitespace, and its strings are lexed as JSON's are."""
        pieces: list[Piece] = []
        for part in _JSON_PIECE.findall(self._calls.object or ""):
            if "{name}" in part or part == "{args}":
                pieces.append(part)
            elif part in ("{", "[", ",", ":"):
                pieces += [Exact(part), SPACE]
            elif part in ("}", "]"):
                pieces += [SPACE, Exact(part)]
            else:
                parts = enumerate(split(part))
                pieces.append(lexeme(seq(*(self._slots[p] if at % 2 else writable(p) for at, p in parts))))
        return pieces


def trimmed(literal: str) -> str:
    """Without its outer whitespace, but for the character that ends a last word: the parser takes only whole words."""
    text = literal.lstrip()
    end = len(text.rstrip())
    return text[: end + text[end - 1 : end].isalnum()]


def _any_of(pieces: Collection[Piece]) -> Piece:
    nodes = [piece for piece in pieces if isinstance(piece, Node)]
    return rule("variants", choice(nodes)) if len(nodes) > 1 else next(iter(pieces))


def _grouped(calls: Calls, patterns: Iterable[str]) -> list[CallPattern]:
    groups: dict[str, list[str]] = {}
    for pattern in patterns:
        groups.setdefault(_AFTER_NAME.sub("{name} ", pattern, count=1), []).append(pattern)
    return [CallPattern(calls, group) for group in groups.values()]


def _named(piece: str, name: str) -> Node:
    return writable(name) if piece == "{name}" else JSON_QUOTES.string(Exact(fill(piece[1:-1], name=name)))


class CallFrame:
    """All of the calls' grammar that does not depend on the tools."""

    def __init__(self, format: Format) -> None:
        calls = format.calls
        assert calls
        asked = [*calls.call, *([] if calls.empty is None else [calls.empty])]
        self.asked = _grouped(calls, asked)
        # A tolerated pattern is admitted only if it starts as no usual call does, so that its trigger finds a rule.
        usual = {split(pattern)[0].strip() for pattern in asked}
        tolerated = _grouped(calls, (p for p in calls.tolerated if split(p)[0].strip() not in usual))
        groups = {group.pattern: group for group in (*self.asked, *tolerated)}
        self.starts = {start: groups[start.pattern] for start in call_starts(format) if start.pattern in groups}
        leading = " " * any(pattern[:1].isspace() for pattern in asked)
        trailing = " " * any(pattern[-1:].isspace() for pattern in asked)
        openers = (*(calls.section.open or ("",)), *calls.tolerated_section.open)
        self.sections = {text: _spaced(text.lstrip() + leading) if text else EMPTY for text in openers}
        self.separator = NEVER if calls.separator is None else _spaced(trailing + calls.separator + leading)
        usual_end, tolerated_end = (
            choice(_spaced(trailing + text.rstrip()) for text in block.close or ("",))
            for block in (calls.section, calls.tolerated_section)
        )
        self.closers = dict.fromkeys(openers, usual_end)
        """By the section's opener."""
        if calls.tolerated_section.close:
            end = either(tolerated_end, usual_end if calls.section.close else NEVER)
            self.closers |= dict.fromkeys(calls.tolerated_section.open, end)


frame_of = lru_cache(maxsize=256)(CallFrame)


def _spaced(text: str) -> Node:
    """A literal between calls. Templates vary the whitespace around those from call to call, so it is left open."""
    if not text.strip():
        return GAP if text else EMPTY
    return seq(GAP if text[0].isspace() else EMPTY, marker(trimmed(text)), GAP if text[-1].isspace() else EMPTY)


class CallGrammar:
    """`arguments` has each tool's name and the grammar of its `{args}`. `outer` close a block around the calls."""

    def __init__(self, frame: CallFrame, arguments: dict[str, Node], parallel: bool, outer: Iterable[str]) -> None:
        self.frame = frame
        self.parallel = parallel
        self._arguments = arguments
        self._calls: dict[CallPattern, Node] = {}
        self._call = rule("call", choice(map(self._call_in, frame.asked)))
        if self._call is NEVER:
            raise RequestError("no tool has a name that a model can write", "tools")
        more = repeat(seq(frame.separator, self._call)) if parallel else EMPTY
        end = seq(GAP, optional(seq(choice(Marker(trimmed(text)) for text in outer), GAP)))
        self.rests = {section: rule("more", seq(more, closer, end)) for section, closer in frame.closers.items()}
        """All that follows the first call, by the section's opener."""

    def whole(self) -> Node:
        return choice(seq(opener, self._call, self.rests[text]) for text, opener in self.frame.sections.items())

    def starting(self, section: str, pattern: CallPattern) -> Node:
        """The calls that start in this way."""
        return seq(self.frame.sections[section], self._call_in(pattern), self.rests[section])

    def tools_for(self, pattern: CallPattern) -> dict[str, Node]:
        if pattern.has_arguments:
            return self._arguments
        nothing = "" if pattern.has_pairs else "{}"
        return {name: EMPTY for name, node in self._arguments.items() if is_nullable(after(node, nothing))}

    def _call_in(self, pattern: CallPattern) -> Node:
        if pattern not in self._calls:
            tools = choice([pattern.middle(name, node) for name, node in self.tools_for(pattern).items()])
            self._calls[pattern] = seq(pattern.before, rule("tool", tools), pattern.after)
        return self._calls[pattern]
