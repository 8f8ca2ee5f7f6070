"""The grammar, the parser, the request adapter and the server's validation take a schema to say the same."""

import json

import pytest

from chatcodec import ChatTemplate
from chatcodec.base.errors import LimitError
from chatcodec.base.limits import DEFAULT_LIMITS, Limits
from chatcodec.base.records import Tool
from chatcodec.engines import ApiError
from chatcodec.protocols.checks import Checks
from chatcodec.request.dialect import Notes
from chatcodec.request.schemas import REPAIRS, repair
from families import FORMATS
from grammar_engines import Gbnf, constraint, parsed

FORMAT = FORMATS["key_value_tags"]
SOURCE = "{% for m in messages %}<{{ m.role }}>{{ m.content }}{% endfor %}"
TEMPLATE = ChatTemplate(SOURCE, format=FORMAT)
HI = [{"role": "user", "content": "Hi."}]
DEFINITIONS = {
    "a/b c": {"type": "string"},
    "b": {"$anchor": "code", "type": "str"},
    "c": {"$id": "urn:code", "type": "str"},
}
ONLY_TEXT = (["7", "true", "null"], [7, True, None])
# name: (the schema of a parameter, values that it admits, values that it does not)
CASES = {
    "a capital": ({"type": "String"}, *ONLY_TEXT),
    "Python's names": ({"type": ["Float", "None"]}, [1.5, 7, None], ["x"]),
    "tuple": ({"type": "tuple", "items": {"type": "INT"}}, [[1]], [["x"], 1]),
    "any": ({"type": "any"}, [7, "x", [1]], []),
    "nullable": ({"type": "string", "nullable": True}, ["7", None], [7]),
    "a nullable enum": ({"type": "string", "enum": ["7"], "nullable": True}, ["7", None], ["8", 7]),
    "a nullable reference": ({"$ref": "#code", "nullable": True}, ["7", None], [7]),
    "null keywords": ({"type": "string", "enum": None, "maxLength": None}, *ONLY_TEXT),
    "an enum of the wrong type": ({"type": "string", "enum": [1, 2]}, ["1"], [1]),
    "an escaped pointer": ({"$ref": "#/$defs/a~1b%20c"}, *ONLY_TEXT),
    "an anchor": ({"$ref": "#code"}, *ONLY_TEXT),
    "an id": ({"$ref": "urn:code"}, *ONLY_TEXT),
    "patternProperties": ({"patternProperties": {"^k": {"type": "Str"}}}, [{"k": "7"}], [{"k": 7}]),
    "allOf": ({"type": ["string", "integer"], "allOf": [{"type": "string"}]}, *ONLY_TEXT),
    "not": ({"type": ["string", "integer"], "not": {"type": "integer"}}, *ONLY_TEXT),
    "if": ({"if": {"type": "string"}, "then": {"type": "string"}, "else": False}, *ONLY_TEXT),
    "draft 4's flag": ({"type": "integer", "minimum": 0, "exclusiveMinimum": True}, [1], [0]),
    "draft 7's tuple": ({"type": "array", "items": [{"type": "str"}], "additionalItems": False}, [["x"]], [[1]]),
    "Python's regex": ({"type": "string", "pattern": r"\A(?P<n>[\d-.]+)\_?\Z"}, ["7", "1.5_"], ["x7", 7]),
}


def parameters(schema):
    return {"type": "object", "properties": {"a": schema}, "required": ["a"], "$defs": DEFINITIONS}


def is_passed_by_the_server(schema, value):
    shape = {"type": "json_schema", "json_schema": {"name": "x", "schema": schema}}
    checks = Checks(TEMPLATE.apply(messages=HI, response_format=shape))
    try:
        checks.turn(json.dumps(value), False, [])
    except ApiError as error:
        assert "does not fit" in str(error)
        return False
    return True


@pytest.mark.parametrize("name", CASES)
def test_all_readers_agree(name):
    schema, valid, invalid = CASES[name]
    schema = parameters(schema)
    function = {"name": "f", "parameters": schema}
    (shown,) = repair([{"function": function}], [REPAIRS["nulls"], REPAIRS["references"]], DEFAULT_LIMITS, Notes())
    grammars = [Gbnf(constraint(FORMAT, schema=each).gbnf) for each in (schema, shown["function"]["parameters"])]
    for value in valid + invalid:
        verdicts = [grammar.admits(json.dumps({"a": value})) for grammar in grammars]
        verdicts.append(is_passed_by_the_server(schema, {"a": value}))
        assert verdicts == [any(value is each for each in valid)] * 3, value
    for value in valid:
        raw = value if isinstance(value, str) else json.dumps(value)
        output = f"<tool_call>f<key>a</key><value>{raw}</value></tool_call>"
        (call,) = parsed(FORMAT, [Tool("f", schema)], output)["tool_calls"]
        assert json.loads(call["function"]["arguments"]) == {"a": value}


def test_writing_references_out_is_charged_by_size_across_tools():
    definitions = {"big": {"enum": [f"value {n}" for n in range(2000)]}}
    parameters = {"properties": {name: {"$ref": "#/$defs/big"} for name in "abcde"}, "$defs": definitions}
    tools, limits = [{"function": {"name": "f", "parameters": parameters}}], Limits(schema_nodes=10_000)
    assert repair(tools, [REPAIRS["references"]], limits, Notes())
    with pytest.raises(LimitError, match="schema_nodes"):
        repair(tools * 10, [REPAIRS["references"]], limits, Notes())


def test_the_calls_of_one_turn_share_the_limit():
    tools = [{"name": "f", "parameters": parameters({"items": {"type": "integer"}})}]
    template = ChatTemplate(SOURCE, format=FORMAT, limits=Limits(schema_nodes=1000))
    checks = Checks(template.apply(messages=HI, tools=tools, tool_choice="required"))
    call = {"index": 0, "function": {"name": "f", "arguments": json.dumps({"a": [1] * 600})}}
    checks.call(call)
    with pytest.raises(ApiError, match="schema_nodes"):
        checks.call(call)
