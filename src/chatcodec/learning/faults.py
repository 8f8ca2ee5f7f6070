"""What a template gets wrong when it is handed an OpenAI request as it is, found by rendering marked messages.

A fault is silent: text is lost, garbled or changed. A template that refuses a request merely lacks a capability.
"""

from collections.abc import Iterator
from copy import copy
from dataclasses import replace
from typing import Any

from msgspec import Struct

from chatcodec.base.errors import TemplateError
from chatcodec.base.records import Json
from chatcodec.learning.prober import Prober
from chatcodec.learning.samples import TOOLS, call, calling, result, say, text_parts
from chatcodec.request.typed import plain
from chatcodec.template import ChatTemplate


class Fault(Struct, frozen=True):
    code: str
    """Stable, for scripts."""
    description: str
    remedy: str


_ADAPTED = "apply makes up for it"
_ASK, _ANSWER, _AGAIN = say("user", "Zq1"), say("assistant", "Zq2"), say("user", "Zq3")
_CALL = [_ASK, calling(call(1))]
_CALL_AS_TEXT = [_ASK, calling(call(1) | {"function": {"name": "zq_tool", "arguments": '{"zq_key": "Zqb"}'}})]
_NULL_BESIDE_CALL = [_ASK, calling(call(1)) | {"content": None}]

# Each loss is a code, what is lost, the messages, and the marks that should show.
_CHAT_LOSSES = (
    ("drops_system", "system messages", [say("system", "Zq0"), _ASK], ["Zq0"]),
    ("drops_late_system", "late system messages", [_ASK, _ANSWER, say("system", "Zq0"), _AGAIN], ["Zq0"]),
    ("drops_developer", "developer messages", [say("developer", "Zq0"), _ASK], ["Zq0"]),
    ("drops_parts", "text given as content parts", [say("user", text_parts("Zq7", "Zq8"))], ["Zq7", "Zq8"]),
)
_TURN_LOSSES = (("drops_user", "user messages", "Zq1"), ("drops_assistant", "assistant messages", "Zq2"))
_CALL_LOSSES = (
    ("drops_parallel_calls", "some of a turn's calls", [_ASK, calling(call(1), call(2))], ["Zqb", "Zqc"]),
    ("drops_text_beside_calls", "text beside calls", [_ASK, calling(call(1), content="Zq6"), result(1)], ["Zq6"]),
    ("drops_arguments", "arguments given as JSON text", _CALL_AS_TEXT, ["Zqb"]),
)
# Each garble is a code, the fault, the messages, and the text that gives it away.
_GARBLES = (
    ("encodes_arguments_twice", "encodes arguments twice if they are JSON text", _CALL_AS_TEXT, '\\"zq_key\\"'),
    ("prints_arguments_as_python", "prints an object of arguments as Python", _CALL, "{'zq_key': 'Zq"),
    ("prints_none", "prints None for null content beside calls", _NULL_BESIDE_CALL, "None"),
)


def find_faults(template: ChatTemplate) -> list[Fault]:
    has_default = bool(template.name) or "default" in template.sources
    chat, tools = template.profile(with_tools=not has_default).prober, template.profile().prober
    faults = [*_unset_variables(template, chat)]
    try:
        chat.render([_ASK], add_generation_prompt=True)
    except TemplateError as error:
        return [*faults, Fault("fails", f"fails on one user message ({error})", "give it what it asks for, or mend it")]
    faults += (*_chat_faults(chat), *_tool_faults(tools), *file_faults(template))
    if unlearned := template.format.unlearned:
        faults.append(Fault("unlearned_calls", f"has calls that were not learned, as {unlearned}", "pass a Format"))
    if not template.capabilities.prefix_stable:
        faults.append(Fault("rewrites_history", "rewrites earlier turns as a chat grows", "train with encode_turns"))
    if not _lacks(template, chat, "eos_token") and _leaves_turn_open(chat):
        faults.append(Fault("no_end_of_turn", "emits no end of turn after the last answer", "stop at the next header"))
    return faults


def file_faults(template: ChatTemplate) -> list[Fault]:
    """What an editor did to the template. Jinja removes one final newline, and prints any more whitespace."""

    def prompt(source: str) -> str | None:
        alone = ChatTemplate({"default": source}, limits=template.limits, **tokens)
        return alone.profile().prober.attempt([_ASK], add_generation_prompt=True)

    tokens: Json = template.special_tokens
    for source in [template.sources[template.name]] if template.name else template.sources.values():
        if source.removesuffix("\n")[-1:].isspace() and prompt(source) != prompt(source.rstrip()):
            description = "ends in blank lines or spaces, which become part of the prompt"
            return [Fault("trailing_whitespace", description, "remove them if they are not meant")]
    return []


def _lacks(template: ChatTemplate, prober: Prober, token: str) -> bool:
    return token in prober.program.survey.variables and token not in template.special_tokens


def _unset_variables(template: ChatTemplate, prober: Prober) -> Iterator[Fault]:
    if tokens := [token for token in ("bos_token", "eos_token") if _lacks(template, prober, token)]:
        yield Fault("unset_tokens", f"uses {' and '.join(tokens)}, not set here", "load it with its model's files")
    if names := [name for name in prober.dialect.fillers if name not in tokens]:
        yield Fault("needs_variables", f"fails without {', '.join(names)}", _ADAPTED)


def _as_given(prober: Prober, messages: list[Json], tools: list[Json] | None = None, **spelling: Any) -> str | None:
    """The prompt for messages that are not adapted, or None if the template refuses. `spelling` amends the dialect."""
    other = copy(prober)
    beside_calls = (*prober.dialect.beside_calls, None)
    other.dialect = replace(prober.dialect, result_role="tool", beside_calls=beside_calls, **spelling)
    return other.attempt([_ASK], tools=tools, arrange=lambda _: plain(messages))


def _drops(prompt: str | None, *marks: str) -> bool:
    return prompt is not None and not all(mark in prompt for mark in marks)


def _chat_faults(prober: Prober) -> Iterator[Fault]:
    for code, lost, mark in _TURN_LOSSES:
        if _drops(prober.attempt([_ASK, _ANSWER, _AGAIN]), mark):
            yield Fault(code, f"drops {lost}", "mend the template")
    for code, lost, messages, marks in _CHAT_LOSSES:
        if _drops(_as_given(prober, messages), *marks):
            yield Fault(code, f"drops {lost}", _ADAPTED)
    if prober.dialect.wrapped and _drops(_as_given(prober, [_ASK], wrapped=frozenset()), "Zq1"):
        yield Fault("drops_strings", "drops content given as a string", _ADAPTED)
    if "'text': 'Zq7'" in (_as_given(prober, [say("user", text_parts("Zq7"))]) or ""):
        yield Fault("prints_parts_as_python", "prints a list of content parts as Python", _ADAPTED)


def _tool_faults(prober: Prober) -> Iterator[Fault]:
    if _drops(_as_given(prober, [*_CALL, result(1)], TOOLS), "Zqx"):
        yield Fault("drops_tool", "drops tool messages", _ADAPTED)
    usual = prober.attempt(_CALL, tools=TOOLS)
    if prober.dialect.tools_key and (not prober.dialect.calls or _drops(usual, "Zqb")):
        yield Fault("drops_calls", "lists tools but drops past calls", _ADAPTED)
    if not (prober.dialect.calls and usual):
        return
    for code, lost, messages, marks in _CALL_LOSSES:
        if _drops(_as_given(prober, messages, TOOLS), *marks):
            yield Fault(code, f"drops {lost}", _ADAPTED)
    for code, description, messages, sign in _GARBLES:
        if (_as_given(prober, messages, TOOLS) or "").count(sign) > usual.count(sign):
            yield Fault(code, description, _ADAPTED)


def _leaves_turn_open(prober: Prober) -> bool:
    _, answer, rest = (prober.attempt([_ASK, _ANSWER]) or "").rpartition("Zq2")
    return bool(answer) and not rest.strip()
