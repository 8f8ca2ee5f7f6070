"""A turn's reasoning: what the message holds, and how the model would write it after a given prompt."""

from chatcodec.base.records import Json
from chatcodec.jinja import spans
from chatcodec.learning import Rendered
from chatcodec.learning.prober import skeleton
from chatcodec.request.dialect import Notes
from chatcodec.request.exact import REASONING_KEYS
from chatcodec.request.reasoning import InlineReasoning

LEFT_OUT = "reasoning was left out, as this template does not show it"


def reasoning_of(message: Json, inline: InlineReasoning) -> str:
    """From its key, a thinking part or tags in the content, without outer whitespace."""
    for key in REASONING_KEYS:
        if type(text := message.get(key)) is str and text:
            return text.strip()
    content = message.get("content")
    if type(content) is str:
        if inline.possible and inline.is_in(content) and (closer := inline.closer.search(content)):
            opener = inline.opener.match(content)
            return content[opener.end() if opener else 0 : closer.start()].strip()
    elif isinstance(content, (list, tuple)):
        parts = [part for part in content if type(part) is dict and part.get("type") in REASONING_KEYS]
        return "".join([str(part.get(part["type"], part.get("text", ""))) for part in parts]).strip()
    return ""


def fit_reasoning(turn: str, later: list[str], prompt: Rendered, message: Json, at: int, notes: Notes) -> str:
    """`turn` is the template's text for the message, from where the prompt ends, and `later` the rest if it was split.

    Many templates never show reasoning, though the model writes it, and some show it though the prompt has skipped it.
    """
    profile = prompt.profile
    block, opening = profile.format.reasoning, prompt.opening()
    reasoning = reasoning_of(message, profile.inline)
    is_shown = any(reasoning in text for text in (turn, *later))
    if block is None:
        if not is_shown:
            notes.add(LEFT_OUT, at)
        return turn
    own = skeleton([turn])
    ends = [found + len(text) for text in map(str.strip, block.close) if (found := own.find(text)) >= 0]
    starts_block = own.lstrip().startswith(tuple(map(str.strip, block.open + block.close)))
    is_open = opening.place == "reasoning"
    has_block = bool(ends) and (starts_block or is_open or (bool(reasoning) and reasoning in turn[: min(ends)]))
    if opening.reasoned and not is_open:
        if reasoning and (has_block or not is_shown):
            notes.add(LEFT_OUT, at)
        return _from(turn, min(ends)) if has_block else turn
    if is_shown and (has_block or not is_open):
        return turn
    opener = "" if is_open else block.open[0]
    answer = _from(turn, min(ends)) if has_block else turn
    return spans.join(
        [spans.TemplateText(opener), spans.tag(reasoning, at), spans.TemplateText(block.close[0]), answer]
    )


def _from(text: str, start: int) -> str:
    """The text from `start` on, past any whitespace, with its spans."""
    return spans.cut(text, [(len(text) - len(str.__str__(text)[start:].lstrip()), len(text))])[0]
