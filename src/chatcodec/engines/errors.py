"""The error that an engine or the server raises for a client to see."""

import re
from functools import partial
from typing import Any

_TYPES = {401: "authentication_error", 403: "permission_error"}
_PAST_CONTEXT = re.compile(r"context (size|length)|maximum (model|allowed) length", re.IGNORECASE)


class ApiError(Exception):
    """`status` is an HTTP status. The message goes to the client, so it must hold no secret, path or address."""

    def __init__(self, status: int, message: str, *, param: str | None = None, code: str | None = None) -> None:
        super().__init__(message)
        self.status = status
        self.param = param
        self.code = code

    def __reduce__(self) -> tuple[Any, ...]:
        return partial(ApiError, param=self.param, code=self.code), (self.status, str(self))

    def body(self) -> dict[str, Any]:
        kind = _TYPES.get(self.status, "invalid_request_error" if self.status < 500 else "server_error")
        return {"error": {"message": str(self), "type": kind, "param": self.param, "code": self.code}}


def past_context(context: int, reason: str) -> ApiError:
    """Clients know an overflow by OpenAI's first sentence, or by Anthropic's words "prompt is too long"."""
    message = f"This model's maximum context length is {context} tokens. The prompt is too long: {reason}"
    return ApiError(400, message, param="messages", code="context_length_exceeded")


def refusal(context: int, reason: str) -> ApiError:
    """An engine has refused a request, such as one with a broken image, so sending it again would not help.

    We know a prompt's length before an engine does, except with images. For those only its words tell an overflow.
    """
    if _PAST_CONTEXT.search(reason):
        return past_context(context, f"the engine says: {reason}")
    return ApiError(400, f"the engine refused the request: {reason}", code="upstream_refused")


def no_images(reason: str) -> ApiError:
    return ApiError(400, f"the images cannot be sent: {reason}", param="messages", code="images_unsupported")
