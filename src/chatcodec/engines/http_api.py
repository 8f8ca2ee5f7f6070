"""The base of the modules that each know one engine's HTTP API: what to send it, and how to read its stream.

No engine is told any stop string, since it would trim or delay its text for one. The parser and the server find them.
"""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable
from typing import Any, ClassVar

from chatcodec.base.records import Json
from chatcodec.engines.engine import Facts, Job, Output
from chatcodec.engines.errors import ApiError
from chatcodec.tokens import Tokenizer

type Ask = Callable[[str, Json | None], Awaitable[Any]]
"""Gets a path's JSON from the upstream, or posts a body to it."""


class UpstreamFault(Exception):
    """The upstream reported a fault. The text is its own, and may hold secrets."""


class HttpApi(ABC):
    """One is made for each generation. Data of the wrong shape raises a LookupError, TypeError or ValueError."""

    path: ClassVar[str]
    reuses_connections: ClassVar[bool] = True

    def __init__(self, tokenizer: Tokenizer) -> None:
        self._tokenizer = tokenizer
        self._total = 0
        self.is_finished = False

    @classmethod
    async def discover(cls, ask: Ask, tokenizer: Tokenizer, context: int | None, model: str | None) -> Facts:
        """An engine that reads transformers' files leaves the BOS to the template, as transformers does."""
        cards = (await ask("/v1/models", None))["data"]
        # An adapter's card gives no length, and its base model's comes first.
        lengths = {card["id"]: card["max_model_len"] for card in cards if "max_model_len" in card}
        length = context or lengths.get(model) or lengths.get(cards[0]["id"])
        if not length:
            raise ApiError(502, "the upstream does not tell its context length; start the server with --context")
        return Facts(int(length), False, model or cards[0]["id"])

    @abstractmethod
    def body(self, job: Job) -> Json: ...

    @abstractmethod
    def read(self, data: bytes) -> Output:
        """The output in one event's data."""


def message_of(error: Any) -> str:
    """The text of an error, in whichever of its usual wrappings."""
    while isinstance(error, dict) and (inner := error.get("error") or error.get("message") or error.get("detail")):
        error = inner
    return str(error)
