"""A compiled expression, and what the compiler is sure of about its value."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import NamedTuple

from jinja2 import nodes

from chatcodec.jinja.runtime.run import SMALL

_LONGEST_INLINE_LITERAL = 32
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


class Expression(NamedTuple):
    """A Python expression that needs no further parentheses."""

    code: str
    kind: Kind = Known.NOTHING


def twice(code: str) -> tuple[str, str]:
    """Code that evaluates `code`, and code that then repeats its value."""
    return (code, code) if code.isidentifier() else (f"t := {code}", "t")


def is_short_constant(node: nodes.Node) -> bool:
    """Whether comparing with it takes no time, and searching for it no more than reading does."""
    if type(node) is not nodes.Const:
        return False
    if isinstance(node.value, str):
        return len(node.value) <= _LONGEST_INLINE_LITERAL
    return not isinstance(node.value, int) or node.value < 2**30


def formatted(codes: Iterable[str]) -> str:
    """Code for texts or numbers as one string. An f-string is the quickest way, and generated code has no quotes."""
    return "f'" + "".join(f"{{({code})}}" for code in codes) + "'"


def as_text(value: Expression) -> str:
    """Code for a value that is to be `formatted`. What is no text or number pays to become one."""
    first, again = twice(value.code)
    is_sure = value.kind in (Known.TEXT, Known.NUMBER)
    return value.code if is_sure else f"({again} if type({first}) is str else s.text({again}))"


def stored(value: Expression) -> str:
    """Code for a value that goes into a namespace, where it can outlive the round of its loop."""
    first, again = twice(value.code)
    is_data = value.kind in (Known.TEXT, Known.NUMBER, Known.FRESH) or value.code == "None"
    return value.code if is_data else f"({again} if type({first}) in DATA else s.used({again}))"


def paid(code: str, free: int = SMALL) -> str:
    """`s.made(code)`, with no call for a small value."""
    return f"(t if len(t := {code}) <= {free} else s.made(t))"
