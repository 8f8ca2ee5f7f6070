"""The grammar, the writer and the parser agree, for every Format, on random tools.

What the grammar admits parses to valid arguments with no repair. What the writer writes the grammar admits, and it
parses back, unless a raw value holds a marker of the pair that it stands in.
"""

import json
import random
from datetime import datetime
from itertools import product

import jsonschema
import pytest

import corpus
from chatcodec.base.records import Tool
from chatcodec.formats.records import atoms, split
from chatcodec.formats.writing import write_calls
from families import FORMATS, VARIANTS
from grammar_engines import Gbnf, Guidance, constraint, parsed

NOW = datetime(2026, 1, 2)
CITY = {"type": "string", "description": "Where."}
KEYS = ["city", "n", "name", "type", "file_path", "max-size", "Q2"]
TEXTS = ["", "Oslo", "two words", " padded ", "a\nb\n", "02139", "true", "null", "-1.5", "[1]", '{"a": 1}', "é漢🙂"]
TEXTS += ['say "hi"', "it's", "C:\\new\\", "a < b && c > d", "<b>x</b>", "x[0]]", "f(a=1), g", "```py\n1\n```", "\t"]
SCALARS = {
    "string": TEXTS,
    "integer": [0, 7, -12, 10**12],
    "number": [0, -2.5, 1e-7, 1.5e20, 3],
    "boolean": [True, False],
}


def random_schema(rng, depth=2):
    kind = rng.choice([*SCALARS, "string", "enum", "nullable", *(("array", "object") * 2 if depth else ())])
    if kind == "object":
        return random_object(rng, depth - 1)
    if kind == "array":
        return {"type": "array", "items": random_schema(rng, depth - 1)}
    if kind == "nullable":
        return {"type": [rng.choice(["integer", "boolean"]), "null"]}
    return {"enum": ["low", "very high"]} if kind == "enum" else {"type": kind}


def random_object(rng, depth):
    keys = rng.sample(KEYS, rng.randint(1, 3))
    properties = {key: random_schema(rng, depth) for key in keys}
    return {"type": "object", "properties": properties, "required": keys[: rng.randint(0, 2)]}


def random_value(rng, schema):
    if "enum" in schema:
        return rng.choice(schema["enum"])
    kind = rng.choice(schema["type"]) if isinstance(schema["type"], list) else schema["type"]
    if kind == "array":
        return [random_value(rng, schema["items"]) for _ in range(rng.randint(0, 2))]
    if kind == "object":
        keys = [key for key in schema["properties"] if key in schema["required"] or rng.random() < 0.6]
        return {key: random_value(rng, schema["properties"][key]) for key in rng.sample(keys, len(keys))}
    return rng.choice(SCALARS.get(kind, [None]))


def strings_in(value):
    if isinstance(value, dict | list):
        return [
            text for member in (value.values() if isinstance(value, dict) else value) for text in strings_in(member)
        ]
    return [value] if isinstance(value, str) else []


def holds_own_markers(pairs, arguments):
    if pairs is None or pairs.escape != "none":
        return False
    literals = [pairs.quote] if pairs.quote else [split(pairs.pattern("string"))[at] for at in (0, 4)]
    return any(atom in text for literal in literals for atom in atoms(literal)[:1] for text in strings_in(arguments))


def calls_in(format, tools, output):
    message = parsed(format, tools, output)
    # Free text may hold a lone closer, whose removal is listed as a repair. No call may need one.
    assert message["tool_calls"] == parsed(format, tools, output, repair=False)["tool_calls"], output
    return [
        (call["function"]["name"], json.loads(call["function"]["arguments"])) for call in message["tool_calls"] or ()
    ]


def check(format, seed):
    rng = random.Random(seed)
    tools = [Tool(name, random_object(rng, 2)) for name in ("get", "get_all", "notes.save-1")]
    validators = {tool.name: jsonschema.Draft202012Validator(tool.parameters) for tool in tools}
    temptations = [text for text in format.literals() if text not in format.stops]
    for choice in ("required", "auto"):
        found = constraint(format, tools, choice)
        gbnf, lark = Gbnf(found.eager_gbnf), Guidance(found.lark())
        for _ in range(5):
            output = gbnf.walk(rng, temptations)
            assert lark.admits(output), output
            calls = calls_in(format, tools, output)
            assert calls or choice == "auto", output
            for name, arguments in calls:
                assert validators[name].is_valid(arguments), output
        for _ in range(8):
            chosen = rng.choices(tools, k=1 if format.calls.separator is None else rng.randint(1, 2))
            calls = [(tool.name, random_value(rng, tool.parameters)) for tool in chosen]
            if any(holds_own_markers(format.calls.pairs, arguments) for _, arguments in calls):
                continue
            output = "".join(part.text for part in write_calls(format, [("abcde1234", *call) for call in calls]))
            if format.calls.in_content:
                output = format.content.open[0] + output
            if format.calls.ends_reasoning:
                output = f"{format.reasoning.open[0]}Hm.{output}"
            assert lark.admits(output) and gbnf.admits(output), output
            assert calls_in(format, tools, output) == calls, output


@pytest.mark.parametrize("family", FORMATS | VARIANTS)
@pytest.mark.parametrize("seed", range(2))
def test_each_family(family, seed):
    check((FORMATS | VARIANTS)[family], f"{family}{seed}")


@pytest.mark.parametrize("slug", corpus.TOOL_SLUGS)
def test_each_real_template(slug):
    check(corpus.template(slug).format, slug)


@pytest.mark.parametrize("slug", corpus.TOOL_SLUGS)
def test_a_template_s_own_turns_are_admitted(slug):
    """Whatever a template writes after its generation prompt, with thinking or without, a model may write."""
    template, ask = corpus.template(slug), {"role": "user", "content": "Go on."}
    function = {"name": "get", "description": "Gets.", "parameters": {"type": "object", "properties": {"city": CITY}}}
    tools = [{"type": "function", "function": function}]
    called = {"type": "function", "function": {"name": "get", "arguments": {"city": "Oslo"}}}
    # Two where that is possible, as some templates forget to close a section of one.
    calls = [{"id": f"abcde123{n}", **called} for n in range(1 + template.capabilities.parallel_tool_calls)]
    thought = {"reasoning_content": "Hm."} if template.capabilities.reasoning else {}
    for thinking, reasoning in [*product((None, True), ({}, thought)), (False, {})]:
        request = {"tools": tools, "enable_thinking": thinking}
        turn = {"role": "assistant", "content": "", "tool_calls": calls, **reasoning}
        whole = template.apply(request, messages=[ask, turn], add_generation_prompt=False, now=NOW).prompt
        for choice in ("required", "auto"):
            params = template.apply(request, messages=[ask], tool_choice=choice, now=NOW)
            output = whole.removeprefix(params.prompt)
            if output == whole or not params.parse(output, is_partial=True)["tool_calls"]:
                continue  # The template writes this turn after another prompt.
            start = output.rindex("Oslo")
            end = min((at for stop in params.format.stops if (at := output.find(stop, start)) >= 0), default=None)
            assert Guidance(params.lark_grammar()).admits(output[:end]), (choice, thinking, output)
