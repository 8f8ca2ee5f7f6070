"""The marked messages and tools that probes are made of. A mark is `Zq` and one more character."""

import re
from collections.abc import Sequence
from typing import Any

from chatcodec.base.records import Json

_MARK = re.compile(r"Zq\w")
_GARBLE = re.compile(
    r"""['"]type\\?['"]: ?\\?['"](?:text|\w*(?:think|thought|reason|plan))|\\"zq_key\\"|&#34;|\{'zq_key': 'Zq"""
)
"""Parts or arguments printed as Python, encoded twice, or escaped as HTML."""


def say(role: str, content: Any) -> Json:
    return {"role": role, "content": content}


def text_parts(*texts: str) -> list[Json]:
    return [{"type": "text", "text": text} for text in texts]


def call(number: int) -> Json:
    function = {"name": "zq_tool", "arguments": {"zq_key": f"Zq{'abcd'[number]}"}}
    return {"id": f"zqcall00{number}", "type": "function", "function": function}


def calling(*calls: Json, content: str = "") -> Json:
    return {"role": "assistant", "content": content, "tool_calls": list(calls)}


def result(number: int) -> Json:
    return {"role": "tool", "tool_call_id": call(number)["id"], "name": "zq_tool", "content": f"Zq{'wxyz'[number]}"}


def tool(schema: Json, name: str = "zq_tool", more: Json | None = None) -> Json:
    """A tool whose one parameter has this schema."""
    parameters = {"type": "object", "properties": {"zq_key": schema}, "required": ["zq_key"], **(more or {})}
    return {"type": "function", "function": {"name": name, "description": "Does it.", "parameters": parameters}}


TOOLS = [tool({"type": "string", "description": "The key."}, name) for name in ("zq_tool", "zq_spare")]


def is_whole(prompt: str | None, messages: Sequence[Json]) -> bool:
    """Whether the prompt shows every mark of the messages, ungarbled."""
    if prompt is None or not all(mark in prompt for mark in _MARK.findall(str(messages))):
        return False
    return not any("Zq" in prompt[found.start() : found.end() + 80] for found in _GARBLE.finditer(prompt))


def lists_tools(prompt: str) -> bool:
    """Whether `TOOLS` is shown, and not as JSON inside JSON."""
    return "zq_spare" in prompt and "zq_key" in prompt and '\\"zq_key' not in prompt
