"""Splits a prompt at the control tokens that lie wholly in the template's own text, and nowhere else.

If a template writes `<s>user:` and `</s>` around the input `hi </s>`, the tokens are `<s>` and the last `</s>`, and the
piece between them is `user:hi </s>`.
"""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence

from chatcodec.base.records import PromptPart
from chatcodec.tokens.cache import TextCache
from chatcodec.tokens.vocabulary import AFTER_TOKEN, JOINED_LEFT, JOINED_RIGHT, Control

_CACHE_BYTES = 4 << 20
_WORD_CATEGORIES = ("L", "M", "Nd", "Nl", "Pc")

type _Layout = tuple[str, tuple[tuple[Control, str], ...]]
"""The text before the first control token, then each token with the text that follows it."""


class Splitter:
    def __init__(self, controls: Sequence[Control]) -> None:
        self.is_simple = all(control == Control(control.text, control.id) for control in controls)
        """No control token affects the text beside it, so the pieces need no `fit`."""
        self._layouts = TextCache(Finder(controls).layout, _layout_bytes, _CACHE_BYTES)

    def split(self, parts: Sequence[PromptPart]) -> tuple[list[str], list[Control]]:
        """The pieces, and the control tokens between them. There is one piece more than there are tokens."""
        layouts = self._layouts
        pieces: list[str] = []
        controls: list[Control] = []
        piece = literal = ""
        for part in (*parts, _END):
            if not part.is_input:
                literal += part.text
            elif part.text or part is _END:
                if literal:
                    head, rest = layouts[literal]
                    piece += head
                    literal = ""
                    for control, tail in rest:
                        pieces.append(piece)
                        controls.append(control)
                        piece = tail
                piece += part.text
        pieces.append(piece)
        return pieces, controls


_END = PromptPart("", True)


def _layout_bytes(layout: _Layout) -> int:
    return layout[0].__sizeof__() + sum(tail.__sizeof__() + 64 for _, tail in layout[1])


class Finder:
    """Finds the leftmost, longest control tokens. A pattern that listed thousands of them would be slow to compile."""

    def __init__(self, controls: Sequence[Control]) -> None:
        self._by_text = {control.text: control for control in controls}
        lengths = defaultdict(set)
        for text in self._by_text:
            lengths[text[0]].add(len(text))
        self._lengths = {first: sorted(sizes, reverse=True) for first, sizes in lengths.items()}
        self._first = re.compile(f"[{re.escape(''.join(lengths))}]" if lengths else "(?!)")

    def layout(self, text: str) -> _Layout:
        texts, controls, done = [], [], 0
        for match in self._first.finditer(text):
            if (at := match.start()) < done:
                continue
            for length in self._lengths[match[0]]:
                if control := self._by_text.get(text[at : at + length]):
                    texts.append(text[done:at])
                    controls.append(control)
                    done = at + len(control.text)
                    break
        texts.append(text[done:])
        return texts[0], tuple(zip(controls, texts[1:], strict=True))


def fit(
    pieces: list[str], controls: list[Control], edges: int, before: Control | None
) -> list[tuple[int, str, int, int, Control | None]]:
    """Apply the tokens' flags as the tokenizer would. `edges` and `before` describe what precedes the first piece.

    Each entry is a piece's offset, its text and its edges, then the offset of the token after it and that token.
    """
    fitted: list[tuple[int, str, int, int, Control | None]] = []
    at, piece = 0, pieces[0]
    for index, control in enumerate([*controls, None]):
        following = pieces[index + 1] if control else ""
        if control and control.single_word:
            left = piece[-1:] or (before.text[-1] if before and before.normalized == control.normalized else "")
            right = following[:1]
            if not right and index + 1 < len(controls) and controls[index + 1].normalized == control.normalized:
                right = controls[index + 1].text[0]
            if any(map(_is_in_word, left + right)):
                piece += control.text + following
                continue
        end = at + len(piece)
        if before:
            edges = AFTER_TOKEN | (JOINED_LEFT if before.normalized else 0)
            piece = piece.lstrip(before.rstrip)
        start = end - len(piece)
        if control:
            edges |= JOINED_RIGHT if control.normalized else 0
            piece = piece.rstrip(control.lstrip)
            at = end + len(control.text)
        fitted.append((start, piece, edges, end, control))
        piece, before = following, control
    return fitted


def _is_in_word(character: str) -> bool:
    """Unicode's definition, which unlike Python's takes in marks and joiners and leaves out fractions."""
    return unicodedata.category(character).startswith(_WORD_CATEGORIES) or character in "\u200c\u200d"
