"""The `tojson` filter: the bytes of `json.dumps`, as transformers calls it."""

import json
import re
import sys
from collections.abc import Callable, Iterator
from functools import partial
from math import inf
from types import GeneratorType
from typing import Any

import msgspec

from chatcodec.base.limits import Limits
from chatcodec.jinja import spans
from chatcodec.jinja.runtime.run import SMALL, Run

_encode, _format, _pack = msgspec.json.Encoder().encode, msgspec.json.format, msgspec.msgpack.Encoder().encode
_encode_sorted = msgspec.json.Encoder(order="sorted").encode
_INDENTS = frozenset(range(1, 9))
_LAZY: tuple[type[Iterator[Any]], ...] = (GeneratorType, type(iter({}.items())))
_FLOAT_TAG = 0xCB
"""In msgpack a float starts with this byte, so data that lacks it has none."""
_STRING = re.compile(r'"((?:[^"\\]++|\\.)*+)"')


def tojson(run: Run, value: Any, *args: Any, **kwargs: Any) -> str:
    return writer(*args, **kwargs)(run, value)


def writer(
    ensure_ascii: bool = False, indent: Any = None, separators: Any = None, sort_keys: bool = False
) -> Callable[[Run, Any], str]:
    """The filter under these options. The compiler asks once, if they are constants."""
    is_compact = separators is not None and indent is None and list(separators) == [",", ":"]
    encode, width = _encode_sorted if sort_keys else _encode, -1 if is_compact else indent or 0

    def with_json(run: Run, value: Any) -> str:
        if indent or separators:
            margin = len(indent) if isinstance(indent, str) else indent or 0
            run.allow(sum(depth * margin + len("".join(separators or ())) for _, depth in _scalars(value, 1)))
        options: dict[str, Any] = {"ensure_ascii": ensure_ascii, "indent": indent, "separators": separators}
        text = run.made(json.dumps(value, **options, sort_keys=sort_keys, default=_listed))
        return _with_spans(text, value, ensure_ascii, sort_keys)

    def with_msgspec(run: Run, value: Any) -> str:
        """It is several times as fast as `json` and writes the same, floats apart (1e-7, not 1e-07)."""
        try:
            if type(value) is str:
                text = _encode(value).decode()
                return text if len(text) <= SMALL else run.made(text)
            if type(value) is int:
                return f"{value}"
            if _FLOAT_TAG not in _pack(value):
                text = (encode(value) if is_compact else _format(encode(value), indent=width)).decode()
                return text if len(text) <= SMALL else run.made(text)
        except TypeError, OverflowError, UnicodeError:
            pass  # Spans, odd keys, huge integers and lone surrogates: `json` decides.
        return with_json(run, value)

    is_usual = is_compact or (separators is None and (indent is None or indent in _INDENTS))
    return with_msgspec if is_usual and not ensure_ascii else with_json


def _listed(value: Any) -> list[Any]:
    """llama.cpp writes the result of `map` or `select` as a list."""
    if isinstance(value, _LAZY):
        return list(value)
    raise TypeError(f"a value of type {type(value).__name__} cannot be written as JSON")


def _scalars(value: Any, depth: int, sort_keys: bool = False) -> Iterator[tuple[Any, int]]:
    """Keys and values in the order of their writing, each with its depth; a container stands for its brackets."""
    yield value, depth
    if isinstance(value, dict):
        for key in sorted(value) if sort_keys else value:
            yield key if isinstance(key, str) else "", depth
            yield from _scalars(value[key], depth + 1, sort_keys)
    elif isinstance(value, (list, tuple)):
        for each in value:
            yield from _scalars(each, depth + 1, sort_keys)


def _with_spans(text: str, value: Any, ensure_ascii: bool, sort_keys: bool) -> str:
    """Give each string in the JSON text the spans of the string that it was written from. Punctuation is input."""
    scalars = [scalar for scalar, _ in _scalars(value, 1, sort_keys) if isinstance(scalar, (str, *_LAZY))]
    kinds = set(map(type, scalars))
    if kinds <= {str} or not kinds.isdisjoint(_LAZY):
        return text
    pieces: list[str] = []
    at = 0
    for source, match in zip(scalars, _STRING.finditer(text), strict=False):
        if isinstance(source, spans.SpanText):
            written = [json.dumps(leaf, ensure_ascii=ensure_ascii)[1:-1] for leaf in spans.leaves(source)]
            if "".join(written) == match[1]:  # Odd separators can hold quotes of their own.
                pieces += (text[at : match.start(1)], *map(spans.like, spans.leaves(source), written, strict=False))
                at = match.end(1)
    return spans.join([*pieces, text[at:]])


to_json = partial(writer(), Run({}, Limits(output_chars=sys.maxsize, steps=sys.maxsize, seconds=inf), None, []))
"""What the filter writes, for data that is not in a render."""
