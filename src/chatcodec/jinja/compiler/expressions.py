"""Jinja expressions as Python expressions.

The usual case of each operation is written inline behind a type check, and the rest goes to `sandbox` or `library`.
In the generated code `s` is the run and `t` is a scratch variable that is read right after it is set.
"""

import sys
from collections.abc import Callable, Iterator
from typing import Any

from jinja2 import nodes
from jinja2.compiler import find_undeclared
from jinja2.runtime import Undefined

from chatcodec.jinja.compiler.scopes import (
    Kind,
    Known,
    KnownLoop,
    KnownMessage,
    KnownNamespace,
    Scope,
    Source,
    Start,
    Value,
)
from chatcodec.jinja.runtime import library, sandbox
from chatcodec.jinja.runtime.run import SMALL
from chatcodec.jinja.syntax import Survey

_COMPARISONS = {"eq": "==", "ne": "!=", "gt": ">", "gteq": ">=", "lt": "<", "lteq": "<=", "in": "in", "notin": "not in"}
_GUARDED_OPERATORS = {"*": "multiply", "**": "power", "%": "modulo"}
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
LONGEST_INLINE_SUM = 12
_USUAL_KEYWORDS = ("indent", "ensure_ascii", "separators", "sort_keys", "attribute")
"""Names of our own, which may be written out as keywords."""
_WEIGHED_AT_ONCE = 8
_NODES_PER_CHARGE = 512
LOOKUPS = (nodes.Getattr, nodes.Getitem)


def chain(node: nodes.BinExpr) -> list[nodes.Expr]:
    """The operands of `a + b + c`, which Jinja nests to the left."""
    operands, left = [node.right], node.left
    while type(left) is type(node):
        operands.append(left.right)
        left = left.left
    return [left, *reversed(operands)]


def literal_text(node: nodes.Node) -> str | None:
    return node.value if type(node) is nodes.Const and isinstance(node.value, str) else None


def paid(code: str) -> str:
    """`s.made(code)`, with no call for a small value."""
    return f"(t if len(t := {code}) <= {SMALL} else s.made(t))"


def is_small_text(first: str, again: str, exactly: bool) -> str:
    """Code that says whether a value is a string whose methods are free. For the others, the sandbox takes payment."""
    return f"{f'type({first}) is str' if exactly else f'isinstance({first}, str)'} and len({again}) <= {SMALL}"


def signature_of(node: nodes.Macro | nodes.CallBlock) -> sandbox.Signature:
    parameters = tuple(parameter.name for parameter in node.args)
    used = find_undeclared(node.body, ("caller", "kwargs", "varargs"))
    extras = tuple(name for name in ("caller", "kwargs", "varargs") if name in used and name not in parameters)
    return sandbox.Signature(getattr(node, "name", "caller"), parameters, extras)


class Expressions:
    def __init__(self, source: Source, survey: Survey) -> None:
        self.source = source
        self.survey = survey
        self.scope = Scope()
        self.kinds: dict[str, Kind] = {}
        """By variable, at this point. Jinja resets a loop's variables each round, so one pass is right."""
        self.assigned: set[str] = set()
        """The variables that are sure to have been assigned by this point."""
        self.starts: dict[str, Start] = {}
        """Starting values that no code has needed yet, and that are not yet written."""
        self.escaping = False
        self.spanned = source.with_spans
        """Whether the value being compiled can reach the prompt, and so must keep its spans."""
        self.filtered = ""
        """The code for the text of the enclosing `filter` or `set` block."""
        self.nodes = 0
        self.signatures = {name: signature_of(node) for name, node in survey.macros.items()}
        self.mutates = any(survey.attributes & names for names in sandbox.MUTATORS.values())

    def value(self, node: nodes.Node) -> Value:
        self.nodes += 1
        charged = self.nodes % _NODES_PER_CHARGE == 0  # Long code with no loop must meet the clock too.
        value: Value = getattr(self, f"_{type(node).__name__.lower()}")(node)
        return Value(f"(s.spend({_NODES_PER_CHARGE}) or {value.code})", value.kind) if charged else value

    def code(self, node: nodes.Node) -> str:
        return self.value(node).code

    def key(self, node: nodes.Node, absent: str = "") -> str:
        """A value that is only compared or looked up, so it needs no spans. A missing key may give `absent`."""
        spanned, self.spanned = self.spanned, False
        code = (self._getattr(node, absent) if absent and isinstance(node, LOOKUPS) else self.value(node)).code
        self.spanned = spanned
        return code

    def kept(self, node: nodes.Node) -> str:
        """An argument of a call, which may store it whatever becomes of the call's own value."""
        spanned, self.spanned = self.spanned, self.source.with_spans
        code = self.code(node)
        self.spanned = spanned
        return code

    def truth(self, node: nodes.Node) -> str:
        """A value that is only tested. None is quicker to test than Undefined."""
        if isinstance(node, (nodes.And, nodes.Or)):
            return f"({f' {node.operator} '.join(map(self.truth, chain(node)))})"
        return self.key(node, "None")

    def _const(self, node: nodes.Const) -> Value:
        if isinstance(node.value, str):
            text = self.source.text(node.value) if self.spanned else self.source.constant(sys.intern(node.value))
            return Value(text, Known.TEXT)
        return Value(self.source.constant(node.value), Known.NOTHING if node.value is None else Known.NUMBER)

    def read(self, name: str) -> str:
        """The variable for a name whose value is wanted."""
        variable = self.scope.variable(name)
        needed = "" if variable in self.assigned else variable
        while start := self.starts.pop(needed, None):
            self.source.extend(start.line, f"{needed} = {start.code}")
            needed = start.needs
        return variable

    def _name(self, node: nodes.Name) -> Value:
        variable = self.read(node.name)
        kind = self.kinds.get(variable, Known.NOTHING)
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

    def _list(self, node: nodes.List) -> Value:
        return self._container(f"[{'{}, ' * len(node.items)}]", node.items)

    def _tuple(self, node: nodes.Tuple) -> Value:
        return self._container(f"({'{}, ' * len(node.items)})", node.items)

    def _dict(self, node: nodes.Dict) -> Value:
        members = [member for pair in node.items for member in (pair.key, pair.value)]
        return self._container("{{" + "{}: {}, " * len(node.items) + "}}", members)

    def _and(self, node: nodes.And | nodes.Or) -> Value:
        return Value(f"({f' {node.operator} '.join(map(self.code, chain(node)))})")

    _or = _and

    def _not(self, node: nodes.Not) -> Value:
        return Value(f"(not {self.truth(node.node)})", Known.NUMBER)

    def _neg(self, node: nodes.Neg | nodes.Pos) -> Value:
        return Value(f"({node.operator}{self.code(node.node)})", Known.NUMBER)

    _pos = _neg

    def _condexpr(self, node: nodes.CondExpr) -> Value:
        chosen, test = self.value(node.expr1), self.truth(node.test)
        absent = Undefined("an inline `if` was false and has no `else`")
        other = self.value(node.expr2) if node.expr2 else Value(self.source.constant(absent))
        return Value(
            f"({chosen.code} if {test} else {other.code})", chosen.kind if chosen.kind is other.kind else Known.NOTHING
        )

    def _compare(self, node: nodes.Compare) -> Value:
        is_equality = len(node.ops) == 1 and node.ops[0].op in ("eq", "ne") and literal_text(node.ops[0].expr)
        code = self.key(node.expr, "None" if is_equality else "")
        for operand in node.ops:
            right = operand.expr
            listed = isinstance(right, (nodes.List, nodes.Tuple)) and operand.op in ("in", "notin")
            if listed and all(type(each) is nodes.Const for each in right.items) and len(node.ops) == 1:  # type: ignore[attr-defined]
                code += f" {_COMPARISONS[operand.op]} {self.source.constant(tuple(each.value for each in right.items))}"  # type: ignore[attr-defined]
            else:
                code += f" {_COMPARISONS[operand.op]} {self.key(right)}"
        return Value(f"({code})", Known.NUMBER)

    def _add(self, node: nodes.Add) -> Value:
        """`a + b + ...`. With one operand that is text or a number, the sum is the same or an error."""
        operands = [self.value(operand) for operand in chain(node)]
        kinds, codes = {operand.kind for operand in operands}, [operand.code for operand in operands]
        if Known.NUMBER in kinds and len(codes) == 2:
            return Value(f"({' + '.join(codes)})", Known.NUMBER)
        if Known.TEXT in kinds and len(codes) <= LONGEST_INLINE_SUM and not self.spanned:
            return Value(paid(" + ".join(codes)), Known.TEXT)
        if len(codes) == 2 and operands[1].kind is Known.FRESH:
            return Value(paid(" + ".join(codes)))
        kind = next((kind for kind in (Known.TEXT, Known.NUMBER) if kind in kinds), Known.NOTHING)
        return Value(f"add(s, {', '.join(codes)})", kind)

    def _concat(self, node: nodes.Concat) -> Value:
        codes = [self.code(operand) for operand in node.nodes]
        if self.escaping:
            return Value(f"add(s, {', '.join(f'text({code})' for code in codes)})", Known.TEXT)
        if len(codes) <= LONGEST_INLINE_SUM and not self.spanned:
            return Value(paid(f"{self.source.constant('%s' * len(codes))} % ({', '.join(codes)},)"), Known.TEXT)
        return Value(f"concat(s, {', '.join(codes)})", Known.TEXT)

    def _arithmetic(self, node: nodes.BinExpr) -> Value:
        left, right, operator = self.value(node.left), self.value(node.right), node.operator
        if operator in _GUARDED_OPERATORS and not (operator == "%" and left.kind is Known.NUMBER):
            return Value(f"{_GUARDED_OPERATORS[operator]}(s, {left.code}, {right.code})")
        numeric = (
            Known.NUMBER in (left.kind, right.kind) and operator != "-"
        ) or left.kind is right.kind is Known.NUMBER
        return Value(f"({left.code} {operator} {right.code})", Known.NUMBER if numeric else Known.NOTHING)

    _sub = _mul = _div = _floordiv = _mod = _pow = _arithmetic

    def _getattr(self, node: nodes.Getattr | nodes.Getitem, absent: str = "") -> Value:
        name = node.attr if isinstance(node, nodes.Getattr) else literal_text(node.arg)
        if name is None:
            return self._subscript(node.node, node.arg)  # type: ignore[union-attr]
        if type(node.node) is nodes.Name and (found := self._loop_attribute(node.node, name)):
            return found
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
        first, again = self.twice(owner.code)
        other = f"{general}({again}, {key})" if name in sandbox.ATTRIBUTES else f"field({again}, {key}, {absent})"
        return Value(f"({again}.{lookup} if type({first}) is dict else {other})")

    _getitem = _getattr

    @staticmethod
    def twice(code: str) -> tuple[str, str]:
        """Code that evaluates `code`, and code that then repeats its value."""
        return (code, code) if code.isidentifier() else (f"t := {code}", "t")

    def _loop_attribute(self, owner: nodes.Name, name: str) -> Value | None:
        loop = self.kinds.get(self.scope.variable(owner.name))
        layout = _LOOP_NUMBERS.get(name) or _LOOP_NEIGHBOURS.get(name)
        if not isinstance(loop, KnownLoop) or not layout:
            return None
        loop.indexed = True
        loop.listed |= name in _LOOP_NEIGHBOURS
        code = layout.format(index=loop.index, items=loop.items, undefined=self.source.undefined(name))
        return Value(code, Known.NUMBER if name in _LOOP_NUMBERS else Known.NOTHING)

    def _subscript(self, node: nodes.Expr, key: nodes.Expr) -> Value:
        owner = self.value(node)
        if isinstance(key, nodes.Slice):
            kept = owner.kind is Known.TEXT or (owner.kind is Known.MESSAGES and not self.mutates)
            bounds = (self.key(bound) if bound else "" for bound in (key.start, key.stop, key.step))
            return Value(paid(f"({owner.code})[{':'.join(bounds)}]"), owner.kind if kept else Known.NOTHING)
        index = self.key(key)
        if owner.kind is Known.MESSAGES and owner.code.isidentifier() and index in ("0", "(-1)"):
            return Value(f"({owner.code}[{index}] if {owner.code} else item({owner.code}, {index}))")
        if owner.kind is Known.MESSAGES and owner.code.isidentifier():
            inside = f"type(t := {index}) is int and 0 <= t < len({owner.code})"
            return Value(f"({owner.code}[t] if {inside} else item({owner.code}, t))")
        if index in ("0", "(-1)"):
            first, again = self.twice(owner.code)
            return Value(f"({again}[{index}] if type({first}) is list and {again} else item({again}, {index}))")
        return Value(f"item({owner.code}, {index})")

    def _slice(self, node: nodes.Slice) -> Value:
        bounds = (self.code(bound) if bound else "None" for bound in (node.start, node.stop, node.step))
        return Value(f"slice({', '.join(bounds)})")

    def arguments(self, node: nodes.Call | nodes.Filter | nodes.Test, each: Callable[[Any], str], **more: str) -> str:
        """The arguments of a call, each after a comma."""
        return "".join(f", {argument}" for argument in self._arguments(node, each, more))

    def _arguments(self, node: Any, each: Callable[[Any], str], more: dict[str, str]) -> Iterator[str]:
        yield from map(each, node.args)
        if node.dyn_args:
            yield f"*{self.code(node.dyn_args)}"
        keywords = {keyword.key: each(keyword.value) for keyword in node.kwargs} | more
        yield from (f"{name}={keywords.pop(name)}" for name in _USUAL_KEYWORDS if [name] == list(keywords)[:1])
        if keywords:
            yield f"**{self._keywords(keywords)}"
        if node.dyn_kwargs:
            yield f"**{self.code(node.dyn_kwargs)}"

    def _keywords(self, keywords: dict[str, str]) -> str:
        pairs = (f"{self.source.constant(sys.intern(name))}: {code}" for name, code in keywords.items())
        return f"{{{', '.join(pairs)}}}"

    def macro_call(self, node: nodes.Node) -> str | None:
        """Code that runs a macro straight into the output, if `node` calls a name that only one macro ever has."""
        if type(node) is not nodes.Call or type(node.node) is not nodes.Name or node.dyn_args or node.dyn_kwargs:
            return None
        signature = self.signatures.get(node.node.name)
        if not signature or signature.extras or self.survey.bindings[signature.name] > 1:
            return None
        try:
            bound = signature.bind(node.args, {keyword.key: keyword.value for keyword in node.kwargs}, None)
        except TypeError:
            return None  # An error only if this call is reached.
        return f"{self.code(node.node)}({', '.join(self.kept(each) if each else 'MISSING' for each in bound)})"

    def _call(self, node: nodes.Call) -> Value:
        target = node.node
        if direct := self.macro_call(node):
            return self.captured(f"s.take(len(out), join, {direct})")
        if type(target) is nodes.Getattr:
            return self._method_call(node, target)
        name = target.name if type(target) is nodes.Name and not self.survey.bindings[target.name] else ""
        if name == "namespace" and not (node.args or node.dyn_args or node.dyn_kwargs):
            values = {keyword.key: self.code(keyword.value) for keyword in node.kwargs}
            return Value(f"Namespace({self._keywords(values)})", KnownNamespace(frozenset(values)))
        if name in library.GLOBALS:
            return Value(f"{self.source.constant(library.GLOBALS[name].body)}(s{self.arguments(node, self.code)})")
        return Value(f"call(s, {self.kept(target)}{self.arguments(node, self.kept)})")

    def captured(self, code: str) -> Value:
        return Value(f"safe({code})" if self.escaping else code, Known.TEXT)

    def _method_call(self, node: nodes.Call, target: nodes.Getattr) -> Value:
        owner = self.value(target.node)
        for kind, names in (("str", sandbox.TEXT_READERS), ("dict", sandbox.DICT_READERS)):
            for name in names & {target.attr}:  # The name that is written is the allow-list's.
                first, again = self.twice(owner.code)
                if kind == "dict":
                    check = f"type({first}) is dict"
                elif name.endswith("with"):  # It reads little, and its answer needs no spans.
                    check = f"isinstance({first}, str)"
                else:
                    check = is_small_text(first, again, exactly=self.spanned)
                receiver = f"({again} if {check} else Methods(s, {again}))"
                if kind == "dict" and isinstance(owner.kind, KnownMessage):
                    receiver = owner.code
                keyed = kind == "str" or len(node.args) == 1
                return Value(f"{receiver}.{name}({self.arguments(node, self.key if keyed else self.code)[2:]})")
        name = self.source.constant(target.attr)
        return Value(f"call_method(s, {owner.code}, {name}{self.arguments(node, self.kept)})")
