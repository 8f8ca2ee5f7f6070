"""Runs a request's generations, and turns their outputs into the bytes of its protocol."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import aclosing
from time import monotonic

import msgspec
from msgspec import Struct

from chatcodec.engines import ApiError, Engine, Output
from chatcodec.protocols import Reply, Writer
from chatcodec.protocols.checks import Checks
from chatcodec.server.frontend import Prepared
from chatcodec.server.monitor import Monitor, Visit, log
from chatcodec.server.store import Store
from chatcodec.server.workers import Workers

type Send = Callable[[bytes], Awaitable[None]]

BUSY = 16
"""With more generations than this under way, fast streams are sent in batches."""


class Shared(Struct):
    """What all of a server's generations use."""

    workers: Workers
    store: Store
    monitor: Monitor
    keep_alive: float
    stream_interval: float
    running: int = 0


class Generations:
    """One for each choice of a request. They are made in a thread, and nothing starts until `run`."""

    def __init__(self, prepared: Prepared, engine: Engine, writer: type[Writer], model: str, shared: Shared) -> None:
        request, job = prepared.request, prepared.job
        checks = Checks(job.params)
        replies = [Reply(job.params, request, job.prompt.count, checks) for _ in range(request.n)]
        self.writer = writer(request, model, replies)
        self._outputs = [engine.run(job.choice(choice)) for choice in range(request.n)]
        self._shared = shared

    async def run(self, send: Send, visit: Visit) -> bytes:
        """Sends a stream's events as they come, and returns its last ones, or the whole reply."""
        shared = self._shared
        shared.running += 1
        try:
            if len(self._outputs) == 1:
                await self._generate(0, send, visit)
            else:
                async with asyncio.TaskGroup() as tasks:
                    for choice in range(len(self._outputs)):
                        tasks.create_task(self._generate(choice, send, visit))
                        await asyncio.sleep(0)  # Other clients have a turn between any two starts.
        except ExceptionGroup as faults:
            raise faults.exceptions[0] from None
        finally:
            shared.running -= 1
        data, records = await shared.workers.in_thread(self._ending)
        if records:
            try:
                await shared.store.put(records)
            except ApiError as error:  # The answer is still good. Whoever refers to it will get a 404.
                log.error("a response was not stored: %s", error)
        return data

    async def _generate(self, choice: int, send: Send, visit: Visit) -> None:
        writer, reply, shared = self.writer, self.writer.replies[choice], self._shared
        in_thread, is_stream, last = shared.workers.in_thread, writer.request.stream, 0.0

        def step(output: Output) -> bytes:
            events = writer.write(reply.feed(output), choice)
            return writer.encode(events) if events else b""

        async with aclosing(self._outputs[choice]) as outputs:
            async for output in outputs:
                if visit.first_token is None:
                    visit.first_token = monotonic()
                    if is_stream:  # Not sooner, so that an engine's refusal can still be an HTTP error.
                        await send(b"")
                if data := step(output) if reply.is_quick(output) else await in_thread(step, output):
                    await send(data)
                if reply.fault:  # This stops the other choices too.
                    raise reply.fault
                if reply.is_over:
                    break
                if shared.running > BUSY and is_stream and not output.is_cut:
                    # Waking and sending cost more than a token does. So tokens are left to gather, if two or more
                    # would at the stream's present rate.
                    gap, last = monotonic() - last, monotonic()
                    if 2 * gap < shared.stream_interval * len(output.chunk):
                        await asyncio.sleep(shared.stream_interval)

    def _ending(self) -> tuple[bytes, dict[str, bytes]]:
        writer = self.writer
        events = [each for choice, reply in enumerate(writer.replies) for each in writer.write(reply.finish(), choice)]
        if writer.request.stream:
            return writer.encode(events + writer.end()) + writer.done, writer.records()
        return msgspec.json.encode(writer.whole()), writer.records()
