"""Each kind of tokenizer is adapted without being changed, and the adapter travels between threads and processes."""

import gc
import json
import multiprocessing
import pickle
import random
import subprocess
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor

import llguidance
import pytest
from huggingface_hub import hf_hub_download
from tokenizers import AddedToken, Tokenizer

from chatcodec.base.errors import LoadError, RequestError
from chatcodec.base.records import PromptPart
from chatcodec.tokens import as_tokenizer, load_tokenizer
from corpus import SMALL_MODEL
from vocabularies import KINDS, MARKERS, build, document, joined, runnable, untidy_parts, untidy_text

PARTS = [PromptPart("<|im_start|>user\n", False), PromptPart("hello 12 <think>", True), PromptPart("<|im_end|>", False)]


def test_a_hub_model():
    ours, rng = load_tokenizer(SMALL_MODEL), random.Random(0)
    published = runnable(Tokenizer.from_file(hf_hub_download(SMALL_MODEL, "tokenizer.json")))
    assert (ours.size, ours.bos_id, ours.end_ids) == (49152, 1, {2})
    for _ in range(100):
        parts = untidy_parts(rng, list(ours.controls))
        assert ours.encode(parts) == published.encode(joined(parts)).ids


def test_a_transformers_tokenizer():
    theirs, rng = pytest.importorskip("transformers").AutoTokenizer.from_pretrained(SMALL_MODEL), random.Random(0)
    ours = as_tokenizer(theirs)
    assert (ours.size, ours.bos_id, ours.end_ids) == (len(theirs), theirs.bos_token_id, {theirs.eos_token_id})
    for _ in range(100):
        parts = untidy_parts(rng, list(ours.controls))
        assert ours.encode(parts) == theirs.encode(joined(parts), add_special_tokens=False)


@pytest.mark.skipif(not hasattr(Tokenizer, "compile"), reason="needs tokenizers 1.x")
def test_a_compiled_tokenizer():
    theirs = build().compile()
    assert as_tokenizer(theirs) is as_tokenizer(theirs)
    assert as_tokenizer(theirs).encode(PARTS) == as_tokenizer(build()).encode(PARTS)


@pytest.mark.parametrize("name", ["", "tokenizer.json", "tokenizer_config.json", "generation_config.json"])
def test_a_folder_adds_the_tokens_of_its_configuration(tmp_path, name):
    base = build()
    size = runnable(base).get_vocab_size()
    config = {
        "bos_token": "<s>",
        "eos_token": {"content": "<|eot|>"},
        "added_tokens_decoder": {str(size): {"content": "<|late|>", "rstrip": True, "special": True}},
    }
    (tmp_path / "tokenizer.json").write_text(base.to_str(pretty=True), encoding="utf-8-sig", newline="\r\n")
    (tmp_path / "tokenizer_config.json").write_text(json.dumps(config))
    (tmp_path / "generation_config.json").write_text(json.dumps({"eos_token_id": [3, 10**9]}))
    ours = load_tokenizer(tmp_path / name)
    assert ours.encode([PromptPart("<|late|>  <|eot|>", False)]) == [size, size + 1]
    assert (ours.bos_id, ours.end_ids) == (runnable(base).token_to_id("<s>"), {3, size + 1})


@pytest.mark.parametrize(
    ("content", "fault"), [(None, "has no tokenizer.json"), ("{}", "not a tokenizer"), ("", "not a")]
)
def test_a_missing_or_broken_tokenizer_file(tmp_path, content, fault):
    if content is not None:
        (tmp_path / "tokenizer.json").write_text(content)
    with pytest.raises(LoadError, match=fault):
        load_tokenizer(tmp_path)


@pytest.mark.parametrize("obj", [None, "gpt2", {}, 3])
def test_other_objects_are_refused(obj):
    with pytest.raises(LoadError, match="cannot be used as a tokenizer"):
        as_tokenizer(obj)


def test_the_callers_object_is_unchanged_and_its_limits_ignored():
    theirs = build()
    expected = as_tokenizer(build()).encode(PARTS)
    limits = {
        "truncation": {"max_length": 2, "stride": 0, "strategy": "LongestFirst", "direction": "Right"},
        "padding": {"strategy": {"Fixed": 99}, "direction": "Right", "pad_id": 0, "pad_type_id": 0, "pad_token": "!"},
    }
    theirs = Tokenizer.from_str(json.dumps(json.loads(theirs.to_str()) | limits))
    assert len(runnable(theirs).encode("a b c").ids) == 99
    before = theirs.to_str()
    assert as_tokenizer(theirs).encode(PARTS) == expected
    assert theirs.to_str() == before


@pytest.mark.parametrize("token", ["<|new|>", "hello"], ids=["new", "already in the model"])
@pytest.mark.parametrize("is_wrapped", [False, True])
def test_the_adapter_is_kept_until_tokens_are_added(token, is_wrapped):
    theirs = build()
    if is_wrapped:
        theirs = pytest.importorskip("transformers").PreTrainedTokenizerFast(tokenizer_object=theirs, eos_token="</s>")
    first = as_tokenizer(theirs)
    assert as_tokenizer(theirs) is first is as_tokenizer(first)
    theirs.add_tokens([AddedToken(token, special=True)])
    assert as_tokenizer(theirs).controls[token] == runnable(theirs).get_vocab()[token]
    assert token not in first.controls


def test_the_adapter_goes_with_its_object():
    theirs = build()
    as_tokenizer(theirs).encode(PARTS)
    references = weakref.ref(theirs), weakref.ref(as_tokenizer(theirs))
    del theirs
    gc.collect()
    assert [reference() for reference in references] == [None, None]


def test_a_bare_tokenizers_bos_is_what_it_puts_first():
    assert as_tokenizer(build()).bos_id is None
    single = [{"SpecialToken": {"id": "!", "type_id": 0}}, {"Sequence": {"id": "A", "type_id": 0}}]
    tokens = {"!": {"id": "!", "ids": [7], "tokens": ["!"]}}
    pair = [*single, {"Sequence": {"id": "B", "type_id": 1}}]
    step = {"type": "TemplateProcessing", "single": single, "pair": pair, "special_tokens": tokens}
    ours = as_tokenizer(Tokenizer.from_str(json.dumps(json.loads(document("byte-level")) | {"post_processor": step})))
    assert ours.encode(PARTS, add_bos=True) == [7, *ours.encode(PARTS)]


@pytest.mark.parametrize("kind", ["byte-level", "replace"])
def test_token_bytes_spell_the_text(kind):
    ours, rng = as_tokenizer(build(kind)), random.Random(0)
    for _ in range(100):
        parts = [part for part in untidy_parts(rng) if "▁" not in part.text]
        assert b"".join(map(ours.token_bytes, ours.encode(parts))) == joined(parts).encode()


@pytest.mark.parametrize("token", [-1, 10**6, "1", 1.0, None])
def test_an_unknown_id_is_a_request_error(token):
    with pytest.raises(RequestError, match="not a token id"):
        as_tokenizer(build()).decode([token])


@pytest.mark.parametrize("kind", ["byte-level", "metaspace-first", "prepend"])
def test_llguidance_sees_control_tokens_as_special(kind):
    ours = as_tokenizer(build(kind))
    ends = frozenset({ours.controls["</s>"], ours.controls["<|im_end|>"]})
    guidance = ours.guidance(ends)
    assert ours.guidance(ends) is guidance
    assert set(guidance.eos_tokens) == ends
    assert all(guidance.is_special_token(ours.controls[marker]) for marker in MARKERS)
    matcher = llguidance.LLMatcher(guidance, f'start: <[{ours.controls["[TOOL]"]}]> <think> "hello [TOOL] é"')
    assert matcher.consume_tokens([ours.controls["[TOOL]"], ours.controls["<think>"]])
    forced = matcher.compute_ff_tokens()
    assert ours.decode(forced) == "hello [TOOL] é"
    assert matcher.consume_tokens(forced) and matcher.is_accepting()


def test_pickles_are_the_same_in_any_process_and_hold_no_cache():
    ours = as_tokenizer(build("prepend"))
    fresh, ids = pickle.dumps(ours), ours.encode(PARTS)
    assert pickle.dumps(ours) == fresh
    assert pickle.loads(fresh) is pickle.loads(fresh)
    assert pickle.loads(fresh).encode(PARTS) == ids
    script = "import pickle, sys; sys.stdout.buffer.write(pickle.dumps(pickle.load(sys.stdin.buffer)))"
    assert subprocess.run([sys.executable, "-c", script], input=fresh, capture_output=True).stdout == fresh


@pytest.mark.parametrize("kind", KINDS)
def test_threads_share_a_new_tokenizer(kind):
    theirs, rng = build(kind), random.Random(0)
    prompts = [untidy_parts(rng) for _ in range(60)]
    with ThreadPoolExecutor(6) as pool:
        results = list(pool.map(lambda parts: as_tokenizer(theirs).encode(parts), prompts))
    assert results == [runnable(theirs).encode(joined(parts)).ids for parts in prompts]


@pytest.mark.skipif(sys.platform != "linux", reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("kind", ["byte-level-nfc", "prepend"])
def test_a_forked_process_encodes_long_text(kind):
    theirs, rng = build(kind), random.Random(0)
    first, second = (
        "".join(untidy_text(rng) for _ in range(9000)).translate(dict.fromkeys(map(ord, "ſ\u180e▁"))) for _ in "ab"
    )
    ours, expected = as_tokenizer(theirs), runnable(theirs).encode(second).ids
    assert ours.encode([PromptPart(first, True)]) == runnable(theirs).encode(first).ids
    child = multiprocessing.get_context("fork").Process(
        target=lambda: sys.exit(ours.encode([PromptPart(second, True)]) != expected), daemon=True
    )
    child.start()
    child.join(20)
    assert child.exitcode == 0
