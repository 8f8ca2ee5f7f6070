"""Parses a response when only the text or ids of its prompt are known, into transformers' messages and events."""

import re
from collections.abc import Iterable, Iterator
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

import msgspec

from chatcodec.base.records import Json, PromptPart, Tool
from chatcodec.formats.opening import Opening, opening
from chatcodec.formats.records import Block, Format, atoms, markers_in
from chatcodec.integrations.transformers.subclasses import ArgumentError
from chatcodec.learning import Pipeline
from chatcodec.learning.profile import Profile
from chatcodec.learning.rendering import toolkit_for
from chatcodec.learning.turn_edges import learn_edges
from chatcodec.parsing import Parser
from chatcodec.parsing.events import CallEnded, ContentText, Event, ReasoningText
from chatcodec.parsing.token_ids import ids_of
from chatcodec.tokens import Tokenizer

_FIELDS: dict[type, str] = {ReasoningText: "reasoning_content", ContentText: "content"}


def sequences_in(given: Any, name: str) -> tuple[list[Any], bool]:
    """The texts or lists of ids, and whether they came as a batch."""
    if given is None and name == "prefix":
        raise ArgumentError('is required, as a prompt can open the turn (with `<think>`, say); pass "" for none', name)
    given = given.tolist() if hasattr(given, "tolist") else given
    if not isinstance(given, (str, list, tuple)):
        raise ArgumentError(f"must be text, token ids or a batch of either, not a {type(given).__name__}", name)
    if isinstance(given, str):
        return [given], False
    if not given:  # As in transformers, an empty list is a batch of no responses, or one empty prompt.
        return ([], True) if name == "response" else ([[]], False)
    if isinstance(given[0], (str, list, tuple)) or getattr(given[0], "ndim", None):
        return [each if isinstance(each, str) else ids_of(each) for each in given], True
    return [ids_of(given)], False


class ResponseParser:
    """Has the interface of transformers' `ResponseParser`. A call is sent once it is whole, and never if it is broken.

    As there, what the prompt holds of the turn is part of the message, and its events are the `initial_events`.
    """

    def __init__(
        self,
        pipeline: Pipeline,
        ours: Tokenizer,
        pad_id: int | None,
        prompt: str | list[int],
        tools: Any,
        takes_ids: bool,
    ) -> None:
        self._pad_id = None if pad_id in ours.end_ids else pad_id
        if not isinstance(prompt, str):
            while prompt and prompt[-1] == pad_id:
                prompt = prompt[:-1]
            prompt = ours.decode(token for token in prompt if token < ours.size)
        profile = pipeline.profile(bool(tools))
        offered = toolkit_for(profile, tools).by_name if tools else _ToolsOfPrompt(prompt)
        start, begun = _turn_starts(profile).read(prompt)
        self._parser = Parser(profile.format, start, offered, lambda *_: "", lambda: ours, limits=pipeline.limits)
        self._field: str | None = None
        self._texts: list[str] = []
        self._is_final = False
        self.initial_events: list[Json] = []
        if start.place == "reasoning":
            self._enter("reasoning_content", self.initial_events)
        if begun:
            self.initial_events += self.feed(
                ours.encode([PromptPart(begun, False)], continues=True) if takes_ids else begun
            )

    def feed(self, text: Any) -> list[Json]:
        """Take text or token ids, and give the events that they cause."""
        self._check_open()
        if not isinstance(text, str):
            text = [token for token in ids_of(text) if token != self._pad_id]
        return self._regions(self._parser.feed(text))

    def finalize(self) -> tuple[Json, list[Json]]:
        """The message, and the last events. A broken or cut call is under `invalid_tool_calls`."""
        self._check_open()
        self._is_final = True
        events = self._regions(self._parser.finish())
        self._enter(None, events)
        message = {key: value for key, value in self._parser.message.items() if value}
        if calls := message.get("tool_calls"):
            message["tool_calls"] = list(map(_call, calls))
        return message, events

    def _check_open(self) -> None:
        if self._is_final:
            raise ArgumentError("this parser has been finalized; get a new one for each response")

    def _regions(self, events: Iterable[Event]) -> list[Json]:
        regions: list[Json] = []
        for event in events:
            if isinstance(event, ReasoningText | ContentText):
                self._enter(field := _FIELDS[type(event)], regions)
                self._texts.append(event.text)
                regions.append({"type": "region_chunk", "field": field, "text": event.text, "dirty": False})
            elif isinstance(event, CallEnded):
                self._enter(None, regions)
                regions += (
                    {"type": "region_open", "field": "tool_calls"},
                    {"type": "region_chunk", "field": "tool_calls", "text": event.arguments, "dirty": True},
                    {"type": "region_close", "field": "tool_calls", "value": _call(event.to_dict())},
                )
        if self._parser.ended or (self._field == "reasoning_content" and not self._parser.in_reasoning):
            self._enter(None, regions)
        return regions

    def _enter(self, field: str | None, regions: list[Json]) -> None:
        if field == self._field:
            return
        if self._field:
            regions.append({"type": "region_close", "field": self._field, "value": "".join(self._texts)})
        if field:
            regions.append({"type": "region_open", "field": field})
        self._field, self._texts = field, []


def _call(call: Json) -> Json:
    """With its arguments as an object, and an id only if the model wrote one."""
    function = call["function"] | {"arguments": msgspec.json.decode(call["function"]["arguments"])}
    return {**({"id": call["id"]} if call["id"] else {}), "type": "function", "function": function}


class _ToolsOfPrompt(dict[str, Tool]):
    """Where the tools are not given, any word of the prompt may be the name of one. Its arguments have no schema."""

    def __init__(self, prompt: str) -> None:
        self._prompt = prompt

    @cached_property
    def _names(self) -> frozenset[str]:
        return frozenset(re.findall(r"\w[\w-]*", self._prompt) + re.findall(r"\w[\w-]*(?:\.[\w-]+)+", self._prompt))

    def __bool__(self) -> bool:
        return True

    def __contains__(self, name: object) -> bool:
        return name in self._names

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)


class _TurnStarts(NamedTuple):
    """Finds what a prompt holds of the turn that it opens."""

    format: Format
    leads: tuple[str, ...]
    """What comes just before a turn: the header, or the end of a result where the template writes no header."""
    prefills: tuple[str, ...]
    """The template's text after a lead, longest first."""
    framing: re.Pattern[str]
    """The markers and words around reasoning and content."""

    def read(self, prompt: str) -> tuple[Opening, str]:
        """The state to start in, and the text of the turn that the parser has yet to see."""
        format, ends = self.format, [at + len(lead) for lead in self.leads if (at := prompt.rfind(lead)) >= 0]
        turn = prompt[max(ends, default=len(prompt)) :]
        if any(stop in turn and not format.can_hold(stop) for stop in format.stops):
            return Opening(), ""
        if not ends:
            return opening(format, prompt[-200:]), ""
        prefill = next(filter(turn.startswith, self.prefills), "")
        if not self.framing.sub("", turn.removeprefix(prefill)).strip():
            return opening(format, format.header.strip() + turn), ""
        # The caller began the turn. Text of the template's own that opens nothing is no part of it.
        return Opening(), turn.removeprefix(prefill) if opening(format, format.header + prefill) == Opening() else turn


@lru_cache(maxsize=32)
def _turn_starts(profile: Profile) -> _TurnStarts:
    format, edges = profile.format, learn_edges(profile, {}, True, False, None)
    blocks = (format.reasoning or Block(), format.content)
    framing = {atom for block in blocks for literal in block.open + block.close for atom in atoms(literal)}
    header = format.header.strip()
    leads, prefills = {header}, set()
    for cue in (edges.after_user, edges.after_result):
        own = [atom for atom in markers_in(cue.tail) or atoms(cue.tail) if atom not in framing]
        if lead := header if header and header in cue.tail else "".join(own[-1:]):
            leads.add(lead)
            prefills.add(cue.tail.rpartition(lead)[2])
    words = re.compile("|".join(map(re.escape, sorted(framing, key=len, reverse=True))))
    return _TurnStarts(format, tuple(filter(None, leads)), tuple(sorted(prefills, key=len, reverse=True)), words)
