"""Turns any exception into an `ApiError`: the HTTP status and the message that a client may see."""

import logging

from chatcodec.base.errors import ChatError, LoadError, RequestError, TemplateError, TemplateRaised
from chatcodec.engines import ApiError

_log = logging.getLogger("chatcodec.server")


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
    if isinstance(error, RecursionError):  # JSON that could just be decoded may be too deep to encode or print.
        return ApiError(400, "the request is nested too deeply")
    _log.error("a request failed", exc_info=error)
    return ApiError(500, "the server failed on this request; its log says why")
