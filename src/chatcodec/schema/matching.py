"""Searches a text for a caller's pattern without backtracking, and counts the work.

It follows every way of matching at once: each part of the pattern takes the set of places where it may start, and gives
the set of places where it may end. In "aab", `a+` takes {0} to {1, 2}, and `b` takes that to {3}. So `^(a+)+$`, which
makes a backtracking engine run for years, takes two passes.
"""

from collections.abc import Callable

from . import ranges
from .patterns import Alternation, Anchor, Backreference, CharSet, Lookaround, Regex, Repetition, Term

_PLACES_PER_STEP = 4

type States = set[int]
type Captures = frozenset[tuple[int, str]]


def finds(pattern: Regex, text: str, spend: Callable[[int], None]) -> bool:
    """Whether the pattern matches anywhere in the text."""
    assert pattern.root
    search = _Search(text, pattern.referenced, spend)
    return bool(search.ends(pattern.root, search.everywhere()))


class _Search:
    """A state is a place in the text, plus `size` times the number of what backreferences may need there."""

    def __init__(self, text: str, referenced: frozenset[int], spend: Callable[[int], None]) -> None:
        self.text = text
        self.size = len(text) + 1
        self.referenced = referenced
        self.spend = spend
        self._owed = 0
        self._alphabet = set(text)
        self._known: dict[int, set[str] | States] = {}
        """By a part's identity: the characters of the text that a set holds, or where a lookbehind holds."""
        self._captures: list[Captures] = [frozenset()]
        self._numbers = {self._captures[0]: 0}

    def everywhere(self) -> States:
        self.spend(1 + self.size // _PLACES_PER_STEP)
        return set(range(self.size))

    def ends(self, part: Term, starts: States) -> States:
        self._owed += 1 + len(starts)
        if self._owed > 100:
            self.spend(self._owed // _PLACES_PER_STEP)
            self._owed = 0
        text, size = self.text, self.size
        match part:
            case CharSet(members):
                if (held := self._known.get(id(part))) is None:
                    self.spend(1 + len(self._alphabet) // 8)
                    held = self._known[id(part)] = {each for each in self._alphabet if ranges.holds(members, each)}
                return {state + 1 for state in starts if text[state % size : state % size + 1] in held}
            case Alternation(_, number) if number in self.referenced:
                return {self._captured(number, at, end) for at in starts for end in self._through(part, {at})}
            case Alternation():
                return self._through(part, starts)
            case Repetition():
                return self._repeated(part, starts)
            case Anchor(place):
                return {state for state in starts if self._is_at(place, state % size)}
            case Lookaround(group, False, is_negative):
                return {state for state in starts if bool(self.ends(group, {state})) != is_negative}
            case Lookaround(group, _, is_negative):
                if id(part) not in self._known:
                    self._known[id(part)] = {state % size for state in self.ends(group, self.everywhere())}
                return {state for state in starts if (state % size in self._known[id(part)]) != is_negative}
        assert isinstance(part, Backreference)
        again = ((state, dict(self._captures[state // size]).get(part.number, "")) for state in starts)
        self.spend(len(starts) * (1 + len(self.referenced) // 20 + size // 20_000))
        return {state + len(captured) for state, captured in again if text.startswith(captured, state % size)}

    def _through(self, group: Alternation, starts: States) -> States:
        found: States = set()
        for branch in group.branches:
            states = starts
            for part in branch:
                if not (states := self.ends(part, states)):
                    break
            self._owed += 1 + len(states) // 4
            found |= states
        return found

    def _repeated(self, repetition: Repetition, states: States) -> States:
        """Breadth first, so a place is first reached with the lowest count, and needs no second visit."""
        for _ in range(repetition.least):
            before, states = states, self.ends(repetition.part, states)
            if states == before:
                break
        reached, count = set(states), repetition.least
        while states and count != repetition.most:
            states, count = self.ends(repetition.part, states) - reached, count + 1
            reached |= states
        return reached

    def _captured(self, number: int, start: int, end: int) -> int:
        text = self.text[start % self.size : end % self.size]
        self.spend(2 + len(self.referenced) // 2 + len(text) // 50)
        captures = frozenset((dict(self._captures[end // self.size]) | {number: text}).items())
        if self._numbers.setdefault(captures, len(self._captures)) == len(self._captures):
            self._captures.append(captures)
        return self._numbers[captures] * self.size + end % self.size

    def _is_at(self, place: str, at: int) -> bool:
        before, after = self.text[max(at - 1, 0) : at], self.text[at : at + 1]
        if place.endswith("word"):
            return (_is_word(before) != _is_word(after)) == (place == "word")
        return (before if place.endswith("start") else after) in ("\n\r\u2028\u2029" if place[0] == "l" else "")


def _is_word(character: str) -> bool:
    return character.isascii() and (character.isalnum() or character == "_")
