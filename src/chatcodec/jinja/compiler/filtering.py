"""Filters and tests as Python expressions. The usual ones are written inline, and the rest call `library`."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from jinja2 import nodes

from chatcodec.base.errors import TemplateError
from chatcodec.jinja import tojson
from chatcodec.jinja.compiler.expressions import Expressions, is_small_text
from chatcodec.jinja.compiler.scopes import Known, Value
from chatcodec.jinja.runtime import library
from chatcodec.jinja.spans import TemplateText

_TEXT_FILTERS = {"trim": "strip", "lower": "lower", "upper": "upper", "capitalize": "capitalize"}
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
_SAMPLES: tuple[Any, ...] = ("", TemplateText(), [], (), {}, 0, 0.0, True, None)
_ANSWERS = {
    name: {type(sample): library.TESTS[name](sample) for sample in _SAMPLES}
    for name in ("iterable", "sequence", "number", "integer", "float")
}
"""Of the tests that go by the type alone."""


def _constant(node: nodes.Node) -> Any:
    if isinstance(node, (nodes.List, nodes.Tuple)):
        return tuple(map(_constant, node.items))
    if type(node) is not nodes.Const:
        raise TypeError("not a constant")
    return node.value


def _constant_arguments(node: nodes.Filter) -> tuple[list[Any], dict[str, Any]]:
    if node.dyn_args or node.dyn_kwargs:
        raise TypeError("not a constant")
    return list(map(_constant, node.args)), {str(each.key): _constant(each.value) for each in node.kwargs}


class Filtering(Expressions):
    def _filter(self, node: nodes.Filter) -> Value:
        operand, name = self.code(node.node) if node.node else self.filtered, node.name
        function, arguments = self._lookup(library.FILTERS, "filter", node), self.arguments(node, self.code)
        if name == "tojson":
            with suppress(TypeError):  # An error only if this filter is reached.
                args, kwargs = _constant_arguments(node)
                return Value(f"{self.source.constant(tojson.writer(*args, **kwargs))}(s, {operand})", Known.TEXT)
        if name in ("default", "d") and (fallback := self._default_filter(node, operand)):
            return fallback
        if name in ("length", "count") and not arguments:
            return Value(f"len({operand})", Known.NUMBER)
        if (name in _TEXT_FILTERS or name == "string") and not arguments:
            first, again = self.twice(operand)
            usual = f"{again}.{_TEXT_FILTERS[name]}()" if name in _TEXT_FILTERS else again
            check = is_small_text(first, again, exactly=self.spanned)
            return Value(f"({usual} if {check} else {function}(s, {again}))", Known.TEXT)
        if name == "items" and not arguments:
            first, again = self.twice(operand)
            return Value(f"(iter({again}.items()) if type({first}) is dict else {function}(s, {again}))")
        kind = Known.TEXT if name in ("tojson", "join", "replace", "upper", "lower") else Known.NOTHING
        return Value(f"{function}(s, {operand}{arguments})", kind)

    def _default_filter(self, node: nodes.Filter, operand: str) -> Value | None:
        first, again = self.twice(operand)
        match node:
            case nodes.Filter(args=[nodes.Const() as other, *rest], kwargs=[], dyn_args=None, dyn_kwargs=None):
                if not rest or (len(rest) == 1 and type(rest[0]) is nodes.Const and rest[0].value):
                    usable = f"type({first}) is not Undefined" + (f" and {again}" if rest else "")
                    return Value(f"({again} if {usable} else {self.code(other)})")
        return None

    def _test(self, node: nodes.Test) -> Value:
        operand, arguments = self.key(node.node), self.arguments(node, self.key)
        if node.name in _INLINE_TESTS and not arguments and type(node.node) is not nodes.Const:
            return Value(_INLINE_TESTS[node.name].format(operand), Known.NUMBER)
        test = self._lookup(library.TESTS, "test", node)
        if node.name in _ANSWERS and not arguments:
            (first, again), answers = self.twice(operand), self.source.constant(_ANSWERS[node.name])
            return Value(f"({answers}[type({again})] if type({first}) in {answers} else {test}({again}))", Known.NUMBER)
        return Value(f"{test}({operand}{arguments})", Known.NUMBER)

    def _lookup(self, table: dict[str, Callable[..., Any]], what: str, node: nodes.Filter | nodes.Test) -> str:
        if node.name in table:
            return self.source.constant(table[node.name])

        def unknown(*_args: Any, **_kwargs: Any) -> None:  # Jinja lets a branch that is never taken name one.
            raise TemplateError(f"there is no {what} named {node.name!r}", node.lineno)

        return self.source.constant(unknown)
