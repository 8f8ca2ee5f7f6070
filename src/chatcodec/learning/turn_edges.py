"""The template's own text at the edges of an assistant turn, learned from a few renders under a request's options."""

import re
from datetime import datetime
from functools import partial

from msgspec import Struct

from chatcodec.base.records import Json
from chatcodec.formats.records import Format, atoms, is_plain, markers_in, split
from chatcodec.learning.prober import INPUT
from chatcodec.learning.profile import Profile
from chatcodec.learning.samples import AGAIN, CONTENT, RESULTS, TOOLS, VALUES, chat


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


def learn_edges(profile: Profile, options: Json, with_tools: bool, muted: bool, now: datetime | None) -> TurnEdges:
    """`muted` says that the system message turns thinking off."""
    format, header = profile.format, profile.format.header.strip()
    listed = with_tools and profile.dialect.tools_key is not None
    probe = partial(profile.prober.text, tools=TOOLS if listed else None, options=options, now=now, generate=True)
    probe = partial(probe, thinking=False if muted else None, arrange=profile.arranger(listed).arrange)

    def between(shape: str, mark: str, next_mark: str = "", generate: bool = True) -> str:
        text, own = (probe(chat(shape), generate=generate, as_skeleton=each) for each in (False, True))
        start = text.rfind(mark) + len(mark)
        return own[start : text.find(next_mark, start) if next_mark else None]

    def cue(shape: str) -> Cue:
        tail = probe(chat(shape), as_skeleton=True).rpartition(INPUT)[2]
        return Cue(tail, tail.rpartition(header)[2] if header and header in tail else "")

    stop = "|".join(map(re.escape, sorted(format.stops, key=len, reverse=True))) or "(?!)"
    runs_in = re.compile(rf"\s*(?:{stop})(?:\s*(?:{stop}))*").findall
    after_text, after_call = between("uau", CONTENT, AGAIN), between("uct", VALUES[0], RESULTS[0])
    text_ending, call_ending = ("".join(runs_in(text)[:1]) for text in (after_text, after_call))
    if text_ending and header in after_text.partition(text_ending)[0]:
        header = ""  # With no generation prompt, the header is merely what closes every message.
    last_turns = (text_ending.strip(), "ua", CONTENT), (call_ending.strip(), "uc", VALUES[0])
    leading = {ending for ending, shape, mark in last_turns if ending not in between(shape, mark, generate=False)}
    if header not in cue("uct").tail and call_ending.strip() != text_ending.strip():
        leading.add(call_ending.strip())  # Results are written inside the model's turn.
    runs = [ending.strip() for ending in (text_ending, call_ending) if len(re.findall(stop, ending)) > 1]
    openers = (*format.calls.openers(), split(format.calls.call[0])[0]) if format.calls else ()
    # A call's opener that starts with a stop is no stop.
    inside = "".join(f"(?!{re.escape(text.strip())})" for text in openers if text.lstrip().startswith(format.stops))
    return TurnEdges(
        header=header,
        after_user=cue("u"),
        after_result=cue("uct"),
        opening_atoms=_opening_atoms(format, openers),
        ending=re.compile(f"{inside}(?:{'|'.join([*map(re.escape, runs), stop])})"),
        text_ending=text_ending or "".join(format.stops[:1]),
        call_ending=call_ending,
        leading_stops=frozenset(leading - {""}),
        call_openers=tuple("".join(opener.split()) for opener in openers if not is_plain(opener)),
        closers=_closers(format),
        result_leads=_result_leads(probe(chat("uct")), probe(chat("uct"), as_skeleton=True), call_ending),
    )


def _result_leads(text: str, own: str, call_ending: str) -> tuple[str, ...]:
    """Each runs from its last marker on, since results that follow each other can share what is before that."""
    end = own.find(call_ending, text.rfind(VALUES[0]))
    gaps = own[end:].split(INPUT)[:-1] if call_ending and end >= 0 else []
    leads = {gap[gap.rfind(markers[-1]) :] for gap in gaps if (markers := markers_in(gap))}
    return tuple(lead for lead in leads if lead + INPUT not in own[:end])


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
