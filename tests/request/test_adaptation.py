"""Each test has a small template with one quirk, and checks the exact prompt that `apply` gets from it."""

import json
import random
import re
from copy import deepcopy

import pytest

import corpus
from chatcodec import ChatTemplate, LimitError, RequestError, TemplateRaised

CALL = "<c>{{ c.function.name }}<a>{{ c.function.arguments|tojson }}</c>"


def template(
    before="",
    check="",
    content="{{ m.content }}",
    call=CALL,
    calls="m.tool_calls",
    prompt="",
    tools="{{ tools|tojson }}",
):
    return ChatTemplate(
        f"{before}{{% if tools %}}{tools}{{% endif %}}"
        f"{{% for m in messages %}}{check}<{{{{ m.role }}}}>{content}"
        f"{{% for c in {calls} %}}{call}{{% endfor %}}</t>{{% endfor %}}"
        f"{{% if add_generation_prompt %}}<assistant>{prompt}{{% endif %}}",
        eos_token="</t>",
    )


def refuse(condition):
    return f"{{% if {condition} %}}{{{{ raise_exception('no') }}}}{{% endif %}}"


def say(role, content, **fields):
    return {"role": role, "content": content, **fields}


def call(id="call_1", arguments='{"k": "v"}', name="f"):
    return {"id": id, "type": "function", "function": {"name": name, "arguments": arguments}}


def calling(*calls, content=None):
    return say("assistant", content, tool_calls=list(calls))


def result(content, id="call_1"):
    return say("tool", content, tool_call_id=id)


def parts(*texts):
    return [{"type": "text", "text": text} for text in texts]


def prompt(template, *messages, **fields):
    request = {"messages": list(messages), **fields}
    before = deepcopy(request)
    params = template.apply(request)
    assert request == before
    return params.prompt.removesuffix("<assistant>").replace("</t>", "|")


U = say("user", "u")
F = {
    "type": "function",
    "function": {"name": "f", "description": "d", "parameters": {"type": "object", "properties": {}}},
}
ALTERNATING = refuse("(m.role == 'user') != (loop.index0 % 2 == 0)")
CHAT_ONLY = ChatTemplate(
    "{% for m in messages %}<{{ m.role }}>{{ m.content }}</t>{% endfor %}{{ '<assistant>' if add_generation_prompt }}",
    eos_token="</t>",
)


def test_a_request_that_fits_is_left_alone():
    messages = [say("system", "s"), U, calling(call(arguments={"k": 1}), content="a"), result("r")]
    params = template().apply(messages=messages, tools=[F], temperature=0.1, model="m")
    assert params.prompt == template().render(messages, [F], add_generation_prompt=True)
    assert params.adaptations == []
    assert params.generation_prompt == "<assistant>"


@pytest.mark.parametrize("given", ['{"k": "é"}', {"k": "é"}, json.dumps('{"k": "é"}')])
def test_arguments_become_an_object(given):
    assert '<a>{"k": "é"}</c>' in prompt(template(), U, calling(call(arguments=given)))


@pytest.mark.parametrize(
    ("given", "shown"), [({"k": "é"}, '{"k": "é"}'), ('{"k":1}', '{"k":1}'), ("", "{}"), (None, "{}")]
)
def test_arguments_become_text(given, shown):
    textual = template(call="<c>{{ c.function.name + '<a>' + c.function.arguments }}</c>")
    assert f"<a>{shown}</c>" in prompt(textual, U, calling(call(arguments=given)))


@pytest.mark.parametrize(
    "quirk",
    [
        {"content": "{{ '' + m.content }}"},
        {"content": "{{ m.content or '' }}", "calls": "(m.tool_calls if m.content is none else [])"},
        {"content": "{{ m.content if loop.last else m.content.strip() }}"},
    ],
)
def test_null_content_beside_a_call(quirk):
    assert (
        prompt(template(**quirk), U, calling(call()), result("r"))
        == '<user>u|<assistant><c>f<a>{"k": "v"}</c>|<tool>r|'
    )


def test_empty_tool_calls_and_tools_are_removed():
    strict = template(check=refuse("'tool_calls' in m and not m.tool_calls"), before=refuse("tools == []"))
    assert prompt(strict, U, say("assistant", "a", tool_calls=[]), tools=[]) == "<user>u|<assistant>a|"


def test_text_parts_are_joined_and_listed():
    params = template().apply(messages=[say("user", parts("a", "b"))])
    assert params.prompt.startswith("<user>a\nb</t>")
    assert params.adaptations == ["messages[0]: text parts were joined"]


PARTS = "{% for p in m.content %}{{ '<img>' if p.type == 'image' else '<snd>' if p.type == 'audio' else p.text }}{% endfor %}"


def test_strings_are_wrapped_and_media_respelled():
    image = {"type": "image_url", "image_url": {"url": "data:,"}}
    audio = {"type": "input_audio", "input_audio": {"data": "AA=="}}
    assert prompt(template(content=PARTS), U, say("user", [image, *parts("a"), audio])) == "<user>u|<user><img>a<snd>|"


@pytest.mark.parametrize(("content", "kind"), [("{{ m.content }}", "image_url"), (PARTS, "video"), (PARTS, "file")])
def test_media_that_cannot_be_shown_is_an_error(content, kind):
    with pytest.raises(RequestError, match=r"messages\[0\]\.content\[1\].*cannot show"):
        prompt(template(content=content), say("user", [*parts("a"), {"type": kind, kind: {"url": "x"}}]))


@pytest.mark.parametrize(
    ("check", "roles", "expected"),
    [
        ("", "developer user", "<system>0|<user>1|"),
        ("{{ '' if m.role == 'developer' }}", "developer user", "<developer>0|<user>1|"),
        (refuse("m.role == 'system' and not loop.first"), "system developer user", "<system>0\n\n1|<user>2|"),
        (
            refuse("m.role == 'system' and not loop.first"),
            "user assistant system user",
            "<user>0|<assistant>1|<user>2\n\n3|",
        ),
        (refuse("m.role != 'system' and loop.first"), "user", "<system>|<user>0|"),
        (ALTERNATING, "system user", "<user>0\n\n1|"),
        (ALTERNATING, "user user assistant assistant", "<user>0\n\n1|<assistant>2\n\n3|"),
        (ALTERNATING, "assistant user", "<user>|<assistant>0|<user>1|"),
    ],
)
def test_roles_and_order(check, roles, expected):
    assert prompt(template(check=check), *(say(role, str(n)) for n, role in enumerate(roles.split()))) == expected


def test_a_role_that_would_be_dropped_is_an_error():
    choosy = template(check="{% if m.role not in ('user', 'assistant', 'judge') %}{% continue %}{% endif %}")
    assert prompt(choosy, U, say("judge", "j")) == "<user>u|<judge>j|"
    with pytest.raises(RequestError, match=r"messages\[1\]\.role"):
        prompt(choosy, U, say("critic", "c"))


def test_only_standard_and_named_roles_are_template_text():
    params = template(check="{{ 'end' if m.role == 'judge' and false }}").apply(
        messages=[U, say("judge", ""), say("end", "")]
    )
    assert [part.text for part in params.prompt_parts if part.is_input] == ["u", "end"]


def test_a_result_gets_its_name():
    named = template(content="{{ m.name + ':' if m.role == 'tool' }}{{ m.content }}")
    assert prompt(named, U, calling(call()), result("r")).endswith("<tool>f:r|")


def test_ids_of_nine_characters_stay_linked_and_stable():
    nine = template(
        call=refuse("c.id|length != 9") + "<c>{{ c.id }}" + CALL, content="{{ m.tool_call_id }}{{ m.content }}"
    )
    turns = [
        U,
        calling(call("call_long_one"), call("call_long_two")),
        result("", "call_long_two"),
        result("", "call_long_one"),
    ]
    first, second, *answered = re.findall(r"<(?:c|tool)>(\w{9})[<|]", prompt(nine, *turns))
    assert first != second
    assert answered == [second, first]
    assert prompt(nine, *turns, U).startswith(prompt(nine, *turns))


def test_ids_that_stand_for_the_name():
    by_id = template(
        call="<c>{{ c.id }}<a>{{ c.function.arguments|tojson }}</c>", content="{{ m.tool_call_id }}{{ m.content }}"
    )
    turns = [U, calling(call("a")), result("", "a"), calling(call("b", name="g")), result("", "b")]
    assert re.findall(r"functions\.\w:\d", prompt(by_id, *turns)) == ["functions.f:0"] * 2 + ["functions.g:1"] * 2


def test_parallel_calls_are_split_with_their_results():
    single = template(calls="(m.tool_calls or [])[:1]")
    shown = prompt(
        single, U, calling(call("1", "{}"), call("2", "{}", "g")), result("for g", "2"), result("for f", "1")
    )
    assert shown == "<user>u|<assistant><c>f<a>{}</c>|<tool>for f|<assistant><c>g<a>{}</c>|<tool>for g|"


def test_results_follow_the_order_of_calls_where_no_id_is_shown():
    assert prompt(template(), U, calling(call("1"), call("2")), result("b", "2"), result("a", "1")).endswith(
        "<tool>a|<tool>b|"
    )


def test_text_beside_calls_is_kept():
    silent = template(content="{{ m.content if not m.tool_calls }}")
    assert (
        prompt(silent, U, calling(call(arguments="{}"), content="a"))
        == "<user>u|<assistant>a|<assistant><c>f<a>{}</c>|"
    )


def test_a_template_with_no_tools_gets_the_generic_ones():
    request = {"messages": [U, calling(call()), result("r")], "tools": [F]}
    params = CHAT_ONLY.apply(request)
    assert json.dumps(F["function"]) in params.prompt
    written = '<tool_call>\n{"name": "f", "arguments": {"k": "v"}}\n</tool_call>'
    assert f"<assistant>{written}</t><user><tool_response>\nr\n</tool_response></t>" in params.prompt
    assert params.parse(written)["tool_calls"][0]["function"]["name"] == "f"
    assert params.grammar
    assert "past calls were written as text" in params.adaptations


def test_a_template_that_only_lists_tools_is_told_how_to_call():
    shown = prompt(template(calls="[]"), U, tools=[F])
    assert shown.count('"description": "d"') == 1
    assert '<tool_call>\n{"name": "function_name"' in shown


def test_tools_under_another_variable():
    other = ChatTemplate("{{ 'F: ' + functions + datetime }}{% for m in messages %}{{ m.content }}{% endfor %}")
    assert prompt(other, U, tools=[F]).startswith(f"F: {json.dumps([F['function']])}")
    assert prompt(other, U).startswith("F: ")


BY_HAND = (
    "{% for t in tools %}{{ t.function.name + ':' + t.function.description }}"
    "{% for k, p in t.function.parameters.properties.items() %}({{ k + ' ' + p.type }} {{ p.description }}"
    "{{ p.properties|list if p.properties }}){% endfor %}{% endfor %}"
)
NODE = {"type": "object", "properties": {"next": {"$ref": "#/$defs/N"}}}


@pytest.mark.parametrize(
    ("tool", "shown"),
    [
        ({"type": "function", "function": {"name": "f"}}, "f:<"),
        ({"type": "function", "name": "f", "description": "d", "parameters": None}, "f:d<"),
        (
            {"name": "f", "inputSchema": {"properties": {"a": {"type": ["null", "integer"]}}}},
            "f:(a integer (or null))<",
        ),
        (
            {"name": "f", "input_schema": {"properties": {"a": {"anyOf": [{"type": "string"}, {"type": "null"}]}}}},
            "f:(a string (or null))<",
        ),
        (
            {"name": "f", "parameters": {"properties": {"a": {"$ref": "#/$defs/N"}}, "$defs": {"N": NODE}}},
            "f:(a object ['next'])<",
        ),
    ],
)
def test_tools_are_repaired_for_templates_that_walk_them(tool, shown):
    assert prompt(template(tools=BY_HAND), U, tools=[tool]).startswith(shown)


def test_explosive_references_are_refused():
    definitions = {f"d{n}": {"properties": {key: {"$ref": f"#/$defs/d{n + 1}"} for key in "abc"}} for n in range(40)}
    with pytest.raises(LimitError):
        prompt(
            template(tools=BY_HAND),
            U,
            tools=[{"name": "f", "parameters": {"$ref": "#/$defs/d0", "$defs": definitions}}],
        )


def test_documents():
    documents = [{"title": "T", "text": "body"}]
    assert prompt(template(before="{{ documents or '' }}"), U, documents=documents).startswith(str(documents))
    assert "title: T\ntext: body|<user>" in prompt(template(), U, documents=documents)


@pytest.mark.parametrize("key", ["reasoning_content", "thinking", "tool_plan"])
@pytest.mark.parametrize(
    "turn", [{"reasoning": "r"}, {"thinking": "r"}, {"content": "<think>\nr\n</think>\n\na"}, {"content": "[R]r[/R]a"}]
)
def test_reasoning_reaches_the_key_that_is_read(key, turn):
    keyed = template(content=f"{{% if m.{key} %}}[R]{{{{ m.{key} }}}}[/R]{{% endif %}}{{{{ m.content }}}}")
    assert prompt(keyed, U, say("assistant", "a") | turn) == "<user>u|<assistant>[R]r[/R]a|"


def test_reasoning_tags_that_pass_through_stay_template_text():
    thinker = template(prompt="{{ '<think></think>' if enable_thinking is false }}")
    for turn in (say("assistant", "<think>r</think>a</think>"), say("assistant", "a</think>", reasoning="r")):
        params = thinker.apply(messages=[say("user", "<think>"), turn])
        assert [part.text for part in params.prompt_parts if part.is_input] == ["<think>", "r", "a</think>"]


def test_reasoning_that_cannot_be_shown_is_reported():
    assert "left out" in CHAT_ONLY.apply(messages=[U, say("assistant", "a", reasoning="r"), U]).adaptations[0]


@pytest.mark.parametrize(
    "is_off", ["enable_thinking is false", "thinking is false", "thinking_mode == 'disabled'", "thinking_budget == 0"]
)
def test_one_thinking_switch(is_off):
    switched = template(prompt=f"{{{{ '<think></think>' if {is_off} else '<think>' }}}}")
    off = [
        {"enable_thinking": False},
        {"chat_template_kwargs": {"enable_thinking": False}},
        {"reasoning_effort": "none"},
    ]
    assert all(prompt(switched, U, **fields).endswith("</think>") for fields in off)
    assert all(
        prompt(switched, U, **fields).endswith("<think>")
        for fields in ({"enable_thinking": True}, {"reasoning_effort": "low"})
    )


@pytest.mark.parametrize(
    ("before", "given", "shown"),
    [
        ("{{ reasoning_effort }}", "high", "high"),
        ("{{ reasoning_strength }}", "minimal", "low"),
        (refuse("reasoning_effort|default('low') not in ('low', 'max')") + "{{ reasoning_effort }}", "xhigh", "max"),
    ],
)
def test_effort_goes_to_the_nearest_level(before, given, shown):
    assert prompt(template(before=before), U, reasoning_effort=given) == f"{shown}<user>u|"


def test_continuing_a_message():
    thinker = template(
        content="{% if m.reasoning_content %}<think>{{ m.reasoning_content }}</think>{% endif %}{{ m.content }}"
    )
    params = thinker.apply(messages=[U, say("assistant", "Once ")], continue_final_message=True)
    assert params.prompt == "<user>u</t><assistant>Once "
    assert params.parse("upon</t>")["content"] == "upon"
    params = thinker.apply(messages=[U, say("assistant", "", reasoning="So")], continue_final_message=True)
    assert params.prompt.endswith("<think>So")
    assert params.parse(" yes</think>a") == {
        "role": "assistant",
        "content": "a",
        "reasoning_content": " yes",
        "tool_calls": None,
    }


def test_trusted_roles():
    params = template().apply({"messages": [say("system", "s"), U]}, trusted_roles=["system"])
    assert [part.text for part in params.prompt_parts if part.is_input] == ["u"]


def test_an_option_that_changes_the_syntax_gets_its_own_format():
    styled = template(call="{% if style == 'x' %}<x>{{ c.function|tojson }}</x>{% else %}" + CALL + "{% endif %}")
    params = styled.apply(messages=[U], tools=[F], chat_template_kwargs={"style": "x"})
    assert params.parse('<x>{"name": "f", "arguments": {}}</x>')["tool_calls"]
    assert params.format != styled.format


def test_calls_that_cannot_be_learned_are_an_error():
    scrambled = template(call="{{ c.function.name }}{% for k, v in c.function.arguments.items() %}{{ v }}{% endfor %}")
    assert prompt(scrambled, U) == "<user>u|"
    with pytest.raises(RequestError, match="format="):
        prompt(scrambled, U, tools=[F])


def test_capabilities():
    native = template().capabilities
    assert (native.tools, native.tool_calls, native.parallel_tool_calls, native.system_role, native.images) == (
        True,
    ) * 4 + (False,)
    assert not template(check=ALTERNATING).capabilities.system_role
    assert not CHAT_ONLY.capabilities.tools


@pytest.mark.parametrize(
    ("request_", "path"),
    [
        ({}, "messages"),
        ({"messages": [U, {"content": "a"}]}, "messages[1].role"),
        ({"messages": [{"role": ["user"], "content": "a"}]}, "messages[0].role"),
        ({"messages": [None]}, "messages[0]"),
        ({"messages": [say("user", 5)]}, "messages[0].content"),
        ({"messages": [say("user", [{"type": "text"}])]}, "messages[0].content[0].text"),
        ({"messages": [U, say("user", "a\ud800")]}, "messages[1].content"),
        ({"messages": [U, calling(call(arguments=[]))]}, "messages[1].tool_calls[0].function.arguments"),
        ({"messages": [U, calling(call(name=""))]}, "messages[1].tool_calls[0].function.name"),
        ({"messages": [U], "tools": F}, "tools"),
        ({"messages": [U], "tools": [F, F]}, "tools[1].function.name"),
        ({"messages": [U], "tools": [{"type": "web_search"}]}, "tools[0].type"),
        ({"messages": [U], "tools": [{"name": "f", "description": "\udfff"}]}, "tools[0].description"),
        ({"messages": [U], "tools": [F], "tool_choice": "any"}, "tool_choice"),
        (
            {"messages": [U], "tools": [F], "tool_choice": {"type": "function", "function": {"name": "g"}}},
            "tool_choice",
        ),
        ({"messages": [U], "tool_choice": "required"}, "tool_choice"),
        ({"messages": [U], "response_format": {"type": "json_schema"}}, "response_format.json_schema"),
        ({"messages": [U], "enable_thinking": "no"}, "enable_thinking"),
        ({"messages": [U], "reasoning_effort": "lots"}, "reasoning_effort"),
        ({"messages": [U], "chat_template": "{{ 1 }}"}, "chat_template"),
        ({"messages": [U], "chat_template_kwargs": {"messages": []}}, "chat_template_kwargs.messages"),
    ],
)
def test_invalid_requests_name_the_place(request_, path):
    with pytest.raises(RequestError) as caught:
        template().apply(request_)
    assert caught.value.path == path


def random_request(rng):
    """An untidy but valid conversation, in which every text is a mark of its own."""
    marks = (f"Zq{n}x" for n in range(999))

    def content():
        return next(marks) if rng.random() < 0.8 else parts(next(marks), next(marks))

    messages = [say(rng.choice(["system", "developer"]), content()) for _ in range(rng.randrange(3))] + [
        say("user", content())
    ]
    for role in rng.choices(["user", "user", "assistant", "system", "calls", "calls"], k=rng.randrange(5)):
        if role == "calls":
            calls = [call(f"call_{rng.random()}", json.dumps({"k": next(marks)})) for _ in range(rng.randint(1, 3))]
            messages += [
                calling(*calls, content=rng.choice([None, content()])),
                *(result(content(), each["id"]) for each in calls),
            ]
        else:
            messages.append(say(role, content()))
    return {"messages": messages, "tools": rng.choice([None, [F, {"name": "bare_tool"}]])}


@pytest.mark.parametrize("slug", corpus.SLUGS)
def test_corpus_loses_nothing(slug):
    for seed in range(25):
        request = random_request(random.Random(seed))
        params = corpus.template(slug).apply(request)
        inputs = "".join(part.text for part in params.prompt_parts if part.is_input)
        assert [mark for mark in re.findall(r"Zq\d+x|bare_tool", str(request)) if mark not in inputs] == []
        assert "'type': 'text'" not in params.prompt
        assert '\\"k\\"' not in params.prompt


def test_marker_text_that_the_template_refuses_stays_text():
    wary = template(check=refuse("'<img>' in m.content"), content="{{ m.content|tojson }}")
    params = wary.apply([say("user", "a<img><img>b")])
    assert params.prompt == '<user>"a<img><img>b"</t><assistant>'
    assert [part.text for part in params.prompt_parts if part.is_input] == ['"a<img><img>b"']
    assert params.generation_prompt == "<assistant>"
    assert params.adaptations == ["marker text that the template refuses was kept as plain text"]
    with pytest.raises(TemplateRaised):
        template(check=refuse("'<img>' in m.content or 'b' in m.content")).apply([say("user", "<img>b")])


@pytest.mark.parametrize("opened", ["", "<think>"])
def test_reasoning_is_continued_where_the_template_drops_it(opened):
    forgetful = template(content="{{ m.content.split('</think>')[-1] }}", prompt=opened)
    params = forgetful.apply([U, say("assistant", "", reasoning="So")], continue_final_message=True)
    assert params.prompt == "<user>u</t><assistant><think>So"
    assert params.prompt_parts[-1].is_input and params.prompt_parts[-2].text.endswith("<think>")
    assert params.parse(" yes</think>a")["reasoning_content"] == " yes"


def test_an_assistant_who_speaks_first_is_not_taken_for_the_user():
    first = "{% if tools %}<user>{{ messages[0].content }}</t>{% set messages = messages[1:] %}{% endif %}"
    assert prompt(template(before=first), say("assistant", "a"), U, tools=[F]).startswith("<user>|")
    assert prompt(template(before=first), say("assistant", "a"), U) == "<assistant>a|<user>u|"


def test_media_that_a_template_shows_only_without_tools():
    shown = "{% for p in m.content %}{{ '<img>' if p.type == 'image' else p.text }}{% endfor %}"
    visual = template(content="{% if tools or m.content is string %}{{ m.content }}{% else %}" + shown + "{% endif %}")
    params = visual.apply([say("developer", "s"), say("user", [{"type": "image"}, *parts("u")])], tools=[F])
    assert '"name": "f"' in params.prompt and "<user><img>u" in params.prompt
    assert params.adaptations[0] == "messages[0]: the developer role became system"


def test_a_document_with_no_text():
    texts = template(before="{% for d in documents or [] %}[{{ d.text }}]{% endfor %}")
    assert prompt(texts, U, documents=[{"body": "b"}, {"text": "t"}]) == "[body: b][t]<user>u|"


def test_turns_that_a_template_leaves_out_are_listed():
    params = ChatTemplate("Rate: {{ messages[-1].content }}").apply([say("user", "one"), say("assistant", "two")])
    assert params.adaptations == ["messages[0]: text was left out, as this template does not show a whole conversation"]


@pytest.mark.parametrize(
    ("message", "shown"),
    [
        (say("assistant", "", refusal="No."), "No."),
        (say("assistant", "a", reasoning_content="", reasoning="r"), "(r)a"),
        (say("assistant", [{"type": "thinking", "thinking": parts("r", "s")}, *parts("a")]), "(rs)a"),
    ],
)
def test_text_in_unusual_places_is_kept(message, shown):
    thinker = template(content="{% if m.reasoning_content %}({{ m.reasoning_content }}){% endif %}{{ m.content }}")
    assert prompt(thinker, U, message) == f"<user>u|<assistant>{shown}|"


@pytest.mark.parametrize(
    ("parameters", "shown"),
    [
        ({"properties": {"a": {"description": None}}, "required": None}, "d;a?"),
        ({"$ref": "#/$defs/A", "$defs": {"A": {"properties": {"a": {}}}}}, "d;a?"),
        ({"anyOf": [{"properties": {"a": {}}, "required": ["a"]}, {"properties": {"b": {}}}]}, "d;a?b?"),
        ({"allOf": [{"properties": {"a": {}}, "required": ["a"]}, {"properties": {"b": {}}}]}, "d;ab?"),
        ({"properties": {"a": {"enum": [1, 2], "default": 1}}}, "d;a?=1"),
        ({"properties": {"type": {"type": "string"}}}, 'd (also takes type: {"type": "string"});'),
    ],
)
def test_schemas_that_a_walk_by_hand_would_miss(parameters, shown):
    walk = (
        "{% for t in tools %}{% set f = t.function %}{{ f.name }}:{{ f.description }};"
        "{% for k, p in (f.parameters.properties or {}).items() if k != 'type' %}"
        "{{ k + p.get('description', '') }}{{ '?' if k not in f.parameters.get('required', []) }}"
        "{{ '=' + p.default if p.enum and p.default is defined }}{% endfor %}{% endfor %}"
    )
    tools = [{"name": "f", "description": "d", "parameters": parameters}]
    assert prompt(template(tools=walk), U, tools=tools) == f"f:{shown}<user>u|"


def test_allowed_tools_narrow_the_grammar_and_not_the_prompt():
    tools = [{"name": name} for name in ("alpha", "bravo", "charlie")]

    def allowing(*names):
        listed = [{"type": "function", "function": {"name": name}} for name in names]
        choice = {"type": "allowed_tools", "allowed_tools": {"mode": "required", "tools": listed}}
        return template().apply([U], tools=tools, tool_choice=choice)

    params = allowing("charlie", "alpha")
    assert params.prompt == template().apply([U], tools=tools).prompt
    assert params.grammar == template().apply([U], tools=[tools[2], tools[0]], tool_choice="required").grammar
    for names in ((), ("delta",), (None,)):
        with pytest.raises(RequestError, match=r"^tool_choice"):
            allowing(*names)


def test_a_part_that_would_be_printed_as_python_is_respelled():
    shown = "{% for p in m.content %}{{ '<img>' if p.type == 'image' else p.text or p }}{% endfor %}"
    visual = template(content="{% if m.content is string %}{{ m.content }}{% else %}" + shown + "{% endif %}")
    assert prompt(visual, say("user", [{"type": "image_url", "image_url": {"url": "x"}}])) == "<user><img>|"


def test_a_history_cut_before_a_result_gets_a_user_turn():
    asking = template(before=refuse("'user' not in messages|map(attribute='role')"))
    assert prompt(asking, say("system", "s"), result("r")) == "<system>s|<user>|<tool>r|"


def test_an_empty_system_message_does_not_hide_the_tools():
    hiding = template(tools="{{ tools|tojson if messages[0].role != 'system' or messages[0].content }}")
    assert prompt(hiding, say("system", ""), U, tools=[F]) == json.dumps([F]) + "<user>u|"
    assert prompt(hiding, say("system", ""), U) == "<system>|<user>u|"
