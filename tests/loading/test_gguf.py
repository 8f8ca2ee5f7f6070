"""The header scan reads what the `gguf` package wrote, and answers any damage with a LoadError."""

import contextlib
import random
import struct
import subprocess
import sys

import gguf
import pytest

from chatcodec.base.errors import LoadError
from chatcodec.loading import ModelSource, read_model
from chatcodec.loading.gguf import scan


def write(path, size=8, **options):
    writer = gguf.GGUFWriter(path, "llama", **options)
    writer.add_eos_token_id(size - 1)
    writer.add_token_list([f"<é{number}>" for number in range(size)])
    writer.add_token_scores([0.5] * size)
    writer.add_token_merges(["a b"] * size)
    writer.add_bos_token_id(0)
    writer.add_eot_token_id(size // 2)
    writer.add_pad_token_id(2**32 - 1)
    writer.add_add_bos_token(True)
    writer.add_chat_template([{"name": "default", "template": "A"}, {"name": "tool_use", "template": "B"}])
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.close()
    return path


def expected(size):
    tokens = {"bos_token": "<é0>", "eos_token": f"<é{size - 1}>"}
    return ModelSource({"default": "A", "tool_use": "B"}, tokens, (f"<é{size - 1}>", f"<é{size // 2}>"))


@pytest.mark.parametrize("order", gguf.GGUFEndian)
@pytest.mark.parametrize(("name", "size"), [("model.gguf", 8), ("sha256-0a1b", 2048), ("MODEL.GGUF", 2049)])
def test_templates_and_tokens(tmp_path, name, size, order):
    assert read_model(write(tmp_path / name, size, endianess=order)) == expected(size)


def test_the_vocabulary_is_not_held_in_memory(tmp_path):
    path = write(tmp_path / "model.gguf", 20_000)
    script = f"""if True:
        import tracemalloc
        from chatcodec.loading import read_model
        tracemalloc.start()
        print(read_model({str(path)!r}).end_tokens, tracemalloc.get_traced_memory()[1], sep="\\n")
    """
    # A process of its own, since every thread is traced.
    ends, peak = subprocess.check_output([sys.executable, "-c", script], encoding="utf-8").splitlines()
    assert ends == str(expected(20_000).end_tokens)
    assert int(peak) < 50_000


def test_every_truncation_is_reported(tmp_path):
    data = write(tmp_path / "model.gguf").read_bytes()
    for size in range(4, len(data)):
        with pytest.raises(LoadError, match="truncated"):
            scan(data[:size], "model.gguf")


def entry(kind, value):
    return b"GGUF" + struct.pack("<IQQQ", 3, 0, 1, 23) + b"tokenizer.chat_template" + struct.pack("<I", kind) + value


@pytest.mark.parametrize(
    ("data", "fault"),
    [
        (b"", "not a GGUF"),
        (b"version https://git-lfs", "not a GGUF"),
        (b"GGUF" + struct.pack("<IQQ", 1, 0, 0), "version 1"),
        (b"GGUF" + struct.pack("<IQQ", 3, 0, 2**63), "metadata keys"),
        (entry(99, b""), "value type 99"),
        (entry(0, b"1"), "not text"),
        (entry(8, struct.pack("<Q", 2**64 - 1)), "truncated"),
        (entry(8, struct.pack("<Q", 1) + b"\xff"), "not UTF-8"),
        (entry(9, struct.pack("<IQ", 8, 2**60)), "claims"),
        (entry(9, struct.pack("<IQQ", 8, 2, 2**64 - 1)), "truncated"),
        (entry(9, struct.pack("<IQ", 9, 1) * 5000), "value type 9"),
    ],
    ids=range(11),
)
def test_corruption_is_named(tmp_path, data, fault):
    (tmp_path / "model.gguf").write_bytes(data)
    with pytest.raises(LoadError, match=fault):
        read_model(tmp_path / "model.gguf")


def test_changed_bytes_raise_nothing_else(tmp_path):
    data, rng, read = write(tmp_path / "model.gguf").read_bytes(), random.Random(0), 0
    for _ in range(2000):
        changed = bytearray(data)
        changed[rng.randrange(len(data))] = rng.choice([0, 9, 255, rng.randrange(256)])
        with contextlib.suppress(LoadError):
            read += isinstance(scan(bytes(changed), "model.gguf"), ModelSource)
    assert 0 < read < 2000
