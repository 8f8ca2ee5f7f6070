"""A request's sampling fields, and the values that an engine is sent for them.

Engines have different defaults: llama.cpp cuts to the 40 likeliest tokens, vLLM reads the model's
`generation_config.json`, and SGLang does neither. So the fields on which they differ are always sent: from the request,
else from the model's files, else with the value that changes nothing.
"""

from collections.abc import Mapping
from typing import Annotated

import msgspec
from msgspec import Meta, Struct

from chatcodec.base.errors import RequestError
from chatcodec.base.records import Json

type Share = Annotated[float, Meta(ge=0, le=1)]
type Amount = Annotated[float, Meta(ge=0, le=1000)]
type Count = Annotated[int, Meta(ge=0, lt=2**31)]
type Words = Annotated[list[Annotated[str, Meta(min_length=1, max_length=64)]], Meta(max_length=128)]
type _Penalty = Annotated[float, Meta(ge=-2, le=2)]

SEEDS = 2**31 - 1
"""Every engine takes a seed below this."""
_COLDEST = 1e-5
"""Dividing by a temperature far below this overflows the logits, and then any token can be drawn."""
_NEUTRAL = {"temperature": 1.0, "top_p": 1.0, "top_k": -1, "min_p": 0.0, "repetition_penalty": 1.0}


class Sampling(Struct, frozen=True, omit_defaults=True):
    """The fields that every engine takes. An engine's subclass adds its own, and no other field reaches it."""

    temperature: Annotated[float, Meta(ge=0, le=2)] | None = None
    top_p: Share | None = None
    top_k: Annotated[int, Meta(ge=-1, lt=2**31)] | None = None
    min_p: Share | None = None
    frequency_penalty: _Penalty | None = None
    presence_penalty: _Penalty | None = None
    repetition_penalty: Annotated[float, Meta(gt=0, le=2)] | None = None
    logit_bias: dict[Count, Annotated[float, Meta(ge=-100, le=100)]] | None = None
    seed: int | None = None

    def resolve(self, defaults: Mapping[str, float], vocabulary_size: int) -> Json:
        """These fields over the model's `defaults`, in a form that all engines read alike. A `top_k` of -1 is off."""
        if max(self.logit_bias or (0,)) >= vocabulary_size:
            raise RequestError(f"its keys must be token ids, from 0 to {vocabulary_size - 1}", "logit_bias")
        fields: Json = {**_NEUTRAL, **defaults, **msgspec.to_builtins(self)}
        if fields["temperature"] < _COLDEST:
            fields["temperature"] = 0.0
        if fields["top_k"] == 0:
            fields["top_k"] = -1
        if fields["top_p"] == 0:
            fields |= {"top_p": 1.0, "top_k": 1}
        if (seed := fields.pop("seed", -1)) != -1:
            fields["seed"] = seed % SEEDS
        return fields
