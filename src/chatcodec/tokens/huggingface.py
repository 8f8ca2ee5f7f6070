"""A vocabulary in the form of a `tokenizer.json`. It is a snapshot, so a caller's object is never touched.

Plain text is encoded by a copy of the model in which each control token has a random name, which no text can match.
"""

import re
import secrets
from collections.abc import Callable
from functools import cached_property
from typing import Any

import msgspec

from chatcodec.base.records import Json
from chatcodec.tokens.encoders import Encoders
from chatcodec.tokens.pipeline import Pipeline, steps
from chatcodec.tokens.vocabulary import Control, PlainEncoder, is_blank

# Unicode's White_Space, which is what `lstrip` and `rstrip` tokens swallow. Python's own set is larger.
_WHITESPACE = "\t\n\v\f\r \x85\xa0\u1680\u2028\u2029\u202f\u205f\u3000" + "".join(map(chr, range(0x2000, 0x200B)))
_BYTE_TOKEN = re.compile(r"<0x([0-9A-F]{2})>")
_UNGUESSABLE = secrets.token_hex(16)

_VISIBLE_BYTES = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
_BYTE_OF_SYMBOL = {byte: byte for byte in _VISIBLE_BYTES} | dict(
    enumerate(sorted({*range(0x100)} - {*_VISIBLE_BYTES}), start=0x100)
)
"""Byte-level vocabularies write a visible byte as its Latin-1 character, and the others from U+0100 on."""


class JsonVocabulary:
    def __init__(self, source: str) -> None:
        self._source = source

    def __reduce__(self) -> tuple[Any, ...]:
        return JsonVocabulary, (self._source,)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, JsonVocabulary) and self._source == other._source

    def __hash__(self) -> int:
        return hash(self._source)

    @cached_property
    def size(self) -> int:
        return max([*self._ids.values(), *(token["id"] for token in self._spec["added_tokens"])], default=-1) + 1

    @cached_property
    def controls(self) -> list[Control]:
        normalizers = steps(self._spec["normalizer"])
        prepends = any(step["type"] == "Prepend" for step in normalizers)
        is_positional = prepends or any(step["type"] == "Strip" for step in normalizers)
        return [
            Control(
                token["content"],
                token["id"],
                lstrip=_WHITESPACE if token["lstrip"] else "",
                rstrip=_WHITESPACE if token["rstrip"] else "",
                single_word=token["single_word"],
                normalized=token["normalized"] and is_positional,
                spaced=token["normalized"] and prepends,
            )
            for token in self._spec["added_tokens"]
            if not self._is_plain(token["content"]) and not _BYTE_TOKEN.fullmatch(token["content"])
        ]

    def id_of(self, text: str | None) -> int | None:
        added = {token["content"]: token["id"] for token in self._spec["added_tokens"]}
        return added.get(text, self._ids.get(text or ""))

    def leading_id(self) -> int | None:
        """The token that the post-processor puts before a text, which is the BOS where nothing names one."""
        for step in steps(self._spec["post_processor"]):
            match step.get("single"):
                case [{"SpecialToken": {"id": name}}, *_]:
                    return next(iter(step["special_tokens"][name]["ids"]), None)
                case [{"ids": [int(number), *_]}, *_]:
                    return number
        return None

    def encoder(self, edges: int) -> PlainEncoder:
        return self._encoders.encoder(edges)

    def token_table(self) -> list[bytes]:
        table, spell = [b""] * self.size, self._speller()
        for text, number in self._ids.items():
            table[number] = spell(text)
        for token in self._spec["added_tokens"]:
            if (text := token["content"]) not in self._ids:
                table[token["id"]] = text.encode() if self._is_byte_level else spell(text)
        for control in self.controls:
            table[control.id] = control.text.encode()
        return table

    @cached_property
    def _spec(self) -> Json:
        return msgspec.json.decode(self._source, type=_Spec).as_dict()

    @cached_property
    def _ids(self) -> dict[str, int]:
        """The model's own tokens."""
        vocab = self._spec["model"]["vocab"]
        return vocab if isinstance(vocab, dict) else {text: number for number, (text, _) in enumerate(vocab)}

    @cached_property
    def _is_byte_level(self) -> bool:
        stages = (self._spec["normalizer"], self._spec["pre_tokenizer"], self._spec["decoder"])
        kinds = [step["type"] for stage in stages for step in steps(stage)]
        return "ByteLevel" in kinds or bool(self._spec["model"].get("byte_level"))

    @cached_property
    def _encoders(self) -> Encoders:
        spec, ids = self._spec, self._ids
        plain = {token["id"] for token in spec["added_tokens"] if self._is_plain(token["content"])}
        # An added token's id comes from its place in line, so the control tokens before a plain one keep theirs.
        last = max((t["id"] for t in spec["added_tokens"] if t["id"] in plain and t["content"] not in ids), default=-1)
        added = [
            token if token["id"] in plain else token | {"content": _hidden_name(token["content"])}
            for token in spec["added_tokens"]
            if token["id"] in plain or (token["id"] < last and token["content"] not in ids)
        ]
        model = _without(spec["model"], {control.text for control in self.controls if control.text in ids})
        if model.get("dropout"):
            model = model | {"dropout": None}
        stages = steps(spec["normalizer"]), steps(spec["pre_tokenizer"]), spec["piece_normalizer"]
        return Encoders(model, Pipeline(added, *stages, spec["version"]))

    def _is_plain(self, text: str) -> bool:
        """Whitespace, or a letter of the model's alphabet, which no smaller tokens could spell."""
        return is_blank(text) or (len(text) == 1 and text in self._ids and not self._spec["model"].get("byte_fallback"))

    def _speller(self) -> Callable[[str], bytes]:
        model = self._spec["model"]
        inner, ending = model.get("continuing_subword_prefix"), model.get("end_of_word_suffix")

        def from_symbols(text: str) -> bytes:
            try:
                return text.translate(_BYTE_OF_SYMBOL).encode("latin-1")
            except UnicodeEncodeError:
                return text.encode()

        def from_text(text: str) -> bytes:
            if byte := _BYTE_TOKEN.fullmatch(text):
                return bytes.fromhex(byte[1])
            if inner:
                text = text.removeprefix(inner) if text.startswith(inner) else f" {text}"
            return (text.replace(ending, " ") if ending else text).replace("▁", " ").encode()

        return from_symbols if self._is_byte_level else from_text


class _Spec(msgspec.Struct):
    model: dict[str, msgspec.Raw]
    added_tokens: list[Json]
    normalizer: Json | None
    pre_tokenizer: Json | None
    post_processor: Json | None
    decoder: Json | None
    version: str
    piece_normalizer: Json | None = None

    def as_dict(self) -> Json:
        """The merges stay JSON text: as objects they would outweigh everything else."""
        model = {key: raw if key == "merges" else msgspec.json.decode(raw) for key, raw in self.model.items()}
        return msgspec.structs.asdict(self) | {"model": model}


def _hidden_name(text: str) -> str:
    return f"{_UNGUESSABLE}{text.encode().hex()}z"


def _without(model: Json, hidden: set[str]) -> Json:
    """The model with these tokens under names that no text has. Their text is then spelled with smaller tokens."""
    if not hidden:
        return model

    def name(text: str) -> str:
        return _hidden_name(text) if text in hidden else text

    model = dict(model)
    if isinstance(model["vocab"], dict):
        model["vocab"] = vocab = dict(model["vocab"])
        for text in sorted(hidden):
            vocab[name(text)] = vocab.pop(text)
    else:
        model["vocab"] = [(name(text), score) for text, score in model["vocab"]]
    if model.get("unk_token"):
        model["unk_token"] = name(model["unk_token"])
    if "merges" in model:
        skip = len(model.get("continuing_subword_prefix") or "")
        merges = msgspec.json.decode(model["merges"], type=list[tuple[str, str]])
        model["merges"] = [
            pair for pair in merges if hidden.isdisjoint(pair) and pair[0] + pair[1][skip:] not in hidden
        ]
    return model
