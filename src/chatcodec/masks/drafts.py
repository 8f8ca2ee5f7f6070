"""A sample as text, before it is tokenized: the prompt that inference would give a turn, and then that turn.

That is not always what the template writes for the whole conversation, since many strip or rewrite a turn as soon as
it is history, even the last one. With `P` for the prompt of the turn, and `R` for its reasoning:

    the template's render    <|User|>2+2?<|Assistant|>Four.<|end|>
    the draft                P = <|User|>2+2?<|Assistant|><think>    then    R</think>Four.<|end|>
"""

from itertools import chain, pairwise
from typing import NamedTuple

from chatcodec.base.errors import RequestError
from chatcodec.jinja import spans
from chatcodec.learning import Rendered
from chatcodec.masks.conversation import Conversation, calls_of
from chatcodec.masks.repairs import APART, as_one_turn, has_call, with_reasoning_first, with_section_opener
from chatcodec.masks.thoughts import fit_reasoning
from chatcodec.masks.turns import Span, Turns
from chatcodec.request.dialect import Notes
from chatcodec.request.fields import Request
from chatcodec.request.messages import is_blank

_CLOSED = "the last turn was given its stop"
CUT = "what follows the last trained turn was left out, as the template would rewrite that turn"


class UnshownTurn(RequestError):
    """The template has no place for a turn that is to be trained on."""


class Draft(NamedTuple):
    leaves: list[str]
    written: list[Span]
    """The assistant's turns, in order."""
    context: list[Span]
    """The text of the other messages, in order."""
    notes: Notes
    """Beyond those of its render."""
    is_by_shape: bool
    """The template's text alone told where its turns are."""
    prompt: int = 0
    """The length of the last turn's prompt, if it has one."""
    first: int = 0
    """The first message of the last turn. A template can join several."""

    @property
    def text(self) -> str:
        return "".join(self.leaves)

    def up_to(self, end: int) -> Draft:
        leaves, size = [], 0
        for leaf in self.leaves:
            if size >= end:
                break
            leaves.append(leaf if size + len(leaf) <= end else spans.like(leaf, leaf[: end - size]))
            size += len(leaf)
        written, context = ([span for span in each if span.end <= end] for each in (self.written, self.context))
        return self._replace(leaves=leaves, written=written, context=context)


def is_finished(request: Request) -> bool:
    return not (request.continued or request.add_generation_prompt)


def as_rendered(rendered: Rendered) -> Draft:
    """A finished conversation gets any stop that it lacks, since the model must learn to stop."""
    leaves, notes = spans.flatten(rendered.pieces), Notes()
    turns = Turns(leaves, rendered.request.messages, rendered.edges())
    if is_finished(rendered.request) and (closed := turns.close()) is not None:
        notes.add(_CLOSED, closed)
    return Draft(leaves, turns.written, turns.context, notes, not turns.text)


def ending_with(chat: Conversation, at: int, keeps_rest: bool) -> Draft | None:
    """The draft whose last trained turn is message `at`, or None if the template shows nothing of an empty message.

    It ends with that turn's stop, unless it `keeps_rest`: all that the template writes after it, if that can stay.
    """
    whole = as_rendered(chat.whole()) if keeps_rest else None
    is_last = at == len(chat.messages) - 1 and not chat.request.add_generation_prompt
    latest = whole if whole and is_last else as_rendered(chat.latest(at))
    places = [place for place, span in enumerate(latest.written) if span.message == at]
    if not places:
        if is_blank(chat.messages[at]) and not calls_of(chat.messages[at]):
            return None
        raise UnshownTurn(
            "this template does not show this turn; give it a weight of 0", f"messages[{chat.sources[at]}]"
        )
    place = places[0]
    while place and _are_joined(latest, place):
        place -= 1
    draft = _after_prompt(chat, latest, latest.written[place : places[-1] + 1])
    if not whole:
        return draft
    text, end = draft.text, draft.written[-1].end
    if not (is_agreed := whole.text.startswith(text)) and not is_last:
        draft.notes.add(CUT)
        whole = latest
    start = end if is_agreed else latest.written[places[-1]].end
    rest = spans.flatten(spans.cut(spans.join(whole.leaves), [(start, len(whole.text))]))
    written, context = ([span for span in each if span.start >= end and is_agreed] for each in whole[1:3])
    return draft._replace(
        leaves=draft.leaves + rest,
        written=draft.written + written,
        context=draft.context + context,
        is_by_shape=draft.is_by_shape and whole.is_by_shape,
    )


def _are_joined(draft: Draft, place: int) -> bool:
    """Whether the template's turn at `place` goes on from the message before, with no stop between."""
    before, span = draft.written[place - 1 : place + 1]
    if before.end != span.start or before.message == span.message:
        return False
    return type(draft.up_to(span.start).leaves[-1]) is not spans.TemplateText


def _after_prompt(chat: Conversation, latest: Draft, turn: list[Span]) -> Draft:
    """`turn` is the spans of the last turn of `latest`."""
    text, (start, first_end, first) = latest.text, turn[0]
    prompt = chat.prompt(first) if first else None
    if prompt and chat.messages[first - 1]["role"] in ("system", "developer", "assistant"):
        lead = text[:start]  # Some prompts open no turn unless a user has asked for one.
        prompt = None if lead.startswith(prompt.text) and lead[len(prompt.text) :].strip() else prompt
    if not prompt or text.startswith(prompt.text):
        start = min(len(prompt.text), first_end) if prompt else start
        head = latest.up_to(start)
    else:
        head = as_rendered(prompt)
    bounds = [start, *list(chain.from_iterable(span[:2] for span in turn))[1:]]
    stretches = spans.cut(spans.join(latest.leaves), pairwise(bounds))
    if first == turn[-1].message:
        stretches = _mended(chat, first, stretches, text[:start], latest.notes)
    if prompt:
        stretches[0] = fit_reasoning(stretches[0], stretches[1:], prompt, chat.messages[first], first)
    written, size = [span for span in head.written if span.message < first], len(head.text)
    prompt_size = size
    for place, stretch in enumerate(stretches):
        if place % 2 == 0:  # The odd ones lie between the turns of a message that was split.
            written.append(Span(size, size + len(stretch), turn[place // 2].message))
        size += len(stretch)
    is_by_shape = latest.is_by_shape and head.is_by_shape and len(turn) == 1
    leaves = head.leaves + spans.flatten(stretches)
    return Draft(leaves, written, head.context, latest.notes, is_by_shape, prompt_size, first)


def _mended(chat: Conversation, at: int, stretches: list[str], before: str, notes: Notes) -> list[str]:
    """`stretches` are the turns that the template made of message `at`, and what it put between them."""
    format = chat.given.profile.format
    if calls_of(chat.messages[at]):
        stretches[-1] = with_section_opener(stretches[-1], before, format)
        if len(stretches) > 1 and not has_call(stretches[0], format):
            if one := as_one_turn(stretches[0], stretches[2], format, chat.given.edges()):
                stretches[:3] = [one]
            else:
                notes.add(APART, at)
    stretches[0] = with_reasoning_first(stretches[0], format)
    return stretches
