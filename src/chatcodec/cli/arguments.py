"""The arguments that commands share, and the reading of what they name."""

import sys
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from chatcodec.base.errors import RequestError
from chatcodec.cli.output import complain
from chatcodec.learning.faults import file_faults
from chatcodec.loading import decode_text, parse_json, read_text
from chatcodec.loading.files import unreadable
from chatcodec.template import ChatTemplate, pipeline_of

Model = Annotated[str, Argument(metavar="MODEL", help="A Hub id, a folder, or a .gguf, .jinja or config file.")]
RequestFile = Annotated[str, Argument(metavar="REQUEST", help="An OpenAI chat request as JSON, or - for stdin.")]
TemplateFile = Annotated[str | None, Option("--template", metavar="FILE", help="A template in place of the model's.")]
FormatFile = Annotated[str | None, Option("--format-file", metavar="FILE", help="A Format in place of the learned.")]
Revision = Annotated[str | None, Option(help="A branch, tag or commit of a Hub model.")]
Name = Annotated[str | None, Option(help="Which of the model's named templates to use.")]


def load(
    model: str, template: str | None, format: str | None, revision: str | None, name: str | None, **settings: Any
) -> ChatTemplate:
    source = None if template is None else read_text(template)
    loaded = ChatTemplate.load(model, revision, name, template=source, format=format, **settings)
    for fault in file_faults(pipeline_of(loaded)):
        complain(f"the template {fault.description}; {fault.remedy}")
    return loaded


def read_request(path: str) -> Any:
    """A request, or a bare list of messages."""
    data, name = _read(path)
    request = parse_json(decode_text(data, name), name)
    if not isinstance(request, (dict, list)):
        raise RequestError("a request must be an object with `messages`")
    return {"messages": request} if isinstance(request, list) else request


def read_output(path: str) -> str:
    """A model's text. Its line ends stay as they are, since they can be part of an argument."""
    data, name = _read(path)
    decode_text(data, name)  # Refuses what is not UTF-8.
    return data.decode("utf-8-sig")


def _read(path: str) -> tuple[bytes, str]:
    """The bytes, and what to call them in an error."""
    try:
        return (sys.stdin.buffer.read(), "standard input") if path == "-" else (Path(path).read_bytes(), path)
    except OSError as error:
        raise unreadable(path, error) from None
