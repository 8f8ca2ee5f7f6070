"""Ties a row's images, videos and audio to its messages, and writes them beside its samples for a collator to load."""

import re
from base64 import b64encode
from typing import Any

from chatcodec.base.errors import LoadError, RequestError
from chatcodec.base.records import Json
from chatcodec.masks.media import Medium, media_in
from chatcodec.request.messages import as_parts, text_parts
from chatcodec.training.messages import decoded


def row_media(messages: list[Json], columns: dict[str, tuple[str, Any]]) -> list[Medium]:
    """`columns` has the name and value of each kind's column. The messages get any parts that they lack."""
    if not columns and list not in [type(message.get("content")) for message in messages]:
        return []
    listed = {kind: _listed(value, name) for kind, (name, value) in columns.items()}
    for kind in listed.keys() - {medium.kind for medium in media_in(messages)}:
        _add_parts(messages, kind, len(listed[kind]))
    media = media_in(messages)
    for kind in dict.fromkeys([*listed, *(medium.kind for medium in media)]):
        places = [place for place, medium in enumerate(media) if medium.kind == kind]
        own = [source for place in places if (source := media[place].source) is not None]
        sources = listed.get(kind, own)
        if sources and len(sources) != len(places):
            reason = f"the messages have a place for {len(places)} of the kind {kind}, and the row has {len(sources)}"
            raise RequestError(reason, columns[kind][0] if kind in columns else "messages")
        for place, source in zip(places, sources, strict=False):
            media[place] = media[place]._replace(source=source)
    return media


def _listed(value: Any, name: str) -> list[Any]:
    value = decoded(value, name) if type(value) is str and value.startswith("[") else value
    return list(value) if isinstance(value, list | tuple) else [value]


def _add_parts(messages: list[Json], kind: str, count: int) -> None:
    """In place of each `<image>` in a user's text, as LLaVA's data has them, or else first in the first user turn."""
    asking, tag = [message for message in messages if message["role"] == "user"], re.compile(rf"\s*<{kind}>\s*")
    is_tagged = False
    for message in (message for message in asking if type(message.get("content")) in (str, list)):
        parts = []
        for part in as_parts(message["content"]):
            text = part.get("text") if type(part) is dict else None
            if type(text) is not str or len(pieces := tag.split(text)) == 1:
                parts.append(part)
                continue
            for place, piece in enumerate(pieces):
                parts += [{"type": kind}] * bool(place) + (text_parts(piece) if piece else [])
            is_tagged, message["content"] = True, parts
    if asking and not is_tagged and type(asking[0].get("content")) in (str, list):
        asking[0]["content"] = [*({"type": kind} for _ in range(count)), *as_parts(asking[0]["content"])]


def as_struct(source: Any) -> Json:
    """As `datasets` stores a file: its bytes, or else its path or URL."""
    match source:
        case bytes(data) | {"bytes": bytes(data)}:
            return {"bytes": data, "path": None}
        case str(path) | {"path": str(path)} | {"url": str(path)}:
            return {"bytes": None, "path": path}
    raise LoadError(f"a medium must be a path, a URL or bytes, and one is {source!r:.100}; --ignore its column")


def as_text(source: Any) -> str:
    """A path or a URL, for JSON."""
    data, path = as_struct(source).values()
    return path if data is None else f"data:application/octet-stream;base64,{b64encode(data).decode()}"
