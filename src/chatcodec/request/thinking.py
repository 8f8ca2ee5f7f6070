"""One thinking switch and one scale of effort, mapped to the variables that a template reads."""

import re
from collections.abc import Callable
from typing import Any

from chatcodec.base.errors import RequestError
from chatcodec.base.records import Json
from chatcodec.jinja.syntax import Survey
from chatcodec.request.dialect import Dialect, Notes

EFFORTS = ("none", "minimal", "low", "medium", "high", "xhigh", "max")
_SWITCH_NAMES = ("enable_thinking", "thinking")
_ON_AND_OFF = (("enabled", "disabled"), ("on", "off"), ("thinking", "chat"), ("high", "no_think"), ("high", "none"))
_ABOUT_HISTORY = re.compile("clear|drop|keep|preserve|truncate|history|content|token|start|end$")


def learn_switch(dialect: Dialect, survey: Survey, head: Callable[..., str | None]) -> None:
    """`head(variables, system)` is the prompt for one user turn, or None if the template refuses."""
    names = [name for name in survey.variables if re.search("think|reason", name) and not _ABOUT_HISTORY.search(name)]
    names.sort(key=lambda name: (name != "enable_thinking", len(name), name))
    words = [(on, off) for on, off in _ON_AND_OFF if off in survey.literals]
    for name in names:
        is_level = re.search("effort|strength|level", name)
        for on, off in [(-1, 0)] if "budget" in name else words if is_level else [*words, (True, False)]:
            if not dialect.switch and len({head({name: on}), head({name: off})} - {None}) == 2:
                dialect.switch = name, on, off
        if is_level and not dialect.effort:
            _learn_efforts(dialect, survey, name, head)
    if not dialect.switch:
        for literal in sorted(text for text in survey.literals if re.fullmatch(r"/no_?think\w*", text)):
            muted, usual = (head({}, system) or "" for system in (literal, "Zq0"))
            if muted.rpartition("Zq1")[2] != usual.rpartition("Zq1")[2]:
                dialect.mute = literal


def _learn_efforts(dialect: Dialect, survey: Survey, name: str, head: Callable[..., str | None]) -> None:
    thinks = {dialect.switch[0]: dialect.switch[1]} if dialect.switch else {}
    prompts = {level: head(thinks | {name: level}) for level in (*EFFORTS[1:], "Zq2")}
    if len(set(prompts.values())) > 1:
        dialect.effort = name
        named = tuple(level for level in EFFORTS[1:] if level in survey.literals and prompts[level])
        if "Zq2" in (prompts["Zq2"] or ""):  # It prints whatever it is given, and models know these three.
            dialect.efforts = tuple(level for level in EFFORTS if level in (*named, "low", "medium", "high"))
        elif prompts["Zq2"] is None or len(named) > 1:
            dialect.efforts = named


def set_thinking(dialect: Dialect, read: set[str], variables: Json, notes: Notes) -> bool:
    """Translate the switch and the effort in `variables`. Returns whether the system message must mute thinking."""
    given = next((name for name in _SWITCH_NAMES if variables.get(name) is not None), None)
    on: Any = variables[given] if given else None
    if isinstance(on, dict):  # {"type": "enabled"}, as several hosted APIs have it.
        on = variables[given or ""] = on.get("type") != "disabled"
    if given == "enable_thinking" and not isinstance(on, bool):
        raise RequestError("must be true or false", given)
    effort = variables.get("reasoning_effort")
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
    elif not on:
        notes.add(
            f"thinking was turned off with {dialect.mute}" if dialect.mute else "this template has no thinking switch"
        )
    return not on and bool(dialect.mute)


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
