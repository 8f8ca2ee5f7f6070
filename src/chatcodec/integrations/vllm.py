"""Offline vLLM, as batch and RL jobs use it: a turn's `ChatParams` as the arguments of `LLM.generate`."""

from collections.abc import Sequence
from typing import Any

from chatcodec.base.records import Json
from chatcodec.engines import Sampling
from chatcodec.engines.job import end_ids_of
from chatcodec.engines.vllm import structured_outputs
from chatcodec.params import ChatParams

__all__ = ["structured_outputs", "to_vllm"]


def to_vllm(
    params: ChatParams, *, images: Sequence[Any] = (), backend: str = "xgrammar", **options: Any
) -> tuple[Json, Any]:
    """The prompt and the `SamplingParams` for `LLM.generate`. Give an output's `token_ids` to `params.parse`.

    `options` are fields of `SamplingParams`, and win over the model's defaults. `max_tokens` is by default the rest of
    the context, and `structured_outputs=None` samples with no grammar. `images` are PIL images, one for each image
    part. `backend` is vLLM's structured-output backend, if it was told to use "guidance".
    """
    from vllm import SamplingParams
    from vllm.sampling_params import StructuredOutputsParams

    if "structured_outputs" not in options and (grammar := structured_outputs(params, backend)):
        options["structured_outputs"] = StructuredOutputsParams(**grammar)
    options["stop_token_ids"] = sorted(end_ids_of(params).union(options.get("stop_token_ids") or ()))
    defaults = Sampling().resolve(params.sampling, params.tokenizer.size)
    sampling = SamplingParams(**defaults | {"max_tokens": None, "skip_special_tokens": False} | options)
    prompt: Json = {"prompt_token_ids": params.tokenize_prompt()}
    return prompt | ({"multi_modal_data": {"image": list(images)}} if images else {}), sampling
