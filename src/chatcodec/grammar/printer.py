"""What GBNF and Lark print alike: rules, sequences, choices and state machines."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from typing import Any, ClassVar

from chatcodec.base.cache import MB, cached
from chatcodec.base.errors import LimitError

from .tree import Choice, Grammar, Graph, Intersection, Node, Plan, Ref, Repeat, Rule, Seq

_MOST_CHARS = 64_000_000
_PART_CHARS = 24
"""A tree shares its parts, so a small one can have a huge text. Each part counts as so many characters more."""


class Printer(ABC):
    """Prints one grammar. A node of class `X` is printed by the method `_x`, as text that can stand in a sequence."""

    root: ClassVar[str]
    defines: ClassVar[str]
    _methods: ClassVar[dict[type, Callable[[Any, Any], str]]]

    def __init_subclass__(cls) -> None:
        cls._methods = {kind: getattr(cls, f"_{kind.__name__.lower()}") for kind in Node.__subclasses__()}

    def __init__(self, grammar: Grammar) -> None:
        self.grammar = grammar
        self.lines: list[str] = []
        self.names: dict[object, str] = {}
        """The name of each rule, by its body, by the identity of its node, or by its plan and labels."""
        self._refs: dict[str, str] = {}
        self._waiting: list[str] = []
        self._printed = 0

    def print(self) -> str:
        first = f"{self.root}{self.defines}{self.body(self.grammar.root)}"
        while self._waiting:
            key = self._waiting.pop()
            self.lines.append(f"{self._refs[key]}{self.defines}{self.body(self.grammar.rules[key])}")
        return "\n".join([first, *reversed(self.lines), ""])

    def part(self, node: Node) -> str:
        return self._methods[type(node)](self, node)

    def body(self, node: Node) -> str:
        return self._joined(node.items, " | ") if type(node) is Choice else self.part(node)

    def _joined(self, nodes: Iterable[Node], between: str) -> str:
        methods = self._methods
        return self.counted([methods[type(node)](self, node) for node in nodes], between)

    def counted(self, parts: list[str], between: str = "") -> str:
        """The parts, joined."""
        self._printed += sum(map(len, parts)) + _PART_CHARS * len(parts)
        if self._printed > _MOST_CHARS:
            raise LimitError("the grammar is too large to print; simplify the schemas")
        return between.join(parts)

    def define(self, hint: str, body: str) -> str:
        name = self.names.get(body)
        if name is None:
            name = self.names[body] = f"{hint}-{len(self.names)}"
            self.lines.append(f"{name}{self.defines}{body}")
        return name

    def named(self, node: Node) -> str:
        """The node as a single symbol."""
        name = self.names.get(id(node))
        if name is None:
            body = self.body(node)
            is_short_symbol = len(body) < 100 and " " not in body and body[-1] not in "?*+}"
            name = self.names[id(node)] = body if is_short_symbol else self.define("part", body)
        return name

    @abstractmethod
    def repeated(self, symbol: str, least: int, most: int | None) -> str: ...

    def _repeat(self, node: Repeat) -> str:
        return self.repeated(self.named(node.item), node.least, node.most)

    def _seq(self, node: Seq) -> str:
        return self._joined(node.items, " ") or '""'

    def _choice(self, node: Choice) -> str:
        return f"({self._joined(node.items, ' | ')})"

    def _rule(self, node: Rule) -> str:
        name = self.names.get(id(node))
        if name is None:
            name = self.names[id(node)] = self.define(node.name, self.body(node.body))
        return name

    def _ref(self, node: Ref) -> str:
        if node.key not in self._refs:
            self._refs[node.key] = f"ref-{len(self._refs)}"
            self._waiting.append(node.key)
        return self._refs[node.key]

    def _intersection(self, node: Intersection) -> str:
        return self.named(node.graph)

    def _graph(self, node: Graph) -> str:
        template, used = _template(node.plan, self.defines)
        key = (node.plan, *map(self.named, map(node.labels.__getitem__, used)))
        prefix = self.names.get(key)
        if prefix is None:
            prefix = self.names[key] = f"s{len(self.names)}"
            self.lines.append(self.counted([template.format(prefix, *key[1:])]))
        return f"{prefix}-{node.start}" if node.plan.states[node.start].edges else '""'


def suffix(least: int, most: int | None) -> str:
    usual = {(0, 1): "?", (0, None): "*", (1, None): "+", (1, 1): ""}
    return usual.get((least, most), f"{{{least}}}" if least == most else f"{{{least},{most or ''}}}")


@cached(32 * MB)
def _template(plan: Plan, defines: str) -> tuple[str, tuple[int, ...]]:
    """The plan's rules, with fields for a prefix and for the labels that it uses; and those labels."""
    fields: dict[int, str] = {}
    lines = []
    for number, state in enumerate(plan.states):
        ways = []
        for labels, target in state.edges:
            symbols = [fields.setdefault(label, f"{{{len(fields) + 1}}}") for label in labels]
            ways.append(" ".join([*symbols, f"{{0}}-{target}"] if plan.states[target].edges else symbols) or '""')
        if state.accepts:
            ways.append('""')
        if state.edges:
            lines.append(f"{{0}}-{number}{defines}{' | '.join(ways)}")
    return "\n".join(lines), tuple(fields)
