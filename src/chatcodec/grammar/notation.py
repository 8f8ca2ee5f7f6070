"""How values are written: as JSON, as Python literals, or with bare keys. `pairs` adds the tag syntaxes."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from operator import attrgetter

from msgspec import Struct

from .metering import once
from .quoting import JSON_QUOTES, writable
from .tree import (
    ANYTHING,
    NEVER,
    Choice,
    Exact,
    Node,
    choice,
    either,
    literal,
    one_of,
    optional,
    repeat,
    rule,
    scan,
    seq,
)

type Words = tuple[str, str, str]
JSON_WORDS: Words = ("true", "false", "null")
PYTHON_WORDS: Words = ("True", "False", "None")

# All whitespace is bounded: a small model that may write it for ever often does.
SPACE = rule("ws", optional(either(Exact(" "), seq(repeat(Exact("\n"), 1, 2), repeat(one_of(" \t"), 0, 40)))))
"""Between the parts of a value."""
GAP = rule("gap", repeat(one_of(" \t\n"), 0, 32))
"""Between markers."""

_LETTERS = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ_"
BARE_KEYS = seq(one_of(_LETTERS), repeat(one_of(_LETTERS + "0123456789-")))
"""The keys that every syntax without quotes can read back."""

_COLON = rule("colon", seq(Exact(":"), SPACE))
_COMMA = rule("comma", seq(Exact(","), SPACE))
_BRACES = (rule("lbrace", seq(Exact("{"), SPACE)), rule("rbrace", seq(SPACE, Exact("}"))))
_BRACKETS = (rule("lbracket", seq(Exact("["), SPACE)), rule("rbracket", seq(SPACE, Exact("]"))))


class Value(Struct, frozen=True, cache_hash=True, gc=False):
    """What a schema admits, type by type. Strings are not yet quoted; containers are written already."""

    strings: Node = NEVER
    numbers: Node = NEVER
    integers: Node = NEVER
    """The part of `numbers` that a syntax with a type of its own for integers may write as one."""
    words: tuple[bool | None, ...] = ()
    array: Node = NEVER
    object: Node = NEVER
    is_numeric: bool = False
    """Whether the types beside its strings include numbers, even if its other keywords leave none."""


NOTHING = Value()


class Layout(ABC):
    separator: Node
    free_keys: Node
    """The keys that a member which the schema does not list may have."""
    any_order: bool

    @abstractmethod
    def member(self, key: str, value: Value) -> Node: ...

    @abstractmethod
    def extra(self, keys: Node, value: Value) -> Node: ...

    @abstractmethod
    def item(self, value: Value) -> Node: ...

    @abstractmethod
    def object(self, members: Node) -> Node: ...

    @abstractmethod
    def array(self, items: Node) -> Node: ...


class Brackets(Layout):
    """Objects in braces and arrays in brackets."""

    separator = _COMMA

    def __init__(
        self,
        *,
        any_order: bool,
        string: Callable[[Node], Node] = JSON_QUOTES.string,
        words: Words = JSON_WORDS,
        bare_keys: bool = False,
    ) -> None:
        self.any_order = any_order
        self.free_keys = BARE_KEYS if bare_keys else ANYTHING
        self._string = string
        self._words = words

    @once
    def member(self, key: str, value: Value) -> Node:
        return self.extra(writable(key) if self.free_keys is BARE_KEYS else literal(key), value)

    def extra(self, keys: Node, value: Value) -> Node:
        if self.free_keys is BARE_KEYS:
            return scan(keys, [(Exact(":"), seq(SPACE, self.item(value)))])
        return seq(self._string(keys), _COLON, self.item(value))

    @once
    def item(self, value: Value) -> Node:
        strings = NEVER if value.strings is NEVER else self._string(value.strings)
        node = either(strings, value.numbers, spelled(value.words, self._words), value.array, value.object)
        return rule("value", node) if type(node) is Choice else node

    def object(self, members: Node) -> Node:
        return seq(_BRACES[0], members, _BRACES[1])

    def array(self, items: Node) -> Node:
        return seq(_BRACKETS[0], items, _BRACKETS[1])


def spelled(words: tuple[bool | None, ...], spellings: Words) -> Node:
    return choice([Exact(spellings[(True, False, None).index(word)]) for word in words]) if words else NEVER


def united(values: list[Value]) -> Value:
    def union(field: str) -> Node:
        nodes = list(map(attrgetter(field), values))
        return choice(dict(zip(map(id, nodes), nodes, strict=True)).values())

    texts = ANYTHING if any(value.strings is ANYTHING for value in values) else union("strings")
    words = tuple(dict.fromkeys(word for value in values for word in value.words))
    is_numeric = any(value.is_numeric for value in values)
    return Value(texts, union("numbers"), union("integers"), words, union("array"), union("object"), is_numeric)
