"""Reads a model's configuration files, with the precedence that transformers gives them."""

import os
from pathlib import Path
from typing import Any

from chatcodec.base.errors import LoadError
from chatcodec.loading.files import read_json, read_text
from chatcodec.loading.model import ModelSource, sampling_defaults

CONFIG = "tokenizer_config.json"
TOKEN_MAP = "special_tokens_map.json"
GENERATION = "generation_config.json"
TOKENIZER = "tokenizer.json"
TEKKEN = "tekken.json"
VOCAB = "vocab.json"
MERGES = "merges.txt"
ADDED = "added_tokens.json"
VOCABULARIES = (
    *(TOKENIZER, TEKKEN, "tokenizer.model", "tokenizer.model.v*"),
    *("tiktoken.model", "*.tiktoken", "spiece.model", VOCAB),
)
"""The files that can hold a folder's vocabulary. The first that is there is used."""
ANY_TEKKEN = "*tekken*.json"
NAMED_VOCABULARIES = (f"*{TOKENIZER}", ANY_TEKKEN, f"*{VOCAB}", "*.model", "*.model.v*", "*.tiktoken")
"""The files that are read as a vocabulary when the caller names one."""
_TEMPLATE = "chat_template.jinja"
_NAMED_TEMPLATES = "additional_chat_templates/*.jinja"
_PROCESSOR_TEMPLATE = "chat_template.json"
_PROCESSOR = "processor_config.json"
TEMPLATE_FILES = (CONFIG, _TEMPLATE, _NAMED_TEMPLATES)
SIDE_FILES = (TOKEN_MAP, GENERATION, _PROCESSOR_TEMPLATE, _PROCESSOR)


def read_folder(folder: Path) -> ModelSource:
    if not any(any(folder.glob(pattern)) for pattern in (*TEMPLATE_FILES, *SIDE_FILES, *VOCABULARIES)):
        raise LoadError(f"{folder} has no {CONFIG} or {_TEMPLATE}; for a GGUF model, give the path of its .gguf file")
    config = read_config(folder / CONFIG)
    return _source(_folder_templates(folder, config), config, folder)


def read_file(path: Path) -> ModelSource:
    """A tokenizer's own file stands for its folder. Any other supplies the template, and its folder the tokens."""
    if path.name == CONFIG or any(map(path.match, VOCABULARIES)):
        return read_folder(path.parent)
    config = read_config(path.parent / CONFIG)
    if path.suffix.lower() != ".json":
        return _source({"default": read_text(path)}, config, path.parent)
    own = read_settings(path)
    return _source(named_templates(own.get("chat_template"), str(path)), config | own, path.parent)


def read_settings(path: Path) -> dict[str, Any]:
    """The JSON object in a file that a model need not have."""
    settings = read_json(path) if os.path.exists(path) else {}
    if not isinstance(settings, dict):
        raise LoadError(f"{path} should hold a JSON object")
    return settings


def read_config(path: Path) -> dict[str, Any]:
    """A tokenizer's settings. The older token map overrides them, unless they list the added tokens themselves."""
    config = read_settings(path)
    if "added_tokens_decoder" not in config:
        config |= read_settings(path.parent / TOKEN_MAP)
    if named_tokens(config):
        return config
    if os.path.exists(path.parent / TEKKEN) and not os.path.exists(path.parent / TOKENIZER):
        return {"bos_token": "<s>", "eos_token": "</s>"} | config  # Mistral's library has them in its code.
    return _numbered_tokens(path.parent) | config


def named_templates(entry: object, origin: str) -> dict[str, str]:
    """The templates of a `chat_template` entry, in any of its three shapes."""
    if entry is None:
        return {}
    if isinstance(entry, str):
        return {"default": entry}
    pairs: list[tuple[Any, Any]] = [(None, None)]
    if isinstance(entry, dict):
        pairs = list(entry.items())
    elif isinstance(entry, list) and all(isinstance(item, dict) for item in entry):
        pairs = [(item.get("name"), item.get("template")) for item in entry]
    if not all(isinstance(name, str) and isinstance(text, str) for name, text in pairs):
        raise LoadError(f"{origin}: chat_template should be text, {{name: text}} or a list of {{name, template}}")
    return dict(pairs)


def named_tokens(config: dict[str, Any]) -> dict[str, str]:
    entries = {name: entry for name, entry in config.items() if name.endswith("_token")}
    for group in ("model_specific_special_tokens", "extra_special_tokens"):
        if isinstance(config.get(group), dict):
            entries |= config[group]
    return {name: text for name, entry in entries.items() if (text := token_text(entry)) is not None}


def special_texts(config: dict[str, Any]) -> list[str]:
    """The named tokens, and those that are only listed as special."""
    listed = config.get("extra_special_tokens") or config.get("additional_special_tokens")
    texts = [*named_tokens(config).values(), *map(token_text, listed if isinstance(listed, list) else ())]
    return list(dict.fromkeys(filter(None, texts)))


def token_text(entry: object) -> str | None:
    """A token is saved as its text, or as an object with `content`."""
    text = entry.get("content") if isinstance(entry, dict) else entry
    return text if isinstance(text, str) else None


def added_tokens(config: dict[str, Any]) -> dict[int, dict[str, Any]]:
    entries = config.get("added_tokens_decoder")
    if not isinstance(entries, dict):
        return {}
    return {
        int(number): entry
        for number, entry in entries.items()
        if number.isdecimal() and len(number) < 10 and isinstance(entry, dict) and token_text(entry)
    }


def older_added_tokens(folder: Path) -> dict[int, dict[str, Any]]:
    """Before `added_tokens_decoder`, a file of its own gave the id of each added token."""
    ids = read_settings(folder / ADDED)
    if not all(text and type(number) is int and 0 <= number < 10**9 for text, number in ids.items()):
        raise LoadError(f"{folder / ADDED} should give an id for each token")
    return {number: {"content": text} for text, number in ids.items()}


def generation_end_ids(folder: Path) -> list[int]:
    entry = read_settings(folder / GENERATION).get("eos_token_id")
    return [number for number in (entry if isinstance(entry, list) else [entry]) if type(number) is int]


def _numbered_tokens(folder: Path) -> dict[str, str]:
    """Older models, such as GPT-2, leave their tokens' names to a transformers class, and give only their ids."""
    generation = read_settings(folder / GENERATION)
    added = read_settings(folder / TOKENIZER).get("added_tokens") if generation else None
    return {
        name: text
        for name in ("bos_token", "eos_token")
        for entry in (added if isinstance(added, list) else ())
        if isinstance(entry, dict)
        and entry.get("id", -1) == generation.get(f"{name}_id")
        and (text := token_text(entry))
    }


def _source(templates: dict[str, str], config: dict[str, Any], folder: Path) -> ModelSource:
    tokens, added = named_tokens(config), added_tokens(config)
    ends = [tokens.get("eos_token"), *(token_text(added.get(number)) for number in generation_end_ids(folder))]
    sampling = sampling_defaults(read_settings(folder / GENERATION))
    return ModelSource(templates, tokens, tuple(dict.fromkeys(filter(None, ends))), sampling)


def _folder_templates(folder: Path, config: dict[str, Any]) -> dict[str, str]:
    def entry_of(name: str) -> dict[str, str]:
        return named_templates(read_settings(folder / name).get("chat_template"), str(folder / name))

    files = {"default": read_text(folder / _TEMPLATE)} if os.path.exists(folder / _TEMPLATE) else {}
    files |= {path.stem: read_text(path) for path in sorted(folder.glob(_NAMED_TEMPLATES))}
    # A model with a processor is prompted through it, and a processor prefers files that a tokenizer ignores.
    has_processor = config.get("processor_class") or os.path.exists(folder / _PROCESSOR)
    if has_processor and (templates := entry_of(_PROCESSOR) or entry_of(_PROCESSOR_TEMPLATE)):
        return templates
    return files or named_templates(config.get("chat_template"), str(folder / CONFIG)) or entry_of(_PROCESSOR_TEMPLATE)
