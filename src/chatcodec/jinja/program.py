"""One template, ready to run. It is compiled on first use, once without spans and once with them."""

from collections.abc import Callable, Mapping
from datetime import datetime
from traceback import walk_tb
from typing import Any

from jinja2.runtime import LoopContext, Undefined

from chatcodec.base.errors import ChatError, LimitError, TemplateError
from chatcodec.base.limits import Limits
from chatcodec.jinja import spans
from chatcodec.jinja.runtime import library, sandbox, strings
from chatcodec.jinja.runtime.run import CONTAINERS, FEW_PIECES, SMALL, UNCHECKED_CHARS, Run
from chatcodec.jinja.runtime.tool_list_cache import UNSTEADY, ToolListCache
from chatcodec.jinja.syntax import Survey, parse

Compiled = Callable[[Run, dict[str, Any]], None]

_BUILTINS: tuple[Any, ...] = (
    *(TypeError, bool, dict, int, isinstance, iter, len, list, slice, str, type, LoopContext, Undefined),
    *(sandbox.Methods, sandbox.Namespace, sandbox.namespace_of, sandbox.attribute, sandbox.field, sandbox.item),
    *(sandbox.call, sandbox.call_method, sandbox.add, sandbox.multiply, sandbox.power, sandbox.modulo),
    *(strings.concat, library.text, spans.escaped, spans.safe),
)
_VALUES = {"MISSING": sandbox.MISSING, "UNESCAPED": spans.UNESCAPED, "SIZED": frozenset({*CONTAINERS, range})}
_RUNTIME = {each.__name__: each for each in _BUILTINS} | _VALUES
"""All the names that compiled code has, besides its constants."""
_ORIGINS = "__origins__"
_TOO_DEEP = "the template nests too deeply"


class TooDeep(LimitError):
    """A render ran out of stack. Some templates recurse for ever on a schema that they do not expect."""


class Program:
    """`defaults` are variables that count as the template's own text: the special tokens.

    The variables of a render must be plain data, with `messages` a list of dicts.
    """

    def __init__(self, source: str, defaults: Mapping[str, str], limits: Limits) -> None:
        if len(source) > limits.template_chars:
            raise LimitError(
                f"the template has {len(source):,} characters; Limits.template_chars allows {limits.template_chars:,}"
            )
        self.source = source
        self.defaults = defaults
        self.limits = limits
        try:
            self._tree = parse(source)
        except RecursionError:
            raise LimitError(_TOO_DEEP) from None
        self.survey = Survey(self._tree)
        self._compiled: list[Compiled | None] = [None, None]

    def run(
        self,
        variables: dict[str, Any],
        now: datetime | None,
        with_spans: bool = False,
        tool_list_cache: ToolListCache | None = None,
    ) -> tuple[str, list[str]]:
        """The text, and the pieces that join to it."""
        compiled = self._compiled[with_spans] or self._compile(with_spans)
        out: list[str] = []
        run = Run(variables, self.limits, now, out, tool_list_cache)
        try:
            compiled(run, variables)
        except Exception as error:
            raise _explained(error) from None
        if len(out) > FEW_PIECES and (with_spans or run.started or len(out) > UNCHECKED_CHARS // SMALL):
            run.check_output()
        text = "".join(out)
        if len(text) > SMALL:
            run.check_size(len(text))
        return text, out

    def _compile(self, with_spans: bool) -> Compiled:
        from chatcodec.jinja.compiler.scopes import Source
        from chatcodec.jinja.compiler.statements import Statements

        source = Source(with_spans)
        try:
            Statements(source, self.survey, self.defaults).template(self._tree)
            code = compile(source.code(), "<chat template>", "exec")
        except (RecursionError, MemoryError, SyntaxError) as error:  # Python's parser has each of these for depth.
            raise LimitError(_TOO_DEEP) from error
        names = {"__builtins__": _RUNTIME, _ORIGINS: source.origins, UNSTEADY: source.unsteady, **source.constants}
        names["join"] = spans.join if with_spans else "".join
        exec(code, names)
        compiled: Compiled = names["render"]
        self._compiled[with_spans] = compiled
        return compiled


def _explained(error: Exception) -> ChatError:
    frames = [(frame.f_globals, line) for frame, line in walk_tb(error.__traceback__)]
    line = next((names[_ORIGINS][line - 1] for names, line in reversed(frames) if _ORIGINS in names), None)
    if isinstance(error, TemplateError):
        return type(error)(error.reason, error.line or line)
    if isinstance(error, ChatError):
        return error
    if isinstance(error, (RecursionError, MemoryError)):
        return TooDeep(f"template line {line}: macros or data nest too deeply")
    reason = f"no key {error}" if isinstance(error, KeyError) else str(error) or type(error).__name__
    for kind in (spans.TemplateText, spans.Mixed, spans.Tagged):
        reason = reason.replace(f"'{kind.__name__}'", "'str'").replace(f"{kind.__module__}.{kind.__name__}", "str")
    return TemplateError(reason, line)
