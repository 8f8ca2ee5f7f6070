"""Templates in which each block of a turn is a message of its own, and the last turn ends unlike the others."""

import pytest

from chatcodec import ChatTemplate
from grammar_engines import Gbnf

SOURCE = """{{ tools|tojson if tools }}
{%- for m in messages %}
{%- if m.reasoning_content %}<|assistant|><|why|>{{ m.reasoning_content }}<|end|>{% endif %}
{%- if m.content is string %}<|{{ m.role }}|><|text|>{{ m.content }}<|end|>{% endif %}
{%- for c in m.tool_calls %}<|assistant|>{{ c.function.name }}<|json|>{{ c.function|tojson }}<|end|>{% endfor %}
{%- if m.role == 'assistant' %}<|done|>{% endif %}
{%- endfor %}{{ '<|assistant|>' if add_generation_prompt }}"""
ASK = [{"role": "user", "content": "Go."}]
TOOLS = [{"name": "find", "parameters": {"properties": {"q": {"type": "string"}}}}]
CALL = 'find<|json|>{"name": "find", "arguments": {"q": "x"}}<|end|>'


@pytest.mark.parametrize("before", ["", "<|why|>Hm.<|end|><|assistant|>", "<|text|>So.<|end|><|assistant|>"])
def test_a_bare_name_before_an_object(before):
    params = ChatTemplate(SOURCE).apply(messages=ASK, tools=TOOLS)
    assert params.format.calls.object
    assert params.parse(f"{before}{CALL}<|done|>")["tool_calls"][0]["function"]["arguments"] == '{"q": "x"}'
    grammar = Gbnf(params.eager_grammar)
    assert grammar.admits(before + CALL)
    assert not grammar.admits(before + CALL.replace('"q"', '"wrong"'))


def test_the_end_of_earlier_turns_is_a_stop_too():
    source = """{% for m in messages %}<|start|>{{ m.role }}
{{ m.content }}{{ eos_token if loop.last and m.role == 'assistant' else '<|end|>' }}{% endfor %}
{{- '<|start|>assistant\\n' if add_generation_prompt }}"""
    assert ChatTemplate(source, eos_token="<|eos|>").format.stops == ("<|eos|>", "<|end|>")


def test_a_template_that_refuses_calls_and_lists_no_tools_gets_the_generic_ones():
    source = (
        "{% for m in messages %}{{ raise_exception('No.') if m.tool_calls }}<{{ m.role }}>{{ m.content }}{% endfor %}"
    )
    assert ChatTemplate(source).apply(messages=ASK, tools=TOOLS).format.origins.calls == "generic"
