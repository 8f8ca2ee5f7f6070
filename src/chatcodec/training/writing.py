"""Writes the output as JSON Lines or Parquet, whole or not at all: it goes to a hidden draft, which is renamed last."""

import os
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from chatcodec.base.errors import LoadError
from chatcodec.training.arrow import import_arrow, with_labels

_IS_PARQUET = {".parquet": True, ".pq": True, ".jsonl": False, ".ndjson": False, ".json": False}
# A dictionary or compression would shrink ids, but this one process would hold up the workers for it.
_PARQUET_OPTIONS = {
    "use_dictionary": ["assistant_masks.list.element", "file"],
    "compression": "none",
    "write_statistics": False,
    "write_batch_size": 1 << 16,
}


def is_parquet(target: Path) -> bool:
    if target.suffix.lower() not in _IS_PARQUET:
        raise LoadError(f"the name {target} must end in .parquet or .jsonl, to say which to write")
    return _IS_PARQUET[target.suffix.lower()]


@contextmanager
def writer(target: Path) -> Iterator[Callable[[Any], Any]]:
    """Gives a function that takes lines as bytes, or for Parquet, Arrow tables."""
    draft = target.with_name(f".{target.name}.{os.getpid()}.partial")
    try:
        draft.touch()
        with closing(_Parquet(draft)) if is_parquet(target) else draft.open("wb") as file:
            yield file.write
        draft.replace(target)
    except OSError as error:
        raise LoadError(f"cannot write {target}: {error.strerror or error}") from None
    finally:
        if draft.exists():
            draft.unlink()


class _Parquet:
    """Only its values tell a kept column's type, so a later table can widen it. It can also be the first with media."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._writer: Any = None

    def write(self, table: Any) -> None:
        if not len(table):
            return
        arrow, table = import_arrow(), with_labels(table)
        try:
            if self._writer is None:
                self._open(table.schema)
            elif table.schema != self._writer.schema:
                schema = arrow.unify_schemas([self._writer.schema, table.schema], promote_options="permissive")
                if schema != self._writer.schema:
                    self._rewrite(schema)
                table = _widened(table, schema)
            self._writer.write_table(table)
        except (arrow.ArrowInvalid, arrow.ArrowTypeError, arrow.ArrowNotImplementedError) as error:
            raise LoadError(f"Parquet cannot hold a kept column ({error}); write JSON Lines instead") from None

    def close(self) -> None:
        if self._writer is not None:
            self._writer.close()

    def _open(self, schema: Any) -> None:
        self._writer = import_arrow().parquet.ParquetWriter(self._path, schema, **_PARQUET_OPTIONS)

    def _rewrite(self, schema: Any) -> None:
        self.close()
        old = self._path.replace(self._path.with_suffix(".old.partial"))
        try:
            self._open(schema)
            with import_arrow().parquet.ParquetFile(old) as written:
                for group in range(written.num_row_groups):
                    self._writer.write_table(_widened(written.read_row_group(group), schema))
        finally:
            old.unlink()


def _widened(table: Any, schema: Any) -> Any:
    return import_arrow().concat_tables([schema.empty_table(), table], promote_options="permissive")
