"""Training samples, rollouts and data sets. All rest on `turns`, which finds what the model writes in a render."""

from chatcodec.training.batches import BatchEncoder
from chatcodec.training.samples import IGNORED, Encoded

__all__ = ["IGNORED", "BatchEncoder", "Encoded"]
