"""Hides marker text in messages from a template that would refuse it or cut the message there.

A template that refuses an image token in a user's words guards against forged tokens, which spans already rule out. One
that splits an answer at `</think>` cannot tell that the answer only mentions it. The marker is broken up by a filler
for the render, and the prompt gets the text back unchanged.
"""

import re
from collections.abc import Iterable
from functools import partial
from os import urandom

from chatcodec.base.records import Json
from chatcodec.jinja import spans
from chatcodec.request.typed import change_texts

_MARKER = re.compile(r"<\S+>|\[\S+\]")
_FILLER = str(int.from_bytes(urandom(16)))
"""Digits, since no escaping or change of case alters them."""


def hide(text: str, markers: re.Pattern[str]) -> str:
    """The text with each of the markers broken up. The template's own text stays as it is."""
    if not markers.search(text):
        return text
    broken = partial(markers.sub, _broken)
    leaves = spans.leaves(text)
    return spans.join([leaf if type(leaf) is spans.TemplateText else spans.like(leaf, broken(leaf)) for leaf in leaves])


def _broken(found: re.Match[str]) -> str:
    """In the middle too, since a template may look for a part of the marker, such as `/think`."""
    marker, middle = found[0], (len(found[0]) + 1) // 2
    return _FILLER.join((marker[0], marker[1:middle], marker[middle:]))


def hidden(messages: list[Json], literals: Iterable[str]) -> list[Json] | None:
    """A copy in which each marker among the template's `literals` is broken up, or None if the input has none."""
    markers = "|".join(map(re.escape, filter(_MARKER.fullmatch, literals)))
    copy = messages.copy()
    # A match is one character, so that a marker inside another is broken up too.
    change_texts(copy, partial(hide, markers=re.compile(f"(?={markers})." if markers else "(?!)")))
    return None if copy == messages else copy


def restored(pieces: list[str]) -> list[str]:
    return [spans.like(leaf, str.replace(leaf, _FILLER, "")) for leaf in spans.flatten(pieces)]
