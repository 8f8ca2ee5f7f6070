"""Strings that remember whose text they are.

A plain `str` is input. `TemplateText` is the template's text, `Tagged` is input from a known message, and `Mixed`
is a run of such leaves. Any operation that this module does not know returns a plain `str`, so a gap here can cost the
template a control token but can never give one to the input.
"""

import re
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from itertools import accumulate, pairwise
from typing import Any, SupportsIndex

from markupsafe import Markup, escape

from chatcodec.base.records import PromptPart


class SpanText(str):
    """A string with spans. Operators keep them; for methods, see `call_method`."""

    __slots__ = ()

    def __str__(self) -> str:
        return self

    def __add__(self, other: str) -> str:
        return add((self, other)) if isinstance(other, str) else NotImplemented

    def __radd__(self, other: str) -> str:
        return add((other, self)) if isinstance(other, str) else NotImplemented

    def __mul__(self, count: SupportsIndex) -> str:
        return like(self, str.__mul__(self, count)) if type(self) is not Mixed else join([self] * count)

    __rmul__ = __mul__

    def __getitem__(self, key: SupportsIndex | slice) -> str:
        text = str.__getitem__(self, key)
        if type(self) is not Mixed:
            return like(self, text)
        chosen = range(len(self))[key]
        if isinstance(chosen, int):
            return cut(self, [(chosen, chosen + 1)])[0]
        return cut(self, [(chosen.start, chosen.stop)])[0] if text and chosen.step == 1 else join(list(self)[key])

    def __iter__(self) -> Iterator[str]:
        return (like(leaf, character) for leaf in leaves(self) for character in str.__iter__(leaf))


class TemplateText(SpanText):
    """The template's text."""

    __slots__ = ()


class Tagged(SpanText):
    """Input from the message at index `message`."""

    __slots__ = ("message",)
    message: int


class Mixed(SpanText):
    """Leaves of different kinds, joined."""

    __slots__ = ("leaves", "parts")
    leaves: tuple[str, ...]
    parts: list[PromptPart] | None
    """The leaves as parts, if `compacted` made it. The first and the last are input."""


class SafeMixed(Markup):
    """What `|safe` makes of a `SpanText`: as in Jinja, adding a string to it escapes that string."""

    __slots__ = ("leaves",)
    leaves: tuple[str, ...]

    def __init__(self, text: str) -> None:
        self.leaves = leaves(text) if isinstance(text, SpanText) else (str.__str__(self),)

    def __str__(self) -> str:
        return join(self.leaves)

    def __repr__(self) -> str:
        return f"Markup({str.__repr__(self)})"

    def __getitem__(self, key: SupportsIndex | slice) -> Any:
        return safe(str(self)[key])

    def __add__(self, other: Any) -> Any:
        return add((self, other)) if isinstance(other, str) else NotImplemented

    def __radd__(self, other: Any) -> Any:
        return add((other, self)) if isinstance(other, str) else NotImplemented


UNESCAPED = frozenset({str, TemplateText, Tagged, Mixed})
"""The types that `+` merely joins."""


def tag(text: str, message: int) -> Tagged:
    tagged = Tagged(text)
    tagged.message = message
    return tagged


def like(leaf: str, text: str) -> str:
    """`text`, belonging to whomever `leaf` belongs to."""
    if type(leaf) is TemplateText:
        return TemplateText(text)
    return tag(text, leaf.message) if type(leaf) is Tagged else text


def leaves(text: str) -> tuple[str, ...]:
    return text.leaves if isinstance(text, (Mixed, SafeMixed)) else (text,)


def flatten(pieces: Iterable[str], but_compacted: bool = False) -> list[str]:
    """The non-empty leaves of `pieces`."""
    flat: list[str] = []
    for piece in pieces:
        if (type(piece) is Mixed and not (but_compacted and piece.parts)) or type(piece) is SafeMixed:
            flat += piece.leaves
        elif piece:
            flat.append(piece)
    return flat


def join(pieces: Sequence[str]) -> str:
    text = "".join(pieces)
    flat: list[str] = []
    owns = 0
    for piece in pieces:
        kind = type(piece)
        if kind is Mixed or kind is SafeMixed:
            flat += piece.leaves  # type: ignore[attr-defined]
        elif piece:
            flat.append(piece)
            if kind is TemplateText:
                owns += 1
    if owns == len(flat):
        return TemplateText(text) if owns or TemplateText in map(type, pieces) else text
    if not owns and _PLAIN.issuperset(map(type, flat)):
        return text
    mixed = Mixed(text)
    mixed.leaves, mixed.parts = tuple(flat), None
    return mixed


_PLAIN = frozenset({str, Markup})
_needs_entity = re.compile("[&<>'\"]").search


def safe(text: str) -> Markup:
    if type(text) is str:
        return str.__new__(Markup, text)
    return text if isinstance(text, Markup) else SafeMixed(text)


def escaped(text: str) -> Markup:
    return safe(_with_entities(text))


def _with_entities(text: str) -> str:
    if isinstance(text, Markup) or not _needs_entity(text):
        return text
    if type(text) is str:
        return escape(text)
    return join([like(leaf, str(escape(str.__str__(leaf)))) for leaf in leaves(text)])


def add(operands: Sequence[str]) -> str:
    """The strings joined as `+` joins them: beside markup, the others are escaped."""
    if UNESCAPED.issuperset(map(type, operands)):
        return join(operands)
    pieces = list(map(_with_entities, operands))
    return safe("".join(pieces) if _PLAIN.issuperset(map(type, pieces)) else join(pieces))


def cut(text: str, bounds: Iterable[tuple[int, int]]) -> list[str]:
    """Slices of `text`, in one pass. The bounds ascend and do not overlap."""
    if type(text) is not Mixed and type(text) is not SafeMixed:
        return [like(text, str.__getitem__(text, slice(start, stop))) for start, stop in bounds]
    pieces = text.leaves
    slices, at, offset = [], 0, 0
    for start, stop in bounds:
        taken = []
        while start < stop:
            leaf = pieces[at]
            end = offset + len(leaf)
            if start < end:
                taken.append(like(leaf, str.__getitem__(leaf, slice(start - offset, stop - offset))))
                start = min(stop, end)
            if start >= end:
                at, offset = at + 1, end
        slices.append(taken[0] if len(taken) == 1 else join(taken))
    return slices


def locate(text: str, found: Sequence[str], gap: int = 0) -> list[str]:
    """`found` with its spans, given that each is the next match in `text` at least `gap` past the one before."""
    bounds, at = [], 0
    for piece in found:
        start = str.find(text, piece, at)
        bounds.append((start, start + len(piece)))
        at = start + len(piece) + gap
    return cut(text, bounds)


def recased(text: str, change: Callable[[str], str]) -> str:
    """`change(text)` with its spans, for a change that works letter by letter."""
    result, pieces = change(str.__str__(text)), leaves(text)
    if len(pieces) == 1:
        return like(pieces[0], result)
    ends = list(accumulate((len(change(str.__str__(leaf))) for leaf in pieces), initial=0))
    if ends[-1] != len(result):
        return result
    return join([like(leaf, result[start:stop]) for leaf, (start, stop) in zip(pieces, pairwise(ends), strict=True)])


def call_method(text: SpanText | SafeMixed, name: str, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """A `str` method that adds no text of its arguments, with the spans kept."""
    if type(text) is SafeMixed:
        result = call_method(join(text.leaves), name, args, kwargs)  # type: ignore[arg-type]
        if isinstance(result, (list, tuple)):
            return type(result)(map(safe, result))
        return safe(result) if isinstance(result, str) else result
    method = getattr(str, name)
    if name in ("upper", "lower", "title", "capitalize", "casefold", "swapcase"):
        return recased(text, lambda plain: method(plain, *args, **kwargs))
    result = method(text, *args, **kwargs)
    if name in ("split", "rsplit"):
        return locate(text, result, len((args[0] if args else kwargs.get("sep")) or ""))
    if name in ("splitlines", "partition", "rpartition"):
        return type(result)(locate(text, result))
    if result == text:
        return text
    if name in ("lstrip", "removeprefix"):
        return cut(text, [(len(text) - len(result), len(text))])[0]
    if name in ("strip", "rstrip", "removesuffix"):
        return locate(text, [result])[0]
    return result


def prompt_parts(pieces: Sequence[str], trusted: Container[int] = ()) -> list[PromptPart]:
    """The rendered pieces as alternating runs of template text and input. `trusted` messages are not input."""
    parts: list[PromptPart] = []
    own: list[str] = []
    given, ready = "", None
    for leaf in pieces:
        if type(leaf) is TemplateText:
            own.append(leaf)
            continue
        if type(leaf) is not str:
            if type(leaf) is Tagged and leaf.message in trusted:
                own.append(leaf)
                continue
            if type(leaf) is Mixed and leaf.parts:
                leaf = (ready := leaf.parts)[0].text
            elif type(leaf) is Mixed or type(leaf) is SafeMixed:
                return prompt_parts(flatten(pieces, but_compacted=True), trusted)
            leaf = str.__str__(leaf)
        if not leaf:
            continue
        if text := "".join(own):
            if given:
                parts.append(PromptPart(given, True))
            parts.append(PromptPart(text, False))
            given = leaf
        else:
            given += leaf
        own.clear()
        if ready:
            parts += (PromptPart(given, True), *ready[1:-1])
            given, ready = ready[-1].text, None
    if given:
        parts.append(PromptPart(given, True))
    if text := "".join(own):
        parts.append(PromptPart(text, False))
    return parts


def compacted(pieces: Sequence[str]) -> list[str]:
    """The same text in at most three pieces, which `prompt_parts` takes in a step each. Tags are lost."""
    parts = prompt_parts(pieces)
    runs = [part.text if part.is_input else TemplateText(part.text) for part in parts]
    inputs = [at for at, part in enumerate(parts) if part.is_input]
    if len(inputs) < 2:
        return runs
    start, end = inputs[0], inputs[-1] + 1
    middle = Mixed("".join(runs[start:end]))
    middle.leaves, middle.parts = tuple(runs[start:end]), parts[start:end]
    return [*runs[:start], middle, *runs[end:]]
