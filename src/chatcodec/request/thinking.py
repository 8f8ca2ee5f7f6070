"""One thinking switch and one scale of effort, mapped to the variables that a template reads."""

from typing import Any

from chatcodec.base.errors import RequestError
from chatcodec.base.records import Json
from chatcodec.request.dialect import Dialect, Notes

EFFORTS = ("none", "minimal", "low", "medium", "high", "xhigh", "max")
SWITCH_NAMES = ("enable_thinking", "thinking")


def set_thinking(dialect: Dialect, read: set[str], variables: Json, notes: Notes) -> bool:
    """Translate the switch and the effort in `variables`. Returns whether the system message must mute thinking."""
    given = next((name for name in SWITCH_NAMES if variables.get(name) is not None), None)
    on: Any = variables[given] if given else None
    if isinstance(on, dict):  # {"type": "enabled"}, as several hosted APIs have it.
        on = variables[given or ""] = on.get("type") != "disabled"
    if given == "enable_thinking" and not isinstance(on, bool):
        raise RequestError("must be true or false", given)
    effort, mute = variables.get("reasoning_effort"), dialect.mute
    if effort is not None:
        if not isinstance(effort, str) or not (effort in EFFORTS or "reasoning_effort" in read):
            raise RequestError(f"must be one of {', '.join(EFFORTS)}", "reasoning_effort")
        if effort in EFFORTS:
            on = effort != "none" if on is None else on
            _set_effort(dialect, effort, variables, notes)
    if not isinstance(on, bool):
        return False
    if dialect.switch:
        name, value = dialect.switch[0], dialect.switch[1 if on else 2]
        if variables.get(name) is None or (name == dialect.effort and not on):
            variables[name] = value
            notes.add(f"thinking was turned {'on' if on else 'off'} with {name}={value!r}")
    elif mute and not on:
        notes.add(f"thinking was turned off with {mute}")
    elif not mute and (not on or (given and given not in read)):
        notes.add("this template has no thinking switch")
    return not on and bool(mute)


def _set_effort(dialect: Dialect, effort: str, variables: Json, notes: Notes) -> None:
    if not dialect.effort:
        if not dialect.switch:
            notes.add("reasoning_effort was ignored: this template has no such setting")
        return
    wanted = EFFORTS.index(effort)
    level = min(dialect.efforts or (effort,), key=lambda each: abs(EFFORTS.index(each) - wanted - 0.25))
    if dialect.effort != "reasoning_effort" and dialect.effort in variables:
        return
    if (dialect.effort, level) != ("reasoning_effort", effort):
        notes.add(f"reasoning_effort={effort!r} became {dialect.effort}={level!r}")
    variables[dialect.effort] = level
