"""Reads a data set's row as a conversation, whichever of the common styles it is in.

Each style comes down to the same thing: the messages so far, and the answers that could follow them. An ordinary row
has one answer, and a preference pair has two.
"""

import re
from collections.abc import Container, Mapping
from itertools import takewhile
from math import isnan
from operator import eq
from typing import Any, Literal, NamedTuple

from chatcodec.base.errors import ChatError, RequestError
from chatcodec.base.records import Json
from chatcodec.masks.media import Medium
from chatcodec.request.exact import REASONING_KEYS
from chatcodec.training.columns import ANSWER, MEDIA, WEIGHT, Columns
from chatcodec.training.media import row_media
from chatcodec.training.messages import decoded, read_messages
from chatcodec.training.padding import restore_arguments, unpad

type Preference = Literal["paired", "unpaired"] | None

_REQUEST_FIELDS = ("tools", "functions", "documents", "chat_template_kwargs", "enable_thinking", "reasoning_effort")
_VERDICTS = {
    **dict.fromkeys(("true", "1", "1.0", "yes", "good", "desirable", "chosen"), True),
    **dict.fromkeys(("false", "0", "0.0", "no", "bad", "undesirable", "rejected"), False),
}
_SWITCHES = _VERDICTS | {"on": True, "off": False}
_MESSAGES_AS_TEXT = re.compile(
    r"""(?s)\[\s*\{\s*(?=["'](role|from|content|value)["'])"""
    r""".*?["'](role|from)["']\s*:\s*["'](system|user|human|assistant|gpt)["']"""
)
_USUAL_PAIRS = ({"prompt", "completion"}, {"instruction", "output"})
"""A row that has one of these pairs of columns is read by them, whatever others could serve."""


class Row(NamedTuple):
    conversations: list[Json]
    """The fields of a request: one for an ordinary row, and for a pair the chosen and then the rejected."""
    label: bool | None
    notes: list[str]
    is_completion: bool
    """The prompt came from a column of text, and not from a list of messages."""
    media: list[Medium]


class RowReader:
    """`speakers` maps the data's names for roles to the template's. `roles` are those that the template names."""

    def __init__(
        self, columns: Columns, preference: Preference, speakers: Mapping[str, str], roles: Container[str]
    ) -> None:
        self._columns, self._preference = columns, preference
        self._speakers, self._roles = speakers, roles

    def read(self, row: Any) -> Row:
        cells = _Cells(unpad(_as_object(row)), self._columns)
        fields, notes = dict[str, Any](), list[str]()
        if len(cells) == 1 and "messages" in cells and not self._preference:
            restore_arguments(fields := {"messages": self._turns(cells, "messages", None)}, notes)
            return Row([fields], None, notes, False, row_media(fields["messages"], {}))
        cells.refuse_weights()
        for name in _REQUEST_FIELDS:
            if name in cells:
                fields[name] = _field(name, *cells.take(name))
        label = self._label(cells)
        history, answers = self._paired(cells) if self._preference == "paired" else self._single(cells)
        if "system" in cells:
            _add_system(history, cells.take("system")[1], notes)
        if "reasoning" in cells:
            _add_reasoning(answers[0] or history, *cells.take("reasoning"), len(answers) > 1)
        if self._preference:
            history = [_untrained(message) for message in history]
            for answer in answers:
                if not answer or any(message["role"] != "assistant" for message in answer):
                    raise RequestError("each answer of a preference row must be one assistant turn, after its prompt")
        media = row_media(history + answers[0], {name[:-1]: cells.take(name) for name in MEDIA if name in cells})
        conversations = [fields | {"messages": history + answer} for answer in answers]
        for conversation in conversations:
            restore_arguments(conversation, notes)
            if conversation["messages"][-1]["role"] != "assistant":
                cells.refuse_unread_answers()
        return Row(conversations, label, notes, "messages" not in cells, media)

    def _label(self, cells: _Cells) -> bool | None:
        """Refuses a row of another kind than the one asked for."""
        for purpose in ("chosen", "rejected"):
            if purpose in cells and self._preference != "paired":
                raise RequestError(
                    "makes this a preference pair (`chosen` and `rejected`). Pass --preference paired, or to train on "
                    "the better answer alone, --column completion=chosen --ignore rejected",
                    cells.take(purpose)[0],
                )
        name, value = cells.take("label") if "label" in cells and self._preference != "paired" else ("label", "")
        label = _VERDICTS.get(str(value).strip().lower())
        if self._preference == "unpaired":
            if label is None:
                raise RequestError("must be true or false", name)
        elif label is not None or type(value) is not str:  # Other words are a topic or a class.
            raise RequestError(
                "says whether the answer is a good one. Pass --preference unpaired, or if it means something else, "
                f"--ignore {name}",
                name,
            )
        return label

    def _single(self, cells: _Cells) -> tuple[list[Json], list[list[Json]]]:
        """Only a completion is trained on, if there is one apart from its prompt."""
        history = self._turns(cells, "messages", None) if "messages" in cells else None
        is_answered = history is not None and bool(history) and history[-1]["role"] == "assistant"
        if history is None or ("completion" in cells and (not is_answered or "completion" in self._columns.mapped)):
            history = self._prompt(cells)
            return history, [self._turns(cells, "completion", "assistant")]
        start = len(history) - (_answer_length(history) if self._preference else 0)
        return history[:start], [history[start:]]

    def _paired(self, cells: _Cells) -> tuple[list[Json], list[list[Json]]]:
        """Each answer may be text, messages, or a whole conversation that repeats the prompt."""
        rejected = self._turns(cells, "rejected", "assistant")
        if "chosen" not in cells:
            history, (chosen,) = self._single(cells)
        elif (chosen := self._turns(cells, "chosen", "assistant")) and chosen[0]["role"] == "assistant":
            history = self._prompt(cells)
            if history[-1]["role"] == "assistant" and history[-1].get("content") == chosen[-1].get("content"):
                history.pop()  # `messages` is the chosen conversation.
        else:
            history = []
        both = [
            answer if answer and answer[0]["role"] != "assistant" else history + answer for answer in (chosen, rejected)
        ]
        starts = [len(each) - _answer_length(each) for each in both]
        shared = min(sum(takewhile(bool, map(eq, *both, strict=False))), *starts)
        return both[0][:shared], [each[shared:] for each in both]

    def _prompt(self, cells: _Cells) -> list[Json]:
        if "messages" in cells:
            return [_untrained(message) for message in self._turns(cells, "messages", None)]
        if "prompt" not in cells and "input" in cells:
            cells["prompt"] = cells.pop("input")
        prompt = [_untrained(message) for message in self._turns(cells, "prompt", "user")]
        if "input" in cells:
            name, extra = cells.take("input")
            asked, is_alpaca = prompt[-1].get("content"), cells.take("prompt")[0].strip().lower() == "instruction"
            if type(extra) in (int, float) or type(extra) is str:
                extra = str(extra)
            if type(asked) is type(extra) is str and (is_alpaca or "input" in self._columns.mapped):
                prompt[-1]["content"] = f"{asked}\n\n{extra}"
            elif not (type(asked) is type(extra) is str and extra.strip() in asked):
                raise RequestError(
                    f"to put its text after the prompt, pass --column input={name}; or --ignore it", name
                )
        return (self._history(*cells.take("history")) if "history" in cells else []) + prompt

    def _history(self, name: str, value: Any) -> list[Json]:
        """Earlier turns, as messages or as pairs of texts."""
        turns = decoded(value, name)
        if type(turns) is list and all(type(pair) is list and len(pair) == 2 for pair in turns):
            roles = ("user", "assistant")
            turns = [{"role": role, "content": text} for pair in turns for role, text in zip(roles, pair, strict=True)]
        return read_messages(turns, name, self._speakers, self._roles)

    def _turns(self, cells: _Cells, purpose: str, role: str | None) -> list[Json]:
        """A column as messages. Mere text is said by `role`."""
        name, value = cells.take(purpose)
        if type(value) is str and (role is None or (value[-1] == "]" and _is_messages(value, role, cells))):
            value = decoded(value, name)
        if role and type(value) in (str, int):
            return [{"role": role, "content": str(value)}]
        return read_messages([value] if role and type(value) is dict else value, name, self._speakers, self._roles)


class _Cells(dict[str, list[tuple[str, Any]]]):
    """By purpose, the name and value of each column that is not empty."""

    def __init__(self, row: Json, columns: Columns) -> None:
        self._row, self._columns = row, columns
        for name, purpose in columns.purposes(row):
            value = row[name]
            is_empty = (
                not value.strip()
                if type(value) is str
                else isnan(value)
                if type(value) is float
                else value is None or (type(value) is list and not value)
            )
            if not is_empty:
                self.setdefault(purpose, []).append((name, value))

    def take(self, purpose: str) -> tuple[str, Any]:
        if not (found := self.get(purpose)):
            raise self._missing(purpose)
        if len(found) > 1 and any(value != found[0][1] for _, value in found):
            usual = next((pair for pair in _USUAL_PAIRS if pair <= self._row.keys()), {"messages"})
            if not (found := [cell for cell in found if cell[0] in usual]):
                names = " and ".join(f"`{name}`" for name, _ in self[purpose])
                raise RequestError(
                    f"{names} differ, and each could be the {purpose}; choose with --column {purpose}=NAME"
                )
        return found[0]

    def _missing(self, purpose: str) -> RequestError:
        for name, each in self._columns.purposes(self._row):
            if each == purpose:
                return RequestError("is empty", name)
        wanted = "`messages`, `conversations`, or `prompt` and `completion`" if purpose == "prompt" else f"`{purpose}`"
        has = ", ".join(map(str, self._row))
        hint = " Text that is already in a template, or has no turns, cannot be masked." if "text" in self._row else ""
        return RequestError(f"the row has no {wanted}, only: {has:.300}.{hint} --column reads other names")

    def refuse_unread_answers(self) -> None:
        """The row would be trained on its history alone."""
        for name, _ in self.get(ANSWER, ()):
            reason = f"may be the answer that the messages lack; read it with --column, or --ignore {name}"
            raise RequestError(reason, name)

    def refuse_weights(self) -> None:
        for name, value in self.get(WEIGHT, ()):
            if _VERDICTS.get(str(value).lower()) is not (name != "masked") or name.startswith("train_on"):
                reason = f"holds a weight, which only a trainer can honour; pass --keep {name}, or --ignore {name}"
                raise RequestError(reason, name)


def _as_object(row: Any) -> Json:
    if type(row) is dict:  # OpenAI's preference rows have their request under `input`.
        request: Any = row.get("input")
        return {**row, "input": None, **request} if type(request) is dict and "messages" in request else row
    if type(row) is not list:
        raise row if isinstance(row, ChatError) else RequestError("a row must be a JSON object")
    if row and type(row[0]) is dict and not row[0].keys().isdisjoint(("messages", "conversations", "prompt")):
        raise RequestError("it is a list of rows; JSON Lines has one row on each line")
    return {"messages": row}


def _is_messages(text: str, role: str, cells: _Cells) -> bool:
    """Whether a text is a list of messages, as CSV stores one. An answer can also just be JSON about a chat."""
    if not _MESSAGES_AS_TEXT.match(text):
        return False
    prompt = cells["prompt"][0][1] if role != "user" and "prompt" in cells and "chosen" not in cells else text
    return type(prompt) is not str or bool(_MESSAGES_AS_TEXT.match(prompt))


def _field(purpose: str, name: str, value: Any) -> Any:
    if purpose == "enable_thinking":
        return _SWITCHES.get(str(value).strip().lower(), value)
    value = value if purpose == "reasoning_effort" else decoded(value, name)
    return [decoded(tool, name) for tool in value] if purpose == "tools" and type(value) is list else value


def _untrained(message: Json) -> Json:
    return message | {"weight": 0} if message["role"] == "assistant" else message


def _answer_length(messages: list[Json]) -> int:
    return sum(takewhile(bool, (message["role"] == "assistant" for message in reversed(messages))))


def _add_system(history: list[Json], system: Any, notes: list[str]) -> None:
    own = next((message for message in history if message["role"] in ("system", "developer")), None)
    if own is None:
        history.insert(0, {"role": "system", "content": system})
    elif not own.get("content"):
        own["content"] = system
    elif own["content"] != system:
        notes.append("the system column was not used, as the messages have a system message")


def _add_reasoning(messages: list[Json], name: str, reasoning: Any, is_pair: bool) -> None:
    """A column of reasoning belongs to the one answer. Some sets only say `on` or `off` there."""
    if str(reasoning).strip().lower() in _SWITCHES:
        return
    answers = [message for message in messages if message["role"] == "assistant"]
    held = (str(message.get(key)) for message in answers for key in ("content", *REASONING_KEYS))
    if type(reasoning) is str and any(reasoning.strip() in text for text in held):
        return
    if is_pair or len(answers) != 1 or any(map(answers[0].get, REASONING_KEYS)):
        raise RequestError(f"it is not clear whose reasoning this is; put it in its message, or --ignore {name}", name)
    answers[0]["reasoning_content"] = reasoning
