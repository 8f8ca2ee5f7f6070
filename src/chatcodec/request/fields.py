"""An OpenAI chat request, checked and split by who needs each field: the template, or the grammar."""

from collections.abc import Mapping
from typing import Any, Literal

from msgspec import Struct

from chatcodec.errors import RequestError
from chatcodec.limits import Limits
from chatcodec.request.exact import message_list
from chatcodec.request.reading import check_nesting
from chatcodec.request.typed import Json, plain

# These steer the sampler or the server. They never reach the template, whatever names it reads.
_IGNORED = frozenset(
    """frequency_penalty logit_bias logprobs max_completion_tokens max_tokens metadata min_p model n presence_penalty
    repetition_penalty seed service_tier stop store stream stream_options temperature top_k top_logprobs top_p
    user""".split()  # noqa: SIM905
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


def read_request(given: Any, limits: Limits) -> Request:
    if type(given) is not dict:
        given = dict(given) if isinstance(given, Mapping) else plain(given)
        if type(given) is not dict:
            raise RequestError("a request must be an object with `messages`")
    request = Request(message_list(given.get("messages")), given.get("tools"))
    if len(given) > 1 + ("tools" in given):
        rest = {
            k: v for k, v in given.items() if v is not None and k not in _IGNORED and k not in ("messages", "tools")
        }
        if rest:
            _read_options(request, plain(rest), limits)
    return request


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
    request.demand = Demand(
        *_tool_choice(fields.get("tool_choice", "auto")),
        _take(fields, "parallel_tool_calls", bool, "true or false", True),
        *_response_format(fields.get("response_format", {"type": "text"})),
        _take(fields, "grammar", str, "GBNF text") or None,
    )
    if isinstance(fields.get("reasoning"), dict) and "effort" in fields["reasoning"]:
        fields.setdefault("reasoning_effort", fields.pop("reasoning")["effort"])
    request.variables = fields | options


def _tool_choice(choice: Any) -> tuple[Literal["auto", "required", "none"], str | None]:
    if choice in ("auto", "required", "none"):
        return choice, None
    if isinstance(choice, dict) and choice.get("type", "function") == "function":
        function = choice.get("function", choice)
        if isinstance(function, dict) and isinstance(function.get("name"), str):
            return "required", function["name"]
    raise RequestError('must be "auto", "required", "none" or a function with a name', "tool_choice")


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
