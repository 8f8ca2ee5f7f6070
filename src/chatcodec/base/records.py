"""The small records that pass between stages."""

from typing import Any

from msgspec import Struct

type Json = dict[str, Any]


class PromptPart(Struct, frozen=True, gc=False):
    """A run of the prompt. Only text that is not input can become a control token."""

    text: str
    is_input: bool


class Tool(Struct, frozen=True):
    """An offered tool, as the parser and the grammar need it. `parameters` is the caller's JSON Schema, unchanged."""

    name: str
    parameters: dict[str, Any]
    strict: bool = False
