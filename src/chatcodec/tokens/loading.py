"""Builds a `Tokenizer` from a model's files, in whichever form they were published."""

__lazy_modules__ = [
    "chatcodec.tokens.classes",
    "chatcodec.tokens.conversion",
    "chatcodec.tokens.huggingface",
    "chatcodec.tokens.library",
    "chatcodec.tokens.llama",
    "chatcodec.tokens.sentencepiece",
    "tokenizers",
]

from collections.abc import Iterable
from pathlib import Path

import tokenizers

from chatcodec.base.errors import LoadError
from chatcodec.base.records import Json
from chatcodec.loading import folder, read_text
from chatcodec.loading.files import read_bytes
from chatcodec.loading.gguf import is_gguf
from chatcodec.loading.hub import locate
from chatcodec.tokens.classes import byte_level_class, check_sentencepiece_class
from chatcodec.tokens.conversion import from_merges, from_ranks, from_tekken, is_rank_file
from chatcodec.tokens.huggingface import JsonVocabulary
from chatcodec.tokens.library import added_texts, added_token, is_library_fault, to_document
from chatcodec.tokens.llama import LlamaVocabulary, Overrides
from chatcodec.tokens.sentencepiece import SentencePieceVocabulary, read_sentencepiece
from chatcodec.tokens.tokenizer import Tokenizer
from chatcodec.tokens.vocabulary import added_entry


def load_tokenizer(
    model: str | Path,
    *,
    revision: str | None = None,
    token: str | bool | None = None,
    cache_dir: str | Path | None = None,
    tokenizer_class: str | None = None,
    pattern: str | None = None,
) -> Tokenizer:
    """The tokenizer of a Hub id, a folder, a vocabulary file, another file in its folder, or a GGUF file.

    For a model with no `tokenizer.json`, `tokenizer_class` replaces the configuration's, and `pattern` is the regular
    expression that splits a text into words.
    """
    if not isinstance(tokenizer_class, str | None) or not isinstance(pattern, str | None):
        raise LoadError("tokenizer_class= and pattern= must be text")
    path = find_vocabulary(model, revision, token, cache_dir)
    if is_gguf(path):
        return from_gguf(path)
    config = folder.read_config(path.parent / folder.CONFIG)
    if tokenizer_class:
        config["tokenizer_class"] = tokenizer_class
    return from_file(path, config, folder.generation_end_ids(path.parent), pattern)


def find_vocabulary(
    model: str | Path, revision: str | None = None, token: str | bool | None = None, cache_dir: str | Path | None = None
) -> Path:
    """The other forms are fetched only for a Hub model that has no `tokenizer.json`."""
    optional = (folder.TOKEN_MAP, folder.GENERATION)
    for forms, side in ((folder.VOCABULARIES[:1], ()), (folder.VOCABULARIES, (folder.MERGES, folder.ADDED))):
        path = locate(model, (*forms, *side, folder.CONFIG), optional, revision, token, cache_dir)
        home = path if path.is_dir() else path.parent
        if path != home and (is_gguf(path) or any(map(path.match, folder.NAMED_VOCABULARIES))):
            return path
        if found := next((file for form in forms for file in sorted(home.glob(form))), None):
            return found
    raise LoadError(
        f"{home} has no {', '.join(folder.VOCABULARIES[:-1])} or {folder.VOCABULARIES[-1]}; pass a tokenizer, or name "
        "a model or GGUF file that has one"
    )


def from_file(file: Path, config: Json, end_ids: Iterable[int], pattern: str | None = None) -> Tokenizer:
    try:
        vocabulary = _read(file, config, pattern)
        named = folder.named_tokens(config)
        return _from_vocabulary(vocabulary, named.get("bos_token"), named.get("eos_token"), end_ids)
    except BaseException as error:
        if isinstance(error, LoadError) or not is_library_fault(error):
            raise
        reason = ascii(" ".join(str(error).split()))[1:-1]
        raise LoadError(f"{file} is not a tokenizer, or does not fit its configuration: {reason:.200}") from None


def from_gguf(path: Path, overrides: Overrides = ()) -> Tokenizer:
    vocabulary = LlamaVocabulary(path, overrides)
    return Tokenizer(vocabulary, vocabulary.bos_id(), vocabulary.end_ids())


def from_backend(backend: tokenizers.Tokenizer, bos: str | None, eos: str | None, end_ids: list[int]) -> Tokenizer:
    try:
        vocabulary = JsonVocabulary(to_document(backend))
    except Exception as error:
        raise LoadError(f"this tokenizer is not valid, or has steps written in Python: {error}") from None
    return _from_vocabulary(vocabulary, bos, eos, end_ids)


def _from_vocabulary(
    vocabulary: JsonVocabulary | SentencePieceVocabulary, bos: str | None, eos: str | None, end_ids: Iterable[int]
) -> Tokenizer:
    bos_id = vocabulary.id_of(bos) if bos else vocabulary.leading_id()
    eos_id = vocabulary.id_of(eos) if eos else vocabulary.trailing_id()
    return Tokenizer(vocabulary, bos_id, end_ids if eos_id is None else [eos_id, *end_ids])


def _read(file: Path, config: Json, pattern: str | None) -> JsonVocabulary | SentencePieceVocabulary:
    special = folder.special_texts(config)
    if file.name.endswith(folder.TOKENIZER):
        document = read_text(file)
    elif file.match(folder.ANY_TEKKEN):
        document = from_tekken(file)
    else:
        listed = folder.added_tokens(config) or folder.older_added_tokens(file.parent)
        added = {n: _whole_entry(entry, special) for n, entry in listed.items()}
        if file.name.endswith(folder.VOCAB):
            kind, prefix = byte_level_class(file, config, pattern), config.get("add_prefix_space") is True
            document = from_merges(file, file.with_name(folder.MERGES), kind, added, prefix)
        elif is_rank_file(data := read_bytes(file)):
            document = from_ranks(file, byte_level_class(file, config, pattern), added)
        else:
            prefix_scheme = "first" if config.get("legacy") is False else "always"
            vocabulary = read_sentencepiece(
                data, added, special, "never" if config.get("add_prefix_space") is False else prefix_scheme
            )
            check_sentencepiece_class(file, config)
            return vocabulary
    # Some models list tokens, or their flags, in their configuration alone. transformers adds these on loading.
    backend = tokenizers.Tokenizer.from_str(document)
    backend.add_tokens([added_token(entry) for _, entry in sorted(folder.added_tokens(config).items())])
    present = set(added_texts(backend))
    backend.add_special_tokens([text for text in special if text not in present])
    return JsonVocabulary(to_document(backend))


def _whole_entry(entry: Json, special: list[str]) -> Json:
    whole = added_entry(entry["content"], special=entry["content"] in special)
    return whole | {flag: True for flag in whole if entry.get(flag) is True}
