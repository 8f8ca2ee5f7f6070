"""Training samples, rollouts and data sets. All rest on `turns`, which finds what the model writes in a render."""

from chatcodec.masks.samples import IGNORED, Encoded
from chatcodec.training.batches import BatchEncoder

__all__ = ["IGNORED", "BatchEncoder", "Encoded"]
