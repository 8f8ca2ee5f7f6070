"""Fuzzes the server, from a request to its validated reply, in all three protocols: `python fuzz/server.py`.

An input picks a valid request, changes a few of its values, and makes up what the model writes. The request is sent
whole and streamed. No answer may be a 500, a call that a client could run must be a JSON object, and a stream that
ends well must have given what the whole reply has.
"""

import asyncio
import copy
import json
import logging

import atheris
from harness import fuzz

with atheris.instrument_imports(include=["chatcodec.protocols", "chatcodec.server", "chatcodec.schema"]):
    from chatcodec.server import MemoryStore, create_app
    from serving import CITY, END, Scripted, call, small_template

TREE = {"anyOf": [{"type": "array", "items": {"$ref": "#"}}, {"type": "string", "pattern": "^(a+)+$"}]}
FUNCTION = {"name": "get_weather", "description": "Weather.", "parameters": CITY, "strict": True}
REGEX = {"type": "grammar", "syntax": "regex", "definition": "[a-z]+"}
IMAGE = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "AAAA"}}
REQUESTS = {
    "/v1/chat/completions": {
        "messages": [
            {"role": "user", "content": [{"type": "text", "text": "hi"}]},
            {"role": "assistant", "tool_calls": [{"id": "c", "type": "custom", "custom": {"name": "p", "input": "x"}}]},
            {"role": "tool", "tool_call_id": "c", "content": "ok"},
        ],
        "tools": [{"type": "function", "function": FUNCTION}, {"type": "custom", "custom": {"name": "p"}}],
    },
    "/v1/responses": {
        "instructions": "Be brief.",
        "input": [
            {"role": "user", "content": [{"type": "input_text", "text": "hi"}]},
            {"type": "reasoning", "summary": [], "encrypted_content": "chatcodec:aG0="},
            {"type": "function_call", "call_id": "c", "name": "get_weather", "arguments": "{}"},
            {"type": "function_call_output", "call_id": "c", "output": "ok"},
        ],
        "tools": [
            {"type": "function", **FUNCTION},
            {"type": "custom", "name": "p", "format": REGEX},
            {"type": "namespace", "name": "n", "description": "N.", "tools": [{"type": "function", "name": "f"}]},
        ],
    },
    "/v1/messages": {
        "system": [{"type": "text", "text": "Be brief."}],
        "messages": [
            {"role": "user", "content": [{"type": "document", "source": {"type": "text", "data": "hi"}}]},
            {"role": "assistant", "content": [{"type": "tool_use", "id": "c", "name": "get_weather", "input": {}}]},
            {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "c", "content": "ok"}]},
        ],
        "tools": [{"name": "get_weather", "input_schema": CITY, "strict": True}],
    },
}
SETTINGS = [
    *({"tool_choice": each} for each in ("required", "none", {"type": "any"}, {"type": "function", "name": "p"})),
    {"tool_choice": {"type": "allowed_tools", "mode": "auto", "tools": [{"type": "function", "name": "get_weather"}]}},
    {"response_format": {"type": "json_schema", "json_schema": {"schema": TREE}}},
    {"text": {"format": {"type": "json_schema", "schema": CITY}}},
    {"output_config": {"effort": "low", "format": {"schema": TREE}}},
    {"thinking": {"type": "enabled", "budget_tokens": 3, "display": "omitted"}, "reasoning": {"effort": "none"}},
    {"stop": ["lo", "\n"], "n": 2, "logprobs": True, "top_logprobs": 1},
    {"max_tokens": 12, "logit_bias": {"5": 1}, "chat_template_kwargs": {"enable_thinking": False}},
    {"previous_response_id": "resp_" + "0" * 32, "store": False, "thread": {"type": "create"}},
]
PIECES = [
    *(
        call(city="Oslo"),
        call("p", input='a"\\\n🙂'),
        call("n__f"),
        '{"city": "Oslo"}',
        END,
        "<think>\n",
        "\n</think>\n\n",
    ),
    *("<tool_call>\n", "\n</tool_call>", '{"name": "get_weather", "arguments": ', '{"name": "p", "arguments": '),
    *(
        '{"city": "',
        '{"input": "',
        '"}',
        "}",
        "[",
        "]",
        '"',
        "\\",
        "\\ud83d",
        "\\u00e9",
        "a" * 40,
        "hello ",
        "\n",
        "🙂",
    ),
    *("[" * 500, "1e999", "\u2028"),
]


def values_in(value):
    yield value
    for member in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        yield from values_in(member)


ATOMS = [None, True, False, 0, -1, 2**70, 0.5, "", [], {}, "assistant", "item_reference", "web_search", "input_image"]
VALUES = [*ATOMS, *values_in([IMAGE, *REQUESTS.values(), *SETTINGS])]
KEYS = sorted({key for value in VALUES if isinstance(value, dict) for key in value} | {"image_url", "namespace"})

engine, loop = Scripted(context=4000), asyncio.new_event_loop()
app = create_app(small_template(), engine, "small", store=MemoryStore(1 << 20), keep_alive=60)
logging.getLogger("chatcodec").addHandler(logging.StreamHandler())


def changed(request, source):
    for _ in range(source.ConsumeIntInRange(0, 4)):
        holder = source.PickValueInList([each for each in values_in(request) if isinstance(each, (dict, list))])
        value = copy.deepcopy(source.PickValueInList(VALUES)) if source.ConsumeBool() else source.ConsumeUnicode(3)
        if isinstance(holder, list):
            at = source.ConsumeIntInRange(0, len(holder))
            holder[at : at + source.ConsumeBool()] = [value]
        else:
            holder[source.PickValueInList(list(holder) if holder and source.ConsumeBool() else KEYS)] = value
    return request


async def post(path, request):
    headers, sent = [(b"host", b"localhost"), (b"content-type", b"application/json")], []
    incoming = asyncio.Queue()
    incoming.put_nowait({"type": "http.request", "body": json.dumps(request).encode()})

    async def send(message):
        sent.append(message)

    await app({"type": "http", "method": "POST", "path": path, "headers": headers}, incoming.get, send)
    text = b"".join(each["body"] for each in sent[1:]).decode()
    assert sent[0]["status"] != 500 and "its log says why" not in text and not sent[-1].get("more_body")
    return sent[0]["status"], text


def texts_in(whole):
    """The answer of a whole reply's first choice, and the arguments of its function calls."""
    if "choices" in whole:
        message = whole["choices"][0]["message"]
        calls = [each["function"]["arguments"] for each in message.get("tool_calls", ()) if "function" in each]
        return message["content"] or "", list(map(json.loads, calls))
    if "output" in whole:
        text = "".join(item["content"][0]["text"] for item in whole["output"] if item["type"] == "message")
        return text, [json.loads(item["arguments"]) for item in whole["output"] if "arguments" in item]
    blocks = whole["content"]
    return "".join(each.get("text", "") for each in blocks), [each["input"] for each in blocks if "input" in each]


def texts_sent(events):
    text, calls = "", {}
    for event in events:
        kind, delta = event.get("type"), event.get("delta")
        if kind == "response.output_text.delta" or (kind == "content_block_delta" and "text" in delta):
            text += delta if isinstance(delta, str) else delta["text"]
        elif kind == "response.function_call_arguments.delta":
            calls.setdefault(event["output_index"], []).append(delta)
        elif kind == "content_block_delta" and "partial_json" in delta:
            calls.setdefault(event["index"], []).append(delta["partial_json"])
        for delta in (choice["delta"] for choice in event.get("choices", ()) if not choice["index"]):
            text += delta.get("content", "")
            for part in (each for each in delta.get("tool_calls", ()) if "function" in each):
                calls.setdefault(part["index"], []).append(part["function"]["arguments"])
    return text, [json.loads("".join(pieces)) for pieces in calls.values()]


def check(data):
    source = atheris.FuzzedDataProvider(data)
    path = source.PickValueInList(list(REQUESTS))
    request = copy.deepcopy(REQUESTS[path] | (source.PickValueInList(SETTINGS) if source.ConsumeBool() else {}))
    request = changed(request, source)
    engine.reset()
    engine.size = source.PickValueInList([1, 3, 1000])
    engine.script = "".join(source.PickValueInList(PIECES) for _ in range(source.ConsumeIntInRange(0, 12)))
    status, whole = loop.run_until_complete(post(path, request | {"stream": False}))
    if status == 200:
        assert all(isinstance(arguments, dict) for arguments in texts_in(json.loads(whole))[1])
    streamed, text = loop.run_until_complete(post(path, request | {"stream": True}))
    events = [json.loads(line[6:]) for line in text.splitlines() if line.startswith("data: {")]
    if streamed == 200 and "error" not in events[-1]:
        assert status == 200 and texts_sent(events) == texts_in(json.loads(whole))


if __name__ == "__main__":
    fuzz(check, "-max_len=96", "-len_control=0")
