"""Builds a `Tokenizer` from another library's object, which is never changed."""

__lazy_modules__ = ["chatcodec.tokens.library", "tokenizers"]

from functools import lru_cache
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

import tokenizers

from chatcodec.base.errors import LoadError
from chatcodec.base.records import Json
from chatcodec.loading.objects import inner_tokenizer, is_instance, is_llama
from chatcodec.tokens.library import added_texts
from chatcodec.tokens.loading import find_vocabulary, from_backend, from_file, from_gguf
from chatcodec.tokens.tokenizer import Tokenizer
from chatcodec.tokens.vocabulary import TOKEN_FLAGS

_adapters: WeakKeyDictionary[Any, tuple[object, Tokenizer]] = WeakKeyDictionary()
"""For each foreign object, the state that it was in and its adapter, which holds no reference to it."""


def as_tokenizer(obj: Any) -> Tokenizer:
    """Adapt a tokenizer of `tokenizers`, a transformers tokenizer or processor, or a `llama_cpp.Llama`.

    The adapter is kept while the object lives, and is made anew once it has gained tokens.
    """
    if isinstance(obj, Tokenizer):
        return obj
    if is_instance(obj, "tokenizers", "CompiledTokenizer"):
        return _from_compiled(obj)
    inner = inner_tokenizer(obj)
    backend = getattr(inner, "backend_tokenizer", inner)
    # The size of the vocabulary would miss an added token that the model already had.
    if is_llama(obj) or _is_mistral(inner):
        count = 0
    elif is_instance(backend, "tokenizers", "Tokenizer"):
        count = len(added_texts(backend))
    elif hasattr(inner, "special_tokens_map"):
        count = len(inner.added_tokens_decoder)
    else:
        raise LoadError(
            f"a {type(inner).__name__} cannot be used as a tokenizer: pass load_tokenizer(MODEL), a "
            "tokenizers.Tokenizer, a transformers tokenizer or processor, or a llama_cpp.Llama"
        )
    bos, eos = getattr(inner, "bos_token", None), getattr(inner, "eos_token", None)
    known = _adapters.get(obj)
    if known and known[0] == (count, bos, eos):
        return known[1]
    if is_llama(obj):
        adapter = from_gguf(Path(obj.model_path), tuple((obj.kv_overrides or {}).items()))
    elif _is_mistral(inner):
        file = Path(inner.tokenizer.instruct_tokenizer.tokenizer.file_path)
        adapter = from_file(file, {"bos_token": bos, "eos_token": eos}, ())
    elif is_instance(backend, "tokenizers", "Tokenizer"):
        adapter = from_backend(backend, bos, eos, [])
    else:
        adapter = _from_python(inner)
    _adapters[obj] = (count, bos, eos), adapter
    return adapter


def _is_mistral(obj: Any) -> bool:
    return is_instance(obj, "transformers.tokenization_mistral_common", "MistralCommonBackend")


@lru_cache(maxsize=2)
def _from_compiled(compiled: Any) -> Tokenizer:
    """A compiled tokenizer never changes, takes no weak reference, and pickles as its `tokenizer.json`."""
    return as_tokenizer(tokenizers.Tokenizer.from_str(compiled.__reduce__()[1][0].decode()))


def _from_python(tokenizer: Any) -> Tokenizer:
    """A transformers tokenizer that encodes in its own Python could make control tokens of input. Its file is read."""
    name, place = type(tokenizer).__name__, getattr(tokenizer, "vocab_file", None) or tokenizer.name_or_path
    if not place:
        raise LoadError(f"this {name} does not name its vocabulary file: pass load_tokenizer(MODEL)")
    config: Json = {**tokenizer.init_kwargs, **tokenizer.special_tokens_map, "tokenizer_class": name}
    config["added_tokens_decoder"] = {
        str(number): {field: getattr(token, field) for field in ("content", *TOKEN_FLAGS)}
        for number, token in tokenizer.added_tokens_decoder.items()
    }
    if name == "SentencePieceBackend":  # Without `legacy`, this class gives even the first piece no leading space.
        config |= {"legacy": True, "add_prefix_space": bool(tokenizer.legacy)}
    return from_file(find_vocabulary(place), config, ())
