"""Faults as a client sees them: an HTTP status, and a body in OpenAI's shape."""

import logging
from typing import Any

from chatcodec.base.errors import ChatError, LoadError, RequestError, TemplateError, TemplateRaised

_log = logging.getLogger("chatcodec.server")
_TYPES = {401: "authentication_error", 403: "permission_error"}


class ApiError(Exception):
    """The message goes to the client, so it must hold no secret, path or address of ours."""

    def __init__(self, status: int, message: str, *, param: str | None = None, code: str | None = None) -> None:
        super().__init__(message)
        self.status = status
        self.param = param
        self.code = code

    def body(self) -> dict[str, Any]:
        kind = _TYPES.get(self.status, "invalid_request_error" if self.status < 500 else "server_error")
        return {"error": {"message": str(self), "type": kind, "param": self.param, "code": self.code}}


def past_context(message: str) -> ApiError:
    return ApiError(400, message, param="messages", code="context_length_exceeded")


def as_api_error(error: BaseException) -> ApiError:
    """A fault that is ours goes to the log, and the client learns only that there was one."""
    if isinstance(error, ApiError):
        return error
    if isinstance(error, RequestError):
        return ApiError(400, str(error), param=error.path or None)
    if isinstance(error, TemplateError):
        verb = "refused" if isinstance(error, TemplateRaised) else "failed on"
        return ApiError(400, f"the model's template {verb} this request: {error}")
    if isinstance(error, ChatError) and not isinstance(error, LoadError):
        return ApiError(400, str(error))
    _log.error("a request failed", exc_info=error)
    return ApiError(500, "the server failed on this request; its log says why")
