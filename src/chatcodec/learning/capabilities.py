"""What a template does by itself. `apply` makes up for all of it but media."""

from functools import partial
from typing import Literal

from msgspec import Struct

from chatcodec.base.records import Json
from chatcodec.formats.opening import opening
from chatcodec.formats.records import Format
from chatcodec.learning.samples import TOOLS, call, calling, result, say
from chatcodec.request import structure
from chatcodec.request.adapter import Adapter
from chatcodec.request.dialect import Notes
from chatcodec.request.reading import MEDIA


class Capabilities(Struct, frozen=True, kw_only=True):
    system_role: bool
    late_system: bool
    """A system message may come after the first turn."""
    developer_role: bool
    text_parts: bool
    images: bool
    audio: bool
    video: bool
    documents: bool
    tools: bool
    """It lists the tools."""
    tool_calls: bool
    """It shows past calls."""
    parallel_tool_calls: bool
    tool_results: bool
    arguments: Literal["object", "text", "either"]
    reasoning: bool
    """It shows an assistant message's reasoning, at least in the current turn."""
    thinking_switch: bool
    reasoning_effort: bool
    prefix_stable: bool
    """It never rewrites an earlier turn: each prompt starts with the one before, and all that the model wrote then."""


def find_capabilities(chat: Adapter, tools: Adapter) -> Capabilities:
    """A model can have one template for plain chat and another for tools."""
    dialect, calls, rules = chat.dialect, tools.dialect, chat.arranger(with_tools=False).rules
    images, audio, video = (any(chat.prober.shows_part("user", kind) for kind in kinds) for kinds in MEDIA.values())
    return Capabilities(
        system_role=structure.NO_SYSTEM not in rules,
        late_system=structure.LATE_SYSTEM not in rules,
        developer_role=dialect.developer,
        text_parts="user" in dialect.parts,
        images=images,
        audio=audio,
        video=video,
        documents=chat.shows_documents,
        tools=calls.tools_key is not None,
        tool_calls=calls.calls,
        parallel_tool_calls=calls.calls and structure.ONE_CALL not in tools.arranger(with_tools=True).rules,
        tool_results=calls.result_role is not None,
        arguments=calls.arguments,
        reasoning=dialect.reasoning is not None,
        thinking_switch=bool(dialect.switch or dialect.mute),
        reasoning_effort=dialect.effort is not None,
        prefix_stable=_is_stable(chat, None) and (not calls.calls or _is_stable(tools, TOOLS)),
    )


def _is_stable(adapter: Adapter, tools: list[Json] | None) -> bool:
    """Whether turns stay as they were written, with reasoning and without, however thinking is switched."""
    can_reason = adapter.format().reasoning is not None
    for thinking in (None, True, False) if adapter.dialect.switch else (None,):
        for reasons in (False, True) if can_reason and thinking is not False else (False,):
            if not _keeps_turns(adapter, tools, thinking, reasons):
                return False
    return True


def _keeps_turns(adapter: Adapter, tools: list[Json] | None, thinking: bool | None, reasons: bool) -> bool:
    format, arranger = adapter.format(), adapter.arranger(bool(tools))
    turns = [say("system", "Zq0"), say("user", "Zq1")]

    def render(generate: bool) -> str | None:
        arrange = partial(arranger.arrange, notes=Notes())
        return adapter.prober.attempt(
            turns, tools=tools, add_generation_prompt=generate, thinking=thinking, arrange=arrange
        )

    texts = ("", "", "Zq6") if tools else ()
    steps = [(calling(call(number), content=text), result(number)) for number, text in enumerate(texts, 1)]
    steps += [(say("assistant", "Zq2"), say("user", "Zq3")), (say("assistant", "Zq4"), say("user", "Zq5"))]
    prompt = render(True)
    for count, (turn, reply) in enumerate(steps, 1):
        if prompt is None:
            return False
        reasons = reasons and not opening(format, prompt[prompt.rfind("Zq") :]).reasoned
        turns.append(turn | {"reasoning_content": "Zq9"} if reasons else turn)
        latest = render(False) or ""
        turns.append(reply)
        before, prompt = prompt, render(True)
        if prompt is None or not prompt.startswith(before) or not prompt.startswith(_through_stop(latest, format)):
            return False
        if reasons and prompt.count("Zq9") < count:
            return False
    last_turn = (prompt or "").rpartition("Zq4")[2].partition("Zq5")[0]
    return any(stop in last_turn for stop in format.stops) or not format.stops


def _through_stop(text: str, format: Format) -> str:
    """A finished conversation without what the template adds after the last turn."""
    start = text.rfind("Zq") + len("Zq0")
    return text[: min((at + len(stop) for stop in format.stops if (at := text.find(stop, start)) >= 0), default=start)]
