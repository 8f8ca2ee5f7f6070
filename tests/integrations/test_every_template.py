"""What the wrapper promises on each template: the project's own, and the corpus where it is present."""

from functools import cache

import pytest

from chatcodec import ChatTemplate, RequestError, TemplateError, wrap
from chatcodec.formats.writing import write_calls
from integrations.wrapping import ASK, CHAT, LOOP, SOURCES, TOOLS, call, say, tokenizer_for


@cache
def pair(name):
    plain = tokenizer_for(name)
    return plain, wrap(plain)


@pytest.fixture(scope="module", params=SOURCES)
def name(request):
    return request.param


def test_a_request_that_needs_no_change_gives_what_transformers_gives(name):
    (plain, wrapped), compared = pair(name), 0
    template = ChatTemplate.from_tokenizer(plain)
    turn = say("assistant", "", tool_calls=[call({"city": "Oslo"}, id="call00001")])
    loop = [*ASK, turn, say("tool", "Echo", tool_call_id="call00001", name="get_weather")]
    parts = [say("user", [{"type": "text", "text": "Hi."}])]
    for messages, options in [
        (ASK, {"add_generation_prompt": True}),
        (parts, {"add_generation_prompt": True}),
        (CHAT, {"add_generation_prompt": False}),
        (CHAT, {"continue_final_message": True}),
        (loop, {"tools": TOOLS, "add_generation_prompt": True}),
    ]:
        try:
            template.render(messages, **options)
        except TemplateError, RequestError:  # transformers refuses it too.
            continue
        if not template.apply(messages=messages, **options).adaptations:
            compared += 1
            for form in ({"tokenize": False}, {}):
                got, want = (each.apply_chat_template(messages, **options, **form) for each in (wrapped, plain))
                assert got == want
    if not compared:
        pytest.skip("this template takes none of the requests as it is")


def test_the_mask_covers_the_answers(name):
    _, wrapped = pair(name)
    sample = wrapped.apply_chat_template(CHAT, return_assistant_tokens_mask=True)
    learned = wrapped.decode(
        [token for token, on in zip(sample["input_ids"], sample["assistant_masks"], strict=True) if on]
    )
    assert "Delta four." in learned and "Alpha" not in learned and "Charlie" not in learned
    assert wrapped.decode(sample["input_ids"]).startswith(wrapped.apply_chat_template(CHAT, tokenize=False))


@pytest.mark.parametrize("history", [ASK, LOOP], ids=["question", "result"])
@pytest.mark.parametrize("tools", [TOOLS, None], ids=["tools", "no tools"])
def test_a_response_is_parsed_from_its_prompt_alone(name, history, tools):
    plain, wrapped = pair(name)
    params = ChatTemplate.from_tokenizer(plain).apply(messages=history, tools=TOOLS)
    format, prefix = params.format, params.tokenize_prompt()
    lead = "Hm." + format.reasoning.close[0] if params.events().in_reasoning else ""
    written = "".join(part.text for part in write_calls(format, [("call00002", "get_weather", {"city": "Rome"})]))
    for output in (lead + written, lead + "".join(format.content.open[:1]) + "It is fine."):
        want = params.parse(output)
        for response, prompt in ((output, params.prompt), (plain.encode(output, add_special_tokens=False), prefix)):
            got = wrapped.parse_response(response, prefix=prompt, tools=tools)
            assert [got.get(key) for key in ("content", "reasoning_content")] == [
                want["content"],
                want["reasoning_content"],
            ]
            assert [each["function"] for each in got.get("tool_calls", ())] == [
                {"name": "get_weather", "arguments": {"city": "Rome"}} for _ in want["tool_calls"] or ()
            ]


def test_the_ids_of_a_bare_call_start_those_with_its_result(name):
    """TRL asks this of a template before it trains with tools."""
    _, wrapped = pair(name)
    asked = [say("user", "dummy"), say("assistant", "", tool_calls=[call({}, "dummy")])]
    before = wrapped.apply_chat_template(asked, return_dict=False)
    answered = [*asked, say("tool", "Echo", name="dummy")]
    after = wrapped.apply_chat_template(answered, add_generation_prompt=True, return_dict=False)
    assert after[: len(before)] == before
    assert "Echo" in wrapped.decode(after[len(before) :])
