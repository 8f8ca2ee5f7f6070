"""Fuzz the GGUF header scan: any bytes give a ModelSource or a one-line LoadError, in bounded time and memory.

python fuzz/gguf_scan.py -max_total_time=600
"""

import struct
import tempfile
from pathlib import Path

import atheris
from harness import fuzz

with atheris.instrument_imports(include=["chatcodec.loading"]):
    from chatcodec.base.errors import LoadError
    from chatcodec.loading.gguf import check_vocabulary, read_merges, scan


def text(value):
    return struct.pack("<Q", len(value)) + value


ENTRIES = [
    text(b"general.name") + struct.pack("<I", 8) + text(b"model"),
    text(b"tokenizer.ggml.tokens") + struct.pack("<IIQ", 9, 8, 3) + text(b"<s>") + text(b"</s>") + text(b"a"),
    text(b"tokenizer.ggml.merges") + struct.pack("<IIQ", 9, 8, 1) + text(b"a a"),
    text(b"tokenizer.ggml.pre") + struct.pack("<I", 8) + text(b"qwen2"),
    text(b"general.sampling.temp") + struct.pack("<If", 6, 0.5),
    text(b"tokenizer.ggml.scores") + struct.pack("<IIQ3f", 9, 6, 3, 0, 0, 0),
    text(b"tokenizer.ggml.bos_token_id") + struct.pack("<II", 4, 0),
    text(b"tokenizer.ggml.eos_token_id") + struct.pack("<Ii", 5, 1),
    text(b"tokenizer.chat_template") + struct.pack("<I", 8) + text(b"{{ messages }}"),
    text(b"tokenizer.chat_template.rag") + struct.pack("<I", 8) + text(b"{{ documents }}"),
]
VALID = b"GGUF" + struct.pack("<IQQ", 3, 0, len(ENTRIES)) + b"".join(ENTRIES)
SCRATCH = tempfile.TemporaryDirectory()


def check(data):
    try:
        source = scan(data, "file")
        values = [*source.templates.values(), *source.special_tokens.values(), *source.end_tokens]
        assert all(isinstance(value, str) for value in values), source
        path = Path(SCRATCH.name, "model.gguf")
        path.write_bytes(data)
        check_vocabulary(path)
        _, tokens, merges = read_merges(path)
        assert 8 * (len(tokens) + len(merges)) < len(data)
    except LoadError as error:
        assert str(error).isprintable(), error


def test_one_input(data):
    """The bytes are tried as a file, and as edits to a valid one, which reach further in."""
    check(b"GGUF" + data)
    edits, edited = atheris.FuzzedDataProvider(data), bytearray(VALID)
    while edits.remaining_bytes():
        at = edits.ConsumeIntInRange(4, len(edited))
        edited[at : at + edits.ConsumeIntInRange(0, 8)] = edits.ConsumeBytes(edits.ConsumeIntInRange(0, 8))
    check(bytes(edited))


if __name__ == "__main__":
    fuzz(test_one_input, "-max_len=512")
