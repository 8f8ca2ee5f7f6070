"""Streams the files of a data set through a `BatchEncoder` on several cores, in order and in constant memory.

This process only moves bytes: the workers decode the rows and serialise the samples.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from chatcodec.base.errors import ChatError, LoadError, RequestError
from chatcodec.training import reading
from chatcodec.training.arrow import import_arrow
from chatcodec.training.audit import Findings, examine
from chatcodec.training.batches import BatchEncoder, Tally
from chatcodec.training.outputs import as_lines, as_table, row_numbers
from chatcodec.training.reading import Chunk
from chatcodec.training.workers import mapping
from chatcodec.training.writing import is_parquet, writer


class Progress(NamedTuple):
    share: float
    tally: Tally
    faults: list[tuple[str, str]]
    """The place and the cause of each row that was refused since the last report."""


type Report = Callable[[Progress], None]
type _Result = tuple[Any, Progress]


def encode_files(encoder: BatchEncoder, sources: Sequence[Path], target: Path, workers: int, report: Report) -> Tally:
    """Write `target` whole or not at all. Its suffix gives its format."""
    if is_parquet(target):
        import_arrow()  # Once for all the workers.
    if target.is_dir():
        raise LoadError(f"cannot write {target}: it is a folder")
    if target.exists() and any(source.exists() and target.samefile(source) for source in sources):
        raise LoadError(f"{target} is also the input; write to another place")
    for name in {"row", *["file"] * (len(sources) > 1)} & {*encoder.keep}:
        raise RequestError(f"the output has its own column `{name}`", "--keep")
    job, tally = partial(_encode, encoder, is_parquet(target), len(sources) > 1), Tally()
    with _running(job, encoder, sources, workers) as run, writer(target) as write:
        for output, progress in run():
            if progress.faults and not encoder.skip_bad:
                place, cause = progress.faults[0]
                place = place if len(sources) > 1 else f"{sources[0]}, {place}"
                raise RequestError(f"{place}: {cause} (--skip-bad leaves such rows out)")
            write(output)
            tally.add(progress.tally)
            report(progress._replace(tally=tally))
        _check_rows(tally, sources)
        if not tally.samples:
            raise RequestError(f"every row of {_name(sources)} was refused")
        for name in encoder.keep:
            if not tally.kept[name]:
                raise RequestError(f"no row has a column `{name}`", "--keep")
    return tally


def audit_files(
    encoder: BatchEncoder, sources: Sequence[Path], shown: int, workers: int, report: Report
) -> tuple[Tally, Findings]:
    """What `encode_files` would make, with the first `shown` samples. The encoder must skip bad rows."""
    tally, findings = Tally(), Findings(shown)
    with _running(partial(_audit, encoder, shown, len(sources) > 1), encoder, sources, workers) as run:
        for found, progress in run():
            findings.add(found)
            tally.add(progress.tally)
            report(progress._replace(tally=tally))
    _check_rows(tally, sources)
    return tally, findings


def _check_rows(tally: Tally, sources: Sequence[Path]) -> None:
    if not tally.rows:
        raise RequestError(f"{_name(sources)} has no rows")


def _name(sources: Sequence[Path]) -> str:
    return str(sources[0]) if len(sources) == 1 else f"the set of {len(sources):,} files"


def _place(chunk: Chunk, has_shards: bool, number: int) -> str:
    return f"{chunk.file}, row {number}" if has_shards else f"row {number}"


def _encode(encoder: BatchEncoder, to_parquet: bool, has_shards: bool, chunk: Chunk) -> _Result:
    for name in {*encoder.keep}.difference(chunk.data.schema.names) if chunk.is_arrow else ():
        raise RequestError(f"no row has a column `{name}` in {chunk.file}", "--keep")
    batch = encoder.encode(chunk.rows())
    outputs, origin = batch.outputs, {"file": chunk.file} if has_shards else {}
    if to_parquet:
        output = as_table(
            outputs, encoder.preference, encoder.keep, chunk.data if chunk.is_arrow else None, chunk.first
        )
        for name, value in origin.items():
            output = output.append_column(name, import_arrow().repeat(value, len(outputs)))
        output = output.append_column("row", row_numbers(outputs))
    else:
        output = as_lines(outputs, encoder.preference, encoder.keep, origin)
    faults = [(_place(chunk, has_shards, number), str(cause)) for number, cause in batch.faults]
    return output, Progress(chunk.share, batch.tally, faults)


def _audit(encoder: BatchEncoder, shown: int, has_shards: bool, chunk: Chunk) -> _Result:
    findings, tally = examine(encoder, chunk, shown, partial(_place, chunk, has_shards))
    return findings, Progress(chunk.share, tally, [])


@contextmanager
def _running(
    job: Callable[[Chunk], _Result], encoder: BatchEncoder, sources: Sequence[Path], workers: int
) -> Iterator[Callable[[], Iterator[_Result]]]:
    """Starts the workers, and gives what sets them to work."""
    sizes = [source.stat().st_size if source.is_file() else reading.CHUNK_BYTES for source in sources]
    if sum(sizes) < reading.CHUNK_BYTES // 8:
        workers = 1
    elif workers > 1:
        # Forked workers share the vocabulary, and all that a first row makes of it and of the template.
        encoder.encode([(0, [{"role": "user", "content": "a"}, {"role": "assistant", "content": "b"}])])
        if any(source.suffix in (".parquet", ".arrow") for source in sources):
            with suppress(ChatError):
                import_arrow()

    def chunks() -> Iterator[Chunk]:
        done, total = 0, max(sum(sizes), 1)
        for source, size in zip(sources, sizes, strict=True):
            for chunk in reading.read_chunks(source, encoder.columns.is_read):
                yield chunk._replace(share=(done + size * chunk.share) / total)
            done += size

    with mapping(job, workers) as run:
        yield partial(run, chunks())
