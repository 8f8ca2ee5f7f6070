"""A vocabulary in the form of a `tokenizer.json`. It is a snapshot, so a caller's object is never touched.

Plain text is encoded by a copy of the model in which each control token has a random name, which no text can match.
"""

import re
from collections.abc import Callable
from functools import cached_property

import msgspec

from chatcodec.base.records import Json
from chatcodec.tokens.byte_level import BYTE_OF_SYMBOL
from chatcodec.tokens.encoders import Encoders
from chatcodec.tokens.text_steps import TextSteps, steps
from chatcodec.tokens.vocabulary import Control, PlainEncoder, hidden_name, may_be_control

_BYTE_TOKEN = re.compile(r"<0x([0-9A-F]{2})>")


class JsonVocabulary(msgspec.Struct, frozen=True, dict=True):
    """It compares and pickles as its document."""

    document: str

    @cached_property
    def size(self) -> int:
        return max([*self._ids.values(), *(token["id"] for token in self._spec["added_tokens"])], default=-1) + 1

    @cached_property
    def markers(self) -> list[Control]:
        # Llama 2 looks for its tokens after a space is put before the text, and so finds `<s>` only after a space. Its
        # makers' library has no such rule, so under `Prepend` a control token is taken as if it were not normalized.
        kinds = {step["type"] for step in steps(self._spec["normalizer"])}
        is_positional = "Strip" in kinds and "Prepend" not in kinds
        added = filter(self._may_be_control, self._spec["added_tokens"])
        return [Control.of(token["id"], token, token["normalized"] and is_positional) for token in added]

    @cached_property
    def special_ids(self) -> frozenset[int]:
        return frozenset(token["id"] for token in self._spec["added_tokens"] if _is_flagged(token))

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

    def trailing_id(self) -> int | None:
        """A document does not name its EOS."""
        return None

    def encoders(self, controls: frozenset[int]) -> Callable[[int], PlainEncoder]:
        spec, ids, tokens = self._spec, self._ids, self._spec["added_tokens"]
        # An added token's id comes from its place in line, so the control tokens before a word keep theirs.
        last = max((t["id"] for t in tokens if t["id"] not in controls and t["content"] not in ids), default=-1)
        stand_in: Json = next((token for token in tokens if token["id"] == last), {})
        added = [
            stand_in | {"content": hidden_name(token["content"]), "id": token["id"]}
            if token["id"] in controls
            else token
            for token in tokens
            if token["id"] not in controls or (token["id"] < last and token["content"] not in ids)
        ]
        model = _without(spec["model"], {t["content"] for t in tokens if t["id"] in controls and t["content"] in ids})
        if model.get("dropout"):
            model = model | {"dropout": None}
        stages = steps(spec["normalizer"]), steps(spec["pre_tokenizer"]), spec["piece_normalizer"]
        return Encoders(model, TextSteps(added, *stages, spec["version"])).encoder

    def token_table(self) -> list[bytes]:
        table, spell = [b""] * self.size, self._speller()
        for text, number in self._ids.items():
            table[number] = spell(text)
        for token in self._spec["added_tokens"]:
            if (text := token["content"]) not in self._ids:
                table[token["id"]] = text.encode() if self._is_byte_level else spell(text)
        return table

    @cached_property
    def _spec(self) -> Json:
        return msgspec.json.decode(self.document, type=_Spec).as_dict()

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

    def _may_be_control(self, token: Json) -> bool:
        """A byte cannot, nor a letter of the model's alphabet, since no smaller tokens could spell it."""
        text = token["content"]
        is_letter = len(text) == 1 and text in self._ids and not self._spec["model"].get("byte_fallback")
        return may_be_control(text, _is_flagged(token)) and not is_letter and not _BYTE_TOKEN.fullmatch(text)

    def _speller(self) -> Callable[[str], bytes]:
        model = self._spec["model"]
        inner, ending = model.get("continuing_subword_prefix"), model.get("end_of_word_suffix")

        def from_symbols(text: str) -> bytes:
            try:
                return text.translate(BYTE_OF_SYMBOL).encode("latin-1")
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


def _is_flagged(token: Json) -> bool:
    """Version 2.0 of the format has a second flag."""
    return bool(token["special"] or token.get("control"))


def _without(model: Json, hidden: set[str]) -> Json:
    """The model with these tokens under names that no text has. Their text is then spelled with smaller tokens."""
    if not hidden:
        return model

    def name(text: str) -> str:
        return hidden_name(text) if text in hidden else text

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
