"""Masks and rollouts on real templates, against their definition: what a render of each turn adds to its prompt."""

from datetime import datetime

import pytest

import corpus
from chatcodec.masks.window import Window
from conversations import STEPS, TOOLS, completion, raw_tokenizer, say, tokenizer_for, trained

pytestmark = pytest.mark.filterwarnings("ignore:the template ends a turn")

START = [say("system", "Rules."), say("user", "Ask1")]
MESSAGES = [*START, *(message for step in STEPS for message in step)][:-1]
TURNS = [at for at, message in enumerate(MESSAGES) if message["role"] == "assistant"]


@pytest.mark.parametrize("slug", corpus.SLUGS)
def test_masks(slug):
    template = corpus.template(slug)
    tokenizer = tokenizer_for(template)
    encoded = template.encode(MESSAGES, TOOLS, tokenizer)
    turns, whole = trained(encoded), tokenizer.decode(encoded.input_ids)
    assert [at for at, _ in turns] == TURNS
    samples = template.encode_turns(MESSAGES, TOOLS, tokenizer)
    assert len(samples) == 1 or not template.capabilities.prefix_stable
    for (at, text), word in zip(turns, ("Qa", "Qb", "Ans1", "Qc", "Ans2"), strict=True):
        assert word in text and "Ask" not in text and not any(f"Res{number}" in text for number in "123")
        params = template.apply(MESSAGES[:at], tools=TOOLS)
        if whole.startswith(params.prompt):
            assert tokenizer.decode(encoded.input_ids[: encoded.message_indices.index(at)]) == params.prompt
        sample = next(sample for sample in samples if at in dict(trained(sample)))
        assert sample.input_ids[: sample.message_indices.index(at)] == params.tokenize_prompt(tokenizer)


@pytest.mark.parametrize("slug", corpus.TOOL_SLUGS)
def test_rollouts(slug):
    template, messages = corpus.template(slug), list(START)
    tokenizer, params = tokenizer_for(template), template.apply(messages, tools=TOOLS)
    for turn, reply in STEPS:
        sampled = completion(template, tokenizer, messages, turn)
        kept = params.tokenize_prompt(tokenizer) + sampled
        params = params.extend(sampled, [reply])
        messages += [turn, reply]
        ids, fresh = params.tokenize_prompt(), template.apply(messages, tools=TOOLS)
        assert ids[: len(kept)] == kept
        assert tokenizer.decode(ids).rpartition(reply["content"])[1:] == fresh.prompt.rpartition(reply["content"])[1:]
        assert ids == fresh.tokenize_prompt(tokenizer) or not template.capabilities.prefix_stable


@pytest.mark.parametrize("slug", [slug for slug in corpus.SLUGS if "endgeneration" in corpus.source(slug)])
def test_agreement_with_generation_tags(slug):
    """Their blocks may also hold the header, the prefill and whitespace after the stop."""
    transformers = pytest.importorskip("transformers")
    template, messages = corpus.template(slug), [START[1], *STEPS[2], STEPS[4][0]]
    raw = raw_tokenizer(tokenizer_for(template).controls)
    theirs = transformers.PreTrainedTokenizerFast(
        tokenizer_object=raw, chat_template=corpus.source(slug), **template.special_tokens
    )
    expected = theirs.apply_chat_template(messages, return_dict=True, return_assistant_tokens_mask=True)
    encoded = template.encode(messages, tokenizer=theirs)
    assert encoded.input_ids == expected["input_ids"]
    tokens = list(zip(encoded.input_ids, encoded.assistant_mask, expected["assistant_masks"], strict=True))
    assert all(other for _, on, other in tokens if on)
    extra = encoded.tokenizer.decode(token for token, on, other in tokens if other and not on)
    assert "".join(extra.split()) in ("", "".join(template.apply(messages[:1]).generation_prompt.split()) * 2)


@pytest.mark.parametrize("slug", corpus.TOOL_SLUGS)
def test_a_window_gives_what_the_whole_history_does(slug, monkeypatch):
    template = corpus.template(slug)
    tokenizer = tokenizer_for(template)
    steps = [(completion(template, tokenizer, START, turn), reply) for turn, reply in STEPS] * 4

    def run():
        params = template.apply(START, now=datetime(2027, 1, 1), tools=TOOLS)
        for number, (sampled, reply) in enumerate(steps):
            ids = {"tool_call_id": f"call{number:05}"} if reply["role"] == "tool" else {}
            params = params.extend(sampled, [reply | ids], tokenizer)
        return params.rollout(), params.prompt_parts, params.generation_prompt

    record, *rest = run()
    monkeypatch.setattr(Window, "after", lambda self, kind, agreed: self)
    expected, *expected_rest = run()
    assert (record.input_ids, record.labels, rest) == (expected.input_ids, expected.labels, expected_rest)
    assert [token for token in record.labels if token >= 0] == [token for sampled, _ in steps for token in sampled]
