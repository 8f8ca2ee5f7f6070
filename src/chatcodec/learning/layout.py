"""Learns what surrounds the calls in a turn: its header, its stops, and the reasoning and content blocks.

The method is differential probing: render turns that differ in one thing, and see what text comes with it. If a plain
answer is `<|bot|>ANSWER<|end|>` and one with reasoning is `<|bot|><r>REASONING</r>ANSWER<|end|>`, their common prefix
is the header, what stands around the new mark is the reasoning block, and what follows the answer is the stop.
"""

import re

from chatcodec.formats.records import Block, markers_in, split_markers
from chatcodec.learning import samples
from chatcodec.learning.samples import AGAIN, CONTENT, KEYS, NAMES, REASONING, TURN_MARKS, VALUES
from chatcodec.learning.turns import SampleTurns
from chatcodec.learning.units import (
    after,
    are_partners,
    before,
    cut,
    leading_space,
    shared,
    slashed,
    solid,
    trailing_space,
    uncounted,
    units,
)

ONE_CALL = [(NAMES[0], {KEYS[0]: VALUES[0]})]

_SPLIT_ON = re.compile(r"""split\(\s*(?:'([^'\s]{3,40})'|"([^"\s]{3,40})")""")
_CLOSING_TAG = re.compile(r"\W/[\w:]+\W")
_LONGEST_GUESS = 12
"""In units. More than this is an instruction, not the opener of a block."""
_HTML_TAG = re.compile(r"</?\w>")


def _start(text: str) -> str:
    """What comes before the first mark."""
    return TURN_MARKS.split(text, maxsplit=1)[0]


def _first_word(text: str) -> str:
    """The first marker, or else all up to a space; with the whitespace around it."""
    first = solid(text)[0]
    word = first if markers_in(first) else text.split()[0]
    end = text.index(word) + len(word)
    return text[:end] + leading_space(text[end:])


class TurnLayout:
    """The parts are learned in the order in which each needs the others."""

    def __init__(self, probes: SampleTurns) -> None:
        self._probes = probes
        self._prompts = [probes.prompt(thinking) for thinking in (True, None, False)]
        self._plain = probes.turn(CONTENT)
        self._past = probes.turn(CONTENT, past=True)
        self._reasoned = probes.turn(CONTENT, REASONING)
        self._called = probes.turn(calls=ONE_CALL)
        # What leads from the content of an earlier turn to the user's next text.
        self._onward = self._past.partition(CONTENT)[2].partition(AGAIN)[0]
        self._user_end = self._learn_user_end()
        longer = probes.prober.text(samples.chat("uauau"), generate=True)
        # The marker just before each of the user's texts, which may differ with the turn's place.
        asked = filter(longer.__contains__, (samples.ASK, AGAIN, samples.OTHER))
        leads = (solid(longer.partition(mark)[0][-200:])[-1:] for mark in asked)
        self._user_openers = markers_in("".join(map("".join, leads)))
        self._lead_in = self._learn_lead_in()
        self._padding = trailing_space(self._lead_in)
        self.reasoning: Block | None = None
        self.guessed = False
        """The reasoning's markers were never seen around any reasoning."""
        self._content_opener = ""
        self._learn_reasoning()
        self.header = self._header(self._lead_in)
        self.content = Block()
        self.stops: list[str] = []
        self.before_stop = ""
        self.ends_turns = False
        """Whether the template writes anything at the end of a last turn."""
        self._learn_content_and_stops()
        self.stops = [
            kept for stop in self.stops for kept in uncounted(stop, self._onward, longer.partition(samples.MORE)[2])
        ]
        self.before_content = self._learn_space_before_content()

    def body(self, text: str) -> str:
        """A probe without the end of the user's turn and the assistant's header."""
        wanted = solid(self._lead_in)
        rest = cut(text, shared(wanted, solid(text)))[1]
        return rest.removeprefix(self._padding)

    def past_reasoning(self, body: str) -> str:
        """A body without the empty reasoning block, or the half of one, that it starts with."""
        if self.reasoning is None:
            return body
        opener, closer = self.reasoning.open[0], self.reasoning.close[0]
        inside = after(opener, body)
        if inside is None and not self.reasoning.lone_closers:
            return body
        body = body if inside is None else inside
        rest = after(closer, body)
        return body if rest is None else rest

    def _learn_user_end(self) -> str:
        """What ends the user's turn. Some templates always add the assistant's header, even after its own turn."""
        written = self._probes.prompt(generate=False)
        if before(written, self._plain) is not None and written.strip() not in self._onward:
            return solid(written)[0]
        return written

    def _header(self, lead_in: str) -> str:
        rest = after(self._user_end, lead_in)
        if rest is not None and rest.strip():
            return rest.lstrip()
        # The template writes the header with the user's turn, or has none.
        ending = "".join(solid(self._plain.partition(CONTENT)[2] or self._onward)[:1])
        rest = after(ending, lead_in) if markers_in(ending) else None
        return (rest if rest and rest.strip() else lead_in).lstrip()

    def _learn_lead_in(self) -> str:
        """All from the user's text to the end of the assistant's header: what every kind of turn starts with."""
        turns = [
            _start(text) for text in (self._plain, self._past, self._reasoned, self._called) if _start(text) != text
        ]
        prompts = list(filter(None, self._prompts))
        if not turns:
            return prompts[0] if prompts else ""
        common = solid(turns[0])
        for text in turns[1:]:
            common = common[: shared(common, solid(text))]
        header = self._header(cut(turns[0], len(common))[0])
        for prompt in prompts:
            # A prompt may hold more before the header than a turn does: a switch, or instructions.
            if header.strip() not in prompt and (count := shared(common, solid(prompt))):
                common = common[: max(count, len(solid(self._user_end)))]
        starts = [cut(text, len(common)) for text in turns + prompts if solid(text)[: len(common)] == common]
        lead_in = self._like_users(starts[0][0], [rest for _, rest in starts])
        paddings = [leading_space(cut(start + rest, len(solid(lead_in)))[1]) for start, rest in starts]
        return lead_in + min(paddings, key=len)

    def _like_users(self, lead_in: str, rests: list[str]) -> str:
        """Drop what all turns start with but is no header, as a shared `<think>`. The user's header shows its end."""
        header = self._header(lead_in)
        start = lead_in.removesuffix(header)
        last = "".join(solid(self._onward)[-1:])
        if markers_in(last) and last in header:
            return start + header[: header.index(last) + len(last)]
        if self._onward.endswith("\n") and "\n" in header and "\n" not in self._header(self._onward).strip():
            return start + header.partition("\n")[0]
        if any(rest[:1].strip() for rest in rests):  # It may end inside a marker of a shape that is not known.
            kept = units(lead_in)
            while len(kept) > 1 and len(kept[-1]) == 1 and not kept[-1].isalnum() and kept[-1] not in self._onward[-2:]:
                kept.pop()
            return "".join(kept).rstrip()
        return lead_in

    def _learn_reasoning(self) -> None:
        between_turns = markers_in(self._user_end + self._onward) + self._user_openers
        shown = (self._around_reasoning, self._beside_calls)
        for find in (*shown, self._in_prompts, self._always_closed, self._stripped):
            opener, closer = find() or ("", "")
            is_tag = opener.strip() not in between_turns and len(solid(opener)) <= _LONGEST_GUESS
            if opener.strip() and closer.strip() and (find in shown or is_tag):
                closers = (closer, *self._closer_before_calls(closer)) if find == shown[0] else (closer,)
                self.reasoning, self.guessed = Block(open=(opener,), close=closers), find not in shown
                return

    def _closer_before_calls(self, usual: str) -> list[str]:
        """Reasoning may end with another marker when calls follow it."""
        middle = self._reasoning_to_call()[1]
        closer = before(_start(self.body(self._called)), middle) or ""
        return [closer] if markers_in(closer) and after(usual, middle) is None else []

    def _reasoning_to_call(self) -> tuple[str, str]:
        """A turn with reasoning and a call, and the text between them. Both are empty if it does not show them."""
        text = self._probes.turn(reasoning=REASONING, calls=ONE_CALL)
        rest = text.partition(REASONING)[2]
        return (text, _start(rest)) if NAMES[0] in rest else ("", "")

    def _opener(self, text: str) -> str:
        """What comes before the reasoning. If every turn has it, it was taken for the end of the header."""
        opener = self.body(text).partition(REASONING)[0]
        header = self._header(self._lead_in).rstrip()
        *start, marker, rest = ["", "", *split_markers(header)]
        taken = rest if rest else marker
        if opener.strip() or not (marker if rest else "".join(start).strip()):
            return opener
        self._lead_in = self._lead_in.rstrip().removesuffix(taken).rstrip()
        self._padding = ""
        return self.body(text).partition(REASONING)[0]

    def _around_reasoning(self) -> tuple[str, str] | None:
        middle, content, rest = self._reasoned.partition(REASONING)[2].partition(CONTENT)
        if not content:
            return None
        opener = self._opener(self._reasoned)
        for text in (self._plain, self._past, self._prompts[2]):
            start = _start(self.body(text))
            closer = before(start, middle)
            if closer and closer.strip():
                self._content_opener = start
                return opener, closer
        # Content that has a closer has an opener too: one shaped like the reasoning's, or the closer's partner.
        closers = markers_in(rest.partition(self._user_end.strip() or "\0")[0])
        partners = [marker for marker in markers_in(middle)[1:] if any(are_partners(marker, c) for c in closers)]
        for marker in [*markers_in(opener)[:1], *partners] if closers else ():
            closer, found, padding = middle.rpartition(marker)
            if found and closer.strip():
                self._content_opener = marker + padding
                return opener, closer
        return opener, middle

    def _beside_calls(self) -> tuple[str, str] | None:
        """Some templates show reasoning only in a turn with calls."""
        text, middle = self._reasoning_to_call()
        if not text:
            return None
        opener = self._opener(text)
        closer = before(_start(self.body(self._called)), middle)
        if closer is None and middle.strip():
            closer = _first_word(middle)
        return opener, closer or ""

    def _in_prompts(self) -> tuple[str, str] | None:
        """Reasoning is never shown, but a generation prompt opens it, or holds an empty block."""
        header = self._header(self._lead_in).strip()
        rests = [prompt.rpartition(header)[2] if header and header in prompt else "" for prompt in self._prompts]
        on, usual, off = (rest.removeprefix(self._padding) if any(map(str.isalpha, rest)) else "" for rest in rests)
        ending = self._plain.partition(CONTENT)[2]
        plain = _start(self.body(self._plain))
        if on and off and solid(on) != solid(off):
            return on, after(on, off) or off
        for text in (off, usual, on):
            if len(markers := markers_in(text)) == 2 and markers[0] != markers[1]:
                opener, closer, padding = text.rpartition(markers[1])
                return opener.rstrip() + trailing_space(opener)[:1], closer + padding
        opener = on or usual
        if opener and "/" not in _first_word(opener):
            closer = slashed(_first_word(opener))
            # A control token such as `<|audio|>` may open anything. Only a tag that no answer has is taken on trust.
            likely = _CLOSING_TAG.fullmatch(closer) and after(opener, plain) is None
            ends_call = closer in self._called.partition(NAMES[0])[2]
            if closer not in ending and not ends_call and (closer in self._probes.prober.source or likely):
                return _first_word(opener), closer
        # An empty block before the calls, which the answer does not have.
        empty = solid(_start(self.body(self._called)))[:3]
        if len(markers_in("".join(empty))) == 3 and are_partners(empty[0], empty[1]) and empty[0] not in plain:
            beside = self._probes.turn(CONTENT, calls=ONE_CALL)
            if CONTENT not in beside.partition(empty[0])[2].partition(empty[1])[0]:
                return empty[0], empty[1]
        return None

    def _always_closed(self) -> tuple[str, str] | None:
        """Content comes after a lone closer. If it does in every turn, that was taken for the end of the header."""
        start = _start(self._plain)
        closer = "".join(markers_in("".join(solid(start)[-1:])))
        opener = closer.replace("/", "", 1)
        if opener == closer or opener in start or opener not in self._probes.prober.source or closer in self._user_end:
            return None
        if opener in self._user_openers:
            return None
        if closer in self._lead_in:
            self._lead_in, self._padding = self._lead_in.rpartition(closer)[0].rstrip(), ""
        return opener, closer

    def _stripped(self) -> tuple[str, str] | None:
        """The template cuts reasoning out of the content of earlier turns."""
        closers = dict.fromkeys(single or double for single, double in _SPLIT_ON.findall(self._probes.prober.source))
        for closer in [closer for closer in closers if "/" in closer][:8]:
            opener = closer.replace("/", "", 1)
            text = self._probes.turn(opener + REASONING + closer + CONTENT, past=True)
            if CONTENT in text and REASONING not in text:
                return opener, closer
        return None

    def _learn_content_and_stops(self) -> None:
        opener = self._content_opener or self.past_reasoning(_start(self.body(self._plain)))
        if CONTENT not in self._plain or not opener.strip():
            opener = ""
        ending = self.without_next_turn(self._plain.partition(CONTENT)[2])
        closer = ""
        if opener and ending.strip():
            own = before(self._user_end, ending)
            closer = cut(ending, len(solid(ending)) - 1)[0] if own is None else own
            if not (markers_in(solid(ending)[-1]) or solid(ending)[-1] in self._probes.end_tokens):
                closer = ""
            ending = ending.removeprefix(closer)
        self.ends_turns = bool(ending.strip())
        if self.ends_turns:
            self.before_stop = leading_space(ending)
            self._stop_at(ending)
            earlier = solid(self._onward)[:1]
            if not opener and earlier == solid(self._user_end)[:1] and markers_in("".join(earlier)):
                self.stops += earlier  # OLMo ends only the last turn with the EOS, and earlier ones as the user's.
        else:
            self.stop_before(self._onward)
        # `</s>` is also HTML, and a stand-in where a tokenizer has no end token: unless it is written, it is soft.
        self.stops += [token for token in self._probes.end_tokens if not _HTML_TAG.fullmatch(token)]
        self.soft_stops = tuple(token for token in self._probes.end_tokens if token not in self.stops)
        closers = [closer] if closer.strip() else []
        if opener and self.reasoning and before(self.header, self.reasoning.close[0]):
            closers.append(self.reasoning.close[0])  # Blocks are messages of their own, which all close alike.
        self.content = Block(open=(opener,) if opener else (), close=tuple(closers))

    def _learn_space_before_content(self) -> str:
        """A prompt that ends in `Assistant:` leaves it to the model to write the space that the history has there."""
        prompt, lead = self._prompts[1], self._plain.partition(CONTENT)[0]
        space = trailing_space(lead).removeprefix(trailing_space(prompt))
        is_bare = CONTENT in self._plain and solid(lead)[-1:] == solid(prompt)[-1:] == solid(self.header)[-1:]
        return space if is_bare and trailing_space(lead).startswith(trailing_space(prompt)) else ""

    def runs_into_calls(self) -> bool:
        """Whether reasoning has no closer before a call."""
        text, middle = self._reasoning_to_call()
        return bool(self.reasoning and text) and solid(middle) == solid(
            self.past_reasoning(_start(self.body(self._called)))
        )

    def without_next_turn(self, ending: str) -> str:
        """Some templates add a header, or a whole turn, after the last one."""
        first = "".join(solid(self.header)[:1])
        if markers_in(first) and first not in self._probes.end_tokens and after(first, ending) is None:
            return ending.partition(first)[0]
        start = None if self.header.strip() in self._probes.end_tokens else before(self.header, ending)
        return ending if start is None else start

    def _stop_at(self, ending: str) -> None:
        """The end of a turn may be several markers, and an engine may have cut off the last."""
        pieces = solid(ending)
        tokens = [token for token in self._probes.end_tokens if token in ending]
        if all(map(markers_in, pieces)):
            self.stops += pieces
        elif tokens or markers_in(pieces[-1]):
            last = tokens[0] if tokens else pieces[-1]
            start = ending.rpartition(last)[0].strip()
            self.stops += [start, last] if start else [last]
        elif "\n" in leading_space(ending):
            self.stop_before(ending)
        elif any(map(str.isalnum, ending)):
            self.stops.append(ending.strip())

    def stop_before(self, onward: str) -> None:
        """With no end of turn, a turn stops where the next one's header starts."""
        if not onward.strip():
            return
        first = solid(onward)[0]
        if markers_in(first):
            self.stops.append(first)
        elif "\n" in leading_space(onward):  # Mere words in the middle of a line may be the answer's own.
            self.stops.append("\n" + onward.strip().partition("\n")[0].rstrip())
