"""The words that stand in for what a template lacks: a list of tools, past calls, their results, and documents."""

from collections.abc import Sequence

from chatcodec.base.records import Json
from chatcodec.formats.records import GENERIC_CALLS, Format
from chatcodec.formats.writing import call_pieces
from chatcodec.jinja.spans import Tagged, TemplateText, join, like
from chatcodec.jinja.tojson import to_json
from chatcodec.request.messages import text_parts
from chatcodec.request.reading import past_arguments

_TOOLS = TemplateText(
    "# Tools\n\nYou can call these functions. Each line describes one, with a JSON Schema of its arguments.\n"
)
_HOW = TemplateText("To call a function, write the following, then end your turn and wait for the result:\n")
RESULT_TAGS = TemplateText("<tool_response>\n"), TemplateText("\n</tool_response>")
_DOCUMENTS = TemplateText("# Documents\n\nUse these documents where they help.")
_EXAMPLE: Json = {"id": "a1b2c3d4e", "function": {"name": "function_name", "arguments": {"parameter_name": "value"}}}


def tools_text(tools: Sequence[Json]) -> str:
    return join([_TOOLS, "\n".join(to_json(tool["function"]) for tool in tools)])


def how_to_call(format: Format) -> str:
    return join([_HOW, calls_text(format, [_EXAMPLE], after_text=False)])


def calls_text(format: Format, calls: Sequence[Json], after_text: bool) -> str:
    """Calls in the Format's own syntax. Their input belongs to whomever the first name does."""
    syntax = format.calls or GENERIC_CALLS
    listed = []
    for call in calls:
        name, arguments = call["function"]["name"], call["function"]["arguments"]
        arguments = past_arguments(arguments) if isinstance(arguments, str) else arguments
        listed.append((call.get("id") or _EXAMPLE["id"], name, arguments))
    pieces, owner = call_pieces(syntax, listed), listed[0][1]
    if type(owner) is Tagged:
        pieces = [piece if type(piece) is TemplateText else like(owner, piece) for piece in pieces]
    return join([TemplateText(syntax.gap), *pieces] if after_text else pieces)


def result_content(content: str | list[Json]) -> str | list[Json]:
    if isinstance(content, str):
        return join([RESULT_TAGS[0], content, RESULT_TAGS[1]])
    return [*text_parts(RESULT_TAGS[0]), *content, *text_parts(RESULT_TAGS[1])]


def documents_text(documents: Sequence[Json]) -> str:
    pieces: list[str] = [_DOCUMENTS]
    for number, document in enumerate(documents, 1):
        pieces += (TemplateText(f"\n\n## Document {number}\n"), document_text(document))
    return join(pieces)


def document_text(document: Json) -> str:
    return "\n".join(f"{key}: {v if isinstance(v, str) else to_json(v)}" for key, v in document.items())
