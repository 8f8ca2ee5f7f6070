"""Caches where the control tokens and the turns are, for rows of a data set that differ only in their text.

A render's *shape* is the template's text with a hole for each run of input, as `[INST]_[/INST]_</s>`. A `Plan` holds
all that follows from a shape, so that a row costs little more than the encoding of its own text. A plan is kept only
if it gives the general path's result, and it declines any row in which the text could make a difference.
"""

from array import array
from bisect import bisect_right
from collections.abc import Container
from itertools import accumulate
from typing import NamedTuple

from chatcodec.base.records import PromptPart
from chatcodec.jinja import spans
from chatcodec.learning.prober import INPUT
from chatcodec.masks.turns import Span
from chatcodec.tokens import Tokenizer
from chatcodec.tokens.vocabulary import AFTER_TOKEN, TEXT_START, PlainEncoder

_CONTROL = "\1"
_Cut = tuple[int, "array[int]"]
"""A piece, and the ids that it starts with up to the cut."""


class Plan(NamedTuple):
    fragments: list[str]
    """The template's text at the even places, with `_CONTROL` for each control token. Input goes between."""
    steps: list[tuple[PlainEncoder, array[int]]]
    """For each piece between control tokens, its encoder and the token after it."""
    trusted: list[int]
    """The pieces whose input could hold control tokens."""
    turns: list[tuple[_Cut, _Cut, int]]
    lead: list[int]
    """A BOS that is added."""


class Planner:
    def __init__(self, tokenizer: Tokenizer) -> None:
        self._splitter = tokenizer.splitter
        self._cached, self._uncached = tokenizer.cache, tokenizer.encoder
        self._initials = {text[0] for text in tokenizer.controls}

    def plan(
        self, shape: list[str], turns: list[Span], trusted: Container[int], repeated: Container[int], lead: list[int]
    ) -> Plan | None:
        """`shape` is a render's leaves with `INPUT` for each that is input. Rows often share `repeated` messages."""
        holes = [getattr(leaf, "message", None) for leaf in shape if type(leaf) is not spans.TemplateText]
        text = "".join(shape)
        if not self._splitter.is_simple or text.count(INPUT) != len(holes) or _CONTROL in text:
            return None
        pieces, controls = self._splitter.split(spans.prompt_parts(shape))
        tokens = [*(array("I", [control.id]) for control in controls), array("I")]
        steps, exposed, done = [], [], 0
        for place, (piece, token) in enumerate(zip(pieces, tokens, strict=True)):
            messages = holes[done : done + piece.count(INPUT)]
            done += len(messages)
            edges = AFTER_TOKEN if place else TEXT_START
            is_new = any(message is not None and message not in repeated for message in messages)
            steps.append((self._uncached(edges) if is_new else self._cached(edges).__getitem__, token))
            if any(message is not None and message in trusted for message in messages):
                exposed.append(place)
        starts = [0, *accumulate(len(piece) + len(each.text) for piece, each in zip(pieces, controls, strict=False))]

        def cut(at: int) -> _Cut | None:
            place = bisect_right(starts, at) - 1
            head = text[starts[place] : at]
            if INPUT in head or len(head) > len(pieces[place]):
                return None
            return place, array("I", self._cached(AFTER_TOKEN if place else TEXT_START)[head])

        cuts = [(start, end, span.message) for span in turns if (start := cut(span.start)) and (end := cut(span.end))]
        fragments = [each for fragment in _CONTROL.join(pieces).split(INPUT) for each in (fragment, "")][:-1]
        return Plan(fragments, steps, exposed, cuts, lead) if len(cuts) == len(turns) else None

    def run(self, plan: Plan, inputs: list[str]) -> tuple[array[int], list[Span]] | None:
        """The ids, and the tokens of each turn."""
        fragments = plan.fragments.copy()
        fragments[1::2] = inputs
        pieces = "".join(fragments).split(_CONTROL)
        if len(pieces) != len(plan.steps):
            return None
        for place in plan.trusted:
            piece = pieces[place]
            if any(map(piece.__contains__, self._initials)) and self._splitter.split([PromptPart(piece, False)])[1]:
                return None
        ids, starts = array("I", plan.lead), []
        for piece, (encode, token) in zip(pieces, plan.steps, strict=True):
            starts.append(len(ids))
            ids.extend(encode(piece))
            ids += token
        turns = []
        for (first, head), (last, tail), message in plan.turns:
            start, end = starts[first] + len(head), starts[last] + len(tail)
            if ids[starts[first] : start] != head or ids[starts[last] : end] != tail:
                return None  # A token lies across the cut.
            turns.append(tuple.__new__(Span, (start, end, message)))
        return ids, turns
