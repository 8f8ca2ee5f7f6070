"""Markdown code in the model's text. What stands in a fence or between backticks is shown, and is no markup."""

import re

from msgspec import Struct

from chatcodec.formats.call_starts import FENCES
from chatcodec.parsing.matching import MORE, NO, REACH

_MARK = "|".join(f"{re.escape(fence[0])}{{{len(fence)},}}+" for fence in FENCES)
# CommonMark, but with any indentation, since fences stand in lists and block quotes too. Models also open a fence at
# the end of a line that announces it with a colon.
_BEFORE = r"[ \t>]*+(?:(?:[-*+]|[0-9]{1,9}[.)])[ \t]++)?|(?P<said>[^`\n]*[:：][ \t]*+)"
_FENCE_LINE = re.compile(rf"^(?:{_BEFORE})(?P<mark>{_MARK})(?P<info>[^`\n]*+)$", re.MULTILINE)
_TICKS = re.compile("`+")
_LINE = re.compile(rf"[^\n]{{0,{REACH}}}").match


class CodeTracker(Struct):
    """Follows a text as it grows. Each piece is looked at once, and only when someone asks."""

    _watched: tuple[str, ...] = ()
    unseen: list[str] = []
    _fence: str = ""
    _line: str = ""
    first: str = ""
    """The first character that is not whitespace."""
    has_watched: bool = False
    margin: str = ""
    """The characters that may stand before the open fence's closing mark."""

    def open_code(self) -> str:
        """The mark of the fence, or the backticks of the span, that the text ends in. Empty if there is none."""
        text = self._line + "".join(self.unseen)
        self.unseen.clear()
        self.first = self.first or text.lstrip()[:1]
        self.has_watched = self.has_watched or any(map(text.__contains__, self._watched))
        lines, _, line = text.rpartition("\n")
        for found in _FENCE_LINE.finditer(lines) if any(map(lines.__contains__, FENCES)) else ():
            margin = " \t>" if ">" in lines[found.start() : found.start("mark")] and not found["said"] else " \t"
            if not self._fence:
                self.margin = margin
                self._fence = "" if found["said"] and " " in found["info"].rstrip() else found["mark"]
            elif found["mark"].startswith(self._fence) and not (found["said"] or found["info"].strip()):
                self._fence = "" if margin == self.margin else self._fence
        span = ""
        for ticks in _TICKS.findall(line):
            span = "" if ticks == span else span or ticks
        self._line = line if len(line) <= REACH else f".{span[:REACH]}."
        return self._fence or span

    @property
    def in_fence(self) -> bool:
        return bool(self._fence)


def fence_line(text: str, at: int, final: bool) -> tuple[int, str, str]:
    """The end of the fence's line that starts here (or `NO`, or `MORE`), its mark, and the text after the mark."""
    if not any(fence.startswith(text[at : at + len(fence)]) for fence in FENCES):
        return NO, "", ""
    line = _LINE(text, at)[0]  # type: ignore[index]
    if at + len(line) == len(text) and not final:
        return MORE, "", ""
    found = _FENCE_LINE.match(line)
    return (at + len(line), found["mark"], found["info"].strip()) if found and not found["said"] else (NO, "", "")
