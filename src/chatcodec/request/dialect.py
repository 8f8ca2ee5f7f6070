"""How one template wants its input spelled. `learning` fills this in by trial; nothing changes it afterwards."""

from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Literal

from chatcodec.base.records import Json

ABSENT = "absent"
TODAY = "today"
STANDARD_ROLES = ("system", "developer", "user", "assistant", "tool")


@dataclass
class Dialect:
    roles: dict[str, str] = field(default_factory=dict)
    """The roles that count as the template's own text, each with that span."""
    developer: bool = False
    """It has a `developer` role of its own."""
    converses: bool = True
    """It shows each turn of a plain conversation. One for a classifier may show only the last."""
    refuses_samples: bool = False
    """It takes no plain message at all, as one that needs fields of its own in each part. Parts are left as given."""
    shows_names: bool = False
    """It shows the `name` of a message that is no tool result."""
    words: frozenset[str] = frozenset()
    """Its literals and attribute names. A field of a message that is not among them cannot be read."""
    needs_system: bool = False
    fillers: Json = field(default_factory=dict)
    """Variables that it cannot do without, with a value for each: an empty one, or TODAY."""

    wrapped: frozenset[str] = frozenset()
    """The roles whose content cannot be a string."""
    parts: frozenset[str] = frozenset()
    """The roles whose content may be a list of text parts."""
    blank: str = ""
    """The shortest content that it accepts."""

    calls: bool = False
    """It shows an assistant's calls."""
    arguments: Literal["object", "text", "either"] = "object"
    beside_calls: tuple[Any, ...] = (ABSENT, "")
    """The ways to say that a turn with calls has no content: ABSENT, "", None, () or " ". The best is first."""
    ids: Literal["unused", "any", "nine", "named"] = "unused"
    result_role: str | None = None
    result_names: bool = False
    """A tool's result must carry the tool's name."""

    tools_key: str | None = None
    """The variable through which it lists tools, or with `tools_in_system`, the key of the system message."""
    tools_in_system: bool = False
    tools_as: Literal["wrapped", "flat", "text"] = "wrapped"
    blank_system_hides_tools: bool = False
    shows_documents: tuple[bool, ...] = (False, False)
    """Without tools, and with them."""
    shows_any_field: bool = False
    """Of a document, and not only its `text`."""

    reasoning: str | None = None
    """The message key from which it shows reasoning, or with `reasoning_part`, the type of the content part."""
    reasoning_part: bool = False
    needs_reasoning: bool = False
    switch: tuple[str, Any, Any] | None = None
    """The variable that turns thinking on and off, and its two values."""
    mute: str | None = None
    """Where no variable does, the words in the system message that turn thinking off."""
    effort: str | None = None
    """The variable that takes the reasoning effort."""
    efforts: tuple[str, ...] = ()
    """The levels that it tells apart. Empty if it takes any."""

    def blank_variables(self, now: datetime | None) -> Json:
        today = (now or datetime.now()).strftime("%d %b %Y")
        return {name: today if value == TODAY else value for name, value in self.fillers.items()}


class Notes(dict[str, list[int]]):
    """The changes made to a request, each with the messages that it touched."""

    def add(self, change: str, message: int | None = None) -> None:
        places = self.setdefault(change, [])
        if message is not None and message not in places[-1:]:
            places.append(message)

    def forget_messages(self) -> None:
        """Before they are read again."""
        for change in [change for change, at in self.items() if at]:
            del self[change]

    def lines(self) -> list[str]:
        return [f"messages[{', '.join(map(str, at))}]: {change}" if at else change for change, at in self.items()]
