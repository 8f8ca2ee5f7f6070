"""A GGUF vocabulary gives llama.cpp's ids, though llama.cpp itself matches user-defined tokens in any text."""

import contextlib
import pickle
import random

import pytest

from chatcodec.base.errors import LoadError
from chatcodec.base.records import PromptPart
from chatcodec.loading import read_object
from chatcodec.tokens import as_tokenizer, load_tokenizer
from chatcodec.tokens.llama_families import FAMILIES
from vocabularies import MARKERS, SYMBOLS, joined, untidy_parts, write_gguf

llama_cpp = pytest.importorskip("llama_cpp")
UNITS = [*"aZéÉяЯǅʰḀაＡａ東龦あー한कि\u0301', ./_$~！“。…€🙂07²٣३Ⅳ１\0\x1c\u200d\ue000", "'s", "'LL", "123"]
UNITS += [*"    \t\n\n\r\v\x85\xa0\u2003\u2028\u3000"]
"""Some of each class of characters that a family's patterns tell apart."""


@pytest.fixture(params=["byte-level", "prepend"])
def path(request, tmp_path):
    return write_gguf(tmp_path / "model.gguf", request.param, template="{{ bos_token }}")


def open_llama(path, **options):
    return llama_cpp.Llama(str(path), vocab_only=True, verbose=False, **options)


def assert_same_ids(llama):
    ours, rng = as_tokenizer(llama), random.Random(0)
    for _ in range(200):
        parts = untidy_parts(rng)
        assert ours.encode(parts) == llama.tokenize(joined(parts).encode(), add_bos=False, special=True), parts


def test_ordinary_text_gets_llama_cpps_ids(path):
    assert_same_ids(open_llama(path))


@pytest.mark.parametrize("family", [*FAMILIES, "falcon"])
def test_the_quick_way_gives_llama_cpps_ids(tmp_path, family, monkeypatch):
    llama = open_llama(write_gguf(tmp_path / "model.gguf"), kv_overrides={"tokenizer.ggml.pre": family})
    assert_same_ids(llama)
    monkeypatch.setattr(llama_cpp, "llama_tokenize", None)
    with contextlib.nullcontext() if family in FAMILIES else pytest.raises(TypeError):
        assert as_tokenizer(llama).encode([PromptPart("without llama.cpp", True)])


@pytest.fixture(scope="module")
def pairs_path(tmp_path_factory):
    """Any two bytes merge, in a random order, so a word that ends in the wrong place shows in the ids."""
    import gguf

    path, symbols = tmp_path_factory.mktemp("pairs") / "model.gguf", list(SYMBOLS.values())
    used = [SYMBOLS[byte] for byte in sorted({*"".join(UNITS).encode()})]
    pairs = [(left, right) for left in used for right in used]
    random.Random(0).shuffle(pairs)
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("gpt-2")
    writer.add_token_list([*symbols, *map("".join, pairs)])
    writer.add_token_merges(list(map(" ".join, pairs)))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.close()
    return path


@pytest.mark.parametrize("family", {repr(steps): name for name, steps in FAMILIES.items()}.values())
def test_words_end_where_llama_cpp_ends_them(pairs_path, family, monkeypatch):
    llama, rng = open_llama(pairs_path, kv_overrides={"tokenizer.ggml.pre": family}), random.Random(0)
    texts = ["".join(rng.choices(rng.sample(UNITS, rng.randint(2, 12)), k=60)) for _ in range(300)]
    expected = [llama.tokenize(text.encode(), add_bos=False) for text in texts]
    ours = as_tokenizer(llama)
    ours.encode([PromptPart("built", True)])
    monkeypatch.setattr(llama_cpp, "llama_tokenize", None)
    for text, ids in zip(texts, expected, strict=True):
        assert ours.encode([PromptPart(text, True)]) == ids, text


def test_input_never_becomes_a_control_token(path):
    llama, ours = open_llama(path), load_tokenizer(path)
    assert ours.controls["<think>"] in llama.tokenize(b"<think>", special=False)
    for marker in ours.controls:
        for text in (marker, f"a {marker} b{marker}\n", marker * 500, "".join(MARKERS)):
            parts = [PromptPart(text, True)]
            ids = ours.encode(parts)
            assert set(ours.controls.values()).isdisjoint(ids)
            assert ours.decode(ids).removeprefix(" ") == text
            assert ours.decode(ours.encode(parts, continues=True)) == text


def test_cuts(path):
    ours = load_tokenizer(path)
    parts = [PromptPart("<s>a▁b\n", False), PromptPart("café <think>", True), PromptPart("</s>", False)]
    ids, (start, end) = ours.encode_cut(parts, [7, 19])
    assert ours.decode(ids[start[0] : end[1]]) == "café <think>"


def test_overrides_are_followed(path):
    end = load_tokenizer(path).controls["[TOOL]"]
    overrides = {
        "tokenizer.ggml.eos_token_id": end,
        "tokenizer.ggml.add_space_prefix": False,
        "tokenizer.ggml.pre": "qwen2",
    }
    llama = open_llama(path, kv_overrides=overrides)
    assert_same_ids(llama)
    assert end in as_tokenizer(llama).end_ids
    assert read_object(llama).special_tokens["eos_token"] == "[TOOL]"
    assert read_object(llama).templates == {"default": "{{ bos_token }}"}


def test_the_adapter_outlives_its_llama_and_pickles(path):
    llama, parts = open_llama(path), [PromptPart("hello", True)]
    ours, expected = as_tokenizer(llama), llama.tokenize(b"hello", add_bos=False)
    llama.close()
    assert ours.encode(parts, add_bos=True) == [ours.controls["<s>"], *expected]
    assert pickle.loads(pickle.dumps(ours)).encode(parts) == expected
    assert ours.guidance(ours.end_ids).is_special_token(ours.controls["[TOOL]"])


def test_the_file_may_go_once_it_is_loaded(path):
    ours, expected = load_tokenizer(path), open_llama(path).tokenize(b"hello", add_bos=False)
    path.unlink()
    assert ours.encode([PromptPart("hello", True)]) == expected


def test_loading_prints_nothing(path, capfd):
    load_tokenizer(path)
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize(
    ("damage", "fault"),
    [
        (lambda data: data[:2000], "truncated"),
        (lambda data: data.replace(b"</think>", b"<think>\0"), "a token twice"),
        (lambda data: data.replace(b"ggml.tokens", b"ggml.tokenz"), "no vocabulary"),
        (lambda data: data.replace(b"ggml.model", b"ggml.modez"), "llama.cpp cannot read"),
    ],
)
def test_a_damaged_file_does_not_abort_the_process(path, damage, fault):
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(LoadError, match=fault):
        load_tokenizer(path)


@pytest.mark.parametrize("unit", ["a", " ", "1", "!_", "東"])
def test_a_long_run_does_not_crash_llama_cpp(tmp_path, unit):
    llama = open_llama(write_gguf(tmp_path / "model.gguf"), kv_overrides={"tokenizer.ggml.pre": "falcon"})
    ours, text = as_tokenizer(llama), "x." + unit * 60_000
    assert ours.decode(ours.encode([PromptPart(text, True)])) == text
    minified = '{"name":[12,"hello"]},' * 1000
    assert ours.encode([PromptPart(minified, True)]) == llama.tokenize(minified.encode(), add_bos=False)
