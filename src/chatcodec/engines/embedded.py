"""A GGUF model in this process, on llama-cpp-python. One job runs at a time, in a thread; the rest wait in order."""

import asyncio
import threading
from collections.abc import AsyncGenerator, Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any, Self

from msgspec.structs import replace

from chatcodec.base.errors import LoadError
from chatcodec.engines.engine import Engine
from chatcodec.engines.errors import ApiError
from chatcodec.engines.job import Facts, Job, Output
from chatcodec.engines.llama_cpp_python import Generation, facts_of
from chatcodec.engines.llama_server import LlamaSampling

_DEFAULT_CONTEXT = 8192
"""Many models' own context is too long for its cache to fit in memory."""


class Embedded(Engine):
    """`queue` is how many jobs may wait behind the one that runs."""

    sampling = LlamaSampling

    def __init__(self, llama: Any, facts: Facts, queue: int) -> None:
        self._llama = llama
        self._facts = facts
        self._places = queue + 1
        self._turn = asyncio.Lock()
        self._worker = ThreadPoolExecutor(1, "chatcodec-engine")

    @classmethod
    def load(
        cls,
        path: Path,
        *,
        context: int | None = None,
        threads: int | None = None,
        gpu_layers: int = -1,
        queue: int = 16,
    ) -> Self:
        try:
            import llama_cpp
        except ImportError:
            raise LoadError("running a GGUF file needs llama-cpp-python, which is in the `llama` extra") from None
        open_model = partial(llama_cpp.Llama, str(path), verbose=False)
        try:
            if context is None:
                header = open_model(vocab_only=True).metadata
                trained = header.get(f"{header.get('general.architecture')}.context_length", _DEFAULT_CONTEXT)
                context = min(int(trained), _DEFAULT_CONTEXT)
            llama = open_model(n_ctx=context, n_threads=threads, n_threads_batch=threads, n_gpu_layers=gpu_layers)
        except ValueError as error:
            raise LoadError(
                f"llama.cpp cannot run {path} ({error}). It may have no weights, or need a smaller --context"
            ) from None
        return cls(llama, replace(facts_of(llama), context=context), queue)

    async def facts(self, refresh: bool = False) -> Facts:
        return self._facts

    def generate(self, job: Job) -> AsyncGenerator[Output]:
        return self._queued(Generation(self._llama, job))

    async def close(self) -> None:
        await asyncio.to_thread(self._worker.shutdown)
        self._llama.close()

    async def _queued(self, generation: Generation) -> AsyncGenerator[Output]:
        """The job runs at the model's pace, not the client's, so a slow reader holds nobody up."""
        if not self._places:
            raise ApiError(503, "the engine's queue is full; try again, or raise --queue", code="queue_full")
        self._places -= 1
        ready: list[Output] = []
        news, abandoned, loop = asyncio.Event(), threading.Event(), asyncio.get_running_loop()

        def arrive(output: Output) -> None:
            if ready:
                ready[0].absorb(output)
            else:
                ready.append(output)
            news.set()

        def work() -> None:
            for output in generation.outputs(abandoned.is_set):
                loop.call_soon_threadsafe(arrive, output)

        task = asyncio.create_task(self._in_turn(work))
        task.add_done_callback(lambda _: news.set())
        try:
            while ready or not task.done():
                if ready:
                    yield ready.pop()
                else:
                    news.clear()
                    await news.wait()
            await task
        finally:
            self._places += 1
            abandoned.set()
            task.cancel()

    async def _in_turn(self, work: Callable[[], None]) -> None:
        """Jobs wait at a lock, since the executor's own queue would keep those that were given up."""
        async with self._turn:
            await asyncio.wrap_future(self._worker.submit(work))
