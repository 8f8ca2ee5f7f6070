"""Template text to Jinja's syntax tree, with the settings of transformers."""

from collections import Counter
from collections.abc import Iterator

from jinja2 import Environment, TemplateSyntaxError, nodes
from jinja2.ext import Extension, LoopControlExtension
from jinja2.parser import Parser

from chatcodec.base.errors import TemplateError


class _Generation(Extension):
    """`{% generation %}` marks the assistant's text for transformers' masks. Here it is only a scope."""

    tags = {"generation"}  # noqa: RUF012

    def parse(self, parser: Parser) -> nodes.Node:
        line = next(parser.stream).lineno
        return nodes.Scope(parser.parse_statements(("name:endgeneration",), drop_needle=True), lineno=line)


_SYNTAX = Environment(trim_blocks=True, lstrip_blocks=True, extensions=[_Generation, LoopControlExtension])


def parse(source: str) -> nodes.Template:
    try:
        return Parser(_SYNTAX, source).parse()
    except TemplateSyntaxError as error:
        raise TemplateError(error.message or "bad syntax", error.lineno) from None
    except (ValueError, SyntaxError) as error:  # Jinja hands number literals to Python unchecked.
        raise TemplateError(f"bad number: {error}") from None


def walk(*roots: nodes.Node) -> Iterator[nodes.Node]:
    stack = list(roots)
    while stack:
        node = stack.pop()
        yield node
        for field in node.fields:
            child = getattr(node, field)
            if type(child) is list:
                stack += [each for each in child if isinstance(each, nodes.Node)]
            elif isinstance(child, nodes.Node):
                stack.append(child)


def is_unsteady(node: nodes.Node) -> bool:
    """Whether this may name something that gives another result each time."""
    name = node.value if type(node) is nodes.Const else getattr(node, "name", None)
    return name in ("strftime_now", "lipsum", "random")


class Survey:
    """What one pass over the tree tells about a template."""

    def __init__(self, tree: nodes.Template) -> None:
        self.bindings: Counter[str] = Counter()
        """How often each name is assigned, or declared as a parameter or macro."""
        self.macros: dict[str, nodes.Macro] = {}
        self.variables: set[str] = set()
        """The names that are read."""
        self.attributes: set[str] = set()
        self.changing: set[str] = set()
        """The namespace attributes that are assigned."""
        self.literals: set[str] = set()
        self.roles: set[str] = set()
        """The literals that something called a role is compared with."""
        self.is_unsteady = False
        for node in walk(tree):
            if type(node) in (nodes.Name, nodes.Const, nodes.Filter) and is_unsteady(node):
                self.is_unsteady = True
            if type(node) is nodes.Name:
                if node.ctx == "load":
                    self.variables.add(node.name)
                else:
                    self.bindings[node.name] += 1
            elif type(node) is nodes.Const and isinstance(node.value, str):
                self.literals.add(node.value)
            elif type(node) is nodes.Getattr:
                self.attributes.add(node.attr)
            elif type(node) is nodes.Compare:
                self._compared(node)
            elif type(node) is nodes.NSRef:
                self.changing.add(node.attr)
            elif type(node) is nodes.Macro:
                self.bindings[node.name] += 1
                self.macros[node.name] = node

    def _compared(self, comparison: nodes.Compare) -> None:
        inside = list(walk(comparison))
        texts = {node.value for node in inside if type(node) is nodes.Const and isinstance(node.value, str)}
        if "role" in texts or any("role" in getattr(node, "attr", getattr(node, "name", "")) for node in inside):
            self.roles |= texts - {"role"}
