"""The mask policy: which turns are trained on, and which parts of each. What is left out stays in the ids."""

from dataclasses import dataclass
from typing import Literal

from chatcodec.base.errors import RequestError
from chatcodec.base.records import Json
from chatcodec.formats.records import Format, markers_in
from chatcodec.learning import Rendered
from chatcodec.learning.prober import INPUT
from chatcodec.masks.conversation import calls_of
from chatcodec.masks.thoughts import block_end, split_reasoning, text_of
from chatcodec.masks.turns import Span

type _Stretch = tuple[int, int]


@dataclass(frozen=True)
class MaskPolicy:
    turns: Literal["all", "last"] = "all"
    reasoning: bool = True
    calls: bool = True
    stop: bool = True

    def __post_init__(self) -> None:
        if self.turns not in ("all", "last"):
            raise RequestError('must be "all" or "last"', "train_turns")
        for name in ("reasoning", "calls", "stop"):
            if getattr(self, name) not in (True, False):
                raise RequestError("must be true or false", f"train_{name}")

    @property
    def covers_whole_turns(self) -> bool:
        return self.reasoning and self.calls and self.stop

    def parts(self, text: str, own: str, turn: Span, message: Json, rendered: Rendered) -> list[Span]:
        """What is trained on of one turn. `own` is the skeleton of `text`."""
        format, (start, end, at) = rendered.profile.format, turn
        found = (match for match in rendered.edges().ending.finditer(own, start, end) if match.end() == end)
        stop = next((match.start() for match in found), end)
        thought = _reasoning(own, start, stop, format)
        left_out = [] if self.reasoning else [thought]
        if not self.calls:
            answer = text_of(split_reasoning(message, rendered.profile.inline)[1]).strip()
            find = _written_calls if calls_of(message) else _inline_calls
            left_out.append(find(text, own, max(thought[1], start), stop, answer, format))
        left_out += [] if self.stop else [(stop, end)]
        parts = []
        for gap_start, gap_end in (*left_out, (end, end)):
            if gap_start < gap_end or gap_end == end:
                parts += [Span(start, gap_start, at)] if start < gap_start else []
                start = max(start, gap_end)
        return parts


def _reasoning(own: str, start: int, stop: int, format: Format) -> _Stretch:
    """With its tags and the whitespace after it. The prompt may have written the opener."""
    if not (block := format.reasoning):
        return start, start
    openers, turn = tuple(map(str.strip, block.open)), own[start:stop]
    places = [start + at for opener in openers if (at := turn.find(opener)) >= 0]
    is_open = own[max(start - 200, 0) : start].rstrip().endswith(openers)
    if is_open or turn.lstrip().startswith(tuple(map(str.strip, block.lone_closers))):
        places.append(start)
    if not places:
        return start, start
    first = min(places)
    end = block_end(own, block, first + 1 if turn[first - start :].startswith(openers) else first, stop) or stop
    return first if own[start:first].strip() else start, stop - len(own[end:stop].lstrip())


def _written_calls(text: str, own: str, start: int, stop: int, answer: str, format: Format) -> _Stretch:
    """All but the answer, which most templates write first."""
    if not answer or (at := text.find(answer, start, stop)) < 0:
        return start, stop
    if INPUT in own[start:at]:
        return start, at
    end = at + len(answer)
    closer = next(filter(own[end:stop].lstrip().startswith, map(str.strip, format.content.close)), "")
    return own.index(closer, end) + len(closer), stop


def _inline_calls(text: str, own: str, start: int, stop: int, answer: str, format: Format) -> _Stretch:
    """Calls that the data has written out in the answer: from the first of their markers to the last."""
    calls, none = format.calls, (start, start)
    if not calls or not (opener := markers_in(calls.openers()[0])[:1]) or opener[0] not in answer:
        return none
    if (first := own.find(opener[0], start, stop)) < 0:
        return none
    ending = ("".join(calls.section.close[:1]) or calls.call[0]).rstrip()
    closer = next((marker for marker in markers_in(ending)[-1:] if ending.endswith(marker)), None)
    last = own.rfind(closer, first, stop) if closer else -1
    return first, last + len(closer) if closer and last >= 0 else stop
