"""Lays reports out on a rich console. Text reaches rich only through `visible`, and never as markup."""

from collections.abc import Iterable, Iterator, Sequence

from msgspec.structs import asdict
from rich.console import Console, RenderableType
from rich.segment import Segment, Segments
from rich.style import Style
from rich.table import Table
from rich.text import Text

from chatcodec.base.records import PromptPart
from chatcodec.display.escaping import visible
from chatcodec.display.reports import PromptReport, Report, SampleReport, TemplateReport
from chatcodec.display.runs import Excerpt, Kind, guessed_runs
from chatcodec.formats.records import Block

# Each colour is a mid-tone or brings its own background, so it reads on light and on dark, in 16 colours too.
_BLUE, _VIOLET, _PURPLE, _GREEN = "#2f81ea", "#b75ae0", "#7c4dd6", "#0f841a"
_STRONG, _QUIET = Style(bold=True), Style(color="#777b82")
_GOOD, _BAD = Style(color="#159a2e"), Style(color="#cf6a12", bold=True)
_KINDS: dict[Kind, tuple[str, Style]] = {
    "template": ("template text", Style()),
    "context": ("not trained on", _QUIET),
    "control": ("control token", Style(color="#ffffff", bgcolor=_PURPLE)),
    "marker": ("marker", Style(color=_VIOLET, bold=True)),
    "input": ("input", Style(color=_BLUE)),
    "lookalike": ("input that spells a token, kept as text", Style(color=_BLUE, bold=True, underline=True)),
    "trained": ("trained on", Style(color="#ffffff", bgcolor=_GREEN)),
    "trained_control": ("trained control token", Style(color="#ffffff", bgcolor="#007580", bold=True)),
}
_BRACKETED = ("input", "lookalike", "trained", "trained_control")
_BRACKETS = str.maketrans({"⟦": "\\u27e6", "⟧": "\\u27e7"})
_CAPABILITY_WIDTH = 23


def _text(text: str, style: Style | str = "") -> Text:
    return Text(visible(text), style)


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


class Drawing:
    """With `bracketed`, input and trained text are set in ⟦ ⟧, for a console that has no colour."""

    def __init__(self, console: Console, bracketed: bool) -> None:
        self._console = console
        self._bracketed = bracketed

    def draw(self, reports: Iterable[Report]) -> None:
        for place, report in enumerate(reports):
            if place:
                self._console.line()
            if isinstance(report, TemplateReport):
                self._template(report)
            elif isinstance(report, PromptReport):
                self._prompt(report)
            else:
                self._sample(report)

    def _template(self, report: TemplateReport) -> None:
        self._heading("Template", report.model)
        self._capabilities(report)
        self._console.line()
        self._heading("Format", report.format_name)
        self._table(self._format_rows(report), keys=2)
        self._console.line()
        self._heading("Faults", "" if report.faults else "none found")
        for fault in report.faults:
            self._line(_text("  ! ", _BAD), _text(fault.description), _text(f" · {fault.remedy}", _QUIET))

    def _capabilities(self, report: TemplateReport) -> None:
        cells = []
        for field, value in asdict(report.capabilities).items():
            name = field.replace("_", " ") + (f": {value}" if isinstance(value, str) else "")
            cells.append(Text.assemble(("✓ ", _GOOD), name) if value else _text(f"✗ {name}", _QUIET))
        across = max(self._console.width // (_CAPABILITY_WIDTH + 1), 1)
        down = -(-len(cells) // across)
        self._table((cells[row::down] for row in range(down)), keys=across)

    def _format_rows(self, report: TemplateReport) -> Iterator[Sequence[Text]]:
        format, origins = report.format, report.format.origins

        def literal(*texts: str, between: str = "  ") -> Text:
            each = (guessed_runs([PromptPart(text, False)], format.markers) for text in texts)
            return _text(between).join(Text.assemble(*self._styled(runs, "↵")) for runs in each)

        def block(block: Block) -> Text:
            if not block.open:
                return _text("bare text")
            return literal(block.open[0], "".join(block.close[:1]), between="…")

        example = Text.assemble(*self._styled(report.example_call, "↵\n"))
        for name, origin, text in (
            ("header", "", literal(format.header)),
            ("reasoning", origins.reasoning, block(format.reasoning) if format.reasoning else None),
            ("content", origins.content, block(format.content)),
            ("calls", origins.calls, example),
            ("stops", origins.stops, literal(*report.stops)),
        ):
            # Overrides are named in a row of their own, which leaves the width to the text.
            kinds = dict.fromkeys(each.partition(" ")[0] for each in origin.split(", "))
            yield _text(name), Text("\n").join(_text(kind, _QUIET) for kind in kinds), text or _text("none", _QUIET)
        overrides = [
            f"{each.removeprefix('override ')} ({part})"
            for part, origin in asdict(origins).items()
            for each in origin.split(", ")
            if each.startswith("override ")
        ]
        if overrides:
            yield _text("overrides"), _text(""), _text(", ".join(overrides))

    def _prompt(self, report: PromptReport) -> None:
        size = _count(sum(len(run.text) for run in report.runs), "character")
        if report.token_count is None:
            self._heading("Prompt", f"{size}; with no tokenizer, markers are told by their shape")
        else:
            self._heading("Prompt", f"{_count(report.token_count, 'token')}, {size}")
        self._body(report)

    def _sample(self, report: SampleReport) -> None:
        self._heading("Sample", f"{_count(report.token_count, 'token')}, {report.trained_count:,} trained on")
        self._body(report)

    def _body(self, report: PromptReport | SampleReport) -> None:
        present = {run.kind for run in report.runs}
        if self._bracketed:
            present &= {"input", "trained"}
        if keys := [self._styled([Excerpt(label, kind)], "") for kind, (label, _) in _KINDS.items() if kind in present]:
            self._line(_text("Key: ", _QUIET), Text("  ").join(Text.assemble(*key) for key in keys))
        self._console.line()
        # Segments skip rich's wrapping, which is slow on long text and would add line breaks that the prompt lacks.
        segments = [Segment(text, style) for text, style in self._styled(report.runs, "↵\n")]
        if not segments or segments[-1].text != "\n":
            segments.append(Segment.line())
        self._console.print(Segments(segments), soft_wrap=True)
        self._console.line()
        self._heading("Adaptations", "" if report.adaptations else "none")
        for adaptation in report.adaptations:
            self._line(_text("  • ", _QUIET), _text(adaptation))

    def _styled(self, runs: Sequence[Excerpt], newline: str) -> Iterator[tuple[str, Style]]:
        """`newline` is what to show for one. A real line break is unstyled, so that no background runs past it."""
        inside, unstyled = False, Style()
        for run in runs:
            text, style = run.text, _KINDS[run.kind][1]
            if self._bracketed:
                text = text.translate(_BRACKETS)
                if inside != (run.kind in _BRACKETED):
                    inside = not inside
                    yield "⟦" if inside else "⟧", unstyled
            for place, line in enumerate(text.split("\n")):
                if place:
                    yield newline[0], style or _QUIET
                    if newline[1:]:
                        yield newline[1:], unstyled
                if line:
                    yield visible(line), style
        if inside:
            yield "⟧", unstyled

    def _heading(self, title: str, detail: str) -> None:
        self._line(_text(title, _STRONG), _text(f"  {detail}" if detail else "", _QUIET))

    def _line(self, *texts: Text) -> None:
        self._console.print(Text.assemble(*texts), soft_wrap=True)

    def _table(self, rows: Iterable[Sequence[RenderableType]], keys: int) -> None:
        """The first `keys` columns never wrap."""
        table = Table(box=None, show_header=False, padding=(0, 0, 0, 2))
        for _ in range(keys):
            table.add_column(no_wrap=True)
        table.add_column(overflow="fold")
        for row in rows:
            table.add_row(*row)
        self._console.print(table)
