"""Reads a caller's GBNF into the tree, and refuses what would make an engine fail, hang or crash."""

import re
from collections.abc import Container, Iterator
from graphlib import CycleError, TopologicalSorter

from chatcodec.base.errors import LimitError, RequestError
from chatcodec.base.limits import Limits
from chatcodec.schema import Budget, ranges
from chatcodec.schema.patterns import counts

from .analysis import can_end, is_nullable, refs, rules_that
from .metering import Meter, metered, spend
from .tree import (
    ANY,
    NEVER,
    Choice,
    Grammar,
    Node,
    Ref,
    Repeat,
    Seq,
    Token,
    chars,
    choice,
    descendants,
    lexeme,
    literal,
    repeat,
    rule,
    seq,
)

_MOST_DEPTH = 50
_MOST_CHAIN = 200
"""llama.cpp follows 256 rules in a row that start with one another."""
_SPACE = re.compile(r"(?:[ \t]+|#[^\r\n]*)*")
_LINES = re.compile(r"(?:[ \t\r\n]+|#[^\r\n]*)*")
_NAME = re.compile(r"[a-zA-Z0-9-]+")
_CHARACTER = r"\\(?:x[0-9a-fA-F]{2}|u[0-9a-fA-F]{4}|U00(?:0[0-9a-fA-F]|10)[0-9a-fA-F]{4}|[trn\\\"\[\]-])"
_ESCAPE = re.compile(_CHARACTER)
_STRING = re.compile(rf'"((?:{_CHARACTER}|[^"\\\0\ud800-\udfff])*+)"')
_MEMBER = re.compile(rf"({_CHARACTER}|[^]\\])(?:-({_CHARACTER}|[^]\\]))?")
_CLASS = re.compile(rf"\[(\^?+)((?:{_CHARACTER}|[^]\\\0\ud800-\udfff])++)\]")
_TOKEN = re.compile(r"(!?)(?:<\[([0-9]{1,9})\]>|(<[^<>\[\s]+>))")
_COUNT = re.compile(r"([*+?])|\{\s*([0-9]{1,20})\s*(?:(,)\s*([0-9]{0,20})\s*)?\}")
_CONTROLS = {"t": "\t", "r": "\r", "n": "\n"}


def read_gbnf(source: str, limits: Limits) -> tuple[Grammar, bool]:
    """The grammar, and whether every llama.cpp reads the source as it stands in the same way."""
    if len(source) > limits.output_chars:
        raise LimitError(f"the grammar is longer than {limits.output_chars:,} characters; raise Limits.output_chars")
    reader = _Reader(source.removeprefix("\ufeff"))
    with metered(Meter(Budget(limits))):
        spend(len(source) // 4)
        rules = reader.rules()
        for name in ("root", *reader.used):
            if name not in rules:
                raise RequestError(f"the rule {name[:80]!r} is not defined", "grammar")
        _check(rules)
    return _lexed(rules), reader.is_portable and not source.startswith("\ufeff")


class _Reader:
    def __init__(self, source: str) -> None:
        self.source = source
        self.at = 0
        self.used: dict[str, None] = {}
        self.is_portable = "\\-" not in source

    def fault(self, expected: str) -> RequestError:
        line = self.source.count("\n", 0, self.at) + 1
        return RequestError(f"line {line}: expected {expected} at {self.source[self.at : self.at + 30]!r}", "grammar")

    def match(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        if found := pattern.match(self.source, self.at):
            self.at = found.end()
        return found

    def take(self, text: str) -> bool:
        """Pass a sign that a new line may follow."""
        if found := self.source.startswith(text, self.at):
            self.at += len(text)
            self.match(_LINES)
        return found

    def rules(self) -> dict[str, Node]:
        rules = {}
        while self.match(_LINES) and self.at < len(self.source):
            name = self.match(_NAME)
            if not (name and self.match(_SPACE) and self.take("::=")):
                raise self.fault("a rule, as `name ::= ...`, whose name has only letters, digits and dashes")
            self.is_portable &= name[0] not in rules
            rules[name[0]] = self.alternatives(0)
            if self.source[self.at : self.at + 1] not in "\r\n":
                raise self.fault("a literal, a class, a rule's name, a group or the end of the line")
        return rules

    def alternatives(self, depth: int) -> Node:
        ways = [self.sequence(depth)]
        while self.take("|"):
            ways.append(self.sequence(depth))
        return choice(ways)

    def sequence(self, depth: int) -> Node:
        spend(1)
        items = []
        space = _LINES if depth else _SPACE
        while (item := self.item(depth)) is not None:
            for stacked, count in enumerate(iter(lambda: self.match(space) and self.match(_COUNT), None)):
                if depth + stacked > _MOST_DEPTH:
                    raise self.fault("fewer counts in a row")
                item = self.repeated(item, count)
            items.append(item)
            spend(2)
        return seq(*items)

    def repeated(self, item: Node, count: re.Match[str]) -> Node:
        low, high = counts(count)
        if high is not None and high < low:
            raise self.fault("counts in rising order before the text")
        # llama.cpp multiplies a count by the rules inside the group, and fails or forgets the bound at 2,000.
        parts = list(descendants(item))
        spend(1 + len(parts) // 2)
        inner = sum(max(part.least, part.most or 0, 1) for part in parts if isinstance(part, Repeat)) + len(parts)
        self.is_portable &= inner * max(low, high or 0, 1) < 1000 and item != literal("")
        return repeat(item, low, high)

    def item(self, depth: int) -> Node | None:
        if found := self.match(_STRING):
            text = _ESCAPE.sub(lambda escape: _character(escape[0]), found[1])
            return literal(text) if ranges.without(ranges.of(text), ()) == ranges.of(text) else NEVER
        if found := self.match(_CLASS):
            pairs = _MEMBER.findall(found[2])
            spend(3 + len(pairs) // 2)
            members = [(ord(_character(first)), ord(_character(last or first))) for first, last in pairs]
            others = ranges.inverted(member for member in members if member[0] <= member[1])
            return chars(others if found[1] else ranges.inverted(others))
        if found := self.match(_TOKEN):
            return Token(found[3] or int(found[2]), bool(found[1]))
        if found := self.match(_NAME):
            self.used[found[0]] = None
            return Ref(found[0])
        if self.source.startswith(".", self.at):
            self.at += 1
            return ANY
        if not self.take("("):
            return None
        if depth >= _MOST_DEPTH:
            raise self.fault(f"groups that nest at most {_MOST_DEPTH} deep")
        group = self.alternatives(depth + 1)
        if not self.source.startswith(")", self.at):
            raise self.fault("')'")
        self.at += 1
        return group


def _character(spelling: str) -> str:
    if len(spelling) > 2:
        return chr(int(spelling[2:], 16))
    return _CONTROLS.get(spelling[1], spelling[1]) if len(spelling) == 2 else spelling


def _check(rules: dict[str, Node]) -> None:
    nullable = rules_that(is_nullable, rules)
    for name, body in rules.items():
        loops = (part for part in descendants(body) if isinstance(part, Repeat))
        if any((loop.most or _MOST_CHAIN) >= _MOST_CHAIN and is_nullable(loop.item, nullable) for loop in loops):
            raise RequestError(f"the rule {name!r} repeats a part that can be empty; make that part needed", "grammar")
    firsts = {name: set(_leftmost(body, nullable)) for name, body in rules.items()}
    chains: dict[str, int] = {}
    try:
        for name in TopologicalSorter(firsts).static_order():
            chains[name] = 1 + max((chains[first] for first in firsts[name]), default=0)
    except CycleError as error:
        raise RequestError(f"the rule {error.args[1][0]!r} is left-recursive; use `*` or `+`", "grammar") from None
    if max(chains.values()) > _MOST_CHAIN:
        raise RequestError(f"more than {_MOST_CHAIN} rules start with one another; shorten the chain", "grammar")
    ending = rules_that(can_end, rules)
    if endless := [name for name in rules if name not in ending]:
        raise RequestError(f"the rule {endless[0]!r} matches no finite text", "grammar")


def _leftmost(node: Node, nullable: Container[str]) -> Iterator[str]:
    match node:
        case Ref(key):
            yield key
        case Repeat(item):
            yield from _leftmost(item, nullable)
        case Seq(items) | Choice(items):
            for item in items:
                yield from _leftmost(item, nullable)
                if isinstance(node, Seq) and not is_nullable(item, nullable):
                    break


def _lexed(rules: dict[str, Node]) -> Grammar:
    """A grammar with no recursion is one lexeme, which is exact and quick. Any other goes a character at a time."""
    inlined: dict[str, Node] = {}
    heights: dict[str, int] = {}

    def inline(node: Node) -> tuple[Node, int]:
        match node:
            case Ref(key):
                return inlined[key], heights[key]
            case Repeat(item, least, most):
                inner, height = inline(item)
                return repeat(inner, least, most), height + 1
            case Seq(items) | Choice(items) if items:
                parts, inner_heights = zip(*map(inline, items), strict=True)
                return seq(*parts) if isinstance(node, Seq) else choice(parts), max(inner_heights) + 1
        return node, _MOST_DEPTH if isinstance(node, Token) else 0

    try:
        for name in TopologicalSorter({name: set(refs(body)) for name, body in rules.items()}).static_order():
            body, height = inline(rules[name])
            inlined[name], heights[name] = rule("rule", body), height + 1
    except CycleError:
        return Grammar(Ref("root"), rules)
    return Grammar(lexeme(inlined["root"]), {}) if heights["root"] <= _MOST_DEPTH else Grammar(Ref("root"), rules)
