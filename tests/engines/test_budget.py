"""The thinking budget, on an engine that writes a script and holds it to each job's grammar."""

import asyncio
from itertools import batched

import pytest

from chatcodec import ChatTemplate, PromptPart, RequestError
from chatcodec.engines import Engine, Facts, Job, Logprob, Output
from serving import CITY, HELLO, WEATHER, small_template

TOKENIZER = small_template().tokenizer
CLOSER = "\n</think>\n\n"
CALL = '<tool_call>\n{"name": "get_weather", "arguments": {"city": "Oslo"}}\n</tool_call><|im_end|>'
ENDLESS = "the " * 50


def ids(text):
    return TOKENIZER.encode([PromptPart(text, False)], continues=True)


class Writer(Engine):
    """Each generation writes the next text, `size` tokens at a time."""

    def __init__(self, texts, size):
        self.texts, self.size, self.jobs, self.open = iter(texts), size, [], 0

    async def facts(self, refresh=False):
        return Facts(4096)

    async def generate(self, job):
        self.jobs.append(job)
        self.open += 1
        sampler, total = job.params.grammar_sampler(), 0
        try:
            for chunk in batched(ids(next(self.texts))[: job.max_tokens], self.size, strict=False):
                for token in chunk if sampler else ():
                    sampler.accept(token)
                total += len(chunk)
                logprobs = [Logprob(token, -1.0) for token in chunk]
                yield Output(list(chunk), total, total == job.max_tokens, logprobs, prompt_tokens=job.prompt.count)
        finally:
            self.open -= 1


def run(texts, budget, size=1, max_tokens=None, template=None, **request):
    """The whole output, its message, and the engine's jobs."""
    template, engine = template or small_template(), Writer(texts, size)
    params = template.apply(messages=HELLO, **request)
    job = Job.create(template, params, Facts(4096), max_tokens=max_tokens, thinking_budget=budget, top_logprobs=0)

    async def gather():
        whole = Output([], 0)
        async for output in engine.run(job):
            whole.absorb(output)
        return whole

    whole = asyncio.run(gather())
    assert not engine.open
    assert whole.total == len(whole.chunk) <= job.max_tokens
    assert [logprob.token for logprob in whole.logprobs] == whole.chunk
    assert whole.prompt_tokens in (0, job.prompt.count)
    return whole, params.parse(whole.chunk), engine.jobs


@pytest.mark.parametrize("size", [1, 4, 100])
@pytest.mark.parametrize(
    ("fields", "answer"),
    [
        ({}, "Hi.<|im_end|>"),
        ({"tools": [WEATHER]}, CALL),
        ({"tools": [WEATHER], "tool_choice": "required"}, CALL),
        ({"response_format": {"type": "json_schema", "json_schema": {"schema": CITY}}}, '{"city": "Oslo"}<|im_end|>'),
    ],
)
def test_the_reasoning_is_closed_and_the_turn_goes_on(size, fields, answer):
    whole, message, (first, second) = run(["<think>\n" + ENDLESS, answer], 6, size, **fields)
    written = ids("<think>\n" + ENDLESS)[:7] + ids(CLOSER)
    assert whole.chunk == written + ids(answer)
    assert second.prompt_ids == first.prompt_ids + written
    assert second.max_tokens == first.max_tokens - len(written)
    assert message["reasoning_content"].startswith("the the")
    assert bool(message.get("tool_calls")) == (answer == CALL)


def test_a_forced_call_stays_forced():
    for answer in ("Hi.", "<think>\nthe"):
        with pytest.raises(RequestError, match="grammar does not allow"):
            run(["<think>\n" + ENDLESS, answer], 3, tools=[WEATHER], tool_choice="required")


@pytest.mark.parametrize("text", [f"<think>\nthe{CLOSER}{ENDLESS}<|im_end|>", f"{ENDLESS}<|im_end|>"])
def test_a_turn_within_its_budget_is_left_alone(text):
    whole, _, jobs = run([text], 10)
    assert (whole.chunk, len(jobs)) == (ids(text), 1)


def test_a_budget_of_nothing_where_the_prompt_opens_the_reasoning():
    source = small_template().sources["default"] + "{{ '<think>\\n' if add_generation_prompt }}"
    template = ChatTemplate(source, tokenizer=TOKENIZER, eos_token="<|im_end|>")
    whole, message, jobs = run(["Hi.<|im_end|>"], 0, template=template)
    assert (TOKENIZER.decode(whole.chunk), message["content"], len(jobs)) == (CLOSER + "Hi.<|im_end|>", "Hi.", 1)


@pytest.mark.parametrize("budget", range(2, 6))
def test_a_character_is_not_cut(budget):
    _, message, _ = run(["<think>\n" + "🙂" * 9, "Hi.<|im_end|>"], budget)
    assert set(message["reasoning_content"]) == {"🙂"}


def test_a_closer_that_the_model_has_begun_is_only_finished():
    thought = "<think>\nthe\n"
    whole, _, _ = run([thought + ENDLESS, "Hi.<|im_end|>"], len(ids(thought)) - 1)
    assert TOKENIZER.decode(whole.chunk) == f"<think>\nthe{CLOSER}Hi.<|im_end|>"


def test_a_model_that_keeps_opening_its_reasoning_is_cut():
    whole, message, jobs = run(["<think>\n" + ENDLESS] * 9, 3)
    assert (whole.is_cut, len(jobs), message["reasoning_content"].count("the")) == (True, 4, 2)


def test_the_closer_counts_against_max_tokens():
    whole, _, jobs = run(["<think>\n" + ENDLESS], 6, max_tokens=8)
    assert (whole.total, whole.is_cut, len(jobs)) == (8, True, 1)


def test_a_callers_grammar_cannot_have_a_budget():
    with pytest.raises(RequestError, match="thinking budget"):
        run([], 3, grammar='root ::= "a"')
