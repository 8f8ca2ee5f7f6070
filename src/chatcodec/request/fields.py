"""An OpenAI chat request, checked and split by who needs each field: the template, or the grammar."""

from collections.abc import Collection, Iterable, Mapping
from typing import Any, Literal

from msgspec import Struct

from chatcodec.base.errors import RequestError
from chatcodec.base.limits import Limits
from chatcodec.base.records import Json
from chatcodec.request.exact import message_list
from chatcodec.request.reading import check_nesting
from chatcodec.request.typed import plain

# But for the last two, these steer the sampler or the server. They never reach the template, whatever names it reads.
_NO_OPTIONS = frozenset(
    """frequency_penalty logit_bias logprobs max_completion_tokens max_tokens metadata min_p model n presence_penalty
    repetition_penalty seed service_tier stop store stream stream_options temperature top_k top_logprobs top_p
    user messages tools""".split()  # noqa: SIM905
)
_OWN_VARIABLES = ("messages", "tools", "documents", "add_generation_prompt", "continue_final_message")


class Demand(Struct, frozen=True):
    """What the output must be."""

    tool_choice: Literal["auto", "required", "none"] = "auto"
    tool_name: str | None = None
    parallel: bool = True
    schema: Json | bool | None = None
    strict: bool = False
    grammar: str | None = None
    allowed: tuple[str, ...] | None = None
    """The names of the tools that may be called, if not all."""


FREE = Demand()


class Request(Struct):
    """`messages` is a copy that nothing changes. `tools` is still the caller's, as it may be known from before."""

    messages: list[Any]
    tools: Any = None
    documents: list[Json] | None = None
    add_generation_prompt: bool = True
    continued: bool | str = False
    variables: Json = {}
    demand: Demand = FREE


def request_fields(given: Any) -> Json:
    fields = dict(given) if isinstance(given, Mapping) else plain(given)
    if type(fields) is not dict:
        raise RequestError("a request must be an object with `messages`")
    return fields


def read_request(given: Any, limits: Limits) -> Request:
    if type(given) is not dict:
        given = request_fields(given)
    tools = given.get("tools")
    tools = tools if tools is None or type(tools) in (list, tuple) else plain(tools)
    request = Request(message_list(given.get("messages")), tools)
    if not _NO_OPTIONS.issuperset(given):
        rest = {key: value for key, value in given.items() if key not in _NO_OPTIONS and value is not None}
        _read_options(request, plain(rest), limits)
    return request


def indices_of(messages: list[Any], roles: Collection[str]) -> frozenset[int]:
    if not isinstance(roles, Iterable):
        raise RequestError("must be a list of roles", "trusted_roles")
    roles = [roles] if isinstance(roles, str) else list(roles)
    return frozenset(at for at, each in enumerate(messages) if isinstance(each, dict) and each.get("role") in roles)


def refuse_template(options: Mapping[str, Any]) -> None:
    if options.get("chat_template") is not None:
        raise RequestError("a request cannot supply a template: give it to ChatTemplate", "chat_template")


def _take(fields: Json, key: str, kinds: type | tuple[type, ...], what: str, default: Any = None, at: str = "") -> Any:
    value = fields.pop(key, None)
    if value is not None and not isinstance(value, kinds):
        raise RequestError(f"must be {what}", at + key)
    return default if value is None else value


def _read_options(request: Request, fields: Json, limits: Limits) -> None:
    refuse_template(fields)
    check_nesting(fields, limits, "the request")
    options = _take(fields, "chat_template_kwargs", dict, "an object", {})
    for key in options.keys() & _OWN_VARIABLES:
        raise RequestError("must be a field of the request itself", f"chat_template_kwargs.{key}")
    if "functions" in fields and not request.tools:  # OpenAI's older names for tools and their choice.
        request.tools = fields.pop("functions")
        fields.setdefault("tool_choice", fields.pop("function_call", "auto"))
    request.continued = _take(fields, "continue_final_message", (bool, str), "true, false or a key", False)
    request.add_generation_prompt = _take(fields, "add_generation_prompt", bool, "true or false", not request.continued)
    if request.continued and request.add_generation_prompt:
        raise RequestError("cannot go with add_generation_prompt", "continue_final_message")
    documents = _take(fields, "documents", (list, tuple), "a list")
    for at, document in enumerate(documents or ()):
        if not isinstance(document, (dict, str)):
            raise RequestError("must be an object, such as one with a title and a text", f"documents[{at}]")
    request.documents = [{"text": each} if isinstance(each, str) else each for each in documents or ()] or None
    choice, allowed = _allowed_tools(fields.get("tool_choice", "auto"))
    request.demand = Demand(
        *_tool_choice(choice),
        _take(fields, "parallel_tool_calls", bool, "true or false", True),
        *_response_format(fields.get("response_format", {"type": "text"})),
        _take(fields, "grammar", str, "GBNF text") or None,
        allowed,
    )
    if isinstance(fields.get("reasoning"), dict) and "effort" in fields["reasoning"]:
        fields.setdefault("reasoning_effort", fields.pop("reasoning")["effort"])
    request.variables = fields | options


def _tool_choice(choice: Any) -> tuple[Literal["auto", "required", "none"], str | None]:
    if choice in ("auto", "required", "none"):
        return choice, None
    if (name := _function_name(choice)) is None:
        raise RequestError('must be "auto", "required", "none", a function with a name or allowed_tools', "tool_choice")
    return "required", name


def _allowed_tools(choice: Any) -> tuple[Any, tuple[str, ...] | None]:
    """The mode and the names of an `allowed_tools` choice. Any other choice comes back as it is."""
    if not isinstance(choice, dict) or choice.get("type") != "allowed_tools":
        return choice, None
    match choice.get("allowed_tools", choice):
        case {"mode": "auto" | "required" as mode, "tools": [_, *_] as tools}:
            if len(names := tuple(filter(None, map(_function_name, tools)))) == len(tools):
                return mode, names
    raise RequestError('must have the mode "auto" or "required", and named functions as `tools`', "tool_choice")


def _function_name(choice: Any) -> str | None:
    is_function = isinstance(choice, dict) and choice.get("type", "function") == "function"
    function = choice.get("function", choice) if is_function else None
    name = function.get("name") if isinstance(function, dict) else None
    return name if isinstance(name, str) else None


def _response_format(given: Any) -> tuple[Json | bool | None, bool]:
    kind = given.get("type") if isinstance(given, dict) else None
    if kind == "text":
        return None, False
    if kind not in ("json_object", "json_schema"):
        raise RequestError('must have the type "text", "json_object" or "json_schema"', "response_format")
    at = "response_format.json_schema." if "json_schema" in given else "response_format."
    described = given.get("json_schema", given)
    if not isinstance(described, dict) or (kind == "json_schema" and described.get("schema") is None):
        raise RequestError("must be an object with a `schema`", "response_format.json_schema")
    schema = _take(dict(described), "schema", (dict, bool), "a JSON Schema", {"type": "object"}, at)
    return schema, described.get("strict") is True
