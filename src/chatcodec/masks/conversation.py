"""Reads a conversation for training: which turns are to be learned, and which messages make up each turn.

A turn is what the model writes between a prompt and a stop, and data does not always have one message for each. A
thought and its calls in consecutive messages are joined. Parallel calls are split, if the template shows one a turn.
"""

import re
from collections.abc import Callable, Sequence
from difflib import get_close_matches
from functools import cached_property
from itertools import accumulate
from operator import itemgetter

from msgspec.structs import replace

from chatcodec.base.errors import RequestError
from chatcodec.base.records import Json
from chatcodec.learning import Rendered
from chatcodec.masks.thoughts import split_reasoning, tags_in, text_of
from chatcodec.masks.traits import traits_of
from chatcodec.request import structure
from chatcodec.request.dialect import STANDARD_ROLES, Notes
from chatcodec.request.exact import REASONING_KEYS
from chatcodec.request.fields import Request
from chatcodec.request.messages import as_parts
from chatcodec.request.reading import BROKEN_ARGUMENTS
from chatcodec.request.reasoning import InlineReasoning

_JOINED = "consecutive assistant messages were joined into one turn"
_THINKING = "thinking was turned on, as there is reasoning to train on"
_SWITCHES = ("enable_thinking", "thinking", "reasoning_effort")
_BARE_THOUGHT = re.compile(r"\s*<think>(?:(?!</think>).)*+</think>\s*", re.DOTALL)
"""For a template that has no reasoning, to which this is mere text."""


class Conversation:
    """`given` is the render of the caller's own messages, which has checked them."""

    def __init__(self, given: Rendered, untrained: set[int], render: Callable[[Request], Rendered]) -> None:
        for at in sorted(set(given.notes.get(BROKEN_ARGUMENTS, ())) - untrained):
            reason = "has arguments that are not valid JSON, or no object; mend them, or give the message a weight of 0"
            raise RequestError(reason, f"messages[{at}].tool_calls")
        self.request, self.given, self._render = given.request, given, render
        self.inline, self.traits = given.profile.inline, traits_of(given.profile)
        self._take(given.request.messages)
        self.sources: Sequence[int] = range(len(self.messages))
        """For each message, the caller's index."""
        self.notes = Notes()
        """By the caller's indices."""
        self._untrained = untrained
        self._whole: Rendered | None = given
        self._latest: Rendered | None = None

    def regroup(self) -> None:
        """Make one message of each turn."""
        previous, has_runs, has_parallel_calls, has_parts = None, False, False, False
        for at, message in enumerate(self.messages):
            if (role := message["role"]) == "assistant":
                has_runs |= role == previous
                has_parts |= type(message.get("content")) is list
                has_parallel_calls |= len(message.get("tool_calls") or ()) > 1
            elif role not in STANDARD_ROLES and role not in self.given.profile.program.survey.literals:
                for meant in get_close_matches(role.strip().lower(), STANDARD_ROLES, 1, 0.75):
                    raise RequestError(
                        f"{role!r} is no role of this template; is it {meant!r}?", f"messages[{at}].role"
                    )
            previous = role
        if (
            has_parts
            and (messages := [_with_tags_in_text(each, self.inline) for each in self.messages]) != self.messages
        ):
            self._change(messages=messages)
        if has_runs:
            self._join()
        if has_runs or has_parallel_calls:
            self._split_calls()

    def turns(self) -> list[int]:
        """The messages to train on."""
        turns = [at for at, message in enumerate(self.messages) if message["role"] == "assistant"]
        return [at for at in turns if self.sources[at] not in self._untrained] if self._untrained else turns

    def needs_thinking(self, turns: list[int]) -> bool:
        """Whether the prompt would skip the reasoning of these turns only because nobody said otherwise."""
        if self.traits.thinks_unasked:
            return False
        names = (*_SWITCHES, *(self.given.profile.dialect.switch or ())[:1])
        is_unsaid = all(self.request.variables.get(name) is None for name in names)
        return is_unsaid and any(split_reasoning(self.messages[at], self.inline)[0] for at in turns)

    def turn_thinking_on(self) -> None:
        self._change(variables=self.request.variables | {"enable_thinking": True})
        self.notes.add(_THINKING)

    @property
    def is_thinking_ours(self) -> bool:
        """Whether it was `turn_thinking_on` that turned thinking on."""
        return _THINKING in self.notes

    def whole(self) -> Rendered:
        self._whole = self._whole or self._render(self.request)
        return self._whole

    def latest(self, at: int) -> Rendered:
        """The conversation while message `at` is its last."""
        if at == len(self.messages) - 1 and not self.request.add_generation_prompt:
            return self.whole()
        if not self._latest or len(self._latest.request.messages) != at + 1:
            request = replace(
                self.request, messages=self.messages[: at + 1], add_generation_prompt=False, continued=False
            )
            self._latest = self._render(request)
        return self._latest

    def prompt(self, at: int) -> Rendered:
        """What inference would show the model for message `at`."""
        return self._render(
            replace(self.request, messages=self.messages[:at], add_generation_prompt=True, continued=False)
        )

    @cached_property
    def latest_words(self) -> list[tuple[str, ...]]:
        """For each message, the template's words that a user or system last said. A `/no_think` can last."""
        pairs = zip(self.messages, self.kinds, strict=True)
        said: list[tuple[str, ...]] = [
            () if message["role"] in ("assistant", "tool") else kind[0] for message, kind in pairs
        ]
        return list(accumulate(said, _later))

    def _change(self, **fields: object) -> None:
        self.request, self._whole, self._latest = replace(self.request, **fields), None, None
        self._take(self.request.messages)

    def _take(self, messages: list[Json]) -> None:
        self.messages, self.kinds = messages, list(map(self.traits.kind, messages))
        self.has_words = any(map(itemgetter(0), self.kinds))

    def _join(self) -> None:
        messages: list[Json] = []
        sources: list[int] = []
        for at, message in enumerate(self.messages):
            if not (messages and _is_one_turn(messages[-1], message, self.inline)):
                messages.append(message)
                sources.append(at)
                continue
            if (at in self._untrained) != (sources[-1] in self._untrained):
                reason = f"is one turn with messages[{sources[-1]}], but only one of them has a weight of 0"
                raise RequestError(reason, f"messages[{at}]")
            messages[-1] = _one_turn(messages[-1], message, self.inline)
            self.notes.add(_JOINED, sources[-1])
        if len(messages) < len(self.messages):
            self._change(messages=messages)
            self.sources = sources

    def _split_calls(self) -> None:
        """Each call then has its own prompt. Results are put in the order in which the template will show them."""
        profile, messages = self.given.profile, self.messages
        needed = profile.arranger(bool(self.given.toolkit and profile.dialect.tools_key)).rules
        if not (rules := [rule for rule in (structure.CALL_ORDER, structure.ONE_CALL) if rule in needed]):
            return
        shape = "".join(
            structure.letter(m) if m.get("tool_calls") else structure.LETTERS.get(m["role"], "o") for m in messages
        )
        arranged = structure.Arranger(rules, profile.format).arrange(messages, self.notes, shape)
        places = {id(each): at for at, m in enumerate(messages) for each in (m, *(m.get("tool_calls") or ()))}
        if arranged != messages:
            self.sources = [self.sources[places[id(m if id(m) in places else m["tool_calls"][0])]] for m in arranged]
            self._change(messages=arranged)


def _later(earlier: tuple[str, ...], words: tuple[str, ...]) -> tuple[str, ...]:
    return words or earlier


def calls_of(message: Json) -> list[Json]:
    older = message.get("function_call")
    return message.get("tool_calls") or ([{"type": "function", "function": older}] if older else [])


def _with_tags_in_text(message: Json, inline: InlineReasoning) -> Json:
    """Reasoning in tags is found only in a content that is one text."""
    parts = message.get("content")
    if message["role"] != "assistant" or type(parts) is not list:
        return message
    is_text = all(type(part) is str or part.get("type") in (None, "text", "output_text") for part in parts)
    return message | {"content": text_of(parts)} if is_text and tags_in(text_of(parts), inline)[1] else message


def _is_one_turn(first: Json, second: Json, inline: InlineReasoning) -> bool:
    """Two answers in a row are two turns, but a model stops neither after a mere thought nor before its calls."""
    if not first["role"] == second["role"] == "assistant":
        return False
    if first.get("name") and second.get("name") and first["name"] != second["name"] and not calls_of(second):
        return False
    reasoning, rest = split_reasoning(first, inline)
    is_thought = bool(reasoning and not text_of(rest).strip()) or bool(_BARE_THOUGHT.fullmatch(text_of(rest)))
    return bool(calls_of(second)) or (is_thought and not calls_of(first))


def _one_turn(first: Json, second: Json, inline: InlineReasoning) -> Json:
    thoughts, contents = zip(*(split_reasoning(message, inline) for message in (first, second)), strict=True)
    turn = {key: value for key, value in (second | first).items() if key not in (*REASONING_KEYS, "function_call")}
    said = [content for content in contents if content and (type(content) is not str or content.strip())]
    if any(type(content) is list for content in said):
        turn["content"] = [part for content in said for part in as_parts(content)]
    else:
        turn["content"] = "\n\n".join([*map(str.rstrip, said[:-1]), *said[-1:]])
    if any(thoughts):
        turn["reasoning_content"] = "\n\n".join(filter(None, thoughts))
    if calls := [*calls_of(first), *calls_of(second)]:
        turn["tool_calls"] = calls
    return turn
