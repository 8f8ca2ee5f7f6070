"""Compiles `{% for %}`.

A loop over items that are known beforehand is a plain Python loop, paid for at once. It must be lazy, and pay as it
goes, if it is recursive or if its body can change which later items pass its `if`.
"""

from collections.abc import Callable, Sequence

from jinja2 import nodes

from chatcodec.base.errors import TemplateError
from chatcodec.jinja.compiler.expressions import ExpressionCompiler
from chatcodec.jinja.compiler.output import OutputWriter
from chatcodec.jinja.compiler.scopes import Scopes
from chatcodec.jinja.compiler.source import PythonSource
from chatcodec.jinja.compiler.values import Expression, Known, KnownLoop, KnownMessage
from chatcodec.jinja.syntax import literal_text, walk

type BlockWriter = Callable[[Sequence[nodes.Node]], None]


class Loops:
    def __init__(
        self,
        source: PythonSource,
        scopes: Scopes,
        expressions: ExpressionCompiler,
        output: OutputWriter,
        block: BlockWriter,
    ) -> None:
        self._source, self._scopes, self._expressions, self._output = source, scopes, expressions, output
        self._block = block

    def write(self, node: nodes.For) -> None:
        source = self._source
        if node.recursive:
            items = self._expressions.code(node.iter)
            with self._scopes.function() as function:
                rest, recurse, depth = (source.variable() for _ in range(3))
                source.rewrite(function.header, f"def {function.name}({rest}, {recurse}, depth=0):")
                source.write(f"{depth} = depth")
                start = source.store("len(out)")
                with source.call_paid():
                    self._loop(node, Expression(rest), f", {recurse}, {depth}")
                source.write(f"return s.take({start}, join)")
            self._output.print_value(Expression(f"{function.name}({items}, {function.name})"))
        elif type(node.iter) is nodes.Name and node.iter.name.endswith("tools") and not node.else_:
            with self._scopes.function() as function:  # `ToolListCache` may replay it.
                source.rewrite(function.header, f"def {function.name}():")
                self._loop(node, self._expressions.value(node.iter))
            self._scopes.tool_loops[source.write()] = function
        else:
            self._loop(node, self._expressions.value(node.iter, "()"))  # That is quicker to go through than Undefined.

    def write_jump(self, node: nodes.Break | nodes.Continue) -> None:
        word, captures = "break" if isinstance(node, nodes.Break) else "continue", self._scopes.captures
        if captures is None:
            raise TemplateError(f"`{word}` is outside a loop", node.lineno)
        self._source.write(f"s.take({captures[0]}, join); {word}" if captures else word)

    def _loop(self, node: nodes.For, items: Expression, recursion: str = "") -> None:
        source, scopes, outer = self._source, self._scopes, self._scopes.captures
        lazy = bool(recursion) or (node.test is not None and self._may_change(node.test))
        sequence = source.store(items.code)
        if node.test is not None:
            sequence = self._passing(node, node.test, sequence, lazy)
        empty, start = source.store("True") if node.else_ else "", source.nodes
        loop, message = KnownLoop(sequence, source.variable()), KnownMessage()
        listing, payment = source.write(), source.write()
        with source.indented() as header:
            reads = source.write()
            with scopes.frame(node, "loop", for_branch="body"):
                scopes.captures, whole = [], scopes.variable("loop")
                target = scopes.target(node.target, message if items.kind is Known.MESSAGES else Known.NOTHING)
                scopes.kinds[whole] = Known.NOTHING if lazy else loop
                self._block(node.body)
            if empty:
                source.write(f"{empty} = False")
        scopes.captures, steps = outer, source.steps_since(start)
        paced = f"s.paced({sequence}, {steps})" if lazy else self._prepaid(payment, sequence, steps)
        source.extend(payment, f"{loop.index} = -1")
        if not lazy and node.test is None and items.kind is not Known.MESSAGES:
            source.rewrite(listing, self._listed(sequence, loop.listed))
        for key, variable in message.fields.items():
            source.extend(reads, f"{variable} = {target}.get({source.constant(key)}, {source.undefined(key)})")
        if loop.indexed:
            source.extend(reads, f"{loop.index} += 1")
        if lazy or loop.used_whole:
            target, paced = f"{target}, {whole}", f"LoopContext({paced}, Undefined{recursion})"
        source.rewrite(header, f"for {target} in {paced}:")
        if empty:
            with source.indented(f"if {empty}:"), scopes.frame(node, for_branch="else"):
                self._block(node.else_)

    def _listed(self, variable: str, by_index: bool = False) -> str:
        """A statement that leaves in `variable` items that have a length, and that the loop cannot change."""
        if self._scopes.mutates:
            return f"{variable} = s.listed({variable})"
        return f"if type({variable}) {'is not list' if by_index else 'not in SIZED'}: {variable} = s.listed({variable})"

    def _may_change(self, test: nodes.Node) -> bool:
        """Whether a loop's body can change what its `if` says of later items, which Jinja tests as it goes."""
        survey, changing = self._scopes.survey, self._scopes.survey.changing

        def changes(node: nodes.Node) -> bool:
            if type(node) is nodes.Getattr:
                return node.attr in changing
            if type(node) is nodes.Getitem:
                return bool(changing) and literal_text(node.arg) in (None, *changing)
            return type(node) is nodes.Call and getattr(node.node, "name", "") in survey.bindings

        return self._scopes.mutates or any(map(changes, walk(test)))

    def _passing(self, node: nodes.For, test: nodes.Node, every: str, lazy: bool) -> str:
        """A variable with the items that pass the loop's `if`: a list, unless they must be `lazy`."""
        source, scopes, start = self._source, self._scopes, self._source.nodes
        with scopes.function() as function, scopes.frame(node, for_branch="test"):
            source.rewrite(function.header, f"def {function.name}():")
            with source.indented() as header:
                target = scopes.target(node.target)
                source.write(f"if {self._expressions.truth(test)}: yield {target}")
            source.rewrite(header, f"for {target} in s.paced({every}, {source.steps_since(start)}):")
        return source.store(f"{function.name}()" if lazy else f"list({function.name}())")

    def _prepaid(self, line: int, sequence: str, steps: int) -> str:
        """Pay on `line` for a whole loop. Returns the code for what it then goes through."""
        self._source.rewrite(line, f"s.credit -= len({sequence}) * {steps}")
        return f"{sequence} if s.credit >= 0 else s.overdrawn({sequence}, {steps})"
