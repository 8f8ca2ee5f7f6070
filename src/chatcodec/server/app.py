"""The routes, as an ASGI application."""

import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from typing import Any

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route

from chatcodec.engines import ApiError, Engine
from chatcodec.protocols.errors import as_api_error
from chatcodec.server.access import check_caller, check_json
from chatcodec.server.completion import Completion
from chatcodec.server.responses import CompletionResponse, error_response, json_response
from chatcodec.template import ChatTemplate


def create_app(
    template: ChatTemplate,
    engine: Engine[Any],
    model: str,
    *,
    api_key: str | None = None,
    max_body: int = 16 << 20,
    keep_alive: float = 5.0,
) -> Starlette:
    """`model` is the name that clients are told. With no `api_key`, the application must be bound to loopback."""
    card = {"id": model, "object": "model", "created": int(time.time()), "owned_by": "chatcodec"}

    async def completions(request: Request) -> Response:
        check_caller(request.headers, api_key)
        check_json(request.headers)
        body = await _read_body(request, max_body)
        return CompletionResponse(partial(Completion.begin, template, engine, model, body), keep_alive)

    async def models(request: Request) -> Response:
        check_caller(request.headers, api_key)
        if name := request.path_params.get("name"):
            if name != model:
                raise ApiError(404, f"this server's one model is {model!r}", param="model", code="model_not_found")
            return json_response(card)
        return json_response({"object": "list", "data": [card]})

    async def health(request: Request) -> Response:
        """Load balancers hold no key, so this says no more than whether the engine is up."""
        try:
            await engine.facts(refresh=True)
        except ApiError:
            raise ApiError(503, "the engine is not ready") from None
        return json_response({"status": "ok"})

    @asynccontextmanager
    async def lifespan(app: Starlette) -> AsyncIterator[None]:
        yield
        await engine.close()

    routes = [
        Route("/v1/chat/completions", completions, methods=["POST"]),
        Route("/v1/models", models),
        Route("/v1/models/{name:path}", models),
        Route("/health", health),
    ]
    return Starlette(routes=routes, lifespan=lifespan, exception_handlers={ApiError: _refuse, HTTPException: _refuse})


async def _refuse(request: Request, error: Exception) -> Response:
    if not isinstance(error, HTTPException):
        return error_response(as_api_error(error))
    routes = "POST /v1/chat/completions, GET /v1/models and GET /health"
    response = error_response(ApiError(error.status_code, f"{error.detail}: this server has {routes}"))
    response.headers.update(error.headers or {})
    return response


async def _read_body(request: Request, limit: int) -> bytes:
    chunks, size = [], 0
    try:
        async for chunk in request.stream():
            if (size := size + len(chunk)) > limit:
                raise ApiError(413, f"the body is past the limit of {limit} bytes, which --max-body sets")
            chunks.append(chunk)
    except ClientDisconnect:
        raise ApiError(400, "the body was cut short") from None
    return b"".join(chunks)
