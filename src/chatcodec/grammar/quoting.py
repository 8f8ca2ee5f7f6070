"""Strings as they are written: escaped between quotes, or raw up to a closer."""

import json
from collections.abc import Callable
from contextlib import suppress

from msgspec.structs import replace

from chatcodec.schema import ranges
from chatcodec.schema.ranges import Ranges

from .automata import determinized, intersect
from .metering import TooLarge, once, remembered, spend
from .tree import (
    ANY,
    ANYTHING,
    NEVER,
    Chars,
    Choice,
    Exact,
    Graph,
    Intersection,
    Node,
    Repeat,
    Rule,
    Seq,
    chars,
    choice,
    containing,
    descendants,
    either,
    lexeme,
    literal,
    none_of,
    one_of,
    repeat,
    rule,
    seq,
    span,
)

_MOST_COUNTED = 64
"""Counting characters while watching for a closer takes a state for each pair of count and partial closer."""

_LITERAL_STARTS = "[{<-0123456789tfnTFN \t\r\n"

_HEX = one_of("0123456789abcdefABCDEF")
_D = one_of("dD")
_CODE = either(
    seq(one_of("0123456789abcefABCEF"), repeat(_HEX, 3, 3)),
    seq(_D, span("0", "7"), repeat(_HEX, 2, 2)),
    seq(_D, one_of("89abAB"), repeat(_HEX, 2, 2), Exact("\\u"), _D, one_of("cdefCDEF"), repeat(_HEX, 2, 2)),
)
"""What follows `\\u`: one whole character, never half of a surrogate pair."""


class Escapes:
    """A table of characters that are written as something else. Each text has one spelling, so sets map to sets."""

    def __init__(self, table: dict[str, str]) -> None:
        self._table = table
        self._translation = str.maketrans(table)

    def text(self, text: str) -> Node:
        return writable(text.translate(self._translation))

    def spell(self, node: Node) -> Node:
        return node if node is ANYTHING and not self._table else mapped(node, self.text, self._members)

    @remembered
    def _members(self, members: Ranges) -> Node:
        spend(10 + len(members) // 2)
        endings: dict[str, str] = {}
        for character, spelling in self._table.items():
            if ranges.holds(members, character):
                endings[spelling[:-1]] = endings.get(spelling[:-1], "") + spelling[-1]
        if not endings:
            return Chars(members)
        spellings = [seq(Exact(start), one_of(last)) for start, last in endings.items()]
        return rule("char", either(chars(ranges.without(members, ranges.of(self._table))), *spellings))


class Quotes:
    """Strings with backslash escapes, in one kind of quote."""

    def __init__(self, quote: str, name: str, is_json: bool) -> None:
        self._quote = Exact(quote)
        controls = {chr(code): json.dumps(chr(code))[1:-1] for code in range(0x20)}
        self._escapes = Escapes(controls | {"\\": "\\\\", quote: "\\" + quote})
        plain = chars(ranges.inverted((*ranges.of(quote + "\\"), (0, 0x1F))))
        letters = one_of(quote + "\\bfnrt" + ("/" if is_json else "'\""))
        self._character = rule(f"{name}char", either(plain, seq(Exact("\\"), either(letters, seq(Exact("u"), _CODE)))))
        self._any = rule(name, self._quoted(repeat(self._character)))

    def string(self, texts: Node, closers: tuple[str, ...] = ()) -> Node:
        """With `closers`, the string lies inside a raw value, which would end at any of them."""
        return self._string(texts, closers)

    @once
    def _string(self, texts: Node, closers: tuple[str, ...]) -> Node:
        if texts is ANYTHING and not closers:
            return self._any
        is_free = isinstance(texts, Repeat) and texts.item == ANY
        body = replace(texts, item=self._character) if is_free else self._escapes.spell(texts)
        quoted = self._quoted(raw(body, closers) if closers else body)
        return quoted if type(texts) is Exact else rule("string", quoted)

    def _quoted(self, body: Node) -> Node:
        quote = self._quote.text
        return lexeme(Exact(quote + body.text + quote) if type(body) is Exact else seq(self._quote, body, self._quote))


JSON_QUOTES = Quotes('"', "string", is_json=True)
PYTHON_QUOTES = {quote: Quotes(quote, name, is_json=False) for quote, name in (("'", "single"), ('"', "double"))}
VERBATIM = Escapes({})
ENTITIES = Escapes({"&": "&amp;", "<": "&lt;", ">": "&gt;", '"': "&quot;"})


def writable(text: str) -> Node:
    """No engine samples NUL, and half a surrogate pair is no text."""
    is_writable = text.isprintable() or not any(c == "\0" or "\ud800" <= c <= "\udfff" for c in text)
    return literal(text) if is_writable else NEVER


def mapped(node: Node, on_text: Callable[[str], Node], on_chars: Callable[[Ranges], Node]) -> Node:
    """A set of texts with each of its characters replaced."""

    def walk(part: Node) -> Node:
        spend(1)
        match part:
            case Exact(text):
                return on_text(text)
            case Chars(members):
                return on_chars(members)
            case Seq(items):
                return seq(*map(walk, items))
            case Choice(items):
                return choice(map(walk, items))
            case Repeat(item, least, most):
                return repeat(walk(item), least, most)
            case Rule(name, body):
                return rule(name, walk(body))
            case Intersection(keep, drop, Graph(plan, labels)):
                kept, dropped = tuple(map(walk, keep)), tuple(d for d in map(walk, drop) if d is not NEVER)
                spelled = tuple(map(walk, labels))
                if any(inner is NEVER for inner in spelled + kept):
                    return determinized(kept, dropped)
                return Intersection(kept, dropped, Graph(plan, spelled))
        raise AssertionError(f"a {type(part).__name__} is no part of a string")

    return walk(node)


def raw(texts: Node, closers: tuple[str, ...], lookalikes: Node = NEVER) -> Node:
    """The texts that a reader takes back whole: they hold no closer, and are not among the `lookalikes`."""
    return _raw(texts, closers, lookalikes)


@once
def _raw(texts: Node, closers: tuple[str, ...], lookalikes: Node) -> Node:
    if isinstance(texts, Choice):
        return choice([raw(option, closers, lookalikes) for option in texts.items])
    if isinstance(texts, Exact) and lookalikes is NEVER and all(_ends_at(texts.text, closer) for closer in closers):
        return texts
    initials = ranges.of(closer[0] for closer in closers)
    if lookalikes is NEVER and not _can_hold(texts, initials):
        return texts
    # Where a closer overlaps itself, as ``` does, a text that ends with the overlap would close early.
    overlaps = [Exact(c[:size]) for c in closers for size in range(1, len(c)) if c.startswith(c[size:])]
    drop = [containing(choice(map(Exact, closers))), seq(ANYTHING, choice(overlaps)), lookalikes]
    if not (isinstance(texts, Repeat) and max(texts.least, texts.most or 0) > _MOST_COUNTED):
        with suppress(TooLarge):
            return intersect([texts], drop)
    if isinstance(texts, Repeat) and texts.item == ANY:
        if lookalikes is NEVER:
            return _counted(texts.least, texts.most, closers)
        first = ranges.inverted((*initials, *ranges.of(_LITERAL_STARTS)))
        rest = _counted(max(texts.least - 1, 0), texts.most and texts.most - 1, closers)
        return repeat(seq(chars(first), rest), min(texts.least, 1), 1)
    banned = (*initials, *ranges.of("" if lookalikes is NEVER else _LITERAL_STARTS))
    return mapped(
        texts,
        lambda text: NEVER if _can_hold(Exact(text), banned) else Exact(text),
        lambda members: chars(ranges.without(members, banned)),
    )


def _ends_at(text: str, closer: str) -> bool:
    return (text + closer).index(closer) == len(text)


def _can_hold(texts: Node, members: Ranges) -> bool:
    texts = texts.graph if isinstance(texts, Intersection) else texts
    parts = (part for part in descendants(texts) if isinstance(part, Exact | Chars))
    used = ranges.merged(
        r for part in parts for r in (ranges.of(part.text) if isinstance(part, Exact) else part.ranges)
    )
    spend(5 + len(used) // 2)
    return ranges.without(used, members) != used


def _counted(least: int, most: int | None, closers: tuple[str, ...]) -> Node:
    """Long texts with no closer, without counting exactly: one that starts a closer here and there must be shorter."""
    initials = "".join(closer[0] for closer in closers)
    safe = none_of(initials)
    starts = dict.fromkeys(closer[:size] for closer in closers for size in range(1, len(closer)))
    strays = []
    for start in starts:
        onward = [closer[len(start)] for closer in closers if closer.startswith(start) and closer != start]
        if not any(closer in start for closer in closers) and set(start[1:]).isdisjoint(initials):
            strays.append(seq(Exact(start), none_of(initials + "".join(onward))))
    piece = rule("piece", either(safe, *strays))
    if most is None:
        return repeat(piece, least)
    return either(repeat(safe, least, most), repeat(piece, least, most // max(map(len, closers))))
