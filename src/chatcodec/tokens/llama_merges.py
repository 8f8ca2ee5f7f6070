"""Encodes with a GGUF vocabulary of a common family through its merges, about 50 times as fast as llama.cpp does.

A byte-level family that `llama_families` does not list stays with llama.cpp.
"""

from collections.abc import Container, Sequence

from chatcodec.tokens.encoders import Encoders
from chatcodec.tokens.llama_families import FAMILIES, WHOLE_WORDS
from chatcodec.tokens.sentencepiece import scored_encoder
from chatcodec.tokens.text_steps import TextSteps
from chatcodec.tokens.vocabulary import TEXT_START, PlainEncoder, added_entry, hidden_name


def byte_level_encoder(
    family: object, tokens: list[str], merges: list[str], hidden: Container[str], words: dict[str, int]
) -> PlainEncoder | None:
    """It matches `words` whole, and never gives a token that is `hidden`."""
    if family not in FAMILIES:
        return None
    vocab = {hidden_name(text) if text in hidden else text: number for number, text in enumerate(tokens)}
    pairs = (merge.partition(" ") for merge in dict.fromkeys(merges))
    kept = [(left, right) for left, _, right in pairs if left in vocab and right in vocab and left + right in vocab]
    model = {"type": "BPE", "vocab": vocab, "merges": kept, "ignore_merges": family in WHOLE_WORDS}
    added = [added_entry(text) | {"id": number} for text, number in words.items()]
    return Encoders(model, TextSteps(added, [], list(FAMILIES[family]))).encoder(TEXT_START)


def sentencepiece_encoder(tokens: list[str], scores: Sequence[float], hidden: Container[str]) -> PlainEncoder | None:
    """It puts no space before a text."""
    shown = {text: score for text, score in zip(tokens, scores, strict=True) if text not in hidden}
    return scored_encoder([hidden_name(text) if text in hidden else text for text in tokens], shown, ())
