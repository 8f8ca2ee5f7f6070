"""Learns what a template wants and writes, by rendering sample messages, and prepares requests with what it learned."""

__lazy_modules__ = ["chatcodec.learning.capabilities", "chatcodec.learning.faults", "chatcodec.learning.rendering"]

from chatcodec.learning.capabilities import Capabilities, find_capabilities
from chatcodec.learning.faults import Fault, file_faults, find_faults
from chatcodec.learning.pipeline import Pipeline
from chatcodec.learning.rendering import Rendered

__all__ = ["Capabilities", "Fault", "Pipeline", "Rendered", "file_faults", "find_capabilities", "find_faults"]
