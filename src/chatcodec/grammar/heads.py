"""The texts that a reader takes for the start of a call, as a part of a grammar and as a trigger.

A *head* is such a text, so free text must not hold one. A *stem* is what a trigger looks for: the head up to the end of
its last word, as `<tool_call` for `<tool_call>`. Tokenizers part words from the punctuation after them, so the token
that completes a stem cannot run past the head into text that the grammar would refuse, which aborts llama.cpp.
"""

import re
from collections.abc import Iterable, Sequence

from chatcodec.formats.call_starts import CallStart
from chatcodec.formats.records import atoms
from chatcodec.schema import ranges

from .automata import intersect
from .calls import CallPattern
from .notation import BARE_KEYS
from .tree import ANYTHING, EMPTY, Exact, Marker, Node, chars, choice, either, none_of, one_of, repeat, seq, span

BLANK = repeat(one_of(" \t\r\n"))
_QUOTE = one_of("\"'")
_IN_QUOTES = repeat(none_of("\"'\n"))
_ARGUMENT_KEYS = ("arguments", "parameters")
_OTHER_KEYS = ("type", "id")
_STEM = re.compile(r"(.*[^\W_])[\W_]", re.DOTALL)

type Stem = tuple[tuple[str, ...], ...]
"""Atoms with any whitespace between them. Each has one or more spellings."""


def loose(literal: str) -> Node:
    """A literal with any whitespace between its atoms, as the parser reads it."""
    return seq(*[part for atom in atoms(literal) for part in (BLANK, Exact(atom))][1:])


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


def head(start: CallStart, pattern: CallPattern, names: Sequence[str] | None) -> tuple[Node, Stem]:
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
    name = BARE_KEYS if names is None else choice(map(Exact, names))
    stems = tuple(dict.fromkeys("".join(atom[0] for atom in stem(f"{name} ")) for name in names or ()))
    pieces = pattern.pieces
    named = next(at for at, piece in enumerate(pieces) if isinstance(piece, str))
    if pieces[named] != "{name}":
        inside = [piece for piece in pieces[:named] if isinstance(piece, Node) and not isinstance(piece, Marker)]
        return seq(opener, *inside, Exact('"'), name, Exact('"'), ANYTHING), (*before, ("{",))
    following = next((p for p in pieces[named + 1 :] if not isinstance(p, Marker) or p.text.strip()), None)
    is_json = following == "{args}" and not pattern.has_pairs
    sign = following.text.strip()[0] if isinstance(following, Marker) else "{" if is_json else ""
    return seq(opener, name, seq(BLANK, Exact(sign)) if sign else EMPTY, ANYTHING), (
        *before,
        stems,
    ) if stems else before


def _object_head(name_key: str, arguments_key: str) -> Node:
    """An object that starts with its arguments, or with a name and then anything but a key that no call has."""

    def key(keys: Iterable[str]) -> Node:
        return seq(BLANK, _QUOTE, choice(map(Exact, dict.fromkeys(keys))), _QUOTE)

    value = seq(BLANK, Exact(":"), BLANK, _QUOTE, _IN_QUOTES, _QUOTE, BLANK)
    arguments = (arguments_key, *_ARGUMENT_KEYS)
    named = seq(key([name_key]), value)
    word = repeat(chars(ranges.inverted((*ranges.of("\"'\\"), (0, 0x1F)))))
    quoted = seq(BLANK, choice(seq(Exact(quote), word, Exact(quote)) for quote in "\"'"))
    unusual = intersect([quoted], [key([name_key, *arguments, *_OTHER_KEYS])])
    prose = seq(named, either(Exact("}"), seq(Exact(","), unusual, BLANK, Exact(":"), BLANK, span("!", "~"))), ANYTHING)
    call = either(seq(key(arguments), BLANK, Exact(":"), ANYTHING), intersect([seq(named, ANYTHING)], [prose]))
    return seq(Exact("{"), repeat(seq(key(_OTHER_KEYS), value, Exact(","))), call)
