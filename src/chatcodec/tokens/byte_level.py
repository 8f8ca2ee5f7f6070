"""Byte-level BPE: the characters that stand for bytes, and the patterns that makers split a text into words with."""

from chatcodec.base.records import Json

_VISIBLE = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
BYTE_OF_SYMBOL = {byte: byte for byte in _VISIBLE} | dict(enumerate(sorted({*range(0x100)} - {*_VISIBLE}), start=0x100))
"""A vocabulary writes a visible byte as its Latin-1 character, and the others from U+0100 on."""
SYMBOL_OF_BYTE = {byte: symbol for symbol, byte in BYTE_OF_SYMBOL.items()}

CONTRACTION = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)"
LEAD = r"[^\r\n\p{L}\p{N}]?"
_REST = r" ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
_UPPER, _LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}&&[^\p{Han}]]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}&&[^\p{Han}]]"

GPT2 = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"
GPT4 = rf"{CONTRACTION}|{LEAD}\p{{L}}+|\p{{N}}{{1,3}}|{_REST}"
QWEN = rf"{CONTRACTION}|{LEAD}\p{{L}}+|\p{{N}}|{_REST}"
QWEN35 = QWEN.replace(r"\p{L}+", r"[\p{L}\p{M}]+").replace(r"[^\s\p{L}", r"[^\s\p{L}\p{M}")
KIMI = (
    rf"[\p{{Han}}]+|{LEAD}{_UPPER}*{_LOWER}+{CONTRACTION}?|{LEAD}{_UPPER}+{_LOWER}*{CONTRACTION}?"
    rf"|\p{{N}}{{1,3}}|{_REST}"
)


def split_steps(pattern: str, add_prefix_space: bool = False) -> list[Json]:
    """The pre-tokenizers that split a text by this pattern, and write its bytes as symbols."""
    last = {"type": "ByteLevel", "add_prefix_space": add_prefix_space, "trim_offsets": True, "use_regex": True}
    return [last] if pattern == GPT2 else [split_step(pattern), last | {"use_regex": False}]


def split_step(pattern: str) -> Json:
    return {"type": "Split", "pattern": {"Regex": pattern}, "behavior": "Isolated", "invert": False}
