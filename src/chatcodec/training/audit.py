"""Looks at what a run would make of a data set, without writing it: lengths, refusals, control text and bad calls."""

__lazy_modules__ = ["chatcodec.display.audit", "chatcodec.display.reports", "chatcodec.schema"]

import re
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

from chatcodec.base.errors import ChatError
from chatcodec.base.records import Json, PromptPart
from chatcodec.display.audit import AuditReport, Finding, ShownSample, histogram
from chatcodec.display.reports import sample_report
from chatcodec.masks import Sample
from chatcodec.masks.conversation import calls_of
from chatcodec.request.reading import arguments_object
from chatcodec.schema import Validator
from chatcodec.training.batches import BatchEncoder, Tally
from chatcodec.training.padding import parameters_by_name
from chatcodec.training.reading import Chunk
from chatcodec.training.rows import Row

_MOST_KINDS = 50
_OTHERS = "others"


class Kinds(dict[str, Finding]):
    """How many rows have each kind of a thing, and the first of them. Kinds past the first few are lumped."""

    def add(self, found: Finding) -> None:
        kind = found.kind if found.kind in self or len(self) < _MOST_KINDS else _OTHERS
        first = self.get(kind, found)
        self[kind] = Finding(kind, found.rows + (first.rows if kind in self else 0), first.first, first.example)

    def commonest(self) -> list[Finding]:
        return sorted(self.values(), key=lambda found: -found.rows)


@dataclass
class Findings:
    most_shown: int
    lengths: Counter[int] = field(default_factory=Counter)
    refusals: Kinds = field(default_factory=Kinds)
    control_text: Kinds = field(default_factory=Kinds)
    bad_calls: Kinds = field(default_factory=Kinds)
    shown: list[tuple[str, Sample]] = field(default_factory=list)

    def add(self, other: Findings) -> None:
        self.lengths += other.lengths
        self.shown += other.shown[: self.most_shown - len(self.shown)]
        for name in ("refusals", "control_text", "bad_calls"):
            for found in getattr(other, name).values():
                getattr(self, name).add(found)

    def report(self, encoder: BatchEncoder, tally: Tally) -> AuditReport:
        tokenizer, warning = encoder.maker.tokenizer, encoder.maker.stop_warning
        shown = [
            ShownSample(place, sample_report(list(sample.ids), list(sample.mask()), sample.notes.lines(), tokenizer))
            for place, sample in self.shown
        ]
        return AuditReport(
            rows=tally.rows,
            rows_refused=tally.refused,
            rows_truncated=tally.truncated,
            samples=tally.samples,
            tokens=tally.tokens,
            trained_tokens=tally.trained,
            trained_share=tally.trained / max(tally.tokens, 1),
            lengths=histogram(self.lengths),
            refusals=self.refusals.commonest(),
            control_text=self.control_text.commonest(),
            bad_calls=self.bad_calls.commonest(),
            adaptations=dict(tally.adaptations.most_common()),
            warnings=[warning] if warning else [],
            shown=shown,
        )


def examine(encoder: BatchEncoder, chunk: Chunk, shown: int, place: Callable[[int], str]) -> tuple[Findings, Tally]:
    """`place` names a row of the chunk by its number."""
    findings = Findings(shown)

    def inspect(number: int, row: Row) -> None:
        for kinds, find in ((findings.control_text, _control_text), (findings.bad_calls, _bad_calls)):
            found = {kind: example for fields in row.conversations for kind, example in find(encoder, fields)}
            for kind, example in found.items():
                kinds.add(Finding(kind, 1, place(number), example))

    batch = encoder.encode(chunk.rows(), inspect)
    for number, cause in batch.faults:
        findings.refusals.add(Finding(_reason(cause), 1, place(number), str(cause)))
    samples = [(output.row, sample) for output in batch.outputs for sample in output.samples]
    findings.lengths.update(len(sample.ids) for _, sample in samples)
    findings.shown = [(place(number), sample) for number, sample in samples[:shown]]
    return findings, batch.tally


def _reason(cause: ChatError) -> str:
    """The cause without the numbers that differ from row to row."""
    return re.sub(r"\[\d+\]|(?<![\w.])\d[\d,]*\b", lambda number: "[]" if "[" in number[0] else "N", str(cause))[:300]


def _control_text(encoder: BatchEncoder, fields: Json) -> Iterator[tuple[str, str]]:
    """Each control token that the data spells, with where."""
    split = encoder.maker.tokenizer.splitter.split
    places = [(f"{message['role']} messages", message) for message in fields["messages"]]
    for where, value in (*places, *((name, fields[name]) for name in ("tools", "documents") if name in fields)):
        for text in _texts(value):
            pieces, controls = split([PromptPart(text, False)])
            for before, control, after in zip(pieces, controls, pieces[1:], strict=False):
                yield f"{control.text} in {where}", f"{before[-30:]}{control.text}{after[:30]}"


def _texts(value: Any) -> Iterator[str]:
    if type(value) is str:
        yield value
    elif type(value) in (dict, list):
        for member in value.values() if type(value) is dict else value:
            yield from _texts(member)


def _bad_calls(encoder: BatchEncoder, fields: Json) -> Iterator[tuple[str, str]]:
    """Each call that names no offered tool or breaks its tool's schema. A row that lists no tools has none to break."""
    schemas = parameters_by_name(fields)
    for call in (call for message in fields["messages"] for call in calls_of(message) if schemas):
        function = call.get("function") or call
        name, arguments = function["name"], function.get("arguments") or {}
        if name not in schemas:
            yield "names a tool that is not offered", f"{name} is not one of {', '.join(schemas):.200}"
            continue
        try:
            arguments = arguments_object(arguments, "arguments") if type(arguments) is str else arguments
            if fault := Validator(schemas[name], encoder.template.limits, "parameters").fault(arguments):
                yield f"{name:.100} breaks its schema", f"it {fault}"
        except ChatError as error:
            yield f"{name:.100} cannot be checked", str(error)
