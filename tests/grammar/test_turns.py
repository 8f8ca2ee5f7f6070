"""For every family: what the grammar admits parses and validates, and the model stays free to think and talk."""

import json
import pickle
import random
import re

import jsonschema
import pytest
from msgspec.structs import replace

from chatcodec.base.errors import LimitError, RequestError
from chatcodec.base.records import Tool
from chatcodec.formats.opening import Opening
from chatcodec.formats.opening import opening as opening_after
from chatcodec.formats.records import Block, Calls, Format, Pairs
from chatcodec.formats.writing import write_calls
from chatcodec.grammar import sampler_triggers
from families import FORMATS
from grammar_engines import Gbnf, Guidance, Llama, constraint, parsed

S, N = {"type": "string"}, {"type": "integer"}


def tool(name, required=(), **properties):
    return Tool(name, {"type": "object", "properties": properties, "required": list(required)})


def variant(family, **changes):
    return replace(FORMATS[family], calls=replace(FORMATS[family].calls, **changes))


PYTHON = FORMATS["python_call"].calls.pairs
ALL = FORMATS | {
    "plain_list": replace(variant("python_call", section=Block(open=("[",), close=("]",))), reasoning=None),
    "unescaped_quotes": variant("python_call", pairs=replace(PYTHON, quote="'", escape="none")),
    "quoted_numbers": variant("python_call", pairs=replace(PYTHON, quoting="all")),
    "bare_strings": variant("python_call", pairs=replace(PYTHON, quoting="none")),
    "stop_in_opener": variant("tagged_json", call=("<|im_end|>\ncall<|sep|>{object}",), separator=None),
    "variants": variant(
        "name_then_json", call=("<|call|>{name}<|args|>{args}", "<|call|>{name} json<|args|>{args}"), id=None
    ),
    "inline_json": variant("bare_json", anchored=False, separator=""),
    "name_as_key": variant("json_array", object='{"{name}": {args}}'),
    "cdata": variant("key_value_tags", pairs=Pairs(pair='<p name="{key}">{value}</p>', escape="cdata")),
    "entities": variant("key_value_tags", pairs=Pairs(pair='<p name="{key}">{value}</p>', escape="xml")),
    "no_pair_closer": variant("key_value_tags", pairs=Pairs(pair="<|key|>{key}<|value|>{value}")),
    "closing_word": variant("key_value_tags", call=("CALL {name} WITH {args} END\n",), pairs=None),
    "tolerated_section": variant("tagged_json", tolerated_section=Block(open=("<all>",), close=("</all>",))),
    "tolerated": variant("key_in_tag", tolerated=("<function={name}>\n{args}</function>",)),
    "recipients": Format(
        content=Block(open=(">>>all\n",)), calls=Calls(call=(">>>{name}\n{args}",), separator=""), stops=("<|eot|>",)
    ),
}
PLACE = {"type": "object", "properties": {"zip": S, "floor": N | {"minimum": -2, "maximum": 99}}, "required": ["zip"]}
TOOLS = [
    tool("get_weather", ["city"], city=S, days=N),
    tool("get", ["unit"], unit={"enum": ["c", "7", 7, None]}, code=S | {"pattern": "^[A-Z<]{2}\\d$"}, free={}),
    tool(
        "save_note",
        ["text", "tags"],
        text=S | {"maxLength": 300},
        title={"type": ["string", "null"], "minLength": 1, "maxLength": 8},
        pinned={"type": "boolean"},
        weight={"type": "number", "exclusiveMinimum": 0},
        tags={"type": "array", "items": S, "maxItems": 3},
        places={"type": "array", "items": PLACE},
    ),
    tool("list_jobs"),
    Tool("set_counts", {"type": "object", "properties": {"name": S}, "additionalProperties": N}),
]
WEATHER = ("get_weather", {"days": 3, "city": "Oslo <b> & é"})
NOTE = ("save_note", {"places": [{"floor": 3, "zip": "02139"}], "tags": ["a", "12"], "pinned": True, "text": "x\n y"})
WRONG = [
    ("get_weather", {"town": "Oslo"}),
    ("get_weather", {"city": "Oslo", "town": "Oslo"}),
    ("get_weather", {"days": 3}),
    ("get_weather", {"city": "Oslo", "days": "soon"}),
    ("save_note", {"text": "", "tags": [], "places": [{"zip": "", "floor": 100}]}),
]
IN_REASONING = Opening(place="reasoning")
families = pytest.mark.parametrize("format", ALL.values(), ids=ALL)
thinkers = pytest.mark.parametrize("format", FORMATS.values(), ids=FORMATS)


def written(format, *calls):
    return "".join(part.text for part in write_calls(format, [("abcde1234", *call) for call in calls]))


def thought(format, text):
    return format.reasoning.open[0] + text + format.reasoning.close[0]


def said(format, text):
    return "".join(format.content.open[:1]) + text


def engines(found):
    """The three forms: for llguidance, for llama.cpp with its triggers, and for engines that have none."""
    yield Guidance(found.lark())
    yield Llama(found.gbnf, sampler_triggers(found.triggers)[0])
    yield Llama(found.eager_gbnf)


def calls_in(format, output, opening=Opening()):  # noqa: B008
    calls = [call["function"] for call in parsed(format, TOOLS, output, opening).get("tool_calls") or ()]
    for call in calls:
        schema = next(tool.parameters for tool in TOOLS if tool.name == call["name"])
        assert jsonschema.Draft202012Validator(schema).is_valid(json.loads(call["arguments"])), (call, output)
    return calls


@families
@pytest.mark.parametrize("choice", ["required", "auto"])
def test_random_walks_parse_and_validate(format, choice):
    found, rng = constraint(format, TOOLS, choice), random.Random(0)
    gbnf, lark = Gbnf(found.eager_gbnf), Guidance(found.lark())
    temptations = [*format.literals(), written(format, WRONG[0]), written(format, WEATHER, WEATHER), "null", "12"]
    called = 0
    for _ in range(200 if choice == "required" else 40):
        output = gbnf.walk(rng, temptations)
        assert lark.admits(output), output
        called += bool(calls_in(format, output))
    assert called == 200 if choice == "required" else called > 2


@families
def test_the_forms_agree_on_near_misses(format):
    found, rng = constraint(format, TOOLS, "required"), random.Random(1)
    gbnf, lark, llama = Gbnf(found.gbnf), Guidance(found.lark()), Llama(found.gbnf)
    for _ in range(12):
        output = gbnf.walk(rng, patience=100)
        assert llama.admits(output), output
        at = rng.randrange(len(output))
        changed = output[:at] + rng.choice(["", "1", " ", '"', "<"]) + output[at + 1 :]
        assert lark.admits(changed) == llama.admits(changed), changed


@families
@pytest.mark.parametrize("choice", ["required", "auto"])
def test_right_calls_pass_and_wrong_ones_do_not(format, choice):
    found = constraint(format, TOOLS, choice)
    assert found.lazy == (choice == "auto")
    note = NOTE if format is not ALL["quoted_numbers"] else WEATHER
    for engine in engines(found):
        for call in (WEATHER, note, ("list_jobs", {})):
            assert engine.admits(written(format, call))
        assert engine.admits(written(format, WEATHER, note)) == (format.calls.separator is not None)
        assert not any(engine.admits(written(format, call)) for call in WRONG)
        assert engine.admits(said(format, 'No: a < b, [len(x)], {"name": "Ann", "age": 3}.')) == (choice == "auto")


@families
def test_none_and_a_single_call_are_enforced(format):
    for engine in engines(constraint(format, TOOLS, "none")):
        assert engine.admits(said(format, "Sunny."))
        assert not engine.admits(written(format, WEATHER))
    for engine in engines(constraint(format, TOOLS, parallel=False)):
        assert engine.admits(written(format, WEATHER))
        assert not engine.admits(written(format, WEATHER, WEATHER))


@thinkers
@pytest.mark.parametrize("choice", ["required", "auto"])
def test_reasoning_is_free(format, choice):
    musing = f"Perhaps {written(format, WRONG[0])}, or not."
    whole = thought(format, musing)
    for opening, start in ((Opening(), whole), (IN_REASONING, whole.removeprefix(format.reasoning.open[0]))):
        found = constraint(format, TOOLS, choice, opening)
        patterns = sampler_triggers(found.triggers)[0]
        assert not any(re.search(pattern, start.removesuffix(format.reasoning.close[0])) for pattern in patterns)
        for engine in engines(found):
            assert engine.admits(start + written(format, WEATHER))
            assert not engine.admits(start + written(format, WRONG[0]))
            assert engine.admits(start + said(format, "Sunny.")) == (choice == "auto")


@families
def test_no_token_can_run_past_a_trigger(format):
    """A trigger fires before the call is certain. Whatever else the token holds, the grammar takes it as text."""
    found = constraint(format, TOOLS)
    output, patterns = written(format, WEATHER), sampler_triggers(found.triggers)[0]
    size, hit = next((n, hit) for n in range(len(output)) for p in patterns if (hit := re.search(p, output[:n])))
    replayed, llama = output[hit.start(hit.re.groups) : size], Llama(found.gbnf)
    assert all(llama.admits(replayed + tail) for tail in ("s", "ing", "_x", " x"))


@pytest.mark.parametrize("family", ["tagged_json", "key_in_tag", "typed_tags", "python_call", "json_array"])
@pytest.mark.parametrize("fence", ["```", "~~~~"])
def test_a_fence_around_a_call_can_be_closed(family, fence):
    format = FORMATS[family]
    example = f"A call looks like this:\n\n{fence}xml\n{written(format, WEATHER)}\n{fence}\n\nI have not run it.\n"
    for parallel in (True, False):
        for engine in engines(constraint(format, TOOLS, parallel=parallel)):
            assert engine.admits(example)
            assert engine.admits(example + written(format, NOTE)) == parallel
            assert not engine.admits(example + written(format, WRONG[0]))
            assert engine.admits(f"Now:\n{fence}\n{written(format, WEATHER)}")
            assert not engine.admits(f"Now:\n{fence}\n{written(format, WRONG[0])}")
            assert not engine.admits(written(format, WEATHER) + "\nAnd more words.")


@pytest.mark.parametrize("choice", ["required", "auto"])
def test_a_call_s_opener_may_be_what_ends_the_reasoning(choice):
    format = variant("name_then_json", ends_reasoning=True)
    for opening, start in ((Opening(), "<think>\nHm."), (IN_REASONING, "Hm.")):
        for engine in engines(constraint(format, TOOLS, choice, opening)):
            assert engine.admits(start + written(format, WEATHER))
            assert engine.admits(f"{start}</think>{written(format, WEATHER)}")
            assert not engine.admits(start + written(format, WRONG[0]))
            assert not engine.admits(f"{start}{written(format, WRONG[0])}</think>{written(format, WEATHER)}")


@thinkers
def test_a_forced_call_may_follow_a_lone_closer(format):
    for engine in engines(constraint(format, TOOLS, "required")):
        assert engine.admits(format.reasoning.close[0] + written(format, WEATHER))


def test_an_opener_in_the_prompt_must_be_followed_up():
    format = ALL["recipients"]
    for engine in engines(constraint(format, TOOLS, opening=Opening(written=">>>"))):
        assert [engine.admits(text) for text in ("all\nHi", "list_jobs\n{}", "other\n{}")] == [True, True, False]
    assert Llama(constraint(format, TOOLS).gbnf).admits(">>>>>>>>")


def test_a_number_is_told_from_a_string_in_another_branch():
    format = FORMATS["key_in_tag"]
    branches = [tool("", ["a", key], a=kind, **{key: N}).parameters for kind, key in ((S, "b"), (N, "c"))]
    for engine in engines(constraint(format, [Tool("f", {"anyOf": branches})], "required")):
        assert engine.admits(written(format, ("f", {"a": 12, "c": 1})))


def test_a_raw_string_never_reads_as_an_invalid_number():
    format = FORMATS["key_in_tag"]
    lark = Guidance(constraint(format, [tool("f", a={"enum": ["7", "x", 2], "minimum": 9})], "required").lark())
    assert [lark.admits(written(format, ("f", {"a": text}))) for text in "7x"] == [False, True]


def test_long_output_is_still_watched():
    format = FORMATS["tagged_json"]
    found = constraint(format, TOOLS)
    patterns = sampler_triggers(found.triggers)[0]
    assert not any(re.search(r"(?<!\\)[*+]|,\}", pattern) for pattern in patterns)
    llama = Llama(found.gbnf, patterns)
    for size in (990, 995, 1000, 1100):
        for start in ("", thought(format, "Hm.")):
            assert llama.admits(start + "a" * size + written(format, WEATHER))
            assert not llama.admits(start + "a" * size + written(format, WRONG[0]))


@families
def test_an_answer_follows_its_schema(format):
    answer = said(format, '{"zip": "1", "floor": 2}')
    start = thought(format, "Hm.") if format.reasoning else ""
    assert json.loads(parsed(format, TOOLS, start + answer)["content"]) == {"zip": "1", "floor": 2}
    for tools, choice in (((), "auto"), (TOOLS, "auto"), (TOOLS, "none"), (TOOLS, "required")):
        for engine in engines(constraint(format, tools, choice, schema=PLACE)):
            assert engine.admits(start + answer) == (choice != "required")
            assert engine.admits(start + written(format, WEATHER)) == (bool(tools) and choice != "none")
            assert not engine.admits(start + said(format, '{"floor": 2}'))


@families
@pytest.mark.parametrize("choice", ["required", "auto"])
def test_a_begun_call_is_finished(format, choice):
    output = written(format, WEATHER).lstrip()
    for cut in (3, len(output) // 2, output.index("Oslo") + 2):
        for engine in engines(constraint(format, TOOLS, choice, Opening(written=output[:cut]))):
            assert engine.admits(output[cut:])
    with pytest.raises(RequestError, match="message to continue"):
        constraint(format, TOOLS, choice, Opening(written=written(format, WRONG[0])))


@pytest.mark.parametrize("family", ["tagged_json", "channels"])
def test_a_begun_answer_is_finished(family):
    format, answer = FORMATS[family], '{"zip": "a\\"b", "floor": 25}'

    def continued(text):
        return constraint(
            format, opening=opening_after(format, "", "".join(format.content.open[:1]) + text), schema=PLACE
        )

    for cut in range(1, len(answer) + 1):
        for engine in engines(continued(answer[:cut])):
            assert engine.admits(answer[cut:]) and not engine.admits(answer[cut:] + "}")
    for text in ("Sure: ", '{"floor": "'):
        with pytest.raises(RequestError, match="message to continue"):
            continued(text)
    continued('{"zip": "' + "[" * 200)
    with pytest.raises(LimitError, match="nests"):
        continued("[" * 200)


@pytest.mark.parametrize("choice", ["required", "auto"])
def test_calls_may_stand_inside_the_content_block(choice):
    format = replace(variant("tagged_json", in_content=True), content=Block(open=("<say>",), close=("</say>",)))
    for engine in engines(constraint(format, TOOLS, choice)):
        assert engine.admits(f"<say>{written(format, WEATHER)}</say>")
        assert not engine.admits(f"<say>{written(format, WRONG[0])}</say>")


@pytest.mark.parametrize("choice", ["required", "auto"])
def test_a_tolerated_section_can_be_closed(choice):
    format = ALL["tolerated_section"]
    for engine in engines(constraint(format, TOOLS, choice)):
        assert engine.admits(f"<all>{written(format, WEATHER)}</all>")
        assert not engine.admits(f"<all>{written(format, WRONG[0])}</all>")


@pytest.mark.parametrize("family", ["key_in_tag", "tagged_json"])
@pytest.mark.parametrize(
    ("schema", "value"),
    [
        ({"type": "object", "properties": {}}, {"any": 1}),
        ({"type": "number", "exclusiveMinimum": 0, "maximum": 1}, 2.5e-5),
        ({"enum": [1.0, 2.5]}, 1.0),
        (S | {"maxLength": 5000}, "<html>a</html>"),
        (S | {"format": "uri"}, "postgres://me:p%40ss@[::1]:5432/db"),
        (S | {"format": "uuid4"}, "c9bf9e57-1685-4c89-bafb-ff5af830be8a"),
        (S | {"format": "base64"}, "YQ=="),
        (S | {"format": "password"}, "a b"),
    ],
)
def test_values_of_generated_schemas(family, schema, value):
    found = constraint(FORMATS[family], [replace(tool("f", x=schema), strict=True)], "required")
    assert all(engine.admits(written(FORMATS[family], ("f", {"x": value}))) for engine in engines(found))


@pytest.mark.parametrize("schema", [N | {"enum": ["1", "2"]}, N | {"enum": []}])
def test_an_enum_with_nothing_of_its_type_is_reported(schema):
    format, slipped = FORMATS["tagged_json"], tool("f", ["x"], x=schema)
    found = constraint(format, [slipped], "required")
    assert "`enum` is not enforced" in found.notes[0]
    assert Guidance(found.lark()).admits(written(format, ("f", {"x": 1})))
    with pytest.raises(RequestError, match="none of its values"):
        constraint(format, [replace(slipped, strict=True)], "required")


@pytest.mark.parametrize("family", ["key_in_tag", "tagged_json"])
@pytest.mark.parametrize(("size", "needed"), [(5, 3), (30, 6), (40, 40)])
def test_parameters_come_in_any_order(family, size, needed):
    format, keys, rng = FORMATS[family], [f"k{n}" for n in range(size)], random.Random(0)
    found = constraint(format, [tool("f", keys[:needed], **dict.fromkeys(keys, N))], "required")
    assert len(found.gbnf) < 15_000
    lark = Guidance(found.lark())
    for order in [keys, sorted(keys)] + [rng.sample(keys, size) for _ in range(5 if needed <= 6 else 0)]:
        assert lark.admits(written(format, ("f", dict.fromkeys(order, 1))))
        assert not lark.admits(written(format, ("f", {key: 1 for key in order if key != "k2"})))


@thinkers
def test_names_keys_and_enums_stay_text(format):
    name, key, value = "a.b-c_9", "root-0", 'x" | [^"]* \\ # \u2028 {0} /é/'
    found = constraint(format, [tool(name, [key], **{key: {"enum": [value]}})])
    for engine in engines(found):
        assert engine.admits(written(format, (name, {key: value})))
        assert not engine.admits(written(format, (name, {key: "x"})))


@thinkers
def test_no_rule_names_a_stop(format):
    found = constraint(format, TOOLS)
    assert not any(stop in found.eager_gbnf for stop in format.stops)


def test_notes_and_errors_name_the_tool():
    format, unique = FORMATS["tagged_json"], {"type": "array", "uniqueItems": True}
    tools = [TOOLS[0], tool("f", x=unique)]
    assert constraint(format, tools).notes[0].startswith("tool 'f', at properties.x: `uniqueItems` is not enforced")
    with pytest.raises(RequestError, match=r"^tools\[1\]\.function\.parameters\.properties\.x: `uniqueItems`"):
        constraint(format, [TOOLS[0], replace(tools[1], strict=True)])
    with pytest.raises(RequestError, match=r"^tool_choice"):
        constraint(Format(), TOOLS, "required")


@families
def test_a_constraint_pickles(format):
    found = constraint(format, TOOLS)
    copied = pickle.loads(pickle.dumps(found))
    assert (copied.gbnf, copied.triggers, copied.eager_gbnf) == (found.gbnf, found.triggers, found.eager_gbnf)
    assert Guidance(copied.lark()).admits(written(format, WEATHER))
