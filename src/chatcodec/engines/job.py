"""What goes into an engine, a `Job`, and what comes out of it, `Output`s."""

from collections.abc import Iterable, Sequence
from operator import itemgetter
from typing import Self

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from chatcodec.base.errors import RequestError
from chatcodec.base.records import Json
from chatcodec.engines.errors import ApiError, no_images, past_context
from chatcodec.engines.sampling import SEEDS, Sampling
from chatcodec.params import ChatParams
from chatcodec.template import ChatTemplate
from chatcodec.tokens.tokenizer import JsonIds

_LOWEST = -9999.0
"""OpenAI's stand-in for the logarithm of zero, which JSON cannot hold."""
_UNSET = Sampling()


class Facts(Struct, frozen=True):
    """What an engine says about the model that it runs."""

    context: int
    """The most tokens that a prompt and its output may have together."""
    add_bos: bool = False
    """The engine would start a text with a BOS, even where the template writes none."""
    model: str = ""
    """The engine's name for the model."""
    media_marker: str = ""
    """The text that stands for an image in llama-server's prompt, if it takes images."""


class Job(Struct, frozen=True):
    """One generation. Made by `create`."""

    params: ChatParams
    facts: Facts
    prompt: JsonIds
    max_tokens: int
    end_ids: frozenset[int]
    """Tokens that surely end the turn. The parser knows the other ways, and has the generation stopped."""
    sampling: Json
    """From `Sampling.resolve`."""
    top_logprobs: int | None = None
    """How many alternatives to report beside each token's logprob. With None there are no logprobs at all."""
    thinking_budget: int | None = None
    """The most tokens of reasoning. `Engine.run` sees to it."""
    images: Sequence[str] = ()
    """Base64 data URLs, in the order of the prompt's placeholders."""
    placeholder: str = ""
    """The template's text for an image, where the engine has a `media_marker` to put in its place."""
    model: str = ""
    """The name that the client asked for, by which an engine may pick an adapter."""
    is_resumed: bool = False
    """The prompt ends in tokens that were sampled for this turn."""

    @classmethod
    def create(
        cls,
        template: ChatTemplate,
        params: ChatParams,
        facts: Facts,
        *,
        prompt: JsonIds | None = None,
        max_tokens: int | None = None,
        sampling: Sampling = _UNSET,
        top_logprobs: int | None = None,
        thinking_budget: int | None = None,
        images: Sequence[str] = (),
        model: str = "",
    ) -> Self:
        """`prompt` is for a caller that has the ids already. `max_tokens` is at most the rest of the context."""
        tokenizer = template.tokenizer
        if prompt is None:
            bos = template.special_tokens.get("bos_token")
            prompt = tokenizer.encode_json(params.prompt_parts, facts.add_bos, bos=bos)
        if not prompt.count:
            raise ApiError(400, "these messages make an empty prompt", param="messages")
        room = facts.context - prompt.count
        if room < 1:
            raise past_context(facts.context, f"it has {prompt.count} tokens; shorten it")
        if not all(image.startswith("data:image/") for image in images):  # An engine would fetch anything else.
            raise RequestError("an image must be a data URL", "messages")
        if thinking_budget is not None and params.demand.grammar and params.supports_thinking:
            raise RequestError("it rules the whole output, so it cannot go with a thinking budget", "grammar")
        return cls(
            params,
            facts,
            prompt,
            min(max_tokens or room, room),
            end_ids_of(params),
            sampling.resolve(params.sampling, tokenizer.size),
            top_logprobs,
            thinking_budget,
            images,
            _placeholder(template) if images and facts.media_marker else "",
            model,
        )

    @property
    def prompt_ids(self) -> list[int]:
        return msgspec.json.decode(self.prompt.json, type=list[int])

    def choice(self, index: int) -> Self:
        """The job for one of a request's `n` choices. With a seed, each has a seed of its own."""
        if not index or "seed" not in self.sampling:
            return self
        return replace(self, sampling=self.sampling | {"seed": (self.sampling["seed"] + index) % SEEDS})


def end_ids_of(params: ChatParams) -> frozenset[int]:
    controls = params.tokenizer.controls
    return frozenset(controls[stop] for stop in params.additional_stops if stop in controls)


def _placeholder(template: ChatTemplate) -> str:
    """What the template writes for an image: from the first control token that an image adds, to the last."""

    def ids_of(*parts: Json) -> list[int]:
        content = [*parts, {"type": "text", "text": "Hello"}]
        return template.apply(messages=[{"role": "user", "content": content}]).tokenize_prompt()

    ids = ids_of({"type": "image"})
    added = set(template.tokenizer.controls.values()).difference(ids_of())
    places = [place for place, token in enumerate(ids) if token in added]
    if not places:
        raise no_images("the template writes no control token for an image, so its place in the text is not known")
    return template.tokenizer.decode(ids[places[0] : places[-1] + 1])


class Logprob(Struct, frozen=True):
    """How likely a sampled token was."""

    token: int
    logprob: float
    top: Sequence[tuple[int, float]] = ()
    """The likeliest tokens in its place, with their logprobs, the likeliest first."""
    lead: bytes = b""
    """Text before this token that has no Logprob: llama-server reports only the last token of a character."""

    @classmethod
    def of(
        cls, token: int, logprob: float | None, top: Iterable[tuple[int, float | None]], count: int, lead: bytes = b""
    ) -> Self:
        """From an engine's own figures, which may be infinite or null, and its alternatives in any order."""
        ranked = sorted(((other, _finite(value)) for other, value in top), key=itemgetter(1), reverse=True)
        return cls(token, _finite(logprob), ranked[:count], lead)


def _finite(logprob: float | None) -> float:
    return logprob if logprob is not None and logprob > _LOWEST else _LOWEST


class Output(Struct):
    """All the tokens that an engine had ready at one time. They may run past the end of the turn."""

    chunk: list[int]
    total: int
    """The tokens generated so far."""
    is_cut: bool = False
    """The generation has run out of tokens."""
    logprobs: Sequence[Logprob] = ()
    """For each sampled token, if the job asks."""
    cached: int = 0
    """How many of the prompt's tokens came from the engine's cache. It is 0 in an output that does not tell."""
    prompt_tokens: int = 0
    """The engine's own count, which has each image's tokens. It is 0 in an output that does not tell."""

    def absorb(self, later: Output) -> None:
        """Add the output that came next."""
        self.chunk += later.chunk
        self.total = later.total
        self.is_cut |= later.is_cut
        if later.logprobs:
            self.logprobs = [*self.logprobs, *later.logprobs]
        self.cached = later.cached or self.cached
        self.prompt_tokens = later.prompt_tokens or self.prompt_tokens
