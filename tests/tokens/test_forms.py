"""Each published form of a vocabulary gives its maker's ids, lets no input become a control token, and names its faults.

The small vocabularies are made here. Real ones are read from the archives in `CHATCODEC_TOKENIZERS`, if it is there.
"""

import base64
import io
import json
import os
import pickle
import random
import re
import shutil
import sys
import tarfile
import unicodedata
from pathlib import Path

import numpy as np
import pytest
from tokenizers import Tokenizer

import corpus
from chatcodec import ChatTemplate, LoadError, PromptPart, load_tokenizer
from chatcodec.tokens import as_tokenizer
from vocabularies import SYMBOLS, document, runnable, untidy_text

ARCHIVES = Path(os.environ.get("CHATCODEC_TOKENIZERS", corpus.FOLDER.parent / "tokenizers"))
SOURCE = (Path(__file__).parents[1] / "templates" / "tagged_json.jinja").read_text(encoding="utf-8")
INSTRUCT = "<s>{% for m in messages %}{{ '[INST]' ~ m.content ~ '[/INST]' if m.role == 'user' else m.content ~ '</s>' }}{% endfor %}"
MARKERS = ["<|im_start|>", "<|im_end|>", "<tool_call>", "</tool_call>"]
LOOK_ALIKES = ["<|im_start", "<|im_end |>", "<tool_cal>", "[INST", "< s>", "<0x41>", "<td>", " " * 37, "\n" * 5, "2024"]
LOOK_ALIKES += ["漢字Abc々", "HTTPServer's", "नमस्ते", "مرحبا", "ｶﾞ", "ǅ", "，", "\u200b", "\u2028"]
CONFIG = "tokenizer_config.json"

# The makers' patterns, in full, so that the tests do not share the product's way of putting them together.
QWEN = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
GLM = QWEN.replace(r"|\p{N}|", r"|\p{N}{1,3}|")
KIMI = (
    r"[\p{Han}]+|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}&&[^\p{Han}]]*[\p{Ll}\p{Lm}\p{Lo}\p{M}&&[^\p{Han}]]+(?i:'s|'t|'re|'ve|'m|'ll|'d)?"
    r"|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}&&[^\p{Han}]]+[\p{Ll}\p{Lm}\p{Lo}\p{M}&&[^\p{Han}]]*(?i:'s|'t|'re|'ve|'m|'ll|'d)?"
    r"|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
GPT2 = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"
BYTE_OF = {symbol: byte for byte, symbol in SYMBOLS.items()}


def text_of(rng):
    return "".join(untidy_text(rng, 4) + rng.choice(["", *LOOK_ALIKES]) for _ in range(rng.randrange(4)))


def small_model():
    return json.loads(document("byte-level", size=900))["model"]


def ranks_of(vocab):
    return {bytes(map(BYTE_OF.get, token)): rank for token, rank in vocab.items()}


def small_ranks():
    """Those of a model with the bytes in order, as tekken has them."""
    merged = [token for token in ranks_of(small_model()["vocab"]) if len(token) > 1]
    return {token: rank for rank, token in enumerate([*(bytes([byte]) for byte in range(256)), *merged])}


def write_config(home, tokenizer_class, first_id, **more):
    entries = [{"content": marker, "special": "|" in marker} for marker in MARKERS]
    added = {str(number): entry for number, entry in enumerate(entries, first_id)}
    config = {"tokenizer_class": tokenizer_class, "added_tokens_decoder": added, "eos_token": "<|im_end|>", **more}
    (home / CONFIG).write_text(json.dumps(config))


def tiktoken_of(ranks, pattern, nfc=False):
    encoding = pytest.importorskip("tiktoken").Encoding(
        "test", pat_str=pattern, mergeable_ranks=ranks, special_tokens={}
    )
    return lambda text: encoding.encode_ordinary(unicodedata.normalize("NFC", text) if nfc else text)


def write_ranks(home, name="tokenizer.model", tokenizer_class="ChatGLM4Tokenizer", pattern=GLM):
    ranks = small_ranks()
    (home / name).write_text("".join(f"{base64.b64encode(token).decode()} {rank}\n" for token, rank in ranks.items()))
    write_config(home, tokenizer_class, len(ranks))
    return tiktoken_of(ranks, pattern)


def write_merges(home, tokenizer_class="Qwen2Tokenizer"):
    model = small_model()
    (home / "vocab.json").write_text(json.dumps(model["vocab"]))
    lines = ["#version: 0.2", *map(" ".join, model["merges"])]
    (home / "merges.txt").write_text("\n".join(lines) + "\n", encoding="utf-8")
    write_config(home, tokenizer_class, len(model["vocab"]))
    return merges_maker(home, tokenizer_class == "Qwen2Tokenizer")


def merges_maker(home, is_qwen=True):
    """`tokenizers`, with the steps that transformers gives these classes."""
    merges = (home / "merges.txt").read_text(encoding="utf-8").removeprefix("#version: 0.2\n").split("\n")[:-1]
    model = {"type": "BPE", "vocab": json.loads((home / "vocab.json").read_bytes()), "merges": merges}
    steps = json.loads(document("byte-level-nfc"))
    steps["pre_tokenizer"]["pretokenizers"][0]["pattern"]["Regex"] = QWEN if is_qwen else GPT2
    steps |= {"model": model} if is_qwen else {"model": model, "normalizer": None}
    theirs = runnable(Tokenizer.from_str(json.dumps(steps)))
    return lambda text: theirs.encode(text).ids


def write_tekken(home):
    ranks = small_ranks()
    vocab = [
        {"rank": n, "token_bytes": base64.b64encode(token).decode(), "token_str": None} for token, n in ranks.items()
    ]
    names = ["<unk>", "<s>", "</s>", "[INST]", "[/INST]", *MARKERS]
    special = [{"rank": rank, "token_str": name, "is_control": True} for rank, name in enumerate(names)]
    config = {"pattern": GLM, "default_vocab_size": len(ranks), "default_num_special_tokens": 20, "version": "v7"}
    (home / "tekken.json").write_text(json.dumps({"config": config, "vocab": vocab, "special_tokens": special}))
    return tekken_maker(home)


def tekken_maker(home):
    theirs = pytest.importorskip("mistral_common.tokens.tokenizers.tekken").Tekkenizer.from_file(home / "tekken.json")
    return lambda text: theirs.encode(text, bos=False, eos=False)


def write_sentencepiece(home, **options):
    rng, model = random.Random(0), io.BytesIO()
    pytest.importorskip("sentencepiece").SentencePieceTrainer.train(
        sentence_iterator=(untidy_text(rng, 20).replace("\0", "") for _ in range(300)),
        model_writer=model,
        user_defined_symbols=[*MARKERS[:3], "<td>", "2", "▁▁▁"],
        **{"vocab_size": 500, "hard_vocab_limit": False, "byte_fallback": True, "minloglevel": 2, "num_threads": 1}
        | options,
    )
    (home / "tokenizer.model").write_bytes(model.getvalue())
    config = {"tokenizer_class": "LlamaTokenizer", "eos_token": "<|im_end|>", "additional_special_tokens": MARKERS[3:]}
    (home / CONFIG).write_text(json.dumps(config))
    return sentencepiece_maker(home)


def sentencepiece_maker(home, name="tokenizer.model"):
    return pytest.importorskip("sentencepiece").SentencePieceProcessor(str(home / name)).encode


def unpack(home, name):
    if not (ARCHIVES / f"{name}.tar.xz").exists():
        pytest.skip(f"needs {name}.tar.xz in CHATCODEC_TOKENIZERS")
    with tarfile.open(ARCHIVES / f"{name}.tar.xz") as archive:
        archive.extractall(home)
    return home


def real_glm(home):
    lines = map(bytes.split, (unpack(home, "glm-4-tiktoken") / "tokenizer.model").read_bytes().splitlines())
    return tiktoken_of({base64.b64decode(token): int(rank) for token, rank in lines}, GLM)


def real_mistral(home):
    data = Path(pytest.importorskip("mistral_common").__file__).parent / "data"
    shutil.copy(data / "mistral_instruct_tokenizer_240323.model.v3", home / "tokenizer.model.v3")
    return sentencepiece_maker(home, "tokenizer.model.v3")


LLAMA = {"model_type": "bpe", "normalization_rule_name": "identity", "remove_extra_whitespaces": False}
SMALL = {
    "glm": write_ranks,
    "kimi": lambda home: write_ranks(home, "tiktoken.model", "TikTokenTokenizer", KIMI),
    "tekken": write_tekken,
    "qwen2": write_merges,
    "gpt2": lambda home: write_merges(home, "GPT2Tokenizer"),
    "sentencepiece": lambda home: write_sentencepiece(home, **LLAMA, allow_whitespace_only_pieces=True),
    "sentencepiece-unsplit": lambda home: write_sentencepiece(
        home, **LLAMA, split_by_whitespace=False, add_dummy_prefix=False
    ),
    "sentencepiece-nfkc": lambda home: write_sentencepiece(home, model_type="bpe"),
    "sentencepiece-unigram": lambda home: write_sentencepiece(home, model_type="unigram"),
}
REAL = {
    "real-glm": real_glm,
    "real-tekken": lambda home: tekken_maker(unpack(home, "mistral-tekken")),
    "real-nvila": lambda home: merges_maker(unpack(home, "nvila-vocab-merges")),
    "real-yi": lambda home: sentencepiece_maker(unpack(home, "yi-sentencepiece")),
    "real-mistral": real_mistral,
}
REAL_TEMPLATES = {"real-glm": "glm-4", "real-tekken": "mistral-nemo", "real-mistral": "mistral-v0.3"}


@pytest.fixture(scope="module", params=SMALL | REAL)
def form(request, tmp_path_factory):
    """A template with the form's tokenizer, the maker's encoder of plain text, and the folder."""
    home = tmp_path_factory.mktemp("form")
    maker = (SMALL | REAL)[request.param](home)
    slug = next((slug for slug in corpus.SLUGS if slug.startswith(REAL_TEMPLATES.get(request.param, "qwen2.5"))), None)
    tokenizer = load_tokenizer(home)
    named = {"bos_token": "<s>", "eos_token": tokenizer.decode([min(tokenizer.end_ids)])}
    own = INSTRUCT if request.param in ("real-mistral", "real-tekken") else SOURCE
    return ChatTemplate(corpus.source(slug) if slug else own, tokenizer=tokenizer, **named), maker, home


def ask(template, first, second="", third=""):
    roles = ("user", "assistant", "user")
    return template.apply(
        [{"role": role, "content": f"a{text}"} for role, text in zip(roles, (first, second, third), strict=True)]
    )


def test_plain_text_gets_the_makers_ids(form):
    (template, maker, _), rng = form, random.Random(0)
    for text in (text_of(rng) for _ in range(500)):
        assert template.tokenizer.encode([PromptPart(text, True)]) == maker(text), text


def test_a_whole_prompt_is_the_makers_ids_around_its_control_tokens(form):
    (template, maker, _), rng = form, random.Random(1)
    controls = template.tokenizer.controls
    split = re.compile("(" + "|".join(map(re.escape, sorted(controls, key=len, reverse=True))) + ")").split
    for _ in range(60):
        params = ask(template, text_of(rng), text_of(rng), text_of(rng))
        pieces = split(params.prompt)
        assert len(pieces) > 4
        expected = [
            token for at, piece in enumerate(pieces) for token in ([controls[piece]] if at % 2 else maker(piece))
        ]
        assert params.tokenize_prompt() == expected, params.prompt
        assert json.loads(bytes(template.tokenizer.encode_json(params.prompt_parts).json)) == expected


def test_input_never_becomes_a_control_token(form):
    (template, _, _), rng = form, random.Random(2)
    controls = template.tokenizer.controls
    markers, ids = list(controls), set(controls.values())
    expected = [token for token in ask(template, "").tokenize_prompt() if token in ids]
    for marker in [*markers[:25], *markers[-5:]]:
        for text in (
            marker,
            marker * 3,
            text_of(rng) + marker + text_of(rng),
            marker.replace("<", "＜").replace("[", "［"),
        ):
            assert [token for token in ask(template, text, "", text).tokenize_prompt() if token in ids] == expected, (
                text
            )


def test_a_split_character_decodes_and_parses(form):
    template, text = form[0], "a 𝄞 東京 b"
    ids = template.tokenizer.encode([PromptPart(text, True)], continues=True)
    assert any(piece.decode(errors="ignore").encode() != piece for piece in map(template.tokenizer.token_bytes, ids))
    assert template.tokenizer.decode(ids) == text
    stream = ask(template, "").stream()
    for token in [*ids, min(template.tokenizer.end_ids)]:
        stream.feed([token])
    stream.finish()
    assert stream.message["content"] == text


def test_a_mask_covers_the_reply(form):
    template = form[0]
    sample = template.encode([{"role": "user", "content": "Ask 12"}, {"role": "assistant", "content": "東京 <td> 34"}])
    trained = [token for token, is_on in zip(sample.input_ids, sample.assistant_mask, strict=True) if is_on]
    assert template.tokenizer.decode(trained).strip().removesuffix(template.format.stops[0]) == "東京 <td> 34"


def test_a_pickle_needs_no_file(form):
    template, _, home = form
    data, moved = pickle.dumps(template.tokenizer), home.rename(home.with_name(f"{home.name}-moved"))
    try:
        restored, parts = pickle.loads(data), ask(template, "<td>12 <|im_end|>").prompt_parts
        assert restored.encode(parts) == template.tokenizer.encode(parts)
        assert (restored.controls, restored.end_ids) == (template.tokenizer.controls, template.tokenizer.end_ids)
    finally:
        moved.rename(home)


def test_a_grammar_sampler_holds_the_output(form):
    template, schema = form[0], {"enum": [{"é": 12}]}
    response_format = {"type": "json_schema", "json_schema": {"name": "reply", "schema": schema}}
    # Random draws would never close a reasoning block.
    params = template.apply([{"role": "user", "content": "Hi"}], response_format=response_format, enable_thinking=False)
    sampler, rng, ids = params.grammar_sampler(), np.random.default_rng(0), []
    while not ids or ids[-1] not in template.tokenizer.end_ids | {
        template.tokenizer.controls.get(stop) for stop in params.format.stops
    }:
        logits = rng.random(template.tokenizer.size, dtype=np.float32)
        ids.append(int(np.argmax(sampler(np.array([0, *ids]), logits))))
        assert len(ids) < 400
    assert json.loads(params.parse(ids)["content"]) == {"é": 12}


@pytest.mark.parametrize("name", ["gemma-3-added-tokens", "llama-2", "mistral-v0.3", "phi-3", "qwen3"])
def test_a_real_tokenizer_json_gives_its_own_ids(tmp_path, name):
    published, rng = json.loads((unpack(tmp_path, name) / "tokenizer.json").read_bytes()), random.Random(0)
    for token in published["added_tokens"]:
        token["normalized"] = False  # As later copies of Llama 2's have it.
    ours, theirs = load_tokenizer(tmp_path).for_template(""), runnable(Tokenizer.from_str(json.dumps(published)))
    markers = sorted(ours.controls.keys() & {token["content"] for token in published["added_tokens"]})
    for _ in range(500):
        parts = [PromptPart(text_of(rng), True), PromptPart(rng.choice(markers), False), PromptPart(text_of(rng), True)]
        assert ours.encode(parts) == theirs.encode("".join(part.text for part in parts), add_special_tokens=False).ids


FILES = [
    *[("glm", "tokenizer.model"), ("kimi", "tiktoken.model"), ("tekken", "tekken.json")],
    *[("qwen2", "vocab.json"), ("qwen2", "merges.txt"), ("sentencepiece", "tokenizer.model")],
]


@pytest.mark.parametrize(("kind", "name"), FILES)
def test_a_cut_or_damaged_file_is_named(tmp_path, kind, name):
    SMALL[kind](tmp_path)
    data, rng = (tmp_path / name).read_bytes(), random.Random(0)
    at_lines = [
        data[: data.index(b"\n", cut) + 1]
        for cut in range(0, len(data) * 9 // 10, len(data) // 7)
        if b"\n" in data[cut:]
    ]
    cut = [data[: rng.randrange(len(data) - 30)] for _ in range(10)]
    for damaged in (b"", b"version https://git-lfs.github.com/spec/v1\n", rng.randbytes(200), *at_lines, *cut):
        (tmp_path / name).write_bytes(damaged)
        with pytest.raises(LoadError, match=re.escape(name)) as caught:
            load_tokenizer(tmp_path)
        assert str(caught.value).isprintable()


@pytest.mark.parametrize(("kind", "name"), FILES[:-1])
def test_a_byte_order_mark_and_crlf_change_nothing(tmp_path, kind, name):
    maker, file = SMALL[kind](tmp_path), tmp_path / name
    file.write_text(f"\n{file.read_text(encoding='utf-8')}\n\n", encoding="utf-8-sig", newline="\r\n")
    assert load_tokenizer(file).encode([PromptPart("hello 東京", True)]) == maker("hello 東京")


@pytest.mark.parametrize(
    ("kind", "option"),
    [
        ("glm", {"pattern": GLM}),
        ("qwen2", {"tokenizer_class": "Qwen2Tokenizer"}),
        ("sentencepiece", {"tokenizer_class": "LlamaTokenizer"}),
    ],
)
def test_an_unknown_class_is_never_guessed(tmp_path, kind, option):
    maker, config = SMALL[kind](tmp_path), tmp_path / CONFIG
    config.write_text(json.dumps(json.loads(config.read_text()) | {"tokenizer_class": "Own", "auto_map": ["own.Own"]}))
    (tmp_path / "own.py").write_text("raise SystemExit")
    with pytest.raises(LoadError, match=f"'Own' is unknown.*{next(iter(option))}="):
        load_tokenizer(tmp_path)
    assert load_tokenizer(tmp_path, **option).encode([PromptPart("hello 1234", True)]) == maker("hello 1234")


def test_a_rank_file_that_lacks_its_last_line(tmp_path):
    write_ranks(tmp_path)
    (tmp_path / "tokenizer.model").write_text((tmp_path / "tokenizer.model").read_text().rsplit("\n", 2)[0])
    with pytest.raises(LoadError, match="cut short"):
        load_tokenizer(tmp_path)


@pytest.mark.parametrize("kind", ["qwen2", "sentencepiece"])
def test_an_id_far_beyond_the_vocabulary(tmp_path, kind):
    SMALL[kind](tmp_path)
    config = json.loads((tmp_path / CONFIG).read_text()) | {"added_tokens_decoder": {10**8: {"content": "far"}}}
    (tmp_path / CONFIG).write_text(json.dumps(config))
    with pytest.raises(LoadError, match="far beyond"):
        load_tokenizer(tmp_path)


def test_a_bad_pattern_is_a_load_error(tmp_path):
    write_ranks(tmp_path)
    with pytest.raises(LoadError, match=r"tokenizer\.model"):
        load_tokenizer(tmp_path, pattern="(")


def test_kimis_reserved_tokens(tmp_path):
    SMALL["kimi"](tmp_path)
    ours, first = load_tokenizer(tmp_path), len(small_ranks())
    assert (ours.size, ours.controls["<|im_start|>"], ours.controls[f"<|reserved_token_{first + 9}|>"]) == (
        first + 256,
        first,
        first + 9,
    )


def test_added_tokens_in_their_older_file(tmp_path):
    write_merges(tmp_path)
    size = len(small_model()["vocab"])
    (tmp_path / CONFIG).write_text(json.dumps({"tokenizer_class": "Qwen2Tokenizer", "eos_token": "[END]"}))
    (tmp_path / "added_tokens.json").write_text(json.dumps({"[END]": size + 1, "zebra": size}))
    template = ChatTemplate("{{ messages[0].content }}[END]", tokenizer=load_tokenizer(tmp_path))
    assert template.apply([{"role": "user", "content": "zebra"}]).tokenize_prompt() == [size, size + 1]
    assert template.tokenizer.end_ids == {size + 1}


def test_tekken_alone_names_its_tokens(tmp_path):
    write_tekken(tmp_path)
    template = ChatTemplate.load(tmp_path, template="{{ bos_token }}[INST]{{ messages[0].content }}{{ eos_token }}")
    assert template.apply([{"role": "user", "content": "a"}]).tokenize_prompt() == [1, 3, 20 + ord("a"), 2]


@pytest.mark.parametrize(
    ("config", "first", "later"),
    [({}, " a", " a"), ({"legacy": False}, " a", "a"), ({"add_prefix_space": False}, "a", "a")],
)
def test_sentencepieces_leading_space(tmp_path, config, first, later):
    SMALL["sentencepiece"](tmp_path)
    (tmp_path / CONFIG).write_text(json.dumps(config))
    ours = load_tokenizer(tmp_path)
    assert ours.decode(ours.encode([PromptPart("a</s>a", False)])) == f"{first}</s>{later}"
    assert (ours.bos_id, ours.end_ids) == (1, {2})


def test_a_configuration_renames_a_piece(tmp_path):
    """As InternLM2's does."""
    number = SMALL["sentencepiece"](tmp_path)("<td>")[-1]
    (tmp_path / CONFIG).write_text(
        json.dumps({"added_tokens_decoder": {number: {"content": "[NEW]", "special": True}}})
    )
    ours = load_tokenizer(tmp_path).for_template("")
    assert ours.encode([PromptPart("[NEW]", False)]) == [number]
    assert number not in ours.encode([PromptPart("<td>[NEW]", True)])


def test_the_error_names_the_extra(tmp_path, monkeypatch):
    (tmp_path / "tokenizer.model").write_bytes(b"\n\x0e\n\x05<unk>")
    monkeypatch.setitem(sys.modules, "sentencepiece.sentencepiece_model_pb2", None)
    with pytest.raises(LoadError, match=re.escape('pip install ".[sentencepiece]"')):
        load_tokenizer(tmp_path)


def test_a_hub_model_with_no_tokenizer_json(tmp_path, monkeypatch):
    """The stand-in for the Hub's client copies the files that are asked for."""
    import huggingface_hub

    from chatcodec.loading import hub

    def download(model, allow_patterns, cache_dir, **options):
        names = [file.name for file in (tmp_path / "hub").iterdir()]
        for name in huggingface_hub.utils.filter_repo_objects(names, allow_patterns=allow_patterns):
            shutil.copy(tmp_path / "hub" / name, cache_dir)
        return cache_dir

    monkeypatch.setattr(hub, "snapshot_download", download)
    for kind in ("glm", "kimi", "tekken", "qwen2", "sentencepiece"):
        for name in ("hub", "cache"):
            shutil.rmtree(tmp_path / name, ignore_errors=True)
            (tmp_path / name).mkdir()
        maker = SMALL[kind](tmp_path / "hub")
        (tmp_path / "hub" / "model.safetensors").touch()
        assert load_tokenizer("some/model", cache_dir=tmp_path / "cache").encode([PromptPart("hi", True)]) == maker(
            "hi"
        )
        assert not (tmp_path / "cache" / "model.safetensors").exists()


def assert_same_as_transformers(theirs, markers):
    ours, rng = as_tokenizer(theirs).for_template(""), random.Random(0)
    for _ in range(100):
        parts = [PromptPart(text_of(rng), True), PromptPart(rng.choice(markers), False), PromptPart(text_of(rng), True)]
        text = "".join(part.text for part in parts)
        assert ours.encode(parts) == theirs.encode(text, add_special_tokens=False), text
    assert ours.end_ids == {theirs.eos_token_id}


@pytest.mark.parametrize("legacy", [True, False])
def test_transformers_sentencepiece_back_end(tmp_path, legacy):
    backend = pytest.importorskip("transformers").SentencePieceBackend
    SMALL["sentencepiece"](tmp_path)
    theirs = backend(vocab_file=str(tmp_path / "tokenizer.model"), eos_token="</s>", unk_token="<unk>", legacy=legacy)
    theirs.add_tokens(["sunny hello", "Paris"])
    theirs.add_special_tokens({"extra_special_tokens": ["[NEW]"]})
    assert_same_as_transformers(theirs, ["</s>", "[NEW]"])


def test_transformers_vocab_and_merges(tmp_path):
    write_merges(tmp_path)
    theirs = pytest.importorskip("transformers").AutoTokenizer.from_pretrained(tmp_path)
    assert_same_as_transformers(theirs, MARKERS[:2])
    assert load_tokenizer(tmp_path).controls.items() <= as_tokenizer(theirs).controls.items()


def test_transformers_tiktoken_back_end(tmp_path):
    """Such a class comes with the model. Its file is read, and its code is not run."""
    maker = write_ranks(tmp_path)

    class ChatGLM4Tokenizer(pytest.importorskip("transformers").PreTrainedTokenizer):
        vocab_files_names = {"vocab_file": "tokenizer.model"}  # noqa: RUF012
        vocab_size = len(small_ranks())

        def __init__(self, vocab_file, **options):
            self.vocab_file = vocab_file
            super().__init__(**options)

        def get_vocab(self):
            return {str(rank): rank for rank in range(self.vocab_size)} | self.added_tokens_encoder

    theirs = ChatGLM4Tokenizer.from_pretrained(tmp_path)
    parts = [PromptPart("hello <|im_end|> 1234", True), PromptPart("<|im_end|>", False)]
    assert as_tokenizer(theirs).encode(parts) == [*maker(parts[0].text), theirs.eos_token_id]


@pytest.mark.parametrize("name", ["tekken_240911.json", "mistral_instruct_tokenizer_240323.model.v3"])
def test_transformers_mistral_back_end(name):
    file = Path(pytest.importorskip("mistral_common").__file__).parent / "data" / name
    theirs, rng = pytest.importorskip("transformers").MistralCommonBackend(file), random.Random(0)
    ours = as_tokenizer(theirs)
    assert (ours.bos_id, ours.end_ids, ours.controls["[TOOL_CALLS]"]) == (
        1,
        {2},
        theirs.convert_tokens_to_ids("[TOOL_CALLS]"),
    )
    for text in (f"{text_of(rng)}[INST]" for _ in range(100)):
        assert ours.encode([PromptPart(text, True)]) == theirs.encode(text, add_special_tokens=False)
