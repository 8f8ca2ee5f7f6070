"""What the parser is told of a tool's schema."""

from chatcodec.base.cache import size_of
from chatcodec.base.records import Tool
from chatcodec.parsing.schema import schema_of

S, N = {"type": "string"}, {"type": "integer"}


def schema(**keywords):
    return schema_of(Tool("f", keywords))


def test_members_are_typed_by_what_applies_to_them():
    found = schema(patternProperties={"^s": S, "^n": N}, additionalProperties={"prefixItems": [S], "items": N})
    assert [found.member(key).types for key in ("s1", "n1", "x")] == [{"string"}, {"integer"}, {"array"}]
    assert [found.member("x").member(at).types for at in (0, 1, 900)] == [{"string"}, {"integer"}, {"integer"}]


def test_a_member_admits_what_some_alternative_does():
    found = schema(anyOf=[{"properties": {"a": S | {"maxLength": 1}}}, {"properties": {"a": N, "b": {"type": "text"}}}])
    assert [found.member("a").admits(value) for value in ("x", 1, "xy", None)] == [True, True, False, False]
    assert found.member("b").admits(1) and found.member("c").admits(1) and schema_of(None).member("a").admits(1)


def test_output_cannot_make_it_grow_past_its_weight():
    node = {"properties": {"left": {"$ref": "#"}, "right": {"$ref": "#"}}, "additionalProperties": {"items": S}}
    root = schema(anyOf=[node, N], oneOf=[{"required": ["left"]}, {"required": ["right"]}])

    def write(count):
        for n in range(count):
            member = root
            for bit in f"{n:b}":
                member = member.member("left" if bit == "1" else "right")
            member.member(f"key {n}").member(n).admits("x")
        return root._tool.size

    assert write(50) == write(500) > size_of(root)


def test_members_that_depend_on_others_are_typed():
    found = schema(properties={"a": N}, dependentSchemas={"a": {"properties": {"b": S}}})
    assert (found.member("b").types, found.keys, found.names("required")) == ({"string"}, {"a", "b"}, [])
