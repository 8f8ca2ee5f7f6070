"""Sorts a request's fields by who reads them. A field that nobody here reads is refused, unless it changes nothing."""

from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from chatcodec.base.errors import RequestError
from chatcodec.engines.engine import Sampling
from chatcodec.request.reading import MEDIUM

_Count = Annotated[int, Meta(ge=1)]
_Stop = Annotated[str, Meta(max_length=256)]


class _StreamOptions(Struct, frozen=True):
    include_usage: bool | None = None


class Delivery(Struct, frozen=True):
    """The fields that the server itself reads."""

    stream: bool = False
    stream_options: _StreamOptions = _StreamOptions()
    stop: _Stop | Annotated[tuple[_Stop, ...], Meta(max_length=32)] = ()
    max_tokens: _Count | None = None
    max_completion_tokens: _Count | None = None

    @property
    def stops(self) -> list[str]:
        return list(filter(None, (self.stop,) if isinstance(self.stop, str) else self.stop))


_FOR_LIBRARY = frozenset(
    """add_generation_prompt chat_template_kwargs continue_final_message documents enable_thinking grammar messages
    parallel_tool_calls reasoning reasoning_effort response_format thinking tool_choice tools""".split()  # noqa: SIM905
)
_HARMLESS = frozenset(
    """cache_prompt metadata model prediction prompt_cache_key prompt_cache_retention safety_identifier service_tier
    store user""".split()  # noqa: SIM905
)
_KNOWN = _FOR_LIBRARY.union(_HARMLESS, Delivery.__struct_fields__, Sampling.__struct_fields__)
_ONLY_VALUE: dict[str, Any] = {
    "n": 1,
    "best_of": 1,
    "logprobs": False,
    "top_logprobs": 0,
    "modalities": ["text"],
    "verbosity": "medium",
}
_ONLY_KEY = {"reasoning": "effort", "thinking": "type"}
_REFUSALS = {
    "chat_template": "a request cannot supply a template; start the server with --template FILE",
    "functions": "is not supported; use `tools`",
    "function_call": "is not supported; use `tool_choice`",
}
_MEDIA_PARTS = frozenset((*MEDIUM, "file", "input_file"))
_SEEDS = 2**31 - 1
"""Every engine takes a seed below this."""
_COLDEST = 1e-5
"""Dividing by a temperature far below this overflows the logits, and then any token can be drawn."""


def read_fields(body: bytes, vocabulary_size: int) -> tuple[dict[str, Any], Delivery, dict[str, Any]]:
    """The request for `apply`, the server's own fields, and the sampling fields. A null is a field left out."""
    try:
        given = msgspec.json.decode(body.decode("utf-8-sig"), type=dict[str, Any])
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise RequestError(f"the body must be a JSON object in UTF-8 ({error})") from None
    fields = {key: value for key, value in given.items() if value is not None}
    _refuse_unsupported(fields)
    _refuse_media(fields.get("messages"))
    request = {key: value for key, value in fields.items() if key in _FOR_LIBRARY}
    return request, _convert(fields, Delivery), _sampling(_convert(fields, Sampling), vocabulary_size)


def _convert[Record](fields: dict[str, Any], kind: type[Record]) -> Record:
    try:
        return msgspec.convert(fields, kind, str_keys=True)
    except msgspec.ValidationError as error:
        for key in fields if len(fields) > 1 else ():  # Each field is tried alone, to name the one at fault.
            _convert({key: fields[key]}, kind)
        raise RequestError(str(error), next(iter(fields))) from None


def _sampling(sampling: Sampling, vocabulary_size: int) -> dict[str, Any]:
    """Values that engines disagree on are put in a form that they all take."""
    fields: dict[str, Any] = msgspec.to_builtins(sampling)
    if max(sampling.logit_bias or (0,)) >= vocabulary_size:
        raise RequestError(f"its keys must be token ids, from 0 to {vocabulary_size - 1}", "logit_bias")
    if sampling.temperature and sampling.temperature < _COLDEST:
        fields["temperature"] = 0.0
    if sampling.top_k == 0:
        fields["top_k"] = -1
    if sampling.top_p == 0:
        fields |= {"top_p": 1.0, "top_k": 1}
    if (seed := fields.pop("seed", -1)) != -1:
        fields["seed"] = seed % _SEEDS
    return fields


def _refuse_unsupported(fields: dict[str, Any]) -> None:
    for key, value in fields.items():
        if key in _ONLY_VALUE:
            if value != _ONLY_VALUE[key]:
                raise RequestError(f"only {msgspec.json.encode(_ONLY_VALUE[key]).decode()} is supported", key)
        elif key not in _KNOWN:
            remedy = "is not supported; remove it, or put it in `chat_template_kwargs` if the template reads it"
            raise RequestError(_REFUSALS.get(key, remedy), key[:100])
        elif key in _ONLY_KEY and isinstance(value, dict):
            if any(name != _ONLY_KEY[key] and member is not None for name, member in value.items()):
                raise RequestError(f"only its `{_ONLY_KEY[key]}` is supported", key)
        elif key == "chat_template_kwargs" and isinstance(value, dict) and "chat_template" in value:
            raise RequestError(_REFUSALS["chat_template"], f"{key}.chat_template")


def _refuse_media(messages: Any) -> None:
    """A template would write a placeholder for them, and the engine is sent ids alone."""
    reason = "this server takes text only, and fetches nothing"
    for at, message in enumerate(messages if type(messages) is list else ()):
        if type(message) is not dict:
            continue
        for key in ("images", "audio"):
            if message.get(key):
                raise RequestError(reason, f"messages[{at}].{key}")
        content = message.get("content")
        for place, part in enumerate(content if type(content) is list else ()):
            if type(part) is dict:
                # A part with no type is known by its key, except in a tool's result, where it is data.
                kinds = [str(part.get("type"))] if part.get("type") or message.get("role") == "tool" else part
                if not _MEDIA_PARTS.isdisjoint(kinds):
                    raise RequestError(reason, f"messages[{at}].content[{place}]")
