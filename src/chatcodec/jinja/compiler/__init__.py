"""Compiles a template's syntax tree to the source of one Python function, `render`.

It takes the `Run`, the request's variables, and a function that runs or replays a loop over the tools.
The compiler's parts are built here, and each is handed those that it needs:

    PythonSource        the lines and constants written so far
    Scopes              which Python variable a name means, and what is known about its value
    ExpressionCompiler  a Python expression for a Jinja one, by the rules in `operators`, `calls` and `filters`
    OutputWriter        what the template prints
    Statements          the `{% ... %}` tags, of which `for` goes to `Loops`
"""

from collections.abc import Mapping

from jinja2 import nodes

from chatcodec.jinja.compiler import calls, filters, operators
from chatcodec.jinja.compiler.expressions import ExpressionCompiler
from chatcodec.jinja.compiler.output import OutputWriter
from chatcodec.jinja.compiler.scopes import Scopes
from chatcodec.jinja.compiler.source import PythonSource
from chatcodec.jinja.compiler.statements import Statements
from chatcodec.jinja.syntax import Survey


def write_source(tree: nodes.Template, survey: Survey, defaults: Mapping[str, str], with_spans: bool) -> PythonSource:
    source = PythonSource(with_spans)
    with source.indented("def render(s, c, list_tools):"):
        scopes = Scopes(source, survey, defaults)
        source.write("; ".join(["out = s.out", *["s.holders = {}"] * scopes.mutates]))
        expressions = ExpressionCompiler(source, scopes, operators.RULES | calls.RULES | filters.RULES)
        with scopes.frame(tree):
            Statements(source, scopes, expressions, OutputWriter(source, expressions)).block(tree.body)
    scopes.write_inputs()
    return source
