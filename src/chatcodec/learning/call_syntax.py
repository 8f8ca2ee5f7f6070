"""Learns how calls are written, by turning the marks in their renders into slots.

This is generalising from an example (anti-unification): `<call>fqxone{"kqxa": "Vqxa"}</call>` becomes the pattern
`<call>{name}{args}</call>`. A render of two calls then shows which text belongs to each call, which to the section
around them, and which goes between (`units.repetition`).
"""

import html
import re
from collections.abc import Iterator
from typing import Any

from msgspec.structs import replace

from chatcodec.formats.records import Block, Calls, fill, is_plain, markers_in, object_paths, split
from chatcodec.learning.layout import ONE_CALL, TurnLayout
from chatcodec.learning.pair_syntax import learn_pairs
from chatcodec.learning.samples import CONTENT, IDS, KEYS, NAMES, TURN_MARKS, VALUES, Call
from chatcodec.learning.turns import SampleTurns
from chatcodec.learning.units import after, before, leading_space, repetition, solid

_QUOTE = r"""\\?["']"""
_JSON_ARGUMENTS = re.compile(
    rf'("(?=\{{\s*\\))?\{{\s*{_QUOTE}{KEYS[0]}{_QUOTE}\s*:\s*{_QUOTE}{VALUES[0]}{_QUOTE}\s*\}}(?(1)")'
)
_DUMP = re.compile(r"""["']function["']: ?\{""")
_MADE_ID = re.compile(r"[\w.]*\{name\}[:_]\{index\}")
_ID = re.compile("|".join(part for size in range(9, 3, -1) for whole in IDS for part in (whole[:size], whole[-size:])))
"""An id, or the end or start of one that the template has cut short."""
_TWO_CALLS = [*ONE_CALL, (NAMES[1], ONE_CALL[0][1])]


class CallLearner:
    """Adds to the layout what only call turns show: their stops, and how content is set off from calls."""

    def __init__(self, probes: SampleTurns, layout: TurnLayout) -> None:
        self._probes = probes
        self._layout = layout
        self._one = probes.turn(calls=ONE_CALL)
        if NAMES[0] not in self._one:
            error, probes.answered = probes.error, True
            self._one = probes.turn(calls=ONE_CALL)
            probes.error = error or probes.error
        self.shown = NAMES[0] in self._one or VALUES[0] in self._one
        self.refused = not (self._one or probes.turn(CONTENT, calls=ONE_CALL))
        self.dumps = bool(_DUMP.search(self._one))
        """It prints OpenAI's own objects, which says little of what the model writes."""
        self._two = probes.turn(calls=_TWO_CALLS) if self.shown else ""
        if not (NAMES[0] in self._two and NAMES[1] in self._two):
            self._two = ""
        self._beside = layout.past_reasoning(layout.body(probes.turn(CONTENT, calls=ONE_CALL))) if self.shown else ""
        self._wrapped = self._learn_wrapped_content()
        if self.shown:
            self._learn_stop()

    def _learn_wrapped_content(self) -> bool:
        """Content may have markers around it only when calls follow."""
        opener, _, rest = self._beside.partition(CONTENT)
        closer = "".join(solid(rest)[:1])
        if NAMES[0] in rest and markers_in(opener) and markers_in(closer) and not self._layout.content.open:
            self._layout.content = Block(open=(opener,), close=(closer,), optional=True)
            return True
        return False

    def _learn_stop(self) -> None:
        layout, text = self._layout, self._two or self._one
        ending = TURN_MARKS.split(text)[-1]
        if any(stop in ending for stop in layout.stops):
            return
        last = "".join(solid(layout.without_next_turn(ending))[-1:])
        if layout.ends_turns and markers_in(last):
            earlier = layout.body(text).removesuffix(ending)
            if last not in earlier and last.replace("/", "", 1) not in earlier:
                layout.stops.append(last)
        elif not layout.ends_turns:
            onward = after(self._one, self._probes.turn(calls=ONE_CALL, past=True)) or ""
            layout.stop_before(onward.strip())

    def calls_in(self, text: str) -> str:
        """The calls of a rendered turn, and nothing else, with slots for names and ids."""
        layout = self._layout
        text, is_inside = self._past_content(text)
        ending = TURN_MARKS.split(text)[-1]
        stop = min((ending.index(stop) for stop in layout.stops if stop in ending), default=None)
        text = text.removesuffix(ending) + layout.without_next_turn(ending[:stop])
        if is_inside and layout.content.close:
            text = before(layout.content.close[0], text) or text
        return _ID.sub("{id}", re.sub("|".join(NAMES), "{name}", text))

    def _past_content(self, text: str) -> tuple[str, bool]:
        """A rendered turn from its calls on, and whether the content block is still open there."""
        layout, content = self._layout, self._layout.content
        text = layout.past_reasoning(layout.body(text))
        inside = after(content.open[0], text) if content.open else None
        if inside is None:
            return text, False
        closed = after(content.close[0], inside) if content.close else None
        closed = after(layout.header, inside) if closed is None else closed  # The calls may be a message of their own.
        return (inside, True) if closed is None else (closed, False)

    def _render(self, arguments: dict[str, Any]) -> str:
        call: Call = (NAMES[0], arguments)
        return self.calls_in(self._probes.turn(calls=[call]))

    def candidates(self) -> Iterator[Calls]:
        """The ways to read what the template wrote, likeliest first."""
        one, two = self.calls_in(self._one), self.calls_in(self._two) if self._two else ""
        if _JSON_ARGUMENTS.search(one):
            calls = self._calls(_JSON_ARGUMENTS.sub("{args}", one), _JSON_ARGUMENTS.sub("{args}", two), "{}")
            yield _with_object(calls)
        for pairs, written in learn_pairs(self._render):
            calls = self._calls(one.replace(written, "{args}"), two.replace(written, "{args}"), "")
            yield replace(calls, pairs=pairs)

    def _calls(self, one: str, two: str, no_arguments: str) -> Calls:
        """`one` and `two` are the patterns of whole turns, with that many calls."""
        counter, first_index = _counter(one, two)
        one, two, empty = (counter.sub("{index}", text) for text in (one, two, self._render({})))
        pieces, doubled = split(one), split(two)
        opener, closer, call, separator = "", "", one, None
        if len(doubled) == 2 * len(pieces) - 1 > 1:
            between = doubled[len(pieces) - 1]
            opener, head, separator, tail, closer = repetition(doubled[0], between, doubled[-1], solid(pieces[0])[:1])
            core = one[len(pieces[0]) : len(one) - len(pieces[-1])]
            call = head + core + tail
            if not opener.strip():
                opener = ""
                first = "".join(solid(head)[:1])
                if markers_in(closer) and not markers_in(first):  # No section can open with the `<` of `<f=NAME>`.
                    self._layout.stops.append(closer.strip())
                elif first and closer.strip():  # With no section to open, the first call's own start does.
                    opener = leading_space(head) + first
                    call, separator = call.removeprefix(opener), separator + opener
        empty = empty.removeprefix(opener).removesuffix(closer) if "{name}" in empty else ""
        empty = before(closer, empty) or empty
        made_id = _MADE_ID.search(call)
        calls = Calls(
            call=(call,),
            section=Block(open=(opener,) if opener else (), close=(closer,) if opener and closer.strip() else ()),
            separator=separator,
            empty=empty if empty and empty.rstrip() != fill(call, args=no_arguments).rstrip() else None,
            id=made_id[0] if made_id else None,
            first_index=first_index,
        )
        return self._placed(_with_lone_call(calls, one), pieces[0])

    def _placed(self, calls: Calls, lead: str) -> Calls:
        """Add how the calls sit beside content. `lead` is their text before the first slot."""
        layout = self._layout
        rest = self._beside.partition(CONTENT)[2]
        gap = None
        if NAMES[0] in rest:
            between = TURN_MARKS.split(rest)[0]
            gap = between[: between.rfind(lead.strip())].removesuffix(leading_space(lead)) if lead.strip() else between
        if gap and gap.strip() and not layout.content.close and layout.header.strip() in gap:
            layout.content = replace(layout.content, close=(gap,))
        inline = gap is not None and not gap.strip()
        needs_place = is_plain(_with_object(calls).openers()[0]) or bool(layout.content.open)
        anchored = needs_place and not (inline or self._wrapped)
        return replace(
            calls,
            gap=gap if gap and inline else "",
            in_content=self._past_content(self._one)[1],
            anchored=anchored,
            ends_reasoning=bool(markers_in(lead)) and not anchored and layout.runs_into_calls(),
        )


def _counter(one: str, two: str) -> tuple[re.Pattern[str], int]:
    """The digits that count the calls, and the first count. They are told from other digits by the text around them."""
    places, first = [], 0
    for digit in re.finditer(r"(?<![1-9])[01](?!\d)", one):
        count, start, tail = int(digit[0]), re.split("[1-9]", one[: digit.start()])[-1], one[digit.end() :][:1]
        for head in (start[-6:], start[-1:], ""):
            second = f"{head}{count + 1}{tail}"
            if two.count(f"{head}{count}{tail}") == one.count(f"{head}{count}{tail}") and (
                two.count(second) > 2 * one.count(second)
            ):
                places.append(rf"(?<={re.escape(head)})(?<![1-9])[{count}{count + 1}](?={re.escape(tail)})")
                first = count
                break
    return re.compile("|".join(places) or "(?!)"), first


def _with_lone_call(calls: Calls, one: str) -> Calls:
    """Some templates put a list or a wrapper around several calls, and not around one."""
    opener, found, closer = one.partition(calls.call[0])
    section = calls.section
    if not (found and section.open and section.close) or len(solid(opener)) >= len(solid(section.open[0])):
        return calls
    if opener.strip() and closer.strip():
        return replace(calls, section=Block(open=(*section.open, opener), close=(*section.close, closer)))
    return calls if opener.strip() else replace(calls, section=Block(), tolerated_section=section)


def _with_object(calls: Calls) -> Calls:
    """Put `{object}` for the JSON object that holds the name and the arguments, if there is one."""
    written = calls.call[0]
    call = html.unescape(written)  # A template that joins a string to `tojson`'s markup gets its quotes escaped.
    masked = fill(call, **{slot: "-" * (len(slot) + 2) for slot in ("name", "id", "index", "args")})
    middle = call.find("{args}")
    starts = [brace.start() for brace in re.finditer("{", masked[:middle])]
    ends = [middle + brace.end() for brace in re.finditer("}", masked[middle:])]
    for start in starts[-4:]:
        for end in ends[:4]:
            if object_paths(call[start:end]):
                patterns = (call[:start] + "{object}" + call[end:], *([written] if written != call else []))
                return replace(calls, call=patterns, object=call[start:end])
    return calls
