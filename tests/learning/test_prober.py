"""What is learned depends on the template's code alone: not on its comments, nor on what was asked before."""

from itertools import count

import pytest

from chatcodec import ChatTemplate, LimitError
from chatcodec.learning import prober
from families import source

ASK = [{"role": "user", "content": "Go."}]
PLAIN = "{% for m in messages %}<|{{ m.role }}|>{{ m.content }}<|end|>{% endfor %}"


@pytest.mark.parametrize(
    "comment", ["<response></response>", "<think> </think>", "[THINK][/THINK]", "x.split('</mull>')", "functools["]
)
def test_a_comment_selects_nothing(comment):
    assert ChatTemplate("{#- " + comment + " #}" + PLAIN).format == ChatTemplate(PLAIN).format


def test_text_that_only_looks_like_a_comment_counts():
    assert ChatTemplate("{{ '{# <think></think> #}' }}" + PLAIN).format.reasoning


def clock(monkeypatch, seconds):
    """Each probe seems to take so long."""
    monkeypatch.setattr(prober, "thread_time", count(0, seconds).__next__)


def test_earlier_probes_use_up_no_time_of_later_ones(monkeypatch):
    clock(monkeypatch, 0.019)  # All of them together take several times `Limits.seconds`.
    template = ChatTemplate(source("tagged_json"))
    assert template.capabilities.tools
    assert "save" in template.apply(messages=ASK, tools=[{"name": "save"}]).prompt


def test_a_slow_template_is_refused_each_time(monkeypatch):
    clock(monkeypatch, 0.5)
    template = ChatTemplate(PLAIN)
    for _ in range(2):
        with pytest.raises(LimitError, match="too slow to probe"):
            template.apply(messages=ASK)


def test_one_pause_is_not_held_against_the_template(monkeypatch):
    ticks = count()
    monkeypatch.setattr(prober, "thread_time", lambda: 0.5 if next(ticks) > 4 else 0)
    assert ChatTemplate(PLAIN).apply(messages=ASK).prompt == "<|user|>Go.<|end|>"
