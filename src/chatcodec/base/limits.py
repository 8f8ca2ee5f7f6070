"""What one template, request or render may cost. Past any of these, the call raises `LimitError`."""

from msgspec import Struct


class Limits(Struct, frozen=True, kw_only=True):
    """Pass one to `ChatTemplate(..., limits=)`. An allowance for a render grows with the size of the request."""

    template_chars: int = 500_000
    """The length of a template's source."""
    nesting: int = 100
    """Levels of lists and objects in a request, a schema or a call's arguments."""
    steps: int = 10_000_000
    """Work and memory in one render. A step is about one statement, or 32 bytes."""
    steps_per_byte: int = 200
    seconds: float = 2.0
    """CPU time of one render, as a backstop."""
    seconds_per_megabyte: float = 4.0
    output_chars: int = 4_000_000
    """The length of the prompt, and of any text or list that the template builds on the way."""
    output_chars_per_byte: int = 32
    schema_nodes: int = 500_000
    """Work on the schemas or the grammar of one request, and on each validation. A step is about one subschema."""


DEFAULT_LIMITS = Limits()

MOST_TRACKED = 5
"""A grammar needs a state for each subset of an object's members to take each once, in any order. So in an object that
lists more than this, an optional member may come twice, and the parser lets the last one count."""
