"""Fuzzes the JSON Schema, pattern and GBNF converters: python fuzz/schema.py -max_total_time=600

Only a ChatError may escape. Every grammar must load, and what it admits must be valid, unless a note says otherwise.
"""

import json
import random
import re
import sys
import warnings
from pathlib import Path

import atheris

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

with atheris.instrument_imports(include=["chatcodec.grammar"]):
    import chatcodec.grammar  # noqa: F401

import jsonschema

from chatcodec.base.errors import ChatError
from chatcodec.base.limits import Limits
from chatcodec.base.records import Tool
from chatcodec.formats.opening import Opening
from chatcodec.formats.records import Format
from families import FORMATS
from grammar_engines import Gbnf, Guidance, constraint, parsed

LIMITS = Limits(schema_nodes=20_000)
EMPTY_TAG = re.compile(r"<(item|a|b|ab|x1)></\1>")
"""In nested tags this is an empty list, object and string alike."""
NAMES = ["a", "b", "ab", "x1"]
TYPES = ["string", "integer", "number", "boolean", "null", "array", "object"]
VALUES = [None, True, False, 0, 1, -7, 2.5, 100, "", "a", "7", 'é"\n', [], [1], {}, {"a": 1}]
PATTERN_PIECES = [*'ab1é|()[]^$*+?.-"<\\', "(?:", "(?=", "(?!", "[^", r"\d", r"\W", r"\s", "{2}", "{1,3}"]
GBNF_PIECES = [*"()|*+? \n.", "root", "x", "\nx ::= ", '"a"', '""', "[a-c]", "[^\\n]", "{2,3}", "{0,900}", '"', "#"]


def pick(data, options):
    return options[data.ConsumeIntInRange(0, len(options) - 1)]


def some(data, make, most=3):
    return [make() for _ in range(data.ConsumeIntInRange(0, most))]


def pieces(data, options):
    return "".join(some(data, lambda: pick(data, options), 14))


def schema(data, depth):
    def inner():
        return (
            schema(data, depth - 1) if depth and data.ConsumeBool() else pick(data, [True, False, {"type": "integer"}])
        )

    def name():
        return pick(data, NAMES)

    makers = {
        "type": lambda: pick(data, TYPES) if data.ConsumeBool() else list({pick(data, TYPES), pick(data, TYPES)}),
        "enum": lambda: some(data, lambda: pick(data, VALUES)),
        "const": lambda: pick(data, VALUES),
        "minimum maximum exclusiveMinimum exclusiveMaximum": lambda: (
            data.ConsumeIntInRange(-999, 999) / pick(data, [1, 8, 100])
        ),
        "multipleOf": lambda: pick(data, [2, 3, 20, 0.5]),
        "minLength maxLength minItems maxItems minContains maxContains maxProperties": lambda: pick(
            data, [0, 1, 2, 70]
        ),
        "pattern": lambda: pieces(data, PATTERN_PIECES),
        "items contains additionalProperties unevaluatedProperties propertyNames not if then else": inner,
        "prefixItems allOf anyOf oneOf": lambda: [inner(), *some(data, inner, 2)],
        "properties patternProperties dependentSchemas $defs": lambda: dict(some(data, lambda: (name(), inner()))),
        "required": lambda: sorted(set(some(data, name))),
        "dependentRequired": lambda: {name(): [name()]},
        "uniqueItems": data.ConsumeBool,
        "$ref": lambda: pick(data, ["#", "#/properties/a", "#/items", "#/$defs/a", "#/$defs/b"]),
    }
    keywords = [(keyword, make) for names, make in makers.items() for keyword in names.split()]
    return {keyword: make() for keyword, make in some(data, lambda: pick(data, keywords), 4)}


def is_valid(document, text):
    def counting_each(pairs):
        repeated.extend(pairs[len(dict(pairs)) :])
        return dict(pairs)

    repeated = []
    value = json.loads(text, object_pairs_hook=counting_each)
    try:
        # No grammar can keep a key that is not listed from coming twice.
        return bool(repeated) or jsonschema.Draft202012Validator(document).is_valid(value)
    except re.error, RecursionError, jsonschema.exceptions._WrappedReferencingError:
        return True  # The validator cannot judge this schema.


def is_json(text):
    try:
        json.loads(text)
    except ValueError:
        return False
    return True


def converted(data):
    """A constraint, and a test of what it admits."""
    mode = data.ConsumeIntInRange(0, 4)
    if mode == 0:
        return constraint(Format(), grammar="root ::= " + pieces(data, GBNF_PIECES)), lambda _: True
    document = {"type": "string", "pattern": pieces(data, PATTERN_PIECES)} if mode == 1 else schema(data, 3)
    if mode == 2:
        document |= {pick(data, list(document) or ["type"]): pick(data, VALUES)}
        return constraint(Format(), schema=document, limits=LIMITS), is_json
    if mode < 4:
        return constraint(Format(), schema=document, limits=LIMITS), lambda text: is_valid(document, text)
    format, tools = pick(data, list(FORMATS.values())), [Tool("f", {"properties": {"a": document}, "required": ["a"]})]

    def calls_are_valid(text):
        calls = parsed(format, tools, text)["tool_calls"]
        return all(is_valid(tools[0].parameters, call["function"]["arguments"]) for call in calls)

    return constraint(format, tools, "required", Opening(reasoned=True), parallel=False, limits=LIMITS), calls_are_valid


def run(raw):
    try:
        found, is_right = converted(atheris.FuzzedDataProvider(raw))
    except ChatError:
        return
    gbnf, lark, rng = Gbnf(found.eager_gbnf), Guidance(found.lark()), random.Random(0)
    for _ in range(4):
        text = gbnf.walk(rng, patience=60, longest=3000)
        if text is not None and not EMPTY_TAG.search(text):
            assert found.notes or is_right(text), text
            assert lark.admits(text), text


if __name__ == "__main__":
    warnings.simplefilter("ignore", FutureWarning)
    atheris.Setup(sys.argv, run)
    atheris.Fuzz()
