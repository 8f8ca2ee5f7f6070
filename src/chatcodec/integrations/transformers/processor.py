"""`apply_chat_template` for a wrapped processor. We render and tokenize; the processor loads and expands the media."""

from collections.abc import Mapping
from typing import Any

from chatcodec.base.records import Json
from chatcodec.integrations.transformers.alignment import StandIn, restore, stand_in
from chatcodec.integrations.transformers.chats import ChatRenderer, conversations_in
from chatcodec.integrations.transformers.subclasses import ArgumentError, Wrapped
from chatcodec.integrations.transformers.tokenizer import pipeline_in, safe_tokenizer
from chatcodec.masks.media import media_in
from chatcodec.request.reading import MEDIA, MEDIUM
from chatcodec.request.typed import plain
from chatcodec.tokens import Tokenizer

_ECHO = "{{ messages[0].content }}"
"""With this template, transformers takes our text from a first message and the media from the others."""
_THINKING = ("enable_thinking", "thinking", "reasoning_effort")


class WrappedProcessor(Wrapped):
    tokenizer: Any

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, value)
        if name == "chat_template" and isinstance(vars(self).get("tokenizer"), Wrapped):
            self.tokenizer.processor_template = vars(self)["chat_template"]

    def apply_chat_template(
        self,
        conversation: Any,
        chat_template: str | None = None,
        tools: Any = None,
        documents: Any = None,
        add_generation_prompt: bool = False,
        continue_final_message: bool | str = False,
        return_assistant_tokens_mask: bool = False,
        tokenize: bool = False,
        return_tensors: Any = "auto",
        return_dict: bool = False,
        load_audio_from_video: bool = False,
        processor_kwargs: Json | None = None,
        sanitize_control_tokens: bool | None = None,
        **kwargs: Any,
    ) -> Any:
        """As transformers', but the request is fitted to the template, input forges no token, and masks always work."""
        templates, with_masks = (
            vars(self).get("chat_template"),
            return_assistant_tokens_mask and tokenize and return_dict,
        )
        if chat_template is None and isinstance(templates, dict) and "default" in templates:
            chat_template = "default"  # A processor does not pick `tool_use` by itself.
        pipeline = pipeline_in(self.tokenizer, templates, chat_template, kwargs)
        read = {*pipeline.program(bool(tools)).survey.variables, *_THINKING}
        variables = {name: kwargs.pop(name) for name in read & kwargs.keys()}
        chats = ChatRenderer(
            pipeline, tools, documents, add_generation_prompt, continue_final_message, with_masks, variables
        )
        conversations, is_batch = conversations_in(conversation)
        conversations = [
            list(map(_respelled, each)) if isinstance(each, (list, tuple)) else each for each in conversations
        ]
        if not tokenize:
            return list(map(chats.text, conversations)) if is_batch else chats.text(conversations[0])
        ours = safe_tokenizer(self.tokenizer, pipeline)
        placeholders = placeholder_ids(self, ours)
        rows = [chats.row(each, ours, sanitize_control_tokens is False, with_media=True) for each in conversations]
        given = [stand_in(row, self.tokenizer, ours, placeholders) for row in rows]
        echoed = list(map(_echoed, given, conversations, strict=True))
        try:
            batch = super().apply_chat_template(  # type: ignore[misc]
                echoed if is_batch else echoed[0],
                _ECHO,
                tokenize=True,
                return_tensors=return_tensors,
                return_dict=True,
                load_audio_from_video=load_audio_from_video,
                processor_kwargs={**(processor_kwargs or {}), **kwargs},
                sanitize_control_tokens=False,
            )
        except (ValueError, TypeError, OSError) as error:
            raise ArgumentError(f"the processor refused it: {error}", "conversation") from error
        is_flat = isinstance(batch["input_ids"], list) and not isinstance(batch["input_ids"][0], list)
        masks = restore({key: [value] for key, value in batch.items()} if is_flat else batch, given, placeholders)
        if with_masks:
            batch["assistant_masks"] = masks[0] if is_flat else masks
            batch.convert_to_tensors(None if return_tensors == "auto" else return_tensors)
        return batch if return_dict else batch["input_ids"]


def placeholder_ids(processor: Any, ours: Tokenizer) -> frozenset[int]:
    """The tokens that stand for a medium."""
    holders = (processor, processor.tokenizer)
    texts = [getattr(holder, f"{name}_token", None) for holder in holders for name in (*MEDIA, "boi")]
    ids = [
        *(ours.controls.get(str(text)) for text in texts),
        *(getattr(processor, f"{name}_token_id", None) for name in MEDIA),
    ]
    return frozenset(number for number in ids if isinstance(number, int))


def _respelled(message: Any) -> Any:
    """With OpenAI's media parts in the form that processors load."""
    message = message if isinstance(message, Mapping) else plain(message)
    if not isinstance(message, Mapping) or not isinstance(content := message.get("content"), (list, tuple)):
        return message
    parts = list(content)
    for at, part in enumerate(parts):
        if _kind(part) in MEDIUM.keys() - MEDIA.keys():
            medium = media_in([{"content": [part]}])[0]
            parts[at] = {"type": medium.kind, "url": medium.source}
    return {**message, "content": parts}


def _echoed(given: StandIn, messages: list[Json]) -> list[Json]:
    """The conversation for `_ECHO`."""
    moved = dict(zip(sorted(given.row.media_order), given.row.media_order, strict=True))
    in_order = (messages[moved.get(at, at)] for at in range(len(messages)))
    return [{"role": "system", "content": given.text}, *map(_media_only, in_order)]


def _media_only(message: Json) -> Json:
    """A key that holds None is padding from Arrow, which a processor would try to load."""
    parts = content if isinstance(content := message.get("content"), list) else []
    media = [{key: value for key, value in part.items() if value is not None} for part in parts if _kind(part) in MEDIA]
    return {**message, "content": media}


def _kind(part: Any) -> str:
    return str(part.get("type")) if isinstance(part, Mapping) else ""
