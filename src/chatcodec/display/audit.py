"""The audit of a data set, as plain records and as a drawing. `chatcodec dataset --audit --json` prints the records."""

__lazy_modules__ = ["rich.console", "rich.text"]

from collections import Counter
from collections.abc import Mapping
from itertools import accumulate

from msgspec import Struct
from rich.console import Console
from rich.text import Text

from chatcodec.display import show
from chatcodec.display.escaping import visible
from chatcodec.display.reports import SampleReport

_MOST_BINS = 12
_BAR_WIDTH = 40


class Finding(Struct, frozen=True):
    kind: str
    rows: int
    first: str
    """The first row that has it."""
    example: str


class Bin(Struct, frozen=True):
    least: int
    most: int
    samples: int


class Lengths(Struct, frozen=True):
    """Of samples, in tokens. Each answer of a preference pair counts as one, with its prompt."""

    least: int
    median: int
    percentile_99: int
    most: int
    histogram: list[Bin]


class ShownSample(Struct, frozen=True):
    place: str
    sample: SampleReport


class AuditReport(Struct, frozen=True, kw_only=True):
    rows: int
    rows_refused: int
    rows_truncated: int
    samples: int
    tokens: int
    trained_tokens: int
    trained_share: float
    lengths: Lengths | None
    refusals: list[Finding]
    control_text: list[Finding]
    bad_calls: list[Finding]
    adaptations: dict[str, int]
    """Each change, and the number of rows that it is made to."""
    warnings: list[str]
    shown: list[ShownSample]


def histogram(lengths: Mapping[int, int]) -> Lengths | None:
    """`lengths` counts the samples of each length. Bins end at powers of two, as limits on length mostly do."""
    if not (ordered := sorted(lengths)):
        return None
    totals = list(accumulate(lengths[length] for length in ordered))
    median, high = (
        next(n for n, total in zip(ordered, totals, strict=True) if total >= q * totals[-1]) for q in (0.5, 0.99)
    )
    top = (ordered[-1] - 1).bit_length()
    bottom = max((ordered[0] - 1).bit_length(), top - _MOST_BINS + 1)
    counts = Counter[int]()
    for length in ordered:
        counts[max((length - 1).bit_length(), bottom)] += lengths[length]
    starts = {
        bits: min(2**bits // 2 + 1, ordered[0]) if bits == bottom else 2**bits // 2 + 1
        for bits in range(bottom, top + 1)
    }
    bins = [Bin(start, 2**bits, counts[bits]) for bits, start in starts.items()]
    return Lengths(ordered[0], median, high, ordered[-1], bins)


def show_audit(report: AuditReport) -> None:
    console = Console(force_jupyter=False, soft_wrap=True)

    def line(*pieces: str | tuple[str, str]) -> None:
        texts = (Text(visible(each)) if isinstance(each, str) else Text(visible(each[0]), each[1]) for each in pieces)
        console.print(Text.assemble(*texts))

    def heading(title: str, detail: str = "") -> None:
        console.line()
        line((title, "bold"), (f"  {detail}" if detail else "", "dim"))

    line(("Rows", "bold"), f"     {report.rows:,} read, {report.rows_refused:,} refused, {report.rows_truncated:,} cut")
    line(("Samples", "bold"), f"  {report.samples:,}")
    line(("Tokens", "bold"), f"   {report.tokens:,}, {report.trained_tokens:,} trained on ({report.trained_share:.1%})")
    for warning in report.warnings:
        line(("Warning", "bold yellow"), f"  {warning}")
    if lengths := report.lengths:
        figures = f"{lengths.least:,} to {lengths.most:,} tokens, median {lengths.median:,}"
        heading("Lengths", f"{figures}, 99% within {lengths.percentile_99:,}")
        tallest, block = max(each.samples for each in lengths.histogram), "#" if console.options.ascii_only else "█"
        for each in lengths.histogram:
            bar = block * -(-_BAR_WIDTH * each.samples // tallest)
            line(f"{each.least:>9,} to {each.most:<9,}{each.samples:>11,} ", (bar, "cyan"))
    for title, findings in (
        ("Refused rows", report.refusals),
        ("Control text in the data", report.control_text),
        ("Calls that break their schema", report.bad_calls),
    ):
        heading(title, "" if findings else "none")
        for found in findings:
            is_refusal = findings is report.refusals and found.kind != "others"  # Its example says it all.
            where = f"  first in {found.first}" + ("" if is_refusal else f": {found.example}")
            line(f"{found.rows:>9,}  {found.example if is_refusal else found.kind}", (where, "dim"))
    heading("Adaptations", "" if report.adaptations else "none")
    for change, rows in report.adaptations.items():
        line(f"{rows:>9,}  {change}")
    for shown in report.shown:
        heading(f"From {shown.place}")
        show([shown.sample])
