"""What operators see: a log line for each request, and Prometheus metrics.

Neither holds a message's text, a key or an id. Every label comes from a fixed set. The only text from a request is the
names of the fields that were ignored, which are written as JSON in ASCII.
"""

import json
import logging
import os
import time
from collections.abc import Sequence

from msgspec import Struct, field
from prometheus_client import CollectorRegistry, Counter, Histogram, generate_latest
from prometheus_client.multiprocess import MultiProcessCollector

from chatcodec.engines import ApiError
from chatcodec.protocols import Reply, as_api_error

log = logging.getLogger("chatcodec.server")

CLIENT_LEFT = 499
"""The status that nginx logs for it."""
_SECONDS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 25, 60, 120, 300, 600)


class Visit(Struct):
    """What is known about one request so far."""

    method: str
    route: str
    start: float = field(default_factory=time.monotonic)
    status: int = 200
    """Of a stream that ends in an error event, that error's."""
    code: str | None = None
    ignored: Sequence[str] = ()
    replies: Sequence[Reply] = ()
    first_token: float | None = None

    def fail(self, fault: BaseException) -> ApiError:
        error = as_api_error(fault)
        self.status, self.code = error.status, error.code
        return error


class Monitor:
    def __init__(self) -> None:
        self._registry = registry = CollectorRegistry()

        def counter(name: str, about: str, *labels: str) -> Counter:
            return Counter(f"chatcodec_{name}", about, labels, registry=registry)

        def histogram(name: str, about: str) -> Histogram:
            return Histogram(f"chatcodec_{name}_seconds", about, buckets=_SECONDS, registry=registry)

        self._requests = counter("requests", "Requests that have ended.", "route", "status")
        self._tokens = counter("tokens", "Prompt tokens, the cached among them, completion and reasoning ones.", "kind")
        self._calls = counter("tool_calls", "Whole and valid calls.")
        self._repairs = counter("repairs", "Slips in calls that the parser repaired.")
        self._invalid = counter("invalid_calls", "Calls that were cut or broken, or failed validation.")
        self._first_token = histogram("time_to_first_token", "From a request to the engine's first output.")
        self._duration = histogram("generation", "From a request to the end of its generation.")

    def metrics(self) -> bytes:
        if "PROMETHEUS_MULTIPROC_DIR" not in os.environ:
            return generate_latest(self._registry)
        # Each process then keeps its numbers in a file there, and any of them can give the sums.
        return generate_latest(MultiProcessCollector(None))  # type: ignore[no-untyped-call]

    def record(self, visit: Visit) -> None:
        seconds = time.monotonic() - visit.start
        self._requests.labels(visit.route, visit.status).inc()
        line = f"{visit.method} {visit.route} status={visit.status} ms={seconds * 1000:.0f}"
        if visit.code:
            line += f" code={visit.code}"
        if visit.first_token is not None:
            self._first_token.observe(visit.first_token - visit.start)
            self._duration.observe(seconds)
            line += f" first_token_ms={(visit.first_token - visit.start) * 1000:.0f} {self._count(visit.replies)}"
            if visit.status == 200:
                line += f" finish={','.join(dict.fromkeys(reply.finish_reason for reply in visit.replies))}"
        if visit.ignored:
            line += f" ignored={json.dumps(visit.ignored, separators=(',', ':'))}"
        log.info("%s", line)

    def _count(self, replies: Sequence[Reply]) -> str:
        """Add to the counters, and give the same numbers for the log."""
        tokens = {
            "prompt": replies[0].prompt_tokens,
            "cached": replies[0].cached_tokens,
            "completion": sum(reply.tokens for reply in replies),
            "reasoning": sum(reply.reasoning_tokens for reply in replies),
        }
        for kind, count in tokens.items():
            self._tokens.labels(kind).inc(count)
        words = [f"{kind}_tokens={count}" for kind, count in tokens.items()]
        for name, counter, count in (
            ("calls", self._calls, sum(reply.calls for reply in replies)),
            ("repairs", self._repairs, sum(reply.repairs for reply in replies)),
            ("invalid_calls", self._invalid, sum(len(reply.failed) for reply in replies)),
        ):
            if count:
                counter.inc(count)
                words.append(f"{name}={count}")
        return " ".join(words)
