"""Jinja statements as the body of one Python function, `render(s, c)`, of the run and the variables.

Everything is written to the one list `out`. A block or macro whose text is wanted as a value is taken back from it.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from jinja2 import nodes
from jinja2.idtracking import VAR_LOAD_ALIAS, VAR_LOAD_PARAMETER, VAR_LOAD_RESOLVE

from chatcodec.base.errors import TemplateError
from chatcodec.jinja.compiler.expressions import LOOKUPS, literal_text, signature_of
from chatcodec.jinja.compiler.printing import Printing
from chatcodec.jinja.compiler.scopes import (
    Kind,
    Known,
    KnownLoop,
    KnownMessage,
    KnownNamespace,
    Scope,
    Source,
    Start,
    Value,
)
from chatcodec.jinja.runtime import library
from chatcodec.jinja.syntax import Survey, is_unsteady, walk

_NODES_PER_STEP = 8


class Statements(Printing):
    def __init__(self, source: Source, survey: Survey, defaults: Mapping[str, str]) -> None:
        super().__init__(source, survey)
        self.defaults = defaults
        self.root = self.scope
        self.given: dict[str, str] = {}
        """The variable for each name that is read from the request."""
        self.prologue = 0
        """The line that reads them."""
        self.captures: list[str] | None = None
        """Where each block that is open inside the current loop began. None outside loops."""

    def template(self, tree: nodes.Template) -> None:
        source = self.source
        source.write("def render(s, c):")
        source.depth += 1
        source.write("; ".join(["out = s.out", *["s.holders = {}"] * self.mutates]))
        self.prologue = source.write()
        self.root.symbols.analyze_node(tree)
        self._enter(self.root)
        self._block_of(tree.body)

    def _default(self, name: str) -> str:
        if name in ("tools", "documents"):
            return "None"
        if name in self.defaults:
            return self.source.text(self.defaults[name])
        return self.source.constant(library.GLOBALS[name]) if name in library.GLOBALS else self.source.undefined(name)

    def _enter(self, scope: Scope) -> None:
        """Give the names of an analysed frame their variables and starting values."""
        source, symbols = self.source, scope.symbols
        for name, reference in symbols.refs.items():
            action, origin = symbols.loads[reference]
            if action == VAR_LOAD_RESOLVE:
                if name not in self.given:
                    self.given[name] = source.variable()
                    code = f"c.get({source.constant(name)}, {self._default(name)})"
                    self.starts[self.given[name]] = Start(self.prologue, code, "")
                start = self.given[name]
                if name == "messages":
                    self.kinds[start] = Known.MESSAGES
                if name not in symbols.stores:
                    scope.variables[reference] = start
                    continue
            else:
                start = scope.variables[origin] if action == VAR_LOAD_ALIAS and origin else ""
            variable = scope.variables[reference] = source.variable()
            if action != VAR_LOAD_PARAMETER:
                needs = "" if start in self.assigned else start
                self.starts[variable] = Start(source.write(), start or source.undefined(name), needs)
                self.kinds[variable] = self.kinds.get(start, Known.NOTHING)
        self.scope = scope

    @contextmanager
    def _frame(self, node: nodes.Node, *parameters: str, parent: Scope | None = None, **branch: str) -> Iterator[Scope]:
        outer, scope = self.scope, Scope(parent or self.scope)
        for name in parameters:
            scope.symbols.declare_parameter(name)
        scope.symbols.analyze_node(node, **branch)
        if isinstance(node, nodes.AssignBlock) and node.filter:  # Jinja's analysis forgets the filter's arguments.
            for name in (each.name for each in walk(node.filter) if type(each) is nodes.Name):
                scope.symbols.load(name)
        self._enter(scope)
        yield scope
        self.scope = outer

    @contextmanager
    def _indented(self, header: str = "pass") -> Iterator[int]:
        line = self.source.write(header)
        self.source.depth += 1
        yield line
        if len(self.source.lines) == line + 1:
            self.source.write()
        self.source.depth -= 1

    def _block_of(self, body: Sequence[nodes.Node]) -> None:
        for node in body:
            if type(node) is not nodes.Output:
                self._flush()
            self.source.origin = node.lineno or self.source.origin
            getattr(self, f"_write_{type(node).__name__.lower()}", self._write_other)(node)
        self._flush()

    def _write_other(self, node: nodes.Node) -> None:
        """`include`, `import` and `extends`."""
        self.source.write(f"raise TypeError({self.source.constant('a chat template cannot load another file')})")

    def _write_output(self, node: nodes.Output) -> None:
        for child in node.nodes:
            self.source.origin = child.lineno or self.source.origin
            self._print(child)

    def _write_if(self, node: nodes.If) -> None:
        kinds, assigned, after = self.kinds, self.assigned, []
        for branch in (node, *node.elif_):
            self.kinds, self.assigned, self.source.origin = dict(kinds), set(assigned), branch.lineno
            with self._indented(f"{'if' if branch is node else 'elif'} {self.truth(branch.test)}:"):
                self._block_of(branch.body)
            after.append((self.kinds, self.assigned))
        self.kinds, self.assigned = dict(kinds), set(assigned)
        if node.else_:
            with self._indented("else:"):
                self._block_of(node.else_)
        for kinds, assigned in after:
            self.kinds = {name: kind for name, kind in self.kinds.items() if kinds.get(name) is kind}
            self.assigned &= assigned

    def _target(self, node: nodes.Node, kind: Kind = Known.NOTHING) -> str:
        if isinstance(node, nodes.Tuple):
            return f"({''.join(f'{self._target(each)}, ' for each in node.items)})"
        assert isinstance(node, (nodes.Name, nodes.NSRef))
        if isinstance(node, nodes.NSRef):
            variable = self.read(node.name)
            is_known = isinstance(self.kinds.get(variable), KnownNamespace)
            values = f"{variable}.values" if is_known else f"namespace_of({variable})"
            return f"{values}[{self.source.constant(node.attr)}]"
        if node.name == "loop" and self.captures is not None:
            raise TemplateError("cannot assign to `loop` inside a loop", node.lineno)
        variable = self.scope.variable(node.name)
        self.kinds[variable] = kind
        self.assigned.add(variable)
        return variable

    def _assign(self, target: nodes.Node, value: Value) -> None:
        self.source.write(f"{self._target(target, value.kind)} = {value.code}")

    def _write_assign(self, node: nodes.Assign) -> None:
        self._assign(node.target, self.value(node.node))

    def _capture(self, node: nodes.AssignBlock | nodes.FilterBlock) -> Value:
        with self._frame(node):
            start, outer = self._store("len(out)"), self.captures
            self.captures = None if outer is None else [*outer, start]
            self._block_of(node.body)
            self.captures = outer
            taken = self.captured(f"s.take({start}, join)")
            self.filtered = taken.code
            return self.value(node.filter) if node.filter else taken

    def _write_assignblock(self, node: nodes.AssignBlock) -> None:
        self._assign(node.target, self._capture(node))

    def _write_filterblock(self, node: nodes.FilterBlock) -> None:
        self._print_value(self._capture(node))

    def _write_with(self, node: nodes.With) -> None:
        values = [self.value(value) for value in node.values]
        with self._frame(node):
            for target, value in zip(node.targets, values, strict=True):
                self._assign(target, value)
            self._block_of(node.body)

    def _write_scope(self, node: nodes.Scope | nodes.Block) -> None:
        isolated = isinstance(node, nodes.Block) and not node.scoped
        with self._frame(node, parent=self.root if isolated else None):
            self._block_of(node.body)

    _write_block = _write_scope

    def _write_scopedevalcontextmodifier(self, node: nodes.ScopedEvalContextModifier) -> None:
        setting, outer = node.options[0].value, self.escaping
        if type(setting) is not nodes.Const:
            raise TemplateError("`autoescape` takes `true` or `false`", node.lineno)
        self.escaping = bool(setting.value)
        self._block_of(node.body)
        self.escaping = outer

    def _write_break(self, node: nodes.Break | nodes.Continue) -> None:
        word = "break" if isinstance(node, nodes.Break) else "continue"
        if self.captures is None:
            raise TemplateError(f"`{word}` is outside a loop", node.lineno)
        if self.captures:
            self.source.write(f"s.take({self.captures[0]}, join)")
        self.source.write(word)

    _write_continue = _write_break

    @contextmanager
    def _function(self) -> Iterator[tuple[str, int]]:
        """A nested function, which may run after the variables that it sees have changed."""
        name, kinds, assigned, captures = self.source.variable(), self.kinds, self.assigned, self.captures
        steady = {*self.given.values()} | {
            self.scope.variable(each)
            for each, count in self.survey.bindings.items()
            if count == 1 and self.scope.symbols.find_ref(each)
        }
        self.kinds = {v: kind for v, kind in kinds.items() if v in steady or isinstance(kind, KnownLoop)}
        self.assigned, self.captures = set(), None
        with self._indented() as header:
            yield name, header
        self.kinds, self.assigned, self.captures = kinds, assigned, captures

    def _macro(self, node: nodes.Macro | nodes.CallBlock) -> str:
        source, signature, start = self.source, signature_of(node), self.nodes
        if len(set(signature.parameters)) < len(signature.parameters):
            raise TemplateError(f"macro {signature.name!r} repeats a parameter", node.lineno)
        names = (*signature.parameters, *signature.extras)
        defaults = dict(zip(reversed(signature.parameters), reversed(node.defaults), strict=False))
        with self._function() as (function, header), self._frame(node, *signature.extras) as scope:
            parameters = [*map(scope.variable, names), f"_={source.constant(signature)}"]
            source.rewrite(header, f"def {function}({', '.join(parameters)}):")
            if self._is_unsteady(node):
                source.unsteady.add(function)
            charge = source.write()
            absent = {name: self._store(f"{scope.variable(name)} is MISSING") for name in defaults}
            for name in names:
                source.write(f"if {scope.variable(name)} is MISSING: {scope.variable(name)} = {source.undefined(name)}")
            for name in reversed(defaults):
                source.write(f"if {absent[name]}: {scope.variable(name)} = {self.code(defaults[name])}")
            self._block_of(node.body)
            source.rewrite(charge, f"s.fuel -= {self._steps_since(start) + 4}; s.fuel < 0 and s.refuel()")
        return function

    def _steps_since(self, start: int) -> int:
        return 1 + (self.nodes - start) // _NODES_PER_STEP

    def _write_macro(self, node: nodes.Macro) -> None:
        macro = self._macro(node)
        self._assign(nodes.Name(node.name, "store", lineno=node.lineno), Value(macro))

    def _write_callblock(self, node: nodes.CallBlock) -> None:
        arguments = self.arguments(node.call, self.kept, caller=self._macro(node))
        self._print_value(Value(f"call(s, {self.code(node.call.node)}{arguments})"))

    def _write_for(self, node: nodes.For) -> None:
        if self._lists_tools(node):
            with self._function() as (function, header):
                self.source.rewrite(header, f"def {function}():")
                self._loop(node, self.value(node.iter), "")
            self.source.write(f"s.list_tools({function})")
            return
        # An empty tuple is quicker to go through than Undefined.
        items = self._getattr(node.iter, "()") if isinstance(node.iter, LOOKUPS) else self.value(node.iter)
        if not node.recursive:
            self._loop(node, items, "")
            return
        with self._function() as (function, header):
            rest, recurse, depth = (self.source.variable() for _ in range(3))
            self.source.rewrite(header, f"def {function}({rest}, {recurse}, depth=0):")
            self.source.write(f"{depth} = depth; s.spend(4)")
            start = self._store("len(out)")
            self._loop(node, Value(rest), f", {recurse}, {depth}")
            self.source.write(f"return s.take({start}, join)")
        self._print_value(Value(f"{function}({items.code}, {function})"))

    def _lists_tools(self, node: nodes.For) -> bool:
        """Whether `ToolListCache` may keep this loop's text, if its closure allows."""
        if type(node.iter) is not nodes.Name or not node.iter.name.endswith("tools") or node.recursive or node.else_:
            return False
        return not self._is_unsteady(node)

    def _is_unsteady(self, node: nodes.Node) -> bool:
        """Whether it asks the clock or chance, which are not in any closure."""
        return self.survey.is_unsteady and any(map(is_unsteady, walk(node)))

    def _loop(self, node: nodes.For, items: Value, recursion: str) -> None:
        source, outer = self.source, self.captures
        lazy = bool(recursion) or (node.test is not None and self._may_change(node.test))
        sequence = self._store(items.code)
        if node.test is not None:
            sequence = self._passing(node, node.test, sequence, lazy)
        empty, start = self._store("True") if node.else_ else "", self.nodes
        loop, message = KnownLoop(sequence, source.variable()), KnownMessage()
        listing, payment = source.write(), source.write()
        with self._indented() as header:
            reads = source.write()
            with self._frame(node, "loop", for_branch="body") as scope:
                self.captures = []
                target = self._target(node.target, message if items.kind is Known.MESSAGES else Known.NOTHING)
                self.kinds[scope.variable("loop")] = Known.NOTHING if lazy else loop
                self._block_of(node.body)
            if empty:
                source.write(f"{empty} = False")
        self.captures = outer
        lines = [
            f"{v} = {target}.get({source.constant(key)}, {source.undefined(key)})" for key, v in message.fields.items()
        ]
        steps = self._steps_since(start)
        paced = f"s.paced({sequence}, {steps})"
        if not lazy:
            if node.test is None and items.kind is not Known.MESSAGES:
                source.rewrite(listing, self._listing(sequence, loop.listed))
            paced = self._prepaid(payment, sequence, steps)
            source.extend(payment, f"{loop.index} = -1")
        if lazy or loop.used_whole:
            whole = scope.variable("loop")
            source.rewrite(header, f"for {target}, {whole} in LoopContext({paced}, Undefined{recursion}):")
        else:
            source.rewrite(header, f"for {target} in {paced}:")
        source.rewrite(reads, "; ".join(lines + [f"{loop.index} += 1"] * loop.indexed) or "pass")
        if empty:
            with self._indented(f"if {empty}:"), self._frame(node, for_branch="else"):
                self._block_of(node.else_)

    def _listing(self, variable: str, by_index: bool = False) -> str:
        """A statement that leaves in `variable` items that have a length, and that the loop cannot change."""
        if self.mutates:
            return f"{variable} = list({variable})"
        return f"if type({variable}) {'is not list' if by_index else 'not in SIZED'}: {variable} = list({variable})"

    def _may_change(self, test: nodes.Node) -> bool:
        """Whether a loop's body can change what its `if` says of later items, which Jinja tests as it goes."""
        survey, changing = self.survey, self.survey.changing

        def changes(node: Any) -> bool:
            if type(node) is nodes.Getattr:
                return node.attr in changing
            if type(node) is nodes.Getitem:
                return bool(changing) and literal_text(node.arg) in (None, *changing)
            return type(node) is nodes.Call and getattr(node.node, "name", "") in survey.bindings

        return self.mutates or any(map(changes, walk(test)))

    def _passing(self, node: nodes.For, test: nodes.Node, every: str, lazy: bool) -> str:
        """A variable with the items that pass the loop's `if`: a list, unless they must be `lazy`."""
        source, start = self.source, self.nodes
        if lazy:
            with self._function() as (function, header), self._frame(node, for_branch="test"):
                source.rewrite(header, f"def {function}():")
                with self._indented() as loop:
                    target = self._target(node.target)
                    source.write(f"if {self.truth(test)}: yield {target}")
                source.rewrite(loop, f"for {target} in s.paced({every}, {self._steps_since(start)}):")
            return self._store(f"{function}()")
        passing = self._store("[]")
        source.write(self._listing(every))
        with self._frame(node, for_branch="test"):
            payment = source.write()
            with self._indented() as loop:
                target = self._target(node.target)
                source.write(f"if {self.truth(test)}: {passing}.append({target})")
        source.rewrite(loop, f"for {target} in {self._prepaid(payment, every, self._steps_since(start))}:")
        return passing

    def _prepaid(self, line: int, sequence: str, steps: int) -> str:
        """Pay on `line` for a whole loop. Returns the code for what it then goes through."""
        self.source.rewrite(line, f"s.fuel -= len({sequence}) * {steps}")
        return f"{sequence} if s.fuel >= 0 else s.overdrawn({sequence}, {steps})"
