"""Sorts messages into kinds that a template treats alike, so that what was checked on one holds for the others.

A template does not understand text. It can tell two messages apart by their roles and keys, by whitespace at their
ends, and by the words that it searches for, such as `/no_think` or `</think>`. Those words are among its own literals.
"""

from collections.abc import Hashable
from weakref import WeakKeyDictionary

from chatcodec.base.records import Json
from chatcodec.formats.records import Block, Format, markers_in
from chatcodec.learning.profile import Profile
from chatcodec.learning.samples import chat
from chatcodec.masks.thoughts import split_reasoning, text_of

_LONGEST_WORD = 40
_COMMON_TAGS = ("<think>", "</think>")
_known: WeakKeyDictionary[Profile, Traits] = WeakKeyDictionary()


def traits_of(profile: Profile) -> Traits:
    return _known.get(profile) or _known.setdefault(profile, Traits(profile))


class Traits:
    """What one template reacts to."""

    def __init__(self, profile: Profile) -> None:
        self._inline, prober = profile.inline, profile.prober
        self._inner_markers = _inner_markers(profile.format, profile.end_tokens)
        """The markers that a model writes inside a turn. None of them can end it, or open another."""
        block = profile.format.reasoning or Block()
        self._openers = tuple(text.strip() for text in (*block.open, _COMMON_TAGS[0]))
        self._tags = frozenset({*_COMMON_TAGS, *markers_in("".join(block.open + block.close))})
        usual, muted = (prober.text(chat("u"), generate=True, thinking=on) for on in (None, False))
        self.thinks_unasked = not profile.dialect.switch or usual != muted
        literals = {literal.strip() for literal in profile.program.survey.literals if len(literal) <= _LONGEST_WORD}
        words = {text for text in literals if any(map(str.isalpha, text)) and not text.isidentifier()}
        # Each is filed under a character that is rare in prose, so that most are never searched for.
        self._words: dict[str, list[str]] = {}
        for word in sorted({*words, *self._inner_markers, *profile.format.markers}):
            rare = next((each for each in word if not (each.isalnum() or each in " .,'")), max(word))
            self._words.setdefault(rare, []).append(word)

    def words_in(self, text: str) -> tuple[str, ...]:
        return tuple([word for rare, words in self._words.items() if rare in text for word in words if word in text])

    def markers_of(self, answer: str, words: tuple[str, ...]) -> frozenset[str]:
        """Which of an answer's words are markers that the model wrote. A tag of reasoning must come first."""
        markers = self._inner_markers.intersection(words)
        return markers if answer.lstrip().startswith(self._openers) else markers - self._tags

    def plain_role(self, message: Json) -> str | None:
        """The role of a message that is only that and a text, with no outer whitespace and none of the words."""
        text = message.get("content")
        if len(message) != 2 or type(text) is not str or not text or len(text.strip()) != len(text):
            return None
        for rare in self._words:
            if rare in text and self.words_in(text):
                return None
        return message.get("role")

    def kind(self, message: Json) -> tuple[tuple[str, ...], Hashable]:
        """The template's words that a checked message holds, and all else that sets it apart."""
        if role := self.plain_role(message):
            return (), role
        text = message.get("content")
        reasoning, rest = split_reasoning(message, self._inline) if message["role"] == "assistant" else ("", text)
        texts = [text_of(text), *(value for key, value in message.items() if key != "content" and type(value) is str)]
        spaces = [(not each, each[:1].isspace(), each[-1:].isspace()) for each in texts]
        keys = [key for key, value in message.items() if value]
        others = message["role"], type(text) is list, not reasoning, not rest, *keys, *spaces
        return self.words_in("\0".join(texts)), others


def _inner_markers(format: Format, end_tokens: tuple[str, ...]) -> frozenset[str]:
    outer = (format.header, *format.stops, *end_tokens, *format.content.open, *format.content.close)
    return frozenset({*format.markers, *_COMMON_TAGS}).difference(outer, *map(markers_in, outer))
