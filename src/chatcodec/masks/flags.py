"""Reads the keys by which data sets leave a message out of the loss. One that cannot be honoured is refused by name."""

import re
from typing import Any

from chatcodec.base.errors import RequestError
from chatcodec.base.records import Json

_WEIGHTS = ("weight", "loss_scale", "loss_weight")
_SWITCHES = ("train", "training", "trainable", "learn", "loss", "loss_mask", "step_loss_mask")
_TRAINED_WHEN = dict.fromkeys((*_WEIGHTS, *_SWITCHES), 1) | {"masked": 0}
"""Each key, with the value that keeps a message in the loss."""
_BEARS_ON_LOSS = re.compile(r"(?:^|_)(?:loss|train(?:ing|able|ed)?|weights?|mask(?:s|ed)?|learn)(?:_|$)", re.IGNORECASE)
_USUAL_KEYS = frozenset({"role", "content", "name", "tool_calls", "tool_call_id", "reasoning_content", "type", "text"})


def untrained_messages(messages: list[Any]) -> set[int]:
    """The messages that are left out of the loss. The keys that say so are removed, as no template is to see them."""
    untrained = set()
    for at, message in enumerate(messages):
        if type(message) is not dict or (len(message) == 2 and type(message.get("content")) is str):
            continue
        path, is_assistant = f"messages[{at}]", message.get("role") == "assistant"
        flags = _flags(message, path, is_assistant)
        if False in flags.values() or False in _flags_of_parts(message, path, is_assistant):
            untrained.add(at)
    return untrained


def _flags(holder: Json, path: str, is_assistant: bool) -> dict[str, bool]:
    """Whether each key of a message or a part says to train on it."""
    flags = {}
    for key in [key for key in holder if key not in _USUAL_KEYS and _BEARS_ON_LOSS.search(str(key))]:
        if (value := holder.pop(key)) is None or value == []:
            continue
        if key not in _TRAINED_WHEN:
            reason = "bears on the loss in a way that cannot be honoured; remove it, and give whole messages a weight"
            raise RequestError(reason, f"{path}.{key}")
        if value not in (0, 1):
            raise RequestError("must be 0 or 1, or true or false", f"{path}.{key}")
        flags[key] = value == _TRAINED_WHEN[key]
        if flags[key] and not is_assistant and key not in _WEIGHTS:  # A weight of 1 is just the usual one.
            raise RequestError("only an assistant's turn can be trained on", f"{path}.{key}")
    return flags


def _flags_of_parts(message: Json, path: str, is_assistant: bool) -> list[bool]:
    """The parts of a message and its calls can have flags too, if they agree."""
    trained, left_out = [], None
    for key in ("content", "tool_calls"):
        members = message.get(key)
        if type(members) is not list or message.get("role") == "tool":  # A result can be any data.
            trained += [True] if members else []
            continue
        for place, member in enumerate(members):
            flags = _flags(member, f"{path}.{key}[{place}]", is_assistant) if type(member) is dict else {}
            trained.append(all(flags.values()))
            left_out = next((f"{path}.{key}[{place}].{name}" for name, on in flags.items() if not on), left_out)
    if left_out and is_assistant and any(trained):
        raise RequestError("leaves only a part of the message out of the loss, which cannot be honoured", left_out)
    return trained
