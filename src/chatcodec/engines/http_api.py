"""The base of the modules that each know one engine's HTTP API: what to send it, and how to read its stream.

No engine is told any stop string, since it would trim or delay its text for one. The parser and the server find them.
"""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable
from typing import Any, ClassVar

from chatcodec.base.records import Json
from chatcodec.engines.errors import ApiError, no_images
from chatcodec.engines.job import Facts, Job, Output
from chatcodec.engines.sampling import Sampling
from chatcodec.tokens import Tokenizer

type Ask = Callable[[str, Json | None], Awaitable[Any]]
"""Gets a path's JSON from the upstream, or posts a body to it."""

_EVENT_BYTES = 64 << 20


class UpstreamFault(Exception):
    """The upstream reported a fault. The text is its own, and may hold secrets. `status` is its HTTP status, or 0."""

    def __init__(self, error: Any, status: int = 0) -> None:
        """`error` is a text, in whichever of its usual wrappings."""
        while isinstance(error, dict) and (inner := error.get("error") or error.get("message") or error.get("detail")):
            if not status and type(code := error.get("code") or error.get("status_code")) is int:
                status = code
            error = inner
        super().__init__(str(error))
        self.status = status


class HttpApi(ABC):
    """One generation's request and stream. Data of the wrong shape raises a LookupError, TypeError or ValueError."""

    sampling: ClassVar[type[Sampling]]
    reuses_connections: ClassVar[bool] = True

    def __init__(self, job: Job, tokenizer: Tokenizer) -> None:
        self.job = job
        self.has_ended = False
        """The last token has come."""
        self.is_finished = False
        """So have the counts that follow it."""
        self._tokenizer = tokenizer
        self._total = 0
        self._partial = bytearray()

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
    def request(self) -> tuple[str, Json]:
        """The path to post to, and the body."""

    async def check_images(self, ask: Ask) -> None:  # noqa: B027
        """Raise an ApiError unless the engine would give the model the job's own ids beside its images."""

    @abstractmethod
    def read(self, data: bytes) -> Output:
        """The output in one event's data."""

    def feed(self, piece: bytes) -> Output | None:
        """The output in all the server-sent events that this piece of the stream completes. An event is one line."""
        partial, output, start = self._partial, None, 0
        # `split` would look at one byte at a time, and a line can hold a whole prompt's ids.
        while (end := piece.find(b"\n", start)) >= 0 and not self.is_finished:
            line, start = piece[start:end], end + 1
            if partial:
                line = b"".join((partial, line))
                partial.clear()
            if not line.startswith(b"data:"):
                continue
            if (data := line[5:].strip()) == b"[DONE]":
                self.is_finished = self.has_ended
            elif output is None:
                output = self.read(data)
            else:
                output.absorb(self.read(data))
        if start < len(piece):
            partial += piece[start:]
            if len(partial) > _EVENT_BYTES:
                raise UpstreamFault("an event in its stream has no end")
        return output

    def _compare(self, theirs: list[int]) -> None:
        """For an engine that takes images only beside text: its ids for that text must be the job's.

        Sampled tokens need not be the ones that their text is encoded to, so after them only control tokens count.
        """
        ours, controls = self.job.prompt_ids, frozenset(self._tokenizer.controls.values())
        if [token for token in theirs if token in controls] != [token for token in ours if token in controls]:
            reason = "it would make a control token of text in this request; remove that text, or the images"
        elif theirs != ours and not self.job.is_resumed:
            reason = "it would give that text other ids than the model's tokenizer does"
        else:
            return
        raise no_images(f"the engine takes them only beside text, and {reason}")
