"""The HTTP responses. A generation ends as soon as its client has left.

A stream's status goes out with its first bytes. A fault before them is an HTTP error, and one after them an event.
"""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any

import msgspec
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from chatcodec.engines import ApiError
from chatcodec.protocols import Writer
from chatcodec.server.generation import Generations, Shared
from chatcodec.server.monitor import CLIENT_LEFT, Visit

_STREAM_HEADERS = [
    (b"content-type", b"text/event-stream; charset=utf-8"),
    (b"cache-control", b"no-cache"),
    (b"x-accel-buffering", b"no"),
]
_ERROR_HEADERS = {401: {"www-authenticate": "Bearer"}, 503: {"retry-after": "1"}}


def json_response(value: Any, status: int = 200) -> Response:
    """`value` may be bytes, which are JSON already."""
    data = value if type(value) is bytes else msgspec.json.encode(value)
    return Response(data, status, _ERROR_HEADERS.get(status), "application/json")


def error_response(error: ApiError, writer: type[Writer]) -> Response:
    return json_response(writer.error_body(error), error.status)


class GenerationResponse(Response):
    """A stream that is silent for `keep_alive` seconds, as in a queue, gets an empty event."""

    def __init__(
        self, begin: Callable[[], Awaitable[Generations]], protocol: type[Writer], visit: Visit, shared: Shared
    ) -> None:
        super().__init__()
        self.raw_headers.clear()  # What a caller adds here goes out with ours.
        self._begin = begin
        self._protocol = protocol
        self._visit = visit
        self._monitor = shared.monitor
        self._keep_alive = shared.keep_alive
        self._stream: Writer | None = None
        self._has_begun = False
        self._is_silent = True

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        self._send = send
        try:
            try:
                data, error = await self._watch(receive), None
            except asyncio.CancelledError:  # The server has waited long enough to shut down.
                data, error = b"", self._visit.fail(ApiError(503, "the server is shutting down"))
            except Exception as fault:
                data, error = b"", self._visit.fail(fault)
            if data is None:
                self._visit.status = CLIENT_LEFT
            elif self._stream and (self._has_begun or not error):
                await self._write(self._stream.encode(self._stream.fail(error)) if error else data, more=False)
            else:
                whole = error_response(error, self._protocol) if error else json_response(data)
                whole.raw_headers += self.raw_headers
                await whole(scope, receive, send)
        finally:
            self._monitor.record(self._visit)
        if self.background:
            await self.background()

    async def _watch(self, receive: Receive) -> bytes | None:
        """The answer's last bytes, or None if the client has left."""
        answer = asyncio.create_task(self._answer())
        leaving = asyncio.ensure_future(receive())  # The body has been read, so only a disconnection can come.
        tasks = (answer, leaving)
        try:
            while not (answer.done() or leaving.done()):
                self._is_silent = True
                done, _ = await asyncio.wait(tasks, timeout=self._keep_alive, return_when=asyncio.FIRST_COMPLETED)
                if self._stream and self._is_silent and not done:
                    pings = self._stream.encode(self._stream.ping()) if self._has_begun else b""
                    await self._write(pings + b": keep-alive\n\n")
        finally:
            answer.cancel()
            leaving.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)
        return None if answer.cancelled() else answer.result()

    async def _answer(self) -> bytes:
        generation = await self._begin()
        writer, visit = generation.writer, self._visit
        visit.ignored, visit.replies = writer.request.ignored, writer.replies
        self._stream = writer if writer.request.stream else None
        return await generation.run(self._write, visit)

    async def _write(self, data: bytes, more: bool = True) -> None:
        self._is_silent = False
        if not self._has_begun:
            assert self._stream
            self._has_begun = True
            data = self._stream.encode(self._stream.begin()) + data
            await self._send(
                {"type": "http.response.start", "status": 200, "headers": _STREAM_HEADERS + self.raw_headers}
            )
        await self._send({"type": "http.response.body", "body": data, "more_body": more})
