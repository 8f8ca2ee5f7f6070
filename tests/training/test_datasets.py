"""The `dataset` command and `BatchEncoder` give what `encode` gives, whatever the file or the scheduler."""

import json
import os
import pickle
import random
import signal
import subprocess
import sys
import time
from pathlib import Path

import pyarrow
import pyarrow.parquet
import pytest

import vocabularies
from chatcodec import ChatError, RequestError
from chatcodec.masks import SampleMaker
from chatcodec.template import pipeline_of
from chatcodec.tokens import as_tokenizer
from chatcodec.training import BatchEncoder, reading
from conversations import say
from training.examples import ASKING, CLOCK, MANY, ROWS, TEMPLATE, expected, lines, table, texts


@pytest.mark.parametrize("out", ["out.jsonl", "out.parquet"])
@pytest.mark.parametrize(
    "data",
    [
        lines(ROWS),
        b"\xef\xbb\xbf" + lines(ROWS).replace(b"\n", b"\r\n \r\n").rstrip(),
        lines([row | {"tools": json.dumps(row.get("tools"))} for row in ROWS]),
        table(ROWS),
        lines(table(ROWS).to_pylist()),
    ],
    ids=["clean", "from Windows", "tools as text", "Parquet", "padded by Arrow"],
)
def test_every_form_of_a_file_gives_the_same_samples(run, data, out):
    written, printed = run(data, out=out)
    assert written == expected(ROWS)
    tokens = sum(len(row["input_ids"]) for row in written)
    assert f"tokens          {tokens:,}\n" in printed and "rows read       3\n" in printed


def test_other_styles_of_row(run):
    call = json.dumps(ASKING["tool_calls"][0]["function"])
    turns = [("human", "Time?"), ("function_call", call), ("observation", "9"), ("gpt", "Nine.")]
    shared = {"system": "Be brief.", "tools": json.dumps([CLOCK])}
    shared["conversations"] = [{"from": speaker, "value": text} for speaker, text in turns]
    messages = [say("system", "Be brief."), say("user", "Time?"), ASKING, say("tool", "9"), say("assistant", "Nine.")]
    capitals = {"messages": [say("Human", "Ask 1"), say("Assistant ", "A")]}
    written, _ = run(lines([shared, {"prompt": "Ask 1", "completion": "A"}, capitals]))
    assert written == expected([{"messages": messages, "tools": [CLOCK]}, MANY[1], MANY[1]])


@pytest.mark.parametrize("speaker", ["from", "role"])
@pytest.mark.parametrize("text", ["value", "content", "text"])
def test_text_is_found_under_each_of_its_keys(run, speaker, text):
    row = {"conversations": [{speaker: "human", text: "Ask 1"}, {speaker: "bot", text: "A"}]}
    assert run(lines([row]))[0] == run(table([row]))[0] == expected([MANY[1]])


def test_what_python_writes_in_other_columns_does_no_harm(run):
    row = MANY[1] | {"score": float("nan"), "tools": float("nan"), "id": "\ud83d"}
    assert run(json.dumps(row).encode())[0] == expected([MANY[1]])


def test_text_stored_as_bytes_is_text(run):
    messages = [message | {"content": message["content"].encode(), "png": b"\x89"} for message in ROWS[0]["messages"]]
    assert run(table([{"messages": messages}]))[0] == expected(ROWS[:1])


def test_a_value_that_arrow_cannot_give_is_one_bad_row(run):
    texts = pyarrow.array([json.dumps(MANY[1]["messages"]).encode(), b"\xff"]).view(pyarrow.string())
    written, printed = run(pyarrow.table({"messages": texts}), "--skip-bad")
    assert written == expected([MANY[1]]) and "skipped row 2: it cannot be read" in printed


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (b'{"messages": [', "is not valid JSON"),
        (b'{"messages": "caf\xe9"}', "is not UTF-8"),
        (b"7", "must be a JSON object"),
        (b'{"text": "a"}', "has no `messages`"),
        (b'{"messages": [{"role": "user", "content": 7}]}', "messages[0].content"),
        (b'{"messages": [{"role": "user", "content": "a"}]}', "no assistant turn"),
        (b'[{"role": "user", "content": "a"}, {"role": "assistant", "weight": 0}]', "left out of the loss"),
        (b'[{"role": "user", "content": "a"}, {"role": "assistant", "reply": "b"}]', "its text is in 'reply'"),
        (b'[{"from": "Ann", "value": "a"}, {"from": "gpt", "value": "b"}]', "'Ann' is no known speaker"),
        (b'[{"role": "user", "content": "\\ud83d"}]', "lone surrogate"),
        (json.dumps(ROWS).encode(), "is a list of rows"),
        pytest.param(b"[" * 200_000, "nests too deeply", id="deep"),
    ],
)
def test_a_bad_row_is_named_and_leaves_no_output(run, folder, line, cause):
    data = lines(ROWS) + b"\n" + line + b"\n" + lines(ROWS)
    with pytest.raises(ChatError, match="row 5: ") as caught:
        run(data)
    assert cause in str(caught.value)
    assert sorted(path.name for path in folder.iterdir()) == ["in", "model"]
    written, printed = run(data, "--skip-bad")
    assert written == expected(ROWS) * 2
    assert "skipped row 5: " in printed and "rows refused    1\n" in printed


def test_the_length_limit(run):
    rows = [MANY[1], MANY[6]]
    short, long = expected(rows)
    limit = ["--max-length", str(len(short["input_ids"]))]
    with pytest.raises(RequestError, match=f"row 2: it has {len(long['input_ids'])} tokens"):
        run(lines(rows), *limit)
    assert run(lines(rows), *limit, "--skip-bad")[0] == [short]
    cut = {name: values[: len(short["input_ids"])] for name, values in long.items()}
    assert run(lines(rows), *limit, "--truncate")[0] == [short, cut]


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("data", [lines(MANY), table(MANY)], ids=["JSON Lines", "Parquet"])
def test_workers_keep_the_order(run, monkeypatch, data):
    monkeypatch.setattr(reading, "CHUNK_BYTES", 500)
    assert run(data, "--workers", "2", out="out.parquet")[0] == expected(MANY)


def test_a_failed_run_exits_with_an_error_and_keeps_the_old_output(folder):
    (folder / "in.jsonl").write_bytes(lines(ROWS) + b"{\n")
    (folder / "out.jsonl").write_text("old")
    command = [sys.executable, "-m", "chatcodec", "dataset", "model", "in.jsonl", "out.jsonl"]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
    assert done.returncode == 1 and "row 4" in done.stderr
    assert (folder / "out.jsonl").read_text() == "old"


@pytest.mark.skipif(sys.platform == "win32", reason="It has no such signals.")
@pytest.mark.parametrize("name", ["SIGTERM", "SIGHUP", "SIGKILL"])
def test_a_signal_leaves_no_worker_behind(folder, name):
    command = [sys.executable, "-m", "chatcodec", "dataset", "model", "/dev/stdin", "out.jsonl", "--workers", "2"]
    usual = {"preexec_fn": lambda: signal.signal(signal.SIGHUP, signal.SIG_DFL)}
    with subprocess.Popen(command, cwd=folder, stdin=subprocess.PIPE, stdout=subprocess.PIPE, **usual) as process:
        process.stdin.write(lines(ROWS))
        process.stdin.flush()
        while process.poll() is None and not any(folder.glob(".out*")):
            time.sleep(0.02)
        process.send_signal(signal.Signals[name])
        process.wait(20)
        process.communicate(timeout=20)  # The workers hold its output open for as long as they live.
    assert any(folder.glob("*out*")) == (name == "SIGKILL")


@pytest.mark.parametrize("kind", vocabularies.KINDS)
def test_plans_agree_with_the_general_path(kind):
    rng = random.Random(0)
    settings = pipeline_of(TEMPLATE), as_tokenizer(vocabularies.build(kind))
    maker, planned = SampleMaker(*settings, add_bos=True), 0
    for _ in range(120):
        texts = [
            vocabularies.untidy_text(rng) + rng.choice(["x", "x", "x", "\1", "<tool_call>", "<"]) for _ in range(4)
        ]
        fields = {"messages": [say(role, text) for role, text in zip(["user", "assistant"] * 2, texts, strict=True)]}
        quick, general = (
            each.of_row(*each.prepare_row([fields]), True) for each in (maker, SampleMaker(*settings, add_bos=True))
        )
        assert [(list(each.ids), each.trained) for each in quick] == [(each.ids, each.trained) for each in general]
        planned += type(quick[0].ids) is not list
    assert planned or kind != "byte-level"


def test_the_batch_function_pickles_and_names_a_bad_row():
    encoder = BatchEncoder(TEMPLATE)
    before = pickle.dumps(encoder)
    assert encoder(table(ROWS)).to_pylist() == expected(ROWS)
    assert pickle.loads(before)(table(ROWS).to_batches()[0]).to_pylist() == expected(ROWS)
    assert encoder(table(ROWS).slice(0, 0)).schema == encoder(table(ROWS)).schema
    with pytest.raises(RequestError, match="row 1 of the batch"):
        encoder(table([ROWS[0], {"messages": []}]))
    with pytest.raises(RequestError, match="batched=True"):
        encoder(ROWS[1])


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize(("format", "workers"), [("arrow", 2), (None, None)])
def test_under_datasets(run, folder, format, workers):
    datasets = pytest.importorskip("datasets")
    run(lines(ROWS * 4), out="out.parquet")
    cache = {"cache_dir": str(folder / "cache")}
    rows = datasets.Dataset.from_json(str(folder / "in"), **cache).with_format(format)
    mapped = rows.map(BatchEncoder(TEMPLATE), batched=True, num_proc=workers, remove_columns=rows.column_names)
    loaded = datasets.Dataset.from_parquet(str(folder / "out.parquet"), **cache)
    assert mapped.to_list() == loaded.remove_columns("row").to_list() == expected(ROWS * 4)


def test_on_a_dask_cluster():
    distributed = pytest.importorskip("distributed")
    cluster = distributed.LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard_address": "127.0.0.1:0", "dashboard": False},
    )
    with cluster, distributed.Client(cluster) as client:
        tables = client.gather(client.map(BatchEncoder(TEMPLATE), table(MANY).to_batches(100)))
    assert pyarrow.concat_tables(tables).to_pylist() == expected(MANY)


@pytest.mark.skipif(sys.platform != "linux", reason="It finds the workers in /proc.")
def test_a_killed_worker_ends_the_command_and_leaves_no_output(folder):
    command = [sys.executable, "-m", "chatcodec", "dataset", "model", "/dev/stdin", "out.jsonl", "--workers", "2"]
    with subprocess.Popen(command, cwd=folder, stdin=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        while process.poll() is None and not any(folder.glob(".out*")):
            time.sleep(0.02)
        workers = Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text().split()
        os.kill(int(workers[0]), signal.SIGKILL)
        printed = process.communicate(lines(MANY), timeout=60)[1]
    assert process.returncode == 1 and printed.startswith(b"chatcodec: a worker was killed")
    assert not any(folder.glob("*out*"))


@pytest.mark.parametrize("out", ["out.jsonl", "out.parquet"])
@pytest.mark.parametrize("form", [lines, table])
def test_each_sample_names_its_row_and_keeps_its_columns(run, monkeypatch, forgetful, form, out):
    monkeypatch.setattr(reading, "CHUNK_BYTES", 300)
    thoughts = [say("user", "Ask"), say("assistant", "Ans", reasoning_content="Why")] * 2
    rows = [MANY[1] | {"score": None, "id": "a"}] * 9 + [{"messages": thoughts, "score": 1, "id": "b"}]
    rows += [MANY[1] | {"score": 1, "id": "c"}] * 9 + [MANY[1] | {"score": 0.5, "id": "d"}]
    written, _ = run(form(rows), *forgetful, "--keep", "score", "--keep", "id", out=out, origins=True)
    numbers = [*range(1, 11), *range(10, 21)]
    assert [(row["row"], row["score"], row["id"]) for row in written] == [
        (number, rows[number - 1]["score"], rows[number - 1]["id"]) for number in numbers
    ]
    assert all("Why" in text for text in texts(written[9:11]))
    with pytest.raises(RequestError, match="no row has a column `nope`"):
        run(form(rows), "--keep", "nope")


def test_the_batch_function_keeps_columns():
    encoder, rows = BatchEncoder(TEMPLATE, keep=["id"], skip_bad=True), [{"messages": [], "id": 1}, MANY[1] | {"id": 2}]
    assert encoder(table(rows)).to_pylist() == [expected([MANY[1]])[0] | {"id": 2}]
    assert encoder(table(rows).to_pydict()) == encoder(table(rows)).to_pydict()


def test_a_base_model_is_told_of_its_stop(run, folder):
    config = folder / "model" / "tokenizer_config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | {"eos_token": "<|endoftext|>"}))
    assert (
        "the model's end token is '<|endoftext|>'" in (printed := run(lines([MANY[1]]))[1]) and "--add-eos" in printed
    )
    written, printed = run(lines([MANY[1]]), "--add-eos")
    assert texts(written) == ["A<|im_end|><|endoftext|>"] and "warning" not in printed


def test_a_long_run_logs_its_progress(run, monkeypatch):
    monkeypatch.setattr("chatcodec.cli.dataset._LOG_SECONDS", 0)
    assert "300 rows, 100%\n" in run(lines(MANY))[1]
