"""Learns a template's Format by rendering probes, and verifies it by parsing new turns back.

Calls come from past turns as the template writes them, else from an override, else from an example in its instructions,
and else are generic. Calls that do not verify are never used: `Format.unlearned` says why.
"""

import json
from itertools import islice
from typing import Any, NoReturn

from msgspec.structs import replace

from chatcodec.base.errors import LoadError, ParseError, TemplateRaised
from chatcodec.base.records import Tool
from chatcodec.formats.opening import Opening
from chatcodec.formats.records import GENERIC_CALLS, Calls, Format, Origins
from chatcodec.formats.writing import call_pieces
from chatcodec.learning.call_syntax import CallLearner
from chatcodec.learning.layout import TurnLayout
from chatcodec.learning.overriding import apply_overrides
from chatcodec.learning.prober import Prober
from chatcodec.learning.prompted_calls import prompted_calls
from chatcodec.learning.samples import NAMES, TOOLS, Call, chat, schema_of
from chatcodec.learning.turns import SampleTurns
from chatcodec.parsing import CERTAIN_REPAIRS, Parser
from chatcodec.request.reasoning import COMMON_TAGS

_NOTE: Call = ("save_note", {"text": "Two words, é", "count": 12, "pinned": True, "zip": "90210"})
_PLAN: Call = ("plan-trip", {"stops": ["Oslo", "7"], "limits": {"cost": -2.5, "mode": "rail"}})
_IDLE: Call = ("list_jobs", {})


def learn(prober: Prober) -> Format:
    """The template's Format, with the overrides that suit it. Only a LimitError of a render is raised."""
    probes = SampleTurns(prober)
    layout = TurnLayout(probes)
    learner = CallLearner(probes, layout)
    calls, unlearned = None, None
    if learner.shown:
        calls, unlearned = _verified(learner, probes, layout)
    elif learner.refused and "tool_calls" in prober.source and probes.error:
        # A template that refuses calls on purpose, and lists no tools, simply has none.
        listing = prober.text(chat("u"), tools=TOOLS, generate=True)
        is_toolless = isinstance(probes.error, TemplateRaised) and NAMES[0] not in listing
        unlearned = None if is_toolless else f"the template fails on a turn with a call ({probes.error})"
    format = apply_overrides(replace(_format(layout, calls), unlearned=unlearned), prober.source)
    if (format.calls is None or learner.dumps) and (prompted := _prompted(prober, format)):
        return _with_reasoning(prompted, prober)
    if format.calls is None and format.unlearned is None:
        format = replace(format, calls=GENERIC_CALLS, origins=replace(format.origins, calls="generic"))
    return _with_reasoning(format, prober)


def _prompted(prober: Prober, format: Format) -> Format | None:
    """The Format with the calls that the template's instructions ask for, if one reading of them can be parsed."""
    for calls in islice(prompted_calls(prober), 8):
        guess = replace(format, calls=calls, unlearned=None, origins=replace(format.origins, calls="guessed"))
        if not any(
            _fault(guess, [each], "".join(call_pieces(calls, [("a", *each)]))) for each in (_NOTE, _PLAN, _IDLE)
        ):
            return guess
    return None


def _with_reasoning(format: Format, prober: Prober) -> Format:
    """A model whose template can turn thinking on does reason, even if no tags are shown."""
    if format.reasoning or not (prober.dialect.switch or prober.dialect.mute or prober.dialect.effort):
        return format
    return replace(format, reasoning=COMMON_TAGS, origins=replace(format.origins, reasoning="generic"))


def _format(layout: TurnLayout, calls: Calls | None) -> Format:
    origins = Origins(
        reasoning="" if layout.reasoning is None else "guessed" if layout.guessed else "learned",
        content="learned",
        calls="learned" if calls else "",
        stops="learned",
    )
    return Format(
        header=layout.header,
        reasoning=layout.reasoning,
        content=layout.content,
        calls=calls,
        stops=tuple(dict.fromkeys(layout.stops)),
        soft_stops=layout.soft_stops,
        before_content=layout.before_content,
        before_stop=layout.before_stop,
        origins=origins,
    )


def _verified(learner: CallLearner, probes: SampleTurns, layout: TurnLayout) -> tuple[Calls | None, str | None]:
    faults = []
    for calls in learner.candidates():
        format = _format(layout, calls)
        turns = [[_NOTE], [_PLAN], [_IDLE]] if calls.separator is None else [[_NOTE], [_IDLE, _PLAN]]
        rendered = ((turn, probes.turn(calls=turn)) for turn in turns)
        fault = next(filter(None, (_fault(format, turn, layout.body(text)) for turn, text in rendered if text)), None)
        if fault is None:
            return calls, None
        faults.append(fault)
    return None, faults[0] if faults else "its calls are written in no syntax that a Format can describe"


def _fault(format: Format, turn: list[Call], text: str) -> str | None:
    """Why this text does not parse back to its calls, if it does not."""
    tools = {name: Tool(name, schema_of(arguments)) for name, arguments in turn}
    try:
        parser = Parser(format, Opening(), tools, new_id=lambda name, _: name, vocabulary=_no_vocabulary)
        message = parser.parse(text)
    except LoadError:
        return f"no Format can describe a call such as {text[:200]!r}"
    except ParseError as error:
        message = error.message
    functions = [call["function"] for call in message["tool_calls"] or ()]
    parsed: list[Any] = [(function["name"], json.loads(function["arguments"])) for function in functions]
    is_exact = set(message.get("repairs", ())) <= CERTAIN_REPAIRS
    return None if parsed == turn and is_exact else f"a call that it writes does not parse back: {text[:200]!r}"


def _no_vocabulary() -> NoReturn:
    raise AssertionError("probes are text")
