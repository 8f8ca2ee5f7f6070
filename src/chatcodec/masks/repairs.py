"""Mends the turn to be trained on, where the template writes it in a way that no model should learn.

Templates are written to show history, so they can afford what an output cannot. Some make two turns of a text and its
calls, which would teach a model to stop before it calls. Some write the opener of calls only once in a conversation.
"""

from chatcodec.formats.call_starts import call_starts
from chatcodec.formats.records import Format, atoms
from chatcodec.jinja import spans
from chatcodec.learning.prober import skeleton
from chatcodec.learning.turn_edges import TurnEdges
from chatcodec.masks.thoughts import block_end

APART = "its text and its calls are two turns, as this model cannot write both in one"


def has_call(turn: str, format: Format) -> bool:
    own = "".join(skeleton([turn]).split())
    for opener in format.content.open:  # It can start as a call does.
        own = own.replace("".join(opener.split()), "")
    return any(start.first and "".join((start.opener or start.first).split()) in own for start in call_starts(format))


def as_one_turn(said: str, calls: str, format: Format, edges: TurnEdges) -> str | None:
    """A turn of text and the turn of calls after it as one, or None if no call could be read after text."""
    starts, own = call_starts(format), skeleton([said])
    end = next((stop.start() for stop in edges.ending.finditer(own) if stop.end() == len(own)), len(own))
    text = _slice(said, 0, len(str.__str__(said)[:end].rstrip()))
    if not starts or not format.calls:
        return None
    if format.content.open and format.content.close:
        closer = format.content.close[0]
        between = "" if own[:end].rstrip().endswith(closer.strip()) else closer
    elif loose := next(
        (each for each in starts if not each.anchored and each.pattern.endswith(starts[0].pattern)), None
    ):
        opener = (loose.section + loose.pattern).removesuffix(starts[0].section + starts[0].pattern)
        between = format.calls.gap + opener
    else:
        return None
    return spans.join([text, spans.TemplateText(between), calls])


def with_reasoning_first(turn: str, format: Format) -> str:
    """Reasoning that is written into the content lands after whatever the template puts before that."""
    if not (block := format.reasoning):
        return turn
    own, opener = skeleton([turn]), block.open[0].strip()
    if (start := own.find(opener)) < 0 or not own[:start].strip() or not (end := block_end(own, block, start + 1)):
        return turn
    start = own.find(block.open[0]) if block.open[0] in own else start  # With any space that leads it.
    end = len(own) - len(own[end:].lstrip()) if block.close[0][-1].isspace() else end
    before, thought, after = spans.cut(turn, [(0, start), (start, end), (end, len(own))])
    return spans.join([thought, before, after])


def with_section_opener(turn: str, before: str, format: Format) -> str:
    """`turn` has calls, and follows the text `before`."""
    if not format.calls or not (section := "".join(format.calls.section.open[:1])).strip():
        return turn
    own, first = skeleton([turn]), atoms(section)[0]
    if first in own or first in before[-len(section) - 20 :]:
        return turn
    if (at := own.find(atoms(format.calls.call[0])[0])) < 0:
        return turn
    return spans.join([_slice(turn, 0, at), spans.TemplateText(section), _slice(turn, at, len(own))])


def _slice(text: str, start: int, end: int) -> str:
    return spans.cut(text, [(start, end)])[0]
