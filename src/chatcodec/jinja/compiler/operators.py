"""The rules that compile operators: logic, comparisons, arithmetic and `~`.

An operator is written inline only where its operands are known to make it cheap. Else it is a call that pays.
"""

from jinja2 import Undefined, nodes

from chatcodec.jinja.compiler.expressions import ExpressionCompiler, Rules
from chatcodec.jinja.compiler.values import (
    LONGEST_INLINE_SUM,
    Expression,
    Known,
    as_text,
    formatted,
    is_short_constant,
    paid,
    twice,
)
from chatcodec.jinja.runtime.operators import COMPARISONS, OPERATORS
from chatcodec.jinja.runtime.run import SMALL_PIECE
from chatcodec.jinja.syntax import chain, literal_text

_SYMBOLS = {"eq": "==", "ne": "!=", "gt": ">", "gteq": ">=", "lt": "<", "lteq": "<=", "in": "in", "notin": "not in"}


def _conditional(compiler: ExpressionCompiler, node: nodes.CondExpr) -> Expression:
    chosen, test = compiler.value(node.expr1), compiler.truth(node.test)
    absent = Undefined("an inline `if` was false and has no `else`")
    other = compiler.value(node.expr2) if node.expr2 else Expression(compiler.source.constant(absent))
    kind = chosen.kind if chosen.kind is other.kind else Known.NOTHING
    return Expression(f"({chosen.code} if {test} else {other.code})", kind)


def _compare(compiler: ExpressionCompiler, node: nodes.Compare) -> Expression:
    left, right, symbol = node.expr, node.ops[0].expr, _SYMBOLS[node.ops[0].op]
    if len(node.ops) > 1:  # `a < b < c` is `a < b and b < c`, with `b` evaluated once.
        code, links = compiler.key(left), []
        for operand in node.ops:
            function, middle = compiler.source.constant(COMPARISONS[_SYMBOLS[operand.op]]), compiler.source.variable()
            links.append(f"{function}(s, {code}, {middle} := {compiler.key(operand.expr)})")
            code = middle
        return Expression(f"({' and '.join(links)})", Known.NUMBER)
    first = compiler.keyed(left, "None" if symbol in ("==", "!=") and literal_text(right) else "")
    is_search, function = symbol.endswith("in"), compiler.source.constant(COMPARISONS[symbol])
    if is_search and isinstance(right, (nodes.List, nodes.Tuple)) and all(map(is_short_constant, right.items)):
        compiler.source.nodes += len(right.items)
        choices = compiler.source.constant(tuple(each.as_const() for each in right.items))
        return Expression(f"({first.code} {symbol} {choices})", Known.NUMBER)
    second = compiler.keyed(right)
    if is_search and is_short_constant(left) and first.kind is Known.TEXT:
        once, again = twice(second.code)
        is_cheap = f"type({once}) is dict or isinstance({again}, str) and len({again}) <= {SMALL_PIECE}"
        code = f"{first.code} {symbol} {again} if {is_cheap} else {function}(s, {first.code}, {again})"
    elif not is_search and (Known.NUMBER in (first.kind, second.kind) or any(map(is_short_constant, (left, right)))):
        code = f"{first.code} {symbol} {second.code}"
    else:
        code = f"{function}(s, {first.code}, {second.code})"
    return Expression(f"({code})", Known.NUMBER)


def _add(compiler: ExpressionCompiler, node: nodes.Add) -> Expression:
    """`a + b + ...`. With one operand that is text or a number, the sum is the same or an error."""
    operands = [compiler.value(operand) for operand in chain(node)]
    kinds, codes = {operand.kind for operand in operands}, [operand.code for operand in operands]
    if Known.NUMBER in kinds and len(codes) == 2:
        return Expression(f"({' + '.join(codes)})", Known.NUMBER)
    if Known.TEXT in kinds and len(codes) <= LONGEST_INLINE_SUM and not compiler.spanned:
        texts, checks = list(codes), []
        for at, code in enumerate(codes):
            if not isinstance(compiler.source.constants.get(code), str):
                texts[at] = code if code.isidentifier() else compiler.source.variable()
                checks.append(f"(type({code if code.isidentifier() else f'{texts[at]} := {code}'}) is str)")
        general = f"add(s, {', '.join(texts)})"
        return Expression(f"({paid(formatted(texts))} if {' & '.join(checks) or True} else {general})", Known.TEXT)
    if len(codes) == 2 and operands[1].kind is Known.FRESH:
        return Expression(paid(" + ".join(codes)))
    kind = next((kind for kind in (Known.TEXT, Known.NUMBER) if kind in kinds), Known.NOTHING)
    return Expression(f"add(s, {', '.join(codes)})", kind)


def _concat(compiler: ExpressionCompiler, node: nodes.Concat) -> Expression:
    values = [compiler.value(operand) for operand in node.nodes]
    if compiler.escaping:
        return Expression(f"add(s, {', '.join(f'text(s, {value.code})' for value in values)})", Known.TEXT)
    if len(values) <= LONGEST_INLINE_SUM and not compiler.source.with_spans:
        return Expression(paid(formatted(map(as_text, values))), Known.TEXT)
    return Expression(f"concat(s, {', '.join(value.code for value in values)})", Known.TEXT)


def _arithmetic(compiler: ExpressionCompiler, node: nodes.BinExpr) -> Expression:
    """Subtracting numbers takes time by their length, and so does dividing by a short one."""
    left, right, symbol = compiler.value(node.left), compiler.value(node.right), node.operator
    is_division = symbol in ("/", "//") or (symbol == "%" and left.kind is Known.NUMBER)
    if (symbol == "-" and Known.NUMBER in (left.kind, right.kind)) or (is_division and is_short_constant(node.right)):
        return Expression(f"({left.code} {symbol} {right.code})", Known.NUMBER)
    code = f"{compiler.source.constant(OPERATORS[symbol])}(s, {left.code}, {right.code})"
    return Expression(code, Known.NUMBER if is_division else Known.NOTHING)


def _logic(compiler: ExpressionCompiler, node: nodes.And | nodes.Or) -> Expression:
    return Expression(f"({f' {node.operator} '.join(map(compiler.code, chain(node)))})")


def _unary(compiler: ExpressionCompiler, node: nodes.UnaryExpr) -> Expression:
    operand = f" {compiler.truth(node.node)}" if type(node) is nodes.Not else compiler.code(node.node)
    return Expression(f"({node.operator}{operand})", Known.NUMBER)


def _slice(compiler: ExpressionCompiler, node: nodes.Slice) -> Expression:
    """One inside a tuple, as in `a[1:2, 3]`."""
    bounds = (compiler.code(bound) if bound else "None" for bound in (node.start, node.stop, node.step))
    return Expression(f"slice({', '.join(bounds)})")


RULES: Rules = {nodes.CondExpr: _conditional, nodes.Compare: _compare, nodes.Add: _add, nodes.Concat: _concat}
RULES |= {
    nodes.And: _logic,
    nodes.Or: _logic,
    nodes.Not: _unary,
    nodes.Neg: _unary,
    nodes.Pos: _unary,
    nodes.Slice: _slice,
}
RULES |= dict.fromkeys((nodes.Sub, nodes.Mul, nodes.Div, nodes.FloorDiv, nodes.Mod, nodes.Pow), _arithmetic)
