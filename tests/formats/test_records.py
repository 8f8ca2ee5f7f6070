"""Dumping, loading and validating a Format; overrides; the opening; written calls."""

import json

import pytest
from msgspec.structs import replace

from chatcodec.base.errors import LoadError, RequestError
from chatcodec.formats.opening import Opening, opening
from chatcodec.formats.records import Block, Calls, Format, Pairs
from chatcodec.formats.writing import write_calls
from chatcodec.learning.overriding import apply_overrides, overrides
from families import FORMATS, VARIANTS, chatml
from streams import calls_of, every_way

ALL = FORMATS | VARIANTS


@pytest.mark.parametrize("format", ALL.values(), ids=ALL)
def test_json_round_trip(format):
    saved = ("\ufeff" + format.to_json().replace("\n", "\r\n")).encode()
    assert Format.from_json(saved) == Format.from_json(saved.decode()) == format


@pytest.mark.parametrize(
    ("fields", "named"),
    [
        ({"colour": 1}, "colour"),
        ({"version": 2}, "version"),
        ({"stops": [" "]}, "stops"),
        ({"reasoning": {"open": ["<t>"]}}, "reasoning"),
        ({"calls": {"call": []}}, "calls.call"),
        ({"calls": {"call": ["<c>{name}"]}}, "calls.call"),
        ({"calls": {"call": ["<c>{args}"]}}, "calls.call"),
        ({"calls": {"call": ["{object}"]}}, "calls.object"),
        ({"calls": {"call": ["{object}"], "object": "{name} {args}"}}, "calls.object"),
        ({"calls": {"call": ["{name}{args}"], "pairs": {"pair": "{value}"}}}, "calls.pairs.pair"),
        ({"calls": {"call": ["{name}{args}"], "pairs": {"pair": "{key}={value}", "notation": "tags"}}}, "item"),
    ],
)
def test_a_bad_field_is_named(fields, named):
    with pytest.raises(LoadError, match=named):
        Format.from_json(json.dumps(fields))


def test_a_file_with_the_multiline_note_loads_whole():
    calls = {"call": ["<c>{name}</c>{args}"], "section": {}, "separator": "", "multiline": True, "anchored": True}
    origins = {"calls": "learned, override missing-opener"}
    saved = {"version": 1, "content": {}, "calls": calls, "stops": ["<e>"], "origins": origins}
    loaded = Format.from_json(json.dumps(saved))
    del calls["multiline"]
    assert json.loads(loaded.to_json()) == saved


def test_name_and_markers():
    format = FORMATS["tagged_json"]
    assert format.name == "JSON object calls after <tool_call>; reasoning in <think>"
    assert set(format.markers) == {"<|im_end|>", "<think>", "</think>", "<tool_call>", "</tool_call>"}


@pytest.mark.parametrize("format", ALL.values(), ids=ALL)
def test_a_callers_text_is_written_as_input(format):
    parts = write_calls(format, [("zid", "zname", {"zkey": ["zitem", {"zinner": "zdeep"}], "zother": "zvalue"})])
    assert "z" not in "".join(part.text for part in parts if not part.is_input)
    assert not any(marker in part.text for part in parts if part.is_input for marker in format.markers)


def test_calls_that_were_not_learned_cannot_be_written():
    with pytest.raises(RequestError, match="too odd"):
        write_calls(Format(unlearned="too odd"), [("id", "name", {})])


@pytest.mark.parametrize(
    ("family", "tail", "prefilled", "expected"),
    [
        ("tagged_json", "<think> is a tag<|im_start|>assistant\n", "", Opening()),
        ("tagged_json", "<|im_start|>assistant\n<think>\n", "", Opening(place="reasoning")),
        ("tagged_json", "<|im_start|>assistant\n<think></think>", "", Opening(reasoned=True)),
        ("tagged_json", "</result><think>\n", "", Opening(place="reasoning")),
        ("tagged_json", "</result>", "", Opening()),
        ("tagged_json", "<|im_start|>assistant\n", "<think>So", Opening(place="reasoning", continued=True)),
        ("tagged_json", "<|im_start|>assistant\n", "So", Opening(place="content", reasoned=True, continued=True)),
        ("tagged_json", "", "[1", Opening(place="content", reasoned=True, continued=True, answer="[1")),
        ("tagged_json", "<|im_start|>assistant\n", "<tool_call>{", Opening(written="<tool_call>{")),
        ("channels", "<|end|><|start|>assistant", "", Opening()),
        ("channels", "<|end|><|start|>assistant<|lane|>", "", Opening(written="<|lane|>")),
    ],
)
def test_opening(family, tail, prefilled, expected):
    assert opening(FORMATS[family], tail, prefilled) == expected


OBJECT = FORMATS["tagged_json"].calls.object
BARE = Format(stops=("<|end|>",))
IDLE = '{"name": "idle", "arguments": {}}'

# What was learned, the template's source, and an output that only the override makes readable.
OVERRIDDEN = {
    "gemma-4": (BARE, "<|channel> <channel|>", "<|channel>thought\nHm.<channel|>"),
    "harmony": (
        replace(BARE, calls=Calls(call=(" to=functions.{name}<|channel|>commentary json<|message|>{args}",))),
        "",
        "<|channel|>commentary to=functions.idle <|constrain|>json<|message|>{}",
    ),
    "mistral-v11": (chatml(call=("[TOOL_CALLS]{name}[CALL_ID]{id}[ARGS]{args}",)), "", "[TOOL_CALLS]idle[ARGS]{}"),
    "mistral-v7": (
        replace(BARE, calls=replace(FORMATS["json_array"].calls, section=Block(open=("[TOOL_CALLS][",), close=("]",)))),
        "tojson|safe",
        '[TOOL_CALLS][{"name": "idle", "arguments": {}, "id": "a"}]'.replace('"', "&#34;"),
    ),
    "qwen3-coder": (FORMATS["key_in_tag"], "", "<function=idle>\n</function>\n</tool_call>"),
    "llama-3": (replace(FORMATS["bare_json"], header="<|start_header_id|>"), "", f"<|python_tag|>{IDLE}<|eom_id|>"),
    "llama-4": (
        replace(VARIANTS["bare_python"], header="<|header_start|>"),
        "",
        "<|python_start|>[idle()]<|python_end|>",
    ),
    "kimi-k2": (
        chatml(
            call=("<|tool_call_begin|>functions.{name}:{index}<|tool_call_argument_begin|>{args}<|tool_call_end|>",)
        ),
        "",
        "<|tool_call_begin|>idle:0<|tool_call_argument_begin|>{}<|tool_call_end|>",
    ),
    "deepseek-dsml": (
        chatml(call=('<｜DSML｜invoke name="{name}">{args}</｜DSML｜invoke>',), pairs=Pairs(pair="<{key}>{value}</>")),
        "",
        '<｜DSML｜invoke name="idle"/>',
    ),
    "phi-4-mini": (chatml(call=("{object}",), object=OBJECT), "functools[", f"functools[{IDLE}]"),
    "granite-3": (BARE, "<|tool_call|> followed by a JSON list", f"<|tool_call|>[{IDLE}]"),
    "lfm2": (BARE, "<|im_start|>List of tools: ", "<|tool_call_start|>[idle()]<|tool_call_end|>"),
    "glm-4": (BARE, "<|assistant|>请使用 Json 格式表示调用的参数", "idle\n{}<|observation|>"),
    "phi-4-reasoning": (BARE, "<think></think>", "<think>Hm.</think>"),
    "mistral-reasoning": (BARE, "[THINK][/THINK]", "[THINK]Hm.[/THINK]"),
    "apertus": (BARE, "<|inner_prefix|><|inner_suffix|>", "<|inner_prefix|>Hm.<|inner_suffix|>"),
    "apriel": (
        BARE,
        "[BEGIN FINAL RESPONSE]",
        "Here are my reasoning steps:\nHm.\n[BEGIN FINAL RESPONSE]\n[END FINAL RESPONSE]",
    ),
    "lfm2.5": (VARIANTS["python_without_escapes"], "", "[idle(text='a\\', b=\\'c')]"),
    "hunyuan-a13b": (
        replace(
            chatml(section=Block(open=("<tool_calls>[",)), call=("{object}",), object=OBJECT), header="<|extra_0|>"
        ),
        "",
        "<think>Hm.</think>\n<answer>\n</answer>",
    ),
    "granite-3.3": (
        replace(BARE, reasoning=Block(open=("<t>",), close=("</t>",))),
        "<response></response>",
        "<t>Hm.</t><response></response>",
    ),
}


@pytest.mark.parametrize("channel", ["commentary", "analysis"])
@pytest.mark.parametrize("recipient", ["functions.idle", "functions.idle code", "idle", "idle <|constrain|>json"])
def test_a_channel_call_has_many_headers(channel, recipient):
    format = apply_overrides(*OVERRIDDEN["harmony"][:2])
    assert calls_of(every_way(format, f"<|channel|>{channel} to={recipient}<|message|>{{}}")) == [("idle", {})]


def test_a_semicolon_joins_only_calls():
    format = apply_overrides(*OVERRIDDEN["llama-3"][:2])
    parsed = every_way(format, f"{IDLE}; {IDLE}; done")
    assert (calls_of(parsed), parsed["content"]) == ([("idle", {})] * 2, "; done")


@pytest.mark.parametrize("name", overrides())
def test_each_override_reads_what_its_format_could_not(name):
    learned, source, output = OVERRIDDEN[name]
    format = apply_overrides(learned, source)
    parsed = every_way(format, output)
    assert parsed != every_way(learned, output)
    assert parsed["content"] is None and "invalid_tool_calls" not in parsed
    assert (
        calls_of(parsed) in ([("idle", {})], [("idle", {"text": "a', b='c"})]) or parsed["reasoning_content"] == "Hm."
    )
    assert f"override {name}" in format.to_json()
