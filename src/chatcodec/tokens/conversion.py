"""Writes the other forms of a byte-level vocabulary as a `tokenizer.json`: tiktoken ranks, tekken and `vocab.json`.

A fault in a file is a ValueError, which the caller reports with the file's name.
"""

import re
from base64 import b64decode
from collections.abc import Container, Iterator
from pathlib import Path

import msgspec

from chatcodec.base.errors import LoadError
from chatcodec.base.records import Json
from chatcodec.loading import read_text
from chatcodec.tokens.byte_level import SYMBOL_OF_BYTE, split_steps
from chatcodec.tokens.classes import TEKKEN_SPECIAL, ByteLevelClass
from chatcodec.tokens.text_steps import TextSteps
from chatcodec.tokens.vocabulary import added_entry

_RANK_FILE = re.compile(rb"(\xef\xbb\xbf)?\s*[A-Za-z0-9+/]+=*[ \t]+\d+\s")
_MAX_SPECIAL = 100_000


def is_rank_file(data: bytes) -> bool:
    return bool(_RANK_FILE.match(data))


def from_ranks(file: Path, kind: ByteLevelClass, added: dict[int, Json]) -> str:
    """A tiktoken file has a line for each token: its bytes in base64, and its rank, which is also its id."""
    vocab: dict[str, int] = {}
    for number, line in enumerate(read_text(file).splitlines(), 1):
        if fields := line.split():
            try:
                if fields[1:] != [str(len(vocab))]:
                    raise ValueError
                vocab[_symbols(fields[0])] = len(vocab)
            except ValueError:
                raise ValueError(f"line {number} should be a new token in base64, and the rank {len(vocab)}") from None
    # The configured tokens show where the file should end.
    size = kind.file_size or min(added, default=0) - kind.free_ids
    if len(vocab) < size:
        raise ValueError(f"it is cut short: it has {len(vocab)} tokens, and the model has {size} or more")
    special = {n: added_entry(text.format(n), special=True) for n, text in enumerate(kind.special, len(vocab))}
    return _document(vocab, merges_of(vocab), kind, special | added, ignore_merges=True)


class _TekkenConfig(msgspec.Struct):
    pattern: str
    default_vocab_size: int
    default_num_special_tokens: int
    version: str


class _TekkenToken(msgspec.Struct, gc=False):
    rank: int
    token_bytes: str


class _TekkenSpecial(msgspec.Struct):
    token_str: str


class _Tekken(msgspec.Struct):
    config: _TekkenConfig
    vocab: list[_TekkenToken]
    special_tokens: list[_TekkenSpecial] | None = None


def from_tekken(file: Path) -> str:
    """Mistral's file holds tiktoken ranks. The special tokens take the first ids, and the last ranks are unused."""
    tekken = msgspec.json.decode(read_text(file), type=_Tekken)
    config, first = tekken.config, tekken.config.default_num_special_tokens
    if tekken.special_tokens is None and int(config.version.removeprefix("v")) > 7:
        raise ValueError("it lacks the special_tokens that its version needs")
    names = TEKKEN_SPECIAL if tekken.special_tokens is None else [token.token_str for token in tekken.special_tokens]
    vocab = {
        _symbols(token.token_bytes): first + token.rank for token in tekken.vocab[: config.default_vocab_size - first]
    }
    ids = list(vocab.values())
    counts_fit = len(names) <= first <= _MAX_SPECIAL and first + len(ids) == config.default_vocab_size
    if not counts_fit or ids != list(range(first, first + len(ids))):
        raise ValueError("its tokens are not those that its config counts")
    special = {n: added_entry(names[n] if n < len(names) else f"<SPECIAL_{n}>", special=True) for n in range(first)}
    return _document(vocab, merges_of(vocab), ByteLevelClass(config.pattern), special, ignore_merges=True)


def from_merges(file: Path, merges_file: Path, kind: ByteLevelClass, added: dict[int, Json], prefix: bool) -> str:
    """`vocab.json` has the id of each token, and `merges.txt` a line for each pair that merges, the earliest first."""
    vocab = msgspec.json.decode(read_text(file), type=dict[str, int])
    merges = []
    for number, line in enumerate(read_text(merges_file).split("\n"), 1):
        match line.split():
            case [left, right] if left in vocab and right in vocab and left + right in vocab:
                merges.append((left, right))
            case [] | ["#version:", *_]:
                pass
            case _:
                raise LoadError(f"{merges_file}: line {number} is not two tokens of {file.name} that make a third")
    unmade = vocab.keys() - map("".join, merges) - {entry["content"] for entry in added.values()}
    if lost := [token for token in unmade if any(_splits(token, vocab))]:
        raise LoadError(f"{merges_file} is cut short: no line makes the token {min(lost, key=vocab.__getitem__)!r:.40}")
    return _document(vocab, merges, kind, added, prefix)


def merges_of(tokens: dict[str, int]) -> list[tuple[str, str]]:
    """The merges of a vocabulary that has only an order: any two tokens merge, as early as the token that they make.

    With `a`, `b`, `ab`, `bb` and `abb`, they are `a b`, `b b`, and then both `a bb` and `ab b`.
    """
    return [pair for token in tokens for pair in _splits(token, tokens)]


def _splits(token: str, tokens: Container[str]) -> Iterator[tuple[str, str]]:
    for at in range(len(token) - 1, 0, -1):
        if (left := token[:at]) in tokens and (right := token[at:]) in tokens:
            yield left, right


def _symbols(encoded: str) -> str:
    return b64decode(encoded, validate=True).decode("latin-1").translate(SYMBOL_OF_BYTE)


def _document(
    vocab: dict[str, int],
    merges: list[tuple[str, str]],
    kind: ByteLevelClass,
    added: dict[int, Json],
    prefix: bool = False,
    ignore_merges: bool = False,
) -> str:
    """An added token keeps its id only if the model lists it too."""
    taken = set(vocab.values())
    for number, entry in added.items():
        if vocab.setdefault(text := entry["content"], number) != number:
            raise ValueError(f"the added token {text!r:.40} has the id {number}, but also {vocab[text]}")
        taken.add(number)
    if len(taken) < len(vocab):
        raise ValueError("two of its tokens, or of the added ones, have the same id")
    if max(taken, default=0) > 2 * len(taken):
        raise ValueError(f"the id {max(taken)} lies far beyond its {len(taken)} tokens")
    entries = [entry | {"id": number} for number, entry in sorted(added.items())]
    pipeline = TextSteps(entries, [{"type": "NFC"}] * kind.nfc, split_steps(kind.pattern, prefix))
    return pipeline.document({"type": "BPE", "vocab": vocab, "merges": merges, "ignore_merges": ignore_merges})
