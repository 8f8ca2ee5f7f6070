"""All that a view says, as plain data. `chatcodec inspect --json` prints these records."""

from typing import TYPE_CHECKING

from msgspec import Struct

from chatcodec.display.runs import Run, guessed_runs, sample_runs, token_runs
from chatcodec.formats.records import Format, fill
from chatcodec.formats.writing import write_calls
from chatcodec.learning.capabilities import Capabilities
from chatcodec.learning.faults import Fault, find_faults
from chatcodec.params import ChatParams
from chatcodec.template import ChatTemplate

if TYPE_CHECKING:
    from chatcodec.masks.samples import Encoded
    from chatcodec.tokens import Tokenizer

_TOOL = "get_weather"


class TemplateReport(Struct, frozen=True, kw_only=True):
    model: str
    capabilities: Capabilities
    format_name: str
    format: Format
    example_call: list[Run]
    stops: list[str]
    """The Format's stops, and the model's end tokens."""
    faults: list[Fault]


class PromptReport(Struct, frozen=True, kw_only=True):
    runs: list[Run]
    token_count: int | None
    """None without a tokenizer."""
    adaptations: list[str]


class SampleReport(Struct, frozen=True, kw_only=True):
    runs: list[Run]
    token_count: int
    trained_count: int
    adaptations: list[str]


Report = TemplateReport | PromptReport | SampleReport


def template_report(model: str, template: ChatTemplate, format: Format) -> TemplateReport:
    return TemplateReport(
        model=model,
        capabilities=template.capabilities,
        format_name=format.name,
        format=format,
        example_call=_example_call(format),
        stops=list(dict.fromkeys((*format.stops, *template.end_tokens))),
        faults=find_faults(template),
    )


def _example_call(format: Format) -> list[Run]:
    if not (calls := format.calls):
        return []
    call_id = fill(calls.id or "a1b2c3d4e", name=_TOOL, index=str(calls.first_index))
    return guessed_runs(write_calls(format, [(call_id, _TOOL, {"city": "Oslo", "days": 3})]), format.markers)


def prompt_report(params: ChatParams, tokenizer: Tokenizer | None) -> PromptReport:
    if tokenizer is None:
        runs, count = guessed_runs(params.prompt_parts, params.format.markers), None
    else:
        ids = params.tokenize_prompt(tokenizer)
        runs, count = token_runs(params.prompt_parts, ids, tokenizer), len(ids)
    return PromptReport(runs=runs, token_count=count, adaptations=params.adaptations)


def sample_report(encoded: Encoded, tokenizer: Tokenizer) -> SampleReport:
    return SampleReport(
        runs=sample_runs(encoded.input_ids, encoded.assistant_mask, tokenizer),
        token_count=len(encoded.input_ids),
        trained_count=sum(encoded.assistant_mask),
        adaptations=list(encoded.adaptations),
    )
