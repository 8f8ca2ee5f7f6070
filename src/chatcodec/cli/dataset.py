"""`dataset`: a data set of conversations to a file of training samples, or to an audit of what that would hold."""

__lazy_modules__ = [
    "chatcodec.display.audit",
    "chatcodec.tokens",
    "chatcodec.training",
    "chatcodec.training.files",
    "chatcodec.training.sources",
    "rich.console",
    "rich.progress",
]

import os
import signal
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Literal

import msgspec
from rich.console import Console
from rich.progress import Progress as ProgressBar
from typer import Argument, BadParameter, Option

from chatcodec.base.errors import RequestError
from chatcodec.cli.arguments import FormatFile, Model, Name, Revision, TemplateFile, load
from chatcodec.cli.output import complain, write_json
from chatcodec.display.audit import show_audit
from chatcodec.display.escaping import visible
from chatcodec.loading import parse_json
from chatcodec.tokens import load_tokenizer
from chatcodec.training import BatchEncoder, Tally
from chatcodec.training.files import Progress, Report, audit_files, encode_files
from chatcodec.training.sources import find_files

_LOG_SECONDS = 10
"""Between lines of progress, where standard error is no terminal."""


def dataset(
    model: Model,
    source: Annotated[str, Argument(metavar="IN", help="A file, a folder, a glob or a Hub data set.")],
    target: Annotated[Path | None, Argument(metavar="OUT", help="A .jsonl or .parquet file to write.")] = None,
    audit: Annotated[bool, Option("--audit", help="Report on the samples, and write none.")] = False,
    as_json: Annotated[bool, Option("--json", help="Print the audit as JSON.")] = False,
    show: Annotated[int, Option(min=0, metavar="N", help="Samples that the audit shows.")] = 3,
    split: Annotated[str | None, Option(metavar="NAME", help="The split to read.", show_default="train")] = None,
    subset: Annotated[str | None, Option(metavar="NAME", help="Which of a data set's configurations.")] = None,
    column: Annotated[list[str] | None, Option(metavar="USE=NAME", help="Read a column, as prompt=problem.")] = None,
    role: Annotated[list[str] | None, Option(metavar="NAME=ROLE", help="Read a speaker, as Ann=user.")] = None,
    keep: Annotated[list[str] | None, Option(metavar="NAME", help="Copy a column to each sample.")] = None,
    ignore: Annotated[list[str] | None, Option(metavar="NAME", help="Do not read a column.")] = None,
    preference: Annotated[Literal["paired", "unpaired"] | None, Option(help="Read preference rows.")] = None,
    train_turns: Annotated[Literal["all", "last"], Option(help="The turns to train on.")] = "all",
    train_reasoning: Annotated[bool, Option(help="Train on reasoning.")] = True,
    train_calls: Annotated[bool, Option(help="Train on tool calls.")] = True,
    train_stop: Annotated[bool, Option(help="Train on the stop that ends a turn.")] = True,
    max_length: Annotated[int | None, Option(min=1, metavar="TOKENS", help="Refuse a longer row.")] = None,
    truncate: Annotated[bool, Option("--truncate", help="Cut a row at --max-length instead.")] = False,
    skip_bad: Annotated[bool, Option("--skip-bad", help="Report refused rows, and go on without them.")] = False,
    per_turn: Annotated[bool, Option(help="Split a row where a turn's context at inference needs that.")] = True,
    add_bos: Annotated[bool, Option("--add-bos", help="Start each sample with exactly one BOS.")] = False,
    add_eos: Annotated[bool, Option("--add-eos", help="End each sample with the model's end token.")] = False,
    trust: Annotated[bool, Option(help="Read markers of calls and reasoning in an answer as tokens.")] = True,
    trust_token: Annotated[list[str] | None, Option(metavar="TEXT", help="Another token that answers use.")] = None,
    allow_markup: Annotated[bool, Option("--allow-markup", help="Take text that looks rendered as text.")] = False,
    options: Annotated[str, Option(metavar="JSON", help='For the template: {"enable_thinking": false}.')] = "{}",
    workers: Annotated[int | None, Option(min=1, help="Processes to use.", show_default="all cores")] = None,
    tokenizer: Annotated[str | None, Option(metavar="MODEL", help="A tokenizer in place of the model's.")] = None,
    template: TemplateFile = None,
    format: FormatFile = None,
    revision: Revision = None,
    name: Name = None,
) -> None:
    """Encode conversations for training, as input_ids, assistant_masks and labels."""
    if audit == (target is not None) or (as_json and not audit):
        raise BadParameter("give OUT to write samples, or --audit, with or without --json, to write none")
    if not isinstance(variables := parse_json(options, "--options"), dict):
        raise RequestError("must be a JSON object", "--options")
    if truncate and max_length is None:
        raise RequestError("needs --max-length", "--truncate")
    encoder = BatchEncoder(
        load(model, template, format, revision, name),
        None if tokenizer is None else load_tokenizer(tokenizer),
        per_turn=per_turn,
        max_length=max_length,
        truncate=truncate,
        skip_bad=skip_bad or audit,
        preference=preference,
        columns=_pairs(column, "--column"),
        roles=_pairs(role, "--role"),
        keep=keep or (),
        ignore=ignore or (),
        allow_markup=allow_markup,
        train_turns=train_turns,
        train_reasoning=train_reasoning,
        train_calls=train_calls,
        train_stop=train_stop,
        add_bos=add_bos,
        add_eos=add_eos,
        trusted_roles=("assistant",) if trust else (),
        trusted_tokens=trust_token or (),
        **({"chat_template_kwargs": variables} if variables else {}),
    )
    sources, workers = find_files(source, split, subset), workers or os.process_cpu_count() or 1
    if target is None:
        with _progress() as report:
            tally, findings = audit_files(encoder, sources, show, workers, report)
        found = findings.report(encoder, tally)
        return write_json(msgspec.to_builtins(found)) if as_json else show_audit(found)
    if warning := encoder.maker.stop_warning:
        complain(f"warning: {warning}")
    with _exit_on_signals(), _progress() as report:
        tally = encode_files(encoder, sources, target, workers, report)
    print(*map(visible, _summary(tally, sources if sources != [Path(source)] else [])), sep="\n")
    return None


def _pairs(given: list[str] | None, option: str) -> dict[str, str]:
    pairs = [each.partition("=")[::2] for each in given or ()]
    if not all(map(all, pairs)):
        raise RequestError("must be two names with = between them", option)
    return dict(pairs)


@contextmanager
def _progress() -> Iterator[Report]:
    """A bar on a terminal, and elsewhere a line now and then."""
    console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)
    bar = ProgressBar(console=console, auto_refresh=False, transient=True, disable=not console.is_terminal)
    task, logged = bar.add_task("0 rows", total=1), time.monotonic()

    def report(progress: Progress) -> None:
        nonlocal logged
        for place, cause in progress.faults:
            console.print(visible(f"skipped {place}: {cause}"))
        rows = f"{progress.tally.rows:,} rows"
        bar.update(task, completed=progress.share, description=rows, refresh=True)
        if not console.is_terminal and time.monotonic() - logged >= _LOG_SECONDS:
            console.print(f"{rows}, {progress.share:.0%}" if progress.share else rows)
            logged = time.monotonic()

    with bar:
        yield report


@contextmanager
def _exit_on_signals() -> Iterator[None]:
    """An exit removes the draft, which a signal's default action would not. One that `nohup` ignores stays ignored."""
    endings = [number for number in signal.Signals if number.name in ("SIGTERM", "SIGHUP")]
    caught = [number for number in endings if signal.getsignal(number) == signal.SIG_DFL]
    for number in caught:
        signal.signal(number, lambda number, _: sys.exit(128 + number))
    try:
        yield
    finally:
        for number in caught:
            signal.signal(number, signal.SIG_DFL)


def _summary(tally: Tally, found: list[Path]) -> list[str]:
    """`found` are the files that were chosen for the user."""
    names = ", ".join(path.name for path in found[:3]) + (", ..." if len(found) > 3 else "")
    figures = {
        **({"files read": f"{len(found):,} ({names})"} if found else {}),
        "rows read": f"{tally.rows:,}",
        "rows refused": f"{tally.refused:,}",
        **({"rows truncated": f"{tally.truncated:,}"} if tally.truncated else {}),
        "samples written": f"{tally.samples:,}",
        "tokens": f"{tally.tokens:,}",
        "trained on": f"{tally.trained:,} ({tally.trained / tally.tokens:.1%})",
    }
    changes = [f"in {count:,} of the rows, {change}" for change, count in sorted(tally.adaptations.items())]
    return [*(f"{label:<16}{figure}" for label, figure in figures.items()), *changes]
