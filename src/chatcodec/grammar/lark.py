"""Prints the tree as llguidance's Lark.

Its lexer is greedy, so only a `Lexeme` or a `Scan` becomes a terminal. All else is matched a character at a time, which
gives exactly the language of the tree. No terminal matches a special token, so a marker offers token and spelling.
"""

import json
import re
from collections.abc import Mapping

from chatcodec.base.errors import LimitError
from chatcodec.schema import ranges

from .printer import Printer, suffix
from .tree import (
    Chars,
    Choice,
    Exact,
    Grammar,
    Intersection,
    Lexeme,
    Marker,
    Node,
    Repeat,
    Rule,
    Scan,
    Seq,
    Token,
    descendants,
)

_MOST_DEPTH = 1600
"""llguidance reads rules by recursion, and overflows the stack, which ends the process, at little over 2,000."""
_HEADER = "%llguidance {}\n"
"""No options, so it changes nothing here. But xgrammar, which would misread `&` and `\\x{..}`, refuses it."""
_to_json = json.JSONEncoder(ensure_ascii=False).encode
_WORD = re.compile(r'"(?:[^"\\]|\\.)*"|[\w-]+|[()]')


def to_lark(grammar: Grammar, specials: Mapping[str, int]) -> str:
    """`specials` are the tokens that llguidance matches by id alone, other than those that end the output."""
    lark = _Lark(grammar, specials).print()
    if lark.count("\n") + lark.count("(") > _MOST_DEPTH and _depth(lark) > _MOST_DEPTH:
        raise LimitError(f"llguidance cannot load rules that lead to one another over {_MOST_DEPTH:,} deep; split them")
    return _HEADER + lark


def _depth(lark: str) -> int:
    """How deep a reader goes that follows each group, and each rule where it is first used."""
    bodies = dict(line.split(": ", 1) for line in lark.split("\n") if line)
    deepest, groups, path = 0, 0, [iter(["start"])]
    while path:
        word = next(path[-1], None)
        if word is None:
            path.pop()
        elif word in bodies:
            path.append(iter(_WORD.findall(bodies.pop(word))))
        groups += (word == "(") - (word == ")")
        deepest = max(deepest, len(path) + groups)
    return deepest


class _Lark(Printer):
    root = "start"
    defines = ": "

    def __init__(self, grammar: Grammar, specials: Mapping[str, int]) -> None:
        super().__init__(grammar)
        nodes = descendants(grammar.root, *grammar.rules.values()) if specials else ()
        markers = "\0".join({node.text for node in nodes if isinstance(node, Marker)})
        self._specials = {text: token for text, token in specials.items() if text in markers}
        longest_first = sorted(self._specials, key=len, reverse=True)
        self._splitter = re.compile(f"({'|'.join(map(re.escape, longest_first)) or '(?!)'})")
        self._controls = specials
        self._terminals: dict[object, str] = {}

    def repeated(self, symbol: str, least: int, most: int | None) -> str:
        return symbol + suffix(least, most)

    def _exact(self, node: Exact) -> str:
        return _spelled(node.text)

    def _marker(self, node: Marker) -> str:
        pieces = enumerate(self._splitter.split(node.text))
        parts = [f"(<[{self._specials[p]}]> | {_spelled(p)})" if n % 2 else _spelled(p) for n, p in pieces if p]
        return self.define("marker", " ".join(parts))

    def _chars(self, node: Chars) -> str:
        spans = (f"\\x{{{first:X}}}" + f"-\\x{{{last:X}}}" * (last > first) for first, last in node.ranges)
        return f"/[{''.join(spans)}]/"

    def _token(self, node: Token) -> str:
        return node.token if isinstance(node.token, str) else f"<[{'^' * node.negated}{node.token}]>"

    def _lexeme(self, node: Lexeme) -> str:
        return self._terminal(self._regex(node.body))

    def _scan(self, node: Scan) -> str:
        text = self._terminal(self._regex(node.text))
        ways = [f"{self._lead(text, lead)} {self.part(rest)}" for lead, rest in node.exits]
        allowed = "" if node.controls == "none" else self._allowed(node)
        return f"({text} <[{allowed}]>)* " * bool(allowed) + f"({' | '.join(ways)})"

    def _allowed(self, node: Scan) -> str:
        leads = "\0".join(lead.text for lead, _ in node.exits if isinstance(lead, Marker))
        taken = self._splitter.findall(leads) if node.controls == "any" else self._specials
        others = ranges.merged((token, token) for text, token in self._controls.items() if text not in taken)
        return ",".join(f"{first}-{last}" for first, last in others)

    def _lead(self, text: str, lead: Node) -> str:
        """The text through its lead: spelled out in one terminal, or cut where the lead's first special token is."""
        items = lead.items if isinstance(lead, Seq) else (lead,)
        spelled = self._terminal(" ".join([text, *map(self._regex, items)]))
        for at, item in enumerate(items):
            pieces = self._splitter.split(item.text, maxsplit=1) if isinstance(item, Marker) else []
            if len(pieces) > 1:
                before, special, after = pieces
                head = self._terminal(" ".join([text, *map(self._regex, items[:at]), _quoted(before)]))
                rest = [self.part(Marker(after))] * bool(after) + [self.part(later) for later in items[at + 1 :]]
                return f"({spelled} | {' '.join([head, f'<[{self._specials[special]}]>', *rest])})"
        return spelled

    def _terminal(self, body: str) -> str:
        if body not in self._terminals:
            name = self._terminals[body] = f"T{len(self._terminals)}"
            self._terminals[name] = name
            self.lines.append(f"{name}: {body}")
        return self._terminals[body]

    def _regex(self, node: Node) -> str:
        """The node as a part of a terminal."""
        if id(node) in self._terminals:
            return self._terminals[id(node)]
        match node:
            case Exact(text) | Marker(text):
                return _quoted(text)
            case Chars():
                return self._chars(node)
            case Seq(items):
                return self.counted(list(map(self._regex, items)), " ") or '""'
            case Choice(items):
                return f"({self.counted(list(map(self._regex, items)), ' | ')})"
            case Repeat(item, least, most):
                return f"({self._regex(item)}){suffix(least, most)}"
            case Intersection(keep, drop):
                body = " & ".join([f"({self._regex(k)})" for k in keep] + [f"~({self._regex(d)})" for d in drop])
            case Rule(_, inner) | Lexeme(inner):
                body = self._regex(inner)
            case _:
                raise AssertionError(f"a {type(node).__name__} cannot be part of a lexeme")
        name = self._terminals[id(node)] = self._terminal(body)
        return name


def _quoted(text: str) -> str:
    return _to_json(text).replace("\x7f", r"\u007f")


def _spelled(text: str) -> str:
    return " ".join(map(_quoted, text))
