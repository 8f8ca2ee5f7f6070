"""JSON values as JSON Schema compares them, and how deep they may go."""

import re
from itertools import accumulate
from typing import Any

from chatcodec.base.errors import LimitError
from chatcodec.base.limits import Limits

from .keywords import kind_of
from .work import Budget

_PIECE = re.compile(r'"(?:[^"\\]++|\\.)*+"?|[][{}]', re.DOTALL)
_NESTS = {"[": 1, "{": 1, "]": -1, "}": -1}


def too_deep(what: str, limits: Limits) -> LimitError:
    return LimitError(f"{what} nests more than {limits.nesting} deep; raise Limits.nesting")


def check_depth(text: str, limits: Limits, what: str) -> None:
    """Raises LimitError for JSON text, whole or begun, that nests too deep for a decoder to be given it."""
    if text.count("[") + text.count("{") > limits.nesting:
        depths = accumulate(_NESTS.get(piece[0], 0) for piece in _PIECE.finditer(text))
        if any(depth > limits.nesting for depth in depths):
            raise too_deep(what, limits)


def canonical(value: Any, budget: Budget, depth: int = 0) -> str:
    """A text that two values share if they are equal: `1` and `1.0` are, `1` and `true` are not.

    It is a text because those are hashed at random, so no choice of values makes a set of them slow.
    """
    kind = kind_of(value)
    if kind in ("array", "object") and depth >= budget.limits.nesting:
        raise too_deep("a value", budget.limits)
    if kind == "array":
        text = f"[{','.join([canonical(item, budget, depth + 1) for item in value])}]"
    elif kind == "object":
        text = (
            f"{{{','.join(sorted([f'{key!r}:{canonical(each, budget, depth + 1)}' for key, each in value.items()]))}}}"
        )
    else:
        text = hex(int(value)) if kind == "integer" else repr(value)
    budget.spend(1 + len(text) // 200, "validation")
    return text
