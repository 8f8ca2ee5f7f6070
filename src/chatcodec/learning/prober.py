"""The prober: renders sample messages for everything that is learned about a template.

A *probe* is one such render. It goes through the same reading and spelling as a request, under the dialect as it is
known so far, but nothing is rearranged or filled in unless the caller asks.
"""

import dataclasses
from collections.abc import Callable, Sequence
from copy import copy
from datetime import datetime
from functools import cached_property
from time import thread_time
from typing import Any, Self

from jinja2 import Environment

from chatcodec.base.cache import MB, Cache
from chatcodec.base.errors import LimitError, RequestError, TemplateError
from chatcodec.base.records import Json
from chatcodec.jinja import Program, TooDeep, spans
from chatcodec.learning.samples import is_whole
from chatcodec.request.dialect import STANDARD_ROLES, Dialect, Notes
from chatcodec.request.messages import say
from chatcodec.request.reading import Reader
from chatcodec.request.spelling import link_results, spell
from chatcodec.request.tools import hand_over

INPUT = "\0"
"""Stands for each character of input in a *skeleton*: a render in which only the template's text can be found."""

_CLOCK = datetime(2025, 1, 2, 3, 4, 5)
_RENDERS: Cache[tuple[object, str], tuple[str, str]] = Cache(4 * MB)
_PROBES = 100
"""A request needs at most a few times as many, so each gets this fraction of the time of one render."""


def skeleton(pieces: list[str]) -> str:
    return "".join([leaf if type(leaf) is spans.TemplateText else INPUT * len(leaf) for leaf in spans.flatten(pieces)])


class Prober:
    """`options` are template variables that every probe has. `learn_dialect` fills in `dialect`."""

    def __init__(self, program: Program, options: Json, end_tokens: tuple[str, ...]) -> None:
        self.program = program
        self.options = options
        self.end_tokens = end_tokens
        survey = program.survey
        self.words = frozenset(survey.literals | survey.attributes)
        roles: dict[str, str] = {role: spans.TemplateText(role) for role in (*survey.roles, *STANDARD_ROLES)}
        self.dialect = Dialect(roles=roles, words=self.words)
        self.token = object()
        """Stands for this template and its options in the keys of caches, which are not to keep them alive."""

    @cached_property
    def source(self) -> str:
        """The template without its comments, which say nothing about the model."""
        source = self.program.source
        tokens = Environment().lex(source) if "{#" in source else [(1, "data", source)]
        return "".join(text for _, kind, text in tokens if not kind.startswith("comment"))

    def assuming(self, **settings: Any) -> Self:
        """A prober whose dialect differs in these settings."""
        other = copy(self)
        other.dialect = dataclasses.replace(self.dialect, **settings)
        return other

    def render(
        self,
        messages: Sequence[Json],
        *,
        tools: Sequence[Json] | None = None,
        generate: bool = False,
        thinking: bool | None = None,
        arrange: Callable[[list[Json]], list[Json]] | None = None,
        options: Json | None = None,
        now: datetime | None = None,
    ) -> tuple[str, str]:
        """The prompt and its skeleton. `generate` adds the generation prompt."""
        dialect, notes, now = self.dialect, Notes(), now or _CLOCK
        variables = dialect.blank_variables(now) | self.options | (options or {}) | {"add_generation_prompt": generate}
        if thinking is not None and dialect.switch:
            variables[dialect.switch[0]] = dialect.switch[1 if thinking else 2]
        elif thinking is False and dialect.mute:
            messages = [say("system", dialect.mute), *messages]
        reader = Reader(dialect, self.program.limits, lambda _: True, lambda role, _: role in dialect.parts)
        turns = [reader.read(message, at, notes) for at, message in enumerate(messages)]
        for message in turns:
            if message.get("content") == "" and "tool_calls" in message:
                del message["content"]  # Some templates write an empty block for "", which no model would.
        link_results(dialect, turns, notes)
        turns = arrange(turns) if arrange else turns
        if dialect.needs_system and turns[0]["role"] != "system":
            turns.insert(0, say("system", ""))
        if tools:
            hand_over(dialect, list(tools), turns, variables)
        spell(dialect, turns, notes)
        variables["messages"] = turns
        key = repr((variables, now))
        return _RENDERS.get((self.token, key)) or self._run(key, variables, now)

    def _run(self, key: str, variables: Json, now: datetime) -> tuple[str, str]:
        """Each probe has its own time, so what can be learned does not depend on what was asked before.

        One that is too slow is timed again, since compiling or collecting garbage may have been the cause.
        """
        limits, spent = self.program.limits, list[float]()
        while len(spent) < 3 and sum(spent) < limits.seconds:
            start, outcome = thread_time(), None
            try:
                text, pieces = self.program.run(variables, now, True)
            except (TemplateError, TooDeep) as error:
                outcome = error
            spent.append(thread_time() - start)
            if spent[-1] <= limits.seconds / _PROBES + limits.seconds_per_megabyte * len(key) / 1e6:
                if outcome:
                    raise outcome
                return _RENDERS.put((self.token, key), (text, skeleton(pieces)))
        raise LimitError("the template is too slow to probe; if that is intended, raise Limits.seconds")

    def attempt(self, messages: Sequence[Json], *, as_skeleton: bool = False, **options: Any) -> str | None:
        """The prompt, or None if the template refuses. A runaway template is not tried again."""
        try:
            return self.render(messages, **options)[as_skeleton]
        except TemplateError, RequestError, TooDeep:
            return None

    def text(self, messages: Sequence[Json], **options: Any) -> str:
        """The prompt, which is empty if the template refuses."""
        return self.attempt(messages, **options) or ""

    def shows(self, messages: Sequence[Json], **options: Any) -> bool:
        return is_whole(self.attempt(messages, **options), messages)
