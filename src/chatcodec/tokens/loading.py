"""Builds a `Tokenizer` from a model's files or from another library's object."""

from pathlib import Path
from typing import Any

import tokenizers

from chatcodec.base.errors import LoadError
from chatcodec.loading import folder, read_text
from chatcodec.loading.gguf import is_gguf
from chatcodec.tokens.engines import added_token
from chatcodec.tokens.huggingface import JsonVocabulary
from chatcodec.tokens.llama import LlamaVocabulary, Overrides
from chatcodec.tokens.tokenizer import Tokenizer


def from_path(path: Path) -> Tokenizer:
    if is_gguf(path):
        return from_gguf(path)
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
    except BaseException as error:
        if not _is_library_fault(error):
            raise
        raise LoadError(
            f"{file} is not a tokenizer, or does not fit its configuration: {' '.join(str(error).split()):.200}"
        ) from None
    named = folder.named_tokens(config)
    return from_backend(backend, named.get("bos_token"), named.get("eos_token"), folder.generation_end_ids(home))


def _is_library_fault(error: BaseException) -> bool:
    """`tokenizers` raises a bare Exception, or a Rust panic, whose class cannot be imported."""
    return isinstance(error, Exception) or type(error).__name__ == "PanicException"


def from_gguf(path: Path, overrides: Overrides = ()) -> Tokenizer:
    vocabulary = LlamaVocabulary(path, overrides)
    return Tokenizer(vocabulary, vocabulary.bos_id(), vocabulary.end_ids())


def from_backend(backend: tokenizers.Tokenizer, bos: str | None, eos: str | None, end_ids: list[int]) -> Tokenizer:
    try:
        vocabulary = JsonVocabulary(backend.to_str())
    except Exception as error:
        raise LoadError(f"a tokenizer with steps written in Python cannot be used: {error}") from None
    bos_id = backend.token_to_id(bos) if bos else vocabulary.leading_id()
    eos_id = backend.token_to_id(eos) if eos else None
    return Tokenizer(vocabulary, bos_id, end_ids if eos_id is None else [eos_id, *end_ids])


def _add_configured_tokens(backend: tokenizers.Tokenizer, config: dict[str, Any]) -> None:
    """Some models list tokens, or their flags, in their configuration alone. transformers adds these on loading."""
    backend.add_tokens([added_token(entry) for _, entry in sorted(folder.added_tokens(config).items())])
    extra = config.get("extra_special_tokens") or config.get("additional_special_tokens")
    texts = [*folder.named_tokens(config).values(), *map(folder.token_text, extra if isinstance(extra, list) else ())]
    present = {token.content for token in backend.get_added_tokens_decoder().values()}
    backend.add_special_tokens([text for text in texts if text and text not in present])
