"""Binds the server's socket and runs the application on it."""

import socket

import uvicorn
from starlette.types import ASGIApp

from chatcodec.base.errors import LoadError
from chatcodec.server.access import is_loopback


def bind(host: str, port: int, has_key: bool) -> socket.socket:
    """Connections wait at the socket until it is served. Port 0 takes any free one."""
    try:
        family, kind, protocol, _, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        if not has_key and not is_loopback(str(address[0])):
            raise LoadError(f"serving on {host} is open to other machines: set --api-key or CHATCODEC_API_KEY")
        listener = socket.socket(family, kind, protocol)
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listener.bind(address)
        listener.listen(socket.SOMAXCONN)
    except (OSError, UnicodeError) as error:
        raise LoadError(f"cannot serve on {host}, port {port}: {error}; choose another --host or --port") from None
    return listener


def url_of(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def server_for(app: ASGIApp, grace: int = 5) -> uvicorn.Server:
    """Start it with `run([listener])`. At shutdown, requests have `grace` seconds to end."""
    return uvicorn.Server(
        uvicorn.Config(
            app,
            log_level="warning",
            access_log=False,
            proxy_headers=False,
            server_header=False,
            ws="none",
            timeout_graceful_shutdown=grace,
        )
    )
