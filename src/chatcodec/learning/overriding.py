"""Overrides: small data files that add what a template's history cannot teach.

One is chosen by what was learned, or by a text in the source if nothing was, so that fine-tunes get it too.
"""

from functools import cache
from pathlib import Path
from typing import Any, Literal

import msgspec
from msgspec import Struct

from chatcodec.formats.records import Format


class When(Struct, frozen=True, forbid_unknown_fields=True):
    """All of these must hold."""

    learned: tuple[str, ...] = ()
    """Texts that occur in the Format's header, literals or call patterns."""
    source: tuple[str, ...] = ()
    """Texts that occur in the template, outside its comments."""
    lacks: Literal["calls", "reasoning"] | None = None
    """A part of which nothing was learned."""


class Override(Struct, frozen=True, forbid_unknown_fields=True):
    why: str
    when: When
    add: dict[str, Any]
    """Part of a Format. Lists are added to, objects are merged, and other values are replaced."""


@cache
def overrides() -> dict[str, Override]:
    """By name, in the order in which they apply."""
    paths = sorted((Path(__file__).parent / "overrides").glob("*.json"))
    return {path.stem: msgspec.json.decode(path.read_bytes(), type=Override) for path in paths}


def apply_overrides(format: Format, source: str) -> Format:
    calls = format.calls
    patterns = map(calls.spelled, calls.call) if calls else ()
    learned = "\0".join([format.header, *format.literals(), *patterns])
    for name, override in overrides().items():
        when = override.when
        if when.lacks and getattr(format, when.lacks) is not None:
            continue
        if all(text in learned for text in when.learned) and all(text in source for text in when.source):
            fields = _merged(msgspec.to_builtins(format), override.add)
            origins = fields.setdefault("origins", {})
            for part in override.add:
                origins[part] = ", ".join(filter(None, [origins.get(part), f"override {name}"]))
            if "calls" in override.add:
                fields.pop("unlearned", None)
            format = msgspec.convert(fields, Format)
    return format


def _merged(old: Any, new: Any) -> Any:
    if isinstance(old, dict):
        return old | {key: _merged(old.get(key), value) for key, value in new.items()}
    if isinstance(old, list | tuple):
        return [*old, *(each for each in new if each not in old)]
    return new
