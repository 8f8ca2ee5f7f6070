"""The sampler, as a loop of one's own uses it and as hosts call it."""

import json
from functools import cache

import numpy as np
import pytest

import vocabularies
from chatcodec.base.errors import RequestError
from chatcodec.base.records import Tool
from chatcodec.formats.opening import Opening
from chatcodec.tokens import as_tokenizer
from families import FORMATS
from grammar_engines import constraint, parsed, sample

SCHEMA = {"properties": {"city": {"type": "string", "maxLength": 5}, "days": {"enum": [1, 2]}}, "required": ["city"]}
TOOLS = [Tool("get_weather", SCHEMA)]
FORMAT = FORMATS["tagged_json"]
CALL = '<tool_call>\n{"name": "get_weather", "arguments": {"city": "Oslo"}}\n</tool_call>'
ANSWERING = Opening(reasoned=True)


@cache
def tokenizers(format):
    """A tokenizer in which each of the format's markers is one token."""
    source = vocabularies.build(markers=list(dict.fromkeys([*vocabularies.MARKERS, *format.markers])))
    return vocabularies.runnable(source), as_tokenizer(source)


def ids(text, format=FORMAT):
    return tokenizers(format)[0].encode(text, add_special_tokens=False).ids


def sampler_for(choice, opening=ANSWERING, format=FORMAT):
    return constraint(format, TOOLS, choice, opening).sampler(tokenizers(format)[1])


def allowed(scores):
    return set(np.flatnonzero(np.asarray(scores) > -np.inf).tolist())


def zeros(*rows):
    return np.zeros((*rows, tokenizers(FORMAT)[1].size + 40), dtype=np.float32)


@pytest.mark.parametrize("format", FORMATS.values(), ids=FORMATS)
@pytest.mark.parametrize("choice", ["required", "auto"])
def test_a_random_model_writes_valid_calls(format, choice):
    tokenizer, rng = tokenizers(format)[1], np.random.default_rng(0)
    ends = [tokenizer.controls[stop] for stop in format.stops]
    finished = 0
    for _ in range(6):
        tokens = sample(sampler_for(choice, Opening(), format), tokenizer.size, ends, rng, tokenizer.controls.values())
        if tokens is not None:
            finished += 1
            calls = parsed(format, TOOLS, tokenizer.decode(tokens)).get("tool_calls") or []
            assert calls or choice == "auto"
            assert all(len(json.loads(call["function"]["arguments"])["city"]) <= 5 for call in calls)
    assert finished


@pytest.mark.parametrize("choice", ["required", "auto"])
def test_a_marker_is_a_token_or_its_spelling(choice):
    text = f"<think>Use <tool_call>, [TOOL] or <s>?</think>\n{CALL}"
    for tokens in (ids(text), [token for character in text for token in ids(character)]):
        sampler = sampler_for(choice, Opening())
        for token in tokens + ids("<|im_end|>"):
            assert not sampler.is_done
            sampler.accept(token)
        assert sampler.is_done


def test_a_refused_token_changes_nothing():
    sampler = sampler_for("required")
    before = allowed(sampler.mask(zeros()))
    assert max(before) < tokenizers(FORMAT)[1].size
    for token in (*ids("a"), *ids("<|im_end|>"), 10**6, -1):
        with pytest.raises(RequestError, match="does not allow"):
            sampler.accept(token)
    assert allowed(sampler.mask(zeros())) == before


def test_copies_are_independent():
    sampler = sampler_for("required")
    first = allowed(sampler.mask(zeros()))
    other = sampler.copy()
    other.accept(*ids("<tool_call>"))
    assert allowed(sampler.mask(zeros())) == first != allowed(other.mask(zeros()))
    other.reset()
    assert allowed(other.mask(zeros())) == first


def test_as_a_processor_for_one_sequence_and_then_another():
    sampler, (end,) = sampler_for("required"), ids("<|im_end|>")
    history = ids("hello")
    for _ in range(2):
        for token in ids(CALL):
            scores = zeros(2)[0][::-1]
            assert end not in allowed(sampler(np.array(history, dtype=np.intc), scores))
            history.append(token)
        assert end in allowed(sampler(np.array(history), zeros()))
        history += [end, *ids("again")]


def test_a_swallowed_fault_ends_the_output():
    sampler, scores = sampler_for("required"), zeros()
    sampler(np.array([5]), zeros())
    with pytest.raises(RequestError):
        sampler(np.array([5, *ids("a")]), scores)
    assert allowed(scores) == set(ids("<|im_end|>"))
    assert "refused" in str(sampler.error)


def test_batches_with_beams_and_padding():
    torch = pytest.importorskip("torch")
    sampler, end = sampler_for("auto"), ids("<|im_end|>")
    outputs = [ids(CALL), ids("a") + end + [0] * 100, ids(CALL)[:1] + ids("\n{ ") + ids(CALL)[3:]]
    for size in range(4):
        rows = [outputs[n][:size] for n in np.roll(range(3), size)]
        given = torch.from_numpy(zeros(3))
        scores = sampler(torch.tensor([[7, 7, *row] for row in rows]), given)
        assert not given.any()
        for row, masked in zip(rows, scores, strict=True):
            alone = sampler_for("auto")
            for token in row:
                alone.accept(token)
            assert allowed(masked) == allowed(alone.mask(zeros()))
