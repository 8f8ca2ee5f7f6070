"""What the parser reports, in the order in which the model wrote it, and the OpenAI message that this adds up to.

A call is `CallBegun`, any number of `ArgumentText`, and then `CallEnded` or `CallFailed`, with no other event between
them. `TurnEnded` is last. No text is empty, and nothing is ever taken back.
"""

from collections.abc import Iterable

from msgspec import Struct

from chatcodec.base.records import Json


class ReasoningText(Struct, gc=False):
    text: str


class ContentText(Struct, gc=False):
    text: str


class CallBegun(Struct, gc=False):
    index: int
    """Counts the calls that have begun in this turn, from 0."""
    id: str | None
    """None if the call is sent in parts and the model writes its id after the arguments. `CallEnded` then has it."""
    name: str
    unknown_tool: bool = False


class ArgumentText(Struct, gc=False):
    index: int
    text: str


class CallEnded(Struct, gc=False):
    index: int
    id: str
    name: str
    arguments: str
    """A JSON object: the call's `ArgumentText`, joined."""
    unknown_tool: bool = False
    repairs: tuple[str, ...] = ()
    """The slips that were mended in this call, in words."""

    def to_dict(self) -> Json:
        """The call as an OpenAI message holds it."""
        call = {"id": self.id, "type": "function", "function": {"name": self.name, "arguments": self.arguments}}
        return call | {"unknown_tool": True} if self.unknown_tool else call


class CallFailed(Struct, gc=False):
    """A call that is broken or cut. It must not be run."""

    index: int | None
    """None if no `CallBegun` was sent for it."""
    raw: str
    error: str


class TurnEnded(Struct, gc=False):
    stopped: bool
    """The model ended its turn, with a stop or an end token. False if the output merely ran out."""
    repairs: tuple[str, ...] = ()
    """All the repairs of the turn: those of its calls, and those between them."""


type Event = ReasoningText | ContentText | CallBegun | ArgumentText | CallEnded | CallFailed | TurnEnded


def message_of(events: Iterable[Event]) -> Json:
    """The assistant message that these events add up to. It holds whole calls only."""
    content, reasoning, calls, invalid = [], [], [], []
    repairs: list[str] = []
    for event in events:
        if type(event) is ContentText:
            content.append(event.text)
        elif type(event) is ReasoningText:
            reasoning.append(event.text)
        elif type(event) is CallEnded:
            calls.append(event.to_dict())
            repairs += event.repairs
        elif type(event) is TurnEnded:
            repairs = list(event.repairs)
        elif type(event) is CallFailed:
            invalid.append({"raw": event.raw, "error": event.error})
    message: Json = {
        "role": "assistant",
        "content": "".join(content) or None,
        "reasoning_content": "".join(reasoning) or None,
        "tool_calls": calls or None,
    }
    if invalid:
        message["invalid_tool_calls"] = invalid
    if repairs:
        message["repairs"] = repairs
    return message
