"""A `chat_handler` for llama-cpp-python, which takes the place of its templating, tokenizing, grammars and parsing.

    llama = llama_cpp.Llama("model.gguf", chat_handler=ChatHandler())

`python -m chatcodec.integrations.llama_cpp` runs llama-cpp-python's own server with this handler, and its own options.
"""

import os
import random
from collections.abc import Iterator
from typing import Any

import msgspec

from chatcodec.base.errors import RequestError
from chatcodec.base.records import Json
from chatcodec.engines import ApiError, Job
from chatcodec.engines.llama_cpp_python import RANDOM_SEED, Generation, facts_of
from chatcodec.engines.llama_server import LlamaSampling
from chatcodec.engines.sampling import SEEDS
from chatcodec.protocols import Reply, chat
from chatcodec.template import ChatTemplate

_FIELDS = frozenset(
    """frequency_penalty function_call functions logit_bias logprobs max_tokens messages min_p mirostat_eta mirostat_tau
    presence_penalty repeat_penalty response_format seed stop stream temperature tool_choice tools top_k top_logprobs
    top_p typical_p""".split()  # noqa: SIM905
)
"""The arguments of `Llama.create_chat_completion` that a Chat Completions request has by the same name."""


class ChatHandler:
    """`template` is by default the model's own. `fields` go into every request, such as `enable_thinking=False`."""

    def __init__(self, template: ChatTemplate | None = None, **fields: Any) -> None:
        self._given = template
        self._fields = fields
        self._last: tuple[Any, ChatTemplate] | None = None

    def __call__(
        self,
        *,
        llama: Any,
        model: str | None = None,
        logits_processor: Any = None,
        grammar: Any = None,
        mirostat_mode: int = 0,
        tfs_z: float = 1.0,  # llama.cpp has dropped this sampler.
        **arguments: Any,
    ) -> Json | Iterator[Json]:
        """Any argument that `create_chat_completion` does not have is an option of the template."""
        body = self._fields | {key: value for key, value in arguments.items() if key in _FIELDS and value is not None}
        options = {key: value for key, value in arguments.items() if key not in _FIELDS}
        body["chat_template_kwargs"] = body.get("chat_template_kwargs", {}) | options
        body["mirostat"] = mirostat_mode
        body.setdefault("seed", _next_seed(llama))
        if body.get("max_tokens", 1) <= 0:
            del body["max_tokens"]
        request, template, facts = chat.read(body, LlamaSampling), self._template(llama), facts_of(llama)
        if request.n > 1 or request.thinking_budget is not None:
            raise RequestError("`n` and a thinking budget need `chatcodec serve`")
        params = template.apply(request.fields)
        if grammar is not None and params.grammar:
            raise RequestError("it cannot go with tools or `response_format`", "grammar")
        try:
            job = Job.create(
                template,
                params,
                facts,
                max_tokens=request.max_tokens,
                sampling=request.sampling,
                top_logprobs=request.top_logprobs,
                images=request.images,
            )
        except ApiError as error:
            if error.code != "context_length_exceeded":
                raise
            count = len(params.tokenize_prompt(add_bos=facts.add_bos))
            # Its callers, and its server, know an overflow by this class and these words.
            raise ValueError(f"Requested tokens ({count}) exceed context window of {facts.context}") from None
        reply = Reply(params, request, job.prompt.count)
        writer = chat.Writer(request, model or llama.model_path, [reply])
        chunks = _chunks(Generation(llama, job, logits_processor or (), grammar), reply, writer)
        if request.stream:
            return map(_plain, chunks)
        for _ in chunks:
            pass
        whole = _plain(writer.whole())
        message = whole["choices"][0]["message"]
        message["content"] = message["content"] or ""  # Its server refuses a null, when the client sends this back.
        return whole

    def _template(self, llama: Any) -> ChatTemplate:
        """One handler can serve several models in turn, as it does in llama-cpp-python's server."""
        if self._given:
            return self._given
        if self._last is None or self._last[0] is not llama:
            self._last = llama, ChatTemplate.from_tokenizer(llama)
        return self._last[1]


def _next_seed(llama: Any) -> int:
    """A model that was given a seed repeats its series of answers, as it does with its own handlers."""
    seed = llama.__getstate__()["seed"]
    return -1 if seed == RANDOM_SEED else random.Random(seed).randrange(SEEDS)


def _chunks(generation: Generation, reply: Reply, writer: chat.Writer) -> Iterator[Json]:
    yield from writer.begin()
    for output in generation.outputs():
        yield from writer.write(reply.feed(output))
        if reply.is_over:
            break
    yield from writer.write(reply.finish())
    yield from writer.end()


def _plain(value: Json) -> Json:
    """The writer leaves some parts encoded."""
    return msgspec.json.decode(msgspec.json.encode(value), type=dict[str, Any])


def main() -> None:
    """Its settings also come from the environment, so a model that names no `chat_format` gets ours."""
    from llama_cpp.llama_chat_format import register_chat_completion_handler
    from llama_cpp.server.__main__ import main as serve

    register_chat_completion_handler("chatcodec")(ChatHandler())
    os.environ.setdefault("CHAT_FORMAT", "chatcodec")
    serve()


if __name__ == "__main__":
    main()
