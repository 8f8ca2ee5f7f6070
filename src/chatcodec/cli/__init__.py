"""The `chatcodec` command. A fault is one line on standard error and exit status 1."""

import sys

import typer

from chatcodec.cli import dataset, inspect, prompts, serve
from chatcodec.cli.output import complain
from chatcodec.errors import ChatError

app = typer.Typer(
    help="Prompts, token ids, grammars and parsing for any chat model, from its template alone.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
for command in (prompts.render, prompts.apply, prompts.parse, inspect.inspect, dataset.dataset, serve.serve):
    app.command()(command)


def main() -> None:
    try:
        app()
    except (ChatError, OSError) as error:  # Such as a full disk. typer itself ends quietly on a closed pipe.
        complain(str(error))
        sys.exit(1)
