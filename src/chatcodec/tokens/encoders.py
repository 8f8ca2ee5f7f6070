"""Chooses the fastest library that gives a model's own ids for plain text.

That is `tokenizers` 1.x where it is installed. 0.23 is over ten times slower, so beside it BPE models run on fastokens.
"""

__lazy_modules__ = ["fastokens"]

import os
import re
import string
from array import array
from collections.abc import Callable, Sequence
from functools import cache, lru_cache
from typing import Any

import fastokens  # type: ignore[import-untyped]
import msgspec
import tokenizers

from chatcodec.base.errors import RequestError
from chatcodec.base.records import Json
from chatcodec.tokens.library import COMPILES, TOKEN_FLAGS
from chatcodec.tokens.pipeline import Pipeline
from chatcodec.tokens.vocabulary import PlainEncoder

_ESCAPE_OR_CLASS = re.compile(r"\\.|\[(?:\\.|[^\]\\])*\]", re.DOTALL)
_ASCII = bytes(range(128))
_POOLED_CHARS = 16_384
"""From this length on, fastokens may match a pattern on a thread pool, for which a forked process waits forever."""
_pool: dict[str, int] = {}


class Encoders:
    def __init__(self, model: Json, pipeline: Pipeline) -> None:
        self._model = msgspec.Raw(msgspec.json.encode(model))
        self._is_bpe = model["type"] == "BPE"
        self._digit_ids = {digit: model["vocab"].get(digit) for digit in string.digits} if self._is_bpe else {}
        self._has_affixes = bool(model.get("continuing_subword_prefix") or model.get("end_of_word_suffix"))
        self._pipeline = pipeline
        self._encoders: dict[str, PlainEncoder] = {}
        self._fast_encoders: dict[str, PlainEncoder | None] = {}

    def encoder(self, edges: int) -> PlainEncoder:
        pipeline = self._pipeline.at_edges(edges)
        key = repr((pipeline.normalizers, pipeline.piece_normalizer, pipeline.pre_tokenizers))
        return self._encoders.get(key) or self._encoders.setdefault(key, self._choose(pipeline))

    def _choose(self, pipeline: Pipeline) -> PlainEncoder:
        exact = _exact_encoder(lambda: pipeline.document(self._model))
        patterns = (step.get("pattern", {}).get("Regex") for step in (*pipeline.normalizers, *pipeline.pre_tokenizers))
        if COMPILES or not self._is_bpe or any(map(_has_anchor, filter(None, patterns))):
            return exact
        fast = self._with_metaspace(pipeline) or self._with_digits(pipeline) or self._fast(pipeline)
        if fast is None:
            return exact
        may_pool = any(step["type"] == "Split" for step in pipeline.pre_tokenizers)

        def encode(text: str) -> Sequence[int]:
            # The two libraries' patterns disagree on the case of the long s, and on whether U+180E is a space.
            if "\u017f" in text or "\u180e" in text:
                return exact(text)
            if may_pool and len(text) >= _POOLED_CHARS and _pool.setdefault("owner", os.getpid()) != os.getpid():
                return exact(text)
            try:
                return fast(text)
            except ValueError:  # Its pattern matchers give up on some very long runs.
                return exact(text)

        return encode

    def _fast(self, pipeline: Pipeline) -> PlainEncoder | None:
        key = repr(pipeline)
        if key not in self._fast_encoders:
            self._fast_encoders[key] = _fast_encoder(pipeline.document(self._model))
        return self._fast_encoders[key]

    def _with_metaspace(self, pipeline: Pipeline) -> PlainEncoder | None:
        """fastokens has no Metaspace. One that does not split is only a prefix and a replacement."""
        match pipeline:
            case Pipeline([], [], [{"type": "Metaspace", "split": False, "replacement": mark} as step]):
                replace = {"type": "Replace", "pattern": {"String": " "}, "content": mark}
                bare = self._fast(Pipeline([], [replace], []))
                if bare is None or step["prepend_scheme"] == "never":
                    return bare
                return lambda text: bare(text if text[:1] in (" ", mark, "") else mark + text)
        return None

    def _with_digits(self, pipeline: Pipeline) -> PlainEncoder | None:
        """A Digits step keeps fastokens off its quickest scanner. Digits as added tokens split a text the same way."""
        match pipeline:
            case Pipeline(
                added,
                [] | [{"type": "NFC"}],
                [
                    {"type": "Digits", "individual_digits": True},
                    {"type": "ByteLevel", "add_prefix_space": False} as step,
                ],
            ) if None not in self._digit_ids.values() and not self._has_affixes:
                flags = dict.fromkeys(TOKEN_FLAGS, False)
                digits = [{"id": number, "content": digit, **flags} for digit, number in self._digit_ids.items()]
                if scan := self._fast(Pipeline([*added, *digits], pipeline.normalizers, [step])):
                    return lambda text: scan(text) if text.isascii() else _split_at_numerals(text, scan)
        return None


def _has_anchor(pattern: str) -> bool:
    """`tokenizers` matches ^ and $ at every line, and fastokens only at the ends of the text."""
    return not {"^", "$"}.isdisjoint(_ESCAPE_OR_CLASS.sub("", pattern))


def _split_at_numerals(text: str, encode: PlainEncoder) -> Sequence[int]:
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
        encode = fastokens.Tokenizer.from_json_str(document).encode_batch_flat
    except ValueError:
        return None
    return lambda text: array("I", encode([text])[0])


def _exact_encoder(document: Callable[[], str]) -> PlainEncoder:
    """Built on first use, since beside fastokens it is seldom needed."""

    @cache
    def built() -> Any:
        tokenizer: Any = tokenizers.Tokenizer.from_str(document())
        return tokenizer.compile() if COMPILES else tokenizer

    def encode(text: str) -> list[int]:
        try:
            ids: list[int] = built().encode(text).ids
        except Exception as error:  # The library has no error class of its own.
            raise RequestError(f"the tokenizer cannot encode the text that starts {text[:40]!r}: {error}") from None
        return ids

    return encode
