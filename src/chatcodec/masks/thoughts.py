"""A turn's reasoning: what the message holds, and how the model would write it after a given prompt."""

from typing import Any

from chatcodec.base.records import Json
from chatcodec.formats.records import Block
from chatcodec.jinja import spans
from chatcodec.learning import Rendered
from chatcodec.learning.prober import skeleton
from chatcodec.request.exact import REASONING_KEYS
from chatcodec.request.messages import as_parts
from chatcodec.request.reasoning import InlineReasoning

LEFT_OUT = "reasoning was left out, as this template does not show it"


def split_reasoning(message: Json, inline: InlineReasoning) -> tuple[str, Any]:
    """The reasoning, from its key, a thinking part or tags in the content; and the rest of the content."""
    content = message.get("content") or ""
    for key in REASONING_KEYS:
        if type(text := message.get(key)) is str and text:
            return text.strip(), content
    if type(content) is list:
        thoughts = [part for part in content if type(part) is dict and part.get("type") in REASONING_KEYS]
        texts = (text_of(part.get(part["type"], part.get("text")), "") for part in thoughts)
        return "".join(texts).strip(), [part for part in content if part not in thoughts]
    opener, closer = tags_in(content, inline)
    if not closer:
        return "", content
    return content[opener[1] if opener else 0 : closer[0]].strip(), content[closer[1] :].lstrip()


def tags_in(content: str, inline: InlineReasoning) -> tuple[tuple[int, int] | None, tuple[int, int] | None]:
    """Where the opener that the content starts with is, and the closer that ends its reasoning."""
    return inline.find(content)


def written_reasoning(message: Json, inline: InlineReasoning) -> str:
    """The reasoning as it is to go before the closer. Between tags it keeps the whitespace that the data has there."""
    reasoning, content = split_reasoning(message, inline)[0], message.get("content")
    if not (reasoning and inline.block) or inline.block.close[0][0].isspace() or type(content) is not str:
        return reasoning
    closer = tags_in(content, inline)[1]
    before = content[: closer[0]] if closer else ""
    return reasoning + before[len(before.rstrip()) :]


def text_of(content: Any, between: str = "\n") -> str:
    """The text of a content, which may be a list of parts."""
    if type(content) is not list:
        return content if isinstance(content, str) else ""
    texts = (part.get("text") if type(part) is dict else part for part in as_parts(content))
    return between.join(text for text in texts if isinstance(text, str))


def shows_reasoning(turn: str, message: Json, inline: InlineReasoning) -> bool:
    """Whether the turn has the message's reasoning, if any. Its answer or its calls can have the same words."""
    reasoning, rest = split_reasoning(message, inline)
    if not reasoning or not (count := turn.count(reasoning)):
        return not reasoning
    arguments = [(call.get("function") or call).get("arguments") for call in message.get("tool_calls") or ()]
    return count > text_of(rest).count(reasoning) + str(arguments or "").count(reasoning)


def fit_reasoning(turn: str, later: list[str], prompt: Rendered, message: Json, at: int) -> str:
    """`turn` is the template's text for the message, from where the prompt ends, and `later` the rest if it was split.

    Many templates never show reasoning, though the model writes it, and some show it though the prompt has skipped it.
    """
    profile = prompt.profile
    if (block := profile.format.reasoning) is None:
        return turn
    opening, own = prompt.opening(), skeleton([turn])
    is_open, reasoning = opening.place == "reasoning", split_reasoning(message, profile.inline)[0]
    if is_open and (opener := next(filter(own.lstrip().startswith, map(str.strip, block.open)), "")):
        turn = _from(turn, own.index(opener) + len(opener))  # The prompt has it already.
        own = skeleton([turn])
    end = block_end(own, block)
    starts_block = own.lstrip().startswith(tuple(map(str.strip, block.open + block.close)))
    has_block = bool(end) and (starts_block or is_open or (bool(reasoning) and reasoning in turn[:end]))
    if opening.reasoned and not is_open:
        return _from(turn, end) if has_block else turn
    if (has_block or not is_open) and shows_reasoning("".join([turn, *later]), message, profile.inline):
        return turn
    opener, closer = "" if is_open else block.open[0], block.close[0]
    answer = _from(turn, end if has_block else 0) if has_block or closer[-1].isspace() else turn
    thought = spans.tag(written_reasoning(message, profile.inline), at)
    return spans.join([spans.TemplateText(opener), thought, spans.TemplateText(closer), answer])


def block_end(own: str, block: Block, start: int = 0, end: int | None = None) -> int:
    """Where the first closer in this stretch of a skeleton ends, or 0."""
    found = ((own.find(closer, start, end), -len(closer)) for closer in map(str.strip, block.close))
    at, size = min((each for each in found if each[0] >= 0), default=(0, 0))
    return at - size


def _from(text: str, start: int) -> str:
    """The text from `start` on, past any whitespace, with its spans."""
    return spans.cut(text, [(len(text) - len(str.__str__(text)[start:].lstrip()), len(text))])[0]
