"""Where a call starts. The parser, the grammar, the triggers and a prefilled turn all go by this one table.

With the section opener `<calls>` and the pattern `<invoke name="{name}">{args}</invoke>`, the *opener* is
`<calls><invoke name="`, and the *commitment* is `<calls>`: once a model has written that, only a call can follow.
"""

from functools import lru_cache

from msgspec import Struct
from msgspec.structs import replace

from chatcodec.formats.records import Calls, Format, atoms, is_plain, markers_in, object_paths, split

FENCES = ("```", "~~~")
"""What a Markdown code fence starts with. A call that is shown in a closed one is text."""


class CallStart(Struct, frozen=True, kw_only=True):
    """One way for a turn's calls to begin: a section opener, which may be empty, and then a call."""

    section: str
    pattern: str
    opener: str
    """All that comes before the pattern's first slot, without its outer whitespace."""
    first: str
    """The first marker or word, which is what to search text for. Empty if a call starts with the tool's name."""
    anchored: bool
    """It counts only where a block can start, never in the middle of text."""
    plain: bool
    """The opener is mere punctuation, so only an offered tool's name makes it a call."""
    telling: bool
    """The opener is more than one marker that prose might mention, so what follows it is meant as a call."""
    commitment: str
    """The shortest start of the opener after which only a call can follow. Empty if it takes more to tell."""
    shared: bool
    """Another block's marker starts with the same opener."""
    keys: tuple[str, ...]
    """For a bare JSON object that starts with its name: the keys of the name and of the arguments."""

    @property
    def needs_names(self) -> bool:
        """Whether it takes the offered tools' names to tell this start from text."""
        return not self.commitment and not self.keys and not (self.shared and self.anchored)


@lru_cache(maxsize=256)
def call_starts(format: Format) -> tuple[CallStart, ...]:
    """Each section opener with each call pattern, the usual ones first."""
    calls = format.calls
    if calls is None:
        return ()
    reasoning = format.reasoning.open + format.reasoning.close if format.reasoning else ()
    others = (*reasoning, *format.content.open, *format.content.close, *format.stops)
    sections = dict.fromkeys((*(calls.section.open or ("",)), *calls.tolerated_section.open))
    patterns = (*calls.call, *(() if calls.empty is None else (calls.empty,)), *calls.tolerated)
    starts = [_start(calls, section, pattern, others) for section in sections for pattern in patterns]
    return tuple(replace(start, commitment=_earliest(start, starts)) for start in starts)


def reasoning_enders(format: Format) -> tuple[str, ...]:
    """The commitments that end the reasoning, as its closers do."""
    starts = call_starts(format) if format.calls and format.calls.ends_reasoning else ()
    return tuple(dict.fromkeys(start.commitment for start in starts if start.commitment and not start.anchored))


def _start(calls: Calls, section: str, pattern: str, others: tuple[str, ...]) -> CallStart:
    """`others` are the literals of the turn that are no part of a call."""
    lead, slot, *_ = split(pattern)
    opener = (section + lead).strip()
    markers = markers_in(opener)
    prefixes = [opener[: opener.index(marker) + len(marker)] for marker in markers] + [opener]
    commitment = next((text for text in prefixes if not is_plain(text) and not any(text in o for o in others)), "")
    first = "".join(atoms(section or opener)[:1]) or ("{" if slot == "object" else "")
    keys = _leading_keys(calls) if slot == "object" and not commitment else ()
    return CallStart(
        section=section,
        pattern=pattern,
        opener=opener,
        first=first,
        anchored=(calls.anchored and not markers) or not first,
        plain=is_plain(opener),
        telling=markers not in ([], [opener]),
        commitment=commitment,
        shared=bool(opener) and not (commitment or keys) and any(text.lstrip().startswith(opener) for text in others),
        keys=keys,
    )


def _leading_keys(calls: Calls) -> tuple[str, ...]:
    match list((object_paths(calls.object or "") or {}).items()):
        case [((name,), "name"), ((arguments,), "args"), *_]:
            return name, arguments
    return ()


def _earliest(start: CallStart, starts: list[CallStart]) -> str:
    """Where one commitment starts with another, a greedy lexer would lose the shorter, so both use that."""
    alike = (other.commitment for other in starts if other.commitment and other.anchored == start.anchored)
    return min((text for text in alike if start.commitment.startswith(text)), key=len, default="")
