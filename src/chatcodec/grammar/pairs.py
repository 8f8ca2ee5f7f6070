"""Arguments that are written one by one, as tags or as `key=value`, and the values inside them."""

from functools import lru_cache, partial

from msgspec.structs import replace

from chatcodec.formats.records import Pairs, atoms, is_plain, split
from chatcodec.schema import JSON_TYPES

from .metering import once
from .notation import BARE_KEYS, JSON_WORDS, PYTHON_WORDS, Brackets, Layout, Value, Words, spelled
from .quoting import ENTITIES, JSON_QUOTES, PYTHON_QUOTES, VERBATIM, raw, writable
from .schema.numbers import INTEGER, NUMBER
from .tree import (
    ANYTHING,
    EMPTY,
    NEVER,
    Exact,
    Intersection,
    Marker,
    Node,
    choice,
    descendants,
    either,
    lexeme,
    marker,
    none_of,
    one_of,
    repeat,
    rule,
    scan,
    seq,
)

_CDATA = ("<![CDATA[", "]]>")
_BLANK = repeat(one_of(" \t\r\n"))
_NUMERAL = seq(one_of("-0123456789"), repeat(one_of("0123456789.eE+-")))
_SPACES = "".join(filter(str.isspace, map(chr, range(0x3001))))
_PHRASE = lexeme(seq(none_of(",=)]([{\"'" + _SPACES), repeat(none_of(",=)]\r\n"))))
_BARE = seq(_PHRASE, repeat(seq(either(Exact(", "), Exact(")"), Exact(") ")), _PHRASE)))
"""A string in a Python call whose template leaves out the quotes. It can start no other argument, and end no call."""
_FIELDS = {"string": "strings", "integer": "integers", "number": "numbers", "array": "array", "object": "object"}


class _Pattern:
    """A pair pattern in pieces: `head`, the key, `middle`, the value, `tail`, and perhaps the key and `end`."""

    def __init__(self, pattern: str, types: list[str], followers: list[str]) -> None:
        """`followers` are the literals that may come after a pair, other than a pair."""
        head, _, middle, _, self.tail, *again = split(pattern)
        self.types = types
        self.head, self.middle = marker(head), marker(middle)
        self.end = marker(again[1]) if again else None
        self.opener = "".join(atoms(head)[:1])
        # A reader takes the start of another pair for the end of a value that lacks its closer. After padding, its
        # first word is enough for that.
        another = self.opener if self.tail[:1].isspace() else "" if is_plain(head) else head.strip()
        self.closers = (*(atoms(self.tail)[:1] or self.tail[:1]), *([another] if another else ()))
        if not self.tail:
            starts = (atom for text in (head, *followers) for atom in atoms(text)[:1] or text[:1])
            self.closers = tuple(dict.fromkeys(starts))


class PairLayout(Layout):
    """The top level of a call's arguments. `inner` is the layout of the lists and objects in them."""

    any_order = True

    def __init__(self, pairs: Pairs, calls: tuple[str, ...]) -> None:
        """`calls` are the patterns that hold the pairs."""
        self._pairs = pairs
        self.separator = marker(pairs.separator)
        by_pattern: dict[str, list[str]] = {}
        for json_type in JSON_TYPES:
            by_pattern.setdefault(pairs.pattern(json_type), []).append(json_type)
        followers = [pairs.separator, *(split(call.partition("{args}")[2])[0] for call in calls)]
        self._patterns = [_Pattern(pattern, types, followers) for pattern, types in by_pattern.items()]
        # No grammar can make a closing tag repeat a key that the model chose.
        # And where values have no quotes or closer, only a listed key tells the next argument from more of the value.
        is_listed_only = pairs.quoting == "none" or any(
            pattern.end is not None or not (pairs.quote or pattern.tail.strip()) for pattern in self._patterns
        )
        self.free_keys = NEVER if is_listed_only else BARE_KEYS
        self._escapes = ENTITIES if pairs.escape == "xml" else VERBATIM
        self.inner = self if pairs.notation == "tags" else self._brackets()

    @once
    def member(self, key: str, value: Value) -> Node:
        return self.extra(ENTITIES.text(key) if self._pairs.escaped_keys else writable(key), value)

    def extra(self, keys: Node, value: Value) -> Node:
        ways = []
        for pattern in self._patterns:
            closed = self._through_tail(pattern, value)
            rest = closed if pattern.end is None else seq(closed, keys, pattern.end)
            ways.append(seq(pattern.head, scan(keys, [(pattern.middle, rest)])))
        return choice(ways)

    def item(self, value: Value) -> Node:
        return self.member(self._pairs.item, value)

    def object(self, members: Node) -> Node:
        return members

    def array(self, items: Node) -> Node:
        return items

    def _brackets(self) -> Layout:
        pairs = self._pairs
        closers = () if pairs.quote else tuple(dict.fromkeys(c for p in self._patterns for c in p.closers))
        if pairs.notation == "bare":
            return Brackets(any_order=True, string=self._quoted, words=pairs.words, bare_keys=True)
        if pairs.notation == "json":
            return Brackets(any_order=True, string=partial(JSON_QUOTES.string, closers=closers), words=JSON_WORDS)
        if pairs.quoting == "all":
            closers = (pairs.quote, "\\")
        quotes = [quotes for quote, quotes in PYTHON_QUOTES.items() if quote not in closers]
        return Brackets(
            any_order=True, string=lambda t: choice(q.string(t, closers) for q in quotes), words=PYTHON_WORDS
        )

    @once
    def _through_tail(self, pattern: _Pattern, value: Value) -> Node:
        pairs, tail = self._pairs, marker(pattern.tail)
        value = value if len(self._patterns) == 1 else _only(value, pattern.types)
        scalars = either(value.numbers, spelled(value.words, pairs.words))
        if not pairs.quote and pattern.closers:
            return rule("value", self._unquoted(pattern, value, scalars))
        others = rule("value", either(scalars, value.array, value.object))
        is_quoted_too = pairs.quoting == "all" and value.strings is NEVER
        # A string inside a quoted list or object takes the other quote, which JSON does not have.
        inside = others if pairs.notation == "python" else scalars
        quoted = seq(marker(pairs.quote), inside, marker(pairs.quote)) if is_quoted_too else NEVER
        bare = (
            _BARE
            if pairs.quoting == "none" and pairs.separator == ", " and others is NEVER and value.strings is ANYTHING
            else NEVER
        )
        return seq(rule("value", either(self._quoted(value.strings), others, quoted, bare)), tail)

    def _quoted(self, texts: Node) -> Node:
        quote = self._pairs.quote
        if texts is NEVER:
            return NEVER
        if not quote:
            return JSON_QUOTES.string(texts)
        ways = {mark: quotes.string(texts) for mark, quotes in PYTHON_QUOTES.items()} if quote in PYTHON_QUOTES else {}
        if self._pairs.escape != "backslash" or not ways:
            ways[quote] = seq(Marker(quote), scan(raw(self._escapes.spell(texts), (quote,)), [(Marker(quote), EMPTY)]))
        return choice(ways.values())

    def _unquoted(self, pattern: _Pattern, value: Value, scalars: Node) -> Node:
        """The lexer never leaves a string for a number that starts alike, so numbers are lexed too if they can be."""
        tail, apart = marker(pattern.tail), either(value.array, value.object)
        is_union = value.strings is not NEVER and (value.is_numeric or scalars is not NEVER or apart is not NEVER)
        lookalikes = self._lookalikes(pattern, value) if is_union else NEVER
        if value.numbers is not NEVER and any(isinstance(part, Intersection) for part in descendants(value.numbers)):
            scalars, apart = spelled(value.words, self._pairs.words), either(value.numbers, apart)
            lookalikes = either(lookalikes, seq(_NUMERAL, ANYTHING))
        texts = NEVER if value.strings is NEVER else self._raw(value.strings, pattern.closers, lookalikes)
        lexed = either(texts, scalars)
        if tail is EMPTY:  # The lexer would run on into the next marker, so the value is matched by characters.
            return either(lexed, apart)
        return either(NEVER if lexed is NEVER else scan(lexed, [(tail, EMPTY)]), seq(apart, tail))

    def _raw(self, strings: Node, closers: tuple[str, ...], lookalikes: Node) -> Node:
        texts, escape = self._escapes.spell(strings), self._pairs.escape
        if escape != "cdata":
            return raw(texts, (*closers, "\\") if escape == "backslash" else closers, lookalikes)
        wrapped = seq(Exact(_CDATA[0]), raw(texts, (*closers, _CDATA[1]), lookalikes), Exact(_CDATA[1]))
        return either(raw(texts, closers, either(lookalikes, seq(Exact(_CDATA[0]), ANYTHING))), wrapped)

    def _lookalikes(self, pattern: _Pattern, value: Value) -> Node:
        """The strings that a reader would take for another of the value's types, and perhaps for an invalid one."""
        words = {True, False} - set(value.words) if {True, False} & set(value.words) else set()
        spellings: tuple[Words, ...] = (JSON_WORDS, PYTHON_WORDS)
        scalars = [spelled(tuple(words), each) for each in spellings]
        if (value.is_numeric or value.numbers is not NEVER) and value.numbers not in (INTEGER, NUMBER):
            scalars.append(_NUMERAL)
        starts = [Exact(start) for start, node in (("[", value.array), ("{", value.object)) if node is not NEVER]
        if starts and self.inner is self:
            starts.append(Exact(pattern.opener))
        return seq(_BLANK, either(seq(choice(scalars), _BLANK), seq(choice(starts), ANYTHING)))


def _only(value: Value, types: list[str]) -> Value:
    """The part of a value that is written with one of several patterns."""
    kept = replace(value, **{field: NEVER for json_type, field in _FIELDS.items() if json_type not in types})
    words = tuple(word for word in value.words if ("null" if word is None else "boolean") in types)
    numbers = kept.numbers if "number" in types else kept.integers
    return replace(kept, words=words, numbers=numbers, is_numeric=value.is_numeric and "number" in types)


layout_of = lru_cache(maxsize=64)(PairLayout)
