"""Renders requests under one profile, and finds what follows from a prompt: where the output starts, and its grammar.

What requests often repeat (their tools, grammars and the edges of turns) is cached here, for all profiles together.
"""

__lazy_modules__ = ["chatcodec.grammar", "chatcodec.learning.turn_edges"]

import re
from collections.abc import Container, Iterator
from datetime import datetime
from itertools import filterfalse
from typing import Any

from msgspec import Struct
from msgspec.structs import astuple

from chatcodec.base.cache import MB, Cache, size_of
from chatcodec.base.errors import RequestError, TemplateError, TemplateRaised
from chatcodec.base.records import Json
from chatcodec.formats.opening import Opening, opening
from chatcodec.grammar import Constraint, constrain
from chatcodec.jinja import TooDeep, ToolListCache, spans
from chatcodec.learning.profile import Profile
from chatcodec.learning.turn_edges import TurnEdges, learn_edges
from chatcodec.learning.units import shared
from chatcodec.request.adapter import Toolkit
from chatcodec.request.dialect import Notes
from chatcodec.request.exact import cut_open, is_open
from chatcodec.request.fields import FREE, Request
from chatcodec.request.hiding import hidden, restored
from chatcodec.request.messages import as_parts
from chatcodec.request.reasoning import MENTIONED
from chatcodec.request.tools import cache_key
from chatcodec.request.typed import plain

_TOOLKITS: Cache[Any, Toolkit] = Cache(32 * MB)
_CONSTRAINTS: Cache[Any, Constraint] = Cache(64 * MB)
_OPENINGS: Cache[Any, Opening] = Cache(MB)
_EDGES: Cache[Any, TurnEdges] = Cache(2 * MB)


class Rendered(Struct):
    """An adapted request and its prompt."""

    profile: Profile
    request: Request
    toolkit: Toolkit | None
    trusted: Container[int]
    """The messages whose control tokens count."""
    variables: Json
    """What the template was given."""
    now: datetime | None
    pieces: list[str]
    """The prompt with its spans."""
    text: str
    notes: Notes

    def opening(self) -> Opening:
        """The state that the prompt leaves the model's turn in."""
        if not self.request.continued:
            key = self.profile.token, (tail := _own_tail(self.pieces))
            return _OPENINGS.get(key) or _OPENINGS.put(key, opening(self.profile.format, tail))
        leaves, final = spans.flatten(self.pieces), len(self.request.messages) - 1
        start = next((n for n, leaf in enumerate(leaves) if getattr(leaf, "message", None) == final), len(leaves))
        return opening(self.profile.format, _own_tail(leaves[:start]), "".join(leaves[start:]))

    def generation_prompt(self) -> str:
        if not self.request.add_generation_prompt:
            return ""
        ours, finished = (
            spans.flatten(_run(self.profile, self.variables | {"add_generation_prompt": add}, self.now, Notes())[1])
            for add in (True, False)
        )
        if (text := "".join(ours)).startswith(start := "".join(finished)):
            return text[len(start) :]
        return "".join(ours[shared(ours, finished) :])  # A finished chat may end with a token of its own.

    def edges(self) -> TurnEdges:
        """The edges of turns under this request's options, and on its day."""
        profile, given = self.profile, self.request.variables
        dialect, read = profile.dialect, profile.program.survey.variables
        names = {*given, dialect.effort, *(dialect.switch or ())[:1]} & read if given else ()
        options = given and {name: value for name, value in self.variables.items() if name in names}
        muted = dialect.mute is not None and dialect.mute in str([m.get("content") for m in self.variables["messages"]])
        day = datetime.fromordinal(self.now.toordinal()) if self.now and profile.reads_clock else None
        key = profile.token, repr(options), self.toolkit is not None, muted, day
        return _EDGES.get(key) or _EDGES.put(key, learn_edges(profile, options, *key[2:]))

    def constraint(self, start: Opening) -> Constraint:
        """The grammar of the output, from `start` on."""
        tools, demand = self.toolkit.key if self.toolkit else b"", self.request.demand
        key = self.profile.token, tools, b"" if demand is FREE else cache_key(astuple(demand)), start
        if known := _CONSTRAINTS.get(key):
            return known
        made = self._constrain(start)
        return _CONSTRAINTS.put(key, made, made.size + size_of(key))

    def _constrain(self, start: Opening) -> Constraint:
        demand = self.request.demand
        by_name, name = self.toolkit.by_name if self.toolkit else {}, demand.tool_name
        names = list(dict.fromkeys(demand.allowed or by_name)) if name is None else [name]
        for unknown in filterfalse(by_name.__contains__, names):
            raise RequestError(f"no tool named {unknown!r} is offered", "tool_choice")
        try:
            return constrain(
                self.profile.format,
                start,
                [by_name[each] for each in names],
                tool_choice=demand.tool_choice,
                parallel=demand.parallel and name is None,
                schema=plain(demand.schema),  # The caller can reach its own.
                strict_schema=demand.strict,
                grammar=demand.grammar,
                limits=self.profile.limits,
            )
        except RequestError as error:
            path = re.sub(r"(?<=^tools\[)\d+", lambda at: str(list(by_name).index(names[int(at[0])])), error.path)
            raise RequestError(error.reason, path) from None


def toolkit_for(profile: Profile, tools: Any) -> Toolkit:
    key = profile.token, (data := cache_key(tools))
    return _TOOLKITS.get(key) or _TOOLKITS.put(key, profile.adapter.toolkit(tools, data))


def render(rendered: Rendered, tagged: Container[int], muted: bool) -> Rendered:
    """Fits the request and fills in its prompt. If the template refuses it, it is fitted again, more cautiously."""
    profile, request, now = rendered.profile, rendered.request, rendered.now
    if request.tools is not None:
        if request.tools in ([], ()):
            rendered.notes.add("an empty list of tools was removed")
        else:
            rendered.toolkit = toolkit_for(profile, request.tools)
    toolkit = rendered.toolkit
    given = profile.dialect.blank_variables(now) | rendered.variables if profile.dialect.fillers else rendered.variables
    refusals = []
    for caution in (0, 1, 2, 3):
        notes = Notes(rendered.notes) if rendered.notes else Notes()
        fitted = profile.adapter.fit(request, toolkit, given.copy(), notes, tagged, muted, caution)
        try:
            text, pieces = _run(profile, fitted, now, notes, toolkit.shown if toolkit else None)
        except (TemplateError, TooDeep) as error:
            refusals.append(error)
        else:
            if caution < 3 or _shows_all(request, toolkit, text):
                break
    else:
        raise refusals[0]
    if request.continued:
        pieces = [cut_open(spans.join(pieces if is_open(text) else _in_reasoning(profile, fitted, now, notes)))]
        text = "".join(pieces)
    if MENTIONED in notes:
        text = "".join(pieces := restored(pieces))
    if not profile.dialect.converses:
        for at in _missing(request.messages, text):
            notes.add("text was left out, as this template does not show a whole conversation", at)
    if not text.isascii():
        _check_unicode(pieces, request)
    rendered.variables, rendered.pieces, rendered.text, rendered.notes = fitted, pieces, text, notes
    return rendered


def _run(
    profile: Profile, variables: Json, now: datetime | None, notes: Notes, cache: ToolListCache | None = None
) -> tuple[str, list[str]]:
    program = profile.program
    try:
        return program.run(variables, now, True, cache)
    except TemplateRaised as refusal:
        messages = hidden(variables["messages"], {*program.survey.literals, *program.defaults.values()})
        if not messages:
            raise
        try:
            pieces = restored(program.run(variables | {"messages": messages}, now, True, cache)[1])
        except TemplateError:
            raise refusal from None
    notes.add("marker text that the template refuses was kept as plain text")
    return "".join(pieces), pieces


def _in_reasoning(profile: Profile, variables: Json, now: datetime | None, notes: Notes) -> list[str]:
    """A new turn that begins with the final message's reasoning, for a template that would not show it."""
    *earlier, final = variables["messages"]
    block, reasoning = profile.format.reasoning, final.get("reasoning_content", "")
    if not (earlier and block and is_open(reasoning)):
        return []
    head = _run(profile, variables | {"messages": earlier, "add_generation_prompt": True}, now, notes)[1]
    start = opening(profile.format, _own_tail(head))
    if start.reasoned:
        reason = "reasoning cannot be continued with thinking off: set enable_thinking"
        raise RequestError(reason, "continue_final_message")
    notes.add("the reasoning to continue was put after the generation prompt")
    opener = "" if start.place == "reasoning" else block.open[0].removeprefix(start.written)
    return [*head, spans.TemplateText(opener), reasoning]


def _own_tail(pieces: list[str]) -> str:
    """The template's text after the last input."""
    tail: list[str] = []
    for piece in reversed(pieces):
        for leaf in (piece,) if type(piece) is spans.TemplateText else reversed(spans.leaves(piece)):
            if leaf and type(leaf) is not spans.TemplateText:
                return "".join(reversed(tail))
            tail.append(leaf)
    return "".join(reversed(tail))


def _missing(messages: list[Json], prompt: str) -> Iterator[int]:
    """The messages that have text which is not in the prompt."""
    for at, message in enumerate(messages):
        content = message.get("content")
        parts = as_parts(content) if isinstance(content, str | list) else ()
        texts = (part.get("text") for part in parts if isinstance(part, dict))
        if any(isinstance(text, str) and text.strip() not in prompt for text in texts):
            yield at


def _shows_all(request: Request, toolkit: Toolkit | None, prompt: str) -> bool:
    """Whether a request that was not adapted has lost no text, call, tool or document."""
    calls = [each.get("function", each) for message in request.messages for each in message.get("tool_calls") or ()]
    names = [*(toolkit.by_name if toolkit else ()), *(each["name"] for each in calls)]
    documents = [{"content": each.get("text")} for each in request.documents or ()]
    return all(name in prompt for name in names) and next(_missing(request.messages + documents, prompt), None) is None


def _check_unicode(pieces: list[str], request: Request) -> None:
    try:
        for piece in filterfalse(str.isascii, pieces):
            piece.encode()
    except UnicodeEncodeError as error:
        fields = {"messages": request.messages, "tools": plain(request.tools), "documents": request.documents}
        surrogate = error.object[error.start]
        path = _place_of(surrogate, fields | request.variables)
        raise RequestError(f"holds a lone surrogate (U+{ord(surrogate):04X}), which is not text", path) from None


def _place_of(character: str, fields: Json) -> str:
    places = list(fields.items())
    for path, value in places:
        if isinstance(value, dict):
            if any(character in str(key) for key in value):
                return path
            places += ((f"{path}.{key}", member) for key, member in value.items())
        elif isinstance(value, (list, tuple)):
            places += ((f"{path}[{place}]", member) for place, member in enumerate(value))
        elif isinstance(value, str) and character in value:
            return path
    return ""
