"""Caches where the control tokens and the turns are, for rows of a data set that differ only in their text.

A render's *shape* is the template's text with a hole for each run of input, as `[INST]_[/INST]_</s>`. Rows that have
one shape, and messages of the same kinds (see `traits`), make the same sample but for what is in the holes. A plan
holds the rest, so that such a row costs one render and the encoding of its own text. A plan is kept only if it gives
the general path's result, and it declines any row in which a token lies across the edge of a turn.
"""

from array import array
from bisect import bisect_right
from collections.abc import Hashable, Sequence
from itertools import accumulate
from typing import NamedTuple

from chatcodec.base.cache import Cache
from chatcodec.jinja import spans
from chatcodec.learning import Rendered
from chatcodec.learning.prober import INPUT
from chatcodec.masks.conversation import Conversation
from chatcodec.masks.grouping import Group, Grouper
from chatcodec.masks.thoughts import written_reasoning
from chatcodec.masks.tokenizing import Tokenizing
from chatcodec.masks.turns import Span
from chatcodec.request.dialect import Notes
from chatcodec.request.fields import indices_of
from chatcodec.tokens import Tokenizer
from chatcodec.tokens.vocabulary import AFTER_TOKEN, TEXT_START, PlainEncoder

_CACHE_BYTES = 32 << 20
_BYTES_PER_LEAF = 400
_TRIES = 8
"""Rows of one shape that a plan is tried on. It may be only the row's text that no plan suits."""
_CONTROL = "\1"

type _Cut = tuple[int, array[int]]
"""A piece, and the ids that it starts with up to the cut."""
type _Found = tuple[Sequence[int], list[Span], Notes]
"""A sample's ids, the tokens to train on, and the notes beyond those of its render."""


class SamplePlan(NamedTuple):
    fragments: list[str]
    """The template's text at the even places, with `_CONTROL` for each control token. Input goes between."""
    sources: list[tuple[int, bool]] | None
    """For each hole, which input of the render fills it (-1 for the reasoning), and whether without its leading
    whitespace. None if the inputs just fill the holes in order."""
    steps: list[tuple[PlainEncoder, array[int]]]
    """For each piece between control tokens, its encoder and the token after it."""
    parts: list[tuple[_Cut, _Cut, int]]
    prompt: _Cut
    lead: list[int]
    """A BOS that is added."""
    turn_count: int
    notes: Notes


class Planner:
    def __init__(self, tokenizer: Tokenizer, tokenizing: Tokenizing) -> None:
        self._splitter, self._tokenizing = tokenizer.splitter, tokenizing
        self._cached, self._uncached = tokenizer.cache, tokenizer.encoder
        self._can_plan = self._splitter.is_simple and not tokenizing.trusted_roles
        self._known: Cache[Hashable, SamplePlan | int] = Cache(_CACHE_BYTES)
        """For each shape its plan, or how many rows have had it."""

    def take(
        self, chat: Conversation, turns: list[int], rendered: Rendered, grouper: Grouper, keeps_rest: bool
    ) -> _Found | None:
        """As `grouper.take`, which takes from `turns` too. `rendered` has the text that the sample is made of."""
        key, inputs = self._shape(chat, turns, rendered, keeps_rest)
        at = turns[-1]
        known = self._known.get(key) or 0
        if isinstance(known, SamplePlan) and (planned := run_plan(known, _fillings(known, inputs, chat, at))):
            del turns[-known.turn_count :]
            return planned
        count = len(turns)
        if not (group := grouper.take(keeps_rest)):
            return None
        found = group.tokenized.ids, sorted(part.tokens for part in group.parts), group.notes
        if self._can_plan and group.tokenized.draft.is_by_shape and isinstance(known, int) and known < _TRIES:
            # Most shapes of a varied data set come once, and are not worth a plan.
            plan = self._checked(chat, at, group, count - len(turns), inputs, found) if known else None
            size = 3 * sum(len(each) for each in key if isinstance(each, str)) + _BYTES_PER_LEAF * len(key)
            self._known.put(key, plan or known + 1, size)
        return found

    def plan_of(
        self, chat: Conversation, turns: list[int], rendered: Rendered, keeps_rest: bool
    ) -> tuple[SamplePlan, list[str]] | None:
        """The plan that `take` would run, if it has one, and what it would fill the holes with."""
        key, inputs = self._shape(chat, turns, rendered, keeps_rest)
        known = self._known.get(key)
        return (known, _fillings(known, inputs, chat, turns[-1])) if isinstance(known, SamplePlan) else None

    def _shape(
        self, chat: Conversation, turns: list[int], rendered: Rendered, keeps_rest: bool
    ) -> tuple[tuple[Hashable, ...], list[str]]:
        """All that a plan depends on, and the render's runs of input."""
        leaves, own = self._tokenizing.with_markers(chat, spans.flatten(rendered.pieces)), spans.TemplateText
        shape: list[Hashable] = [leaf if type(leaf) is own else getattr(leaf, "message", None) for leaf in leaves]
        inputs = [leaf for leaf in leaves if type(leaf) is not own]
        if chat.kinds[turns[-1]][0]:  # Where the template has cut reasoning from an answer, whitespace may be left.
            shape += [leaf[0].isspace() for leaf in inputs]
        key = rendered.edges(), keeps_rest, tuple(turns), *chat.kinds[: len(rendered.request.messages)], *shape
        return key, inputs

    def _checked(
        self, chat: Conversation, at: int, group: Group, count: int, inputs: list[str], found: _Found
    ) -> SamplePlan | None:
        if plan := self._plan(chat, group, count, inputs, written_reasoning(chat.messages[at], chat.inline)):
            for each in (plan, plan._replace(lead=list(found[0][:1])))[: 1 + self._tokenizing.add_bos]:
                planned = run_plan(each, _fillings(each, inputs, chat, at))
                if planned and (list(planned[0]), planned[1]) == found[:2]:
                    return each
        return None

    def _plan(
        self, chat: Conversation, group: Group, turn_count: int, inputs: list[str], reasoning: str
    ) -> SamplePlan | None:
        draft = group.tokenized.draft
        leaves = self._tokenizing.with_markers(chat, draft.leaves)
        shape = [leaf if type(leaf) is spans.TemplateText else spans.like(leaf, INPUT) for leaf in leaves]
        holes = [getattr(leaf, "message", None) for leaf in shape if type(leaf) is not spans.TemplateText]
        text = "".join(shape)
        sources = _sources([leaf for leaf in leaves if type(leaf) is not spans.TemplateText], inputs, reasoning)
        if text.count(INPUT) != len(holes) or _CONTROL in text or sources is None:
            return None
        pieces, controls = self._splitter.split(spans.prompt_parts(shape))
        tokens = [*(array("I", [control.id]) for control in controls), array("I")]
        steps, done, repeated = [], 0, indices_of(chat.messages, ("system", "developer"))
        for place, (piece, token) in enumerate(zip(pieces, tokens, strict=True)):
            messages = holes[done : done + piece.count(INPUT)]
            done += len(messages)
            edges = AFTER_TOKEN if place else TEXT_START
            is_new = any(message is not None and message not in repeated for message in messages)
            steps.append((self._uncached(edges) if is_new else self._cached(edges).__getitem__, token))
        starts = [0, *accumulate(len(piece) + len(each.text) for piece, each in zip(pieces, controls, strict=False))]
        in_draft, in_shape = ([0, *accumulate(map(len, each))] for each in (leaves, shape))

        def cut(offset: int) -> _Cut | None:
            """None unless only the template's text lies between the last control token and this offset."""
            leaf = bisect_right(in_draft, offset) - 1
            if offset > in_draft[leaf] and type(leaves[leaf]) is not spans.TemplateText:
                return None
            at = in_shape[leaf] + offset - in_draft[leaf]
            place = bisect_right(starts, at) - 1
            head = text[starts[place] : at]
            if INPUT in head or len(head) > len(pieces[place]):
                return None
            return place, array("I", self._cached(AFTER_TOKEN if place else TEXT_START)[head])

        wanted = sorted(part.characters for part in group.parts)
        parts = [(start, end, span.message) for span in wanted if (start := cut(span.start)) and (end := cut(span.end))]
        fragments = [each for fragment in _CONTROL.join(pieces).split(INPUT) for each in (fragment, "")][:-1]
        if len(parts) < len(wanted) or not (prompt := cut(draft.prompt)):
            return None
        is_plain = sources == [(place, False) for place in range(len(inputs))]
        return SamplePlan(fragments, None if is_plain else sources, steps, parts, prompt, [], turn_count, group.notes)


def _sources(fillings: list[str], inputs: list[str], reasoning: str) -> list[tuple[int, bool]] | None:
    """Where a draft's runs of input come from: the render's in order, and any reasoning that the render lacks."""
    sources, place = [], 0
    for text in fillings:
        if text == reasoning and not any(reasoning in each for each in inputs):
            sources.append((-1, False))
        elif place < len(inputs) and text in (inputs[place], inputs[place].lstrip()):
            sources.append((place, text != inputs[place]))
            place += 1
        else:
            return None
    return sources


def _fillings(plan: SamplePlan, inputs: list[str], chat: Conversation, at: int) -> list[str]:
    if plan.sources is None:
        return inputs
    texts = [*inputs, written_reasoning(chat.messages[at], chat.inline)]
    return [texts[place].lstrip() if is_stripped else texts[place] for place, is_stripped in plan.sources]


def run_plan(plan: SamplePlan, fillings: list[str]) -> _Found | None:
    fragments = plan.fragments.copy()
    fragments[1::2] = fillings
    pieces = "".join(fragments).split(_CONTROL)
    if len(pieces) != len(plan.steps):
        return None
    ids, starts = array("I", plan.lead), []
    for piece, (encode, token) in zip(pieces, plan.steps, strict=True):
        starts.append(len(ids))
        ids.extend(encode(piece))
        ids += token
    trained = []
    for (first, head), (last, tail), message in plan.parts:
        start, end = starts[first] + len(head), starts[last] + len(tail)
        if ids[starts[first] : start] != head or ids[starts[last] : end] != tail:
            return None
        trained.append(tuple.__new__(Span, (start, end, message)))
    place, head = plan.prompt
    return (ids, trained, plan.notes) if ids[starts[place] : starts[place] + len(head)] == head else None
