"""The way from a checked request to its prompt, for one model: which template serves it, and under which profile."""

__lazy_modules__ = [
    "chatcodec.learning.profile",
    "chatcodec.learning.rendering",
    "chatcodec.learning.written",
    "chatcodec.tokens",
]

from collections.abc import Container
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property, partial
from typing import Any

from chatcodec.base.cache import MB, Cache, size_of
from chatcodec.base.errors import LoadError
from chatcodec.base.limits import Limits
from chatcodec.base.records import Json
from chatcodec.formats.records import Format
from chatcodec.jinja import Program
from chatcodec.learning.profile import Profile
from chatcodec.learning.rendering import Rendered, render
from chatcodec.learning.written import written_texts
from chatcodec.request.dialect import Notes
from chatcodec.request.fields import Request
from chatcodec.request.thinking import SWITCH_NAMES, set_thinking
from chatcodec.tokens import Tokenizer, as_tokenizer

_PROFILE_BYTES = 100_000
"""Allowed for what a profile learns after it is weighed, which does not grow with the requests."""
_OWN_FIELDS = frozenset({"tool_choice", "response_format", "reasoning_effort", *SWITCH_NAMES})
"""A template may read these, and they have their effect even if it does not."""


@dataclass(eq=False)
class Pipeline:
    """A model's templates and settings, as `ChatTemplate` checked them. It pickles as these alone."""

    sources: dict[str, str]
    name: str | None
    format: Format | None
    limits: Limits
    special_tokens: dict[str, str]
    end_tokens: tuple[str, ...]
    sampling: dict[str, float]
    tokenizer_source: Any = None
    """A tokenizer of any library, or a `partial` that loads one."""

    def __post_init__(self) -> None:
        self.has_default = bool(self.name) or "default" in self.sources
        self.programs: dict[bool, Program] = {}
        """By whether the request has tools."""
        self.token = object()
        """Stands for the pipeline in the keys of caches."""
        self._usual: dict[bool, Profile] = {}
        """The profiles under no options, by whether the request has tools."""
        self._variants: Cache[Any, Profile] = Cache(4 * MB)

    def __reduce__(self) -> tuple[Any, ...]:
        source = self.tokenizer_source
        if isinstance(source, partial):
            source = partial(source, token=None)  # An access token stays in this process.
        settings = self.sources, self.name, self.format, self.limits, self.special_tokens, self.end_tokens
        return Pipeline, (*settings, self.sampling, source if isinstance(source, partial | None) else self.tokenizer)

    @cached_property
    def tokenizer(self) -> Tokenizer:
        if (source := self.tokenizer_source) is None:
            raise LoadError("this template came with no tokenizer: pass one, such as load_tokenizer(MODEL)")
        return self.adapt(source() if isinstance(source, partial) else source)

    def adapt(self, tokenizer: Any) -> Tokenizer:
        """Any library's tokenizer, with this model's control tokens."""
        adapted = as_tokenizer(tokenizer)
        return adapted.for_template(self._written) if adapted.unflagged else adapted

    @cached_property
    def _written(self) -> str:
        texts = [text for profile in {self.profile(False), self.profile(True)} for text in written_texts(profile)]
        return "\0".join(sorted({*texts, *self.special_tokens.values()}))

    def prepare(
        self, request: Request, now: datetime | None, trusted: Container[int], tagged: Container[int] | None = None
    ) -> Rendered:
        """Adapt and render a checked request. `trusted` and `tagged` are messages; the trusted must be tagged."""
        notes, variables, muted = Notes(), request.variables, False
        profile = self.profile(bool(request.tools))
        if variables:
            read = profile.program.survey.variables
            if unread := [name for name in variables if name not in read and name not in _OWN_FIELDS]:
                notes.add(f"fields that this template does not read were ignored: {', '.join(map(repr, unread)):.1000}")
            muted = set_thinking(profile.dialect, read, variables := dict(variables), notes)
            profile = self.profile(bool(request.tools), _selecting(profile, variables))
        if tagged is None:
            last = len(request.messages) - 1
            tagged = {n for n in range(last) if n in trusted} | {last} if request.continued else trusted
        if profile.reads_clock:
            now = now or datetime.now()
        return render(Rendered(profile, request, None, trusted, variables, now, [], "", notes), tagged, muted)

    def profile(self, with_tools: bool = True, options: Json | None = None) -> Profile:
        """What is learned about the template for such requests. An option can change its syntax."""
        if not options and (known := self._usual.get(with_tools)):
            return known
        program = self.program(with_tools)
        if not options:
            same = next((each for each in list(self._usual.values()) if each.program is program), None)
            return self._usual.setdefault(with_tools, same or self._learn(program, {}))
        key = program, frozenset(options.items())
        if known := self._variants.get(key):
            return known
        profile = self._learn(program, options)
        return self._variants.put(key, profile, size_of(options, profile.dialect) + _PROFILE_BYTES)

    def _learn(self, program: Program, options: Json) -> Profile:
        return Profile(program, options, self.end_tokens, self.format)

    def program(self, with_tools: bool) -> Program:
        if known := self.programs.get(with_tools):
            return known
        name = self.name or ("tool_use" if with_tools and "tool_use" in self.sources else "default")
        if name not in self.sources:
            raise LoadError(f"this model has no default template: pass name= with one of {', '.join(self.sources)}")
        source = self.sources[name]
        same = next((program for program in list(self.programs.values()) if program.source == source), None)
        return self.programs.setdefault(with_tools, same or Program(source, self.special_tokens, self.limits))


def _selecting(profile: Profile, variables: Json) -> Json:
    """The variables that select a branch of the template, other than its thinking switch."""
    survey, switch = profile.program.survey, profile.dialect.switch or ("",)
    return {
        name: value
        for name, value in variables.items()
        if name in survey.variables
        and name not in (switch[0], "tool_choice")
        and (isinstance(value, bool) or (isinstance(value, str) and value in survey.literals))
    }
