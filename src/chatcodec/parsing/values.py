"""One reader for literal values: JSON, Python, and bare keys with a custom quote. It writes them out as JSON.

Valid JSON comes out character for character, so numbers stay exact, and what was streamed is what the message holds.
"""

import json
import re
from collections.abc import Callable
from contextlib import suppress
from itertools import chain
from json.encoder import encode_basestring

import msgspec
from msgspec import Struct

from chatcodec.parsing.cursor import Broken, Cursor, Reading, Wait
from chatcodec.parsing.events import ArgumentText
from chatcodec.parsing.matching import DOUBT, MORE, NO, SPACE, Matcher, Search, exactly, skip_space
from chatcodec.parsing.writers import LOOSE_JSON, Draft, Repairs

LONGEST_WORD = 10_000
_LONGEST_TAG = 48
_SHORT, _LONG = 100, 500
SCALAR = re.compile(r"-?(?:0|[1-9][0-9]*)(?:\.[0-9]+)?(?:[eE][+-]?[0-9]+)?|[Tt]rue|[Ff]alse|null|None")
WORDS = {"True": "true", "False": "false", "None": "null"}
BRACKETS = {"{": "{", "[": "[", "(": "[", "}": "}", "]": "]", ")": "]"}

_ESCAPE = r'\\(?:["\\/bfnrt]|u[0-9a-fA-F]{4})'
_FILLER = re.compile(rf'(?:[ \t\r\n:]++|,(?!{SPACE}(?:[\]}})]|\Z))|"(?:[^"\\\x00-\x1f]++|{_ESCAPE})++")++').match
_WORD = re.compile(rf"""[^,:\[\]{{}}()"'\n<`]{{1,{LONGEST_WORD}}}""").match
_STRING_RUNS = {
    '"': re.compile(rf'(?:[^"\\\x00-\x1f]++|{_ESCAPE})*+').match,
    "'": re.compile(rf"""(?:[^"'\\\x00-\x1f]++|{_ESCAPE})*+""").match,
}
_PYTHON_ESCAPE = re.compile(r"\\(?:x([0-9a-fA-F]{2})|U(000[0-9a-fA-F]{5}|0010[0-9a-fA-F]{4})|('))").match
_UNFINISHED_ESCAPE = re.compile(r"\\(?:[xuU][0-9a-fA-F]{0,7})?\Z").match
_LEAVES_STRING = {
    quote: re.compile(rf"""["{quote}\\\x00-\x1f](?<!\\")(?!(?<=\\)(?:["/bfnrt]|u[0-9a-fA-F]{{4}}))""").search
    for quote in _STRING_RUNS
}
"""Gives None for a chunk that can go out as the inside of a JSON string as it is: one whose quotes and backslashes
are all in whole escapes. An escaped backslash is left to the reader, so that none need be counted."""


def _refuse(constant: str) -> None:
    raise ValueError(constant)


# Numbers are only checked, never converted: Python refuses very long integers. An object is kept as its values.
_decode = json.JSONDecoder(
    parse_int=len, parse_float=len, parse_constant=_refuse, object_pairs_hook=lambda pairs: [each[1] for each in pairs]
).raw_decode
_flat = msgspec.json.Decoder(dict[str, str | int | float | bool | None]).decode
"""Takes only an object with no list or object in it, so that what it takes needs no check of its depth."""


def json_end(text: str, at: int, nesting: int, guess: int = NO) -> int:
    """The end of the JSON value that starts here, or `NO`. A right `guess` of it is far quicker to check."""
    if guess > at + _LONG and text[guess - 1] == "}":
        with suppress(ValueError, RecursionError):
            _flat(text[at:guess])
            return guess
    try:
        value, end = _decode(text, at)
    except ValueError, RecursionError:
        return NO
    level = [value]
    while level := [each for each in level if type(each) is list]:
        nesting, level = nesting - 1, [*chain.from_iterable(level)]
    return end if nesting >= 0 else NO


def escaped(text: str) -> str:
    """Text as the inside of a JSON string."""
    return (quoted(text) if len(text) > _SHORT else encode_basestring(text))[1:-1]


def quoted(text: str) -> str:
    if len(text) > _SHORT:
        try:
            return msgspec.json.encode(text).decode()
        except UnicodeError:  # msgspec is quicker, but refuses a lone surrogate.
            pass
    return encode_basestring(text)


class Delimiter:
    """What may end a raw string: where to look, and what comes before that and may be no part of the string."""

    __slots__ = ("_debris", "_spaces", "padding", "search", "wake")

    def __init__(self, targets: list[str], closer: str = "") -> None:
        self.search = Search(targets)
        self.padding = closer[: len(closer) - len(closer.lstrip())]
        self._spaces = spaces = self.padding + closer[len(closer.rstrip()) :]
        self.wake = self.search.wake(spaces)
        gap = f"[{re.escape(spaces)}]{{0,{len(spaces)}}}" if spaces else ""
        tag = (
            rf"(?:<(?:/[^<>\n]{{0,{_LONGEST_TAG}}}>?)?{gap})?"
            if "</" in closer and "<" in "".join(t[0] for t in targets)
            else ""
        )
        self._debris = re.compile(rf"{gap}{tag}\Z").search

    def held_from(self, text: str, at: int, end: int) -> int:
        """Where the closer's whitespace, or a tag that may be a misspelled closer, starts before `end`."""
        near = max(at, end - _LONGEST_TAG - 16)
        if (tag := text.rfind("<", near, end)) >= 0:
            return self._debris(text, max(near, tag - 8), end).start()  # type: ignore[union-attr]
        return max(near + len(text[near:end].rstrip(self._spaces)), end - len(self._spaces))


class ValueReader(Struct):
    """Reads values at a cursor. `quote` is a custom quote, if the syntax has one."""

    _cursor: Cursor
    nesting: int
    repairs: Repairs
    _is_json: bool = False
    """The syntax asks for JSON, so any other spelling of a list or object is a repair."""
    _quote: tuple[str, Delimiter] | None = None
    _refused: str = ""

    def too_deep(self) -> Broken:
        return Broken(f"the arguments are nested more than {self.nesting} levels deep")

    def container(self, sink: Draft, depth: int = 0) -> Reading[None]:
        """The list or object whose bracket is at the cursor, and which is `depth` levels down already."""
        cursor = self._cursor
        if self._whole(sink, depth):
            return
        first, outer, start = len(sink.parts), depth, cursor.position
        while True:
            text, at = cursor.text, cursor.at
            character = text[at : at + 1]
            if self._quote and (end := exactly(self._quote[0], text, at)) != NO:
                if end == MORE:
                    yield cursor.wait()
                else:
                    cursor.at = end
                    yield from self.raw_string(sink, self._quote[1], self._quote_end)
            elif character in BRACKETS:
                depth += 1 if character in "{[(" else -1
                if depth > self.nesting:
                    raise self.too_deep()
                cursor.at += 1
                sink.write(BRACKETS[character], last=not depth)
                if depth == outer:
                    break
            elif filler := _FILLER(text, at):
                sink.write(cursor.take(filler.end()))
            elif character == "," and skip_space(text, at + 1) < len(text):
                cursor.at += 1  # Python allows one before the closing bracket.
            elif character == ",":
                yield cursor.wait()
            elif character in _STRING_RUNS:
                yield from self.string(sink)
            elif not self._word(sink):
                yield cursor.wait()
        try:
            _decode(value := "".join(sink.parts[first:]))
        except ValueError, RecursionError:
            raise Broken("the arguments are not valid JSON") from None
        if self._is_json and value != cursor.since(start):
            self.repairs.note(LOOSE_JSON)

    def string(self, sink: Draft, ends: Matcher | None = None) -> Reading[None]:
        """The string, with backslash escapes, whose quote is at the cursor. A quote that `ends` refuses is data."""
        cursor = self._cursor
        quote = cursor.text[cursor.at]
        while (tripled := exactly(quote * 3, cursor.text, cursor.at)) == MORE and not cursor.final:
            yield cursor.wait()
        if tripled < 0 and len(cursor.text) - cursor.at > 100 and not ends and self._whole(sink, 1):
            return
        run, closer = _STRING_RUNS[quote], cursor.take(max(tripled, cursor.at + 1))
        sink.write('"')
        while True:
            text = cursor.text
            sink.write(cursor.take(run(text, cursor.at).end()))  # type: ignore[union-attr]
            at = cursor.at
            character = text[at : at + 1]
            end = exactly(closer, text, at)
            if end >= 0 and ends and (beyond := ends(text, end)) < 0:
                end = beyond
            if end >= 0:
                cursor.at = end
                sink.write('"')
                return
            if character and end == MORE:
                yield cursor.wait()
            elif escape := _PYTHON_ESCAPE(text, at):
                cursor.at = escape.end()
                sink.write(escape[3] or escaped(chr(int(escape[1] or escape[2], 16))))
            elif character and not _UNFINISHED_ESCAPE(text, at):
                sink.write(escaped(cursor.take(at + 1)))
            elif character or not sink.live or cursor.final:
                yield cursor.wait()
            else:
                yield Wait(_LEAVES_STRING[quote], ArgumentText, sink.write)

    def raw_string(self, sink: Draft, delimiter: Delimiter, ends: Matcher) -> Reading[None]:
        """Raw text, as a JSON string."""
        sink.write('"')
        yield from self.raw(lambda piece: sink.write(escaped(piece)), delimiter, ends, sink)
        sink.write('"')

    def raw(
        self, write: Callable[[str], object], delimiter: Delimiter, ends: Matcher, sink: Draft | None = None
    ) -> Reading[int | None]:
        """Any text, up to the first delimiter that `ends` accepts. The cursor goes to where `ends` says.

        If `ends` is in `DOUBT`, this gives the place, and leaves the cursor before what is held back there.
        """
        cursor, search = self._cursor, delimiter.search
        while True:
            text = cursor.text
            found = search.find(text, cursor.at)
            end = ends(text, found) if cursor.final or text.startswith(search.targets, found) else MORE
            if end >= 0:
                write(cursor.take(found).removesuffix(delimiter.padding))
                cursor.at = end
                return None
            if end == NO and found < len(text):
                write(cursor.take(found + 1))
                continue
            write(cursor.take(delimiter.held_from(text, cursor.at, found)))
            if end == DOUBT:
                return found
            if sink and sink.live and cursor.at == len(text) and not cursor.final:
                yield Wait(delimiter.wake, ArgumentText, write, is_raw=True)
            else:
                yield cursor.wait()

    def _whole(self, sink: Draft, depth: int) -> bool:
        """A shortcut: take the list, object or string here at once, if it is all there and is plain JSON."""
        cursor = self._cursor
        if self._quote or cursor.text is self._refused:
            return False
        end = json_end(cursor.text, cursor.at, self.nesting - depth)
        if end < 0:
            self._refused = cursor.text  # An error costs a pass over the text, to count its lines.
        else:
            sink.write(cursor.take(end), last=not depth)
        return end >= 0

    def _quote_end(self, text: str, at: int) -> int:
        assert self._quote
        end = exactly(self._quote[0], text, at)
        if end < 0:
            return end
        if self._cursor.exact and self._cursor.is_spelled(at, end):
            return NO
        follower = skip_space(text, end)
        return MORE if follower == len(text) else end if text[follower] in ",:]}" else NO

    def _word(self, sink: Draft) -> bool:
        """Take a number, a constant or a bare key. False if more text is needed."""
        cursor = self._cursor
        text, at = cursor.text, cursor.at
        found = _WORD(text, at)
        end = found.end() if found else at
        if end == len(text):
            return False
        word = text[at:end].rstrip(" \t\r")
        if word and text[end] == ":":
            sink.write(quoted(word))
        elif SCALAR.fullmatch(word):
            sink.write(WORDS.get(word, word))
        else:
            raise Broken(f"the arguments hold {word[:20] or text[at]!r} where a value or a bracket should be")
        cursor.at += len(word)
        return True


def literal(text: str, nesting: int) -> str | None:
    """The JSON of a text that is exactly one literal value, or None."""
    text = text.strip()
    if SCALAR.fullmatch(text):
        return WORDS.get(text, text)
    if not text.startswith(("{", "[", '"')) or text.startswith('"""'):  # A docstring is text, quotes and all.
        return None
    cursor, sink = Cursor(text, final=True), Draft()
    reader = ValueReader(cursor, nesting, Repairs())
    try:
        next(reader.string(sink) if text[0] == '"' else reader.container(sink), None)
    except Broken:
        return None
    return "".join(sink.parts) if cursor.at == len(text) else None
