"""A compiled expression, and what the compiler is sure of about its value."""

from dataclasses import dataclass, field
from enum import Enum, auto
from typing import NamedTuple

from chatcodec.jinja.runtime.run import SMALL

LONGEST_INLINE_SUM = 12
"""So many texts may be joined first and paid for after."""


class Known(Enum):
    """What a value is sure to be, which lets the compiler leave a check out."""

    NOTHING = auto()
    TEXT = auto()
    NUMBER = auto()
    """An int, a bool or a float."""
    MESSAGES = auto()
    """The request's list of dicts, or a slice of it."""
    FRESH = auto()
    """A list, tuple or dict written out right here, and so paid for."""


@dataclass(eq=False)
class KnownMessage:
    """A loop's current message. It cannot change, so its busiest keys are read once, into the variables in `fields`."""

    fields: dict[str, str] = field(default_factory=dict)


@dataclass(eq=False)
class KnownNamespace:
    """`names` are the attributes that it was made with. Nothing can remove one."""

    names: frozenset[str]


@dataclass(eq=False)
class KnownLoop:
    """`loop` over a list: its attributes are sums on the index, and the object is made only if it is used whole."""

    items: str
    index: str
    indexed: bool = False
    listed: bool = False
    """Whether an item is read by its index."""
    used_whole: bool = False


type Kind = Known | KnownMessage | KnownNamespace | KnownLoop


class Value(NamedTuple):
    """A Python expression that needs no further parentheses."""

    code: str
    kind: Kind = Known.NOTHING


def twice(code: str) -> tuple[str, str]:
    """Code that evaluates `code`, and code that then repeats its value."""
    return (code, code) if code.isidentifier() else (f"t := {code}", "t")


def paid(code: str) -> str:
    """`s.made(code)`, with no call for a small value."""
    return f"(t if len(t := {code}) <= {SMALL} else s.made(t))"
