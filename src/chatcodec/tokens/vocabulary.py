"""What safe encoding needs from a tokenizer library: its control tokens, and a way to encode text without them.

A *piece* is the text between two control tokens. Its *edges* say how it meets its neighbours, which matters because
many tokenizers put a space before a text, or strip it.
"""

from collections.abc import Callable, Sequence
from typing import Protocol

from msgspec import Struct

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

type PlainEncoder = Callable[[str], Sequence[int]]
"""Encodes a piece. No text yields a control id, save the unknown token for a character that the vocabulary lacks.

The quickest ones give an `array("I")`, so that a data set's ids need never become Python integers.
"""


class Control(Struct, frozen=True, gc=False):
    """An added token that is not mere whitespace, and how it treats the text beside it."""

    text: str
    id: int
    lstrip: str = ""
    """The characters that it swallows on its left."""
    rstrip: str = ""
    single_word: bool = False
    """It is text where it touches a word."""
    normalized: bool = False
    """It is found after normalization, so the texts on its two sides are normalized as one."""
    spaced: bool = False
    """Normalization puts a space before it: it is text unless it starts a piece or has a space to take."""


class Vocabulary(Protocol):
    @property
    def size(self) -> int: ...

    @property
    def controls(self) -> Sequence[Control]: ...

    def encoder(self, edges: int) -> PlainEncoder:
        """The encoder for pieces with these edges. Edges that make no difference give an equal encoder."""

    def token_table(self) -> list[bytes]:
        """The bytes of each token, by id."""


def is_blank(text: str) -> bool:
    """Whether an added token is mere whitespace, which SentencePiece vocabularies write with ▁."""
    return not text.replace("▁", " ").strip()
