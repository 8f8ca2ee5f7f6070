"""A vLLM endpoint plugin: with `VLLM_PLUGINS=chatcodec`, `vllm serve` answers its chat routes through chatcodec.

Our routes go in front of vLLM's, and hand token ids to its engine in the same process. All are under `/v1`, which is
what vLLM's `--api-key` guards. Its model list stays its own, since that names the LoRA adapters.
"""

import secrets
from argparse import Namespace
from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Any

from chatcodec.base.records import Json
from chatcodec.engines import ApiError, Engine, Facts, Job, Logprob, Output
from chatcodec.engines.errors import no_images, refusal
from chatcodec.engines.vllm import VllmSampling, sampling_params, structured_outputs
from chatcodec.loading import sampling_defaults
from chatcodec.server import create_routes
from chatcodec.template import ChatTemplate


class Plugin:
    """vLLM makes one from the entry point, and calls its two methods in order before it takes requests."""

    name = "chatcodec"
    required_tasks = ("generate",)

    def attach_router(self, app: Any) -> None:
        """The routes need the model, which only `init_state` is told."""
        self._app = app

    async def init_state(self, engine_client: Any, state: Any, args: Namespace) -> None:
        from vllm.renderers.chat_utils import load_chat_template

        config = engine_client.model_config
        template = ChatTemplate.load(
            config.tokenizer,
            config.tokenizer_revision,
            token=config.hf_token,
            template=load_chat_template(args.chat_template),
            sampling=sampling_defaults(config.get_diff_sampling_param()),
        )
        _ = template.tokenizer, template.format  # A model that cannot be served stops the start.
        options = args.default_chat_template_kwargs
        routes = create_routes(
            template,
            _InProcess(engine_client, state.openai_serving_models),
            state.openai_serving_models.model_name(),
            guard=False,
            defaults={"chat_template_kwargs": options} if options else None,
        )
        self._app.router.routes[:0] = [route for route in routes if not route.path.startswith("/v1/models")]


class _InProcess(Engine):
    """`client` is vLLM's `EngineClient`, and `models` its list of served models."""

    sampling = VllmSampling

    def __init__(self, client: Any, models: Any) -> None:
        self._client = client
        self._models = models

    async def facts(self, refresh: bool = False) -> Facts:
        return Facts(self._client.model_config.max_model_len)

    def generate(self, job: Job) -> AsyncGenerator[Output]:
        fields = sampling_params(job)
        if cap := self._client.model_config.override_generation_config.get("max_new_tokens"):
            fields["max_tokens"] = min(fields["max_tokens"], cap)
        grammar = structured_outputs(job.params, self._client.vllm_config.structured_outputs_config.backend)
        return self._stream(job, {"prompt_token_ids": job.prompt_ids}, fields, grammar)

    async def _stream(self, job: Job, prompt: Json, fields: Json, grammar: Json | None) -> AsyncGenerator[Output]:
        """Closing vLLM's generator aborts its request. It merges the tokens that wait for a slow reader."""
        from vllm.entrypoints.serve.exception_handling.error_response import create_error_response
        from vllm.exceptions import VLLMError
        from vllm.sampling_params import RequestOutputKind, SamplingParams, StructuredOutputsParams

        total = 0
        try:
            sampling = SamplingParams(
                **fields,
                structured_outputs=grammar and StructuredOutputsParams(**grammar),
                output_kind=RequestOutputKind.DELTA,
                detokenize=False,
            )
            results = self._client.generate(
                await self._with_images(job, prompt),
                sampling,
                f"chatcodec-{secrets.token_hex(12)}",
                lora_request=self._models.lora_requests.get(job.model),
                reasoning_ended=True,  # Our grammar covers the reasoning, so no reasoning parser may delay it.
            )
            async with aclosing(results):
                async for result in results:
                    total += len(result.outputs[0].token_ids)
                    yield _output(result, total, job.top_logprobs or 0)
        except (VLLMError, ValueError, OSError) as fault:
            error = create_error_response(fault).error  # This leaves out what vLLM would not show a client.
            if error.code < 500:
                raise refusal(job.facts.context, error.message) from None
            raise ApiError(error.code, f"vLLM failed: {error.message}", code="upstream_error") from fault

    async def _with_images(self, job: Job, prompt: Json) -> Any:
        """vLLM's input for its engine. Its renderer expands each image's placeholder, and changes no other id."""
        from vllm.multimodal.media import MediaConnector

        if salt := job.sampling.get("cache_salt"):
            prompt["cache_salt"] = salt
        if job.images:
            if not self._client.model_config.is_multimodal_model:
                raise no_images("the model that vLLM runs takes none")
            decode = MediaConnector().fetch_image_async
            prompt["multi_modal_data"] = {"image": [await decode(image) for image in job.images]}
        (rendered,) = await self._client.renderer.render_cmpl_async([prompt])
        return rendered


def _output(result: Any, total: int, top_logprobs: int) -> Output:
    choice = result.outputs[0]
    if choice.finish_reason not in (None, "stop", "length"):
        raise ApiError(502, f"vLLM ended the generation with {choice.finish_reason!r}", code="upstream_error")
    logprobs = [
        Logprob.of(token, top[token].logprob, ((other, each.logprob) for other, each in top.items()), top_logprobs)
        for token, top in zip(choice.token_ids, choice.logprobs or (), strict=False)
    ]
    counts = result.num_cached_tokens or 0, len(result.prompt_token_ids or ())
    return Output(list(choice.token_ids), total, choice.finish_reason == "length", logprobs, *counts)
