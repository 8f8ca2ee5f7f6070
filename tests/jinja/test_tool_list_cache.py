"""A loop over the tools may be replayed, but never when it could write something else."""

import json
from collections import OrderedDict
from datetime import datetime

import pytest

from chatcodec import ChatTemplate
from chatcodec.jinja import data_key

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
        for tool in tools:
            tool["function"]["parameters"]["required"] = ["a"]
        assert used.apply(request, now=now).prompt_parts == new.apply(request, now=now).prompt_parts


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
