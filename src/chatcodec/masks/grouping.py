"""Groups a conversation's turns into samples, from the last turn back.

A sample ends with a turn that follows exactly its prompt at inference. The turn before it joins the sample if its own
prompt and text are the start of the sample's ids, and otherwise it ends another sample.

Checking each turn that way would take time in the square of their number. So only the latest turn of each kind is
checked, and vouches for the earlier ones of that kind: a template that rewrites history as it grows shows that at the
latest turn as well. In 500 steps of a tool loop, three turns are checked.
"""

from collections.abc import Hashable, Iterable
from typing import NamedTuple

from chatcodec.masks.conversation import Conversation
from chatcodec.masks.drafts import ending_with
from chatcodec.masks.repairs import APART
from chatcodec.masks.thoughts import LEFT_OUT, shows_reasoning
from chatcodec.masks.tokenizing import Part, Tokenized, Tokenizing
from chatcodec.request.dialect import Notes

_UNSHOWN = "the template shows no turn for this message, so it is not trained on"


class Group(NamedTuple):
    """The turns that one sample trains on."""

    tokenized: Tokenized
    parts: list[Part]
    notes: Notes


class Grouper:
    """`turns` are the messages that are still to be put in a sample. It takes them from the end."""

    def __init__(self, chat: Conversation, turns: list[int], tokenizing: Tokenizing) -> None:
        self._chat, self._turns, self._tokenizing = chat, turns, tokenizing
        self._checked: tuple[int, Tokenized | None] = -1, None

    def take(self, keeps_rest: bool) -> Group | None:
        """The last turn and all that can share its sample. None if the template shows nothing of that turn."""
        turns = self._turns
        if not (last := self.ending_with(at := turns.pop(), keeps_rest)):
            return None
        taken, proven, source = [(at, last)], set[Hashable](), last
        while turns:
            at = turns[-1]
            if at >= source.draft.first and at in source.turns:  # It is one turn with the message after it.
                taken.append((at, source))
            elif (kind := self._kind(last, at)) in proven:
                taken.append((at, last))
            elif own := self.ending_with(at, False):
                if own.ids != last.ids[: len(own.ids)]:
                    break
                if own.turns[at] == last.turns.get(at):
                    proven.add(kind)
                taken.append((at, source := own))
            turns.pop()
        return group(self._chat, last, reversed(taken))

    def ending_with(self, at: int, keeps_rest: bool) -> Tokenized | None:
        if keeps_rest or self._checked[0] != at:  # A turn that did not join one sample ends the next.
            draft = ending_with(self._chat, at, keeps_rest)
            self._checked = at, draft and self._tokenizing.run(self._chat, draft)
        return self._checked[1]

    def _kind(self, sample: Tokenized, at: int) -> Hashable:
        """What a turn is, what is beside it, and the tokens at its edges in this sample."""
        if not (found := sample.messages.get(at)):
            return at
        chat, start, end = self._chat, found[0].tokens.start, found[-1].tokens.end
        before, after = chat.kinds[at - 1][1] if at else None, chat.messages[at + 1]["role"]
        is_shown = shows_reasoning(sample.text_of(at), chat.messages[at], chat.inline)
        edges = *sample.ids[max(start - 2, 0) : start], *sample.ids[end - 1 : end]
        return chat.kinds[at], before, after, chat.latest_words[at], is_shown, len(found), edges


def group(chat: Conversation, sample: Tokenized, turns: Iterable[tuple[int, Tokenized]]) -> Group:
    """Each of the `turns`, in order, comes with the start of the sample in which it was found."""
    parts, notes = [], Notes(sample.draft.notes)
    for at, source in turns:
        if at not in source.turns:
            notes.add(_UNSHOWN, at)
            continue
        parts += source.turns[at]
        if source is not sample and at in source.draft.notes.get(APART, ()):
            notes.add(APART, at)
        if not shows_reasoning(source.text_of(at), chat.messages[at], chat.inline):
            notes.add(LEFT_OUT, at)
    return Group(sample, parts, notes)
