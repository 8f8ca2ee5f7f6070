"""The server as an ASGI application, or as routes to add to another application."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import TypedDict, Unpack

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from chatcodec.base.records import Json
from chatcodec.engines import ApiError, Engine
from chatcodec.server.monitor import Visit
from chatcodec.server.responses import error_response
from chatcodec.server.routes import Service, protocol_of
from chatcodec.server.store import Store
from chatcodec.template import ChatTemplate


class Settings(TypedDict, total=False):
    api_key: str | None
    """With none, only callers at a loopback address are answered, and the application must be bound to one."""
    guard: bool
    """False checks neither the key nor the `Host` header, for an application that has its own guard."""
    max_body: int
    keep_alive: float
    stream_interval: float
    """The seconds for which a busy server lets a fast stream's tokens gather, to send them together."""
    context: int | None
    """The context length of a server with no engine, which only renders and tokenizes."""
    defaults: Json | None
    """`enable_thinking`, `reasoning_effort`, `thinking_budget` and `chat_template_kwargs`, for any request."""
    store: Store | None


def create_app(template: ChatTemplate, engine: Engine | None, model: str, **settings: Unpack[Settings]) -> Starlette:
    """`model` is the name that clients are told. The application's lifespan closes the engine and the store."""
    service = Service(template, engine, model, **settings)
    routes = [*service.v1_routes(), *service.other_routes()]

    @asynccontextmanager
    async def lifespan(app: object) -> AsyncIterator[None]:
        yield
        await service.close()

    async def refuse(request: Request, fault: Exception) -> Response:
        assert isinstance(fault, HTTPException)
        visit = Visit(request.method, "other")
        paths = ", ".join(route.path for route in routes)
        error = visit.fail(ApiError(fault.status_code, f"{fault.detail}: this server has {paths}"))
        service.monitor.record(visit)
        response = error_response(error, protocol_of(request).Writer)
        response.headers.update(fault.headers or {})
        return response

    return Starlette(routes=routes, lifespan=lifespan, exception_handlers={HTTPException: refuse})


def create_routes(
    template: ChatTemplate, engine: Engine | None, model: str, **settings: Unpack[Settings]
) -> list[Route]:
    """The routes under `/v1`, for a Starlette or FastAPI application. They need no lifespan, and close nothing."""
    return Service(template, engine, model, **settings).v1_routes()
