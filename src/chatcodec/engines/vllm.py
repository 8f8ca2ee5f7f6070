"""vLLM's server, through its `/v1/completions` route."""

import re
from typing import Any

import msgspec

from chatcodec.base.records import Json
from chatcodec.engines.engine import Job, Output
from chatcodec.engines.http_api import HttpApi, UpstreamFault, message_of

_PROMPT_ECHO = re.compile(rb'"prompt_token_ids":\s*\[').search
"""vLLM's first event repeats the prompt's ids. Cutting them out is far quicker than passing over them as JSON."""


class _Choice(msgspec.Struct):
    text: str = ""
    token_ids: list[int] | None = None
    finish_reason: str | None = None


class _Event(msgspec.Struct):
    choices: list[_Choice] = []
    error: Any = None


class Vllm(HttpApi):
    path = "/v1/completions"

    def body(self, job: Job) -> Json:
        grammar = job.params.eager_grammar
        return {
            "model": job.facts.model,
            "prompt": job.prompt.json,
            "max_tokens": job.max_tokens,
            "stream": True,
            "return_token_ids": True,
            "skip_special_tokens": False,
            "stop_token_ids": sorted(job.end_ids),
            **({"structured_outputs": {"grammar": grammar}} if grammar else {}),
            **job.sampling,
        }

    def read(self, data: bytes) -> Output:
        if not self._total and (echo := _PROMPT_ECHO(data)):
            data = data[: echo.end()] + data[data.index(b"]", echo.end()) :]
        event = msgspec.json.decode(data, type=_Event)
        choice = event.choices[0] if event.choices else _Choice()
        if event.error or choice.finish_reason not in (None, "stop", "length"):
            raise UpstreamFault(message_of(event.error or f"it ended with {choice.finish_reason!r}"))
        if choice.token_ids is None and choice.text:
            raise UpstreamFault("it ignores `return_token_ids`; upgrade it")
        ids = choice.token_ids or []
        self._total += len(ids)
        self.is_finished = choice.finish_reason is not None
        return Output(ids, self._total, choice.finish_reason == "length")
