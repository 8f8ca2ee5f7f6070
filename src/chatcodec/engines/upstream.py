"""An engine behind a URL, which does its own batching. Closing the connection is what stops a generation there.

Only that URL is ever reached: no proxy from the environment is used, and no redirect is followed. Errors name neither
the URL nor a credential.
"""

import asyncio
import re
from base64 import b64encode
from collections.abc import AsyncGenerator, AsyncIterator, Iterator
from contextlib import aclosing, asynccontextmanager, contextmanager, suppress
from typing import Any
from urllib.parse import unquote, urlsplit

import aiohttp
import msgspec

from chatcodec.base.errors import LoadError
from chatcodec.base.records import Json
from chatcodec.engines import llama_server, sglang, vllm
from chatcodec.engines.engine import Facts, Job, Output
from chatcodec.engines.errors import ApiError, past_context
from chatcodec.engines.http_api import HttpApi, UpstreamFault, message_of
from chatcodec.tokens import Tokenizer

APIS: dict[str, type[HttpApi]] = {"llama.cpp": llama_server.LlamaServer, "vllm": vllm.Vllm, "sglang": sglang.Sglang}
_CONNECT_SECONDS = 10
_IDLE_SECONDS = 2
"""Engines drop an idle connection after five seconds, and a request must not meet one that is closing."""
_CLOSING_SECONDS = 0.1
"""How long to wait for the end of a finished stream, which lets its connection be used again."""
_EVENT_BYTES = 64 << 20
_ERROR_BYTES = 64 << 10
_PAST_CONTEXT = re.compile(r"context (size|length)|maximum (model|allowed) length", re.IGNORECASE)


class Upstream:
    """`kind` is a key of `APIS`. `timeout` is the longest silence, in seconds, before a request is given up."""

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

    def prepare(self, job: Job) -> bytes:
        return msgspec.json.encode(self._api(self._tokenizer).body(job))

    async def generate(self, work: bytes) -> AsyncGenerator[Output]:
        api = self._api(self._tokenizer)
        with self._translated():
            async with self._open(api.path, work) as response, aclosing(_events(response)) as events:
                async for data in events:
                    output = api.read(data)
                    if api.is_finished:
                        break
                    yield output
                else:
                    raise UpstreamFault("its stream ended before the generation did")
                if api.reuses_connections and not response.content.is_eof():
                    with suppress(TimeoutError, aiohttp.ClientError):
                        await asyncio.wait_for(response.content.wait_eof(), _CLOSING_SECONDS)
        yield output

    async def close(self) -> None:
        if self._session:
            await self._session.close()

    async def _ask(self, path: str, body: Json | None) -> Any:
        async with self._open(path, None if body is None else msgspec.json.encode(body)) as response:
            return msgspec.json.decode(await response.read())

    @asynccontextmanager
    async def _open(self, path: str, body: bytes | None) -> AsyncIterator[aiohttp.ClientResponse]:
        session = self._session = self._session or self._connect()
        method = "GET" if body is None else "POST"
        async with session.request(method, self._root + path, data=body, allow_redirects=False) as response:
            if response.status in (401, 403):
                raise UpstreamFault("it refuses the server's credentials; see --upstream-key")
            if response.status != 200:
                text = (await response.content.read(_ERROR_BYTES)).decode(errors="replace")
                with suppress(msgspec.DecodeError, RecursionError):
                    text = message_of(msgspec.json.decode(text))
                raise UpstreamFault(f"status {response.status}: {text}")
            yield response

    def _connect(self) -> aiohttp.ClientSession:
        """A session belongs to the event loop that is running. Its pool has no limit, since the engine has its own."""
        reuse: Json = {"keepalive_timeout": _IDLE_SECONDS} if self._api.reuses_connections else {"force_close": True}
        return aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, **reuse),
            timeout=aiohttp.ClientTimeout(sock_connect=_CONNECT_SECONDS, sock_read=self._timeout),
            headers=self._headers,
            cookie_jar=aiohttp.DummyCookieJar(),
            trust_env=False,
        )

    @contextmanager
    def _translated(self) -> Iterator[None]:
        """After any fault the facts are asked for again, since the engine may have come back with other settings."""
        try:
            yield
        except (UpstreamFault, aiohttp.ClientError, OSError, LookupError, TypeError, ValueError) as fault:
            self._facts = None
            raise self._error(fault) from None

    def _error(self, fault: Exception) -> ApiError:
        if isinstance(fault, TimeoutError):
            return ApiError(504, "the upstream did not answer in time", code="upstream_timeout")
        if isinstance(fault, UpstreamFault):
            reason = self._secrets.sub("***", str(fault))[:500]
            if _PAST_CONTEXT.search(reason):
                return past_context(f"the prompt is past the upstream's context: {reason}")
        elif isinstance(fault, aiohttp.ClientConnectorError):
            reason = "it cannot be reached"
        elif isinstance(fault, (aiohttp.ClientError, OSError)):
            reason = "the connection to it broke"
        else:
            reason = "its answer is not in the form expected; check --engine"
        return ApiError(502, f"the upstream failed: {reason}", code="upstream_error")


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


async def _events(response: aiohttp.ClientResponse) -> AsyncGenerator[bytes]:
    """The data of each server-sent event. An engine's event is one line, which can hold a whole prompt's ids."""
    partial = bytearray()
    async for piece in response.content.iter_any():
        start = 0
        while (end := piece.find(b"\n", start)) >= 0:  # `split` would look at one byte at a time.
            line, start = b"".join((partial, piece[start:end])), end + 1
            partial.clear()
            if line.startswith(b"data:") and (data := line[5:].strip()) != b"[DONE]":
                yield data
        partial += piece[start:]
        if len(partial) > _EVENT_BYTES:
            raise UpstreamFault("an event in its stream has no end")
