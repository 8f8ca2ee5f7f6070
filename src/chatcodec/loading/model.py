"""What a model says about its chat format, wherever it was read from."""

from collections.abc import Mapping
from typing import Any

from msgspec import Struct

_SAMPLING = {
    "temperature": (0, 100),
    "top_p": (0, 1),
    "top_k": (-1, 2**31 - 1),
    "min_p": (0, 1),
    "repetition_penalty": (0.01, 100),
    "frequency_penalty": (-2, 2),
    "presence_penalty": (-2, 2),
}


class ModelSource(Struct, frozen=True):
    templates: dict[str, str]
    """Jinja text by name. A single template is named "default". Empty if the model has none."""
    special_tokens: dict[str, str]
    """The named tokens that a template sees as variables, such as `bos_token`."""
    end_tokens: tuple[str, ...]
    """The tokens that end a generation, the EOS first."""
    sampling: dict[str, float] = {}
    """The sampling defaults that the model's makers give."""


def sampling_defaults(settings: Mapping[str, Any]) -> dict[str, float]:
    """The usable sampling fields of a `generation_config.json`. A `do_sample` of false is a temperature of 0."""
    found = {
        name: int(value) if name == "top_k" else value
        for name, (least, most) in _SAMPLING.items()
        if type(value := settings.get(name, "")) in (int, float) and least <= value <= most
    }
    return found | {"temperature": 0} if settings.get("do_sample") is False else found
