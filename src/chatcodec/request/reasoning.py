"""Moves an assistant's reasoning between its key and tags in the content, to wherever the template shows it.

Clients send raw replies back, so content may hold a reasoning block, or only its closer if the prompt had opened it.
Content may also just mention the tags. A mention is told by how it is written: in quotes or code, or as a word of a
sentence. It is never taken for the end of reasoning, here or by the template.
"""

import re
from collections.abc import Sequence
from itertools import pairwise

from chatcodec.base.records import Json
from chatcodec.formats.records import Block, markers_in
from chatcodec.jinja import spans
from chatcodec.request.dialect import Notes
from chatcodec.request.exact import REASONING_KEYS
from chatcodec.request.hiding import hide
from chatcodec.request.messages import as_parts

COMMON_TAGS = Block(open=("<think>",), close=("</think>",))
"""What most models write, and so what clients leave in answers, whichever model wrote them."""
MENTIONED = "a mention of a reasoning tag was kept as plain text"

_QUOTES = {"`": "`", '"': '"', "'": "'", "(": ")", "“": "”", "‘": "’", "「": "」", "*": "*"}
_SENTENCE_GOES_ON = re.compile(r"[,;:)，。、]|[.!?](?!\S)| [a-zà-öø-ÿа-я]")
_MID_SENTENCE = re.compile(r"[^\s.!?。！？] \Z|:\s+\Z")

type _Span = tuple[int, int]


def _any_of(texts: Sequence[str]) -> str:
    return "|".join(re.escape(text) for text in sorted(map(str.strip, texts), key=len, reverse=True)) or "(?!)"


def _is_quoted(tag: re.Match[str]) -> bool:
    text, (start, end) = tag.string, tag.span()
    return _QUOTES.get(text[max(start - 1, 0) : start]) == text[end : end + 1]


def _is_a_word(tag: re.Match[str]) -> bool:
    """Whether a sentence goes on after the tag. A model may start its answer in lower case after a finished one."""
    ends_sentence = tag.string[max(tag.start() - 1, 0) : tag.start()] in (".", "!", "?")
    return not ends_sentence and bool(_SENTENCE_GOES_ON.match(tag.string, tag.end()))


class InlineReasoning:
    """`block` is the model's own tags. `keyed` says that the template reads reasoning from a key of the message."""

    pre_opened = False
    """The prompt opens the block, so that an answer holds only the closer."""
    passed_on = False
    """The template shows reasoning that is written in the content."""
    understood = (False, False)
    """The template takes reasoning out of the content by itself: if only its closer is there, and if both tags are."""
    cut_roles: frozenset[str] = frozenset()
    """The roles whose text the template cuts or changes at the tags."""

    def __init__(self, block: Block | None, keyed: bool) -> None:
        self.block, self.keyed = block, keyed
        blocks = [each for each in (block, COMMON_TAGS if keyed else None) if each]
        openers, closers = [text for b in blocks for text in b.open], [text for b in blocks for text in b.close]
        self.tags = list(dict.fromkeys(tag for text in openers + closers for tag in markers_in(text) or [text.strip()]))
        self._tag = re.compile(_any_of(self.tags))
        self._opener = re.compile(rf"\s*+({_any_of(openers)})")
        self._tag_or_fence = re.compile(rf"(?P<open>{_any_of(openers)})|(?P<close>{_any_of(closers)})|```")
        self._firsts = [text.strip()[0] for text in openers + closers]
        self.frame((), ())

    def frame(self, openers: Sequence[str], closers: Sequence[str]) -> None:
        """Say what the template itself writes around an answer."""
        self._answer_opener = re.compile(rf"\s*+(?:{_any_of(openers)})")
        self._answer_closers = tuple(map(str.strip, closers))
        self.initials = tuple({*self._firsts, *(text.strip()[0] for text in openers)})
        """Text that holds none of these characters needs no `read`."""

    def find(self, content: str) -> tuple[_Span | None, _Span | None]:
        """Where an answer's own opener and closer are. The first is missing if it was in the prompt."""
        return self._find(content, self.pre_opened or "assistant" in self.cut_roles)

    def _find(self, content: str, lone_closer: bool) -> tuple[_Span | None, _Span | None]:
        """The opener that the content starts with, and the closer that ends its reasoning."""
        opener = self._opener.match(content)
        if not (opener or lone_closer):
            return None, None
        is_sure = opener and not _SENTENCE_GOES_ON.match(content, opener.end())
        doubtful, fenced, shown = None, False, False
        for tag in self._tag_or_fence.finditer(content, opener.end() if opener else 0):
            if not tag.lastgroup:
                fenced = not fenced and content.find("```", tag.end()) >= 0
            elif tag.lastgroup == "open":
                shown = shown or not (opener or fenced or _is_quoted(tag) or _is_a_word(tag))
            elif shown:  # It closes a block in the middle of the text, which is an example.
                shown = False
            elif fenced or _is_quoted(tag) or _is_a_word(tag):
                doubtful = doubtful or tag.span()
            elif opener or not _MID_SENTENCE.search(content[max(tag.start() - 4, 0) : tag.start()]):
                return opener and opener.span(1), tag.span()
        return (opener.span(1), doubtful) if opener and (is_sure or not doubtful) else (None, None)

    def read(self, message: Json, at: int, continued: bool, notes: Notes) -> None:
        """Take a raw reply apart, and hide from the template the tags that are only mentioned."""
        content, role = message["content"], message["role"]
        if type(content) is list:
            message["content"] = [self._read_part(part, role, at, notes) for part in as_parts(content)]
            return
        if role != "assistant":
            message["content"] = self._hidden(content, role, at, notes)
            return
        has_own = bool(message.get("reasoning_content"))
        opener, closer = self._find(content, False) if has_own else self.find(content)
        if not (closer or (opener and continued)):
            message["content"] = self._hidden(self._bare(content, False, at, notes), role, at, notes)
            return
        edges = pairwise([0, *(opener or (0, 0)), *(closer or (len(content),) * 2), len(content)])
        lead, opening, reasoning, closing, answer = spans.cut(content, edges)
        answer = self._hidden(self._bare(answer, not continued, at, notes), role, at, notes)
        is_own = self.block and closing.strip() in map(str.strip, self.block.close)
        if self.keyed and not (self.understood[bool(opener)] and is_own and closer) and not has_own:
            message["reasoning_content"] = message["thinking"] = _trimmed(reasoning, "strip")
            message["content"] = _trimmed(answer, "lstrip")
            notes.add("inline reasoning was moved out of the content", at)
        else:
            message["content"] = _framed(lead, opening, self._hidden(reasoning, role, at, notes), closing, answer)
            if not (opener or self.pre_opened):
                notes.add(f"the text before {closing} counts as reasoning, which this template may leave out", at)

    def _read_part(self, part: Json, role: str, at: int, notes: Notes) -> Json:
        """A text part that holds a reasoning block is left to the template."""
        text = part.get("text")
        if not isinstance(text, str) or (role == "assistant" and self._find(text, True)[1]):
            return part
        return part | {"text": self._hidden(text, role, at, notes)}

    def _hidden(self, text: str, role: str, at: int, notes: Notes) -> str:
        if role not in self.cut_roles or not self._tag.search(text):
            return text
        notes.add(MENTIONED, at)
        return hide(text, self._tag)

    def _bare(self, answer: str, is_raw: bool, at: int, notes: Notes) -> str:
        """An answer without the markers that the template will put around it again."""
        opener = self._answer_opener.match(answer)
        if opener and not is_raw and _SENTENCE_GOES_ON.match(answer, opener.end()):
            return answer
        start, end = opener.end() if opener else 0, len(answer)
        for _ in self._answer_closers if opener or is_raw else ():
            rest = str.__getitem__(answer, slice(start, end)).rstrip()
            end = next((start + len(rest) - len(text) for text in self._answer_closers if rest.endswith(text)), end)
        if end - start == len(answer):
            return answer
        notes.add("the markers around a raw reply were removed, as the template writes its own", at)
        return spans.cut(answer, [(start, end)])[0]

    def to_content(self, message: Json, at: int, is_current: bool, notes: Notes) -> None:
        """For a template with no key for it: reasoning since the last user turn goes inline, if that is shown."""
        content, block = message.get("content") or "", self.block
        if is_current and block and self.passed_on and isinstance(content, str):
            message["content"] = _framed("", block.open[0], message["reasoning_content"], block.close[0], content)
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
