"""The last step before a render: ids, names, empty content, reasoning and roles, as the template's dialect has them."""

import re
from collections import deque
from hashlib import blake2b
from os import urandom
from string import ascii_letters, digits

from chatcodec.base.records import Json
from chatcodec.jinja.spans import like
from chatcodec.request.dialect import ABSENT, Dialect, Notes
from chatcodec.request.messages import as_parts, text_parts

_ALPHANUMERIC = bytes(ord((ascii_letters + digits)[byte % 62]) for byte in range(256))
_NAMED_ID = re.compile(r"functions\.(.+):\d+", re.DOTALL)


def new_id(dialect: Dialect, name: str, index: int) -> str:
    """An id that the template accepts, for the conversation's call number `index`."""
    if dialect.ids == "named":
        return f"functions.{name}:{index}"
    letters = urandom(24).translate(_ALPHANUMERIC).decode()
    return letters[:9] if dialect.ids == "nine" else f"call_{letters}"


def _nine(text: str) -> str:
    """The same nine characters for the same text, so that a conversation's prompt keeps its prefix."""
    return blake2b(text.encode(errors="surrogatepass"), digest_size=9).digest().translate(_ALPHANUMERIC).decode()


def _fitting_id(dialect: Dialect, given: str | None, name: str, index: int) -> str | None:
    if dialect.ids == "named":
        match = _NAMED_ID.fullmatch(given or "")
        return given if match and match[1] == name else new_id(dialect, name, index)
    if dialect.ids == "unused":
        return given
    if not given:
        return _nine(str(index))
    return given if dialect.ids == "any" or (len(given) == 9 and given.isalnum()) else _nine(given)


def link_results(dialect: Dialect, messages: list[Json], notes: Notes) -> None:
    """Give each call an id of the right shape, and each result its call's id and name."""
    calls: dict[str | None, Json] = {}
    waiting: deque[Json] = deque()
    count = 0
    for at, message in enumerate(messages):
        if "tool_calls" in message:
            waiting = deque(message["tool_calls"])
            for call in waiting:
                given = call.get("id")
                calls[given] = call
                fits = given and dialect.ids == "any"
                fitting = given if fits else _fitting_id(dialect, given, call["function"]["name"], count)
                if fitting is not given:
                    call["id"] = like(call["function"]["name"], fitting or "")
                    notes.add("call ids were put in the template's shape", at)
                count += 1
        elif message["role"] == "tool":
            given = message.get("tool_call_id")
            following = waiting.popleft() if waiting else None
            answered = calls.get(given) if given else following
            fitting = answered.get("id") if answered else _fitting_id(dialect, given, message.get("name", ""), count)
            if fitting and fitting != given:
                message["tool_call_id"] = fitting
                notes.add("call ids were put in the template's shape", at)
            if dialect.result_names and answered and not message.get("name"):
                message["name"] = answered["function"]["name"]
                notes.add("the result was given its tool's name", at)


def spell(dialect: Dialect, messages: list[Json], notes: Notes) -> None:
    for message in messages:
        role, content = message["role"], message.get("content")
        if role == "assistant" and ("reasoning_content" in message or dialect.needs_reasoning):
            content = _spell_reasoning(dialect, message, notes)
        if not content and not (content == "" and "" in dialect.beside_calls and "tool_calls" in message):
            _spell_nothing(dialect, message, notes)
            content = message.get("content")
        if role in dialect.wrapped and isinstance(content, str):
            message["content"] = text_parts(content)
            notes.add("strings were wrapped as text parts")
        if role == "tool" and dialect.result_role not in (None, "tool"):
            role = dialect.result_role
            notes.add(f"the tool role became {role}")
        message["role"] = dialect.roles.get(role, role)


def _spell_reasoning(dialect: Dialect, message: Json, notes: Notes) -> str | list[Json] | None:
    reasoning, key = message.get("reasoning_content", ""), dialect.reasoning
    if key and dialect.reasoning_part:
        if reasoning:
            message["content"] = [{"type": key, key: reasoning, "text": reasoning}, *as_parts(message.get("content"))]
            notes.add(f"reasoning became a part of type {key}")
    elif key and key not in message:
        message[key] = reasoning
        notes.add(f"reasoning was put under {key}")
    return message.get("content")


def _spell_nothing(dialect: Dialect, message: Json, notes: Notes) -> None:
    given = message.get("content", ABSENT)
    accepted = dialect.beside_calls if "tool_calls" in message else (dialect.blank,)
    if given not in accepted:
        if (best := accepted[0]) == ABSENT:
            del message["content"]
        else:
            message["content"] = [] if best == () else best and like(given or "", best)
        notes.add("empty content was put in the template's form")
