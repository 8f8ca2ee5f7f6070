"""The rules that compile operators: logic, comparisons, arithmetic and `~`."""

from jinja2 import Undefined, nodes

from chatcodec.jinja.compiler.expressions import Expressions, Rules
from chatcodec.jinja.compiler.values import LONGEST_INLINE_SUM, Known, Value, paid
from chatcodec.jinja.syntax import chain, literal_text

_COMPARISONS = {"eq": "==", "ne": "!=", "gt": ">", "gteq": ">=", "lt": "<", "lteq": "<=", "in": "in", "notin": "not in"}
_GUARDED = {"*": "multiply", "**": "power", "%": "modulo"}


def _conditional(compiler: Expressions, node: nodes.CondExpr) -> Value:
    chosen, test = compiler.value(node.expr1), compiler.truth(node.test)
    absent = Undefined("an inline `if` was false and has no `else`")
    other = compiler.value(node.expr2) if node.expr2 else Value(compiler.source.constant(absent))
    kind = chosen.kind if chosen.kind is other.kind else Known.NOTHING
    return Value(f"({chosen.code} if {test} else {other.code})", kind)


def _compare(compiler: Expressions, node: nodes.Compare) -> Value:
    is_equality = len(node.ops) == 1 and node.ops[0].op in ("eq", "ne") and literal_text(node.ops[0].expr)
    code = compiler.key(node.expr, "None" if is_equality else "")
    for operand in node.ops:
        code += f" {_COMPARISONS[operand.op]} {compiler.key(operand.expr)}"
    return Value(f"({code})", Known.NUMBER)


def _add(compiler: Expressions, node: nodes.Add) -> Value:
    """`a + b + ...`. With one operand that is text or a number, the sum is the same or an error."""
    operands = [compiler.value(operand) for operand in chain(node)]
    kinds, codes = {operand.kind for operand in operands}, [operand.code for operand in operands]
    if Known.NUMBER in kinds and len(codes) == 2:
        return Value(f"({' + '.join(codes)})", Known.NUMBER)
    if Known.TEXT in kinds and len(codes) <= LONGEST_INLINE_SUM and not compiler.spanned:
        return Value(paid(" + ".join(codes)), Known.TEXT)
    if len(codes) == 2 and operands[1].kind is Known.FRESH:
        return Value(paid(" + ".join(codes)))
    kind = next((kind for kind in (Known.TEXT, Known.NUMBER) if kind in kinds), Known.NOTHING)
    return Value(f"add(s, {', '.join(codes)})", kind)


def _concat(compiler: Expressions, node: nodes.Concat) -> Value:
    codes = [compiler.code(operand) for operand in node.nodes]
    if compiler.escaping:
        return Value(f"add(s, {', '.join(f'text({code})' for code in codes)})", Known.TEXT)
    if len(codes) <= LONGEST_INLINE_SUM and not compiler.spanned:
        return Value(paid(f"{compiler.source.constant('%s' * len(codes))} % ({', '.join(codes)},)"), Known.TEXT)
    return Value(f"concat(s, {', '.join(codes)})", Known.TEXT)


def _arithmetic(compiler: Expressions, node: nodes.BinExpr) -> Value:
    left, right, operator = compiler.value(node.left), compiler.value(node.right), node.operator
    if operator in _GUARDED and not (operator == "%" and left.kind is Known.NUMBER):
        return Value(f"{_GUARDED[operator]}(s, {left.code}, {right.code})")
    is_number = (Known.NUMBER in (left.kind, right.kind) and operator != "-") or left.kind is right.kind is Known.NUMBER
    return Value(f"({left.code} {operator} {right.code})", Known.NUMBER if is_number else Known.NOTHING)


def _logic(compiler: Expressions, node: nodes.And | nodes.Or) -> Value:
    return Value(f"({f' {node.operator} '.join(map(compiler.code, chain(node)))})")


def _unary(compiler: Expressions, node: nodes.UnaryExpr) -> Value:
    operand = f" {compiler.truth(node.node)}" if type(node) is nodes.Not else compiler.code(node.node)
    return Value(f"({node.operator}{operand})", Known.NUMBER)


def _slice(compiler: Expressions, node: nodes.Slice) -> Value:
    """One inside a tuple, as in `a[1:2, 3]`."""
    bounds = (compiler.code(bound) if bound else "None" for bound in (node.start, node.stop, node.step))
    return Value(f"slice({', '.join(bounds)})")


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
