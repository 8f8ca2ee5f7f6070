"""`chatcodec serve`, as people start it."""

import json
import socket
import sys

import httpx
import pytest
from typer.testing import CliRunner

import families
import serving
import vocabularies
from chatcodec import LoadError
from chatcodec.cli import app


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    home = tmp_path_factory.mktemp("models") / "small"
    home.mkdir()
    vocabularies.build().save(str(home / "tokenizer.json"))
    config = {"chat_template": families.source("tagged_json"), "eos_token": "<|im_end|>"}
    (home / "tokenizer_config.json").write_text(json.dumps(config))
    return home


def refusal(*arguments):
    error = CliRunner().invoke(app, ["serve", "--port", "0", *map(str, arguments)]).exception
    assert isinstance(error, LoadError)
    return str(error)


def test_a_gateway_with_its_key_in_the_environment(folder, mock, monkeypatch):
    monkeypatch.setenv("CHATCODEC_API_KEY", "sesame\n")
    with (
        serving.command(folder, "--upstream", mock.url, "--engine", "sglang") as server,
        httpx.Client(base_url=server.url.removesuffix("/v1"), trust_env=False) as client,
    ):
        assert serving.ask(client)["status"] == 401
        client.headers["authorization"] = "Bearer sesame"
        assert serving.ask(client)["content"] == "Hello."
        assert client.get("/v1/models").json()["data"][0]["id"] == "small"


@pytest.mark.parametrize(
    ("arguments", "remedy"),
    [
        (["--host", "0.0.0.0"], "--api-key"),
        (["--api-key", " "], "not empty"),
        ([], "--upstream"),
        (["--engine", "vllm"], "--upstream URL"),
        (["--upstream", "http://127.0.0.1"], "llama.cpp, vllm, sglang"),
        (["--upstream", "ada:hunter2@127.0.0.1:80", "--engine", "vllm"], "http or https"),
        (["--upstream", "http://ada:hunter2@127.0.0.1:x", "--engine", "vllm"], "http or https"),
    ],
)
def test_a_bad_start_names_the_remedy(folder, arguments, remedy):
    message = refusal(folder, *arguments)
    assert remedy in message
    assert "hunter2" not in message


def test_a_port_in_use(folder):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "--port" in refusal(folder, "--port", taken.getsockname()[1])


def test_a_missing_extra_is_named(folder, monkeypatch):
    monkeypatch.delitem(sys.modules, "chatcodec.server.listening")
    monkeypatch.setitem(sys.modules, "uvicorn", None)
    assert refusal(folder) == "the server needs uvicorn: pip install 'chatcodec[serve]'"


def test_a_gguf_file_with_no_weights(tmp_path):
    pytest.importorskip("llama_cpp")
    path = vocabularies.write_gguf(tmp_path / "small.gguf", template=families.source("tagged_json"))
    assert "no weights" in refusal(path)
