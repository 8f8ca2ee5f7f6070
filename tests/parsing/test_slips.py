"""A slip is repaired or reported, and honest output is never touched. Every output is parsed whole and in chunks."""

import pytest
from msgspec.structs import replace

from chatcodec.base.records import Tool
from chatcodec.formats.records import split_markers
from chatcodec.parsing.events import ArgumentText, CallEnded, CallFailed
from families import FORMATS, VARIANTS
from streams import TOOLS, Bytes, calls_of, check_chunking, every_way, fed, joined, message, parser, stream, written

ALL = FORMATS | VARIANTS
TAGGED, TAGS = FORMATS["tagged_json"], FORMATS["key_in_tag"]
RAW_FAMILIES = ["key_in_tag", "key_value_tags", "typed_tags", "bare_keys"]
TWO = [("save", {"text": "one two", "count": 3}), ("save-all", {"path": "a.txt", "flag": True})]
MARKED_TAGS = "[N]<{key}>{value}[N]</{key}>"
IDLE = written(TAGGED, [("idle", {})])
SAVE = '<tool_call>{"name": "save", %s}</tool_call>'
FUNCTION = "<tool_call>\n<function=save>\n%s</function>\n</tool_call>"


def slips(format):
    """A turn with each marker dropped, unless it holds a name or a key, and then with each doubled."""
    pieces = split_markers(written(format, TWO) + "\n")
    for at in range(1, len(pieces), 2):
        is_told = any(word in pieces[at] for name, arguments in TWO for word in (name, *arguments))
        for slip in [pieces[at] * 2] + [""] * (not is_told):
            yield "".join([*pieces[:at], slip, *pieces[at + 1 :], format.stops[0]])


@pytest.mark.parametrize("family", [name for name in FORMATS if name not in ("bare_json", "channels", "nested_tags")])
def test_each_dropped_or_doubled_marker_is_repaired_and_listed(family):
    format = FORMATS[family]
    for output in slips(format):
        parsed = every_way(format, output)
        assert (calls_of(parsed), parsed["content"]) == (TWO, None), output
        assert parsed["repairs"] and "invalid_tool_calls" not in parsed, output


@pytest.mark.parametrize("format", ALL.values(), ids=ALL)
@pytest.mark.parametrize("repair", [True, False])
def test_no_slip_gives_a_wrong_call_or_passes_in_silence(format, repair):
    for output in slips(format):
        parsed = every_way(format, output, repair=repair)
        assert all(call in TWO for call in calls_of(parsed)), output
        assert calls_of(parsed) == TWO or parsed["content"] or "invalid_tool_calls" in parsed, output
        assert repair or ("repairs" not in parsed and (parsed["content"] or "invalid_tool_calls" in parsed)), output


@pytest.mark.parametrize("family", RAW_FAMILIES)
@pytest.mark.parametrize("example", [("save", {"path": "p", "text": "t"}), ("other", {"key": "value"})])
@pytest.mark.parametrize("frame", ["# Calls\n\n%s\n\nThat is one.", "Write %s to call.", "%s"])
def test_a_file_that_shows_a_whole_call_comes_out_exactly(family, example, frame):
    format = FORMATS[family]
    calls = [("save", {"text": frame % written(format, [example]), "path": "calls.md"}), TWO[1]]
    parsed = every_way(format, written(format, calls))
    assert calls_of(parsed) == calls
    assert "repairs" not in parsed


@pytest.mark.parametrize("family", RAW_FAMILIES)
@pytest.mark.parametrize("frame", ["It is:\n%s\nand more.", "It ends with %s", "`%s`", "%s comes first"])
def test_a_quoted_marker_stays_and_a_cut_after_it_gives_no_call(family, frame):
    format = FORMATS[family]
    for marker in format.markers:
        calls = [("save", {"text": frame % marker, "count": 1})]
        output = written(format, calls)
        assert calls_of(every_way(format, output)) == calls
        assert not calls_of(message(format, output[: output.index("count")]))


def test_with_ids_a_spelled_marker_is_no_slip():
    format = FORMATS["key_value_tags"]
    vocabulary, text = Bytes(format), "a<key>count</key><value>1</value>"
    ids = vocabulary.encode(written(format, [("save", {"text": "@"})]), text)
    assert calls_of(message(format, ids, vocabulary=vocabulary)) == [("save", {"text": text})]


def test_an_id_past_the_vocabulary_is_passed_over():
    vocabulary = Bytes(TAGGED)
    reader = parser(TAGGED, vocabulary=vocabulary)
    fed(reader, [[ord("a"), vocabulary.size], vocabulary.size + 5, ord("b")])
    assert reader.message["content"] == "ab"


def save(**arguments):
    return [("save", arguments)]


# family, output, and the calls that were meant, or None if the call must be reported
CASES = {
    "under another key": ("tagged_json", SAVE % '"input": {"text": "a"}', save(text="a")),
    "under another key, as a string": ("tagged_json", SAVE % '"args": "{\\"count\\": 1}"', save(count=1)),
    "under another key, unknown": ("tagged_json", SAVE % '"args": {"colour": "red"}', None),
    "beside the name": ("tagged_json", SAVE % '"text": "a", "flag": True', save(text="a", flag=True)),
    "beside the arguments": ("tagged_json", SAVE % '"arguments": {"text": "a"}, "count": 1', save(text="a", count=1)),
    "beside empty arguments": ("tagged_json", SAVE % '"arguments": {}, "count": 1', save(count=1)),
    "beside the name, misspelled": ("tagged_json", SAVE % '"txet": "a"', None),
    "beside the name, of another type": ("tagged_json", SAVE % '"count": "many"', None),
    "in both places": ("tagged_json", SAVE % '"arguments": {"count": 2}, "count": 1', None),
    "in a wrapper": ("tagged_json", SAVE % '"arguments": {"arguments": {"text": "a"}}', save(text="a")),
    "in a wrapper pair": ("key_in_tag", FUNCTION % '<parameter=input>\n{"count": 1}\n</parameter>\n', save(count=1)),
    "in a wrapper, in part": ("tagged_json", SAVE % '"arguments": {"input": {"text": "a", "b": 1}}', None),
    "a quoted key": ("key_in_tag", FUNCTION % "<parameter='text'>\na\n</parameter>\n", save(text="a")),
    "another syntax's key": ("key_in_tag", FUNCTION % '<parameter name="text">\na\n</parameter>\n', save(text="a")),
    "JSON between the outer tags": ("key_in_tag", SAVE % '"arguments": {"text": "a"}', save(text="a")),
    "JSON in a section": ("typed_tags", '<calls>{"name": "save", "arguments": {"count": 1}}</calls>', save(count=1)),
    "JSON for the pairs": ("key_in_tag", FUNCTION % '{"text": "a"}\n', save(text="a")),
    "a sibling opener": ("tagged_json", IDLE.replace("tool_call", "function_call"), [("idle", {})]),
    "the whole reply, with no tags": ("tagged_json", '{"name": "idle", "arguments": {}}', [("idle", {})]),
    "the whole reply, in a fence": ("key_in_tag", f"```xml\n{FUNCTION % ''}\n```", save()),
    "no opener, after prose": ("tagged_json", "Now.\n" + IDLE.removeprefix("<tool_call>\n"), [("idle", {})]),
    "no pair has its closer": (
        "key_in_tag",
        FUNCTION % "<parameter=text>\na\n<parameter=count>\n1\n",
        save(text="a", count=1),
    ),
    "a sibling of a key's tag": ("key_in_tag", FUNCTION % "<param=count>\n3\n</parameter>\n", save(count=3)),
    "a list of one between the tags": ("tagged_json", IDLE.replace("\n{", "[{").replace("}\n", "}]"), [("idle", {})]),
    "no section and no type": ("typed_tags", '<invoke name="save"><arg name="count">3</arg></invoke>', save(count=3)),
    "quotes inside a JSON key": ("tagged_json", SAVE % '"arguments": {"\'text\'": "a"}', None),
    "a wrapper with more beside it": ("tagged_json", SAVE % '"arguments": {"input": {"text": "a"}, "b": 1}', None),
    "a key twice, and no closer": (
        "key_in_tag",
        FUNCTION % "<parameter=text>\na\n<parameter=text>\nb\n</parameter>\n",
        None,
    ),
    "words after the last value": ("key_in_tag", FUNCTION % "<parameter=text>\na\n</parameter>\nhm\n", None),
    "a slip at an unknown key": (
        "key_value_tags",
        "<tool_call>save<key>text</key><value>a</value><key>other</key>b</value></tool_call>",
        None,
    ),
    "a closing tag that is data": ("key_in_tag", FUNCTION % "<parameter=text>\n<b>a</b>\n", save(text="<b>a</b>")),
    "a value of another type": ("key_in_tag", FUNCTION % "<parameter=count>\nmany\n", None),
    "a tool that is not offered": ("tagged_json", IDLE.replace("idle", "other").removesuffix("</tool_call>"), None),
    "no closer, then prose": ("key_value_tags", "<tool_call>save<key>text</key><value>a</tool_call> Done.", None),
    "a list that is no JSON": ("key_in_tag", FUNCTION % "<parameter=tags>\n[a, b]\n</parameter>\n", None),
    "no call tags in a section": ("name_then_json", "<|calls|>functions.idle:0<|args|>{}<|calls_end|>", None),
}


@pytest.mark.parametrize(("family", "output", "calls"), CASES.values(), ids=CASES)
def test_a_slip(family, output, calls):
    parsed = every_way(ALL[family], output)
    assert calls_of(parsed) == (calls or [])
    assert ("repairs" in parsed, "invalid_tool_calls" in parsed) == (bool(calls), not calls)
    assert not calls_of(every_way(ALL[family], output, repair=False))


def test_a_call_with_two_closers_missing_does_not_swallow_the_next():
    parsed = every_way(
        TAGS, "<tool_call>\n<function=save>\n<parameter=text>\na\n</tool_call>\n" + written(TAGS, TWO[:1])
    )
    assert all(call in TWO for call in calls_of(parsed))
    assert parsed["invalid_tool_calls"]


def test_a_doubled_marker_in_a_nested_value_is_reported():
    nested = FORMATS["nested_tags"]
    format = replace(
        nested, calls=replace(nested.calls, pairs=replace(nested.calls.pairs, pair="[N]<{key}>{value}[N]</{key}>"))
    )
    output = written(format, save(tags=["a"]))
    assert calls_of(every_way(format, output)) == save(tags=["a"])
    assert every_way(format, output.replace("a[N]", "a[N][N]"))["invalid_tool_calls"]


def test_a_missing_required_key_shows_that_a_value_ran_on():
    tools = {"save": Tool("save", TOOLS["save"].parameters | {"required": ["path"]})}
    output = FUNCTION % "<parameter=text>\na\n</parameter>\nb.txt\n</parameter>\n"
    assert "may have run into" in every_way(TAGS, output, tools=tools)["invalid_tool_calls"][0]["error"]


def test_a_tool_that_takes_any_key_has_no_wrapper():
    tools = {"save": Tool("save", TOOLS["save"].parameters | {"additionalProperties": True})}
    parsed = every_way(TAGGED, SAVE % '"arguments": {"input": {"text": "a"}}', tools=tools)
    assert calls_of(parsed) == save(input={"text": "a"})


@pytest.mark.parametrize(
    "output",
    [
        f"Like so:\n\n```xml\n{IDLE}\n```\n\nI have not run it.",
        f"Like so:\n~~~~\n```\n{IDLE}\n```\n~~~~",
        f"```\n{IDLE}\n```\nis how.",
        f"1. Write\n   ```\n   {IDLE}\n   ```\n2. Wait",
        f"Write `{IDLE}` to call.",
        'Like so:\n```\n<tool_call>{"name": "idle", "arguments": {...}}\n```\nand so on.',
        '{"name": "idle", "arguments": {}} is a call.',
        'A call is:\n{"name": "idle", "arguments": {}}',
        '{"name": "Ada", "arguments": {}}',
        '{"name": "idle"}',
        '```json\n{"name": "Ada"}\n```',
        "Close it with </think> or `</tool_call>`.",
        "Write <think>a.</think>",
        '{"text": "a.</think>b"}',
    ],
)
def test_what_is_only_shown_stays_text(output):
    assert every_way(TAGGED, output) == {
        "role": "assistant",
        "content": output,
        "reasoning_content": None,
        "tool_calls": None,
    }


def test_a_fence_that_never_closes_hides_no_call():
    calls = save(text="a\n```\nb")
    parsed = every_way(TAGS, "See:\n```\n" + written(TAGS, calls))
    assert (parsed["content"], calls_of(parsed)) == ("See:\n```", calls)


def test_a_call_after_a_closed_fence_runs():
    assert calls_of(every_way(TAGGED, f"See:\n```\n{IDLE}\n```\nNow:\n{IDLE}")) == [("idle", {})]


def test_a_call_that_cut_reasoning_shows_does_not_run():
    thought = f"So:\n```\n{IDLE}\n```\nbut"
    parsed = every_way(TAGGED, f"<think>\n{thought}")
    assert (parsed["reasoning_content"], parsed["tool_calls"]) == (thought, None)


@pytest.mark.parametrize(
    ("family", "output", "reasoning", "content"),
    [
        ("tagged_json", "Yes.<think>\n\n</think>", None, "Yes."),
        ("tagged_json", "Yes\n</think>\n<|im_end|>", None, "Yes"),
        ("tagged_json", "Yes</tool_call>", None, "Yes"),
        ("tagged_json", "<think>\n<think>\nHm.</think>Yes", "Hm.", "Yes"),
        ("channels", "<|lane|>thought<|body|>Hm.<|end|><|lane|>answer<|body|>Yes", "Hm.", "Yes"),
        ("channels", "<|lane|>thought<|body|>Hm.<|start|>assistant<|lane|>answer<|body|>Yes", "Hm.", "Yes"),
        ("channels", "<|lane|>thought<|body|>Hm.<|lane|>answer<|body|>Yes", "Hm.", "Yes"),
        ("channels", "<|lane|>thought json<|body|>Hm.", "Hm.", None),
    ],
)
def test_control_text_stays_out_of_the_answer(family, output, reasoning, content):
    parsed = every_way(ALL[family], output)
    assert (parsed["reasoning_content"], parsed["content"]) == (reasoning, content)
    assert parsed["repairs"]


@pytest.mark.parametrize(
    ("output", "content"), [("Done.</s>more", "Done."), ("<s>old</s> new", ...), ("Use </s>.", ...)]
)
def test_an_end_token_that_is_html_too(output, content):
    assert every_way(replace(TAGGED, soft_stops=("</s>",)), output)["content"] == (
        output if content is ... else content
    )


@pytest.mark.parametrize("family", ["key_in_tag", "typed_tags", "python_call", "bare_keys", "nested_tags"])
@pytest.mark.parametrize(
    ("schema", "value"),
    [
        ({"type": ["string", "null"]}, "x" * 40),
        ({"type": "array", "items": {"type": "string"}}, ["x" * 40]),
        ({"type": "object"}, {"new": "x" * 40}),
    ],
)
def test_partial_calls_stream_any_value_as_it_comes(family, schema, value):
    format, tools = FORMATS[family], {"save": Tool("save", {"properties": {"body": schema}})}
    output = written(format, save(body=value))
    reader = stream(format, tools=tools, partial_calls=True)
    _, (call,) = joined([delta for character in output[: output.index("xxx") + 36] for delta in reader.feed(character)])
    assert call["arguments"].endswith('"' + "x" * 36)


def test_a_call_that_fails_was_never_sent_whole():
    events = fed(parser(TAGS, partial_calls=True), FUNCTION % "<parameter=count>\nmany\n")
    assert "".join(event.text for event in events if type(event) is ArgumentText) == '{"count": "many"'
    assert [type(event) for event in events[-2:-1]] == [CallFailed]


def test_events_say_which_call_was_repaired():
    *events, end = fed(parser(TAGGED), IDLE + IDLE.replace("</tool_call>", "</tool_cal>") + "</tool_call>")
    spelled = "</tool_call> was spelled </tool_cal>"
    assert [event.repairs for event in events if type(event) is CallEnded] == [(), (spelled,)]
    assert end.repairs == (spelled, "</tool_call> was stray")


def test_an_opener_can_be_what_ends_the_reasoning():
    format = VARIANTS["opener_ends_reasoning"]
    reader = parser(format)
    events = reader.feed(format.reasoning.open[0] + "Hm." + written(format, TWO[:1]))
    assert type(events[-1]) is CallEnded
    assert (reader.message["reasoning_content"], reader.message.get("repairs")) == ("Hm.", None)


@pytest.mark.parametrize(
    ("family", "lost"),
    [
        ("key_in_tag", "<parameter=path>\n"),
        ("key_in_tag", "\n</parameter>\n"),
        ("key_value_tags", "<key>path"),
        ("key_value_tags", "path</key><value>"),
        ("bare_keys", ",path:"),
    ],
)
def test_a_value_that_lost_its_head_never_joins_the_one_before(family, lost):
    format = FORMATS[family]
    output = written(format, [("save", {"text": "one", "path": "b.txt"}), TWO[1]])
    assert lost in output
    parsed = every_way(format, output.replace(lost, "", 1))
    assert calls_of(parsed) == [TWO[1]]
    assert "b.txt" in parsed["invalid_tool_calls"][0]["raw"]


def test_a_lone_closer_is_data_if_no_missing_key_fits_what_follows_or_if_it_is_spelled():
    value = "one\n</parameter>\ntwo"
    calls = [("save", {"text": value, "path": "p"})]
    assert calls_of(every_way(TAGS, written(TAGS, calls))) == calls
    vocabulary = Bytes(TAGS)
    ids = vocabulary.encode(written(TAGS, [("save", {"text": "@"})]), value)
    assert calls_of(message(TAGS, ids, vocabulary=vocabulary)) == [("save", {"text": value})]


def test_a_value_may_start_with_the_tag_of_its_own_key():
    format = FORMATS["nested_tags"]
    format = replace(format, calls=replace(format.calls, pairs=replace(format.calls.pairs, pair=MARKED_TAGS)))
    calls = [("save", {"text": "<text>x</text>"})]
    assert calls_of(every_way(format, written(format, calls))) == calls


def test_markup_in_a_value_beside_another_tools_key_is_reported():
    output = FUNCTION % "<parameter=text>\na\n</function>\nb\n</parameter>\n<parameter=force>\n1\n</parameter>\n"
    assert every_way(TAGS, output)["tool_calls"] is None


@pytest.mark.parametrize(
    "schema", [{"properties": {"path": {"type": "string"}}}, TOOLS["save"].parameters | {"required": ["path"]}]
)
def test_two_calls_that_ran_together_are_not_one(schema):
    pair = "<parameter=path>\n%s\n</parameter>\n"
    parsed = every_way(TAGS, FUNCTION % (pair % "a" + pair % "b"), tools={"save": Tool("save", schema)})
    assert parsed["tool_calls"] is None and "two values" in parsed["invalid_tool_calls"][0]["error"]
    assert calls_of(every_way(TAGS, FUNCTION % (pair % "a" * 2))) == save(path="a")
    # A grammar lets an optional key of a large object repeat.
    assert calls_of(every_way(TAGS, FUNCTION % (pair % "a" + pair % "b"))) == save(path="b")


@pytest.mark.parametrize(
    "frame",
    [
        "> ```\n> %s\n> ```\nSo.",
        "Like so: ```xml\n%s\n```\nSo.",
        "Like so:\n```xml\n%s\n``` and so on.",
        "So:\n```\n> ```py\n> ```\n%s\n```",
    ],
)
def test_a_call_in_a_loosely_written_fence_is_text(frame):
    parsed = every_way(TAGGED, frame % IDLE)
    assert (parsed["content"], parsed["tool_calls"]) == (frame % IDLE, None)


def test_a_fence_that_opens_after_a_colon_hides_no_later_call():
    output = f"Here: ```py\nx\n```\n{IDLE}\nThen:\n```\ny\n```"
    assert calls_of(every_way(TAGGED, output)) == [("idle", {})]


@pytest.mark.parametrize("family", ["tagged_json", "key_in_tag"])
def test_line_ends_and_escapes_may_be_split_anywhere(family):
    format, text = FORMATS[family], 'one\ntwo\r\n\n"a"\\\\"\\n\\\nend\\'
    calls = [("save", {"text": text * 3})]
    output = f"<think>\n{text}\n</think>\n\n{text}\n{written(format, calls)}"
    for size in range(1, 9):
        parsed = check_chunking(format, [output[at : at + size] for at in range(0, len(output), size)])
        assert (parsed["reasoning_content"], parsed["content"], calls_of(parsed)) == (text, text, calls)
