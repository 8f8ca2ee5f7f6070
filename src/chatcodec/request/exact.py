"""What transformers does to messages around a render: nulls dropped, reasoning aliased, a final message left open."""

from typing import Any

from chatcodec.errors import RequestError
from chatcodec.jinja import spans
from chatcodec.request.typed import Json, plain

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
    """The messages as the template is to see them. A plain chat needs no copy, unless it is to be changed."""
    if type(messages) is list and messages and not to_change:
        for message in messages:
            if type(message) is not dict or len(message) != 2:
                break
            if type(message.get("content")) is not str or type(message.get("role")) is not str:
                break
        else:
            return messages
    prepared = message_list(messages)
    for message in prepared:
        if type(message) is not dict:
            raise RequestError("must be an object", f"messages[{prepared.index(message)}]")
        for value in message.values():
            if value is None:
                tidy(message)
                break
        else:
            if "reasoning_content" in message or "thinking" in message or "reasoning" in message:
                tidy(message)
    return prepared


def tidy(message: Json) -> None:
    for key in [key for key, value in message.items() if value is None]:
        del message[key]
    if not is_unreasoned(message):
        reasoning = next(message[key] for key in REASONING_KEYS if key in message)
        aliased = {"thinking": reasoning, **message, "reasoning_content": reasoning}
        message.clear()
        message.update(aliased)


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
