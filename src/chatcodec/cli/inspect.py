"""`inspect`: what a template can do, what it gets wrong, and what it makes of a request."""

__lazy_modules__ = ["chatcodec.display.reports", "chatcodec.masks"]

import io
import sys
from typing import Annotated, Any

import msgspec
from typer import Argument, Option

from chatcodec.base.errors import LoadError, RequestError
from chatcodec.cli.arguments import FormatFile, Model, Name, Revision, TemplateFile, load, read_request
from chatcodec.cli.output import complain, write_json, write_text
from chatcodec.display import show
from chatcodec.display.reports import Report, prompt_report, sample_report, template_report
from chatcodec.learning.faults import find_faults
from chatcodec.masks import Encoded, SampleMaker
from chatcodec.template import ChatTemplate, pipeline_of
from chatcodec.tokens import Tokenizer


def inspect(
    model: Model,
    request: Annotated[str | None, Argument(metavar="REQUEST", help="A request to show, or - for stdin.")] = None,
    mask: Annotated[bool, Option("--mask", help="Show the request as a training sample.")] = False,
    as_json: Annotated[bool, Option("--json", help="Print the same facts as JSON.")] = False,
    as_format: Annotated[bool, Option("--format", help="Print only the Format, to edit for --format-file.")] = False,
    template: TemplateFile = None,
    format: FormatFile = None,
    revision: Revision = None,
    name: Name = None,
) -> None:
    """Show a template's capabilities, Format and faults, and the prompt that it makes of a request."""
    if mask and (request is None or as_format):
        raise RequestError("--mask needs a REQUEST, and cannot go with --format")
    loaded = load(model, template, format, revision, name)
    fields = None if request is None else read_request(request)
    params = None if request is None or mask else loaded.apply(fields)
    learned = params.format if params else loaded.format  # A request's options can change the syntax.
    if as_format:
        write_text(learned.to_json() + "\n")
        return
    facts = learned, loaded.end_tokens, loaded.capabilities, find_faults(pipeline_of(loaded))
    shown: dict[str, Report] = {"template": template_report(template or model, *facts)}
    if params:
        tokenizer = _tokenizer(loaded)
        tokens = (params.tokenize_prompt(), tokenizer) if tokenizer else None
        shown["prompt"] = prompt_report(params.prompt_parts, learned, params.adaptations, tokens)
    if mask:
        sample = _encode(loaded, fields)
        shown["sample"] = sample_report(sample.input_ids, sample.assistant_mask, sample.adaptations, sample.tokenizer)
    if as_json:
        write_json(msgspec.to_builtins(shown))
        return
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")
    show(shown.values())


def _tokenizer(template: ChatTemplate) -> Tokenizer | None:
    """A prompt can be shown without one. The reason still matters, since it may be a damaged file."""
    try:
        return template.tokenizer
    except LoadError as error:
        complain(f"tokens are not counted: {error}")
        return None


def _encode(template: ChatTemplate, fields: Any) -> Encoded:
    """By way of a SampleMaker, so that no field of the request can be taken for an option of `encode`."""
    maker = SampleMaker(pipeline_of(template))
    return maker.encoded(maker.whole(fields))
