"""Shows templates, prompts and training samples. `reports` holds the facts, and `drawing` lays them out with rich.

A terminal and a notebook get the same drawing. In neither can the text of a request or template be more than text.
"""

__lazy_modules__ = ["chatcodec.display.drawing", "chatcodec.display.reports", "rich.console"]

import io
from collections.abc import Iterable

from rich.console import Console

from chatcodec.display.drawing import Drawing
from chatcodec.display.reports import Report

# It sets no colour or background, so it takes the notebook's theme.
_PAGE = (
    '<pre style="white-space:pre-wrap;overflow-wrap:anywhere;max-height:45em;overflow-y:auto;'
    "font:13px/1.5 ui-monospace,Menlo,Consolas,'DejaVu Sans Mono',monospace\">{code}</pre>"
)


def html(reports: Iterable[Report]) -> str:
    """A fragment with inline styles, and no script or outside resource."""
    console = Console(file=io.StringIO(), record=True, width=100, force_jupyter=False, color_system=None)
    Drawing(console, bracketed=False).draw(reports)
    return console.export_html(code_format=_PAGE, inline_styles=True)


def show(reports: Iterable[Report]) -> None:
    """Write to standard output. Where that has no colour, brackets take its place."""
    console = Console(force_jupyter=False)
    Drawing(console, bracketed=console.no_color or not console.color_system).draw(reports)
