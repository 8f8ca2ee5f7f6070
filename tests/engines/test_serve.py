"""OpenAI's own SDK against `chatcodec serve`, on the embedded engine and in front of llama-server."""

import json
import shutil
import time
from contextlib import contextmanager

import httpx
import jsonschema
import openai
import pytest

import serving
from serving import CITY, WEATHER

pytestmark = pytest.mark.engines

QUESTION = [{"role": "user", "content": "What is the weather in Oslo?"}]
FORCED = {"tools": [WEATHER], "tool_choice": {"type": "function", "function": {"name": "get_weather"}}}
STRUCTURED = {"response_format": {"type": "json_schema", "json_schema": {"name": "city", "schema": CITY}}}
ENDLESS = {"extra_body": {"grammar": 'root ::= "ha "{1000}'}, "max_tokens": 900}


@contextmanager
def sdk_for(*arguments):
    with (
        serving.command(*arguments) as server,
        openai.OpenAI(base_url=server.url, api_key="unused", max_retries=0, timeout=120) as client,
    ):
        yield client


@pytest.fixture(scope="module", params=["embedded", "llama-server"])
def sdk(request, gguf, hub_id, threads):
    if request.param == "embedded":
        arguments = [gguf, "--threads", threads, "--context", 1024]
    else:
        arguments = [hub_id, "--engine", "llama.cpp", "--upstream", request.getfixturevalue("llama_server")]
    with sdk_for(*arguments) as client:
        yield client


def create(sdk, messages=QUESTION, **fields):
    return sdk.chat.completions.create(model="smol", messages=messages, **{"temperature": 0, "max_tokens": 80} | fields)


def streamed(sdk, **fields):
    with sdk.chat.completions.stream(model="smol", messages=QUESTION, temperature=0, max_tokens=80, **fields) as chunks:
        return chunks.get_final_completion()


@pytest.mark.parametrize("send", [create, streamed])
def test_a_structured_answer(sdk, send):
    (choice,) = send(sdk, **STRUCTURED).choices
    assert choice.finish_reason == "stop"
    jsonschema.validate(json.loads(choice.message.content), CITY)


@pytest.mark.parametrize("send", [create, streamed])
def test_a_forced_call(sdk, send):
    (choice,) = send(sdk, **FORCED).choices
    (call,) = choice.message.tool_calls
    assert (choice.finish_reason, call.function.name) == ("tool_calls", "get_weather")
    jsonschema.validate(json.loads(call.function.arguments), CITY)


def test_a_tool_loop(sdk):
    first = create(sdk, **FORCED)
    message = first.choices[0].message
    result = {"role": "tool", "tool_call_id": message.tool_calls[0].id, "content": "It is 17 degrees and sunny."}
    second = create(sdk, [*QUESTION, message, result], tools=[WEATHER], tool_choice="none", max_tokens=40)
    assert second.choices[0].message.content.strip()
    assert not second.choices[0].message.tool_calls
    assert second.usage.prompt_tokens > first.usage.prompt_tokens


def test_a_message_with_no_role(sdk):
    with pytest.raises(openai.BadRequestError) as refusal:
        create(sdk, [{"content": "Hello"}])
    assert refusal.value.param == "messages[0].role"


def test_the_context(sdk):
    with pytest.raises(openai.BadRequestError) as refusal:
        create(sdk, [{"role": "user", "content": "word " * 1024}])
    assert refusal.value.code == "context_length_exceeded"
    filled = create(sdk, [{"role": "user", "content": "word " * 985}], **ENDLESS)
    assert (filled.choices[0].finish_reason, filled.usage.total_tokens) == ("length", 1024)


def test_llama_server_stops_when_the_client_leaves(start_llama_server, gguf):
    with start_llama_server() as engine, sdk_for(gguf, "--engine", "llama.cpp", "--upstream", engine.url) as sdk:
        with create(sdk, stream=True, **ENDLESS) as chunks:
            next(chunks)
        while (slot := httpx.get(f"{engine.url}/slots", trust_env=False).json()[0])["is_processing"]:
            time.sleep(0.1)
        assert 0 < slot["next_token"][0]["n_decoded"] < ENDLESS["max_tokens"]


def test_killing_llama_server_in_mid_stream(start_llama_server, gguf):
    with start_llama_server() as engine, sdk_for(gguf, "--engine", "llama.cpp", "--upstream", engine.url) as sdk:
        chunks = create(sdk, stream=True, **ENDLESS)
        next(chunks)
        engine.kill()
        with pytest.raises(openai.APIError, match="the upstream failed"):
            list(chunks)
        assert httpx.get(str(sdk.base_url.join("/health")), trust_env=False).status_code == 503
        with start_llama_server(port=engine.port):
            assert create(sdk, max_tokens=2).usage.completion_tokens == 2


def test_llama_server_as_a_router(start_llama_server, gguf, tmp_path):
    shutil.copy(gguf, tmp_path / "smol.gguf")
    with (
        start_llama_server(model=("--models-dir", tmp_path)) as engine,
        sdk_for(gguf, "--engine", "llama.cpp", "--upstream", engine.url, "--upstream-model", "smol") as sdk,
    ):
        assert create(sdk, **FORCED).choices[0].finish_reason == "tool_calls"
