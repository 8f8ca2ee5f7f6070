"""What the compiler knows while it writes: the code so far, its constants, and each name's variable and kind.

No text of the template enters the Python source. Names become numbered variables and strings numbered constants.
"""

from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any, NamedTuple

from jinja2.idtracking import Symbols
from jinja2.runtime import Undefined

from chatcodec.jinja.spans import TemplateText


class Known(Enum):
    """What a value is sure to be, which lets the compiler leave a check out."""

    NOTHING = auto()
    TEXT = auto()
    NUMBER = auto()
    """An int, a bool or a float."""
    MESSAGES = auto()
    """The request's list of dicts, or a slice of it."""
    FRESH = auto()
    """A list, tuple or dict written out right here, and so paid for."""


@dataclass(eq=False)
class KnownMessage:
    """A loop's current message. It cannot change, so its busiest keys are read once, into `fields`."""

    fields: dict[str, str] = field(default_factory=dict)


@dataclass(eq=False)
class KnownNamespace:
    """`names` are the attributes that it was made with. Nothing can remove one."""

    names: frozenset[str]


@dataclass(eq=False)
class KnownLoop:
    """`loop` over a list: its attributes are sums on the index, and the object is made only if it is used whole."""

    items: str
    index: str
    indexed: bool = False
    listed: bool = False
    """Whether an item is read by its index."""
    used_whole: bool = False


Kind = Known | KnownMessage | KnownNamespace | KnownLoop


class Value(NamedTuple):
    """A Python expression that needs no further parentheses."""

    code: str
    kind: Kind = Known.NOTHING


class Start(NamedTuple):
    """What a variable holds when its frame is entered, and the line that is kept free for saying so."""

    line: int
    code: str
    needs: str
    """The outer variable that it copies, if that may still have its own starting value."""


class Scope:
    """A Jinja frame. Jinja's own analysis says which frame a name belongs to, so the scoping rules are Jinja's."""

    def __init__(self, parent: Scope | None = None) -> None:
        self.symbols: Symbols = Symbols(parent.symbols if parent else None)
        self.variables: dict[str, str] = dict(parent.variables) if parent else {}

    def variable(self, name: str) -> str:
        return self.variables[self.symbols.ref(name)]


class Source:
    """Python source in the making, with the template's line for each line."""

    def __init__(self, with_spans: bool) -> None:
        self.with_spans = with_spans
        self.lines: list[str] = []
        self.origins: list[int] = []
        self.constants: dict[str, Any] = {}
        self.unsteady: set[str] = set()
        """The macros that can write another text for the same arguments."""
        self.depth = 0
        self.origin = 1
        self._additions: dict[int, list[str]] = {}
        self._count = 0
        self._shared: dict[tuple[type, str], str] = {}

    def write(self, code: str = "pass") -> int:
        """Add a line. Returns its number, for `rewrite`."""
        self.lines.append(" " * self.depth + code)
        self.origins.append(self.origin)
        return len(self.lines) - 1

    def rewrite(self, number: int, code: str) -> None:
        line = self.lines[number]
        self.lines[number] = line[: len(line) - len(line.lstrip())] + code

    def extend(self, number: int, code: str) -> None:
        """Add a statement to a line that has only simple ones."""
        self._additions.setdefault(number, []).append(code)

    def code(self) -> str:
        return "\n".join("; ".join([line, *self._additions.get(n, ())]) for n, line in enumerate(self.lines))

    def variable(self) -> str:
        self._count += 1
        return f"v{self._count}"

    def constant(self, value: Any) -> str:
        if value is None or isinstance(value, bool) or (type(value) is int and 0 <= value < 2**63):
            return repr(value)
        name = f"k{len(self.constants)}"
        if isinstance(value, str):
            name = self._shared.setdefault((type(value), value), name)
        self.constants[name] = value
        return name

    def text(self, value: str) -> str:
        """A string of the template's that may reach the prompt."""
        return self.constant(TemplateText(value) if self.with_spans else value)

    def undefined(self, name: str) -> str:
        if (Undefined, name) not in self._shared:
            self._shared[Undefined, name] = self.constant(Undefined(name=name))
        return self._shared[Undefined, name]
