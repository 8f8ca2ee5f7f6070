"""Finds the *bridge* from a sampled turn to the next prompt: any stop that the turn lacks, then the new messages.

After the sampled text `Hi`, cut off before its stop, that is `<|im_end|>\\n<|im_start|>user\\n...`, through the header.
"""

from collections.abc import Sequence

from chatcodec.base.errors import RequestError
from chatcodec.base.records import Json, PromptPart
from chatcodec.formats.records import Format
from chatcodec.jinja import spans
from chatcodec.learning import Rendered
from chatcodec.masks.turns import Turns
from chatcodec.tokens import Tokenizer

STAND_IN = "Zq2"
"""The text that is rendered in place of a sampled answer."""
_AFRESH = "call `apply` on the whole conversation instead"


def after_turn(fresh: Rendered, at: int, turn: Json) -> tuple[str, str]:
    """The template's text that ends the turn at `at`, and all that comes after it."""
    turns = Turns(spans.flatten(fresh.pieces), fresh.request.messages, edges := fresh.edges())
    written = [span for span in turns.written if span.message == at]
    if not written:
        raise RequestError(f"this template does not show where the sampled turn ends; {_AFRESH}")
    start, end, _ = written[-1]
    for span in turns.context:
        if span.message > at and span.start < end:
            where = "between the sampled calls" if span.start > written[0].start else "before the sampled turn"
            raise RequestError(f"this template puts it {where}; {_AFRESH}", f"new_messages[{span.message - at - 1}]")
    own = turns.skeleton
    stop = edges.ending.search(own, start, end)
    if not turn.get("tool_calls") and (turn.get("content") or not stop):
        closing = own[fresh.text.rfind(STAND_IN, start, end) + len(STAND_IN) : end]
    else:
        closing = own[start + len(own[start : stop.start()].rstrip()) : end] if stop else ""
    return closing, spans.cut(spans.join(fresh.pieces), [(end, len(own))])[0]


def bridge_to(
    fresh: Rendered, ids: list[int], tokenizer: Tokenizer, closing: str, following: str, next_role: str
) -> str:
    """What must come after the sampled ids: any part of `closing` that they lack, and then `following`."""
    format, edges = fresh.profile.format, fresh.edges()
    text, stops = tokenizer.decode(ids), (*format.stops, *fresh.profile.end_tokens)
    found = _first_stop(stops, format, ids, text, tokenizer)
    if found is None:
        fresh.notes.add("the sampled turn had no stop, and was closed")
        return spans.join([spans.TemplateText(_unwritten(closing, ids, text, tokenizer)), following])
    stop, rest = found
    if stop.strip() in closing:
        closing = closing.partition(stop.strip())[2]
    elif stop.strip() in edges.leading_stops and (edges.ending.search(closing) or next_role in ("system", "developer")):
        raise RequestError(
            f"ends with {stop.strip()}, which opens another kind of message; {_AFRESH}", "completion_ids"
        )
    elif closing.strip() not in edges.leading_stops:
        closing = ""  # The model's own stop does as well as the template's.
    bridge = spans.join([spans.TemplateText(closing), following])
    if bridge.startswith(rest):
        return spans.cut(bridge, [(len(rest), len(bridge))])[0]
    if rest.strip() in ("", *stops):
        return bridge
    raise RequestError(f"goes on after {stop.strip()}, which ends the turn; cut it there", "completion_ids")


def _unwritten(closing: str, ids: list[int], text: str, tokenizer: Tokenizer) -> str:
    """`closing` without the start that the sampled text ends with. A control token counts only as that token."""
    tokens = tokenizer.encode([PromptPart(closing, False)], continues=True)
    missing = set(tokenizer.controls.values()).difference(ids)
    for count in range(len(tokens), 0, -1):
        if text.endswith(written := tokenizer.decode(tokens[:count])) and missing.isdisjoint(tokens[:count]):
            return closing.removeprefix(written)
    return closing


def _first_stop(
    stops: Sequence[str], format: Format, ids: list[int], text: str, tokenizer: Tokenizer
) -> tuple[str, str] | None:
    """The stop that ends the turn, and the text after it. A stop that has a token counts only as that token."""
    found = []
    for stop in stops:
        token = tokenizer.controls.get(stop)
        if stop not in format.stops or format.can_hold(stop):
            at = len(text) - len(stop) if text.endswith(stop) else -1
        elif token is None:
            at = text.find(stop)
        else:
            at = len(tokenizer.decode(ids[: ids.index(token)])) if token in ids else -1
        if at >= 0:
            found.append((at, stop))
    if found:
        at, stop = min(found)
        return stop, text[at + len(stop) :]
    return (tokenizer.decode(ids[-1:]), "") if ids and ids[-1] in tokenizer.end_ids else None
