"""A GGUF file's vocabulary, read and run by llama.cpp itself, since no conversion gives its ids for every model.

The vocabulary is opened anew from the file, so it outlives a caller's `Llama` and pickles as a path.
"""

import ctypes
import logging
import os
import re
import weakref
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property, partial
from itertools import pairwise
from pathlib import Path
from typing import Any

from chatcodec.base.errors import LoadError, RequestError
from chatcodec.loading.gguf import check_vocabulary, read_merges
from chatcodec.tokens.encoders import around_words
from chatcodec.tokens.llama_merges import byte_level_encoder, sentencepiece_encoder
from chatcodec.tokens.vocabulary import NO_PREFIX, Control, PlainEncoder, may_be_control

_WHITESPACE = " \t\n\v\f\r"
_GUARD = "\U0010fffd"
"""No token joins this private character to what follows it, so it can take SentencePiece's leading space away."""
_LONGEST_RUN = 8192
"""llama.cpp's pattern matcher recurses for each character of a word. Three times as many can overflow its stack."""
_RUNS = [re.compile(rf"(?<!{kind}){kind}{{{_LONGEST_RUN},}}") for kind in (r"\s", r"[^\s.,!?]", r"[^\sA-Za-z0-9]")]
_SAMPLE = "It's 12345 CAFÉ's\n\n    x += f(y) ;\t東京 नमस्ते 🙂 "
_OVERRIDE_FIELDS = {
    bool: ("BOOL", "val_bool"),
    int: ("INT", "val_i64"),
    float: ("FLOAT", "val_f64"),
    str: ("STR", "val_str"),
}

type Overrides = tuple[tuple[str, Any], ...]


class LlamaVocabulary:
    def __init__(self, path: Path, overrides: Overrides = ()) -> None:
        self._key = (path.absolute(), overrides)

    def __reduce__(self) -> tuple[Any, ...]:
        return LlamaVocabulary, self._key

    def __eq__(self, other: object) -> bool:
        return isinstance(other, LlamaVocabulary) and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)

    @cached_property
    def size(self) -> int:
        return int(self._api.llama_vocab_n_tokens(self._vocab))

    @cached_property
    def markers(self) -> list[Control]:
        api, vocab = self._api, self._vocab
        added = api.LLAMA_TOKEN_ATTR_CONTROL | api.LLAMA_TOKEN_ATTR_USER_DEFINED | api.LLAMA_TOKEN_ATTR_UNKNOWN
        markers = []
        for number, flags in enumerate(self._flags):
            if flags & added:
                text = api.llama_vocab_get_text(vocab, number).decode(errors="replace")
                lstrip = _WHITESPACE if flags & api.LLAMA_TOKEN_ATTR_LSTRIP else ""
                rstrip = _WHITESPACE if flags & api.LLAMA_TOKEN_ATTR_RSTRIP else ""
                if may_be_control(text, number in self.special_ids):
                    markers.append(Control(text, number, lstrip, rstrip))
        return markers

    @cached_property
    def special_ids(self) -> frozenset[int]:
        special = self._api.LLAMA_TOKEN_ATTR_CONTROL | self._api.LLAMA_TOKEN_ATTR_UNKNOWN
        return frozenset(number for number, flags in enumerate(self._flags) if flags & special)

    def bos_id(self) -> int | None:
        """Where the file names no BOS, llama.cpp's default for its kind of vocabulary can be an ordinary token."""
        number: int = self._api.llama_vocab_bos(self._vocab)
        return number if number in self._marker_texts else None

    def end_ids(self) -> list[int]:
        named = {self._api.llama_vocab_eos(self._vocab), *self._marker_texts}
        return [number for number in named if number >= 0 and self._api.llama_vocab_is_eog(self._vocab, number)]

    def encoders(self, controls: frozenset[int]) -> Callable[[int], PlainEncoder]:
        texts = {number: self._marker_texts[number] for number in controls}
        usual: PlainEncoder = partial(self._encode, texts, False)
        bare: PlainEncoder = partial(self._encode, texts, True)
        with suppress(LoadError, RequestError):  # The file is gone, or the other libraries refuse its vocabulary.
            quick = self._by_merges(controls)
            # The sample shows any setting that changes the family's rules, in this file or in a later llama.cpp.
            if quick and quick[0](_SAMPLE) == usual(_SAMPLE):
                usual, bare = _unless_odd(quick[0], usual), _unless_odd(quick[1], bare)
        return lambda edges: bare if edges & NO_PREFIX and self._guard_size else usual

    def _by_merges(self, controls: frozenset[int]) -> tuple[PlainEncoder, PlainEncoder] | None:
        """Quicker encoders, with and without the leading space, if the vocabulary is of a common family."""
        api, (path, overrides) = self._api, self._key
        values, tokens, merges = read_merges(path)
        values |= overrides
        if not len(set(tokens)) == len(tokens) == self.size:
            return None
        defined = [n for n, flags in enumerate(self._flags) if flags & api.LLAMA_TOKEN_ATTR_USER_DEFINED]
        words = {tokens[number]: number for number in defined if number not in controls and tokens[number]}
        strips = api.LLAMA_TOKEN_ATTR_LSTRIP | api.LLAMA_TOKEN_ATTR_RSTRIP
        if any(self._flags[number] & strips for number in words.values()):
            return None
        hidden, kind = {tokens[number] for number in controls}, values.get("tokenizer.ggml.model")
        if kind == "gpt2":
            quick = byte_level_encoder(values.get("tokenizer.ggml.pre"), tokens, merges, hidden, words)
            return (quick, quick) if quick else None
        if kind != "llama":
            return None
        scores = [api.llama_vocab_get_score(self._vocab, number) for number in range(self.size)]
        # A word is cut out of the text first. Only one with ▁ is left for merges to make, from spaces.
        bare = sentencepiece_encoder(tokens, scores, hidden | {text for text in words if "▁" not in text})
        if bare is None:
            return None
        usual = (lambda text: bare(f" {text}") if text else []) if self._guard_size else bare
        return around_words(words, usual, usual), around_words(words, bare, usual)

    def token_table(self) -> list[bytes]:
        to_piece, vocab = self._api.llama_token_to_piece, self._vocab
        table, buffer = [], ctypes.create_string_buffer(256)
        for number in range(self.size):
            while (size := to_piece(vocab, number, buffer, len(buffer), 0, True)) < 0:
                buffer = ctypes.create_string_buffer(-size)
            table.append(ctypes.string_at(buffer, size))
        return table

    @cached_property
    def _api(self) -> Any:
        try:
            import llama_cpp
        except ImportError:
            raise LoadError('token ids from a GGUF file need llama.cpp: pip install ".[llama]"') from None
        return llama_cpp

    @cached_property
    def _vocab(self) -> Any:
        path, overrides = self._key
        check_vocabulary(path)
        api = self._api
        settings = api.llama_model_default_params()
        settings.vocab_only = True
        settings.kv_overrides = _override_array(api, overrides)
        # A `Llama` would also compile the file's templates, print a warning, and silence every thread's output.
        logger = logging.getLogger("llama-cpp-python")
        level = logger.level
        logger.setLevel(logging.CRITICAL + 1)
        try:
            model = api.llama_model_load_from_file(os.fsencode(path), settings)
        finally:
            logger.setLevel(level)
        if not model:
            raise LoadError(f"llama.cpp cannot read the vocabulary of {path}: it is corrupt, cut short or too new")
        weakref.finalize(self, api.llama_model_free, model).atexit = False
        vocab = api.llama_model_get_vocab(model)
        if api.llama_vocab_type(vocab) == api.LLAMA_VOCAB_TYPE_NONE:
            raise LoadError(f"{path} has no vocabulary")
        return vocab

    @cached_property
    def _flags(self) -> list[int]:
        api, vocab = self._api, self._vocab
        flags = [api.llama_vocab_get_attr(vocab, number) for number in range(self.size)]
        has_bytes = sum(bool(entry & api.LLAMA_TOKEN_ATTR_BYTE) for entry in flags) >= 256
        if api.llama_vocab_type(vocab) == api.LLAMA_VOCAB_TYPE_SPM and not has_bytes:
            raise LoadError(f"{self._key[0]} lacks byte tokens, so llama.cpp would abort on an unknown character")
        return flags

    @cached_property
    def _marker_texts(self) -> dict[int, str]:
        return {marker.id: marker.text for marker in self.markers}

    @cached_property
    def _guard_size(self) -> int:
        """How many tokens the guard takes, or 0 if this vocabulary puts no space before a text."""
        ids = self._tokenize(_GUARD)
        first = self._api.llama_vocab_get_text(self._vocab, ids[0]) if ids else b""
        return len(ids) if first == "▁".encode() else 0

    @cached_property
    def _byte_ids(self) -> dict[int, int]:
        table = self.token_table()
        return {text[0]: n for n, text in enumerate(table) if len(text) == 1 and n not in self._marker_texts}

    def _tokenize(self, text: str) -> list[int]:
        if len(text) <= _LONGEST_RUN or self._api.llama_vocab_type(self._vocab) != self._api.LLAMA_VOCAB_TYPE_BPE:
            return self._tokenize_whole(text)
        runs = (match.span() for pattern in _RUNS for match in pattern.finditer(text))
        cuts = sorted({cut for start, end in runs for cut in range(start + _LONGEST_RUN, end, _LONGEST_RUN)})
        return [n for start, end in pairwise([0, *cuts, len(text)]) for n in self._tokenize_whole(text[start:end])]

    def _tokenize_whole(self, text: str) -> list[int]:
        data = text.encode()
        size = -len(data) - 8
        while size < 0:
            ids = (self._api.llama_token * -size)()
            size = self._api.llama_tokenize(self._vocab, data, len(data), ids, len(ids), False, False)
        return list(ids[:size])

    def _encode(self, texts: dict[int, str], is_bare: bool, text: str) -> list[int]:
        """llama.cpp matches user-defined tokens whatever it is told, so a control token is cut in two."""
        is_guarded = is_bare and self._guard_size
        ids = self._tokenize(_GUARD + text)[self._guard_size :] if is_guarded else self._tokenize(text)
        unknown = self._api.LLAMA_TOKEN_ATTR_UNKNOWN
        # The unknown token is the vocabulary's honest answer to a character that it lacks.
        found = {texts[n] for n in texts.keys() & ids if not self._flags[n] & unknown or texts[n] in text}
        if not found:
            return ids
        if len(text) == 1:
            return self._spell(text)
        starts = re.finditer("|".join(map(re.escape, sorted(found))), text)
        cuts = [cut for match in starts if (cut := match.start() + 1) < len(text)] or [len(text) // 2]
        ids = self._encode(texts, is_bare, text[: cuts[0]])
        for start, end in pairwise([*cuts, len(text)]):
            ids += self._encode(texts, True, text[start:end])
        return ids

    def _spell(self, character: str) -> list[int]:
        try:
            return [self._byte_ids[byte] for byte in character.encode()]
        except KeyError:
            raise RequestError(f"this vocabulary can write {character!r} only as a control token; remove it") from None


def _unless_odd(quick: PlainEncoder, own: PlainEncoder) -> PlainEncoder:
    """llama.cpp's patterns differ from the makers' on the case of the long s."""
    return lambda text: own(text) if "\u017f" in text else quick(text)


def _override_array(api: Any, overrides: Overrides) -> Any:
    """The tokenizer's overrides as llama.cpp takes them: an array that ends in an empty entry."""
    chosen = [(key, value) for key, value in overrides if key.startswith("tokenizer.")]
    array = (api.llama_model_kv_override * (len(chosen) + 1))()
    for entry, (key, value) in zip(array, chosen, strict=False):
        kind, field = _OVERRIDE_FIELDS[type(value)]
        entry.key, entry.tag = key.encode(), getattr(api, f"LLAMA_KV_OVERRIDE_TYPE_{kind}")
        setattr(entry.value, field, value.encode() if isinstance(value, str) else value)
    return array
