"""The steps that a `tokenizer.json` puts a text through before its model, and their variants for a piece of a text.

A step that puts a space before a text, for example, is left out for a piece that continues one.
"""

import msgspec

from chatcodec.base.records import Json
from chatcodec.tokens.byte_level import GPT2, split_step, split_steps
from chatcodec.tokens.vocabulary import AFTER_TOKEN, JOINED_LEFT, JOINED_RIGHT, NO_PREFIX

_SEQUENCE_KEYS = ("normalizers", "pretokenizers", "processors", "decoders")


class TextSteps(msgspec.Struct, frozen=True):
    """What a text passes through before the model."""

    added_tokens: list[Json]
    normalizers: list[Json]
    pre_tokenizers: list[Json]
    piece_normalizer: Json | None = None
    """Version 2.0 of the format puts the leading space here, and 1.0 in a pre-tokenizer."""
    version: str = "1.0"

    def at_edges(self, edges: int) -> TextSteps:
        """The pipeline that does to a piece with these edges what this one does to it within a whole text."""
        normalizers = [step for step in self.normalizers if not (step["type"] == "Prepend" and edges & JOINED_LEFT)]
        return TextSteps(
            self.added_tokens,
            [_at_edges(step, edges) for step in normalizers],
            [_at_edges(step, edges) for step in self.pre_tokenizers],
            (self.piece_normalizer and _at_edges(self.piece_normalizer, edges)) or None,
            self.version,
        )

    def as_version_1(self, is_byte_level: bool) -> TextSteps | None:
        """The same steps in version 1.0 of the format, if they are of the usual kinds. 2.0 has a byte-level flag."""
        if self.version == "1.0":
            return self
        if any("Regex" in step.get("pattern", ()) for step in self.normalizers):
            return None
        match self.piece_normalizer, self.pre_tokenizers, is_byte_level:
            case None, [], False:
                last = []
            case {"whitespace_match": "only_space", "replacement": mark, "prepend": scheme}, [], False:
                last = [{"type": "Metaspace", "replacement": mark, "prepend_scheme": scheme, "split": False}]
            case None, [_, *_], True if all(patterns := [*map(_pattern, self.pre_tokenizers)]):
                last = [*map(split_step, patterns[:-1]), *split_steps(patterns[-1])]
            case _:
                return None
        return TextSteps(self.added_tokens, self.normalizers, last)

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


def _pattern(step: Json) -> str:
    """The pattern of a version 2.0 step that isolates its matches, if version 1.0 reads it in the same way."""
    match step:
        case {"type": "Split", "pattern": {"Regex": {"pattern": str(pattern), "syntax": syntax}}}:
            isolates = step.get("behavior", "Isolated") == "Isolated" and not step.get("invert")
            return pattern if isolates and (syntax == "oniguruma" or pattern == GPT2) else ""
    return ""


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
