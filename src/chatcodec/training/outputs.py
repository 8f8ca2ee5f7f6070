"""The rows that are written, as JSON Lines or as an Arrow table. Columns are named as TRL's collators take them."""

from array import array
from collections.abc import Container, Sequence
from typing import Any, NamedTuple

import msgspec

from chatcodec.base.errors import LoadError
from chatcodec.base.records import Json
from chatcodec.masks import Sample
from chatcodec.training.arrow import files, import_arrow, lists, numbers
from chatcodec.training.columns import MEDIA
from chatcodec.training.media import as_struct, as_text
from chatcodec.training.rows import Preference

OUTPUT_COLUMNS: dict[Preference, tuple[str, ...]] = {
    None: ("input_ids", "assistant_masks", "labels"),
    "paired": ("prompt_ids", "chosen_ids", "rejected_ids"),
    "unpaired": ("prompt_ids", "completion_ids", "label"),
}


class Output(NamedTuple):
    row: int
    """The number of the row that it was made from."""
    samples: list[Sample]
    """One, or the chosen and the rejected."""
    label: bool | None
    kept: Json
    media: dict[str, list[Any]]

    def split(self) -> list[Sequence[int]]:
        """The ids of the prompt, and then those of each answer."""
        start = self.samples[0].trained[0].start
        return [self.samples[0].ids[:start], *(sample.ids[start:] for sample in self.samples)]


def as_lines(outputs: list[Output], preference: Preference, keep: Sequence[str], origin: Json) -> bytes:
    """`origin` is what each row says of its file."""
    rows = []
    for output in outputs:
        if preference:
            values: list[Any] = [*map(list, output.split()), output.label]
        else:
            (sample,) = output.samples
            values = [list(sample.ids), list(sample.mask()), sample.labels()]
        row = dict(zip(OUTPUT_COLUMNS[preference], values, strict=False))
        row |= {name: output.kept.get(name) for name in keep}
        row |= {name: list(map(as_text, sources)) for name, sources in output.media.items()}
        rows.append(row | origin | {"row": output.row})
    try:
        return msgspec.json.Encoder().encode_lines(rows)
    except UnicodeEncodeError:
        raise LoadError("a kept column holds a lone surrogate, which is not text") from None


def as_table(
    outputs: list[Output],
    preference: Preference,
    keep: Sequence[str],
    source: Any = None,
    first: int = 0,
    media: Container[str] = (),
) -> Any:
    """All but `labels`: see `with_labels`. Kept columns keep their types if the rows, from `first` on, are `source`.

    `media` are columns to have even if no row has any, so that all the batches of a data set are alike.
    """
    arrow = import_arrow()
    if preference:
        parts = [output.split() for output in outputs]
        values = [lists([each[place] for each in parts]) for place in range(3 if preference == "paired" else 2)]
        values.append(numbers(bytes(bool(output.label) for output in outputs), "int8").cast(arrow.bool_()))
    else:
        samples = [output.samples[0] for output in outputs]
        values = [lists([sample.ids for sample in samples]), lists([sample.mask() for sample in samples], "int8")]
    columns = dict(zip(OUTPUT_COLUMNS[preference], values, strict=False))
    for name in keep:
        try:
            if source is not None and name in source.schema.names:
                columns[name] = source.column(name).take(row_numbers(outputs, first))
            else:
                columns[name] = arrow.array([output.kept.get(name) for output in outputs])
        except (arrow.ArrowException, OverflowError, UnicodeError) as error:
            raise LoadError(f"Parquet cannot hold the kept column `{name}` ({error}); write JSON Lines") from None
    for name in MEDIA:
        if name in media or any(name in output.media for output in outputs):
            columns[name] = files([list(map(as_struct, output.media.get(name, ()))) for output in outputs])
    return arrow.Table.from_arrays(list(columns.values()), names=list(columns))


def row_numbers(outputs: list[Output], first: int = 0) -> Any:
    return numbers(array("q", [output.row - first for output in outputs]), "int64")
