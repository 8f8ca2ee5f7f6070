"""`MediaCollator`: makes a batch for a multimodal model from rows of `encode` or `chatcodec dataset`."""

import os
from base64 import b64encode
from collections.abc import Mapping, Sequence
from typing import Any

from chatcodec.base.errors import LoadError
from chatcodec.integrations.transformers.alignment import restore, stand_in
from chatcodec.integrations.transformers.chats import Row
from chatcodec.integrations.transformers.processor import placeholder_ids
from chatcodec.integrations.transformers.subclasses import ArgumentError
from chatcodec.loading.objects import is_instance
from chatcodec.masks import IGNORED
from chatcodec.tokens import Tokenizer, as_tokenizer


class MediaCollator:
    """A row has `input_ids` with one placeholder for each medium, `labels`, and `images`, `videos` or `audios`.

    The processor expands the placeholders and pads, under `processor_kwargs`. The labels follow their tokens, and no
    placeholder has one.
    """

    def __init__(self, processor: Any, **processor_kwargs: Any) -> None:
        if not is_instance(processor, "transformers.processing_utils", "ProcessorMixin"):
            raise LoadError(f"a {type(processor).__name__} expands no media: pass AutoProcessor.from_pretrained(MODEL)")
        self.processor = processor
        self.options = {"padding": True, "return_tensors": "pt", **processor_kwargs, "add_special_tokens": False}

    def __call__(self, rows: Sequence[Any]) -> Any:
        fields = [row if isinstance(row, Mapping) else vars(row) for row in rows]
        ours = as_tokenizer(self.processor)
        placeholders = placeholder_ids(self.processor, ours)
        read = [_row(each, ours, placeholders, f"rows[{at}]") for at, each in enumerate(fields)]
        given = [stand_in(row, self.processor.tokenizer, ours, placeholders) for row in read]
        try:
            images = [list(map(_image, _media(each, "image"))) for each in fields]
            videos = [_media(each, "video") for each in fields]
            audio = [clip for each in fields for clip in _media(each, "audio")]
            media = {name: each for name, each in (("images", images), ("videos", videos)) if any(each)}
            batch = self.processor(
                text=[each.text for each in given], **media, **({"audio": audio} if audio else {}), **self.options
            )
        except (ValueError, TypeError, OSError) as error:
            raise ArgumentError(f"the processor refused them: {error}", "rows") from error
        masks = restore(batch, given, placeholders)
        ids = batch["input_ids"].tolist() if hasattr(batch["input_ids"], "tolist") else batch["input_ids"]
        batch["labels"] = [
            [token if is_trained else IGNORED for token, is_trained in zip(*pair, strict=True)]
            for pair in zip(ids, masks, strict=True)
        ]
        return batch.convert_to_tensors(self.options["return_tensors"])


def _row(fields: Mapping[str, Any], ours: Tokenizer, placeholders: frozenset[int], path: str) -> Row:
    if fields.get("input_ids") is None or fields.get("labels") is None:
        raise ArgumentError(f"needs `input_ids` and `labels`, and has {', '.join(fields)}", path)
    ids, mask = list(map(int, fields["input_ids"])), [int(label != IGNORED) for label in fields["labels"]]
    if len(mask) != len(ids):
        raise ArgumentError(f"has {len(ids)} ids but {len(mask)} labels", path)
    if not placeholders.isdisjoint(ids) and not any(_media(fields, name) for name in ("image", "video", "audio")):
        reason = "has a placeholder but no `images`, `videos` or `audios`; give a Trainer remove_unused_columns=False"
        raise ArgumentError(reason, path)
    return Row(ours.decode(ids), ids, mask)


def _media(fields: Mapping[str, Any], kind: str) -> list[Any]:
    given = fields.get(f"{kind}s", fields.get(kind))
    sources = given if isinstance(given, (list, tuple)) else [] if given is None else [given]
    return [_loadable(source, kind) for source in sources]


def _loadable(source: Any, kind: str) -> Any:
    """Data sets store a medium as its file's bytes, or as `{"bytes": ..., "path": ...}`."""
    if isinstance(source, dict):
        source = source.get("bytes") or source.get("path") or source
    if isinstance(source, bytes):
        return f"data:{kind}/*;base64,{b64encode(source).decode()}"
    return os.fspath(source) if isinstance(source, os.PathLike) else source


def _image(source: Any) -> Any:
    from transformers.image_utils import load_image

    return load_image(source) if isinstance(source, str) else source
