"""The one place where users' files become text and JSON. A byte-order mark and CRLF line ends make no difference."""

import io
import json
from pathlib import Path
from typing import Any

from chatcodec.base.errors import LoadError


def read_bytes(path: str | Path) -> bytes:
    try:
        return Path(path).read_bytes()
    except (OSError, ValueError) as error:
        raise unreadable(path, error) from None


def read_text(path: str | Path) -> str:
    return decode_text(read_bytes(path), str(path))


def read_json(path: str | Path) -> Any:
    return parse_json(read_text(path), str(path))


def decode_text(data: bytes, name: str) -> str:
    """The text of a file's bytes. `name` says in an error where they came from."""
    try:
        return io.TextIOWrapper(io.BytesIO(data), encoding="utf-8-sig").read()
    except UnicodeDecodeError as error:
        raise LoadError(f"{name} is not UTF-8 text (see byte {error.start}); save it as UTF-8") from None


def parse_json(text: str, name: str) -> Any:
    try:
        return json.loads(text)
    except RecursionError:
        raise LoadError(f"{name} is nested too deeply to read") from None
    except ValueError as error:
        fault = f"is not valid JSON: {error}" if text.strip() else "is empty; it should hold JSON"
        raise LoadError(f"{name} {fault}") from None


def unreadable(path: str | Path, error: Exception) -> LoadError:
    return LoadError(f"cannot read {path}: {getattr(error, 'strerror', None) or error}")
