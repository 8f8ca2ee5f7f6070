"""The content of messages: text parts, images, and reasoning in the opaque form that clients hand back.

Images come as data URLs only, so a request can never make the server, or its engine, fetch anything.
"""

import base64
import re
from typing import Any

from chatcodec.base.errors import RequestError
from chatcodec.base.records import Json
from chatcodec.request.reading import MEDIUM

IMAGE_BYTES = 8 << 20
IMAGES = 100

_DATA_URL = re.compile(r"data:image/[\w.+-]{1,40};base64,", re.ASCII).match
_MEDIA_PARTS = frozenset((*MEDIUM, "file", "input_file"))
_SEAL = "chatcodec:"


def text_part(text: str) -> Json:
    return {"type": "text", "text": text}


def image_part(url: Any, path: str) -> Json:
    """A Chat Completions part for a data URL that has been checked."""
    if type(url) is not str or not (head := _DATA_URL(url)):
        raise RequestError("must be an image as `data:image/TYPE;base64,...`, since this server fetches nothing", path)
    try:
        size = len(base64.b64decode(url[head.end() :], validate=True))
    except ValueError:
        raise RequestError("its image is not valid base64", path) from None
    if not 0 < size <= IMAGE_BYTES:
        raise RequestError(f"its image has {size} bytes, and must have from 1 to {IMAGE_BYTES}", path)
    return {"type": "image_url", "image_url": {"url": url}}


def content_of(parts: list[Json]) -> str | list[Json]:
    """A lone text is a string, as Chat Completions clients send it, so that it gives the same prompt."""
    if not parts:
        return ""
    return parts[0]["text"] if len(parts) == 1 and parts[0]["type"] == "text" else parts


def take_images(messages: Any) -> tuple[Any, tuple[str, ...]]:
    """The messages with each image's number in its place, and the images. Other media are refused."""
    if type(messages) is not list:
        return messages, ()
    images: list[str] = []
    taken = messages.copy()
    for at, message in enumerate(messages):
        if type(message) is not dict:
            continue
        if message.get("images") or message.get("audio"):
            key = "images" if message.get("images") else "audio"
            raise RequestError(
                "is not supported; this server takes text, and `image_url` parts", f"messages[{at}].{key}"
            )
        if type(content := message.get("content")) is list:
            is_result = message.get("role") == "tool"
            parts = [_take(part, is_result, images, f"messages[{at}].content[{n}]") for n, part in enumerate(content)]
            taken[at] = message | {"content": parts}
    return taken, tuple(images)


def _take(part: Any, is_result: bool, images: list[str], path: str) -> Any:
    if type(part) is not dict:
        return part
    # A part with no type is known by its key, except in a tool's result, where it is data.
    kinds = [str(part.get("type"))] if part.get("type") or is_result else part
    kind = next((kind for kind in kinds if kind in _MEDIA_PARTS), None)
    if kind is None:
        return part
    if MEDIUM.get(kind) != "image":
        raise RequestError("this server takes text and images only", path)
    if len(images) == IMAGES:
        raise RequestError(f"a request may have up to {IMAGES} images", path)
    source = part.get("image_url") or part.get("image") or part.get("url")
    images.append(image_part(source.get("url") if type(source) is dict else source, path)["image_url"]["url"])
    return {"type": "image", "image": str(len(images) - 1)}


def seal(reasoning: str) -> str:
    """Reasoning for `encrypted_content` or a `signature`, which clients send back unread. It is only encoded."""
    return _SEAL + base64.b64encode(reasoning.encode()).decode()


def unseal(sealed: str, path: str) -> str:
    """What another provider sealed cannot be read, and is no part of this model's reasoning."""
    try:
        return base64.b64decode(sealed.removeprefix(_SEAL), validate=True).decode() if sealed.startswith(_SEAL) else ""
    except ValueError:
        raise RequestError("is damaged; send it back as it was given", path) from None


class Transcript:
    """Builds Chat Completions messages from a protocol in which reasoning, text and calls are separate items."""

    def __init__(self) -> None:
        self._messages: list[Json] = []
        self._turn: dict[str, list[Any]] = {}

    def add(self, role: str, content: str | list[Json], **more: Any) -> None:
        """A message that is not the assistant's."""
        self.end_turn()
        self._messages.append({"role": role, "content": content, **more})

    def reasoning(self, text: str) -> None:
        if text:
            self._turn.setdefault("reasoning", []).append(text)

    def text(self, text: str) -> None:
        self._turn.setdefault("content", []).append(text)

    def call(self, id: str, name: str, arguments: str | Json) -> None:
        call = {"id": id, "type": "function", "function": {"name": name, "arguments": arguments}}
        self._turn.setdefault("calls", []).append(call)

    def end_turn(self) -> None:
        """What the assistant wrote since the last message becomes one message, as Chat Completions would give it."""
        turn, self._turn = self._turn, {}
        if turn:
            message: Json = {"role": "assistant"}
            if (content := "".join(turn.get("content", ()))) or "calls" not in turn:
                message["content"] = content
            if "reasoning" in turn:
                message["reasoning_content"] = "".join(turn["reasoning"])
            if "calls" in turn:
                message["tool_calls"] = turn["calls"]
            self._messages.append(message)

    @property
    def has_only_text(self) -> bool:
        """Whether the assistant's turn so far has an answer and no call, so that a further message is another turn."""
        return "content" in self._turn and "calls" not in self._turn

    def messages(self) -> list[Json]:
        self.end_turn()
        return self._messages
