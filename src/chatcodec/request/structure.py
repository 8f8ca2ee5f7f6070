"""Rearranges turns that a template would refuse or lose: late system messages, parallel calls, repeated roles.

A conversation's *shape* has a letter for each message. A rule is a pattern of shapes, the change to make there, and an
example on which `learning` finds out whether the template needs it.
Rules run in order, and each may leave work for a later one.
"""

import re
from collections.abc import Callable, Iterable
from functools import partial
from itertools import groupby
from typing import NamedTuple

from chatcodec.base.records import Json
from chatcodec.formats.records import Format
from chatcodec.jinja import spans
from chatcodec.request import generic
from chatcodec.request.dialect import Notes
from chatcodec.request.exact import REASONING_KEYS
from chatcodec.request.messages import calling, joined, say
from chatcodec.request.reading import MOVED_MEDIA

LETTERS = {"system": "s", "developer": "s", "user": "u", "assistant": "a", "tool": "t"}


def letter(message: Json) -> str:
    """s, u, a, t, or o for another role. With calls: c for one and p for more, C and P beside text."""
    if "tool_calls" not in message:
        return LETTERS.get(message["role"], "o")
    if message.get("content"):
        return "C" if len(message["tool_calls"]) == 1 else "P"
    return "c" if len(message["tool_calls"]) == 1 else "p"


def _merged(messages: list[Json], _format: Format) -> list[Json]:
    merged = {key: value for message in messages for key, value in message.items()}
    merged["role"] = messages[0]["role"]
    for key in ("content", *REASONING_KEYS):
        if key in merged:
            merged[key] = joined(*(message.get(key) for message in messages))
    return [merged]


def _as_user(messages: list[Json], _format: Format) -> list[Json]:
    return [message | {"role": "user"} for message in messages]


def _folded(messages: list[Json], format: Format) -> list[Json]:
    return _as_user(_merged(messages, format), format)


def _after_blank(role: str) -> Callable[[list[Json], Format], list[Json]]:
    return lambda messages, _: [*messages[:-1], say(role, ""), messages[-1]]


def _calls_as_text(messages: list[Json], format: Format) -> list[Json]:
    message = dict(messages[0])
    content = message.get("content")
    calls = message["content"] = generic.calls_text(format, message.pop("tool_calls"), after_text=bool(content))
    if content:
        message["content"] = joined(content, calls) if isinstance(content, list) else spans.join([content, calls])
    return [message]


def _results_as_text(messages: list[Json], _format: Format) -> list[Json]:
    return [say("user", joined(*[generic.result_content(message.get("content") or "") for message in messages]))]


def _text_apart(messages: list[Json], _format: Format) -> list[Json]:
    arranged = []
    for message in messages:
        is_talking = letter(message) in "CP"
        arranged += [say("assistant", message["content"]), message | {"content": ""}] if is_talking else [message]
    return arranged


def _in_call_order(messages: list[Json], _format: Format) -> list[Json]:
    turn, *results = messages
    places = {each.get("id"): place for place, each in enumerate(turn["tool_calls"])}
    if not all(answer.get("tool_call_id") and answer["tool_call_id"] in places for answer in results):
        return messages
    return [turn, *sorted(results, key=lambda answer: places[answer["tool_call_id"]])]


def _one_call_a_turn(messages: list[Json], format: Format) -> list[Json]:
    turn, *results = _in_call_order(messages, format)
    by_id = {key: list(group) for key, group in groupby(results, lambda answer: answer.get("tool_call_id"))}
    calls, arranged = turn["tool_calls"], []
    linked = None not in by_id and sum(len(by_id.get(each.get("id"), ())) for each in calls) == len(results)
    for place, each in enumerate(calls):
        arranged.append(calling(each) if place else turn | {"tool_calls": [each]})
        arranged += by_id.get(each.get("id"), []) if linked else results[place : place + 1]
    return arranged if linked else arranged + results[len(calls) :]


def _text_before_calls(messages: list[Json], _format: Format) -> list[Json]:
    return _text_apart(messages, _format) if messages[0].get("reasoning_content") else messages


def _text_in_reasoning(messages: list[Json], _format: Format, only_beside_reasoning: bool = False) -> list[Json]:
    arranged = []
    for message in messages:
        reasoning, text = message.get("reasoning_content"), message.get("content")
        if "tool_calls" in message and text and isinstance(text, str) and (reasoning or not only_beside_reasoning):
            message = message | dict.fromkeys(REASONING_KEYS[:2], joined(reasoning, text)) | {"content": ""}
        arranged.append(message)
    return arranged


def _media_apart(results: list[Json], _format: Format) -> list[Json]:
    media = [part for each in results for part in each.get(MOVED_MEDIA, ())]
    bare = [{key: value for key, value in each.items() if key != MOVED_MEDIA} for each in results]
    return [*bare, say("user", media)] if media else results


class Rearrangement(NamedTuple):
    note: str
    pattern: str
    """Its one group is the messages that `change` gets. It changes none of them in place."""
    example: str
    change: Callable[[list[Json], Format], list[Json]]


_APART = "text beside calls became a turn of its own"
_FOLDED = "the system message was put in the first user turn"

CALLS_AS_TEXT = Rearrangement("past calls were written as text", "([cpCP])", "uc", _calls_as_text)
RESULTS_AS_TEXT = Rearrangement("tool results became user turns", "(t+)", "uct", _results_as_text)
CALL_ORDER = Rearrangement("results were put in the order of their calls", "([pP]tt+)", "", _in_call_order)
ONE_CALL = Rearrangement("parallel calls were split into turns", "([pP]t*)", "upttt", _one_call_a_turn)
NO_SYSTEM = Rearrangement(_FOLDED, "^(s+u?)", "suau", _folded)
LATE_SYSTEM = Rearrangement("late system messages became user turns", "(?<=[^s])(s+u?)", "suasu", _folded)
MEDIA_APART = Rearrangement(MOVED_MEDIA, "(t+)", "", _media_apart)
_IN_REASONING = "text beside calls was added to their reasoning"
_OPEN_LOOP = "(?<![^ua])(?=[^uaCP]*+[CP])([^ua]*t)(?=[^uat]*+$)"
"""The calls and results since the last question or answer, up to the last result, if text is beside any call."""
KEEP_REASONING = (
    Rearrangement(_IN_REASONING, _OPEN_LOOP, "uctRt", partial(_text_in_reasoning, only_beside_reasoning=True)),
    Rearrangement(_IN_REASONING, _OPEN_LOOP, "uctCt", _text_in_reasoning),
)
"""For templates that take a turn of text for the end of the tool loop, and then drop the loop's reasoning."""
RULES = (
    CALLS_AS_TEXT,
    RESULTS_AS_TEXT,
    Rearrangement("results that follow no call became user turns", "(?<![cpCPt])(t+)", "uat", _results_as_text),
    Rearrangement(_APART, "([CP])", "uCt", _text_apart),
    Rearrangement(_APART, "([CP])", "uRt", _text_before_calls),
    Rearrangement(_APART, "^[^cpCP]*[cpCP](.*[CP])", "uctCt", _text_apart),
    Rearrangement(_APART, "^(.*[CP])(?=.*a)", "uCtau", _text_apart),
    ONE_CALL,
    NO_SYSTEM,
    Rearrangement(_FOLDED, "^(s++u?+)(?=.*[^u]$)", "sua", _folded),
    Rearrangement("system messages were joined", "^(ss+)", "ssu", _merged),
    LATE_SYSTEM,
    Rearrangement("the system message became a user turn", "^(s+)$", "s", _folded),
    Rearrangement("an empty user turn was put first", "^(s*a)", "au", _after_blank("user")),
    Rearrangement("an empty user turn was put first", "^(s*[cpCP])", "ctau", _after_blank("user")),
    Rearrangement("an empty user turn was put first", "^(s*[acpCP])(?!.*u)", "sct", _after_blank("user")),
    Rearrangement("an empty user turn was put first", "^(s*t)(?!.*u)", "st", _after_blank("user")),
    Rearrangement("user turns in a row were joined", "(uu+)", "uu", _merged),
    Rearrangement("assistant turns in a row were joined", "(aa+)", "uaau", _merged),
    Rearrangement("an empty user turn was put before calls", "(?<=a)([cpCP])", "uacta", _after_blank("user")),
    Rearrangement("an empty assistant turn was put after results", "(?<=t)(u)", "uctu", _after_blank("assistant")),
    Rearrangement("an empty assistant turn was put after calls", "(?<=[cpCP])(u)", "ucu", _after_blank("assistant")),
)


class Arranger:
    """The rules that one template needs."""

    def __init__(self, rules: Iterable[Rearrangement], format: Format) -> None:
        self.rules = tuple(rules)
        self.format = format
        self._patterns = [re.compile(rule.pattern) for rule in self.rules]
        self.trouble = re.compile("|".join(rule.pattern for rule in self.rules) or "(?!)")

    def arrange(self, messages: list[Json], notes: Notes | None = None, shape: str | None = None) -> list[Json]:
        shape = shape or "".join(map(letter, messages))
        for rule, pattern in zip(self.rules, self._patterns, strict=True):
            arranged: list[Json] = []
            at = 0
            for match in pattern.finditer(shape):
                start, end = match.span(1)
                taken = messages[start:end]
                changed = rule.change(taken, self.format)
                if notes is not None and rule.note not in notes and changed != taken:
                    notes.add(rule.note)
                arranged += messages[at:start] + changed
                at = end
            if at:
                messages = arranged + messages[at:]
                shape = "".join(map(letter, messages))
                if not self.trouble.search(shape):
                    break
        return messages


def cautious(arranger: Arranger, caution: int) -> Arranger:
    """Every rule, except that below a caution of 2 calls and results stay what they are."""
    kept = () if caution > 1 else (CALLS_AS_TEXT, RESULTS_AS_TEXT)
    rules = (*KEEP_REASONING, CALL_ORDER, *RULES)
    return Arranger((r for r in rules if r in arranger.rules or r not in (*kept, *KEEP_REASONING)), arranger.format)
