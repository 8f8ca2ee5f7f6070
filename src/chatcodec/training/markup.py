"""Refuses rows whose text has already been through a chat template, as it would be wrapped a second time.

Text that only quotes the markup is fine, and stays text. So a prompt must start or end as a rendered one does, and an
answer must end with a stop that no sentence leads up to.
"""

import re

from chatcodec.base.errors import RequestError
from chatcodec.base.records import Json
from chatcodec.formats.records import markers_in
from chatcodec.learning import Pipeline
from chatcodec.learning.samples import RESULTS, TEXT, TOOLS, chat
from chatcodec.request.generic import RESULT_TAGS
from chatcodec.request.messages import say

_ANY_MODELS = r"<[|｜][^<>\s]+[|｜]>|\[/?INST\]|<(?:start|end)_of_turn>"
"""Data is often marked up for another model than the one to be trained."""
_REMEDY = "Give the bare text, or if the markup is meant, pass --allow-markup"


class MarkupCheck:
    def __init__(self, pipeline: Pipeline) -> None:
        profile, with_tools = pipeline.profile(False), pipeline.profile(True)
        format, end_tokens = profile.format, profile.end_tokens
        before, _, after = profile.prober.text([say("user", TEXT)], generate=True).partition(TEXT)
        lead, _, rest = with_tools.prober.text(chat("uct"), tools=TOOLS).partition(RESULTS[0])
        opener = [each for each in markers_in(lead)[-1:] if each not in before + after]  # Not that of any turn.
        self._result_openers = (RESULT_TAGS[0].strip(), *opener)
        self._result_closers = (RESULT_TAGS[1].strip(), *markers_in(rest)[:1])
        self._header = (format.header.strip(),) if markers_in(format.header) else ()
        own = sorted({*markers_in(before), *markers_in(after)}, key=len, reverse=True)
        self._marker = re.compile("|".join([*map(re.escape, own), _ANY_MODELS]))
        self._stops = tuple(stop for stop in (*format.stops, *end_tokens) if markers_in(stop))
        self._opening = before.strip()[:200]
        self._first = tuple(markers_in(before)[:1])
        self._cue = tuple(filter(None, {after.strip(), format.header.strip()}))

    def check(self, messages: list[Json], is_completion: bool) -> None:
        for at, message in enumerate(messages):
            if type(text := message.get("content")) is not str:
                continue
            text, role, fault = text.strip(), message["role"], ""
            if role == "assistant":
                if text.endswith(self._stops) and self._is_stopped(text):
                    fault = "already ends with the template's stop, which would be trained on as text"
                elif text.startswith(self._header):
                    fault = "already starts with the template's header, which would be trained on as text"
            elif text.startswith(self._result_openers) and text.endswith(self._result_closers):
                fault = "is a tool's result that is already in a template's tags"
            elif at < 2 and role != "tool" and self._is_rendered(text, is_completion):
                fault = "is already in a chat template, and would be wrapped again"
            if fault:
                column = "the completion" if role == "assistant" else "the prompt"
                raise RequestError(f"{fault}. {_REMEDY}", column if is_completion else f"messages[{at}]")

    def _is_rendered(self, text: str, is_completion: bool) -> bool:
        first = self._marker.match(text)
        # In some templates the stop is also what opens a user's turn.
        is_opened = first and (first[0] not in self._stops or text.startswith(self._first))
        if first and is_opened and self._marker.search(text, first.end()):
            return True
        return text.endswith(self._cue) and (is_completion or text.startswith(self._opening))

    def _is_stopped(self, text: str) -> bool:
        said = text.removesuffix(next(filter(text.endswith, self._stops)))
        is_quoted = said.endswith(" ") and not said.rstrip().endswith((".", "!", "?"))
        return not is_quoted and not any(stop in said for stop in self._stops)
