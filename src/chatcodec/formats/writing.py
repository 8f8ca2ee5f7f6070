"""Calls written in a Format's own syntax. Names, ids, keys and values are input; literals are `TemplateText`."""

from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from typing import Any

from chatcodec.base.errors import RequestError
from chatcodec.base.records import PromptPart
from chatcodec.formats.records import Calls, Format, Pairs, split
from chatcodec.jinja.spans import TemplateText, prompt_parts
from chatcodec.jinja.tojson import to_json
from chatcodec.schema import type_of

type PastCall = tuple[str, str, dict[str, Any]]
"""Its id, name and arguments."""

_ENTITIES = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;", '"': "&quot;"})


def write_calls(format: Format, calls: Sequence[PastCall]) -> list[PromptPart]:
    """One turn's calls, with their section around them."""
    if format.calls is None:
        raise RequestError(f"this template's calls cannot be written: {format.unlearned or 'its Format has none'}")
    return prompt_parts(call_pieces(format.calls, calls)) if calls else []


def call_pieces(syntax: Calls, calls: Sequence[PastCall]) -> list[str]:
    """`write_calls`, as strings with spans."""
    written = [_call(syntax, index, *call) for index, call in enumerate(calls, syntax.first_index)]
    pieces = _joined("\n" if syntax.separator is None else syntax.separator, written)
    return [*map(TemplateText, syntax.section.open[:1]), *pieces, *map(TemplateText, syntax.section.close[:1])]


def _joined(separator: str, items: Iterable[list[str]]) -> list[str]:
    pieces: list[str] = []
    for item in items:
        if pieces and separator:
            pieces.append(TemplateText(separator))
        pieces += item
    return pieces


@lru_cache(maxsize=256)
def _pieces(pattern: str) -> list[str]:
    """Literals, and the names of the slots as plain strings."""
    return [piece if place % 2 else TemplateText(piece) for place, piece in enumerate(split(pattern)) if piece]


def _filled(pattern: str, slots: Mapping[str, list[str]]) -> list[str]:
    pieces: list[str] = []
    for piece in _pieces(pattern):
        pieces += (piece,) if type(piece) is TemplateText else slots[piece]
    return pieces


def _call(syntax: Calls, index: int, call_id: str, name: str, arguments: dict[str, Any]) -> list[str]:
    pattern = syntax.call[0] if arguments or syntax.empty is None else syntax.empty
    if "{object}" in pattern:
        name, call_id = to_json(name)[1:-1], to_json(call_id)[1:-1]
    args = _pairs(syntax.pairs, arguments.items()) if syntax.pairs else [to_json(arguments)]
    return _filled(
        syntax.spelled(pattern), {"name": [name], "id": [call_id], "index": [TemplateText(index)], "args": args}
    )


def _pairs(pairs: Pairs, members: Iterable[tuple[Any, Any]]) -> list[str]:
    written = []
    for key, value in members:
        text = str(key).translate(_ENTITIES) if pairs.escaped_keys else str(key)
        written.append(_filled(pairs.pattern(type_of(value)), {"key": [text], "value": _value(pairs, value)}))
    return _joined(pairs.separator, written)


def _value(pairs: Pairs, value: Any) -> list[str]:
    if isinstance(value, str):
        quote = TemplateText(pairs.quote)
        return [quote, _escaped(pairs, value), quote]
    if value is None or isinstance(value, bool):
        return [pairs.words[(True, False, None).index(value)]]
    if isinstance(value, dict | list):
        if pairs.notation == "tags":
            return _pairs(pairs, value.items() if isinstance(value, dict) else ((pairs.item, item) for item in value))
        if pairs.notation == "bare":
            if isinstance(value, list):
                return ["[", *_joined(",", (_value(pairs, item) for item in value)), "]"]
            return ["{", *_joined(",", ([f"{key}:", *_value(pairs, member)] for key, member in value.items())), "}"]
    return [repr(value) if pairs.notation == "python" else to_json(value)]


def _escaped(pairs: Pairs, text: str) -> str:
    if pairs.escape == "backslash":
        escaped = to_json(text)[1:-1]
        return escaped.replace('\\"', '"').replace("'", "\\'") if pairs.quote == "'" else escaped
    if pairs.escape == "cdata" and ("<" in text or "&" in text or "\n" in text):
        return f"<![CDATA[{text}]]>"
    return text.translate(_ENTITIES) if pairs.escape == "xml" else text
