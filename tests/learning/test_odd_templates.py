"""Templates that teach their model's output badly: in their instructions only, or with text that looks like markup."""

import json

import pytest

from chatcodec import ChatTemplate

ASK = [{"role": "user", "content": "Go."}]
PARAMETERS = {"type": "object", "properties": {"a": {"type": "string"}, "n": {"type": "integer"}}}
TOOLS = [{"type": "function", "function": {"name": "f", "description": "Runs f.", "parameters": PARAMETERS}}]
CALL = ("f", {"a": "x", "n": 3})
LOOP = [
    *ASK,
    {"role": "assistant", "tool_calls": [{"id": "c1", "function": {"name": "f", "arguments": CALL[1]}}]},
    {"role": "tool", "tool_call_id": "c1", "content": "Done."},
]
OBJECT = '{"name": "f", "arguments": {"a": "x", "n": 3}}'
PROMPT = "{% if add_generation_prompt %}<|assistant|>{% endif %}"


def read(source, output, messages=ASK, **fields):
    """(content, reasoning, calls), which must be the same whole and a character at a time."""
    params = ChatTemplate(source, eos_token="</s>").apply(messages=messages, **fields)
    message, stream = params.parse(output), params.stream()
    for character in output:
        stream.feed(character)
    stream.finish()
    assert stream.message == message
    calls = [
        (call["function"]["name"], json.loads(call["function"]["arguments"])) for call in message["tool_calls"] or ()
    ]
    return message["content"], message["reasoning_content"], calls


def instructing(words, history=""):
    return (
        "{% if tools %}<|system|>Tools: {{ tools | tojson }}\n{% raw %}" + words + "{% endraw %}<|end|>{% endif %}"
        "{% for m in messages %}<|{{ m.role }}|>{{ m.content or '' }}" + history + "<|end|>{% endfor %}" + PROMPT
    )


EXAMPLES = {
    "tags": ('Call as <run>{"name": "g", "arguments": {}}</run>', f"<run>{OBJECT}</run>"),
    "spaces": ('Use <run> {"name": "g", "arguments": {"k": {"j": 1}}} </run>.', f"<run> {OBJECT} </run>"),
    "placeholders": ('<run>\n{"name": <function-name>, "arguments": <args-json>}\n</run>', f"<run>\n{OBJECT}\n</run>"),
    "single quotes": ("<run>\n{'arguments': <args-dict>, 'name': <name>}\n</run>", f"<run>\n{OBJECT}\n</run>"),
    "other keys": (
        '[RUN]{"tool_name": "g", "parameters": {...}}[/RUN]',
        '[RUN]{"tool_name": "f", "parameters": {"a": "x", "n": 3}}[/RUN]',
    ),
    "begin and end": ('<|run_start|>{"name": "g", "arguments": {}}<|run_end|>', f"<|run_start|>{OBJECT}<|run_end|>"),
    "no closer": ('Answer <|run|>{"name": "g", "arguments": {}}', f"<|run|>{OBJECT}"),
    "a list": ('<runs>[{"name": "g", "arguments": {}}, ...]</runs>', f"<runs>[{OBJECT}]</runs>"),
    "a list of two": (
        '<runs>[{"name": "g", "arguments": {}}, {"name": "h", "arguments": {}}]</runs>',
        f"<runs>[{OBJECT}]</runs>",
    ),
    "lines": ('<runs>\n{"name": <n>, "arguments": <a>}\n...\n</runs>', f"<runs>\n{OBJECT}\n</runs>"),
    "a word and a list": ('as runs[{"name": [the name], "arguments": [as JSON]}, ...]', f"runs[{OBJECT}]"),
    "a fence": ('```tool_call\n{"name": "g", "arguments": {}}\n```', f"```tool_call\n{OBJECT}\n```"),
    "bare": ('Respond as {"name": function name, "arguments": a dictionary}.', OBJECT),
    "a bare list": ('Respond as [{"name": "g", "arguments": {}}].', f"[{OBJECT}]"),
    "a wrapping object": ('Respond as {"calls": [{"name": "g", "arguments": {}}, ...]}', f'{{"calls": [{OBJECT}]}}'),
    "OpenAI's nesting": (
        '<run>{"type": "function", "function": {"name": "g", "arguments": {}}}</run>',
        f'<run>{{"type": "function", "function": {OBJECT}}}</run>',
    ),
    "tags named apart": (
        'Put {"name": "g", "arguments": {}} within <fcall></fcall> tags.',
        f"<fcall>\n{OBJECT}\n</fcall>",
    ),
    "after a schema of calls": (
        '{"properties": {"name": {"type": "string"}, "arguments": {"type": "object"}}} '
        '<run>{"name": "g", "arguments": {}}</run>',
        f"<run>{OBJECT}</run>",
    ),
    "a name and JSON": ('<fn=example_function_name>{"example_key": "value"}</fn>', '<fn=f>{"a": "x", "n": 3}</fn>'),
    "key in the tag": (
        "<run>\n<fn=function_name>\n<p=parameter_1>\nvalue_1\n</p>\n<p=parameter_2>\nvalue_2\n</p>\n</fn>\n</run>",
        "<run>\n<fn=f>\n<p=a>\nx\n</p>\n<p=n>\n3\n</p>\n</fn>\n</run>",
    ),
    "key and value tags": (
        "<run>{function-name}\n<arg_key>{arg-key-1}</arg_key>\n<arg_value>{arg-value-1}</arg_value>\n...\n</run>",
        "<run>f\n<arg_key>a</arg_key>\n<arg_value>x</arg_value>\n<arg_key>n</arg_key>\n<arg_value>3</arg_value>\n</run>",
    ),
    "named as slots": ("<fn={name}>{args}</fn>", '<fn=f>{"a": "x", "n": 3}</fn>'),
    "attributes": (
        '<invoke name="$TOOL_NAME">\n<p name="$PARAMETER_NAME">$PARAMETER_VALUE</p>\n</invoke>',
        '<invoke name="f">\n<p name="a">x</p>\n<p name="n">3</p>\n</invoke>',
    ),
    "Python": ("as [func_name1(param1=value1, param2=value2...), func_name2(params)]", '[f(a="x", n=3)]'),
}


@pytest.mark.parametrize(("words", "output"), EXAMPLES.values(), ids=EXAMPLES)
def test_a_syntax_that_only_the_instructions_show(words, output):
    source = instructing(words)
    assert read(source, output, tools=TOOLS) == (None, None, [CALL])
    assert read(source, "No need.", tools=TOOLS) == ("No need.", None, [])
    params = ChatTemplate(source).apply(messages=LOOP, tools=TOOLS)
    assert f"<|assistant|>{output}<|end|>" in params.prompt
    assert "<tool_call>" not in params.prompt


@pytest.mark.parametrize(
    "words",
    [
        "Use them well.",
        'Results come as <result>{"name": "g", "content": "text"}</result>.',
        'A tool is <tool>{"name": "g", "description": "Does it.", "parameters": {}}</tool>.',
        "Never make up a function_name, or a <b>value</b>.",
    ],
)
def test_other_instructions_are_no_example(words):
    assert ChatTemplate(instructing(words)).format.origins.calls == "generic"


@pytest.mark.parametrize(
    "dump", ["m.tool_calls | tojson", "m.tool_calls", "m.tool_calls | tojson(indent=2)", "m.tool_calls[0] | tojson"]
)
def test_the_instructions_go_before_a_history_that_dumps_its_input(dump):
    words, output = EXAMPLES["a list"]
    source = instructing(words, "{% if m.tool_calls %}<runs>{{ " + dump + " }}</runs>{% endif %}")
    assert read(source, output, tools=TOOLS) == (None, None, [CALL])
    assert f"<|assistant|>{output}<|end|>" in ChatTemplate(source).apply(messages=LOOP, tools=TOOLS).prompt


@pytest.mark.parametrize("words", [EXAMPLES["a list"][0], "Use them well."])
@pytest.mark.parametrize("written", [OBJECT, f'{{"id": "c1", "type": "function", "function": {OBJECT}}}'])
def test_after_a_history_that_dumps_its_input_both_spellings_are_read(words, written):
    source = instructing(words, "{% if m.tool_calls %}<runs>{{ m.tool_calls | tojson }}</runs>{% endif %}")
    assert read(source, f"<runs>[{written}]</runs>", tools=TOOLS) == (None, None, [CALL])


def test_a_history_of_its_own_goes_before_the_instructions():
    history = "{% for c in m.tool_calls or [] %}<go>{{ c.function.name }} {{ c.function.arguments | tojson }}</go>{% endfor %}"
    format = ChatTemplate(instructing(EXAMPLES["tags"][0], history)).format
    assert (format.origins.calls, format.calls.call) == ("learned", ("<go>{name} {args}</go>",))


@pytest.mark.parametrize("has_text", ["m.content is not none", "m.content", "true"])
@pytest.mark.parametrize("gap", ["", "{{ '\\n' }}"])
def test_a_prompt_that_opens_the_first_call(has_text, gap):
    header = "<|by|>assistant" + gap + "<|for|>"
    source = (
        "{% for m in messages %}{% if " + has_text + " %}<|by|>{{ m.role }}" + gap + "<|for|>all" + gap
        + "<|says|>{{ m.content or '' }}{% endif %}{% for c in m.tool_calls or [] %}" + header + "{{ c.function.name }}"
        + gap + "<|says|>{{ c.function.arguments | tojson }}{% endfor %}<|stop|>{% endfor %}"
        + "{% if add_generation_prompt %}" + header + "{% endif %}"
    )  # fmt: skip
    gap = "\n" if gap else ""
    call, again = f'f{gap}<|says|>{{"a": "x", "n": 3}}', f"<|by|>assistant{gap}<|for|>"
    assert read(source, f"{call}<|stop|>", tools=TOOLS) == (None, None, [CALL])
    assert read(source, f"{call}{again}{call}<|stop|>", tools=TOOLS) == (None, None, [CALL, CALL])
    assert read(source, f"all{gap}<|says|>Hi.{again}{call}<|stop|>", tools=TOOLS) == ("Hi.", None, [CALL])
    assert read(source, f"all{gap}<|says|>Hi.<|stop|>", tools=TOOLS) == ("Hi.", None, [])


def test_a_prompt_that_opens_a_call_whenever_there_are_tools():
    source = (
        "{% for m in messages %}<|{{ m.role }}|>{{ m.content or '' }}{% for c in m.tool_calls or [] %}"
        "<run>{{ c.function | tojson }}</run>{% endfor %}<|end|>{% endfor %}"
        "{% if add_generation_prompt %}<|assistant|>{{ '<run>' if tools }}{% endif %}"
    )
    source = "{{ tools | tojson if tools }}" + source
    assert read(source, f"{OBJECT}</run>", tools=TOOLS) == (None, None, [CALL])
    assert read(source, "Hi.</run>") == ("Hi.</run>", None, [])


def turns(user, assistant, prompt=""):
    source = (
        "{% for m in messages %}{% if m.role == 'assistant' %}" + assistant + "{% else %}" + user + "{% endif %}"
        "{% endfor %}{% if add_generation_prompt %}" + prompt + "{% endif %}"
    )
    return source.replace("TEXT", "{{ m.content }}").replace("\n", "{{ '\\n' }}")


@pytest.mark.parametrize("switch", ["enable_thinking", "thinking", "reasoning_effort == 'high'"])
def test_a_switch_with_no_tags_means_the_usual_ones(switch):
    source = "{% if " + switch + " %}Think deeply.{% endif %}" + turns("<|u|>TEXT<|end|>", "<|a|>TEXT<|end|>", "<|a|>")
    assert read(source, "<think>Hm.</think>Cold.", enable_thinking=True) == ("Cold.", "Hm.", [])
    assert read(source, "Write <think>so</think>.") == ("Write <think>so</think>.", None, [])


@pytest.mark.parametrize("quote", ["<q>", '<|"|>', "`", '"'])
@pytest.mark.parametrize("number", ["3", "Q3Q"])
def test_a_number_with_or_without_the_quotes_that_the_template_gives_every_value(quote, number):
    source = (
        "{% for m in messages %}<|{{ m.role }}|>{{ m.content or '' }}{% for c in m.tool_calls or [] %}"
        "<call>{{ c.function.name }}({% for k, v in c.function.arguments.items() %}{{ k }}:Q{{ v }}Q"
        "{{ ',' if not loop.last }}{% endfor %})</call>{% endfor %}<|end|>{% endfor %}" + PROMPT
    ).replace("Q", quote)
    for output in (f"<call>f(a:QxQ,n:{number})</call>", f"<call>f(n:{number},a:QxQ)</call>"):
        assert read(source, output.replace("Q", quote), tools=TOOLS) == (None, None, [CALL])


@pytest.mark.parametrize("header", ["<x_1>Assistant", "### Bot", "答", "<x_1>Assistant\n"])
def test_an_answer_may_start_with_a_word_of_the_header(header):
    source, answer = turns("<x_1>User\nTEXT\n", f"{header}TEXT\n", header), header.split(">")[-1].strip() + " is here."
    assert read(source, answer) == (answer, None, [])


@pytest.mark.parametrize(
    ("user", "assistant", "output"),
    [
        ("[Round {{ loop.index0 // 2 + 1 }}]\nQ: TEXT\nA: ", "TEXT\n", "b\n[Round 13]\nQ: x"),
        ("[Round {{ loop.index0 // 2 }}]\n\nQ: TEXT\n\nA: ", "TEXT\n\n", "b\n\n[Round 7]\n\nQ: x"),
        ("Question {{ loop.index }}: TEXT\nAnswer: ", "TEXT\n", "b\nQuestion 9: x"),
        ("<turn_{{ loop.index }}>TEXT<bot>", "TEXT", "b<turn_11>x"),
        ("<user>TEXT<bot>", "TEXT<|end_{{ loop.index }}|>", "b<|end_8|>x"),
    ],
)
def test_a_stop_that_counts_the_turns(user, assistant, output):
    content = read(turns(user, assistant), output)[0]
    assert content.rstrip("\n") == "b"


def test_a_line_of_an_answer_may_start_as_a_counted_stop_does():
    answer = "b\nQuestion marks stay."
    assert read(turns("Question {{ loop.index }}: TEXT\nAnswer: ", "TEXT\n"), answer)[0] == answer


def test_a_number_that_never_changes_is_part_of_the_stop():
    assert ChatTemplate(turns("<r_106>TEXT<r_107>", "TEXT")).format.stops == ("<r_106>",)


@pytest.mark.parametrize(
    "user",
    [
        "{{ '[LAST]' if loop.last else '[INST]' }}TEXT{{ '[/LAST]' if loop.last else '[/INST]' }}",
        "{{ '[INST]' if loop.first else '[MORE]' }}TEXT{{ '[/INST]' if loop.first else '[/MORE]' }}",
        "{{ '[LAST] ' if loop.last else '[INST] ' }}TEXT{{ ' [/LAST]' if loop.last else ' [/INST]' }}",
        "{{ '[INST]' }}TEXT{{ '[/LAST]' if loop.last else '[/INST]' }}",
    ],
)
def test_the_markers_of_a_users_turn_are_not_the_models(user):
    answer = "[INST]x[/INST] is how a turn looks."
    assert read(turns(user, "TEXT</s>"), answer) == (answer, None, [])


@pytest.mark.parametrize(("header", "space"), [("Bot:", " "), ("<|bot|>", "\n"), ("### Bot:", "\n\n")])
def test_the_space_after_a_header_is_no_part_of_the_answer(header, space):
    source = turns("User: TEXT</s>", f"{header}{space}TEXT</s>", header)
    assert read(source, f"{space}Hi.")[0] == read(source, "Hi.")[0] == "Hi."
    assert read(source, f"{space}    indented")[0] == "    indented"
    assert read(turns("User: TEXT</s>", f"{header}{space}TEXT</s>", header + space), f"{space}Hi.")[0] == f"{space}Hi."


@pytest.mark.parametrize(("closer", "before_calls"), [("<|say|>", ""), ("</mull>", ""), ("</mull>", "</mull>")])
def test_a_calls_opener_may_be_what_ends_the_reasoning(closer, before_calls):
    source = turns(
        "<|user|>TEXT<|end|>",
        "<|bot|>{% if m.reasoning_content %}<mull>{{ m.reasoning_content }}{% if m.tool_calls and not m.content %}"
        + before_calls + "{% else %}" + closer + "{% endif %}{% endif %}{{ m.content or '' }}"
        "{% for c in m.tool_calls or [] %}<|run|>{{ c.function.name }}<|args|>{{ c.function.arguments | tojson }}"
        "{% endfor %}<|end|>",
        "<|bot|>",
    )  # fmt: skip
    assert ChatTemplate(source).format.calls.ends_reasoning == (not before_calls)
    output = f'<mull>Hm.{before_calls}<|run|>f<|args|>{{"a": "x", "n": 3}}'
    assert read(source, output, tools=TOOLS) == (None, "Hm.", [CALL])


def test_a_turn_that_has_no_stop_without_content_is_given_some():
    source = turns(
        "<|user|>TEXT<|end|>",
        "<|bot|>{% for c in m.tool_calls or [] %}<run>{{ c.function | tojson }}</run>{% endfor %}"
        "{% if m.content is defined %}TEXT<|end|>{% endif %}",
        "<|bot|>",
    )
    params = ChatTemplate(source).apply(messages=LOOP, tools=TOOLS)
    assert params.additional_stops == ["<|end|>"]
    assert "</run><|end|>" in params.prompt
