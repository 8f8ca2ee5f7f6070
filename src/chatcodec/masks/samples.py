"""Conversations as training samples: ids, and which of them the model would have written."""

__lazy_modules__ = ["chatcodec.display", "chatcodec.display.reports"]

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property
from itertools import chain
from typing import Any, NamedTuple

from msgspec.structs import replace

from chatcodec.base.cache import Cache
from chatcodec.base.errors import RequestError
from chatcodec.base.records import Json
from chatcodec.display import html
from chatcodec.display.reports import sample_report
from chatcodec.jinja import spans
from chatcodec.learning import Pipeline, Rendered
from chatcodec.learning.prober import INPUT
from chatcodec.masks.plans import Plan, Planner
from chatcodec.masks.thoughts import LEFT_OUT, fit_reasoning, reasoning_of
from chatcodec.masks.turns import Span, Turns
from chatcodec.request import structure
from chatcodec.request.dialect import Notes
from chatcodec.request.fields import Request, indices_of, read_request
from chatcodec.request.messages import is_blank
from chatcodec.tokens import Tokenizer

IGNORED = -100
"""The label that PyTorch's cross-entropy leaves out."""

_CLOSED = "the last turn was given its stop"
_SHAPE_BYTES = 8 << 20
_TRIES = 8
"""Rows of one shape that a plan is tried on. It may be only the row's text that no plan suits."""
_TRAINED_WHEN = {"weight": 1, "train": 1, "training": 1, "trainable": 1, "loss": 1, "loss_mask": 1, "masked": 0}
"""The keys by which data sets leave a message out of the loss, each with the value that keeps it in."""


@dataclass(frozen=True)
class Encoded:
    """One training sample. Its four lists have an entry for each token."""

    input_ids: list[int]
    assistant_mask: list[int]
    """1 for a token to train on, else 0."""
    labels: list[int]
    """The id where the mask is 1, else -100. They are not shifted."""
    message_indices: list[int]
    """The message whose text or turn the token is part of, or -1 for what the template puts between them."""
    adaptations: list[str]
    tokenizer: Tokenizer = field(repr=False, compare=False)

    def _repr_html_(self) -> str:
        return html([sample_report(self.input_ids, self.assistant_mask, self.adaptations, self.tokenizer)])


class Sample(NamedTuple):
    """An `Encoded` in brief. The spans count tokens."""

    ids: Sequence[int]
    trained: list[Span]
    others: list[Span]
    notes: Notes

    def mask(self) -> bytearray:
        mask = bytearray(len(self.ids))
        for start, end, _ in self.trained:
            mask[start:end] = b"\1" * (end - start)
        return mask

    def labels(self) -> list[int]:
        labels = [IGNORED] * len(self.ids)
        for start, end, _ in self.trained:
            labels[start:end] = self.ids[start:end]
        return labels


def encode(
    pipeline: Pipeline, messages: Sequence[Any], tools: Sequence[Any] | None, tokenizer: Any, /, **options: Any
) -> Encoded:
    """The options are those of `SampleMaker`, and any other field of a request or variable of the template."""
    maker = SampleMaker(pipeline, tokenizer, **options)
    return maker.encoded(maker.whole({"messages": messages, "tools": tools}))


def encode_turns(
    pipeline: Pipeline, messages: Sequence[Any], tools: Sequence[Any] | None, tokenizer: Any, /, **options: Any
) -> list[Encoded]:
    maker = SampleMaker(pipeline, tokenizer, **options)
    return list(map(maker.encoded, maker.by_turn({"messages": messages, "tools": tools})))


class _View(NamedTuple):
    """A render, with its turns found."""

    rendered: Rendered
    leaves: list[str]
    turns: Turns


class _Sightings(NamedTuple):
    rows: int
    plan: Plan | None = None
    closed: int | None = None
    """The message whose stop is added."""


class SampleMaker:
    """Makes samples under one set of options. A conversation's own `fields` go before the options."""

    def __init__(
        self,
        pipeline: Pipeline,
        tokenizer: Any = None,
        /,
        *,
        trusted_roles: Collection[str] = ("assistant",),
        add_bos: bool = False,
        now: datetime | None = None,
        **options: Any,
    ) -> None:
        self.pipeline = pipeline
        self.tokenizer = pipeline.tokenizer if tokenizer is None else pipeline.adapt(tokenizer)
        self._trusted_roles = trusted_roles
        self._add_bos = add_bos
        self._now = now
        self._options = options
        self._shapes: Cache[Any, _Sightings] = Cache(_SHAPE_BYTES)

    def encoded(self, sample: Sample) -> Encoded:
        indices = [-1] * len(sample.ids)
        for start, end, message in chain(sample.others, sample.trained):
            indices[start:end] = [message] * (end - start)
        mask = list(sample.mask())
        return Encoded(list(sample.ids), mask, sample.labels(), indices, sample.notes.lines(), self.tokenizer)

    def whole(self, fields: Json) -> Sample:
        """The conversation as the template writes it, from one render."""
        request, untrained = self._read(fields)
        view = self._view(self._render(request))
        rendered, leaves, turns = view
        ids, located = self._tokenize(view, sorted(turns.written + turns.context))
        messages = {span.message for span in turns.written}
        _note_losses(rendered, leaves, messages | untrained)
        messages -= untrained
        others = [span for span in located if span.message not in messages]
        return Sample(ids, [span for span in located if span.message in messages], others, rendered.notes)

    def quick(self, fields: Json) -> Sample:
        """`whole` without the `others`, by a plan where the conversation's shape has been seen before."""
        request, untrained = self._read(fields)
        rendered = self._render(request)
        leaves, own = spans.flatten(rendered.pieces), spans.TemplateText
        key = (
            rendered.edges(),
            _is_finished(request),
            *[
                (message["role"], not (message.get("tool_calls") or message.get("function_call")))
                for message in request.messages
            ],
            *[leaf if type(leaf) is own else getattr(leaf, "message", None) for leaf in leaves],
        )
        known = self._shapes.get(key)
        inputs = [leaf for leaf in leaves if type(leaf) is not own]
        if known and known.plan and (planned := self._planner.run(known.plan, inputs)):
            found: tuple[Sequence[int], list[Span]] = planned
            if known.closed is not None:
                rendered.notes.add(_CLOSED, known.closed)
        else:
            view = self._view(rendered)
            found = general = self._tokenize(view, view.turns.written)
            if not known or (known.rows < _TRIES and not known.plan):
                # Most shapes of a varied data set come once, and are not worth a plan.
                shape = self._shape(rendered, leaves, general, known.rows + 1) if known else _Sightings(1)
                self._shapes.put(key, shape, sum(len(leaf) for leaf in leaves if type(leaf) is own) + 100 * len(key))
        ids, turns = found
        _note_losses(rendered, leaves, {span[2] for span in turns} | untrained)
        return Sample(ids, [s for s in turns if s.message not in untrained] if untrained else turns, [], rendered.notes)

    def _shape(
        self, rendered: Rendered, leaves: list[str], expected: tuple[list[int], list[Span]], sightings: int
    ) -> _Sightings:
        messages, inputs = rendered.request.messages, [leaf for leaf in leaves if type(leaf) is not spans.TemplateText]
        holes = [leaf if type(leaf) is spans.TemplateText else spans.like(leaf, INPUT) for leaf in leaves]
        turns = Turns(holes, messages, rendered.edges())
        closed = turns.close() if _is_finished(rendered.request) else None
        repeated = indices_of(messages, ("system", "developer"))
        for lead in ([], expected[0][:1])[: 1 + self._add_bos] if not turns.text else ():
            plan = self._planner.plan(holes, turns.written, rendered.trusted, repeated, lead)
            if plan and (found := self._planner.run(plan, inputs)) and (list(found[0]), found[1]) == expected:
                return _Sightings(sightings, plan, closed)
        return _Sightings(sightings)

    @cached_property
    def _planner(self) -> Planner:
        return Planner(self.tokenizer)

    def by_turn(self, fields: Json) -> list[Sample]:
        """Each trained turn after the very ids of its prompt. One sample takes turns for as long as that holds."""
        request, untrained = self._read(fields)
        whole = self._render(request)  # Faults are reported by the caller's own indices.
        request, sources = _one_call_a_turn(request, whole)
        samples: list[Sample] = []
        for at, message in enumerate(request.messages):
            if message["role"] != "assistant" or sources[at] in untrained:
                continue
            if not (sample := self._turn(request, at, whole.now)):
                continue
            ids, trained, others, notes = sample
            trained, others = (
                [span._replace(message=sources[span.message]) for span in each] for each in (trained, others)
            )
            notes = Notes({change: sorted({sources[n] for n in places}) for change, places in notes.items()})
            if len(sources) > len(whole.request.messages):
                notes.add(structure.ONE_CALL.note)
            if samples and ids[: len(samples[-1].ids)] == samples[-1].ids:
                earlier = samples.pop()
                trained = earlier.trained + trained
                if lost := earlier.notes.get(LEFT_OUT):
                    notes[LEFT_OUT] = lost + notes.get(LEFT_OUT, [])
            samples.append(Sample(ids, trained, others, notes))
        return samples

    def _turn(self, request: Request, at: int, now: datetime | None) -> Sample | None:
        """The prompt for message `at`, then that message as the template writes it while it is the latest."""
        messages = request.messages
        request = replace(request, continued=at == len(messages) - 1 and request.continued)
        last = self._view(self._render(replace(request, messages=messages[: at + 1], add_generation_prompt=False), now))
        written = [span for span in last.turns.written if span.message == at]
        if not written:
            if is_blank(messages[at]) and not messages[at].get("tool_calls"):
                return None
            raise RequestError("this template does not show this turn; give it a weight of 0", f"messages[{at}]")
        text, start = spans.join(last.leaves), written[0].start
        prompt = self._prompt(request, at, now, text[:start])
        if prompt:
            ids, others = self._tokenize(prompt, sorted(prompt.turns.written + prompt.turns.context))
            if text.startswith(prompt.rendered.text):
                start = min(len(prompt.rendered.text), written[0].end)
        else:
            before = last._replace(leaves=spans.flatten(spans.cut(text, [(0, start)])))
            earlier = [span for span in last.turns.written + last.turns.context if span.end <= start]
            ids, others = self._tokenize(before, sorted(earlier))
        bounds = [start, *list(chain.from_iterable(span[:2] for span in written))[1:]]
        stretches = spans.cut(text, zip(bounds, bounds[1:], strict=False))  # noqa: RUF007
        notes = last.rendered.notes
        notes.pop(LEFT_OUT, None)
        if prompt:
            stretches[0] = fit_reasoning(stretches[0], stretches[1:], prompt.rendered, messages[at], at, notes)
        trained = []
        for place, stretch in enumerate(stretches):
            done = len(ids)
            parts = spans.prompt_parts([stretch], last.rendered.trusted)
            ids += self.tokenizer.encode(parts, after=ids[-1] if ids else None)
            if place % 2 == 0:  # The odd ones lie between the turns of a message that was split.
                trained.append(Span(done, len(ids), at))
        return Sample(ids, trained, others, notes)

    def _prompt(self, request: Request, at: int, now: datetime | None, lead: str) -> _View | None:
        """`lead` is what the template writes before the turn. Some prompts open no turn unless one is asked for."""
        messages = request.messages[:at]
        if not messages:
            return None
        before = replace(request, messages=messages, add_generation_prompt=True, continued=False)
        prompt = self._render(before, now)
        is_unasked = messages[-1]["role"] in ("system", "developer", "assistant")
        if is_unasked and lead.startswith(prompt.text) and lead[len(prompt.text) :].strip():
            return None
        return self._view(prompt)

    def _read(self, fields: Json) -> tuple[Request, set[int]]:
        given = self._options | fields if self._options else fields
        shared, own = self._options.get("chat_template_kwargs"), fields.get("chat_template_kwargs")
        if isinstance(shared, dict) and isinstance(own, dict):
            given["chat_template_kwargs"] = shared | own
        request = read_request(given, self.pipeline.limits)
        request.add_generation_prompt = bool(given.get("add_generation_prompt"))
        return request, set(_untrained(request.messages))

    def _render(self, request: Request, now: datetime | None = None) -> Rendered:
        trusted = indices_of(request.messages, self._trusted_roles)
        return self.pipeline.prepare(request, now or self._now, trusted, range(len(request.messages)))

    def _view(self, rendered: Rendered) -> _View:
        """A finished conversation gets any stop that it lacks, since the model must learn to stop."""
        request, leaves = rendered.request, spans.flatten(rendered.pieces)
        turns = Turns(leaves, request.messages, rendered.edges())
        if _is_finished(request) and (closed := turns.close()) is not None:
            rendered.notes.add(_CLOSED, closed)
        return _View(rendered, leaves, turns)

    def _tokenize(self, view: _View, wanted: list[Span]) -> tuple[list[int], list[Span]]:
        """The ids, and the tokens that hold any part of each span."""
        parts = spans.prompt_parts(view.leaves, view.rendered.trusted)
        cuts = [at for span in wanted for at in span[:2]]
        bos = self.pipeline.special_tokens.get("bos_token")
        ids, counts = self.tokenizer.encode_cut(parts, cuts, self._add_bos, bos=bos)
        edges = zip(counts[::2], counts[1::2], wanted, strict=True)
        return ids, [Span(start[0], end[1], span[2]) for start, end, span in edges]


def _is_finished(request: Request) -> bool:
    return not (request.continued or request.add_generation_prompt)


def _note_losses(rendered: Rendered, leaves: list[str], accounted: set[int]) -> None:
    """Note the reasoning that the render lacks, and each assistant message that is not `accounted` for."""
    notes, inline = rendered.notes, rendered.profile.inline
    shown: dict[int | None, list[str]] = {}
    notes.pop(LEFT_OUT, None)
    for at, message in enumerate(rendered.request.messages):
        if message["role"] != "assistant":
            continue
        if reasoning := reasoning_of(message, inline):
            for leaf in () if shown else leaves:
                shown.setdefault(getattr(leaf, "message", None), []).append(leaf)
            if reasoning not in "".join(shown.get(at) or shown.get(None, ())):
                notes.add(LEFT_OUT, at)
        if at not in accounted:
            notes.add("the template shows no turn for this message, so it is not trained on", at)


def _untrained(messages: Iterable[Any]) -> Iterator[int]:
    """The messages that are left out of the loss. The keys that say so are removed, as no template is to see them."""
    for at, message in enumerate(messages):
        if type(message) is dict and (len(message) > 2 or "content" not in message):
            for key in _TRAINED_WHEN.keys() & message.keys():
                value = message.pop(key)
                if value not in (None, 0, 1):
                    raise RequestError("must be 0 or 1, or true or false", f"messages[{at}].{key}")
                if value is not None and value != _TRAINED_WHEN[key]:
                    yield at


def _one_call_a_turn(request: Request, whole: Rendered) -> tuple[Request, list[int]]:
    """Split parallel calls where the template must, as each then has its own prompt. Also gives the sources."""
    profile, messages = whole.profile, request.messages
    if structure.ONE_CALL not in profile.arranger(bool(whole.toolkit and profile.dialect.tools_key)).rules:
        return request, list(range(len(messages)))
    shape = "".join(
        structure.letter(m) if m.get("tool_calls") else structure.LETTERS.get(m["role"], "o") for m in messages
    )
    arranged = structure.Arranger([structure.ONE_CALL], profile.format).arrange(messages, Notes(), shape)
    places = {id(message): at for at, message in enumerate(messages)}
    owners = {id(each): at for at, message in enumerate(messages) for each in message.get("tool_calls") or ()}
    sources = [places[id(m)] if id(m) in places else owners[id(m["tool_calls"][0])] for m in arranged]
    return replace(request, messages=arranged), sources
