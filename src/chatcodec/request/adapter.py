"""Fits a request to one template: the variables to render with, and a note of each change.

The steps are reading, linking results to calls, standing in for what the template lacks, rearranging, and spelling.
"""

from collections.abc import Callable, Container
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

from msgspec import Struct

from chatcodec.base.errors import RequestError
from chatcodec.base.limits import Limits
from chatcodec.base.records import Json, Tool
from chatcodec.formats.records import Format
from chatcodec.jinja import ToolListCache, spans
from chatcodec.request import generic, schemas, structure
from chatcodec.request.dialect import Dialect, Notes
from chatcodec.request.exact import leave_open, prepare
from chatcodec.request.fields import Request
from chatcodec.request.messages import is_blank, joined, say
from chatcodec.request.reading import MOVED_MEDIA, Reader, UnshownPart, check_nesting
from chatcodec.request.reasoning import InlineReasoning
from chatcodec.request.spelling import link_results, spell
from chatcodec.request.structure import Arranger, letter
from chatcodec.request.tools import as_record, hand_over, read_tools
from chatcodec.request.typed import change_texts, plain


class Toolkit(Struct):
    """A request's tools, checked and ready for one template. Requests that repeat their tools share one."""

    given: list[Json]
    """In OpenAI's form, with the caller's own schemas."""
    shown: ToolListCache
    by_name: dict[str, Tool]
    notes: Notes
    key: bytes
    """What it is cached by."""
    listing: str
    """Their text for the system message, if the template never lists tools."""


@dataclass
class Adapter:
    """It is given all that it knows of the template. What few requests need is given as a function to ask."""

    dialect: Dialect
    limits: Limits
    format: Format
    inline: InlineReasoning
    explains_calls: bool
    """The template's own words tell the model how to write a call in the Format's syntax."""
    repairs: Callable[[], list[schemas.Repair]]
    arranger: Callable[[bool], Arranger]
    """By whether tools are listed, as templates often take another path then."""
    readers: list[Reader]
    """Likewise."""

    def __post_init__(self) -> None:
        self._simple_roles = {role: (self.dialect.roles[role], role[0]) for role in ("system", "user", "assistant")}

    def toolkit(self, tools: Any, key: bytes) -> Toolkit:
        notes, limits = Notes(), self.limits
        given = read_tools(plain(tools), notes)
        check_nesting(given, limits, "tools")
        if unlearned := self.format.unlearned:
            raise RequestError(
                f"this template's tool calls could not be learned, as {unlearned}. Write its Format "
                "(start from `chatcodec inspect MODEL --format`) and pass it as ChatTemplate(..., format=)",
                "tools",
            )
        shown = ToolListCache(schemas.repair(given, self.repairs(), limits, notes))
        listing = "" if self.dialect.tools_key else generic.tools_text(given)
        return Toolkit(given, shown, {tool.name: tool for tool in map(as_record, given)}, notes, key, listing)

    def fit(
        self,
        request: Request,
        toolkit: Toolkit | None,
        variables: Json,
        notes: Notes,
        tagged: Container[int],
        muted: bool,
        caution: int,
    ) -> Json:
        """Completes `variables`. The text of the `tagged` messages carries their index. `muted` turns thinking off.

        `caution` is for a request that the template refused, though its probes passed: at 1 every rule that keeps
        calls as calls is used, at 2 tools, calls and results are plain text, and at 3 nothing is changed.
        """
        if caution > 2:
            return self._unchanged(request, toolkit, variables, tagged)
        dialect = self.dialect
        listed = toolkit is not None and dialect.tools_key is not None and caution < 2
        try:
            messages, shape, unspelled = self._read(request, tagged, listed, notes)
        except UnshownPart:  # Llama 4 shows images only where it lists no tools.
            if not listed:
                raise
            listed = False
            notes.forget_messages()
            messages, shape, unspelled = self._read(request, tagged, listed, notes)
        if unspelled and (dialect.ids != "unused" or dialect.result_names):
            link_results(dialect, messages, notes)
        if MOVED_MEDIA in notes:
            messages = unspelled = Arranger([structure.MEDIA_APART], self.format).arrange(messages, notes, shape)
            shape = "".join(map(letter, messages))
        if listed and len(shape) > 1 and shape[0] == "s" and is_blank(messages[0]) and dialect.blank_system_hides_tools:
            messages, shape = messages[1:], shape[1:]
            notes.add("an empty system message was removed")
        if toolkit or request.documents or muted or dialect.needs_system:
            extras = self._stand_ins(toolkit, listed, request.documents, variables, notes)
            if extras or muted or (dialect.needs_system and shape[0] != "s"):
                if shape[0] != "s":
                    messages.insert(0, say("system", ""))
                    shape, unspelled = f"s{shape}", messages
                    notes.add("a system message was added")
                messages[0]["content"] = joined(messages[0].get("content"), *extras, muted and dialect.mute)
        arranger = self.arranger(listed)
        if caution:
            arranger = structure.cautious(arranger, caution)
        if arranger.rules and arranger.trouble.search(shape):
            messages = unspelled = arranger.arrange(messages, notes, shape)
        if toolkit and listed:
            every = schemas.REPAIRS.values()
            shown = schemas.repair(toolkit.given, every, self.limits, notes) if caution else toolkit.shown.tools
            hand_over(dialect, shown, messages, variables)
        if request.continued:
            _continue(messages, request.continued)
        if dialect.wrapped or dialect.needs_reasoning or dialect.tools_in_system:
            unspelled = messages
        if unspelled:
            spell(dialect, unspelled, notes)
        variables["messages"] = messages
        variables["add_generation_prompt"] = request.add_generation_prompt
        return variables

    def _unchanged(self, request: Request, toolkit: Toolkit | None, variables: Json, tagged: Container[int]) -> Json:
        """What `ChatTemplate.render` would give the template, with spans."""
        messages = prepare(request.messages, True)
        for at, message in enumerate(messages):
            if at in tagged:
                change_texts(message, partial(spans.tag, message=at))
            message["role"] = self.dialect.roles.get(message["role"], message["role"])
        if request.continued:
            _continue(messages, request.continued)
        given = {"messages": messages, "tools": toolkit and toolkit.given, "documents": request.documents}
        return variables | given | {"add_generation_prompt": request.add_generation_prompt}

    def _read(
        self, request: Request, tagged: Container[int], listed: bool, notes: Notes
    ) -> tuple[list[Json], str, list[Json]]:
        """Checked copies of the messages, their shape, and those of them that are more than a role and a text."""
        inline, simple = self.inline, self._simple_roles
        messages: list[Json] = []
        shape, rich, unplaced = "", [], []
        for given in request.messages:
            try:
                content = len(given) == 2 and given["content"]
                if content:
                    role, code = simple[given["role"]]
            except TypeError, KeyError:
                content = None
            if content and type(content) is str:
                message = given.copy()
                message["role"] = role
            else:
                message = self.readers[listed].read(given, len(messages), notes)
                content, code = message.get("content"), letter(message)
                rich.append(message)
                if "reasoning_content" in message and code in "acpCP" and not inline.keyed:
                    unplaced.append(len(messages))
            if tagged and len(messages) in tagged:
                change_texts(message, partial(spans.tag, message=len(messages)))
            if content and (code in "aCP" or message["role"] in inline.cut_roles):
                for initial in inline.initials:
                    if initial in content or type(content) is list:
                        is_continued = bool(request.continued) and given is request.messages[-1]
                        inline.read(message, len(messages), is_continued, notes)
                        code = letter(message)
                        rich += [] if rich and rich[-1] is message else [message]
                        break
            messages.append(message)
            shape += code
        for at in unplaced:
            is_unfinished = request.continued and at == len(messages) - 1 and not messages[at].get("content")
            if messages[at]["reasoning_content"] and not is_unfinished:
                inline.to_content(messages[at], at, at > shape.rfind("u"), notes)
        return messages, "".join(map(letter, messages)) if unplaced else shape, rich

    def _stand_ins(
        self, toolkit: Toolkit | None, listed: bool, documents: list[Json] | None, variables: Json, notes: Notes
    ) -> list[str]:
        """Text for the system message, in place of what the template cannot show."""
        extras = []
        if toolkit:
            notes.update(toolkit.notes)
            if not listed:
                extras.append(toolkit.listing or generic.tools_text(toolkit.given))
                notes.add("the tools were listed in the system message")
            if not (self.explains_calls and (listed or self.dialect.calls)):
                extras.append(self._how_to_call)
                notes.add("the system message was given the syntax of calls")
        if documents and self.dialect.shows_documents[listed]:
            if not self.dialect.shows_any_field and not all("text" in each for each in documents):
                documents = [{"text": generic.document_text(each)} | each for each in documents]
                notes.add("documents with no text were given their fields as one")
            variables["documents"] = documents
        elif documents:
            extras.append(generic.documents_text(documents))
            notes.add("the documents were put in the system message")
        return extras

    @cached_property
    def _how_to_call(self) -> str:
        return generic.how_to_call(self.format)


def _continue(messages: list[Json], field: bool | str) -> None:
    final = messages[-1]
    if "tool_calls" in final:
        raise RequestError("a message that has calls is finished", "continue_final_message")
    if field is True and not final.get("content") and final.get("reasoning_content"):
        field = "reasoning_content"
    final.setdefault("content", "")
    leave_open(messages, field)
