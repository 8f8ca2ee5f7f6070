"""Token ids that no input can forge, from a model's files or from any library's tokenizer.

The tokenizer libraries are imported on first use.
"""

from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

from chatcodec.base.errors import LoadError
from chatcodec.loading import folder
from chatcodec.loading.hub import locate
from chatcodec.loading.objects import inner_tokenizer, is_instance, is_llama
from chatcodec.tokens.tokenizer import Tokenizer

__all__ = ["Tokenizer", "as_tokenizer", "load_tokenizer"]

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
    from chatcodec.tokens.loading import from_path

    files, optional = (folder.TOKENIZER, folder.CONFIG), (folder.TOKEN_MAP, folder.GENERATION)
    return from_path(locate(model, files, optional, revision, token, cache_dir))


def as_tokenizer(obj: Any) -> Tokenizer:
    """Adapt a `tokenizers.Tokenizer`, a transformers tokenizer or processor, or a `llama_cpp.Llama`.

    The object is never changed. Its adapter is kept while it lives, and is made anew once it has gained tokens.
    """
    if isinstance(obj, Tokenizer):
        return obj
    backend: Any = None
    bos = eos = state = None
    if not is_llama(obj):
        inner = inner_tokenizer(obj)
        backend = getattr(inner, "backend_tokenizer", inner)
        if not is_instance(backend, "tokenizers", "Tokenizer"):
            reason = (
                ", as its own code could make control tokens of input" if hasattr(inner, "special_tokens_map") else ""
            )
            raise LoadError(
                f"a {type(inner).__name__} cannot be used as a tokenizer{reason}: pass load_tokenizer(model) for a "
                "model with a tokenizer.json or a GGUF file, a "
                "tokenizers.Tokenizer, a transformers tokenizer or processor that is built on one, or a llama_cpp.Llama"
            )
        bos, eos = getattr(inner, "bos_token", None), getattr(inner, "eos_token", None)
        # The size of the vocabulary would miss an added token that the model already had.
        state = (len(backend.get_added_tokens_decoder()), bos, eos)
    known = _adapters.get(obj)
    if known and known[0] == state:
        return known[1]

    from chatcodec.tokens.loading import from_backend, from_gguf

    if backend is None:
        adapter = from_gguf(Path(obj.model_path), tuple((obj.kv_overrides or {}).items()))
    else:
        adapter = from_backend(backend, bos, eos, [])
    _adapters[obj] = (state, adapter)
    return adapter
