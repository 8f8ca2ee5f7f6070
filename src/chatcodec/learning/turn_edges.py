"""The template's own text at the edges of an assistant turn, learned from a few renders under a request's options."""

import re
from datetime import datetime
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

from msgspec import Struct

from chatcodec.base.cache import Cache
from chatcodec.base.errors import RequestError, TemplateError
from chatcodec.base.records import Json
from chatcodec.formats.records import Format, atoms, is_plain, markers_in, split
from chatcodec.jinja import spans
from chatcodec.learning.profile import Profile, Rendered
from chatcodec.learning.samples import TOOLS, call, calling, result, say
from chatcodec.request.fields import Request

if TYPE_CHECKING:
    from chatcodec.template import ChatTemplate

INPUT = "\0"
"""Stands for each character of input in a *skeleton*: a render in which only the template's text can be found."""

_SETTINGS = 64
_known: WeakKeyDictionary[Profile, Cache[Any, TurnEdges]] = WeakKeyDictionary()


class Cue(Struct, frozen=True):
    """How a generation prompt ends after one kind of message."""

    tail: str
    """The template's text after the last input."""
    prefill: str
    """The part of that after the header."""


class TurnEdges(Struct, frozen=True, kw_only=True, eq=False):
    header: str
    """Without its outer whitespace, which templates do not always write alike."""
    after_user: Cue
    after_result: Cue
    opening_atoms: tuple[str, ...]
    """What a turn can have before its first input, longest first."""
    ending: re.Pattern[str]
    """A stop, or the run of stops that the template writes after a turn."""
    text_ending: str
    """What ends a turn of text when a user's turn follows."""
    call_ending: str
    """What ends a turn of calls when results follow. Empty if nothing does."""
    leading_stops: frozenset[str]
    """The stops that are really the start of the next turn."""
    call_openers: tuple[str, ...]
    """Without any whitespace."""
    closers: tuple[str, ...]
    """The last markers of blocks, for a turn that has no stop."""
    result_leads: tuple[str, ...]
    """What comes just before each input in a result, such as the name of the call that it answers."""


def turn_edges(template: ChatTemplate, rendered: Rendered) -> TurnEdges:
    profile, request = rendered.profile, rendered.request
    read, mute = profile.program.survey.variables, profile.dialect.mute
    if mute and not any(mute in str(message.get("content")) for message in request.messages):
        mute = None
    variables = request.variables
    # Options that the template does not read can still stand for its thinking switch.
    options = variables and [item for item in variables.items() if item[0] in read or _is_about_thinking(item[0])]
    key = rendered.toolkit is None, mute, repr(options)
    known = _known.get(profile) or _known.setdefault(profile, Cache(_SETTINGS))
    return known.get(key) or known.put(key, _Probe(template, rendered, mute).learn(profile.format))


def skeleton(pieces: list[str]) -> str:
    return "".join([leaf if type(leaf) is spans.TemplateText else INPUT * len(leaf) for leaf in spans.flatten(pieces)])


def _is_about_thinking(name: str) -> bool:
    return "think" in name or "reason" in name


class _Probe:
    def __init__(self, template: ChatTemplate, rendered: Rendered, system: str | None) -> None:
        self._template = template
        self._variables = rendered.request.variables
        self._tools = TOOLS if rendered.toolkit else None
        self._now: datetime | None = rendered.now
        self._start = [*([say("system", system)] if system else []), say("user", "Zq1")]

    def learn(self, format: Format) -> TurnEdges:
        answer, calls, header = say("assistant", "Zq2"), calling(call(1)), format.header.strip()
        stop = "|".join(map(re.escape, sorted(format.stops, key=len, reverse=True))) or "(?!)"
        run = re.compile(rf"\s*(?:{stop})(?:\s*(?:{stop}))*")
        after_text = self._between("Zq2", "Zq3", [answer, say("user", "Zq3")])
        text_ending = _first(run, after_text)
        if text_ending and header in after_text.partition(text_ending)[0]:
            header = ""  # With no generation prompt, the header is merely what closes every message.
        call_ending = _first(run, self._between("Zqb", "Zqx", [calls, result(1)]))
        after_user, after_result = (self._cue(turns, header) for turns in ([], [calls, result(1)]))
        leading = {
            ending.strip()
            for ending, mark, turn in ((text_ending, "Zq2", answer), (call_ending, "Zqb", calls))
            if ending.strip() not in self._between(mark, "", [turn], False)
        }
        if header not in after_result.tail and call_ending.strip() != text_ending.strip():
            leading.add(call_ending.strip())  # Results are written inside the model's turn.
        runs = [ending.strip() for ending in (text_ending, call_ending) if len(re.findall(stop, ending)) > 1]
        openers = (*format.calls.openers(), split(format.calls.call[0])[0]) if format.calls else ()
        # A call's opener that starts with a stop is no stop.
        inside = "".join(f"(?!{re.escape(text.strip())})" for text in openers if text.lstrip().startswith(format.stops))
        return TurnEdges(
            header=header,
            after_user=after_user,
            after_result=after_result,
            opening_atoms=_opening_atoms(format, openers),
            ending=re.compile(f"{inside}(?:{'|'.join([*map(re.escape, runs), stop])})"),
            text_ending=text_ending or "".join(format.stops[:1]),
            call_ending=call_ending,
            leading_stops=frozenset(leading - {""}),
            call_openers=tuple("".join(opener.split()) for opener in openers if not is_plain(opener)),
            closers=_closers(format),
            result_leads=self._result_leads(call_ending),
        )

    def _result_leads(self, call_ending: str) -> tuple[str, ...]:
        """Each runs from its last marker on, since results that follow each other can share what is before that."""
        text, own = self._render([calling(call(1)), result(1)], True)
        end = own.find(call_ending, text.rfind("Zqb"))
        if not call_ending or end < 0:
            return ()
        gaps = own[end:].split(INPUT)[:-1]
        leads = {gap[gap.rfind(markers[-1]) :] for gap in gaps if (markers := markers_in(gap))}
        return tuple(lead for lead in leads if lead + INPUT not in own[:end])

    def _render(self, turns: list[Json], generate: bool) -> tuple[str, str]:
        """The text and its skeleton, which are empty if the template refuses."""
        request = Request([*self._start, *turns], self._tools, None, generate, False, self._variables)
        try:
            rendered = self._template.prepare(request, self._now, ())
        except TemplateError, RequestError:
            return "", ""
        return rendered.text, skeleton(rendered.pieces)

    def _between(self, mark: str, next_mark: str, turns: list[Json], generate: bool = True) -> str:
        text, own = self._render(turns, generate)
        start = text.rfind(mark) + len(mark)
        return own[start : text.find(next_mark, start) if next_mark else None]

    def _cue(self, turns: list[Json], header: str) -> Cue:
        tail = self._render(turns, True)[1].rpartition(INPUT)[2]
        return Cue(tail, tail.rpartition(header)[2] if header and header in tail else "")


def _first(pattern: re.Pattern[str], text: str) -> str:
    match = pattern.search(text)
    return match[0] if match else ""


def _opening_atoms(format: Format, call_openers: tuple[str, ...]) -> tuple[str, ...]:
    reasoning = format.reasoning.open + format.reasoning.close if format.reasoning else ()
    found = {atom for text in (*format.content.open, *reasoning, *call_openers) for atom in atoms(text)}
    return tuple(sorted(found, key=len, reverse=True))


def _closers(format: Format) -> tuple[str, ...]:
    blocks = (format.content, format.reasoning or format.content)
    literals = [text.rstrip().removesuffix(format.header.strip()) for block in blocks for text in block.close]
    if calls := format.calls:
        literals += [*calls.section.close, calls.call[0].rpartition("{args}")[2].rpartition("{object}")[2]]
    return tuple({found[-1] for found in map(atoms, literals) if found})
