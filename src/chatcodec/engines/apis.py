"""How each upstream engine is asked for a generation from ids, and how its stream is read.

None is told any stop string, since an engine trims or delays its text for one. The parser and `Stops` find them.
"""

import re
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable
from typing import Any, ClassVar

import msgspec
from msgspec import Struct

from chatcodec.base.records import Json, PromptPart
from chatcodec.engines.engine import Facts, Job, Output
from chatcodec.protocols.errors import ApiError
from chatcodec.tokens import Tokenizer

Ask = Callable[[str, Json | None], Awaitable[Any]]
"""Gets a path's JSON from the upstream, or posts a body to it."""

_SAMPLE = "Both tokenizers must agree on this."
_PROMPT_ECHO = re.compile(rb'"prompt_token_ids":\s*\[').search
"""vLLM's first event repeats the prompt's ids. Cutting them out is far quicker than passing over them as JSON."""


class Failed(Exception):
    """The upstream reported a fault. The text is its own, and may hold secrets."""


class Protocol(ABC):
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


class _LlamaEvent(Struct):
    content: str = ""
    tokens: list[int] = []
    tokens_predicted: int = 0
    stop: bool = False
    stop_type: str = ""
    error: Any = None


class LlamaCpp(Protocol):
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
        event = msgspec.json.decode(data, type=_LlamaEvent)
        if event.error:
            raise Failed(message_of(event.error))
        is_whole = event.tokens_predicted - self._total == len(event.tokens)
        self._total, self.is_finished = event.tokens_predicted, event.stop
        chunk = event.tokens if is_whole else self._respell(event.content)
        return Output(chunk, self._total, event.stop_type == "limit")

    def _respell(self, text: str) -> list[int] | str:
        """Of a character that spans tokens, only the last id is sent. Only in ids can a marker be told from text."""
        ids = self._tokenizer.encode([PromptPart(text, True)], continues=True)
        return ids if self._tokenizer.decode(ids) == text else text


class _VllmChoice(Struct):
    text: str = ""
    token_ids: list[int] | None = None
    finish_reason: str | None = None


class _VllmEvent(Struct):
    choices: list[_VllmChoice] = []
    error: Any = None


class Vllm(Protocol):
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
        event = msgspec.json.decode(data, type=_VllmEvent)
        choice = event.choices[0] if event.choices else _VllmChoice()
        if event.error or choice.finish_reason not in (None, "stop", "length"):
            raise Failed(message_of(event.error or f"it ended with {choice.finish_reason!r}"))
        if choice.token_ids is None and choice.text:
            raise Failed("it ignores `return_token_ids`; upgrade it")
        ids = choice.token_ids or []
        self._total += len(ids)
        self.is_finished = choice.finish_reason is not None
        return Output(ids, self._total, choice.finish_reason == "length")


class _SglangInfo(Struct):
    completion_tokens: int = 0
    finish_reason: Json | None = None


class _SglangEvent(Struct):
    output_ids: list[int] = []
    meta_info: _SglangInfo = msgspec.field(default_factory=_SglangInfo)
    error: Any = None


class Sglang(Protocol):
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
        event = msgspec.json.decode(data, type=_SglangEvent)
        ending = event.meta_info.finish_reason
        if event.error or (ending and ending["type"] not in ("stop", "length")):
            raise Failed(message_of(event.error or ending))
        # An event holds all ids so far or only the new ones, as the engine was started. The count tells which are new.
        new = event.meta_info.completion_tokens - self._total
        if not 0 <= new <= len(event.output_ids):
            raise Failed("its stream lacks `output_ids`; upgrade it")
        self._total += new
        self.is_finished = ending is not None
        ids = event.output_ids[len(event.output_ids) - new :]
        return Output(ids, self._total, ending is not None and ending["type"] == "length")


PROTOCOLS: dict[str, type[Protocol]] = {"llama.cpp": LlamaCpp, "vllm": Vllm, "sglang": Sglang}


def message_of(error: Any) -> str:
    """The text of an error, in whichever of its usual wrappings."""
    while isinstance(error, dict) and (inner := error.get("error") or error.get("message") or error.get("detail")):
        error = inner
    return str(error)
