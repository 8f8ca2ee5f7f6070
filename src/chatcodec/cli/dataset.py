"""`dataset`: a file of conversations to a file of training samples."""

__lazy_modules__ = [
    "chatcodec.tokens",
    "chatcodec.training",
    "chatcodec.training.batches",
    "rich.console",
    "rich.progress",
]

import os
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

from rich.console import Console
from rich.progress import Progress
from typer import Argument, Option

from chatcodec.base.errors import RequestError
from chatcodec.cli.arguments import FormatFile, Model, Name, Revision, TemplateFile, load
from chatcodec.display.escaping import visible
from chatcodec.loading import parse_json
from chatcodec.tokens import load_tokenizer
from chatcodec.training import BatchEncoder, Tally, files


def dataset(
    model: Model,
    source: Annotated[Path, Argument(metavar="IN", help="Conversations, as JSON Lines or Parquet.")],
    target: Annotated[Path, Argument(metavar="OUT", help="A .jsonl or .parquet file to write.")],
    max_length: Annotated[int | None, Option(min=1, metavar="TOKENS", help="Refuse a longer row.")] = None,
    truncate: Annotated[bool, Option("--truncate", help="Cut a row at --max-length instead.")] = False,
    skip_bad: Annotated[bool, Option("--skip-bad", help="Report refused rows, and go on without them.")] = False,
    per_turn: Annotated[bool, Option("--per-turn", help="Give each turn its context at inference.")] = False,
    add_bos: Annotated[bool, Option("--add-bos", help="Start each sample with exactly one BOS.")] = False,
    trust: Annotated[bool, Option(help="Read control tokens in the assistant's text as such.")] = True,
    options: Annotated[str, Option(metavar="JSON", help='For the template: {"enable_thinking": false}.')] = "{}",
    workers: Annotated[int | None, Option(min=1, help="Processes to use.", show_default="all cores")] = None,
    tokenizer: Annotated[str | None, Option(metavar="MODEL", help="A tokenizer in place of the model's.")] = None,
    template: TemplateFile = None,
    format: FormatFile = None,
    revision: Revision = None,
    name: Name = None,
) -> None:
    """Encode conversations for training, as input_ids, assistant_masks and labels."""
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
        skip_bad=skip_bad,
        add_bos=add_bos,
        trusted_roles=("assistant",) if trust else (),
        **({"chat_template_kwargs": variables} if variables else {}),
    )
    console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)
    bar = Progress(console=console, auto_refresh=False, transient=True, disable=not console.is_terminal)
    task = bar.add_task("0 rows", total=1)

    def report(progress: files.Progress) -> None:
        for number, cause in progress.faults:
            console.print(f"skipped row {number}: {visible(cause)}")
        bar.update(task, completed=progress.share, description=f"{progress.tally.rows:,} rows", refresh=True)

    with _exit_on_signals(), bar:
        tally = files.encode_file(encoder, source, target, workers or os.process_cpu_count() or 1, report)
    print(*map(visible, _summary(tally)), sep="\n")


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


def _summary(tally: Tally) -> list[str]:
    figures = {
        "rows read": f"{tally.rows:,}",
        "rows refused": f"{tally.refused:,}",
        **({"rows truncated": f"{tally.truncated:,}"} if tally.truncated else {}),
        "samples written": f"{tally.samples:,}",
        "tokens": f"{tally.tokens:,}",
        "trained on": f"{tally.trained:,} ({tally.trained / tally.tokens:.1%})",
    }
    changes = [f"in {count:,} of the rows, {change}" for change, count in sorted(tally.adaptations.items())]
    return [*(f"{label:<16}{figure}" for label, figure in figures.items()), *changes]
