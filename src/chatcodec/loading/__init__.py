"""Finds a model's templates and named tokens: on the Hub, in files, or in another library's object.

Every fault is a `LoadError` of one line.
"""

from pathlib import Path

from chatcodec.loading.files import decode_text, parse_json, read_json, read_text
from chatcodec.loading.folder import SIDE_FILES, TEKKEN, TEMPLATE_FILES, TOKENIZER, read_file, read_folder
from chatcodec.loading.gguf import is_gguf, read_gguf
from chatcodec.loading.hub import locate
from chatcodec.loading.model import ModelSource, sampling_defaults
from chatcodec.loading.objects import read_object

__all__ = [
    "ModelSource",
    "decode_text",
    "parse_json",
    "read_json",
    "read_model",
    "read_object",
    "read_text",
    "sampling_defaults",
]


def read_model(
    model: str | Path,
    *,
    revision: str | None = None,
    token: str | bool | None = None,
    cache_dir: str | Path | None = None,
) -> ModelSource:
    """Read a Hub id, a folder, a template file, a JSON configuration or a GGUF file."""
    path = locate(model, TEMPLATE_FILES, SIDE_FILES, revision, token, cache_dir)
    if not path.is_dir():
        return read_gguf(path) if is_gguf(path) else read_file(path)
    source = read_folder(path)
    if source.special_tokens:
        return source
    # Only the vocabulary can name this model's tokens.
    return read_folder(locate(model, TEMPLATE_FILES, (*SIDE_FILES, TOKENIZER, TEKKEN), revision, token, cache_dir))
