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
from chatcodec.jinja.compiler.values import Known, KnownLoop, KnownMessage, KnownNamespace, Value, paid, twice
from chatcodec.jinja.runtime import sandbox
from chatcodec.jinja.runtime.run import SMALL
from chatcodec.jinja.syntax import chain

type Rules = dict[type[nodes.Node], Callable[[Expressions, Any], Value]]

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
_NODES_PER_CHARGE = 512


class Expressions:
    def __init__(self, source: PythonSource, scopes: Scopes, rules: Rules) -> None:
        self.source, self.scopes, self._rules = source, scopes, rules
        self.escaping = False
        """Whether this is inside `{% autoescape true %}`."""
        self.spanned = source.with_spans
        """Whether the value being compiled can reach the prompt, and so must keep its spans."""
        self.block_text = ""
        """The code for the text of the enclosing `filter` or `set` block."""

    def value(self, node: nodes.Node, absent: str = "") -> Value:
        """`absent` is code that a lookup may give for a missing key, where it serves as well as Undefined."""
        self.source.nodes += 1
        charged = self.source.nodes % _NODES_PER_CHARGE == 0  # Long code with no loop must meet the clock too.
        match node:
            case nodes.Const(value=str(text)):
                code = self.source.text(text) if self.spanned else self.source.constant(sys.intern(text))
                value = Value(code, Known.TEXT)
            case nodes.Const():
                value = Value(self.source.constant(node.value), Known.NOTHING if node.value is None else Known.NUMBER)
            case nodes.Name():
                value = self._name(node)
            case nodes.List() | nodes.Tuple():
                value = self._container(
                    ("[%s]" if type(node) is nodes.List else "(%s)") % ("{}, " * len(node.items)), node.items
                )
            case nodes.Dict():
                members = [member for pair in node.items for member in (pair.key, pair.value)]
                value = self._container("{{" + "{}: {}, " * len(node.items) + "}}", members)
            case nodes.Getattr(attr=name) | nodes.Getitem(arg=nodes.Const(value=str(name))):
                value = self._loop_attribute(node.node, name) or self._field(node, name, absent)
            case nodes.Getitem():
                value = self._subscript(self.value(node.node), node.arg)
            case _:
                value = self._rules[type(node)](self, node)
        return Value(f"(s.spend({_NODES_PER_CHARGE}) or {value.code})", value.kind) if charged else value

    def code(self, node: nodes.Node) -> str:
        return self.value(node).code

    def key(self, node: nodes.Node, absent: str = "") -> str:
        """A value that is only compared or looked up, so it needs no spans."""
        return self._with_spans(False, node, absent)

    def argument(self, node: nodes.Node) -> str:
        """An argument of a call, which may store it whatever becomes of the call's own value."""
        return self._with_spans(self.source.with_spans, node, "")

    def _with_spans(self, spanned: bool, node: nodes.Node, absent: str) -> str:
        outer, self.spanned = self.spanned, spanned
        code, self.spanned = self.value(node, absent).code, outer
        return code

    def truth(self, node: nodes.Node) -> str:
        """A value that is only tested. None is quicker to test than Undefined."""
        if isinstance(node, (nodes.And, nodes.Or)):
            return f"({f' {node.operator} '.join(map(self.truth, chain(node)))})"
        return self.key(node, "None")

    def captured(self, code: str) -> Value:
        """Text that was taken back from the output."""
        return Value(f"safe({code})" if self.escaping else code, Known.TEXT)

    def is_small_text(self, first: str, again: str) -> str:
        """Code that says whether a value is a string whose methods may run inline: they are free, and lose no spans."""
        return f"{f'type({first}) is str' if self.spanned else f'isinstance({first}, str)'} and len({again}) <= {SMALL}"

    def _name(self, node: nodes.Name) -> Value:
        variable = self.scopes.read(node.name)
        kind = self.scopes.kinds.get(variable, Known.NOTHING)
        if isinstance(kind, KnownLoop):
            kind.used_whole = True
            return Value(variable)
        return Value(variable, Known.NOTHING if kind is Known.FRESH else kind)

    def _container(self, layout: str, members: list[nodes.Expr]) -> Value:
        values = [self.value(member) for member in members]
        free = [type(m) is nodes.Const or v.kind is Known.NUMBER for m, v in zip(members, values, strict=True)]
        if free.count(False) > _WEIGHED_AT_ONCE:
            return Value(layout.format(*(f"s.weigh({value.code})" for value in values)), Known.FRESH)
        code = layout.format(*(value.code for value in values))
        return Value(code if all(free) else f"s.weigh({code})", Known.FRESH)

    def _loop_attribute(self, owner: nodes.Node, name: str) -> Value | None:
        loop = type(owner) is nodes.Name and self.scopes.kinds.get(self.scopes.variable(owner.name))
        layout = _LOOP_NUMBERS.get(name) or _LOOP_NEIGHBOURS.get(name)
        if not isinstance(loop, KnownLoop) or not layout:
            return None
        loop.indexed = True
        loop.listed |= name in _LOOP_NEIGHBOURS
        self.scopes.reads |= {loop.index, loop.items}
        code = layout.format(index=loop.index, items=loop.items, undefined=self.source.undefined(name))
        return Value(code, Known.NUMBER if name in _LOOP_NUMBERS else Known.NOTHING)

    def _field(self, node: nodes.Getattr | nodes.Getitem, name: str, absent: str) -> Value:
        """`owner.name` or `owner["name"]`."""
        owner, key = self.value(node.node), self.source.constant(sys.intern(name))
        general = "attribute" if isinstance(node, nodes.Getattr) else "item"
        if name in sandbox.DICT_NAMES:
            return Value(f"{general}({owner.code}, {key})")
        absent = absent or self.source.undefined(name)
        if isinstance(owner.kind, KnownMessage) and name in _BUSY_KEYS:
            return Value(owner.kind.fields.setdefault(name, self.source.variable()))
        lookup = f"get({key}, {absent})"
        if isinstance(owner.kind, KnownMessage):
            return Value(f"{owner.code}.{lookup}")
        if isinstance(owner.kind, KnownNamespace):
            return Value(f"{owner.code}.values" + (f"[{key}]" if name in owner.kind.names else f".{lookup}"))
        first, again = twice(owner.code)
        other = f"{general}({again}, {key})" if name in sandbox.ATTRIBUTES else f"field({again}, {key}, {absent})"
        return Value(f"({again}.{lookup} if type({first}) is dict else {other})")

    def _subscript(self, owner: Value, key: nodes.Expr) -> Value:
        if isinstance(key, nodes.Slice):
            kept = owner.kind is Known.TEXT or (owner.kind is Known.MESSAGES and not self.scopes.mutates)
            bounds = (self.key(bound) if bound else "" for bound in (key.start, key.stop, key.step))
            return Value(paid(f"({owner.code})[{':'.join(bounds)}]"), owner.kind if kept else Known.NOTHING)
        index = self.key(key)
        if index in ("0", "(-1)"):
            first, again = twice(owner.code)
            return Value(f"({again}[{index}] if type({first}) is list and {again} else item({again}, {index}))")
        if owner.kind is Known.MESSAGES and owner.code.isidentifier():
            inside = f"type(t := {index}) is int and 0 <= t < len({owner.code})"
            return Value(f"({owner.code}[t] if {inside} else item({owner.code}, t))")
        return Value(f"item({owner.code}, {index})")
