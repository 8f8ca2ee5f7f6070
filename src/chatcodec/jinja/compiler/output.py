"""Compiles what a template prints to code that adds to the list `out`. Neighbours are written in one statement.

Without spans they become one string, which is paid for. So a render that has paid for nothing large has no large piece.
"""

from itertools import groupby

from jinja2 import nodes

from chatcodec.jinja.compiler.calls import macro_call
from chatcodec.jinja.compiler.expressions import ExpressionCompiler
from chatcodec.jinja.compiler.source import NODES_PER_STEP, PythonSource
from chatcodec.jinja.compiler.values import LONGEST_INLINE_SUM, Expression, Known, as_text, formatted, paid, twice
from chatcodec.jinja.runtime.run import SMALL_PIECE
from chatcodec.jinja.syntax import chain, literal_text


class OutputWriter:
    def __init__(self, source: PythonSource, expressions: ExpressionCompiler) -> None:
        self._source, self._expressions = source, expressions
        self._pending: list[Expression] = []
        self._literal = ""
        """It follows `_pending`. Neither is written yet, so that neighbours become one piece."""
        self._pending_origin = 0
        """The line of the one pending value that can fail, if there is one."""

    def print(self, node: nodes.Node) -> None:
        expressions = self._expressions
        if type(node) is nodes.TemplateData:
            self._literal += node.data
        elif expressions.escaping:
            self.flush()
            self._source.write(f"out.append(s.text(escape(s, {expressions.code(node)})))")
        elif (literal := literal_text(node)) is not None:
            self._literal += literal
        elif type(node) is nodes.Concat:
            for operand in node.nodes:
                self.print(operand)
        elif type(node) is nodes.Filter and node.name in ("safe", "string") and node.node and not node.args:
            self.print(node.node)
        elif direct := macro_call(expressions, node):
            self.flush()
            self._source.write(direct)
        elif type(node) is nodes.Add:
            self._print_sum(chain(node))
        else:
            self.print_value(expressions.value(node))

    def print_value(self, value: Expression) -> None:
        can_fail = not value.code.isidentifier()
        if (can_fail and self._pending_origin) or len(self._pending) >= LONGEST_INLINE_SUM:
            self.flush()
        self._queue_literal()
        if self._source.with_spans:
            first, again = twice(value.code)
            value = Expression(f"({again} if type({first}) in UNESCAPED else s.text({again}))", Known.TEXT)
        self._pending.append(value)
        if can_fail:
            self._pending_origin = self._source.origin

    def flush(self) -> None:
        self._queue_literal()
        source, pending = self._source, self._pending
        if not pending:
            return
        origin, source.origin = source.origin, self._pending_origin or source.origin
        source.nodes += NODES_PER_STEP * len(pending)  # Each piece stays in memory.
        codes = [value.code if source.with_spans else as_text(value) for value in pending]
        if source.with_spans:
            source.write(f"out.append({codes[0]})" if len(codes) == 1 else f"out.extend(({', '.join(codes)}))")
        elif len(codes) == 1 and pending[0].kind is not Known.NUMBER:
            is_small_literal = len(source.constants.get(codes[0], "")) in range(1, SMALL_PIECE)
            source.write(f"out.append({codes[0] if is_small_literal else paid(codes[0], SMALL_PIECE)})")
        else:
            source.write(f"out.append({paid(formatted(codes), SMALL_PIECE)})")
        source.origin, self._pending, self._pending_origin = origin, [], 0

    def _queue_literal(self) -> None:
        if self._literal:
            self._pending.append(Expression(self._source.text(self._literal), Known.TEXT))
            self._literal = ""

    def _print_sum(self, operands: list[nodes.Expr]) -> None:
        """Where all operands are strings, they go to the output with no partial sums, and with spans no `Mixed`."""
        source = self._source
        self.flush()
        codes, pieces, checked = [], [], []
        for is_literal, run in groupby(operands, lambda operand: literal_text(operand) is not None):
            members = list(run)
            values = [
                code if code.isidentifier() else source.store(code) for code in map(self._expressions.code, members)
            ]
            codes += values
            pieces += [source.text("".join(literal_text(each) or "" for each in members))] if is_literal else values
            checked += [] if is_literal else values
        otherwise = f"s.text(add(s, {', '.join(codes)}))"
        source.nodes += NODES_PER_STEP * len(pieces)
        if source.with_spans:
            check = " and ".join(f"type({code}) in UNESCAPED" for code in checked) or "True"
            source.write(f"out.extend(({', '.join(pieces)},) if {check} else ({otherwise},))")
        elif len(pieces) > LONGEST_INLINE_SUM:
            source.write(f"out.append({otherwise})")
        else:
            check = " is ".join([*(f"type({code})" for code in checked), "str"])
            source.write(f"out.append({paid(formatted(pieces), SMALL_PIECE)} if {check} else {otherwise})")
