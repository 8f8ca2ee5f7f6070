"""The rules that compile calls: of macros, of methods and of the global functions."""

import sys
from collections.abc import Callable

from jinja2 import nodes

from chatcodec.jinja.compiler.expressions import Expressions, Rules
from chatcodec.jinja.compiler.values import KnownMessage, KnownNamespace, Value, twice
from chatcodec.jinja.runtime import library, sandbox


def arguments(
    compiler: Expressions, node: nodes.Call | nodes.Filter | nodes.Test, each: Callable[[nodes.Node], str], **more: str
) -> str:
    """The arguments of a call, each after a comma."""
    codes = [*map(each, node.args), *([f"*{compiler.code(node.dyn_args)}"] if node.dyn_args else [])]
    if keywords := {str(keyword.key): each(keyword.value) for keyword in node.kwargs} | more:
        codes.append(f"**{_dict_of(compiler, keywords)}")
    if node.dyn_kwargs:
        codes.append(f"**{compiler.code(node.dyn_kwargs)}")
    return "".join(f", {code}" for code in codes)


def _dict_of(compiler: Expressions, codes: dict[str, str]) -> str:
    return f"{{{', '.join(f'{compiler.source.constant(sys.intern(name))}: {code}' for name, code in codes.items())}}}"


def macro_call(compiler: Expressions, node: nodes.Node) -> str | None:
    """Code that runs a macro straight into the output, if `node` calls a name that only one macro ever has."""
    if type(node) is not nodes.Call or type(node.node) is not nodes.Name or node.dyn_args or node.dyn_kwargs:
        return None
    signature = compiler.scopes.survey.macros.get(node.node.name)
    if not signature or signature.extras or compiler.scopes.survey.bindings[signature.name] > 1:
        return None
    try:
        bound = signature.bind(node.args, {keyword.key: keyword.value for keyword in node.kwargs}, None)
    except TypeError:
        return None  # An error only if this call is reached.
    codes = (compiler.argument(each) if each else "MISSING" for each in bound)
    return f"{compiler.code(node.node)}.body({', '.join(codes)})"


def _call(compiler: Expressions, node: nodes.Call) -> Value:
    target = node.node
    if direct := macro_call(compiler, node):
        return compiler.captured(f"s.take(len(out), join, {direct})")
    if type(target) is nodes.Getattr:
        return _method_call(compiler, node, target)
    name = target.name if type(target) is nodes.Name and not compiler.scopes.survey.bindings[target.name] else ""
    if name == "namespace" and not (node.args or node.dyn_args or node.dyn_kwargs):
        values = {keyword.key: compiler.code(keyword.value) for keyword in node.kwargs}
        return Value(f"Namespace({_dict_of(compiler, values)})", KnownNamespace(frozenset(values)))
    if name in library.GLOBALS:
        return Value(
            f"{compiler.source.constant(library.GLOBALS[name].run)}(s{arguments(compiler, node, compiler.code)})"
        )
    return Value(f"call(s, {compiler.argument(target)}{arguments(compiler, node, compiler.argument)})")


def _method_call(compiler: Expressions, node: nodes.Call, target: nodes.Getattr) -> Value:
    """A method that only reads runs inline, if its arguments are so simple that they can be written twice."""
    owner, name = compiler.value(target.node), target.attr
    is_simple = not (node.kwargs or node.dyn_args or node.dyn_kwargs) and all(map(_is_simple, node.args))
    if not is_simple or name not in sandbox.TEXT_READERS | sandbox.DICT_READERS:
        rest = arguments(compiler, node, compiler.argument)
        return Value(f"call_method(s, {owner.code}, {compiler.source.constant(name)}{rest})")
    (first, again), is_dicts = twice(owner.code), name in sandbox.DICT_READERS
    rest = arguments(compiler, node, compiler.code if is_dicts and len(node.args) > 1 else compiler.key)
    if is_dicts and isinstance(owner.kind, KnownMessage):
        return Value(f"{owner.code}.{name}({rest[2:]})")  # The name is one of the allow-list's, so it may be written.
    if is_dicts or name.endswith("with"):  # `startswith` reads little, and its answer needs no spans.
        check = f"type({first}) is dict" if is_dicts else f"isinstance({first}, str)"
    else:
        check = compiler.is_small_text(first, again)
    general = f"call_method(s, {again}, {compiler.source.constant(name)}{rest})"
    return Value(f"({again}.{name}({rest[2:]}) if {check} else {general})")


def _is_simple(node: nodes.Node) -> bool:
    return isinstance(node, (nodes.Const, nodes.Name)) or getattr(node, "items", None) == []


RULES: Rules = {nodes.Call: _call}
