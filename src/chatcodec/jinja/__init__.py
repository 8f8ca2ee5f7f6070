"""Chat templates, compiled to Python functions that record whose text each character is."""

from chatcodec.jinja.listings import Listings
from chatcodec.jinja.program import Program, TooDeep

__all__ = ["Listings", "Program", "TooDeep"]
