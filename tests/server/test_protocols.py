"""The three protocols, read by their makers' own SDKs."""

import base64
import json

import anthropic
import openai
import pytest
from openai.types.responses import ResponseStreamEvent
from pydantic import TypeAdapter

from chatcodec import ChatTemplate
from serving import CITY, END, HELLO, PATH, WEATHER, Scripted, ask, call, client_of, events, small_template

FLAT = {"type": "function", **WEATHER["function"], "strict": False}
BLOCK = {"name": "get_weather", "description": "Get the weather.", "input_schema": CITY}
FIRST = f"<think>\nLook it up.\n</think>\n\nOn it.\n{call(city='Oslo')}\n{call(city='Rome')}{END}"
REQUESTS = {
    PATH: {"messages": HELLO, "tools": [WEATHER]},
    "/v1/responses": {"input": "hello", "tools": [FLAT]},
    "/v1/messages": {"messages": HELLO, "tools": [BLOCK], "max_tokens": 1000},
}


@pytest.fixture
def oai(engine):
    with openai.OpenAI(base_url=f"{engine.url}/v1", api_key="unused", max_retries=0) as sdk:
        yield sdk


@pytest.fixture
def claude(engine):
    with anthropic.Anthropic(base_url=engine.url, api_key="unused", max_retries=0) as sdk:
        yield sdk


def respond(oai, stream, **request):
    if not stream:
        return oai.responses.create(model="m", **request)
    return list(oai.responses.create(model="m", stream=True, **request))[-1].response


def message(claude, stream, **request):
    if not stream:
        return claude.messages.create(model="m", max_tokens=1000, **request)
    with claude.messages.stream(model="m", max_tokens=1000, **request) as sent:
        return sent.get_final_message()


def chat_prompts(engine):
    """Those of a tool loop's two turns, which every protocol must give."""
    history = [{"role": "system", "content": "Be brief."}, *HELLO]
    first = engine.client.post(PATH, json={"messages": history, "tools": [WEATHER]}).json()["choices"][0]["message"]
    results = [{"role": "tool", "tool_call_id": each["id"], "content": "cold"} for each in first["tool_calls"]]
    ask(engine.client, messages=[*history, first, *results], tools=[WEATHER])
    assert FIRST in engine.prompts[-1]
    return engine.prompts[-2:]


@pytest.mark.parametrize("history", ["items", "sealed", "previous", "references"])
def test_responses_give_the_prompts_of_chat(engine, oai, stream, history):
    engine.script = FIRST
    first = respond(oai, stream, instructions="Be brief.", input="hello", tools=[FLAT])
    assert [item.type for item in first.output] == ["reasoning", "message", "function_call", "function_call"]
    assert (first.status, first.output_text, first.usage.input_tokens_details.cached_tokens) == (
        "completed",
        "On it.",
        2,
    )
    items = [item.to_dict() for item in first.output]
    if history == "sealed":
        del items[0]["content"]
    elif history == "references":
        items = [{"type": "item_reference", "id": item.id} for item in first.output]
    results = [{"type": "function_call_output", "call_id": each.call_id, "output": "cold"} for each in first.output[2:]]
    more = (
        {"input": results, "previous_response_id": first.id}
        if history == "previous"
        else {"input": [*HELLO, *items, *results]}
    )
    respond(oai, stream, instructions="Be brief.", tools=[FLAT], **more)
    assert engine.prompts[:2] == chat_prompts(engine)


@pytest.mark.parametrize("display", ["summarized", "omitted"])
def test_messages_give_the_prompts_of_chat(engine, claude, stream, display):
    engine.script = FIRST
    request = {"system": "Be brief.", "tools": [BLOCK], "thinking": {"type": "adaptive", "display": display}}
    first = message(claude, stream, messages=HELLO, **request)
    thinking, text, *calls = first.content
    assert (thinking.thinking, text.text) == ("Look it up." * (display != "omitted"), "On it.")
    assert ([each.input for each in calls], first.stop_reason) == ([{"city": "Oslo"}, {"city": "Rome"}], "tool_use")
    counted = claude.messages.count_tokens(model="m", messages=HELLO, **request).input_tokens
    assert first.usage.input_tokens + first.usage.cache_read_input_tokens == counted == engine.jobs[0].prompt.count
    results = [
        {"type": "tool_result", "tool_use_id": each.id, "content": [{"type": "text", "text": "cold"}]} for each in calls
    ]
    turns = [*HELLO, {"role": "assistant", "content": first.content}, {"role": "user", "content": results}]
    message(claude, stream, messages=turns, **request)
    assert engine.prompts[:2] == chat_prompts(engine)


@pytest.mark.parametrize(
    ("path", "kind"),
    [
        (PATH, openai.types.chat.ChatCompletionChunk),
        ("/v1/responses", ResponseStreamEvent),
        ("/v1/messages", anthropic.types.RawMessageStreamEvent),
    ],
)
def test_every_event_fits_the_sdks_types_and_silence_gets_events(engine, path, kind):
    engine.script = [0.3, FIRST[:70], 0.3, FIRST[70:]]
    response = engine.client.post(path, json=REQUESTS[path] | {"stream": True})
    sent = events(response)
    for event in sent:
        if event != {"type": "ping"}:
            TypeAdapter(kind).validate_python(event)
    assert all("data: " in gap for gap in response.text.split(": keep-alive\n\n")[:-1])
    assert response.text.count(": keep-alive") >= 2
    if path == "/v1/responses":
        assert [event["sequence_number"] for event in sent] == list(range(len(sent)))


def arguments_sent(sent):
    pieces = []
    for event in sent:
        if event.get("type") == "response.function_call_arguments.delta":
            pieces.append(event["delta"])
        elif event.get("type") == "content_block_delta":
            pieces.append(event["delta"].get("partial_json", ""))
        for choice in event.get("choices", ()):
            pieces += [each["function"]["arguments"] for each in choice["delta"].get("tool_calls", ())]
    return pieces


@pytest.mark.parametrize("path", REQUESTS)
def test_a_call_cut_anywhere_is_never_whole_and_never_content(engine, path):
    engine.script = call(city="Os}lo") + END
    ask(engine.client)
    errors = 0
    for limit in range(1, 200):
        request = REQUESTS[path] | {"max_output_tokens" if "responses" in path else "max_tokens": limit}
        response = engine.client.post(path, json=request | {"stream": True})
        whole, sent = engine.client.post(path, json=request).text, events(response)
        arguments = "".join(arguments_sent(sent))
        assert "<tool_call>" not in whole + response.text
        if arguments == '{"city": "Os}lo"}':
            assert "error" not in sent[-1] and "Os}lo" in whole
            break
        assert '{"city": "Os}lo"}'.startswith(arguments) and '"Os' not in whole.replace("\\", "")
        assert any(word in whole for word in ('"length"', '"max_tokens"', '"incomplete"'))
        has_begun = any(word in response.text for word in ('"tool_calls"', '"function_call"', '"tool_use"'))
        assert ("error" in sent[-1]) == has_begun
        errors += has_begun
    assert 5 < errors < limit < 199


@pytest.mark.parametrize("path", REQUESTS)
def test_arguments_stream_as_they_come(engine, path):
    engine.script = call(city="the weather in Paris") + END
    pieces = arguments_sent(events(engine.client.post(path, json=REQUESTS[path] | {"stream": True})))
    assert (json.loads("".join(pieces)), pieces[-1][-1]) == ({"city": "the weather in Paris"}, "}")
    assert len(pieces) > 4


def test_the_sdks_raise_at_a_broken_call_and_whole_replies_say_why(engine, oai, claude):
    engine.script = '<tool_call>\n{"name": "get_weather", "arguments": {"city" ! }}\n</tool_call>' + END
    with pytest.raises(openai.APIError, match="broken call"):
        respond(oai, True, input="hello", tools=[FLAT])
    with pytest.raises(anthropic.APIStatusError, match="broken call"):
        message(claude, True, messages=HELLO, tools=[BLOCK])
    response, said = (
        respond(oai, False, input="hello", tools=[FLAT]),
        message(claude, False, messages=HELLO, tools=[BLOCK]),
    )
    assert (response.status, response.output, said.stop_reason, said.content) == (
        "failed",
        [],
        "schema_enforcement_failed",
        [],
    )


PATCH = '*** Begin\n"a\\b" 🙂 é }\n'


@pytest.mark.parametrize("ascii", [False, True])
def test_custom_and_namespaced_tools(engine, oai, stream, ascii):
    patch = {
        "type": "custom",
        "name": "patch",
        "format": {"type": "grammar", "syntax": "lark", "definition": "start: X"},
    }
    tools = [
        patch,
        {"type": "namespace", "name": "sky", "description": "The sky.", "tools": [FLAT]},
        {"type": "web_search"},
    ]
    written = f"{call('patch', input=PATCH)}\n{call('sky__get_weather', city='Oslo')}{END}"
    engine.script = written.replace("🙂", "\\ud83d\\ude42") if ascii else written
    response = respond(oai, stream, input="hello", tools=tools)
    custom, function = response.output
    assert (custom.type, custom.name, custom.input) == ("custom_tool_call", "patch", PATCH)
    assert (function.name, function.namespace) == ("get_weather", "sky")
    assert all(text in engine.prompts[0] for text in ("start: X", "The sky.")) and "web_search" not in engine.prompts[0]
    results = [{"type": f"{each.type}_output", "call_id": each.call_id, "output": "ok"} for each in response.output]
    respond(oai, stream, input=results, tools=tools, previous_response_id=response.id)
    assert written in engine.prompts[1]


def test_a_custom_tool_in_chat(engine, stream):
    engine.script = call("patch", input=PATCH) + END
    patch = {"type": "custom", "custom": {"name": "patch"}}
    (made,) = ask(engine.client, stream, tools=[patch], tool_choice=patch)["tool_calls"]
    assert (made["type"], made["custom"]) == ("custom", {"name": "patch", "input": PATCH})
    ask(
        engine.client,
        tools=[patch],
        messages=[
            *HELLO,
            {"role": "assistant", "tool_calls": [made]},
            {"role": "tool", "tool_call_id": made["id"], "content": "ok"},
        ],
    )
    assert engine.script in engine.prompts[1]
    engine.script = call("patch", text="x") + END
    assert "tool_calls" not in ask(engine.client, tools=[patch])


def test_forcing_a_hosted_tool_is_refused(oai, claude):
    with pytest.raises(openai.BadRequestError, match="hosted tool"):
        respond(oai, False, input="hello", tools=[{"type": "web_search"}], tool_choice={"type": "web_search"})
    with pytest.raises(anthropic.BadRequestError, match="hosted tool"):
        search = {"type": "web_search_20250305", "name": "web_search"}
        message(
            claude, False, messages=HELLO, tools=[BLOCK, search], tool_choice={"type": "tool", "name": "web_search"}
        )


def test_structured_answers(engine, oai, claude):
    engine.script = '{"town": 1}' + END
    with pytest.raises(openai.APIStatusError, match="invalid"):
        respond(oai, False, input="hello", text={"format": {"type": "json_schema", "name": "x", "schema": CITY}})
    with pytest.raises(anthropic.APIStatusError, match="invalid"):
        message(claude, False, messages=HELLO, output_config={"format": {"type": "json_schema", "schema": CITY}})
    assert [job.params.demand.schema for job in engine.jobs] == [CITY, CITY]


def test_a_prefill_and_a_stop_sequence(engine, claude, stream):
    engine.script = " is sunny. More" + END
    said = message(claude, stream, messages=[*HELLO, {"role": "assistant", "content": "Paris"}], stop_sequences=["."])
    assert (said.content[0].text, said.stop_reason, said.stop_sequence) == (" is sunny", "stop_sequence", ".")
    assert engine.prompts[0].endswith("assistant\nParis")


def test_each_protocol_has_its_words_for_an_overflow(engine, oai, claude):
    assert oai.models.list().data[0].max_model_len == claude.models.list().data[0].max_input_tokens == engine.context
    long = "\x01" * engine.context
    with pytest.raises(openai.BadRequestError, match="This model's maximum context length is 100000 tokens"):
        respond(oai, True, input=long)
    with pytest.raises(anthropic.BadRequestError, match="prompt is too long: This model"):
        message(claude, True, messages=[{"role": "user", "content": long}])


@pytest.mark.parametrize("size", [1, 1000])
def test_choices_and_their_logprobs(engine, oai, stream, size):
    engine.script, engine.size = f"<think>\nthe weather\n</think>\n\nthe 🙂 <b> is\nsunny{END}", size
    request = {"model": "m", "messages": HELLO, "n": 3, "seed": 7, "logprobs": True, "top_logprobs": 2}
    if stream:
        with oai.chat.completions.stream(**request, stream_options={"include_usage": True}) as chunks:
            reply = chunks.get_final_completion()
    else:
        reply = oai.chat.completions.create(**request)
    assert [(each.index, each.message.content) for each in reply.choices] == [
        (n, "the 🙂 <b> is\nsunny") for n in range(3)
    ]
    for choice in reply.choices:
        assert b"".join(bytes(each.bytes) for each in choice.logprobs.content).decode() == choice.message.content
        assert {len(each.top_logprobs) for each in choice.logprobs.content} == {2}
    assert sorted(job.sampling["seed"] for job in engine.jobs) == [7, 8, 9]
    one = ask(engine.client)["usage"]
    assert (reply.usage.prompt_tokens, reply.usage.completion_tokens) == (
        one["prompt_tokens"],
        3 * one["completion_tokens"],
    )
    assert (
        reply.usage.completion_tokens_details.reasoning_tokens
        == 3 * one["completion_tokens_details"]["reasoning_tokens"]
        > 0
    )


def test_logprobs_in_a_response(oai, stream):
    (part,) = respond(oai, stream, input="hello", include=["message.output_text.logprobs"]).output[0].content
    assert "".join(each.token for each in part.logprobs) == part.text == "Hello."


@pytest.mark.parametrize(
    ("path", "fields"),
    [
        (PATH, {"thinking_budget": 4}),
        (PATH, {"reasoning": {"max_tokens": 4}}),
        ("/v1/responses", {"thinking_token_budget": 4}),
        ("/v1/messages", {"thinking": {"type": "enabled", "budget_tokens": 4}}),
    ],
)
def test_a_thinking_budget(engine, path, fields):
    engine.script = lambda prompt: f"Sunny.{END}" if "</think>" in prompt else "<think>\n" + "the weather " * 99
    text = engine.client.post(path, json=REQUESTS[path] | fields).text
    assert "Sunny." in text and "the weather the weather the weather" not in text
    assert engine.prompts[1].endswith("\n</think>\n\n")


def test_the_servers_defaults_yield_to_the_request():
    engine = Scripted()
    with client_of(engine, defaults={"enable_thinking": False, "thinking_budget": 50}) as client:
        ask(client)
        ask(client, reasoning_effort="high", thinking_budget=-1)
        ask(client, chat_template_kwargs={"enable_thinking": True})
        client.post("/v1/messages", json={"messages": HELLO, "thinking": {"type": "enabled", "budget_tokens": 9}})
    assert ["</think>" in prompt for prompt in engine.prompts] == [True, False, False, False]
    assert [job.thinking_budget for job in engine.jobs] == [50, None, 50, 9]


def picture(data):
    return base64.b64encode(data).decode()


def image_requests(first, second):
    """A user's image, and then one in a tool's result."""
    urls = [f"data:image/png;base64,{each}" for each in (first, second)]
    parts = [[{"type": "image_url", "image_url": {"url": url}}] for url in urls]
    made = {"id": "c1", "type": "function", "function": {"name": "look", "arguments": "{}"}}
    yield (
        PATH,
        {
            "messages": [
                {"role": "user", "content": parts[0]},
                {"role": "assistant", "tool_calls": [made]},
                {"role": "tool", "tool_call_id": "c1", "content": parts[1]},
            ]
        },
    )
    parts = [[{"type": "input_image", "image_url": url}] for url in urls]
    made = {"type": "function_call", "call_id": "c1", "name": "look", "arguments": "{}"}
    yield (
        "/v1/responses",
        {
            "input": [
                {"role": "user", "content": parts[0]},
                made,
                {"type": "function_call_output", "call_id": "c1", "output": parts[1]},
            ]
        },
    )
    parts = [
        [{"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": each}}]
        for each in (first, second)
    ]
    made, result = (
        {"type": "tool_use", "id": "c1", "name": "look", "input": {}},
        {"type": "tool_result", "tool_use_id": "c1", "content": parts[1]},
    )
    yield (
        "/v1/messages",
        {
            "messages": [
                {"role": "user", "content": parts[0]},
                {"role": "assistant", "content": [made]},
                {"role": "user", "content": [result]},
            ]
        },
    )


def seeing_template():
    shown = "{% if message.content is string %}{{ message.content }}{% else %}{% for part in message.content %}{{ '<s>' if part.type == 'image' else part.text }}{% endfor %}{% endif %}"
    source = small_template().sources["default"].replace("{{- message.content }}", shown)
    return ChatTemplate(source, tokenizer=small_template().tokenizer, eos_token=END)


def test_images_follow_their_results_when_those_are_sorted():
    calls = [{"id": id, "type": "function", "function": {"name": "look", "arguments": "{}"}} for id in "ab"]
    urls = {id: f"data:image/png;base64,{picture(id.encode())}" for id in "ab"}
    results = [
        {
            "role": "tool",
            "tool_call_id": id,
            "content": [{"type": "text", "text": f"from {id}"}, {"type": "image_url", "image_url": {"url": urls[id]}}],
        }
        for id in "ba"
    ]
    with client_of(engine := Scripted(), seeing_template()) as client:
        ask(client, messages=[*HELLO, {"role": "assistant", "tool_calls": calls}, *results])
    assert engine.prompts[0].index("from a") < engine.prompts[0].index("from b")
    assert list(engine.jobs[0].images) == [urls["a"], urls["b"]]


def test_images_reach_the_engine_in_order():
    template, engine = seeing_template(), Scripted()
    small, large = picture(b"one"), picture(bytes(300_000))
    with client_of(engine, template) as client:
        for path, request in image_requests(small, large):
            assert client.post(path, json=request).status_code == 200
            assert [url.partition(",")[2] for url in engine.jobs[-1].images] == [small, large]
        for bad, reason in [("not base64", "base64"), (picture(bytes((8 << 20) + 1)), "bytes")]:
            for path, request in image_requests(small, bad):
                response = client.post(path, json=request)
                assert (response.status_code, reason in response.text) == (400, True)
    assert len(set(engine.prompts)) == 1 and engine.prompts[0].count("<s>") == 2


URL = "http://127.0.0.1:1/cat.png"
BAD = [
    ("/v1/responses", {}, "input"),
    ("/v1/responses", {"input": [7]}, "input[0]"),
    ("/v1/responses", {"input": [{"type": "web_search_call"}]}, "input[0].type"),
    ("/v1/responses", {"input": [{"type": "function_call", "name": "f", "arguments": "{}"}]}, "input[0].call_id"),
    (
        "/v1/responses",
        {"input": [{"role": "user", "content": [{"type": "input_image", "image_url": URL}]}]},
        "fetches nothing",
    ),
    (
        "/v1/responses",
        {"input": [{"role": "user", "content": [{"type": "input_file", "file_url": URL}]}]},
        "input[0].content[0]",
    ),
    ("/v1/responses", {"input": "hi", "background": True}, "background"),
    ("/v1/responses", {"input": "hi", "conversation": "c"}, "previous_response_id"),
    ("/v1/responses", {"input": "hi", "max_output_tokens": 0}, "max_output_tokens"),
    ("/v1/responses", {"input": "hi", "n": 2}, "one choice"),
    ("/v1/messages", {"messages": [{"role": "tool", "content": "hi"}]}, "messages[0].role"),
    (
        "/v1/messages",
        {"messages": [{"role": "user", "content": [{"type": "image", "source": {"type": "url", "url": URL}}]}]},
        "fetches nothing",
    ),
    (
        "/v1/messages",
        {"messages": [{"role": "user", "content": [{"type": "document", "source": {"type": "url", "url": URL}}]}]},
        "messages[0].content[0]",
    ),
    ("/v1/messages", {"messages": HELLO, "stop_sequences": [1]}, "stop_sequences"),
    ("/v1/messages", {"messages": HELLO, "tool_choice": {"type": "some"}}, "tool_choice.type"),
    ("/tokenize", {}, "prompt"),
    ("/detokenize", {"tokens": [10**6]}, "tokens"),
]


@pytest.mark.parametrize(("path", "body", "named"), BAD)
def test_a_bad_request_names_its_fault(engine, path, body, named):
    response = engine.client.post(path, json=body)
    assert (response.status_code, response.json()["error"]["type"]) == (400, "invalid_request_error")
    assert named in response.json()["error"]["message"]
    assert response.json().get("type") == ("error" if path == "/v1/messages" else None)


def test_tokenize_detokenize_and_render(engine):
    def post(path, **body):
        return engine.client.post(path, json=body).json()

    text, end = f"hello {END}", small_template().tokenizer.controls[END]
    plain, special = post("/tokenize", prompt=text), post("/tokenize", content=text, parse_special=True)
    assert (end in plain["tokens"], special["tokens"][-1], plain["count"]) == (False, end, len(plain["tokens"]))
    assert post("/detokenize", tokens=plain["tokens"])["prompt"] == text
    params, rendered = small_template().apply(REQUESTS[PATH]), post(f"{PATH}/render", **REQUESTS[PATH])
    assert rendered["token_ids"] == params.tokenize_prompt() == post("/tokenize", **REQUESTS[PATH])["tokens"]
    assert (rendered["grammar"], rendered["grammar_triggers"]) == (params.grammar, params.to_dict()["grammar_triggers"])
    assert post("/v1/responses/input_tokens", **REQUESTS["/v1/responses"])["input_tokens"] == len(rendered["token_ids"])
    assert not engine.jobs
