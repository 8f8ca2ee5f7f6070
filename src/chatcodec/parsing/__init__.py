"""Reads a model's output by its Format, whole or in chunks: as events, as OpenAI's deltas, or as a message."""

from chatcodec.parsing.parser import Parser
from chatcodec.parsing.stream import Stream
from chatcodec.parsing.writers import CERTAIN_REPAIRS

__all__ = ["CERTAIN_REPAIRS", "Parser", "Stream"]
