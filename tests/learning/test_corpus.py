"""Real templates, through the public interface."""

import pytest

import corpus
from chatcodec import Format
from streams import TOOLS, calls_of, turn

ASK = [{"role": "user", "content": "Go."}]
OFFERED = [{"type": "function", "function": {"name": t.name, "parameters": t.parameters}} for t in TOOLS.values()]
CALLS = [("save", {"text": "  a < b\n", "path": "007", "count": 7, "tags": ["1"], "place": {"zip": "x"}}), ("idle", {})]


@pytest.mark.parametrize("slug", corpus.SLUGS)
def test_the_format_is_learned_and_survives_a_dump(slug):
    format = corpus.template(slug).format
    assert format.unlearned is None and format.stops
    assert Format.from_json(format.to_json()) == format
    assert "qx" not in format.to_json() and "'type'" not in format.to_json()


@pytest.mark.parametrize("slug", corpus.TOOL_SLUGS)
def test_a_parsed_turn_goes_back_into_the_history(slug):
    template = corpus.template(slug)
    params = template.apply({"messages": ASK, "tools": OFFERED})
    format = params.format
    output = turn(format, calls=CALLS)
    if format.reasoning and params.prompt.rstrip().endswith(format.reasoning.open[0].strip()):
        output = "Hm." + format.reasoning.close[0] + output
    message = params.parse(output.removeprefix(params.generation_prompt.rpartition(format.header or "\0")[2]))
    assert (message["content"], calls_of(message)) == (None, CALLS)
    results = [{"role": "tool", "tool_call_id": call["id"], "content": "Saved."} for call in message["tool_calls"]]
    assert "007" in template.apply({"messages": [*ASK, message, *results], "tools": OFFERED}).prompt
