"""Runs a model that has no control tokens: on fastokens where that gives the same ids, and otherwise on `tokenizers`."""

from functools import cached_property, lru_cache
from typing import Any

import fastokens
import msgspec
import tokenizers

from chatcodec.errors import RequestError
from chatcodec.tokens.vocabulary import AFTER_TOKEN, JOINED_LEFT, JOINED_RIGHT, NO_PREFIX, PlainEncoder

Json = dict[str, Any]

_SEQUENCE_KEYS = ("normalizers", "pretokenizers", "processors", "decoders")
_MARK_SPACES = {"type": "Replace", "pattern": {"String": " "}, "content": "▁"}


def steps(stage: Json | None) -> list[Json]:
    """The steps of a normalizer, pre-tokenizer, post-processor or decoder, without the sequences around them."""
    if stage is None:
        return []
    if stage["type"] != "Sequence":
        return [stage]
    return [step for key in _SEQUENCE_KEYS for inner in stage.get(key, ()) for step in steps(inner)]


class Engines:
    def __init__(self, model: Json, normalizer: Json | None, pre_tokenizer: Json | None, added: list[Json]) -> None:
        self._model = msgspec.Raw(msgspec.json.encode(model))
        self._is_bpe = model["type"] == "BPE"
        self._normalizers = steps(normalizer)
        self._pre_tokenizers = steps(pre_tokenizer)
        self._added = added
        self._encoders: dict[str, PlainEncoder] = {}

    def encoder(self, edges: int) -> PlainEncoder:
        normalizers = [fitted for step in self._normalizers if (fitted := _at_edges(step, edges))]
        pre_tokenizers = [fitted for step in self._pre_tokenizers if (fitted := _at_edges(step, edges))]
        key = repr((normalizers, pre_tokenizers))
        if key not in self._encoders:
            self._encoders[key] = self._fast(normalizers, pre_tokenizers) or self._exact(normalizers, pre_tokenizers)
        return self._encoders[key]

    def _fast(self, normalizers: list[Json], pre_tokenizers: list[Json]) -> PlainEncoder | None:
        engine = _fast_engine(_document(self._model, normalizers, pre_tokenizers, self._added))
        if engine is None:
            return None
        return lambda text: engine.encode(text).ids

    def _exact(self, normalizers: list[Json], pre_tokenizers: list[Json]) -> PlainEncoder:
        engine = tokenizers.Tokenizer.from_str(_document(self._model, normalizers, pre_tokenizers, self._added))
        return lambda text: engine.encode(text).ids


@lru_cache(maxsize=2)
def _fast_engine(document: str) -> fastokens.Tokenizer | None:
    try:
        return fastokens.Tokenizer.from_json_str(document)
    except ValueError:
        return None


def _document(model: object, normalizers: list[Json], pre_tokenizers: list[Json], added: list[Json]) -> str:
    def stage(key: str, items: list[Json]) -> Json | None:
        return {"type": "Sequence", key: items} if len(items) > 1 else next(iter(items), None)

    document = {
        "added_tokens": added,
        "normalizer": stage("normalizers", normalizers),
        "pre_tokenizer": stage("pretokenizers", pre_tokenizers),
        "model": model,
    }
    return msgspec.json.encode(document).decode()


def _at_edges(step: Json, edges: int) -> Json | None:
    """A step as it acts on a piece with these edges."""
    match step["type"]:
        case "Prepend" if edges & JOINED_LEFT:
            return None
        case "Strip":
            left, right = not edges & JOINED_LEFT, not edges & JOINED_RIGHT
            return step | {"strip_left": step["strip_left"] and left, "strip_right": step["strip_right"] and right}
        case "Metaspace" if edges & NO_PREFIX or (edges & AFTER_TOKEN and step["prepend_scheme"] == "first"):
            return step | {"prepend_scheme": "never"}
        case "ByteLevel" if edges & NO_PREFIX and step.get("add_prefix_space"):
            return step | {"add_prefix_space": False}
    return step
