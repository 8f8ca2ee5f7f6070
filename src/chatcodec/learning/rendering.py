"""Renders requests under one profile, and finds what follows from a prompt: where the output starts, and its grammar.

What requests often repeat (their tools, grammars and the edges of turns) is cached here.
"""

__lazy_modules__ = ["chatcodec.grammar", "chatcodec.learning.turn_edges"]

import re
from collections.abc import Container
from datetime import datetime
from itertools import filterfalse
from typing import Any

from msgspec import Struct
from msgspec.structs import astuple

from chatcodec.base.cache import Cache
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
from chatcodec.request.fields import FREE, Demand, Request
from chatcodec.request.messages import as_parts
from chatcodec.request.refused_markers import hidden, restored
from chatcodec.request.tools import cache_key
from chatcodec.request.typed import plain

_CACHED_BYTES = 2_000_000
"""Of tools and schemas as they arrive. What is made from them is some tens of times larger."""
_ENTRY_BYTES = 2_000
_EDGES_BYTES = 4_000


class Rendered(Struct):
    """An adapted request and its prompt."""

    renderer: Renderer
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

    @property
    def profile(self) -> Profile:
        return self.renderer.profile

    def opening(self) -> Opening:
        """The state that the prompt leaves the model's turn in."""
        if not self.request.continued:
            return self.renderer.opening(_own_tail(self.pieces))
        leaves, final = spans.flatten(self.pieces), len(self.request.messages) - 1
        start = next((n for n, leaf in enumerate(leaves) if getattr(leaf, "message", None) == final), len(leaves))
        return opening(self.profile.format, _own_tail(leaves[:start]), "".join(leaves[start:]))

    def generation_prompt(self) -> str:
        if not self.request.add_generation_prompt:
            return ""
        ours, finished = (
            spans.flatten(self.renderer.run(self.variables | {"add_generation_prompt": add}, self.now, Notes())[1])
            for add in (True, False)
        )
        if (text := "".join(ours)).startswith(start := "".join(finished)):
            return text[len(start) :]
        return "".join(ours[shared(ours, finished) :])  # A finished chat may end with a token of its own.

    def edges(self) -> TurnEdges:
        """The edges of turns under this request's options, and on its day."""
        profile, given, cache = self.renderer.profile, self.request.variables, self.renderer.edges
        dialect, read = profile.dialect, profile.program.survey.variables
        names = {*given, dialect.effort, *(dialect.switch or ())[:1]} & read if given else ()
        options = given and {name: value for name, value in self.variables.items() if name in names}
        muted = bool(dialect.mute) and any(
            str(dialect.mute) in str(m.get("content")) for m in self.variables["messages"]
        )
        day = datetime.fromordinal(self.now.toordinal()) if self.now and "strftime_now" in read else None
        key = repr(options), self.toolkit is not None, muted, day
        return cache.get(key) or cache.put(key, learn_edges(profile, options, *key[1:]), 2 * len(key[0]) + _EDGES_BYTES)


class Renderer:
    def __init__(self, profile: Profile) -> None:
        self.profile = profile
        self.edges: Cache[Any, TurnEdges] = Cache(64 * _EDGES_BYTES)
        self._reads_clock = "strftime_now" in profile.program.survey.variables
        self._toolkits: Cache[bytes, Toolkit] = Cache(_CACHED_BYTES)
        self._constraints: Cache[Any, Constraint] = Cache(_CACHED_BYTES)
        self._openings: Cache[str, Opening] = Cache(100_000)

    def toolkit(self, tools: Any) -> Toolkit:
        key = cache_key(tools)
        return self._toolkits.get(key) or self._toolkits.put(
            key, self.profile.adapter.toolkit(tools, key), len(key) + _ENTRY_BYTES
        )

    def render(
        self,
        request: Request,
        variables: Json,
        notes: Notes,
        trusted: Container[int],
        tagged: Container[int],
        system_note: str | None,
        now: datetime | None,
    ) -> Rendered:
        """If the template refuses what its probes allowed, the request is fitted again, more cautiously."""
        toolkit = None if request.tools in (None, [], ()) else self.toolkit(request.tools)
        if request.tools is not None and not toolkit:
            notes.add("an empty list of tools was removed")
        now = now or (datetime.now() if self._reads_clock else None)
        refusal: Exception | None = None
        for caution in (0, 1, 2):
            changes = Notes(notes) if notes else Notes()
            fitted = self.profile.adapter.fit(request, toolkit, variables, changes, tagged, system_note, now, caution)
            try:
                text, pieces = self.run(fitted, now, changes, toolkit.shown if toolkit else None)
                break
            except (TemplateError, TooDeep) as error:
                refusal = refusal or error
        else:
            assert refusal
            raise refusal
        if request.continued:
            pieces = [cut_open(spans.join(pieces if is_open(text) else self._in_reasoning(fitted, now, changes)))]
            text = "".join(pieces)
        if not self.profile.dialect.converses:
            _note_missing(request.messages, text, changes)
        if not text.isascii():
            _check_unicode(pieces, request)
        return Rendered(self, request, toolkit, trusted, fitted, now, pieces, text, changes)

    def run(
        self, variables: Json, now: datetime | None, notes: Notes, tool_list_cache: ToolListCache | None = None
    ) -> tuple[str, list[str]]:
        program = self.profile.program
        try:
            return program.run(variables, now, True, tool_list_cache)
        except TemplateRaised as refusal:
            messages = hidden(variables["messages"], {*program.survey.literals, *program.defaults.values()})
            if not messages:
                raise
            try:
                pieces = restored(program.run(variables | {"messages": messages}, now, True, tool_list_cache)[1])
            except TemplateError:
                raise refusal from None
        notes.add("marker text that the template refuses was kept as plain text")
        return "".join(pieces), pieces

    def _in_reasoning(self, variables: Json, now: datetime | None, notes: Notes) -> list[str]:
        """A new turn that begins with the final message's reasoning, for a template that would not show it."""
        *earlier, final = variables["messages"]
        block, reasoning = self.profile.format.reasoning, final.get("reasoning_content", "")
        if not (earlier and block and is_open(reasoning)):
            return []
        head = self.run(variables | {"messages": earlier, "add_generation_prompt": True}, now, notes)[1]
        start = opening(self.profile.format, _own_tail(head))
        if start.reasoned:
            raise RequestError(
                "reasoning cannot be continued with thinking off: set enable_thinking", "continue_final_message"
            )
        notes.add("the reasoning to continue was put after the generation prompt")
        opener = "" if start.place == "reasoning" else block.open[0].removeprefix(start.written)
        return [*head, spans.TemplateText(opener), reasoning]

    def opening(self, tail: str) -> Opening:
        return self._openings.get(tail) or self._openings.put(tail, opening(self.profile.format, tail), len(tail) + 100)

    def constraint(self, toolkit: Toolkit | None, demand: Demand, start: Opening) -> Constraint:
        tools_key, wanted = toolkit.key if toolkit else b"", b"" if demand is FREE else cache_key(astuple(demand))
        key = tools_key, wanted, start
        weight = len(tools_key) + len(wanted) + len(start.written) + _ENTRY_BYTES
        return self._constraints.get(key) or self._constraints.put(key, self._constrain(toolkit, demand, start), weight)

    def _constrain(self, toolkit: Toolkit | None, demand: Demand, start: Opening) -> Constraint:
        by_name, name = toolkit.by_name if toolkit else {}, demand.tool_name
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


def _own_tail(pieces: list[str]) -> str:
    """The template's text after the last input."""
    tail: list[str] = []
    for piece in reversed(pieces):
        for leaf in reversed(spans.leaves(piece)):
            if leaf and type(leaf) is not spans.TemplateText:
                return "".join(reversed(tail))
            tail.append(leaf)
    return "".join(reversed(tail))


def _note_missing(messages: list[Json], prompt: str, notes: Notes) -> None:
    for at, message in enumerate(messages):
        texts = (part.get("text") for part in as_parts(message.get("content")) if isinstance(part, dict))
        if any(isinstance(text, str) and text.strip() not in prompt for text in texts):
            notes.add("text was left out, as this template does not show a whole conversation", at)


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
