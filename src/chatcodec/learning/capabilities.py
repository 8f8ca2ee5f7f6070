"""What a template does by itself. `apply` makes up for all of it but media."""

from functools import partial
from itertools import product
from typing import Literal

from msgspec import Struct

from chatcodec.formats.opening import opening
from chatcodec.formats.records import Format
from chatcodec.learning.pipeline import Pipeline
from chatcodec.learning.profile import Profile
from chatcodec.learning.samples import MORE, OTHER, REASONING, TEXT_MARKS, TOOLS, chat
from chatcodec.request import structure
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


def find_capabilities(pipeline: Pipeline) -> Capabilities:
    """A model can have one template for plain chat and another for tools."""
    plain, tools = pipeline.profile(with_tools=not pipeline.has_default), pipeline.profile()
    dialect, calls, rules = plain.dialect, tools.dialect, plain.arranger(False).rules
    images, audio, video = (any(plain.shows_part("user", kind) for kind in kinds) for kinds in MEDIA.values())
    return Capabilities(
        system_role=structure.NO_SYSTEM not in rules,
        late_system=structure.LATE_SYSTEM not in rules,
        developer_role=dialect.developer,
        text_parts="user" in dialect.parts,
        images=images,
        audio=audio,
        video=video,
        documents=dialect.shows_documents[False],
        tools=calls.tools_key is not None,
        tool_calls=calls.calls,
        parallel_tool_calls=calls.calls and structure.ONE_CALL not in tools.arranger(True).rules,
        tool_results=calls.result_role is not None,
        arguments=calls.arguments,
        reasoning=dialect.reasoning is not None,
        thinking_switch=bool(dialect.switch or dialect.mute),
        reasoning_effort=dialect.effort is not None,
        prefix_stable=_is_stable(plain, False) and (not calls.calls or _is_stable(tools, True)),
    )


def _is_stable(profile: Profile, with_tools: bool) -> bool:
    """Whether turns stay as they were written, with reasoning and without, however thinking is switched."""
    settings = product(
        (None, True, False) if profile.dialect.switch else (None,), {False, bool(profile.format.reasoning)}
    )
    return all(_keeps_turns(profile, with_tools, on, reasons and on is not False) for on, reasons in settings)


def _keeps_turns(profile: Profile, with_tools: bool, thinking: bool | None, reasons: bool) -> bool:
    format, arrange = profile.format, profile.arranger(with_tools).arrange
    render = partial(profile.prober.text, tools=TOOLS if with_tools else None, thinking=thinking, arrange=arrange)
    turns = chat("suctctCtauau" if with_tools else "suauau")
    prompt = render(turns[:2], generate=True)
    for at in range(2, len(turns), 2):
        reasons = reasons and not opening(format, TEXT_MARKS.split(prompt)[-1]).reasoned
        turns[at] |= {"reasoning_content": REASONING} if reasons else {}
        written = _through_stop(render(turns[: at + 1]), format)
        before, prompt = prompt, render(turns[: at + 2], generate=True)
        if not (before and prompt.startswith(before) and prompt.startswith(written)):
            return False
        if reasons and prompt.count(REASONING) < at // 2:
            return False
    last_turn = prompt.rpartition(MORE)[2].partition(OTHER)[0]
    return any(stop in last_turn for stop in format.stops) or not format.stops


def _through_stop(text: str, format: Format) -> str:
    """A finished conversation without what the template adds after the last turn."""
    start = len(text) - len(TEXT_MARKS.split(text)[-1])
    return text[: min((at + len(stop) for stop in format.stops if (at := text.find(stop, start)) >= 0), default=start)]
