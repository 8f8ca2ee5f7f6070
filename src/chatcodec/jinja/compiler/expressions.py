"""Compiles Jinja expressions to Python expressions.

Names, literals and lookups are here. Every other kind of node has a rule: a function that is handed this object and
the node. The usual case of each operation is written inline behind a type check, and the rest calls the runtime.
"""

import sys
from collections.abc import Callable
from typing import Any

from jinja2 import nodes

from chatcodec.jinja.compiler.scopes import Scopes
from chatcodec.jinja.compiler.source import PythonSource
from chatcodec.jinja.compiler.values import (
    Expression,
    Known,
    KnownLoop,
    KnownMessage,
    KnownNamespace,
    is_short_constant,
    paid,
    twice,
)
from chatcodec.jinja.runtime import sandbox
from chatcodec.jinja.runtime.operators import check_integer
from chatcodec.jinja.syntax import chain, literal_text

type Rules = dict[type[nodes.Node], Callable[[ExpressionCompiler, Any], Expression]]

_LOOP_NUMBERS = {
    "index0": "{index}",
    "index": "({index} + 1)",
    "first": "({index} == 0)",
    "last": "({index} + 1 == len({items}))",
    "length": "len({items})",
    "revindex": "(len({items}) - {index})",
    "revindex0": "(len({items}) - {index} - 1)",
}
_LOOP_NEIGHBOURS = {
    "previtem": "({items}[{index} - 1] if {index} else {undefined})",
    "nextitem": "({items}[{index} + 1] if {index} + 1 < len({items}) else {undefined})",
}
_BUSY_KEYS = ("role", "content")
_WEIGHED_AT_ONCE = 8
_MAKE_NO_VALUE = (nodes.Const, nodes.Name, nodes.Compare, nodes.Test, nodes.Not, nodes.And, nodes.Or, nodes.CondExpr)


class ExpressionCompiler:
    def __init__(self, source: PythonSource, scopes: Scopes, rules: Rules) -> None:
        self.source, self.scopes, self._rules = source, scopes, rules
        self.escaping = False
        """Whether this is inside `{% autoescape true %}`."""
        self.spanned = source.with_spans
        """Whether the value being compiled can reach the prompt, and so must keep its spans."""
        self.block_text = ""
        """The code for the text of the enclosing `filter` or `set` block."""

    def value(self, node: nodes.Node, absent: str = "") -> Expression:
        """`absent` is code that a lookup may give for a missing key, where it serves as well as Undefined."""
        is_field = isinstance(node, nodes.Getattr) or literal_text(getattr(node, "arg", node)) is not None
        self.source.count(makes_value=not is_field and not isinstance(node, _MAKE_NO_VALUE))
        match node:
            case nodes.Const(value=str(text)):
                code = self.source.text(text) if self.spanned else self.source.constant(sys.intern(text))
                return Expression(code, Known.TEXT)
            case nodes.Const():
                check_integer(node.value.bit_length() if type(node.value) is int else 0)
                return Expression(
                    self.source.constant(node.value), Known.NOTHING if node.value is None else Known.NUMBER
                )
            case nodes.Name():
                return self._name(node)
            case nodes.List() | nodes.Tuple():
                return self._container(
                    ("[%s]" if type(node) is nodes.List else "(%s)") % ("{}, " * len(node.items)), node.items
                )
            case nodes.Dict():
                odd = sum(literal_text(pair.key) is None for pair in node.items)
                self.source.nodes += odd * (odd - 1) // 2  # Keys that are not text may all have one hash.
                members = [member for pair in node.items for member in (pair.key, pair.value)]
                return self._container("{{" + "{}: {}, " * len(node.items) + "}}", members)
            case nodes.Getattr(attr=name) | nodes.Getitem(arg=nodes.Const(value=str(name))):
                return self._loop_attribute(node.node, name) or self._field(node, name, absent)
            case nodes.Getitem():
                return self._subscript(self.value(node.node), node.arg)
            case _:
                return self._rules[type(node)](self, node)

    def code(self, node: nodes.Node) -> str:
        return self.value(node).code

    def keyed(self, node: nodes.Node, absent: str = "") -> Expression:
        """A value that is only compared or looked up, so it needs no spans."""
        return self._with_spans(False, node, absent)

    def key(self, node: nodes.Node) -> str:
        return self.keyed(node).code

    def argument(self, node: nodes.Node) -> str:
        """An argument of a call, which may store it whatever becomes of the call's own value."""
        return self._with_spans(self.source.with_spans, node, "").code

    def _with_spans(self, spanned: bool, node: nodes.Node, absent: str) -> Expression:
        outer, self.spanned = self.spanned, spanned
        value, self.spanned = self.value(node, absent), outer
        return value

    def truth(self, node: nodes.Node) -> str:
        """A value that is only tested. None is quicker to test than Undefined."""
        if isinstance(node, (nodes.And, nodes.Or)):
            return f"({f' {node.operator} '.join(map(self.truth, chain(node)))})"
        return self.keyed(node, "None").code

    def captured(self, code: str) -> Expression:
        """Text that was taken back from the output."""
        self.source.count(makes_value=True)
        return Expression(f"safe({code})" if self.escaping else code, Known.TEXT)

    def is_text(self, code: str) -> str:
        """Code that says whether a value is a string whose methods may run inline, and lose no spans that matter."""
        return f"type({code}) is str" if self.spanned else f"isinstance({code}, str)"

    def _name(self, node: nodes.Name) -> Expression:
        variable = self.scopes.read(node.name)
        kind = self.scopes.kinds.get(variable, Known.NOTHING)
        if isinstance(kind, KnownLoop):
            kind.used_whole = True
            return Expression(variable)
        return Expression(variable, Known.NOTHING if kind is Known.FRESH else kind)

    def _container(self, layout: str, members: list[nodes.Expr]) -> Expression:
        values = [self.value(member) for member in members]
        free = [is_short_constant(m) or v.kind is Known.NUMBER for m, v in zip(members, values, strict=True)]
        if free.count(False) > _WEIGHED_AT_ONCE:
            return Expression(layout.format(*(f"s.weigh({value.code})" for value in values)), Known.FRESH)
        code = layout.format(*(value.code for value in values))
        return Expression(code if all(free) else f"s.weigh({code})", Known.FRESH)

    def _loop_attribute(self, owner: nodes.Node, name: str) -> Expression | None:
        loop = type(owner) is nodes.Name and self.scopes.kinds.get(self.scopes.variable(owner.name))
        layout = _LOOP_NUMBERS.get(name) or _LOOP_NEIGHBOURS.get(name)
        if not isinstance(loop, KnownLoop) or not layout:
            return None
        loop.indexed = True
        loop.listed |= name in _LOOP_NEIGHBOURS
        self.scopes.reads |= {loop.index, loop.items}
        code = layout.format(index=loop.index, items=loop.items, undefined=self.source.undefined(name))
        return Expression(code, Known.NUMBER if name in _LOOP_NUMBERS else Known.NOTHING)

    def _field(self, node: nodes.Getattr | nodes.Getitem, name: str, absent: str) -> Expression:
        """`owner.name` or `owner["name"]`."""
        owner, key = self.value(node.node), self.source.constant(sys.intern(name))
        general = "attribute" if isinstance(node, nodes.Getattr) else "item"
        if name in sandbox.DICT_NAMES:
            return Expression(f"{general}({owner.code}, {key})")
        absent = absent or self.source.undefined(name)
        if isinstance(owner.kind, KnownMessage) and name in _BUSY_KEYS:
            return Expression(owner.kind.fields.setdefault(name, self.source.variable()))
        lookup = f"get({key}, {absent})"
        if isinstance(owner.kind, KnownMessage):
            return Expression(f"{owner.code}.{lookup}")
        if isinstance(owner.kind, KnownNamespace):
            return Expression(f"{owner.code}.values" + (f"[{key}]" if name in owner.kind.names else f".{lookup}"))
        first, again = twice(owner.code)
        other = f"{general}({again}, {key})" if name in sandbox.ATTRIBUTES else f"field({again}, {key}, {absent})"
        return Expression(f"({again}.{lookup} if type({first}) is dict else {other})")

    def _subscript(self, owner: Expression, key: nodes.Expr) -> Expression:
        if isinstance(key, nodes.Slice):
            kept = owner.kind is Known.TEXT or (owner.kind is Known.MESSAGES and not self.scopes.mutates)
            bounds = (self.key(bound) if bound else "" for bound in (key.start, key.stop, key.step))
            first, again = twice(owner.code)
            other = f"sliceable(s, {again}, {key.step is not None})"
            code = f"({again} if type({first}) is list or type({again}) is str else {other})[{':'.join(bounds)}]"
            return Expression(paid(code), owner.kind if kept else Known.NOTHING)
        index = self.key(key)
        if index in ("0", "(-1)"):
            first, again = twice(owner.code)
            return Expression(
                f"({again}[{index}] if type({first}) is list and {again} else lookup(s, {again}, {index}))"
            )
        if owner.kind is Known.MESSAGES and owner.code.isidentifier():
            inside = f"type(t := {index}) is int and 0 <= t < len({owner.code})"
            return Expression(f"({owner.code}[t] if {inside} else lookup(s, {owner.code}, t))")
        return Expression(f"lookup(s, {owner.code}, {index})")
