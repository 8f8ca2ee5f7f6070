"""Reads a model's output by its Format, whole or in chunks: as events, as OpenAI's deltas, or as a message."""

from chatcodec.parsing.parser import Parser
from chatcodec.parsing.stream import Stream
from chatcodec.parsing.values import LOOSE_JSON

__all__ = ["LOOSE_JSON", "Parser", "Stream"]
