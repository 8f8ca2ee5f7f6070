"""Reads a Chat Completions request. The other protocols are translated to this one first.

Each field goes to the template, the server or the engine. One that changes nothing is accepted, an unknown one is
listed for the log, and one that would change the result and cannot be honoured is refused.
"""

from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct

from chatcodec.base.errors import RequestError
from chatcodec.base.records import Json
from chatcodec.engines import ENGINE_FIELDS, Sampling
from chatcodec.protocols.content import take_images
from chatcodec.protocols.request import ClientRequest, convert, get, present
from chatcodec.protocols.tools import Toolbox, custom_calls_as_functions

type _Count = Annotated[int, Meta(ge=-1, lt=2**31)]
"""-1 is no limit, as llama.cpp's clients send it."""
type _Stop = Annotated[str, Meta(max_length=256)]


class _StreamOptions(Struct, frozen=True):
    include_usage: bool | None = None


class _ServerFields(Struct, frozen=True):
    model: Annotated[str, Meta(max_length=1000)] = ""
    stream: bool = False
    stream_options: _StreamOptions = _StreamOptions()
    stop: _Stop | Annotated[tuple[_Stop, ...], Meta(max_length=32)] = ()
    max_tokens: _Count | None = None
    max_completion_tokens: _Count | None = None
    n: Annotated[int, Meta(ge=1, le=64)] = 1
    logprobs: bool = False
    top_logprobs: Annotated[int, Meta(ge=0, le=20)] = 0
    thinking_budget: _Count | None = None


class _Thinking(Struct, frozen=True):
    """Anthropic's object, which other hosted APIs have taken up."""

    type: Literal["enabled", "adaptive", "between_tools", "disabled"] | None = None
    budget_tokens: _Count | None = None
    display: str | None = None


class _Reasoning(Struct, frozen=True):
    """OpenAI's object, with OpenRouter's additions."""

    effort: str | None = None
    enabled: bool | None = None
    exclude: bool | None = None
    max_tokens: _Count | None = None


class _ThinkingFields(Struct, frozen=True):
    thinking: _Thinking | bool | None = None
    reasoning: _Reasoning = _Reasoning()


_FOR_TEMPLATE = frozenset(
    """add_generation_prompt chat_template_kwargs continue_final_message documents enable_thinking grammar messages
    parallel_tool_calls reasoning_effort response_format tool_choice tools""".split()  # noqa: SIM905
)
_HARMLESS = frozenset(
    """betas cache_control cache_prompt client_metadata diagnostics inference_geo max_tool_calls metadata
    prediction prompt_cache_key prompt_cache_options prompt_cache_retention safety_identifier service_tier speed
    storage_routing store user verbosity""".split()  # noqa: SIM905
)
_KNOWN = _FOR_TEMPLATE.union(_HARMLESS, _ServerFields.__struct_fields__, _ThinkingFields.__struct_fields__)
_SPELLINGS = {
    "n_predict": "max_tokens",
    "repeat_penalty": "repetition_penalty",
    "thinking_budget_tokens": "thinking_budget",
    "thinking_token_budget": "thinking_budget",
}
_ONLY_VALUE: Json = {
    "add_special_tokens": False,
    "background": False,
    "best_of": 1,
    "echo": False,
    "ignore_eos": False,
    "include_stop_str_in_output": False,
    "modalities": ["text"],
    "n_probs": 0,
    "stop_token_ids": [],
    "use_beam_search": False,
}
_REFUSALS = {
    "chat_template": "a request cannot supply a template; start the server with --template FILE",
    "functions": "is not supported; use `tools`",
    "function_call": "is not supported; use `tool_choice`",
    "conversation": "is not supported; use `previous_response_id`",
    "prompt": "is not supported; send the conversation itself",
    "trusted_roles": "a request cannot make its own text trusted",
    **dict.fromkeys(
        ("ebnf", "guided_choice", "guided_grammar", "guided_json", "guided_regex", "json_schema", "regex"),
        "is not supported; use `response_format` or `grammar`",
    ),
    "structured_outputs": "is not supported; use `response_format` or `grammar`",
    **dict.fromkeys(
        ("audio", "compaction", "lora", "moderation", "prompt_logprobs", "samplers", "truncate_prompt_tokens"),
        "is not supported; remove it",
    ),
    "min_new_tokens": "is not supported; use `min_tokens`",
}
_SWITCHES = ("enable_thinking", "thinking", "reasoning_effort")


def read_fields(
    given: Json, sampling: type[Sampling], defaults: Json | None, toolbox: Toolbox | None = None
) -> ClientRequest:
    """`toolbox` holds the tools of another protocol's request, which are then not among its fields."""
    fields = present(given)
    for spelling in _SPELLINGS.keys() & fields.keys():
        fields.setdefault(_SPELLINGS[spelling], fields.pop(spelling))
    unknown = [key for key in fields if key not in _KNOWN and key not in sampling.__struct_fields__]
    for key in unknown:
        _refuse(key, fields[key])
    if "chat_template" in get(fields, "chat_template_kwargs", dict, default={}):
        raise RequestError(_REFUSALS["chat_template"], "chat_template_kwargs.chat_template")
    hides_reasoning = ("thinking" in fields or "reasoning" in fields) and _read_thinking(fields)
    if defaults:
        _add_defaults(fields, defaults)
    own = convert(fields, _ServerFields)
    if 0 in (own.max_completion_tokens, own.max_tokens):
        raise RequestError("must be 1 or more", "max_tokens" if own.max_tokens == 0 else "max_completion_tokens")
    toolbox = toolbox or Toolbox.of_chat(fields)
    toolbox.put_in(fields)
    messages, images = take_images(fields.get("messages"))
    fields["messages"] = custom_calls_as_functions(messages)
    return ClientRequest(
        fields={key: value for key, value in fields.items() if key in _FOR_TEMPLATE},
        sampling=convert(fields, sampling),
        model=own.model,
        stream=own.stream,
        include_usage=bool(own.stream_options.include_usage),
        stops=tuple(filter(None, (own.stop,) if isinstance(own.stop, str) else own.stop)),
        max_tokens=_limit(own.max_completion_tokens or own.max_tokens),
        n=own.n,
        top_logprobs=own.top_logprobs if own.logprobs or own.top_logprobs else None,
        thinking_budget=_limit(own.thinking_budget),
        images=images,
        tool_names=toolbox.names,
        ignored=[key for key in unknown if key not in _ONLY_VALUE] + toolbox.ignored,
        hides_reasoning=hides_reasoning,
    )


def _limit(count: int | None) -> int | None:
    return None if count == -1 else count


def _refuse(key: str, value: Any) -> None:
    if key in _REFUSALS:
        raise RequestError(_REFUSALS[key], key)
    if key in _ONLY_VALUE and value != _ONLY_VALUE[key]:
        raise RequestError(f"only {msgspec.json.encode(_ONLY_VALUE[key]).decode()} is supported", key)
    if key in ENGINE_FIELDS:
        raise RequestError("is a sampling field of another engine than this server's; remove it", key)


def _read_thinking(fields: Json) -> bool:
    """Spell the objects about thinking as a switch, an effort and a budget. Returns whether to hide the reasoning."""
    given = convert(fields, _ThinkingFields)
    thinking, reasoning = given.thinking, given.reasoning
    if reasoning.exclude:
        raise RequestError("is not supported; leave `reasoning_content` unread", "reasoning.exclude")
    found = {"enable_thinking": reasoning.enabled, "reasoning_effort": reasoning.effort}
    found_budget = reasoning.max_tokens
    if isinstance(thinking, _Thinking):
        found["enable_thinking"] = thinking.type and thinking.type != "disabled"
        found_budget = thinking.budget_tokens
    elif thinking is not None:
        found["enable_thinking"] = thinking
    for key, value in present({**found, "thinking_budget": found_budget}).items():
        fields.setdefault(key, value)
    return isinstance(thinking, _Thinking) and thinking.display == "omitted"


def _add_defaults(fields: Json, defaults: Json) -> None:
    """A request that sets the thinking switch or the effort, in any spelling, gets the default of neither."""
    options = fields.get("chat_template_kwargs", {})
    has_switch = any(key in fields or key in options for key in _SWITCHES)

    def applied(settings: Json) -> Json:
        return {key: value for key, value in settings.items() if not (has_switch and key in _SWITCHES)}

    if options := applied(defaults.get("chat_template_kwargs", {})) | options:
        fields["chat_template_kwargs"] = options
    if "grammar" in fields:  # It rules the whole output, so there is no reasoning to close.
        fields.setdefault("thinking_budget", -1)
    for key, value in applied(defaults).items():
        fields.setdefault(key, value)
