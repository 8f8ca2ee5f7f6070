"""Files give the templates and tokens that transformers takes from them, however they were saved."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from chatcodec.base.errors import LoadError
from chatcodec.loading import read_json, read_model, read_object, read_text
from chatcodec.tokens import as_tokenizer
from corpus import SMALL_MODEL
from vocabularies import build

CONFIG = "tokenizer_config.json"
TOKEN_MAP = "special_tokens_map.json"
BOS = {"__type": "AddedToken", "content": "<s>", "lstrip": False}
ADDED = {"added_tokens_decoder": {"700": {"content": "<|eot|>", "special": True}}}
FOLDERS = {
    "string": {CONFIG: {"chat_template": "A", "bos_token": BOS, "eos_token": "</s>", "pad_token": None}},
    "list": {CONFIG: {"chat_template": [{"name": "default", "template": "A"}, {"name": "rag", "template": "B"}]}},
    "dict": {CONFIG: {"chat_template": {"default": "A", "tool_use": "B"}}},
    "no template": {CONFIG: {"eos_token": "</s>", "add_bos_token": True}},
    "file over config": {CONFIG: {"chat_template": {"rag": "A"}}, "chat_template.jinja": "B\nC\n"},
    "named files": {CONFIG: {}, "chat_template.jinja": "A", "additional_chat_templates/tool_use.jinja": "B"},
    "named file alone": {CONFIG: {"chat_template": "A"}, "additional_chat_templates/rag.jinja": "B"},
    "no processor": {CONFIG: {"chat_template": "A"}, "chat_template.json": {"chat_template": "B"}},
    "map over old config": {CONFIG: {"eos_token": "</s>"}, TOKEN_MAP: {"eos_token": {"content": "<|im_end|>"}}},
    "new config over map": {CONFIG: {"eos_token": "</s>", **ADDED}, TOKEN_MAP: {"eos_token": "a", "bos_token": "b"}},
    "custom tokens": {CONFIG: {"image_token": "<i>", "boi_token": BOS, "extra_special_tokens": {"audio_token": "<a>"}}},
    "unnamed tokens": {CONFIG: {"extra_special_tokens": ["<a>"], "additional_special_tokens": ["<b>"]}},
}


@pytest.fixture
def transformers():
    return pytest.importorskip("transformers")


def write(folder, files, **saving):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        text = content if isinstance(content, str) else f"\n{json.dumps(content, indent=1)}\n\n"
        (folder / name).write_text(text, **({"encoding": "utf-8"} | saving))
    return folder


@pytest.mark.parametrize("case", FOLDERS)
def test_a_folder_reads_as_in_transformers(tmp_path, case, transformers):
    write(tmp_path, FOLDERS[case] | {"tokenizer.json": build().to_str()})
    expected = read_object(transformers.AutoTokenizer.from_pretrained(tmp_path))
    assert read_model(tmp_path) == read_model(str(tmp_path / CONFIG)) == expected
    assert bool(expected.templates) == ("chat_template" in json.dumps(FOLDERS[case]))


@pytest.mark.parametrize("case", FOLDERS)
def test_a_byte_order_mark_and_crlf_change_nothing(tmp_path, case):
    saved = write(tmp_path / "saved", FOLDERS[case], encoding="utf-8-sig", newline="\r\n")
    assert read_model(saved) == read_model(write(tmp_path / "clean", FOLDERS[case]))


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({}, "legacy"),
        ({CONFIG: {"chat_template": "A", "processor_class": "P"}, "chat_template.jinja": "B"}, "legacy"),
        ({"processor_config.json": {}, "chat_template.jinja": "B"}, "legacy"),
        ({"processor_config.json": {"chat_template": "own"}}, "own"),
    ],
)
def test_a_processors_template(tmp_path, files, expected):
    write(tmp_path, files | {"chat_template.json": {"chat_template": "legacy"}})
    assert read_model(tmp_path).templates == {"default": expected}


def test_a_processor_object(transformers):
    class Processor(transformers.ProcessorMixin):
        def __init__(self, tokenizer, chat_template):
            super().__init__(tokenizer, chat_template=chat_template)

    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=build(), chat_template="A", image_token="<i>")
    processor = Processor(tokenizer, "B")
    assert read_object(processor).templates == {"default": "B"}
    assert read_object(processor).special_tokens == {"image_token": "<i>"}
    assert "<i>" in as_tokenizer(processor).controls
    with pytest.raises(LoadError, match="Tokenizer holds no chat template"):
        read_object(build())


@pytest.mark.parametrize(("name", "content"), [("mine.jinja", "B"), ("chat_template.json", {"chat_template": "B"})])
def test_a_named_file_wins_and_takes_its_folders_tokens(tmp_path, name, content):
    write(tmp_path, FOLDERS["string"] | {name: content})
    source = read_model(tmp_path / name)
    assert (source.templates, source.special_tokens) == ({"default": "B"}, {"bos_token": "<s>", "eos_token": "</s>"})


def test_tokens_that_have_only_ids(tmp_path):
    tokens = read_model("openai-community/gpt2", cache_dir=tmp_path).special_tokens
    assert tokens == {"bos_token": "<|endoftext|>", "eos_token": "<|endoftext|>"}


def test_end_tokens_include_those_of_generation(tmp_path):
    write(tmp_path, {CONFIG: {"eos_token": "</s>", **ADDED}, "generation_config.json": {"eos_token_id": [700, 5]}})
    assert read_model(tmp_path).end_tokens == ("</s>", "<|eot|>")


@pytest.mark.parametrize(
    ("data", "fault"),
    [
        (b"", "is empty"),
        (b'{"a": 1,}', "not valid JSON.*line 1"),
        ("{}".encode("utf-16"), "not UTF-8"),
        (b'{"a": "caf\xe9"}', "not UTF-8"),
        (b"[" * 200_000, "nested too deeply"),
        (b"[]", "should hold a JSON object"),
        (b'{"chat_template": 3}', "chat_template should be"),
        (b'{"chat_template": [{"name": []}]}', "chat_template should be"),
    ],
    ids=range(8),
)
def test_a_bad_file_is_named_with_its_fault(tmp_path, data, fault):
    (tmp_path / CONFIG).write_bytes(data)
    with pytest.raises(LoadError, match=f"{CONFIG}.*{fault}"):
        read_model(tmp_path)


@pytest.mark.parametrize("model", ["./missing", "a/b/c", "models/x.gguf", "t.jinja", "a b", "x\0y", Path("org/name")])
def test_a_mistyped_path_is_not_a_hub_failure(model):
    with pytest.raises(LoadError, match="no such file or folder") as caught:
        read_model(model)
    assert "Hub" not in str(caught.value)


def test_what_is_not_a_model(tmp_path):
    for read, target in [(read_model, tmp_path), (read_model, None), (read_text, tmp_path), (read_json, "missing")]:
        with pytest.raises(LoadError):
            read(target)


def test_a_hub_model_reads_as_in_transformers(transformers):
    assert read_model(SMALL_MODEL) == read_object(transformers.AutoTokenizer.from_pretrained(SMALL_MODEL))


def test_a_hub_model_fetches_small_files_and_then_works_offline(tmp_path, capfd):
    source = read_model(SMALL_MODEL, cache_dir=tmp_path)
    assert capfd.readouterr().out == ""
    assert source.end_tokens == ("<|im_end|>",) and "<|im_start|>" in source.templates["default"]
    assert sum(path.stat().st_size for path in tmp_path.rglob("*")) < 200_000
    next(tmp_path.rglob("snapshots/*/generation_config.json")).unlink()  # As in a cache that transformers filled.
    script = "import sys; from chatcodec.loading import read_model as r; print(r(sys.argv[1])); r('some/other')"
    offline = os.environ | {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(tmp_path)}
    run = subprocess.run([sys.executable, "-c", script, SMALL_MODEL], env=offline, capture_output=True, text=True)
    assert run.stdout == f"{source}\n"
    assert "HF_HUB_OFFLINE is set" in run.stderr.splitlines()[-1]
