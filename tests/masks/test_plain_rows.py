"""A row that skips the render gets the samples that it would get with one."""

import random
from datetime import datetime

import pytest

import corpus
import vocabularies
from chatcodec import ChatTemplate, RequestError
from chatcodec.learning import Pipeline
from chatcodec.masks import SampleMaker
from chatcodec.template import pipeline_of
from chatcodec.training import BatchEncoder
from conversations import say, tokenizer_for

ROLES = ("system", "user", "assistant", "user", "assistant")
SOURCE = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ TEXT }}<|im_end|>\n{% endfor %}"
    "{{ '<|im_start|>assistant\n' * add_generation_prompt }}"
)


def count_unrendered(template, texts, now=datetime(2027, 1, 1)):
    """Of some rows made of these texts, how many skip the render. Each must get what it would with one."""
    maker, rng = SampleMaker(pipeline_of(template), tokenizer_for(template), now=now), random.Random(0)
    usual, count = {"messages": [say(role, f"Text {at}") for at, role in enumerate(ROLES)]}, 0
    for _ in range(3):
        maker.of_row(*maker.prepare_row([usual]), True)
    any(maker.of_plain_row(usual) for _ in range(2000))
    for text in texts:
        fields = {"messages": [say(role, rng.choice([text, text, "Other"])) for role in ROLES]}
        if samples := maker.of_plain_row(fields):
            general = SampleMaker(pipeline_of(template), maker.tokenizer, now=now)
            expected = general.of_row(*general.prepare_row([fields]), True)
            assert [(list(s.ids), s.trained, s.notes) for s in samples] == [
                (s.ids, s.trained, s.notes) for s in expected
            ]
            count += 1
    return count


@pytest.mark.parametrize("slug", corpus.SLUGS)
def test_real_templates(slug):
    template, rng = corpus.template(slug), random.Random(slug)
    words = sorted(pipeline_of(template).profile(False).program.survey.literals | {"a"})
    texts = [f"{rng.choice(words)}{vocabularies.untidy_text(rng, 3)}{rng.choice(words)}".strip() for _ in range(20)]
    count = count_unrendered(template, ["Plain", *texts])
    assert count or slug not in ("qwen2.5", "qwen3", "llama-3.1")


@pytest.mark.parametrize(
    ("text", "is_skipped"),
    [
        ("m.content | trim", True),
        ("m.content.replace('/quiet', '')", True),
        ("m.content | replace('\\r\\n', '\\n')", False),
        ("m.content | e", False),
        ("m.content[:5000]", False),
        ("m.content ~ ('!' if 'urgent' in m.content | lower)", False),
        ("m.content ~ ('!' if m.content.startswith('{') and m.content.endswith('}'))", False),
        ("m.content ~ ('!' if loop.index0 > 1 and m.content == messages[1].content)", False),
    ],
)
def test_a_template_that_reads_the_text_is_always_rendered(text, is_skipped):
    texts = ["Plain", "a\r\nb", "a & b", "x" * 6000, "It is URGENT", "{}", "Be /quiet now", " Spaced"] * 3
    assert bool(count_unrendered(ChatTemplate(SOURCE.replace("TEXT", text)), texts)) == is_skipped


def test_a_template_that_reads_the_clock_is_always_rendered():
    template = ChatTemplate("{{ strftime_now('%Y') }}" + SOURCE.replace("TEXT", "m.content"))
    assert count_unrendered(template, ["Plain"]) and not count_unrendered(template, ["Plain"], now=None)


@pytest.mark.parametrize("kind", ["byte-level", "byte-level-digits", "metaspace-first", "unigram"])
def test_a_lone_surrogate_is_still_named(kind):
    template = ChatTemplate(SOURCE.replace("TEXT", "m.content"), eos_token="<|im_end|>")
    with pytest.raises(RequestError, match=r"row 99 of the batch: messages\[1\].content: holds a lone surrogate"):
        BatchEncoder(template, vocabularies.build(kind))({"prompt": ["a"] * 100, "response": ["b"] * 99 + ["\ud83d"]})


def test_a_data_set_of_one_shape_soon_needs_no_render(monkeypatch):
    template = ChatTemplate(SOURCE.replace("TEXT", "m.content"), eos_token="<|im_end|>")
    encoder, batch = BatchEncoder(template, vocabularies.build()), {"prompt": ["a"] * 200, "response": ["b"] * 200}
    expected = encoder(batch)
    monkeypatch.delattr(Pipeline, "prepare")
    assert encoder(batch) == expected
