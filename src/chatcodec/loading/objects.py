"""Recognises other libraries' models and tokenizers without importing those libraries."""

import sys
from pathlib import Path
from typing import Any

from chatcodec.base.errors import LoadError
from chatcodec.loading.folder import named_templates
from chatcodec.loading.gguf import read_gguf
from chatcodec.loading.model import ModelSource


def is_instance(obj: object, module: str, name: str) -> bool:
    """A library that nobody has imported has no instances."""
    return isinstance(obj, getattr(sys.modules.get(module), name, ()))


def is_llama(obj: object) -> bool:
    return is_instance(obj, "llama_cpp", "Llama")


def inner_tokenizer(obj: Any) -> Any:
    """A processor's tokenizer, or else the object itself."""
    is_processor = hasattr(type(obj), "apply_chat_template") and not hasattr(type(obj), "special_tokens_map")
    return getattr(obj, "tokenizer", obj) if is_processor else obj


def read_object(obj: Any) -> ModelSource:
    """The templates and tokens of a transformers tokenizer or processor, or of a `llama_cpp.Llama`."""
    if is_llama(obj):
        return read_gguf(Path(obj.model_path), obj.kv_overrides)
    tokenizer, kind = inner_tokenizer(obj), type(obj).__name__
    if not hasattr(tokenizer, "special_tokens_map"):
        raise LoadError(
            f"a {kind} holds no chat template: pass a transformers tokenizer or processor or a llama_cpp.Llama, "
            "or use ChatTemplate.load for a Hub id or a path"
        )
    entry = getattr(obj, "chat_template", None) or getattr(tokenizer, "chat_template", None)
    tokens = {name: text for name, text in tokenizer.special_tokens_map.items() if isinstance(text, str)}
    eos = tokens.get("eos_token")
    return ModelSource(named_templates(entry, kind), tokens, (eos,) if eos else ())
