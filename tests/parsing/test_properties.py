"""What holds for every family."""

import json
import random
import sys

import pytest
from openai.types.chat import ChatCompletionMessage
from openai.types.chat.chat_completion_chunk import ChoiceDelta

from families import FORMATS, VARIANTS
from streams import calls_of, check_chunking, every_way, fed, fragments, message, stream, turn, written

ALL = FORMATS | VARIANTS
families = pytest.mark.parametrize("format", ALL.values(), ids=ALL)

RICH = {
    "text": "    if a < b:\n\treturn 'é 漢' \"q\" C:\\new &amp;\n",
    "path": "02139",
    "count": 2**70 + 1,
    "ratio": -2.5,
    "flag": False,
    "tags": ["true", "7"],
    "place": {"zip": "null", "floors": [1, 2]},
}
SIMPLE = [("save", {"text": "one two", "count": 3}), ("idle", {}), ("save-all", {"tags": ["a"]})]


def random_chunks(rng, text):
    cuts = sorted(rng.sample(range(len(text) + 1), min(len(text), rng.choice([1, 5, 40]))))
    return [text[start:end] for start, end in zip([0, *cuts], [*cuts, len(text)], strict=True)]


@families
def test_a_whole_turn_comes_back(format):
    content = "" if format.calls.anchored and not format.content.close else "  Indented.\n\nMore."
    calls = [("save", RICH), *SIMPLE]
    parsed = every_way(format, turn(format, "Let me see.", content, calls) + format.stops[0] + "\nignored")
    assert (parsed["reasoning_content"], parsed["content"]) == ("Let me see.", content or None)
    assert calls_of(parsed) == calls
    assert "invalid_tool_calls" not in parsed
    assert len({call["id"] for call in parsed["tool_calls"]}) == len(calls)


@pytest.mark.parametrize("family", [name for name in ALL if name != "nested_tags"])
def test_each_marker_can_be_inside_a_string(family):
    format = ALL[family]
    for marker in (*format.markers, "}", ")", "]", ", "):
        calls = [("save", {"text": f"a {marker} b", "count": 1})]
        assert calls_of(every_way(format, written(format, calls))) == calls


@families
def test_no_prefix_has_a_call_that_the_whole_lacks(format):
    calls = [("save", RICH), *SIMPLE]
    output = turn(format, "Hm.", "", calls)
    for length in range(len(output)):
        found = calls_of(message(format, output[:length]))
        assert found == calls[: len(found)]


@families
def test_a_partial_parse_only_grows(format):
    output = turn(format, "Hm.", "", [("save", RICH)])
    arguments = message(format, output)["tool_calls"][0]["function"]["arguments"]
    shown = []
    for length in range(len(output) + 1):
        parsed = message(format, output[:length], is_partial=True)
        assert parsed["content"] is None and "invalid_tool_calls" not in parsed
        shown += [call["function"]["arguments"] for call in parsed["tool_calls"] or ()]
    assert all(map(str.startswith, [*shown[1:], arguments], shown, strict=False))
    assert len(set(shown)) > len(RICH) and shown[-1] == arguments


@families
def test_confusing_text_parses_alike_in_any_chunks_and_is_not_lost(format):
    rng = random.Random(0)
    pieces = [piece for piece in fragments(format) if not any(piece in stop for stop in format.stops)]
    for _ in range(150):
        output = rng.choices(pieces, k=rng.randint(1, 12))
        output.insert(rng.randint(0, len(output)), " Zebra ")
        whole = check_chunking(format, random_chunks(rng, "".join(output)))
        assert "Zebra" in json.dumps(whole), output


@families
def test_a_slightly_damaged_call_parses_alike_whole_and_by_the_character(format):
    rng, pieces = random.Random(0), fragments(format)
    for _ in range(60):
        values = ["".join(rng.choices(pieces, k=rng.randint(0, 2))), *RICH.values(), None]
        arguments = {key: rng.choice(values) for key in rng.sample([*RICH, "other"], rng.randint(0, 3))}
        output = written(format, [("save", arguments)] * rng.randint(1, 2))
        at = rng.randrange(len(output))
        output = output[:at] + rng.choice(["", *pieces]) + output[at + rng.choice([0, 1]) :]
        check_chunking(format, list(output))


@families
def test_text_with_no_marker_comes_back_exactly(format):
    for text in ("\n\n  a < b, [1] {x} <\n\n", " ", '{"a": 1} is JSON', "save", "[save]", "x\r\n"):
        assert every_way(format, text)["content"] == text


@families
def test_without_tools_a_call_is_text(format):
    text = written(format, SIMPLE[:1]).strip()
    parsed = every_way(format, text, tools={})
    assert (parsed["content"], parsed["tool_calls"]) == (text, None)


@families
def test_a_call_is_sent_as_soon_as_it_is_whole(format):
    parser = stream(format)
    deltas = [delta for character in written(format, SIMPLE[:1]) for delta in parser.feed(character)]
    assert [delta["tool_calls"][0]["function"]["name"] for delta in deltas] == ["save"]


@families
@pytest.mark.parametrize("partial_calls", [False, True])
def test_messages_and_deltas_are_the_sdks_types(format, partial_calls):
    parser = stream(format, partial_calls=partial_calls)
    deltas = fed(parser, turn(format, "Hm.", "", SIMPLE))
    assert sum(len(ChoiceDelta.model_validate(delta).tool_calls or ()) for delta in deltas) >= len(SIMPLE)
    assert len(ChatCompletionMessage.model_validate(parser.message).tool_calls) == len(SIMPLE)


def steps(action):
    """How many functions the action calls, which unlike its time is the same in every run."""
    events = []
    sys.setprofile(lambda *_: events.append(None))
    try:
        action()
    finally:
        sys.setprofile(None)
    return len(events)


@pytest.mark.parametrize("format", FORMATS.values(), ids=FORMATS)
def test_work_grows_linearly_on_awkward_output(format):
    call = written(format, [("save", {"text": "@"})])
    start = call[: call.index("@")]
    for first, repeated in [("", start), ("", call), (start, "<\"'])}"), (format.reasoning.open[0], call), ("a", "\n")]:

        def work(length, first=first, repeated=repeated):
            output = first + repeated * (length // len(repeated))
            return steps(lambda: fed(stream(format), [output[at : at + 4] for at in range(0, len(output), 4)]))

        assert work(6000) < 5.5 * work(1500)
