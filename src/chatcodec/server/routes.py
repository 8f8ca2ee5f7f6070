"""What each route does. Every one goes through `Service.route`, which guards it, words its errors and logs it."""

import time
from collections.abc import Awaitable, Callable
from datetime import UTC, datetime
from functools import partial
from itertools import batched
from types import ModuleType
from typing import Any

from msgspec.structs import replace
from prometheus_client import CONTENT_TYPE_LATEST
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route

from chatcodec.base.errors import LoadError, RequestError
from chatcodec.base.records import Json
from chatcodec.engines import ApiError, Engine, Facts, Sampling
from chatcodec.protocols import chat, messages, responses
from chatcodec.server.access import check_caller, check_json
from chatcodec.server.frontend import Asked, Frontend, Wanted
from chatcodec.server.generation import Generations, Shared
from chatcodec.server.monitor import Monitor, Visit
from chatcodec.server.responses import GenerationResponse, error_response, json_response
from chatcodec.server.store import MemoryStore, Store
from chatcodec.server.workers import Workers
from chatcodec.template import ChatTemplate

type _Handler = Callable[[Request, Visit], Awaitable[Response]]

_DEFAULTS = ("chat_template_kwargs", "enable_thinking", "reasoning_effort", "thinking_budget")
_KEYS_AT_ONCE = 16


class Service:
    """One model's routes, and what they share. `create_app` describes the settings."""

    def __init__(
        self,
        template: ChatTemplate,
        engine: Engine | None,
        model: str,
        *,
        api_key: str | None = None,
        max_body: int = 16 << 20,
        keep_alive: float = 5.0,
        stream_interval: float = 0.03,
        context: int | None = None,
        defaults: Json | None = None,
        store: Store | None = None,
        guard: bool = True,
    ) -> None:
        if (engine is None) == (context is None):
            raise LoadError("give either an engine, which knows its context length, or `context`")
        self._frontend = Frontend(template, engine.sampling if engine else Sampling, defaults or {})
        _check_defaults(self._frontend)
        template.tokenizer.token_bytes(0)  # This loads the vocabulary, which would hold up the first requests.
        self._engine = engine
        self._own_facts = Facts(context or 0)
        self._model = model
        self._api_key = api_key
        self._guard = guard
        self._max_body = max_body
        self._store = store or MemoryStore()
        self._workers = Workers(self._frontend)
        self._created = int(time.time())
        self.monitor = Monitor()
        self._shared = Shared(self._workers, self._store, self.monitor, keep_alive, stream_interval)

    def v1_routes(self) -> list[Route]:
        return [
            self._post("/v1/chat/completions", chat),
            self._post("/v1/chat/completions/render", chat, Frontend.render),
            self._post("/v1/responses", responses),
            self._post("/v1/responses/input_tokens", responses, Frontend.count_tokens),
            self._post("/v1/messages", messages),
            self._post("/v1/messages/count_tokens", messages, Frontend.count_tokens),
            self.route("/v1/responses/{id}", self._stored_response, ["GET", "DELETE"]),
            self.route("/v1/models", self._models, ["GET"]),
            self.route("/v1/models/{name:path}", self._models, ["GET"]),
        ]

    def other_routes(self) -> list[Route]:
        return [
            self._post("/tokenize", chat, Frontend.tokenize),
            self._post("/detokenize", chat, Frontend.detokenize),
            self.route("/metrics", self._metrics, ["GET"]),
            Route("/health", self._health),
        ]

    def route(self, path: str, handler: _Handler, methods: list[str], protocol: ModuleType | None = None) -> Route:
        async def endpoint(request: Request) -> Response:
            visit = Visit(request.method, path)
            try:
                if self._guard:
                    check_caller(request.headers, self._api_key)
                response = await handler(request, visit)
            except Exception as fault:
                response = error_response(visit.fail(fault), (protocol or protocol_of(request)).Writer)
            if not isinstance(response, GenerationResponse):  # That one has not run yet.
                self.monitor.record(visit)
            return response

        return Route(path, endpoint, methods=methods, name=path)

    async def close(self) -> None:
        self._workers.close()
        await self._store.close()
        if self._engine:
            await self._engine.close()

    def _post(self, path: str, protocol: ModuleType, method: Callable[[Frontend, Asked], Any] | None = None) -> Route:
        """A route that the frontend answers with `method`, or else one that generates."""

        async def handler(request: Request, visit: Visit) -> Response:
            check_json(request.headers)
            body = await _read_body(request, self._max_body)
            if method:
                answer = await self._run(method, body, protocol, lambda answer: answer)
                visit.ignored = answer.ignored
                return json_response(answer.json)
            if not (engine := self._engine):
                raise ApiError(404, "this server has no engine, so it only renders and tokenizes; see --upstream")

            start = partial(Generations, engine=engine, writer=protocol.Writer, model=self._model, shared=self._shared)
            begin = partial(self._run, Frontend.prepare, body, protocol, start)
            return GenerationResponse(begin, protocol.Writer, visit, self._shared)

        return self.route(path, handler, ["POST"], protocol)

    async def _run[Result](
        self, method: Callable[[Frontend, Asked], Any], body: bytes, protocol: ModuleType, then: Callable[[Any], Result]
    ) -> Result:
        """Run a method of the frontend, and again if it first wants stored records."""
        asked = Asked(body, protocol.read, await self._facts())
        while True:
            result = await self._workers.run(method, asked, lambda got: got if isinstance(got, Wanted) else then(got))
            if not isinstance(result, Wanted):
                return result
            asked = replace(asked, stored=await self._fetch(result.keys, self._max_body - len(body)))

    async def _fetch(self, keys: list[str], room: int) -> dict[str, bytes]:
        """It stops at the first that is missing, which the frontend then reports."""
        found: dict[str, bytes] = {}
        for batch in batched(keys, _KEYS_AT_ONCE, strict=False):
            found |= (records := await self._store.get(batch))
            if (room := room - sum(map(len, records.values()))) < 0:
                raise _too_large("the request with its stored history", self._max_body)
            if len(records) < len(batch):
                break
        return found

    async def _facts(self) -> Facts | ApiError:
        try:
            return await self._engine.facts() if self._engine else self._own_facts
        except ApiError as error:
            return error

    async def _stored_response(self, request: Request, visit: Visit) -> Response:
        id = request.path_params["id"]
        keys = responses.record_keys(id)
        if request.query_params.get("stream") == "true":
            raise RequestError("a stored response is only given whole", "stream")
        if keys and request.method == "DELETE":
            if await self._store.delete(keys):
                return json_response({"id": id, "object": "response", "deleted": True})
        elif keys and (found := await self._store.get([id])):
            return json_response(found[id])
        raise responses.not_stored(id)

    async def _models(self, request: Request, visit: Visit) -> Response:
        """The card has OpenAI's fields, vLLM's `max_model_len`, and Anthropic's fields."""
        if (name := request.path_params.get("name")) and name != self._model:
            raise ApiError(404, f"this server's one model is {self._model!r}", param="model", code="model_not_found")
        facts = await self._facts()
        context = facts.context if isinstance(facts, Facts) else None
        card = {"id": self._model, "object": "model", "created": self._created, "owned_by": "chatcodec"}
        card |= {"max_model_len": context, "type": "model", "display_name": self._model, "lifecycle": "active"}
        card |= {"created_at": datetime.fromtimestamp(self._created, UTC), "max_input_tokens": context}
        return json_response(card if name else {"object": "list", "data": [card], "has_more": False})

    async def _metrics(self, request: Request, visit: Visit) -> Response:
        return Response(await self._workers.in_thread(self.monitor.metrics), media_type=CONTENT_TYPE_LATEST)

    async def _health(self, request: Request) -> Response:
        """Load balancers hold no key, so this says no more than whether the engine is up."""
        try:
            if self._engine:
                await self._engine.facts(refresh=True)
        except ApiError:
            return error_response(ApiError(503, "the engine is not ready"), chat.Writer)
        return json_response({"status": "ok"})


def protocol_of(request: Request) -> ModuleType:
    """Whose errors a client can read, on a route that several protocols share."""
    return messages if "anthropic-version" in request.headers else chat


def _check_defaults(frontend: Frontend) -> None:
    """A request is rendered with them now, so that bad ones stop the start and not every request."""
    for key in frontend.defaults.keys() - _DEFAULTS:
        raise LoadError(f"{key!r} can have no default; those that can are {', '.join(_DEFAULTS)}")
    if frontend.defaults:
        try:
            request = chat.read(frontend.defaults | {"messages": [{"role": "user", "content": "Hello."}]})
            frontend.template.apply(request.fields)
        except RequestError as error:
            raise LoadError(f"the server's defaults are not valid: {error}") from None


def _too_large(what: str, limit: int) -> ApiError:
    return ApiError(413, f"{what} is past the limit of {limit} bytes, which --max-body sets")


async def _read_body(request: Request, limit: int) -> bytes:
    chunks, size = [], 0
    try:
        async for chunk in request.stream():
            if (size := size + len(chunk)) > limit:
                raise _too_large("the body", limit)
            chunks.append(chunk)
    except ClientDisconnect:
        raise ApiError(400, "the body was cut short") from None
    return b"".join(chunks)
