"""A SentencePiece vocabulary, which gives the ids of the `sentencepiece` library.

That library encodes with a copy of the model that lacks the control tokens. A BPE model that normalizes nothing, as
most chat models have, is rewritten as merges instead, since the libraries that read those are several times faster.
"""

from collections.abc import Callable, Sequence
from functools import cache, cached_property
from typing import Any

import msgspec

from chatcodec.base.errors import LoadError
from chatcodec.base.records import Json
from chatcodec.tokens.conversion import merges_of
from chatcodec.tokens.encoders import MARK_SPACES, Encoders, around_words
from chatcodec.tokens.text_steps import TextSteps
from chatcodec.tokens.vocabulary import (
    AFTER_TOKEN,
    NO_PREFIX,
    TEXT_START,
    Control,
    PlainEncoder,
    added_entry,
    hidden_name,
    may_be_control,
)

_NORMAL, _UNKNOWN, _CONTROL, _USER_DEFINED, _UNUSED, _BYTE = range(1, 7)
_BPE = 2


class SentencePieceVocabulary(msgspec.Struct, frozen=True, dict=True):
    """It compares and pickles as its fields."""

    model_file: bytes
    configured: bytes
    """JSON: the tokens that the configuration adds, renames or flags, by id."""
    prefix: str
    """Which pieces get the model's leading space: "always", "first" or "never"."""

    @property
    def size(self) -> int:
        return max(len(self._model.pieces) - 1, *self._added) + 1

    @cached_property
    def markers(self) -> list[Control]:
        added = self._added.items()
        return [Control.of(n, entry) for n, entry in added if may_be_control(entry["content"], entry["special"])]

    @cached_property
    def special_ids(self) -> frozenset[int]:
        return frozenset(number for number, entry in self._added.items() if entry["special"])

    def id_of(self, text: str | None) -> int | None:
        return next((number for number, entry in self._added.items() if entry["content"] == text), None)

    def leading_id(self) -> int | None:
        return self.id_of(self._model.trainer_spec.bos_piece)

    def trailing_id(self) -> int | None:
        return self.id_of(self._model.trainer_spec.eos_piece)

    def token_table(self) -> list[bytes]:
        table = [b""] * self.size
        for number, piece in enumerate(self._model.pieces):
            text = piece.piece
            table[number] = bytes.fromhex(text[3:5]) if piece.type == _BYTE else text.replace("▁", " ").encode()
        for number, entry in self._added.items():
            table[number] = entry["content"].replace("▁", " ").encode()
        return table

    def encoders(self, controls: frozenset[int]) -> Callable[[int], PlainEncoder]:
        model, words = parse_model(self.model_file), {}
        for number, entry in self._added.items():
            piece = model.pieces[number] if number < len(model.pieces) else None
            if piece and (number in controls or piece.piece != entry["content"]):
                piece.piece, piece.type = hidden_name(piece.piece), _UNKNOWN if piece.type == _UNKNOWN else _CONTROL
            if number not in controls and not (piece and piece.type in (_USER_DEFINED, _BYTE)):
                words[entry["content"]] = number  # transformers cuts these out before the library sees the text.
        plain = _by_merges(model) or _by_library(model)
        scheme = self.prefix if model.normalizer_spec.add_dummy_prefix else "never"
        inner = plain(scheme == "always")
        chosen = cache(lambda prefixed: around_words(words, plain(prefixed), inner))
        return lambda edges: chosen(
            not edges & NO_PREFIX and (scheme == "always" or (scheme == "first" and not edges & AFTER_TOKEN))
        )

    @cached_property
    def _model(self) -> Any:
        return parse_model(self.model_file)

    @cached_property
    def _added(self) -> dict[int, Json]:
        pieces, configured = self._model.pieces, msgspec.json.decode(self.configured, type=dict[int, dict[str, Any]])
        own = {
            number: added_entry(piece.piece, special=piece.type != _USER_DEFINED)
            for number, piece in enumerate(pieces)
            if piece.type in (_UNKNOWN, _CONTROL, _USER_DEFINED)
        }
        flagged = {number for number, entry in own.items() if entry["special"]}
        return own | {n: entry | {"special": entry["special"] or n in flagged} for n, entry in configured.items()}


def read_sentencepiece(data: bytes, added: dict[int, Json], named: list[str], prefix: str) -> SentencePieceVocabulary:
    """`named` are special tokens that have no id yet. A fault in the file is whatever the libraries raise."""
    model = parse_model(data)
    if not (model.pieces and model.HasField("trainer_spec") and model.HasField("normalizer_spec")):
        raise ValueError("it is cut short, or is neither a SentencePiece model nor a tiktoken rank file")
    _library().SentencePieceProcessor(model_proto=data)
    ids = {piece.piece: number for number, piece in enumerate(model.pieces)}
    ids |= {entry["content"]: number for number, entry in added.items()}
    added = dict(added)
    for text in named:
        number = ids.setdefault(text, max([len(model.pieces) - 1, *added]) + 1)
        added[number] = added.get(number, added_entry(text)) | {"special": True}
    if max(added, default=0) > 2 * len(ids):
        raise ValueError(f"the added token with the id {max(added)} lies far beyond its {len(model.pieces)} tokens")
    return SentencePieceVocabulary(data, msgspec.json.encode(added), prefix)


def parse_model(data: bytes) -> Any:
    return _library().sentencepiece_model_pb2.ModelProto.FromString(data)


def _library() -> Any:
    try:
        import sentencepiece.sentencepiece_model_pb2
    except ImportError:
        raise LoadError(
            'a SentencePiece model needs the sentencepiece and protobuf libraries: pip install ".[sentencepiece]"'
        ) from None
    return sentencepiece


def _by_library(model: Any) -> Callable[[bool], PlainEncoder]:
    @cache
    def processor(prefixed: bool) -> Any:
        variant = parse_model(model.SerializeToString())
        variant.normalizer_spec.add_dummy_prefix = prefixed
        return _library().SentencePieceProcessor(model_proto=variant.SerializeToString())

    # A model that strips a text would lose the space at the start of a piece that continues one.
    strips = model.normalizer_spec.remove_extra_whitespaces and model.normalizer_spec.add_dummy_prefix
    return lambda prefixed: lambda text: processor(prefixed or (strips and text[:1] == " ")).encode(text)


def _by_merges(model: Any) -> Callable[[bool], PlainEncoder] | None:
    trainer, normalizer, pieces = model.trainer_spec, model.normalizer_spec, model.pieces
    if trainer.model_type != _BPE or not trainer.byte_fallback or trainer.treat_whitespace_as_suffix:
        return None
    if normalizer.precompiled_charsmap or normalizer.remove_extra_whitespaces or not normalizer.escape_whitespaces:
        return None
    tokens = [(piece.piece, piece.score, piece.type) for piece in pieces]
    if any(kind == _UNUSED for _, _, kind in tokens):
        return None
    encode = scored_encoder(
        [text for text, _, _ in tokens],
        {text: score for text, score, kind in tokens if kind == _NORMAL},
        [number for number, (_, _, kind) in enumerate(tokens) if kind == _USER_DEFINED],
    )
    if encode is None:
        return None
    return lambda prefixed: (lambda text: encode(f" {text}") if text else []) if prefixed else encode


def scored_encoder(texts: list[str], scores: dict[str, float], words: Sequence[int]) -> PlainEncoder | None:
    """SentencePiece's BPE with byte fallback. Tokens with a score come from merges, and `words` are matched whole.

    Of pairs with equal scores SentencePiece merges the leftmost, which no order of merges can express. The exception is
    runs of spaces, where it comes to growing the longest token first.
    """
    merges = merges_of(dict.fromkeys(sorted(scores, key=lambda text: (-scores[text], -len(text))), 0))
    made = {text for text in map("".join, merges) if text.strip("▁")}
    if len({scores[text] for text in made}) < len(made):
        return None
    vocab = {text: number for number, text in enumerate(texts)}
    model = {"type": "BPE", "vocab": vocab, "merges": merges, "byte_fallback": True}
    # A word of one character needs no search, as nothing merges with it. One with a true space never matches.
    searched = [number for number in words if len(texts[number]) > 1 and " " not in texts[number]]
    added = [added_entry(texts[number]) | {"id": number, "normalized": True} for number in searched]
    return Encoders(model, TextSteps(added, [MARK_SPACES], [])).encoder(TEXT_START)
