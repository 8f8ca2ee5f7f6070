"""Compiles Jinja's `{% ... %}` tags to Python statements.

Everything is written to the one list `out`. A block or macro whose text is wanted as a value is taken back from it.
"""

from collections.abc import Sequence

from jinja2 import nodes

from chatcodec.base.errors import TemplateError
from chatcodec.jinja.compiler.calls import arguments
from chatcodec.jinja.compiler.expressions import ExpressionCompiler
from chatcodec.jinja.compiler.loops import Loops
from chatcodec.jinja.compiler.output import OutputWriter
from chatcodec.jinja.compiler.scopes import Scopes
from chatcodec.jinja.compiler.source import PythonSource
from chatcodec.jinja.compiler.values import Expression, stored
from chatcodec.jinja.syntax import IMPLICIT_PARAMETERS, Signature


class Statements:
    def __init__(
        self, source: PythonSource, scopes: Scopes, expressions: ExpressionCompiler, output: OutputWriter
    ) -> None:
        self._source, self._scopes, self._expressions, self._output = source, scopes, expressions, output
        self._loops = Loops(source, scopes, expressions, output, self.block)

    def block(self, body: Sequence[nodes.Node]) -> None:
        for node in body:
            if type(node) is not nodes.Output:
                self._output.flush()
            self._source.origin = node.lineno or self._source.origin
            self._statement(node)
        self._output.flush()

    def _statement(self, node: nodes.Node) -> None:
        source, expressions, output = self._source, self._expressions, self._output
        match node:
            case nodes.Output():
                for child in node.nodes:
                    source.origin = child.lineno or source.origin
                    output.print(child)
            case nodes.If():
                self._if(node)
            case nodes.For():
                self._loops.write(node)
            case nodes.Break() | nodes.Continue():
                self._loops.write_jump(node)
            case nodes.Assign():
                self._assign(node.target, expressions.value(node.node))
            case nodes.AssignBlock():
                self._assign(node.target, self._capture(node))
            case nodes.FilterBlock():
                output.print_value(self._capture(node))
            case nodes.Macro():
                self._assign(nodes.Name(node.name, "store", lineno=node.lineno), Expression(self._macro(node)))
            case nodes.CallBlock():
                rest = arguments(expressions, node.call, expressions.argument, caller=self._macro(node))
                output.print_value(Expression(f"call(s, {expressions.code(node.call.node)}{rest})"))
            case nodes.With() | nodes.Scope() | nodes.Block():
                pairs = (
                    zip(node.targets, list(map(expressions.value, node.values)), strict=True)
                    if type(node) is nodes.With
                    else ()
                )
                with self._scopes.frame(node):
                    for target, value in pairs:
                        self._assign(target, value)
                    self.block(node.body)
            case nodes.ScopedEvalContextModifier(options=[nodes.Keyword(value=nodes.Const(value=setting))]):
                outer, expressions.escaping = expressions.escaping, bool(setting)
                self.block(node.body)
                expressions.escaping = outer
            case nodes.ScopedEvalContextModifier():
                raise TemplateError("`autoescape` takes `true` or `false`", node.lineno)
            case _:  # `include`, `import` and `extends`.
                source.write(f"raise TypeError({source.constant('a chat template cannot load another file')})")

    def _if(self, node: nodes.If) -> None:
        """After it, only that is known which is known at the end of every branch."""
        source, scopes = self._source, self._scopes
        kinds, assigned, after = scopes.kinds, scopes.assigned, []
        for branch in (node, *node.elif_):
            scopes.kinds, scopes.assigned, source.origin = dict(kinds), set(assigned), branch.lineno
            with source.indented(f"{'if' if branch is node else 'elif'} {self._expressions.truth(branch.test)}:"):
                self.block(branch.body)
            after.append((scopes.kinds, scopes.assigned))
        scopes.kinds, scopes.assigned = dict(kinds), set(assigned)
        if node.else_:
            with source.indented("else:"):
                self.block(node.else_)
        for kinds, assigned in after:
            scopes.kinds = {name: kind for name, kind in scopes.kinds.items() if kinds.get(name) is kind}
            scopes.assigned &= assigned

    def _assign(self, target: nodes.Node, value: Expression) -> None:
        code = stored(value) if type(target) is nodes.NSRef else value.code
        self._source.write(f"{self._scopes.target(target, value.kind)} = {code}")

    def _capture(self, node: nodes.AssignBlock | nodes.FilterBlock) -> Expression:
        """The text of a block, after its filter."""
        scopes, expressions = self._scopes, self._expressions
        with scopes.frame(node):
            start, outer = self._source.store("len(out)"), scopes.captures
            scopes.captures = None if outer is None else [*outer, start]
            self.block(node.body)
            scopes.captures = outer
            taken = expressions.captured(f"s.take({start}, join)")
            expressions.block_text = taken.code
            return expressions.value(node.filter) if node.filter else taken

    def _macro(self, node: nodes.Macro | nodes.CallBlock) -> str:
        source, scopes, signature = self._source, self._scopes, Signature.of(node)
        if len(set(signature.parameters)) < len(signature.parameters):
            raise TemplateError(f"macro {signature.name!r} repeats a parameter", node.lineno)
        defaults = dict(zip(reversed(signature.parameters), reversed(node.defaults), strict=False))
        with scopes.function() as function, source.call_paid(), scopes.frame(node, *signature.extras):
            variables = {name: scopes.variable(name) for name in (*signature.parameters, *signature.extras)}
            source.rewrite(function.header, f"def {function.name}({', '.join(variables.values())}):")
            absent = {name: source.store(f"{variables[name]} is MISSING") for name in defaults}
            for name, variable in variables.items():
                source.write(f"if {variable} is MISSING: {variable} = {source.undefined(name)}")
            for name in reversed(defaults):
                source.write(f"if {absent[name]}: {variables[name]} = {self._expressions.code(defaults[name])}")
            self.block(node.body)
        if scopes.survey.bindings[signature.name] == 1 and signature.name not in (*IMPLICIT_PARAMETERS, "loop"):
            scopes.macros[scopes.variable(signature.name)] = function
        return f"Macro({source.constant(signature)}, {function.name})"
