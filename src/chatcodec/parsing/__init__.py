"""Reads a model's output by its Format, whole or in chunks: as events, as OpenAI's deltas, or as a message."""

from chatcodec.parsing.parser import Parser, Vocabulary
from chatcodec.parsing.stream import Stream

__all__ = ["Parser", "Stream", "Vocabulary"]
