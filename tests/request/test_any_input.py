"""Whatever JSON is put in whichever place of a request, only a ChatError comes out."""

import random
from contextlib import suppress
from copy import deepcopy

import pytest

import families
from chatcodec import ChatError, ChatTemplate, RenderInput

SCHEMA = {
    "type": "object",
    "properties": {"a": {"$ref": "#/$defs/A"}, "b": {"anyOf": [{"type": ["string", "null"]}], "description": "d"}},
    "required": ["a"],
    "$defs": {"A": {"type": "array", "items": {"enum": [1]}}},
}
CALL = {"id": "1", "type": "function", "function": {"name": "f", "arguments": '{"a": [1]}'}}
REQUEST = {
    "messages": [
        {"role": "system", "content": "s"},
        {"role": "user", "content": [{"type": "text", "text": "u"}], "name": "n"},
        {
            "role": "assistant",
            "content": "a",
            "reasoning_content": "r",
            "tool_calls": [CALL, {"name": "f", "arguments": {"k": 1}}],
        },
        {"role": "tool", "tool_call_id": "1", "content": "t"},
        {"role": "assistant", "content": "<think>r</think>a", "function_call": None, "refusal": None},
    ],
    "tools": [
        {"type": "function", "function": {"name": "f", "description": "d", "parameters": SCHEMA, "strict": False}}
    ],
    "documents": [{"title": "t"}],
    "tool_choice": "auto",
    "response_format": {"type": "text", "json_schema": {"schema": {}}},
    "chat_template_kwargs": {"enable_thinking": True},
    **dict.fromkeys(
        ["continue_final_message", "reasoning_effort", "grammar", "functions", "thinking", "reasoning", "now"]
    ),
}
JUNK = [
    None,
    True,
    0,
    -1.5,
    10**30,
    "",
    " ",
    "x",
    "json_schema",
    "assistant",
    "tool",
    "content",
    "\ud800",
    "\0",
    [],
    {},
    [[]],
    [None],
    ["x"],
    [{}],
]
JUNK += [
    {"a": None},
    {"type": "image"},
    {"type": []},
    [{"type": "image_url", "image_url": 3}],
    [{"type": "thinking"}],
    {"effort": 1},
    {1: 2},
]
BY_HAND = """{% for t in tools or [] %}{% for k, p in t.function.parameters.properties.items() %}{{ t.function.name + k + p.type + p.description }}
{% endfor %}{% endfor %}{% for m in messages %}{{ raise_exception('no') if (m.role == 'user') != (loop.index is odd) }}
<{{ m.role }}>{{ '' + m.content }}{% endfor %}"""


def places(value):
    if isinstance(value, (dict, list)):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from places(value[key])


@pytest.mark.parametrize(
    "source", [families.source("tagged_json"), families.source("python_call"), BY_HAND], ids=range(3)
)
def test_only_chat_errors_escape(source, rounds=1500):
    template, rng, applied = ChatTemplate(source), random.Random(0), 0
    for _ in range(rounds):
        request = deepcopy(REQUEST)
        for _ in range(rng.randint(1, 2)):
            holder, key = rng.choice(list(places(request)))
            holder[key] = deepcopy(rng.choice(JUNK))
        with suppress(ChatError):
            template.render(RenderInput.from_dict(request))
        with suppress(ChatError):
            params = template.apply(request, trusted_roles=rng.choice([(), ("assistant",)]))
            params.to_dict()
            params.parse("Fine.")
            applied += 1
    assert rounds / 5 < applied < rounds
