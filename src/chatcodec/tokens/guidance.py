"""Hands a vocabulary to llguidance, whose own readers take a control token such as [TOOL] for plain text."""

from collections.abc import Sequence

from llguidance import LLTokenizer, TokenizerWrapper

from chatcodec.base.errors import RequestError
from chatcodec.tokens.vocabulary import PlainEncoder


class _Source:
    """The shape that `TokenizerWrapper` reads."""

    bos_token_id = None

    def __init__(self, tokens: list[bytes], special_ids: list[int], eos_id: int, encode: PlainEncoder) -> None:
        self.tokens = tokens
        self.special_token_ids = special_ids
        self.eos_token_id = eos_id
        self._encode = encode

    def __call__(self, data: bytes) -> list[int]:
        """Tokens for bytes that a grammar forces. llguidance relies on their spelling exactly those bytes."""
        ids = self._encode(data.decode(errors="ignore"))
        if b"".join(self.tokens[token] for token in ids) == data:
            return ids
        special = set(self.special_token_ids)
        single = {text[0]: token for token, text in enumerate(self.tokens) if len(text) == 1 and token not in special}
        return [single[byte] for byte in data if byte in single]


def guidance_tokenizer(
    table: list[bytes], controls: Sequence[int], end_ids: frozenset[int], encode: PlainEncoder
) -> LLTokenizer:
    ends = sorted(end_ids)
    if not 0 <= ends[0] <= ends[-1] < len(table):
        raise RequestError(f"the end tokens {ends} are not all ids of this tokenizer")
    return LLTokenizer(TokenizerWrapper(_Source(table, list(controls), ends[0], encode)), eos_token=ends)
