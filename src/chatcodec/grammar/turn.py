"""The grammar of a whole turn, from the state that the prompt leaves it in, and without its stop."""

from collections.abc import Iterable
from functools import lru_cache

from msgspec import Struct

from chatcodec.base.cache import MB, cached
from chatcodec.formats.call_starts import FENCES, CallStart, reasoning_enders
from chatcodec.formats.opening import Opening
from chatcodec.formats.records import Block, Format, markers_in

from .automata import intersect
from .calls import CallGrammar, CallPattern, frame_of, trimmed
from .derivative import after
from .heads import BLANK, Stem, head, loose, stem
from .metering import TooLarge
from .notation import GAP
from .tree import (
    ANYTHING,
    EMPTY,
    NEVER,
    Exact,
    Marker,
    Node,
    Ref,
    Seq,
    choice,
    containing,
    either,
    optional,
    rule,
    scan,
    seq,
)

type Exits = list[tuple[Node, Node]]


def forced_turn(format: Format, opening: Opening, calls: Node, answer: Node) -> Node:
    """Any reasoning, and then the calls or the answer. Either may be `NEVER`."""
    content = format.content
    opener, closer = _markers(content.open[:1]), _markers(content.close)
    answer = seq(answer, GAP, optional(closer))
    is_bare = content.optional or not content.open
    # Some templates write their calls inside the content block, and some after an empty one.
    is_open = not content.close or bool(format.calls and format.calls.in_content)
    calls = rule("calls", calls)
    in_content = seq(GAP, either(answer, seq(EMPTY if is_open else seq(closer, GAP), calls)))
    if opening.place == "content":
        return in_content
    inside = seq(opener, in_content)
    rest = rule("rest", either(calls, inside if content.open else NEVER, answer if is_bare else NEVER))
    if format.reasoning is None or opening.reasoned:
        return seq(GAP, rest)
    thought = _reasoning(format, format.reasoning, seq(GAP, rest), calls)
    if opening.place == "reasoning":
        return thought
    # A model that does not think may write the closer alone.
    skipped = seq(_markers(format.reasoning.lone_closers), GAP, rest)
    return seq(GAP, either(rest, skipped, seq(_markers(format.reasoning.open), thought)))


class FreeText(Struct, frozen=True):
    """The texts that hold no call and no marker, by where they start; and the stems that may end them."""

    in_content: Node
    after_marker: Node
    between_blocks: Node
    anywhere: tuple[Stem, ...]
    anchored: tuple[Stem, ...]


def free_text(format: Format, opening: Opening, names: Iterable[str]) -> FreeText:
    is_begun = bool(opening.written)
    if not any(start.needs_names for start in _starts(format)):
        return _free_text(format, is_begun, ())
    try:
        return _free_text(format, is_begun, tuple(names))
    except TooLarge:
        return _free_text(format, is_begun, None)


def free_turn(
    format: Format, opening: Opening, text: FreeText, calls: CallGrammar | None, rules: dict[str, Node]
) -> tuple[Node, Node]:
    """Free text, and perhaps calls after it: the whole turn, and the part of it that a trigger starts."""
    reasoning, content = format.reasoning, format.content
    in_content, between = Ref("content"), Ref("between")
    anywhere: Exits = []
    anchored: Exits = []
    for start, pattern in calls.frame.starts.items() if calls else ():
        assert calls
        found = _exits(start, pattern, calls)
        if start.anchored:
            anchored += found
        else:
            anywhere += found
    if anywhere:
        assert calls
        # Calls that a fence closes on were only shown, so the answer goes on. If one call is all that is allowed, no
        # other may follow: the grammar does not know whether the fence was ever opened.
        onward = in_content if calls.parallel else scan(text.in_content, [(EMPTY, EMPTY)], controls="foreign")
        shown = rule("shown", optional(seq(choice(map(Exact, FENCES)), onward)))
        anywhere = [(lead, seq(rest, shown)) for lead, rest in _merged(anywhere)]
    after_marker = Ref("answer") if text.anchored else in_content
    exits = [(EMPTY, EMPTY), *anywhere, *((Marker(stop), EMPTY) for stop in _inner_stops(format))]
    # A closer that a longer one starts with is the last before the stop: what came next would be taken for that one.
    closers = [literal.strip() for literal in content.close]
    final = [closer for closer in closers if any(other != closer and other.startswith(closer) for other in closers)]
    for literals, target in (
        (content.open, in_content),
        (final, GAP),
        ([closer for closer in closers if closer not in final], between),
        (reasoning.lone_closers if reasoning else (), after_marker),
    ):
        exits += [(Marker(literal.strip()), target) for literal in literals]
    first = _merged(anchored)
    thought = _reasoning(format, reasoning, between, calls.whole() if calls else NEVER) if reasoning else NEVER
    thinking = [(Marker(literal.strip()), thought) for literal in reasoning.open] if reasoning else []
    rules["content"] = scan(text.in_content, exits, controls="foreign")
    rules["answer"] = either(scan(GAP, first), scan(text.after_marker, exits, controls="foreign"))
    rules["between"] = either(scan(GAP, first + thinking), scan(text.between_blocks, exits, controls="foreign"))
    if opening.place == "reasoning":
        return thought, between
    if opening.place == "content":
        return in_content, after_marker
    return (after_marker, after_marker) if opening.reasoned else (between, between)


def _markers(literals: Iterable[str]) -> Node:
    return choice(Marker(trimmed(literal)) for literal in literals)


def _reasoning(format: Format, block: Block, then: Node, calls: Node) -> Node:
    """It must end: the parser takes a call inside reasoning that never closes for a call, and none is checked there."""
    enders = reasoning_enders(format)
    exits = [(Marker(trimmed(closer)), then) for closer in block.close]
    exits += [(Marker(ender), after(calls, ender)) for ender in enders]
    return rule("reasoning", scan(_before(block.close + enders), exits, controls="any"))


@lru_cache(maxsize=256)
def _before(literals: tuple[str, ...]) -> Node:
    return intersect([ANYTHING], [containing(choice(map(loose, literals)))])


@lru_cache(maxsize=256)
def _inner_stops(format: Format) -> list[str]:
    """The stops that start with a marker of other literals too. Its token cannot end the output, so these are rules."""
    return [stop for stop in format.stops if any(map(format.can_hold, markers_in(stop)[:1]))]


@cached(16 * MB)
def _free_text(format: Format, is_begun: bool, names: tuple[str, ...] | None) -> FreeText:
    reasoning, content = format.reasoning or Block(), format.content
    literals = (*content.open, *content.close, *reasoning.lone_closers)
    anywhere = {seq(loose(stop), ANYTHING): stem(stop) for stop in _inner_stops(format)}
    anchored: dict[Node, Stem] = {}
    for start, pattern in _starts(format).items():
        texts, found = head(start, pattern, names)
        (anchored if start.anchored else anywhere)[texts] = found
        if start.shared and is_begun:
            # The prompt has written the opener, so a block or a call must follow it.
            anchored[seq(loose(start.opener), ANYTHING)] = stem(start.opener)
    # The parser takes an output that ends inside an opener, past its first marker, for a cut call.
    openers = dict.fromkeys(start.commitment for start in _starts(format))
    cut = choice(Exact(text[:size]) for text in openers for size in range(len(text)) if markers_in(text[:size]))
    inline = [containing(choice(map(loose, literals))), seq(ANYTHING, either(*anywhere, cut))]
    first = [*inline, seq(BLANK, choice(anchored))]
    thinking = seq(BLANK, choice(map(loose, reasoning.open)), ANYTHING)
    in_content, after_marker, between = (intersect([ANYTHING], drop) for drop in (inline, first, [*first, thinking]))
    stems = (tuple(dict.fromkeys(heads.values())) for heads in (anywhere, anchored))
    return FreeText(in_content, after_marker, between, *stems)


def _starts(format: Format) -> dict[CallStart, CallPattern]:
    return frame_of(format).starts if format.calls else {}


def _exits(start: CallStart, pattern: CallPattern, calls: CallGrammar) -> Exits:
    if start.commitment:
        rest = after(calls.starting(start.section, pattern), start.commitment)
        return [(Marker(start.commitment), rest)]
    section, size = calls.frame.sections[start.section], pattern.lead_size(start)
    opening = section.items if isinstance(section, Seq) else (section,)
    filled = (pattern.filled(pattern.pieces, name, node) for name, node in calls.tools_for(pattern).items())
    return [(seq(*opening, *parts[:size]), seq(*parts[size:], calls.rests[start.section])) for parts in filled]


def _merged(exits: Exits) -> Exits:
    by_lead: dict[Node, list[Node]] = {}
    for lead, rest in exits:
        by_lead.setdefault(lead, []).append(rest)
    return [(lead, rule("calls", choice(rests))) for lead, rests in by_lead.items()]
