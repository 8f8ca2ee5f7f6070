"""Compiles what a template prints to code that adds to the list `out`. Neighbours are written in one statement.

Without spans they become one string, which is paid for. So a render that has paid for nothing large has no large piece.
"""

from collections.abc import Iterable
from itertools import groupby

from jinja2 import nodes

from chatcodec.jinja.compiler.calls import macro_call
from chatcodec.jinja.compiler.expressions import Expressions
from chatcodec.jinja.compiler.source import PythonSource
from chatcodec.jinja.compiler.values import LONGEST_INLINE_SUM, Known, Value, paid, twice
from chatcodec.jinja.runtime.run import SMALL
from chatcodec.jinja.syntax import chain, literal_text


def _formatted(codes: Iterable[str]) -> str:
    """Code for the values as one string. An f-string is the quickest way, and generated code has no quotes."""
    return "f'" + "".join(f"{{({code})}}" for code in codes) + "'"


class Output:
    def __init__(self, source: PythonSource, expressions: Expressions) -> None:
        self._source, self._expressions = source, expressions
        self._pending: list[Value] = []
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
            self._source.write(f"out.append(s.made(str(escaped(text({expressions.code(node)})))))")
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

    def print_value(self, value: Value) -> None:
        can_fail = not value.code.isidentifier()
        if (can_fail and self._pending_origin) or len(self._pending) >= LONGEST_INLINE_SUM:
            self.flush()
        self._queue_literal()
        if self._source.with_spans:
            first, again = twice(value.code)
            value = Value(f"({again} if type({first}) in UNESCAPED else s.made(str({again})))", Known.TEXT)
        self._pending.append(value)
        if can_fail:
            self._pending_origin = self._source.origin

    def flush(self) -> None:
        self._queue_literal()
        source, pending = self._source, self._pending
        if not pending:
            return
        origin, source.origin = source.origin, self._pending_origin or source.origin
        codes = [value.code for value in pending]
        if source.with_spans:
            source.write(f"out.append({codes[0]})" if len(codes) == 1 else f"out.extend(({', '.join(codes)}))")
        elif len(codes) == 1 and pending[0].kind is Known.TEXT:
            is_small_literal = len(source.constants.get(codes[0], "")) in range(1, SMALL)
            source.write(f"out.append({codes[0] if is_small_literal else paid(codes[0])})")
        else:
            source.write(f"out.append({paid(_formatted(codes))})")
        source.origin, self._pending, self._pending_origin = origin, [], 0

    def _queue_literal(self) -> None:
        if self._literal:
            self._pending.append(Value(self._source.text(self._literal), Known.TEXT))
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
        otherwise = f"s.made(str(add(s, {', '.join(codes)})))"
        if source.with_spans:
            check = " and ".join(f"type({code}) in UNESCAPED" for code in checked) or "True"
            source.write(f"out.extend(({', '.join(pieces)},) if {check} else ({otherwise},))")
        elif len(pieces) > LONGEST_INLINE_SUM:
            source.write(f"out.append({otherwise})")
        else:
            check = " is ".join([*(f"type({code})" for code in checked), "str"])
            source.write(f"out.append({paid(_formatted(pieces))} if {check} else {otherwise})")
