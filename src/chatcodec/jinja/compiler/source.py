"""The Python source that is being written, and its constants.

No text of the template enters it. Names become numbered variables (`v7`) and strings numbered constants (`k3`).
Besides those it has `s`, the run; `out`, the output; and `t`, a scratch variable that is read right after it is set.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from jinja2 import Undefined

from chatcodec.jinja.runtime.run import SMALL_VALUE_STEPS
from chatcodec.jinja.spans import TemplateText

NODES_PER_STEP = 8


class PythonSource:
    """A line can be left as `pass` and filled in later, when more is known: a loop's price depends on its body."""

    def __init__(self, with_spans: bool) -> None:
        self.with_spans = with_spans
        self.lines: list[str] = []
        self.origins: list[int] = []
        """The template's line for each of `lines`."""
        self.origin = 1
        self.constants: dict[str, Any] = {}
        self.nodes = 0
        """How many lines and nodes of expressions have been compiled. Code is priced by them."""
        self.held = 0
        """In steps: the most memory that the variables and small values of the code so far can take."""
        self._depth = self._variables = 0
        self._shared: dict[tuple[type, str], str] = {}

    def write(self, code: str = "pass") -> int:
        """Add a line. Returns its number, for `rewrite` and `extend`."""
        self.lines.append(" " * self._depth + code)
        self.origins.append(self.origin)
        self.count()
        return len(self.lines) - 1

    def rewrite(self, number: int, code: str) -> None:
        line = self.lines[number]
        self.lines[number] = line[: len(line) - len(line.lstrip())] + code

    def extend(self, number: int, code: str) -> None:
        """Add a statement to a line that has only simple ones."""
        self.lines[number] += f"; {code}"

    @contextmanager
    def indented(self, header: str = "pass") -> Iterator[int]:
        line = self.write(header)
        self._depth += 1
        yield line
        if len(self.lines) == line + 1:
            self.write()
        self._depth -= 1

    def count(self, makes_value: bool = False) -> None:
        """Add a line or a node to the price of the code."""
        self.nodes += 5 if makes_value else 1
        self.held += SMALL_VALUE_STEPS if makes_value else 2

    @contextmanager
    def call_paid(self) -> Iterator[None]:
        """Around the body of a function that may recurse: each call pays for its steps and holds its variables."""
        nodes, held, entry = self.nodes, self.held, self.write()
        yield
        held, steps = self.held - held, self.steps_since(nodes) + 4
        self.rewrite(entry, f"s.held += {held}; s.credit -= {steps}; s.credit < 0 and s.check()")
        self.write(f"s.held -= {held}")

    def steps_since(self, nodes: int) -> int:
        """The price of the code that was compiled since `self.nodes` had this value."""
        return 1 + (self.nodes - nodes) // NODES_PER_STEP

    def variable(self) -> str:
        self._variables += 1
        return f"v{self._variables}"

    def store(self, code: str) -> str:
        """A new variable with this value."""
        self.write(f"{(variable := self.variable())} = {code}")
        return variable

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
