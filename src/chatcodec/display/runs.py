"""Cuts a prompt, or a sample's ids, into runs of one kind of text. The runs join to the whole."""

import codecs
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from typing import Literal

from msgspec import Struct

from chatcodec.base.records import PromptPart
from chatcodec.formats.records import markers_in
from chatcodec.tokens import Tokenizer
from chatcodec.tokens.splitting import Splitter
from chatcodec.tokens.vocabulary import Control

type Kind = Literal["template", "control", "marker", "input", "lookalike", "context", "trained", "trained_control"]
"""A marker is template text shaped like a control token, where there is no tokenizer to ask. A lookalike is input that
spells a control token or marker, and stays plain text. Context is a sample's plain text that is not trained on."""

_SAMPLE_KINDS: dict[tuple[bool, bool], Kind] = {
    # Whether a token is trained on, and whether it is a control token.
    (False, False): "context",
    (False, True): "control",
    (True, False): "trained",
    (True, True): "trained_control",
}


class Excerpt(Struct, frozen=True, gc=False):
    text: str
    kind: Kind


def token_runs(parts: Sequence[PromptPart], ids: Iterable[int], tokenizer: Tokenizer) -> list[Excerpt]:
    """The runs of a prompt that has these ids."""
    used = set(ids)
    # A token's flags can keep it from matching, and then it is not among the ids.
    kinds: dict[str, Kind] = {text: "control" if id in used else "template" for text, id in tokenizer.controls.items()}
    return list(_cut(parts, kinds))


def guessed_runs(parts: Sequence[PromptPart], known: Iterable[str]) -> list[Excerpt]:
    """The runs of a prompt with no tokenizer. `known` are markers, whatever their shape."""
    shaped = (marker for text in {part.text for part in parts if not part.is_input} for marker in markers_in(text))
    return list(_cut(parts, dict.fromkeys((*known, *shaped), "marker")))


def _cut(parts: Sequence[PromptPart], kinds: dict[str, Kind]) -> Iterator[Excerpt]:
    splitter = Splitter([Control(text, number) for number, text in enumerate(kinds)])
    for part in parts:
        pieces, controls = splitter.split([PromptPart(part.text, False)])
        for piece, control in zip(pieces, [*controls, None], strict=True):
            if piece:
                yield Excerpt(piece, "input" if part.is_input else "template")
            if control:
                yield Excerpt(control.text, "lookalike" if part.is_input else kinds[control.text])


def sample_runs(ids: Sequence[int], mask: Sequence[int], tokenizer: Tokenizer) -> list[Excerpt]:
    """A character that lies across the edge of the mask goes with its last token."""
    controls, runs = set(tokenizer.controls.values()), []
    decoder = codecs.getincrementaldecoder("utf-8")("replace")
    kinds = (_SAMPLE_KINDS[bool(trained), token in controls] for token, trained in zip(ids, mask, strict=True))
    done = 0
    for kind, group in groupby(kinds):
        start, done = done, done + sum(1 for _ in group)
        if text := decoder.decode(b"".join(map(tokenizer.token_bytes, ids[start:done])), done == len(ids)):
            runs.append(Excerpt(text, kind))
    return runs
