"""The thinking budget, which needs nothing of an engine but that it can be stopped and asked again.

A parser watches the tokens. When the reasoning has had its budget, the generation is stopped, and the Format's closer
is written as if the model had written it. A second generation then goes on from the prompt and all those tokens, under
the grammar for a turn whose reasoning is over. The engine's prefix cache makes that second start cheap. With a budget
of 3, the output is `<think>`, three tokens, `\\n</think>\\n\\n`, and then the model's answer or calls.
"""

import asyncio
import codecs
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing

import msgspec
from msgspec.structs import replace

from chatcodec.base.records import PromptPart
from chatcodec.engines.job import Job, Logprob, Output
from chatcodec.parsing.events import ReasoningText
from chatcodec.tokens.tokenizer import JsonIds

_MOST_CLOSERS = 4
"""A model that opens its reasoning again is closed again at once, and after this many times its turn is cut."""
_OPENER_REACH = 200
"""Characters at the end of a prompt that are searched for the opener that it wrote."""


async def within_budget(
    generate: Callable[[Job], AsyncGenerator[Output]], job: Job, budget: int, outputs: AsyncGenerator[Output]
) -> AsyncGenerator[Output]:
    """`outputs` is the job's own generation, not yet begun."""
    watch, total = _Watch(job, budget), 0
    for closers in range(1, _MOST_CLOSERS + 1):
        start = total
        async with aclosing(outputs):
            while not watch.is_spent:
                if (output := await anext(outputs, None)) is None:
                    return
                if start:  # The client's prompt is the first one.
                    output = Output(output.chunk, start + output.total, output.is_cut, output.logprobs)
                output = watch.admit(output)
                total = output.total
                yield output
        closer = watch.close()[: job.max_tokens - total]
        total += len(closer)
        is_cut = total >= job.max_tokens or closers == _MOST_CLOSERS
        certain = [] if job.top_logprobs is None else [Logprob(token, 0.0) for token in closer]
        yield Output(closer, total, is_cut, certain)
        if is_cut:
            return
        outputs = await asyncio.to_thread(lambda used: generate(_resumed(job, watch.written, used)), total)


class _Watch:
    """Counts a turn's tokens of reasoning, until its answer begins."""

    def __init__(self, job: Job, budget: int) -> None:
        self.written: list[int] = []
        self._params = job.params
        self._tokenizer = job.params.tokenizer
        self._parser = job.params.events(partial_calls=True)
        self._characters = codecs.getincrementaldecoder("utf-8")("ignore")
        self._left = budget
        self._has_answer = False

    @property
    def is_spent(self) -> bool:
        """Whether to close the reasoning now. A character that spans tokens is finished first."""
        is_due = self._left <= 0 and not self._has_answer and self._parser.in_reasoning
        return is_due and not self._characters.getstate()[0]

    def admit(self, output: Output) -> Output:
        """The output, without any tokens past the budget."""
        for count, token in enumerate(output.chunk, 1):
            if self._has_answer:
                break
            self._left -= self._parser.in_reasoning
            self._feed(token)
            if self.is_spent:
                extra = len(output.chunk) - count
                logprobs = output.logprobs[: max(len(output.logprobs) - extra, 0)]
                total = max(output.total - extra, 0)
                return replace(output, chunk=output.chunk[:count], total=total, is_cut=False, logprobs=logprobs)
        return output

    def close(self) -> list[int]:
        """The closer's tokens, but for those that the model has just begun it with."""
        block, tokenizer = self._params.format.reasoning, self._tokenizer
        assert block
        text = self._params.prompt[-_OPENER_REACH:] + tokenizer.decode(self.written)
        pairs = zip(block.open, block.close, strict=False)
        _, closer = max(pairs, key=lambda pair: text.rfind(pair[0].strip()))
        ids = tokenizer.encode([PromptPart(closer, False)], continues=True)
        begun = next((size for size in range(len(ids) - 1, 0, -1) if self.written[-size:] == ids[:size]), 0)
        for token in ids[begun:]:
            self._feed(token)
        return ids[begun:]

    def _feed(self, token: int) -> None:
        self.written.append(token)
        self._has_answer |= any(type(event) is not ReasoningText for event in self._parser.feed(token))
        self._characters.decode(self._tokenizer.token_bytes(token))


def _resumed(job: Job, written: list[int], used: int) -> Job:
    ids = job.prompt_ids + written
    sampling = dict(job.sampling)
    if "min_tokens" in sampling:
        sampling["min_tokens"] = max(sampling["min_tokens"] - used, 0)
    return replace(
        job,
        params=job.params.after_reasoning(),
        prompt=JsonIds(len(ids), msgspec.Raw(msgspec.json.encode(ids))),
        max_tokens=max(min(job.max_tokens - used, job.facts.context - len(ids)), 1),
        sampling=sampling,
        is_resumed=True,
    )
