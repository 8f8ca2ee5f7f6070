"""Small helpers that build and join OpenAI-shaped messages and their content."""

from typing import Any

from chatcodec.base.records import Json
from chatcodec.jinja import spans

_GAP = spans.TemplateText("\n\n")


def say(role: str, content: Any) -> Json:
    return {"role": role, "content": content}


def calling(*calls: Json, content: str = "") -> Json:
    return {"role": "assistant", "content": content, "tool_calls": list(calls)}


def text_parts(*texts: str) -> list[Json]:
    return [{"type": "text", "text": text} for text in texts]


def as_parts(content: str | list[Json] | None) -> list[Json]:
    return text_parts(content) if content and isinstance(content, str) else list(content or ())


def is_blank(message: Json) -> bool:
    content = message.get("content") or ""
    return isinstance(content, str) and not content.strip()


def joined(*contents: Any) -> str | list[Json]:
    """Contents as one, a blank line apart."""
    present = [content for content in contents if content]
    if len(present) == 1 and isinstance(present[0], str):
        return present[0]
    if all(isinstance(content, str) for content in present):
        return spans.join([piece for content in present for piece in (_GAP, content)][1:])
    return [part for content in present for part in as_parts(content)]
