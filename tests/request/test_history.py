"""A history loses nothing in silence, and one bad turn does not fail the rest of a conversation."""

import pytest

import corpus
import vocabularies
from chatcodec import ChatTemplate, RequestError, TemplateRaised
from families import source

PROMPT = "{% if add_generation_prompt %}<|assistant|>{% endif %}"
TOOLS = [{"name": "f"}]


def say(role, content, **fields):
    return {"role": role, "content": content, **fields}


def calling(arguments="{}", content=None, **fields):
    call = {"id": "call00001", "type": "function", "function": {"name": "f", "arguments": arguments}}
    return say("assistant", content, tool_calls=[call], **fields)


ASK, AGAIN, RESULT = say("user", "Go."), say("user", "Again."), say("tool", "Done.", tool_call_id="call00001")


def cutting(prompt=""):
    """It keeps only what follows the closer, as many templates do."""
    return ChatTemplate(
        "{% for m in messages %}<|{{ m.role }}|>{{ m.content.split('</think>')[-1].split('<think>')[0].lstrip() }}"
        "<|end|>{% endfor %}{% if add_generation_prompt %}<|assistant|>" + prompt + "{% endif %}"
    )


def keyed(prompt=""):
    return ChatTemplate(
        "{% for m in messages %}<|{{ m.role }}|>{% if m.reasoning_content and loop.last %}"
        "<think>{{ m.reasoning_content }}</think>{% endif %}{{ m.content }}<|end|>{% endfor %}"
        "{% if add_generation_prompt %}<|assistant|>" + prompt + "{% endif %}"
    )


TEMPLATES = {f"{make.__name__}{prompt}": make(prompt) for make in (cutting, keyed) for prompt in ("", "<think>")}
MENTIONS = [
    "Logs use `<think>` and `</think>` tags, so skip them.",
    "Logs use <think> and </think> tags.",
    "It ends with </think>. Then it answers.",
    "It ends with </think> As you see",
    'It ends with "</think>" Always',
    "It writes <think>Hm.</think>Cold. each time",
    "Like so:\n```\n<think>\nHm.\n</think>\n```\nSee?",
    "Like so:\n<think>\nHm.\n</think>\nSee?",
    "The closer is:\n</think>\nSee?",
    "<think> and </think> are its tags.",
    "</think> is its closer.",
    "Only <think> is there.",
    "先写<think>再写</think>就行。",
]


@pytest.mark.parametrize("template", TEMPLATES.values(), ids=TEMPLATES)
@pytest.mark.parametrize("text", MENTIONS)
def test_a_mention_of_a_reasoning_tag_loses_nothing(template, text):
    params = template.apply([say("user", text), say("assistant", text), AGAIN])
    assert params.prompt.startswith(f"<|user|>{text}<|end|><|assistant|>{text}<|end|>")
    assert [part.text for part in params.prompt_parts if part.is_input] == [text, text, "Again."]


@pytest.mark.parametrize("name", ["cutting<think>", "keyed<think>", "cutting"])
@pytest.mark.parametrize(
    "reasoning",
    ["Hm.\n", "Hm.", "Hm. ", "", "No end", "They ask about `</think>`.\n", "They ask what <think> is.\n", "```\nx\n"],
)
@pytest.mark.parametrize("answer", ["Cold.", "It is `</think>`."])
@pytest.mark.parametrize("opener", ["", "<think>"])
def test_a_raw_reply_is_still_split(name, reasoning, answer, opener):
    prompt = TEMPLATES[name].apply([ASK, say("assistant", f"{opener}{reasoning}</think>\n\n{answer}"), AGAIN]).prompt
    assert f"<|assistant|>{answer}<|end|>" in prompt


def test_hiding_a_mention_is_listed_only_where_the_template_would_cut():
    messages = [ASK, say("assistant", MENTIONS[0]), AGAIN]
    assert cutting().apply(messages).adaptations == ["messages[1]: a mention of a reasoning tag was kept as plain text"]
    assert keyed("<think>").apply(messages).adaptations == []


@pytest.mark.skipif(not corpus.SLUGS, reason="needs the corpus")
@pytest.mark.parametrize("slug", corpus.SLUGS)
def test_no_published_template_loses_a_mention(slug):
    template = corpus.template(slug)
    block = template.format.reasoning
    opener, closer = (block.open[0].strip(), block.close[0].strip()) if block else ("<think>", "</think>")
    for mention in MENTIONS:
        text = mention.replace("</think>", closer).replace("<think>", opener)
        assert template.apply([say("user", text), say("assistant", text), AGAIN]).prompt.count(text) == 2


CHANNELS = ChatTemplate(
    "{{ tools | tojson if tools }}{% for m in messages %}{% if m.role != 'assistant' %}<|{{ m.role }}|>{{ m.content }}<|end|>"
    "{% else %}{% set is_over = messages[loop.index:] | selectattr('role', 'eq', 'assistant') "
    "| rejectattr('tool_calls') | list or (not m.tool_calls and not loop.last) %}<|assistant|>"
    "{% if m.reasoning_content and not is_over %}<|mull|>{{ m.reasoning_content }}<|next|>{% endif %}"
    "{% for c in m.tool_calls or [] %}<|run|>{{ c.function | tojson }}{% else %}<|say|>{{ m.content }}<|said|>{% endfor %}"
    "<|end|>{% endif %}{% endfor %}" + PROMPT
)


@pytest.mark.parametrize("reasoning", ["", "<|mull|>Hm.<|next|>"])
@pytest.mark.parametrize("ending", ["", "<|said|>", "<|said|><|end|>"])
def test_a_raw_reply_gets_its_markers_once(reasoning, ending):
    params = CHANNELS.apply([ASK, say("assistant", f"{reasoning}<|say|>Cold.{ending}"), AGAIN])
    assert params.prompt == CHANNELS.apply([ASK, say("assistant", "Cold."), AGAIN]).prompt
    assert "markers around a raw reply" in " ".join(params.adaptations)


@pytest.mark.parametrize("text", ["<|say|> opens an answer.", "It stops at <|end|>"])
def test_markers_that_an_answer_only_mentions_stay(text):
    assert f"<|say|>{text}<|said|>" in CHANNELS.apply([ASK, say("assistant", text), AGAIN]).prompt


@pytest.mark.parametrize("fields", [{}, {"reasoning_content": "Second."}])
def test_text_beside_a_call_does_not_end_the_tool_loop(fields):
    loop = [ASK, calling(reasoning_content="First."), RESULT, calling(content="Beside.", **fields), RESULT]
    prompt = CHANNELS.apply(messages=loop, tools=TOOLS).prompt
    assert all(text in prompt for text in ("First.", "Beside.", *fields.values()))
    assert "<|say|>" not in prompt
    assert "Beside." in CHANNELS.apply(messages=[*loop, say("assistant", "Cold."), AGAIN], tools=TOOLS).prompt


@pytest.mark.parametrize("arguments", ['{"a": "Oli', '["Oli"]', "Oli", '{"a": "Oli"}{}', '"Oli"', "{'a': 'Oli'}"])
@pytest.mark.parametrize(
    "text", [source("key_in_tag"), source("python_call"), "{{ messages | map(attribute='content') | join }}"]
)
def test_broken_arguments_in_a_past_call_are_shown_and_listed(text, arguments):
    params = ChatTemplate(text).apply(messages=[ASK, calling(arguments), RESULT, AGAIN], tools=TOOLS)
    assert all(text in params.prompt for text in ("Oli", "Done.", "Again."))
    assert any(line.startswith("messages[1]: arguments that are no JSON object") for line in params.adaptations)


def test_broken_arguments_are_not_trained_on():
    template, tokenizer = ChatTemplate(source("key_in_tag")), vocabularies.build()
    messages = [ASK, calling('{"a": "Oli'), RESULT, say("assistant", "Sorry.")]
    with pytest.raises(RequestError, match=r"messages\[1\].tool_calls: has arguments that are not valid JSON"):
        template.encode(messages, TOOLS, tokenizer)
    messages[1]["weight"] = 0
    sample = template.encode(messages, TOOLS, tokenizer)
    assert "Oli" not in tokenizer.decode([label for label in sample.labels if label >= 0])


PLAIN = "{% for m in messages %}<|{{ m.role }}|>{{ m.content }}{{ m.mood }}<|end|>{% endfor %}{{ tone }}"


@pytest.mark.parametrize(
    ("fields", "message", "listed"),
    [
        ({"rules": "None."}, {}, "'rules'"),
        ({"chat_template_kwargs": {"rules": "None."}}, {}, "'rules'"),
        ({"enable_thinking": True}, {}, "no thinking switch"),
        ({}, {"name": "Ann"}, "messages[0]: the field 'name'"),
        ({}, {"rank": 1}, "messages[0]: the field 'rank'"),
        ({"tone": "dry", "temperature": 0, "tool_choice": "none", "rules": None}, {"mood": "low", "notes": []}, ""),
    ],
)
def test_a_field_that_nothing_reads_is_listed(fields, message, listed):
    adaptations = ChatTemplate(PLAIN).apply(messages=[ASK | message], **fields).adaptations
    assert [listed in line for line in adaptations] == [True] * bool(listed)


def test_parts_with_fields_of_their_own_are_left_as_given():
    template = ChatTemplate(
        "{% for m in messages %}{% if m.content is string or not m.content[0].lang %}{{ raise_exception('No lang') }}"
        "{% endif %}{% set p = m.content[0] %}{{ p.lang }}: {{ '<image>' if p.type == 'image' else p.text }}{% endfor %}"
    )
    for part, prompt in [({"type": "text", "text": "Hi"}, "de: Hi"), ({"type": "image", "url": "a"}, "de: <image>")]:
        params = template.apply([say("user", [part | {"lang": "de"}])])
        assert (params.prompt, params.adaptations) == (prompt, [])
    with pytest.raises(TemplateRaised, match="No lang"):
        template.apply([ASK])


def test_the_one_part_that_a_template_takes_keeps_its_fields():
    template = ChatTemplate("{% for m in messages %}{{ m.content[0].lang }}: {{ m.content[0].text }};{% endfor %}")
    assert template.apply([say("user", [{"type": "text", "text": "Hi", "lang": "de"}])]).prompt == "de: Hi;"


def test_a_request_that_the_template_takes_is_not_adapted_into_one_that_it_refuses():
    text = (
        "{% for m in messages %}{% if m.role == 'user' %}<|user|>{{ m.content }}{% elif m.content is string %}"
        "{{ raise_exception('Parts') }}{% else %}<|bot|>{{ m.content[0].voice + m.content[0].text }}{% endif %}{% endfor %}"
    )
    messages = [ASK, say("assistant", [{"type": "text", "text": "Hi", "voice": "Low: "}]), AGAIN]
    params = ChatTemplate(text).apply(messages)
    assert params.prompt == ChatTemplate(text).render(messages)
    assert [part.text for part in params.prompt_parts if not part.is_input] == ["<|user|>", "<|bot|>", "<|user|>"]
    with pytest.raises(TemplateRaised):  # As given, the second part would be lost.
        ChatTemplate(text).apply([ASK, say("assistant", [*messages[1]["content"], {"type": "text", "text": "Lost"}])])


@pytest.mark.parametrize(
    "part", [{"type": "audio", "audio": "a"}, {"type": "input_audio", "input_audio": {"data": ""}}]
)
def test_a_template_that_shows_only_audio(part):
    template = ChatTemplate(
        "{% for m in messages if m.content is not string %}{% for p in m.content if p.type == 'audio' %}<|audio|>"
        "{% endfor %}{% endfor %}" + PROMPT
    )
    assert (template.capabilities.audio, template.capabilities.images) == (True, False)
    params = template.apply([say("user", [part, {"type": "text", "text": "Quickly."}])])
    assert params.prompt == "<|audio|><|assistant|>"
    assert "text was left out" in params.adaptations[-1]
    with pytest.raises(RequestError, match="cannot show a part of type 'image'"):
        template.apply([say("user", [{"type": "image"}])])


def test_an_image_in_a_result_goes_to_a_user_turn_where_only_those_show_images():
    template = ChatTemplate(
        "{% for m in messages %}<|{{ m.role }}|>{% if m.content is string %}{{ m.content }}{% elif m.role == 'user' %}"
        "{% for p in m.content %}{{ '<image>' if p.type == 'image' else p.text }}{% endfor %}{% endif %}"
        "{% for c in m.tool_calls or [] %}<run>{{ c.function | tojson }}</run>{% endfor %}<|end|>{% endfor %}"
    )
    shot = RESULT | {"content": [{"type": "text", "text": "Done."}, {"type": "image_url", "image_url": {"url": "a"}}]}
    params = template.apply([ASK, calling(), shot, RESULT])
    assert params.prompt.endswith("<|tool|>Done.<|end|><|tool|>Done.<|end|><|user|><image><|end|>")
    assert "messages[2]: media in a tool's result were moved to a user turn" in params.adaptations
