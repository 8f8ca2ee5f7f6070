"""Builds a `Tokenizer` from a model's files or from another library's object."""

__lazy_modules__ = ["chatcodec.tokens.huggingface", "chatcodec.tokens.library", "chatcodec.tokens.llama", "tokenizers"]

from functools import lru_cache
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

import tokenizers

from chatcodec.base.errors import LoadError
from chatcodec.base.records import Json
from chatcodec.loading import folder, read_text
from chatcodec.loading.gguf import is_gguf
from chatcodec.loading.hub import locate
from chatcodec.loading.objects import inner_tokenizer, is_instance, is_llama
from chatcodec.tokens.huggingface import JsonVocabulary
from chatcodec.tokens.library import added_texts, added_token, is_library_fault, to_document
from chatcodec.tokens.llama import LlamaVocabulary, Overrides
from chatcodec.tokens.tokenizer import Tokenizer

_adapters: WeakKeyDictionary[Any, tuple[object, Tokenizer]] = WeakKeyDictionary()
"""For each foreign object, the state that it was in and its adapter, which holds no reference to it."""


def load_tokenizer(
    model: str | Path,
    *,
    revision: str | None = None,
    token: str | bool | None = None,
    cache_dir: str | Path | None = None,
) -> Tokenizer:
    """The tokenizer of a Hub id, a folder, a `tokenizer.json`, another file in its folder, or a GGUF file."""
    files, optional = (folder.TOKENIZER, folder.CONFIG), (folder.TOKEN_MAP, folder.GENERATION)
    path = locate(model, files, optional, revision, token, cache_dir)
    if is_gguf(path):
        return _from_gguf(path)
    home = path if path.is_dir() else path.parent
    file = path if path.name.endswith(folder.TOKENIZER) and not path.is_dir() else home / folder.TOKENIZER
    if not file.exists():
        raise LoadError(
            f"{home} has no {folder.TOKENIZER}; pass a tokenizer, or name a model or GGUF file that has one"
        )
    text, config = read_text(file), folder.read_config(home / folder.CONFIG)
    try:
        backend = tokenizers.Tokenizer.from_str(text)
        _add_configured_tokens(backend, config)
        document = to_document(backend)
    except BaseException as error:
        if not is_library_fault(error):
            raise
        raise LoadError(
            f"{file} is not a tokenizer, or does not fit its configuration: {' '.join(str(error).split()):.200}"
        ) from None
    named = folder.named_tokens(config)
    return _from_document(document, named.get("bos_token"), named.get("eos_token"), *folder.generation_end_ids(home))


def as_tokenizer(obj: Any) -> Tokenizer:
    """Adapt a tokenizer of `tokenizers`, a transformers tokenizer or processor, or a `llama_cpp.Llama`.

    The object is never changed. Its adapter is kept while it lives, and is made anew once it has gained tokens.
    """
    if isinstance(obj, Tokenizer):
        return obj
    if is_instance(obj, "tokenizers", "CompiledTokenizer"):
        return _from_compiled(obj)
    backend: Any = None
    bos = eos = state = None
    if not is_llama(obj):
        inner = inner_tokenizer(obj)
        backend = getattr(inner, "backend_tokenizer", inner)
        if not is_instance(backend, "tokenizers", "Tokenizer"):
            raise LoadError(
                f"a {type(inner).__name__} cannot be used as a tokenizer: pass load_tokenizer(model), a "
                "tokenizers.Tokenizer, a transformers tokenizer or processor that is built on one, or a llama_cpp.Llama"
            )
        bos, eos = getattr(inner, "bos_token", None), getattr(inner, "eos_token", None)
        # The size of the vocabulary would miss an added token that the model already had.
        state = (len(added_texts(backend)), bos, eos)
    known = _adapters.get(obj)
    if known and known[0] == state:
        return known[1]
    if backend is None:
        adapter = _from_gguf(Path(obj.model_path), tuple((obj.kv_overrides or {}).items()))
    else:
        adapter = from_backend(backend, bos, eos, [])
    _adapters[obj] = (state, adapter)
    return adapter


@lru_cache(maxsize=2)
def _from_compiled(compiled: Any) -> Tokenizer:
    """A compiled tokenizer never changes, takes no weak reference, and pickles as its `tokenizer.json`."""
    return as_tokenizer(tokenizers.Tokenizer.from_str(compiled.__reduce__()[1][0].decode()))


def _from_gguf(path: Path, overrides: Overrides = ()) -> Tokenizer:
    vocabulary = LlamaVocabulary(path, overrides)
    return Tokenizer(vocabulary, vocabulary.bos_id(), vocabulary.end_ids())


def from_backend(backend: tokenizers.Tokenizer, bos: str | None, eos: str | None, end_ids: list[int]) -> Tokenizer:
    try:
        return _from_document(to_document(backend), bos, eos, *end_ids)
    except Exception as error:
        raise LoadError(f"this tokenizer is not valid, or has steps written in Python: {error}") from None


def _from_document(document: str, bos: str | None, eos: str | None, *end_ids: int) -> Tokenizer:
    vocabulary = JsonVocabulary(document)
    eos_id = vocabulary.id_of(eos)
    bos_id = vocabulary.id_of(bos) if bos else vocabulary.leading_id()
    return Tokenizer(vocabulary, bos_id, end_ids if eos_id is None else [eos_id, *end_ids])


def _add_configured_tokens(backend: tokenizers.Tokenizer, config: Json) -> None:
    """Some models list tokens, or their flags, in their configuration alone. transformers adds these on loading."""
    backend.add_tokens([added_token(entry) for _, entry in sorted(folder.added_tokens(config).items())])
    extra = config.get("extra_special_tokens") or config.get("additional_special_tokens")
    texts = [*folder.named_tokens(config).values(), *map(folder.token_text, extra if isinstance(extra, list) else ())]
    present = set(added_texts(backend))
    backend.add_special_tokens([text for text in texts if text and text not in present])
