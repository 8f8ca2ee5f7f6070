"""Literals and patterns matched against text that may not all be there yet.

A match gives the position after it, `NO`, or `MORE` if the text ends before that is known. More text never changes
a position or a `NO`, which is why any chunking gives the same result. No match looks further than a fixed distance.
"""

import re
from collections.abc import Callable, Collection, Iterable, Sequence

from chatcodec.formats.records import atoms, split

NO = -1
MORE = -2
DOUBT = -3
"""Inside a raw value: it may end here, but only the text ahead can tell."""
REACH = 256
"""The longest name, key or run of whitespace inside a marker."""

type Matcher = Callable[[str, int], int]
type Wake = Callable[[str], object]
"""Gives None for a chunk that cannot matter to the parser in its present state."""

_LONG = 200
_FALSE_START = 100
"""An initial that starts no target costs as much as a regex takes over so many characters."""
_CREDIT = 30 * _FALSE_START
_FIRST_WINDOW = 400
SPACE = rf"\s{{0,{REACH}}}+"
_SPACE = re.compile(SPACE).match
_ODD = re.compile(r"[^\w.-]").search


def skip_space(text: str, at: int) -> int:
    """The position after the whitespace here."""
    return _SPACE(text, at).end() if text[at : at + 1].isspace() else at  # type: ignore[union-attr]


def exactly(literal: str, text: str, at: int) -> int:
    """Match these very characters."""
    if text.startswith(literal, at):
        return at + len(literal)
    return MORE if len(text) - at < len(literal) and literal.startswith(text[at:]) else NO


def starts_with_brace(text: str, at: int) -> int:
    """Match a brace, after any whitespace."""
    return exactly("{", text, skip_space(text, at))


def first_of(literals: Iterable[Literal], text: str, at: int, final: bool) -> int:
    """Match the first of these that fits. Until the text is `final`, an earlier one that may yet fit is waited for."""
    result = NO
    for literal in literals:
        end = literal.match(text, at)
        if end >= 0 or (end == MORE and not final):
            return end
        result = min(result, end)
    return result


def odd_ones(names: Collection[str]) -> Sequence[str]:
    """The names that a slot could not find the end of unaided, longest first."""
    return sorted(filter(_ODD, names), key=len, reverse=True) if _ODD("".join(names)) else ()


class Literal:
    """A literal, with any whitespace before and between its atoms. Whitespace after it is not taken."""

    __slots__ = ("atoms", "padding", "starts_line", "text", "whole_word", "written")

    def __init__(self, literal: str) -> None:
        self.text = literal.strip()
        self.written = literal.rstrip()
        self.atoms = atoms(literal)
        self.padding = literal[len(literal.rstrip()) :]
        self.starts_line = literal.startswith("\n")
        # The opener `>>>all\n` must not match the start of a call to `allocate`.
        self.whole_word = bool(self.padding) and self.text[-1:].isalnum()

    def match(self, text: str, at: int) -> int:
        if text.startswith(self.written, at):
            at += len(self.written)
        else:
            for atom in self.atoms:
                ahead = text[at : at + len(atom)]
                if ahead != atom:
                    if ahead[:1].isspace():
                        at = _SPACE(text, at).end()  # type: ignore[union-attr]
                        ahead = text[at : at + len(atom)]
                    if ahead != atom:
                        return MORE if atom.startswith(ahead) else NO
                at += len(atom)
        if self.whole_word:
            return MORE if at == len(text) else at if text[at].isspace() or text[at] == "<" else NO
        return at


class Pattern:
    """Literals with short slots between them: names, ids, indexes and keys."""

    __slots__ = ("_as_written", "_slots", "ends_in_slot", "lead", "regex", "steps")

    def __init__(self, pattern: str, spaced_keys: bool = True) -> None:
        pieces = split(pattern)
        self.lead = Literal(pieces[0])
        self.ends_in_slot = len(pieces) > 1 and not pieces[-1].strip()
        self.steps = [
            (slot, _slot_run(slot, before, after, spaced_keys), Literal(after))
            for before, slot, after in zip(pieces[::2], pieces[1::2], pieces[2::2], strict=False)
        ]
        self._slots = list(enumerate(pieces[1::2], 1))
        self.regex = ""
        """A shortcut for text with the template's own whitespace. It has a group for each slot."""
        literals = (self.lead, *(literal for _, _, literal in self.steps))
        if 0 < len(self.steps) == len(set(pieces[1::2])) and not any(literal.whole_word for literal in literals):
            steps = (f"{SPACE}({run.pattern}+){re.escape(after.written)}" for _, run, after in self.steps)
            self.regex = rf"{re.escape(self.lead.written)}{''.join(steps)}(?!\Z)"
        self._as_written = re.compile(self.regex).match if self.regex else None

    def match(self, text: str, at: int, slots: dict[str, str], odd: Sequence[str] = ()) -> int:
        """Fills `slots` as far as it gets. A slot that is filled already must hold the same text."""
        if self._as_written and not (slots or odd) and (found := self._as_written(text, at)):
            for group, slot in self._slots:
                slots[slot] = found[group].rstrip()
            return found.end()
        at = self.lead.match(text, at)
        for slot, run, literal in self.steps:
            if at < 0:
                break
            start = skip_space(text, at) if text[at : at + 1].isspace() else at
            if slot in slots:
                at = exactly(slots[slot], text, start)
            else:
                at = _known(odd, text, start) if odd and slot in ("name", "key") else NO
                if at == NO:
                    found = run.match(text, start)
                    at = found.end() if found else MORE if start == len(text) else NO
                if at >= 0:
                    slots[slot] = text[start:at].rstrip()
                    if at == len(text):
                        return MORE
            if at >= 0:
                at = literal.match(text, at)
        return at


def _slot_run(slot: str, before: str, after: str, spaced_keys: bool) -> re.Pattern[str]:
    ends = after.strip()[:1]
    stop = "" if ends.isalnum() else re.escape(ends)
    if slot == "index":
        allowed = "[0-9]"
    elif slot == "key" and before.strip():
        allowed = rf"(?!/)[^\n<{stop}]" if before.endswith("<") else rf"[^\n{stop}]"
    elif slot == "key" and spaced_keys:
        allowed = rf"[^\n,(){{}}\[\]{stop}]"
    else:
        punctuation = ".-/:$" if slot == "key" else ".-/:"
        allowed = rf"[\w{re.escape(punctuation.replace(ends, '') if ends else punctuation)}]"
    return re.compile(rf"{allowed}{{1,{REACH}}}")


def _known(names: Sequence[str], text: str, at: int) -> int:
    for name in names:
        end = exactly(name, text, at)
        if end == MORE or end == len(text):
            return MORE
        if end >= 0 and _ODD(text[end]):
            return end
    return NO


class Search:
    """Finds where one of some atoms starts, or may start once more text comes."""

    __slots__ = ("_beginning", "_class", "_initials", "_longest", "_prefixes", "_whole", "targets")

    def __init__(self, targets: Iterable[str]) -> None:
        ordered = sorted(set(filter(None, targets)))
        self.targets = tuple(ordered)
        self._initials = sorted({target[0] for target in ordered})
        self._class = re.escape("".join(self._initials))
        self._whole = re.compile("|".join(map(re.escape, ordered)) or "(?!)").search
        self._beginning = re.compile(f"[{self._class}]" if ordered else "(?!)").search
        self._prefixes = {target[:length] for target in ordered for length in range(1, len(target))}
        self._longest = max(map(len, ordered), default=0)

    def find(self, text: str, at: int) -> int:
        """The first such position, or the length of the text."""
        whole = self._whole(text, self._leap(text, at) if len(text) - at > _LONG else at)
        end = whole.start() if whole else len(text)
        if end <= len(text) - self._longest:
            return end
        at = max(at, len(text) - self._longest)
        while at < end and (found := self._beginning(text, at, end)):
            at = found.end()
            if text[at - 1 :] in self._prefixes:
                return at - 1
        return end

    def wake(self, padding: str) -> Wake:
        """Finds an initial, or padding at the end of a chunk, which a target may yet follow."""
        ends = re.escape("".join(sorted(set(padding).difference(self._initials))))
        if not ends:
            return self._beginning
        return re.compile(rf"[{self._class}{ends}](?:\Z|(?<![{ends}]))").search

    def _leap(self, text: str, at: int) -> int:
        """Pass text that holds no target. `str.find` is far quicker than a regex, for as long as initials are rare.

        The window grows with the text that was passed, so that a near target is never paid for with a far search.
        """
        window, credit = _FIRST_WINDOW, _CREDIT
        while at < len(text):
            end = limit = at + window
            for initial in self._initials:
                start = at
                while (found := text.find(initial, start, end)) >= 0:
                    if text.startswith(self.targets, found):
                        end = found
                    elif (credit := credit + found - start - _FALSE_START) < 0:
                        return at
                    start = found + 1
            if end < limit:
                return end
            at, window = limit, window * 8
        return at
