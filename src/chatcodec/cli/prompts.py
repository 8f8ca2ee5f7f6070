"""`render`, `apply` and `parse`: the library's main calls, on files."""

import json
import re
import sys
from typing import Annotated, Any

from typer import Argument, Option

from chatcodec.cli.arguments import (
    FormatFile,
    Model,
    Name,
    RequestFile,
    Revision,
    TemplateFile,
    load,
    read_input,
    read_request,
)
from chatcodec.errors import ParseError, RequestError
from chatcodec.request.typed import RenderInput

_TERMINAL_CODES = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def render(
    model: Model, request: RequestFile, template: TemplateFile = None, revision: Revision = None, name: Name = None
) -> None:
    """Print the prompt that transformers would, with nothing adapted."""
    _write(load(model, template, None, revision, name).render(RenderInput.from_dict(read_request(request))))


def apply(
    model: Model,
    request: RequestFile,
    template: TemplateFile = None,
    format: FormatFile = None,
    revision: Revision = None,
    name: Name = None,
    ids: Annotated[bool, Option("--ids", help="Add the prompt's token ids, as `prompt_ids`.")] = False,
) -> None:
    """Fit a request to the template, and print the prompt, its spans, the grammar and the Format as JSON."""
    params = load(model, template, format, revision, name).apply(read_request(request))
    write_json(params.to_dict() | ({"prompt_ids": params.tokenize_prompt()} if ids else {}))


def parse(
    model: Model,
    request: RequestFile,
    output: Annotated[str, Argument(metavar="OUTPUT", help="The text that the model wrote, or - for stdin.")],
    template: TemplateFile = None,
    format: FormatFile = None,
    revision: Revision = None,
    name: Name = None,
    partial: Annotated[bool, Option("--partial", help="The output is not finished: show the call so far.")] = False,
) -> None:
    """Print the OpenAI message in a model's output. After a broken call it is printed too, and the exit status is 1."""
    if request == output == "-":
        raise RequestError("only one of REQUEST and OUTPUT can be standard input")
    params = load(model, template, format, revision, name).apply(read_request(request))
    try:
        write_json(params.parse(read_input(output), partial))
    except ParseError as error:
        write_json(error.message)
        raise


def write_json(value: Any) -> None:
    _write(json.dumps(value, indent=2, ensure_ascii=False) + "\n")


def _write(text: str) -> None:
    """The exact bytes, except that a terminal is shown control characters as escapes."""
    if sys.stdout.isatty():
        text = _TERMINAL_CODES.sub(lambda code: f"\\u{ord(code[0]):04x}", text)
    sys.stdout.buffer.write(text.encode(errors="backslashreplace"))
    sys.stdout.buffer.flush()
