"""The learner on the families' templates, on those with other words, and on syntaxes that belong to no known model."""

import json
import re

import jinja2
import pytest
from msgspec.structs import replace

from chatcodec import ChatTemplate
from chatcodec.formats.opening import opening
from chatcodec.formats.records import GENERIC_CALLS, Block, Origins
from families import FORMATS, source
from streams import TOOLS, calls_of, every_way

ASK = [{"role": "user", "content": "Go."}]
OFFERED = [{"type": "function", "function": {"name": t.name, "parameters": t.parameters}} for t in TOOLS.values()]
CALLS = [
    ("save", {"text": "a < b, é", "path": "7", "count": 7, "flag": True, "tags": ["x", "1"], "place": {"zip": "1"}}),
    ("idle", {}),
    ("save-all", {"ratio": -2.5}),
]


def learn(text):
    return ChatTemplate(text, eos_token="</s>").format


def render(text, messages, **variables):
    """By Jinja itself, so that what is parsed here rests on nothing else in the package."""
    environment = jinja2.Environment(trim_blocks=True, lstrip_blocks=True)
    environment.filters["tojson"] = lambda value, **options: json.dumps(value, ensure_ascii=False, **options)
    return environment.from_string(text).render(messages=messages, tools=OFFERED, **variables)


def check_round_trip(text):
    """What the template writes for an answer and for calls parses back, with nothing left over."""
    format = learn(text)
    assert format.unlearned is None
    prompt = render(text, ASK, add_generation_prompt=True)
    start = opening(format, prompt.rpartition("Go.")[2])
    turns = [("Yes: 1 < 2.", []), ("", CALLS[:1]), ("", CALLS[1:2])]
    if format.calls.separator is not None:
        turns += [("", CALLS), ("First this.", CALLS)]
    for content, calls in turns:
        listed = [{"id": f"call{n:05d}", "function": {"name": f, "arguments": a}} for n, (f, a) in enumerate(calls)]
        turn = {"role": "assistant", "content": content, "reasoning_content": "Hm.", "tool_calls": listed}
        output = render(text, [*ASK, turn]).removeprefix(prompt)
        parsed = every_way(format, output, opening=start)
        assert (calls_of(parsed), parsed.get("invalid_tool_calls")) == (calls, None), output
        assert (parsed["content"] or "").strip() == (content if content in output else ""), output
        assert parsed["reasoning_content"] == ("Hm." if "Hm." in output else None), output
    return format


@pytest.mark.parametrize("family", FORMATS)
def test_each_family_is_learned_as_written_out(family):
    learned, expected = check_round_trip(source(family)), FORMATS[family]
    calls = replace(learned.calls, call=learned.calls.call[:1])
    assert replace(learned, calls=calls, origins=Origins(), soft_stops=()) == expected


RESPELLINGS = {
    "other words": lambda text: re.sub(r"(?<=[<|/\[])(?!for|if|item)([a-zA-Z_]{3,})(?=[>|=\] ])", r"x\1z", text),
    "other brackets": lambda text: re.sub(r"<(?!/?item)(\|?/?\w+\|?)>", r"◁\1▷", text),
    "no brackets": lambda text: re.sub(r"<(?!/?item)\|?(/?\w+)\|?>", r"@@\1@@", text),
    "several words": lambda text: re.sub(r"<(?!/?item)\|?(/?\w+)\|?>", r"[[\1 tag]]", text),
    "doubled brackets": lambda text: re.sub(r"<(?!/?item)\|?(/?\w+)\|?>", r"((\1))", text),
    "no known shape": lambda text: re.sub(r"<(?!/?item)\|?(/?\w+)\|?>", r"!\1;", text),
}


@pytest.mark.parametrize("family", FORMATS)
@pytest.mark.parametrize("respell", RESPELLINGS.values(), ids=RESPELLINGS)
def test_markers_can_be_anything(family, respell):
    text = respell(source(family))
    assert text != source(family)
    check_round_trip(text)


def template(call, before="", between="", after="", turn="CONTENT CALLS<|end|>", header="<|{}|>\n", prompt=""):
    """NAME, ID and ARGS stand for a call's parts, and «…» for what each argument (`k`, `v`) writes."""
    call = call.replace("v | v", "(v if v is string else v | tojson)")
    call = call.replace("NAME", "{{ c.function.name }}").replace("ID", "{{ c.id }}")
    call = call.replace("ARGS", "{{ c.function.arguments | tojson }}")
    call = call.replace("«", "{% for k, v in c.function.arguments.items() %}").replace("»", "{% endfor %}")
    loop = "{% for c in m.tool_calls %}{% if not loop.first %}" + between + "{% endif %}" + call + "{% endfor %}"
    turn = turn.replace("CONTENT ", "{{ m.content }}").replace("THOUGHT", "{{ m.reasoning_content }}")
    turn = turn.replace("CALLS", "{% if m.tool_calls %}" + before + loop + after + "{% endif %}")
    other = "{{ m.content }}" + ("<|end|>" if "<|end|>" in turn else "\n\n")
    text = (
        "{% for m in messages %}" + header.format("{{ m.role }}") + "{% if m.role == 'assistant' %}" + turn
        + "{% else %}" + other + "{% endif %}{% endfor %}"
        + "{% if add_generation_prompt %}" + header.format("assistant") + prompt + "{% endif %}"
    )  # fmt: skip
    return text.replace("\n", "{{ '\\n' }}").replace("{{% ", "{{ '{' }}{% ").replace("{{{ ", "{{ '{' }}{{ ")


OBJECT = '{"name": "NAME", "arguments": ARGS}'
COMMA = "{{ '' if loop.last else ', ' }}"
SYNTAXES = {
    "a fence": template(f"```json\n{OBJECT}\n```", between="\n"),
    "a wrapping object": template(OBJECT, '{"tool_calls": [', ", ", "]}"),
    "a word and a list": template(OBJECT, " functools[", ", ", "]"),
    "sorted keys": template('<call>{"arguments": ARGS, "id": "ID", "name": "NAME"}</call>'),
    "the wire format": template(
        '<call>{"id": "ID", "type": "function", "function": {"name": "NAME", "arguments": '
        "{{ c.function.arguments | tojson | tojson }}} }</call>"
    ),
    "arguments only if any": template(
        '<call>{"name": "NAME"{% if c.function.arguments %}, "input": ARGS{% endif %}}</call>'
    ),
    "Python's repr": template('<call>{"name": "NAME", "arguments": {{ c.function.arguments }}}</call>'),
    "lines of JSON": template(OBJECT, "<calls>\n", "\n", "\n</calls>"),
    "a name on a line": template(
        "NAME\nARGS", between="\n", turn="{% if not m.tool_calls %}CONTENT {% endif %}CALLS<|end|>"
    ),
    "an id first": template("<|call:begin|>ID<|call:name|>NAME<|call:args|>ARGS<|call:end|>", "<|calls|>"),
    "an id last": template("<call>NAME<args>ARGS<id>ID</call>"),
    "a counted id": template('<call id="call_{{ loop.index }}" name="NAME">ARGS</call>', between="\n"),
    "a count among other digits": template(
        '<rpc>{"v": "2.0", "id": {{ loop.index }}, "do": "NAME", "with": ARGS}</rpc>'
    ),
    "a count between numbered markers": template("<|extra_0|>NAME:{{ loop.index0 }}<|extra_1|>ARGS<|extra_2|>"),
    "a padded count": template('<call id="{{ "%03d" % loop.index }}">NAME ARGS</call>'),
    "a numbered list": template("{{ loop.index }}. NAME(ARGS)\n", "<calls>\n", after="</calls>"),
    "the end of an id": template('<call id="{{ c.id[-6:] }}">NAME ARGS</call>'),
    "a list only for several": template(
        OBJECT, "<call>{{ '[' if m.tool_calls[1:] }}", ", ", "{{ ']' if m.tool_calls[1:] }}</call>"
    ),
    "a wrapper only for several": template(
        f"<call>{OBJECT}</call>", "{{ '<all>' if m.tool_calls[1:] }}", "", "{{ '</all>' if m.tool_calls[1:] }}"
    ),
    "arguments beside the name": template('<call>{"tool": "NAME"«, "{{ k }}": {{ v | tojson }}»}</call>'),
    "JSON in brackets": template("NAME(ARGS)", "<code>", "; ", "</code>"),
    "plain words": template("\nAction: NAME\nAction Input: ARGS", turn="CONTENT CALLS\n\n", header="{}:\n"),
    "Python on lines": template("NAME(«{{ k }}={{ v | tojson }}" + COMMA + "»)", "<calls>", "\n", "</calls>"),
    "Python in a fence": template(
        "print(api.NAME(«{{ k }}={{ v | tojson }}" + COMMA + "»))", "```code\n", "\n", "\n```"
    ),
    "JSON by hand": template('<call>{"name": "NAME", "arguments": {«"{{ k }}": "{{ v }}"' + COMMA + "»} }</call>"),
    "the name as a tag": template("<use><NAME>\n«<{{ k }}>{{ v | v }}</{{ k }}>\n»</NAME></use>"),
    "wrapped arguments": template(
        "<invoke>\n<tool>NAME</tool>\n{% if c.function.arguments %}<args>\n"
        "«<{{ k }}>{{ v | v }}</{{ k }}>\n»</args>\n{% endif %}</invoke>\n",
        "<calls>\n",
        after="</calls>",
    ),
    "attributes": template('<call name="NAME"« {{ k }}="{{ v | v | e }}"»/>'),
    "entities": template('<f name="NAME">«<p name="{{ k }}">{{ v | v | e }}</p>»</f>'),
    "CDATA if needed": template(
        '<f name="NAME">«<p name="{{ k }}">{% if v is string and "<" in v %}<![CDATA[{{ v }}]]>'
        "{% else %}{{ v }}{% endif %}</p>»</f>"
    ),
    "CDATA always": template('<f name="NAME">«<p name="{{ k }}"><![CDATA[{{ v | v }}]]></p>»</f>'),
    "JSON values in tags": template("<f=NAME>«\n<p={{ k }}>{{ v | tojson }}</p>»\n</f>"),
    "types from the schema": template(
        "<call>NAME\n«<key>{{ k }}</key>\n<type>{% for t in tools if t.function.name == c.function.name %}"
        "{{ t.function.parameters.properties[k].type }}{% endfor %}</type>\n<value>{{ v | v }}</value>\n»</call>"
    ),
    "a line each": template("<call>NAME\n«{{ k }}: {{ v | v }}\n»</call>"),
    "a line each, as JSON": template("<call>\nname: NAME\n«- {{ k }}: {{ v | tojson }}\n»</call>"),
    "no pair closer": template("<|call|>NAME«<|key|>{{ k }}<|value|>{{ v | v }}»<|done|>"),
    "a turn for each call": template("<call>NAME\nARGS", between="<|end|><|assistant|>\n"),
    "wrapped content": template(
        f"<call>{OBJECT}</call>\n",
        turn="<mull>\nTHOUGHT\n</mull>\n{% if m.content %}<say>\nCONTENT \n</say>\n{% endif %}CALLS<|end|>",
        prompt="<mull>\n",
    ),
    "calls inside the content block": template(
        "<f=NAME>«<p={{ k }}>{{ v | v }}</p>»</f>", turn="<mull>THOUGHT</mull><say>\nCONTENT CALLS\n</say><|end|>"
    ),
    "a closer with no section": template("<f=NAME>ARGS</f>", after="<|wait|>"),
    "another closer before calls": template(
        f"<call>{OBJECT}</call>",
        turn="{% if m.reasoning_content %}<|mull|>THOUGHT{{ '<|act|>' if m.tool_calls else '<|say|>' }}{% endif %}"
        "CONTENT CALLS<|end|>",
    ),
    "blocks that are always there": template(
        "<|in|>call NAME<|sep|>ARGS<|out|>call<|sep|>",
        turn="<|in|>mull<|sep|>THOUGHT<|out|>mull<|sep|><|in|>say<|sep|>CONTENT <|out|>say<|sep|>CALLS<|end|>",
        prompt="<|in|>mull<|sep|>",
    ),
    "messages of blocks": template(
        'NAME<|json|>{"name": "NAME", "args": ARGS}<|end|>',
        between="<|assistant|>",
        turn="{% if m.reasoning_content %}<|mull|>THOUGHT<|end|><|assistant|>{% endif %}{% if m.content %}<|text|>"
        "CONTENT <|end|>{% if m.tool_calls %}<|assistant|>{% endif %}{% endif %}CALLS<|over|>",
        header="<|{}|>",
    ),
    "a stop for calls": template(
        "<|call|>NAME<|args|>ARGS<|done|>",
        "<|calls|>",
        after="<|wait|>",
        turn="{% if m.reasoning_content %}<|mull|>THOUGHT<|end|><|begin|>assistant{% endif %}{% if m.content %}"
        "<|text|>CONTENT <|end|>{% if m.tool_calls %}<|begin|>assistant{% endif %}{% endif %}CALLS",
        header="<|begin|>{}",
    ),
    "tools after the question": template(f"<call>{OBJECT}</call>").replace(
        "{% else %}{{ m.content }}", "{% else %}{{ m.content }} Tools: {{ tools | tojson }}"
    ),
}


@pytest.mark.parametrize("text", SYNTAXES.values(), ids=SYNTAXES)
def test_an_unseen_syntax(text):
    assert check_round_trip(text).origins.calls.startswith("learned")


def test_calls_inside_the_content_block_leave_it_its_closer():
    calls = learn(SYNTAXES["calls inside the content block"]).calls
    assert (calls.in_content, calls.call, calls.section) == (True, ("<f={name}>{args}</f>",), Block())


def test_calls_that_cannot_be_read_back_are_reported():
    format = learn(template("<call>NAME «{{ v | v }} »</call>"))
    assert format.calls is None and "no syntax" in format.unlearned
    format = learn(template("<call>NAME«<{{ k }}>{{ (v | v)[:6] }}</>»</call>"))
    assert format.calls is None and "does not parse back" in format.unlearned


def test_a_template_that_fails_on_calls_is_reported():
    format = learn(template("{{ c.missing.name }}"))
    assert format.calls is None and "missing" in format.unlearned


def test_a_template_with_no_calls_gets_the_generic_syntax():
    format = learn("{% for m in messages %}<|{{ m.role }}|>{{ m.content }}<|end|>{% endfor %}")
    assert (format.calls, format.origins.calls, format.stops) == (GENERIC_CALLS, "generic", ("<|end|>",))


@pytest.mark.parametrize(
    ("prompt", "turn"),
    [
        ("<mull>", "CONTENT <|end|>"),
        ("{% if enable_thinking is false %}<mull></mull>{% endif %}", "CONTENT <|end|>"),
        ("{{ '<mull>' if enable_thinking else '</mull>' }}", "CONTENT <|end|>"),
        ("</mull>{% set opener = '<mull>' %}", "</mull>CONTENT <|end|>"),
        ("", "{{ m.content.split('</mull>')[-1] }}<|end|>"),
    ],
)
def test_reasoning_that_is_never_shown_is_guessed(prompt, turn):
    format = learn(template("", turn=turn, prompt=prompt))
    assert (format.reasoning, format.origins.reasoning) == (Block(open=("<mull>",), close=("</mull>",)), "guessed")


@pytest.mark.parametrize("text", ["", "x", "{{ missing.name }}", "{{ messages }}", "{{ messages[-1].content }}"])
def test_any_template_gives_a_valid_format(text):
    format = learn(text)
    assert format.from_json(format.to_json()) == format


def test_a_control_token_at_the_end_of_the_prompt_is_not_reasoning():
    assert learn(template("", turn="CONTENT <|end|>", prompt="<|audio|>")).reasoning is None
