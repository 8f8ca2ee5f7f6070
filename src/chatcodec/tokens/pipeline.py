"""The steps that a `tokenizer.json` puts a text through before its model, and their variants for a piece of a text.

A step that puts a space before a text, for example, is left out for a piece that continues one.
"""

import msgspec

from chatcodec.base.records import Json
from chatcodec.tokens.vocabulary import AFTER_TOKEN, JOINED_LEFT, JOINED_RIGHT, NO_PREFIX

_SEQUENCE_KEYS = ("normalizers", "pretokenizers", "processors", "decoders")


class Pipeline(msgspec.Struct, frozen=True):
    """What a text passes through before the model."""

    added_tokens: list[Json]
    normalizers: list[Json]
    pre_tokenizers: list[Json]
    piece_normalizer: Json | None = None
    """Version 2.0 of the format puts the leading space here, and 1.0 in a pre-tokenizer."""
    version: str = "1.0"

    def at_edges(self, edges: int) -> Pipeline:
        """The pipeline that does to a piece with these edges what this one does to it within a whole text."""
        normalizers = [step for step in self.normalizers if not (step["type"] == "Prepend" and edges & JOINED_LEFT)]
        return Pipeline(
            self.added_tokens,
            [_at_edges(step, edges) for step in normalizers],
            [_at_edges(step, edges) for step in self.pre_tokenizers],
            (self.piece_normalizer and _at_edges(self.piece_normalizer, edges)) or None,
            self.version,
        )

    def document(self, model: object) -> str:
        document = {
            "version": self.version,
            "piece_normalizer": self.piece_normalizer,
            "added_tokens": self.added_tokens,
            "normalizer": _stage("normalizers", self.normalizers),
            "pre_tokenizer": _stage("pretokenizers", self.pre_tokenizers),
            "model": model,
        }
        return msgspec.json.encode({key: value for key, value in document.items() if value is not None}).decode()


def steps(stage: Json | None) -> list[Json]:
    """The steps of a normalizer, pre-tokenizer, post-processor or decoder, without the sequences around them."""
    if stage is None:
        return []
    if stage["type"] != "Sequence":
        return [stage]
    return [step for key in _SEQUENCE_KEYS for inner in stage.get(key, ()) for step in steps(inner)]


def _stage(key: str, items: list[Json]) -> Json | None:
    return {"type": "Sequence", key: items} if len(items) > 1 else next(iter(items), None)


def _at_edges(step: Json, edges: int) -> Json:
    match step["type"]:
        case "Strip":
            left, right = not edges & JOINED_LEFT, not edges & JOINED_RIGHT
            return step | {"strip_left": step["strip_left"] and left, "strip_right": step["strip_right"] and right}
        case "Metaspace":
            key = "prepend" if "prepend" in step else "prepend_scheme"
            if edges & NO_PREFIX or (edges & AFTER_TOKEN and step[key] == "first"):
                return step | {key: "never"}
        case "PrefixSpace" if edges & NO_PREFIX:
            return {}
        case "ByteLevel" if edges & NO_PREFIX and step.get("add_prefix_space"):
            return step | {"add_prefix_space": False}
    return step
