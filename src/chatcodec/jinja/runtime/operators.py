"""Jinja's operators, for the cases that compiled code does not handle inline. Each takes the run first, and pays it."""

import operator
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

from markupsafe import Markup

from chatcodec.base.errors import LimitError
from chatcodec.jinja import spans
from chatcodec.jinja.runtime import costs, strings
from chatcodec.jinja.runtime.run import DATA, SCALARS, SMALL, Run, is_lazy

INTEGER_BITS = 2**16
_TEXT_AND_MARKUP = {str, Markup}


def check_integer(bits: int) -> None:
    if bits > INTEGER_BITS:
        raise LimitError(f"the template computes an integer of more than {INTEGER_BITS:,} bits")


def add(run: Run, *operands: Any) -> Any:
    """A chain of `+`."""
    if spans.UNESCAPED.issuperset(map(type, operands)):
        return strings.chained(run, operands)
    if isinstance(operands[0], str) and set(map(type, operands)) == _TEXT_AND_MARKUP:
        if (size := sum(map(len, operands))) > SMALL:
            run.check_size(size)
        return run.made(spans.add(operands))
    if len(operands) > 2:
        return reduce(partial(add, run), operands)
    left, right = operands
    if isinstance(left, str):
        run.spend(run.weight(left) + run.weight(right))
    total = left + right
    if isinstance(total, (list, tuple)):
        run.weigh(min(left, right, key=len))  # The longer one is paid for, and often is a list that keeps growing.
    return run.made(total) if isinstance(total, (str, list, tuple)) else total


def _multiply(run: Run, left: Any, right: Any) -> Any:
    if isinstance(left, int) and isinstance(right, int):
        check_integer(left.bit_length() + right.bit_length())
    for repeated, times in ((left, right), (right, left)):
        if isinstance(repeated, str) and isinstance(times, int) and times > 0:
            run.allow(len(repeated) * times)
            run.spend(len(repeated.leaves) * times if type(repeated) is spans.Mixed else 0)
        elif isinstance(repeated, (list, tuple)) and isinstance(times, int) and times > 0 and repeated:
            run.weigh(repeated, times)
    return left * right


def _power(run: Run, base: Any, exponent: Any) -> Any:
    if isinstance(base, int) and isinstance(exponent, int):
        check_integer(bits := base.bit_length() * exponent if abs(base) > 1 else 0)
        run.spend(max(bits, 0) // 16 + exponent.bit_length())
    return base**exponent


def _modulo(run: Run, left: Any, right: Any) -> Any:
    if type(left) is type(right) is int and left.bit_length() < 64:
        return left % right
    return strings.percent(run, left, right) if isinstance(left, str) else _remainder(run, left, right)


def contains(run: Run, value: Any, seq: Any) -> bool:
    """`value in seq`. The names are those of Jinja's test."""
    if type(seq) not in DATA and is_lazy(seq):
        return any(each is value or COMPARISONS["=="](run, each, value) for each in run.paced(seq, 2))
    if steps := costs.search(run, seq, value):
        run.spend(steps)
    return value in seq


def _comparison(compare: Callable[[Any, Any], Any]) -> costs.Operation:
    def pay_and_compare(run: Run, left: Any, right: Any) -> Any:
        if type(left) is not int and type(left) not in SCALARS and (not isinstance(left, str) or len(left) > SMALL):
            run.spend(costs.comparison(run, left, right))
        return compare(left, right)

    return pay_and_compare


COMPARISONS = {
    symbol: _comparison(getattr(operator, name))
    for symbol, name in {"==": "eq", "!=": "ne", ">": "gt", ">=": "ge", "<": "lt", "<=": "le"}.items()
} | {"in": contains, "not in": lambda run, value, seq: not contains(run, value, seq)}

_remainder = costs.charged(costs.OPERATORS["//"], lambda _, left, right: left % right)
_ARITHMETIC: dict[str, costs.Operation] = {
    "+": add,
    "~": strings.concat,
    "%": _modulo,
    "**": _power,
    "*": _multiply,
    "/": lambda _, left, right: left / right,
    "//": lambda _, left, right: left // right,
    "-": lambda _, left, right: left - right,
}
OPERATORS = {symbol: costs.charged(cost, _ARITHMETIC[symbol]) for symbol, cost in costs.OPERATORS.items()}
