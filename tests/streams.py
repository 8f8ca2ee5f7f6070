"""Ways to run the parser on a Format, and what must hold for any output."""

import json
import re

from chatcodec.base.errors import ParseError
from chatcodec.base.records import Tool
from chatcodec.formats.opening import Opening
from chatcodec.formats.writing import write_calls
from chatcodec.parsing import Parser, Stream
from chatcodec.parsing.events import ArgumentText, CallBegun, CallEnded, CallFailed, TurnEnded, message_of

STRING, INTEGER = {"type": "string"}, {"type": "integer"}
PROPERTIES = {
    "text": STRING,
    "path": STRING,
    "count": INTEGER,
    "ratio": {"type": "number"},
    "flag": {"type": "boolean"},
    "tags": {"type": "array", "items": STRING},
    "place": {"type": "object", "properties": {"zip": STRING, "floors": {"type": "array", "items": INTEGER}}},
}
TOOLS = {name: Tool(name, {"type": "object", "properties": PROPERTIES}) for name in ("save", "save-all", "idle")}
START = Opening()


class Bytes:
    """A vocabulary of the 256 bytes, the Format's markers, and an end token that the Format does not know."""

    def __init__(self, format):
        self.controls = {text: id for id, text in enumerate([*format.markers, "<eos>"], 256)}
        self.end_ids = frozenset(self.controls[text] for text in (*format.stops, "<eos>"))
        self.size = 256 + len(self.controls)
        self._texts = {id: text.encode() for text, id in self.controls.items()}

    def token_bytes(self, id):
        return self._texts.get(id) or bytes([id])

    def encode(self, text, spelled=""):
        """Markers become control tokens, but for those in `spelled`, which stands where the text has `@`."""
        pieces = re.split("(" + "|".join(map(re.escape, self.controls)) + ")", text)
        runs = ([self.controls[p]] if p in self.controls else p.replace("@", spelled).encode() for p in pieces)
        return [id for run in runs for id in run]


def parser(format, opening=START, tools=TOOLS, vocabulary=None, **options):
    def new_id(name, index):
        return f"made{index:05d}"

    return Parser(format, opening, tools, new_id=new_id, vocabulary=lambda: vocabulary, **options)


def stream(format, **options):
    return Stream(parser(format, **options))


def message(format, output, is_partial=False, **options):
    """The whole-text parse, even where a call is invalid."""
    try:
        return parser(format, **options).parse(output, is_partial)
    except ParseError as error:
        return error.message


def calls_of(parsed):
    functions = [call["function"] for call in parsed["tool_calls"] or ()]
    return [(function["name"], json.loads(function["arguments"])) for function in functions]


def written(format, calls):
    numbered = [(f"model{index:04d}", name, arguments) for index, (name, arguments) in enumerate(calls)]
    return "".join(part.text for part in write_calls(format, numbered))


def turn(format, reasoning="", content="", calls=()):
    """An assistant turn in the Format's syntax, without its stop."""
    text = format.reasoning.open[0] + reasoning + format.reasoning.close[0] if reasoning else ""
    if content:
        text += "".join(format.content.open[:1]) + content
        text += "".join(format.content.close[:1]) + format.calls.gap if calls else ""
    return text + written(format, calls)


def fed(reader, chunks):
    return [each for chunk in chunks for each in reader.feed(chunk)] + reader.finish()


def check_order(events):
    """Calls never overlap, their pieces join to their arguments, and the turn's end is last."""
    pieces, count = None, 0
    assert type(events[-1]) is TurnEnded
    for event in events[:-1]:
        assert getattr(event, "text", None) != "" and type(event) is not TurnEnded
        if pieces is None:
            assert type(event) not in (ArgumentText, CallEnded)
            if type(event) is CallBegun:
                assert event.index == count
                pieces, count = [], count + 1
            assert type(event) is not CallFailed or event.index is None
            continue
        assert event.index == count - 1
        if type(event) is ArgumentText:
            pieces.append(event.text)
        else:
            assert type(event) is CallFailed or event.arguments == "".join(pieces)
            pieces = None
    assert pieces is None


def joined(deltas):
    """The message that a client builds from the deltas."""
    built = {key: "".join(delta.get(key, "") for delta in deltas) or None for key in ("content", "reasoning_content")}
    calls = {}
    for piece in (piece for delta in deltas for piece in delta.get("tool_calls", ())):
        call = calls.setdefault(piece["index"], {"id": "", "name": "", "arguments": ""})
        for key in call:
            call[key] += (piece if key == "id" else piece.get("function", {})).get(key, "")
    return built, list(calls.values())


def check_chunking(format, chunks, **options):
    """These chunks give the message that the whole text does, and deltas that add up to it. Returns that message."""
    whole = message(format, "".join(chunks), **options)
    calls = [{"id": call["id"], **call["function"]} for call in whole["tool_calls"] or ()]
    for call in calls:
        assert isinstance(json.loads(call["arguments"], parse_int=str), dict)
    for partial_calls in (False, True):
        reader = stream(format, partial_calls=partial_calls, **options)
        texts, sent = joined(fed(reader, chunks))
        check_order(events := fed(parser(format, partial_calls=partial_calls, **options), chunks))
        assert message_of(events) == reader.message
        assert texts == {key: whole[key] for key in texts}
        assert reader.message.get("repairs") == whole.get("repairs")
        if partial_calls and "invalid_tool_calls" in whole:  # A call that broke has used up an index.
            assert [call["function"] for call in reader.message["tool_calls"] or ()] == [
                call["function"] for call in whole["tool_calls"] or ()
            ]
        else:
            assert reader.message == whole
            assert sent == calls
    return whole


def every_way(format, output, **options):
    for size in (1, 3, 7):
        whole = check_chunking(format, [output[at : at + size] for at in range(0, len(output), size)], **options)
    return whole


def fragments(format):
    """Pieces that make confusing outputs when put together at random."""
    literals = [*format.literals(), *format.stops]
    halves = [half for literal in literals for half in (literal[: len(literal) // 2], literal[len(literal) // 2 :])]
    calls = [written(format, [call]) for call in (("save", {"text": "a", "tags": ["b"]}), ("idle", {}))]
    words = [
        "save",
        "idle",
        "text",
        "count",
        "7",
        "true",
        " ",
        "\n",
        "é",
        "\n```\n",
        "`",
        "@",
        '"""',
        '"name"',
        '"arguments"',
        '{"name": "save"',
    ]
    return [*literals, *literals, *halves, *calls, *calls, *words, *"{}[]()\"'\\,:=<"]
