"""SGLang's server, through its `/generate` route."""

from contextlib import suppress
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from chatcodec.base.records import Json
from chatcodec.engines.errors import no_images
from chatcodec.engines.http_api import Ask, HttpApi, UpstreamFault
from chatcodec.engines.job import Facts, Logprob, Output
from chatcodec.engines.sampling import Count, Sampling
from chatcodec.tokens import Tokenizer

_NAMES = {"seed": "sampling_seed", "min_tokens": "min_new_tokens"}
_RESERVE = 256
"""It keeps a few tokens of the context for itself, and more with a draft model."""


class _Sampling(Sampling, frozen=True):
    min_tokens: Count | None = None


class _Info(Struct, gc=False):
    completion_tokens: int = 0
    prompt_tokens: int = 0
    cached_tokens: int = 0
    finish_reason: Json | None = None
    # An entry is `[logprob, id, text]`. Only the new ones are decoded.
    output_token_logprobs: tuple[msgspec.Raw, ...] = ()
    output_top_logprobs: tuple[msgspec.Raw, ...] | None = ()


class _Event(Struct, gc=False):
    output_ids: list[int] = []
    meta_info: _Info = msgspec.field(default_factory=_Info)
    error: Any = None


_decode = msgspec.json.Decoder(_Event).decode


class Sglang(HttpApi):
    sampling = _Sampling

    @classmethod
    async def discover(cls, ask: Ask, tokenizer: Tokenizer, context: int | None, model: str | None) -> Facts:
        """Where its cache is smaller than the model's context, the cache is what bounds a request."""
        facts = await super().discover(ask, tokenizer, context, model)
        with suppress(UpstreamFault, KeyError):  # A router in front of it does not tell.
            return replace(facts, context=min(facts.context, (await ask("/server_info", None))["max_req_len"]))
        return facts

    def request(self) -> tuple[str, Json]:
        job = self.job
        sampling = {_NAMES.get(key, key): value for key, value in job.sampling.items()}
        # It refuses a limit that could pass its context, and with none it takes all that fits. `read` keeps ours.
        may_not_fit = job.images or job.prompt.count + job.max_tokens + _RESERVE > job.facts.context
        sampling["max_new_tokens"] = None if may_not_fit else job.max_tokens
        if "min_new_tokens" in sampling:
            sampling["min_new_tokens"] = min(sampling["min_new_tokens"], job.max_tokens)
        sampling |= {"stop_token_ids": sorted(job.end_ids), "skip_special_tokens": False, "no_stop_trim": True}
        if grammar := job.params.eager_grammar:
            sampling["ebnf"] = grammar
        body = {"input_ids": job.prompt.json, "sampling_params": sampling, "stream": True}
        if job.top_logprobs is not None:
            body |= {"return_logprob": True, "top_logprobs_num": job.top_logprobs}
        return "/generate", body | ({"image_data": job.images} if job.images else {})

    async def check_images(self, ask: Ask) -> None:
        """It passes over images that its model cannot see. Most of its image processors turn ids back into text."""
        if not (await ask("/model_info", None))["has_image_understanding"]:
            raise no_images("the model that SGLang runs takes none")
        text = self._tokenizer.decode(self.job.prompt_ids)
        self._compare((await ask("/tokenize", {"prompt": text, "add_special_tokens": False}))["tokens"])

    def read(self, data: bytes) -> Output:
        event = _decode(data)
        info, limit = event.meta_info, self.job.max_tokens
        ending = info.finish_reason
        if event.error or (ending and ending["type"] not in ("stop", "length")):
            raise UpstreamFault(event.error or ending)
        # An event holds all ids so far or only the new ones, as the engine was started. The count tells which are new.
        # Its list of ids can be ahead of its count, since it goes on growing while the event waits to be sent.
        is_cumulative = len(event.output_ids) >= info.completion_tokens
        start = self._total if is_cumulative else 0
        new = max(min(info.completion_tokens, limit) - self._total, 0)
        ids = event.output_ids[start : start + new]
        if len(ids) < new:
            raise UpstreamFault("its stream lacks `output_ids`; upgrade it")
        self._total += new
        has_stopped = ending is not None and ending["type"] == "stop" and info.completion_tokens <= limit
        self.has_ended = self.is_finished = ending is not None or self._total == limit
        is_cut = self.has_ended and not has_stopped
        logprobs = self._logprobs(info, slice(start, start + new)) if info.output_token_logprobs else ()
        return Output(ids, self._total, is_cut, logprobs, info.cached_tokens, info.prompt_tokens)

    def _logprobs(self, info: _Info, new: slice) -> list[Logprob]:
        chosen = map(msgspec.json.decode, info.output_token_logprobs[new])
        tops = map(msgspec.json.decode, (info.output_top_logprobs or ())[new])
        count = self.job.top_logprobs or 0
        return [
            Logprob.of(token, logprob, ((other, value) for value, other, _ in next(tops, None) or ()), count)
            for logprob, token, _ in chosen
        ]
