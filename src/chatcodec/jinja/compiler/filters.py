"""The rules that compile filters and tests. The usual ones are written inline, and the rest call `library`."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from jinja2 import nodes

from chatcodec.jinja import tojson
from chatcodec.jinja.compiler.calls import arguments
from chatcodec.jinja.compiler.expressions import Expressions, Rules
from chatcodec.jinja.compiler.values import Known, Value, twice
from chatcodec.jinja.runtime import library

_TEXT_FILTERS = {"trim": ".strip()", "lower": ".lower()", "upper": ".upper()", "string": ""}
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


def _filter(compiler: Expressions, node: nodes.Filter) -> Value:
    operand, name = compiler.code(node.node) if node.node else compiler.block_text, node.name
    function, rest = _named(compiler, library.FILTERS, "filter", name), arguments(compiler, node, compiler.code)
    first, again = twice(operand)
    if name == "tojson" and not (node.dyn_args or node.dyn_kwargs):
        with suppress(TypeError):  # Options that are no constants, or that are wrong, are left for the render.
            write = tojson.writer(*map(_constant, node.args), **{str(k.key): _constant(k.value) for k in node.kwargs})
            return Value(f"{compiler.source.constant(write)}(s, {operand})", Known.TEXT)
    if name in ("length", "count") and not rest:
        return Value(f"len({operand})", Known.NUMBER)
    if name in _TEXT_FILTERS and not rest:
        check = compiler.is_small_text(first, again)
        return Value(f"({again}{_TEXT_FILTERS[name]} if {check} else {function}(s, {again}))", Known.TEXT)
    if name == "items" and not rest:
        return Value(f"(iter({again}.items()) if type({first}) is dict else {function}(s, {again}))")
    kind = Known.TEXT if name in ("tojson", "join", "replace", "upper", "lower", "capitalize") else Known.NOTHING
    return Value(f"{function}(s, {operand}{rest})", kind)


def _test(compiler: Expressions, node: nodes.Test) -> Value:
    operand, rest = compiler.key(node.node), arguments(compiler, node, compiler.key)
    if node.name in _INLINE_TESTS and not rest and type(node.node) is not nodes.Const:
        return Value(_INLINE_TESTS[node.name].format(operand), Known.NUMBER)
    return Value(f"{_named(compiler, library.TESTS, 'test', node.name)}({operand}{rest})", Known.NUMBER)


def _named(compiler: Expressions, table: dict[str, Callable[..., Any]], what: str, name: str) -> str:
    """An unknown name fails only when it is reached: Jinja lets a branch that is never taken have one."""
    return compiler.source.constant(table.get(name) or (lambda *_, **__: library.named(table, what, name)))


RULES: Rules = {nodes.Filter: _filter, nodes.Test: _test}
