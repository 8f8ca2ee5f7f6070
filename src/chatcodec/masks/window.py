"""Lets a rollout render a few of its messages in place of them all, so that a step costs only its new turn.

The text that follows a sampled turn seldom depends on more than the system message and the latest user message. But a
template may number its calls or rounds. So the short render is used for a kind of step only after it has agreed with
the full one, at a time when it left out a step of each kind that the rollout has had.
"""

from collections.abc import Hashable

from msgspec import Struct
from msgspec.structs import replace

from chatcodec.base.records import Json
from chatcodec.masks.thoughts import text_of
from chatcodec.masks.traits import Traits

_SYSTEM_ROLES = ("system", "developer")


class Window(Struct, frozen=True):
    """Which messages of a rollout the short render has, and for which kinds of step it is known to be enough."""

    kept: tuple[int, ...] = ()
    """The leading system messages, and then the latest user message."""
    size: int = 0
    """The messages that have been looked at."""
    seen: frozenset[Hashable] = frozenset()
    proven: frozenset[Hashable] = frozenset()
    is_usable: bool = True

    def over(self, history: list[Json], traits: Traits) -> Window:
        """After a look at the new messages. One that could change how later ones are shown must not be left out."""
        kept, is_usable = list(self.kept), self.is_usable
        for at in range(self.size, len(history)):
            if (role := history[at]["role"]) in _SYSTEM_ROLES:
                is_usable &= kept == [*range(at)] and not any(history[each]["role"] == "user" for each in kept)
                kept += [at] if is_usable else []
            elif role == "user":
                if kept and history[kept[-1]]["role"] == "user":
                    is_usable &= not traits.words_in(text_of(history[kept.pop()].get("content")))
                kept.append(at)
        return replace(self, kept=tuple(kept), size=len(history), is_usable=is_usable)

    def after(self, kind: Hashable, agreed: bool) -> Window:
        """After a step on which the two renders were compared."""
        if kind not in self.seen:
            return replace(self, seen=self.seen | {kind}, proven=frozenset(), is_usable=agreed)
        return replace(self, proven=self.proven | {kind}, is_usable=agreed)
