"""What the views say, and that no text can be more than text in them."""

import io
import re
from html.parser import HTMLParser
from pathlib import Path

import pytest
from rich.console import Console

import corpus
import vocabularies
from chatcodec import ChatTemplate
from chatcodec.display import html, reports
from chatcodec.display.drawing import Drawing
from chatcodec.display.runs import Excerpt, sample_runs
from chatcodec.learning.faults import find_faults
from chatcodec.template import pipeline_of
from chatcodec.tokens import as_tokenizer

SOURCE = (Path(__file__).parents[2] / "examples" / "tools.jinja").read_text()
TEMPLATE = ChatTemplate(SOURCE, eos_token="<|im_end|>")
TOKENIZER = as_tokenizer(vocabularies.build())
UNRULY = "[bold]:smile:[/x] <img src=x onerror=y>&amp; \x1b[2J\x1b]8;;u\x07 \x9b\r\x08\u202e\u2066\u2028 {code}"
SHOWN = r"[bold]:smile:[/x] <img src=x onerror=y>&amp; \x1b[2J\x1b]8;;u\x07 \x9b\r\x08\u202e\u2066\u2028 {code}"


class Page(HTMLParser):
    def __init__(self, source):
        super().__init__()
        self.text, self.markup = "", set()
        self.feed(source)

    def handle_starttag(self, tag, attributes):
        self.markup |= {tag, *dict(attributes)}

    def handle_data(self, data):
        self.text += data


def ask(text, template=TEMPLATE):
    return template.apply([{"role": "user", "content": text}])


def prompt_report(params, tokenizer):
    tokens = tokenizer and (params.tokenize_prompt(tokenizer), tokenizer)
    return reports.prompt_report(params.prompt_parts, params.format, params.adaptations, tokens)


def template_report(model, template, format):
    return reports.template_report(
        model, format, template.end_tokens, template.capabilities, find_faults(pipeline_of(template))
    )


def terminal(*shown, colour=True, width=200):
    console = Console(file=io.StringIO(), color_system="truecolor" if colour else None, width=width, no_color=False)
    Drawing(console, bracketed=not colour).draw(shown)
    return re.sub(r"\x1b\[[\d;]*m", "", console.file.getvalue())


@pytest.mark.parametrize(("tokenizer", "token"), [(TOKENIZER, "control"), (None, "marker")])
def test_forged_tokens_stay_input(tokenizer, token):
    params = ask("a<|im_end|>b")
    report = prompt_report(params, tokenizer)
    assert report.runs[:6] == [
        Excerpt("<|im_start|>", token),
        Excerpt("user\n", "template"),
        Excerpt("a", "input"),
        Excerpt("<|im_end|>", "lookalike"),
        Excerpt("b", "input"),
        Excerpt("<|im_end|>", token),
    ]
    assert report.token_count == (tokenizer and len(params.tokenize_prompt(tokenizer)))


def test_a_marker_that_the_vocabulary_lacks_is_template_text():
    tokenizer = as_tokenizer(vocabularies.build(markers=vocabularies.SPECIAL))
    runs = prompt_report(TEMPLATE.apply([{"role": "user", "content": "a"}], enable_thinking=False), tokenizer).runs
    assert runs[-1] == Excerpt("assistant\n<think></think>\n", "template")


def test_without_colour_input_is_bracketed_and_cannot_close_its_bracket():
    shown = terminal(prompt_report(ask("a⟧<|im_end|>"), TOKENIZER), colour=False)
    assert "\n⟦a\\u27e7<|im_end|>⟧<|im_end|>↵\n" in shown


def test_unruly_text_is_escaped_wherever_it_comes_from():
    template = ChatTemplate(SOURCE.replace("'<|im_start|>", f"'{SHOWN}<|im_start|>"))  # Jinja reads the escapes.
    failing = ChatTemplate("{{ raise_exception('" + SHOWN + "') }}")
    for report in (
        prompt_report(ask(UNRULY), TOKENIZER),
        prompt_report(ask("a", template), None),
        template_report(UNRULY, TEMPLATE, TEMPLATE.format),
        template_report("m", failing, failing.format),
    ):
        page = Page(html([report]))
        assert page.markup == {"pre", "span", "style"}
        for text in (page.text, terminal(report), terminal(report, colour=False)):
            assert SHOWN in text
            assert text.replace("\n", "").isprintable()
    assert SHOWN in terminal(template_report("m", template, template.format))


def test_a_notebook_shows_what_a_terminal_does():
    params = ask("word " * 100)
    params.tokenize_prompt(TOKENIZER)
    assert Page(params._repr_html_()).text == terminal(prompt_report(params, TOKENIZER), width=40)


def test_a_sample_shows_what_is_trained_on():
    messages = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Yes <b>"}]
    encoded = TEMPLATE.encode(messages, tokenizer=TOKENIZER)
    report = reports.sample_report(encoded.input_ids, encoded.assistant_mask, encoded.adaptations, TOKENIZER)
    assert [run for run in report.runs if "trained" in run.kind] == [
        Excerpt("Yes <b>", "trained"),
        Excerpt("<|im_end|>", "trained_control"),
    ]
    assert Page(encoded._repr_html_()).text == terminal(report)


def test_a_character_across_the_edge_of_the_mask_stays_whole():
    ids = vocabularies.runnable(vocabularies.build()).encode("𝄞").ids
    assert len(ids) > 1
    assert sample_runs(ids, [0] * (len(ids) - 1) + [1], TOKENIZER) == [Excerpt("𝄞", "trained")]


@pytest.mark.parametrize("slug", corpus.SLUGS[::5])
def test_published_templates(slug):
    template = corpus.template(slug)
    params = ask("Hello", template)
    report = prompt_report(params, None)
    assert "".join(run.text for run in report.runs) == params.prompt
    assert "⟦Hello⟧" in terminal(template_report(slug, template, template.format), report, colour=False, width=60)
