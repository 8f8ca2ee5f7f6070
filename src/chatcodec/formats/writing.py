"""Calls written in a Format's own syntax. Names, ids, keys and values are input; literals are not."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import groupby
from operator import attrgetter
from typing import Any

from chatcodec.errors import RequestError
from chatcodec.formats.records import Calls, Format, Pairs, split, type_of
from chatcodec.records import PromptPart

_TEXT, _IS_INPUT = attrgetter("text"), attrgetter("is_input")
_json = json.JSONEncoder(ensure_ascii=False).encode
_ENTITIES = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;", '"': "&quot;"})


def write_calls(format: Format, calls: Sequence[tuple[str, str, dict[str, Any]]]) -> list[PromptPart]:
    """One turn's calls, each given as (id, name, arguments), with their section around them."""
    syntax = format.calls
    if syntax is None:
        raise RequestError(f"this template's calls cannot be written: {format.unlearned or 'its Format has none'}")
    if not calls:
        return []
    written = (_call(syntax, index, *call) for index, call in enumerate(calls, syntax.first_index))
    parts = [
        *map(_literal, syntax.section.open[:1]),
        *_joined("\n" if syntax.separator is None else syntax.separator, written),
        *map(_literal, syntax.section.close[:1]),
    ]
    runs = groupby(filter(_TEXT, parts), _IS_INPUT)
    return [PromptPart("".join(map(_TEXT, run)), is_input) for is_input, run in runs]


def _literal(text: str) -> PromptPart:
    return PromptPart(text, False)


def _input(text: str) -> list[PromptPart]:
    return [PromptPart(str(text), True)]  # A key may be a number.


def _joined(separator: str, items: Iterable[Iterable[PromptPart]]) -> Iterator[PromptPart]:
    for place, item in enumerate(items):
        if place:
            yield _literal(separator)
        yield from item


@lru_cache(maxsize=256)
def _pieces(pattern: str) -> list[PromptPart | str]:
    """Literals as parts, and the names of the slots."""
    return [piece if place % 2 else _literal(piece) for place, piece in enumerate(split(pattern))]


def _filled(pattern: str, slots: Mapping[str, list[PromptPart]]) -> list[PromptPart]:
    return [part for piece in _pieces(pattern) for part in (slots[piece] if isinstance(piece, str) else (piece,))]


def _call(syntax: Calls, index: int, call_id: str, name: str, arguments: dict[str, Any]) -> list[PromptPart]:
    pattern = syntax.call[0] if arguments or syntax.empty is None else syntax.empty
    if "{object}" in pattern:
        name, call_id = _json(name)[1:-1], _json(call_id)[1:-1]
    args = list(_pairs(syntax.pairs, arguments.items())) if syntax.pairs else _input(_json(arguments))
    slots = {"name": _input(name), "id": _input(call_id), "index": [_literal(str(index))], "args": args}
    return _filled(syntax.spelled(pattern), slots)


def _pairs(pairs: Pairs, members: Iterable[tuple[str, Any]]) -> Iterator[PromptPart]:
    def pair(key: str, value: Any) -> list[PromptPart]:
        key = str(key).translate(_ENTITIES) if pairs.escaped_keys else key
        slots = {"key": _input(key), "value": list(_value(pairs, value))}
        return _filled(pairs.pattern(type_of(value)), slots)

    return _joined(pairs.separator, (pair(key, value) for key, value in members))


def _value(pairs: Pairs, value: Any) -> Iterable[PromptPart]:
    if isinstance(value, str):
        return [_literal(pairs.quote), *_input(_escaped(pairs, value)), _literal(pairs.quote)]
    if value is None or isinstance(value, bool):
        return _input(pairs.words[(True, False, None).index(value)])
    if isinstance(value, dict | list):
        if pairs.notation == "tags":
            return _pairs(pairs, value.items() if isinstance(value, dict) else ((pairs.item, item) for item in value))
        if pairs.notation == "bare":
            if isinstance(value, list):
                return [*_input("["), *_joined(",", (_value(pairs, item) for item in value)), *_input("]")]
            members = ([*_input(f"{key}:"), *_value(pairs, member)] for key, member in value.items())
            return [*_input("{"), *_joined(",", members), *_input("}")]
    return _input(repr(value) if pairs.notation == "python" else _json(value))


def _escaped(pairs: Pairs, text: str) -> str:
    if pairs.escape == "backslash":
        escaped = _json(text)[1:-1]
        return escaped.replace('\\"', '"').replace("'", "\\'") if pairs.quote == "'" else escaped
    if pairs.escape == "cdata" and ("<" in text or "&" in text or "\n" in text):
        return f"<![CDATA[{text}]]>"
    return text.translate(_ENTITIES) if pairs.escape == "xml" else text
