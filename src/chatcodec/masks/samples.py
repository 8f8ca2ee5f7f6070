"""Makes training samples of a conversation: token ids, and which of them the model would have written.

The steps are `conversation` (its turns), `drafts` (a sample's text), `tokenizing` (its ids) and `grouping` (which turns
share a sample). For the rows of a data set, `plans` caches what those steps find.
"""

import warnings
from collections.abc import Collection, Sequence
from contextlib import suppress
from datetime import datetime
from functools import cached_property, partial
from typing import Any, Literal

from chatcodec.base.errors import RequestError
from chatcodec.base.records import Json
from chatcodec.learning import Pipeline, Rendered
from chatcodec.masks.conversation import Conversation
from chatcodec.masks.drafts import CUT, UnshownTurn, as_rendered, is_finished
from chatcodec.masks.flags import untrained_messages
from chatcodec.masks.grouping import Group, Grouper, group
from chatcodec.masks.losses import check_answers, check_losses
from chatcodec.masks.media import media_in
from chatcodec.masks.plain_rows import PlainRows, PlannedSample
from chatcodec.masks.plans import Planner
from chatcodec.masks.policy import MaskPolicy
from chatcodec.masks.records import Encoded, Sample
from chatcodec.masks.thoughts import LEFT_OUT
from chatcodec.masks.tokenizing import Tokenizing
from chatcodec.masks.turns import Span
from chatcodec.request.dialect import Notes
from chatcodec.request.fields import Request, read_request
from chatcodec.request.messages import say

_LONGEST_STOP = 16
"""In tokens."""

type Prepared = tuple[Conversation, list[int]]
"""A conversation with one message for each turn, and the turns to train on."""


def encode(
    pipeline: Pipeline, messages: Sequence[Any], tools: Sequence[Any] | None, tokenizer: Any, /, **options: Any
) -> Encoded:
    """The options are those of `SampleMaker`, and any other field of a request or variable of the template."""
    maker = SampleMaker(pipeline, tokenizer, **options)
    return _encoded(maker, [maker.whole({"messages": messages, "tools": tools})], messages)[0]


def encode_turns(
    pipeline: Pipeline, messages: Sequence[Any], tools: Sequence[Any] | None, tokenizer: Any, /, **options: Any
) -> list[Encoded]:
    maker = SampleMaker(pipeline, tokenizer, **options)
    return _encoded(maker, maker.by_turn({"messages": messages, "tools": tools}), messages)


def _encoded(maker: SampleMaker, samples: list[Sample], messages: Sequence[Any]) -> list[Encoded]:
    if samples and samples[-1].trained and not maker.has_end_token(samples[-1]) and maker.stop_warning:
        warnings.warn(maker.stop_warning, stacklevel=4)
    media = media_in(messages)
    return [sample.encoded(maker.tokenizer, media) for sample in samples]


class SampleMaker:
    """Makes samples under one set of options. A conversation's own `fields` go before the options."""

    def __init__(
        self,
        pipeline: Pipeline,
        tokenizer: Any = None,
        /,
        *,
        train_turns: Literal["all", "last"] = "all",
        train_reasoning: bool = True,
        train_calls: bool = True,
        train_stop: bool = True,
        trusted_roles: Collection[str] = ("assistant",),
        trusted_tokens: Collection[str] = (),
        add_bos: bool = False,
        add_eos: bool = False,
        now: datetime | None = None,
        **options: Any,
    ) -> None:
        self.pipeline = pipeline
        self.tokenizer = pipeline.tokenizer if tokenizer is None else pipeline.adapt(tokenizer)
        self.policy = MaskPolicy(train_turns, train_reasoning, train_calls, train_stop)
        bos, eos = (pipeline.special_tokens.get(name) for name in ("bos_token", "eos_token"))
        self._tokenizing = Tokenizing(self.tokenizer, self.policy, trusted_roles, trusted_tokens, add_bos, bos)
        self._end_id = self.tokenizer.controls.get(eos or "", min(self.tokenizer.end_ids, default=None))
        if add_eos and (self._end_id is None or not train_stop):
            raise RequestError("needs a model that has an end token, and a stop that is trained on", "add_eos")
        self._add_eos, self._now, self._options = add_eos, now, options

    def encoded(self, sample: Sample) -> Encoded:
        return sample.encoded(self.tokenizer)

    def as_rendered(self, fields: Json) -> Sample:
        """The conversation just as the template writes it, whatever inference would show."""
        chat = self._read(fields, self._now)
        return self._as_rendered(chat, self._chosen(chat))

    def whole(self, fields: Json) -> Sample:
        """One sample. Its last trained turn is as at inference, and the others are as that turn's prompt has them."""
        return self._whole(*self._prepare(fields, self._now))

    def by_turn(self, fields: Json) -> list[Sample]:
        """As few samples as let every trained turn be as it is at inference. Each ends with its last turn."""
        chat, turns = self._prepare(fields, self._now)
        grouper, samples = Grouper(chat, turns, self._tokenizing), []
        while turns:
            rendered = chat.latest(turns[-1])
            if (found := grouper.take(keeps_rest=False)) and found.parts:
                samples.append(self._of_group(chat, rendered, found))
        return samples[::-1]

    def prepare_row(self, conversations: list[Json]) -> list[Prepared]:
        """Render the conversations of a data set's row, for `of_row` or `alternatives`.

        Nobody reads each row's notes, so for these three a missing answer or lost reasoning is an error.
        """
        prepared, now = [], self._now
        for fields in conversations:
            chat, turns = self._prepare(fields, now)
            check_answers(chat, turns)
            prepared.append((chat, turns))
            now = chat.given.now
        return prepared

    def of_row(self, prepared: Prepared, per_turn: bool) -> list[Sample]:
        """The samples of `by_turn`, the last of which ends as that of `whole` does; or else that of `whole`."""
        chat, turns = prepared
        if not (per_turn and is_finished(chat.request)):
            samples = [self._whole(chat, turns)]
        else:
            grouper, samples = Grouper(chat, turns, self._tokenizing), []
            while turns:
                keeps_rest = not samples
                rendered = chat.whole() if keeps_rest else chat.latest(turns[-1])
                if found := self._planner.take(chat, turns, rendered, grouper, keeps_rest):
                    samples.append(self._sample(chat, rendered, *found))
            samples.reverse()
            check_losses(samples, self.policy)
        if not (samples := [sample for sample in samples if sample.trained]):
            raise RequestError("each assistant turn is left out of the loss, or not shown by the template")
        return samples

    def of_plain_row(self, fields: Json) -> list[Sample] | None:
        """What `of_row` would give turn by turn, if the row is so plain that it needs no render."""
        return self._plain_rows.samples(fields["messages"]) if len(fields) == 1 and not self._add_eos else None

    def alternatives(self, prepared: list[Prepared]) -> list[Sample]:
        """Conversations that differ in their last turn, as samples of that turn that share their prompt's ids."""
        thinks = any(chat.is_thinking_ours for chat, _ in prepared)
        samples = []
        for chat, turns in prepared:
            if thinks:
                chat.turn_thinking_on()
            rendered = chat.latest(turns[-1])
            found = Grouper(chat, turns, self._tokenizing).take(keeps_rest=False)
            if not found or turns or len({part.tokens.message for part in found.parts}) > 1:
                raise RequestError("an answer of a preference row must be one turn, and here it is several")
            samples.append(self._of_group(chat, rendered, found))
        check_losses(samples, self.policy)
        if len({tuple(sample.ids[: sample.trained[0].start]) for sample in samples}) > 1:
            raise RequestError("the template gives its answers different prompts")
        return samples

    def has_end_token(self, sample: Sample) -> bool:
        """Whether an engine would stop by itself at the end of the sample's last turn."""
        start, end, _ = sample.trained[-1]
        ending = sample.ids[max(start, end - _LONGEST_STOP) : end]
        if not self.tokenizer.end_ids.isdisjoint(ending):
            return True
        return any(map(self.tokenizer.decode(ending).__contains__, self.pipeline.end_tokens))

    @cached_property
    def stop_warning(self) -> str | None:
        """What is wrong if the template's stop is not one that the model's files name, as in many base models."""
        if self._end_id is None or self._add_eos or not self.policy.stop:
            return None
        chat, turns = self._prepare({"messages": [say("user", "Zq1"), say("assistant", "Zq2")]}, self._now)
        if not (is_finished(chat.request) and (sample := self._whole(chat, turns)).trained) or self.has_end_token(
            sample
        ):
            return None
        stop = self.tokenizer.decode(sample.ids[: sample.trained[-1].end]).rpartition("Zq2")[2].strip()
        return (
            f"the template ends a turn with {repr(stop) if stop else 'no stop'}, but the model's end token is "
            f"{self.tokenizer.decode([self._end_id])!r}, so an engine will not stop the trained model. Make the stop "
            "the eos_token in the model's files (and eos_token_id in generation_config.json), or pass --add-eos "
            "(add_eos=True) to train the end token after it"
        )

    @cached_property
    def _planner(self) -> Planner:
        return Planner(self.tokenizer, self._tokenizing)

    @cached_property
    def _plain_rows(self) -> PlainRows:
        return PlainRows(self.pipeline.profile(bool(self._options.get("tools"))), self._planned)

    def _planned(self, fields: Json) -> list[PlannedSample] | None:
        ((chat, turns),), samples = self.prepare_row([fields]), list[PlannedSample]()
        if chat.given.now != self._now or len(chat.messages) != len(fields["messages"]):  # It reads the clock.
            return None
        while turns:
            rendered = chat.latest(turns[-1]) if samples else chat.whole()
            if not (found := self._planner.plan_of(chat, turns, rendered, not samples)):
                return None
            plan, fillings = found
            messages = [getattr(text, "message", -1) for text in fillings]
            if -1 in messages or fillings != [chat.messages[at]["content"] for at in messages] or not plan.parts:
                return None
            samples.append(PlannedSample(plan, messages, self._sample(chat, rendered, (), [], plan.notes).notes))
            del turns[-plan.turn_count :]
        return samples[::-1]

    def _read(self, fields: Json, now: datetime | None) -> Conversation:
        given = self._options | fields if self._options else fields
        shared, own = self._options.get("chat_template_kwargs"), fields.get("chat_template_kwargs")
        if isinstance(shared, dict) and isinstance(own, dict):
            given["chat_template_kwargs"] = shared | own
        request = read_request(given, self.pipeline.limits)
        request.add_generation_prompt = bool(given.get("add_generation_prompt"))
        untrained = untrained_messages(request.messages)
        rendered = self._render(now, request)
        return Conversation(rendered, untrained, partial(self._render, rendered.now))

    def _render(self, now: datetime | None, request: Request) -> Rendered:
        return self.pipeline.prepare(request, now, (), range(len(request.messages)))

    def _prepare(self, fields: Json, now: datetime | None) -> Prepared:
        chat = self._read(fields, now)
        chat.regroup()
        if chat.needs_thinking(turns := self._chosen(chat)):
            chat.turn_thinking_on()
        return chat, turns

    def _chosen(self, chat: Conversation) -> list[int]:
        turns = chat.turns()
        if self.policy.turns == "all":
            return turns
        return [at for at in turns if chat.sources[at] == chat.sources[turns[-1]]]

    def _whole(self, chat: Conversation, turns: list[int]) -> Sample:
        with suppress(UnshownTurn):
            grouper = Grouper(chat, turns, self._tokenizing)
            if turns and not chat.request.add_generation_prompt and (last := grouper.ending_with(turns[-1], True)):
                return self._of_group(chat, chat.whole(), group(chat, last, ((at, last) for at in turns)))
        return self._as_rendered(chat, turns)

    def _as_rendered(self, chat: Conversation, turns: list[int]) -> Sample:
        tokenized = self._tokenizing.run(chat, as_rendered(chat.whole()))
        return self._of_group(chat, chat.whole(), group(chat, tokenized, ((at, tokenized) for at in turns)))

    def _of_group(self, chat: Conversation, rendered: Rendered, found: Group) -> Sample:
        others = [part.tokens for parts in found.tokenized.messages.values() for part in parts]
        trained = sorted(part.tokens for part in found.parts)
        return self._sample(chat, rendered, found.tokenized.ids, trained, found.notes, others)

    def _sample(
        self,
        chat: Conversation,
        rendered: Rendered,
        ids: Sequence[int],
        trained: list[Span],
        more: Notes,
        others: Sequence[Span] = (),
    ) -> Sample:
        """With the caller's indices of messages, all the notes, and any end token."""
        notes, sources = rendered.notes, chat.sources
        if notes or more or chat.notes:
            notes = Notes(chat.notes)
            for change, places in (*(item for item in rendered.notes.items() if item[0] != LEFT_OUT), *more.items()):
                notes[change] = sorted({*notes.get(change, ()), *(sources[at] for at in places)})
        through_turn = sources[: trained[-1].message + 1] if trained else sources
        held = through_turn if CUT in more else sources[: len(rendered.request.messages)]
        if type(sources) is not range:
            trained, others = ([Span(*span[:2], sources[span[2]]) for span in each] for each in (trained, others))
        sample = Sample(ids, trained, list(others), notes, held)
        if not (self._add_eos and trained and is_finished(rendered.request)) or self.has_end_token(sample):
            return sample
        start, end, at = trained[-1]
        earlier = [span for span in others if span.end <= end]
        return Sample(
            [*ids[:end], self._end_id or 0], [*trained[:-1], Span(start, end + 1, at)], earlier, notes, through_turn
        )
