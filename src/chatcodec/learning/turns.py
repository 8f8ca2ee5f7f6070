"""The probes that a Format is learned from: one assistant turn after one question, cut out of the render."""

from collections.abc import Sequence

from chatcodec.base.errors import TemplateError
from chatcodec.base.records import Json
from chatcodec.learning.prober import Prober
from chatcodec.learning.samples import (
    AGAIN,
    ASK,
    CONTENT,
    NAMES,
    REASONING,
    RESULTS,
    Call,
    call,
    chat,
    result,
    tools_for,
)
from chatcodec.request.messages import calling, say

# What a template writes after a probe is a few lines. More than this is no turn, and would only cost time.
_LONGEST_TURN = 8000


class SampleTurns:
    """Each gives what follows the user's text, or "" if the template refuses. `error` is the last refusal."""

    def __init__(self, prober: Prober) -> None:
        self.prober = prober
        self.end_tokens = tuple(token for token in prober.end_tokens if token.strip())
        self.error: TemplateError | None = None
        self.answered = False
        """Whether calls are followed by their results, for templates that show them only then."""
        self._with_tools, self._lists_tools_late = True, False
        self._with_tools = CONTENT in self.turn(CONTENT)
        self._lists_tools_late = NAMES[0] in self.prompt(generate=False)

    def prompt(self, thinking: bool | None = None, generate: bool = True) -> str:
        return self._render([], (), thinking, generate)

    def turn(self, content: str = "", reasoning: str = "", calls: Sequence[Call] = (), past: bool = False) -> str:
        """An assistant turn that is the last one, or with `past`, one that the user has answered."""
        turn = calling(*(call(n, *each) for n, each in enumerate(calls)), content=content)
        rest = [result(n, name) for n, (name, _) in enumerate(calls) if past or self.answered]
        if past and not calls:
            rest.append(say("user", AGAIN))
        turn |= {"reasoning_content": reasoning} if reasoning else {}
        text = self._render([turn, *rest], calls, True if reasoning else None, False).partition(RESULTS[0])[0]
        return "" if f"'{REASONING}'" in text else text  # The template has printed a Python object, which is no block.

    def _render(self, messages: list[Json], calls: Sequence[Call], thinking: bool | None, generate: bool) -> str:
        tools = tools_for(calls) if self._with_tools else None
        try:
            text = self.prober.render([*chat("u"), *messages], tools=tools, generate=generate, thinking=thinking)[0]
        except TemplateError as error:
            self.error = error
            return ""
        text = text.rpartition(ASK)[2] if ASK in text else ""
        if self._lists_tools_late:
            text = text.removeprefix(
                self.prober.text(chat("u"), tools=tools, thinking=thinking).rpartition(ASK)[2].rstrip()
            )
        return text[:_LONGEST_TURN]
