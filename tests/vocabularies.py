"""Small tokenizers of each family, trained on the spot, and untidy text to try them on.

`build(kind)` gives a new `tokenizers.Tokenizer` that has `MARKERS` as added tokens.
"""

import json
import random
import string
from functools import cache

from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers, trainers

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


def _training_text():
    """The markers are in it, so that the model itself learns to write them."""
    rng = random.Random(0)
    return [untidy_text(rng, 20) for _ in range(300)] + MARKERS * 60


def _byte_level(*first_steps, normalizer=None, ignore_merges=False, prefix=False, own_pattern=True):
    tokenizer = Tokenizer(models.BPE(ignore_merges=ignore_merges))
    last = pre_tokenizers.ByteLevel(add_prefix_space=prefix, use_regex=own_pattern)
    tokenizer.normalizer = normalizer
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence([*first_steps, last])
    tokenizer.decoder = decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(vocab_size=600, initial_alphabet=alphabet, show_progress=False)
    tokenizer.train_from_iterator(_training_text(), trainer)
    return tokenizer


def _split(pattern, **options):
    return _byte_level(pre_tokenizers.Split(Regex(pattern), "isolated"), own_pattern=False, **options)


def _sentencepiece(normalizer=None, pre_tokenizer=None):
    learner = Tokenizer(models.BPE())
    learner.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="never", split=False)
    trainer = trainers.BpeTrainer(vocab_size=400, initial_alphabet=list(string.printable.strip()), show_progress=False)
    learner.train_from_iterator(_training_text(), trainer)
    model = json.loads(learner.to_str())["model"]
    tokens = ["<unk>", *(f"<0x{byte:02X}>" for byte in range(256)), *model["vocab"]]
    vocab, merges = {token: n for n, token in enumerate(tokens)}, [tuple(pair) for pair in model["merges"]]
    tokenizer = Tokenizer(models.BPE(vocab, merges, unk_token="<unk>", fuse_unk=True, byte_fallback=True))
    tokenizer.normalizer, tokenizer.pre_tokenizer = normalizer, pre_tokenizer
    tokenizer.decoder = decoders.Sequence([decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()])
    tokenizer.add_special_tokens(["<unk>"])
    return tokenizer


def _metaspace(scheme, split=False):
    return _sentencepiece(pre_tokenizer=pre_tokenizers.Metaspace(prepend_scheme=scheme, split=split))


def _unigram():
    pieces = [("<unk>", 0.0), *((marker, 0.0) for marker in MARKERS), *((f"▁{word}", -3.0) for word in WORDS)]
    tokenizer = Tokenizer(models.Unigram([*pieces, *((letter, -6.0) for letter in "▁" + string.printable)], unk_id=0))
    tokenizer.normalizer = normalizers.Sequence([normalizers.NFKC(), normalizers.Strip()])
    tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizers.Metaspace(), decoders.Metaspace()
    tokenizer.add_special_tokens(["<unk>"])
    return tokenizer


_MARK_SPACES = normalizers.Replace(" ", "▁")
_BUILDERS = {
    "byte-level": _byte_level,
    "byte-level-prefix": lambda: _byte_level(prefix=True),
    "byte-level-digits": lambda: _byte_level(pre_tokenizers.Digits(individual_digits=True)),
    "byte-level-nfc": lambda: _split(WORD_PATTERN, normalizer=normalizers.NFC()),
    "byte-level-nfkc": lambda: _byte_level(normalizer=normalizers.NFKC()),
    "byte-level-anchored": lambda: _split(r"\s+$|^\p{L}|\s?\p{L}+"),
    "ignore-merges": lambda: _split(r" ?\S+|\s+", ignore_merges=True),
    "metaspace-first": lambda: _metaspace("first"),
    "metaspace-always": lambda: _metaspace("always"),
    "metaspace-split": lambda: _metaspace("first", split=True),
    "prepend": lambda: _sentencepiece(normalizers.Sequence([normalizers.Prepend("▁"), _MARK_SPACES])),
    "replace": lambda: _sentencepiece(_MARK_SPACES),
    "unigram": _unigram,
}
KINDS = list(_BUILDERS)


@cache
def _source(kind):
    return _BUILDERS[kind]().to_str()


def build(kind="byte-level", markers=MARKERS, **flags):
    """`flags` are those of `AddedToken`, and go to every marker."""
    tokenizer = Tokenizer.from_str(_source(kind))
    flags = {"normalized": False} | flags
    tokenizer.add_tokens([AddedToken(marker, special=marker in SPECIAL, **flags) for marker in markers])
    return tokenizer


def write_gguf(path, kind="byte-level", name="test", template=None):
    """A vocab-only file of "byte-level" or "prepend". As in converted models, unflagged markers are user-defined."""
    import gguf

    tokenizer = build(kind)
    ids = tokenizer.get_vocab()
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
