"""Each style of row means what its makers meant, or is refused by name."""

import json

import pytest

from chatcodec import RequestError
from chatcodec.training import BatchEncoder
from conversations import say
from training.examples import TEMPLATE, expected, lines, table, texts

ASK, GOOD, BAD = say("user", "Ask"), say("assistant", "Good"), say("assistant", "Bad")
EARLIER = [say("user", "Hi"), say("assistant", "Hello")]


@pytest.mark.parametrize(
    ("row", "options", "messages"),
    [
        ({"prompt": "Ask", "response": "Good"}, [], [ASK, GOOD]),
        ({"Question ": "Ask", "ANSWER": 4, "label": "maths"}, [], [ASK, say("assistant", "4")]),
        ({"input": "Ask", "output": "Good", "weight": 1}, [], [ASK, GOOD]),
        ({"instruction": "Ask", "input": "", "output": "Good", "prompt": "### Ask Good"}, [], [ASK, GOOD]),
        ({"instruction": "Ask", "context": "It", "response": "Good"}, [], [say("user", "Ask\n\nIt"), GOOD]),
        ({"instruction": "Ask", "output": "Good", "history": [["Hi", "Hello"]]}, [], [*EARLIER, ASK, GOOD]),
        ({"messages": [ASK, GOOD], "systemPrompt": "Rules"}, [], [say("system", "Rules"), ASK, GOOD]),
        ({"messages": [ASK, GOOD], "prompt": "Ask", "answer": "42", "reasoning": "on"}, [], [ASK, GOOD]),
        ({"messages": [ASK], "response": "Good"}, [], [ASK, GOOD]),
        ({"prompt": json.dumps([ASK]), "completion": json.dumps([GOOD])}, [], [ASK, GOOD]),
        ({"prompt": "Ask", "completion": json.dumps([GOOD])}, [], [ASK, say("assistant", json.dumps([GOOD]))]),
        ({"prompt": "Ask", "response": "Good", "thinking": "Why"}, [], [ASK, GOOD | {"reasoning_content": "Why"}]),
        ([ASK, say("assistant", "Why", channel="analysis"), GOOD], [], [ASK, GOOD | {"reasoning_content": "Why"}]),
        ([ASK, GOOD | {"reasoning_details": [{"text": "Why"}]}], [], [ASK, GOOD | {"reasoning_content": "Why"}]),
        ({"prompt": json.dumps([ASK], indent=1), "completion": "Good"}, [], [ASK, GOOD]),
        (
            {"prompt": '[{"id": 1, "role": "user"}]', "response": "Good"},
            [],
            [say("user", '[{"id": 1, "role": "user"}]'), GOOD],
        ),
        ([ASK, GOOD | {"thought": "Why"}], [], [ASK, GOOD | {"reasoning_content": "Why"}]),
        ({"q": "Ask", "a": "Good", "answer": "4"}, ["--column", "prompt=q", "--column", "response=a"], [ASK, GOOD]),
        ([say("Ann", "Ask"), say("Bob", "Good")], ["--role", "Ann=user", "--role", "Bob=assistant"], [ASK, GOOD]),
        ({"messages": [ASK, GOOD], "label": 3}, ["--ignore", "label"], [ASK, GOOD]),
        (
            {"prompt": "Ask", "chosen": "Good", "rejected": "Bad"},
            ["--column", "completion=chosen", "--ignore", "rejected"],
            [ASK, GOOD],
        ),
        *(
            ({"prompt": prompt, "completion": answer}, [], [say("user", prompt), say("assistant", answer)])
            for prompt, answer in [("<|im_start|> is what?", "It goes with <|im_end|>"), ("<b>Hi</b>", "a<|im_end|>b")]
        ),
    ],
)
def test_a_row_is_read_as_its_conversation(run, row, options, messages):
    assert run(lines([row]), *options)[0] == expected([{"messages": messages}])


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ({"prompt": "Ask", "completion": "Bad", "label": False}, "label: says whether"),
        ({"messages": [ASK, BAD], "kto_tag": "FALSE"}, "kto_tag: says whether"),
        ({"messages": [*EARLIER, ASK], "chosen": GOOD, "rejected": BAD}, "chosen: makes this a preference pair"),
        ({"messages": [ASK, GOOD], "rejected_response": "Bad"}, "rejected_response: makes this a preference pair"),
        ({"messages": [ASK, BAD], "weight": 0}, "weight: holds a weight"),
        ({"messages": [ASK, GOOD], "loss_mask": [0, 1]}, "loss_mask: holds a weight"),
        ({"messages": [ASK, GOOD], "images": ["a.png"]}, "cannot show a part of type 'image'"),
        ({"question": "Ask", "context": "It", "answer": "Good"}, "context: to put its text after the prompt"),
        ({"question": "Ask", "response": "Good", "answer": "4"}, "`response` and `answer` differ"),
        ({"messages": [*EARLIER, ASK, GOOD], "reasoning": "Why"}, "reasoning: it is not clear whose"),
        ({"prompt": "Ask", "response": " "}, "response: is empty"),
        ({"prompt": None, "response": "Good"}, "prompt: is empty"),
        ([ASK, say("assistant", None)], "messages[1]: has no answer"),
        ([ASK, say("assistant", "<think>Why</think>\n")], "messages[1]: has no answer"),
        ([ASK, say("assistant", "<think>Cut sho")], "messages[1]: its reasoning is never closed"),
        ([ASK, GOOD, ASK, say("asistant", "Good")], "messages[3].role: 'asistant' is no known speaker"),
        ({"messages": str([ASK, GOOD])}, "messages: is printed as Python"),
        ({"prompt": "<|im_start|>user\nAsk<|im_end|>\n", "completion": "Good"}, "the prompt: is already in a chat"),
        ({"prompt": "Ask\n<|im_start|>assistant\n", "completion": "Good"}, "the prompt: is already in a chat"),
        ([say("user", "[INST] Ask [/INST]"), GOOD], "messages[0]: is already in a chat"),
        ([ASK, say("assistant", "Good.<|im_end|>\n")], "messages[1]: already ends with the template's stop"),
        (
            [ASK, say("assistant", "<|im_start|>assistant\nGood")],
            "messages[1]: already starts with the template's header",
        ),
        (
            [ASK, GOOD, say("tool", "<tool_response>\n7\n</tool_response>"), GOOD],
            "messages[2]: is a tool's result that is",
        ),
        ({"messages": [*EARLIER, ASK], "response_a": "Good", "response_b": "Bad"}, "response_a: may be the answer"),
        ({"text": "<|im_start|>user\nAsk"}, "Text that is already in a template"),
        (
            {"messages": [ASK, GOOD | {"reasoning_content": "Why"}], "enable_thinking": "false"},
            "messages[1]: its reasoning would be lost",
        ),
    ],
)
def test_a_row_that_cannot_be_honoured_is_refused_by_name(run, row, cause):
    with pytest.raises(RequestError, match="row 1: ") as caught:
        run(lines([row]))
    assert cause in str(caught.value)


def test_each_refusal_has_a_way_round(run):
    assert run(lines([{"messages": [ASK, GOOD], "weight": 0.5}]), "--keep", "weight")[0][0]["weight"] == 0.5
    marked = {"prompt": "[INST] Ask [/INST]", "completion": "Good"}
    assert texts(run(lines([marked]), "--allow-markup")[0]) == ["Good<|im_end|>"]
    muted = {"messages": [ASK, GOOD | {"reasoning_content": "Why"}], "enable_thinking": False}
    assert texts(run(lines([muted]), "--no-train-reasoning")[0]) == ["Good<|im_end|>"]


def test_the_mask_policy_and_one_sample_a_row(run, forgetful):
    data = lines([[*EARLIER, ASK, GOOD], [ASK, BAD | {"reasoning_content": "Why"}, ASK, GOOD]])
    assert texts(run(data, "--train-turns", "last", "--no-train-stop")[0]) == ["Good", "Good"]
    assert len(run(data, *forgetful)[0]) == 3
    written, printed = run(data, *forgetful, "--no-per-turn")
    assert len(written) == 2 and "in 1 of the rows, reasoning was left out" in printed


def tool(name, required=(), **properties):
    parameters = {"type": "object", "properties": properties, "required": list(required)}
    return {"type": "function", "function": {"name": name, "parameters": parameters}}


def row_calling(offered, arguments):
    call = {"type": "function", "function": {"name": offered["function"]["name"], "arguments": arguments}}
    return {"messages": [ASK, say("assistant", "", tool_calls=[call])], "tools": json.dumps([offered])}


@pytest.mark.parametrize("form", [table, lambda rows: lines(table(rows).to_pylist())], ids=["Parquet", "exported"])
def test_the_schema_tells_padding_from_a_null_that_is_meant(run, form):
    text, place = (
        {"type": "string"},
        {"type": "object", "properties": {"floor": {"type": "integer"}, "zip": {"type": "string"}}},
    )
    find = tool("find", city=text, place=place)
    store = tool("store", ["value"], value={"anyOf": [text, {"type": "null"}]}, size={"type": "number"}, place={})
    calls = [
        (find, {"city": "Oslo"}),
        (find, {"place": {"floor": 2}}),
        (find, {"place": {"zip": "01"}}),
        (store, {"place": {"floor": 1.5, "zip": "x"}, "size": 2.0, "value": None}),
    ]
    written, _ = run(form([row_calling(*call) for call in calls]))
    arguments = [json.loads(text.split("\n")[-2])["arguments"] for text in texts(written)]
    assert json.dumps(arguments, sort_keys=True) == json.dumps([given for _, given in calls], sort_keys=True)


def test_a_null_on_which_the_schema_is_silent_stays_in_plain_json(run):
    free = row_calling(tool("store", data={"type": "object"}, note={}), {"data": {"a": None}, "note": None})
    as_text = row_calling(tool("find", city={"type": "string"}), '{"city": null}')
    assert [text.count("null") for text in texts(run(lines([free, as_text]))[0])] == [2, 1]


def test_json_text_in_parquet_was_never_padded(run):
    row = row_calling(tool("store", data={"type": "object", "default": None}), {"data": {"a": None}})
    assert run(table([row | {"messages": json.dumps(row["messages"])}]))[0] == run(lines([row]))[0]
    assert TEMPLATE.tokenizer.decode(run(lines([row]))[0][0]["input_ids"]).count("null") == 2


@pytest.mark.parametrize("out", ["out.jsonl", "out.parquet"])
def test_preference_pairs_share_their_prompt(run, out):
    history = [*EARLIER, ASK]
    rows = [
        {"prompt": history, "chosen": [GOOD], "rejected": [BAD]},
        {"prompt": "Hi", "chosen": [*history, GOOD], "rejected": [*history, BAD], "messages": [*history, GOOD]},
        {"conversations": history, "chosen": {"from": "gpt", "value": "Good"}, "rejected": "Bad"},
        {"messages": [*history, GOOD], "rejected_response": "Bad"},
        {"messages": [*history, GOOD], "chosen": "Good", "rejected": "Bad"},
        {"input": {"messages": history}, "preferred_output": [GOOD], "non_preferred_output": [BAD]},
        {"instruction": "Ask", "history": [["Hi", "Hello"]], "chosen": "Good", "rejected": "Bad"},
    ]
    prompt = TEMPLATE.apply(history).tokenize_prompt()
    good, bad = (TEMPLATE.encode_turns([*history, answer])[-1].input_ids[len(prompt) :] for answer in (GOOD, BAD))
    assert TEMPLATE.tokenizer.decode(good).endswith("Good<|im_end|>")
    pair = {"prompt_ids": prompt, "chosen_ids": good, "rejected_ids": bad}
    assert run(lines(rows), "--preference", "paired", out=out)[0] == [pair] * len(rows)
    assert BatchEncoder(TEMPLATE, preference="paired")(table(rows[:1])).to_pylist() == [pair]

    rows = [{"prompt": history, "completion": [GOOD], "label": True}, {"messages": [*history, BAD], "label": "0"}]
    assert run(lines(rows), "--preference", "unpaired", out=out)[0] == [
        {"prompt_ids": prompt, "completion_ids": good, "label": True},
        {"prompt_ids": prompt, "completion_ids": bad, "label": False},
    ]


@pytest.mark.parametrize(
    ("row", "kind", "cause"),
    [
        ({"messages": [ASK, GOOD]}, "paired", "has no `rejected`"),
        ({"messages": [ASK, GOOD]}, "unpaired", "label: must be true or false"),
        ({"chosen": "Good", "rejected": "Bad"}, "paired", "has no `messages`"),
        ({"chosen": [*EARLIER, ASK, GOOD], "rejected": [ASK, BAD]}, "paired", "must be one assistant turn"),
        ({"prompt": "Ask", "chosen": [GOOD, GOOD], "rejected": "Bad"}, "paired", "must be one turn"),
    ],
)
def test_a_bad_preference_row_is_refused(run, row, kind, cause):
    with pytest.raises(RequestError, match=cause):
        run(lines([row]), "--preference", kind)
