"""A Format: plain data that describes an assistant turn. The parser and the grammar are both made from it.

A turn is a run of blocks (reasoning, content, calls) and then a stop. The usual order is reasoning, content, calls.

A *literal* is text exactly as the template writes it, with its whitespace. The parser is loose about that whitespace.
A *pattern* is literals with *slots* between them, as in `[CALL]{name}[ARGS]{args}`. Only the names in `SLOTS` make a
slot: any other brace is literal, so `{name}{{args}}` has a real pair of braces around its arguments. A slot that
repeats holds the same text each time. Wherever a field lists alternatives, the usual one is first.
"""

import re
from collections.abc import Iterator
from typing import Literal, Self

import msgspec
from msgspec import Struct

from chatcodec.base.errors import LoadError
from chatcodec.schema import JSON_TYPES

SLOTS = ("name", "id", "index", "args", "object", "key", "value")

_SLOT = re.compile(r"\{(" + "|".join(SLOTS) + r")\}")
_SYMBOL = r"[^\w\s\x00-\x7f｜]"
_MARKER_SHAPES = (
    r"\][^\s\w\[\]]+\][\w.:-]+\[[^\s\w\[\]]+\[",  # ]<]name[>[
    r"<<[^<>\n]+>>|<[^<>\n]+>",
    r"\[\[[^\n\[\]{}]+\]\]|\[[^\s\[\]{}]+[\[\]]|\][^\s\[\]]+\]",  # [NAME], [e~[, ]~b]
    rf"{_SYMBOL}[|/]{{0,2}}\w[\w.:-]{{0,64}}\|?{_SYMBOL}",  # ◁name▷
    r"[@#$%~]{2}/?\w[\w.:-]{0,64}[@#$%~]{2}",
)
_MARKER = re.compile(f"({'|'.join(_MARKER_SHAPES)})")
_NAMESPACE = re.compile(r"｜[^｜\s<>]+｜")


def split(pattern: str) -> list[str]:
    """Literals at the even places (some empty), slot names at the odd ones."""
    return _SLOT.split(pattern)


def fill(pattern: str, **slots: str) -> str:
    """The pattern with these slots filled. Other slots stay."""
    return _SLOT.sub(lambda slot: slots.get(slot[1], slot[0]), pattern)


def markers_in(literal: str) -> list[str]:
    """The pieces of a literal that are shaped like a control token. This is a guess: only a vocabulary can tell."""
    return _MARKER.findall(literal)


def split_markers(literal: str) -> list[str]:
    """Markers at the odd places, and the text around them at the even ones."""
    return _MARKER.split(literal)


def atoms(literal: str) -> list[str]:
    """The markers and words of a literal. A model may put any whitespace between them, or none."""
    return [atom for piece in split_markers(literal) for atom in piece.split()]


class _Record(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True, cache_hash=True):
    pass


class Block(_Record, frozen=True, kw_only=True):
    """Text between an opener and a closer. Any closer ends the block; `close[i]`, if there is one, suits `open[i]`."""

    open: tuple[str, ...] = ()
    """Empty for bare text. None of the alternatives is blank."""
    close: tuple[str, ...] = ()
    """Empty if the text runs up to the calls or the stop. A stop ends a block too, so the last closer is optional."""
    optional: bool = False
    """For content: the model usually writes its text with no opener, so a grammar must not demand one."""

    @property
    def lone_closers(self) -> tuple[str, ...]:
        """The closers that are framing even where no opener came first. A fence is not: it may open something else."""
        return tuple(closer for closer in self.close if not is_plain(closer) and closer not in self.open)


class Pairs(_Record, frozen=True, kw_only=True):
    """Arguments written one by one. `{args}` is then zero or more pairs, in any order, with `separator` between."""

    pair: str
    """A pattern with `{key}` and `{value}`, for every type of value that `typed` does not list."""
    typed: tuple[tuple[str, str], ...] = ()
    """(JSON type, pattern), where the syntax states the type. "integer" falls back on "number", then on `pair`."""
    separator: str = ""
    """If this is blank and the pair ends with `{value}`, a comma is read between pairs as well."""
    quote: str = ""
    """Written on both sides of a string, inside `{value}`. Without it a string is raw: any text at all, up to the
    literal that follows `{value}`. Where the quote is `'` or `"`, a Python string in the other one is read too."""
    quoting: Literal["strings", "all", "none"] = "strings"
    """Which values the template puts in `quote`. "all" (`n="7"`) and "none" (`city=Oslo`) are faults of templates:
    such values are read by the schema, and the spelling of "strings" is read as well and is the one to prefer."""
    escape: Literal["none", "backslash", "xml", "cdata"] = "none"
    """How a string is protected. "none": it is not, so it cannot hold its own closer. "backslash": as in JSON.
    "xml": `&amp;`, `&lt;`, `&gt;`, `&quot;`. "cdata": it may be wrapped in `<![CDATA[` and `]]>`."""
    escaped_keys: bool = False
    """Keys are written with XML entities."""
    words: tuple[str, str, str] = ("true", "false", "null")
    """True, false and null as a whole value. The parser reads JSON's and Python's words in any case."""
    notation: Literal["json", "python", "bare", "tags"] = "json"
    """How a list or object is written. "json". "python": `{'a': [True, None]}`. "bare": as JSON, but keys have no
    quotes and strings are in `quote`, as `{a:[<q>x<q>,true]}`. "tags": an object is its members as pairs, a list is
    pairs whose key is `item`, and an empty one is no text. JSON is read too, in all but "tags"."""
    item: str = ""

    def pattern(self, json_type: str) -> str:
        """The pair that holds a value of this JSON type."""
        typed = dict(self.typed)
        return typed.get(json_type) or (json_type == "integer" and typed.get("number")) or self.pair


class Calls(_Record, frozen=True, kw_only=True):
    """The calls of a turn are `section.open`, then calls with `separator` between them, then `section.close`."""

    call: tuple[str, ...]
    """Patterns of one call. `{name}` is the tool's name, unquoted. `{args}` is the arguments: `pairs` if set, else a
    JSON object. `{object}` stands for the pattern in `object`. `{id}` is an id (nine letters or digits suit every
    template) and `{index}` a decimal counter."""
    section: Block = Block()
    separator: str | None = None
    """None if the template shows one call a turn."""
    object: str | None = None
    """The pattern of a JSON object that holds the name and the arguments: `{"name": "{name}", "arguments": {args}}`.
    It is written as it stands, and read as real JSON, with keys in any order."""
    pairs: Pairs | None = None
    empty: str | None = None
    """The pattern of a call with no arguments, if it is not `call[0]` with no pairs or `{}`. It has no `{args}`."""
    tolerated: tuple[str, ...] = ()
    """More patterns of one call, which are read but never asked for. One with no `{args}` has no arguments."""
    tolerated_section: Block = Block()
    """More openers and closers of the section, which are read but never asked for."""
    id: str | None = None
    """The pattern of a call's id, where `{name}` and `{index}` make it up: `functions.{name}:{index}`."""
    first_index: int = 0
    gap: str = ""
    """What is written between content and the calls, on top of any whitespace that their first literal has."""
    in_content: bool = False
    """The calls are written inside the content block, before its closer."""
    ends_reasoning: bool = False
    """A call's opener is what ends the reasoning before it, so reasoning cannot quote a call."""
    anchored: bool = False
    """An opener that holds no marker counts only where a block can start, never in the middle of text."""

    def spelled(self, pattern: str) -> str:
        """A call pattern with `{object}` written out."""
        return pattern.replace("{object}", self.object or "")

    def openers(self) -> tuple[str, ...]:
        """All that can come before the first slot of a turn's first call. `{object}` counts as a slot."""
        heads = [split(pattern)[0] for pattern in (*self.call, *self.tolerated)]
        return tuple(dict.fromkeys(section + head for section in self.section.open or ("",) for head in heads))


GENERIC_CALLS = Calls(
    call=("<tool_call>\n{object}\n</tool_call>",),
    object='{"name": "{name}", "arguments": {args}}',
    separator="\n",
    gap="\n",
)
"""For templates that never show a call. It is the syntax that most models have seen."""


def is_plain(opener: str) -> bool:
    """Whether an opener is mere punctuation, such as `[` or nothing. Only an offered tool's name makes that a call."""
    return not markers_in(opener) and not any(map(str.isalpha, opener))


class Origins(_Record, frozen=True, kw_only=True):
    """Where each part came from: "learned", "guessed", "generic" or "override NAME", several joined by ", "."""

    reasoning: str = ""
    content: str = ""
    calls: str = ""
    stops: str = ""


class Format(_Record, frozen=True, kw_only=True):
    """How one template's model writes an assistant turn."""

    version: Literal[1] = 1
    header: str = ""
    """The text that starts an assistant turn in the prompt, without any reasoning prefill."""
    reasoning: Block | None = None
    content: Block = Block()
    """Text with no opener is read as content even if openers are listed."""
    calls: Calls | None = None
    stops: tuple[str, ...] = ()
    """What ends the turn. A longer literal that starts with a stop wins over it. A stop has no outer whitespace,
    except that one of mere words starts with a newline, and counts only at the start of a line."""
    soft_stops: tuple[str, ...] = ()
    """End tokens that the template never writes and that are ordinary text too, as `</s>` is in HTML. One ends the turn
    unless the answer has opened that tag or only mentions it. An engine is not told to stop there."""
    before_content: str = ""
    """Whitespace that the template puts between the generation prompt and an answer."""
    before_stop: str = ""
    """Whitespace that the template puts between content and the stop."""
    origins: Origins = Origins()
    unlearned: str | None = None
    """Why the calls that the template shows could not be learned. `calls` is then None."""

    @property
    def name(self) -> str:
        """A description to show to people."""
        parts = [_describe(self.calls) if self.calls else "no calls"]
        if self.reasoning:
            parts.append(f"reasoning in {_brief(self.reasoning.open[0])}")
        if self.content.open:
            parts.append(f"content in {_brief(self.content.open[0])}")
        return "; ".join(parts)

    @property
    def markers(self) -> tuple[str, ...]:
        """The whole markers that an engine must keep in its text for the output to be parsed."""
        found = [stop for stop in self.stops if len(atoms(stop)) == 1 and stop == stop.strip()]
        for literal in (*self.stops, *self.literals()):
            found += markers_in(literal) + _NAMESPACE.findall(literal)
        return tuple(dict.fromkeys(found))

    def can_hold(self, text: str) -> bool:
        """Whether some literal of a turn has this text in it. If that is a stop, it need not end the turn."""
        return any(text in literal for literal in self.literals())

    @property
    def engine_stops(self) -> tuple[str, ...]:
        """The stops at which an engine may end the output: those that no block or call has inside it, if any."""
        blocks = (self.reasoning or Block(), self.content, self.calls.section if self.calls else Block())
        inner = [text for block in blocks for text in block.open + block.close[:1]]
        inner += self.calls.call if self.calls else ()
        return tuple(stop for stop in self.stops if not any(stop in text for text in inner)) or self.stops

    def literals(self) -> Iterator[str]:
        """Every literal that a turn can hold, but for the stops."""
        calls = self.calls
        for block in (self.reasoning, self.content, *((calls.section, calls.tolerated_section) if calls else ())):
            if block:
                yield from block.open + block.close
        if calls:
            patterns = [*calls.call, *calls.tolerated, calls.empty or "", calls.separator or ""]
            if pairs := calls.pairs:
                patterns += [pairs.pair, pairs.separator, pairs.quote, *(pattern for _, pattern in pairs.typed)]
            for pattern in patterns:
                yield from filter(None, split(pattern)[::2])

    def to_json(self) -> str:
        """Indented JSON, without the fields that have their default."""
        return msgspec.json.format(msgspec.json.encode({"version": self.version, **msgspec.to_builtins(self)})).decode()

    @classmethod
    def from_json(cls, text: str | bytes) -> Self:
        """The Format that `to_json` gave, or an edit of it."""
        try:
            text = text.removeprefix("\ufeff") if isinstance(text, str) else text.decode("utf-8-sig")
            fields = msgspec.json.decode(text, type=dict)
            if isinstance(calls := fields.get("calls"), dict):
                calls.pop("multiline", None)  # Early files of version 1 have this note, which never had an effect.
            loaded = msgspec.convert(fields, cls)
        except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
            raise LoadError(f"not a valid Format: {error}") from None
        loaded.validate()
        return loaded

    def validate(self) -> None:
        """Raise LoadError, naming the field, if no parser could be made from this."""
        for field, fault in _faults(self):
            raise LoadError(f"not a valid Format: `{field}` {fault}")


def _brief(literal: str) -> str:
    return " ".join(literal.split())


def _describe(calls: Calls) -> str:
    pairs = calls.pairs
    if not pairs:
        family = "JSON object calls" if calls.object else "calls as a name and JSON arguments"
    elif pairs.notation == "tags":
        family = "calls as nested tags"
    elif pairs.pair.endswith("{value}") and pairs.quote:
        family = "calls with bare keys" if pairs.notation == "bare" else "Python-style calls"
    else:
        family = "calls as typed tag pairs" if pairs.typed else "calls as tag pairs"
    opener = _brief(calls.openers()[0])
    return f"{family} after {opener}" if opener else f"bare {family}"


def _faults(format: Format) -> Iterator[tuple[str, str]]:
    calls = format.calls
    blocks = {"reasoning": format.reasoning, "content": format.content}
    if calls:
        blocks |= {"calls.section": calls.section, "calls.tolerated_section": calls.tolerated_section}
    literals = {"stops": format.stops, "soft_stops": format.soft_stops}
    for field, block in blocks.items():
        if block:
            literals |= {f"{field}.open": block.open, f"{field}.close": block.close}
    for field, alternatives in literals.items():
        if not all(map(str.strip, alternatives)):
            yield field, "holds a blank text"
    if format.reasoning and not (format.reasoning.open and format.reasoning.close):
        yield "reasoning", "needs an opener and a closer"
    if calls:
        yield from _call_faults(calls)


def _call_faults(calls: Calls) -> Iterator[tuple[str, str]]:
    if not calls.call:
        yield "calls.call", "needs a pattern"
    if calls.object is not None:
        if calls.pairs:
            yield "calls.object", "cannot go with `calls.pairs`"
        if object_paths(calls.object) is None:
            yield "calls.object", "must be a JSON object that holds {name} and {args}"
    if calls.id and not set(split(calls.id)[1::2]) <= {"name", "index"}:
        yield "calls.id", "can hold only {name} and {index}"
    empty = () if calls.empty is None else (calls.empty,)
    for field, patterns in (("call", calls.call), ("tolerated", calls.tolerated), ("empty", empty)):
        for pattern in patterns:
            slots = split(calls.spelled(pattern))[1::2]
            if "{object}" in pattern and calls.object is None:
                yield f"calls.{field}", "has {object}, so `calls.object` must be set"
            if "name" not in slots or {"key", "value"} & set(slots):
                yield f"calls.{field}", "needs {name}, and cannot hold {key} or {value}"
            if slots.count("args") not in {"call": (1,), "tolerated": (0, 1), "empty": (0,)}[field]:
                yield f"calls.{field}", "cannot hold {args}" if field == "empty" else "needs {args} once"
    if pairs := calls.pairs:
        for json_type, pattern in (("string", pairs.pair), *pairs.typed):
            if json_type not in JSON_TYPES:
                yield "calls.pairs.typed", f"names {json_type!r}, which is not one of {', '.join(JSON_TYPES)}"
            if split(pattern)[1::2] not in (["key", "value"], ["key", "value", "key"]):
                yield "calls.pairs.pair", "needs {key} and then {value}, as does each pattern in `typed`"
        if pairs.notation == "tags" and not pairs.item:
            yield "calls.pairs.item", 'is needed by the notation "tags"'


def object_paths(pattern: str) -> dict[tuple[str, ...], str] | None:
    """The slot at each path of keys in an object pattern; a key may be "{name}". None if it is no such pattern."""
    quoted = re.sub(r'"?(\{(?:args|index)\})"?', r'"\1"', pattern)
    try:
        pending: list[tuple[tuple[str, ...], object]] = [((), msgspec.json.decode(quoted, type=dict))]
    except msgspec.DecodeError, UnicodeError, RecursionError:
        return None
    paths = {}
    for path, value in pending:
        if isinstance(value, dict):
            pending += [((*path, key), member) for key, member in value.items()]
        elif isinstance(value, str) and (slot := _SLOT.fullmatch(value)):
            paths[path] = slot[1]
    named = "name" in paths.values() or any("{name}" in path for path in paths)
    return paths if named and "args" in paths.values() else None
