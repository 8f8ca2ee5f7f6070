"""Arguments written one by one, as tags or as `key=value`, turned into a JSON object.

A raw value ends at the first closer that a legal continuation follows: another pair, or the end of the call.
"""

import json
import re
from functools import partial

from chatcodec.parsing.cursor import Broken, Cursor, Reading
from chatcodec.parsing.matching import MORE, NO, Matcher, exactly, skip_space
from chatcodec.parsing.objects import scalar
from chatcodec.parsing.schema import Schema, typed
from chatcodec.parsing.syntax import PairPattern, PairSyntax
from chatcodec.parsing.values import LONGEST_WORD, SCALAR, WORDS, ValueReader, quoted
from chatcodec.parsing.writers import Draft

_ENTITIES = {"&amp;": "&", "&lt;": "<", "&gt;": ">", "&quot;": '"', "&#34;": '"', "&apos;": "'", "&#39;": "'"}
_ENTITY = re.compile("|".join(_ENTITIES))
_CDATA = ("<![CDATA[", "]]>")
_STRING = {"string"}


def _unescaped(text: str) -> str:
    return _ENTITY.sub(lambda entity: _ENTITIES[entity[0]], text)


class PairReader:
    """Reads the pairs of one call, or of one nested value, up to where `tail` matches. The tail is left unread.

    `last` matches the call's tail only at the very end of the output: it ends a value that lacks its closer.
    """

    def __init__(
        self,
        syntax: PairSyntax,
        cursor: Cursor,
        values: ValueReader,
        schema: Schema,
        tail: Matcher | None,
        last: Matcher | None,
        levels: int,
    ) -> None:
        self._syntax = syntax
        self._record = syntax.record
        self._cursor = cursor
        self._values = values
        self._schema = schema
        self._tail = tail
        self._last = last
        self._levels = levels
        self._keys = schema.keys
        self._odd = schema.odd_keys
        self._seen: set[str] = set()
        self._pattern = syntax.patterns[0]
        self._key = ""
        self._found = (self._pattern, "")

    def takes_whole(self, sink: Draft) -> bool:
        """A shortcut for `read`, where the pairs and the tail are here, and are spelled as the template spells them."""
        cursor, patterns = self._cursor, self._syntax.patterns
        if self._odd or cursor.controls or not self._tail:
            return False
        text, at, pieces = cursor.text, cursor.at, ["{"]
        heads, later_heads = self._syntax.usual_heads
        while head := heads.match(text, at):
            group = head.lastindex or 0
            pattern, key, heads = patterns[group - 1], head[group].rstrip(), later_heads
            closer, key = pattern.written_closer.replace("{key}", key), self._plain_key(key)
            value, end = self._usual_value(pattern, key, text, head.end())
            if not value or not text.startswith(closer, end):
                return False
            pieces += (", " if len(pieces) > 1 else "", quoted(key), ": ", value)
            at = end + len(closer)
        if self._tail(text, at) < 0:
            return False
        cursor.at = at
        sink.write("".join([*pieces, "}"]))
        return True

    def _usual_value(self, pattern: PairPattern, key: str, text: str, at: int) -> tuple[str | None, int]:
        """The value's JSON and its end, if it ends at the first place where it can."""
        quote = self._record.quote
        if not quote:
            types = pattern.types or self._schema.member(key).types
            end = pattern.delimiter.search.find(text, at) - len(pattern.delimiter.padding)
            if end < at or self._may_nest(types):
                return None, NO
            value = text[at:end] if self._record.escape == "none" else self._plain_value(text[at:end])
            return quoted(value) if types == _STRING else self._typed(value, types), end
        if text.startswith(quote, at) and not self._syntax.backslashed:
            end = text.find(quote, at + len(quote))
            return quoted(text[at + len(quote) : end]) if end >= 0 else None, end + len(quote)
        if word := SCALAR.match(text, at, at + LONGEST_WORD):
            return WORDS.get(word[0], word[0]), word.end()
        end = self._values.end_of(at, 1) if text.startswith(("{", "[", '"'), at) else NO
        return text[at:end] if end >= 0 else None, end

    def _may_nest(self, types: set[str]) -> bool:
        return self._record.notation == "tags" and (not types or "array" in types or "object" in types)

    def read(self, sink: Draft, as_list: bool = False) -> Reading[None]:
        cursor = self._cursor
        sink.write("[" if as_list else "{")
        count = 0
        while True:
            end = yield from cursor.settle(self._step)
            if end == NO:
                raise Broken("the call holds text that is neither an argument nor its end")
            if end == cursor.at:
                break
            cursor.at = end
            self._pattern, self._key = self._found
            key = self._plain_key(self._key)
            self._seen.add(key)
            sink.write((", " if count else "") + ("" if as_list else f"{quoted(key)}: "))
            yield from self._value(sink, self._schema.member(count if as_list else key))
            count += 1
        sink.write("]" if as_list else "}")

    def _plain_key(self, key: str) -> str:
        if quote := self._record.quote:
            key = key.removeprefix(quote).removesuffix(quote)
        return _unescaped(key) if self._record.escaped_keys else key

    def _step(self, text: str, at: int) -> int:
        """The end of the next pair's head, or `at` itself if the tail is next."""
        tail = self._tail(text, at) if self._tail else NO
        if tail >= 0:
            return at
        if tail == MORE and not self._cursor.final:
            return MORE
        head = self._next_head(text, at, False)
        if self._tail is None and (head == NO or (skip_space(text, at) == len(text) and self._cursor.final)):
            return at
        return head if head >= 0 else min(head, tail)

    def _next_head(self, text: str, at: int, needs_separator: bool) -> int:
        separated = self._syntax.separator.match(text, at) if self._seen else at
        if separated == MORE or (separated == NO and needs_separator):
            return separated
        return self._head(text, max(at, separated))

    def _head(self, text: str, at: int) -> int:
        result = NO
        for pattern in self._syntax.patterns:
            slots: dict[str, str] = {}
            end = pattern.head.match(text, at, slots, self._odd)
            if end >= 0:
                self._found = (pattern, slots["key"])
                return end
            result = min(result, end)
        return result

    def _closer(self, text: str, at: int) -> int:
        return self._pattern.closer.match(text, at, {"key": self._key})

    def _ends(self, start: int, text: str, at: int, bare: bool = False) -> int:
        """Match the pair's closer if a legal continuation follows. After a `bare` value the next key must be known."""
        end = self._closer(text, at)
        if end < 0:
            return end
        beyond = self._tail(text, end) if self._tail else end if not bare or self._at_end(text, end) else NO
        if beyond == NO or (beyond == MORE and self._cursor.final):
            head = self._next_head(text, end, self._syntax.needs_separator)
            unknown = head >= 0 and bare and self._keys and self._found[1] not in self._keys
            beyond = beyond if unknown or head == NO else head
        if beyond < 0:
            return beyond
        return NO if self._cursor.controls and self._cursor.exact and self._cursor.is_spelled(start, beyond) else end

    def _at_end(self, text: str, at: int) -> bool:
        return self._cursor.final and skip_space(text, at) == len(text)

    def _quote_ends(self, text: str, at: int) -> int:
        end = exactly(self._record.quote, text, at)
        return end if end < 0 else self._ends(at, text, end)

    def _raw_ends(self, text: str, at: int) -> int:
        pattern, cursor = self._pattern, self._cursor
        end = self._ends(at, text, at, bare=not pattern.delimited)
        if end >= 0 or not pattern.delimited or (end == MORE and not cursor.final):
            return end
        # Two repairs for a closer that was left out. Both want it where the layout, not prose, would have it.
        before, padding = cursor.preceding(at), pattern.delimiter.padding[-1:]
        if before == " " or (padding and before != padding):
            return end
        repaired = self._last(text, at) if self._last else NO
        if repaired == NO and padding and (head := self._head(text, at)) != NO:
            key = self._found[1]
            repaired = head if head < 0 or (key not in self._seen and key in self._schema.names("required")) else NO
        return at if repaired >= 0 else min(end, repaired)

    def _value(self, sink: Draft, schema: Schema) -> Reading[None]:
        cursor, record, pattern = self._cursor, self._record, self._pattern
        types = pattern.types or schema.types
        if pattern.padding:
            padded = yield from cursor.settle(partial(exactly, pattern.padding))
            cursor.at = max(cursor.at, padded)
        if record.quote:
            yield from self._literal(sink, types)
        elif self._may_nest(types):
            yield from self._nested(sink, schema, types)
        else:
            yield from self._raw(sink, types)

    def _raw(self, sink: Draft, types: set[str]) -> Reading[None]:
        escape, delimiter = self._record.escape, self._pattern.delimiter
        if types == _STRING and escape == "none":
            yield from self._values.raw_string(sink, delimiter, self._raw_ends)
            return
        parts: list[str] = []
        yield from self._values.raw(parts.append, delimiter, self._raw_ends)
        sink.write(self._typed(self._plain_value("".join(parts)), types))

    def _plain_value(self, text: str) -> str:
        escape = self._record.escape
        if escape == "cdata" and text.startswith(_CDATA[0]) and text.endswith(_CDATA[1]):
            return text[len(_CDATA[0]) : -len(_CDATA[1])].replace("]]" + _CDATA[1] + _CDATA[0], "]]")
        if escape == "backslash":
            try:
                return str(json.loads(f'"{text}"'))
            except ValueError:
                return text
        return _unescaped(text) if escape == "xml" else text

    def _typed(self, text: str, types: set[str]) -> str:
        if not text and types and "string" not in types and self._record.notation == "tags":
            return "[]" if "array" in types else "{}" if "object" in types else "null"
        value = None if types == _STRING else typed(text, types, self._record.words, self._levels - 1)
        return value or quoted(text)

    def _literal(self, sink: Draft, types: set[str]) -> Reading[None]:
        cursor, record, values = self._cursor, self._record, self._values
        first = yield from cursor.next_character()
        inside = yield from cursor.settle(partial(exactly, record.quote))
        if inside >= 0 or (first in "\"'" and (self._syntax.python_quotes or record.quoting == "strings")):
            yield from self._quoted(sink, types, inside)
            return
        if first in "{[(" and not (record.quoting == "none" and types == _STRING):
            yield from values.container(sink, values.nesting - self._levels + 1)
        elif record.quoting == "none":
            yield from self._raw(sink, types)
            return
        else:
            word = yield from scalar(cursor)
            sink.write(WORDS.get(word, word))
        yield from self._close()

    def _quoted(self, sink: Draft, types: set[str], inside: int) -> Reading[None]:
        record, values = self._record, self._values
        retype = record.quoting == "all" and bool(types) and types != _STRING
        target = Draft() if retype or record.escape == "xml" else sink
        if inside < 0 or self._syntax.backslashed:
            yield from values.string(target)
            yield from self._close()
        else:
            assert self._syntax.quote
            self._cursor.at = inside
            yield from values.raw_string(target, self._syntax.quote[1], self._quote_ends)
        if target is not sink:
            text = json.loads("".join(target.parts))
            sink.write(self._typed(_unescaped(text) if record.escape == "xml" else text, types if retype else _STRING))

    def _nested(self, sink: Draft, schema: Schema, types: set[str]) -> Reading[None]:
        cursor = self._cursor
        if (yield from cursor.settle(self._head)) == NO:
            yield from self._raw(sink, types)
            return
        if self._levels <= 1:
            raise self._values.too_deep()
        only_one = ("array" in types) != ("object" in types)
        as_list = "array" in types if only_one else self._found[1] == self._record.item
        inner = PairReader(self._syntax, cursor, self._values, schema, self._closer, None, self._levels - 1)
        yield from inner.read(sink, as_list)
        yield from self._close()

    def _close(self) -> Reading[None]:
        end = yield from self._cursor.settle(self._closer)
        if end == NO:
            raise Broken("an argument is not closed after its value")
        self._cursor.at = end
