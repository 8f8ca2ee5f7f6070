"""Hides the differences between `tokenizers` 1.x, which a plain install has, and 0.23, which transformers needs.

A *document* is the text of a `tokenizer.json`. 0.23 writes version 1.0 of that format. 1.x reads it too, writes version
2.0, and encodes only once a tokenizer is compiled.
"""

import copy
from typing import Any

import msgspec
import tokenizers

from chatcodec.base.records import Json
from chatcodec.tokens.vocabulary import TOKEN_FLAGS

COMPILES = hasattr(tokenizers.Tokenizer, "compile")


def to_document(backend: Any) -> str:
    if not COMPILES:
        return str(backend.to_str())
    # Only compiling checks the steps, and settles the ids of the added tokens.
    ids = {token.content: number for number, token in backend.compile().added_tokens.items()}
    fields: Json = msgspec.json.decode(backend.to_str(), type=dict[str, msgspec.Raw])
    added = {token["content"]: token for token in msgspec.json.decode(fields["added_tokens"])}
    fields["added_tokens"] = [added[text] | {"id": number} for text, number in ids.items()]
    return msgspec.json.encode(fields).decode()


def added_texts(backend: Any) -> list[str]:
    if not COMPILES:
        return [token.content for token in backend.get_added_tokens_decoder().values()]
    bare = copy.copy(backend)  # 1.x lists them only in its document, which is short without the model.
    bare.model = tokenizers.models.BPE()
    return [token["content"] for token in msgspec.json.decode(bare.to_str())["added_tokens"]]


def added_token(entry: Json) -> tokenizers.AddedToken:
    return tokenizers.AddedToken(entry["content"], **{flag: bool(entry[flag]) for flag in TOKEN_FLAGS if flag in entry})


def is_library_fault(error: BaseException) -> bool:
    """`tokenizers` raises a bare Exception, or a Rust panic, whose class cannot be imported."""
    return isinstance(error, Exception) or type(error).__name__ == "PanicException"
