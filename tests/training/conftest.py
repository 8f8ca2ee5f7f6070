import json

import pyarrow.parquet
import pytest
from typer.testing import CliRunner

import families
from chatcodec.cli import app
from training.examples import RAW


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "model").mkdir()
    RAW.save(str(tmp_path / "model" / "tokenizer.json"))
    config = {"chat_template": families.source("tagged_json"), "eos_token": "<|im_end|>"}
    (tmp_path / "model" / "tokenizer_config.json").write_text(json.dumps(config))
    return tmp_path


@pytest.fixture
def command(folder):
    def command(data, *arguments, name="in"):
        """`data` is a file's bytes, an Arrow table, or the place of a data set."""
        source = folder / name
        if isinstance(data, bytes):
            source.write_bytes(data)
        elif isinstance(data, pyarrow.Table):
            pyarrow.parquet.write_table(data, source)
        else:
            source = data
        arguments = ["dataset", str(folder / "model"), str(source), "--workers", "1", *arguments]
        return CliRunner().invoke(app, arguments, catch_exceptions=False)

    return command


@pytest.fixture
def run(folder, command):
    def run(data, *options, out="out.jsonl", name="in", origins=False):
        """The rows written, without their `origins` unless asked, and what was printed."""
        target = folder / out
        printed = command(data, str(target), *options, name=name).output
        if out.endswith(".parquet"):
            rows = pyarrow.parquet.read_table(target).to_pylist()
        else:
            rows = [json.loads(line) for line in target.read_bytes().splitlines()]
        return [{k: v for k, v in row.items() if origins or k not in ("row", "file")} for row in rows], printed

    return run


@pytest.fixture
def forgetful(folder):
    """The options for a template that shows reasoning in the last turn alone."""
    turn = "{{ '<think>' + m.reasoning_content + '</think>' if loop.last and m.reasoning_content }}{{ m.content }}"
    source = "{% for m in messages %}<|im_start|>{{ m.role }}\nTURN<|im_end|>\n{% endfor %}".replace("TURN", turn)
    (folder / "model" / "other.jinja").write_text(source + "{{ '<|im_start|>assistant\n' * add_generation_prompt }}")
    return "--template", str(folder / "model" / "other.jinja")
