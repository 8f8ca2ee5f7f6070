"""The message as it grows, and the deltas that tell a client of it."""

from collections.abc import Callable, Container
from typing import Any

from msgspec import Struct

from chatcodec.parsing.cursor import ARGUMENTS

CONTENT = "content"
REASONING = "reasoning_content"


class Text(Struct):
    """Content or reasoning. Newlines at its end are held back, since a marker after them makes them framing."""

    field: str
    _deltas: list[dict[str, Any]]
    parts: list[str] = []
    held: list[str] = []
    skip: int = 0
    """How many of the characters to come are the prompt's own."""

    def write(self, piece: str, framing: str = "\r\n") -> None:
        if self.skip:
            piece, self.skip = piece[self.skip :], max(0, self.skip - len(piece))
        body = piece.rstrip(framing)
        if body and self.held:
            self.held.append(body)
            self.release()
        elif body:
            self.parts.append(body)
            self._deltas.append({self.field: body})
        if len(body) < len(piece):
            self.held.append(piece[len(body) :])

    def release(self) -> None:
        """Send what was held back."""
        if piece := "".join(self.held):
            self.parts.append(piece)
            self._deltas.append({self.field: piece})
        self.held.clear()


class Draft(Struct, eq=False):
    """A call that is being read. `parts` join to its arguments as JSON."""

    _deltas: list[dict[str, Any]]
    name: str
    id: str
    parts: list[str] = []
    index: int | None = None
    """Its place among the deltas, once the first has been sent."""
    sent_id: bool = False

    def write(self, piece: str) -> None:
        self.parts.append(piece)
        if self.index is not None and piece:
            self._deltas.append(arguments_delta(self.index, piece))


def arguments_delta(index: int | None, piece: str) -> dict[str, Any]:
    return {"tool_calls": [{"index": index, "function": {ARGUMENTS: piece}}]}


class Message(Struct):
    """Nothing that has gone into `deltas` is ever taken back."""

    deltas: list[dict[str, Any]]
    content: Text
    reasoning: Text
    _tools: Container[str]
    _new_id: Callable[[str, int], str]
    partial_calls: bool
    calls: list[dict[str, Any]] = []
    invalid: list[dict[str, str]] = []
    drafts: list[Draft] = []
    """The calls that have begun and are not yet known to be whole."""
    announced: int = 0
    _ids: set[str] = set()

    def begin(self, draft: Draft, id_follows: bool = False) -> None:
        """The draft is a call, and its name is known."""
        self.drafts.append(draft)
        if self.partial_calls:
            self._announce(draft, id_follows and not draft.id)

    def accept(self) -> None:
        """The drafts are whole."""
        for draft in self.drafts:
            if draft.index is None:
                call = self._announce(draft, False)
            else:
                if not draft.sent_id:
                    self.deltas.append({"tool_calls": [{"index": draft.index, "id": self._identify(draft)}]})
                call = self._call(draft)
            self.calls.append(call)
        self.drafts.clear()

    def reject(self, raw: str, error: str) -> None:
        self.drafts.clear()
        self.invalid.append({"raw": raw, "error": error})

    def to_dict(self, with_drafts: bool = False) -> dict[str, Any]:
        calls = list(self.calls)
        for draft in self.drafts if with_drafts else ():
            self._identify(draft)
            calls.append(self._call(draft))
        message: dict[str, Any] = {
            "role": "assistant",
            CONTENT: "".join(self.content.parts) or None,
            REASONING: "".join(self.reasoning.parts) or None,
            "tool_calls": calls or None,
        }
        if self.invalid:
            message["invalid_tool_calls"] = list(self.invalid)
        return message

    def _announce(self, draft: Draft, without_id: bool) -> dict[str, Any]:
        draft.index = self.announced
        self.announced += 1
        if not without_id:
            self._identify(draft)
        call = self._call(draft)
        delta = {"index": draft.index, **call, "function": call["function"].copy()}
        if without_id:
            del delta["id"]
        self.deltas.append({"tool_calls": [delta]})
        return call

    def _identify(self, draft: Draft) -> str:
        if not draft.sent_id:
            if not draft.id or draft.id in self._ids:
                draft.id = self._new_id(draft.name, draft.index or 0)
            self._ids.add(draft.id)
            draft.sent_id = True
        return draft.id

    def _call(self, draft: Draft) -> dict[str, Any]:
        function = {"name": draft.name, ARGUMENTS: "".join(draft.parts)}
        call: dict[str, Any] = {"id": draft.id, "type": "function", "function": function}
        if draft.name not in self._tools:
            call["unknown_tool"] = True
        return call
