"""What is left of a grammar once some text has been written, as a prefill needs it.

These are Antimirov's partial derivatives, taken a character at a time: after `a`, `"ab" | "ac"* | "d"` leaves the two
remainders `"b"` and `"c" "ac"*`.

Alternatives that start alike would multiply the remainders at each level of nesting. So, as in a GLL parser, a rule is
entered once for all who enter it at one place, and what follows it for each of them becomes one new rule. After `[`,
`x ::= "[" x "]" | "[" x ")" | "1"` leaves `x "]"` and `x ")"`. After a second `[`, it leaves `x "]" then` and
`x ")" then`, with `then ::= "]" | ")"`. Each level adds a rule, and the remainders stay two.
"""

from collections.abc import Iterable

from chatcodec.schema import ranges

from .analysis import is_nullable, refs, rules_that
from .metering import spend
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

type Rest = tuple[Node, ...]


def after(node: Node, text: str, rules: dict[str, Node] | None = None) -> Node:
    """The texts that complete `text` to one of the node's. `NEVER` if there are none.

    The rules that the result needs are added to `rules`. Without them, a `Ref` must not be reached.
    """
    deriver = _Deriver(rules)
    remainders: Iterable[Node] = [node]
    for character in text:
        remainders = deriver.step(remainders, character, rules is not None)
    left = choice(remainders)
    waiting = list(refs(left)) if deriver.followers else []
    while waiting and rules is not None:
        if (key := waiting.pop()) not in rules and key in deriver.followers:
            rules[key] = choice(deriver.followers[key])
            waiting += refs(rules[key])
    return left


class _Deriver:
    def __init__(self, rules: dict[str, Node] | None) -> None:
        self.followers: dict[str, dict[Node, None]] = {}
        """The alternatives of each new rule."""
        self.rules = rules or {}
        self._nullable_rules = rules_that(is_nullable, self.rules)
        self._nullable: dict[int, tuple[Node, bool]] = {}
        self._regular: dict[tuple[Node, str], Node] = {}

    def step(self, remainders: Iterable[Node], character: str, shares: bool) -> dict[Node, None]:
        step = _Step(self, character, shares)
        step.waiting += remainders
        for node in step.waiting:
            step.derive(node, ())
        return step.found

    def regular(self, node: Node, character: str) -> Node:
        """The derivative of a part that must stay in one piece for the lexer. It has no `Ref`, so it is not deep."""
        if (key := (node, character)) not in self._regular:
            self._regular[key] = choice(self.step([node], character, False))
        return self._regular[key]

    def is_nullable(self, node: Node) -> bool:
        if id(node) not in self._nullable:
            self._nullable[id(node)] = node, is_nullable(node, self._nullable_rules)
        return self._nullable[id(node)][1]


class _Step:
    """Takes one character. `found` are the remainders, and `waiting` the nodes still to derive."""

    def __init__(self, deriver: _Deriver, character: str, shares: bool) -> None:
        self.deriver = deriver
        self.character = character
        self.shares = shares
        self.found: dict[Node, None] = {}
        self.waiting: list[Node] = []
        self._entered: dict[tuple[Node, Rest], bool] = {}
        self._new_rules: dict[Node, dict[Node, None] | None] = {}
        """For each rule that was entered, all that may follow it. None if it cannot start with the character."""
        self._calls = 0

    def derive(self, node: Node, rest: Rest) -> bool:
        """Find the remainders of `node`, each followed by `rest`. True if it has any."""
        self._calls += 1
        spend((self._calls % 3 == 1) + len(rest) // 100)
        deriver, character = self.deriver, self.character
        match node:
            case Exact(text) | Marker(text) if text[0] == character:
                spend(len(text) // 500)
                return self._found(type(node)(text[1:]) if text[1:] else EMPTY, rest)
            case Chars(members) if ranges.holds(members, character):
                return self._found(EMPTY, rest)
            case Seq(items):
                has_any = False
                for at, item in enumerate(items):
                    has_any |= self.derive(item, items[at + 1 :] + rest)
                    if at + 1 == len(items) or not deriver.is_nullable(item):
                        break
                return has_any
            case Choice(items):
                return sum([self.derive(item, rest) for item in items]) > 0
            case Repeat(item, least, most):
                again = node if not least and most is None else repeat(item, max(least - 1, 0), most and most - 1)
                return self.derive(item, rest if again is EMPTY else (again, *rest))
            case Ref(key) if key in deriver.followers:
                if (node, ()) not in self._entered:  # It is always last, and a chain of them may be long.
                    self._entered[node, ()] = True
                    self.waiting += deriver.followers[key]
                return True
            case Ref(key):
                return self._enter(node, deriver.rules[key], rest)
            case Rule(_, body):
                return self._enter(node, body, rest)
            case Lexeme(body):
                return self._found(lexeme(deriver.regular(body, character)), rest)
            case Graph(plan, labels, start):
                edges = plan.states[start].edges
                return self.derive(
                    choice(seq(*(labels[n] for n in way), Graph(plan, labels, to)) for way, to in edges), rest
                )
            case Intersection(keep, drop, graph) if (left := deriver.regular(graph, character)) is not NEVER:
                kept, dropped = ([deriver.regular(part, character) for part in parts] for parts in (keep, drop))
                return self._found(Intersection(tuple(kept), tuple(d for d in dropped if d is not NEVER), left), rest)
            case Scan(text, exits, controls):
                has_any = self._found(scan(deriver.regular(text, character), exits, controls), rest)
                if deriver.is_nullable(text):
                    spend(len(exits))
                    begun = scan(EMPTY, [(deriver.regular(lead, character), then) for lead, then in exits])
                    has_any |= self._found(begun, rest)
                    has_any |= self.derive(choice(then for lead, then in exits if deriver.is_nullable(lead)), rest)
                return has_any
        return False

    def _enter(self, rule: Node, body: Node, rest: Rest) -> bool:
        followers = self.deriver.followers
        if not self.shares or not rest or (type(rest[0]) is Ref and rest[0].key in followers):
            if (rule, rest) not in self._entered:
                self._entered[rule, rest] = self.derive(body, rest)
            return self._entered[rule, rest]
        if rule not in self._new_rules:
            key = f"then {len(self.deriver.rules)} {len(followers)}"
            self._new_rules[rule] = followers[key] = {}
            if not self.derive(body, (Ref(key),)):
                self._new_rules[rule] = None
                del followers[key]  # No rule was added after it, so its number is free again.
        if (following := self._new_rules[rule]) is not None:
            following[seq(*rest)] = None
        return following is not None

    def _found(self, first: Node, rest: Rest) -> bool:
        if first is not NEVER:
            self.found[seq(first, *rest)] = None
        return first is not NEVER
