"""The decimal spellings of the numbers between two bounds, and of the multiples of a step.

A range is split where its digits roll over: 7 to 120 is `[7-9] | [1-9] [0-9] | "1" [0-1] [0-9] | "120"`. Multiples are
an automaton whose state is the remainder of the digits so far.
"""

import math
from contextlib import suppress
from fractions import Fraction
from functools import reduce

from chatcodec.schema import NUMBERS, Clause, Walk, exact

from ..automata import intersect
from ..metering import TooLarge, remembered, spend
from ..plans import Edges, explore, graph
from ..tree import EMPTY, NEVER, Exact, Node, choice, either, literal, one_of, optional, repeat, rule, seq, span

type Bound = tuple[Fraction, bool]
"""A limit, and whether it is itself left out."""

_LARGEST = 10**20 - 1
"""Where a side with no bound stops, so that a model cannot write digits for ever."""
_EXACT_DIGITS = 15
"""Decimals of up to so many digits keep their order as floats, so none rounds onto a bound."""
_MOST_MULTIPLES = 1000
_TENTH, _MOST_POWER = Fraction(1, 10), 20

_DIGIT = span("0", "9")
_MINUS, _POINT = Exact("-"), Exact(".")
INTEGER = rule("integer", seq(optional(_MINUS), either(Exact("0"), seq(span("1", "9"), repeat(_DIGIT, 0, 19)))))
_EXPONENT = seq(one_of("eE"), optional(one_of("+-")), repeat(_DIGIT, 1, 2))
NUMBER = rule("number", seq(INTEGER, optional(seq(_POINT, repeat(_DIGIT, 1, 20))), optional(_EXPONENT)))


def numbers(clause: Clause, walk: Walk) -> tuple[Node, Node]:
    """All the numbers that the clause admits, and the integers among them."""
    whole, fractional = "integer" in clause.kinds, "fraction" in clause.kinds
    walk.spend(2 * clause.size())
    low = max(_bounds(clause, "minimum", "exclusiveMinimum"), default=None)
    high = min(_bounds(clause, "maximum", "exclusiveMaximum"), key=lambda bound: (bound[0], not bound[1]), default=None)
    steps = [exact(step) for step in clause.each("multipleOf")]
    refused = {exact(n) for n in clause.refused() if type(n) in (int, float)}
    holes = sorted(number for number in refused if _is_within(number, low, high))
    if clause.constants is not None:
        walk.spend(len(clause.constants) * (3 + len(steps)))
        values = {exact(value): value for kind, value in clause.constants if kind in clause.kinds & NUMBERS}
        kept = [n for n in values if _is_within(n, low, high) and n not in refused and not any(n % s for s in steps)]
        integral = [Exact(str(n)) for n in kept if not n % 1]
        return choice([*integral, *(Exact(repr(values[n])) for n in kept if type(values[n]) is float)]), choice(
            integral
        )
    if not (low or high or steps or holes) and whole:
        return NUMBER if fractional else INTEGER, INTEGER
    edges = [(hole, True) for hole in holes]
    stretches = list(zip([low, *edges], [*edges, high], strict=True))
    # A range is spelled digit by digit. A far bound is cut short, unless the whole range is that far out.
    nearest = max(low[0] if low else 0, -high[0] if high else 0, 0)
    bits = int(nearest).bit_length() + sum(bound[0].denominator.bit_length() for bound in (low, high) if bound)
    walk.spend(20 * (len(stretches) + bits**2 // 1000))
    if steps:
        walk.spend(sum(step.numerator.bit_length() + step.denominator.bit_length() for step in steps) ** 2 // 100_000)
        step = reduce(_common_multiple, steps if fractional else [*steps, Fraction(1)])
        with suppress(TooLarge):
            if whole:
                node = choice(_multiples(step, *stretch) for stretch in stretches)
                return node, node if step.denominator == 1 else NEVER
        walk.cannot_enforce(clause.said["multipleOf"][0], "multipleOf")
    integers = choice(_between(*stretch, whole, False) for stretch in stretches)
    return choice(_between(*stretch, whole, True) for stretch in stretches) if fractional else integers, integers


def _bounds(clause: Clause, inclusive: str, exclusive: str) -> list[Bound]:
    return [(exact(limit), word == exclusive) for word in (inclusive, exclusive) for limit in clause.each(word)]


def _is_within(number: Fraction, low: Bound | None, high: Bound | None) -> bool:
    return (not low or (number, False) >= low) and (not high or (high[0], False) >= (number, high[1]))


def _common_multiple(one: Fraction, other: Fraction) -> Fraction:
    return Fraction(math.lcm(one.numerator, other.numerator), math.gcd(one.denominator, other.denominator))


@remembered
def _between(low: Bound | None, high: Bound | None, whole: bool, fractional: bool) -> Node:
    """`whole` admits integers, and `fractional` the numbers that are none."""
    spend(40 if fractional else 10)
    negative = _magnitudes(_negated(high), _negated(low), whole, fractional, zero=False)
    return rule("range", either(_magnitudes(low, high, whole, fractional, zero=True), seq(_MINUS, negative)))


@remembered
def _multiples(step: Fraction, low: Bound | None, high: Bound | None) -> Node:
    """Raises `TooLarge` for a step with too many remainders to track, unless the bounds leave few multiples."""
    places = _places(step)
    if low and high and (high[0] - low[0]) / step <= _MOST_MULTIPLES:
        values = (step * n for n in range(math.ceil(low[0] / step), math.floor(high[0] / step) + 1))
        spend(max(math.floor((high[0] - low[0]) / step), 0) * (4 + places**2 // 50))
        return rule(
            "multiple", choice(literal(_spelled(value)) for value in values if (value, True) not in (low, high))
        )
    modulus = int(step * 10**places)
    zeros = 0
    while modulus % 10 == 0:
        modulus, zeros = modulus // 10, zeros + 1
    if modulus > _MOST_MULTIPLES or places > _EXACT_DIGITS:
        raise TooLarge

    def advance(key: tuple[int, int | None]) -> tuple[bool, Edges[tuple[int, int | None]]]:
        remainder, decimals = key
        edges: list[tuple[tuple[int, ...], tuple[int, int | None]]] = []
        if decimals is None and places:
            edges.append(((10,), (remainder, 0)))
        if decimals is None or decimals < places:
            after = None if decimals is None else decimals + 1
            edges += [((digit,), ((remainder * 10 + digit) % modulus, after)) for digit in range(10)]
        return remainder * 10 ** (places - (decimals or 0)) % modulus == 0, edges

    start: tuple[int, int | None] = (0, None)
    digits = graph(explore(start, advance), tuple(map(Exact, "0123456789.")))
    divisible = either(Exact("0"), seq(optional(_MINUS), digits, literal("0" * zeros)))
    if low or high:
        return intersect([divisible, _between(low, high, True, bool(places))])
    plain = seq(optional(_MINUS), either(Exact("0"), seq(span("1", "9"), repeat(_DIGIT))))
    return intersect([divisible, seq(plain, optional(seq(_POINT, repeat(_DIGIT, 1))))])


def _negated(bound: Bound | None) -> Bound | None:
    return bound and (-bound[0], bound[1])


def _places(number: Fraction) -> int:
    return next(places for places in range(number.denominator.bit_length()) if 10**places % number.denominator == 0)


def _decimals(number: Fraction) -> str:
    places = _places(number)
    return str(int(abs(number) % 1 * 10**places)).zfill(places) if places else ""


def _spelled(number: Fraction) -> str:
    return f"{'-' * (number < 0)}{int(abs(number))}.{_decimals(number)}".rstrip(".")


def _magnitudes(low: Bound | None, high: Bound | None, whole: bool, fractional: bool, zero: bool) -> Node:
    """The part of the range that needs no sign."""
    low = max(low or (Fraction(0), False), (Fraction(0), not zero))
    if high is None or (low[0] < _LARGEST < high[0]):
        high = (Fraction(max(_LARGEST, 10 * math.ceil(low[0]))), False)
    least = math.floor(low[0]) + 1 if low[1] else math.ceil(low[0])
    most = math.ceil(high[0]) - 1 if high[1] else math.floor(high[0])
    parts = [_integers(least, most)] if whole else []
    if fractional and low[0] <= high[0]:
        first, last = math.floor(low[0]), math.floor(high[0])
        for units in dict.fromkeys((first, last)):
            floor = (_decimals(low[0]), low[1]) if units == first else ("", False)
            ceiling = (_decimals(high[0]), high[1]) if units == last else None
            floor = floor if whole or floor[0] else ("", True)
            room = _EXACT_DIGITS - (len(str(units)) if units else 0)
            parts.append(seq(Exact(f"{units}."), _fractions(floor, ceiling, room)))
        inner = seq(_integers(first + 1, min(last - 1, _LARGEST if whole else 10**9)), _POINT)
        parts.append(seq(inner, repeat(_DIGIT, 1, 20) if whole else _fractions(("", True), None, 5)))
        parts.append(_small(low, high))
    return choice(parts)


def _small(low: Bound, high: Bound) -> Node:
    """Spellings such as `2.5e-5`, for each power of ten whose numbers all lie within the bounds."""
    if low[0] > _TENTH:
        return NEVER
    powers = [n for n in range(1, _MOST_POWER) if (_TENTH**n, False) >= low and _TENTH ** (n - 1) <= high[0]]
    if not powers:
        return NEVER
    mantissa = seq(span("1", "9"), optional(seq(_POINT, repeat(_DIGIT, 1, _EXACT_DIGITS - 1))))
    return seq(mantissa, one_of("eE"), _MINUS, optional(Exact("0")), _integers(powers[0], powers[-1]))


def _integers(least: int, most: int) -> Node:
    """Each alternative is fixed digits, one digit from a span, and free digits."""
    parts = []
    while least <= most:
        spend(4)
        size = len(str(least))
        if least == 10 ** (size - 1) and (longest := len(str(most + 1)) - 1) >= size:
            parts.append(seq(span("1", "9"), repeat(_DIGIT, size - 1, longest - 1)))
            least = 10**longest
            continue
        free = 0
        while least and least % 10 ** (free + 1) == 0 and least + 10 ** (free + 1) - 1 <= most:
            free += 1
        fixed, digit = divmod(least // 10**free, 10)
        count = min(10 - digit, (most + 1 - least) // 10**free)
        digits = span(str(digit), str(digit + count - 1))
        parts.append(seq(literal(str(fixed or "")), digits, repeat(_DIGIT, free, free)))
        least += count * 10**free
    return choice(parts)


def _fractions(floor: tuple[str, bool], ceiling: tuple[str, bool] | None, room: int) -> Node:
    """The digits after the point, from one bound's digits to the other's. There are `room` at most, if they allow."""
    size = max(room, len(floor[0]), len(ceiling[0]) if ceiling else 0)
    if size < 1:
        return NEVER
    least = int(floor[0].ljust(size, "0")) + floor[1]
    most = int(ceiling[0].ljust(size, "0")) - ceiling[1] if ceiling else 10**size - 1
    parts: list[Node] = []
    while least <= most:
        spend(4)
        free = 0
        while free < size - 1 and least % 10 ** (free + 1) == 0 and least + 10 ** (free + 1) - 1 <= most:
            free += 1
        fixed = str(least // 10**free).zfill(size - free)
        prefix, digit = fixed[:-1], fixed[-1]
        count = min(10 - int(digit), (most + 1 - least) // 10**free)
        parts.append(seq(literal(prefix), span(digit, str(int(digit) + count - 1)), repeat(_DIGIT, 0, free)))
        if digit == "0" and prefix:
            # The same number, without some or all of its closing zeros.
            short = prefix.rstrip("0") or "0"
            parts.append(
                seq(Exact(short), repeat(Exact("0"), 0, len(prefix) - len(short)) if short != prefix else EMPTY)
            )
        least += count * 10**free
    return choice(parts)
