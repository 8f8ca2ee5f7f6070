"""Where responses are kept for `previous_response_id` and `item_reference`: in memory, or in Valkey or Redis."""

import asyncio
import time
from collections import OrderedDict
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager
from typing import Protocol

from chatcodec.base.errors import LoadError
from chatcodec.engines import ApiError

STORE_BYTES = 256 << 20
STORE_SECONDS = 24 * 3600
_RECORD_BYTES = 300
"""What a record costs in memory, beyond its value."""
_PREFIX = "chatcodec:"
_VALKEY_SECONDS = 5


class Store(Protocol):
    """Records by key. It may forget any of them. Its faults are ApiErrors."""

    async def get(self, keys: Sequence[str]) -> dict[str, bytes]:
        """Those of the records that exist."""

    async def put(self, records: Mapping[str, bytes]) -> None: ...

    async def delete(self, keys: Sequence[str]) -> bool:
        """Whether any of them existed."""

    async def close(self) -> None: ...


class MemoryStore:
    """Forgets a record after `seconds`, and the oldest records once all hold more than `size` bytes."""

    def __init__(self, size: int = STORE_BYTES, seconds: float = STORE_SECONDS) -> None:
        self._size = self._room = size
        self._seconds = seconds
        self._records: OrderedDict[str, tuple[float, bytes]] = OrderedDict()

    async def get(self, keys: Sequence[str]) -> dict[str, bytes]:
        self._trim()
        return {key: self._records[key][1] for key in keys if key in self._records}

    async def put(self, records: Mapping[str, bytes]) -> None:
        if sum(len(value) + _RECORD_BYTES for value in records.values()) > self._size:
            raise ApiError(503, "the response is larger than the whole store; raise --store-size")
        await self.delete(list(records))
        for key, value in records.items():
            self._records[key] = time.monotonic() + self._seconds, value
            self._room -= len(value) + _RECORD_BYTES
        self._trim()

    async def delete(self, keys: Sequence[str]) -> bool:
        found = await self.get(keys)
        for key in found:
            self._forget(key)
        return bool(found)

    async def close(self) -> None:
        await self.delete(list(self._records))

    def _trim(self) -> None:
        now = time.monotonic()
        while (oldest := next(iter(self._records), None)) and (self._room < 0 or self._records[oldest][0] <= now):
            self._forget(oldest)

    def _forget(self, key: str) -> None:
        self._room += len(self._records.pop(key)[1]) + _RECORD_BYTES


class ValkeyStore:
    """Several gateways can share one. Records expire after `seconds`, and its `maxmemory` bounds their size."""

    def __init__(self, url: str, seconds: float = STORE_SECONDS) -> None:
        try:
            import valkey.asyncio
            from valkey.asyncio.retry import Retry
            from valkey.backoff import NoBackoff
        except ImportError:
            raise LoadError('--store needs the valkey library: pip install ".[valkey]" in a clone') from None
        self._fault = valkey.ValkeyError
        self._milliseconds = max(round(seconds * 1000), 1)
        try:
            # An idle connection may have been closed, as by a restart. Each of our commands is safe to send again.
            self._client = valkey.asyncio.Valkey.from_url(
                url.strip(), retry=Retry(NoBackoff(), 1), retry_on_error=[valkey.ConnectionError]
            )
        except ValueError:
            raise LoadError("--store must be a valkey://, redis://, rediss:// or unix:// URL") from None

    async def get(self, keys: Sequence[str]) -> dict[str, bytes]:
        async with self._translated():
            values = await self._client.mget([_PREFIX + key for key in keys])
        return {key: value for key, value in zip(keys, values, strict=True) if value is not None}

    async def put(self, records: Mapping[str, bytes]) -> None:
        async with self._translated(), self._client.pipeline() as transaction:
            for key, value in records.items():
                transaction.set(_PREFIX + key, value, px=self._milliseconds)
            await transaction.execute()

    async def delete(self, keys: Sequence[str]) -> bool:
        async with self._translated():
            return bool(await self._client.delete(*(_PREFIX + key for key in keys)))

    async def close(self) -> None:
        await self._client.aclose()

    @asynccontextmanager
    async def _translated(self) -> AsyncIterator[None]:
        """The library's messages can hold the store's address, so only their class is told."""
        try:
            async with asyncio.timeout(_VALKEY_SECONDS):
                yield
        except (self._fault, OSError) as fault:
            message = f"the store of responses failed ({type(fault).__name__})"
            raise ApiError(503, message, code="store_unavailable") from None
