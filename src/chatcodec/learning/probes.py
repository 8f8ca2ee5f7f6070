"""The conversations that a Format is learned from. Their texts are sentinels that no template would write itself."""

import re
from collections.abc import Sequence
from typing import Any, Protocol

from chatcodec.base.errors import TemplateError
from chatcodec.formats.records import type_of

ASK, ASK_AGAIN, CONTENT, REASONING, RESULT = "Uqxask", "Uqxagain", "Cqxanswer", "Rqxthought", "Tqxresult"
NAMES = ("fqxone", "fqxtwo")
IDS = ("iQx7aBcDe", "iQx8fGhJk")
KEYS = ("kqxa", "kqxb")
VALUES = ("Vqxa", "Vqxb")
SENTINELS = re.compile("|".join((ASK_AGAIN, CONTENT, REASONING, *NAMES, *IDS, *KEYS, *VALUES)))

Call = tuple[str, dict[str, Any]]
"""A tool's name, and arguments."""

# What a template writes after a probe is a few lines. More than this is no turn, and would only cost time.
_LONGEST_TURN = 8000


class Prober(Protocol):
    """Renders canonical messages, respelled as the template wants them."""

    @property
    def source(self) -> str: ...

    @property
    def end_tokens(self) -> tuple[str, ...]: ...

    def render(
        self,
        messages: list[dict[str, Any]],
        *,
        tools: list[dict[str, Any]] | None = None,
        add_generation_prompt: bool = False,
        thinking: bool | None = None,
    ) -> str: ...


def schema_of(value: Any) -> dict[str, Any]:
    """A schema of the kind that any template can list."""
    schema: dict[str, Any] = {"type": "string" if value is None else type_of(value), "description": "A value."}
    if isinstance(value, dict):
        schema |= {"properties": {key: schema_of(member) for key, member in value.items()}, "required": list(value)}
    elif isinstance(value, list):
        schema["items"] = schema_of(value[0])
    return schema


def _tools(calls: Sequence[Call]) -> list[dict[str, Any]]:
    """Tools that suit the calls, since a template may take an argument's type from the schema."""
    usual = dict(zip(KEYS, VALUES, strict=True))
    arguments = dict.fromkeys(NAMES, usual) | {name: usual | given for name, given in calls}
    return [
        {"type": "function", "function": {"name": name, "description": "A tool.", "parameters": schema_of(given)}}
        for name, given in arguments.items()
    ]


def _user(text: str) -> dict[str, Any]:
    return {"role": "user", "content": text}


class Probes:
    """Each probe gives what follows the user's text, or "" if the template refuses it. `error` is the last refusal."""

    def __init__(self, prober: Prober) -> None:
        self.source = prober.source
        self.end_tokens = tuple(token for token in prober.end_tokens if token.strip())
        self.error: TemplateError | None = None
        self.answered = False
        """Whether calls are followed by their results, for templates that show them only then."""
        self._prober = prober
        self._with_tools = True
        self._lists_tools_late = False
        self._with_tools = CONTENT in self.turn(CONTENT)
        self._lists_tools_late = NAMES[0] in self.prompt(add_generation_prompt=False)

    def prompt(self, thinking: bool | None = None, add_generation_prompt: bool = True) -> str:
        return self._render([], (), thinking, add_generation_prompt)

    def lists_tools(self) -> bool:
        try:
            return NAMES[0] in self._prober.render([_user(ASK)], tools=_tools(()), add_generation_prompt=True)
        except TemplateError:
            return False

    def turn(self, content: str = "", reasoning: str = "", calls: Sequence[Call] = (), past: bool = False) -> str:
        """An assistant turn that is the last one, or with `past`, one that the user has answered."""
        turn: dict[str, Any] = {"role": "assistant", "content": content}
        rest = []
        if reasoning:
            turn["reasoning_content"] = reasoning
        for call_id, (name, arguments) in zip(IDS, calls, strict=False):
            function = {"name": name, "arguments": arguments}
            turn.setdefault("tool_calls", []).append({"id": call_id, "type": "function", "function": function})
            if past or self.answered:
                rest.append({"role": "tool", "name": name, "tool_call_id": call_id, "content": RESULT})
        if past and not calls:
            rest.append(_user(ASK_AGAIN))
        text = self._render([turn, *rest], calls, True if reasoning else None, False).partition(RESULT)[0]
        return "" if f"'{REASONING}'" in text else text  # The template has printed a Python object, which is no block.

    def _render(
        self, messages: list[dict[str, Any]], calls: Sequence[Call], thinking: bool | None, add_generation_prompt: bool
    ) -> str:
        tools = _tools(calls) if self._with_tools else None
        try:
            text = self._prober.render(
                [_user(ASK), *messages], tools=tools, add_generation_prompt=add_generation_prompt, thinking=thinking
            )
            text = text.rpartition(ASK)[2] if ASK in text else ""
            if self._lists_tools_late:
                listing = self._prober.render([_user(ASK)], tools=tools, thinking=thinking).rpartition(ASK)[2]
                text = text.removeprefix(listing.rstrip())
        except TemplateError as error:
            self.error = error
            return ""
        return text[:_LONGEST_TURN]
