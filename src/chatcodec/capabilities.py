"""What a template does by itself. `apply` makes up for all of it but media."""

from typing import Literal

from msgspec import Struct

from chatcodec.request import structure
from chatcodec.request.adapter import Adapter
from chatcodec.request.reading import MEDIA
from chatcodec.request.samples import TOOLS, call, calling, result, say
from chatcodec.request.typed import Json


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
    """A longer conversation's prompt starts with the shorter one's: it never rewrites an earlier turn."""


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
    thought = {"reasoning_content": "Zq9"}
    turns = (
        [say("system", "Zq0"), say("user", "Zq1")]
        if structure.NO_SYSTEM not in adapter.arranger(bool(tools)).rules
        else [say("user", "Zq1")]
    )
    steps = [[calling(call(1)) | thought, result(1)], [calling(call(2)) | thought, result(2)]] if tools else []
    before = ""
    for step in ([], *steps, [say("assistant", "Zq2") | thought, say("user", "Zq3")]):
        turns += step
        prompt = adapter.prober.attempt(turns, tools=tools, add_generation_prompt=True)
        if prompt is None or not prompt.startswith(before):
            return False
        before = prompt
    return True
