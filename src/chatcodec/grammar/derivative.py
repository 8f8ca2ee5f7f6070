"""What is left of a grammar once some text has been written.

This is Brzozowski's derivative, taken a character at a time: `"ab" | "ac"* | "d"` after `a` is `"b" | "c" "ac"*`.
"""

from collections.abc import Iterator, Mapping

from . import ranges
from .analysis import is_nullable, rules_that
from .tree import (
    EMPTY,
    NEVER,
    Chars,
    Choice,
    Exact,
    Graph,
    Intersection,
    Lexeme,
    Marker,
    Node,
    Ref,
    Repeat,
    Rule,
    Scan,
    Seq,
    choice,
    lexeme,
    repeat,
    scan,
    seq,
)


def after(node: Node, text: str, rules: Mapping[str, Node] | None = None) -> Node:
    """The texts that complete `text` to one of the node's. `NEVER` if there are none. Without `rules`, a `Ref` must not
    be reached."""
    deriver = _Deriver(rules or {})
    for character in text:
        node = deriver.derive(node, character)
    return node


class _Deriver:
    def __init__(self, rules: Mapping[str, Node]) -> None:
        self._rules = rules
        self._nullable = rules_that(is_nullable, rules) if rules else set()

    def derive(self, node: Node, character: str) -> Node:
        ways = [way for way in self._ways(node, character) if way is not NEVER]
        flat = (item for way in ways for item in (way.items if type(way) is Choice else (way,)))
        return ways[0] if len(ways) == 1 else choice(dict.fromkeys(flat))

    def _ways(self, node: Node, character: str) -> Iterator[Node]:
        match node:
            case Exact(text) | Marker(text) if text[0] == character:
                yield type(node)(text[1:]) if text[1:] else EMPTY
            case Chars(members) if ranges.holds(members, character):
                yield EMPTY
            case Seq(items):
                for at, item in enumerate(items):
                    yield _joined(self.derive(item, character), *items[at + 1 :])
                    if not is_nullable(item, self._nullable):
                        break
            case Choice(items):
                yield from (self.derive(item, character) for item in items)
            case Repeat(item, least, most):
                yield _joined(self.derive(item, character), repeat(item, max(least - 1, 0), most and most - 1))
            case Rule(_, body):
                yield self.derive(body, character)
            case Ref(key):
                yield self.derive(self._rules[key], character)
            case Lexeme(body):
                yield lexeme(self.derive(body, character))
            case Graph(plan, labels, start):
                for path, target in plan.states[start].edges:
                    yield self.derive(Seq((*(labels[n] for n in path), Graph(plan, labels, target))), character)
            case Intersection(keep, drop, graph) if (rest := self.derive(graph, character)) is not NEVER:
                dropped = (left for part in drop if (left := self.derive(part, character)) is not NEVER)
                yield Intersection(tuple(self.derive(part, character) for part in keep), tuple(dropped), rest)
            case Scan(text, exits, controls):
                yield scan(self.derive(text, character), exits, controls)
                if is_nullable(text):
                    yield scan(EMPTY, [(self.derive(lead, character), rest) for lead, rest in exits])
                    yield from (self.derive(rest, character) for lead, rest in exits if is_nullable(lead))


def _joined(first: Node, *others: Node) -> Node:
    """Flat, so that the tree grows no deeper with each character."""
    return seq(*(first.items if type(first) is Seq else (first,)), *others)
