"""`ChatParams` can go to another process, and nothing that a caller can reach is shared with later requests."""

import copy
import json
import pickle

import pytest

import vocabularies
from chatcodec import ChatParams, ChatTemplate
from families import source

ASK = [{"role": "user", "content": "Go."}]
CALL = "<tool_call>\n<function=save>\n<parameter=zip>\n7\n</parameter>\n</function>\n</tool_call>"
SCHEMA = {"type": "object", "properties": {"zip": {"type": "string", "enum": ["7"]}}, "required": ["zip"]}
REQUESTS = {
    "chat": {"messages": ASK},
    "tools": {"messages": ASK, "tools": [{"name": "save", "parameters": SCHEMA}], "tool_choice": "required"},
    "schema": {"messages": ASK, "response_format": {"type": "json_schema", "json_schema": {"schema": SCHEMA}}},
    "continued": {"messages": [*ASK, {"role": "assistant", "content": "It"}], "continue_final_message": True},
    "options": {"messages": ASK, "enable_thinking": False, "documents": ["A text."]},
}


def facts(params):
    return (
        params.to_dict(),
        params.eager_grammar,
        params.lark_grammar(),
        dict(params.tools),
        params.demand,
        params.sampling,
    )


@pytest.mark.parametrize("request_", REQUESTS.values(), ids=REQUESTS)
def test_params_pickle(request_):
    params = ChatTemplate(source("key_in_tag")).apply(request_)
    message = params.parse(CALL)
    other = pickle.loads(pickle.dumps(params))
    assert facts(other) == facts(params)
    assert other.parse(CALL) == message  # With the same call ids.


def test_params_pickle_with_python_functions_as_tools():
    def save(zip: str):
        """Saves it."""

    params = ChatTemplate(source("key_in_tag")).apply(messages=ASK, tools=[save])
    (call,) = pickle.loads(pickle.dumps(params)).parse(CALL)["tool_calls"]
    assert json.loads(call["function"]["arguments"]) == {"zip": "7"}


def test_params_keep_the_profile_of_their_options():
    text = "{% for m in messages %}<|{{ m.role }}|>{{ m.content }}{{ '<|a|>' if short else '<|b|>' }}{% endfor %}"
    params = ChatTemplate(text).apply(messages=ASK, short=True)
    assert pickle.loads(pickle.dumps(params)).additional_stops == ["<|a|>"]


def test_extended_params_pickle_with_their_ids():
    tokenizer = vocabularies.build(next(iter(vocabularies.KINDS)))
    params = ChatTemplate(source("key_in_tag")).apply(messages=ASK)
    params = params.extend(params.tokenize_prompt(tokenizer)[-2:], ASK, tokenizer)
    other = pickle.loads(pickle.dumps(params))
    assert (other.prompt_parts, other.tokenize_prompt()) == (params.prompt_parts, params.tokenize_prompt())


def wreck(value):
    """Empty every list and dict that can be reached without a private name."""
    members = value.values() if isinstance(value, dict) else value if isinstance(value, list | tuple) else ()
    for member in [*members, *(getattr(value, name) for name in getattr(value, "__struct_fields__", ()))]:
        wreck(member)
    if isinstance(value, dict | list):
        value.clear()


@pytest.mark.parametrize("request_", REQUESTS.values(), ids=REQUESTS)
def test_nothing_that_a_caller_can_reach_is_shared(request_):
    def new():
        settings = {"bos_token": "<s>", "end_tokens": ["<|over|>"], "sampling": {"top_k": 3}}
        return ChatTemplate("{{ bos_token }}" + source("key_in_tag"), tokenizer=vocabularies.build(), **settings)

    template, given = new(), copy.deepcopy(request_)
    params = template.apply(given)
    public = [name for name in dir(ChatParams) if name[0] != "_"]
    reached = [getattr(params, name) for name in public], params.to_dict(), params.sampler_triggers()
    attributes = [value for name, value in vars(template).items() if name[0] != "_"]
    wreck([given, reached, params.parse(CALL), attributes, template.format, template.capabilities])
    later, fresh = template.apply(request_), new().apply(request_)
    assert facts(later) == facts(fresh)
    calls = [[call["function"] for call in each.parse(CALL)["tool_calls"] or ()] for each in (later, fresh)]
    assert calls[0] == calls[1]
