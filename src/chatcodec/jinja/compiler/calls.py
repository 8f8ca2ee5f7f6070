"""The rules that compile calls: of macros, of methods and of the global functions."""

import sys
from collections.abc import Callable

from jinja2 import nodes

from chatcodec.jinja.compiler.expressions import ExpressionCompiler, Rules
from chatcodec.jinja.compiler.values import (
    Expression,
    KnownMessage,
    KnownNamespace,
    is_short_constant,
    paid,
    stored,
    twice,
)
from chatcodec.jinja.runtime import library
from chatcodec.jinja.syntax import literal_text

_INLINE_TEXT_METHODS = ("strip", "lstrip", "rstrip", "lower", "upper", "title", "capitalize", "startswith", "endswith")
_MOST_WRITTEN_ARGUMENTS = 32
_INLINE_DICT_METHODS = ("get", "items", "keys", "values")


def arguments(
    compiler: ExpressionCompiler,
    node: nodes.Call | nodes.Filter | nodes.Test,
    each: Callable[[nodes.Node], str],
    **more: str,
) -> str:
    """The arguments of a call, each after a comma."""
    codes = [*map(each, node.args), *([f"*s.listed({compiler.code(node.dyn_args)})"] if node.dyn_args else [])]
    if keywords := {str(keyword.key): each(keyword.value) for keyword in node.kwargs} | more:
        codes.append(f"**{_dict_of(compiler, keywords)}")
    if node.dyn_kwargs:
        codes.append(f"**s.used({compiler.code(node.dyn_kwargs)})")
    return "".join(f", {code}" for code in codes)


def _dict_of(compiler: ExpressionCompiler, codes: dict[str, str]) -> str:
    return f"{{{', '.join(f'{compiler.source.constant(sys.intern(name))}: {code}' for name, code in codes.items())}}}"


def macro_call(compiler: ExpressionCompiler, node: nodes.Node) -> str | None:
    """Code that runs a macro straight into the output, if `node` calls a name that only one macro ever has."""
    if type(node) is not nodes.Call or type(node.node) is not nodes.Name or node.dyn_args or node.dyn_kwargs:
        return None
    signature = compiler.scopes.survey.macros.get(node.node.name)
    if not signature or signature.extras or compiler.scopes.survey.bindings[signature.name] > 1:
        return None
    if len(signature.parameters) > _MOST_WRITTEN_ARGUMENTS:
        return None
    try:
        bound = signature.bind(node.args, {keyword.key: keyword.value for keyword in node.kwargs}, None)
    except TypeError:
        return None  # An error only if this call is reached.
    codes = (compiler.argument(each) if each else "MISSING" for each in bound)
    return f"{compiler.code(node.node)}.body({', '.join(codes)})"


def _call(compiler: ExpressionCompiler, node: nodes.Call) -> Expression:
    target = node.node
    if direct := macro_call(compiler, node):
        return compiler.captured(f"s.take(len(out), join, {direct})")
    if type(target) is nodes.Getattr:
        return _method_call(compiler, node, target)
    name = target.name if type(target) is nodes.Name and not compiler.scopes.survey.bindings[target.name] else ""
    if name == "namespace" and not (node.args or node.dyn_args or node.dyn_kwargs):
        values = {keyword.key: stored(compiler.value(keyword.value)) for keyword in node.kwargs}
        return Expression(f"Namespace({_dict_of(compiler, values)})", KnownNamespace(frozenset(values)))
    if name in library.GLOBALS:
        return Expression(
            f"{compiler.source.constant(library.GLOBALS[name].run)}(s{arguments(compiler, node, compiler.code)})"
        )
    return Expression(f"call(s, {compiler.argument(target)}{arguments(compiler, node, compiler.argument)})")


def _method_call(compiler: ExpressionCompiler, node: nodes.Call, target: nodes.Getattr) -> Expression:
    """A usual method runs inline where its arguments make it cheap, and are simple enough to write twice."""
    owner, name, method = compiler.value(target.node), target.attr, compiler.source.constant(target.attr)
    if name not in (*_INLINE_TEXT_METHODS, *_INLINE_DICT_METHODS) or not _has_simple_arguments(node):
        return Expression(f"call_method(s, {owner.code}, {method}{arguments(compiler, node, compiler.argument)})")
    first, again = twice(owner.code)
    rest = arguments(compiler, node, compiler.code if len(node.args) > 1 else compiler.key)
    call = f"{name}({rest[2:]})"  # The name is one of ours, so it may be written.
    if name in _INLINE_DICT_METHODS and isinstance(owner.kind, KnownMessage):
        return Expression(f"{owner.code}.{call}")
    if name in _INLINE_DICT_METHODS:
        usual = f"{again}.{call} if type({first}) is dict"
    elif name.endswith("with"):  # It reads little, and its answer needs no spans.
        usual = f"{again}.{call} if isinstance({first}, str)"
    else:
        usual = f"{paid(again)}.{call} if {compiler.is_text(first)}"
    return Expression(f"({usual} else call_method(s, {again}, {method}{rest}))")


def _has_simple_arguments(node: nodes.Call) -> bool:
    """None, or a short text and perhaps a default, as in `get("tool_calls", [])`."""
    if node.kwargs or node.dyn_args or node.dyn_kwargs:
        return False
    is_key = all(is_short_constant(each) and literal_text(each) is not None for each in node.args[:1])
    return is_key and all(
        isinstance(each, (nodes.Const, nodes.Name)) or getattr(each, "items", None) == [] for each in node.args[1:]
    )


RULES: Rules = {nodes.Call: _call}
