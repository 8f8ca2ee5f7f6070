"""vLLM's server, through `/v1/completions`, or with images through `/inference/v1/generate`. Both take ids.

`sampling_params` also serves vLLM in this process: see `chatcodec.integrations.vllm_plugin`.
"""

import re
from collections.abc import Iterator
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from chatcodec.base.records import Json
from chatcodec.engines.http_api import HttpApi, UpstreamFault
from chatcodec.engines.job import Job, Logprob, Output
from chatcodec.engines.sampling import Count, Sampling, Words
from chatcodec.params import ChatParams

_PROMPT_ECHO = re.compile(rb'"prompt_token_ids":\s*\[').search
"""vLLM's first event repeats the prompt's ids. Cutting them out is far quicker than passing over them as JSON."""


class VllmSampling(Sampling, frozen=True):
    min_tokens: Count | None = None
    bad_words: Words | None = None
    allowed_token_ids: Annotated[list[Count], Meta(min_length=1, max_length=1024)] | None = None
    cache_salt: Annotated[str, Meta(min_length=1, max_length=1024)] | None = None


def structured_outputs(params: ChatParams, backend: str = "xgrammar") -> dict[str, str] | None:
    """The grammar for one of vLLM's backends, or None if the output is free.

    vLLM masks every special token out of a `grammar`, which keeps them out of strings. A model whose markers are
    special tokens could then not write them, so for it the same GBNF goes inside a structural tag.
    """
    if not (grammar := params.eager_grammar):
        return None
    tokenizer = params.tokenizer
    if backend.startswith("guidance"):  # It would convert GBNF in a way that changes its language.
        return {"grammar": params.lark_grammar(tokenizer)}
    special = (marker for marker in params.preserved_tokens if tokenizer.controls.get(marker) in tokenizer.special_ids)
    if not any(marker.replace('"', '\\"') in grammar for marker in special):
        return {"grammar": grammar}
    tag = {"type": "structural_tag", "format": {"type": "grammar", "grammar": grammar}}
    return {"structural_tag": msgspec.json.encode(tag).decode()}


def sampling_params(job: Job) -> Json:
    """The fields of vLLM's `SamplingParams`, but for the grammar. `cache_salt` is not one of them."""
    fields: Json = job.sampling | {"max_tokens": job.max_tokens, "stop_token_ids": sorted(job.end_ids)}
    fields.pop("cache_salt", None)
    if "min_tokens" in fields:
        fields["min_tokens"] = min(fields["min_tokens"], job.max_tokens)
    return fields | {"skip_special_tokens": False, "logprobs": job.top_logprobs}


class _Entry(Struct):
    token_id: int
    logprob: float | None
    top_logprobs: list[_Entry] = []


class _Logprobs(Struct):
    """`/inference/v1/generate` fills `content`. `/v1/completions` fills the others, and names a token `token_id:5`."""

    content: list[_Entry] | None = None
    token_logprobs: list[float | None] = []
    top_logprobs: list[dict[str, float] | None] = []

    def read(self, ids: list[int], count: int) -> Iterator[Logprob]:
        for entry in self.content or ():
            top = ((each.token_id, each.logprob) for each in entry.top_logprobs)
            yield Logprob.of(entry.token_id, entry.logprob, top, count)
        for token, logprob, named in zip(ids, self.token_logprobs, self.top_logprobs, strict=False):
            top = ((int(name.removeprefix("token_id:")), value) for name, value in (named or {}).items())
            yield Logprob.of(token, logprob, top, count)


class _Choice(Struct, gc=False):
    text: str = ""
    token_ids: list[int] | None = None
    logprobs: _Logprobs | None = None
    finish_reason: str | None = None


class _Details(Struct):
    cached_tokens: int | None = None


class _Usage(Struct):
    prompt_tokens: int = 0
    prompt_tokens_details: _Details | None = None


class _Event(Struct, gc=False):
    choices: tuple[_Choice, ...] = ()
    usage: _Usage | None = None
    error: Any = None


_decode = msgspec.json.Decoder(_Event).decode


class Vllm(HttpApi):
    sampling = VllmSampling

    def request(self) -> tuple[str, Json]:
        job = self.job
        fields = sampling_params(job) | {"structured_outputs": structured_outputs(job.params)}
        body: Json = {"model": job.facts.model, "stream": True, "stream_options": {"include_usage": True}}
        body["cache_salt"] = job.sampling.get("cache_salt")
        if job.images:
            parts = [{"type": "image_url", "url": image} for image in job.images]
            given: Json = {"token_ids": job.prompt.json, "content_parts": parts, "sampling_params": fields}
            return "/inference/v1/generate", body | given | {"reasoning_ended": True}
        given = {"prompt": job.prompt.json, "return_token_ids": True, "return_tokens_as_token_ids": True}
        return "/v1/completions", body | given | fields

    def read(self, data: bytes) -> Output:
        if not self._total and (echo := _PROMPT_ECHO(data)):
            data = data[: echo.end()] + data[data.index(b"]", echo.end()) :]
        event = _decode(data)
        if event.error:
            raise UpstreamFault(event.error)
        if not event.choices:  # The counts come in an event of their own, after the last token.
            usage, self.is_finished = event.usage or _Usage(), self.has_ended
            cached = usage.prompt_tokens_details and usage.prompt_tokens_details.cached_tokens
            return Output([], self._total, cached=cached or 0, prompt_tokens=usage.prompt_tokens)
        choice = event.choices[0]
        if choice.token_ids is None and choice.text:
            raise UpstreamFault("it ignores `return_token_ids`; upgrade it")
        ids = choice.token_ids or []
        self._total += len(ids)
        output = Output(ids, self._total)
        if choice.logprobs:
            output.logprobs = list(choice.logprobs.read(ids, self.job.top_logprobs or 0))
        if reason := choice.finish_reason:
            if reason not in ("stop", "length"):
                raise UpstreamFault(f"it ended with {reason!r}")
            self.has_ended, output.is_cut = True, reason == "length"
        return output
