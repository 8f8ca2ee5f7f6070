"""`Message` and `RenderInput`: typed views of request JSON that lose nothing of it."""

__lazy_modules__ = ["chatcodec.request.functions"]

import os
from codecs import BOM_UTF8
from collections.abc import Callable, Iterator, Mapping, Sequence
from types import SimpleNamespace
from typing import Any, Self

import msgspec

from chatcodec.base.errors import LimitError, RequestError
from chatcodec.base.records import Json
from chatcodec.request.functions import describe_function

type Content = str | list[Json] | None
_EXACT: tuple[tuple[Any, Any], ...] = (
    (str, str.__str__),
    (int, int.__int__),
    (float, float.__float__),
    (Mapping, dict),
    (Sequence, list),
    (os.PathLike, os.fspath),
)


def _split(data: Any, fields: Sequence[str], path: str) -> Json:
    """The known fields, and the rest as `extra`. An explicit null stays in `extra`, so that it is written back."""
    data = plain(data)
    if not isinstance(data, dict):
        raise RequestError("must be an object", path)
    if data.get(fields[0]) is None:
        raise RequestError("is required", f"{path}.{fields[0]}".removeprefix("request."))
    return {field: data.pop(field) for field in fields if data.get(field) is not None} | {"extra": data}


class _Typed(SimpleNamespace):
    def to_dict(self) -> Json:
        given = {field: value for field, value in vars(self).items() if value is not None and field != "extra"}
        result: Json = plain(given | {key: value for key, value in self.extra.items() if key not in given})
        return result

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), tuple(vars(self).values())


class Message(_Typed):
    """One turn. `role` is any text, and `extra` holds every key that has no field."""

    def __init__(
        self, role: str, content: Content = None, tool_calls: list[Any] | None = None, extra: Json | None = None
    ) -> None:
        self.role = role
        self.content = content
        self.tool_calls = tool_calls
        self.extra = extra or {}

    @classmethod
    def system(cls, content: Content, **extra: Any) -> Self:
        return cls("system", content, extra=extra)

    @classmethod
    def user(cls, content: Content, **extra: Any) -> Self:
        return cls("user", content, extra=extra)

    @classmethod
    def assistant(cls, content: Content = None, tool_calls: list[Any] | None = None, **extra: Any) -> Self:
        return cls("assistant", content, tool_calls, extra)

    @classmethod
    def from_dict(cls, data: Any, path: str = "message") -> Self:
        """From a dict or an OpenAI SDK object."""
        return cls(**_split(data, ("role", "content", "tool_calls"), path))


class RenderInput(_Typed):
    """A whole request. `extra` holds every key that has no field, and is passed to the template.

    Left as None, `add_generation_prompt` is false for `render` and true for `apply`.
    """

    def __init__(
        self,
        messages: Sequence[Any],
        tools: Sequence[Any] | None = None,
        documents: Sequence[Json] | None = None,
        add_generation_prompt: bool | None = None,
        extra: Json | None = None,
    ) -> None:
        self.messages = messages
        self.tools = tools
        self.documents = documents
        self.add_generation_prompt = add_generation_prompt
        self.extra = extra or {}

    @classmethod
    def from_dict(cls, data: Any) -> Self:
        fields = _split(data, ("messages", "tools", "documents", "add_generation_prompt"), "request")
        if not isinstance(fields["messages"], (list, tuple)):
            raise RequestError("must be a list of messages", "messages")
        messages = [Message.from_dict(each, f"messages[{n}]") for n, each in enumerate(fields.pop("messages"))]
        return cls(messages, **fields)

    @classmethod
    def from_json(cls, text: str | bytes) -> Self:
        text = text.removeprefix("\ufeff") if isinstance(text, str) else bytes(text).removeprefix(BOM_UTF8)
        return cls.from_dict(decode_json(text, "request"))

    def to_json(self) -> str:
        try:
            return msgspec.json.encode(self.to_dict()).decode()
        except UnicodeEncodeError:
            raise RequestError("the request holds a lone surrogate, which is not text") from None


def decode_json(text: str | bytes, path: str) -> Any:
    try:
        return msgspec.json.decode(text)
    except (msgspec.DecodeError, UnicodeError) as error:
        raise RequestError(f"is not valid JSON ({error})", path) from None
    except RecursionError:
        raise LimitError(f"{path} nests too deeply") from None


def plain(value: Any) -> Any:
    """A deep copy made of JSON's types, which are all that a template may see."""
    try:
        return msgspec.to_builtins(value, enc_hook=_simplify)
    except RecursionError:
        raise LimitError("the request nests too deeply, or holds itself") from None
    except TypeError as error:
        raise RequestError(f"the request cannot be read as JSON data: {error}") from None


def change_texts(value: Json | list[Any], change: Callable[[str], str]) -> None:
    """Change every text in `value`, but for the words that only say what something is. What it holds is copied."""
    holders: list[Any] = [value]
    for holder in holders:
        for key, member in holder.items() if type(holder) is dict else enumerate(holder):
            if isinstance(member, str):
                if member and key not in ("role", "type"):
                    holder[key] = change(member)
            elif type(member) in (dict, list):
                holder[key] = member = member.copy()
                holders.append(member)


def _simplify(value: Any) -> Any:
    if isinstance(value, _Typed):
        return value.to_dict()
    for kind, exact in _EXACT:
        if isinstance(value, kind):
            return exact(value)
    if hasattr(value, "model_dump") and not isinstance(value, type):
        return value.model_dump()
    if getattr(value, "ndim", None) == 0:  # A numpy scalar.
        return value.item()
    if getattr(getattr(value, "dtype", None), "kind", None) in ("O", "U"):  # pandas reads lists as such arrays.
        return value.tolist()
    if isinstance(value, Iterator) and not hasattr(value, "read"):  # An open file stands for a medium.
        raise TypeError(f"a {type(value).__name__} can be read only once, so pass a list")
    if callable(value) and hasattr(value, "__annotations__") and not isinstance(value, type):
        return describe_function(value)
    return f"<{type(value).__name__}>"  # Such as an image: templates only ask whether it is there.
