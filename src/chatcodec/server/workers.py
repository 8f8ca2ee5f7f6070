"""Runs slow work away from the event loop, so that no request holds up another.

Threads take turns at the interpreter, so a thread does for Python code. But one native call, such as decoding megabytes
of JSON, keeps the interpreter until it ends. So a large body goes to a worker process. Those start when first needed,
get the `Frontend` once, and then take pickled calls on their standard input.
"""

import asyncio
import faulthandler
import os
import pickle
import subprocess
import sys
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from typing import IO, Any

from chatcodec.engines import ApiError
from chatcodec.protocols import as_api_error
from chatcodec.server.frontend import Asked, Frontend
from chatcodec.template import pipeline_of

REQUEST_THREADS = 4
"""Few, since they share one interpreter, and the tokenizer keeps a cache of up to 70 MB for each thread."""
REPLY_THREADS = 8
PROCESSES = 4
_BRIEF_SECONDS = 0.002
_STUCK_SECONDS = 60
"""A worker process ends itself after this long on one request. The limits on a request should make that impossible."""


class Workers:
    def __init__(self, frontend: Frontend) -> None:
        self._frontend = frontend
        self._request_threads = ThreadPoolExecutor(REQUEST_THREADS, "chatcodec-request")
        self._reply_threads = ThreadPoolExecutor(REPLY_THREADS, "chatcodec-reply")
        self._callers = ThreadPoolExecutor(PROCESSES, "chatcodec-large-request")
        self._idle: list[subprocess.Popen[bytes]] = []
        self._processes: set[subprocess.Popen[bytes]] = set()
        self._may_block = True

    async def in_thread[Result](self, work: Callable[..., Result], *arguments: Any) -> Result:
        """For work on a reply, which never waits behind the reading of requests."""
        return await self._result(self._reply_threads.submit(work, *arguments))

    async def _result[Result](self, future: Future[Result]) -> Result:
        """Most work is over in less time than it takes to wake the event loop, so the loop first waits a moment for it.

        It does that once in each of its turns, however many requests there are.
        """
        if self._may_block:
            self._may_block = False
            asyncio.get_running_loop().call_soon(setattr, self, "_may_block", True)
            with suppress(TimeoutError):
                return future.result(_BRIEF_SECONDS)
        return await asyncio.wrap_future(future)

    async def run[Result, Final](
        self, method: Callable[[Frontend, Asked], Result], asked: Asked, then: Callable[[Result], Final]
    ) -> Final:
        """Call a method of the frontend, and give its result to `then`, which runs in a thread of this process."""
        if asked.is_large:
            return await asyncio.wrap_future(self._callers.submit(lambda: then(self._in_process(method, asked))))
        return await self._result(self._request_threads.submit(lambda: then(method(self._frontend, asked))))

    def close(self) -> None:
        for pool in (self._request_threads, self._reply_threads, self._callers):
            pool.shutdown(wait=False, cancel_futures=True)
        for process in list(self._processes):
            self._end(process)

    def _in_process[Result](
        self, method: Callable[[Frontend, Asked], Result], asked: Asked, reuses: bool = True
    ) -> Result:
        process = self._take_idle() if reuses else None
        is_new = process is None
        if process is None:
            command = [sys.executable, "-P", "-c", f"from {__name__} import work; work()"]
            environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}
            pipe = subprocess.PIPE
            process = subprocess.Popen(command, stdin=pipe, stdout=pipe, env=environment, start_new_session=True)
            self._processes.add(process)
        assert process.stdin and process.stdout
        try:
            if is_new:
                pickle.dump((self._frontend, self._frontend.template.tokenizer), process.stdin)
            pickle.dump((method, asked), process.stdin)
            process.stdin.flush()
            result: Result | ApiError = _Unpickler(process.stdout, self._frontend).load()
        except BaseException as error:
            self._end(process)
            if not isinstance(error, (OSError, EOFError, pickle.UnpicklingError)):
                raise
            if not is_new:  # It may have been killed while idle, which does not show until its last thread has ended.
                return self._in_process(method, asked, reuses=False)
            raise ApiError(502, "the process that was reading this large request ended; its log says why") from None
        self._idle.append(process)
        if isinstance(result, ApiError):
            raise result
        return result

    def _take_idle(self) -> subprocess.Popen[bytes] | None:
        """The one last used, whose caches are likeliest to hold the conversation."""
        with suppress(IndexError):
            while (process := self._idle.pop()).poll() is not None:
                self._end(process)
            return process
        return None

    def _end(self, process: subprocess.Popen[bytes]) -> None:
        self._processes.discard(process)
        process.kill()
        with suppress(OSError), process:  # This closes its pipes, and waits.
            pass


def work() -> None:
    """A worker process's life. It ends when the server closes its input, or dies."""
    calls, results = sys.stdin.buffer, os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # Whatever a library prints must not get among the results.
    frontend, tokenizer = pickle.load(calls)
    pipeline_of(frontend.template).tokenizer = tokenizer  # So that it loads no file, and asks no hub.
    with suppress(EOFError, BrokenPipeError):
        while True:
            _answer(frontend, results, *pickle.load(calls))


def _answer(frontend: Frontend, results: IO[bytes], method: Callable[[Frontend, Asked], Any], asked: Asked) -> None:
    faulthandler.dump_traceback_later(_STUCK_SECONDS, exit=True)
    try:
        result = method(frontend, asked)
    except Exception as error:
        result = as_api_error(error)
    faulthandler.cancel_dump_traceback_later()
    _Pickler(results, frontend).dump(result)
    results.flush()


def _shared(frontend: Frontend) -> list[Any]:
    """What both processes have, which a result names by its place here and does not carry."""
    return [frontend.template, pipeline_of(frontend.template), frontend.template.tokenizer]


class _Pickler(pickle.Pickler):
    def __init__(self, file: IO[bytes], frontend: Frontend) -> None:
        super().__init__(file)
        self._places = {id(each): place for place, each in enumerate(_shared(frontend))}

    def persistent_id(self, obj: Any) -> int | None:
        return self._places.get(id(obj))


class _Unpickler(pickle.Unpickler):
    def __init__(self, file: IO[bytes], frontend: Frontend) -> None:
        super().__init__(file)
        self._shared = _shared(frontend)

    def persistent_load(self, pid: int) -> Any:
        return self._shared[pid]
