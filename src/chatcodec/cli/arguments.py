"""The arguments that commands share, and the reading of what they name."""

import sys
from typing import Annotated, Any

from typer import Argument, Option

from chatcodec.sources import decode_text, parse_json, read_text
from chatcodec.template import ChatTemplate

Model = Annotated[str, Argument(metavar="MODEL", help="A Hub id, a folder, or a .gguf, .jinja or config file.")]
RequestFile = Annotated[str, Argument(metavar="REQUEST", help="An OpenAI chat request as JSON, or - for stdin.")]
TemplateFile = Annotated[str | None, Option("--template", metavar="FILE", help="A template in place of the model's.")]
FormatFile = Annotated[str | None, Option("--format-file", metavar="FILE", help="A Format in place of the learned.")]
Revision = Annotated[str | None, Option(help="A branch, tag or commit of a Hub model.")]
Name = Annotated[str | None, Option(help="Which of the model's named templates to use.")]


def load(model: str, template: str | None, format: str | None, revision: str | None, name: str | None) -> ChatTemplate:
    source = None if template is None else read_text(template)
    return ChatTemplate.load(model, revision, name, template=source, format=format)


def read_input(path: str) -> str:
    return decode_text(sys.stdin.buffer.read(), "standard input") if path == "-" else read_text(path)


def read_request(path: str) -> Any:
    """A request, or a bare list of messages."""
    request = parse_json(read_input(path), "standard input" if path == "-" else path)
    return {"messages": request} if isinstance(request, list) else request
