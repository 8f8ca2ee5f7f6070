"""llama.cpp's llama-server, through its `/completion` route. It may be a router in front of several models.

It takes images only beside a prompt that is text, with a marker of its own for each. It then writes the model's image
tokens itself, so its marker takes the place of the template's whole placeholder.
"""

from functools import lru_cache
from typing import Annotated, Any, Literal
from urllib.parse import quote

import msgspec
from msgspec import Meta, Struct

from chatcodec.base.records import Json, PromptPart
from chatcodec.engines.errors import ApiError, no_images
from chatcodec.engines.http_api import Ask, HttpApi, UpstreamFault
from chatcodec.engines.job import Facts, Logprob, Output
from chatcodec.engines.sampling import Amount, Count, Sampling, Share, Words
from chatcodec.tokens import Tokenizer

_SAMPLE = "Both tokenizers must agree on this."
_SAMPLERS = ["penalties", "dry", "top_n_sigma", "top_k", "temperature", "typ_p", "top_p", "min_p", "xtc"]
"""Its own order has the temperature last. vLLM, SGLang and transformers apply it before `top_p` and `min_p`."""


class LlamaSampling(Sampling, frozen=True):
    """The fields that llama-cpp-python has too."""

    typical_p: Share | None = None
    mirostat: Literal[0, 1, 2] | None = None
    mirostat_tau: Amount | None = None
    mirostat_eta: Share | None = None


class _Sampling(LlamaSampling, frozen=True):
    top_n_sigma: Annotated[float, Meta(ge=-1, le=1000)] | None = None
    min_keep: Count | None = None
    repeat_last_n: Annotated[int, Meta(ge=-1, lt=2**31)] | None = None
    xtc_probability: Share | None = None
    xtc_threshold: Share | None = None
    dynatemp_range: Amount | None = None
    dynatemp_exponent: Amount | None = None
    dry_multiplier: Amount | None = None
    dry_base: Amount | None = None
    dry_allowed_length: Count | None = None
    dry_penalty_last_n: Annotated[int, Meta(ge=-1, lt=2**31)] | None = None
    dry_sequence_breakers: Words | None = None


class _Probability(Struct):
    id: int
    logprob: float | None
    top_logprobs: list[_Probability] = []


class _Timings(Struct):
    cache_n: int = 0


class _Event(Struct, gc=False):
    content: str = ""
    tokens: list[int] = []
    tokens_predicted: int = 0
    tokens_evaluated: int = 0
    stop: bool = False
    stop_type: str = ""
    timings: _Timings | None = None
    completion_probabilities: tuple[_Probability, ...] = ()
    error: Any = None


_decode = msgspec.json.Decoder(_Event).decode


class LlamaServer(HttpApi):
    sampling = _Sampling
    reuses_connections = False  # It can close a connection after a stream with no notice.

    @classmethod
    async def discover(cls, ask: Ask, tokenizer: Tokenizer, context: int | None, model: str | None) -> Facts:
        props = await ask("/props", None)
        if props.get("role") == "router":
            model = model or _only_model(await ask("/v1/models", None))
            props = await ask(f"/props?model={quote(model, safe='')}", None)
        length = context or props["default_generation_settings"]["n_ctx"]
        ids = await _tokenize(ask, model or "", _SAMPLE)
        if max(ids) >= tokenizer.size or _SAMPLE not in tokenizer.decode(ids):
            raise ApiError(502, "the upstream's vocabulary is not this model's; serve the model that it runs")
        marker = props.get("media_marker", "") if props.get("modalities", {}).get("vision") else ""
        return Facts(int(length), ids[0] == tokenizer.bos_id, model or "", marker)

    def request(self) -> tuple[str, Json]:
        job = self.job
        body = job.params.llama_server_body(ids=job.prompt.json) | job.sampling
        body |= {"stop": [], "n_predict": job.max_tokens, "stream": True, "return_tokens": True, "samplers": _SAMPLERS}
        body |= {"model": job.facts.model, "repeat_penalty": body.pop("repetition_penalty")}
        # It reads its own `top_k` of 0 as off, and no longer takes -1 for a window as long as the context.
        body["top_k"] = max(body["top_k"], 0)
        for window in body.keys() & {"repeat_last_n", "dry_penalty_last_n"}:
            body[window] = body[window] if 0 <= body[window] < job.facts.context else job.facts.context
        if "logit_bias" in body:
            body["logit_bias"] = list(body["logit_bias"].items())
        if job.top_logprobs is not None:
            body["n_probs"] = max(job.top_logprobs, 1)
        if job.images:
            data = [image.partition(",")[2] for image in job.images]
            body["prompt"] = {"prompt_string": self._marked_text(), "multimodal_data": data}
        return "/completion", body

    async def check_images(self, ask: Ask) -> None:
        self._compare(await _tokenize(ask, self.job.facts.model, self._text()))

    def read(self, data: bytes) -> Output:
        event = _decode(data)
        if event.error:
            raise UpstreamFault(event.error)
        ids, lead = event.tokens, b""
        if event.tokens_predicted - self._total != len(ids) and event.content:
            ids, lead = self._restore(event)
        self._total = event.tokens_predicted
        output = Output(ids, self._total, prompt_tokens=event.tokens_evaluated)
        if event.completion_probabilities and not event.stop:
            count = self.job.top_logprobs or 0
            output.logprobs = [
                Logprob.of(each.id, each.logprob, ((top.id, top.logprob) for top in each.top_logprobs), count, lead)
                for each in event.completion_probabilities
            ]
        if event.stop:
            self.has_ended = self.is_finished = True
            output.is_cut = event.stop_type == "limit"
            output.cached = max(event.timings.cache_n, 0) if event.timings else 0
        return output

    def _restore(self, event: _Event) -> tuple[list[int], bytes]:
        """Ids for the event's whole text, and the part of it whose own ids were not sent.

        Of a character that spans tokens, only the last id is sent. The count also jumps where a draft model's tokens
        are accepted together, and then nothing is lost.
        """
        tokenizer, text = self._tokenizer, event.content.encode()
        lead = text.removesuffix(b"".join(map(tokenizer.token_bytes, event.tokens)))
        if not lead:
            return event.tokens, lead
        ids = tokenizer.encode([PromptPart(event.content, True)], continues=True)
        if tokenizer.decode(ids) != event.content:  # A normalizer changed it.
            ids = list(map(_byte_tokens(tokenizer).__getitem__, text))
        return ids, lead

    def _text(self) -> str:
        """The prompt as text, without a BOS that the engine adds itself."""
        job, tokenizer = self.job, self._tokenizer
        ids = job.prompt_ids
        text = tokenizer.decode(ids) if job.is_resumed else job.params.prompt
        return text.removeprefix(tokenizer.decode(ids[:1])) if job.facts.add_bos else text

    def _marked_text(self) -> str:
        job, text = self.job, self._text()
        if not job.facts.media_marker:
            raise no_images("llama-server runs with no vision projector; start it with --mmproj")
        pieces = text.split(job.placeholder)
        if len(pieces) != len(job.images) + 1 or job.facts.media_marker in text:
            raise no_images("the engine takes them only beside text, and text in this request would pass for an image")
        return job.facts.media_marker.join(pieces)


async def _tokenize(ask: Ask, model: str, text: str) -> list[int]:
    """As it would tokenize a prompt."""
    answer = await ask("/tokenize", {"model": model, "content": text, "add_special": True, "parse_special": True})
    return msgspec.convert(answer["tokens"], list[int])


def _only_model(listing: Json) -> str:
    names: list[str] = [card["id"] for card in listing["data"]]
    if len(names) != 1:
        raise ApiError(502, f"the upstream is a router with {len(names)} models; name one with --upstream-model")
    return names[0]


@lru_cache(maxsize=4)
def _byte_tokens(tokenizer: Tokenizer) -> dict[int, int]:
    """Each byte's own token. A vocabulary in which a character can span tokens has them."""
    spellings = map(tokenizer.token_bytes, range(tokenizer.size))
    return {spelling[0]: token for token, spelling in enumerate(spellings) if len(spelling) == 1}
