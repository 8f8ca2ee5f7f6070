"""A GGUF model in this process, on llama-cpp-python. One job runs at a time, in a thread; the rest wait in order."""

import asyncio
import threading
from collections.abc import AsyncGenerator, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, Self

import msgspec

from chatcodec.base.errors import LoadError
from chatcodec.engines.engine import Facts, Job, Output
from chatcodec.engines.errors import ApiError

_RANDOM_SEED = 0xFFFFFFFF
_DEFAULT_CONTEXT = 8192
"""Many models' own context is too long for its cache to fit in memory."""


class Embedded:
    """`queue` is how many jobs may wait behind the one that runs."""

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
            raise LoadError("running a GGUF file needs llama.cpp: pip install 'chatcodec[llama]'") from None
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
        add_bos = llama_cpp.llama_vocab_get_add_bos(llama_cpp.llama_model_get_vocab(llama.model))
        return cls(llama, Facts(context, add_bos), queue)

    async def facts(self, refresh: bool = False) -> Facts:
        return self._facts

    def prepare(self, job: Job) -> tuple[Job, Any]:
        return job, job.params.grammar_sampler()

    async def generate(self, work: tuple[Job, Any]) -> AsyncGenerator[Output]:
        """The job runs at the model's pace, not the client's, so a slow reader holds nobody up."""
        if not self._places:
            raise ApiError(503, "the engine's queue is full; try again, or raise --queue", code="queue_full")
        self._places -= 1
        outputs: asyncio.Queue[Output | None] = asyncio.Queue()
        abandoned = threading.Event()
        loop = asyncio.get_running_loop()

        def emit(output: Output) -> None:
            loop.call_soon_threadsafe(outputs.put_nowait, output)

        task = asyncio.create_task(self._in_turn(partial(self._run, *work, emit, abandoned)))
        task.add_done_callback(lambda _: outputs.put_nowait(None))
        try:
            while output := await outputs.get():
                yield output
            await task
        finally:
            self._places += 1
            abandoned.set()
            task.cancel()

    async def close(self) -> None:
        await asyncio.to_thread(self._worker.shutdown)
        self._llama.close()

    async def _in_turn(self, run: Callable[[], None]) -> None:
        """Jobs wait at a lock, since the executor's own queue would keep those that were given up."""
        async with self._turn:
            await asyncio.wrap_future(self._worker.submit(run))

    def _run(self, job: Job, sampler: Any, emit: Callable[[Output], None], abandoned: threading.Event) -> None:
        llama, prompt, sampling = self._llama, msgspec.json.decode(job.prompt.json), dict(job.sampling)
        # A long prompt is read a batch at a time, so that it can be given up. `generate` reuses what it has read.
        known = llama.longest_token_prefix(llama.eval_tokens, prompt)
        for end in range(known + llama.n_batch, len(prompt), llama.n_batch):
            if abandoned.is_set():
                return
            next(llama.generate(prompt[:end], temp=0))
        llama.set_seed(sampling.pop("seed", _RANDOM_SEED))
        bias = sampling.pop("logit_bias", None)
        processors = [partial(_steer, bias, sampler)] if bias or sampler else None
        names = {"temperature": "temp", "repetition_penalty": "repeat_penalty"}
        options = {names.get(key, key): value for key, value in sampling.items()}
        for total, token in enumerate(llama.generate(prompt, logits_processor=processors, **options), 1):
            if sampler and sampler.error:
                raise sampler.error
            emit(Output([token], total, total == job.max_tokens))
            if total == job.max_tokens or token in job.end_ids or abandoned.is_set():
                return


def _steer(bias: dict[int, float] | None, sampler: Any, ids: Any, scores: Any) -> Any:
    """The sampler masks in place and keeps its fault, of which llama-cpp-python would only print a traceback."""
    if bias:
        scores[list(bias)] += list(bias.values())
    if sampler:
        with suppress(Exception):
            sampler(ids, scores)
    return scores
