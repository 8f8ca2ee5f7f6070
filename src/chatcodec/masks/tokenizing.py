"""Turns a draft into ids, and finds the tokens of each turn.

The template's control tokens count, and in an answer so do the markers that belong inside a turn, such as
`<tool_call>`. A stop or a header that an answer quotes stays text, so no answer can end its turn or open another.
"""

import re
from collections.abc import Collection, Iterable
from itertools import chain, pairwise
from typing import NamedTuple

from chatcodec.base.errors import RequestError
from chatcodec.jinja import spans
from chatcodec.learning.prober import skeleton
from chatcodec.masks.conversation import Conversation
from chatcodec.masks.drafts import Draft
from chatcodec.masks.policy import MaskPolicy
from chatcodec.masks.thoughts import text_of
from chatcodec.masks.turns import Span
from chatcodec.request.fields import indices_of
from chatcodec.tokens import Tokenizer

type _Counts = dict[int, tuple[int, int]]
"""For each offset in the text, how many tokens end at or before it, and how many start before it."""


class Part(NamedTuple):
    """A stretch of a turn that the mask policy trains on."""

    characters: Span
    tokens: Span


class Tokenized(NamedTuple):
    draft: Draft
    text: str
    ids: list[int]
    turns: dict[int, list[Part]]
    """By message. A turn of which the policy leaves nothing has no parts."""
    messages: dict[int, list[Part]]
    """The whole text of each message, in any role."""

    def text_of(self, message: int) -> str:
        return "".join(self.text[start:end] for (start, end, _), _ in self.messages[message])


class Tokenizing:
    def __init__(
        self,
        tokenizer: Tokenizer,
        policy: MaskPolicy,
        trusted_roles: Collection[str],
        trusted_tokens: Collection[str],
        add_bos: bool,
        bos: str | None,
    ) -> None:
        self._tokenizer, self._policy, self.add_bos, self._bos = tokenizer, policy, add_bos, bos
        roles = _names(trusted_roles, "trusted_roles")
        self._trusts_answers, self.trusted_roles = "assistant" in roles, roles - {"assistant"}
        self._trusted_tokens = _names(trusted_tokens, "trusted_tokens")
        for token in self._trusted_tokens.difference(tokenizer.controls):
            raise RequestError(f"{token!r} is not a control token of this tokenizer", "trusted_tokens")

    def run(self, chat: Conversation, draft: Draft) -> Tokenized:
        leaves, text = self.with_markers(chat, draft.leaves), draft.text
        trained = draft.written
        if not self._policy.covers_whole_turns:
            own, rendered = skeleton(leaves), chat.given
            parts = (self._policy.parts(text, own, turn, chat.messages[turn.message], rendered) for turn in trained)
            trained = list(chain.from_iterable(parts))
        wanted = [*draft.written, *draft.context]
        cuts = sorted({draft.prompt, *(at for span in (*trained, *wanted) for at in span[:2])})
        trusted = indices_of(chat.messages, self.trusted_roles) if self.trusted_roles else ()
        ids, counts = self._encode(leaves, cuts, trusted)
        if draft.prompt:
            ids, counts = self._after_prompt(leaves, draft, ids, counts, trusted)
        turns: dict[int, list[Part]] = {span.message: [] for span in draft.written}
        messages: dict[int, list[Part]] = {}
        for found, each in ((turns, trained), (messages, wanted)):
            for span in each:
                tokens = Span(counts[span.start][0], counts[span.end][1], span.message)
                found.setdefault(span.message, []).append(Part(span, tokens))
        return Tokenized(draft, text, ids, turns, messages)

    def with_markers(self, chat: Conversation, leaves: list[str]) -> list[str]:
        """The leaves, with the trusted markers in each answer made the template's own text."""
        found: dict[int, tuple[str, re.Pattern[str]]] = {}
        for at, (words, _) in enumerate(chat.kinds if chat.has_words or self._trusted_tokens else ()):
            if (words or self._trusted_tokens) and chat.messages[at]["role"] == "assistant":
                answer = text_of(chat.messages[at].get("content"))
                inner = chat.traits.markers_of(answer, words) if self._trusts_answers else ()
                if markers := [marker for marker in (*inner, *self._trusted_tokens) if marker in answer]:
                    markers.sort(key=lambda marker: (-len(marker), marker))
                    found[at] = answer, re.compile("|".join(map(re.escape, markers)))
        if not found:
            return leaves
        marked = []
        for leaf in leaves:
            # In a call's arguments or in reasoning a marker is data, and as a token it would close the block.
            if type(leaf) is spans.Tagged and leaf.message in found and leaf in found[leaf.message][0]:
                edges = [0, *(at for match in found[leaf.message][1].finditer(leaf) for at in match.span()), len(leaf)]
                pieces = enumerate(spans.cut(leaf, pairwise(edges)))
                marked += [spans.TemplateText(piece) if place % 2 else piece for place, piece in pieces if piece]
            else:
                marked.append(leaf)
        return marked

    def _encode(self, leaves: list[str], cuts: list[int], trusted: Collection[int]) -> tuple[list[int], _Counts]:
        parts = spans.prompt_parts(leaves, trusted)
        ids, counts = self._tokenizer.encode_cut(parts, cuts, self.add_bos, bos=self._bos)
        return ids, dict(zip(cuts, counts, strict=True))

    def _after_prompt(
        self, leaves: list[str], draft: Draft, ids: list[int], counts: _Counts, trusted: Collection[int]
    ) -> tuple[list[int], _Counts]:
        """A token can lie across the end of the prompt, which a model never sees. The turn is then encoded apart."""
        tokenizer, start = self._tokenizer, draft.prompt
        head = draft._replace(leaves=leaves).up_to(start).leaves
        prompt = tokenizer.encode(spans.prompt_parts(head, trusted), self.add_bos, bos=self._bos)
        if ids[: len(prompt)] != prompt:
            text, later = spans.join(leaves), [cut for cut in counts if cut > start]

            def encode(end: int) -> list[int]:
                parts = spans.prompt_parts(spans.cut(text, [(start, end)]), trusted)
                return tokenizer.encode(parts, after=prompt[-1] if prompt else None)

            ids = prompt + encode(len(text))
            counts = self._encode(head, [cut for cut in counts if cut < start], trusted)[1]
            counts |= {cut: (size := min(len(prompt) + len(encode(cut)), len(ids)), size) for cut in later}
        counts[start] = len(prompt), len(prompt)
        return ids, counts


def _names(given: Iterable[str], option: str) -> frozenset[str]:
    names = [given] if isinstance(given, str) else list(given) if isinstance(given, Iterable) else [given]
    if not all(isinstance(name, str) for name in names):
        raise RequestError(f"must be a list of {option.removeprefix('trusted_')}", option)
    return frozenset(names)
