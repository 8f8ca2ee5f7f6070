"""Turns data sets into training samples: it reads rows and files, and encodes them in batches."""

from chatcodec.masks import IGNORED, Encoded
from chatcodec.training.batches import BatchEncoder, Tally

__all__ = ["IGNORED", "BatchEncoder", "Encoded", "Tally"]
