"""Turns what the readers find into events. Whatever is written here has been sent, and cannot be taken back."""

from collections.abc import Callable, Container

from msgspec import Struct

from chatcodec.parsing.events import (
    ArgumentText,
    CallBegun,
    CallEnded,
    CallFailed,
    ContentText,
    Event,
    ReasoningText,
)


class TextWriter(Struct):
    """Content or reasoning. Newlines at its end are held back, since a marker after them makes them framing."""

    event: type[ContentText | ReasoningText]
    _events: list[Event]
    skip: int = 0
    """How many of the characters to come are the prompt's own."""
    held: list[str] = []
    begun: bool = False

    def write(self, piece: str, framing: str = "\r\n") -> None:
        if self.skip:
            piece, self.skip = piece[self.skip :], max(0, self.skip - len(piece))
        if body := piece.rstrip(framing):
            self.release(body)
        if len(body) < len(piece):
            self.held.append(piece[len(body) :])

    def release(self, more: str = "") -> None:
        """Send what was held back, and `more` after it."""
        if piece := "".join(self.held) + more:
            self._events.append(self.event(piece))
            self.begun = True
        self.held.clear()


class Draft(Struct, eq=False):
    """A call that is being read, or a value on its own. `parts` join to its JSON."""

    name: str = ""
    id: str = ""
    _events: list[Event] = []
    parts: list[str] = []
    index: int | None = None
    """Set once its `CallBegun` has been sent."""
    sent_id: bool = False

    def write(self, piece: str) -> None:
        self.parts.append(piece)
        if self.index is not None and piece:
            self._events.append(ArgumentText(self.index, piece))


class CallWriter(Struct):
    """Numbers the calls, gives them ids, and sends each one when it is whole or, with `partial_calls`, as it comes."""

    events: list[Event]
    _tools: Container[str]
    _new_id: Callable[[str, int], str]
    partial_calls: bool
    drafts: list[Draft] = []
    """The calls that have begun and are not yet known to be whole. Only the first can be sent in parts."""
    count: int = 0
    _ids: set[str] = set()

    def begin(self, draft: Draft, id_follows: bool = False) -> None:
        """The draft is a call, and its name is known."""
        self.drafts.append(draft)
        if self.partial_calls and len(self.drafts) == 1:
            self._announce(draft, id_follows and not draft.id)

    def accept(self) -> None:
        """The drafts are whole."""
        for draft in self.drafts:
            if draft.index is None:
                self._announce(draft, False)
            self.events.append(self.ended(draft, self.count - 1))
        self.drafts.clear()

    def reject(self, raw: str, error: str) -> None:
        self.events.append(CallFailed(self.drafts[0].index if self.drafts else None, raw, error))
        self.drafts.clear()

    def ended(self, draft: Draft, index: int) -> CallEnded:
        """The draft as it stands."""
        unknown = draft.name not in self._tools
        return CallEnded(index, self._identify(draft, index), draft.name, "".join(draft.parts), unknown)

    def _announce(self, draft: Draft, without_id: bool) -> None:
        draft.index = index = self.count
        self.count += 1
        call_id = None if without_id else self._identify(draft, index)
        self.events.append(CallBegun(index, call_id, draft.name, draft.name not in self._tools))
        so_far, draft.parts = "".join(draft.parts), []
        draft.write(so_far)

    def _identify(self, draft: Draft, index: int) -> str:
        if not draft.sent_id:
            if not draft.id or draft.id in self._ids:
                draft.id = self._new_id(draft.name, index)
            self._ids.add(draft.id)
            draft.sent_id = True
        return draft.id
