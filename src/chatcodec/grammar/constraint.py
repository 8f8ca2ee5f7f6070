"""From a request's tools, schema or grammar to a `Constraint`, which gives each engine its own form of it."""

__lazy_modules__ = ["chatcodec.grammar.sampler", "chatcodec.tokens"]

from collections.abc import Sequence
from typing import Any, Literal
from weakref import WeakKeyDictionary

from chatcodec.base.cache import ENTRY_BYTES, MB, Cache, size_of
from chatcodec.base.errors import RequestError
from chatcodec.base.limits import DEFAULT_LIMITS, Limits
from chatcodec.base.records import Tool
from chatcodec.formats.opening import LONGEST_ANSWER, Opening
from chatcodec.formats.records import Calls, Format
from chatcodec.schema import Budget, Document, Walk, check_depth
from chatcodec.tokens import Tokenizer

from .calls import CallGrammar, frame_of
from .derivative import after
from .gbnf import to_gbnf
from .lark import to_lark
from .metering import Meter, metered
from .notation import Brackets, Value
from .pairs import layout_of
from .reader import read_gbnf
from .sampler import GrammarSampler
from .schema.values import Values
from .tree import NEVER, Grammar, Node, rule
from .triggers import GrammarTrigger, sampler_triggers, triggers_for
from .turn import forced_turn, free_text, free_turn

_ANSWER = Brackets(any_order=False)
"""An answer keeps the schema's order of keys, which is how callers make a model give its reasons first."""
_ARGUMENTS = Brackets(any_order=True)
_NO_PARAMETERS: dict[str, Any] = {"properties": {}}
_PATTERN_TRIGGER = 2
_TEXTS: Cache[tuple[object, str], str] = Cache(32 * MB)
_SAMPLERS: WeakKeyDictionary[Tokenizer, Cache[object, GrammarSampler]] = WeakKeyDictionary()
_SAMPLER_ROOM = 64 * MB


class Constraint:
    """`gbnf` is for llama.cpp, with `triggers` if it is `lazy`. The other forms cover the whole output.

    Those are made on demand, and kept in caches of their own, so a constraint never grows past its `size`.
    """

    def __init__(
        self,
        format: Format,
        whole: Grammar,
        gbnf: str,
        triggers: tuple[GrammarTrigger, ...] = (),
        notes: tuple[str, ...] = (),
    ) -> None:
        self.gbnf = gbnf
        self.lazy = bool(triggers)
        self.triggers = triggers
        self.notes = notes
        self._format = format
        self._whole = whole
        self._token = object()
        """Stands for this constraint in those caches, without keeping it alive."""

    def __reduce__(self) -> tuple[Any, ...]:
        return Constraint, (self._format, self._whole, self.gbnf, self.triggers, self.notes)

    @property
    def size(self) -> int:
        """The bytes that it holds, besides the Format."""
        return size_of(self._whole, self.gbnf, self.triggers, self.notes) + 3 * ENTRY_BYTES

    @property
    def eager_gbnf(self) -> str:
        return _TEXTS.get(key := (self._token, "gbnf")) or _TEXTS.put(key, to_gbnf(self._whole))

    def lark(self, tokenizer: Tokenizer | None = None) -> str:
        """With a tokenizer, a marker that is a control token may be written as that token."""
        if tokenizer is None:
            return _TEXTS.get(key := (self._token, "lark")) or _TEXTS.put(key, to_lark(self._whole, {}))
        ends = self._end_ids(tokenizer)
        return to_lark(self._whole, {text: token for text, token in tokenizer.controls.items() if token not in ends})

    def sampler(self, tokenizer: Tokenizer) -> GrammarSampler:
        samplers = _SAMPLERS.get(tokenizer) or _SAMPLERS.setdefault(tokenizer, Cache(_SAMPLER_ROOM))
        if (sampler := samplers.get(self._token)) is None:
            sampler = GrammarSampler(tokenizer.guidance(self._end_ids(tokenizer)), self.lark(tokenizer))
            samplers.put(self._token, sampler)
        return sampler.copy()

    def llama_server_fields(self) -> dict[str, Any]:
        # A word that happens to be one token would be turned into a token trigger, which other spellings get past.
        triggers = [{"type": _PATTERN_TRIGGER, "value": pattern} for pattern in sampler_triggers(self.triggers)[0]]
        return {"grammar": self.gbnf, "grammar_lazy": self.lazy, "grammar_triggers": triggers}

    def _end_ids(self, tokenizer: Tokenizer) -> frozenset[int]:
        """A stop that is also part of a longer literal does not end the output."""
        stops = {tokenizer.controls.get(stop): self._format.can_hold(stop) for stop in self._format.stops}
        ends = tokenizer.end_ids.union(token for token, is_inner in stops.items() if token is not None and not is_inner)
        return ends or frozenset(token for token in stops if token is not None)


def json_schema_to_gbnf(schema: dict[str, Any] | bool, *, strict: bool = True, limits: Limits = DEFAULT_LIMITS) -> str:
    """A GBNF grammar of JSON texts that are valid under the schema.

    A keyword that no grammar can enforce is a RequestError. With `strict=False` it is left out.
    """
    builder = _Builder(limits)
    return to_gbnf(Grammar(builder.json(schema, "schema", "schema", strict), builder.rules))


def constrain(
    format: Format,
    opening: Opening,
    tools: Sequence[Tool],
    *,
    tool_choice: Literal["auto", "required", "none"],
    parallel: bool,
    schema: dict[str, Any] | bool | None,
    strict_schema: bool,
    grammar: str | None,
    limits: Limits,
) -> Constraint:
    """Raises RequestError or LimitError."""
    may_call = bool(tools) and tool_choice != "none"
    if grammar is not None:
        if may_call or schema is not None:
            raise RequestError(
                'it cannot go with `response_format`, or with tools unless `tool_choice` is "none"', "grammar"
            )
        whole, is_portable = read_gbnf(grammar, limits)
        return Constraint(format, whole, grammar if is_portable else to_gbnf(whole))
    if tool_choice == "required" and not (tools and format.calls):
        reason = format.unlearned or "the template shows none" if tools else "no tools are offered"
        raise RequestError(f"a call cannot be required: {reason}", "tool_choice")
    builder = _Builder(limits)
    calls = builder.calls(format, format.calls, tools, parallel) if may_call and format.calls else None
    triggers: tuple[GrammarTrigger, ...] = ()
    if tool_choice == "required" or schema is not None:
        answer = NEVER if tool_choice == "required" else builder.answer(schema, strict_schema, opening)
        root = triggered = forced_turn(format, opening, calls.whole() if calls else NEVER, answer)
    else:
        text = free_text(format, opening, (tool.name for tool in tools))
        root, triggered = free_turn(format, opening, text, calls, builder.rules)
        if not opening.written and (text.anywhere or text.anchored):
            triggers = triggers_for(format, opening, text.anywhere, text.anchored)
    is_answering = schema is not None and tool_choice != "required"
    if begun := opening.written or (opening.answer if is_answering else ""):
        with metered(builder.meter):
            root = after(root, begun, builder.rules)
        if root is NEVER:
            raise RequestError("the message to continue does not fit the tools or the response format", "messages")
    whole = Grammar(root, builder.rules)
    gbnf = to_gbnf(Grammar(triggered, builder.rules) if triggers else whole)
    return Constraint(format, whole, gbnf, triggers, tuple(builder.notes))


class _Builder:
    """Gathers the rules and the notes of a request's schemas."""

    def __init__(self, limits: Limits) -> None:
        self.rules: dict[str, Node] = {}
        self.notes: dict[str, None] = {}
        self._limits = limits
        self._shared: dict[Any, Value] = {}
        self.meter = Meter(Budget(limits))

    def calls(self, format: Format, calls: Calls, tools: Sequence[Tool], parallel: bool) -> CallGrammar:
        pairs = layout_of(calls.pairs, calls.call) if calls.pairs else None
        top, inner = (pairs, pairs.inner) if pairs else (_ARGUMENTS, _ARGUMENTS)
        arguments = {}
        with metered(self.meter):
            for number, tool in enumerate(tools):
                path = f"tools[{number}].function.parameters"
                walk = self._walk(tool.parameters or _NO_PARAMETERS, path, f"tool {tool.name!r}", tool.strict)
                arguments[tool.name] = rule("args", Values(walk, inner, self.rules, self._shared).arguments(top))
        return CallGrammar(frame_of(format), arguments, parallel, format.content.close if calls.in_content else ())

    def answer(self, schema: Any, strict: bool, opening: Opening) -> Node:
        if opening.place == "content" and opening.continued and not (opening.written or opening.answer):
            reason = f"the message to continue must be the start of its JSON, in at most {LONGEST_ANSWER:,} characters"
            raise RequestError(reason, "response_format")
        check_depth(opening.answer, self._limits, "the message to continue")
        return rule("answer", self.json(schema, "response_format.json_schema.schema", "response_format", strict))

    def json(self, schema: Any, path: str, owner: str, strict: bool) -> Node:
        with metered(self.meter):
            values = Values(self._walk(schema, path, owner, strict), _ANSWER, self.rules, self._shared)
            return _ANSWER.item(values.whole())

    def _walk(self, schema: Any, path: str, owner: str, strict: bool) -> Walk:
        walk = Walk(Document(schema, path, self._limits), self.meter.budget, owner, strict)
        walk.notes = self.notes
        return walk
