"""Questions about a tree whose answers depend on its rules: what can be empty, what can end, what comes first."""

import math
from collections import defaultdict
from collections.abc import Callable, Container, Iterator, Mapping

from .metering import spend
from .tree import Chars, Choice, Exact, Graph, Intersection, Lexeme, Node, Ref, Repeat, Rule, Scan, Seq, descendants


def is_nullable(node: Node, nullable: Container[str] = ()) -> bool:
    """Whether the node matches the empty text, given the rules that do."""
    return _asked(node, nullable, False)


def can_end(node: Node, ending: Container[str]) -> bool:
    """Whether the node matches any finite text, given the rules that do."""
    return _asked(node, ending, True)


def rules_that(test: Callable[[Node, Container[str]], bool], rules: Mapping[str, Node]) -> set[str]:
    """The rules that pass `is_nullable` or `can_end`, as a least fixed point.

    It starts from none, and tries a rule again whenever one that it uses has passed.
    """
    users = defaultdict(set)
    for key, body in rules.items():
        for used in refs(body):
            users[used].add(key)
    found: set[str] = set()
    waiting = dict.fromkeys(rules)
    while waiting:
        key, _ = waiting.popitem()
        if key not in found and test(rules[key], found):
            found.add(key)
            waiting |= dict.fromkeys(users[key] - found)
    return found


def refs(node: Node) -> Iterator[str]:
    return (part.key for part in descendants(node) if isinstance(part, Ref))


def _asked(node: Node, rules: Container[str], through_text: bool) -> bool:
    known: dict[int, bool] = {}
    answer = _has_path(node, rules, through_text, known)
    spend(len(known) // 2)
    return answer


def _has_path(node: Node, rules: Container[str], through_text: bool, known: dict[int, bool]) -> bool:
    def passes(part: Node) -> bool:
        if id(part) not in known:
            known[id(part)] = _has_path(part, rules, through_text, known)
        return known[id(part)]

    match node:
        case Seq(items):
            return all(map(passes, items))
        case Choice(items):
            return any(map(passes, items))
        case Repeat(item, least):
            return least == 0 or passes(item)
        case Rule(_, body) | Lexeme(body):
            return passes(body)
        case Ref(key):
            return key in rules
        case Intersection(_, _, graph):
            return through_text or passes(graph)
        case Scan(text, exits):
            return passes(text) and any(passes(lead) and passes(rest) for lead, rest in exits)
        case Graph(plan, labels, start):
            reached, seen = [start], {start}
            spend(plan.edges // 5 * through_text)
            for number in reached:
                for path, target in plan.states[number].edges:
                    if target not in seen and all(passes(labels[label]) for label in path):
                        seen.add(target)
                        reached.append(target)
            return any(plan.states[number].accepts for number in reached)
    return through_text


def lengths(node: Node) -> tuple[float, float]:
    """Bounds on the length of a regular node's texts. For an automaton they are not tight."""
    match node:
        case Chars():
            return 1, 1
        case Exact(text):
            return len(text), len(text)
        case Seq(items) | Choice(items) if items:
            shortest, longest = zip(*map(lengths, items), strict=True)
            return (sum(shortest), sum(longest)) if isinstance(node, Seq) else (min(shortest), max(longest))
        case Repeat(item, least, most):
            low, high = lengths(item)
            return low * least, math.inf if most is None else high * most
        case Intersection(keep):
            shortest, longest = zip(*map(lengths, keep), strict=True)
            return max(shortest), min(longest)
    return 0, 0
