"""Makes training samples and rollouts of one conversation: token ids, and which of them the model wrote."""

from chatcodec.masks.records import IGNORED, Encoded, Sample
from chatcodec.masks.rollout import Rollout, extend
from chatcodec.masks.samples import Prepared, SampleMaker, encode, encode_turns

__all__ = ["IGNORED", "Encoded", "Prepared", "Rollout", "Sample", "SampleMaker", "encode", "encode_turns", "extend"]
