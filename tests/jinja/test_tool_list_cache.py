"""A loop over the tools may be replayed, but never when it could write something else."""

import json
import random
from collections import OrderedDict
from datetime import datetime

import pytest

from chatcodec import ChatError, ChatTemplate
from chatcodec.jinja import Program, ToolListCache, data_key, spans
from random_templates import LIMITS, VARIABLES, Writer

LOOP = "{%% for t in tools %%}{{ t.function.name }}%s{%% endfor %%}"
SOURCES = [
    LOOP % "",
    LOOP % "{{ option }}",
    LOOP % "{{ t.function.parameters.required }}",
    LOOP % "{{ messages[0].content }}",
    LOOP % "{{ strftime_now('%Y') }}",
    "{% set said = messages[0].content %}" + LOOP % "{{ said }}",
    "{% set said = '<a>' ~ messages[0].content %}" + LOOP % "{{ said }}",
    "{% set ns = namespace(n=0) %}" + LOOP % "{% set ns.n = ns.n + 1 %}" + "{{ ns.n }}",
    "{% macro f() %}{{ g() }}{% endmacro %}{% macro g() %}{{ option }}{% endmacro %}" + LOOP % "{{ f() }}",
    "{% macro f() %}{{ strftime_now('%Y') }}{% endmacro %}" + LOOP % "{{ f() }}",
    "{% macro f() %}{{ strftime_now('%Y') }}{% endmacro %}{% macro g(h) %}"
    + LOOP % "{{ h() }}"
    + "{% endmacro %}{{ g(f) }}",
    "{% set ns = namespace(n=option) %}{% macro f(own) %}{% if own %}{% set ns = namespace(n=2) %}{% endif %}"
    "{{ ns.n }}{% endmacro %}" + LOOP % "{{ f(loop.first) }}",
    "{{ messages[0].content }}" + LOOP % "<a>{{ t.type }}<b>{{ t.function.name }}",
    "{% macro f(n) %}{{ f(n - 1) if n else 'x' }}{% endmacro %}" + LOOP % "{{ f(2) }}",
    "{% for m in messages * 2 %}{% set outer = loop %}" + LOOP % "{{ outer.index }}" + "{% endfor %}",
    "{% if option %}{% set tools = tools[1:] %}{% endif %}" + LOOP % "",
    LOOP % "{{ (strftime_now if true)('%Y') }}",
    "{% macro f() %}" + LOOP % "{{ g() }}" + "{% endmacro %}{% macro g() %}{{ option }}{% endmacro %}{{ f() }}",
    "{% if option %}{% macro f() %}a{% endmacro %}{% endif %}" + LOOP % "{{ f is defined }}",
    "{% set x = option %}{% with x = 1 %}" + LOOP % "{% block b %}{{ x }}{% endblock %}" + "{% endwith %}",
    "{% set x = option %}" + LOOP % "{% if t.absent %}{% set x = 1 %}{% endif %}{{ x }}",
    "{% for m in messages %}" + LOOP % "{{ m.content }}" + "{% endfor %}",
    "{% set text %}" + LOOP % "<a>" + "{% endset %}{{ text|upper }}",
]


@pytest.mark.parametrize("source", SOURCES)
def test_a_used_template_gives_what_a_new_one_does(source):
    used = ChatTemplate(source + "{{ messages[0].content }}")
    for year, option in enumerate([1, True, 1, "1", 0, None, 1.0], 2000):
        required = ("a",) if year % 2 else ["a"]
        tools = [
            {"type": "function", "function": {"name": name, "parameters": {"required": required}}} for name in "fg"
        ]
        request = {"messages": [{"role": "user", "content": str(year)}], "tools": tools, "option": option}
        now, new = datetime(year, 1, 1), ChatTemplate(used.sources)
        assert used.render(**request, now=now) == new.render(**request, now=now)
        assert used.apply(request, now=now).prompt_parts == new.apply(request, now=now).prompt_parts


def outcome(program, variables, cache):
    try:
        return spans.prompt_parts(program.run(variables, None, True, cache)[1])
    except ChatError as error:
        return str(error)


def test_random_loops_are_replayed_only_where_they_would_write_the_same():
    writer, rendered = Writer(random.Random(0).choice), 0
    for _ in range(500):
        source = writer.block(1, False) + "{% for m in tools %}" + writer.block(1, True) + "{% endfor %}"
        program, cache = Program(source, {}, LIMITS), ToolListCache([{"a": 1}, {"role": "r"}])
        for change in ({}, {"word": "other"}, {"count": 0}, {"a": 1}, {"b": "x", "c": True}, {}):
            variables = VARIABLES | change | {"tools": cache.tools}
            expected = outcome(program, variables, None)
            if " at 0x" not in str(expected):
                assert outcome(program, variables, cache) == expected, source
                rendered += isinstance(expected, list)
    assert rendered > 500


def test_a_loop_is_replayed_through_macros_and_scalars():
    source = "{% macro f(t) %}{{ mark }}{{ t.name }}{% endmacro %}{% for t in tools %}{{ f(t) }}{% endfor %}"
    program, cache = Program(source, {}, LIMITS), ToolListCache([{"name": "a"}])
    assert program.run({"tools": cache.tools, "mark": "-"}, None, False, cache)[0] == "-a"
    cache.tools[0]["name"] = "b"  # Which no caller may do: it shows whether the loop runs.
    assert program.run({"tools": cache.tools, "mark": "-"}, None, False, cache)[0] == "-a"
    assert program.run({"tools": cache.tools, "mark": "+"}, None, False, cache)[0] == "+b"


def test_chance_is_never_replayed():
    source = "{% for t in tools %}{{ [range(99999)]|map('ran' ~ 'dom')|list }}{% endfor %}"
    template = ChatTemplate(source)
    assert len({template.render([{}], [{}]) for _ in range(5)}) > 1


def test_tools_that_the_caller_changes_afterwards():
    template, tools = ChatTemplate(LOOP % ""), [{"function": {"name": "f"}}]
    assert template.render([{}], tools) == "f"
    tools[0]["function"]["name"] = "g"
    assert template.render([{}], tools) == "g"
    assert template.render([{}], [{"function": {"name": "f"}}]) == "f"


def test_keys_differ_where_a_template_could_tell():
    values = [[1], (1,), [1.0], [True], ["1"], [0.0], [-0.0], {"a": 1, "b": 1}, {"b": 1, "a": 1}, [10**30], ["\ud800"]]
    assert len(set(map(data_key, values)) - {None}) == len(values)


def test_equal_data_has_one_key():
    shared = {"type": "string"}
    assert data_key([shared, shared]) == data_key([{"type": "string"}, json.loads('{"type": "string"}')])


def test_objects_and_circles_have_no_key():
    circle = []
    circle.append(circle)
    for value in (circle, [len], [OrderedDict()], [type("Text", (str,), {})("a")], [memoryview(b"a")]):
        assert data_key(value) is None
