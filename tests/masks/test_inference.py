"""A sample is what inference would see and write, on a template of each syntax and on every real one."""

import json
import re
from functools import cache

import pytest

import corpus
import families
from chatcodec import ChatTemplate, RequestError
from chatcodec.formats.call_starts import call_starts
from chatcodec.formats.records import markers_in
from chatcodec.masks import SampleMaker
from chatcodec.masks.grouping import Grouper
from chatcodec.template import pipeline_of
from chatcodec.training import BatchEncoder
from conversations import TOOLS, calling, result, say, tokenizer_for, trained

pytestmark = [
    pytest.mark.filterwarnings("ignore:the template ends a turn"),
    pytest.mark.parametrize("name", [*(f"family {family}" for family in families.FORMATS), *corpus.SLUGS]),
]


@cache
def load(name):
    family = name.removeprefix("family ")
    template = corpus.template(name) if family == name else ChatTemplate(families.source(family), eos_token="</s>")
    return template, tokenizer_for(template)


def chat(turns):
    return [each for n in range(turns) for each in (say("user", f"Ask{n}"), say("assistant", f"Ans{n}"))]


def loop(letters):
    steps = [each for letter in letters for each in (calling(f"Q{letter}"), result(f"Q{letter}", f"Res{letter}"))]
    return [say("user", f"Ask{letters}"), *steps, say("assistant", f"Ans{letters}")]


def thinking(messages, inline=None, skipped=()):
    def think(message, at):
        if inline:
            return message | {"content": f"{inline.open[0]}Why{at}.{inline.close[0]}{message['content']}"}
        return message | {"reasoning_content": f"Why{at}."}

    return [think(m, at) if m["role"] == "assistant" and at not in skipped else m for at, m in enumerate(messages)]


def turn_ids(sample, at):
    return [
        label for label, index in zip(sample.labels, sample.message_indices, strict=True) if label >= 0 and index == at
    ]


def check_turn(template, tokenizer, messages, tools, sample, at):
    """It follows its prompt, and reads back as its message."""
    options = {"enable_thinking": True} if any("as there is reasoning" in note for note in sample.adaptations) else {}
    params = template.apply(messages[:at], tools=tools, **options)
    assert sample.input_ids[: sample.message_indices.index(at)] == params.tokenize_prompt(tokenizer)
    message, block = params.parse(turn_ids(sample, at)), template.format.reasoning
    assert (message.get("reasoning_content") or "").strip() == (f"Why{at}." if block else "")
    assert (message.get("content") or "").strip() == "".join(re.findall(r"Ans\w+|Said", messages[at]["content"]))
    assert len(message.get("tool_calls") or ()) == len(messages[at].get("tool_calls", ()))


def test_no_reasoning_is_lost(name):
    template, tokenizer = load(name)
    block = template.format.reasoning
    cases = [(thinking(chat(2)), None), (thinking(loop("ab") + loop("c")), TOOLS)]
    for messages, tools in cases + ([(thinking(chat(2), block), None)] if block else []):
        samples = template.encode_turns(messages, tools, tokenizer)
        turns = [(at, sample) for sample in samples for at, _ in trained(sample)]
        assert [at for at, _ in turns] == [at for at, each in enumerate(messages) if each["role"] == "assistant"]
        for at, sample in (*turns, (len(messages) - 1, template.encode(messages, tools, tokenizer))):
            check_turn(template, tokenizer, messages, tools, sample, at)
        assert any("reasoning was left out" in note for each in samples for note in each.adaptations) == (not block)


def test_inline_reasoning_in_a_text_part_is_not_lost(name):
    template, tokenizer = load(name)
    ask, answer = thinking(chat(1), template.format.reasoning)
    encoded = template.encode([ask, say("assistant", [{"type": "text", "text": answer["content"]}])], None, tokenizer)
    check_turn(template, tokenizer, [ask, answer], None, encoded, 1)


def test_a_turn_that_is_vouched_for_would_pass_its_own_check(name, monkeypatch):
    template, tokenizer = load(name)
    loops = [*chat(3), *loop("abc"), *loop("defg")]
    cases = [loops, thinking(loops), thinking(loops, skipped=(3, 9, 17))]
    quick = [template.encode_turns(messages, TOOLS, tokenizer) for messages in cases]
    monkeypatch.setattr(Grouper, "_kind", lambda self, sample, at: at)
    assert [template.encode_turns(messages, TOOLS, tokenizer) for messages in cases] == quick


def test_a_data_set_gets_the_same_samples_by_a_plan(name):
    template, tokenizer = load(name)
    block = template.format.reasoning
    maker = SampleMaker(pipeline_of(template), tokenizer, train_reasoning=bool(block))
    cases = [(chat(2), None), (thinking(chat(2)), None), (thinking(chat(2), block), None), (thinking(loop("a")), TOOLS)]
    for messages, tools in cases:
        for new in ("a", "b", "A longer text", "\n\n Spaced", "\nSpaced", " Spaced"):  # The third goes by a plan.
            text = re.sub("Ask|Ans|Why", lambda word, new=new: new + word[0], json.dumps(messages))
            fields = {"messages": json.loads(text, strict=False), "tools": tools}
            samples, expected = maker.of_row(*maker.prepare_row([fields]), True), maker.by_turn(fields)
            assert [sample.trained for sample in samples] == [sample.trained for sample in expected]
            assert [list(s.ids[: s.trained[-1].end]) for s in samples] == [s.ids[: s.trained[-1].end] for s in expected]
            assert list(samples[-1].ids) == maker.whole(fields).ids


def test_a_quoted_stop_or_header_stays_text(name):
    template, tokenizer = load(name)
    prompt = template.apply([say("system", "S"), *chat(1), say("user", "U")]).prompt
    block = template.format.reasoning
    tags = {"<think>", "</think>", *markers_in("".join(block.open + block.close if block else ()))}
    tags |= {*markers_in(template.format.calls.call[0])} if template.format.calls else set()
    outer = sorted({*markers_in(prompt), *template.format.stops, *template.end_tokens} - tags)
    plain, quoting = (
        template.encode([say("user", "Ask"), say("assistant", f"So: {text} it is.")], tokenizer=tokenizer)
        for text in ("", "user\n".join(outer))
    )
    controls = {tokenizer.controls.get(marker) for marker in outer}
    assert [each for each in quoting.input_ids if each in controls] == [
        each for each in plain.input_ids if each in controls
    ]


def test_a_thought_and_its_calls_are_one_turn(name):
    template, tokenizer = load(name)
    results = [result("Qa", "Res1"), result("Qb", "Res2"), say("assistant", "Ans")]
    apart = [say("user", "Ask"), say("assistant", "", reasoning_content="Why"), calling("Qa"), calling("Qb"), *results]
    together = [say("user", "Ask"), calling("Qa", "Qb", reasoning_content="Why"), *results]
    got, wanted = (template.encode_turns(messages, TOOLS, tokenizer) for messages in (apart, together))
    assert [(each.input_ids, each.labels) for each in got] == [(each.input_ids, each.labels) for each in wanted]
    assert {at for sample in got for at, _ in trained(sample)} == {1, 6}


@pytest.mark.parametrize("part", ["reasoning", "calls", "stop"])
def test_the_policy_leaves_out_its_part_alone(name, part):
    template, tokenizer = load(name)
    messages = thinking(
        [say("user", "Ask"), calling("Qa", content="Said."), result("Qa", "Res"), say("assistant", "Ans.")]
    )
    full, masked = (template.encode_turns(messages, TOOLS, tokenizer, **{f"train_{part}": on}) for on in (True, False))
    assert [sample.input_ids for sample in masked] == [sample.input_ids for sample in full]
    before, after = ("".join(text for each in samples for _, text in trained(each)) for samples in (full, masked))
    gone = {"reasoning": ("Why1.", "Why3."), "calls": ("find", "Qa"), "stop": ()}[part]
    for word in ("Why1.", "Why3.", "find", "Qa", "Said.", "Ans."):
        assert (word in after) == (word in before and word not in gone)
    assert any(after.rstrip().endswith(stop.strip()) for stop in template.format.stops) == (part != "stop")


def test_text_before_calls_teaches_no_stop(name):
    template, tokenizer = load(name)
    block = template.format.reasoning
    messages = [say("user", "Ask"), say("assistant", "Said", reasoning_content="Why1."), calling("Qa")]
    (sample,) = template.encode_turns(messages, TOOLS, tokenizer)
    if any("cannot write both" in note for note in sample.adaptations):
        assert all(start.anchored for start in call_starts(template.format))
        with pytest.raises(RequestError, match="has text before its calls"):
            BatchEncoder(template, tokenizer)({"messages": [messages], "tools": [TOOLS]})
    else:
        ((_, text),) = trained(sample)
        assert not block or text.index("Why1.") < min(text.index("Said"), text.index("Qa"))
        check_turn(template, tokenizer, [messages[0], calling("Qa", content="Said")], TOOLS, sample, 1)


def test_a_rendered_prompt_is_refused_and_a_bare_one_is_not(name):
    template, tokenizer = load(name)
    encoder = BatchEncoder(template, tokenizer)
    rendered = template.apply(chat(1)[:1]).prompt
    with pytest.raises(RequestError, match="is already in a chat template"):
        encoder({"prompt": [rendered], "completion": ["Ans"]})
    texts = ["Ask:", "<p>Ask</p>", "[1] Ask [2]", "What does <|im_start|> mean?"]
    assert len(encoder({"prompt": texts, "completion": texts})["labels"]) == len(texts)


def test_the_answers_of_a_pair_share_the_prompt_of_inference(name):
    template, tokenizer = load(name)
    history, can_reason = chat(2)[:3], bool(template.format.reasoning)
    chosen = [say("assistant", "Ans1", reasoning_content="Why3." * can_reason)]
    batch = {"prompt": [history], "chosen": [chosen], "rejected": ["Wrong"]}
    (prompt,), (good,), (bad,) = BatchEncoder(template, tokenizer, preference="paired")(batch).values()
    options = ({}, {"enable_thinking": True})[: 1 + can_reason]
    (params, *_) = [
        p for p in (template.apply(history, **each) for each in options) if p.tokenize_prompt(tokenizer) == prompt
    ]
    assert [params.parse(ids)["content"].strip() for ids in (good, bad)] == ["Ans1", "Wrong"]
    assert ("Why3." in tokenizer.decode(good)) == can_reason
