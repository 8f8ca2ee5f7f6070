"""Who may use the server: a holder of its key, or, where it has none, a program on this machine.

A web page can reach a loopback port too. It cannot send JSON to another origin without a preflight, which is never
granted, and if it rebinds its own name to 127.0.0.1, that name is in the Host header.
"""

import hmac
from functools import lru_cache
from ipaddress import ip_address
from urllib.parse import urlsplit

from starlette.datastructures import Headers

from chatcodec.engines import ApiError

_LONGEST_HOST = 100


def is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ip_address(host).is_loopback
    except ValueError:
        return False


def check_caller(headers: Headers, api_key: str | None) -> None:
    if api_key is None:
        if not _names_loopback(headers.get("host", "")[:_LONGEST_HOST]):
            raise ApiError(403, "a server with no --api-key answers only at localhost or a loopback address")
        return
    scheme, _, token = headers.get("authorization", "").partition(" ")
    offered = token if scheme.lower() == "bearer" else "", headers.get("x-api-key", "")
    if not any(hmac.compare_digest(key.strip().encode("latin-1"), api_key.encode()) for key in offered if key):
        remedy = "send the server's key as `Authorization: Bearer KEY`, or as `x-api-key: KEY`"
        raise ApiError(401, remedy, code="invalid_api_key")


def check_json(headers: Headers) -> None:
    if headers.get("content-type", "").partition(";")[0].strip().lower() != "application/json":
        raise ApiError(415, "send the body with `Content-Type: application/json`")


@lru_cache(16)
def _names_loopback(header: str) -> bool:
    try:
        return len(header) < _LONGEST_HOST and is_loopback(urlsplit(f"//{header}").hostname or "")
    except ValueError:
        return False
