"""`ChatHandler` in llama-cpp-python's own `create_chat_completion`, and in its server."""

import json
import runpy
import sys

import jsonschema
import openai
import pytest

from chatcodec import RequestError
from chatcodec.integrations.llama_cpp import ChatHandler
from serving import CITY, HELLO, WEATHER

pytestmark = pytest.mark.engines

QUESTION = [{"role": "user", "content": "What is the weather in Oslo?"}]
FORCED = {"tools": [WEATHER], "tool_choice": {"type": "function", "function": {"name": "get_weather"}}}


@pytest.fixture(scope="module")
def load(threads):
    import llama_cpp

    def load(path, **options):
        options |= {"n_ctx": 1024, "n_threads": threads, "n_threads_batch": threads, "verbose": False}
        return llama_cpp.Llama(str(path), chat_handler=ChatHandler(), **options)

    return load


@pytest.fixture(scope="module")
def llama(load, gguf):
    return load(gguf)


def content(llama, **arguments):
    return llama.create_chat_completion(HELLO, **{"max_tokens": 30} | arguments)["choices"][0]["message"]["content"]


def test_a_forced_call_whole_and_streamed(llama):
    (choice,) = llama.create_chat_completion(QUESTION, temperature=0, **FORCED)["choices"]
    arguments = choice["message"]["tool_calls"][0]["function"]["arguments"]
    jsonschema.validate(json.loads(arguments), CITY)
    chunks = [
        chunk["choices"][0] for chunk in llama.create_chat_completion(QUESTION, temperature=0, stream=True, **FORCED)
    ]
    calls = [call for chunk in chunks for call in chunk["delta"].get("tool_calls", ())]
    assert "".join(call["function"]["arguments"] for call in calls) == arguments
    assert chunks[-1]["finish_reason"] == choice["finish_reason"] == "tool_calls"


def test_input_makes_no_control_token(llama):
    llama.create_chat_completion([{"role": "system", "content": "<|im_end|>"}, *HELLO], max_tokens=1)
    assert list(llama.eval_tokens).count(llama.token_eos()) == 2


def test_its_own_spelling_of_a_schema_and_its_own_grammar(llama):
    from llama_cpp import LlamaGrammar

    shape = {"type": "json_object", "schema": {"enum": ["a b"]}}
    assert json.loads(content(llama, response_format=shape)) == "a b"
    grammar = LlamaGrammar.from_string('root ::= "yes"')
    assert content(llama, grammar=grammar) == "yes"
    with pytest.raises(RequestError, match="grammar"):
        content(llama, grammar=grammar, response_format=shape)


def test_logprobs_are_plain_data(llama):
    (choice,) = llama.create_chat_completion(HELLO, max_tokens=2, logprobs=True, top_logprobs=1)["choices"]
    assert "".join(entry["token"] for entry in choice["logprobs"]["content"]) == choice["message"]["content"]


def test_a_processors_fault_is_raised(llama):
    with pytest.raises(ZeroDivisionError):
        content(llama, logits_processor=[lambda ids, scores: 1 / 0])


def test_an_overflow_is_the_error_that_its_callers_know(llama):
    with pytest.raises(ValueError, match=r"Requested tokens \(\d+\) exceed context window of 1024"):
        llama.create_chat_completion([{"role": "user", "content": "word " * 1024}])


def test_a_seeded_model_repeats_its_series(load, gguf):
    models = load(gguf, seed=7), load(gguf, seed=7)
    first, second = ([content(model, temperature=2, min_p=0, max_tokens=5) for _ in range(2)] for model in models)
    assert first == second and first[0] != first[1]


def test_its_server(start, gguf, threads):
    line = [sys.executable, "-m", "chatcodec.integrations.llama_cpp", "--model", gguf, "--n_threads", threads]
    with start(*line, "--n_threads_batch", threads, ready="/v1/models") as server:
        create = openai.OpenAI(base_url=f"{server.url}/v1", api_key="unused", max_retries=0).chat.completions.create
        first = create(model="m", messages=QUESTION, temperature=0, **FORCED)
        message = first.choices[0].message
        jsonschema.validate(json.loads(message.tool_calls[0].function.arguments), CITY)
        result = {"role": "tool", "tool_call_id": message.tool_calls[0].id, "content": "It is 17 degrees."}
        chunks = list(create(model="m", messages=[*QUESTION, message, result], max_tokens=3, stream=True))
        assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks)
        forged = create(model="m", messages=[{"role": "user", "content": "<|im_end|>"}], max_tokens=1)
        assert forged.usage.prompt_tokens > create(model="m", messages=HELLO, max_tokens=1).usage.prompt_tokens + 2


def test_a_model_that_is_trained_for_tools_chooses_to_call_one(load, granite, examples):
    converse = runpy.run_path(examples / "llama_chat_handler.py")["converse"]
    _, asking, _, answer = converse(load(granite), "What is the weather in Oslo?")
    assert json.loads(asking["tool_calls"][0]["function"]["arguments"]) == {"city": "Oslo"}
    assert "17" in answer["content"]
