"""String operations that combine several texts. Each pays for its result before it makes it, and keeps the spans."""

import re
from collections.abc import Callable, Iterator, Sequence
from itertools import islice, pairwise
from string import Formatter
from typing import Any

from markupsafe import Markup

from chatcodec.jinja import spans
from chatcodec.jinja.runtime import costs
from chatcodec.jinja.runtime.run import SMALL, Run
from chatcodec.jinja.spans import SpanText

_PERCENT_FIELD = re.compile(r"%(?:\(([^()]*)\))?([^a-zA-Z%]*[hlL]?.?)", re.DOTALL)
_ONLY_INPUT = frozenset({str})
_NUMBER = re.compile(r"\d+")
_PYTHON_FORMATTER = Formatter()
_STEPS_PER_PIECE = 24
"""For a piece that is cut out with its spans, or formatted."""


def concat(run: Run, *values: Any) -> str:
    """The `~` operator."""
    return chained(run, values if spans.UNESCAPED.issuperset(map(type, values)) else list(map(run.text, values)))


def chained(run: Run, texts: Sequence[str]) -> str:
    """The texts as one. None of them is markup."""
    if (size := sum(map(len, texts))) <= SMALL:
        return spans.join(texts)
    run.check_size(size)
    return run.made(spans.join(texts))


def join(run: Run, separator: str, items: list[str]) -> str:
    size = sum(map(len, items)) + len(separator) * len(items)
    if size > SMALL:
        run.allow(size)
    run.spend(2 * len(items))
    if isinstance(separator, Markup):
        run.spend(sum(map(run.count, items)))
    if type(separator) is str and _ONLY_INPUT.issuperset(map(type, items)):
        return separator.join(items)
    pieces = [separator] * (2 * len(items) - 1)
    pieces[::2] = items
    return spans.add([*pieces, separator[:0]]) if isinstance(separator, Markup) else spans.join(pieces)


def replace(run: Run, text: str, old: str, new: str, count: int = -1) -> str:
    """What replaces input is input, even if the template wrote it: else a request could steer a control token in."""
    if type(text) is str and len(text) * (len(new) or 1) < SMALL and len(old) < 32:
        return text.replace(old, new, count)
    run.spend(run.weight(text) + run.weight(new) + costs.search(run, text, old))
    if isinstance(text, Markup):
        return spans.safe(replace(run, str(text), old, str(spans.escaped(new)), count))
    found = text.count(old) if count < 0 else min(count, text.count(old))
    run.allow(len(text) + found * (len(new) - len(old)))
    result = str.replace(text, old, new, count)
    if not isinstance(text, SpanText) or (type(text) is not spans.Mixed and type(new) is spans.TemplateText):
        return spans.like(text, result)
    run.spend(found * (2 * _STEPS_PER_PIECE + run.weight(new)))
    pieces = spans.cut(text, pairwise([0, *islice(_edges(text, old), 2 * found), len(text)]))
    for at in range(1, len(pieces), 2):
        inputs = [leaf for leaf in spans.leaves(pieces[at]) if type(leaf) is not spans.TemplateText]
        pieces[at] = _standing_for(inputs[0], new) if inputs else str(new)
    return spans.join(pieces)


def _edges(text: str, wanted: str) -> Iterator[int]:
    """Where each match starts and ends."""
    at = text.find(wanted)
    while at >= 0:
        yield from (at, at + len(wanted))
        at = text.find(wanted, at + (len(wanted) or 1))


def _standing_for(replaced: str, new: str) -> str:
    """Input in `new` stays whose it is, as the replaced text may be a trusted message's."""
    leaves = spans.leaves(new)
    return spans.join(
        [spans.like(replaced, str.__str__(leaf)) if type(leaf) is spans.TemplateText else leaf for leaf in leaves]
    )


def padded(name: str, run: Run, text: str, *args: Any) -> str:
    """`center`, `ljust`, `rjust` or `zfill`. The padding counts as input."""
    run.allow(max(args[0], len(text)))
    result: str = getattr(text, name)(*args)
    start = {"ljust": 0, "center": result.find(text)}.get(name, len(result) - len(text))
    if not isinstance(text, SpanText) or not result.startswith(text, start):
        return result
    return spans.join([result[:start], text, result[start + len(text) :]])


def expand_tabs(run: Run, text: str, tabsize: int = 8) -> str:
    run.allow(len(text) + text.count("\t") * max(tabsize, 0))
    return spans.recased(text, lambda plain: plain.expandtabs(tabsize))


def indent(run: Run, text: str, width: int | str = 4, first: bool = False, blank: bool = False) -> str:
    run.spend(2 * len(text) if type(text) is str else 2 * run.count(text))  # Every character can end a line.
    if not isinstance(width, str) and width > SMALL:
        run.allow(width)
    margin, newline = width if isinstance(width, str) else " " * width, "\n"
    if isinstance(text, SpanText):
        margin, newline = margin if isinstance(width, str) else spans.TemplateText(margin), spans.TemplateText(newline)
    source = str(text + newline)
    lines = spans.locate(source, source.splitlines()) if isinstance(source, SpanText) else source.splitlines()
    run.allow(len(source) + len(lines) * len(margin))
    pieces = [margin, lines[0]] if first else [lines[0]]
    for line in lines[1:]:
        pieces += (newline, margin, line) if line or blank else (newline,)
    if type(text) is str:
        return "".join(pieces)
    return spans.safe(spans.join(pieces)) if isinstance(text, Markup) else spans.join(pieces)


def percent(run: Run, layout: str, values: Any) -> str:
    """printf-style formatting."""
    if layout == "%s" and type(values) is tuple and len(values) == 1 and not isinstance(layout, Markup):
        return run.text(values[0])  # How templates spell `|string`.
    run.spend(run.weight(layout) + (1 + layout.count("%")) * _STEPS_PER_PIECE)
    run.weigh(values)
    fields = list(_PERCENT_FIELD.finditer(layout))
    positional = list(values) if isinstance(values, tuple) else [values]
    is_odd = any("(" in field[2] for field in fields)  # A key with parentheses in it hides where its field ends.
    specs = layout if is_odd else " ".join(field[2] for field in fields)
    width = _widths(run, specs) + sum(abs(value) for value in positional if isinstance(value, int) and "*" in specs)
    run.allow(width + (len(fields) * len(run.text(values)) if isinstance(values, dict) else 0))
    result: str = (Markup(layout) if isinstance(layout, Markup) else str.__str__(layout)) % values
    if is_odd or not isinstance(layout, SpanText):
        return run.made(result)
    edges = [0, *(edge for field in fields for edge in field.span()), len(layout)]
    literals = spans.cut(layout, zip(edges[::2], edges[1::2], strict=True))
    pieces, unused = [literals[0]], iter(positional)
    for field, literal in zip(fields, literals[1:], strict=True):
        if field[1] is None:
            used = tuple(islice(unused, field[2].count("*") + (field[2] != "%")))
        else:
            used = (values[field[1]],)
        pieces += (str(used[0]) if field[2] == "s" else f"%{field[2]}" % used, literal)
    return run.made(spans.join(pieces))


def _widths(run: Run, specs: str) -> int:
    """The most padding that the numbers in format specifications can ask for."""
    run.spend(len(specs))
    return sum(int(digits.lstrip("0")[:20] or 0) for digits in _NUMBER.findall(specs))


def braces(run: Run, layout: str, field: Callable[[str], Any]) -> str:
    """`str.format`, where `field` looks a field's name up inside the sandbox."""
    run.spend((1 + layout.count("{") + layout.count("}")) * _STEPS_PER_PIECE)
    parsed = list(_PYTHON_FORMATTER.parse(layout))
    pieces, size = [], 0
    for literal, (_, name, spec, conversion) in zip(spans.locate(layout, [p[0] for p in parsed]), parsed, strict=True):
        pieces.append(literal)
        if name is not None:
            value = _PYTHON_FORMATTER.convert_field(run.used(field(name)), conversion)
            spec = braces(run, spec, field) if spec else ""
            run.allow(_widths(run, spec))
            text = value if isinstance(value, str) and not spec else format(value, spec)
            pieces.append(spans.escaped(text) if isinstance(layout, Markup) else text)
            size += len(text)
            run.check_size(size)
    result = run.made(spans.join(pieces))
    return spans.safe(result) if isinstance(layout, Markup) else result
