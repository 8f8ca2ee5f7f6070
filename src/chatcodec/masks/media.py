"""Finds the images, videos and audio in a conversation. A sample's ids hold only a placeholder for each."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from chatcodec.request.reading import MEDIA, MEDIUM


class Medium(NamedTuple):
    message: int
    kind: str
    """One of image, video and audio."""
    source: Any
    """The caller's own object, such as a path, a URL or a PIL image. None if the part is only a placeholder."""


def media_in(messages: Iterable[Any]) -> list[Medium]:
    """In order. The messages are the caller's own, since a checked copy no longer has such objects."""
    found = []
    for at, message in enumerate(messages):
        content = message.get("content") if isinstance(message, Mapping) else getattr(message, "content", None)
        for part in content if isinstance(content, list | tuple) else ():
            if isinstance(part, Mapping):
                spelling = str(part.get("type") or next((key for key in MEDIUM if key in part), ""))
                found += [Medium(at, kind, _source(part, kind))] if (kind := MEDIUM.get(spelling)) else []
    return found


def by_kind(media: Sequence[Medium], messages: Sequence[int] | None) -> dict[str, list[Any]]:
    """The sources under `images`, `videos` and `audios`, of the `messages` that a sample holds and in their order."""
    if media and messages is not None:
        places = {at: place for place, at in enumerate(messages)}
        media = sorted((each for each in media if each.message in places), key=lambda each: places[each.message])
    sources: dict[str, list[Any]] = {}
    for _, kind, source in media:
        if source is not None:
            sources.setdefault(f"{kind}s", []).append(source)
    return sources


def _source(part: Mapping[str, Any], kind: str) -> Any:
    source = next((part[key] for key in (*MEDIA[kind], "url", "path", "base64") if part.get(key) is not None), None)
    if isinstance(source, Mapping) and isinstance(source.get("data"), str):  # OpenAI's `input_audio`.
        return f"data:{kind}/{source.get('format', '*')};base64,{source['data']}"
    return source.get("url", source) if isinstance(source, Mapping) else source
