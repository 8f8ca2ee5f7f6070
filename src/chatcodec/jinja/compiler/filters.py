"""The rules that compile filters and tests. The usual ones are written inline, and the rest call `library`."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from jinja2 import nodes

from chatcodec.jinja import tojson
from chatcodec.jinja.compiler.calls import arguments
from chatcodec.jinja.compiler.expressions import ExpressionCompiler, Rules
from chatcodec.jinja.compiler.values import Expression, Known, paid, twice
from chatcodec.jinja.runtime import library

_TEXT_FILTERS = {"trim": ".strip()", "lower": ".lower()", "upper": ".upper()", "capitalize": ".capitalize()"}
_INLINE_TESTS = {
    "boolean": "(type({}) is bool)",
    "defined": "(type({}) is not Undefined)",
    "undefined": "(type({}) is Undefined)",
    "false": "({} is False)",
    "true": "({} is True)",
    "none": "({} is None)",
    "mapping": "(type({}) is dict)",
    "string": "isinstance({}, str)",
}


def _constant(node: nodes.Node) -> Any:
    if isinstance(node, (nodes.List, nodes.Tuple)):
        return tuple(map(_constant, node.items))
    if type(node) is not nodes.Const:
        raise TypeError("not a constant")
    return node.value


def _filter(compiler: ExpressionCompiler, node: nodes.Filter) -> Expression:
    operand, name = compiler.code(node.node) if node.node else compiler.block_text, node.name
    function, rest = _named(compiler, library.FILTERS, "filter", name), arguments(compiler, node, compiler.code)
    first, again = twice(operand)
    if name == "tojson" and not (node.dyn_args or node.dyn_kwargs):
        with suppress(TypeError):  # Options that are no constants, or that are wrong, are left for the render.
            write = tojson.writer(*map(_constant, node.args), **{str(k.key): _constant(k.value) for k in node.kwargs})
            return Expression(f"{compiler.source.constant(write)}(s, {operand})", Known.TEXT)
    if name in ("length", "count") and not rest:
        return Expression(f"len({operand})", Known.NUMBER)
    if name in _TEXT_FILTERS and not rest:
        usual = f"{paid(again)}{_TEXT_FILTERS[name]} if {compiler.is_text(first)}"
        return Expression(f"({usual} else {function}(s, {again}))", Known.TEXT)
    if name == "string" and not rest:
        return Expression(f"({again} if isinstance({first}, str) else s.text({again}))", Known.TEXT)
    if name == "items" and not rest:
        return Expression(f"(iter({again}.items()) if type({first}) is dict else {function}(s, {again}))")
    kind = Known.TEXT if name in ("tojson", "join", "replace", "upper", "lower", "capitalize") else Known.NOTHING
    return Expression(f"{function}(s, {operand}{rest})", kind)


def _test(compiler: ExpressionCompiler, node: nodes.Test) -> Expression:
    operand, rest = compiler.key(node.node), arguments(compiler, node, compiler.key)
    if node.name in _INLINE_TESTS and not rest and type(node.node) is not nodes.Const:
        return Expression(_INLINE_TESTS[node.name].format(operand), Known.NUMBER)
    return Expression(f"{_named(compiler, library.TESTS, 'test', node.name)}(s, {operand}{rest})", Known.NUMBER)


def _named(compiler: ExpressionCompiler, table: dict[str, Callable[..., Any]], what: str, name: str) -> str:
    """An unknown name fails only when it is reached: Jinja lets a branch that is never taken have one."""
    return compiler.source.constant(table.get(name) or (lambda *_, **__: library.named(table, what, name)))


RULES: Rules = {nodes.Filter: _filter, nodes.Test: _test}
