"""Parses a template with the settings of transformers, and reads facts from its syntax tree."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, Self

from jinja2 import Environment, TemplateSyntaxError, nodes
from jinja2.compiler import find_undeclared
from jinja2.ext import Extension, LoopControlExtension
from jinja2.parser import Parser

from chatcodec.base.errors import LimitError, TemplateError
from chatcodec.base.limits import DEFAULT_LIMITS, Limits

_WORK_PER_NODE = 32
IMPLICIT_PARAMETERS = ("caller", "kwargs", "varargs")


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
        stack += node.iter_child_nodes()


def check_complexity(tree: nodes.Template, limits: Limits) -> None:
    """Refuse a template that would take too long to compile. Real ones use a small part of what is allowed.

    Each node takes time, and is looked at again for each level above it. Each block copies what is known of each name.
    """
    work = blocks = bindings = 0
    names: set[str] = set()
    stack: list[tuple[nodes.Node, int]] = [(tree, 0)]
    while stack:
        node, depth = stack.pop()
        work += _WORK_PER_NODE + depth
        blocks += "body" in node.fields
        if type(node) is nodes.Name:
            names.add(node.name)
            bindings += node.ctx != "load"
        stack += ((child, depth + 1) for child in node.iter_child_nodes())
    work += blocks * (len(names) + bindings + blocks) // 8
    check_compiler_work(work, limits)


def check_compiler_work(work: int, limits: Limits) -> None:
    """A unit takes up to about 2 µs and 250 bytes, as one character of the Python source does."""
    if work > 2 * max(limits.template_chars, DEFAULT_LIMITS.template_chars):
        raise LimitError("the template has too many parts to compile; if that is intended, raise Limits.template_chars")


def chain(node: nodes.BinExpr) -> list[nodes.Expr]:
    """The operands of `a + b + c`, which Jinja nests to the left."""
    operands, left = [node.right], node.left
    while type(left) is type(node):
        operands.append(left.right)
        left = left.left
    return [left, *reversed(operands)]


def literal_text(node: nodes.Node) -> str | None:
    return node.value if type(node) is nodes.Const and isinstance(node.value, str) else None


class Signature(NamedTuple):
    """A macro's parameters, and which of `caller`, `kwargs` and `varargs` its body takes after them."""

    name: str
    parameters: tuple[str, ...]
    extras: tuple[str, ...]

    @classmethod
    def of(cls, node: nodes.Macro | nodes.CallBlock) -> Self:
        parameters = tuple(parameter.name for parameter in node.args)
        used = find_undeclared(node.body, IMPLICIT_PARAMETERS)
        extras = tuple(name for name in IMPLICIT_PARAMETERS if name in used and name not in parameters)
        return cls(getattr(node, "name", "caller"), parameters, extras)

    def bind(self, args: Sequence[Any], kwargs: dict[str, Any], missing: Any) -> list[Any]:
        """The arguments in the order of the compiled body's parameters."""
        kwargs, known = dict(kwargs), len(self.parameters)
        bound: list[Any] = [*args[:known], *(kwargs.pop(name, missing) for name in self.parameters[len(args) :])]
        if "caller" in self.extras:
            bound.append(kwargs.pop("caller", missing))
        if "kwargs" in self.extras:
            bound.append(kwargs)
        elif kwargs:
            raise TypeError(f"macro {self.name!r} takes no keyword argument {next(iter(kwargs))!r}")
        if "varargs" in self.extras:
            bound.append(tuple(args[known:]))
        elif len(args) > known:
            raise TypeError(f"macro {self.name!r} takes not more than {known} argument(s)")
        return bound


class Survey:
    """What one pass over the tree tells about a template."""

    def __init__(self, tree: nodes.Template) -> None:
        self.bindings: Counter[str] = Counter()
        """How often each name is assigned, or declared as a parameter or macro."""
        self.macros: dict[str, Signature] = {}
        self.variables: set[str] = set()
        """The names that are read."""
        self.attributes: set[str] = set()
        self.changing: set[str] = set()
        """The namespace attributes that are assigned."""
        self.literals: set[str] = set()
        self.roles: set[str] = set()
        """The literals that something called a role is compared with."""
        for node in walk(tree):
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
                self.macros[node.name] = Signature.of(node)

    def _compared(self, comparison: nodes.Compare) -> None:
        inside = list(walk(comparison))
        texts = {node.value for node in inside if type(node) is nodes.Const and isinstance(node.value, str)}
        if "role" in texts or any("role" in getattr(node, "attr", getattr(node, "name", "")) for node in inside):
            self.roles |= texts - {"role"}
