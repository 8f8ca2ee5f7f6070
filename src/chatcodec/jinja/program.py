"""`Program`: a parsed template that can be run. It is compiled on first use, once without spans and once with them."""

__lazy_modules__ = ["chatcodec.jinja.compiler"]

from collections.abc import Callable, Mapping
from datetime import datetime
from traceback import walk_tb
from typing import Any, NamedTuple

from jinja2.runtime import LoopContext, Undefined

from chatcodec.base.errors import ChatError, LimitError, TemplateError
from chatcodec.base.limits import Limits
from chatcodec.jinja import spans
from chatcodec.jinja.compiler import write_source
from chatcodec.jinja.runtime import library, operators, sandbox, strings
from chatcodec.jinja.runtime.run import CONTAINERS, DATA, FEW_PIECES, SMALL, STEPS_BETWEEN_CHECKS, Namespace, Run
from chatcodec.jinja.runtime.tool_list_cache import ToolListCache
from chatcodec.jinja.syntax import Survey, check_compiler_work, check_complexity, parse

_BUILTINS: tuple[Any, ...] = (
    *(TypeError, dict, int, bool, isinstance, iter, len, list, slice, str, type, LoopContext, Namespace, Undefined),
    *(sandbox.Macro, sandbox.namespace_of, sandbox.attribute, sandbox.field, sandbox.item, sandbox.lookup),
    *(sandbox.sliceable, sandbox.call, sandbox.call_method, operators.add, strings.concat, library.text, spans.safe),
)
_VALUES = {"MISSING": sandbox.MISSING, "UNESCAPED": spans.UNESCAPED, "DATA": DATA, "escape": library.FILTERS["escape"]}
_VALUES["SIZED"] = frozenset({*CONTAINERS, range})
_RUNTIME = {each.__name__: each for each in _BUILTINS} | _VALUES
"""All the names that compiled code has, besides its constants."""
_FILE = "<chat template>"
_LONGEST_REASON = 1000
"""Python's own errors quote the value at fault, however large."""
_TOO_DEEP = "the template nests too deeply"


class TooDeep(LimitError):
    """A render ran out of stack. Some templates recurse for ever on a schema that they do not expect."""


class _Compiled(NamedTuple):
    render: Callable[..., None]
    origins: list[int]
    """The template's line for each of its lines."""
    held: int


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
            check_complexity(self._tree, limits)
            self.survey = Survey(self._tree)
        except RecursionError:
            raise LimitError(_TOO_DEEP) from None
        self._attributes = len(self.survey.changing)
        self._credit = min(limits.steps, STEPS_BETWEEN_CHECKS)
        self._compiled: list[_Compiled | None] = [None, None]

    def run(
        self,
        variables: dict[str, Any],
        now: datetime | None,
        with_spans: bool = False,
        tool_list_cache: ToolListCache | None = None,
    ) -> tuple[str, list[str]]:
        """The text, and the pieces that join to it."""
        render, origins, held = self._compiled[with_spans] or self._compile(with_spans)
        out: list[str] = []
        run = Run(
            variables, self.limits, now, out, held, self._attributes, self._credit, self._credit - STEPS_BETWEEN_CHECKS
        )
        try:
            render(run, variables, tool_list_cache.list_tools if tool_list_cache else _run_loop)
        except Exception as error:
            raise _explained(error, origins) from None
        if len(out) > FEW_PIECES and (with_spans or run.started):  # Else all of it was paid for out of one credit.
            run.check_size(sum(map(len, out)))
        text = "".join(out)
        if len(text) > SMALL:
            run.check_size(len(text))
        return text, out

    def _compile(self, with_spans: bool) -> _Compiled:
        try:
            source = write_source(self._tree, self.survey, self.defaults, with_spans)
            check_compiler_work(sum(map(len, source.lines)), self.limits)
            code = compile("\n".join(source.lines), _FILE, "exec")
        except (RecursionError, MemoryError, SyntaxError) as error:  # Python's parser has each of these for depth.
            raise LimitError(_TOO_DEEP) from error
        names = {"__builtins__": _RUNTIME, "join": spans.join if with_spans else "".join, **source.constants}
        exec(code, names)
        compiled = self._compiled[with_spans] = _Compiled(names["render"], source.origins, source.held)
        return compiled


def _run_loop(_run: Run, _which: object, loop: Callable[[], None], *_inputs: Any) -> None:
    loop()


def _explained(error: Exception, origins: list[int]) -> ChatError:
    lines = [origins[line - 1] for frame, line in walk_tb(error.__traceback__) if frame.f_code.co_filename == _FILE]
    line = lines[-1] if lines else None
    if isinstance(error, TemplateError):
        return type(error)(error.reason, error.line or line)
    if isinstance(error, ChatError):
        return error
    if isinstance(error, (RecursionError, MemoryError)):
        return TooDeep(f"template line {line}: macros or data nest too deeply")
    if isinstance(error, KeyError):  # A key that is no text may be a number too long to print.
        reason = f"no key {error}" if all(isinstance(key, str) for key in error.args) else "no such key"
    else:
        reason = str(error) or type(error).__name__
    for kind in (spans.TemplateText, spans.Mixed, spans.Tagged):
        reason = reason.replace(f"'{kind.__name__}'", "'str'").replace(f"{kind.__module__}.{kind.__name__}", "str")
    return TemplateError(reason[:_LONGEST_REASON], line)
