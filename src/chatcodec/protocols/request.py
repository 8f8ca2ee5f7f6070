"""`ClientRequest`, which every protocol's request becomes, and helpers that read JSON with errors by path."""

from collections.abc import Iterator, Mapping
from typing import Any

import msgspec
from msgspec import Struct

from chatcodec.base.errors import RequestError
from chatcodec.base.records import Json
from chatcodec.engines import Sampling
from chatcodec.params import ChatParams

_KINDS = {str: "text", dict: "an object", list: "a list", bool: "true or false"}


class ToolName(Struct, frozen=True):
    """A tool as the client knows it. The model knows only functions, with flat names."""

    name: str
    namespace: str | None = None
    is_custom: bool = False
    """It takes free text. The model is offered a function with the one argument `input`."""


class ClientRequest(Struct, kw_only=True):
    fields: Json
    """What `ChatTemplate.apply` takes."""
    sampling: Sampling
    model: str = ""
    stream: bool = False
    include_usage: bool = False
    stops: tuple[str, ...] = ()
    max_tokens: int | None = None
    n: int = 1
    top_logprobs: int | None = None
    """None for no log probabilities, and 0 for those of the sampled tokens alone."""
    thinking_budget: int | None = None
    images: tuple[str, ...] = ()
    """Data URLs. Each has left its number in the messages; see `images_for`."""
    tool_names: dict[str, ToolName] = {}
    """The custom and namespaced tools, by the name that the model knows."""
    ignored: list[str] = []
    """The names of unknown fields and of tools that were left out, for the log."""
    hides_reasoning: bool = False
    """The client wants the reasoning only in an opaque form, to send back."""
    echo: Json = {}
    """The fields that a Responses reply repeats."""
    items: bytes | None = None
    """The JSON of a Responses request's whole input, if the response is to be stored."""

    def images_for(self, params: ChatParams) -> list[str]:
        """The images in the order of the prompt, in which tool results may have been sorted."""
        numbers = params.image_sources if self.images else []
        if sorted(numbers) != sorted(map(str, range(len(self.images)))):
            raise RequestError("this template has no place for some of the images", "messages")
        return [self.images[int(number)] for number in numbers]

    def tool(self, name: str) -> ToolName:
        return self.tool_names.get(name) or ToolName(name)


def decode(body: bytes) -> Json:
    """A request's body as an object."""
    try:
        return msgspec.json.decode(body.decode("utf-8-sig"), type=dict[str, Any])
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise RequestError(f"the body must be a JSON object in UTF-8 ({error})") from None


def present(fields: Mapping[str, Any]) -> Json:
    """A copy without the nulls, since a null is a field left out."""
    return {key: value for key, value in fields.items() if value is not None}


def convert[Record](fields: Json, kind: type[Record]) -> Record:
    try:
        return msgspec.convert(fields, kind, str_keys=True)
    except msgspec.ValidationError as error:
        for key in fields if len(fields) > 1 else ():  # Each field is tried alone, to name the one at fault.
            convert({key: fields[key]}, kind)
        raise RequestError(str(error), next(iter(fields))) from None


def get[Value](holder: Json, key: str, kind: type[Value], path: str = "", default: Value | None = None) -> Value:
    """A member of this type. With no `default` it is required. `path` is where `holder` is."""
    value = holder.get(key)
    value = default if value is None else value
    if not isinstance(value, kind):
        raise RequestError(f"must be {_KINDS[kind]}", f"{path}.{key}" if path else key)
    return value


def objects(given: Any, path: str) -> Iterator[tuple[Json, str]]:
    """Each object of a list, with its path. One with a `type` has it as text."""
    if type(given) is not list:
        raise RequestError("must be a list", path)
    for at, each in enumerate(given):
        if type(each) is not dict:
            raise RequestError("must be an object", f"{path}[{at}]")
        get(each, "type", str, f"{path}[{at}]", "")
        yield each, f"{path}[{at}]"


def renamed(error: RequestError, names: Mapping[str, str]) -> RequestError:
    """An error about a Chat Completions field, in the words of the protocol that the field came from."""
    return RequestError(error.reason, names.get(error.path, error.path))
