"""Kinds of output that other projects' parsers were reported to misread. Each input is written for this test."""

import pytest
from msgspec.structs import replace

from chatcodec.formats.records import Block, Pairs
from chatcodec.learning.overriding import apply_overrides
from families import FORMATS, chatml
from streams import calls_of, every_way

HERMES, QWEN = FORMATS["tagged_json"], FORMATS["key_in_tag"]
GLM = chatml(
    call=("<tool_call>{name}{args}</tool_call>",),
    pairs=Pairs(pair="<arg_key>{key}</arg_key><arg_value>{value}</arg_value>"),
    separator="",
)
GEMMA = chatml(
    call=("<|tool_call>call:{name}{{args}}<tool_call|>",),
    pairs=Pairs(pair="{key}:{value}", separator=",", quote='<|"|>', notation="bare"),
    separator="",
)
INVOKE = chatml(
    section=Block(open=("<calls>\n",), close=("</calls>",)),
    call=('<invoke name="{name}">\n{args}</invoke>\n',),
    pairs=Pairs(pair='<parameter name="{key}">{value}</parameter>\n'),
    separator="",
)
KIMI = chatml(
    section=Block(open=("<|tool_calls_section_begin|>",), close=("<|tool_calls_section_end|>",)),
    call=("<|tool_call_begin|>functions.{name}:{index}<|tool_call_argument_begin|>{args}<|tool_call_end|>",),
    id="functions.{name}:{index}",
    separator="",
)
HARMONY = apply_overrides(
    replace(
        chatml(call=(" to=functions.{name}<|channel|>commentary json<|message|>{args}",), anchored=True),
        reasoning=Block(open=("<|channel|>analysis<|message|>",), close=("<|end|><|start|>assistant",)),
        content=Block(open=("<|channel|>final<|message|>",)),
    ),
    "",
)
FUNCTION = "<tool_call>\n<function=save>\n%s</function>\n</tool_call>"
COUNT = "<parameter=count>\n2\n</parameter>\n"
BOTH = {"text": "tea", "count": 2}

# The report's address after https://github.com/, the Format, the output, and the arguments of the one call to `save`.
CALLS = {
    "ollama/ollama/pull/17914": (QWEN, FUNCTION % "<parameter=text>\ntea\n<parameter=count>\n2\n", BOTH),
    "anthropics/claude-code/issues/83088": (
        INVOKE,
        '<calls><invoke name="save"><parameter name="text">tea</text>\n<parameter name="count">2</parameter></invoke></calls>',
        BOTH,
    ),
    "sgl-project/sglang/pull/27337": (QWEN, FUNCTION % f"<parameter=text>\ntea\n</parameter/>\n{COUNT}", BOTH),
    "ml-explore/mlx-lm/pull/1881": (QWEN, FUNCTION % f"<parameter=text\ntea\n</parameter>\n{COUNT}", BOTH),
    "Neroued/ninfer/issues/138": (
        QWEN,
        FUNCTION % "<parameter=text>\ngrep '<parameter=path>\nx\n</parameter>' log\n</parameter>\n",
        {"text": "grep '<parameter=path>\nx\n</parameter>' log"},
    ),
    "areal-project/AReaL/pull/1458": (
        QWEN,
        FUNCTION % "<parameter=text>\n<parameter=path>x</parameter>\n</parameter>\n",
        {"text": "<parameter=path>x</parameter>"},
    ),
    "vllm-project/vllm/pull/47190": (
        GLM,
        "<tool_call>savetext</arg_key><arg_value>tea</arg_value></tool_call>",
        {"text": "tea"},
    ),
    "getsigit/sigit/pull/95": (
        GLM,
        "<tool_call>save<tool_call>text</arg_key><arg_value>tea</arg_value></tool_call>",
        {"text": "tea"},
    ),
    "vllm-project/vllm/pull/54971": (
        GLM,
        "<tool_call>save<arg_key><arg_key>text</arg_key><arg_value>tea</arg_value>"
        "<arg_key>count</arg_key></arg_key><arg_value>2</arg_value></tool_call>",
        BOTH,
    ),
    "exo-explore/exo/pull/2187": (
        GLM,
        "<tool_call>save<arg_key>text<arg_value>tea</arg_value><arg_key>count</arg_key><arg_value>2</arg_value></tool_call>",
        BOTH,
    ),
    "vllm-project/vllm/issues/51284": (
        GEMMA,
        '<|tool_call>call:save{tags:[\'tea\',"milk"],place:{"zip": "01"}}<tool_call|>',
        {"tags": ["tea", "milk"], "place": {"zip": "01"}},
    ),
    "vllm-project/vllm/pull/39440": (
        GEMMA,
        '<|tool_call>call:save{text:<|"|>f(a[0]),path:<|"|>b.py<|"|>}<tool_call|>',
        {"text": "f(a[0])", "path": "b.py"},
    ),
    "xorbitsai/inference/pull/5242": (
        GEMMA,
        '<|tool_call>call:save{text:<|"|>She said "tea", count: 3<|"|>,\ncount:2}<tool_call|>',
        {"text": 'She said "tea", count: 3', "count": 2},
    ),
    "jundot/omlx/pull/1854": (
        GEMMA,
        "<|tool_call>call:save{text:'a, b: {c}',count:2}<tool_call|>",
        {"text": "a, b: {c}", "count": 2},
    ),
    "diegosouzapw/OmniRoute/pull/13930": (
        INVOKE,
        '<calls>{"name": "save", "arguments": {"count": 2}}</parameter></calls>',
        {"count": 2},
    ),
    "ai-dynamo/frontend-crates/pull/245": (
        INVOKE,
        '<calls><invoke name="save"><parameter name="text">tea </calls> milk</parameter></invoke></calls>',
        {"text": "tea </calls> milk"},
    ),
    "vllm-project/vllm/issues/44060": (
        INVOKE,
        '<calls><invoke name="save"><parameter name="text"><parameter>\n  <a/></parameter>\n</b></parameter></invoke></calls>',
        {"text": "<parameter>\n  <a/></parameter>\n</b>"},
    ),
    "ggml-org/llama.cpp/pull/17376": (
        KIMI,
        '<|tool_call_section_begin|><|tool_call_begin|>functions.save:0<|tool_call_argument_begin|>{"count": 2}'
        "<|tool_call_end|><|tool_call_section_end|>",
        {"count": 2},
    ),
    "unslothai/unsloth/pull/5624": (
        KIMI,
        '<|tool_calls_section_begin|><|tool_call_begin|>functions.save<|tool_call_argument_begin|>{"count": 2}'
        "<|tool_call_end|><|tool_calls_section_end|>",
        {"count": 2},
    ),
    "NousResearch/hermes-agent/pull/742": (
        HERMES,
        '<think>Hm.</think>{"name": "save", "arguments": {"count": 2}}</tool_call>',
        {"count": 2},
    ),
}

# The same, with the content of a turn that has no call.
ANSWERS = {
    "ikawrakow/ik_llama.cpp/pull/2036": (HERMES, "Tea is ready.</think> Milk too.", "Tea is ready. Milk too."),
    "QwenLM/qwen-code/pull/11188": (
        HERMES,
        "<think>Hm.</think>End it with </think> there.",
        "End it with </think> there.",
    ),
    "ggml-org/llama.cpp/issues/27720": (HARMONY, "<|channel|>final 2<|message|>Tea.", "Tea."),
}


@pytest.mark.parametrize(("format", "output", "arguments"), CALLS.values(), ids=CALLS)
def test_a_reported_call(format, output, arguments):
    parsed = every_way(format, output)
    assert (calls_of(parsed), parsed["content"]) == ([("save", arguments)], None)
    assert "invalid_tool_calls" not in parsed


@pytest.mark.parametrize(("format", "output", "content"), ANSWERS.values(), ids=ANSWERS)
def test_a_reported_answer(format, output, content):
    assert every_way(format, output)["content"] == content
