"""What the text of a pair's key or value stands for, given the Format's escapes and the schema's types."""

import json
import re
from collections.abc import Collection

from chatcodec.formats.records import Pairs
from chatcodec.parsing.call_syntax import PairSyntax
from chatcodec.parsing.cursor import Broken
from chatcodec.parsing.matching import MORE, SPACE
from chatcodec.parsing.schema import Schema, typed
from chatcodec.parsing.values import SCALAR, quoted

_ENTITIES = {"&amp;": "&", "&lt;": "<", "&gt;": ">", "&quot;": '"', "&#34;": '"', "&apos;": "'", "&#39;": "'"}
_ENTITY = re.compile("|".join(_ENTITIES))
_CDATA = ("<![CDATA[", "]]>")
_SHALLOW = 20
STRING = {"string"}
VALUE_START = re.compile(rf"{SPACE}([\w.+-]{{0,32}}){SPACE}(.?)", re.DOTALL).match


def unescaped(text: str) -> str:
    return _ENTITY.sub(lambda entity: _ENTITIES[entity[0]], text)


def value_start(text: str, at: int) -> int:
    """Wait for a raw value's first word, and the character after it."""
    return at if VALUE_START(text, at)[2] else MORE  # type: ignore[index]


def is_surely_text(word: str, after: str, types: set[str]) -> bool:
    """Whether a raw value that starts so is surely a string, which can then be sent as it comes."""
    if (types and "string" not in types) or after.isspace():
        return False
    if word:
        return not SCALAR.match(word) or (after.isalpha() and len(word) < 32)
    return after not in "[{" or bool(types and types.isdisjoint(("array", "object")))


def is_container(record: Pairs, types: set[str]) -> bool:
    """Whether a raw value that starts with a bracket can only be a list or an object."""
    return bool(types) and "string" not in types and record.escape == "none"


def may_nest(record: Pairs, types: set[str]) -> bool:
    return record.notation == "tags" and (not types or "array" in types or "object" in types)


def holds_markup(syntax: PairSyntax, text: str) -> bool:
    return any(marker in text for marker in syntax.markers)


def swallows_pair(syntax: PairSyntax, value: str, schema: Schema, missing: Collection[str]) -> bool:
    """Whether this raw string may be two values, the second of which has lost its head and is that of a `missing` key.

    Such a string is text, markup placed just as the template would place it, and text that fits the key:
    `a.txt</parameter>\\nhello`. Markup that is quoted, announced by a colon, spaced otherwise or opened before is data.
    """
    closer = syntax.seams[0].strip()
    openers = [closer.replace("/", "")[:-1]] if "/" in closer else [lead.text for lead in syntax.leads if lead.text]
    for key in missing:
        for seam in syntax.seams:
            before, _, after = value.rpartition(seam.replace("{key}", key))
            last, first = before.removesuffix(syntax.seams[0])[-1:], after[:1]
            if not (last.strip() and first.strip()) or last in "'\"`" or first in "'\"`,)]}":
                continue
            is_announced = last in ":：" and seam[0] == "\n"
            if is_announced or holds_markup(syntax, after) or any(opener in before for opener in openers):
                continue
            types = schema.member(key).types
            if not types or "string" in types or typed(after, types, syntax.record.words, _SHALLOW):
                return True
    return False


def plain_key(record: Pairs, key: str) -> str:
    if quote := record.quote:
        key = key.removeprefix(quote).removesuffix(quote)
    return unescaped(key) if record.escaped_keys else key


def raw_json(syntax: PairSyntax, text: str, types: set[str], nesting: int) -> str:
    """The JSON of a value that is written without quotes."""
    value = typed_json(syntax.record, _plain_value(syntax.record, text), types, nesting)
    if types and "string" not in types and value[0] == '"' and holds_markup(syntax, text):
        raise Broken("a value that is not a string holds the call's own markup")
    return value


def typed_json(record: Pairs, text: str, types: set[str], nesting: int) -> str:
    if not text and types and "string" not in types and record.notation == "tags":
        return "[]" if "array" in types else "{}" if "object" in types else "null"
    return (types != STRING and typed(text, types, record.words, nesting)) or quoted(text)


def _plain_value(record: Pairs, text: str) -> str:
    if record.escape == "cdata" and text.startswith(_CDATA[0]) and text.endswith(_CDATA[1]):
        return text[len(_CDATA[0]) : -len(_CDATA[1])].replace("]]" + _CDATA[1] + _CDATA[0], "]]")
    if record.escape == "backslash":
        try:
            return str(json.loads(f'"{text}"'))
        except ValueError:
            return text
    return unescaped(text) if record.escape == "xml" else text
