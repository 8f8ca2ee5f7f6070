"""One case for each parse policy. Every output is parsed whole and in chunks."""

import pytest
from msgspec.structs import replace

from chatcodec.base.errors import ParseError, RequestError
from chatcodec.base.limits import Limits
from chatcodec.base.records import Tool
from chatcodec.formats.opening import opening
from chatcodec.parsing.events import (
    ArgumentText,
    CallBegun,
    CallEnded,
    CallFailed,
    ContentText,
    ReasoningText,
    TurnEnded,
)
from families import FORMATS, VARIANTS
from streams import calls_of, every_way, fed, joined, message, parser, stream, turn, written

ALL = FORMATS | VARIANTS
IDLE = '<tool_call>\n{"name": "idle", "arguments": {}}\n</tool_call>'
SAVE = '<tool_call>{"name": "save", %s}</tool_call>'
FUNCTION = "<tool_call>\n<function=save>\n%s</function>\n</tool_call>"
KIMI = "<|call|>functions.idle:4<|args|>{}<|call_end|>"
idle = ("idle", {})


def save(**arguments):
    return [("save", arguments)]


# family, output, content, calls, how many are invalid
CASES = {
    "text joins across a call": ("tagged_json", f"One\n{IDLE}\ntwo", "One\n\ntwo", [idle], 0),
    "newlines before a call are framing": ("tagged_json", f"One \n\n{IDLE}\n", "One ", [idle], 0),
    "an opener in prose": ("tagged_json", "Use <tool_call> or <think>.", "Use <tool_call> or <think>.", [], 0),
    "an opener at the end": ("tagged_json", "Now\n<tool_call>", "Now", [], 1),
    "half an opener at the end": ("tagged_json", "Now <tool_", "Now <tool_", [], 0),
    "a cut second call": ("tagged_json", IDLE + '<tool_call>{"name": "save"', None, [idle], 1),
    "a broken call, then a whole one": ("tagged_json", SAVE % '"arguments": {"a": }' + IDLE, None, [idle], 1),
    "no closer, then a whole call": ("tagged_json", IDLE.removesuffix("</tool_call>") + IDLE, None, [idle] * 2, 0),
    "a stop in place of the closer": ("tagged_json", IDLE.replace("</tool_call>", "<|im_end|>"), None, [idle], 0),
    "a synonym and an unknown key": ("tagged_json", SAVE % '"x": [1], "parameters": {"a": 1}', None, save(a=1), 0),
    "arguments as a string": ("tagged_json", SAVE % '"arguments": "{\\"a\\": 1}"', None, save(a=1), 0),
    "arguments as a list": ("tagged_json", SAVE % '"arguments": [1]', None, [], 1),
    "arguments in Python": (
        "tagged_json",
        SAVE % "\"arguments\": {'a': (None, 'b\\'c')}",
        None,
        save(a=[None, "b'c"]),
        0,
    ),
    "a raw newline in JSON": ("tagged_json", SAVE % '"arguments": {"a": "b\nc"}', None, save(a="b\nc"), 0),
    "trailing commas": (
        "python_call",
        "<|calls|>[save(tags=('a', ), place={'zip': ',]',\n},\n)]<|calls_end|>",
        None,
        save(tags=["a"], place={"zip": ",]"}),
        0,
    ),
    "triple quotes": (
        "python_call",
        '<|calls|>[save(text="""a\n"b" ""c\'""", tags=["", \'\'\'d\'e\'\'\'])]<|calls_end|>',
        None,
        save(text='a\n"b" ""c\'', tags=["", "d'e"]),
        0,
    ),
    "triple quotes in an object": (
        "tagged_json",
        '<tool_call>{"""name""": "save", "arguments": {"tags": ["", """a"""]}}</tool_call>',
        None,
        save(tags=["", "a"]),
        0,
    ),
    "a docstring as a raw value": (
        "key_in_tag",
        '<tool_call>\n<function=save>\n<parameter=other>\n"""a"""\n</parameter>\n</function>\n</tool_call>',
        None,
        save(other='"""a"""'),
        0,
    ),
    "a comma too many": ("tagged_json", SAVE % '"arguments": {"a": [1,,]}', None, [], 1),
    "plain quotes for custom ones": ("bare_keys", '<|call>call:save{text:"a"}<call|>', None, save(text="a"), 0),
    "nothing where JSON would be": ("name_then_json", "<|calls|>" + KIMI.replace("{}", ""), None, [idle], 0),
    "a brace that starts no JSON": ("key_in_tag", FUNCTION % "{oops>\n" + FUNCTION % "", None, save(), 1),
    "NaN": ("tagged_json", SAVE % '"arguments": {"a": NaN}', None, [], 1),
    "no arguments": ("tagged_json", '<tool_call>{"name": "idle"}</tool_call>', None, [idle], 0),
    "no name": ("tagged_json", '<tool_call>{"arguments": {}}</tool_call>', None, [], 1),
    "JSON that names no tool": (
        "bare_json",
        '{"name": "x", "parameters": {}}',
        '{"name": "x", "parameters": {}}',
        [],
        0,
    ),
    "JSON with no arguments": ("bare_json", '{"name": "idle"}', '{"name": "idle"}', [], 0),
    "a bare call in prose": ("bare_json", 'See {"name": "idle", "parameters": {}}', ..., [], 0),
    "a bare list that is cut": ("bare_python", '[idle(), save(text="a', None, [], 1),
    "a list of other things": ("bare_python", "[print(1)] and [2]", ..., [], 0),
    "no section closer": ("name_then_json", "<|calls|>" + KIMI, None, [idle], 0),
    "an empty section": ("name_then_json", "Hi<|calls|><|calls_end|>", "Hi", [], 0),
    "noise in a section": ("name_then_json", f"<|calls|> so {KIMI} and <|calls_end|>", None, [idle], 2),
    "two names": ("named_object", '<|call|>idle<|json|>{"name": "save", "args": {}}<|done|>', None, [], 1),
    "padding goes once": (
        "key_in_tag",
        FUNCTION % "<parameter=text>\n\n a\n\n</parameter>\n",
        None,
        save(text="\n a\n"),
        0,
    ),
    "no last closer": ("key_in_tag", FUNCTION % "<parameter=text>\na\n", None, save(text="a"), 0),
    "a value of another type": (
        "key_in_tag",
        FUNCTION % "<parameter=count>\nsoon\n</parameter>",
        None,
        save(count="soon"),
        0,
    ),
    "a stated type wins": (
        "typed_tags",
        '<calls><invoke name="save"><arg name="count" string="true">7</arg>'
        '<arg name="text" string="false">7</arg></invoke>',
        None,
        save(count="7", text=7),
        0,
    ),
    "a quote that is data": (
        "python_without_escapes",
        "[save(text='it's f('a') ok')]",
        None,
        save(text="it's f('a') ok"),
        0,
    ),
    "no quotes": (
        "python_without_quotes",
        "[save(text=a, (b) c, count=1, path=7)]",
        None,
        save(text="a, (b) c", count=1, path="7"),
        0,
    ),
    "all in quotes": (
        "python_all_quoted",
        '[save(count="1", tags="[\'a\']", text="1")]',
        None,
        save(count=1, tags=["a"], text="1"),
        0,
    ),
    "no commas": (
        "python_without_commas",
        '[save(flag=truecount=1text="a")]',
        None,
        save(flag=True, count=1, text="a"),
        0,
    ),
    "empty nested values": (
        "nested_tags",
        '<calls><invoke name="save"><tags></tags><place></place><text></text></invoke>',
        None,
        save(tags=[], place={}, text=""),
        0,
    ),
    "tags in a nested string": (
        "nested_tags",
        '<calls><invoke name="save"><text><b>x</b></text></invoke>',
        None,
        save(text="<b>x</b>"),
        0,
    ),
    "a recipient in prose": ("channels", "<|lane|>answer<|body|>Set to=tools.idle", "Set to=tools.idle", [], 0),
    "a closer cut short": ("channels", "<|lane|>answer<|body|>Done<|end|>", "Done", [], 0),
}


@pytest.mark.parametrize(("family", "output", "content", "calls", "invalid"), CASES.values(), ids=CASES)
def test_policy(family, output, content, calls, invalid):
    parsed = every_way(ALL[family], output)
    assert parsed["content"] == (output if content is ... else content)
    assert calls_of(parsed) == calls
    assert len(parsed.get("invalid_tool_calls", ())) == invalid


TAGGED = FORMATS["tagged_json"]


@pytest.mark.parametrize(
    ("output", "reasoning", "content", "calls"),
    [
        (f"<think>\nTry {IDLE} or <|im_end|>.\n</think>\n\nNo.", f"Try {IDLE} or <|im_end|>.", "No.", []),
        (f"<think>\nSo:\n{IDLE}", "So:", None, [idle]),
        ("<think>\nThe <tool_call> tag", "The <tool_call> tag", None, []),
        ("<think>\nCut<|im_end|>\n", "Cut", None, []),
        ("</think>\n\n    indented", None, "    indented", []),
    ],
)
def test_reasoning(output, reasoning, content, calls):
    parsed = every_way(TAGGED, output)
    assert (parsed["reasoning_content"], parsed["content"], calls_of(parsed)) == (reasoning, content, calls)


@pytest.mark.parametrize(
    ("schema", "text", "value"),
    [
        ({"$ref": "#/$defs/code"}, "007", "007"),
        ({"$ref": "#/$defs/code"}, "7", "7"),
        ({"$ref": "#/$defs/loop"}, "7", 7),
        ({"anyOf": [{"$ref": "#/$defs/code"}, {"type": "null"}]}, "null", None),
        ({"anyOf": [{"$ref": "#/$defs/code"}, {"type": "null"}]}, "None", "None"),
        ({"type": ["string", "null"]}, "7", "7"),
        ({"type": ["string", "integer"]}, "7", 7),
        ({"type": ["string", "integer"]}, "7.5", "7.5"),
        ({"allOf": [{"type": "boolean"}]}, " TRUE ", True),
        ({"enum": ["1", "2"]}, "1", "1"),
        ({}, "[1, {'a': None}]", [1, {"a": None}]),
        ({}, '"quoted"', '"quoted"'),
        ({"enum": [0, "7"], "const": "7"}, "7", "7"),
        ({"type": ["string", "integer"], "allOf": [{"$ref": "#/$defs/code"}]}, "7", "7"),
        ({"type": ["string", "number"], "enum": ["7", "8"]}, "7", "7"),
        ({"$ref": "#zip", "$defs": {"zip": {"$anchor": "zip", "type": "string"}}}, "7", "7"),
        ({"type": 5, "anyOf": 5, "$ref": 5}, "[1", "[1"),
    ],
)
def test_the_schema_types_a_raw_value(schema, text, value):
    definitions = {"code": {"type": "string"}, "loop": {"$ref": "#/$defs/loop"}}
    tools = {"f": Tool("f", {"properties": {"a": schema}, "$defs": definitions})}
    output = f"<tool_call>f<key>a</key><value>{text}</value></tool_call>"
    assert calls_of(every_way(FORMATS["key_value_tags"], output, tools=tools)) == [("f", {"a": value})]


@pytest.mark.parametrize("format", FORMATS.values(), ids=FORMATS)
def test_odd_names_and_keys(format):
    tools = {"ns:my tool": Tool("ns:my tool", {"properties": {"a:b c": {"type": "string"}}})}
    calls = [("ns:my tool", {"a:b c": "1"})]
    assert calls_of(every_way(format, written(format, calls), tools=tools)) == calls


def test_numbers_keep_their_digits():
    arguments = f'{{"a": {"9" * 5000}, "b": 0.10000000000000000001, "c": 1e999}}'
    parsed = every_way(TAGGED, SAVE % f'"arguments": {arguments}')
    assert parsed["tool_calls"][0]["function"]["arguments"] == arguments


@pytest.mark.parametrize(
    ("family", "output", "ids"),
    [
        ("name_then_json", "<|calls|>" + KIMI + KIMI, ["functions.idle:4", "made00001"]),
        (
            "json_array",
            '[CALLS][{"name": "idle", "arguments": {}, "id": "own"}, {"name": "idle"}]',
            ["own", "made00001"],
        ),
        ("no_closer", "[CALL]idle[ID]own[ARGS]{}[CALL]idle[ARGS]{}", ["own", "made00001"]),
    ],
)
def test_ids_are_the_models_own_unless_missing_or_repeated(family, output, ids):
    assert [call["id"] for call in every_way(ALL[family], output)["tool_calls"]] == ids


def test_an_unknown_tool_is_flagged():
    calls = every_way(TAGGED, IDLE + IDLE.replace("idle", "other"))["tool_calls"]
    assert [call.get("unknown_tool") for call in calls] == [None, True]


def test_parse_raises_with_what_it_could_read():
    cut = '<tool_call>\n{"name": "save", "arguments": {"text": "a'
    with pytest.raises(ParseError, match="ends before") as raised:
        parser(TAGGED).parse(IDLE + cut)
    assert calls_of(raised.value.message) == [idle]
    assert raised.value.message["invalid_tool_calls"][0]["raw"] == cut


@pytest.mark.parametrize("format", FORMATS.values(), ids=FORMATS)
def test_partial_calls_stream_a_string_as_it_comes(format):
    output = written(format, save(text="x" * 40))
    _, (call,) = joined(fed_so_far(format, output[: output.index("xxx") + 20]))
    assert (call["name"], call["arguments"]) == ("save", '{"text": "' + "x" * 20)


def fed_so_far(format, text):
    parser = stream(format, partial_calls=True)
    return [delta for character in text for delta in parser.feed(character)]


def test_the_message_is_current_and_a_stop_ends_the_stream():
    parser = stream(TAGGED)
    assert [parser.feed(chunk) for chunk in ("a", "b", "")] == [[{"content": "a"}], [{"content": "b"}], []]
    assert (parser.message["content"], parser.ended) == ("ab", False)
    assert fed(parser, ["<|im_end|>", "more"]) == []
    assert (parser.message["content"], parser.ended) == ("ab", True)


def test_events_keep_the_order_of_the_output():
    reader = parser(TAGGED)
    assert (reader.feed("<think>Hm"), reader.in_reasoning) == ([ReasoningText("Hm")], True)
    assert fed(reader, [f"</think>One{IDLE}two<|im_end|>"]) == [
        ContentText("One"),
        CallBegun(0, "made00000", "idle"),
        ArgumentText(0, "{}"),
        CallEnded(0, "made00000", "idle", "{}"),
        ContentText("two"),
        TurnEnded(stopped=True),
    ]
    assert not reader.in_reasoning


@pytest.mark.parametrize(("partial_calls", "index"), [(False, None), (True, 0)])
def test_a_failed_call_has_an_index_only_if_it_began(partial_calls, index):
    cut = '<tool_call>{"name": "save", "arguments": {"text": "a'
    events = fed(parser(TAGGED, partial_calls=partial_calls), cut)
    assert events[-2:] == [CallFailed(index, cut, "the output ends before the call does"), TurnEnded(stopped=False)]


def test_a_stop_of_words_counts_at_the_start_of_a_line():
    format = replace(TAGGED, stops=("\nUser:",), before_stop="\n")
    assert every_way(format, "The User: field\nUser: next")["content"] == "The User: field"


@pytest.mark.parametrize(
    ("family", "tail", "prefilled", "output", "expected"),
    [
        ("tagged_json", "<think>\n", "", "Hm\n</think>\n\nYes", ("Hm", "Yes", [])),
        ("tagged_json", "<think>\n", "", "<think>\nHm</think>Yes", ("Hm", "Yes", [])),
        ("tagged_json", "<think>\n\n</think>\n\n", "", "Yes", (None, "Yes", [])),
        ("tagged_json", "<think>\n", "Let", "\nme</think>Yes", ("\nme", "Yes", [])),
        ("tagged_json", "", "It is", " <think> so", (None, " <think> so", [])),
        ("tagged_json", "", 'Now\n<tool_call>\n{"name": "id', 'le"}\n</tool_call>Ok', (None, "Ok", [idle])),
        ("tagged_json", "", "The <tool_call>", " tag", (None, " tag", [])),
        ("bare_json", "", '{"a', '": 1}', (None, '": 1}', [])),
        ("channels", "<|lane|>", "", "answer<|body|>Yes", (None, "Yes", [])),
        ("channels", "<|lane|>answer<|body|>", "It", " is<|return|>", (None, " is", [])),
    ],
)
def test_the_output_goes_on_from_the_prompt(family, tail, prefilled, output, expected):
    format = ALL[family]
    parsed = every_way(format, output, opening=opening(format, format.header + tail, prefilled))
    assert (parsed["reasoning_content"], parsed["content"], calls_of(parsed)) == expected


@pytest.mark.parametrize("format", FORMATS.values(), ids=FORMATS)
@pytest.mark.parametrize(("levels", "valid"), [(20, True), (21, False)])
def test_the_limit_on_nesting(format, levels, valid):
    value = "x"
    for _ in range(levels - 1):
        value = [value]
    parsed = every_way(format, turn(format, calls=save(deep=value)), limits=Limits(nesting=20))
    assert (calls_of(parsed) == save(deep=value)) == valid


@pytest.mark.parametrize("output", [None, b"bytes", 1.5, ["text"]])
def test_output_of_another_type_is_refused(output):
    with pytest.raises(RequestError, match="must be text"):
        message(TAGGED, output)
