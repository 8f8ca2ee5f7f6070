"""Reads a file as chunks of rows, in constant memory. A file's first bytes tell its form, or for CSV its name.

This runs in the one process that feeds all the workers, so it decodes as little as it can: JSON Lines travels as bytes
and Arrow as record batches, and `Chunk.rows` opens them in a worker.

JSON is not read with Arrow, which would give each object its siblings' keys and turn whole numbers into floats. Nor is
CSV, as Arrow takes a quote that is never closed to hold all the rows after it, with no error.
"""

import codecs
import csv
import io
import json
import os
import re
import zlib
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from compression import bz2, gzip, lzma, zstd
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

from chatcodec.base.errors import ChatError, LoadError, RequestError
from chatcodec.loading.files import decode_text, unreadable
from chatcodec.request.typed import decode_json
from chatcodec.training.arrow import arrow_rows, import_arrow

CHUNK_BYTES = 1 << 19
_CHUNK_ROWS = 2048
_ROW_BYTES = 64 << 20
"""Past this, a value in a JSON array or a cell of a CSV file is taken to be one that is never closed."""

_UNPACKERS: dict[bytes, Callable[[Any], Any]] = {
    rb"\x1f\x8b": gzip.open,
    rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18": zstd.open,
    rb"BZh\d": bz2.open,
    rb"\xfd7zXZ": lzma.open,
}
_REFUSED = {
    rb"PK\x03\x04|\xd0\xcf\x11\xe0": "is a zip archive or a workbook; unpack it, or save the sheet as CSV UTF-8",
    rb"\xff\xfe|\xfe\xff|\0\0\xfe\xff|[ -~]\0|\0[ -~]": "is in UTF-16 or UTF-32; save it as UTF-8",
    rb"version https://git-lfs": "is a Git LFS pointer; fetch the file with `git lfs pull`",
    rb"(?s:.{257})ustar[\0 ]": "is a tar archive; unpack it",
}
_BETWEEN_VALUES = re.compile(r"\s*")
_BLANK = ()
"""An empty row of a CSV file, which has a number but is no fault."""


class Chunk(NamedTuple):
    file: str
    first: int
    """The number of its first row in the file, from 1. In JSON Lines that is the line's number."""
    data: Any
    """Whole lines of JSON as bytes, a list of rows, or an Arrow record batch."""
    share: float
    """How much of the file has been read with it."""

    @property
    def is_arrow(self) -> bool:
        return not isinstance(self.data, bytes | list)

    def rows(self) -> Iterable[tuple[int, Any]]:
        """Each row with its number. One that cannot be read is a ChatError."""
        if isinstance(self.data, bytes):
            lines = enumerate(io.BytesIO(self.data), self.first)
            return ((number, _decoded(line)) for number, line in lines if not line.isspace())
        if self.is_arrow:
            return enumerate(arrow_rows(self.data), self.first)
        return ((number, row) for number, row in enumerate(self.data, self.first) if row != _BLANK)


def read_chunks(path: Path, is_read: Callable[[str], bool]) -> Iterator[Chunk]:
    """`is_read` says whether a column of a table is needed."""
    try:
        with path.open("rb") as file:
            size = os.fstat(file.fileno()).st_size if file.seekable() else 0
            for first, data, share in _read(file, path, is_read):
                yield Chunk(str(path), first, data, share or (file.tell() / size if size else 0))
    except UnicodeDecodeError:
        raise LoadError(f"{path} is not UTF-8 text; save it as UTF-8, which Excel calls CSV UTF-8") from None
    except (OSError, ValueError, EOFError, zlib.error, zstd.ZstdError, lzma.LZMAError) as error:
        raise unreadable(path, error) from None


type _Parts = Iterator[tuple[int, Any, float]]
"""For each chunk its first row, its data, and its share if the place in the file does not tell that."""


def _read(file: io.BufferedReader, path: Path, is_read: Callable[[str], bool]) -> _Parts:
    stream: Any = io.BufferedReader(file, CHUNK_BYTES)  # Its `peek` waits for a full buffer, even on a pipe.
    for signature, unpack in _UNPACKERS.items():
        if re.match(signature, stream.peek()):
            stream = io.BufferedReader(unpack(stream), CHUNK_BYTES)
    start = stream.peek()
    if start.startswith((b"PAR1", b"ARROW1", b"\xff\xff\xff\xff")):
        yield from _arrow_parts(stream, start, path, is_read)
        return
    for signature, fault in _REFUSED.items():
        if re.match(signature, start):
            raise LoadError(f"{path} {fault}")
    start = start.removeprefix(codecs.BOM_UTF8).lstrip()
    text = io.TextIOWrapper(stream, "utf-8-sig")
    if {".csv", ".tsv", ".txt"} & set(map(str.lower, path.suffixes[-2:])) and not start.startswith((b"{", b"[")):
        yield from _grouped(_csv_rows(text, path))
    elif _is_document(start):
        lines = ((line, len(line)) for line in _document_lines(text, path))
        yield from ((first, b"\n".join(group), 0) for first, group, _ in _grouped(lines))
    else:
        yield from _line_parts(stream)


def _grouped(rows: Iterable[tuple[Any, int]]) -> _Parts:
    """Rows, each with its size, as chunks."""
    first, group, filled = 1, [], 0
    for row, size in rows:
        group.append(row)
        filled += size
        if filled >= CHUNK_BYTES or len(group) == _CHUNK_ROWS:
            yield first, group, 0
            first, group, filled = first + len(group), [], 0
    if group:
        yield first, group, 0


def _line_parts(stream: io.BufferedReader) -> _Parts:
    first = 1
    while data := stream.read(CHUNK_BYTES) + stream.readline():
        yield first, data.removeprefix(codecs.BOM_UTF8), 0
        first += data.count(b"\n")


def _decoded(line: bytes) -> Any:
    try:
        return decode_json(line, "")
    except ChatError as error:
        try:  # Python writes NaN, and half of a surrogate pair. In a column that is not read, they do no harm.
            return json.loads(decode_text(line, "it"))
        except LoadError as undecodable:
            return undecodable
        except RecursionError:
            return RequestError("it nests too deeply")
        except ValueError:
            return RequestError(f"it {str(error).strip()}; JSON Lines has one whole JSON object on each line")


def _is_document(start: bytes) -> bool:
    """Whether JSON is an array of rows, or rows spread over lines. A line of JSON Lines can be a list of messages."""
    line = start.partition(b"\n")[0].strip()
    if line.startswith(b"["):
        match _decoded(line):
            case [{"role": _} | {"from": _}, *_]:
                return False
        return True
    return line == b"{" or b"}\r{" in line  # Old Macs end lines with CR alone.


def _document_lines(text: io.TextIOWrapper, path: Path) -> Iterator[bytes]:
    """Each member of a top-level array, and any other top-level value, as one line. A window slides over the text."""
    decode, window, at, number = json.JSONDecoder().raw_decode, "", 0, 1
    in_array = needs_comma = False
    while True:
        at = _BETWEEN_VALUES.match(window, at).end()  # type: ignore[union-attr]
        if at == len(window):
            if not (window := text.read(CHUNK_BYTES)):
                break
            at = 0
        elif window[at] == "[]"[in_array]:
            at, in_array, needs_comma = at + 1, not in_array, False
        elif needs_comma:
            if window[at] != ",":
                raise LoadError(f"{path} is not valid JSON: a comma is missing after row {number - 1}")
            at, needs_comma = at + 1, False
        else:
            try:
                end = decode(window, at)[1]
            except (ValueError, RecursionError) as error:  # Most often the window ends inside the row.
                held = len(window) - at
                if held > _ROW_BYTES or not (more := text.read(max(held, CHUNK_BYTES))):
                    cause = getattr(error, "msg", "it nests too deeply")
                    raise LoadError(f"{path}, row {number}: it is not valid JSON ({cause})") from None
                window, at = window[at:] + more, 0
            else:
                yield window[at:end].replace("\n", "").encode()
                at, number, needs_comma = end, number + 1, in_array
    if in_array:
        raise LoadError(f"{path} is cut short: its array is not closed after row {number - 1}")


def _csv_rows(text: io.TextIOWrapper, path: Path) -> Iterator[tuple[Any, int]]:
    """Every cell is text. The delimiter is the one that Excel's `sep=` line names, or the commonest in the header."""
    csv.field_size_limit(_ROW_BYTES)
    header = next((line for line in text if line.strip(' ,;|"\t\n')), "")
    if named := re.match(r'"?sep=(.)', header):
        header = text.readline()
    delimiter = named[1] if named else max(",;\t|", key=re.sub('"[^"]*"', "", header).count)
    is_spaced = f"{delimiter} " in header  # As people type it: `prompt, response`.
    records, number = csv.reader(chain([header], text), delimiter=delimiter, skipinitialspace=is_spaced, strict=True), 0
    try:
        names = [name.strip() for name in next(records, [])]
        if doubled := [name for name, count in Counter(names).items() if name and count > 1]:
            raise LoadError(f"{path} has two columns named {doubled[0]!r:.100}; its first row must name the columns")
        width = max((at for at, name in enumerate(names, 1) if name), default=0)
        for cells in records:
            number += 1
            row: Any = dict(zip(names, cells, strict=False))
            if not "".join(cells).strip():
                row = _BLANK
            elif any(cells[width:]) or len(cells) < width:
                fault = f"it has {len(cells)} cells, and the first row names {width}: {', '.join(names[:width]):.200}"
                row = RequestError(f"{fault}. Quote any text that holds {delimiter!r} or a line break")
            yield row, sum(map(len, cells))
    except csv.Error as error:
        raise LoadError(f"{path}, row {number + 1}: a quote is not closed, or not doubled ({error})") from None


def _arrow_parts(stream: io.BufferedReader, start: bytes, path: Path, is_read: Callable[[str], bool]) -> _Parts:
    arrow, done, total = import_arrow(), 0, 0
    try:
        if start.startswith(b"PAR1"):
            parquet = arrow.parquet.ParquetFile(stream, buffer_size=CHUNK_BYTES, pre_buffer=False)
            about, names = parquet.metadata, parquet.schema_arrow.names
            size = sum(about.row_group(at).total_byte_size for at in range(about.num_row_groups))
            columns, total = _needed(names, is_read), about.num_rows
            batches = parquet.iter_batches(_rows_in_chunk(total, size), columns=columns, use_threads=False)
        else:
            batches = _ipc_batches(arrow, stream, start.startswith(b"ARROW1"), is_read)
        for batch in batches:
            yield done + 1, batch, total and (done + len(batch)) / total
            done += len(batch)
    except arrow.ArrowException as error:
        raise unreadable(path, error) from None


def _ipc_batches(arrow: Any, stream: io.BufferedReader, has_footer: bool, is_read: Callable[[str], bool]) -> Any:
    options = arrow.ipc.IpcReadOptions(use_threads=False)
    reader = (arrow.ipc.open_file if has_footer else arrow.ipc.open_stream)(stream, options=options)
    columns = _needed(reader.schema.names, is_read)
    for whole in map(reader.get_batch, range(reader.num_record_batches)) if has_footer else reader:
        whole.validate(full=True)
        batch = whole.select(columns)
        step = _rows_in_chunk(len(batch), batch.nbytes)
        for at in range(0, len(batch), step):
            yield arrow.concat_batches([batch.slice(at, step)])  # A slice would take its whole batch to the worker.


def _needed(names: list[str], is_read: Callable[[str], bool]) -> list[str]:
    """If none is known, all are read, so that the error can list them."""
    return list(filter(is_read, names)) or names


def _rows_in_chunk(rows: int, size: int) -> int:
    return min(max(CHUNK_BYTES * rows // max(size, 1), 1), _CHUNK_ROWS)
