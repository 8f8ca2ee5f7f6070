"""Small tokenizers of each family, made on the spot, and untidy text to try them on.

`build(kind)` gives a new `tokenizers.Tokenizer` that has `MARKERS` as added tokens, and `runnable` makes it one that can
encode. They are written as `tokenizer.json` documents, which tokenizers 0.23 and 1.x both read.
"""

import json
import random
import string
from functools import cache
from itertools import pairwise

from tokenizers import AddedToken, Tokenizer

from chatcodec.base.records import PromptPart

SPECIAL = ["<s>", "</s>", "<|im_start|>", "<|im_end|>"]
UNFLAGGED = ["<tool_call>", "</tool_call>", "<think>", "</think>", "[TOOL]"]
MARKERS = SPECIAL + UNFLAGGED

WORDS = [
    *["the", "a", "of", "and", "user", "assistant", "system", "tool", "call", "think", "weather", "in", "Paris", "is"],
    *["sunny", "hello", "world", "it's", "we'll", "I'M", "name", "arguments", "def", "return", "12", "345", "2024"],
    *["3.14", "café", "naïve", "東京", "привет"],
]
ODDITIES = [
    *[" ", "  ", "    ", "\n", "\n\n", " \n", "\r\n", "\t", "\xa0", "\u3000", "\x85", "\x1f", "\x00", "\x04", "\u180e"],
    *['{"a": [1, 2]}', "x=1;", "...", "<", ">", "|", "<|", "</", "[", "_", "'", "'ſ", "▁", "Ġ", "$", "\\"],
    *["e\u0301", "ﬁ", "Ａ", "²", "½", "٣", "İ", "Σ", "🙂", "👩‍👩‍👧", "한국어", "\U000f0000", "\ufeff", "\ufffd"],
]
WORD_PATTERN = r"(?i:'s|'t|'ll)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"


def untidy_text(rng, size=8):
    return "".join(
        rng.choice(ODDITIES) if rng.random() < 0.5 else rng.choice(["", " "]) + rng.choice(WORDS)
        for _ in range(rng.randrange(size + 1))
    )


def untidy_parts(rng, markers=MARKERS):
    """A prompt whose input holds no marker, with boundaries between parts in awkward places."""
    parts = []
    for _ in range(rng.randrange(1, 6)):
        literal = rng.choice(["", "", " ", "\n", "x"]) + rng.choice(markers) + rng.choice(["", "", "user\n", " ", "\n"])
        cut = rng.randrange(len(literal) + 1)
        parts += [
            PromptPart(untidy_text(rng), True),
            PromptPart(literal[:cut], False),
            PromptPart(literal[cut:], False),
        ]
    return [*parts, PromptPart(untidy_text(rng), True)]


def joined(parts):
    return "".join(part.text for part in parts)


def runnable(tokenizer):
    return tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer


_VISIBLE = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
SYMBOLS = {byte: chr(byte) for byte in _VISIBLE} | {
    byte: chr(0x100 + place) for place, byte in enumerate(byte for byte in range(256) if byte not in _VISIBLE)
}
"""The character that a byte-level vocabulary writes for each byte."""


def _bpe(alphabet, spell, size, first=(), **options):
    """A model whose merges make one token of each of `first`, of each word, and then of some runs of words."""
    rng, vocab, ranks = random.Random(0), dict.fromkeys(alphabet), {}
    for text in (*first, *WORDS, *(f" {word}" for word in WORDS), *(untidy_text(rng, 2) for _ in range(size))):
        parts = list(spell(text))
        while len(parts) > 1 and len(vocab) < size and all(part in vocab for part in parts):
            pairs = list(pairwise(parts))
            pair = min(pairs, key=lambda pair: ranks.get(pair, len(ranks)))
            ranks.setdefault(pair, len(ranks))
            at = pairs.index(pair)
            parts[at : at + 2] = ["".join(pair)]
            vocab[parts[at]] = None
    return {"type": "BPE", "vocab": {token: n for n, token in enumerate(vocab)}, "merges": list(ranks), **options}


def _step(kind, **settings):
    return {"type": kind, **settings}


def _byte_level(*first_steps, normalizer=None, ignore_merges=False, prefix=False, own_pattern=True, size=600):
    def spell(text):
        return [SYMBOLS[byte] for byte in text.encode()]

    last = _step("ByteLevel", add_prefix_space=prefix, trim_offsets=True, use_regex=own_pattern)
    model = _bpe(sorted(SYMBOLS.values()), spell, size, MARKERS if ignore_merges else (), ignore_merges=ignore_merges)
    steps = _step("Sequence", pretokenizers=[*first_steps, last])
    return {"model": model, "normalizer": normalizer, "pre_tokenizer": steps, "decoder": last}


def _split(pattern, **options):
    step = _step("Split", pattern={"Regex": pattern}, behavior="Isolated", invert=False)
    return _byte_level(step, own_pattern=False, **options)


def _sentencepiece(normalizer=None, pre_tokenizer=None):
    letters = sorted({*string.printable, *"".join(WORDS), "▁"} - {" "})
    alphabet = ["<unk>", *(f"<0x{byte:02X}>" for byte in range(256)), *letters]
    options = {"unk_token": "<unk>", "fuse_unk": True, "byte_fallback": True}
    model = _bpe(alphabet, lambda text: text.replace(" ", "▁"), 720, MARKERS, **options)
    decoders = [_step("Replace", pattern={"String": "▁"}, content=" "), _step("ByteFallback"), _step("Fuse")]
    steps = {"normalizer": normalizer, "pre_tokenizer": pre_tokenizer, "decoder": _step("Sequence", decoders=decoders)}
    return {"model": model, **steps}


def _metaspace(scheme, split=False):
    return _step("Metaspace", replacement="▁", prepend_scheme=scheme, split=split)


def _unigram():
    pieces = [("<unk>", 0.0), *((marker, 0.0) for marker in MARKERS), *((f"▁{word}", -3.0) for word in WORDS)]
    model = _step("Unigram", vocab=[*pieces, *((letter, -6.0) for letter in "▁" + string.printable)], unk_id=0)
    normalizer = _step("Sequence", normalizers=[_step("NFKC"), _step("Strip", strip_left=True, strip_right=True)])
    spaces = _metaspace("always", split=True)
    return {"model": model, "normalizer": normalizer, "pre_tokenizer": spaces, "decoder": spaces}


_MARK_SPACES = _step("Replace", pattern={"String": " "}, content="▁")
_BUILDERS = {
    "byte-level": _byte_level,
    "byte-level-prefix": lambda: _byte_level(prefix=True),
    "byte-level-digits": lambda: _byte_level(_step("Digits", individual_digits=True)),
    "byte-level-nfc": lambda: _split(WORD_PATTERN, normalizer=_step("NFC")),
    "byte-level-nfkc": lambda: _byte_level(normalizer=_step("NFKC")),
    "byte-level-anchored": lambda: _split(r"\s+$|^\p{L}|\s?\p{L}+"),
    "byte-level-line-ends": lambda: _split(r"\s?\p{L}+|\s+$"),
    "ignore-merges": lambda: _split(r" ?\S+|\s+", ignore_merges=True),
    "metaspace-first": lambda: _sentencepiece(pre_tokenizer=_metaspace("first")),
    "metaspace-always": lambda: _sentencepiece(pre_tokenizer=_metaspace("always")),
    "metaspace-split": lambda: _sentencepiece(pre_tokenizer=_metaspace("first", split=True)),
    "prepend": lambda: _sentencepiece(_step("Sequence", normalizers=[_step("Prepend", prepend="▁"), _MARK_SPACES])),
    "replace": lambda: _sentencepiece(_MARK_SPACES),
    "unigram": _unigram,
}
KINDS = list(_BUILDERS)


@cache
def document(kind, **options):
    """The text of a `tokenizer.json` with no added token."""
    return json.dumps({"version": "1.0", "added_tokens": [], **_BUILDERS[kind](**options)})


def bytes_only():
    """A tokenizer with a token for each byte, and no other."""
    return Tokenizer.from_str(document("byte-level", size=256))


def build(kind="byte-level", markers=MARKERS, **flags):
    """`flags` are those of `AddedToken`, and go to every marker."""
    tokenizer = Tokenizer.from_str(document(kind))
    if "<unk>" in document(kind):
        tokenizer.add_special_tokens(["<unk>"])
    flags = {"normalized": False} | flags
    tokenizer.add_tokens([AddedToken(marker, special=marker in SPECIAL, **flags) for marker in markers])
    return tokenizer


def write_gguf(path, kind="byte-level", name="test", template=None):
    """A vocab-only file of "byte-level" or "prepend". As in converted models, unflagged markers are user-defined."""
    import gguf

    tokenizer = build(kind)
    ids = runnable(tokenizer).get_vocab()
    tokens = sorted(ids, key=ids.get)
    types = {"<unk>": gguf.TokenType.UNKNOWN} | {f"<0x{byte:02X}>": gguf.TokenType.BYTE for byte in range(256)}
    types |= dict.fromkeys(SPECIAL, gguf.TokenType.CONTROL) | dict.fromkeys(UNFLAGGED, gguf.TokenType.USER_DEFINED)
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_name(name)
    writer.add_token_list([f"<nul{ids[token]}>" if "\0" in token else token for token in tokens])  # C strings.
    writer.add_token_types([types.get(token, gguf.TokenType.NORMAL) for token in tokens])
    if kind == "byte-level":
        writer.add_tokenizer_model("gpt2")
        writer.add_tokenizer_pre("gpt-2")
        writer.add_token_merges([" ".join(pair) for pair in json.loads(tokenizer.to_str())["model"]["merges"]])
    else:
        writer.add_tokenizer_model("llama")
        writer.add_token_scores([-float(number) for number in range(len(tokens))])
    writer.add_bos_token_id(ids["<s>"])
    writer.add_eos_token_id(ids["<|im_end|>"])
    if template:
        writer.add_chat_template(template)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.close()
    return path
