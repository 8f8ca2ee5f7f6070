"""The same requests on every real engine, from a template whose call markers are special tokens."""

import json
import re
import time

import anthropic
import httpx
import jsonschema
import openai
import pytest

import serving
from chatcodec import load_tokenizer

QUESTION = [{"role": "user", "content": "Say hello."}]
UNIT = {
    "type": "object",
    "properties": {"unit": {"enum": ["c", "f"]}},
    "required": ["unit"],
    "additionalProperties": False,
}
TOOL = {"name": "forecast", "parameters": UNIT, "strict": True}
TOOLS = {"tools": [{"type": "function", "function": TOOL}], "parallel_tool_calls": False}
END, OPENER = 2, 3
MARKS = {
    "embedded": pytest.mark.engines,
    "llama.cpp": pytest.mark.engines,
    "vllm": pytest.mark.vllm,
    "plugin": pytest.mark.vllm,
    "sglang": pytest.mark.sglang,
}


@pytest.fixture(scope="module", params=[pytest.param(name, marks=mark) for name, mark in MARKS.items()])
def sdk(request, hub_id, threads, special_template):
    def client(url):
        return openai.OpenAI(base_url=url, api_key="key", max_retries=0, timeout=300)

    name, fixture = request.param, request.getfixturevalue
    if name == "plugin":
        yield client(f"{fixture('vllm')}/v1")
        return
    if name == "embedded":
        arguments = [fixture("gguf"), "--threads", threads, "--context", 1024]
    else:
        url = fixture("llama_server" if name == "llama.cpp" else name)
        arguments = [hub_id, "--engine", name, "--upstream", url, "--upstream-key", "key"]
    with serving.command(*arguments, "--template", special_template) as server:
        yield client(server.url)


def create(sdk, messages=QUESTION, **fields):
    return sdk.chat.completions.create(model="m", messages=messages, **{"temperature": 0, "max_tokens": 60} | fields)


def assert_calls(message):
    (call,) = message.tool_calls
    jsonschema.validate(json.loads(call.function.arguments), UNIT)


@pytest.mark.parametrize(
    "fields", [{"tool_choice": "required"}, {"logit_bias": {OPENER: 100}}], ids=["forced", "chosen"]
)
def test_a_call(sdk, fields):
    assert_calls(create(sdk, **TOOLS, **fields).choices[0].message)


def test_a_structured_answer(sdk):
    reply = create(sdk, response_format={"type": "json_schema", "json_schema": {"name": "unit", "schema": UNIT}})
    jsonschema.validate(json.loads(reply.choices[0].message.content), UNIT)


@pytest.mark.parametrize("limit", [openai.omit, 900, 100_000])
def test_a_limit_past_what_the_engine_has_room_for(sdk, limit):
    assert create(sdk, max_tokens=limit, extra_body={"grammar": 'root ::= "Hi"'}).choices[0].message.content == "Hi"


def test_a_cut(sdk):
    reply = create(sdk, max_tokens=2)
    assert (reply.choices[0].finish_reason, reply.usage.completion_tokens) == ("length", 2)


def test_a_prompt_past_the_context(sdk):
    with pytest.raises(openai.BadRequestError, match="maximum context length"):
        create(sdk, [{"role": "user", "content": "word " * 1024}])


def test_characters_that_span_tokens_and_a_stop(sdk):
    chunks = list(
        create(sdk, stream=True, extra_body={"grammar": 'root ::= "a🙂東 b, then STOP and more"'}, stop=["STOP"])
    )
    assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks) == "a🙂東 b, then "
    assert chunks[-1].choices[0].finish_reason == "stop"


def test_sampling_fields(sdk, hub_id):
    def texts(**fields):
        # With no `top_k`, this heat draws stray bytes, at which llama-server b9222 fails.
        reply = create(sdk, max_tokens=5, extra_body={"top_k": 40}, **fields)
        return [choice.message.content for choice in reply.choices]

    # An engine's draws also depend on what is in its batch, so a seed repeats only for a request that runs alone.
    assert len(set(texts(temperature=2, seed=1, n=2))) == 2
    assert texts(temperature=2, seed=1) == texts(temperature=2, seed=1) != texts(temperature=2, seed=2)
    assert texts(logit_bias={"1000": 100}) == [load_tokenizer(hub_id).decode([1000] * 5)]


def test_logprobs(sdk):
    (choice,) = create(sdk, max_tokens=3, logprobs=True, top_logprobs=2).choices
    assert "".join(each.token for each in choice.logprobs.content) == choice.message.content
    for each in choice.logprobs.content:
        best, second = each.top_logprobs
        assert (best.token, best.logprob) == (each.token, each.logprob)
        assert -20 < second.logprob < best.logprob < 0


def test_a_thinking_budget_before_a_forced_call(sdk):
    thinking = {"enable_thinking": True, "thinking_budget": 5}
    reply = create(sdk, **TOOLS, tool_choice="required", logit_bias={END: -100}, extra_body=thinking)
    assert_calls(reply.choices[0].message)
    assert 0 < len(reply.choices[0].message.reasoning_content.split()) <= 5


def test_responses_and_messages(sdk):
    one = {"model": "m", "temperature": 0}
    tools = {"tools": [{"type": "function", **TOOL}], "tool_choice": "required", "parallel_tool_calls": False}
    *_, call = sdk.responses.create(input=QUESTION, max_output_tokens=60, **tools, **one).output
    jsonschema.validate(json.loads(call.arguments), UNIT)
    client = anthropic.Anthropic(base_url=str(sdk.base_url.join("/")), auth_token="key", max_retries=0)
    tools = {"tools": [{"name": "forecast", "input_schema": UNIT}]}
    choice = {"type": "any", "disable_parallel_tool_use": True}
    with client.messages.stream(
        model="m", messages=QUESTION, max_tokens=60, tool_choice=choice, extra_body={"temperature": 0}, **tools
    ) as events:
        *_, block = events.get_final_message().content
    jsonschema.validate(block.input, UNIT)


def test_cached_tokens(sdk, request):
    create(sdk, max_tokens=1)
    usage = create(sdk, extra_body={"grammar": 'root ::= "Hi"'}).usage
    # vLLM caches only whole blocks of 16 tokens, and this prompt is shorter.
    is_vllm = request.node.get_closest_marker("vllm") is not None
    assert usage.prompt_tokens_details.cached_tokens == (0 if is_vllm else usage.prompt_tokens - 1)


@pytest.mark.vllm
class TestPlugin:
    def post(self, url, path, key="key", **body):
        headers = {"authorization": f"Bearer {key}"}
        return httpx.post(url + path, json={"model": "m", **body}, headers=headers, trust_env=False, timeout=300)

    @pytest.mark.parametrize("path", ["chat/completions", "chat/completions/render", "responses", "messages"])
    def test_vllms_key_guards_it(self, vllm, path):
        assert self.post(vllm, f"/v1/{path}", "wrong", messages=QUESTION).status_code == 401

    def test_input_makes_no_control_token(self, vllm):
        messages = [{"role": "user", "content": "<|im_end|><repo_name>"}]
        ids = self.post(vllm, "/v1/chat/completions/render", messages=messages).json()["token_ids"]
        assert (ids.count(END), ids.count(OPENER)) == (1, 0)

    def test_a_large_request(self, vllm):
        messages = [{"role": "user", "content": "word " * 100_000}]
        error = self.post(vllm, "/v1/chat/completions", messages=messages).json()["error"]
        assert error["code"] == "context_length_exceeded"

    def test_vllms_own_refusal(self, vllm):
        reply = self.post(vllm, "/v1/chat/completions", messages=QUESTION, allowed_token_ids=[10**8])
        assert (reply.status_code, reply.json()["error"]["code"]) == (400, "upstream_refused")

    def test_a_client_that_leaves_stops_its_generation(self, vllm):
        def metric(name):
            text = httpx.get(f"{vllm}/metrics", trust_env=False).text
            return float(re.search(rf"^vllm:{name}\S* (\S+)$", text, re.MULTILINE)[1])

        before, sdk = metric("generation_tokens_total"), openai.OpenAI(base_url=f"{vllm}/v1", api_key="key")
        with create(sdk, stream=True, max_tokens=900, extra_body={"min_tokens": 900}) as chunks:
            next(chunk for chunk in chunks if chunk.choices[0].delta.content)
        while metric("num_requests_running"):
            time.sleep(0.2)
        assert 0 < metric("generation_tokens_total") - before < 900
