"""Moves rows out of Arrow and ids into it. pyarrow is optional, so it is imported on first use."""

from array import array
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from chatcodec.base.errors import LoadError, RequestError
from chatcodec.base.records import Json
from chatcodec.masks import IGNORED
from chatcodec.request.typed import decode_json
from chatcodec.training.padding import PaddedArguments


def import_arrow() -> Any:
    try:
        import pyarrow
        import pyarrow.ipc
        import pyarrow.parquet
    except ImportError:
        raise LoadError('Parquet and Arrow need pyarrow, from the `data` extra: pip install ".[data]"') from None
    return pyarrow


def arrow_rows(batch: Any) -> list[Json | RequestError]:
    """The rows of a table or record batch as the JSON that they were made from, or why one cannot be read."""
    try:
        columns = [map(_restorer(column.type), column.to_pylist()) for column in batch.columns]
        return [dict(zip(batch.schema.names, values, strict=True)) for values in zip(*columns, strict=True)]
    except (ValueError, OverflowError) as error:  # Text that is not UTF-8, or a date out of range.
        if len(batch) == 1:
            return [RequestError(f"it cannot be read ({error})")]
        return [row for at in range(len(batch)) for row in arrow_rows(batch.slice(at, 1))]


def _same(value: Any) -> Any:
    return value


def _restorer(kind: Any, keeps_nulls: bool = False) -> Callable[[Any], Any]:
    """What undoes Arrow's storage of a value of this type: padded structs, maps as pairs, JSON and text as bytes."""
    from pyarrow import types

    if getattr(kind, "extension_name", "") == "arrow.json":
        return _json_or_text
    if types.is_binary(kind) or types.is_large_binary(kind):
        return _text_of
    if types.is_struct(kind):
        members = {field.name: _restorer(field.type, keeps_nulls) for field in kind}
        if members.get("bytes") is _text_of and "path" in members:  # A file, as `datasets` stores one.
            return _same
        if keeps_nulls:
            return lambda value: value and {key: members[key](each) for key, each in value.items()}
        objects = {field.name: types.is_struct(field.type) for field in kind}
        if objects.get("arguments") and objects.get("name") is False:  # A call, and not a schema's `properties`.
            whole = _restorer(kind["arguments"].type, True)
            members["arguments"] = lambda value: PaddedArguments(whole(value))
        return lambda value: value and {key: members[key](each) for key, each in value.items() if each is not None}
    if types.is_map(kind):
        member = _restorer(kind.item_type, keeps_nulls)
        return lambda pairs: None if pairs is None else {key: member(each) for key, each in pairs}
    if hasattr(kind, "value_field") and (item := _restorer(kind.value_type, keeps_nulls)) is not _same:  # Any list.
        return lambda values: values and list(map(item, values))
    return _same


def _text_of(data: bytes | None) -> str | None:
    """Some writers store text as bytes. What is not UTF-8 is refused only if it reaches the prompt."""
    return None if data is None else data.decode(errors="surrogateescape")


def _json_or_text(text: str | None) -> Any:
    """What is not JSON is left for the row's own checks, which can say where it is."""
    try:
        return text and decode_json(text, "")
    except RequestError:
        return text


def numbers(values: Any, kind: str) -> Any:
    """A buffer of numbers as a column. `pyarrow.array` would import pandas, which is slow to load."""
    arrow = import_arrow()
    buffer, number = arrow.py_buffer(values), arrow.type_for_alias(kind)
    return arrow.Array.from_buffers(number, buffer.size // number.byte_width, [None, buffer])


def lists(rows: Sequence[Iterable[int]], kind: str = "int32") -> Any:
    """Lists of ids as a column, or with "int8", masks."""
    values, ends = array("I" if kind == "int32" else "B"), array("I", [0])
    for row in rows:
        values.frombytes(row) if type(row) is bytearray else values.extend(row)
        ends.append(len(values))
    return import_arrow().ListArray.from_arrays(numbers(ends, "int32"), numbers(values, kind))


def files(rows: list[list[Json]]) -> Any:
    """Lists of media as a column."""
    arrow = import_arrow()
    return arrow.array(rows, arrow.list_(arrow.struct({"bytes": arrow.binary(), "path": arrow.string()})))


def with_labels(table: Any) -> Any:
    """A table of samples with its `labels`. They are left to the last, so that a worker has less to send."""
    import numpy

    if "assistant_masks" not in table.schema.names:
        return table
    ids, masks = (table[name].chunk(0) for name in ("input_ids", "assistant_masks"))
    on = numpy.frombuffer(masks.values.buffers()[1], numpy.bool_)
    labels = numpy.where(on, numpy.frombuffer(ids.values.buffers()[1], numpy.int32), numpy.int32(IGNORED))
    return table.add_column(2, "labels", import_arrow().ListArray.from_arrays(ids.offsets, numbers(labels, "int32")))
