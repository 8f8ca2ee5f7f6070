"""A training sample, in full as users get it and in brief as data sets need it."""

__lazy_modules__ = ["chatcodec.display", "chatcodec.display.reports"]

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import Any, NamedTuple

from chatcodec.display import html
from chatcodec.display.reports import sample_report
from chatcodec.masks.media import Medium, by_kind
from chatcodec.masks.turns import Span
from chatcodec.request.dialect import Notes
from chatcodec.tokens import Tokenizer

IGNORED = -100
"""The label that PyTorch's cross-entropy leaves out."""


@dataclass(frozen=True)
class Encoded:
    """One training sample. Its four lists have an entry for each token."""

    input_ids: list[int]
    assistant_mask: list[int]
    """1 for a token to train on, else 0."""
    labels: list[int]
    """The id where the mask is 1, else -100. They are not shifted."""
    message_indices: list[int]
    """The message whose text or turn the token is part of, or -1 for what the template puts between them."""
    adaptations: list[str]
    tokenizer: Tokenizer = field(repr=False, compare=False)
    images: list[Any] = field(default_factory=list)
    """The caller's own source of each image that the ids have a placeholder for, in order."""
    videos: list[Any] = field(default_factory=list)
    audios: list[Any] = field(default_factory=list)

    def _repr_html_(self) -> str:
        return html([sample_report(self.input_ids, self.assistant_mask, self.adaptations, self.tokenizer)])


class Sample(NamedTuple):
    """An `Encoded` in brief. The spans count tokens, and the trained ones are in order."""

    ids: Sequence[int]
    trained: list[Span]
    others: list[Span]
    """The text of every message, trained on or not, where that was asked for."""
    notes: Notes
    messages: Sequence[int] | None = None
    """The messages that it holds, in the order in which it shows them. None for all, as they were given."""

    def mask(self) -> bytearray:
        mask = bytearray(len(self.ids))
        for start, end, _ in self.trained:
            mask[start:end] = b"\1" * (end - start)
        return mask

    def labels(self) -> list[int]:
        labels = [IGNORED] * len(self.ids)
        for start, end, _ in self.trained:
            labels[start:end] = self.ids[start:end]
        return labels

    def trained_count(self) -> int:
        count = done = 0
        for start, end, _ in self.trained:  # Two spans can share a token.
            count, done = count + end - (start if start > done else done), end
        return count

    def truncated(self, limit: int) -> Sample:
        trained = [Span(start, min(end, limit), message) for start, end, message in self.trained if start < limit]
        return self._replace(ids=self.ids[:limit], trained=trained, others=[])

    def encoded(self, tokenizer: Tokenizer, media: Sequence[Medium] = ()) -> Encoded:
        indices = [-1] * len(self.ids)
        for start, end, message in chain(self.others, self.trained):
            indices[start:end] = [message] * (end - start)
        lists = list(self.ids), list(self.mask()), self.labels(), indices
        return Encoded(*lists, self.notes.lines(), tokenizer, **by_kind(media, self.messages))
