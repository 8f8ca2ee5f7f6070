"""Finds which simplifications of tool schemas a template needs: those after which it shows more of a sample tool."""

from typing import Any

from chatcodec.base.records import Json
from chatcodec.learning.prober import Prober
from chatcodec.learning.samples import KEYS, NAMES, VALUES, chat, tool
from chatcodec.request.dialect import Notes
from chatcodec.request.schemas import REPAIRS, Repair, repair

_NOTE = {"description": "The key."}
_TEXT = {"type": "string", **_NOTE}
_INNER = {"type": "object", "properties": {KEYS[1]: _TEXT}, "additionalProperties": _TEXT, **_NOTE}
_CHOICE = {"type": "string", "enum": [VALUES[0]], **_NOTE}
_OBJECT = {"type": "object", "properties": {KEYS[0]: _TEXT}, "required": [KEYS[0]]}
_KINDS: tuple[Json, ...] = (_INNER, _CHOICE, _TEXT)


def _taking(schema: Json, **more: Any) -> Json:
    """A tool whose one parameter has this schema."""
    return tool(**_NOTE, parameters=_OBJECT | {"properties": {KEYS[0]: schema}} | more)


_SAMPLES = {
    "nulls": [_taking(_TEXT | {"description": None}), _taking(_TEXT | {"enum": None}), _taking(_TEXT, required=None)],
    "references": [
        *(_taking({"$ref": "#/$defs/A", **_NOTE}, **{"$defs": {"A": each}}) for each in _KINDS),
        tool(**_NOTE, parameters={"$ref": "#/$defs/A", "$defs": {"A": _OBJECT}}),
    ],
    "top_union": [tool(**_NOTE, parameters={"type": "object", "required": [], "anyOf": [_OBJECT]})],
    "unions": [_taking({"anyOf": [first, {"type": "null"}], **_NOTE}) for first in _KINDS],
    "type_lists": [_taking(each | {"type": [each["type"], "null"]}) for each in _KINDS],
    "defaults": [_taking(_CHOICE | {"default": None})],
    "keyword_names": [_taking(_TEXT, properties={KEYS[0]: _TEXT, "type": _TEXT | {"description": KEYS[1]}})],
    "types": [_taking(_NOTE)],
    "members": [
        _taking({"type": "array", **_NOTE}),
        _taking({"type": "object", "additionalProperties": _TEXT} | _NOTE),
    ],
    "value_types": [_taking({"type": "object", "properties": {KEYS[1]: _TEXT}, **_NOTE})],
    "parameters": [tool(**_NOTE), tool(**_NOTE, parameters={"type": "object", "properties": {KEYS[0]: _TEXT}})],
    "descriptions": [tool(parameters=_OBJECT), _taking({"type": "string"})],
}
"""For each of `REPAIRS`, tools that need it."""


def needed_repairs(prober: Prober) -> list[Repair]:
    def score(sample: Json, *repairs: Repair) -> int:
        text = prober.attempt(chat("u"), tools=repair([sample], repairs, prober.program.limits, Notes()))
        return -1 if text is None else sum(mark in text for mark in (NAMES[0], *KEYS, VALUES[0]))

    return [each for name, each in REPAIRS.items() if any(score(one, each) > score(one) for one in _SAMPLES[name])]
