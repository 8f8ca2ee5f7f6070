"""What wakes a lazy grammar.

The grammar starts in free text, so a trigger may fire early and harm nothing. Patterns are for C++ `std::regex`, which
recurses once for each character that a loop takes: every loop here is bounded.
"""

import re
from collections.abc import Iterable, Sequence
from typing import Literal

from msgspec import Struct

from chatcodec.base.errors import RequestError
from chatcodec.formats.call_starts import reasoning_enders
from chatcodec.formats.opening import Opening
from chatcodec.formats.records import Format, atoms

from .heads import Stem, stem

_REACH = 1000
"""How far a pattern looks for a call. Where it has to look from a fixed place, the grammar takes over after that."""
_BLANK = rf"\s{{0,{_REACH}}}"
_SPECIAL = re.compile(r"[.^$|()*+?\[\]{}\\]")


class GrammarTrigger(Struct, frozen=True):
    """A "word" is literal text, a "pattern" is searched for in the output, and a "pattern_full" must match all of it.

    A "token" trigger has the id in `token`. The grammar starts at a pattern's first group, or else where it matches.
    """

    type: Literal["word", "pattern", "pattern_full", "token"]
    value: str
    token: int | None = None


def sampler_triggers(triggers: Iterable[GrammarTrigger]) -> tuple[list[str], list[int]]:
    """The patterns and the token ids that llama.cpp's lazy grammar sampler takes."""
    patterns, tokens = [], []
    for trigger in triggers:
        if trigger.type == "token" and trigger.token is not None:
            tokens.append(trigger.token)
        elif trigger.type == "word":
            patterns.append(escaped(trigger.value))
        elif trigger.type == "pattern":
            patterns.append(trigger.value)
        elif trigger.type == "pattern_full":
            patterns.append(_anchored(trigger.value))
        else:
            raise RequestError('a trigger is a "word", a "pattern", a "pattern_full", or a "token" with its id')
    return patterns, tokens


def escaped(text: str) -> str:
    return _SPECIAL.sub(r"\\\g<0>", text)


def _anchored(pattern: str) -> str:
    bare = re.sub(r"\\.|\[(?:\\.|[^\]\\])*\]", "_", pattern, flags=re.DOTALL)
    depth, has_alternatives = 0, False
    for character in bare:
        depth += (character == "(") - (character == ")")
        has_alternatives |= character == "|" and not depth
    if has_alternatives:
        return f"^(?:{pattern})$"
    return "^" * (not bare.startswith("^")) + pattern + "$" * (not bare.endswith("$"))


def triggers_for(
    format: Format, opening: Opening, anywhere: Sequence[Stem], anchored: Sequence[Stem]
) -> tuple[GrammarTrigger, ...]:
    """`anchored` stems count only where a block can start."""
    reasoning = format.reasoning
    closers = _any_of((*(reasoning.close if reasoning else ()), *format.content.close))
    first = f"{_BLANK}{_group(map(_spelled, anchored))}" if anchored else ""
    if reasoning is None or opening.reasoned or opening.place == "content":
        places = _group(filter(None, ["^" * (opening.place == "start"), closers]))
        found = [
            GrammarTrigger("word", each[0][0])
            if len(each) == len(each[0]) == 1
            else GrammarTrigger("pattern", _spelled(each))
            for each in anywhere
        ]
        return (*found, GrammarTrigger("pattern", f"{places}({first})")) if first and places else tuple(found)
    later = _group([*map(_spelled, anywhere), *([closers + first] if first else ())])
    answer = "|".join(filter(None, [first, rf"[\s\S]{{0,{_REACH}}}?{later}", rf"[\s\S]{{{_REACH}}}"]))
    patterns = [f"{_any_of(reasoning.close)}({answer})", *(_spelled(stem(text)) for text in reasoning_enders(format))]
    if opening.place == "start":
        patterns.append(f"^(?!{_BLANK}{_any_of(reasoning.open)})({answer})")
    return tuple(GrammarTrigger("pattern", pattern) for pattern in patterns)


def _group(alternatives: Iterable[str]) -> str:
    listed = list(dict.fromkeys(alternatives))
    return f"(?:{'|'.join(listed)})" if len(listed) > 1 else "".join(listed)


def _spelled(found: Stem) -> str:
    return _BLANK.join(_group(map(escaped, spellings)) for spellings in found)


def _any_of(literals: Iterable[str]) -> str:
    return _group(_BLANK.join(map(escaped, atoms(literal))) for literal in literals)
