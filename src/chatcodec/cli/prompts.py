"""`render`, `apply` and `parse`: the library's main calls, on files."""

from typing import Annotated

from typer import Argument, Option

from chatcodec.base.errors import ParseError, RequestError
from chatcodec.cli.arguments import (
    FormatFile,
    Model,
    Name,
    RequestFile,
    Revision,
    TemplateFile,
    load,
    read_output,
    read_request,
)
from chatcodec.cli.output import write_json, write_text
from chatcodec.request.typed import RenderInput


def render(
    model: Model, request: RequestFile, template: TemplateFile = None, revision: Revision = None, name: Name = None
) -> None:
    """Print the prompt that transformers would, with nothing adapted."""
    write_text(load(model, template, None, revision, name).render(RenderInput.from_dict(read_request(request))))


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
    repair: Annotated[bool, Option(help="Mend a slip of one marker, where the tool's schema confirms it.")] = True,
) -> None:
    """Print the OpenAI message in a model's output. After a broken call it is printed too, and the exit status is 1."""
    if request == output == "-":
        raise RequestError("only one of REQUEST and OUTPUT can be standard input")
    params = load(model, template, format, revision, name).apply(read_request(request))
    try:
        write_json(params.parse(read_output(output), partial, repair=repair))
    except ParseError as error:
        write_json(error.message)
        raise
