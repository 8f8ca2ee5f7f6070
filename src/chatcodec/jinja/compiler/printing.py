"""What a template prints, as code that adds to the list `out`. Neighbouring values are written in one statement.

Without spans they become one string, which is paid for. So a render that has paid for nothing large has no large piece.
"""

from collections.abc import Iterable
from itertools import groupby

from jinja2 import nodes

from chatcodec.jinja.compiler.expressions import LONGEST_INLINE_SUM, chain, literal_text, paid
from chatcodec.jinja.compiler.filtering import Filtering
from chatcodec.jinja.compiler.scopes import Known, Source, Value
from chatcodec.jinja.runtime.run import SMALL
from chatcodec.jinja.syntax import Survey


def _formatted(codes: Iterable[str]) -> str:
    """Code for the values as one string. An f-string is the quickest way, and generated code has no quotes."""
    return "f'" + "".join(f"{{({code})}}" for code in codes) + "'"


class Printing(Filtering):
    def __init__(self, source: Source, survey: Survey) -> None:
        super().__init__(source, survey)
        self.literal = ""
        self.pending: list[Value] = []
        """With `literal` after it: output that is not yet written, so that neighbours become one piece."""
        self.pending_origin = 0
        """The line of the one pending value that can fail, if there is one."""

    def _queue_literal(self) -> None:
        if self.literal:
            self.pending.append(Value(self.source.text(self.literal), Known.TEXT))
            self.literal = ""

    def _flush(self) -> None:
        self._queue_literal()
        source, pending = self.source, self.pending
        if not pending:
            return
        origin, source.origin = source.origin, self.pending_origin or source.origin
        codes = [value.code for value in pending]
        if source.with_spans:
            source.write(f"out.append({codes[0]})" if len(codes) == 1 else f"out.extend(({', '.join(codes)}))")
        elif len(codes) == 1 and pending[0].kind is Known.TEXT:
            is_small_literal = len(source.constants.get(codes[0], "")) in range(1, SMALL)
            source.write(f"out.append({codes[0] if is_small_literal else paid(codes[0])})")
        else:
            source.write(f"out.append({paid(_formatted(codes))})")
        source.origin, self.pending, self.pending_origin = origin, [], 0

    def _print(self, node: nodes.Node) -> None:
        if type(node) is nodes.TemplateData:
            self.literal += node.data
        elif self.escaping:
            self._flush()
            self.source.write(f"out.append(s.made(str(escaped(text({self.code(node)})))))")
        elif (literal := literal_text(node)) is not None:
            self.literal += literal
        elif type(node) is nodes.Concat:
            for operand in node.nodes:
                self._print(operand)
        elif type(node) is nodes.Filter and node.name in ("safe", "string") and node.node and not node.args:
            self._print(node.node)
        elif direct := self.macro_call(node):
            self._flush()
            self.source.write(direct)
        elif type(node) is nodes.Add:
            self._print_sum(chain(node))
        else:
            self._print_value(self.value(node))

    def _print_value(self, value: Value) -> None:
        can_fail = not value.code.isidentifier()
        if (can_fail and self.pending_origin) or len(self.pending) >= LONGEST_INLINE_SUM:
            self._flush()
        self._queue_literal()
        if self.source.with_spans:
            first, again = self.twice(value.code)
            value = Value(f"({again} if type({first}) in UNESCAPED else s.made(str({again})))", Known.TEXT)
        self.pending.append(value)
        if can_fail:
            self.pending_origin = self.source.origin

    def _print_sum(self, operands: list[nodes.Expr]) -> None:
        """Where all operands are strings, they go to the output with no partial sums, and with spans no `Mixed`."""
        source = self.source
        self._flush()
        codes, pieces, checked = [], [], []
        for is_literal, run in groupby(operands, lambda operand: literal_text(operand) is not None):
            members = list(run)
            values = [code if (code := self.code(each)).isidentifier() else self._store(code) for each in members]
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

    def _store(self, code: str) -> str:
        variable = self.source.variable()
        self.source.write(f"{variable} = {code}")
        return variable
