"""Says what each column of a data set is for, from its name.

Data sets name the same thing in many ways. A column that bears on the text or the loss is read or refused, never passed
over. Any other column is ignored.
"""

import re
from collections.abc import Collection, Iterable, Mapping

from chatcodec.base.errors import RequestError

NAMES = {
    "messages": ("messages", "conversations", "conversation"),
    "prompt": ("prompt", "instruction", "question", "query"),
    "input": ("input", "context"),
    "completion": ("completion", "response", "output", "answer"),
    "reasoning": ("reasoning", "reasoning_content", "thinking", "thought", "thoughts", "chain_of_thought", "cot"),
    "system": ("system", "system_prompt", "system_message", "system_instruction", "sys_prompt"),
    "history": ("history",),
    "chosen": ("chosen", "chosen_response", "chosen_messages", "preferred_output"),
    "rejected": ("rejected", "rejected_response", "rejected_messages", "non_preferred_output"),
    "label": ("label", "kto_tag"),
    "images": ("images", "image"),
    "videos": ("videos", "video"),
    "audios": ("audios", "audio"),
    "tools": ("tools",),
    "functions": ("functions",),
    "documents": ("documents",),
    "chat_template_kwargs": ("chat_template_kwargs",),
    "enable_thinking": ("enable_thinking",),
    "reasoning_effort": ("reasoning_effort",),
}
"""Each purpose, and the names of the columns that serve it."""

MEDIA = ("images", "videos", "audios")
WEIGHT, ANSWER = "a weight", "an answer"
_PURPOSES = {name: purpose for purpose, names in NAMES.items() for name in names}
_UNHONOURED = {
    WEIGHT: re.compile(
        r"((sample|example|loss)_)?weights?|(\w+_)?loss_(masks?|scales?)|train(able|_detail|_on\w*)|masked"
    ),
    ANSWER: re.compile(r"(\w+_)?(chosen|rejected|preferred|responses?|answers?|outputs?|completions?)(_\w+|\d+)?"),
}
"""Columns that can bear on the sample, but are not read. Unless they are kept, they can get a row refused."""


class Columns:
    """`mapped` gives a purpose the column of another name. `ignored` columns are not read, whatever their names."""

    def __init__(self, mapped: Mapping[str, str], ignored: Collection[str], kept: Collection[str]) -> None:
        for purpose in mapped:
            if _plain(purpose) not in _PURPOSES:
                raise RequestError(f"{purpose!r} is not one of {', '.join(NAMES)}", "columns")
        self.mapped = {_PURPOSES[_plain(purpose)]: column for purpose, column in mapped.items()}
        self._by_column = {column: purpose for purpose, column in self.mapped.items()}
        self._ignored, self._kept = ignored, kept
        self._latest: tuple[list[str], list[tuple[str, str]]] = [], []

    def purpose(self, column: str) -> str | None:
        if column in self._by_column or column in self._ignored:
            return self._by_column.get(column)
        name = _plain(column)
        if purpose := _PURPOSES.get(name):
            return None if purpose in self.mapped else purpose
        found = (purpose for purpose, pattern in _UNHONOURED.items() if pattern.fullmatch(name))
        return None if column in self._kept else next(found, None)

    def is_read(self, column: str) -> bool:
        return column in self._kept or self.purpose(column) is not None

    def purposes(self, columns: Iterable[str]) -> list[tuple[str, str]]:
        """Each column that is read, with its purpose. A row mostly has the columns of the one before."""
        names, latest = list(columns), self._latest
        if names != latest[0]:
            latest = self._latest = names, [(name, purpose) for name in names if (purpose := self.purpose(name))]
        return latest[1]


def _plain(name: str) -> str:
    """`System Prompt` and `systemPrompt` as `system_prompt`."""
    return re.sub(r"[\s_-]+|(?<=[a-z])(?=[A-Z])", "_", str(name).strip()).lower()
