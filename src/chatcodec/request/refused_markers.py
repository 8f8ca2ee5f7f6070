"""Hides marker text in messages from a template that refuses it, such as an image token in a user's words.

Such a template guards against forged tokens, which spans already rule out. The prompt gets the text back unchanged.
"""

import re
from collections.abc import Iterable
from os import urandom

from chatcodec.base.records import Json
from chatcodec.jinja import spans
from chatcodec.request.typed import change_texts

_MARKER = re.compile(r"<\S+>|\[\S+\]")
_FILLER = str(int.from_bytes(urandom(16)))
"""Digits, since no escaping or change of case alters them."""


def hidden(messages: list[Json], literals: Iterable[str]) -> list[Json] | None:
    """A copy in which each marker among the template's `literals` is broken up, or None if the input has none."""
    markers = "|".join(map(re.escape, filter(_MARKER.fullmatch, literals)))
    if not markers:
        return None
    inside = re.compile(f"(?={markers}).")
    found = False

    def hide(leaf: str) -> str:
        nonlocal found
        if type(leaf) is spans.TemplateText or not inside.search(leaf):
            return leaf
        found = True
        return spans.like(leaf, inside.sub(rf"\g<0>{_FILLER}", leaf))

    copy = messages.copy()
    change_texts(copy, lambda text: spans.join([hide(leaf) for leaf in spans.leaves(text)]))
    return copy if found else None


def restored(pieces: list[str]) -> list[str]:
    return [spans.like(leaf, str.replace(leaf, _FILLER, "")) for leaf in spans.flatten(pieces)]
