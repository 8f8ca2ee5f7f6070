"""Which added tokens are control tokens: those flagged special, shaped `<|…|>`, or written by the template or its Format."""

import json
import pickle
import random
import re

import pytest
from tokenizers import AddedToken

import corpus
from chatcodec import ChatTemplate, Format, PromptPart
from chatcodec.formats.records import Block
from chatcodec.tokens import as_tokenizer
from conversations import TOOLS, calling, result, say
from vocabularies import KINDS, MARKERS, build, bytes_only, joined, runnable, untidy_parts, write_gguf

CHAT = "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>{% endfor %}"
FLAGS = [{}, {"normalized": True}, {"lstrip": True}, {"rstrip": True}, {"single_word": True}]


def with_words(*words, kind="byte-level", **flags):
    tokenizer = build(kind)
    tokenizer.add_tokens([AddedToken(word, **{"normalized": False} | flags) for word in words])
    return tokenizer


def ids_for(template, text, tokenizer=None):
    return template.apply([say("user", text)]).tokenize_prompt(tokenizer)


@pytest.mark.parametrize("flags", FLAGS, ids=lambda flags: "+".join(flags) or "plain")
@pytest.mark.parametrize("kind", KINDS)
def test_input_may_use_a_word(kind, flags):
    theirs, rng = (
        with_words(
            "▁zz",
            " the",
            "▁a",
            "sunny",
            "Paris is",
            "...",
            "한국어",
            "3",
            "\t\t" if kind != "unigram" else "½",
            kind=kind,
            **flags,
        ),
        random.Random(0),
    )
    theirs.add_special_tokens(["<|late|>"])
    theirs.add_tokens([AddedToken("x=1", **{"normalized": False} | flags)])
    ours, theirs = as_tokenizer(theirs).for_template(" ".join(MARKERS)), runnable(theirs)
    assert set(ours.controls) - {"<unk>"} == {*MARKERS, "<|late|>"}
    for parts in (untidy_parts(rng) for _ in range(100)):
        assert ours.encode(parts) == theirs.encode(joined(parts)).ids, parts


@pytest.mark.parametrize(
    ("source", "token", "is_control"),
    [
        ("", "<td>", False),
        ("", "<|odd|>", True),
        ("", "<｜odd｜>", True),
        ("<td>", "<td>", True),
        ("{{ '\\u003ctd>' }}", "<td>", True),
        ("{% if rare %}{{ '<td>' }}{% endif %}", "<td>", True),
        ("{% for m in messages %}{{ '<' ~ m.role ~ '>' }}{% endfor %}", "<system>", True),
        ("{% for m in messages %}[{{ m.role | upper }}]{% endfor %}", "[TOOL]", True),
        ("{{ 'observation' }}", "observation", True),
        ("{{ image_token }}", "<img>", True),
        ("{# <td> #}", "<td>", False),
        ("{% if rare %}{{ raise_exception('No <td> here') }}{% endif %}", "<td>", False),
        ("{{ messages[0]['content'][:0] }}", "content", False),
        ("<tool_call>", "tool_c", False),
        ("Today is 2 May，", "2", False),
        ("Today is 2 May，", "，", False),
        ("\ue000", "\ue000", True),
        ("a    b", "    ", False),
    ],
)
def test_the_rule(source, token, is_control):
    theirs = with_words(token, kind="replace")
    template, number = (
        ChatTemplate(CHAT + source, tokenizer=theirs, image_token="<img>"),
        runnable(theirs).token_to_id(token),
    )
    assert (token in template.tokenizer.controls) == is_control
    assert ids_for(template, f"a{token}").count(number) - ids_for(template, "a").count(number) == (not is_control)


def test_a_given_format_and_each_named_template_count():
    format = Format(reasoning=Block(open=("<think>",), close=("</think>",)), stops=("<|im_end|>",))
    template = ChatTemplate({"default": CHAT, "tool_use": CHAT + "[TOOL]"}, format=format, tokenizer=build())
    assert set(MARKERS) - set(template.tokenizer.controls) == {"<tool_call>", "</tool_call>"}


def test_with_no_template_every_added_token_is_a_control_token():
    ours = as_tokenizer(with_words("<td>"))
    assert ours.controls["<td>"] not in ours.encode([PromptPart("<td>", True)])
    assert ours.special_ids == {ours.controls[marker] for marker in MARKERS[:4]}


def test_two_templates_share_a_tokenizer():
    shared = as_tokenizer(with_words("<a>", "<b>"))
    a, b = shared.controls["<a>"], shared.controls["<b>"]
    first, second = (ChatTemplate(CHAT + marker, tokenizer=shared) for marker in ("<a>", "<b>"))
    for tokenizer in (None, shared, first.tokenizer, second.tokenizer, pickle.loads(pickle.dumps(second.tokenizer))):
        for template, expected in ((first, [b, a]), (second, [a, b]), (pickle.loads(pickle.dumps(first)), [b, a])):
            assert [token for token in ids_for(template, "<a><b>", tokenizer) if token in (a, b)] == expected
    assert ChatTemplate(CHAT + " <a>", tokenizer=second.tokenizer).tokenizer is first.tokenizer


def test_every_path_has_the_same_control_tokens():
    theirs = with_words("<td>")
    word, control = (runnable(theirs).token_to_id(text) for text in ("<td>", "[TOOL]"))
    template = ChatTemplate(
        CHAT + "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}{{ '[TOOL]'[:0] }}",
        eos_token="<|im_end|>",
    )
    messages = [say("user", "<td>[TOOL]"), say("assistant", "<td>")]
    params, ours = template.apply(messages[:1]), ChatTemplate(template.sources, tokenizer=theirs).tokenizer
    paths = [
        params.tokenize_prompt(theirs),
        json.loads(bytes(ours.encode_json(params.prompt_parts).json)),
        template.encode(messages, tokenizer=theirs).input_ids,
        params.extend([word, ours.controls["<|im_end|>"]], messages[:1], theirs).tokenize_prompt(),
    ]
    assert [(ids.count(word), ids.count(control)) for ids in paths] == [(1, 0), (1, 0), (2, 0), (3, 0)]
    assert params.parse([word], tokenizer=theirs)["content"] == "<td>"
    guidance = ours.guidance(frozenset([ours.controls["<|im_end|>"]]))
    assert (guidance.is_special_token(word), guidance.is_special_token(control)) == (False, True)


@pytest.mark.parametrize("kind", ["byte-level", "prepend"])
def test_a_gguf_files_user_defined_tokens(tmp_path, kind):
    llama = pytest.importorskip("llama_cpp").Llama(
        str(write_gguf(tmp_path / "a.gguf", kind)), vocab_only=True, verbose=False
    )
    ours = ChatTemplate(CHAT + "<think>", tokenizer=llama).tokenizer
    assert ours.encode([PromptPart("a[TOOL] b", True)]) == llama.tokenize(b"a[TOOL] b", add_bos=False)
    assert ours.controls["<think>"] not in ours.encode([PromptPart("[TOOL]<think>", True)])


def test_a_normalized_bos_is_a_token_in_every_turn():
    """Llama 2's own `tokenizer.json` finds it only at the start, or after a space."""
    theirs = build("prepend", normalized=True)
    template = ChatTemplate("{% for m in messages %}<s>{{ m.content }} </s>{% endfor %}", tokenizer=theirs)
    ids = template.apply([say("user", "a"), say("assistant", "b")], add_generation_prompt=False).tokenize_prompt()
    assert [template.tokenizer.decode([token]) for token in ids] == [
        "<s>",
        " a",
        " ",
        "</s>",
        "<s>",
        " ",
        "b",
        " ",
        "</s>",
    ]


@pytest.mark.parametrize("slug", corpus.SLUGS)
def test_each_marker_that_a_real_template_writes_is_a_control_token(slug):
    """Though the vocabulary flags none."""
    template, marker = corpus.template(slug), re.compile(r"<[^<>\s]{1,30}>|\[/?[A-Z_]{3,}\]")
    thought = {"reasoning_content": "Hm."}
    messages = [say("system", "S"), say("user", "U"), calling("a", "b", **thought), result("a", "A"), result("b", "B")]
    params = template.apply(messages=[*messages, say("assistant", "C", **thought), say("user", "D")], tools=TOOLS)
    written = {found for part in params.prompt_parts if not part.is_input for found in marker.findall(part.text)}
    theirs = bytes_only()
    theirs.add_tokens([AddedToken(text, normalized=False) for text in sorted({*written, "<unwritten>"})])
    ours = ChatTemplate(template.sources, tokenizer=theirs, **template.special_tokens).tokenizer
    assert set(ours.controls) == written
