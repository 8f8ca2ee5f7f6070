"""llama.cpp's llama-server, through its `/completion` route."""

from typing import Any

import msgspec

from chatcodec.base.records import Json, PromptPart
from chatcodec.engines.engine import Facts, Job, Output
from chatcodec.engines.errors import ApiError
from chatcodec.engines.http_api import Ask, HttpApi, UpstreamFault, message_of
from chatcodec.tokens import Tokenizer

_SAMPLE = "Both tokenizers must agree on this."


class _Event(msgspec.Struct):
    content: str = ""
    tokens: list[int] = []
    tokens_predicted: int = 0
    stop: bool = False
    stop_type: str = ""
    error: Any = None


class LlamaServer(HttpApi):
    path = "/completion"
    reuses_connections = False  # It can close a connection after a stream with no notice.

    @classmethod
    async def discover(cls, ask: Ask, tokenizer: Tokenizer, context: int | None, model: str | None) -> Facts:
        length = context or (await ask("/props", None))["default_generation_settings"]["n_ctx"]
        ids = (await ask("/tokenize", {"content": _SAMPLE, "add_special": True}))["tokens"]
        if max(ids) >= tokenizer.size or _SAMPLE not in tokenizer.decode(ids):
            raise ApiError(502, "the upstream's vocabulary is not this model's; serve the model that it runs")
        return Facts(int(length), ids[0] == tokenizer.bos_id)

    def body(self, job: Job) -> Json:
        sampling = dict(job.sampling)
        if "repetition_penalty" in sampling:
            sampling["repeat_penalty"] = sampling.pop("repetition_penalty")
        if "logit_bias" in sampling:
            sampling["logit_bias"] = list(sampling["logit_bias"].items())
        body = job.params.llama_server_body(ids=job.prompt.json)
        return body | sampling | {"stop": [], "n_predict": job.max_tokens, "stream": True, "return_tokens": True}

    def read(self, data: bytes) -> Output:
        event = msgspec.json.decode(data, type=_Event)
        if event.error:
            raise UpstreamFault(message_of(event.error))
        is_whole = event.tokens_predicted - self._total == len(event.tokens)
        self._total, self.is_finished = event.tokens_predicted, event.stop
        chunk = event.tokens if is_whole else self._respell(event.content)
        return Output(chunk, self._total, event.stop_type == "limit")

    def _respell(self, text: str) -> list[int] | str:
        """Of a character that spans tokens, only the last id is sent. Only in ids can a marker be told from text."""
        ids = self._tokenizer.encode([PromptPart(text, True)], continues=True)
        return ids if self._tokenizer.decode(ids) == text else text
