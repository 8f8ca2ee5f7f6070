"""What safe encoding needs from a tokenizer library: its control tokens, and a way to encode text without them.

A *piece* is the text between two control tokens. Its *edges* say how it meets its neighbours, which matters because
many tokenizers put a space before a text, or strip it.
"""

import secrets
import unicodedata
from collections.abc import Callable, Sequence
from typing import Protocol, Self

from msgspec import Struct

from chatcodec.base.records import Json

# Edges, as bits.
TEXT_START = 0
AFTER_TOKEN = 1
"""The piece does not start the text."""
JOINED_LEFT = 2
"""The piece is normalized together with what precedes it."""
JOINED_RIGHT = 4
"""The piece is normalized together with what follows it."""
NO_PREFIX = 8
"""The piece takes no space before it, even where every piece otherwise does."""
MID_TEXT = AFTER_TOKEN | JOINED_LEFT | NO_PREFIX

TOKEN_FLAGS = ("single_word", "lstrip", "rstrip", "normalized", "special")
# Unicode's White_Space, which is what `lstrip` and `rstrip` tokens swallow. Python's own set is larger.
_WHITESPACE = "\t\n\v\f\r \x85\xa0\u1680\u2028\u2029\u202f\u205f\u3000" + "".join(map(chr, range(0x2000, 0x200B)))
_UNGUESSABLE = secrets.token_hex(16)

type PlainEncoder = Callable[[str], list[int]]
"""Encodes a piece. No text yields a control id, save the unknown token for a character that the vocabulary lacks.

The list is new, and the caller may keep or change it.
"""


class Control(Struct, frozen=True, gc=False):
    """A control token, and how it treats the text beside it."""

    text: str
    id: int
    lstrip: str = ""
    """The characters that it swallows on its left."""
    rstrip: str = ""
    single_word: bool = False
    """It is text where it touches a word."""
    normalized: bool = False
    """It is found after normalization, so the texts on its two sides are normalized as one."""

    @classmethod
    def of(cls, number: int, entry: Json, normalized: bool = False) -> Self:
        """From an added token's entry in a `tokenizer.json`."""
        lstrip, rstrip = (_WHITESPACE if entry[side] else "" for side in ("lstrip", "rstrip"))
        return cls(entry["content"], number, lstrip, rstrip, entry["single_word"], normalized)


class Vocabulary(Protocol):
    """It can be pickled."""

    def __hash__(self) -> int: ...

    @property
    def size(self) -> int: ...

    @property
    def markers(self) -> Sequence[Control]:
        """The added tokens that can be control tokens. Which of them are depends on the template."""

    @property
    def special_ids(self) -> frozenset[int]:
        """The added tokens that are flagged special."""

    def encoders(self, controls: frozenset[int]) -> Callable[[int], PlainEncoder]:
        """By edges, an encoder that never gives these markers. Edges that make no difference give an equal encoder."""

    def token_table(self) -> list[bytes]:
        """The bytes of each token, by id."""


def may_be_control(text: str, is_special: bool) -> bool:
    """Whitespace never is, which SentencePiece vocabularies write with ▁. Nor is one unflagged character of prose.

    Yi adds each digit as a token, and a template that writes a date must not take the digits from the input.
    """
    if len(text) == 1 and not is_special and (text.isascii() or unicodedata.category(text)[0] in "LMNP"):
        return unicodedata.category(text) == "Cc" and not text.isspace()
    return bool(text.replace("▁", " ").strip())


def added_entry(text: str, special: bool = False) -> Json:
    """An added token as `tokenizer.json` has it, but for its id."""
    return dict.fromkeys(TOKEN_FLAGS, False) | {"content": text, "special": special}


def hidden_name(text: str) -> str:
    """A name for a token that no text has, so that the token's own text is spelled with smaller ones."""
    return f"{_UNGUESSABLE}{text.encode().hex()}z"
