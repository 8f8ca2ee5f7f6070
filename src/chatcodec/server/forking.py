"""`--workers`: several forked copies of the server on one socket, with one store of responses between them.

The first process serves no requests. It holds the store, unless that is in Valkey, and ends all copies when one ends.
"""

import asyncio
import multiprocessing
import signal
import socket
import sys
import threading
from collections.abc import Callable, Mapping, Sequence
from multiprocessing.connection import wait
from multiprocessing.managers import BaseManager
from typing import Any

from starlette.types import ASGIApp

from chatcodec.base.errors import LoadError
from chatcodec.server.listening import server_for
from chatcodec.server.store import MemoryStore, Store


class _Manager(BaseManager):
    """Python's own way to share an object between processes: over a private socket, with a secret key."""


class _Keeper:
    """The memory store, for the manager's threads to call."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._lock = threading.Lock()

    def call(self, method: str, argument: Any) -> Any:
        with self._lock:
            return asyncio.run(getattr(self._store, method)(argument))


class _SharedStore:
    def __init__(self, address: Any) -> None:
        manager = _Manager(address)
        manager.connect()
        self._keeper = manager.keeper()  # type: ignore[attr-defined]

    async def get(self, keys: Sequence[str]) -> dict[str, bytes]:
        return dict(await asyncio.to_thread(self._keeper.call, "get", keys))

    async def put(self, records: Mapping[str, bytes]) -> None:
        await asyncio.to_thread(self._keeper.call, "put", records)

    async def delete(self, keys: Sequence[str]) -> bool:
        return bool(await asyncio.to_thread(self._keeper.call, "delete", keys))

    async def close(self) -> None:
        """The store outlives any one copy."""


def run_forked(count: int, make_app: Callable[[Store], ASGIApp], store: Store, listener: socket.socket) -> None:
    keeper = _Keeper(store)
    _Manager.register("keeper", lambda: keeper)
    keeping = _Manager().get_server()

    def serve() -> None:
        server = server_for(make_app(_SharedStore(keeping.address) if isinstance(store, MemoryStore) else store))

        def follow_parent() -> None:
            if parent := multiprocessing.parent_process():
                parent.join()
            server.should_exit = True

        threading.Thread(target=follow_parent, daemon=True).start()
        try:
            server.run([listener])
        except KeyboardInterrupt:
            return

    copies = [multiprocessing.get_context("fork").Process(target=serve) for _ in range(count)]
    try:
        for copy in copies:
            copy.start()
        signal.signal(signal.SIGTERM, lambda *_: sys.exit())
        threading.Thread(target=keeping.serve_forever, daemon=True).start()
        wait([copy.sentinel for copy in copies])
        raise LoadError("one of the server's processes has ended, so all are stopped")
    finally:
        running = multiprocessing.active_children()
        for each in running:
            each.terminate()
        for each in running:
            each.join()
