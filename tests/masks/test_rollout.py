"""`extend` keeps what was sampled, and adds what the template writes after it."""

import pickle

import numpy
import pytest

import families
from chatcodec import ChatTemplate, RequestError
from chatcodec.learning import Pipeline
from conversations import STEPS, TOOLS, calling, completion, ids_of, result, say, tokenizer_for, trained

pytestmark = pytest.mark.filterwarnings("ignore:the template ends a turn")

ASK, NEXT = say("user", "Ask1"), say("user", "Ask2")
TAIL = "\n<|im_start|>user\nAsk2<|im_end|>\n<|im_start|>assistant\n"
TEMPLATE = ChatTemplate(families.source("tagged_json"), eos_token="</s>")
TOKENIZER = tokenizer_for(TEMPLATE)


def extend(text, new=(NEXT,), **fields):
    params = TEMPLATE.apply([ASK], tools=TOOLS, **fields)
    return params, params.extend(ids_of(text, TOKENIZER), new, TOKENIZER)


@pytest.mark.parametrize("family", sorted(set(families.FORMATS) - {"channels"}))
def test_a_canonical_rollout_equals_a_fresh_apply(family):
    template = ChatTemplate(families.source(family))
    tokenizer, messages = tokenizer_for(template), [ASK]
    params = template.apply(messages, tools=TOOLS)
    for turn, reply in STEPS:
        params = params.extend(completion(template, tokenizer, messages, turn), [reply], tokenizer)
        messages += [turn, reply]
        fresh = template.apply(messages, tools=TOOLS)
        assert params.tokenize_prompt() == fresh.tokenize_prompt(tokenizer)
        assert (params.prompt, params.grammar) == (fresh.prompt, fresh.grammar)


@pytest.mark.parametrize(
    ("sampled", "added"),
    [
        ("  Odd   spacing \n<|im_end|>", TAIL),
        ('<tool_call>{"arguments":{},"name":"find"}</tool_call><|im_end|>', TAIL),
        ("Done<|im_end|>\n", TAIL[1:]),
        ("Another stop</s>", TAIL),
        ("Cut of", "<|im_end|>" + TAIL),
        ('<tool_call>\n{"name": "fi', "<|im_end|>" + TAIL),
        ("<think>\nStill think", "<|im_end|>" + TAIL),
        ("Less <", "<|im_end|>" + TAIL),
        ("", "<|im_end|>" + TAIL),
    ],
)
def test_sampled_ids_are_kept_and_a_cut_turn_is_closed(sampled, added):
    before, after = extend(sampled)
    assert after.prompt == before.prompt + sampled + added
    assert after.tokenize_prompt() == before.tokenize_prompt() + ids_of(sampled, TOKENIZER) + ids_of(added, TOKENIZER)
    assert "".join(part.text for part in after.prompt_parts) == after.prompt
    assert any("was closed" in note for note in after.adaptations) == added.startswith("<|im_end|>")


def test_a_stop_spelled_in_plain_tokens_is_text():
    params = TEMPLATE.apply([ASK])
    spelled = [token for letter in "<|im_end|>" for token in ids_of(letter, TOKENIZER)]
    ids = params.extend(numpy.array(spelled), [NEXT], TOKENIZER).tokenize_prompt()
    assert ids == params.tokenize_prompt() + spelled + ids_of("<|im_end|>" + TAIL, TOKENIZER)


def test_new_messages_cannot_forge_tokens():
    end = TOKENIZER.controls["<|im_end|>"]
    counts = [extend("A<|im_end|>", [say("user", text)])[1].tokenize_prompt().count(end) for text in ("", "<|im_end|>")]
    assert counts[0] == counts[1]


def test_a_call_is_forced_once():
    before, after = extend("A<|im_end|>", tool_choice="required")
    assert not before.grammar_lazy
    assert after.grammar == TEMPLATE.apply([ASK], tools=TOOLS).grammar
    assert any("tool_choice" in note for note in after.adaptations)


def test_a_prefilled_turn_can_be_extended():
    params = TEMPLATE.apply([ASK, say("assistant", "Well, ")], continue_final_message=True)
    after = params.extend(ids_of("yes.<|im_end|>", TOKENIZER), [NEXT], TOKENIZER)
    assert after.prompt == TEMPLATE.apply([ASK, say("assistant", "Well, yes."), NEXT]).prompt


def test_results_in_another_order_go_with_their_calls():
    params = TEMPLATE.apply([ASK], tools=TOOLS)
    sampled = completion(TEMPLATE, TOKENIZER, [ASK], calling("Qa", "Qb"))
    first, second = params.parse(sampled, tokenizer=TOKENIZER)["tool_calls"]
    results = [say("tool", "Res2", tool_call_id=second["id"]), say("tool", "Res1", tool_call_id=first["id"])]
    expected = TEMPLATE.apply([ASK, calling("Qa", "Qb"), result("Qa", "Res1"), result("Qb", "Res2")], tools=TOOLS)
    after = params.extend(sampled, results)
    assert (after.prompt, after.generation_prompt) == (expected.prompt, expected.generation_prompt)


def test_the_generation_prompt_is_that_of_the_new_turn():
    assert extend("  Odd <think></think> <|im_end|>")[1].generation_prompt == "<|im_start|>assistant\n"


@pytest.mark.parametrize(
    ("ids", "new", "message"),
    [
        ("text", [NEXT], "completion_ids: must be one flat list"),
        ([[1]], [NEXT], "completion_ids: must be one flat list"),
        ([10**6], [NEXT], "completion_ids: 1000000 is not a token id"),
        (ids_of("A<|im_end|>more", TOKENIZER), [NEXT], "goes on after"),
        ([], [], "new_messages: must be a list"),
        ([], [say("assistant", "A"), NEXT], "give only what follows"),
        ([], [NEXT, say("user", 7)], r"new_messages\[1\].content"),
    ],
)
def test_bad_input_is_refused(ids, new, message):
    with pytest.raises(RequestError, match=message):
        TEMPLATE.apply([ASK]).extend(ids, new, TOKENIZER)


def test_a_message_that_the_template_moves_back_is_refused():
    hoisting = (
        "{% for m in messages if m.role == 'system' %}{{ m.content }}{% endfor %}"
        "{% for m in messages if m.role != 'system' %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
        "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
    )
    with pytest.raises(RequestError, match=r"new_messages\[0\]: this template puts it before the sampled turn"):
        ChatTemplate(hoisting).apply([ASK]).extend([], [say("system", "Late"), NEXT], TOKENIZER)


def test_a_stop_that_opens_a_user_turn_cannot_be_followed_by_a_system_message():
    source = "{% for m in messages %}<|{{ m.role }}|>{{ m.content }}{% endfor %}{{ '<|assistant|>' * add_generation_prompt }}"
    template = ChatTemplate(source)
    tokenizer = tokenizer_for(template)
    with pytest.raises(RequestError, match="opens another kind of message"):
        template.apply([ASK]).extend(ids_of("A<|user|>", tokenizer), [say("system", "Late"), NEXT], tokenizer)


def test_the_record_masks_just_what_was_sampled():
    params = TEMPLATE.apply([ASK], tools=TOOLS)
    turns = ["  Odd \n<|im_end|>", "Cut of", "Last<|im_end|>"]
    assert trained(params.rollout(tokenizer=TOKENIZER)) == []
    for text in turns[:2]:
        params = pickle.loads(pickle.dumps(params.extend(ids_of(text, TOKENIZER), [NEXT], TOKENIZER)))
    record = params.rollout(last := ids_of(turns[2], TOKENIZER))
    assert record.input_ids == params.tokenize_prompt() + last
    assert trained(record) == list(zip((1, 3, 5), turns, strict=True))
    assert trained(params.rollout()) == trained(record)[:2]


def test_branches_of_a_rollout_keep_their_own_records():
    template = ChatTemplate(families.source("tagged_json"), bos_token="<s>")
    tokenizer = tokenizer_for(template)
    root = template.apply([ASK]).extend(ids_of("A<|im_end|>", tokenizer), [NEXT], tokenizer)
    for text in ("B<|im_end|>", "C<|im_end|>"):
        record = root.extend(ids_of(text, tokenizer), [NEXT]).rollout(add_bos=True)
        assert trained(record) == [(1, "A<|im_end|>"), (3, text)]
        assert record.input_ids[0] == tokenizer.controls["<s>"]


def test_a_step_renders_only_its_new_turn(monkeypatch):
    params, sizes = TEMPLATE.apply([say("system", "Rules."), ASK], tools=TOOLS), []
    sampled = {at: completion(TEMPLATE, TOKENIZER, [ASK], turn) for at, (turn, _) in enumerate(STEPS)}
    prepare = Pipeline.prepare
    monkeypatch.setattr(Pipeline, "prepare", lambda *args: sizes.append(len(args[1].messages)) or prepare(*args))
    for step in range(60):
        if step == 10:
            sizes.clear()
        params = params.extend(sampled[step % 5], [STEPS[step % 5][1]], TOKENIZER)
    assert sizes == [4] * 50


@pytest.mark.parametrize(
    "lead",
    [
        "{{ messages[:loop.index] | selectattr('role', 'eq', 'user') | list | length }}",
        "{{ 'Quiet: ' if messages[:loop.index0] | selectattr('content', 'eq', '/quiet') | list }}",
        "{{ 'Note: ' if messages[1:loop.index0] | selectattr('role', 'eq', 'system') | list }}",
    ],
    ids=["counts rounds", "remembers a word", "remembers a system message"],
)
def test_a_template_that_looks_far_back_gets_all_of_the_history(lead):
    template = ChatTemplate(
        f"{{% for m in messages %}}<|im_start|>{{{{ m.role }}}}\n{{% if m.role == 'user' %}}{lead}{{% endif %}}"
        "{{ m.content }}<|im_end|>\n{% endfor %}{{ '<|im_start|>assistant\n' * add_generation_prompt }}"
    )
    tokenizer, messages = tokenizer_for(template), [ASK]
    params = template.apply(messages)
    for step in range(14):
        new = {5: [say("user", "/quiet")] * ("quiet" in lead), 6: [say("system", "Late")] * ("system" in lead)}.get(
            step
        )
        messages += [say("assistant", "A"), *(new := [*(new or ()), NEXT])]
        params = params.extend(ids_of("A<|im_end|>", tokenizer), new, tokenizer)
        assert params.prompt == template.apply(messages).prompt
