"""Writes the page of supported templates: `python docs/make_table.py CORPUS > docs/templates.md`.

CORPUS holds `templates/NAME.jinja`, and `templates.json`, which gives each name its `bos_token` and `eos_token`.
The page states facts about each template, and quotes nothing but its markers.
"""

import argparse
import json
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

from chatcodec import ChatTemplate, Format
from chatcodec.formats.records import markers_in
from chatcodec.learning.faults import find_faults
from chatcodec.template import pipeline_of

PAGE = """\
# Supported templates

chatcodec has no list of models: it [learns](learning.md) each template as it is loaded. This page shows what it
learns from {total} published ones. For any other, run `chatcodec inspect MODEL`.
`python docs/make_table.py CORPUS` generates the page.

Learned calls are verified by parsing what the template itself writes, not by running its model.

| Calls | Meaning | Templates |
|---|---|---|
{origins}

| Fault ([what each means](commands.md#faults)) | Templates |
|---|---|
{faults}

## Templates

Names that end in `-vllm` or `-unsloth`, and some others, are community versions of a model's template.

| Template | Calls | Syntax | Call marker | Parallel | Reasoning marker | Stops | Faults |
|---|---|---|---|---|---|---|---|
{rows}
"""
ORIGINS = {
    "learned": "The syntax comes from the template alone",
    "learned + override": "An [override](formats.md#overrides) adds what the model writes but the template omits",
    "override": "The template shows no past call, and an override supplies the syntax",
    "guessed": "The template shows no past call, and its instructions give [an example](learning.md)",
    "generic": "The template shows no call, so `apply` prompts for JSON in `<tool_call>`; the model may not comply",
    "not learned": "A request with tools needs a Format",
}


def row(*cells: object) -> str:
    return "| " + " | ".join(str(cell).replace("|", "\\|") for cell in cells) + " |"


def markers(literals: Iterable[str], most: int) -> str:
    found = dict.fromkeys(marker for literal in literals for marker in markers_in(literal))
    return " ".join(f"`{marker}`" for marker in list(found)[:most])


def origin(format: Format) -> str:
    kinds = dict.fromkeys(each.split()[0] for each in format.origins.calls.split(", ")) if format.calls else ()
    return " + ".join(kinds) or "not learned"


def describe(name: str, format: Format, faults: list[str]) -> str:
    calls = None if origin(format) == "generic" else format.calls
    return row(
        name,
        origin(format),
        format.name.split(";")[0].split(" after ")[0] if calls else "",
        markers([*calls.section.open[:1], calls.call[0]], 1) if calls else "",
        "yes" if calls and calls.separator is not None else "",
        markers(format.reasoning.open[:1], 1) if format.reasoning else "",
        markers(("".join(markers_in(stop)[-1:]) for stop in format.stops), 3),
        ", ".join(code.replace("_", " ") for code in faults),
    )


def page(corpus: Path) -> str:
    rows, origins, faults = [], Counter[str](), Counter[str]()
    for name, entry in sorted(json.loads((corpus / "templates.json").read_bytes()).items()):
        source = (corpus / "templates" / f"{name}.jinja").read_bytes().decode("utf-8-sig")
        template = ChatTemplate(source, bos_token=entry["bos_token"], eos_token=entry["eos_token"])
        # Which tokens are set is a fact about the corpus, not about the template.
        codes = [fault.code for fault in find_faults(pipeline_of(template)) if fault.code != "unset_tokens"]
        rows.append(describe(name, template.format, codes))
        origins[origin(template.format)] += 1
        faults.update(codes)
    return PAGE.format(
        total=len(rows),
        origins="\n".join(row(name, meaning, origins[name]) for name, meaning in ORIGINS.items()),
        faults="\n".join(row(f"`{code}`", count) for code, count in faults.most_common()),
        rows="\n".join(rows),
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    print(page(parser.parse_args().corpus), end="")
