"""Chooses the fastest library that gives a model's own ids for plain text.

BPE models run on fastokens, which on unseen text is up to 2.5 times as fast as `tokenizers` 1.x, and about 10 to 40
times as fast as 0.23. `tokenizers` runs the other models, and the few texts on which the two disagree. 1.x also
runs the models that split at digits or at line ends, where it is the faster.
"""

__lazy_modules__ = ["fastokens"]

import os
import re
import string
from collections.abc import Callable
from functools import cache, lru_cache
from typing import Any

import fastokens  # type: ignore[import-untyped]
import msgspec
import tokenizers

from chatcodec.base.errors import RequestError
from chatcodec.base.records import Json
from chatcodec.tokens.library import COMPILES, is_library_fault
from chatcodec.tokens.text_steps import TextSteps
from chatcodec.tokens.vocabulary import PlainEncoder, added_entry

MARK_SPACES = {"type": "Replace", "pattern": {"String": " "}, "content": "▁"}
_MARK_START = {"type": "Prepend", "prepend": "▁"}
_ESCAPE_OR_CLASS = re.compile(r"\\.|\[(?:\\.|[^\]\\])*\]", re.DOTALL)
_ASCII = bytes(range(128))
_POOLED_CHARS = 16_384
"""From this length on, fastokens may match a pattern on a thread pool, for which a forked process waits forever."""
_pool: dict[str, int] = {}


class Encoders:
    def __init__(self, model: Json, pipeline: TextSteps) -> None:
        self._model = msgspec.Raw(msgspec.json.encode(model))
        self._is_bpe = model["type"] == "BPE"
        self._digit_ids = {digit: model["vocab"].get(digit) for digit in string.digits} if self._is_bpe else {}
        self._is_byte_level = bool(model.get("byte_level"))
        self._has_spaces = self._is_bpe and " " in "".join(model["vocab"])
        self._has_affixes = bool(model.get("continuing_subword_prefix") or model.get("end_of_word_suffix"))
        self._pipeline = pipeline
        self._encoders: dict[str, PlainEncoder] = {}
        self._fast_encoders: dict[str, PlainEncoder | None] = {}

    def encoder(self, edges: int) -> PlainEncoder:
        pipeline = self._pipeline.at_edges(edges)
        key = repr((pipeline.normalizers, pipeline.piece_normalizer, pipeline.pre_tokenizers))
        return self._encoders.get(key) or self._encoders.setdefault(key, self._choose(pipeline))

    def _choose(self, pipeline: TextSteps) -> PlainEncoder:
        exact = _exact_encoder(lambda: pipeline.document(self._model))
        if not self._is_bpe or (older := pipeline.as_version_1(self._is_byte_level)) is None:
            return exact
        return self._prefer_fast(older, exact)

    def _prefer_fast(self, pipeline: TextSteps, exact: PlainEncoder) -> PlainEncoder:
        if not COMPILES:
            pipeline = msgspec.structs.replace(pipeline, pre_tokenizers=[*map(_unanchored, pipeline.pre_tokenizers)])
        patterns = (step.get("pattern", {}).get("Regex") for step in (*pipeline.normalizers, *pipeline.pre_tokenizers))
        splits_digits = any(step["type"] == "Digits" for step in pipeline.pre_tokenizers)
        if any(map(_has_anchor, filter(None, patterns))) or (COMPILES and splits_digits):
            return exact
        unmarked = self._with_spaces(pipeline) or self._with_metaspace(pipeline)
        fast = unmarked or self._with_digits(pipeline) or self._fast(pipeline)
        if fast is None:
            return exact
        may_pool = any(step["type"] == "Split" for step in pipeline.pre_tokenizers)

        def encode(text: str) -> list[int]:
            # The two libraries' patterns disagree on the case of the long s, and on whether U+180E is a space.
            if "\u017f" in text or "\u180e" in text or (unmarked and "▁" in text):
                return exact(text)
            if may_pool and len(text) >= _POOLED_CHARS and _pool.setdefault("owner", os.getpid()) != os.getpid():
                return exact(text)
            try:
                return fast(text)
            except ValueError:  # Its pattern matchers give up on some very long runs.
                return exact(text)

        return encode

    def _fast(self, pipeline: TextSteps, unmarked: bool = False) -> PlainEncoder | None:
        """In an `unmarked` model, tokens have a space for each ▁. It takes only texts that have no ▁ of their own."""
        key = repr((pipeline, unmarked))
        if key not in self._fast_encoders:
            model = msgspec.Raw(bytes(self._model).replace("▁".encode(), b" ")) if unmarked else self._model
            self._fast_encoders[key] = _fast_encoder(pipeline.document(model))
        return self._fast_encoders[key]

    def _with_spaces(self, pipeline: TextSteps) -> PlainEncoder | None:
        """SentencePiece writes a space as ▁. Leaving the text's spaces as they are is half as fast again."""
        # Gemma splits at spaces once there are none.
        splits = [step for step in pipeline.pre_tokenizers if step.get("pattern") != MARK_SPACES["pattern"]]
        if self._has_spaces or splits or pipeline.normalizers not in ([MARK_SPACES], [_MARK_START, MARK_SPACES]):
            return None
        prefix = [_MARK_START | {"prepend": " "}] * (len(pipeline.normalizers) - 1)
        added = [
            token | {"content": token["content"].replace("▁", " ")}
            for token in pipeline.added_tokens
            if token["normalized"] or "▁" not in token["content"]
        ]
        return self._fast(TextSteps(added, prefix, []), unmarked=True)

    def _with_metaspace(self, pipeline: TextSteps) -> PlainEncoder | None:
        """fastokens has no Metaspace. One that does not split is only a prefix and a replacement."""
        match pipeline:
            case TextSteps(added, [], [{"type": "Metaspace", "split": False, "replacement": "▁"} as step]):
                if self._has_spaces or not _are_simple(added) or not (bare := self._fast(TextSteps([], [], []), True)):
                    return None

                def prefixed(text: str) -> list[int]:
                    return bare(text if text[:1] in " " else f" {text}")

                scheme, words = step["prepend_scheme"], {token["content"]: token["id"] for token in added}
                first = bare if scheme == "never" else prefixed
                return around_words(words, first, prefixed if scheme == "always" else bare)
        return None

    def _with_digits(self, pipeline: TextSteps) -> PlainEncoder | None:
        """A Digits step keeps fastokens off its quickest scanner. Digits as added tokens split a text the same way."""
        match pipeline:
            case TextSteps(
                added,
                [] | [{"type": "NFC"}],
                [
                    {"type": "Digits", "individual_digits": True},
                    {"type": "ByteLevel", "add_prefix_space": False} as step,
                ],
            ) if None not in self._digit_ids.values() and not self._has_affixes:
                digits = [added_entry(digit) | {"id": number} for digit, number in self._digit_ids.items()]
                if scan := self._fast(TextSteps([*added, *digits], pipeline.normalizers, [step])):
                    return lambda text: scan(text) if text.isascii() else _split_at_numerals(text, scan)
        return None


def around_words(words: dict[str, int], first: PlainEncoder, later: PlainEncoder) -> PlainEncoder:
    """Cuts these added tokens out of a text. `first` encodes what starts the text, and `later` what follows a token."""
    if not words:
        return first
    split = re.compile(f"({'|'.join(map(re.escape, sorted(words, key=len, reverse=True)))})").split

    def encode(text: str) -> list[int]:
        head, *rest = split(text)
        ids = first(head)
        for word, stretch in zip(rest[::2], rest[1::2], strict=True):
            ids.append(words[word])
            ids += later(stretch) if stretch else ()
        return ids

    return encode


def _are_simple(added: list[Json]) -> bool:
    """Whether the added tokens are all looked for at once, and leave the text beside them alone."""
    flagged = any(token["lstrip"] or token["rstrip"] or token["single_word"] for token in added)
    return not flagged and len({token["normalized"] for token in added}) < 2


def _has_anchor(pattern: str) -> bool:
    """`tokenizers` matches ^ and $ at every line, and fastokens only at the ends of the text."""
    return not {"^", "$"}.isdisjoint(_ESCAPE_OR_CLASS.sub("", pattern))


def _unanchored(step: Json) -> Json:
    """The step with a lookahead for a $ that ends its pattern, as in DeepSeek's. Both libraries read that alike."""
    match step:
        case {"pattern": {"Regex": str(pattern)}} if pattern.endswith("+$"):
            return step | {"pattern": {"Regex": pattern[:-1] + r"(?![^\n])"}}
    return step


def _split_at_numerals(text: str, encode: PlainEncoder) -> list[int]:
    beyond_ascii = text.encode().translate(None, _ASCII).decode()
    if not any(map(_is_numeral, beyond_ascii)):
        return encode(text)
    numerals = "".join(sorted(filter(_is_numeral, set(beyond_ascii))))
    return [token for stretch in re.split(f"([{numerals}])", text) for token in encode(stretch)]


@lru_cache(maxsize=1 << 15)
def _is_numeral(character: str) -> bool:
    """The library is asked, since Python's Unicode tables may be of another version."""
    digits = tokenizers.pre_tokenizers.Digits(individual_digits=True)
    return len(digits.pre_tokenize_str(character * 2)) == 2


@lru_cache(maxsize=2)
def _fast_encoder(document: str) -> PlainEncoder | None:
    """Tokenizers that differ only in their control tokens share one encoder."""
    try:
        encode = fastokens.Tokenizer.from_json_str(document).encode
    except ValueError:
        return None
    return lambda text: encode(text).ids


def _exact_encoder(document: Callable[[], str]) -> PlainEncoder:
    """Built on first use, since beside fastokens it is seldom needed."""

    @cache
    def built() -> Any:
        tokenizer: Any = tokenizers.Tokenizer.from_str(document())
        return tokenizer.compile() if COMPILES else tokenizer

    def encode(text: str) -> list[int]:
        try:
            ids: list[int] = built().encode(text).ids
        except BaseException as error:
            if not is_library_fault(error):
                raise
            raise RequestError(f"the tokenizer cannot encode the text that starts {text[:40]!r}: {error}") from None
        return ids

    return encode
