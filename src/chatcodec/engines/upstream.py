"""An engine behind a URL, which does its own batching. Closing the connection is what stops a generation there.

Only that URL is ever reached: no proxy from the environment is used, and no redirect is followed. Errors name neither
the URL nor a credential.
"""

import asyncio
import re
from base64 import b64encode
from collections.abc import AsyncGenerator, AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from typing import Any
from urllib.parse import unquote, urlsplit

import aiohttp
import msgspec

from chatcodec.base.errors import LoadError, RequestError
from chatcodec.base.records import Json
from chatcodec.engines.apis import APIS
from chatcodec.engines.engine import Engine
from chatcodec.engines.errors import ApiError, no_images, refusal
from chatcodec.engines.http_api import HttpApi, UpstreamFault
from chatcodec.engines.job import Facts, Job, Output
from chatcodec.tokens import Tokenizer

_CONNECT_SECONDS = 10
_IDLE_SECONDS = 2
"""Engines drop an idle connection after five seconds, and a request must not meet one that is closing."""
_CLOSING_SECONDS = 0.1
"""How long to wait for the end of a finished stream, which lets its connection be used again."""
_ERROR_BYTES = 64 << 10
_BAD_REQUEST = (400, 413, 422)


class Upstream(Engine):
    """`kind` is "llama.cpp", "vllm" or "sglang". `timeout` is the longest silence, in seconds, before a 504."""

    def __init__(
        self,
        url: str,
        kind: str,
        tokenizer: Tokenizer,
        *,
        key: str | None = None,
        model: str | None = None,
        context: int | None = None,
        timeout: float = 600,
    ) -> None:
        if kind not in APIS:
            raise LoadError(f"--upstream needs --engine, with one of {', '.join(APIS)}")
        self._root, self._headers, self._secrets = _address(url, key)
        self._api = APIS[kind]
        self.sampling = self._api.sampling
        self._tokenizer = tokenizer
        self._given = (context, model)
        self._timeout = timeout
        self._facts: Facts | None = None
        self._session: aiohttp.ClientSession | None = None

    async def facts(self, refresh: bool = False) -> Facts:
        if refresh or not self._facts:
            with self._translated():
                async with asyncio.timeout(_CONNECT_SECONDS):
                    self._facts = await self._api.discover(self._ask, self._tokenizer, *self._given)
        return self._facts

    def generate(self, job: Job) -> AsyncGenerator[Output]:
        api = self._api(job, self._tokenizer)
        path, body = api.request()
        return self._stream(api, path, msgspec.json.encode(body))

    async def close(self) -> None:
        if self._session:
            await self._session.close()

    async def _stream(self, api: HttpApi, path: str, body: bytes) -> AsyncGenerator[Output]:
        """The loop in here runs for every token of every stream, so it has no timer or generator of its own."""
        ends = api.job.end_ids | self._tokenizer.end_ids
        held: Output | None = None
        with self._translated(api.job):
            if api.job.images:
                await api.check_images(self._ask)
            async with self._open(path, body) as response:
                content = response.content
                with _Watchdog(content, self._timeout) as watchdog:
                    while not api.is_finished and (piece := await content.readany()):
                        watchdog.has_heard = True
                        if (output := api.feed(piece)) is None:
                            continue
                        if held:
                            held.absorb(output)
                            output, held = held, None
                        # A reader stops at an end token, so that token waits for the counts in the next event.
                        if api.has_ended or (output.chunk and output.chunk[-1] in ends):
                            held = output
                        else:
                            watchdog.is_waiting = False
                            yield output
                            watchdog.is_waiting = True
                if not (api.has_ended and held):
                    raise UpstreamFault("its stream ended before the generation did")
                if api.reuses_connections and not content.is_eof():
                    with suppress(TimeoutError, aiohttp.ClientError):
                        await asyncio.wait_for(content.wait_eof(), _CLOSING_SECONDS)
        yield held

    async def _ask(self, path: str, body: Json | None) -> Any:
        encoded = None if body is None else msgspec.json.encode(body)
        async with asyncio.timeout(self._timeout), self._open(path, encoded) as response:
            return msgspec.json.decode(await response.read())

    @asynccontextmanager
    async def _open(self, path: str, body: bytes | None) -> AsyncIterator[aiohttp.ClientResponse]:
        session = self._session = self._session or self._connect()
        method = "GET" if body is None else "POST"
        async with asyncio.timeout(self._timeout):
            response = await session.request(method, self._root + path, data=body, allow_redirects=False)
        async with response:
            if response.status == 401:
                raise UpstreamFault("it refuses the server's credentials; see --upstream-key")
            if response.status != 200:
                error = await asyncio.wait_for(response.content.read(_ERROR_BYTES), _CONNECT_SECONDS)
                text = error.decode(errors="replace")
                with suppress(msgspec.DecodeError, RecursionError):
                    text = str(UpstreamFault(msgspec.json.decode(text)))
                raise UpstreamFault(f"status {response.status}: {text}", response.status)
            yield response

    def _connect(self) -> aiohttp.ClientSession:
        """A session belongs to the event loop that is running. Its pool has no limit, since the engine has its own."""
        reuse: Json = {"keepalive_timeout": _IDLE_SECONDS} if self._api.reuses_connections else {"force_close": True}
        return aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, **reuse),
            timeout=aiohttp.ClientTimeout(sock_connect=_CONNECT_SECONDS),
            headers=self._headers,
            cookie_jar=aiohttp.DummyCookieJar(),
            trust_env=False,
        )

    @contextmanager
    def _translated(self, job: Job | None = None) -> Iterator[None]:
        """After any fault the facts are asked for again, since the engine may have come back with other settings."""
        try:
            yield
        except (UpstreamFault, RequestError, aiohttp.ClientError, OSError, LookupError, TypeError, ValueError) as fault:
            self._facts = None
            raise self._error(fault, job) from None

    def _error(self, fault: Exception, job: Job | None) -> ApiError:
        if isinstance(fault, TimeoutError):
            return ApiError(504, "the upstream did not answer in time", code="upstream_timeout")
        if isinstance(fault, UpstreamFault):
            reason = self._secrets.sub("***", str(fault))[:500]
            if job and job.images and fault.status == 403:  # vLLM has its route for images switched off.
                return no_images(reason)
            if job and fault.status in _BAD_REQUEST:
                return refusal(job.facts.context, reason)
        elif isinstance(fault, aiohttp.ClientConnectorError):
            reason = "it cannot be reached"
        elif isinstance(fault, (aiohttp.ClientError, OSError)):
            reason = "the connection to it broke"
        else:
            reason = "its answer is not in the form expected; check --engine"
        return ApiError(502, f"the upstream failed: {reason}", code="upstream_error")


class _Watchdog:
    """Fails a stream's read after a silence. aiohttp's own read timeout would set a new timer for every token."""

    _LOOKS = 10
    """How often it looks in each timeout, so it is late by at most a tenth."""

    def __init__(self, content: aiohttp.StreamReader, seconds: float) -> None:
        self.has_heard = self.is_waiting = True
        self._content = content
        self._interval = seconds / self._LOOKS
        self._silences = 0

    def __enter__(self) -> _Watchdog:
        self._look()
        return self

    def __exit__(self, *_: object) -> None:
        self._timer.cancel()

    def _look(self) -> None:
        self._silences = self._silences + 1 if self.is_waiting and not self.has_heard else 0
        self.has_heard = False
        self._timer: asyncio.TimerHandle = asyncio.get_running_loop().call_later(self._interval, self._look)
        if self._silences == self._LOOKS:
            self._content.set_exception(TimeoutError())


def _address(url: str, key: str | None) -> tuple[str, dict[str, str], re.Pattern[str]]:
    """The engine's root with no credentials in it, the headers to send, and what no error may show."""
    try:
        parts = urlsplit(url.strip())
        if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0 or parts.query:
            raise ValueError
    except ValueError:
        raise LoadError("--upstream must be an http or https URL with no query, as http://127.0.0.1:8080") from None
    login, _, place = parts.netloc.rpartition("@")
    if login and key:
        raise LoadError("give the upstream's credentials either in its URL or as --upstream-key")
    headers = {"content-type": "application/json"}
    token = key or b64encode(unquote(login if ":" in login else f"{login}:").encode()).decode()
    if key or login:
        headers["authorization"] = f"{'Bearer' if key else 'Basic'} {token}"
    hidden = [place, *([token] if key or login else ()), *login.split(":"), *unquote(login).split(":")]
    secrets = re.compile("|".join(map(re.escape, sorted(filter(None, hidden), key=len, reverse=True))))
    return f"{parts.scheme}://{place}{parts.path.rstrip('/').removesuffix('/v1')}", headers, secrets
