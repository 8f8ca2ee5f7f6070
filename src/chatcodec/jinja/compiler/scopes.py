"""Maps a template's names to Python variables, and tracks what is known about each at the point being compiled.

Jinja's own analysis (`Symbols`) says which frame a name belongs to, so the scoping rules are Jinja's.

It also works out a function's inputs, its free variables, which is the proof that `ToolListCache` relies on. In

    {% macro show(t) %}{{ prefix }}{{ t.name }}{% endmacro %}{% for t in tools %}{{ show(t) }}{% endfor %}

the loop reads `tools` and `show`, and `show` reads `prefix`. So those three decide all that the loop writes.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import NamedTuple

from jinja2 import nodes
from jinja2.idtracking import VAR_LOAD_ALIAS, VAR_LOAD_PARAMETER, VAR_LOAD_RESOLVE, Symbols

from chatcodec.base.errors import TemplateError
from chatcodec.jinja.compiler.source import PythonSource
from chatcodec.jinja.compiler.values import Kind, Known, KnownLoop, KnownNamespace
from chatcodec.jinja.runtime import costs, library
from chatcodec.jinja.syntax import Survey, walk

_MOST_INPUTS = 64
"""A loop that reads more is never replayed."""


class _InitialValue(NamedTuple):
    """What a variable holds when its frame is entered, and the line that is kept free for saying so."""

    line: int
    code: str
    needs: str
    """The outer variable that it copies, if that may still have its own initial value."""


class NestedFunction(NamedTuple):
    name: str
    header: int
    """The line for its `def`."""
    inputs: set[str]
    """The variables from outside that it reads. It is filled when the body has been compiled."""


class Scopes:
    def __init__(self, source: PythonSource, survey: Survey, defaults: Mapping[str, str]) -> None:
        self.source, self.survey, self._defaults = source, survey, defaults
        self.mutates = any(survey.attributes & names.keys() for names in costs.MUTATORS.values())
        """Whether the template may change a list or dict."""
        self.kinds: dict[str, Kind] = {}
        """By variable, at this point. Jinja resets a loop's variables each round, so one pass is right."""
        self.assigned: set[str] = set()
        """The variables that are sure to have been assigned by this point."""
        self.captures: list[str] | None = None
        """Where in the output each block that is open inside the current loop began. None outside loops."""
        self.reads: set[str] = set()
        """The variables that the current function has read so far."""
        self.macros: dict[str, NestedFunction] = {}
        """By variable, for the variables that no other value is ever assigned to."""
        self.tool_loops: dict[int, NestedFunction] = {}
        """By the line that is to run each."""
        self._frames: list[tuple[Symbols, dict[str, str]]] = []
        self._initial: dict[str, _InitialValue] = {}
        """Those that no code has needed yet, and that are not yet written."""
        self._given: dict[str, str] = {}
        """The variable for each name that is read from the request, on the line `_prologue`."""
        self._prologue = source.write()

    def variable(self, name: str) -> str:
        return self._frames[-1][1][name]

    def read(self, name: str) -> str:
        """The variable for a name whose value is wanted."""
        variable = self.variable(name)
        self.reads.add(variable)
        needed = "" if variable in self.assigned else variable
        while initial := self._initial.pop(needed, None):
            self.source.extend(initial.line, f"{needed} = {initial.code}")
            self.reads.add(initial.code)
            needed = initial.needs
        return variable

    def target(self, node: nodes.Node, kind: Kind = Known.NOTHING) -> str:
        """Code for the left side of an assignment."""
        if isinstance(node, nodes.Tuple):
            return f"({''.join(f'{self.target(each)}, ' for each in node.items)})"
        assert isinstance(node, (nodes.Name, nodes.NSRef))
        if isinstance(node, nodes.NSRef):
            variable = self.read(node.name)
            is_known = isinstance(self.kinds.get(variable), KnownNamespace)
            values = f"{variable}.values" if is_known else f"namespace_of({variable})"
            return f"{values}[{self.source.constant(node.attr)}]"
        if node.name == "loop" and self.captures is not None:
            raise TemplateError("cannot assign to `loop` inside a loop", node.lineno)
        variable = self.variable(node.name)
        self.kinds[variable] = kind
        self.assigned.add(variable)
        return variable

    @contextmanager
    def frame(self, node: nodes.Node, *parameters: str, **branch: str) -> Iterator[None]:
        """The scope of the template, a loop, a macro or a block."""
        is_isolated = isinstance(node, nodes.Block) and not node.scoped
        parent, outer = self._frames[0 if is_isolated else -1] if self._frames else (None, {})
        symbols = Symbols(parent)
        for name in parameters:
            symbols.declare_parameter(name)
        symbols.analyze_node(node, **branch)
        if isinstance(node, nodes.AssignBlock) and node.filter:  # Jinja's analysis forgets the filter's arguments.
            for name in (each.name for each in walk(node.filter) if type(each) is nodes.Name):
                symbols.load(name)
        self._frames.append((symbols, outer | {name: self._declare(name, symbols, outer) for name in symbols.refs}))
        yield
        self._frames.pop()

    def _declare(self, name: str, symbols: Symbols, outer: dict[str, str]) -> str:
        action = symbols.loads[symbols.refs[name]][0]
        first = self._request_variable(name) if action == VAR_LOAD_RESOLVE else ""
        if first and name not in symbols.stores:
            return first
        first, variable = outer[name] if action == VAR_LOAD_ALIAS else first, self.source.variable()
        if action != VAR_LOAD_PARAMETER:
            needs = "" if first in self.assigned else first
            self._initial[variable] = _InitialValue(self.source.write(), first or self.source.undefined(name), needs)
            self.kinds[variable] = self.kinds.get(first, Known.NOTHING)
        return variable

    def _request_variable(self, name: str) -> str:
        source = self.source
        if name not in self._given:
            self._given[name] = source.variable()
            code = f"c.get({source.constant(name)}, {self._default(name)})"
            self._initial[self._given[name]] = _InitialValue(self._prologue, code, "")
        if name == "messages":
            self.kinds[self._given[name]] = Known.MESSAGES
        return self._given[name]

    def _default(self, name: str) -> str:
        if name in ("tools", "documents"):
            return "None"
        if name in self._defaults:
            return self.source.text(self._defaults[name])
        return self.source.constant(library.GLOBALS[name]) if name in library.GLOBALS else self.source.undefined(name)

    @contextmanager
    def function(self) -> Iterator[NestedFunction]:
        """A nested function. It may run after the variables that it sees have changed, so less is known inside."""
        outer, visible = (self.kinds, self.assigned, self.captures, self.reads), self._frames[-1][1]
        loops = {variable: kind for variable, kind in self.kinds.items() if isinstance(kind, KnownLoop)}
        steady = {*self._given.values(), *(visible[name] for name in visible if self.survey.bindings[name] == 1)}
        self.kinds = {variable: kind for variable, kind in self.kinds.items() if variable in steady} | loops
        self.assigned, self.captures, self.reads = set(), None, set()
        with self.source.indented() as header:
            function = NestedFunction(self.source.variable(), header, set())
            yield function
        outside = {*self._given.values(), *(variable for _, frame in self._frames for variable in frame.values())}
        outside.update(variable for loop in loops.values() for variable in (loop.items, loop.index))
        function.inputs.update(self.reads & outside)
        self.kinds, self.assigned, self.captures, self.reads = outer
        self.reads |= function.inputs

    def write_inputs(self) -> None:
        """Hand each tool loop its inputs, and those of its macros. This comes last, as a macro may follow its use."""
        for line, loop in self.tool_loops.items():
            inputs = sorted(loop.inputs)
            for macro in filter(None, map(self.macros.get, inputs)):  # The list grows as it is read.
                if len(inputs) > _MOST_INPUTS:
                    break
                inputs += sorted(macro.inputs.difference(inputs))
            if len(inputs) > _MOST_INPUTS:
                self.source.rewrite(line, f"{loop.name}()")
                continue
            # Such a variable holds its macro, or else what it held before the macro's definition was reached.
            codes = (
                f"MISSING if type({each}) is Macro else {each}" if each in self.macros else each for each in inputs
            )
            self.source.rewrite(
                line, f"list_tools(s, {self.source.constant(object())}, {', '.join([loop.name, *codes])})"
            )
