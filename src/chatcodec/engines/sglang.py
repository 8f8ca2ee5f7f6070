"""SGLang's server, through its `/generate` route."""

from typing import Any

import msgspec

from chatcodec.base.records import Json
from chatcodec.engines.engine import Job, Output
from chatcodec.engines.http_api import HttpApi, UpstreamFault, message_of


class _Info(msgspec.Struct):
    completion_tokens: int = 0
    finish_reason: Json | None = None


class _Event(msgspec.Struct):
    output_ids: list[int] = []
    meta_info: _Info = msgspec.field(default_factory=_Info)
    error: Any = None


class Sglang(HttpApi):
    path = "/generate"

    def body(self, job: Job) -> Json:
        sampling = {"sampling_seed" if key == "seed" else key: value for key, value in job.sampling.items()}
        # Some versions refuse a request that could fill the context to its last token.
        fills_context = job.prompt.count + job.max_tokens == job.facts.context
        sampling["max_new_tokens"] = max(job.max_tokens - fills_context, 1)
        sampling |= {"stop_token_ids": sorted(job.end_ids), "skip_special_tokens": False, "no_stop_trim": True}
        if grammar := job.params.eager_grammar:
            sampling["ebnf"] = grammar
        return {"input_ids": job.prompt.json, "sampling_params": sampling, "stream": True}

    def read(self, data: bytes) -> Output:
        event = msgspec.json.decode(data, type=_Event)
        ending = event.meta_info.finish_reason
        if event.error or (ending and ending["type"] not in ("stop", "length")):
            raise UpstreamFault(message_of(event.error or ending))
        # An event holds all ids so far or only the new ones, as the engine was started. The count tells which are new.
        new = event.meta_info.completion_tokens - self._total
        if not 0 <= new <= len(event.output_ids):
            raise UpstreamFault("its stream lacks `output_ids`; upgrade it")
        self._total += new
        self.is_finished = ending is not None
        ids = event.output_ids[len(event.output_ids) - new :]
        return Output(ids, self._total, ending is not None and ending["type"] == "length")
