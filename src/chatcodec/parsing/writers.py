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
from chatcodec.parsing.fences import CodeTracker

LOOSE_JSON = "the JSON was not strict"
NO_ARGUMENTS = "the arguments were left out"
QUOTED_ARGUMENTS = "the arguments were not an object"
NO_SECTION_CLOSER = "the section's closer was left out"
PLAIN_QUOTES = "a string was in plain quotes"
OTHER_KEY = "`arguments` and `parameters` were confused"
CERTAIN_REPAIRS = frozenset({LOOSE_JSON, NO_ARGUMENTS, QUOTED_ARGUMENTS, NO_SECTION_CLOSER, PLAIN_QUOTES, OTHER_KEY})
"""The text can mean nothing else, so these need no schema to confirm them. Some templates need them themselves."""


class Repairs(Struct):
    """The repairs of one turn."""

    allowed: bool = True
    made: list[str] = []
    pending: dict[str, None] = {}
    """Those of the call that is being read, in order."""
    has_closer_inside: bool = False
    """A raw value of that call holds its own closer, which may mean that the next key is missing."""
    scans: int = 8
    """How many more raw values may look in vain for their closer, up to the end. This keeps the work linear."""

    @property
    def in_doubt(self) -> bool:
        """Whether the tool's schema must confirm the call that is being read."""
        return not CERTAIN_REPAIRS.issuperset(self.pending)

    def note(self, repair: str) -> None:
        self.pending[repair] = None

    def take(self) -> tuple[str, ...]:
        taken, self.has_closer_inside = tuple(self.pending), False
        self.pending.clear()
        return taken


class TextWriter(Struct):
    """Content or reasoning. Newlines at its end are held back, since a marker after them makes them framing."""

    event: type[ContentText | ReasoningText]
    _events: list[Event]
    code: CodeTracker
    skip: int = 0
    """How many of the characters to come are the prompt's own."""
    held: list[str] = []
    begun: bool = False

    def write(self, piece: str, framing: str = "\r\n") -> None:
        self.code.unseen.append(piece)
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
    live: bool = False
    """What is written goes out at once."""
    sent: int = 0
    """How many characters have gone out."""
    repairs: tuple[str, ...] = ()

    def write(self, piece: str, last: bool = False) -> None:
        """The `last` piece's closing brace is held back, so that a call which then fails never looks whole."""
        self.parts.append(piece)
        if self.live:
            self.live = not last
            self.send(piece[:-1] if last else piece)

    def go_live(self) -> None:
        """The arguments are where they belong, so that they can be sent as they come, if the call has begun."""
        if self.index is not None and not self.live:
            self.live = True
            self.send(self.joined())

    def send(self, piece: str) -> None:
        if piece:
            self.sent += len(piece)
            self._events.append(ArgumentText(self.index or 0, piece))

    def joined(self) -> str:
        self.parts[:] = [text := "".join(self.parts)]
        return text


class CallWriter(Struct):
    """Numbers the calls, gives them ids, and sends each one when it is whole or, with `partial_calls`, as it comes."""

    events: list[Event]
    _tools: Container[str]
    _new_id: Callable[[str, int], str]
    partial_calls: bool
    repairs: Repairs
    drafts: list[Draft] = []
    """The calls that have begun and are not yet known to be whole. Only the first can be sent in parts."""
    count: int = 0
    failed: bool = False
    holding: bool = False
    """The calls that are being read may yet prove to be text, so none of them is sent in parts."""
    _ids: set[str] = set()

    def begin(self, draft: Draft, id_follows: bool = False) -> None:
        """The draft is a call, and its name is known."""
        self.drafts.append(draft)
        if self.partial_calls and not self.holding and len(self.drafts) == 1:
            self._announce(draft, id_follows and not draft.id)

    def accept(self) -> None:
        """The drafts are whole."""
        for draft in self.drafts:
            if draft.index is None:
                self._announce(draft, False)
            call = self.ended(draft, self.count - 1)
            draft.send(call.arguments[draft.sent :])
            self.events.append(call)
            self.repairs.made += call.repairs
        self.drafts.clear()

    def reject(self, raw: str, error: str) -> None:
        self.events.append(CallFailed(self.drafts[0].index if self.drafts else None, raw, error))
        self.failed = True
        self.discard()

    def discard(self) -> None:
        self.drafts.clear()
        self.repairs.take()

    def ended(self, draft: Draft, index: int) -> CallEnded:
        """The draft as it stands."""
        unknown = draft.name not in self._tools
        return CallEnded(index, self._identify(draft, index), draft.name, draft.joined(), unknown, draft.repairs)

    def _announce(self, draft: Draft, without_id: bool) -> None:
        draft.index = index = self.count
        self.count += 1
        call_id = None if without_id else self._identify(draft, index)
        self.events.append(CallBegun(index, call_id, draft.name, draft.name not in self._tools))

    def _identify(self, draft: Draft, index: int) -> str:
        if not draft.sent_id:
            if not draft.id or draft.id in self._ids:
                draft.id = self._new_id(draft.name, index)
            self._ids.add(draft.id)
            draft.sent_id = True
        return draft.id
