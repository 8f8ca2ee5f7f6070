"""`chatcodec serve`, as people start it."""

import json
import socket
import sys
import time
from contextlib import contextmanager
from functools import partial

import httpx
import psutil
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


def test_with_no_engine_it_renders_with_its_defaults(folder):
    with (
        serving.command(folder, "--context", 500, "--no-thinking") as server,
        httpx.Client(base_url=server.url.removesuffix("/v1"), trust_env=False) as client,
    ):
        ids = client.post(f"{serving.PATH}/render", json={"messages": serving.HELLO}).json()["token_ids"]
        assert client.post("/detokenize", json={"tokens": ids}).json()["prompt"].endswith("</think>\n\n")
        assert (serving.ask(client)["status"], client.get("/health").status_code) == (404, 200)
    assert " POST /v1/chat/completions/render status=200 " in server.log[0]


def test_workers_share_their_responses_and_metrics(folder, mock):
    with serving.command(folder, "--upstream", mock.url, "--engine", "vllm", "--workers", 2) as server:
        send = partial(httpx.request, trust_env=False, timeout=30)
        root = server.url.removesuffix("/v1")
        assert send("GET", f"{root}/health").status_code == 200
        first, second = copies = psutil.Process(server.pid).children()
        with stopped(first):
            made = send("POST", f"{server.url}/responses", json={"input": "hello"}).json()
        with stopped(second):
            assert send("GET", f"{server.url}/responses/{made['id']}").json() == made
            send("POST", f"{server.url}/responses", json={"input": "more", "previous_response_id": made["id"]})
            metrics = send("GET", f"{root}/metrics").text
        assert 'chatcodec_requests_total{route="/v1/responses",status="200"} 2.0' in metrics
    assert not any(copy.is_running() for copy in copies)


@contextmanager
def stopped(process):
    """While one copy is stopped, the other takes every connection."""
    time.sleep(0.3)  # It counts a request just after it has answered.
    process.suspend()
    try:
        yield
    finally:
        process.resume()


@pytest.mark.parametrize(
    ("arguments", "remedy"),
    [
        (["--host", "0.0.0.0"], "--api-key"),
        (["--api-key", " "], "not empty"),
        ([], "--upstream"),
        (["--context", "9", "--chat-template-kwargs", "[]"], "a JSON object"),
        (["--context", "9", "--reasoning-effort", "some"], "reasoning_effort"),
        (["--context", "9", "--store", "http://ada:hunter2@127.0.0.1"], "valkey://"),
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
    assert refusal(folder) == 'the server needs uvicorn: pip install ".[serve]" in a clone'


def test_a_gguf_file_with_no_weights(tmp_path):
    pytest.importorskip("llama_cpp")
    path = vocabularies.write_gguf(tmp_path / "small.gguf", template=families.source("tagged_json"))
    assert "no weights" in refusal(path)
