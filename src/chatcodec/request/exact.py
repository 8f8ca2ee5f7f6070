"""Does to messages what transformers does around a render: drops nulls, aliases reasoning, leaves a message open."""

from typing import Any

from chatcodec.base.errors import RequestError
from chatcodec.base.records import Json
from chatcodec.jinja import spans
from chatcodec.request.typed import plain

REASONING_KEYS = ("reasoning_content", "thinking", "reasoning")
is_unreasoned = frozenset(REASONING_KEYS).isdisjoint
_OPEN_END = "CHATCODEC_OPEN_END "
"""Marks where a continued message stops. Its space shows whether the template trims."""


def message_list(messages: Any) -> list[Any]:
    """A copy that the caller does not share."""
    copy = plain(messages if type(messages) is not tuple else list(messages))
    if type(copy) is not list or not copy:
        raise RequestError("must be a list of at least one message", "messages")
    return copy


def tool_list(tools: Any) -> Any:
    """A copy that the caller does not share."""
    copy = plain(tools)
    if not isinstance(copy, (list, tuple)) or not all(type(tool) is dict for tool in copy):
        raise RequestError("must be a list of objects or Python functions", "tools")
    return copy


def prepare(messages: Any, to_change: bool) -> list[Json]:
    """The messages as the template is to see them: a copy, unless each is only a role and a text and stays so."""
    if type(messages) is list and messages and not to_change:
        for message in messages:
            if type(message) is not dict or len(message) != 2:
                break
            if type(message.get("content")) is not str or type(message.get("role")) is not str:
                break
        else:
            return messages
    copies = message_list(messages)
    for at, message in enumerate(copies):
        if type(message) is not dict:
            raise RequestError("must be an object", f"messages[{at}]")
        if None in message.values() or not is_unreasoned(message):
            copies[at] = tidied(message)
    return copies


def tidied(message: Json) -> Json:
    """A copy with no nulls, and with its reasoning under both of the usual keys."""
    copy = message.copy()
    for key, value in message.items():
        if value is None:
            del copy[key]
    for key in REASONING_KEYS:
        if key in copy:
            return {"thinking": copy[key], **copy, "reasoning_content": copy[key]}
    return copy


def leave_open(messages: list[Json], field: bool | str) -> None:
    """Mark the end of the final message's text, for `cut_open`."""
    key = field if isinstance(field, str) else "content"
    final = messages[-1]
    value = final.get(key)
    holders = [(final, k) for k in (REASONING_KEYS if key in REASONING_KEYS else (key,)) if final.get(k) == value]
    if isinstance(value, (list, tuple)):
        holders = [(part, "text") for part in value if isinstance(part, dict) and "text" in part][-1:]
    if not holders or not all(isinstance(holder.get(k), str) for holder, k in holders):
        raise RequestError(f"the final message has no text in `{key}` to continue", "continue_final_message")
    for holder, k in holders:
        holder[k] += _OPEN_END


def is_open(text: str) -> bool:
    """Whether it has the mark of `leave_open`."""
    return _OPEN_END.strip() in text


def cut_open(prompt: str) -> str:
    """The prompt up to the mark of `leave_open`, with its spans."""
    end = prompt.rfind(_OPEN_END.strip())
    if end < 0:
        raise RequestError("the template does not show the final message's text", "continue_final_message")
    if not prompt.startswith(_OPEN_END, end):
        end = len(prompt[:end].rstrip())
    return spans.cut(prompt, [(0, end)])[0]
