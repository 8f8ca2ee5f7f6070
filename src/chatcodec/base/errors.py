"""Every fault that a public call raises. The class says whose fault it is."""

from typing import Any


class ChatError(Exception):
    """The base of all of chatcodec's errors."""


class LoadError(ChatError):
    """A model, tokenizer or Format cannot be found or read."""


class RequestError(ChatError):
    """The request is invalid, or asks for what this template cannot do. `path` is where, as `messages[3].content`."""

    def __init__(self, reason: str, path: str = "") -> None:
        super().__init__(reason, path)
        self.reason = reason
        self.path = path

    def __str__(self) -> str:
        return f"{self.path}: {self.reason}" if self.path else self.reason


class TemplateError(ChatError):
    """The template is broken, or failed on this input. `line` is the template's line, where known."""

    def __init__(self, reason: str, line: int | None = None) -> None:
        super().__init__(reason, line)
        self.reason = reason
        self.line = line

    def __str__(self) -> str:
        return f"template line {self.line}: {self.reason}" if self.line else self.reason


class TemplateRaised(TemplateError):
    """The template refused the input with `raise_exception`. The text is the template's own."""

    def __str__(self) -> str:
        return self.reason


class LimitError(ChatError):
    """A template, request or render is past one of the `Limits`."""


class ParseError(ChatError):
    """The output holds a broken or cut call. `message` is all that could be read, with `invalid_tool_calls`."""

    def __init__(self, reason: str, message: dict[str, Any]) -> None:
        super().__init__(reason, message)
        self.reason = reason
        self.message = message

    def __str__(self) -> str:
        return self.reason
