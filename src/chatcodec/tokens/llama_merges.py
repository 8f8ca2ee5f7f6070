"""Encodes with a GGUF vocabulary of a common family through its merges, about 50 times as fast as llama.cpp does.

The families are those whose splitting in llama.cpp is their makers' own. All others stay with llama.cpp.
"""

from collections.abc import Container, Sequence

from chatcodec.base.records import Json
from chatcodec.tokens.byte_level import GPT2, GPT4, QWEN, QWEN35, split_steps
from chatcodec.tokens.encoders import Encoders
from chatcodec.tokens.sentencepiece import scored_encoder
from chatcodec.tokens.text_steps import TextSteps
from chatcodec.tokens.vocabulary import TEXT_START, PlainEncoder, hidden_name

_WHOLE_WORDS = ("falcon-h1", "falcon3", "glm4", "glm5", "lfm2", "llama-bpe", "llama-v3", "llama3")
"""These take a word that is a token as it is, without merging."""
_DIGITS = {"type": "Digits", "individual_digits": True}
_STEPS: dict[object, Sequence[Json]] = {
    **dict.fromkeys((*_WHOLE_WORDS, "chatglm-bpe", "dbrx", "smaug-bpe"), split_steps(GPT4)),
    **dict.fromkeys(("deepseek-r1-qwen", "hunyuan", "megrez", "qwen2", "stablelm2"), split_steps(QWEN)),
    **dict.fromkeys(("exaone4", "gpt-2", "olmo", "phi-2"), split_steps(GPT2)),
    **dict.fromkeys(("command-r", "refact", "smollm", "starcoder"), (_DIGITS, *split_steps(GPT2))),
    "qwen35": split_steps(QWEN35),
}
"""By `tokenizer.ggml.pre`."""


def byte_level_encoder(
    family: object, tokens: list[str], merges: list[str], hidden: Container[str]
) -> PlainEncoder | None:
    """It never gives a token that is `hidden`."""
    if family not in _STEPS:
        return None
    vocab = {hidden_name(text) if text in hidden else text: number for number, text in enumerate(tokens)}
    pairs = (merge.partition(" ") for merge in dict.fromkeys(merges))
    kept = [(left, right) for left, _, right in pairs if left in vocab and right in vocab and left + right in vocab]
    model = {"type": "BPE", "vocab": vocab, "merges": kept, "ignore_merges": family in _WHOLE_WORDS}
    return Encoders(model, TextSteps([], [], list(_STEPS[family]))).encoder(TEXT_START)


def sentencepiece_encoder(tokens: list[str], scores: Sequence[float], hidden: Container[str]) -> PlainEncoder | None:
    """It puts no space before a text."""
    shown = {text: score for text, score in zip(tokens, scores, strict=True) if text not in hidden}
    return scored_encoder([hidden_name(text) if text in hidden else text for text in tokens], shown, ())
