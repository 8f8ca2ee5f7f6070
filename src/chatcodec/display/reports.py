"""All that a view says, as plain data. `chatcodec inspect --json` prints these records."""

from collections.abc import Sequence

from msgspec import Struct

from chatcodec.base.records import PromptPart
from chatcodec.display.runs import Excerpt, guessed_runs, sample_runs, token_runs
from chatcodec.formats.records import Format, fill
from chatcodec.formats.writing import write_calls
from chatcodec.learning.capabilities import Capabilities
from chatcodec.learning.faults import Fault
from chatcodec.tokens import Tokenizer

_TOOL = "get_weather"


class TemplateReport(Struct, frozen=True, kw_only=True):
    model: str
    capabilities: Capabilities
    format_name: str
    format: Format
    example_call: list[Excerpt]
    stops: list[str]
    """The Format's stops, and the model's end tokens."""
    faults: list[Fault]


class PromptReport(Struct, frozen=True, kw_only=True):
    runs: list[Excerpt]
    token_count: int | None
    """None without a tokenizer."""
    adaptations: list[str]


class SampleReport(Struct, frozen=True, kw_only=True):
    runs: list[Excerpt]
    token_count: int
    trained_count: int
    adaptations: list[str]


type Report = TemplateReport | PromptReport | SampleReport


def template_report(
    model: str, format: Format, end_tokens: Sequence[str], capabilities: Capabilities, faults: list[Fault]
) -> TemplateReport:
    return TemplateReport(
        model=model,
        capabilities=capabilities,
        format_name=format.name,
        format=format,
        example_call=_example_call(format),
        stops=list(dict.fromkeys((*format.stops, *end_tokens))),
        faults=faults,
    )


def _example_call(format: Format) -> list[Excerpt]:
    if not (calls := format.calls):
        return []
    call_id = fill(calls.id or "a1b2c3d4e", name=_TOOL, index=str(calls.first_index))
    return guessed_runs(write_calls(format, [(call_id, _TOOL, {"city": "Oslo", "days": 3})]), format.markers)


def prompt_report(
    parts: Sequence[PromptPart], format: Format, adaptations: list[str], tokens: tuple[list[int], Tokenizer] | None
) -> PromptReport:
    """`tokens` are the prompt's ids and their tokenizer, if there is one."""
    runs = token_runs(parts, *tokens) if tokens else guessed_runs(parts, format.markers)
    return PromptReport(runs=runs, token_count=len(tokens[0]) if tokens else None, adaptations=adaptations)


def sample_report(ids: list[int], mask: list[int], adaptations: list[str], tokenizer: Tokenizer) -> SampleReport:
    runs = sample_runs(ids, mask, tokenizer)
    return SampleReport(runs=runs, token_count=len(ids), trained_count=sum(mask), adaptations=adaptations)
