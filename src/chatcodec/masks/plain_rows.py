"""Skips the render for the plainest rows of a data set, once probes have shown that their text makes no difference.

A *plain* row is only messages of a role and a text, with no outer whitespace and none of the template's words (see
`traits`). Most templates then just copy each text into a frame that depends on the roles alone. That is put to the
test for each common sequence of roles, with texts that a template could react to: each of its literals, every kind of
character, JSON, a very short and a very long text. If all give the same plans, later rows go straight to those plans.
"""

from collections.abc import Callable, Hashable, Iterator
from contextlib import suppress
from functools import cached_property
from string import printable
from typing import NamedTuple

from chatcodec.base.cache import MB, Cache
from chatcodec.base.errors import ChatError
from chatcodec.base.records import Json
from chatcodec.learning.profile import Profile
from chatcodec.masks.plans import SamplePlan, run_plan
from chatcodec.masks.records import Sample
from chatcodec.masks.traits import traits_of
from chatcodec.request.dialect import Notes
from chatcodec.request.messages import say

_LONGEST_TEXT = 50_000
_MOST_MESSAGES = 32
_USUAL_PROBES = (
    "a",
    "7",
    '{"a": [1]}',
    "[1]",
    f"a{' z'.join(printable)}\r\n\n\n  é\u2028ßİ東🙂 z",
    "Ab c" * (_LONGEST_TEXT // 4),
)


class PlannedSample(NamedTuple):
    plan: SamplePlan
    messages: list[int]
    """The message whose whole text fills each hole."""
    notes: Notes


class PlainRows:
    """`planned` renders a row, and gives its samples' plans if it has them and they hold its texts unchanged."""

    def __init__(self, profile: Profile, planned: Callable[[Json], list[PlannedSample] | None]) -> None:
        self._profile, self._planned, self._role = profile, planned, traits_of(profile).plain_role
        self._known: Cache[Hashable, list[PlannedSample] | int] = Cache(16 * MB)
        """For each sequence of roles its plans, which are none if the probes failed, or how many rows have had it."""

    def samples(self, messages: list[Json]) -> list[Sample] | None:
        """None if the row must be rendered."""
        roles = tuple(map(self._role, messages))
        if isinstance(known := self._known.get(roles), list):
            with suppress(UnicodeError, ChatError):  # Such as a lone surrogate, whose place the render will name.
                return _run(known, [message["content"] for message in messages]) if known else None
        elif len(roles) <= _MOST_MESSAGES and all(roles):
            # Probing takes about as long as rendering so many rows.
            found = self._probe(messages) if (known or 0) >= len(self._texts) else (known or 0) + 1
            size = sum(sum(map(len, each.plan.fragments)) for each in found) if isinstance(found, list) else 0
            self._known.put(roles, found, 4 * size + 2_000 * len(roles))
        return None

    @cached_property
    def _texts(self) -> list[str]:
        literals = sorted(filter(None, map(str.strip, self._profile.program.survey.literals)))
        return list(dict.fromkeys([*_USUAL_PROBES, *literals, *map(str.swapcase, literals)]))

    def _probe(self, messages: list[Json]) -> list[PlannedSample] | int:
        with suppress(ChatError):
            if not (expected := self._planned({"messages": messages})):
                return 0  # It may get its plans later, so the count starts again.
            if all(self._planned({"messages": each}) == expected for each in self._probes(messages)):
                return expected
        return []

    def _probes(self, messages: list[Json]) -> Iterator[list[Json]]:
        yield [say(message["role"], f"Text {at}") for at, message in enumerate(messages)]
        for text in self._texts:
            if self._role(say("user", text)):
                yield [say(message["role"], text) for message in messages]


def _run(planned: list[PlannedSample], texts: list[str]) -> list[Sample] | None:
    samples = []
    if max(map(len, texts)) > _LONGEST_TEXT:
        return None
    for plan, messages, notes in planned:
        if not (found := run_plan(plan, [texts[at] for at in messages])):
            return None
        samples.append(Sample(found[0], found[1], [], notes))
    return samples
