"""Each fault is found in a template that has it, and in no other."""

import pytest

import corpus
from chatcodec import ChatTemplate
from chatcodec.learning.faults import find_faults
from chatcodec.template import pipeline_of

SOUND = """
{%- macro text(content) %}{{ content if content is string else (content or []) | map(attribute='text') | join }}
{%- endmacro %}
{%- if tools %}<|tools|>{{ tools | tojson }}<|end|>{% endif %}
{%- for m in messages if true %}<|{{ m.role }}|>{{ text(m.content) }}
{%- for c in m.tool_calls or [] %}{% set a = c.function.arguments -%}
<call>{"name": "{{ c.function.name }}", "arguments": {{ a if a is string else a | tojson }}}</call>
{%- endfor %}<|end|>{% endfor %}
{%- if add_generation_prompt %}<|assistant|>{% endif %}"""
ARGUMENTS, CONTENT, CALLS = "a if a is string else a | tojson", "{{ text(m.content) }}", "m.tool_calls or []"


def codes(source, **tokens):
    return {fault.code for fault in find_faults(pipeline_of(ChatTemplate(source, **tokens)))}


def test_a_sound_template_has_none():
    assert codes(SOUND) == set()


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("if true", "if m.role != 'system'", {"drops_system", "drops_late_system"}),
        ("if true", "if m.role != 'system' or m == messages[0]", {"drops_late_system"}),
        ("if true", "if m.role != 'developer'", {"drops_developer"}),
        ("if true", "if m.role != 'tool'", {"drops_tool"}),
        (ARGUMENTS, "a | tojson", {"encodes_arguments_twice"}),
        (ARGUMENTS, "a", {"prints_arguments_as_python"}),
        (ARGUMENTS, "(a if a is mapping else {}) | tojson", {"drops_arguments"}),
        (CALLS, "(m.tool_calls or [])[:1]", {"drops_parallel_calls"}),
        (CALLS, "[]", {"drops_calls"}),
        (CONTENT, "{{ '' if m.tool_calls else text(m.content) }}", {"drops_text_beside_calls"}),
        (CONTENT, "{{ m.content }}", {"prints_none", "prints_parts_as_python"}),
        (CONTENT, "{{ m.content if m.content is string }}", {"drops_parts"}),
        (CONTENT, "{{ text(m.content) if m.content is not string }}", {"drops_strings"}),
        ("{%- if tools %}", "{{ messages | length }}{% if tools %}", {"rewrites_history"}),
        ("{%- endfor %}<|end|>", "{%- endfor %}", {"no_end_of_turn"}),
        ("{%- if tools %}", "{{ 'Today is ' + date }}{% if tools %}", {"needs_variables"}),
        ("{%- if tools %}", "{{ raise_exception('no') }}{% if tools %}", {"fails"}),
    ],
)
def test_fault(old, new, expected):
    assert old in SOUND
    assert codes(SOUND.replace(old, new)) == expected


@pytest.mark.parametrize("role", ["user", "assistant"])
def test_a_dropped_speaker(role):
    assert f"drops_{role}" in codes(SOUND.replace("if true", f"if m.role != '{role}'"))


def test_dropped_calls_where_a_turn_must_have_content():
    assert "drops_calls" in codes(SOUND.replace(CALLS, "[]").replace(CONTENT, "{{ m.content + '' }}"))


def test_calls_that_cannot_be_learned():
    assert "unlearned_calls" in codes(SOUND.replace('"{{ c.function.name }}"', '"{{ c.function.name | upper }}"'))


def test_blank_lines_at_the_end():
    assert codes(SOUND + "\n") == set()
    assert "trailing_whitespace" in codes(SOUND + "\n\n\n")


def test_a_refusal_is_no_fault():
    assert codes(SOUND.replace(CONTENT, "{{ raise_exception('no') if m.role == 'system' }}" + CONTENT)) == set()


def test_an_unset_token_is_not_taken_for_a_missing_end_of_turn():
    source = SOUND.replace("<|end|>", "{{ eos_token }}")
    assert codes(source) == {"unset_tokens"}
    assert codes(source, eos_token="</s>") == set()


def test_probing_leaves_the_template_as_it_was():
    template = ChatTemplate(SOUND)
    before = dict(vars(pipeline_of(template).profile().dialect))
    find_faults(pipeline_of(template))
    assert vars(pipeline_of(template).profile().dialect) == before


@pytest.mark.skipif(not corpus.SLUGS, reason="needs the corpus")
@pytest.mark.parametrize(
    ("slug", "expected"),
    [
        ("smollm2", set()),
        ("qwen2.5", {"drops_developer", "encodes_arguments_twice"}),
        ("qwen1.5", {"no_end_of_turn"}),
    ],
)
def test_published_templates(slug, expected):
    assert {fault.code for fault in find_faults(pipeline_of(corpus.template(slug)))} == expected
