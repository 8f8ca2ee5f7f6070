"""The error that an engine or the server raises for a client to see."""

from typing import Any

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
