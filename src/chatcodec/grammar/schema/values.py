"""Builds the grammar of a schema's values, in a given notation.

Everything that the grammar admits is valid, apart from what the document's notes list. Not all that is valid is
admitted: numbers have a bounded count of digits, and an object that lists properties takes no others unasked.
"""

from collections.abc import Sequence

from chatcodec.base.errors import RequestError

from ..analysis import can_end, rules_that
from ..notation import NOTHING, Layout, Value, united
from ..tree import NEVER, Node, Ref, choice, rule
from .arrays import array
from .document import Document
from .expansion import Expander
from .keywords import KEYWORDS, NUMBERS, Sub
from .numbers import numbers
from .objects import members
from .plain import PlainValues
from .shape import Shape
from .strings import strings

_MOST_INLINE = 8
"""Deeper containers become rules that are built later, so neither the tree nor the stack grows deep."""


class Values:
    """One for each document. `plain` and `rules` are shared by all the documents of a grammar."""

    def __init__(self, document: Document, plain: PlainValues, rules: dict[str, Node]) -> None:
        self.document = document
        self.layout = plain.layout
        self.expander = Expander(document)
        self.impossible = ""
        """The path of the first subschema that was needed and that no value fits."""
        self._plain = plain
        self._rules = rules
        self._values: dict[tuple[int, ...], Value] = {}
        self._keys: dict[tuple[object, ...], str] = {}
        self._waiting: list[tuple[str, Shape, str]] = []
        self._endless: set[str] = set()
        self._depth = 0

    def whole(self) -> Value:
        """The document's values."""
        while True:
            value = self.value([self.document.root])
            if self._is_settled():
                self._check(value != NOTHING)
                return value

    def arguments(self, layout: Layout) -> Node:
        """The document's objects, with their top level in another layout."""
        root = self.document.root
        if plain := self._plain.arguments(root.schema, self._levels(root), self.document, layout):
            return plain
        while True:
            shapes = self.expander.shapes([root])
            node = choice([members(self, shape, layout) for shape in shapes if "object" in shape.kinds])
            if self._is_settled():
                self._check(node is not NEVER)
                return node

    def value(self, subs: Sequence[Sub]) -> Value:
        """What fits all of these subschemas."""
        if len(subs) == 1 and (plain := self._plain.value(subs[0].schema, self._levels(subs[0]), self.document)):
            return plain
        key = tuple([id(sub.schema) for sub in subs if sub.schema is not True])
        if key not in self._values:
            found = [self.of_shape(shape) for shape in self.expander.shapes(subs)]
            self._values[key] = found[0] if len(found) == 1 else united(found)
        return self._values[key]

    def of_shape(self, shape: Shape) -> Value:
        kinds = shape.intended_kinds()
        texts = strings(shape, self.document) if "string" in kinds else NEVER
        return Value(
            texts,
            *((NEVER, NEVER) if kinds.isdisjoint(NUMBERS) else numbers(shape, self.document)),
            _words(shape, kinds) if "boolean" in kinds or "null" in kinds else (),
            self._container(shape, "array") if "array" in kinds else NEVER,
            self._container(shape, "object") if "object" in kinds else NEVER,
            texts is not NEVER and not kinds.isdisjoint(NUMBERS),
        )

    def _levels(self, sub: Sub) -> int:
        return min(_MOST_INLINE - self._depth, self.document.budget.limits.nesting - sub.depth - len(sub.via))

    def _container(self, shape: Shape, kind: str) -> Node:
        about = [(word, subs) for word, subs in shape.said.items() if word != "type" and kind in KEYWORDS[word][0]]
        if about and not shape.is_shared and self._depth < _MOST_INLINE:
            self._depth += 1
            node = self._built(shape, kind)
            self._depth -= 1
            return rule(kind, node)
        identity = (kind, *[(word, id(sub.schema), sub.lists) for word, subs in about for sub in subs])
        if identity not in self._keys:
            self._keys[identity] = key = str(len(self._rules))
            self._rules[key] = NEVER
        key = self._keys[identity]
        if key in self._endless:
            return NEVER
        if self._rules[key] is NEVER:
            self._rules[key] = Ref(key)
            self._waiting.append((key, shape, kind))
        return Ref(key)

    def _built(self, shape: Shape, kind: str) -> Node:
        return array(self, shape) if kind == "array" else members(self, shape, self.layout)

    def _is_settled(self) -> bool:
        """Build the waiting rules. If some admit no finite value, start afresh without them."""
        if not self._keys:
            return True
        while self._waiting:
            key, shape, kind = self._waiting.pop()
            self._rules[key] = self._built(shape, kind)
        own = {key: self._rules[key] for key in self._keys.values() if key not in self._endless}
        endless = own.keys() - rules_that(can_end, own)
        if endless:
            self._endless |= endless
            self._rules.update(dict.fromkeys(own, NEVER))
            self._values.clear()
        return not endless

    def _check(self, is_possible: bool) -> None:
        if not is_possible:
            raise RequestError(
                "no value that this template can write fits this schema: "
                "look for keywords that contradict each other, or a required `$ref` cycle",
                self.impossible or self.document.root.path,
            )


def _words(shape: Shape, kinds: frozenset[str]) -> tuple[bool | None, ...]:
    refused = [value for sub in shape.denied.get("enum", ()) for value in sub.schema["enum"]]
    return tuple(
        word
        for kind, word in (("boolean", True), ("boolean", False), ("null", None))
        if kind in kinds
        and (shape.constants is None or (kind, word) in shape.constants)
        and not any(word is value for value in refused)
    )
