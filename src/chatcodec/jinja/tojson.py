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
_FREE_INDENTS = 2**24
"""So many spaces may be written first and paid for after."""
_FLOAT_TAG = 0xCB
"""In msgpack a float starts with this byte, so data that lacks it has none."""
_STRING = re.compile(r'"((?:[^"\\]++|\\.)*+)"')


def tojson(run: Run, value: Any, *args: Any, **kwargs: Any) -> str:
    return writer(*map(run.used, args), **{name: run.used(option) for name, option in kwargs.items()})(run, value)


def writer(
    ensure_ascii: bool = False, indent: Any = None, separators: Any = None, sort_keys: bool = False
) -> Callable[[Run, Any], str]:
    """The filter under these options. The compiler asks once, if they are constants."""
    is_compact = separators is not None and indent is None and list(separators) == [",", ":"]
    encode, width = _encode_sorted if sort_keys else _encode, -1 if is_compact else indent or 0

    def pay(run: Run, value: Any, depth: int) -> Any:
        run.spend(16 + 8 * run.weight(value))
        if indent or separators:
            margin = len(indent) if isinstance(indent, str) else max(indent or 0, 0)
            between = sum(map(len, separators or ()))
            run.allow(sum((depth + below) * margin + between for _, below in _scalars(value)))
        return value

    def with_json(run: Run, value: Any) -> str:
        def listed(lazy: Any) -> Any:
            """llama.cpp writes the result of `map` or `select` as a list. How deep it lies is not known here."""
            if not isinstance(lazy, _LAZY):
                raise TypeError(f"a value of type {type(lazy).__name__} cannot be written as JSON")
            return pay(run, run.listed(lazy), 1 if lazy is value else sys.getrecursionlimit())

        options: dict[str, Any] = {"ensure_ascii": ensure_ascii, "indent": indent, "separators": separators}
        text = run.made(json.dumps(pay(run, value, 1), **options, sort_keys=sort_keys, default=listed))
        return _with_spans(text, value, ensure_ascii, sort_keys)

    def with_msgspec(run: Run, value: Any) -> str:
        """It is several times as fast as `json` and writes the same, floats apart (1e-7, not 1e-07)."""
        try:
            if type(value) is str:
                text = _encode(value if len(value) <= SMALL else run.made(value)).decode()
                return text if len(text) <= SMALL else run.made(text)
            if type(value) is int and value.bit_length() < 64:
                return f"{value}"
            run.credit -= 1 + len(packed := _pack(value)) // 4
            if run.credit < 0:
                run.check()
            if _FLOAT_TAG not in packed:
                written = encode(value)
                if not indent or len(written) <= SMALL or indent * _most_indents(written) < _FREE_INDENTS:
                    text = (written if is_compact else _format(written, indent=width)).decode()
                    return text if len(text) <= SMALL else run.made(text)
        except TypeError, OverflowError, UnicodeError:
            pass  # Spans, odd keys, huge integers and lone surrogates: `json` decides.
        return with_json(run, value)

    is_usual = is_compact or (separators is None and (indent is None or indent in _INDENTS))
    return with_msgspec if is_usual and not ensure_ascii else with_json


def _most_indents(written: bytes) -> int:
    """A bound on the sum of the depths of all lines. Brackets inside strings only make it larger."""
    brackets = written.count(b"[") + written.count(b"{")
    return brackets * (2 * brackets + written.count(b","))


def _scalars(value: Any, sort_keys: bool = False) -> Iterator[tuple[Any, int]]:
    """Keys and values in the order of their writing, each with its depth; a container stands for its brackets."""
    stack = [(value, 0)]
    while stack:
        yield (top := stack.pop())
        value, depth = top
        if isinstance(value, dict):
            for key in reversed(sorted(value) if sort_keys else value):
                stack += ((value[key], depth + 1), (key if isinstance(key, str) else "", depth))
        elif isinstance(value, (list, tuple)):
            stack += [(each, depth + 1) for each in reversed(value)]


def _with_spans(text: str, value: Any, ensure_ascii: bool, sort_keys: bool) -> str:
    """Give each string in the JSON text the spans of the string that it was written from. Punctuation is input."""
    scalars = [scalar for scalar, _ in _scalars(value, sort_keys) if isinstance(scalar, (str, *_LAZY))]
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


_UNLIMITED = Run({}, Limits(output_chars=sys.maxsize, steps=sys.maxsize, seconds=inf), None, [])
to_json: Callable[[Any], str] = partial(writer(), _UNLIMITED)
"""What the filter writes, for data that is not in a render. All share one run, whose account nothing reads."""
