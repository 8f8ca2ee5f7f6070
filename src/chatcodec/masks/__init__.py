"""Makes training samples and rollouts of one conversation: token ids, and which of them the model wrote."""

from chatcodec.masks.rollout import extend
from chatcodec.masks.samples import IGNORED, Encoded, Sample, SampleMaker, encode, encode_turns

__all__ = ["IGNORED", "Encoded", "Sample", "SampleMaker", "encode", "encode_turns", "extend"]
