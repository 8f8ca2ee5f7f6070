"""The chat methods of a wrapped tokenizer. Their arguments are those of transformers."""

from typing import Any
from weakref import WeakKeyDictionary

from chatcodec.base.records import Json
from chatcodec.integrations.transformers.batches import batch_of
from chatcodec.integrations.transformers.chats import ChatRenderer, conversations_in, pipeline_for, take_special_tokens
from chatcodec.integrations.transformers.responses import ResponseParser, sequences_in
from chatcodec.integrations.transformers.subclasses import ArgumentError, Settings, Wrapped
from chatcodec.learning import Pipeline
from chatcodec.tokens import Tokenizer, as_tokenizer

_vocabularies: WeakKeyDictionary[Any, tuple[Any, Tokenizer]] = WeakKeyDictionary()
"""`as_tokenizer` has these too, but lists all added tokens to see if one is current, which is slow."""


class WrappedTokenizer(Wrapped):
    chatcodec_settings = Settings()
    processor_template: Any = None
    """The template of the processor that holds this tokenizer. TRL and pipelines parse with the tokenizer alone."""
    special_tokens_map: Json
    pad_token_id: int | None

    @property
    def response_template(self) -> Json | None:
        """The maker's, if there is one. Else a blank, since TRL and pipelines parse only where this is not None.

        Pipelines keep special tokens in their text unless it is empty, and those for processors parse that text.
        """
        blank = {"defaults": {"role": "assistant"}} if self.processor_template else {}
        return vars(self).get("response_template") or blank

    @response_template.setter
    def response_template(self, value: Json | None) -> None:
        vars(self)["response_template"] = value if value and "fields" in value else None

    def add_tokens(self, *arguments: Any, **options: Any) -> Any:
        _vocabularies.pop(self, None)
        return super().add_tokens(*arguments, **options)  # type: ignore[misc]

    def apply_chat_template(
        self,
        conversation: Any,
        tools: Any = None,
        documents: Any = None,
        chat_template: str | None = None,
        add_generation_prompt: bool = False,
        continue_final_message: bool | str = False,
        tokenize: bool = True,
        sanitize_control_tokens: bool | None = None,
        padding: Any = False,
        truncation: Any = False,
        max_length: int | None = None,
        return_tensors: Any = None,
        return_dict: bool = True,
        return_assistant_tokens_mask: bool = False,
        tokenizer_kwargs: Json | None = None,
        **kwargs: Any,
    ) -> Any:
        """As transformers', but the request is fitted to the template, input forges no token, and masks always work."""
        with_masks = return_assistant_tokens_mask
        if with_masks and not (tokenize and return_dict):
            raise ArgumentError("needs tokenize=True and return_dict=True", "return_assistant_tokens_mask")
        if sanitize_control_tokens and not tokenize:
            raise ArgumentError(
                "needs tokenize=True, as text cannot tell a token from its spelling", "sanitize_control_tokens"
            )
        pipeline = pipeline_in(self, vars(self).get("chat_template") or self.processor_template, chat_template, kwargs)
        chats = ChatRenderer(
            pipeline, tools, documents, add_generation_prompt, continue_final_message, with_masks, kwargs
        )
        conversations, is_batch = conversations_in(conversation)
        if not tokenize:
            return list(map(chats.text, conversations)) if is_batch else chats.text(conversations[0])
        ours = safe_tokenizer(self, pipeline)
        rows = [chats.row(each, ours, sanitize_control_tokens is False) for each in conversations]
        options = {"padding": padding, "truncation": truncation, "max_length": max_length, **(tokenizer_kwargs or {})}
        batch = batch_of(rows, is_batch, return_tensors, options, self, ours)
        return batch if return_dict else batch["input_ids"]

    def parse_response(
        self, response: Any, schema: Json | None = None, *, prefix: Any = None, tools: Any = None
    ) -> Any:
        """The message in a model's text or ids, or a list of them for a batch. No response template is needed."""
        if schema := schema or vars(self).get("response_template"):
            return super().parse_response(response, schema, prefix=prefix, tools=tools)  # type: ignore[misc]
        (responses, is_batch), (prefixes, has_many) = sequences_in(response, "response"), sequences_in(prefix, "prefix")
        if has_many and len(prefixes) != len(responses):
            raise ArgumentError(
                f"has {len(prefixes)} prompts for {len(responses)} responses; pass one, or one each", "prefix"
            )
        messages = []
        for output, prompt in zip(responses, prefixes if has_many else prefixes * len(responses), strict=True):
            parser = self._parser(prompt, tools, not isinstance(output, str))
            parser.feed(output)
            messages.append(parser.finalize()[0])
        return messages if is_batch else messages[0]

    def get_response_parser(
        self, response_template: Json | None = None, *, prefix: Any = None, tools: Any = None, token_ids: bool = False
    ) -> Any:
        """A streaming parser with the methods and events of transformers' own."""
        if schema := response_template or vars(self).get("response_template"):
            return super().get_response_parser(schema, prefix=prefix, tools=tools, token_ids=token_ids)  # type: ignore[misc]
        prompts, _ = sequences_in(prefix, "prefix")
        if len(prompts) != 1:
            raise ArgumentError("must be one prompt, not a batch", "prefix")
        return self._parser(prompts[0], tools, token_ids)

    def _parser(self, prompt: str | list[int], tools: Any, takes_ids: bool) -> ResponseParser:
        pipeline = pipeline_in(self, self.processor_template or vars(self).get("chat_template"), None, {})
        return ResponseParser(pipeline, safe_tokenizer(self, pipeline), self.pad_token_id, prompt, tools, takes_ids)


def pipeline_in(tokenizer: WrappedTokenizer, templates: Any, asked: Any, variables: Json) -> Pipeline:
    """For the tokenizer as it is now. Special tokens among the `variables` are taken out of them."""
    tokens = tokenizer.special_tokens_map
    tokens = tokens | take_special_tokens(variables) if variables else tokens
    return pipeline_for(templates, asked, tokens, tokenizer.chatcodec_settings)


def safe_tokenizer(tokenizer: WrappedTokenizer, pipeline: Pipeline) -> Tokenizer:
    known = _vocabularies.get(tokenizer)
    if not known or known[0] != pipeline.special_tokens:
        known = _vocabularies[tokenizer] = pipeline.special_tokens, as_tokenizer(tokenizer)
    return pipeline.adapt(known[1])
