"""Checks each message of a request, and puts its content and calls in the form that the template takes.

After `read`, content is a string or a list of parts that the template shows, calls are in OpenAI's nested form, and
reasoning is under `reasoning_content`. Roles and the order of turns are left to `structure`.
"""

from collections.abc import Callable
from typing import Any

from chatcodec.base.errors import LimitError, RequestError
from chatcodec.base.limits import Limits
from chatcodec.base.records import Json
from chatcodec.jinja.tojson import to_json
from chatcodec.request.dialect import Dialect, Notes
from chatcodec.request.exact import REASONING_KEYS, is_unreasoned, tidied
from chatcodec.request.typed import decode_json

MEDIA = {
    "image": ("image", "image_url", "input_image"),
    "audio": ("audio", "audio_url", "input_audio"),
    "video": ("video", "video_url", "input_video"),
}
MEDIUM = {spelling: medium for medium, spellings in MEDIA.items() for spelling in spellings}
_NESTING = frozenset({dict, list, tuple})
CALLING = "assistant with calls"
RAW_ARGUMENTS = "invalid_json"
BROKEN_ARGUMENTS = f"arguments that are no JSON object were shown as the text of one argument, {RAW_ARGUMENTS}"
MOVED_MEDIA = "media in a tool's result were moved to a user turn"
"""A note, and also the key under which a result holds such parts until they are moved."""
_KNOWN_FIELDS = frozenset(
    {"role", "content", "tool_calls", "tool_call_id", "function_call", "repairs", *REASONING_KEYS}
)
_TEXT_PARTS = {"text": "text", "input_text": "text", "output_text": "text", "refusal": "refusal"}
_REASONING_PARTS = ("thinking", "reasoning")


class UnshownPart(RequestError):
    """The template has no place for a part of a message."""


def check_nesting(value: Any, limits: Limits, path: str) -> None:
    level = [value]
    for _ in range(limits.nesting):
        members = (each.values() if type(each) is dict else each for each in level)
        level = [member for each in members for member in each if type(member) in _NESTING]
        if not level:
            return
    raise LimitError(f"{path} nests more than {limits.nesting} levels deep; if that is intended, raise Limits.nesting")


def arguments_object(text: str, path: str) -> Json:
    arguments = decode_json(str.__str__(text), path) if text.strip() else None
    if isinstance(arguments, str):  # Some clients encode them twice.
        return arguments_object(arguments, path)
    if arguments is not None and type(arguments) is not dict:
        raise RequestError("must be a JSON object", path)
    return arguments or {}


def past_arguments(text: str) -> Json:
    """Text that is no JSON object, as a call that was cut short has, is kept whole under `RAW_ARGUMENTS`."""
    try:
        return arguments_object(text, "arguments")
    except RequestError:
        return {RAW_ARGUMENTS: text}


class Reader:
    """`shows_role(role)` and `shows_part(role, type)` ask the template about what is too rare to probe beforehand."""

    def __init__(
        self,
        dialect: Dialect,
        limits: Limits,
        shows_role: Callable[[str], bool],
        shows_part: Callable[[str, str], bool],
    ) -> None:
        self.shows_role = shows_role
        self.dialect = dialect
        self.limits = limits
        self.shows_part = shows_part

    def read(self, given: Any, at: int, notes: Notes) -> Json:
        """A copy, with its own calls and its own list of parts. It shares what is deeper with `given`."""
        if type(given) is not dict:
            raise RequestError("must be an object", f"messages[{at}]")
        if None in given.values() or not is_unreasoned(given):
            message = tidied(given)
            if message.get("reasoning_content") == "" and (other := message["thinking"] or message.get("reasoning")):
                message["reasoning_content"] = message["thinking"] = other
                notes.add("the reasoning was taken from the key that is not empty", at)
            if type(message.get("reasoning_content", "")) is not str:
                raise RequestError("must be text", f"messages[{at}].reasoning_content")
        else:
            message = given.copy()
        role, content = message.get("role"), message.get("content")
        if role not in ("assistant", "tool", "user", "system"):
            self._role(message, role, at, notes)
        if not content and type(message.get("refusal")) is str:
            message["content"] = message.pop("refusal")
            notes.add("the refusal became the content", at)
        elif content is not None and type(content) is not str:
            self._content(message, content, at, notes)
        if "tool_calls" in message or "function_call" in message:
            self._calls(message, at, notes)
        if type(message.get("tool_call_id", "")) is not str:
            raise RequestError("must be text", f"messages[{at}].tool_call_id")
        if not _KNOWN_FIELDS.issuperset(message):
            self._other_fields(message, at, notes)
        return message

    def _other_fields(self, message: Json, at: int, notes: Notes) -> None:
        dialect = self.dialect
        if type(message.get("name", "")) is not str:
            raise RequestError("must be text", f"messages[{at}].name")
        for key, value in message.items():
            if key in _KNOWN_FIELDS:
                continue
            is_read = (dialect.shows_names or message["role"] == "tool") if key == "name" else key in dialect.words
            if value and not (is_read or key is MOVED_MEDIA):
                notes.add(f"the field {key!r:.100} was left out, as this template does not read it", at)

    def _role(self, message: Json, role: Any, at: int, notes: Notes) -> None:
        dialect = self.dialect
        if type(role) is not str or not role:
            raise RequestError("must be text, such as `user` or `assistant`", f"messages[{at}].role")
        if role == "developer" and not dialect.developer:
            message["role"] = "system"
            notes.add("the developer role became system", at)
        elif role == "function" and role not in dialect.roles:
            message["role"] = "tool"
            notes.add("the function role became tool", at)
        elif role != "developer" and not self.shows_role(role):
            raise RequestError(f"this template has no role {role!r}", f"messages[{at}].role")

    def _content(self, message: Json, content: Any, at: int, notes: Notes) -> None:
        is_list = type(content) in (list, tuple)
        if message["role"] == "tool" and (type(content) is dict or (is_list and not all(map(_is_part, content)))):
            check_nesting(content, self.limits, f"messages[{at}].content")
            message["content"] = to_json(content)
            notes.add("the result was written as JSON text", at)
        elif is_list:
            self._parts(message, content, at, notes)
        else:
            raise RequestError("must be text, a list of parts or null", f"messages[{at}].content")

    def _parts(self, message: Json, content: list[Any], at: int, notes: Notes) -> None:
        role, parts, only_text = message["role"], [], True
        shown_as = CALLING if message.get("tool_calls") and self.dialect.calls else role
        for place, part in enumerate(content):
            path = f"messages[{at}].content[{place}]"
            if type(part) is str:
                part = {"type": "text", "text": part}
                notes.add("a bare string became a text part", at)
            kind = _part_type(part)
            if kind is None:
                raise RequestError("must be an object with a `type`", path)
            if kind in _TEXT_PARTS:
                text = part.get(_TEXT_PARTS[kind])
                if type(text) is not str:
                    raise RequestError("must be text", f"{path}.{_TEXT_PARTS[kind]}")
                if part.get("type") != "text":
                    part = part | {"type": "text", "text": text}
                    notes.add(f"a part of type {kind} became a text part", at)
            elif kind in _REASONING_PARTS and role == "assistant" and not self.dialect.reasoning_part:
                text = part.get(kind, part.get("text"))
                if type(text) is list and all(type(each) is dict and type(each.get("text")) is str for each in text):
                    text = "".join(each["text"] for each in text)  # As Mistral's API has it.
                if type(text) is not str:
                    raise RequestError("must be text", f"{path}.{kind}")
                message["reasoning_content"] = message["thinking"] = f"{message.get('reasoning_content', '')}{text}"
                notes.add("a thinking part became the reasoning", at)
                continue
            elif role == "tool" and not self._spellings(role, kind) and self._spellings("user", kind):
                message.setdefault(MOVED_MEDIA, []).append(self._other_part(part, kind, "user", path, at, notes))
                notes.add(MOVED_MEDIA, at)
                continue
            else:
                part, only_text = self._other_part(part, kind, shown_as, path, at, notes), False
            parts.append(part)
        is_wanted = self.dialect.refuses_samples or (len(parts) == 1 and role in self.dialect.wrapped)
        is_shown = (
            only_text
            and parts
            and all(part["text"] for part in parts)
            and (is_wanted or self.shows_part(shown_as, "text"))
        )
        if only_text and not is_shown:
            message["content"] = "\n".join([part["text"] for part in parts])
            notes.add("text parts were joined", at)
        else:
            message["content"] = parts

    def _spellings(self, role: str, kind: str) -> list[str]:
        """The types under which the template shows such a part, its own first."""
        if kind == self.dialect.reasoning or self.shows_part(role, kind):
            return [kind]
        return [spelling for spelling in MEDIA.get(MEDIUM.get(kind, ""), ()) if self.shows_part(role, spelling)]

    def _other_part(self, part: Json, kind: str, role: str, path: str, at: int, notes: Notes) -> Json:
        for spelling in self._spellings(role, kind):
            if spelling == kind:
                return {"type": kind, **part}
            notes.add(f"a part of type {kind} became one of type {spelling}", at)
            source = part.get(kind, part.get("url", ""))
            source = source.get("url", source) if type(source) is dict else source
            own = {key: value for key, value in part.items() if key not in (kind, "url")}
            return own | {"type": spelling, spelling: {"url": source} if spelling.endswith("_url") else source}
        raise UnshownPart(f"this template cannot show a part of type {kind!r} for the role {role}", path)

    def _calls(self, message: Json, at: int, notes: Notes) -> None:
        if "function_call" in message and not message.get("tool_calls"):
            message["tool_calls"] = [{"type": "function", "function": message.pop("function_call")}]
            notes.add("function_call became tool_calls", at)
        calls = message["tool_calls"]
        if type(calls) not in (list, tuple):
            raise RequestError("must be a list", f"messages[{at}].tool_calls")
        if not calls:
            del message["tool_calls"]
            notes.add("an empty tool_calls was removed", at)
            return
        if message["role"] != "assistant":
            raise RequestError("only an assistant message can have calls", f"messages[{at}].tool_calls")
        checked = message["tool_calls"] = []
        try:
            for call in calls:
                checked.append(self._call(call, at, notes))
        except RequestError as error:
            raise RequestError(error.reason, f"messages[{at}].tool_calls[{len(checked)}]{error.path}") from None

    def _call(self, original: Any, at: int, notes: Notes) -> Json:
        if type(original) is not dict:
            raise RequestError("must be an object")
        call: Json = original.copy()
        function = call.get("function")
        if function is None and "name" in call:
            function = call["function"] = {"name": call.pop("name"), "arguments": call.pop("arguments", None)}
            notes.add("a flat call was put under `function`", at)
        if type(function) is not dict:
            raise RequestError("must be an object with a name and arguments", ".function")
        name, given, wanted = function.get("name"), function.get("arguments"), self.dialect.arguments
        if type(name) is not str or not name:
            raise RequestError("must be the tool's name", ".function.name")
        if call.get("id") is not None and type(call["id"]) is not str:
            raise RequestError("must be text", ".id")
        if not call.get("type"):
            call["type"] = "function"
        arguments = given
        if given is None or (type(given) is str and (wanted == "object" or not given.strip())):
            arguments = past_arguments(given or "")
            if RAW_ARGUMENTS in arguments and arguments[RAW_ARGUMENTS] is given:
                notes.add(BROKEN_ARGUMENTS, at)
        if type(arguments) is dict:
            for value in arguments.values():
                if type(value) in _NESTING:
                    check_nesting(arguments, self.limits, f"messages[{at}].tool_calls")
                    break
            if wanted == "text":
                arguments = to_json(arguments)
        elif type(arguments) is not str:
            raise RequestError("must be a JSON object, or the text of one", ".function.arguments")
        if arguments is not given:
            call["function"] = {"name": name, "arguments": arguments}
            notes.add("arguments were written as JSON text" if wanted == "text" else "arguments became an object", at)
        return call


def _part_type(part: Any) -> str | None:
    if type(part) is not dict:
        return None
    kind = part.get("type") or next((key for key in (*MEDIUM, "text") if key in part), None)
    return kind if type(kind) is str else None


def _is_part(value: Any) -> bool:
    return type(value) is dict and type(kind := value.get("type")) is str and (kind in _TEXT_PARTS or kind in MEDIUM)
