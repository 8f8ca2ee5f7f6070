"""Ids equal the tokenizer's own for ordinary text, and input never becomes a control token."""

import json
import random
from functools import cache

import pytest
from huggingface_hub import hf_hub_download
from tokenizers import AddedToken, Tokenizer, models

from chatcodec.base.errors import RequestError
from chatcodec.base.records import PromptPart
from chatcodec.tokens import as_tokenizer
from chatcodec.tokens.cache import TextCache
from chatcodec.tokens.encoders import _has_anchor
from chatcodec.tokens.library import COMPILES
from corpus import SMALL_MODEL
from vocabularies import KINDS, MARKERS, WORD_PATTERN, build, joined, runnable, untidy_parts, untidy_text

FLAGS = [
    {},
    {"lstrip": True},
    {"rstrip": True},
    {"lstrip": True, "rstrip": True},
    {"normalized": True},
    {"single_word": True},
]
REAL = [SMALL_MODEL, "openai-community/gpt2", "google-t5/t5-small", "FacebookAI/xlm-roberta-base"]


def literal(text):
    return PromptPart(text, False)


def given(text):
    return PromptPart(text, True)


def own_ids(tokenizer, text):
    return runnable(tokenizer).encode(text, add_special_tokens=False).ids


@cache
def real(model):
    return Tokenizer.from_file(hf_hub_download(model, "tokenizer.json"))


def markers_for(flags):
    """Some flags leave a marker as text. These ones the models cannot then write as one token of their own accord."""
    return ["<|a|>", "<|end|>", "[B]", "qq"] if {"normalized", "single_word"} & set(flags) else MARKERS


def reference(kind, flags):
    """Under `Prepend`, a normalized control token is one wherever the template writes it, as if it were not normalized."""
    return build(kind, markers_for(flags), **({} if (kind, flags) == ("prepend", {"normalized": True}) else flags))


def assert_same_ids(theirs, markers, rounds, expected=None):
    ours, theirs, rng = as_tokenizer(theirs), runnable(expected or theirs), random.Random(1)
    for _ in range(rounds):
        parts = untidy_parts(rng, markers)
        assert ours.encode(parts) == own_ids(theirs, joined(parts)), parts


@pytest.mark.parametrize("flags", FLAGS, ids=lambda flags: "+".join(flags) or "plain")
@pytest.mark.parametrize("kind", KINDS)
def test_ordinary_text_gets_the_tokenizers_own_ids(kind, flags):
    markers = markers_for(flags)
    assert_same_ids(build(kind, markers, **flags), markers, 120, reference(kind, flags))


@pytest.mark.parametrize("model", REAL)
def test_real_vocabularies_give_their_own_ids(model):
    assert_same_ids(real(model), list(as_tokenizer(real(model)).controls), 500)


@pytest.mark.parametrize("normalized", [False, True])
@pytest.mark.parametrize("kind", KINDS)
def test_whitespace_tokens_still_match_in_input(kind, normalized):
    theirs = build(kind)
    blanks = ["    ", "\n\n", "\t", "▁▁"] if kind != "unigram" else ["\n\n\n"] * (not normalized)
    theirs.add_tokens([AddedToken(blank, normalized=normalized) for blank in blanks])
    assert not set(blanks) & set(as_tokenizer(theirs).controls)
    assert_same_ids(theirs, MARKERS, 120)


@pytest.mark.parametrize("normalized", [False, True])
@pytest.mark.parametrize("kind", KINDS)
def test_input_never_becomes_a_control_token(kind, normalized):
    ours = as_tokenizer(build(kind, normalized=normalized))
    controls = set(ours.controls.values())
    for marker in ours.controls:
        wide = marker.replace("<", "＜").replace("[", "［")
        for parts in (
            [given(marker)],
            [given(f"a {marker} b")],
            [given(wide)],
            [given(marker[:2]), given(marker[2:])],
            [literal(marker[:2]), given(marker[2:])],
            [literal(marker[:1]), given(marker[1]), literal(marker[2:])],
        ):
            ids = ours.encode(parts)
            assert controls.isdisjoint(ids), parts
            assert ours.decode(ids).strip() in (joined(parts), marker)


@pytest.mark.parametrize("kind", ["ignore-merges", "replace", "unigram"])
def test_these_models_would_write_a_control_token_themselves(kind):
    theirs = runnable(build(kind, markers=[]))
    assert theirs.token_to_id("<think>") in theirs.encode("<think>").ids


@pytest.mark.parametrize("model", REAL)
def test_real_vocabularies_spell_their_control_tokens(model):
    ours, theirs = as_tokenizer(real(model)), runnable(real(model))
    for marker, number in ours.controls.items():
        assert ours.encode([literal(marker)]) == [number]
        # T5 has no "<", so the unknown token is its honest answer.
        assert set(ours.encode([given(marker)])) & set(ours.controls.values()) <= {theirs.token_to_id("<unk>")}


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [(WORD_PATTERN, False), (r"[!#$@\[\\\]^_][a-z]+|\$", False), (r"[a]\s+$", True), (r"a|^\d", True)],
)
def test_only_true_anchors_cost_the_fast_encoder(pattern, expected):
    assert _has_anchor(pattern) == expected


@pytest.mark.skipif(COMPILES, reason="tokenizers 1.x is the faster on such a pattern")
def test_a_pattern_that_ends_in_an_anchor_keeps_the_fast_encoder(monkeypatch):
    theirs, text = build("byte-level-line-ends"), "the  \n  the  \r\n.  \n.  .  \n"
    ours, expected = as_tokenizer(theirs), own_ids(theirs, text)
    monkeypatch.setattr("chatcodec.tokens.encoders.tokenizers", None)
    assert ours.encode([given(text)]) == expected


def test_empty_input_does_not_part_a_token():
    ours = as_tokenizer(build())
    assert ours.encode([literal("<thi"), given(""), literal("nk>")]) == [ours.controls["<think>"]]


def test_the_longest_token_wins():
    theirs = build(markers=["<a>", "<a>b", "b<"])
    assert as_tokenizer(theirs).encode([literal("<a>b<a>b<")]) == own_ids(theirs, "<a>b<a>b<")


def test_a_one_letter_control_token_is_spelled_in_bytes():
    theirs = build("replace")
    theirs.add_special_tokens(["é"])
    ours = as_tokenizer(theirs)
    assert [ours.token_bytes(token) for token in ours.encode([given("é")])] == [b"\xc3", b"\xa9"]


def test_an_added_letter_that_nothing_else_can_spell_stays_text():
    theirs = build(markers=["x"])
    assert as_tokenizer(theirs).encode([given("axe")]) == own_ids(theirs, "axe")


@pytest.mark.parametrize("kind", KINDS)
def test_text_after_a_control_token_continues_the_whole(kind):
    theirs, rng = build(kind, rstrip=kind == "prepend"), random.Random(2)
    ours = as_tokenizer(theirs)
    for _ in range(30):
        head, text = ours.encode([literal("a</s>")]), untidy_text(rng)
        assert head + ours.encode([given(text)], after=head[-1]) == own_ids(theirs, "a</s>" + text)


@pytest.mark.parametrize("kind", KINDS)
def test_continued_text_gains_no_space(kind):
    ours = as_tokenizer(build(kind))
    assert ours.decode(ours.encode([given("hello world")], continues=True)) == "hello world"


@pytest.mark.parametrize("written", range(3))
def test_add_bos_gives_exactly_one(written):
    ours = as_tokenizer(build())
    bos, parts = ours.controls["<s>"], [literal("<s>" * written), given("<s>hi")]
    assert ours.encode(parts, add_bos=True, bos="<s>") == [bos, *ours.encode(parts[1:])]
    assert ours.encode(parts).count(bos) == written
    assert ours.encode_cut(parts, [3 * written], add_bos=True, bos="<s>")[1] == [(1, 1)]


@pytest.mark.parametrize("kind", KINDS)
def test_nul_passes_and_a_lone_surrogate_does_not(kind):
    theirs = build(kind)
    assert as_tokenizer(theirs).encode([given("a\0b")]) == own_ids(theirs, "a\0b")
    with pytest.raises(RequestError, match=r"ud83d.*lone surrogate"):
        as_tokenizer(theirs).encode([given("a\ud83db")])


@pytest.mark.parametrize("flags", FLAGS)
@pytest.mark.parametrize("kind", KINDS)
def test_ids_as_json_are_the_same_ids(kind, flags):
    ours, rng = as_tokenizer(build(kind, markers_for(flags), **flags)), random.Random(5)
    for parts in ([], *(untidy_parts(rng, markers_for(flags)) for _ in range(20))):
        parts, add_bos = [literal("<s>" * rng.randrange(3)), *parts], rng.choice([False, True])
        ids, found = ours.encode(parts, add_bos, bos="<s>"), ours.encode_json(parts, add_bos, bos="<s>")
        assert (found.count, json.loads(bytes(found.json))) == (len(ids), ids)


def test_text_that_the_model_refuses_is_a_request_error():
    ours = as_tokenizer(Tokenizer(models.WordLevel({"a": 0}, unk_token="?")))
    with pytest.raises(RequestError, match="cannot encode"):
        ours.encode([given("b")])


def test_changing_a_result_leaves_the_cache_alone():
    ours = as_tokenizer(build())
    ids = ours.encode([given("hello")])
    expected = list(ids)
    ids.clear()
    assert ours.encode([given("hello")]) == expected


def test_the_cache_is_bounded_and_keeps_what_is_in_use():
    computed = []
    texts = TextCache(lambda text: computed.append(text) or text, len, max_bytes=20_000)
    for number in range(1000):
        assert (texts[str(number)], texts["kept"]) == (str(number), "kept")
    assert texts["x" * 20_000] not in texts
    assert len(texts) < 40
    assert computed.count("kept") == 1


@pytest.mark.skipif(hasattr(Tokenizer, "compile"), reason="tokenizers 1.x gives no offsets")
@pytest.mark.parametrize("flags", [{}, {"normalized": True}])
@pytest.mark.parametrize(
    "kind", [kind for kind in KINDS if kind not in ("unigram", "byte-level-nfc", "byte-level-nfkc")]
)
def test_cuts_agree_with_the_tokenizers_offsets(kind, flags):
    ours, theirs, rng = as_tokenizer(build(kind, markers_for(flags), **flags)), reference(kind, flags), random.Random(3)
    for _ in range(60):
        parts = untidy_parts(rng, markers_for(flags))
        encoding = theirs.encode(joined(parts))
        cuts = sorted(rng.choices(range(len(joined(parts)) + 1), k=12))
        spans = encoding.offsets
        expected = [(sum(end <= cut for _, end in spans), sum(start < cut for start, _ in spans)) for cut in cuts]
        assert ours.encode_cut(parts, cuts) == (encoding.ids, expected), parts


@pytest.mark.parametrize(
    ("source", "before", "inside", "expected"),
    [
        ("byte-level-nfc", "cafe\u0301 " * 30 + "\n", "hello", "hello"),
        ("byte-level-nfkc", "ﬁﬁ½ Ａ\n", "hello ﬁ", "hello fi"),
        ("unigram", "  ﬁ 東 hello", " world", " world"),
        (SMALL_MODEL, "\x04\x04\x04 a\x04\x13\n", "hel\x04lo", "hello"),
        ("google-t5/t5-small", "Ａ     ﬁ" + " " * 100, "hello   world", " hello world"),
    ],
)
def test_cuts_hold_under_normalizers_and_dropped_bytes(source, before, inside, expected):
    ours = as_tokenizer(real(source) if source in REAL else build(source))
    parts = [given(before), given(inside), literal(" and ½")]
    ids, (start, end) = ours.encode_cut(parts, [len(before), len(before + inside)])
    assert ids == ours.encode(parts)
    assert ours.decode(ids[start[0] : end[1]]) == expected
