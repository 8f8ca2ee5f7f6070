"""`BatchEncoder`: rows in, samples out, a batch at a time. The `dataset` command and any scheduler run the same one."""

import warnings
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property, partial
from itertools import batched
from typing import Any

import msgspec

from chatcodec.base.errors import ChatError, LimitError, RequestError
from chatcodec.base.records import Json
from chatcodec.masks import Prepared, Sample, SampleMaker
from chatcodec.masks.media import by_kind
from chatcodec.template import ChatTemplate, pipeline_of
from chatcodec.training.arrow import arrow_rows, with_labels
from chatcodec.training.columns import MEDIA, Columns
from chatcodec.training.markup import MarkupCheck
from chatcodec.training.outputs import OUTPUT_COLUMNS, Output, as_table
from chatcodec.training.rows import Preference, Row, RowReader

_GROUP_ROWS = 32
"""So many rows are rendered, and then tokenized. Doing both for each row in turn thrashes the processor's caches."""

type _Rendered = tuple[Row, Json, list[Prepared], list[Sample]]
"""A row, its kept columns, and its conversations or, if it needed no render, its samples."""


@dataclass
class Tally:
    rows: int = 0
    """Read, whether refused or not."""
    refused: int = 0
    samples: int = 0
    truncated: int = 0
    tokens: int = 0
    trained: int = 0
    adaptations: Counter[str] = field(default_factory=Counter)
    """Each change, and the number of rows that it was made to."""
    kept: Counter[str] = field(default_factory=Counter)
    """Each kept column, and the number of rows that have it."""

    def add(self, other: Tally) -> None:
        for name, value in vars(other).items():
            setattr(self, name, getattr(self, name) + value)


@dataclass
class Batch:
    outputs: list[Output] = field(default_factory=list)
    tally: Tally = field(default_factory=Tally)
    faults: list[tuple[int, ChatError]] = field(default_factory=list)
    """The number of each refused row, and the cause."""


class BatchEncoder:
    """A picklable function from a batch of rows to one of `input_ids`, `assistant_masks` and `labels`.

    It takes an Arrow table or record batch and gives a table, or takes a dict of columns and gives a dict. A row that
    is invalid, has nothing to train on or is longer than `max_length` raises RequestError, unless `skip_bad` drops it.
    A row becomes several samples where the template needs that, unless `per_turn` is false. The options are those of
    the `dataset` command, and of `encode`.
    """

    def __init__(
        self,
        template: ChatTemplate,
        tokenizer: Any = None,
        *,
        per_turn: bool = True,
        max_length: int | None = None,
        truncate: bool = False,
        skip_bad: bool = False,
        preference: Preference = None,
        columns: Mapping[str, str] | None = None,
        roles: Mapping[str, str] | None = None,
        keep: Collection[str] = (),
        ignore: Collection[str] = (),
        allow_markup: bool = False,
        **options: Any,
    ) -> None:
        keep, ignore = ([names] if isinstance(names, str) else list(dict.fromkeys(names)) for names in (keep, ignore))
        self._settings: Json = options | {"per_turn": per_turn, "max_length": max_length, "truncate": truncate}
        self._settings |= {"skip_bad": skip_bad, "preference": preference, "columns": columns, "roles": roles}
        self._settings |= {"keep": keep, "ignore": ignore, "allow_markup": allow_markup}
        if (max_length is None and truncate) or (max_length is not None and max_length < 1):
            raise RequestError("must be a positive number of tokens", "max_length")
        if preference not in OUTPUT_COLUMNS:
            raise RequestError('must be "paired" or "unpaired"', "preference")
        for name in {*OUTPUT_COLUMNS[preference]} & {*keep}:
            raise RequestError(f"the output has its own column `{name}`", "keep")
        pipeline = pipeline_of(template)
        self.template, self.maker = template, SampleMaker(pipeline, tokenizer, **options)
        if preference and not self.maker.policy.covers_whole_turns:
            raise RequestError("has no mask, so it cannot leave reasoning, calls or the stop out", "preference")
        self.skip_bad, self.preference, self.keep = skip_bad, preference, keep
        self.columns = Columns(columns or {}, ignore, keep)
        named = {role for with_tools in (False, True) for role in pipeline.profile(with_tools).program.survey.roles}
        self._reader = RowReader(self.columns, preference, roles or {}, named)
        self._per_turn, self._max_length, self._truncate = per_turn, max_length, truncate
        self._allow_markup = allow_markup

    def __reduce__(self) -> tuple[Any, ...]:
        """The same bytes before and after use, since `datasets` names its cache files by them."""
        return partial(type(self), **self._settings), (self.template, self.maker.tokenizer)

    def __call__(self, batch: Any) -> Any:
        if isinstance(batch, Mapping):
            names, source = self._needed(list(batch)), None
            rows = _column_rows(batch, names, [name for name in names if self.columns.purpose(name) in MEDIA])
        elif hasattr(batch, "schema") and hasattr(batch, "column"):
            rows = arrow_rows(source := batch.select(names := self._needed(batch.schema.names)))
        else:
            raise RequestError(f"a batch must be an Arrow table or a dict of columns, not a {type(batch).__name__}")
        encoded = self.encode(enumerate(rows))
        outputs, media = encoded.outputs, {*MEDIA}.intersection(map(self.columns.purpose, names))
        if encoded.faults and not self.skip_bad:
            raise RequestError("row {} of the batch: {}".format(*encoded.faults[0]))
        if warning := self.maker.stop_warning:
            warnings.warn(warning, stacklevel=2)
        if source is not None:
            return with_labels(as_table(outputs, self.preference, self.keep, source, 0, media))
        table = as_table([output._replace(media={}) for output in outputs], self.preference, ())
        own = {name: [batch[name][output.row] for output in outputs] for name in self.keep}
        for name in sorted(media.union(*(output.media for output in outputs))):
            own[name] = [output.media.get(name, []) for output in outputs]
        return with_labels(table).to_pydict() | own

    def _needed(self, names: list[str]) -> list[str]:
        for name in self.keep:
            if name not in names:
                raise RequestError(f"the batch has no column `{name}`", "keep")
        return list(filter(self.columns.is_read, names)) or names

    def encode(
        self,
        rows: Iterable[tuple[int, Any]],
        inspect: Callable[[int, Row], None] | None = None,
    ) -> Batch:
        """Encode numbered rows, which this may change. Unless bad ones are to be skipped, the first ends the batch.

        `inspect` sees each row that is taken.
        """
        batch = Batch()
        for group in batched(rows, _GROUP_ROWS, strict=False):
            rendered = [(number, _attempt(self._render, given)) for number, given in group]
            for number, row in rendered:
                batch.tally.rows += 1
                fault = row if isinstance(row, ChatError) else _attempt(self._add, batch, number, row, inspect)
                if fault:
                    batch.faults.append((number, fault))
                    batch.tally.refused += 1
                    if not self.skip_bad:
                        return batch
        return batch

    def _render(self, given: Any) -> _Rendered:
        kept: Json = {}
        if self.keep and type(given) is dict:  # A copy, as reading changes the row.
            kept = {name: given[name] for name in self.keep if name in given}
            kept = msgspec.to_builtins(kept, builtin_types=(bytes,), enc_hook=str)
        row = self._reader.read(given)
        for fields in () if self._allow_markup else row.conversations:
            self._markup.check(fields["messages"], row.is_completion)
        if self._per_turn and not self.preference and (samples := self.maker.of_plain_row(row.conversations[0])):
            return row, kept, [], samples
        return row, kept, self.maker.prepare_row(row.conversations), []

    def _add(self, batch: Batch, number: int, rendered: _Rendered, inspect: Callable[[int, Row], None] | None) -> None:
        row, kept, prepared, ready = rendered
        tally, groups, changes = batch.tally, self._samples(prepared, ready, batch.tally, not row.media), {*row.notes}
        if inspect:
            inspect(number, row)
        for samples in groups:
            batch.outputs.append(Output(number, samples, row.label, kept, by_kind(row.media, samples[0].messages)))
            for sample in samples:
                changes.update(sample.notes)
                tally.tokens += len(sample.ids)
                tally.trained += sample.trained_count()
        tally.samples += len(groups)
        if changes:
            tally.adaptations.update(changes)
        if kept:
            tally.kept.update(kept.keys())

    def _samples(
        self, prepared: list[Prepared], ready: list[Sample], tally: Tally, can_cut: bool
    ) -> list[list[Sample]]:
        """The samples of each row of the output: one, or the two of a pair."""
        if self.preference:
            groups = [self.maker.alternatives(prepared)]
        else:
            groups = [[sample] for sample in ready or self.maker.of_row(prepared[0], self._per_turn)]
        limit = self._max_length
        if limit is None or (longest := max(len(sample.ids) for group in groups for sample in group)) <= limit:
            return groups
        if not self._truncate:
            raise RequestError(f"it has {longest:,} tokens, and the limit is {limit:,}; raise that, or truncate")
        if not can_cut:
            raise RequestError(f"it has {longest:,} tokens, and a cut could part its media from their placeholders")
        groups = [[sample.truncated(limit) for sample in group] for group in groups]
        if not (groups := [group for group in groups if group[0].trained]):
            raise RequestError(f"there is nothing to train on in its first {limit:,} tokens")
        tally.truncated += 1
        return groups

    @cached_property
    def _markup(self) -> MarkupCheck:
        return MarkupCheck(pipeline_of(self.template))


def _attempt[*Arguments, Result](step: Callable[[*Arguments], Result], *arguments: *Arguments) -> Result | ChatError:
    try:
        return step(*arguments)
    except ChatError as error:
        return error.with_traceback(None)
    except RecursionError:
        return LimitError("the row nests too deeply")


def _column_rows(batch: Mapping[str, Any], names: list[str], media: list[str]) -> list[Any]:
    """Copies of the rows, but for the columns of `media`, which can hold any object."""
    try:
        columns = [
            batch[name] if name in media else msgspec.to_builtins(batch[name], enc_hook=_listed) for name in names
        ]
        return [dict(zip(names, row, strict=True)) for row in zip(*columns, strict=True)]
    except TypeError, ValueError:
        raise RequestError(
            "a batch's columns must be lists of one length; with `datasets`, pass batched=True"
        ) from None
    except RecursionError:
        raise LimitError("a row of the batch nests too deeply") from None


def _listed(value: Any) -> Any:
    """Batches of NumPy columns hold arrays where JSON has lists."""
    return value.tolist() if hasattr(value, "tolist") else str(value)
