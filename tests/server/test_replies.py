"""What a client gets for what a model writes."""

import json
import random

import openai
import pytest

from chatcodec import PromptPart
from chatcodec.protocols.stops import Stops
from serving import CITY, END, HELLO, WEATHER, ask, call, small_template

CLOCK = {"type": "function", "function": {"name": "get_time"}}
FORCED = {"tools": [WEATHER, CLOCK], "tool_choice": "required"}
NAMED = {"tools": [WEATHER, CLOCK], "tool_choice": {"type": "function", "function": {"name": "get_weather"}}}


def answer_in(schema):
    return {"response_format": {"type": "json_schema", "json_schema": {"name": "answer", "schema": schema}}}


def test_reasoning_content_and_calls(each_client, mock, stream):
    text = f"<think>\nhm 🙂\n</think>\n\n한국어\u2028ok\n{call(city='東京')}\n{call('get_time')}{END}"
    mock.script = [text]
    reply = ask(each_client, stream, tools=[WEATHER, CLOCK])
    assert (reply["role"], reply["reasoning_content"], reply["content"]) == ("assistant", "hm 🙂", "한국어\u2028ok")
    calls = [(each["function"]["name"], json.loads(each["function"]["arguments"])) for each in reply["tool_calls"]]
    assert calls == [("get_weather", {"city": "東京"}), ("get_time", {})]
    assert len({each["id"] for each in reply["tool_calls"]}) == 2
    assert reply["finish_reason"] == "tool_calls"
    prompt = len(small_template().apply(HELLO, tools=[WEATHER, CLOCK]).tokenize_prompt())
    written = len(mock.ids(text))
    usage = reply["usage"]
    assert (usage["prompt_tokens"], usage["completion_tokens"], usage["total_tokens"]) == (
        prompt,
        written,
        prompt + written,
    )
    assert usage["completion_tokens_details"]["reasoning_tokens"] == len(mock.ids("<think>\nhm 🙂"))


def test_a_spelled_out_end_marker_is_text(each_client, mock):
    text = f"🙂 ends with {END}, you see"
    mock.script = [mock.tokenizer.encode([PromptPart(text, True)]), END]
    assert ask(each_client)["content"] == text


@pytest.mark.parametrize("field", ["max_tokens", "max_completion_tokens"])
def test_length(each_client, mock, stream, field):
    mock.script = ["one two three four five six" + END]
    reply = ask(each_client, stream, **{field: 3})
    assert reply["content"] == mock.tokenizer.decode(mock.ids(mock.script[0])[:3])
    assert (reply["finish_reason"], reply["usage"]["completion_tokens"]) == ("length", 3)
    assert ask(each_client, stream, **{field: len(mock.ids(mock.script[0]))})["finish_reason"] == "stop"


def test_no_engine_default_cuts_the_output(each_client, mock):
    mock.script = ["hello world " * 150 + END]
    assert ask(each_client)["content"] == "hello world " * 150
    assert ask(each_client, max_tokens=10**9)["finish_reason"] == "stop"


def test_a_stop_ends_the_generation(each_client, mock, stream):
    mock.script = ["a STOVE, a ST", 0.01, "OP and more", 30.0]
    reply = ask(each_client, stream, stop=["STOP", "never"])
    assert (reply["content"], reply["finish_reason"]) == ("a STOVE, a ", "stop")
    assert mock.abandoned.wait(5)


def test_stops_cut_neither_reasoning_nor_calls(client, mock, stream):
    mock.script = [f"<think>\nParis?\n</think>\n\nTo Par\n{call(city='Paris')}{END}"]
    reply = ask(client, stream, stop="Paris", tools=[WEATHER])
    assert (reply["reasoning_content"], reply["content"], len(reply["tool_calls"])) == ("Paris?", "To Par", 1)


def test_stops_under_any_chunking():
    rng = random.Random(0)
    for _ in range(3000):
        words = ["".join(rng.choices("ab\n", k=rng.randint(1, 5))) for _ in range(rng.randint(1, 3))]
        chunks = ["".join(rng.choices("ab\nc", k=rng.randint(0, 4))) for _ in range(5)]
        text, stops, sent = "".join(chunks), Stops(words), ""
        for chunk in chunks:
            sent += "" if stops.found else stops.feed(chunk)
        heads = (text[:end] for end in range(len(text) + 1))
        head = next((head for head in heads if head.endswith(tuple(words))), None)
        wanted = text if head is None else min((head.removesuffix(word) for word in words), key=len)
        assert (sent + stops.release(), bool(stops.found)) == (wanted, head is not None)


def test_a_broken_call_is_left_out(client, mock):
    mock.script = ['Hm.\n<tool_call>\n{"name": "get_weather", "arguments": {"city" ! }}\n</tool_call>' + END]
    reply = ask(client, tools=[WEATHER])
    assert (reply["content"], reply["finish_reason"], reply.get("tool_calls")) == ("Hm.", "invalid_tool_call", None)
    assert ask(client, True, tools=[WEATHER])["code"] == "invalid_output"


@pytest.mark.parametrize("fields", [{"tools": [WEATHER]}, FORCED])
def test_a_cut_call_is_left_out_and_whole_ones_stay(client, mock, fields):
    mock.script = [ids := mock.ids(call(city="Oslo") + '\n<tool_call>\n{"name": "get_weather", "arguments": {"ci')]
    reply = ask(client, max_tokens=len(ids), **fields)
    assert (reply.get("content"), reply["finish_reason"], len(reply["tool_calls"])) == (None, "length", 1)
    assert ask(client, True, max_tokens=len(ids), **fields)["code"] == "incomplete_call"


STRICT = {"tools": [{"type": "function", "function": WEATHER["function"] | {"strict": True}}]}
SLOPPY = {
    "type": "dict",
    "description": None,
    "properties": {"title": {"type": "float", "required": True, "minimum": None}, "type": {"const": {"type": "int"}}},
}
INVALID = [
    (answer_in(SLOPPY), '{"title": "Oslo"}', "/title"),
    (FORCED, "It is sunny.", "no call"),
    (FORCED, call(city=7), "/city"),
    (FORCED, call(), "required"),
    (FORCED, call("launch"), "does not allow"),
    (FORCED, '<tool_call>\n{"name": "get_weather", "arguments": {"city" ! }}\n</tool_call>', "broken call"),
    (NAMED, call("get_time"), "does not allow"),
    (STRICT, call(city="Oslo", extra=1), "extra"),
    (answer_in(CITY), "Oslo", "not valid JSON"),
    (answer_in(CITY), '{"city": "Oslo", "unit": "kelvin"}', "/unit"),
    (answer_in({"type": "array", "items": [{"type": "string"}]}), "[1]", "/0"),
    (answer_in({"type": "string", "pattern": "^(a+)+$"}), f'"{"a" * 60}!"', "schema"),
    ({"response_format": {"type": "json_object"}}, "[1]", "object"),
]


@pytest.mark.parametrize(("fields", "text", "reason"), INVALID)
def test_an_engine_that_fails_open_is_an_error(client, mock, stream, fields, text, reason):
    mock.script = [text + END]
    error = ask(client, stream, **fields)
    assert (error["status"], error["code"]) == ("event" if stream else 502, "invalid_output")
    assert reason in error["message"]
    assert not any(each["function"]["arguments"].endswith("}") for each in error.get("sent", {}).get("tool_calls", ()))


def test_a_second_call_where_one_was_asked_for(client, mock):
    mock.script = [f"{call(city='Oslo')}\n{call(city='Rome')}{END}"]
    assert "second call" in ask(client, **FORCED, parallel_tool_calls=False)["message"]


@pytest.mark.parametrize(
    ("fields", "text", "finish_reason"),
    [
        (NAMED, call(city="Oslo"), "tool_calls"),
        (FORCED, call("get_time"), "tool_calls"),
        (answer_in(CITY), '<think>\nhm\n</think>\n\n{"city": "Oslo"}', "stop"),
        (answer_in(CITY) | {"tools": [CLOCK]}, call("get_time"), "tool_calls"),
        (answer_in({"type": "number", "multipleOf": 0.1}), "0.3", "stop"),
        (answer_in(SLOPPY), '{"title": 1.5, "type": {"type": "int"}}', "stop"),
    ],
)
def test_valid_output_passes(client, mock, stream, fields, text, finish_reason):
    mock.script = [text + END]
    assert ask(client, stream, **fields)["finish_reason"] == finish_reason


def test_a_stop_that_breaks_an_answer_is_the_requests_fault(client, mock):
    mock.script = ['{"city": "Oslo"}' + END]
    error = ask(client, stop="}", **answer_in(CITY))
    assert (error["status"], error["param"]) == (400, "stop")


def test_the_openai_sdk_reads_it(client, mock):
    mock.script = [f"On it.\n{call(city='Oslo')}{END}"]
    with openai.OpenAI(base_url=f"{client.base_url}/v1", api_key="unused", max_retries=0) as sdk:
        assert [model.id for model in sdk.models.list()] == ["small"]
        with sdk.chat.completions.stream(model="small", messages=HELLO, **STRICT) as chunks:
            message = chunks.get_final_completion().choices[0].message
        assert (message.content, message.tool_calls[0].function.parsed_arguments) == ("On it.", {"city": "Oslo"})
        result = {"role": "tool", "tool_call_id": message.tool_calls[0].id, "content": "sunny"}
        mock.script = ["Sunny." + END]
        again = sdk.chat.completions.create(model="small", messages=[*HELLO, message, result], tools=[WEATHER])
        assert again.choices[0].message.content == "Sunny."
        with pytest.raises(openai.APIError, match="no call"):
            list(sdk.chat.completions.create(model="small", messages=HELLO, stream=True, **FORCED))


@pytest.mark.parametrize(("rest", "status"), [('"Oslo"}', None), ("7}", 502)])
def test_a_continued_answer_is_checked_with_its_prefill(client, mock, rest, status):
    mock.script = [rest + END]
    messages = [*HELLO, {"role": "assistant", "content": '{"city":'}]
    reply = ask(client, messages=messages, continue_final_message=True, **answer_in(CITY))
    assert reply.get("status") == status
    assert status or reply["content"] == rest


@pytest.mark.parametrize(
    ("schema", "good", "bad"),
    [
        ({"type": "string", "pattern": r"^[\w-.]+\@b\_c\\$"}, "a-.@b_c\\", "a,@b_c\\"),
        ({"type": "string", "pattern": r"\A(?P<word>a\ b)\Z"}, "a b", "a bc"),
        ({"type": "object", "patternProperties": {r"^x\_": {"type": "null"}}}, {"x_": None}, {"x_": 1}),
        ({"type": "object", "required": ["a", "a"]}, {"a": 1}, {}),
        ({"type": "string", "nullable": True}, None, 1),
    ],
)
def test_schemas_as_people_write_them_are_checked(client, mock, schema, good, bad):
    for value, status in ((good, None), (bad, 502)):
        mock.script = [json.dumps(value) + END]
        assert ask(client, **answer_in(schema)).get("status") == status
