"""What transformers does to messages around a render: nulls dropped, reasoning aliased, a final message left open."""

from gc import get_referents
from types import NoneType
from typing import Any

from chatcodec.base.errors import RequestError
from chatcodec.base.records import Json
from chatcodec.jinja import spans
from chatcodec.request.typed import plain

REASONING_KEYS = ("reasoning_content", "thinking", "reasoning")
is_unreasoned = frozenset(REASONING_KEYS).isdisjoint
_DICT, _TEXT = frozenset({dict}), frozenset({str})
_PLAIN = frozenset({str, dict, list, int, float, bool, NoneType})
_FEW = 48
"""Of so few messages, those that are only a role and a text are the quickest to know one by one."""
_USUAL_DEPTH, _USUAL_WIDTH = 24, 4096
"""Past these, data may hold itself, which the copy finds out."""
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
    """The messages as the template is to see them. Plain data needs no copy, unless it is to be changed."""
    kinds = None
    if type(messages) is list and messages and not to_change:
        if len(messages) < _FEW:
            for message in messages:
                if type(message) is not dict or len(message) != 2:
                    break
                if type(message.get("content")) is not str or type(message.get("role")) is not str:
                    break
            else:
                return messages
        if _COLLECTOR_SEES_ALL and _DICT.issuperset(map(type, messages)):
            kinds = _plain_members(messages)
    prepared: list[Json] = messages if kinds else _copies(messages)
    has_nulls = NoneType in (kinds or map(type, get_referents(*prepared)))
    if has_nulls or not is_unreasoned(set().union(*prepared)):
        return list(map(tidied, prepared))
    return prepared


def _copies(messages: Any) -> list[Json]:
    copies = message_list(messages)
    for at, message in enumerate(copies):
        if type(message) is not dict:
            raise RequestError("must be an object", f"messages[{at}]")
    return copies


def _plain_members(messages: list[Json]) -> set[type]:
    """The types of the messages' values, if they are sure to hold plain data alone. Else none.

    The collector lists a whole level of members in a fraction of the time of a copy. It leaves out only the keys of
    a dict whose keys are all exactly `str`.
    """
    level, widest = get_referents(*messages), _USUAL_WIDTH + 32 * len(messages)
    kinds = set(map(type, level))
    for _ in range(_USUAL_DEPTH if kinds <= _PLAIN else 0):
        if len(level) > widest:
            break
        if kinds == _TEXT or not (level := get_referents(*level)):
            return kinds
        if not _PLAIN.issuperset(map(type, level)):
            break
    return set()


def _collector_sees_all() -> bool:
    """Python 3.13.0 hides the values of a dict that `vars` gave."""
    holder = type("Holder", (), {})()
    holder.member = None
    return bool(get_referents(vars(holder)))


_COLLECTOR_SEES_ALL = _collector_sees_all()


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
