"""The `chatcodec` command. A fault is one line on standard error, and exit status 1, or 2 for bad usage."""

import sys
from typing import Any

import typer

from chatcodec.base.errors import ChatError
from chatcodec.cli import dataset, inspect, prompts, serve
from chatcodec.cli.output import complain

_UsageError: Any = typer.BadParameter.__base__  # typer does not export it, and its module differs by version.

app = typer.Typer(
    help="Prompts, token ids, grammars and parsing for any chat model, from its template alone.",
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
for command in (prompts.render, prompts.apply, prompts.parse, inspect.inspect, dataset.dataset, serve.serve):
    app.command()(command)


def main() -> None:
    try:
        sys.exit(app(None if sys.argv[1:] else ["--help"], "chatcodec", standalone_mode=False) or 0)
    except _UsageError as error:
        command = error.ctx.command_path if error.ctx else "chatcodec"
        complain(f"{error.format_message()} (see `{command} --help`)")
        sys.exit(2)
    except (ChatError, OSError) as error:  # Such as a full disk. typer itself ends quietly on a closed pipe.
        complain(str(error))
        sys.exit(1)
