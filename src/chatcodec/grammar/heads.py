"""How a call shows itself in free text.

A *head* is text that a reader takes for the start of a call, so free text must not hold it. A *lead* is how the grammar
spells that start. A *stem* is what a trigger looks for: the head up to the end of its last word. Tokenizers part words
from the punctuation after them, so the token that completes a stem cannot run past the head into text that the grammar
would refuse, which aborts llama.cpp.
"""

import re
from collections.abc import Iterable, Sequence
from functools import lru_cache

from msgspec import Struct
from msgspec.structs import replace

from chatcodec.formats.records import Format, atoms, is_plain, markers_in, object_paths

from . import ranges
from .automata import meet
from .calls import CallPattern, syntax_of
from .notation import BARE_KEYS
from .tree import ANYTHING, EMPTY, Marker, Node, Text, chars, choice, either, none_of, one_of, repeat, seq, span

BLANK = repeat(one_of(" \t\r\n"))
_QUOTE = one_of("\"'")
_IN_QUOTES = repeat(none_of("\"'\n"))
_ARGUMENT_KEYS = ("arguments", "parameters")
_OTHER_KEYS = ("type", "id")
_STEM = re.compile(r"(.*[^\W_])[\W_]", re.DOTALL)

Stem = tuple[tuple[str, ...], ...]
"""Atoms with any whitespace between them. Each has one or more spellings."""


class Start(Struct, frozen=True):
    """One way for a turn's calls to begin."""

    section: str
    pattern: CallPattern
    anchored: bool
    commitment: str
    """The text after which only a call can follow. Empty if it takes a tool's name to tell."""
    is_shared: bool
    """Whether another block's marker starts with the same opener."""
    keys: tuple[str, ...]
    """For a bare JSON object that starts with its name: the keys of the name and of the arguments."""

    @property
    def opener(self) -> str:
        return (self.section + self.pattern.opener).strip()

    @property
    def needs_names(self) -> bool:
        return not self.commitment and not self.keys and not (self.is_shared and self.anchored)

    @property
    def lead_size(self) -> int:
        """How many of the pattern's pieces it takes until free text is ruled out."""
        pieces = self.pattern.pieces
        if self.keys:
            return pieces.index("{args}") - 2
        named = next(at for at, piece in enumerate(pieces) if isinstance(piece, str) and "{name}" in piece)
        return named + 1 + (named + 1 < len(pieces) and isinstance(pieces[named + 1], Marker))


@lru_cache(maxsize=256)
def starts_of(format: Format) -> tuple[Start, ...]:
    calls = format.calls
    if calls is None:
        return ()
    syntax = syntax_of(calls)
    reasoning = format.reasoning.open + format.reasoning.close if format.reasoning else ()
    others = "\0".join((*reasoning, *format.content.open, *format.content.close, *format.stops))
    paths = list((object_paths(calls.object or "") or {}).items())
    is_usual = [slot for _, slot in paths[:2]] == ["name", "args"] and len(paths[0][0]) == len(paths[1][0]) == 1
    starts = []
    for section in syntax.sections:
        for pattern in (*syntax.asked, *syntax.tolerated):
            opener = (section + pattern.opener).strip()
            ends = [opener.index(found) + len(found) for found in markers_in(opener)] + [len(opener)]
            telling = (opener[:end] for end in ends if not is_plain(opener[:end]) and opener[:end] not in others)
            commitment = next(telling, "")
            is_bare = not commitment and pattern.has_object and is_usual and pattern.pieces.count("{name}") == 0
            keys = (paths[0][0][0], paths[1][0][0]) if is_bare else ()
            anchored = calls.is_anchored(opener) or not (opener or pattern.has_object)
            is_shared = (
                not commitment
                and not keys
                and any(opener and other.lstrip().startswith(opener) for other in others.split("\0"))
            )
            starts.append(Start(section, pattern, anchored, commitment, is_shared, keys))
    return tuple(replace(start, commitment=_earliest(start, starts)) for start in starts)


def _earliest(start: Start, starts: list[Start]) -> str:
    """Where one commitment starts with another, the lexer would lose the shorter, so both use that."""
    alike = (other.commitment for other in starts if other.commitment and other.anchored == start.anchored)
    return min((text for text in alike if start.commitment.startswith(text)), key=len, default="")


def loose(literal: str) -> Node:
    """A literal with any whitespace between its atoms, as the parser reads it."""
    return seq(*[part for atom in atoms(literal) for part in (BLANK, Text(atom))][1:])


def stem(literal: str) -> Stem:
    found = _STEM.match(literal)
    cut = found[1] if found else literal[:1]
    whole = atoms(literal)
    size = len("".join(cut.split()))
    kept = []
    for atom in whole:
        if size > 0:
            kept.append((atom[:size],))
        size -= len(atom)
    return tuple(kept)


def head(start: Start, names: Sequence[str] | None) -> tuple[Node, Stem]:
    """The texts that begin with the start's head, and its stem. With no `names`, any word stands for a name."""
    if start.commitment or not (start.keys or start.needs_names):
        text = start.commitment or start.opener
        return seq(loose(text), ANYTHING), stem(text)
    opener = seq(loose(start.opener), BLANK if start.opener else EMPTY)
    before = tuple((atom,) for atom in atoms(start.opener))
    if start.keys:
        keys = (*start.keys, *_ARGUMENT_KEYS, *_OTHER_KEYS)
        spellings = tuple(dict.fromkeys(quote + key for quote in "\"'" for key in keys))
        return seq(opener, _object_head(*start.keys)), (*before, ("{",), spellings)
    name = BARE_KEYS if names is None else choice(map(Text, names))
    stems = tuple(dict.fromkeys("".join(atom[0] for atom in stem(f"{name} ")) for name in names or ()))
    pieces = start.pattern.pieces
    named = next(at for at, piece in enumerate(pieces) if isinstance(piece, str))
    if pieces[named] != "{name}":
        inside = [piece for piece in pieces[:named] if isinstance(piece, Node) and not isinstance(piece, Marker)]
        return seq(opener, *inside, Text('"'), name, Text('"'), ANYTHING), (*before, ("{",))
    following = next((p for p in pieces[named + 1 :] if not isinstance(p, Marker) or p.text.strip()), None)
    is_json = following == "{args}" and not start.pattern.has_pairs
    sign = following.text.strip()[0] if isinstance(following, Marker) else "{" if is_json else ""
    return seq(opener, name, seq(BLANK, Text(sign)) if sign else EMPTY, ANYTHING), (*before, stems) if stems else before


def _object_head(name_key: str, arguments_key: str) -> Node:
    """An object that starts with its arguments, or with a name and then anything but a key that no call has."""

    def key(keys: Iterable[str]) -> Node:
        return seq(BLANK, _QUOTE, choice(map(Text, dict.fromkeys(keys))), _QUOTE)

    value = seq(BLANK, Text(":"), BLANK, _QUOTE, _IN_QUOTES, _QUOTE, BLANK)
    arguments = (arguments_key, *_ARGUMENT_KEYS)
    named = seq(key([name_key]), value)
    word = repeat(chars(ranges.inverted((*ranges.of("\"'\\"), (0, 0x1F)))))
    quoted = seq(BLANK, choice(seq(Text(quote), word, Text(quote)) for quote in "\"'"))
    unusual = meet([quoted], [key([name_key, *arguments, *_OTHER_KEYS])])
    prose = seq(named, either(Text("}"), seq(Text(","), unusual, BLANK, Text(":"), BLANK, span("!", "~"))), ANYTHING)
    call = either(seq(key(arguments), BLANK, Text(":"), ANYTHING), meet([seq(named, ANYTHING)], [prose]))
    return seq(Text("{"), repeat(seq(key(_OTHER_KEYS), value, Text(","))), call)
