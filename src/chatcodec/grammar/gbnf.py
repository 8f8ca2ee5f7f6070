"""Prints the tree as the GBNF that old and new llama.cpp and xgrammar all load.

That rules out `.`, bare empty alternatives, underscores in names and all but the plainest escapes.
"""

from chatcodec.base.cache import MB, cached
from chatcodec.schema import ranges
from chatcodec.schema.ranges import Ranges

from .printer import Printer, suffix
from .tree import EMPTY, Chars, Exact, Grammar, Lexeme, Marker, Node, Scan, Seq, Token

_CHUNK = 256
"""llama.cpp makes a rule of every repetition, and refuses or forgets a bound near 2,000."""

# xgrammar reads hex digits after `\x` for as long as there are any, so codes are written with `\u`.
_ESCAPES = {code: f"\\u{code:04X}" for code in (*range(0x20), *range(0x7F, 0xA0), 0x2028, 0x2029)}
_ESCAPES |= {ord("\n"): r"\n", ord("\r"): r"\r", ord("\t"): r"\t", ord("\\"): r"\\", ord('"'): r"\""}


def to_gbnf(grammar: Grammar) -> str:
    return _Gbnf(grammar).print()


class _Gbnf(Printer):
    root = "root"
    defines = " ::= "

    def repeated(self, symbol: str, least: int, most: int | None) -> str:
        if most == 0:
            return '""'
        if max(least, most or 0) <= _CHUNK:
            return symbol + suffix(least, most)
        chunk = self.define("chunk", symbol + suffix(_CHUNK, _CHUNK))
        if least:
            whole, rest = divmod(least, _CHUNK)
            more = self.repeated(symbol, 0, None if most is None else most - least)
            return f"{self.repeated(chunk, whole, whole)} {self.repeated(symbol, rest, rest)} {more}"
        whole, rest = divmod(most or 0, _CHUNK)
        fewer = f"{self.repeated(chunk, 0, whole - 1)} {self.repeated(symbol, 0, _CHUNK - 1)}"
        return self.define("chunks", f"{fewer} | {self.repeated(chunk, whole, whole)} {self.repeated(symbol, 0, rest)}")

    def _exact(self, node: Exact) -> str:
        return _quoted(node.text)

    def _marker(self, node: Marker) -> str:
        return _quoted(node.text)

    def _chars(self, node: Chars) -> str:
        return _class(node.ranges)

    def _token(self, node: Token) -> str:
        return "!" * node.negated + (node.token if isinstance(node.token, str) else f"<[{node.token}]>")

    def _lexeme(self, node: Lexeme) -> str:
        return self.part(node.body)

    def _scan(self, node: Scan) -> str:
        if len(node.exits) == 1:
            return self._parts(node.text, *node.exits[0]) or '""'
        # Exits that start alike share that start, or llama.cpp would try every one of them at each character.
        ways: dict[str, list[str]] = {}
        for lead, rest in node.exits:
            first, *others = lead.items or (lead,) if type(lead) is Seq else (lead,)
            ways.setdefault(self.counted([self.part(first)]), []).append(self._parts(*others, rest))
        exits = [f"{first} {_grouped(rests)}".rstrip() for first, rests in ways.items()]
        return f"{self._parts(node.text)} {_grouped(exits)}".lstrip()

    def _parts(self, *nodes: Node) -> str:
        return self._joined([node for node in nodes if node != EMPTY], " ")


def _grouped(ways: list[str]) -> str:
    return ways[0] if len(ways) == 1 else "(" + " | ".join(way or '""' for way in ways) + ")"


def _quoted(text: str) -> str:
    return f'"{text.translate(_ESCAPES)}"'


@cached(2 * MB)
def _class(members: Ranges) -> str:
    others = ranges.inverted(members)
    # Under a negated class llama.cpp refuses every partial character that could still become an excluded one.
    is_negated = bool(others) and others[-1][1] < 0x80
    listed = others if is_negated else members
    spans = (_member(first) if first == last else f"{_member(first)}-{_member(last)}" for first, last in listed)
    return f"[{'^' * is_negated}{''.join(spans)}]"


def _member(code: int) -> str:
    if 0x20 < code < 0x7F and chr(code) not in "[]^-":
        return chr(code).translate(_ESCAPES)
    return {9: r"\t", 10: r"\n", 13: r"\r"}.get(code) or (f"\\u{code:04X}" if code <= 0xFFFF else f"\\U{code:08X}")
