"""Runs one function over a stream of tasks in several processes, and gives the results in order.

Each worker has a pipe of its own, and alone holds its far end. So a worker that dies at any point, even halfway
through a result, closes the pipe, and its reader gets an error. The standard pools share one queue among all the
workers, and wait for ever for the rest of such a result.
"""

import gc
import multiprocessing
import signal
import sys
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial
from multiprocessing.connection import Connection
from queue import SimpleQueue
from typing import Any

from chatcodec.base.errors import ChatError, LoadError


@contextmanager
def mapping[Task, Result](
    function: Callable[[Task], Result], workers: int
) -> Iterator[Callable[[Iterable[Task]], Iterator[Result]]]:
    """Gives a `map` of the function that reads only a little ahead. Enter it before any thread starts, as it forks."""
    if workers == 1:
        yield partial(map, function)
        return
    context: Any = multiprocessing.get_context("fork" if sys.platform == "linux" else None)
    processes: dict[Connection, Any] = {}
    idle: SimpleQueue[Connection] = SimpleQueue()

    def run(task: Task) -> Result:
        pipe = idle.get()
        try:
            pipe.send(task)
            result: Result | ChatError = pipe.recv()
        except EOFError, OSError:
            raise _death(processes[pipe]) from None
        finally:
            idle.put(pipe)
        if isinstance(result, ChatError):
            raise result
        return result

    with ThreadPoolExecutor(workers) as threads:
        try:
            for _ in range(workers):
                ours, theirs = context.Pipe()
                with theirs:
                    process = context.Process(target=_serve, args=(function, theirs, [ours, *processes]), daemon=True)
                    process.start()
                processes[ours] = process
                idle.put(ours)
            yield partial(threads.map, run, buffersize=2 * workers)
        finally:
            for process in processes.values():
                process.kill()
            threads.shutdown(cancel_futures=True)
            for pipe, process in processes.items():
                process.join()
                pipe.close()


def _death(process: Any) -> LoadError:
    process.join(5)
    if process.exitcode == 1:  # An exception, whose traceback it has printed.
        return LoadError("a worker failed with the error above; nothing was written")
    return LoadError("a worker was killed, perhaps for want of memory; nothing was written. Try fewer --workers")


def _serve(function: Callable[[Any], Any], pipe: Connection, inherited: list[Connection]) -> None:
    """Answer tasks until the parent's end closes, as it does if the parent is killed."""
    for each in inherited:
        each.close()
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent cleans up, and stops the workers.
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    gc.freeze()  # A collection would write to, and so copy, every page that is shared with the parent.
    gc.set_threshold(100_000)
    with suppress(EOFError, ConnectionError):
        while True:
            try:
                result = function(pipe.recv())
            except ChatError as error:
                result = error
            pipe.send(result)
