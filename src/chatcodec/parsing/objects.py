"""A call written as one JSON object. Keys may come in any order.

An unknown key is passed over, unless it may be an argument or hold the arguments: those never vanish.
"""

import json
import re
from collections.abc import Container, Mapping

from msgspec import Struct

from chatcodec.base.records import Tool
from chatcodec.parsing.arguments import as_object, expects, holds_arguments, merged, read_object
from chatcodec.parsing.call_syntax import CallForm, CallSyntax
from chatcodec.parsing.cursor import Broken, Cursor, Reading
from chatcodec.parsing.schema import schema_of
from chatcodec.parsing.values import LONGEST_WORD, SCALAR, WORDS, ValueReader, literal
from chatcodec.parsing.writers import LOOSE_JSON, NO_ARGUMENTS, OTHER_KEY, QUOTED_ARGUMENTS, CallWriter, Draft

_SIMPLE_STRING = re.compile(r'"([^"\\\x00-\x1f]+)"').match  # Two quotes may be the start of three.
_SIMPLE_KEY = re.compile(r'\s*"([^"\\\x00-\x1f]*)"\s*:\s*(?=\S)').match
_SCALAR_RUN = re.compile(rf"[\w.+-]{{0,{LONGEST_WORD}}}").match
_USUAL_KEYS = ("type", "id")


class NotACall(Exception):
    """What began like a call with no marker is ordinary text."""


class ObjectReader(Struct):
    """Reads one object into a draft. With `offered`, it is a call only if it names one of those and has arguments."""

    _syntax: CallSyntax
    _cursor: Cursor
    _values: ValueReader
    _writer: CallWriter
    _draft: Draft
    _tools: Mapping[str, Tool]
    _offered: Container[str] | None
    _pattern: CallForm
    _has_arguments: bool = False
    _begun: bool = False
    _others: dict[str, str] = {}
    """The JSON of the members that the pattern has no place for."""

    def read(self) -> Reading[None]:
        try:
            yield from self._cursor.next_character()
            yield from self._members(())
        except Broken:
            if self._offered is not None and not self._draft.name:
                raise NotACall from None
            raise
        if self._offered is not None and not self._begun:
            raise NotACall
        if not self._draft.name:
            raise Broken("the call has no name")
        if self._others or not self._has_arguments:
            self._find_arguments()

    def _find_arguments(self) -> None:
        """Among the other members: declared ones are arguments, and an object of declared ones is the arguments."""
        draft, note, others = self._draft, self._values.repairs.note, self._others
        tool, arguments = self._tools.get(draft.name), draft.joined() or "{}"
        keys, is_empty = schema_of(tool).keys, not arguments[1:-1].strip()
        beside = {key: value for key, value in others.items() if key in keys and (is_empty or key not in _USUAL_KEYS)}
        if beside.get("type") == '"function"':
            del beside["type"]
        rest = {key: value for key, value in others.items() if key not in keys and key not in _USUAL_KEYS}
        objects = {key: as_object(value, self._values.nesting) for key, value in rest.items()}
        homes = [key for key, value in objects.items() if holds_arguments(tool, value)]
        if is_empty and len(homes) == 1:
            note(f"the arguments were under {homes[0]}")
            arguments = objects[homes[0]] or ""
        elif homes or (is_empty and any(_may_be_meant(tool, key, rest[key], self._has_arguments) for key in rest)):
            raise Broken(f"the call has {next(iter(homes or rest))[:80]!r} beside its name, which may hold arguments")
        if beside:
            note("arguments stood beside the name")
            arguments = merged(arguments, beside)
        elif not (self._has_arguments or homes):
            note(NO_ARGUMENTS)
        draft.parts = [arguments]

    def _members(self, path: tuple[str, ...]) -> Reading[None]:
        cursor = self._cursor
        cursor.at += 1
        while True:
            if simple := _SIMPLE_KEY(cursor.text, cursor.at):
                key, cursor.at = simple[1], simple.end()
            else:
                key = yield from self._string()
                if (yield from cursor.next_character()) != ":":
                    raise Broken("a key of the call has no colon after it")
                cursor.at += 1
                yield from cursor.next_character()
            yield from self._member(path, key)
            follower = cursor.text[cursor.at : cursor.at + 1].strip() or (yield from cursor.next_character())
            if follower not in ",}":
                raise Broken("the call's JSON object is not closed")
            cursor.at += 1
            if follower == "}":
                return

    def _member(self, parent: tuple[str, ...], key: str) -> Reading[None]:
        syntax, draft, path = self._syntax, self._draft, (*parent, key)
        first = self._cursor.text[self._cursor.at]
        if first == "{" and not draft.name and path not in syntax.paths and path not in syntax.branches:
            named = (*parent, "{name}")
            if named in syntax.paths or named in syntax.branches:
                path = named
                self._name(key)
        slot = syntax.paths.get(path)
        if slot == "args":
            if self._has_arguments:
                raise Broken("the call has arguments twice")
            self._arguments_come()
            if path not in syntax.own_paths:
                self._values.repairs.note(OTHER_KEY)
            if first == "{":
                yield from read_object(self._cursor, self._values, draft, self._tools.get(draft.name))
            else:
                yield from self._quoted_arguments(first)
        elif slot == "name":
            self._name((yield from self._string()))
        elif slot == "id" and first in "\"'":
            call_id = yield from self._string()
            draft.id = draft.id or call_id
        elif path in syntax.branches and first == "{":
            yield from self._members(path)
        elif self._offered is not None and not self._begun and not slot and key not in _USUAL_KEYS:
            raise NotACall
        elif slot:
            yield from self._value(first)
        else:
            self._others[key] = yield from self._value(first)

    def _name(self, name: str) -> None:
        if self._offered is not None and not self._begun and name not in self._offered:
            raise NotACall
        if self._draft.name not in ("", name):
            raise Broken("the call has two names")
        self._draft.name = name
        self._begin()

    def _arguments_come(self) -> None:
        self._has_arguments = True
        self._begin()

    def _begin(self) -> None:
        if not self._begun and self._draft.name and (self._has_arguments or self._offered is None):
            self._begun = True
            self._writer.begin(self._draft, self._pattern.id_follows or self._syntax.has_id)
            if not self._writer.partial_calls:
                self._cursor.patience, self._cursor.closer = self._pattern.patience, self._pattern.closer

    def _quoted_arguments(self, first: str) -> Reading[None]:
        """Some models copy OpenAI's wire format, where the arguments are a string of JSON."""
        value = yield from self._value(first)
        text = json.loads(value) if value[0] == '"' else value
        arguments = "{}" if text in ("", "null", "None") else literal(text, self._values.nesting)
        if not arguments or arguments[0] != "{":
            raise Broken("the arguments are not a JSON object")
        self._values.repairs.note(QUOTED_ARGUMENTS)
        self._draft.write(arguments, last=True)

    def _string(self) -> Reading[str]:
        cursor = self._cursor
        if simple := _SIMPLE_STRING(cursor.text, cursor.at):
            cursor.at = simple.end()
            return simple[1]
        first = yield from cursor.next_character()
        if first not in "\"'":
            raise Broken("the call has no string where a key or a name should be")
        return str(json.loads((yield from self._value(first))))

    def _value(self, first: str) -> Reading[str]:
        cursor, sink = self._cursor, Draft()
        if first == "'":
            self._values.repairs.note(LOOSE_JSON)
        if first in "\"'":
            yield from self._values.string(sink)
        elif first in "{[":
            yield from self._values.container(sink)
        else:
            word = yield from scalar(cursor)
            return WORDS.get(word, word)
        return "".join(sink.parts)


def _may_be_meant(tool: Tool | None, key: str, value: str, has_arguments: bool) -> bool:
    """Whether a call with no arguments would lose something along with this member."""
    if value[0] in "{[":
        return bool(value[1:-1].strip())
    return not has_arguments and value != "null" and (expects(tool, key) or bool(schema_of(tool).keys))


def scalar(cursor: Cursor) -> Reading[str]:
    """The number or constant at the cursor, as written. It may run straight into the next key."""
    while _SCALAR_RUN(cursor.text, cursor.at).end() == len(cursor.text):  # type: ignore[union-attr]
        yield cursor.wait()
    found = SCALAR.match(cursor.text, cursor.at, cursor.at + LONGEST_WORD)
    if not found:
        raise Broken("the call has no value where one should be")
    return cursor.take(found.end())
