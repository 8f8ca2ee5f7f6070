"""Fuzzes the schema, pattern and GBNF converters, and the validator: python fuzz/schema.py -max_total_time=600

Only a ChatError may escape. Every grammar must load, what it admits must be valid unless a note says otherwise, and any
start of that must be open to continue. The validator must agree with jsonschema, and its matcher with `re`.
"""

import json
import random
import re
import warnings
from contextlib import suppress

import atheris
from harness import fuzz

with atheris.instrument_imports(include=["chatcodec.grammar", "chatcodec.schema"]):
    import chatcodec.grammar.constraint  # noqa: F401

import jsonschema
from referencing.exceptions import Unresolvable

from chatcodec.base.errors import ChatError, LimitError
from chatcodec.base.limits import Limits
from chatcodec.base.records import Tool
from chatcodec.formats.opening import Opening
from chatcodec.formats.records import Format
from chatcodec.parsing.schema import schema_of
from chatcodec.schema import Validator
from chatcodec.schema.patterns import STANDARD, read_pattern
from families import FORMATS
from grammar_engines import Gbnf, Guidance, constraint, parsed

LIMITS = Limits(schema_nodes=20_000)
EMPTY_TAG = re.compile(r"<(item|a|b|ab|x1)></\1>")
"""In nested tags this is an empty list, object and string alike."""
NAMES = ["a", "b", "ab", "x1"]
TYPES = ["string", "integer", "number", "boolean", "null", "array", "object"]
VALUES = [None, True, False, 0, 1, -7, 2.5, 100, "", "a", "7", 'é"\n', [], [1], {}, {"a": 1}]
PATTERN_PIECES = [*'ab1é|()[]^$*+?.-"<\\', "(?:", "(?=", "(?!", "[^", r"\d", r"\W", r"\s", "{2}", "{1,3}"]
SEARCH_PIECES = [*"ab1|()^$*+?. ", "(?:", "(?=", "(?!", "(?<=a)", "(?<!b)", r"\b", r"\w", "[^a]", "{2}", "(?i:A)"]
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
        "unevaluatedItems": inner,
        "prefixItems allOf anyOf oneOf": lambda: [inner(), *some(data, inner, 2)],
        "properties patternProperties dependentSchemas $defs": lambda: dict(some(data, lambda: (name(), inner()))),
        "required": lambda: sorted(set(some(data, name))),
        "dependentRequired": lambda: {name(): [name()]},
        "uniqueItems": data.ConsumeBool,
        "$ref": lambda: pick(data, ["#", "#/properties/a", "#/items", "#/$defs/a", "#/$defs/b"]),
    }
    keywords = [(keyword, make) for names, make in makers.items() for keyword in names.split()]
    return {keyword: make() for keyword, make in some(data, lambda: pick(data, keywords), 4)}


def value(data, depth):
    match data.ConsumeIntInRange(0, 3) if depth else 0:
        case 2:
            return some(data, lambda: value(data, depth - 1))
        case 3:
            return dict(some(data, lambda: (pick(data, NAMES), value(data, depth - 1))))
    return pick(data, VALUES)


def reference_verdict(document, instance):
    """None if jsonschema cannot judge this schema."""
    try:
        return jsonschema.Draft202012Validator(document).is_valid(instance)
    except re.error, RecursionError, Unresolvable:
        return None


def own_verdict(document, instance):
    try:
        return Validator(document, LIMITS).fault(instance) is None
    except ChatError:
        return None


def is_valid(document, text):
    def counting_each(pairs):
        repeated.extend(pairs[len(dict(pairs)) :])
        return dict(pairs)

    repeated = []
    instance = json.loads(text, object_pairs_hook=counting_each)
    # No grammar can keep a key that is not listed from coming twice.
    return bool(repeated) or False not in (own_verdict(document, instance), reference_verdict(document, instance))


def check_validator(data):
    document, instance = schema(data, 3), value(data, 3)
    ours = own_verdict(document, instance)
    member = schema_of(Tool("f", document)).member(pick(data, [*NAMES, 0, 5]))
    assert isinstance(member.admits(instance), bool)
    # Python's `re` reads some patterns in its own way, and an `enum` with nothing of its `type` is ours to forgive.
    if ours is not None and '"pattern"' not in json.dumps(document) and not has_slip(document):
        assert reference_verdict(document, instance) in (ours, None), (document, instance)


def has_slip(part):
    if isinstance(part, dict) and "type" in part:
        lists = [part.get("enum", VALUES), [part["const"]] if "const" in part else VALUES]
        if not all(any(reference_verdict({"type": part["type"]}, each) for each in values) for values in lists):
            return True
    return isinstance(part, dict | list) and any(map(has_slip, part.values() if isinstance(part, dict) else part))


def check_matcher(data):
    pattern, text = pieces(data, SEARCH_PIECES), "".join(some(data, lambda: pick(data, "ab1 "), 8))
    try:
        expected = bool(re.search(pattern, text))
    except re.error:
        return
    if read_pattern(pattern, STANDARD).root:
        assert own_verdict({"pattern": pattern}, text) in (expected, None), (pattern, text)


def is_json(text):
    try:
        json.loads(text)
    except ValueError:
        return False
    return True


def converted(data, mode):
    """A constraint, and a test of what it admits."""
    if mode == 0:
        return constraint(Format(), grammar="root ::= " + pieces(data, GBNF_PIECES)), lambda _: True
    document = {"type": "string", "pattern": pieces(data, PATTERN_PIECES)} if mode == 1 else schema(data, 3)
    if mode == 2:
        document |= {pick(data, list(document) or ["type"]): pick(data, VALUES)}
        return constraint(Format(), schema=document, limits=LIMITS), is_json
    if mode < 4:

        def is_valid_and_goes_on(text):
            cut = data.ConsumeIntInRange(1, len(text))
            if text[:cut].strip():
                with suppress(LimitError):
                    opening = Opening(place="content", continued=True, answer=text[:cut])
                    rest = constraint(Format(), opening=opening, schema=document, limits=LIMITS)
                    assert Guidance(rest.lark()).admits(text[cut:]), (text, cut)
            return is_valid(document, text)

        return constraint(Format(), schema=document, limits=LIMITS), is_valid_and_goes_on
    format, tools = pick(data, list(FORMATS.values())), [Tool("f", {"properties": {"a": document}, "required": ["a"]})]

    def calls_are_valid(text):
        calls = parsed(format, tools, text)["tool_calls"]
        return all(is_valid(tools[0].parameters, call["function"]["arguments"]) for call in calls)

    return constraint(format, tools, "required", Opening(reasoned=True), parallel=False, limits=LIMITS), calls_are_valid


def check_grammar(data, mode):
    try:
        found, is_right = converted(data, mode)
    except ChatError:
        return
    gbnf, lark, rng = Gbnf(found.eager_gbnf), Guidance(found.lark()), random.Random(0)
    for _ in range(4):
        text = gbnf.walk(rng, patience=60, longest=3000)
        if text is not None and not EMPTY_TAG.search(text):
            assert found.notes or is_right(text), text
            assert lark.admits(text), text


def run(raw):
    data = atheris.FuzzedDataProvider(raw)
    match mode := data.ConsumeIntInRange(0, 7):
        case 5 | 6:
            check_validator(data)
        case 7:
            check_matcher(data)
        case _:
            check_grammar(data, mode)


if __name__ == "__main__":
    warnings.simplefilter("ignore", FutureWarning)
    fuzz(run, "-max_len=200")
