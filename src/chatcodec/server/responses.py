"""Sends a completion, and ends it as soon as its client has left.

A stream's status goes out with its first bytes. A fault before them is an HTTP error, and one after them an event.
"""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import aclosing
from typing import Any

import msgspec
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from chatcodec.engines import ApiError
from chatcodec.protocols.errors import as_api_error
from chatcodec.server.completion import Completion

_STREAM_HEADERS = [
    (b"content-type", b"text/event-stream; charset=utf-8"),
    (b"cache-control", b"no-cache"),
    (b"x-accel-buffering", b"no"),
]
_ERROR_HEADERS = {401: {"www-authenticate": "Bearer"}, 503: {"retry-after": "1"}}


def json_response(value: Any, status: int = 200) -> Response:
    return Response(msgspec.json.encode(value), status, _ERROR_HEADERS.get(status), "application/json")


def error_response(error: ApiError) -> Response:
    return json_response(error.body(), error.status)


class CompletionResponse(Response):
    """`keep_alive` is the seconds between a stream's comments, which go on through a queue, a prompt or a long call."""

    def __init__(self, begin: Callable[[], Awaitable[Completion]], keep_alive: float) -> None:
        self._begin = begin
        self._keep_alive = keep_alive
        self._is_stream = False
        self._has_begun = False

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        self._send = send
        try:
            answer = await self._watch(receive)
        except asyncio.CancelledError:  # The server has waited long enough to shut down.
            fault: BaseException | None = ApiError(503, "the server is shutting down")
        else:
            if answer.cancelled():
                return
            fault = answer.exception()
        if fault and self._has_begun:
            await self._write(_event(as_api_error(fault).body()), more=False)
        elif whole := error_response(as_api_error(fault)) if fault else answer.result():
            await whole(scope, receive, send)
        else:
            await self._write(b"data: [DONE]\n\n", more=False)

    async def _watch(self, receive: Receive) -> asyncio.Task[Response | None]:
        """The answer, once it is over. It is cancelled if the client leaves."""
        answer = asyncio.create_task(self._answer())
        leaving = asyncio.ensure_future(receive())  # The body has been read, so only a disconnection can come.
        tasks = (answer, leaving)
        try:
            while not (answer.done() or leaving.done()):
                done, _ = await asyncio.wait(tasks, timeout=self._keep_alive, return_when=asyncio.FIRST_COMPLETED)
                if self._is_stream and not done:
                    await self._write(b": keep-alive\n\n")
        finally:
            answer.cancel()
            leaving.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)
        return answer

    async def _answer(self) -> Response | None:
        completion = await self._begin()
        if not completion.delivery.stream:
            return json_response(await completion.whole())
        self._is_stream = True
        async with aclosing(completion.chunks()) as batches:
            async for chunks in batches:
                await self._write(b"".join(map(_event, chunks)))
        return None

    async def _write(self, data: bytes, more: bool = True) -> None:
        if not self._has_begun:
            self._has_begun = True
            await self._send({"type": "http.response.start", "status": 200, "headers": _STREAM_HEADERS})
        await self._send({"type": "http.response.body", "body": data, "more_body": more})


def _event(value: Any) -> bytes:
    data = msgspec.json.encode(value)
    if not data.isascii():
        # Clients that split lines as Python's `splitlines` does would cut an event at these.
        for character in "\x85\u2028\u2029":
            data = data.replace(character.encode(), b"\\u%04x" % ord(character))
    return b"data: %b\n\n" % data
