"""Moves an assistant's reasoning between its key and tags in the content, to wherever the template shows it."""

import re

from chatcodec.base.records import Json
from chatcodec.formats.records import Block
from chatcodec.jinja import spans
from chatcodec.request.dialect import Notes
from chatcodec.request.exact import REASONING_KEYS

_COMMON = Block(open=("<think>",), close=("</think>",))
"""What clients leave in answers, whichever model wrote them."""


class InlineReasoning:
    """`block` is the model's own tags. `keyed` says that the template reads reasoning from a key of the message."""

    pre_opened = False
    """The prompt opens the block, so that an answer holds only the closer."""
    passed_on = False
    """The template shows reasoning that is written in the content."""
    understood = False
    """The template takes the tags out of the content by itself."""

    def __init__(self, block: Block | None, keyed: bool) -> None:
        self.block, self.keyed = block, keyed
        blocks = [each for each in (block, _COMMON if self.keyed else None) if each]
        openers = "|".join(re.escape(text.strip()) for each in blocks for text in each.open) or "(?!)"
        closers = "|".join(re.escape(text.strip()) for each in blocks for text in each.close) or "(?!)"
        self.opener, self.closer = re.compile(rf"\s*({openers})"), re.compile(closers)
        self.possible = bool(blocks)

    def written(self, reasoning: str, content: str) -> str:
        assert self.block
        return _framed("", self.block.open[0], reasoning, self.block.close[0], content)

    def is_in(self, content: str) -> bool:
        return bool(self.opener.match(content) or (self.pre_opened and self.closer.search(content)))

    def from_content(self, message: Json, at: int, continued: bool, notes: Notes) -> None:
        """For content that `is_in` accepts: move the reasoning to its key, or keep the tags as control tokens."""
        content = message["content"]
        opener = self.opener.match(content)
        start = opener.span(1) if opener else (0, 0)
        closer = self.closer.search(content, start[1])
        if not closer and not continued:
            return
        end = closer.span() if closer else (len(content), len(content))
        edges = [0, *start, *end, len(content)]
        lead, opening, reasoning, closing, answer = spans.cut(content, zip(edges, edges[1:], strict=False))  # noqa: RUF007
        is_own = self.block and closing.strip() in map(str.strip, self.block.close)
        if self.keyed and not (self.understood and is_own and closer) and not message.get("reasoning_content"):
            message["reasoning_content"] = message["thinking"] = _trimmed(reasoning, "strip")
            message["content"] = _trimmed(answer, "lstrip")
            notes.add("inline reasoning was moved out of the content", at)
        else:
            message["content"] = _framed(lead, opening, reasoning, closing, answer)

    def to_content(self, message: Json, at: int, is_current: bool, notes: Notes) -> None:
        """For a template with no key for it: reasoning since the last user turn goes inline, if that is shown."""
        content = message.get("content") or ""
        if is_current and self.passed_on and isinstance(content, str):
            message["content"] = self.written(message["reasoning_content"], content)
            for key in REASONING_KEYS:
                message.pop(key, None)
            notes.add("reasoning was written into the content", at)
        else:
            notes.add("reasoning was left out, as this template does not show it", at)


def _framed(lead: str, opener: str, reasoning: str, closer: str, answer: str) -> str:
    return spans.join([lead, spans.TemplateText(opener), reasoning, spans.TemplateText(closer), answer])


def _trimmed(text: str, method: str) -> str:
    trimmed: str = spans.call_method(text, method, ("\n",), {})  # type: ignore[arg-type]
    return trimmed
