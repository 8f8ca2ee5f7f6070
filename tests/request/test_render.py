import json
import pickle
import subprocess
import sys
from collections import OrderedDict, deque
from collections.abc import Awaitable
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from enum import Enum
from pathlib import Path
from typing import Any, Literal

import numpy
import pytest
from openai.types.chat import ChatCompletionMessage
from transformers.utils.chat_template_utils import get_json_schema, render_jinja_template

import corpus
from chatcodec import ChatError, ChatTemplate, LimitError, LoadError, Message, RenderInput, RequestError

DUMP = ChatTemplate("{{ messages|tojson }}")
HI = {"role": "user", "content": "Hi."}
CALL = {"function": {"arguments": "{}", "name": "f"}, "type": "function", "id": "1"}
REQUEST = {
    "messages": [
        {"role": "critic", "content": [{"text": "a", "type": "text"}], "name": "n"},
        {"role": "assistant", "content": None, "tool_calls": [CALL]},
        {"role": "tool", "tool_call_id": "1"},
    ],
    "tools": [{"function": {"parameters": {"z": 1, "a": 2}, "name": "f"}, "type": "function"}],
    "documents": None,
    "add_generation_prompt": False,
    "temperature": 0.5,
}


def test_nulls_are_dropped_and_reasoning_is_aliased():
    shown = json.loads(DUMP.render([{"role": "assistant", "content": None, "reasoning": "r"}]))
    assert shown == [{"thinking": "r", "role": "assistant", "reasoning": "r", "reasoning_content": "r"}]


def test_typed_input_loses_nothing():
    typed = RenderInput.from_json(json.dumps(REQUEST))
    assert typed.messages[0].role == "critic"
    assert typed.messages[0].extra == {"name": "n"}
    back = json.loads(typed.to_json())
    assert back == REQUEST
    for ours, given in ((back["tools"], REQUEST["tools"]), (back["messages"][1]["tool_calls"], [CALL])):
        assert json.dumps(ours) == json.dumps(given)
    assert pickle.loads(pickle.dumps(typed)) == typed


def test_dicts_messages_and_sdk_objects_render_alike():
    template = ChatTemplate(
        "{% for m in messages %}{{ m.role }}:{{ m.content }}{{ m.tool_calls is defined }}{% endfor %}"
    )
    forms = (
        Message.assistant("a"),
        ChatCompletionMessage(role="assistant", content="a"),
        {"role": "assistant", "content": "a"},
    )
    assert {template.render([form]) for form in forms} == {"assistant:aFalse"}
    assert len({template.apply(messages=[Message.user("q"), form]).prompt for form in forms}) == 1


def test_extra_keys_reach_the_template():
    template = ChatTemplate("{{ a }}{{ b }}{{ add_generation_prompt }}{{ bos_token }}", bos_token="<s>")
    request = RenderInput([HI], add_generation_prompt=True, extra={"a": 1, "chat_template_kwargs": {"b": 2}})
    assert template.render(request) == template.apply(request).prompt == "12True<s>"
    assert template.render(request, b=3, bos_token="") == "13True"


@pytest.mark.parametrize(("filter", "expected"), [("", "Once "), ("|trim", "Once")])
def test_continue_final_message(filter, expected):
    template = ChatTemplate(f"{{{{ messages[-1].content{filter} }}}}<end>")
    assert template.render([Message.assistant("Once ")], continue_final_message=True) == expected


def test_special_tokens_are_text_or_objects():
    assert (
        ChatTemplate("{{ bos_token }}{{ image_token }}", bos_token={"content": "<s>"}, image_token="<i>").render([HI])
        == "<s><i>"
    )
    with pytest.raises(LoadError, match="limit="):
        ChatTemplate("x", limit=5)


def test_now_pins_the_clock():
    assert ChatTemplate("{{ strftime_now('%Y') }}").render([HI], now=datetime(2001, 2, 3)) == "2001"


def test_named_templates():
    sources = {"default": "d", "tool_use": "t", "rag": "r"}
    assert [ChatTemplate(sources).render([HI], tools) for tools in (None, [])] == ["d", "t"]
    assert ChatTemplate(sources, name="rag").render([HI], []) == "r"
    with pytest.raises(LoadError, match="default, tool_use, rag"):
        ChatTemplate(sources, name="other")
    with pytest.raises(LoadError, match="no default"):
        ChatTemplate({"rag": "r"}).render([HI])


def test_a_model_with_no_template_says_how_to_supply_one(tmp_path):
    (tmp_path / "tokenizer_config.json").write_text('{"eos_token": "</s>"}')
    with pytest.raises(LoadError, match="template=TEXT"):
        ChatTemplate.load(tmp_path)
    assert ChatTemplate.load(tmp_path, template="{{ eos_token }}").render([HI]) == "</s>"


class Unit(Enum):
    C = "c"
    F = "f"


def forecast(
    city: str,
    days: int | None,
    unit: Unit,
    mode: Literal[1, "a"],
    at: tuple[float, float],
    tags: list[str | int] = (),
    style: str = "",
) -> dict[str, int]:
    """Tell the weather.

    In detail.

    Args:
        city (str): Where, in
            plain words.
        days: How long.
        unit: Which scale.
        mode: Which way.
        at: The place.
        tags: Labels.
        style: The tone. (choices: ["dry", "fun"])

    Returns:
        Degrees by day.
    """


def test_functions_become_the_schema_that_transformers_makes():
    assert ChatTemplate("{{ tools[0]|tojson }}").render([HI], [forecast]) == json.dumps(get_json_schema(forecast))


@pytest.mark.parametrize(
    ("messages", "options", "path"),
    [
        ([], {}, "messages"),
        ("Hi.", {}, "messages"),
        ([HI, "Hi."], {}, "messages[1]"),
        ([HI], {"continue_final_message": True, "add_generation_prompt": True}, "continue_final_message"),
        ([HI], {"continue_final_message": "thinking"}, "continue_final_message"),
        ([HI], {"chat_template": "x"}, "chat_template"),
        ([HI], {"tools": [lambda untyped: 1]}, "tools"),
        ([HI], {"tools": '[{"name": "f"}]'}, "tools"),
        ([HI], {"tools": ["f"]}, "tools"),
    ],
)
def test_bad_input(messages, options, path):
    with pytest.raises(RequestError) as caught:
        DUMP.render(messages, **options)
    assert caught.value.path == path


class Holder:
    def __init__(self, **members):
        for name, value in members.items():
            setattr(self, name, value)


@pytest.mark.parametrize("depth", [0, 1, 2, 5, 40])
@pytest.mark.parametrize(
    ("odd", "same"),
    [(deque([1]), [1]), (OrderedDict(a=1), {"a": 1}), (numpy.int64(1), 1), (Enum("E", {"A": "a"}, type=str).A, "a")],
)
def test_what_is_not_plain_data_is_found_at_any_depth(depth, odd, same):
    holders = []

    def attributes(value):
        holders.append(Holder(key=value))
        return vars(holders[-1])

    template = ChatTemplate("{{ messages }}")
    for wrap in (lambda value: [value], lambda value: {"key": value}, attributes):
        values = [odd, same]
        for _ in range(depth):
            values = list(map(wrap, values))
        given, expected = (template.render([HI, HI | {"extra": value}]) for value in values)
        assert given == expected


def test_a_message_may_be_the_attributes_of_an_object():
    holder = Holder(role="assistant", content=None)
    assert DUMP.render([HI, vars(holder)]) == json.dumps([HI, {"role": "assistant"}])


def test_the_callers_messages_are_left_alone():
    messages = [*REQUEST["messages"], {"role": "assistant", "reasoning": "Hm.", "content": [{"text": "a"}]}]
    before = json.dumps(messages)
    DUMP.render(messages)
    DUMP.render(messages, continue_final_message=True)
    assert json.dumps(messages) == before


@pytest.mark.parametrize("times", [0, 1, 3, 3000])
def test_a_request_that_holds_itself(times):
    message = dict(HI)
    message["self"] = [message] * times or message
    with pytest.raises(LimitError):
        DUMP.render([message])


def test_threads_and_pickles():
    source = "{% set n = namespace(s='') %}{% for m in messages %}{% set n.s = n.s ~ m.content %}{% endfor %}{{ n.s }}"
    template = pickle.loads(pickle.dumps(ChatTemplate(source)))

    def both(number):
        messages = [{"role": "user", "content": f"{number},"}] * 300
        return template.render(messages), template.apply(messages).prompt

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(both, range(64))) == [(f"{number}," * 300,) * 2 for number in range(64)]


def test_importing_loads_no_heavy_library():
    code = "import sys, chatcodec; print(*sys.modules)"
    loaded = set(
        subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    )
    assert "chatcodec" in loaded
    optional = {"transformers", "torch", "llama_cpp", "pyarrow", "sentencepiece", "starlette", "aiohttp", "vllm"}
    assert not loaded & optional
    if sys.version_info >= (3, 15):  # Python 3.14 has no lazy imports.
        assert not loaded & {"numpy", "tokenizers", "huggingface_hub", "llguidance", "rich", "typer"}


@pytest.mark.parametrize("slug", corpus.SLUGS)
def test_corpus_matches_transformers(slug):
    source, tokens = corpus.source(slug), corpus.special_tokens(slug)
    text = " é\n<b>"
    for content in (text, [{"type": "text", "text": text}]):
        messages = [{"role": role, "content": content} for role in ("user", "assistant", "user")]
        for options in ({}, {"tools": [get_json_schema(forecast)]}, {"documents": [{"title": "a", "text": text}]}):
            try:
                (expected,), _ = render_jinja_template([messages], chat_template=source, **options, **tokens)
            except Exception:
                continue
            assert corpus.template(slug).render(messages, **options) == expected


@pytest.mark.parametrize("returns", [Any, list[int], Path | None, Awaitable[int]], ids=str)
def test_later_docstring_sections_and_return_types_are_read_as_in_transformers(returns):
    def find(query: str) -> returns:
        """Finds.

        Args:
            query: What to find.

        Note:
            It is slow.
        """

    assert ChatTemplate("{{ tools[0]|tojson }}").render([HI], [find]) == json.dumps(get_json_schema(find))


@pytest.mark.parametrize("hint", ["a b", "json.nothing", Path])
def test_a_hint_with_no_schema_is_one_line(hint):
    def find(query: hint): ...

    with pytest.raises(RequestError, match=r"^tools: cannot describe the function find: .*$"):
        DUMP.render([HI], [find])


def test_other_containers_are_read_as_lists():
    parts = [{"type": "text", "text": "a"}]
    given = deque([{"role": "user", "content": numpy.array(parts)}])
    assert DUMP.render(given) == DUMP.render([{"role": "user", "content": parts}])
    assert DUMP.apply([HI], tools=numpy.array([forecast])).prompt == DUMP.apply([HI], tools=[forecast]).prompt
    with pytest.raises(RequestError, match="pass a list"):
        DUMP.apply([{"role": "user", "content": iter(parts)}])


@pytest.mark.parametrize("encode", [str, str.encode])
def test_request_json_may_start_with_a_byte_order_mark(encode):
    assert RenderInput.from_json(encode("\ufeff" + json.dumps({"messages": [HI]}))).to_dict() == {"messages": [HI]}


@pytest.mark.parametrize(
    "mistake",
    [
        lambda: DUMP.apply("Hi.", temperature=0),
        lambda: DUMP.apply([HI], trusted_roles=True),
        lambda: RenderInput([HI], extra={"a": "\ud800"}).to_json(),
        lambda: ChatTemplate({1: "x"}),
        lambda: ChatTemplate("x", limits=None),
        lambda: ChatTemplate("x", format={}),
        lambda: ChatTemplate("x", end_tokens="<end>"),
        lambda: ChatTemplate.load(None),
        lambda: ChatTemplate.load("{{ a template in place of a path }}" * 200),
        lambda: ChatTemplate.load(__file__, template=Path("x.jinja")),
    ],
)
def test_a_mistaken_argument_is_a_chat_error(mistake):
    with pytest.raises(ChatError):
        mistake()
