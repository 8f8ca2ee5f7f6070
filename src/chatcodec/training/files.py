"""Streams a JSON Lines or Parquet file through a `BatchEncoder` on several cores, in order and in constant memory.

This process only moves bytes: the workers decode the rows and serialise the samples.
"""

import codecs
import io
import json
import os
import re
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from chatcodec.base.errors import LoadError, RequestError
from chatcodec.loading.files import decode_text, unreadable
from chatcodec.request.typed import decode_json
from chatcodec.training.batches import Batch, BatchEncoder, Tally, import_arrow
from chatcodec.training.rows import COLUMNS, arrow_rows, unpad
from chatcodec.training.workers import mapping

_CHUNK_BYTES = 1 << 19
_IS_PARQUET = {".parquet": True, ".pq": True, ".jsonl": False, ".ndjson": False, ".json": False}
_OTHER_FORMATS = {
    rb"\x1f\x8b|\x28\xb5\x2f\xfd|PK\x03\x04|BZh|\xfd7zXZ": "is compressed; unpack it first",
    rb"ARROW1|\xff\xff\xff\xff": "is an Arrow file; save it as Parquet",
    rb"\xff\xfe|\xfe\xff": "is in UTF-16; save it as UTF-8",
    rb"(\xef\xbb\xbf)?\s*[\[{]\s*\n": "is one JSON document; write a row on each line, as `jq -c '.[]'` does",
}
"""How files start that are neither JSON Lines nor Parquet, and of which each line would be a bad row."""


class _Chunk(NamedTuple):
    first: int
    """The number of its first row, from 1. In JSON Lines that is the line's number."""
    rows: Any
    """Whole lines as bytes, or an Arrow record batch."""
    share: float
    """How much of the file has been read with it."""


class Progress(NamedTuple):
    share: float
    tally: Tally
    faults: list[tuple[int, str]]
    """The rows skipped since the last report."""


class _Job(NamedTuple):
    encoder: BatchEncoder
    to_parquet: bool

    def run(self, chunk: _Chunk) -> tuple[Any, Progress]:
        if isinstance(chunk.rows, bytes):
            lines = enumerate(io.BytesIO(chunk.rows), chunk.first)
            batch = self.encoder.encode(((n, line) for n, line in lines if not line.isspace()), _decode)
        else:
            batch = self.encoder.encode(enumerate(arrow_rows(chunk.rows), chunk.first))
        output = batch.to_buffers() if self.to_parquet else batch.to_json_lines()
        return output, Progress(chunk.share, batch.tally, batch.faults)


def encode_file(
    encoder: BatchEncoder, source: Path, target: Path, workers: int, report: Callable[[Progress], None]
) -> Tally:
    """Write `target` whole or not at all. Its suffix gives its format."""
    if target.suffix.lower() not in _IS_PARQUET:
        raise LoadError(f"the name {target} must end in .parquet or .jsonl, to say which to write")
    job, tally = _Job(encoder, _IS_PARQUET[target.suffix.lower()]), Tally()
    with ExitStack() as stack:
        try:
            file = stack.enter_context(source.open("rb"))
        except (OSError, ValueError) as error:
            raise unreadable(source, error) from None
        if target.exists() and target.samefile(source):
            raise LoadError(f"{target} is also the input; write to another file")
        if target.is_dir():
            raise LoadError(f"cannot write {target}: it is a folder")
        is_parquet = _is_parquet(file, source)
        if is_parquet or job.to_parquet:
            import_arrow()  # Once for all the workers.
        is_small = not is_parquet and source.is_file() and source.stat().st_size <= _CHUNK_BYTES
        # Forked workers share the vocabulary, and all that a first row makes of it and of the template.
        encoder.encode([(0, [{"role": "user", "content": "a"}, {"role": "assistant", "content": "b"}])])
        run = stack.enter_context(mapping(job.run, 1 if is_small else workers))
        write = stack.enter_context(_writer(target, job.to_parquet))
        for output, progress in run(_parquet_chunks(file, source) if is_parquet else _line_chunks(file, source)):
            if progress.faults and not encoder.skip_bad:
                number, cause = progress.faults[0]
                raise RequestError(f"{source}, row {number}: {cause} (--skip-bad leaves such rows out)")
            write(output)
            tally.add(progress.tally)
            report(progress._replace(tally=tally))
        if not tally.samples:
            raise RequestError(f"every row of {source} was refused" if tally.rows else f"{source} has no rows")
    return tally


def _is_parquet(file: io.BufferedReader, source: Path) -> bool:
    start = file.peek(4)
    for signature, fault in _OTHER_FORMATS.items():
        if re.match(signature, start):
            raise LoadError(f"{source} {fault}")
    return start.startswith(b"PAR1")


def _decode(line: bytes) -> Any:
    line = line.removeprefix(codecs.BOM_UTF8)
    try:
        row = decode_json(line, "")
    except RequestError as error:
        try:  # Python writes NaN, and half of a surrogate pair. In a column that is not read, they do no harm.
            row = json.loads(decode_text(line, "it"))
        except ValueError:
            raise RequestError(f"it {error}; JSON Lines has one whole JSON object on each line") from None
        if type(row) is dict:  # In pandas, NaN is a missing value.
            row = {name: value for name, value in row.items() if type(value) is not float}
    return unpad(row) if b"null" in line else row


def _line_chunks(file: io.BufferedReader, source: Path) -> Iterator[_Chunk]:
    size, done, first = os.fstat(file.fileno()).st_size, 0, 1
    try:
        while data := file.read(_CHUNK_BYTES) + file.readline():
            lines = data if done else data.removeprefix(codecs.BOM_UTF8)
            done += len(data)
            yield _Chunk(first, lines, done / max(size, done))
            first += data.count(b"\n")
    except OSError as error:
        raise unreadable(source, error) from None


def _parquet_chunks(file: io.BufferedReader, source: Path) -> Iterator[_Chunk]:
    arrow, done = import_arrow(), 0
    try:
        parquet = arrow.parquet.ParquetFile(file, buffer_size=_CHUNK_BYTES, pre_buffer=False)
        about, names = parquet.metadata, parquet.schema_arrow.names
        size = sum(about.row_group(at).total_byte_size for at in range(about.num_row_groups))
        rows = min(max(_CHUNK_BYTES * about.num_rows // max(size, 1), 1), 1024)
        columns = [name for name in names if name in COLUMNS] or names[:1]
        for batch in parquet.iter_batches(rows, columns=columns, use_threads=False):
            yield _Chunk(done + 1, batch, (done + len(batch)) / about.num_rows)
            done += len(batch)
    except (arrow.ArrowException, OSError) as error:
        raise unreadable(source, error) from None


@contextmanager
def _writer(target: Path, to_parquet: bool) -> Iterator[Callable[[Any], Any]]:
    draft = target.with_name(f".{target.name}.{os.getpid()}.partial")
    try:
        with draft.open("wb") as file:
            if to_parquet:
                # A dictionary or compression would shrink ids, but this one process would hold up the workers for it.
                options: dict[str, Any] = {"use_dictionary": ["assistant_masks.list.element"], "compression": "none"}
                options |= {"write_statistics": False, "write_batch_size": 1 << 16}
                schema = Batch().to_buffers().to_arrow().schema
                with import_arrow().parquet.ParquetWriter(file, schema, **options) as parquet:
                    yield lambda buffers: len(buffers.ids) and parquet.write_table(buffers.to_arrow())
            else:
                yield file.write
        draft.replace(target)
    except OSError as error:
        raise LoadError(f"cannot write {target}: {error.strerror or error}") from None
    finally:
        if draft.exists():
            draft.unlink()
