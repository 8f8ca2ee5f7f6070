"""A short way to read a whole text, for the usual turn: reasoning, prose and calls, just as the template spells them.

It halves the time of `parse`. It decides nothing: at anything else (a marker inside text, other whitespace, a key that
is not declared) it gives up, and the incremental readers do the work. The tests parse every output both ways.
"""

from collections.abc import Callable, Mapping

from msgspec import Struct

from chatcodec.base.records import Tool
from chatcodec.formats.opening import Opening
from chatcodec.parsing.arguments import expects, first_key
from chatcodec.parsing.call_syntax import CallSyntax, PairForm, PairSyntax
from chatcodec.parsing.cursor import Broken
from chatcodec.parsing.events import CallEnded, ContentText, Event, ReasoningText
from chatcodec.parsing.pair_values import STRING, is_container, may_nest, plain_key, raw_json
from chatcodec.parsing.schema import Schema, schema_of
from chatcodec.parsing.syntax import Syntax
from chatcodec.parsing.values import LONGEST_WORD, SCALAR, WORDS, json_end, quoted


class Unusual(Exception):
    """The text is for the incremental readers."""


class UsualTurn(Struct):
    _syntax: Syntax
    _text: str
    _tools: Mapping[str, Tool]
    _new_id: Callable[[str, int], str]
    _nesting: int

    def read(self, opening: Opening) -> list[Event] | None:
        """The events that `message_of` needs."""
        if opening.written or opening.continued or opening.place == "content":
            return None
        events: list[Event] = []
        try:
            at = self._reasoning(events, opening.place == "reasoning")
            at = self._content(events, at)
            at = self._calls(events, at)
        except Unusual, Broken:
            return None
        rest = self._text[at : at + 200].strip()
        return events if at + 200 > len(self._text) and rest in self._syntax.usual_ends else None

    def _reasoning(self, events: list[Event], is_open: bool) -> int:
        syntax, text, block = self._syntax, self._text, self._syntax.format.reasoning
        if not block or not (is_open or text.startswith(block.open[0])):
            return 0
        start = 0 if is_open else len(block.open[0])
        end = syntax.reasoning.search.find(text, start)
        body, closer = text[start:end].strip("\r\n"), block.close[0].strip()
        if len(block.open + block.close) > 2 or body[:1] in syntax.openers.initials or not text.startswith(closer, end):
            raise Unusual
        events.append(ReasoningText(body))
        end += len(closer)
        while text.startswith("\n", end):
            end += 1
        return end

    def _content(self, events: list[Event], at: int) -> int:
        syntax, text = self._syntax, self._text
        first = text[at : at + 1]
        if not first or (syntax.calls and syntax.calls.usual_start(text, at)):
            return at
        if first.isspace() or syntax.may_be_markup(first, self._tools):
            raise Unusual
        end = syntax.content.search.find(text, at + 1)
        said = text[at:end]
        if syntax.calls and syntax.calls.usual_start(text, end):
            if syntax.calls.starts[0].anchored or said[-1] == " " or "`" in said or "~~~" in said:
                raise Unusual
            said = said.rstrip("\r\n")
        elif said[-1].isspace() and end < len(text):
            raise Unusual
        events.append(ContentText(said))
        return end

    def _calls(self, events: list[Event], at: int) -> int:
        syntax, text, ids = self._syntax.calls, self._text, set[str]()
        head = syntax.usual_start(text, at) if syntax else None
        if not (syntax and head):
            return at
        while head:
            slots = head.groupdict()
            if (tool := self._tools.get(name := slots["name"])) is None:
                raise Unusual
            start = head.end()
            if syntax.pairs:
                arguments, at = self._pairs(syntax.pairs, schema_of(tool), start)
            else:
                arguments, at = self._object(syntax, tool, start, not ids)
            if not (tail := syntax.usual_tail(text, at)):
                raise Unusual
            call_id = syntax.id_of(slots | tail.groupdict()) or self._new_id(name, len(ids))
            if call_id in ids:
                raise Unusual
            events.append(CallEnded(len(ids), call_id, name, arguments))
            ids.add(call_id)
            at = tail.end()
            head = syntax.usual_next(text, at)
        if not text.startswith(syntax.usual_closer, at):
            raise Unusual
        return at + len(syntax.usual_closer)

    def _object(self, syntax: CallSyntax, tool: Tool, at: int, is_first: bool) -> tuple[str, int]:
        text, tail = self._text, syntax.usual_tail_start
        end = json_end(text, at, self._nesting, text.find(tail, at) if tail else len(text) * is_first)
        arguments = text[at:end]
        if end < 0 or ((key := first_key(arguments)) is not None and not expects(tool, key)):
            raise Unusual
        return arguments, end

    def _pairs(self, syntax: PairSyntax, schema: Schema, at: int) -> tuple[str, int]:
        text, members = self._text, dict[str, str]()
        heads, later_heads = syntax.usual_heads
        while head := heads.match(text, at):
            group = head.lastindex or 0
            form, written, heads = syntax.patterns[group - 1], head[group].rstrip(), later_heads
            closer, key = form.written_closer.replace("{key}", written), plain_key(syntax.record, written)
            if key not in schema.keys or key in members or schema.odd_keys:
                raise Unusual
            value, end = self._value(syntax, form, written, form.types or schema.member(key).types, head.end())
            if end < 0 or not text.startswith(closer, end):
                raise Unusual
            members[key] = f"{quoted(key)}: {value}"
            at = end + len(closer)
        return f"{{{', '.join(members.values())}}}", at

    def _value(self, syntax: PairSyntax, form: PairForm, key: str, types: set[str], at: int) -> tuple[str, int]:
        """The value's JSON and its end, if it ends at the first place where it can."""
        text, record, quote = self._text, syntax.record, syntax.record.quote
        if not quote:
            end = form.delimiter.search.find(text, at) - len(form.delimiter.padding)
            if end < at or may_nest(record, types) or form.has_opener(text[at:end], key):
                raise Unusual
            if not (is_container(record, types) and text[at:end].lstrip().startswith(("[", "{"))):
                return raw_json(syntax, text[at:end], types, self._nesting - 1), end
        elif text.startswith(quote, at) and not syntax.backslashed:
            if (end := text.find(quote, at + len(quote))) < 0:
                raise Unusual
            return quoted(text[at + len(quote) : end]), end + len(quote)
        elif (word := SCALAR.match(text, at, at + LONGEST_WORD)) and types != STRING:
            return WORDS.get(word[0], word[0]), word.end()
        if syntax.quote or not text.startswith(("{", "[", '"'), at) or text.startswith('"""', at):
            raise Unusual
        end = json_end(text, at, self._nesting - 1)
        return text[at:end], end
