"""Who may use the server: a holder of its key, or, where it has none, a program on this machine.

A web page can reach a loopback port too. It cannot send JSON to another origin without a preflight, which is never
granted, and if it rebinds its own name to 127.0.0.1, that name is in the Host header.
"""

import hmac
from ipaddress import ip_address
from urllib.parse import urlsplit

from starlette.datastructures import Headers

from chatcodec.engines import ApiError


def is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ip_address(host).is_loopback
    except ValueError:
        return False


def check_caller(headers: Headers, api_key: str | None) -> None:
    if api_key is None:
        if not is_loopback(_host_name(headers.get("host", ""))):
            raise ApiError(403, "a server with no --api-key answers only at localhost or a loopback address")
        return
    scheme, _, given = headers.get("authorization", "").partition(" ")
    if scheme.lower() != "bearer" or not hmac.compare_digest(given.strip().encode("latin-1"), api_key.encode()):
        raise ApiError(401, "send the server's key as `Authorization: Bearer KEY`", code="invalid_api_key")


def check_json(headers: Headers) -> None:
    if headers.get("content-type", "").partition(";")[0].strip().lower() != "application/json":
        raise ApiError(415, "send the body with `Content-Type: application/json`")


def _host_name(header: str) -> str:
    try:
        return urlsplit(f"//{header}").hostname or ""
    except ValueError:
        return ""
