"""How llama.cpp splits a text into words for each common family of byte-level vocabularies, as data.

Most families have their makers' pattern. Where llama.cpp departs from it, so do these, since a GGUF file gets its ids.
"""

from collections.abc import Sequence

from chatcodec.base.records import Json
from chatcodec.tokens.byte_level import CONTRACTION, GPT2, GPT4, LEAD, QWEN, QWEN35, split_step, split_steps

_CJK = "\u0800-\u167f\u1681-\u1fff\u200b-\u2027\u202a-\u202e\u2030-\u205e\u2060-\u2fff\u3001-\u9fa5\uac00-\ud7ff"
"""What DeepSeek's first models take for CJK, which is far more. The gaps are whitespace."""


def _by_case(ending: str, number: str) -> list[Json]:
    """Splits `camelCase` in two. To llama.cpp only ASCII letters have a case, and any other is both upper and lower."""
    upper, lower = (rf"[^{other}\p{{N}}\p{{P}}\p{{S}}\p{{Z}}\p{{C}}]" for other in ("a-z", "A-Z"))
    word = f"{LEAD}{upper}*{lower}+{ending}|{LEAD}{upper}+{lower}*{ending}"
    return split_steps(rf"{word}|{number}| ?[^\s\p{{L}}\p{{N}}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+")


def _deepseek_llm() -> list[Json]:
    """One pattern for DeepSeek's six in a row: line ends, cased letters, punctuation, final spaces, CJK and numbers.

    Their classes overlap, so a word is a run of characters that are all in the same ones: ` café` is ` caf` and `é`.
    """
    latin, marks = (
        "A-Za-z\uff21-\uff3a\uff41-\uff5a",
        r"!-/:-@\[-`{-~" + "\uff01-\uff0f\uff1a-\uff20\uff3b-\uff40\uff5b-\uff5e",
    )
    letters = (
        "\xb5\xc0-\xd6\xd8-\xf6\xf8-\u01ba\u01bc-\u01bf\u01c4-\u0293\u0295-\u02af\u0370-\u0373\u0376\u0377\u037b-\u037d"
        "\u037f\u0386\u0388-\u038a\u038c\u038e-\u03a1\u03a3-\u03f5\u03f7-\u0481\u048a-\u052f\u0531-\u0556\ua640-\ua66d"
        "\ua680-\ua69b\ua722-\ua76f\ua771-\ua787\ua78b-\ua78e\uab70-\uabbf\ufb00-\ufb06\ufb13-\ufb17"
        "\U00010400-\U0001044f\U000104b0-\U000104d3\U000104d8-\U000104fb\U00010c80-\U00010cb2\U00010cc0-\U00010cf2"
        "\U000118a0-\U000118df\U0001e900-\U0001e943"
    )
    cjk_letters = (
        "\u10a0-\u10c5\u13a0-\u13f5\u13f8-\u13fd\u1c90-\u1cba\u1cbd-\u1cbf\u1d00-\u1d2b\u1d6b-\u1d77\u1d79-\u1d9a"
        "\u1e00-\u1f15\u1f18-\u1f1d\u1f20-\u1f45\u1f48-\u1f4d\u1f50-\u1f57\u1f59\u1f5b\u1f5d\u1f5f-\u1f7d\u1f80-\u1fb4"
        "\u1fb6-\u1fbc\u1fbe\u1fc2-\u1fc4\u1fc6-\u1fcc\u1fd0-\u1fd3\u1fd6-\u1fdb\u1fe0-\u1fec\u1ff2-\u1ff4\u1ff6-\u1ffc"
        "\u2102\u2107\u210a-\u2113\u2115\u2119-\u211d\u2124\u2126\u2128\u212a-\u212d\u212f-\u2134\u2139\u213c-\u213f"
        "\u2145-\u2149\u214e\u2183\u2184\u2c00-\u2c7b\u2c7e-\u2ce4\u2ceb-\u2cee\u2cf2\u2cf3"
    )
    cjk_marks, space = "\u2018-\u201f\u3001\u3002", r"[^\S\r\n]"
    early = latin + marks + letters + cjk_letters + cjk_marks
    words = (
        rf"{space}?(?:[{latin}]+|[{marks}]+|[{letters}]+)|[\r\n]|[{cjk_marks}]+",
        rf"(?:[一-龥]+|(?![{cjk_letters}{cjk_marks}\p{{N}}])[{_CJK}])+|[{cjk_letters}]+",
        rf"(?:(?![{_CJK}])\p{{N}})+|(?:(?=\p{{N}})[{_CJK}])+",
        rf"{space}+(?={space}[{early}])",
        rf"(?:{space}*[^\s{early}{_CJK}\p{{N}}])+(?:{space}+(?=[^\s{early}]))?|{space}+",
    )
    return split_steps("|".join(words))


def _in_turn(*patterns: str) -> list[Json]:
    """Each pattern splits what those before it left."""
    return [*map(split_step, patterns[:-1]), *split_steps(patterns[-1])]


_DEEPSEEK_V3 = _in_turn(
    r"\p{N}{1,3}",
    "[\u4e00-\u9fa5\u3040-\u309f\u30a0-\u30ff]+",
    "[!\"#$%&'()*+,\\-./:;<=>?@\\[\\\\\\]^_`{|}~][A-Za-z]+|[^\r\n\\p{L}\\p{P}\\p{S}]?[\\p{L}\\p{M}]+"
    "| ?[\\p{P}\\p{S}]+[\r\n]*|\\s*[\r\n]+|\\s+(?!\\S)|\\s+",
)
_DIGITS = {"type": "Digits", "individual_digits": True}
_LLAMA_3 = ("falcon-h1", "falcon3", "glm4", "glm5", "lfm2", "llama-bpe", "llama-v3", "llama3")
_TEKKEN = ("pixtral", "tekken")

WHOLE_WORDS = (*_LLAMA_3, *_TEKKEN)
"""These take a word that is a token as it is, without merging."""
FAMILIES: dict[object, Sequence[Json]] = {
    **dict.fromkeys((*_LLAMA_3, "chatglm-bpe", "dbrx", "smaug-bpe"), split_steps(GPT4)),
    **dict.fromkeys(("deepseek-r1-qwen", "hunyuan", "megrez", "qwen2", "stablelm2"), split_steps(QWEN)),
    **dict.fromkeys(("exaone4", "gpt-2", "olmo", "phi-2"), split_steps(GPT2)),
    **dict.fromkeys(("command-r", "refact", "smollm", "starcoder"), (_DIGITS, *split_steps(GPT2))),
    **dict.fromkeys(_TEKKEN, _by_case("", r"\p{N}")),
    **dict.fromkeys(("gpt-4o", "llama4", "minimax-m2"), _by_case(f"{CONTRACTION}?", r"\p{N}{1,3}")),
    **dict.fromkeys(("deepseek-v3", "hunyuan-dense"), _DEEPSEEK_V3),
    "deepseek-coder": _in_turn(r"[\r\n]", r"\s?\p{L}+", r"\s?\p{P}+", f"[{_CJK}]+", r"\p{N}"),
    "deepseek-llm": _deepseek_llm(),
    "qwen35": split_steps(QWEN35),
}
"""The pre-tokenizers, by `tokenizer.ggml.pre`."""
