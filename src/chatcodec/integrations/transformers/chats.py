"""Renders the conversations of one `apply_chat_template` call: to text, or to safe ids with their masks."""

import re
from collections.abc import Callable, Mapping, Sequence
from datetime import datetime
from functools import lru_cache, partial
from typing import Any, NamedTuple

from chatcodec.base.errors import LoadError
from chatcodec.base.records import Json, PromptPart
from chatcodec.integrations.transformers.subclasses import ArgumentError, Settings, has_generation_block, uncommented
from chatcodec.jinja import spans
from chatcodec.learning import Pipeline, Rendered
from chatcodec.learning.profile import Profile
from chatcodec.loading.folder import named_templates
from chatcodec.masks.conversation import Conversation
from chatcodec.masks.drafts import as_rendered
from chatcodec.masks.flags import untrained_messages
from chatcodec.masks.media import media_in
from chatcodec.masks.policy import MaskPolicy
from chatcodec.masks.thoughts import text_of
from chatcodec.masks.tokenizing import Tokenizing
from chatcodec.request.exact import message_list
from chatcodec.request.fields import Request, read_request
from chatcodec.request.typed import plain
from chatcodec.template import ChatTemplate, pipeline_of
from chatcodec.tokens import Tokenizer

type _Pairs = tuple[tuple[str, str], ...]


class Row(NamedTuple):
    """One conversation. A medium is still one placeholder."""

    text: str
    ids: list[int]
    mask: list[int] | None = None
    media_order: Sequence[int] = ()
    """The messages that have media, in the order that the template got them. Fitting a request can move results."""


def pipeline_for(templates: Any, asked: Any, special_tokens: Json, settings: Settings) -> Pipeline:
    """`templates` is the `chat_template` attribute, and `asked` the argument: a name, Jinja text or None."""
    sources = named_templates(templates, "the tokenizer")
    if asked is not None and not isinstance(asked, str):
        raise ArgumentError("must be the name of a template, or Jinja text", "chat_template")
    if asked is not None and not (isinstance(templates, dict) and asked in sources):
        sources, asked = {"default": asked}, None
    if not sources:
        raise LoadError("this tokenizer has no chat template: set its `chat_template`, or pass one")
    return _pipeline(tuple(sources.items()), asked, tuple(special_tokens.items()), settings)


@lru_cache(maxsize=16)
def _pipeline(sources: _Pairs, name: str | None, special_tokens: _Pairs, settings: Settings) -> Pipeline:
    """Copies of a tokenizer, such as those that a worker unpickles, share what is learned."""
    options: Json = dict(special_tokens) | settings._asdict()
    return pipeline_of(ChatTemplate({key: uncommented(source) for key, source in sources}, name=name, **options))


def take_special_tokens(variables: Json) -> Json:
    """Removes the variables, such as `bos_token`, that override a special token and so are no input."""
    names = [name for name, value in variables.items() if name.endswith("_token") and isinstance(value, str)]
    return {name: variables.pop(name) for name in names}


def conversations_in(given: Any) -> tuple[list[Any], bool]:
    """The conversations, and whether they came as a batch."""
    if isinstance(given, (list, tuple)) and given:
        if isinstance(given[0], (list, tuple)) or hasattr(given[0], "messages"):
            return [getattr(each, "messages", each) for each in given], True
    elif isinstance(given, (list, tuple, str, Mapping)) or given is None:
        raise ArgumentError("must be a list of at least one message, or a list of such lists", "conversation")
    return [getattr(given, "messages", given)], False


class ChatRenderer:
    """Holds the arguments that all conversations of a batch share."""

    def __init__(
        self,
        pipeline: Pipeline,
        tools: Any,
        documents: Any,
        add_generation_prompt: bool,
        continued: bool | str,
        with_masks: bool,
        variables: Json,
    ) -> None:
        if continued and (add_generation_prompt or with_masks):
            other = "add_generation_prompt" if add_generation_prompt else "return_assistant_tokens_mask"
            raise ArgumentError(f"cannot go with {other}", "continue_final_message")
        self._pipeline, self._with_masks = pipeline, with_masks
        if documents is not None:
            documents = read_request({"messages": [{}], "documents": documents}, pipeline.limits).documents
        self._shared = (
            tools if tools is None or type(tools) in (list, tuple) else plain(tools),
            documents,
            bool(add_generation_prompt),
            continued or False,
            variables and plain(variables),
        )

    def text(self, messages: Any) -> str:
        return self._pipeline.prepare(self._request(messages), None, ()).text

    def row(self, messages: Any, tokenizer: Tokenizer, is_trusted: bool, with_media: bool = False) -> Row:
        """If the conversation `is_trusted`, a control token counts wherever it is written."""
        request = self._request(messages)
        if self._with_masks or with_media or self._answers_with_markers(request):
            row = self._row_by_turns(request, tokenizer, is_trusted)
        else:
            rendered = self._pipeline.prepare(request, None, ())
            parts = [PromptPart(rendered.text, False)] if is_trusted else spans.prompt_parts(rendered.pieces)
            row = Row(rendered.text, tokenizer.encode(parts))
        if _is_bare_call(request) and not self._with_masks:
            return row._replace(ids=self._before_result(request, row.ids, tokenizer))
        return row

    def _request(self, messages: Any) -> Request:
        return Request(message_list(messages), *self._shared)

    def _tagged(self, now: datetime | None, request: Request) -> Rendered:
        return self._pipeline.prepare(request, now, (), range(len(request.messages)))

    def _answers_with_markers(self, request: Request) -> bool:
        """Whether an answer has a marker, such as `<tool_call>`, that may be a token there as it is in `encode`."""
        answers = [m.get("content") for m in request.messages if type(m) is dict and m.get("role") == "assistant"]
        text = "\0".join([each if type(each) is str else _text_in(each) for each in answers if each])
        return bool(text and _markers(self._pipeline.profile(bool(request.tools)))(text))

    def _row_by_turns(self, request: Request, tokenizer: Tokenizer, is_trusted: bool) -> Row:
        rendered = self._tagged(None, request)
        leaves, trained = spans.flatten(rendered.pieces), _generation_blocks(rendered) if self._with_masks else []
        untrained = untrained_messages(request.messages) if self._with_masks else set()
        if trained is None:
            draft = as_rendered(rendered)
            leaves, trained = draft.leaves, [(start, end) for start, end, at in draft.written if at not in untrained]
        chat, text = Conversation(rendered, untrained, partial(self._tagged, rendered.now)), "".join(leaves)
        leaves = Tokenizing(tokenizer, MaskPolicy(), ("assistant",), (), False, None).with_markers(chat, leaves)
        cuts = sorted({at for span in trained for at in span})
        ids, counts = tokenizer.encode_cut(
            [PromptPart(text, False)] if is_trusted else spans.prompt_parts(leaves), cuts
        )
        mask, places = [0] * len(ids), dict(zip(cuts, counts, strict=True))
        for start, end in trained:
            first, last = places[start][0], places[end][1]
            mask[first:last] = [1] * (last - first)
        sources = (medium.source for medium in media_in(rendered.variables["messages"]))
        order = dict.fromkeys(source.message for source in sources if type(source) is spans.Tagged)
        return Row(text, ids, mask if self._with_masks else None, list(order))

    def _before_result(self, request: Request, ids: list[int], tokenizer: Tokenizer) -> list[int]:
        """The ids up to the end of the call, as they are once its result follows.

        TRL finds the ids to append for a tool's result by subtracting these from those of the chat with the result.
        Templates that write a last turn in its own way (Qwen3 adds an empty thought) would leave it no such difference.
        """
        result = {"role": "tool", "content": "Zq1"}
        longer = self._tagged(None, Request([*request.messages, result], variables=request.variables))
        draft = as_rendered(longer)
        whole, counts = tokenizer.encode_cut(
            spans.prompt_parts(draft.leaves), [span.end for span in draft.written[-1:]]
        )
        return whole[: counts[0][0]] if counts and whole[: len(ids)] != ids else ids


@lru_cache(maxsize=32)
def _markers(profile: Profile) -> Callable[[str], object]:
    return re.compile("|".join(map(re.escape, (*profile.format.markers, "<think>")))).search


def _text_in(content: Any) -> str:
    """The request has not been checked yet."""
    is_parts = type(content) is list and all(type(part) is dict and type(part.get("text")) is str for part in content)
    return text_of(content) if is_parts else ""


def _is_bare_call(request: Request) -> bool:
    """Whether this is TRL's probe: a question, and a call with no arguments of a tool that is not on offer."""
    if request.tools or request.add_generation_prompt:
        return False
    match request.messages:
        case [{"role": "user"}, {"role": "assistant", "tool_calls": [{"function": {"arguments": dict(arguments)}}]}]:
            return not arguments
    return False


def _generation_blocks(rendered: Rendered) -> list[tuple[int, int]] | None:
    """What a template's own `{% generation %}` blocks cover, as transformers finds it. None if it has none to go by."""
    from transformers.utils.chat_template_utils import render_jinja_template

    source, variables = rendered.profile.program.source, {**rendered.profile.program.defaults, **rendered.variables}
    if not has_generation_block(source):
        return None
    try:
        texts, blocks = render_jinja_template(
            [variables.pop("messages")], chat_template=source, return_assistant_tokens_mask=True, **variables
        )
    except Exception:  # A template can raise anything, and may use what only our compiler has.
        return None
    return [(start, end) for start, end in blocks[0] if start < end] or None if texts[0] == rendered.text else None
