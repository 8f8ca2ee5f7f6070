"""What a template gets wrong when it is handed an OpenAI request as it is, found by rendering marked messages.

A fault is silent: text is lost, garbled or changed. A template that refuses a request merely lacks a capability.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from msgspec import Struct

from chatcodec.base.errors import TemplateError
from chatcodec.base.records import Json
from chatcodec.learning.capabilities import find_capabilities
from chatcodec.learning.pipeline import Pipeline
from chatcodec.learning.prober import Prober
from chatcodec.learning.samples import ASK, BESIDE, CONTENT, KEYS, LATE, OTHER, RESULTS, TEXT, TOOLS, VALUES, call, chat
from chatcodec.request.messages import calling, say, text_parts
from chatcodec.request.typed import plain


class Fault(Struct, frozen=True):
    code: str
    """Stable, for scripts."""
    description: str
    remedy: str


_ADAPTED = "apply makes up for it"
_CALL_AS_TEXT = [*chat("u"), calling(call(arguments=f'{{"{KEYS[0]}": "{VALUES[0]}"}}'))]
_NULL_BESIDE_CALL = [*chat("u"), calling(call()) | {"content": None}]

# Each loss is a code, what is lost, the messages, and the marks that should show.
_CHAT_LOSSES = (
    ("drops_system", "system messages", [say("system", TEXT), *chat("u")], [TEXT]),
    ("drops_late_system", "late system messages", chat("suasu")[1:], [LATE]),
    ("drops_developer", "developer messages", [say("developer", TEXT), *chat("u")], [TEXT]),
    ("drops_parts", "text given as content parts", [say("user", text_parts(TEXT, OTHER))], [TEXT, OTHER]),
)
_CALL_LOSSES = (
    ("drops_parallel_calls", "some of a turn's calls", [*chat("u"), calling(call(), call(1))], VALUES[:2]),
    ("drops_text_beside_calls", "text beside calls", chat("uCt"), [BESIDE]),
    ("drops_arguments", "arguments given as JSON text", _CALL_AS_TEXT, VALUES[:1]),
)
# Each garble is a code, the fault, the messages, and the text that gives it away.
_GARBLES = (
    ("encodes_arguments_twice", "encodes arguments twice if they are JSON text", _CALL_AS_TEXT, f'\\"{KEYS[0]}\\"'),
    ("prints_arguments_as_python", "prints an object of arguments as Python", chat("uc"), f"{KEYS[0]}': '{VALUES[0]}"),
    ("prints_none", "prints None for null content beside calls", _NULL_BESIDE_CALL, "None"),
)


def find_faults(pipeline: Pipeline) -> list[Fault]:
    return list(_faults(pipeline))


def _faults(pipeline: Pipeline) -> Iterator[Fault]:
    prober = pipeline.profile(with_tools=not pipeline.has_default).prober
    read = prober.program.survey.variables
    if unset := [
        token for token in ("bos_token", "eos_token") if token in read and token not in pipeline.special_tokens
    ]:
        yield Fault("unset_tokens", f"uses {' and '.join(unset)}, not set here", "load it with its model's files")
    if names := [name for name in prober.dialect.fillers if name not in unset]:
        yield Fault("needs_variables", f"fails without {', '.join(names)}", _ADAPTED)
    try:
        prober.render(chat("u"), generate=True)
    except TemplateError as error:
        yield Fault("fails", f"fails on one user message ({error})", "give it what it asks for, or mend it")
        return
    yield from (*_chat_faults(prober), *_tool_faults(pipeline.profile().prober), *file_faults(pipeline))
    if unlearned := pipeline.profile().format.unlearned:
        yield Fault("unlearned_calls", f"has calls that were not learned, as {unlearned}", "pass a Format")
    if not find_capabilities(pipeline).prefix_stable:
        yield Fault("rewrites_history", "rewrites earlier turns as a chat grows", "train with encode_turns")
    if "eos_token" not in unset and prober.text(chat("ua")).rstrip().endswith(CONTENT):
        yield Fault("no_end_of_turn", "emits no end of turn after the last answer", "stop at the next header")


def file_faults(pipeline: Pipeline) -> list[Fault]:
    """What an editor did to the template. Jinja removes one final newline, and prints any more whitespace."""

    def prompt(source: str) -> str:
        return replace(pipeline, sources={"default": source}, name=None).profile().prober.text(chat("u"), generate=True)

    for source in [pipeline.sources[pipeline.name]] if pipeline.name else pipeline.sources.values():
        if source.removesuffix("\n")[-1:].isspace() and prompt(source) != prompt(source.rstrip()):
            description = "ends in blank lines or spaces, which become part of the prompt"
            return [Fault("trailing_whitespace", description, "remove them if they are not meant")]
    return []


def _as_given(prober: Prober, messages: list[Json], tools: list[Json] | None = None, **spelling: Any) -> str | None:
    """The prompt for messages that are not adapted, or None if the template refuses. `spelling` amends the dialect."""
    other = prober.assuming(result_role="tool", beside_calls=(*prober.dialect.beside_calls, None), **spelling)
    return other.attempt(chat("u"), tools=tools, arrange=lambda _: plain(messages))


def _drops(prompt: str | None, *marks: str) -> bool:
    return prompt is not None and not all(mark in prompt for mark in marks)


def _chat_faults(prober: Prober) -> Iterator[Fault]:
    for role, mark in (("user", ASK), ("assistant", CONTENT)):
        if _drops(prober.attempt(chat("uau")), mark):
            yield Fault(f"drops_{role}", f"drops {role} messages", "mend the template")
    for code, lost, messages, marks in _CHAT_LOSSES:
        if _drops(_as_given(prober, messages), *marks):
            yield Fault(code, f"drops {lost}", _ADAPTED)
    if prober.dialect.wrapped and _drops(_as_given(prober, chat("u"), wrapped=frozenset()), ASK):
        yield Fault("drops_strings", "drops content given as a string", _ADAPTED)
    if f"'text': '{TEXT}'" in (_as_given(prober, [say("user", text_parts(TEXT))]) or ""):
        yield Fault("prints_parts_as_python", "prints a list of content parts as Python", _ADAPTED)


def _tool_faults(prober: Prober) -> Iterator[Fault]:
    if _drops(_as_given(prober, chat("uct"), TOOLS), RESULTS[0]):
        yield Fault("drops_tool", "drops tool messages", _ADAPTED)
    usual = prober.attempt(chat("uc"), tools=TOOLS)
    if prober.dialect.tools_key and (not prober.dialect.calls or _drops(usual, VALUES[0])):
        yield Fault("drops_calls", "lists tools but drops past calls", _ADAPTED)
    if not (prober.dialect.calls and usual):
        return
    for code, lost, messages, marks in _CALL_LOSSES:
        if _drops(_as_given(prober, messages, TOOLS), *marks):
            yield Fault(code, f"drops {lost}", _ADAPTED)
    for code, description, messages, sign in _GARBLES:
        if (_as_given(prober, messages, TOOLS) or "").count(sign) > usual.count(sign):
            yield Fault(code, description, _ADAPTED)
