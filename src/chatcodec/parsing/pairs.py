"""Arguments written one by one, as tags or as `key=value`, turned into a JSON object.

Where a raw value ends is for raw.py to say.
"""

import json
import re
from collections.abc import Callable, Mapping
from functools import partial

from msgspec import Struct

from chatcodec.base.limits import MOST_TRACKED
from chatcodec.base.records import Tool
from chatcodec.formats.records import fill
from chatcodec.parsing.arguments import expects
from chatcodec.parsing.call_syntax import CallForm, PairForm, PairSyntax
from chatcodec.parsing.cursor import Broken, Cursor, Reading
from chatcodec.parsing.matching import MORE, NO, Matcher, exactly, skip_space
from chatcodec.parsing.objects import scalar
from chatcodec.parsing.pair_values import (
    STRING,
    VALUE_START,
    holds_markup,
    is_container,
    is_surely_text,
    may_nest,
    plain_key,
    raw_json,
    swallows_pair,
    typed_json,
    unescaped,
    value_start,
)
from chatcodec.parsing.raw import RawReader
from chatcodec.parsing.schema import Schema
from chatcodec.parsing.slips import Slip, SlipFinder
from chatcodec.parsing.values import SCALAR, WORDS, ValueReader, escaped, quoted
from chatcodec.parsing.writers import PLAIN_QUOTES, Draft

_ANOTHER_KEY = re.compile(r",\s*[\w.-]+:").search


class CallContext(Struct):
    """What it takes to look for slips among a call's own pairs."""

    slips: SlipFinder
    pattern: CallForm
    slots: Mapping[str, str]
    tool: Tool | None


class PairReader:
    """Reads the pairs of one call, or of one nested value, up to where `tail` matches. The tail is left unread."""

    def __init__(
        self,
        syntax: PairSyntax,
        cursor: Cursor,
        values: ValueReader,
        schema: Schema,
        tail: Matcher | None,
        call: CallContext | None,
        levels: int,
    ) -> None:
        self._syntax = syntax
        self._record = syntax.record
        self._cursor = cursor
        self._values = values
        self._schema = schema
        self._tail = tail
        self._call = call
        self._levels = levels
        self._keys = schema.keys
        self._odd = schema.odd_keys
        self._seen: set[str] = set()
        self._pattern = syntax.patterns[0]
        self._key = ""
        self._found = (self._pattern, "")
        self._is_mended = False

    def read(self, sink: Draft, as_list: bool = False) -> Reading[None]:
        cursor = self._cursor
        sink.write("[" if as_list else "{")
        count, start = 0, cursor.position
        given: dict[str, str] = {}
        while True:
            end = yield from cursor.settle(self._mended_step)
            if end == NO:
                raise Broken("the call holds text that is neither an argument nor its end")
            if end == cursor.at:
                break
            cursor.at = end
            self._pattern, self._key = self._found
            key = plain_key(self._record, self._key)
            if self._call and not count and expects(self._call.tool, key):
                sink.go_live()
            self._seen.add(key)
            sink.write((", " if count else "") + ("" if as_list else f"{quoted(key)}: "))
            first = len(sink.parts)
            yield from self._value(sink, self._schema.member(count if as_list else key))
            value = "".join(sink.parts[first:]) if self._call else ""
            if value and given.setdefault(key, value) != value and self._comes_once(key):
                raise Broken(f"the call has two values for {key[:80]!r}")
            count += 1
        if self._call and self._syntax.seams and self._keys != self._seen:
            self._refuse_run_on(self._call.tool, given, start)
        sink.write("]" if as_list else "}", last=bool(self._call))

    def _comes_once(self, key: str) -> bool:
        """Whether no grammar lets this key repeat, so that a second value shows two calls that ran together."""
        return key in (self._keys if len(self._keys) <= MOST_TRACKED else self._schema.names("required"))

    def _refuse_run_on(self, tool: Tool | None, given: Mapping[str, str], start: int) -> None:
        """Markup in a value is no data if it hides a key that is missing, or explains one that is another tool's."""
        cursor, syntax, missing = self._cursor, self._syntax, self._keys - self._seen
        is_odd = not all(expects(tool, key) for key in given)
        strings = (json.loads(value) for value in given.values() if value[0] == '"')
        if any(
            (is_odd and holds_markup(syntax, string)) or swallows_pair(syntax, string, self._schema, missing)
            for string in strings
        ):
            length = len(cursor.since(start))
            if not cursor.is_spelled(cursor.at - length, cursor.at):
                raise Broken("a value holds the call's own markup, and may have run into what was meant to follow it")

    def _mended_step(self, text: str, at: int) -> int:
        """`_step`, or what is one slip away if that finds nothing, or a key that the tool does not declare."""
        end, call, self._is_mended = self._step(text, at), self._call, False
        is_odd = end > at and self._keys and plain_key(self._record, self._found[1]) not in self._keys
        if not call or (end >= 0 and not is_odd) or (end == MORE and not self._cursor.final):
            return end
        slip = call.slips.step(at, call.pattern, call.slots, self._seen)
        if not isinstance(slip, Slip):
            return end if slip == NO else slip
        if not slip.pair:
            return end if is_odd or not (slip.match.slip or slip.follower != "text") else at
        self._values.repairs.note(slip.match.slip or "a key's marker was spelled with spaces")
        self._found, self._is_mended = (slip.pair, slip.match.slots["key"]), True
        return slip.end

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

    def _key_at(self, text: str, at: int) -> str | int:
        end = self._head(text, at)
        return self._found[1] if end >= 0 else end

    def _value_end(self, pattern: PairForm, at: int) -> Slip | int:
        if not (call := self._call):
            return NO
        return call.slips.value_end(at, pattern, call.pattern, {**call.slots, "key": self._key}, self._seen)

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
        is_spelled = self._cursor.controls and self._cursor.exact and self._cursor.is_spelled(start, beyond)
        return self._despite_spelling(text, end, beyond) if is_spelled else end

    def _despite_spelling(self, text: str, end: int, beyond: int) -> int:
        """A grammar lets a model spell a marker out. That is markup after all if a real marker carries it on."""
        cursor, after = self._cursor, skip_space(text, beyond)
        if any(map(cursor.is_real, range(end, beyond))):
            return end
        if cursor.is_real(after):
            return NO if text.startswith((self._pattern.in_quotes or self._pattern).first_closer, after) else end
        return MORE if after == len(text) and not cursor.final else NO

    def _at_end(self, text: str, at: int) -> bool:
        return self._cursor.final and skip_space(text, at) == len(text)

    def _value(self, sink: Draft, schema: Schema) -> Reading[None]:
        cursor, pattern, padded = self._cursor, self._pattern, NO
        types = schema.types if self._is_mended else pattern.types or schema.types
        if pattern.padding:
            padded = yield from cursor.settle(partial(exactly, pattern.padding))
            cursor.at = max(cursor.at, padded)
        if self._record.quote:
            yield from self._literal(sink, types)
        elif may_nest(self._record, types):
            yield from self._nested(sink, schema, types)
        else:
            yield from self._raw(sink, types, padded >= 0)

    def _raw(self, sink: Draft, types: set[str], padded: bool = False) -> Reading[None]:
        cursor, values = self._cursor, self._values
        is_text = types == STRING
        if not is_text and self._record.escape == "none":
            yield from cursor.settle(value_start)
            word, after = VALUE_START(cursor.text, cursor.at).groups()  # type: ignore[union-attr]
            if not word and after in "[{" and is_container(self._record, types):
                cursor.skip_space()
                yield from values.container(sink, values.nesting - self._levels + 1)
                yield from self._close()
                return
            is_text = is_surely_text(word, after, types)
        if is_text and self._record.escape == "none":
            yield from self._raw_string(sink, self._pattern, padded)
            return
        parts: list[str] = []
        yield from self._raw_text(parts.append, self._pattern, padded)
        sink.write(raw_json(self._syntax, "".join(parts), types, self._levels - 1))

    def _raw_string(self, sink: Draft, pattern: PairForm, padded: bool) -> Reading[None]:
        sink.write('"')
        yield from self._raw_text(lambda piece: sink.write(escaped(piece)), pattern, padded, sink)
        sink.write('"')

    def _raw_text(
        self, write: Callable[[str], object], pattern: PairForm, padded: bool, sink: Draft | None = None
    ) -> Reading[None]:
        def closes(text: str, at: int) -> int:
            end = exactly(pattern.quote, text, at)
            return end if end < 0 else self._ends(at, text, end, bare=not pattern.delimited)

        if not pattern.is_marked:
            yield from self._values.raw(write, pattern.delimiter, closes, sink)
            return
        delimiter = pattern.delimiter_with(self._keys - self._seen)
        slips, is_declared = (
            partial(self._value_end, pattern),
            self._call.slips.is_declared if self._call else self._keys.__contains__,
        )
        reader = RawReader(
            self._cursor, self._values, pattern, self._key, delimiter, padded, closes, self._key_at, slips, is_declared
        )
        yield from reader.read(write, sink)
        if not self._call:  # No slips are looked for inside a nested value.
            value = self._cursor.before(self._cursor.at).removesuffix(fill(pattern.written_closer, key=self._key))
            if value.endswith(tuple(self._syntax.markers)):
                raise Broken("a nested value ends with the call's own markup")

    def _literal(self, sink: Draft, types: set[str]) -> Reading[None]:
        cursor, record, values = self._cursor, self._record, self._values
        first = yield from cursor.next_character()
        inside = yield from cursor.settle(partial(exactly, record.quote))
        if inside >= 0 or (first in "\"'" and (self._syntax.python_quotes or record.quoting == "strings")):
            yield from self._quoted(sink, types, inside)
            return
        if first in "{[(" and not (record.quoting == "none" and types == STRING):
            yield from values.container(sink, values.nesting - self._levels + 1)
        elif record.quoting == "none":
            yield from self._raw(sink, types)
            return
        elif self._syntax.quote and (yield from self._is_bare_string(types)):
            yield from self._bare_string(sink)
            return
        else:
            word = yield from scalar(cursor)
            sink.write(WORDS.get(word, word))
        yield from self._close()

    def _is_bare_string(self, types: set[str]) -> Reading[bool]:
        yield from self._cursor.settle(value_start)
        word = VALUE_START(self._cursor.text, self._cursor.at)[1]  # type: ignore[index]
        return "string" in types and word not in ("null", "None") and (types == STRING or not SCALAR.fullmatch(word))

    def _bare_string(self, sink: Draft) -> Reading[None]:
        """A string that lacks its quotes, or the first of them."""
        parts: list[str] = []
        yield from self._raw_text(parts.append, self._pattern, False)
        text = "".join(parts).rstrip().removesuffix(self._record.quote)
        if not text or holds_markup(self._syntax, text) or _ANOTHER_KEY(text):
            raise Broken("a string has no quotes")
        self._values.repairs.note(f"{self._record.quote} was left out")
        sink.write(quoted(text))

    def _quoted(self, sink: Draft, types: set[str], inside: int) -> Reading[None]:
        record, values = self._record, self._values
        retype = record.quoting == "all" and bool(types) and types != STRING
        target = Draft() if retype or record.escape == "xml" else sink
        if inside < 0 or self._syntax.backslashed:
            if inside < 0 and self._syntax.quote:
                values.repairs.note(PLAIN_QUOTES)
            # Templates that write single quotes do not escape them, so their models may not either.
            yield from values.string(target, self._string_ends if inside >= 0 and record.quote == "'" else None)
            yield from self._close()
        else:
            self._cursor.at = inside
            yield from self._raw_string(target, self._pattern.in_quotes or self._pattern, False)
        if target is not sink:
            text = json.loads(target.joined())
            text = unescaped(text) if record.escape == "xml" else text
            sink.write(typed_json(record, text, types if retype else STRING, self._levels - 1))

    def _string_ends(self, text: str, at: int) -> int:
        """Whether the quote before `at` closes its string."""
        end = self._ends(at, text, at)
        if end >= 0 or (end == MORE and not self._cursor.final):
            return end
        slip = self._value_end(self._pattern, at)
        if slip == MORE:
            return MORE
        if isinstance(slip, Slip) and slip.follower != "text":
            return at
        self._values.repairs.note("a quote inside a string was not escaped")
        return at if self._cursor.before(at - 1).endswith("=") else NO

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
        self._cursor.at = yield from self._cursor.settle(self._mended_closer)

    def _mended_closer(self, text: str, at: int) -> int:
        end = self._closer(text, at)
        if end >= 0 or (end == MORE and not self._cursor.final):
            return end
        slip = self._value_end(self._pattern, at)
        if isinstance(slip, Slip):
            self._values.repairs.note(slip.match.slip or "a value's closer was spelled with spaces")
            return slip.end
        if MORE in (end, slip):
            return MORE
        raise Broken("an argument is not closed after its value")
