"""Random walks through the grammar of each real template's Format."""

import json
import random

import jsonschema
import pytest

import corpus
from chatcodec.base.records import Tool
from grammar_engines import Gbnf, Guidance, constraint, parsed

SCHEMA = {
    "type": "object",
    "properties": {"city": {"type": "string"}, "days": {"type": "array", "items": {"type": "integer"}}},
    "required": ["city"],
}
TOOLS = [Tool("get_weather", SCHEMA), Tool("find", SCHEMA)]


@pytest.mark.parametrize("slug", corpus.TOOL_SLUGS)
def test_walks_parse_and_validate(slug):
    format, rng = corpus.template(slug).format, random.Random(0)
    if format.calls is None:
        pytest.skip("the template shows no calls")
    for choice in ("required", "auto"):
        found = constraint(format, TOOLS, choice)
        gbnf, lark = Gbnf(found.eager_gbnf), Guidance(found.lark())
        for output in (
            gbnf.walk(rng, [text for text in format.literals() if text not in format.stops]) for _ in range(4)
        ):
            assert lark.admits(output), output
            calls = parsed(format, TOOLS, output).get("tool_calls") or []
            assert calls or choice == "auto", output
            for call in calls:
                jsonschema.Draft202012Validator(SCHEMA).validate(json.loads(call["function"]["arguments"]))
