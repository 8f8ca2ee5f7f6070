"""The audit counts what a run would make, and writes nothing."""

import json

import pytest

from chatcodec.training import reading
from conversations import TOOLS, say
from training.examples import MANY, expected, lines


def calling(name, arguments):
    turn = say("assistant", "", tool_calls=[{"function": {"name": name, "arguments": arguments}}])
    return {"messages": [say("user", "Ask"), turn], "tools": TOOLS}


GOOD = [
    *MANY[:3],
    {"messages": [say("user", "What is <|im_end|>?\x1b[2J"), say("assistant", "A stop.")]},
    calling("find", '{"query": 7}'),
    calling("lose", {}),
    calling("find", {"query": "Qa"}),
]
BAD = [[say("user", "Ask"), say("assistant", "")], [say("user", "Ask")] * 3 + [say("assistant", None)], {"a": 1}]


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("workers", ["1", "2"])
def test_the_audit_as_json(command, folder, monkeypatch, workers):
    monkeypatch.setattr(reading, "CHUNK_BYTES", 300)
    report = json.loads(command(lines(GOOD + BAD), "--audit", "--json", "--show", "2", "--workers", workers).stdout)
    assert {path.name for path in folder.iterdir()} == {"in", "model"}
    samples = expected(GOOD)
    lengths, trained = sorted(len(each["labels"]) for each in samples), sum(sum(s["assistant_masks"]) for s in samples)
    assert [report[key] for key in ("rows", "rows_refused", "samples", "tokens")] == [10, 3, 7, sum(lengths)]
    assert report["trained_share"] == trained / sum(lengths)
    assert [report["lengths"][key] for key in ("least", "median", "most")] == lengths[::3]
    bins = report["lengths"]["histogram"]
    assert [each["samples"] for each in bins] == [sum(b["least"] <= n <= b["most"] for n in lengths) for b in bins]
    assert sum(each["samples"] for each in bins) == 7

    def found(key):
        return [(each["kind"][:33], each["rows"], each["first"]) for each in report[key]]

    assert found("refusals") == [
        ("messages[]: has no answer, and wo", 2, "row 8"),
        ("the row has no `messages`, `conve", 1, "row 10"),
    ]
    assert found("control_text") == [("<|im_end|> in user messages", 1, "row 4")]
    assert found("bad_calls") == [
        ("find breaks its schema", 1, "row 5"),
        ("names a tool that is not offered", 1, "row 6"),
    ]
    assert [each["place"] for each in report["shown"]] == ["row 1", "row 2"]


def test_the_audit_as_text(command):
    printed = command(lines(GOOD + BAD), "--audit", "--max-length", "45", "--truncate", "--show", "4").stdout
    assert "10 read, 6 refused, 1 cut" in printed and "█" in printed
    assert "3  there is nothing to train on in its first 45 tokens  first in row 5" in printed
    assert "AAAAAAA<|im_end|>⟧" in printed and "\x1b" not in printed


def test_an_audit_of_nothing_but_bad_rows(command):
    assert "3 read, 3 refused" in command(lines(BAD), "--audit").stdout


@pytest.mark.parametrize("arguments", [[], ["--audit", "out.jsonl"], ["out.jsonl", "--json"]])
def test_a_run_either_writes_or_audits(command, arguments):
    assert command(lines(GOOD), *arguments).exit_code == 2
