"""One chat completion, from the request's bytes to OpenAI's response objects."""

import asyncio
import secrets
import time
from collections.abc import AsyncGenerator
from concurrent.futures import ThreadPoolExecutor
from contextlib import aclosing
from functools import partial
from typing import Any

from chatcodec.base.records import Json
from chatcodec.engines import ApiError, Engine, Facts, Job, past_context
from chatcodec.protocols.fields import read_fields
from chatcodec.protocols.reply import Reply
from chatcodec.template import ChatTemplate

_WORKERS = ThreadPoolExecutor(4, "chatcodec-request")
"""Few, since they share one interpreter, and the tokenizer keeps a large cache for each thread."""


class Completion:
    """Made by `begin`. Then either `chunks` or `whole` runs the generation."""

    _work: Any

    def __init__(self, template: ChatTemplate, engine: Engine[Any], model: str, body: bytes) -> None:
        request, self.delivery, self._sampling = read_fields(body, template.tokenizer.size)
        self._params = template.apply(request)
        self._reply = Reply(self._params, self.delivery.stops)
        self._tokenizer = template.tokenizer
        self._bos = template.special_tokens.get("bos_token")
        self._engine = engine
        self._head = {"id": f"chatcmpl-{secrets.token_hex(12)}", "created": int(time.time()), "model": model}

    @classmethod
    async def begin(cls, template: ChatTemplate, engine: Engine[Any], model: str, body: bytes) -> Completion:
        """All that takes time in proportion to the request is done in a thread."""
        in_thread = partial(asyncio.get_running_loop().run_in_executor, _WORKERS)
        read = partial(cls, template, engine, model, body)
        try:
            facts = await engine.facts()
        except ApiError:
            await in_thread(read)  # A bad request is the first fault to report.
            raise
        return await in_thread(lambda: read()._prepared(facts))

    def _prepared(self, facts: Facts) -> Completion:
        prompt = self._tokenizer.encode_json(self._params.prompt_parts, facts.add_bos, bos=self._bos)
        self._prompt_tokens = prompt.count
        if not prompt.count:
            raise ApiError(400, "these messages make an empty prompt", param="messages")
        room = facts.context - prompt.count
        if room < 1:
            raise past_context(
                f"the prompt has {prompt.count} tokens and the maximum context length is {facts.context}; shorten it"
            )
        wanted = self.delivery.max_completion_tokens or self.delivery.max_tokens or room
        controls = self._tokenizer.controls
        ends = frozenset(controls[stop] for stop in self._params.additional_stops if stop in controls)
        self._work = self._engine.prepare(Job(self._params, facts, prompt, min(wanted, room), ends, self._sampling))
        return self

    async def whole(self) -> Json:
        async with aclosing(self._deltas()) as batches:
            async for _ in batches:
                pass
        reply = self._reply
        choice = {"index": 0, "message": reply.message, "logprobs": None, "finish_reason": reply.finish_reason}
        return {**self._head, "object": "chat.completion", "choices": [choice], "usage": self._usage()}

    async def chunks(self) -> AsyncGenerator[list[Json]]:
        """The chunks that each piece of output gives. None comes until the engine has begun, so it can still refuse."""
        first = [self._chunk({"role": "assistant", "content": ""})]
        async with aclosing(self._deltas()) as batches:
            async for deltas in batches:
                if chunks := [*first, *map(self._chunk, deltas)]:
                    first = []
                    yield chunks
        last = self._chunk({}, self._reply.finish_reason)
        usage = last | {"choices": [], "usage": self._usage()}
        yield [last, usage] if self.delivery.stream_options.include_usage else [last]

    async def _deltas(self) -> AsyncGenerator[list[Json]]:
        reply = self._reply
        async with aclosing(self._engine.generate(self._work)) as outputs:
            async for output in outputs:
                yield list(reply.feed(output))
                if reply.is_over:
                    break
        yield list(reply.finish())

    def _chunk(self, delta: Json, finish_reason: str | None = None) -> Json:
        choice = {"index": 0, "delta": delta, "logprobs": None, "finish_reason": finish_reason}
        return {**self._head, "object": "chat.completion.chunk", "choices": [choice]}

    def _usage(self) -> Json:
        prompt, completion = self._prompt_tokens, self._reply.tokens
        return {"prompt_tokens": prompt, "completion_tokens": completion, "total_tokens": prompt + completion}
