"""The validator agrees with jsonschema and with `re`, and its work is bounded."""

import itertools
import json
import pickle
import re

import jsonschema
import pytest

from chatcodec.base.errors import LimitError, RequestError
from chatcodec.base.limits import Limits
from chatcodec.schema import Validator

S, N = {"type": "string"}, {"type": "integer"}
SELF = {"$ref": "#"}
VALUES = [
    *(None, True, False, 0, 1, 1.0, 2.5, -3, 10**30, "", "a", "ab", "é🙂", [], [1], [1, 1.0], [1, True], ["a", 1, 2]),
    *([[1], [1]], [{"a": 1, "b": 2}, {"b": 2, "a": 1}], {}, {"a": 1}, {"a": "a"}, {"b": 1}, {"a": 1, "b": "b"}),
    *({"a": {"a": {}}}, {"a": {"a": 1}}, {"x1": 1, "a": 1}),
]
SCHEMAS = [
    True,
    False,
    *({"type": name} for name in ("integer", "number", ["string", "null"], "boolean", "array", "object")),
    {"enum": [1, "a", [1], {"a": 1}, None]},
    {"const": False},
    {"const": None},
    {"minimum": 1, "exclusiveMaximum": 2.5},
    {"exclusiveMinimum": 0, "maximum": 2.5, "multipleOf": 0.5},
    {"minLength": 2, "maxLength": 2},
    {"pattern": "^a$|é"},
    {"format": "email"},
    {"prefixItems": [S], "items": N, "minItems": 1, "maxItems": 3},
    {"prefixItems": [N], "items": False},
    {"uniqueItems": True},
    {"contains": N, "minContains": 2, "maxContains": 2},
    {"contains": S, "minContains": 0, "unevaluatedItems": N},
    {"anyOf": [{"prefixItems": [True]}, {"prefixItems": [N, N]}], "unevaluatedItems": False},
    {"properties": {"a": N}, "required": ["a"], "additionalProperties": S},
    {"patternProperties": {r"\d": N}, "properties": {"a": True}, "additionalProperties": False},
    {"propertyNames": {"maxLength": 1}, "minProperties": 1, "maxProperties": 1},
    {"dependentRequired": {"a": ["b"]}, "dependentSchemas": {"b": {"maxProperties": 1}}},
    {"anyOf": [{"properties": {"a": N}}, {"properties": {"b": S}}], "unevaluatedProperties": False},
    {"if": {"properties": {"a": N}}, "then": {"required": ["b"]}, "else": S, "unevaluatedProperties": S},
    {"not": {"properties": {"a": S}}, "unevaluatedProperties": N},
    {"oneOf": [N, {"minimum": 1}]},
    {"allOf": [{"minimum": 0}, {"type": "number"}], "not": {"const": 1}},
    {"type": "object", "properties": {"a": SELF}},
    {"$dynamicAnchor": "node", "type": "object", "additionalProperties": {"$dynamicRef": "#node"}},
    {
        "$id": "https://example.com/a/root",
        "$defs": {"n": S, "inner": {"$id": "inner", "$defs": {"n": N}, "$ref": "#/$defs/n"}},
        "$ref": "/a/inner",
    },
]


@pytest.mark.parametrize("schema", SCHEMAS, ids=lambda schema: json.dumps(schema)[:40])
def test_it_agrees_with_jsonschema(schema):
    ours, theirs = Validator(schema), jsonschema.Draft202012Validator(schema)
    ours.check_schema()
    assert [ours.fault(value) is None for value in VALUES] == [theirs.is_valid(value) for value in VALUES]


@pytest.mark.parametrize(
    "pattern",
    [
        "", "ab", "^a|b$", "^(a|ab)*1?$", "^[^a]{2,3}$", r"\ba", r"a\B", "(?<=a)b", "(?<!a)b", "a(?=b)", "a(?!b)",
        r"^(a|b)\1", r"(?P<x>\w+) (?P=x)$", r"^(?:(.)\1)+$", "(?i)^A[B-C]", "a(?i:B)", "(?m)^b$", "(?s)a.b", "a.b",
        "^(a*)*$", "(a?){3}b", r"\Aa{2,}?\Z",
    ],
)  # fmt: skip
def test_a_pattern_matches_as_it_does_in_python(pattern):
    texts = ["".join(letters) for size in range(5) for letters in itertools.product("ab \n", repeat=size)]
    texts = [text for text in texts if not text.endswith("\n")]  # There Python's `$` is not ECMAScript's.
    validator = Validator({"pattern": pattern})
    assert [text for text in texts if not validator.fault(text)] == [text for text in texts if re.search(pattern, text)]


@pytest.mark.parametrize(
    ("pattern", "good", "bad"),
    [(r"^\d\w$", "1a", "١a"), (r"^\W\s$", "é\xa0", "a "), (r"^\ud83d\ude42$", "🙂", "a"), ("^a$", "a", "a\n")],
)
def test_a_pattern_is_ecmascripts(pattern, good, bad):
    assert [Validator({"pattern": pattern}).fault(text) is None for text in (good, bad)] == [True, False]


def test_a_pattern_that_cannot_be_read_fails_nothing():
    unknown = {"pattern": r"\p{Script=Han}"}
    assert Validator(unknown).fault("a") is Validator({"not": unknown}).fault("a") is None
    assert "at most 0" in Validator(unknown | {"maxLength": 0}).fault("a")


@pytest.mark.parametrize(
    ("text", "fault"),
    [
        ('{"a": [1, 0.3]}', None),
        ('{"a": [1, "x"]}', "does not fit the schema at /a/1: must be of type number"),
        ('{"a": [0.35]}', "does not fit the schema at /a/0: must be a multiple of 0.1"),
        ('{"a": 1}', "does not fit the schema at /a: fits no alternative of `anyOf`"),
        ("{}", "does not fit the schema at /: lacks the required 'a'"),
        ('{"a": NaN}', "is not valid JSON"),
        ('{"a": "\ud800"}', "is not valid JSON"),
        ('{"a": [1e999]}', "is not valid JSON"),
    ],
    ids=ascii,
)
def test_a_fault_says_where_and_why(text, fault):
    numbers = {"type": "array", "items": {"type": "number", "multipleOf": 0.1}}
    validator = Validator({"properties": {"a": {"anyOf": [S, numbers]}}, "required": ["a"]})
    found = pickle.loads(pickle.dumps(validator)).fault_in_json(text)
    assert found.startswith(fault) if fault else found is None


@pytest.mark.parametrize(
    ("inner", "words"),
    [({"$ref": "other.json"}, "inside its own"), ({"pattern": "("}, "no regular"), ({"type": "text"}, "no JSON type")],
)
def test_a_bad_schema_can_be_refused_before_any_value(inner, words):
    with pytest.raises(RequestError, match=words) as caught:
        Validator({"anyOf": [S, {"properties": {"a": inner}}]}).check_schema()
    assert caught.value.path.startswith("schema.anyOf.1.properties.a")


def test_a_recursive_union_takes_steps_in_line_with_the_depth():
    nodes = [{"type": "object", "properties": {"left": SELF, "op": {"const": op}}} for op in "+-*/"]
    validator = Validator({"anyOf": [*nodes, N]}, Limits(schema_nodes=3000))
    assert validator.fault_in_json('{"left": ' * 100 + "1" + ', "op": "/"}' * 100) is None
    assert "/left" * 100 + ":" in validator.fault_in_json('{"left": ' * 100 + "null" + ', "op": "/"}' * 100)


def test_doubled_references_are_followed_once():
    chain = {f"d{n}": {"allOf": [{"$ref": f"#/$defs/d{n + 1}"}] * 2} for n in range(40)} | {"d40": S}
    validator = Validator({"$defs": chain, "$ref": "#/$defs/d0"}, Limits(schema_nodes=200))
    assert (validator.fault("a"), bool(validator.fault(1))) == (None, True)


def test_a_pattern_does_not_backtrack():
    assert "must match" in Validator({"pattern": "^(a+)+$"}, Limits(schema_nodes=10_000)).fault("a" * 1000 + "!")


@pytest.mark.parametrize("schema", [True, {"items": SELF}, {"uniqueItems": True}])
def test_depth_is_checked_before_the_text_is_decoded(schema):
    assert Validator(schema).fault_in_json("[" * 100 + json.dumps('"[' * 200) + "]" * 100) is None
    for depth in (101, 200_000):
        with pytest.raises(LimitError, match=r"Limits\.nesting"):
            Validator(schema).fault_in_json("[" * depth + "]" * depth)


@pytest.mark.parametrize("schema", [{"items": SELF}, {"uniqueItems": True}, {"const": 1}])
def test_a_value_that_holds_itself(schema):
    looped = []
    looped.append(looped)
    with pytest.raises(LimitError, match=r"Limits\.nesting"):
        Validator(schema).fault(looped)


@pytest.mark.parametrize(
    ("schema", "value"),
    [
        ({"items": {"anyOf": [{"const": n} for n in range(200)]}}, [199] * 200),
        ({"uniqueItems": True}, list(range(20_000))),
        ({"pattern": "(?=.*x)"}, "a" * 1000),
        ({"pattern": r"(a*)(a*)\1\2b"}, "a" * 300),
        ({"pattern": "^(|a){999999999}(.|){999999999}b"}, "a" * 1000),
        ({"patternProperties": {f"x{n}": True for n in range(200)}}, dict.fromkeys(map(str, range(200)))),
    ],
    ids=range(6),
)
def test_work_past_the_limit_is_refused_every_time(schema, value):
    validator = Validator(schema, Limits(schema_nodes=10_000))
    for _ in range(2):
        with pytest.raises(LimitError, match="schema_nodes"):
            validator.fault(value)
