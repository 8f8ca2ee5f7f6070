"""Turns what a user calls a model into a local path. Of a Hub model, only the files asked for are fetched."""

__lazy_modules__ = ["huggingface_hub", "huggingface_hub.utils.tqdm"]

import os
import re
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

from huggingface_hub import errors, snapshot_download
from huggingface_hub.utils.tqdm import tqdm

from chatcodec.base.errors import LoadError

_HUB_ID = re.compile(r"(\w[\w.-]*/)?\w[\w.-]*", re.ASCII)
_FILE_SUFFIXES = (".gguf", ".jinja", ".jinja2", ".j2", ".json", ".txt", ".model", ".tiktoken")


def locate(
    model: str | Path,
    files: Sequence[str],
    optional: Sequence[str],
    revision: str | None,
    token: str | bool | None,
    cache_dir: str | Path | None,
) -> Path:
    """The file or folder that `model` names, or a cached folder with those of the files that the Hub model has.

    Without a connection the cache will do, even if it lacks the `optional` files.
    """
    if not isinstance(model, str | os.PathLike) or not model:
        raise LoadError(f"a model is a Hub id or a path, not {model!r:.60}")
    path = os.path.expanduser(model)
    if os.path.exists(path):
        return Path(path)
    if not isinstance(model, str) or not _HUB_ID.fullmatch(model) or model.endswith(_FILE_SUFFIXES):
        raise LoadError(f"no such file or folder: {str(model)!r:.300}")

    class Silent(tqdm):
        def __init__(self, *args: object, **options: object) -> None:
            super().__init__(*args, **{**options, "disable": True})  # type: ignore[no-untyped-call]

    download = partial(snapshot_download, model, revision=revision, token=token, cache_dir=cache_dir, tqdm_class=Silent)
    try:
        return Path(download(allow_patterns=[*files, *optional]))
    except Exception as error:  # The client lets through the errors of whichever HTTP library it is built on.
        if isinstance(error, errors.LocalEntryNotFoundError):
            with suppress(errors.LocalEntryNotFoundError):
                return Path(download(allow_patterns=list(files), local_files_only=True))
        raise LoadError(f"no such file or folder: {model!r}, and {_explain(error, revision)}") from error


def _explain(error: Exception, revision: str | None) -> str:
    if isinstance(error, errors.GatedRepoError):
        return "the Hub model of that name is gated: accept its terms on its page, then set HF_TOKEN"
    if isinstance(error, errors.RevisionNotFoundError):
        return f"the Hub model of that name has no revision {revision!r}"
    if isinstance(error, errors.RepositoryNotFoundError | errors.HFValidationError):
        return "the Hub has no model of that name (for a private one, set HF_TOKEN)"
    cause = error.__cause__ or error
    if isinstance(cause, errors.OfflineModeIsEnabled):
        return "no Hub model of that name is in the cache (HF_HUB_OFFLINE is set)"
    reason = str(cause).strip().partition("\n")[0] or type(cause).__name__
    return f"no Hub model of that name could be fetched: {reason}"
