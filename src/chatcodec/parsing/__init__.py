"""Model output to an OpenAI message, whole or streamed, by a Format."""

from chatcodec.parsing.stream import Stream, Vocabulary, parse

__all__ = ["Stream", "Vocabulary", "parse"]
