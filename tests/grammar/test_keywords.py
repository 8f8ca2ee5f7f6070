"""Each JSON Schema keyword is enforced, or else reported. None is ignored silently."""

import json
import random
from fractions import Fraction

import jsonschema
import pytest

from chatcodec.base.errors import LimitError, RequestError
from chatcodec.base.limits import Limits
from chatcodec.base.records import Tool
from chatcodec.formats.records import Format
from chatcodec.grammar import json_schema_to_gbnf
from families import FORMATS
from grammar_engines import Gbnf, Guidance, Llama, constraint

S, N, NUMBER = {"type": "string"}, {"type": "integer"}, {"type": "number"}


def string(**keywords):
    return S | keywords


def array(**keywords):
    return {"type": "array", **keywords}


def record(required=(), keywords=None, **properties):
    return {"type": "object", "properties": properties, "required": list(required), **(keywords or {})}


def mapping(**keywords):
    return {"type": "object", **keywords}


CAT, DOG = record(["kind"], kind={"const": "cat"}, lives=N), record(["kind"], kind={"const": "dog"}, good=S)
CLOSED = {"additionalProperties": False}
# name: (schema, valid values, invalid values)
ENFORCED = {
    "type": (N, [0, -12], [1.5, "1", None]),
    "type list": ({"type": ["string", "null"]}, ["a", None], [1, []]),
    "true": (True, [1, 'a\n"\\é🙂', [{"a": [None]}]], []),
    "false": (record(a=False, b=True), [{"b": 1}], [{"a": 1}]),
    "enum": (
        {"enum": ['a"\\', 1, None, True, [1], {"k": 2.5}]},
        ['a"\\', 1, None, True, [1], {"k": 2.5}],
        [2, False, []],
    ),
    "enum with siblings": ({"enum": ["a", "bb", "cc", 3], **string(minLength=2, pattern="b")}, ["bb"], ["a", "cc", 3]),
    "const": ({"const": {"a": [1, {}]}}, [{"a": [1, {}]}], [{"a": [1]}, {}, {"a": [1, {"b": 1}]}]),
    "required": (record(["b"], a=S, b=N), [{"b": 1}, {"a": "", "b": 1}], [{}, {"a": ""}]),
    "undeclared required": (record(["x"], a=S), [{"x": [1]}], [{"a": ""}]),
    "no additionalProperties": (record((), CLOSED, a=S), [{}], [{"b": ""}]),
    "additionalProperties": (record((), {"additionalProperties": N}, a=S), [{"a": "", "ab": 1}], [{"b": ""}, {"a": 1}]),
    "unevaluatedProperties": (
        {"allOf": [record(a=S)], "unevaluatedProperties": N},
        [{"a": "", "b": 1}],
        [{"b": ""}],
    ),
    "patternProperties": (
        mapping(patternProperties={"^x": N, "y$": {"minimum": 5}}, **CLOSED),
        [{"x1": 1, "xy": 5}],
        [{"x": ""}, {"z": 1}, {"xy": 1}],
    ),
    "propertyNames": (
        mapping(propertyNames={"pattern": "^[a-c]+$", "maxLength": 2}),
        [{"ab": 1}],
        [{"d": 1}, {"abc": 1}],
    ),
    "minProperties": (record((), {"minProperties": 2}, a=N, b=N, c=N), [{"a": 1, "c": 1}], [{"a": 1}]),
    "maxProperties": (mapping(maxProperties=1), [{}, {"a": 1}], [{"a": 1, "b": 1}]),
    "dependentRequired": (
        record((), {"dependentRequired": {"a": ["b"]}}, a=N, b=N),
        [{"b": 1}, {"a": 1, "b": 1}],
        [{"a": 1}],
    ),
    "dependentSchemas": (
        record((), {"dependentSchemas": {"a": {"properties": {"b": {"minimum": 3}}}}}, a=N, b=N),
        [{"b": 1}, {"a": 1, "b": 3}],
        [{"a": 1, "b": 1}],
    ),
    "items": (array(items=N), [[], [1, 2]], [[""]]),
    "prefixItems": (array(prefixItems=[S, N]), [[], [""], ["", 1, None]], [[1], ["", ""]]),
    "prefixItems and items": (array(prefixItems=[S], items=N, minItems=2), [["", 1, 2]], [[""], ["", ""]]),
    "tuple": (array(prefixItems=[S, N], items=False, minItems=2), [["", 1]], [[""], ["", 1, 1]]),
    "item counts": (array(items=N, minItems=1, maxItems=2), [[1], [1, 2]], [[], [1, 2, 3]]),
    "uniqueItems": (array(items={"enum": ["a", "b", 1]}, uniqueItems=True), [["b", 1, "a"], []], [["a", "a"]]),
    "contains": (array(items=N, contains={"minimum": 5}), [[1, 7, 1]], [[], [1]]),
    "contains counts": (array(contains=S, minContains=2, maxContains=2), [["", 1, ""]], [[""], ["", "", ""]]),
    "lengths": (string(minLength=2, maxLength=3), ["ab", '\n🙂"'], ["a", "abcd", "🙂"]),
    "integer bounds": (N | {"minimum": -5, "maximum": 120}, [-5, 0, 99, 120], [-6, 121, 1000]),
    "exclusive bounds": (N | {"exclusiveMinimum": 0, "exclusiveMaximum": 10}, [1, 9], [0, 10]),
    "number bounds": (NUMBER | {"minimum": -0.25, "exclusiveMaximum": 1.5}, [-0.25, 0, 1.0, 1.499], [-0.251, 1.5, 2]),
    "float's own bounds": (NUMBER | {"minimum": -1.7976931348623157e308, "maximum": 1e308}, [-3.5, 10**19], ["1"]),
    "multipleOf": (N | {"multipleOf": 7}, [0, -14, 7007], [1, 15]),
    "round multipleOf": (N | {"multipleOf": 5000, "minimum": 1}, [5000, 10**9], [0, 500, 6000]),
    "decimal multipleOf": (NUMBER | {"multipleOf": 0.25}, [0.5, -1.75, 3], [0.3, 0.125]),
    "bounded multipleOf": (N | {"multipleOf": 12345, "minimum": 0, "maximum": 30000}, [24690], [1, 37035]),
    "pattern": (string(pattern=r'^[a-c"]+-\d{2}$'), ['a"-12'], ["a-1", "d-12", "a-123"]),
    "unanchored pattern": (string(pattern="a+b|^c"), ["xaabx", "cx"], ["ba", "xc"]),
    "lookahead": (string(pattern=r"^(?=.*\d)(?!.*x)\w{3,}$"), ["ab1"], ["abc", "ax1", "a1"]),
    "pattern and length": (string(pattern="^(ab)+$", minLength=3, maxLength=6), ["abab"], ["ab", "abababab"]),
    "date": (string(format="date"), ["2024-02-29", "2000-02-29"], ["2023-02-29", "1900-02-29", "2024-04-31"]),
    "date-time": (string(format="date-time"), ["2024-01-31T23:59:00.5+01:00"], ["2024-01-31T24:00:00Z"]),
    "uuid": (string(format="uuid"), ["123e4567-e89b-12d3-a456-426614174000"], ["123e4567"]),
    "email": (string(format="email"), ["a.b+c@example.org"], ["a", "a b"]),
    "ipv4": (string(format="ipv4"), ["192.0.2.255"], ["192.0.2.256", "1.2.3"]),
    "ipv6": (string(format="ipv6"), ["::", "2001:db8::1", "1:2:3:4:5:6:7:8"], ["1::2::3", "1:2"]),
    "anyOf": ({"anyOf": [N, string(maxLength=1)]}, [1, "a"], ["ab", None]),
    "anyOf with siblings": (
        string(maxLength=2, anyOf=[{"pattern": "^a"}, {"const": "zz"}]),
        ["ab", "zz"],
        ["abc", "z"],
    ),
    "oneOf by type": ({"oneOf": [S, array(items=S), record(["a"], a=N)]}, ["", [""], {"a": 1}], [1]),
    "oneOf by tag": ({"oneOf": [CAT, DOG]}, [{"kind": "cat", "lives": 9}], [{"kind": "cat", "lives": ""}, {}]),
    "overlapping oneOf": ({"oneOf": [N | {"minimum": 0}, NUMBER | {"maximum": 10}]}, [-1, 11, 2.5], [0, 10, 10.5]),
    "oneOf of keys": (
        record((), {"oneOf": [{"required": ["a"]}, {"required": ["b"]}]}, a=N, b=N),
        [{"a": 1}, {"b": 1}],
        [{}, {"a": 1, "b": 1}],
    ),
    "oneOf of closed objects": ({"oneOf": [record((), CLOSED, a=N), record((), CLOSED, b=N)]}, [{"a": 1}], [{}]),
    "allOf on objects": ({"allOf": [record(["a"], a=N), record(["b"], b=S)]}, [{"a": 1, "b": ""}], [{"a": 1}]),
    "allOf on scalars": ({"allOf": [N, {"minimum": 2}, {"maximum": 3}]}, [2, 3], [1, 4]),
    "not": ({"type": ["string", "integer"], "not": {"enum": ["a", 3]}}, ["", "ab", 2, 4], ["a", 3]),
    "not a type": ({"not": {"type": ["string", "integer"]}}, [1.5, None, []], ["", 1, 1.0]),
    "if": (
        record(
            ["a"],
            {"if": {"properties": {"a": {"const": 1}}}, "then": {"required": ["b"]}, "else": {"maxProperties": 1}},
            a=N,
            b=N,
        ),
        [{"a": 1, "b": 1}, {"a": 2}],
        [{"a": 1}, {"a": 2, "b": 1}],
    ),
    "$ref": ({"$defs": {"a/b c": N}, "type": "array", "items": {"$ref": "#/$defs/a~1b%20c"}}, [[1]], [[""]]),
    "$ref with siblings": ({"$defs": {"n": N}, "$ref": "#/$defs/n", "minimum": 3}, [3], [2]),
    "$ref to the root": (record(["v"], v=N, next={"$ref": "#"}), [{"v": 1, "next": {"v": 2}}], [{"v": 1, "next": {}}]),
    "$anchor": ({"$defs": {"n": N | {"$anchor": "n"}}, **array(items={"$ref": "#n"})}, [[1]], [[""]]),
    "an endless option": (
        {"$defs": {"e": record(["e"], e={"$ref": "#/$defs/e"})}, **record(a={"$ref": "#/$defs/e"}, b=N)},
        [{"b": 1}],
        [{"a": {}}],
    ),
}
REPORTED = {
    "uniqueItems": array(items=N, uniqueItems=True),
    "unevaluatedItems": array(unevaluatedItems=False),
    "pattern": string(pattern=r"^(a+)\1$"),
    "format": string(format="idn-hostname"),
    "multipleOf": N | {"multipleOf": 100003},
    "maxLength": string(pattern="^(ab|c)+$", maxLength=90_000),
    "not": N | {"not": {"multipleOf": 2}},
    "$ref": {"$ref": "other.json"},
    "$dynamicRef": {"$dynamicRef": "#node"},
    "dependentRequired": mapping(dependentRequired={f"k{n}": ["z"] for n in range(30)}),
}


def answer(schema, **options):
    return constraint(Format(), schema=schema, **options)


def is_valid(schema, text):
    """Decimals are read exactly, since floats get `multipleOf` wrong."""
    exact = json.loads(json.dumps(schema), parse_float=Fraction)
    checker = jsonschema.FormatChecker(["date", "uuid", "email", "ipv4", "ipv6"])
    validator = jsonschema.Draft202012Validator
    if "multipleOf" in json.dumps(schema):
        return validator(exact).is_valid(json.loads(text, parse_float=Fraction))
    return validator(schema, format_checker=checker).is_valid(json.loads(text))


@pytest.mark.parametrize("engine", ["llguidance", "llama.cpp"])
@pytest.mark.parametrize("name", ENFORCED)
def test_keyword_is_enforced(name, engine):
    schema, valid, invalid = ENFORCED[name]
    grammar = Guidance(answer(schema).lark()) if engine == "llguidance" else Llama(json_schema_to_gbnf(schema))
    for value in valid:
        for options in ({}, {"indent": 2}, {"separators": (",", ":")}):
            assert grammar.admits(json.dumps(value, ensure_ascii=False, **options)), value
    for value in invalid:
        assert not grammar.admits(json.dumps(value, ensure_ascii=False)), value


@pytest.mark.parametrize("name", ENFORCED)
def test_all_that_is_admitted_is_valid(name):
    schema = ENFORCED[name][0]
    gbnf, lark, rng = Gbnf(json_schema_to_gbnf(schema)), Guidance(answer(schema).lark()), random.Random(0)
    for text in (gbnf.walk(rng) for _ in range(25)):
        assert is_valid(schema, text), text
        assert lark.admits(text), text


@pytest.mark.parametrize("keyword", REPORTED)
def test_what_is_not_enforced_is_reported(keyword):
    schema = record(x=REPORTED[keyword])
    (note,) = answer(schema).notes
    assert f"at properties.x: `{keyword}` is not enforced" in note
    with pytest.raises(RequestError, match="cannot be enforced") as caught:
        answer(schema, strict_schema=True)
    assert caught.value.path == "response_format.json_schema.schema.properties.x"
    with pytest.raises(RequestError, match="cannot be enforced"):
        json_schema_to_gbnf(schema)
    assert Gbnf(json_schema_to_gbnf(schema, strict=False)).admits("{}")


def test_bounds_agree_with_arithmetic():
    rng = random.Random(0)
    for _ in range(60):
        low, high = sorted(round(rng.uniform(-1, 1) * 10 ** rng.randint(-1, 3), rng.randint(0, 3)) for _ in range(2))
        schema = {"type": rng.choice(["number", "integer"])}
        schema |= {rng.choice(["minimum", "exclusiveMinimum"]): low, rng.choice(["maximum", "exclusiveMaximum"]): high}
        grammar = Guidance(answer({"anyOf": [schema, {"type": "null"}]}).lark())
        for near in (low, high, 0, (low + high) / 2):
            for step in (0, 0.001, -0.001, 0.1, -0.1, 1, -1):
                text = f"{near + step:.4f}".rstrip("0").rstrip(".")
                assert text == "-0" or grammar.admits(text) == is_valid(schema, text), (schema, text)


@pytest.mark.parametrize("engine", [Llama, Gbnf])
@pytest.mark.parametrize(("least", "most"), [(0, 257), (255, 513), (2001, 2600)])
def test_large_bounds_are_exact(engine, least, most):
    grammar = engine(json_schema_to_gbnf(string(minLength=least, maxLength=most)))
    sizes = [size for size in (least - 1, least, most, most + 1) if size >= 0]
    assert [grammar.admits(json.dumps("a" * size)) for size in sizes] == [least <= size <= most for size in sizes]


@pytest.mark.parametrize(
    "schema",
    [
        string(maxLength=10**6),
        string(minLength=10**9, maxLength=10**30),
        array(items=record(a=S), minItems=3000, maxItems=2**31 - 2),
        string(pattern="^(a?b?){1,400}c{5000}$", maxLength=10**40),
        string(pattern="^(a*)*(b|)+$"),
        N | {"minimum": 10**300, "maximum": 10**305},
        record(**{f"key{n}": S for n in range(1500)}),
        {"oneOf": [{"const": f"zone{n}"} for n in range(600)]},
    ],
)
def test_large_schemas_load(schema):
    assert not Guidance(answer(schema).lark()).admits("null")
    assert not Llama(json_schema_to_gbnf(schema, strict=False)).admits("null")


def nested(depth):
    return array(items=nested(depth - 1)) if depth else S


def doubling(keyword):
    refs = ({"$ref": f"#/$defs/d{n + 1}"} for n in range(40))
    levels = {f"d{n}": {keyword: [ref, ref | {"minimum": n}]} for n, ref in enumerate(refs)}
    return {"$defs": levels | {"d40": N}, "$ref": "#/$defs/d0"}


@pytest.mark.parametrize(
    ("schema", "error", "words"),
    [
        ({"$ref": "#"}, RequestError, "cycle"),
        ({"$defs": {"a": {"anyOf": [{"$ref": "#/$defs/a"}]}}, "$ref": "#/$defs/a"}, RequestError, "cycle"),
        ({"not": {"$ref": "#"}}, RequestError, "cycle"),
        (record(["a"], a={"$ref": "#"}), RequestError, "cycle"),
        ({"$ref": "#/$defs/gone"}, RequestError, "points at nothing"),
        (record(["a"], a=N | {"minimum": 2, "maximum": 1}), RequestError, "schema.properties.a: no value"),
        (False, RequestError, "no value"),
        ({"type": "text"}, RequestError, "schema.type: 'text' is no JSON type"),
        ({"minimum": "3"}, RequestError, "schema.minimum: must be a number"),
        ({"const": float("nan")}, RequestError, "not JSON"),
        (record(a="string"), RequestError, "schema.properties.a: a schema must be"),
        (nested(300), LimitError, "nests"),
        (record(**{f"k{n}": N | {"minimum": 10**300 + n} for n in range(99)}), LimitError, "schema_nodes"),
        (string(enum=[str(n) for n in range(999)], pattern="^.{0,3000}$"), LimitError, "schema_nodes"),
        (doubling("anyOf"), LimitError, "schema_nodes"),
    ],
)
def test_bad_schemas_get_a_clear_error(schema, error, words):
    with pytest.raises(error, match=words):
        json_schema_to_gbnf(schema, limits=Limits(schema_nodes=50_000))


def test_a_list_of_items_that_no_engine_would_load_is_refused():
    with pytest.raises(LimitError, match="too many"):
        json_schema_to_gbnf(array(prefixItems=[N] * 21_000))


def test_shared_refs_are_printed_once():
    assert len(json_schema_to_gbnf(doubling("allOf"))) < 2000
    levels = {f"d{n}": record(["a", "b"], **{key: {"$ref": f"#/$defs/d{n + 1}"} for key in "ab"}) for n in range(500)}
    assert len(json_schema_to_gbnf({"$defs": levels | {"d500": N}, "$ref": "#/$defs/d0"})) < 200_000


def test_a_definition_is_that_of_its_own_tool():
    shared = record(["a"], a={"$ref": "#/$defs/A"})
    tools = [Tool(name, shared | {"$defs": {"A": kind}}) for name, kind in (("f", S), ("g", N))]
    grammar = Gbnf(constraint(FORMATS["key_value_tags"], tools, "required").eager_gbnf)
    admitted = [grammar.admits(f"<tool_call>{name}<key>a</key><value>x</value></tool_call>") for name in "fg"]
    assert admitted == [True, False]


@pytest.mark.parametrize("seed", range(40))
def test_a_neutral_keyword_changes_nothing_in_definitions_that_may_recurse(seed):
    def schema(**neutral):
        rng = random.Random(seed)

        def some(depth):
            leaves = [
                N,
                {"type": ["boolean", "null"]},
                {"const": 'a"'},
                *({"$ref": f"#/$defs/{name}"} for name in "AB"),
            ]
            kind = rng.randrange(4) if depth else 0
            inner = [some(depth - 1) for _ in range(2)] if kind else [None, None]
            kinds = [rng.choice(leaves), array(items=inner[0]), {"anyOf": inner}, record(a=inner[0], b=inner[1])]
            return kinds[kind] | neutral

        definitions = {name: record(x=some(2)) | neutral for name in "AB"}
        return record(["r"], r=some(2), s={"$ref": "#/$defs/A"} | neutral) | neutral | {"$defs": definitions}

    plain, general = (Gbnf(json_schema_to_gbnf(each)) for each in (schema(), schema(allOf=[True])))
    rng = random.Random(seed)
    for _ in range(10):
        text = plain.walk(rng)
        assert general.admits(text) and plain.admits(general.walk(rng))
        jsonschema.validate(json.loads(text), schema())


def test_many_urls_stay_within_the_limits():
    urls = record(**{f"url{n}": string(format="uri", minLength=1, maxLength=2083) for n in range(30)})
    assert Gbnf(json_schema_to_gbnf(urls, strict=False)).admits('{"url7": "https://example.com/a"}')


def test_older_and_looser_spellings_are_understood():
    pair = array(items=[{"type": "str"}], additionalItems={"type": "float", "minimum": 0, "exclusiveMinimum": True})
    grammar = Gbnf(json_schema_to_gbnf({"type": "dict", "properties": {"a": pair | {"enum": None}}}))
    assert grammar.admits('{"a": ["x", 0.5]}')
    assert not grammar.admits('{"a": ["x", 0]}')


def test_whitespace_is_bounded():
    grammar = Guidance(answer(array()).lark())
    assert not any(grammar.admits(f"[{blank * 200}]") for blank in " \n\t")
