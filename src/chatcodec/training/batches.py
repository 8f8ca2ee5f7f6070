"""`BatchEncoder`: rows in, samples out, a batch at a time. The `dataset` command and any scheduler run the same one."""

from array import array
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import msgspec

from chatcodec.base.errors import ChatError, LimitError, LoadError, RequestError
from chatcodec.masks import IGNORED, Sample, SampleMaker
from chatcodec.masks.turns import Span
from chatcodec.template import ChatTemplate, pipeline_of
from chatcodec.training.rows import COLUMNS, arrow_rows, read_row, unpad

_NAMES = ("input_ids", "assistant_masks", "labels")
"""As TRL's SFTTrainer takes them."""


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

    def add(self, other: Tally) -> None:
        for name, value in vars(other).items():
            setattr(self, name, getattr(self, name) + value)


@dataclass
class Batch:
    samples: list[Sample] = field(default_factory=list)
    tally: Tally = field(default_factory=Tally)
    faults: list[tuple[int, str]] = field(default_factory=list)
    """The number of each refused row, and the cause."""

    def to_json_lines(self) -> bytes:
        rows = (dict(zip(_NAMES, (list(s.ids), list(s.mask()), s.labels()), strict=True)) for s in self.samples)
        return msgspec.json.Encoder().encode_lines(rows)

    def to_buffers(self) -> Buffers:
        ids, ends = array("I"), array("I", [0])
        for sample in self.samples:
            ids.extend(sample.ids)
            ends.append(len(ids))
        return Buffers(ids, b"".join([sample.mask() for sample in self.samples]), ends)


class Buffers(NamedTuple):
    """A batch's samples end to end, which is the least to send from a worker."""

    ids: array[int]
    mask: bytes
    ends: array[int]

    def to_arrow(self) -> Any:
        import numpy

        arrow = import_arrow()
        ids, ends = numpy.frombuffer(self.ids, numpy.int32), numpy.frombuffer(self.ends, numpy.int32)
        mask = numpy.frombuffer(self.mask, numpy.int8)

        def wrapped(values: Any) -> Any:
            # `pyarrow.array` would import pandas, which takes longer than thousands of rows do.
            kind = arrow.from_numpy_dtype(values.dtype)
            return arrow.Array.from_buffers(kind, len(values), [None, arrow.py_buffer(values)])

        columns = (ids, mask, numpy.where(mask.view(numpy.bool_), ids, numpy.int32(IGNORED)))
        lists = [arrow.ListArray.from_arrays(wrapped(ends), wrapped(values)) for values in columns]
        return arrow.Table.from_arrays(lists, names=_NAMES)


class BatchEncoder:
    """A picklable function from a batch of conversations to one of `input_ids`, `assistant_masks` and `labels`.

    It takes an Arrow table or record batch and gives a table, or takes a dict of columns and gives a dict. A row that
    is invalid, has nothing to train on or is longer than `max_length` raises RequestError, unless `skip_bad` drops it.
    `per_turn` makes the samples of `encode_turns`. The other options are those of `encode`.
    """

    def __init__(
        self,
        template: ChatTemplate,
        tokenizer: Any = None,
        *,
        per_turn: bool = False,
        max_length: int | None = None,
        truncate: bool = False,
        skip_bad: bool = False,
        **options: Any,
    ) -> None:
        if (max_length is None and truncate) or (max_length is not None and max_length < 1):
            raise RequestError("must be a positive number of tokens", "max_length")
        self._template = template
        self._maker = SampleMaker(pipeline_of(template), tokenizer, **options)
        self._per_turn = per_turn
        self._max_length = max_length
        self._truncate = truncate
        self.skip_bad = skip_bad
        self._settings: dict[str, Any] = dict(
            options, per_turn=per_turn, max_length=max_length, truncate=truncate, skip_bad=skip_bad
        )

    def __reduce__(self) -> tuple[Any, ...]:
        """The same bytes before and after use, since `datasets` names its cache files by them."""
        return partial(type(self), **self._settings), (self._template, self._maker.tokenizer)

    def __call__(self, batch: Any) -> Any:
        if isinstance(batch, Mapping):
            rows = enumerate(_column_rows(batch))
            encoded = self.encode(rows, lambda row: unpad(msgspec.to_builtins(row, enc_hook=_listed)))
        elif hasattr(batch, "schema") and hasattr(batch, "column"):
            encoded = self.encode(enumerate(arrow_rows(batch)))
        else:
            raise RequestError(f"a batch must be an Arrow table or a dict of columns, not a {type(batch).__name__}")
        if encoded.faults and not self.skip_bad:
            raise RequestError("row {} of the batch: {}".format(*encoded.faults[0]))
        table = encoded.to_buffers().to_arrow()
        return table.to_pydict() if isinstance(batch, Mapping) else table

    def encode(self, rows: Iterable[tuple[int, Any]], decode: Callable[[Any], Any] | None = None) -> Batch:
        """Encode numbered rows. Unless bad ones are to be skipped, the first ends the batch."""
        batch = Batch()
        tally = batch.tally
        for number, row in rows:
            tally.rows += 1
            try:
                samples = self._samples(decode(row) if decode else row, tally)
            except (ChatError, RecursionError) as error:
                cause = error if isinstance(error, ChatError) else LimitError("the row nests too deeply")
                batch.faults.append((number, str(cause)))
                if self.skip_bad:
                    continue
                break
            batch.samples += samples
            if changes := {change for sample in samples for change in sample.notes}:
                tally.adaptations.update(changes)
        tally.refused, tally.samples = len(batch.faults), len(batch.samples)
        tally.tokens = sum(len(sample.ids) for sample in batch.samples)
        tally.trained = sum(sample.mask().count(1) for sample in batch.samples)
        return batch

    def _samples(self, row: Any, tally: Tally) -> list[Sample]:
        fields, limit = read_row(row), self._max_length
        samples = self._maker.by_turn(fields) if self._per_turn else [self._maker.quick(fields)]
        if not any(sample.trained for sample in samples):
            roles = dict.fromkeys(message["role"] for message in fields["messages"])
            if "assistant" in roles:
                raise RequestError("each assistant turn is left out of the loss, or not shown by the template")
            raise RequestError(f"there is no assistant turn to train on; its roles are {str(list(roles))[1:-1]:.200}")
        if limit is None or (longest := max(len(sample.ids) for sample in samples)) <= limit:
            return samples
        if not self._truncate:
            raise RequestError(f"it has {longest:,} tokens, and the limit is {limit:,}; raise that, or truncate")
        samples = [cut for sample in samples if (cut := _truncated(sample, limit)).trained]
        if not samples:
            raise RequestError(f"there is nothing to train on in its first {limit:,} tokens")
        tally.truncated += 1
        return samples


def _truncated(sample: Sample, limit: int) -> Sample:
    trained = [Span(start, min(end, limit), message) for start, end, message in sample.trained if start < limit]
    return Sample(sample.ids[:limit], trained, [], sample.notes)


def _column_rows(batch: Mapping[str, Any]) -> list[dict[str, Any]]:
    names = [name for name in batch if name in COLUMNS] or list(batch)[:1]
    try:
        return [dict(zip(names, row, strict=True)) for row in zip(*(batch[name] for name in names), strict=True)]
    except TypeError, ValueError:
        raise RequestError(
            "a batch's columns must be lists of one length; with `datasets`, pass batched=True"
        ) from None


def _listed(value: Any) -> Any:
    """Batches of NumPy columns hold arrays where JSON has lists."""
    return value.tolist() if hasattr(value, "tolist") else str(value)


def import_arrow() -> Any:
    try:
        import pyarrow
        import pyarrow.parquet
    except ImportError:
        raise LoadError("Parquet and Arrow need pyarrow: pip install 'chatcodec[data]'") from None
    return pyarrow
