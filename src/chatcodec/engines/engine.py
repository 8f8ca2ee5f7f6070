"""What the server needs of an engine, whether that runs in this process or behind a URL."""

from collections.abc import AsyncGenerator
from typing import Annotated, Any, Protocol

from msgspec import Meta, Struct

from chatcodec.params import ChatParams
from chatcodec.tokens.tokenizer import JsonIds

type _Penalty = Annotated[float, Meta(ge=-2, le=2)]
type _TokenId = Annotated[int, Meta(ge=0)]


class Sampling(Struct, frozen=True, omit_defaults=True):
    """A request's sampling fields. One that is None is left to the engine."""

    temperature: Annotated[float, Meta(ge=0, le=2)] | None = None
    top_p: Annotated[float, Meta(ge=0, le=1)] | None = None
    top_k: Annotated[int, Meta(ge=-1, lt=2**31)] | None = None
    min_p: Annotated[float, Meta(ge=0, le=1)] | None = None
    frequency_penalty: _Penalty | None = None
    presence_penalty: _Penalty | None = None
    repetition_penalty: Annotated[float, Meta(gt=0, le=2)] | None = None
    logit_bias: dict[_TokenId, Annotated[float, Meta(ge=-100, le=100)]] | None = None
    seed: int | None = None


class Facts(Struct, frozen=True):
    """What an engine says about the model that it runs."""

    context: int
    """The most tokens that a prompt and its output may have together."""
    add_bos: bool = False
    """The engine would start a text with a BOS, even where the template writes none."""
    model: str = ""


class Job(Struct, frozen=True):
    params: ChatParams
    facts: Facts
    prompt: JsonIds
    max_tokens: int
    end_ids: frozenset[int]
    """Tokens that surely end the turn. The parser knows the other ways, and has the generation stopped."""
    sampling: dict[str, Any]
    """The fields of `Sampling` that are set."""


class Output(Struct, frozen=True):
    """A piece of a generation."""

    chunk: list[int] | str
    total: int
    """The tokens generated so far."""
    is_cut: bool = False
    """The generation has run out of tokens."""


class Engine[Work](Protocol):
    """Its faults are ApiErrors."""

    async def facts(self, refresh: bool = False) -> Facts:
        """With `refresh` the engine is asked again, which shows that it is up."""

    def prepare(self, job: Job) -> Work:
        """What can be slow about starting a job. This is called off the event loop."""

    def generate(self, work: Work) -> AsyncGenerator[Output]:
        """Closing the generator, or cancelling the task that waits for it, stops the generation."""

    async def close(self) -> None: ...
