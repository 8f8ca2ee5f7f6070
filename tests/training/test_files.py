"""Each form in which people keep a data set gives the same samples, or is refused with the cause.

The Hub's data sets cannot be reached from CI, so the real client is run against a local stand-in for the Hub.
"""

import csv
import hashlib
import io
import json
import os
import subprocess
import sys
import threading
from compression import bz2, gzip, lzma, zstd
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

import pyarrow
import pytest

from chatcodec import ChatError
from chatcodec.training import reading
from conversations import say
from training.examples import MANY, ROWS, expected, lines, table

PAIRS = [(f'Ask, "{number}";\n\té', f"00{number}") for number in range(40)]
CHATS = [{"messages": [say("user", ask), say("assistant", answer)]} for ask, answer in PAIRS]


def sheet(delimiter=",", before="", after=""):
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter).writerows([("Prompt", "response ", ""), *((*pair, "") for pair in PAIRS)])
    return (before + text.getvalue() + after).encode("utf-8-sig")


def ipc(opener):
    sink = io.BytesIO()
    with opener(sink, table(CHATS).schema) as writer:
        writer.write_table(table(CHATS), 25)
    return sink.getvalue()


def parquet(rows):
    pyarrow.parquet.write_table(table(rows), sink := io.BytesIO())
    return sink.getvalue()


ARRAY = json.dumps(CHATS, indent=2).encode()
FORMS = {
    "in.jsonl.gz": gzip.compress(lines(CHATS)),
    "in.jsonl.zst": zstd.compress(lines(CHATS[:9])) + zstd.compress(lines(CHATS[9:])),
    "in.jsonl.bz2": bz2.compress(lines(CHATS)),
    "in.json.xz": lzma.compress(ARRAY),
    "array.json": ARRAY,
    "one-line.json": json.dumps(CHATS).encode(),
    "windows.json": b"\xef\xbb\xbf\r\n" + ARRAY.replace(b"\n", b"\r\n"),
    "indented.jsonl": "\n".join(json.dumps(row, indent=1) for row in CHATS).encode(),
    "mac.jsonl": lines(CHATS).replace(b"\n", b"\r"),
    "bare.jsonl": lines(row["messages"] for row in CHATS),
    "in.csv": sheet(after=",,\r\n\r\n"),
    "IN.CSV.gz": gzip.compress(sheet(";", before=";;\r\n")),
    "named.csv": sheet("|", before="sep=|\r\n"),
    "typed.csv": sheet().replace(b",response", b", response").replace(b'",00', b'", 00'),
    "in.tsv": sheet("\t").replace(b";\n", b";\r\n"),
    "in.arrow": ipc(pyarrow.ipc.new_stream),
    "in.feather": ipc(pyarrow.ipc.new_file),
}


@pytest.mark.parametrize("size", [300, reading.CHUNK_BYTES])
@pytest.mark.parametrize("name", FORMS)
def test_every_form_gives_the_same_samples(run, monkeypatch, name, size):
    monkeypatch.setattr(reading, "CHUNK_BYTES", size)
    written, _ = run(FORMS[name], name=name, origins=True)
    assert written == [row | {"row": number} for number, row in enumerate(expected(CHATS), 1)]


@pytest.mark.parametrize(
    ("name", "data", "cause"),
    [
        ("in.jsonl", b"\n", "has no rows"),
        ("in.json", b"[]", "has no rows"),
        ("in.parquet", b"PAR1 cut short", "cannot read"),
        ("in.arrow", FORMS["in.arrow"][:-500], "cannot read"),
        ("in.jsonl.gz", FORMS["in.jsonl.gz"][:-20], "cannot read"),
        ("in.jsonl.zst", FORMS["in.jsonl.zst"][:-20], "cannot read"),
        ("in.jsonl", lines(ROWS).decode().encode("utf-16"), "is in UTF-16"),
        ("in.xlsx", b"PK\x03\x04", "is a zip archive or a workbook"),
        ("in.parquet", b"version https://git-lfs.github.com/spec/v1\n", "is a Git LFS pointer"),
        ("in.json", ARRAY[:-1], "is cut short"),
        ("in.json", ARRAY[:-30], "row 40: it is not valid JSON"),
        ("in.json", ARRAY.replace(b"},\n  {", b"}\n  {"), "a comma is missing after row 1"),
        ("in.json", json.dumps({"data": CHATS}).encode(), "only: data"),
        ("in.csv", "prompt,response\né,a".encode("cp1252"), "is not UTF-8"),
        ("in.csv", b'prompt,response\na,b\nc,"d\ne,f\n', "row 2: a quote is not closed"),
        ("in.csv", b"prompt,response\nOne, two,b\n", "row 1: it has 3 cells"),
        ("in.csv", b"prompt,response,prompt\na,b,c\n", "two columns named 'prompt'"),
        ("in.csv", b"My data\nprompt,response\na,b\n", "the first row names 1: My data"),
    ],
    ids=lambda value: value if type(value) is str else "",
)
def test_an_unusable_file_is_named_and_leaves_no_output(run, folder, name, data, cause):
    with pytest.raises(ChatError, match=cause) as caught:
        run(data, name=name)
    assert name in str(caught.value)
    assert {path.name for path in folder.iterdir()} == {name, "model"}


def write(folder, files):
    for name, data in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(data)
    return folder


SPLITS = {
    "README.md": b"# A data set",
    "data/train-00000-of-00002.parquet": parquet(MANY[:2]),
    "data/train-00001-of-00002.parquet": parquet(MANY[2:4]),
    "data/test-00000-of-00001.parquet": parquet(MANY[4:6]),
}
CARD = b"""---
configs:
- config_name: maths
  data_files:
  - {split: train, path: "m/[ab].jsonl"}
  - {split: hard, path: [m/c.*]}
- config_name: code
  data_files: code.jsonl
---
"""
SUBSETS = {"README.md": CARD, "code.jsonl": lines(MANY[3:4])} | {
    f"m/{n}.jsonl": lines([MANY[at]]) for at, n in enumerate("abc")
}


@pytest.mark.parametrize(
    ("files", "options", "rows"),
    [
        (SPLITS, [], MANY[:4]),
        (SPLITS, ["--split", "test"], MANY[4:6]),
        ({f"part-{n}.jsonl": lines([MANY[n]]) for n in range(12)} | {"_SUCCESS": b"", ".a.jsonl": b"?"}, [], MANY[:12]),
        ({"chats.jsonl": lines(MANY[:1]), "chats_eval.jsonl": lines(MANY[1:2])}, [], MANY[:1]),
        ({"a/0.jsonl": lines(MANY[:1]), "b/0.jsonl": lines(MANY[1:2])}, ["--split", "b"], MANY[1:2]),
        (SUBSETS, ["--subset", "maths"], MANY[:2]),
        (SUBSETS, ["--subset", "maths", "--split", "hard"], MANY[2:3]),
        (SUBSETS, ["--subset", "code"], MANY[3:4]),
    ],
)
def test_a_folder_gives_one_split_in_order(run, folder, files, options, rows):
    assert run(write(folder / "set", files), *options)[0] == expected(rows)


@pytest.mark.parametrize(
    ("files", "options", "cause"),
    [
        (SPLITS, ["--split", "dev"], "has no split 'dev'; give --split one of test, train"),
        (SUBSETS, [], "give --subset one of maths, code"),
        ({f"{n}_sft-00000-of-00001.jsonl": b"" for n in ("train", "test")}, [], "one of test_sft, train_sft"),
        ({"train.jsonl": b"", "all.jsonl": b""}, [], "all.jsonl is in no split"),
        ({"a.jsonl": b"", "a.parquet": b""}, [], "files of several forms"),
        ({"train-00001-of-00002.jsonl": b""}, [], "has 1 of the 2 shards of train"),
        ({"notes.md": b""}, [], "holds no JSON"),
        ({"a.jsonl": lines(MANY[:2]), "b.jsonl": lines([MANY[0], {}])}, [], r"b\.jsonl, row 2: "),
    ],
)
def test_a_folder_that_is_unclear_is_refused(run, folder, files, options, cause):
    with pytest.raises(ChatError, match=cause):
        run(write(folder / "set", files), *options)


@pytest.mark.parametrize("out", ["out.jsonl", "out.parquet"])
def test_the_samples_of_a_glob_name_their_files(run, folder, out):
    written, _ = run(write(folder / "set", SPLITS) / "**" / "train-*", origins=True, out=out)
    assert [(row["file"][-22:-17], row["row"]) for row in written] == [
        (f"0000{n}", row) for n in "01" for row in (1, 2)
    ]


def test_what_datasets_saved(run, folder):
    datasets = pytest.importorskip("datasets")
    splits = {name: datasets.Dataset.from_list(rows) for name, rows in (("train", MANY[:5]), ("later", MANY[5:9]))}
    datasets.DatasetDict(splits).save_to_disk(folder / "saved", num_shards={"train": 2, "later": 1})
    datasets.load_from_disk(folder / "saved")["train"].map(lambda row: row)  # It leaves a cache among the shards.
    assert run(folder / "saved")[0] == run(folder / "saved" / "train")[0] == expected(MANY[:5])
    assert run(folder / "saved", "--split", "later")[0] == expected(MANY[5:9])


class Hub(BaseHTTPRequestHandler):
    """Lists and serves the files of the data set `some/chats`."""

    def do_GET(self):
        path, headers = unquote(urlsplit(self.path).path), {"X-Repo-Commit": "a" * 40}
        name = path.partition("/resolve/")[2].partition("/")[2]
        if path.startswith("/api/datasets/some/chats/tree/"):
            listed = [
                {"type": "file", "path": name, "size": len(data), "oid": "b" * 40} for name, data in SPLITS.items()
            ]
            status, body = 200, json.dumps(listed).encode()
        elif path.startswith("/datasets/some/chats/") and name in SPLITS:
            status, body = 200, SPLITS[name]
            self.server.fetched.add(name)
        else:
            status, body, headers = 404, b"", {"X-Error-Code": "RepoNotFound"}
        self.send_response(status)
        for key, value in (headers | {"Content-Length": len(body), "ETag": hashlib.sha1(body).hexdigest()}).items():
            self.send_header(key, str(value))
        self.end_headers()
        self.wfile.write(body if self.command == "GET" else b"")

    do_HEAD = do_GET

    def log_message(self, *_):
        pass


def test_a_hub_data_set_is_read_by_its_split(folder):
    def run(name, *options, **more):
        settings = {"HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}", "HF_HOME": str(folder / "home")}
        settings |= {"HF_HUB_OFFLINE": "0", "HF_HUB_DISABLE_TELEMETRY": "1", "NO_PROXY": "127.0.0.1", **more}
        inherited = {key: value for key, value in os.environ.items() if not key.startswith("HF_")}
        command = [sys.executable, "-m", "chatcodec", "dataset", "model", name, "out.jsonl", *options]
        done = subprocess.run(command, cwd=folder, env=inherited | settings, capture_output=True, text=True)
        if done.returncode:
            return done.stderr
        return [json.loads(line)["labels"] for line in (folder / "out.jsonl").read_bytes().splitlines()]

    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as hub:
        hub.fetched = set()
        threading.Thread(target=hub.serve_forever, daemon=True).start()
        try:
            assert run("some/chats", "--split", "test") == [row["labels"] for row in expected(MANY[4:6])]
            assert not any("train" in name for name in hub.fetched)
            assert run("hf://datasets/some/chats") == [row["labels"] for row in expected(MANY[:4])]
            assert "the Hub has no data set of that name" in run("some/other")
        finally:
            hub.shutdown()
    assert run("some/chats", HF_HUB_OFFLINE="1") == [row["labels"] for row in expected(MANY[:4])]
