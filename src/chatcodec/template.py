"""`ChatTemplate`: a model's template, and the way in to all that chatcodec does with it."""

__lazy_modules__ = [
    "chatcodec.learning",
    "chatcodec.loading",
    "chatcodec.masks",
    "chatcodec.params",
    "chatcodec.tokens",
]

import os
from collections.abc import Collection, Mapping, Sequence
from datetime import datetime
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Self

from chatcodec.base.cache import MB, Cache
from chatcodec.base.errors import LoadError, RequestError
from chatcodec.base.limits import DEFAULT_LIMITS, Limits
from chatcodec.base.records import Json
from chatcodec.formats.records import Format
from chatcodec.jinja import ToolListCache
from chatcodec.learning import Capabilities, Pipeline, find_capabilities
from chatcodec.loading import ModelSource, read_model, read_object, read_text, sampling_defaults
from chatcodec.masks import Encoded, encode, encode_turns
from chatcodec.params import ChatParams
from chatcodec.request import exact
from chatcodec.request.fields import indices_of, read_request, refuse_template, request_fields
from chatcodec.request.tools import cache_key
from chatcodec.request.typed import RenderInput, plain
from chatcodec.tokens import Tokenizer, load_tokenizer

_TOOL_LISTS: Cache[Any, ToolListCache] = Cache(16 * MB)


class ChatTemplate:
    """Thread-safe and picklable. What it learns about its template is worked out on first use, and kept.

    `source` is Jinja text, or several by name. Unless `name` picks one, `tool_use` serves requests with tools and
    `default` the rest. `format` is a Format, or the path of a Format file, to use in place of the learned one.
    `end_tokens` are the tokens besides `eos_token` that end a generation. `sampling` has the defaults that
    the server gives an engine, such as `temperature`.
    """

    def __init__(
        self,
        source: str | Mapping[str, str],
        *,
        name: str | None = None,
        format: Format | str | Path | None = None,
        limits: Limits = DEFAULT_LIMITS,
        tokenizer: Any = None,
        end_tokens: Sequence[str] = (),
        sampling: Mapping[str, float] | None = None,
        **special_tokens: Any,
    ) -> None:
        self.sources = dict(source) if isinstance(source, Mapping) else {"default": source}
        if not self.sources or not all(isinstance(text, str) for pair in self.sources.items() for text in pair):
            raise LoadError("a template must be Jinja text, or a dict of such texts by name")
        if name is not None and name not in list(self.sources):
            raise LoadError(f"there is no template named {name!r}; the names are {', '.join(self.sources)}")
        if not isinstance(limits, Limits):
            raise LoadError("limits= must be a Limits")
        if isinstance(end_tokens, str) or not isinstance(end_tokens, Collection):
            raise LoadError("end_tokens= must be a list of tokens")
        self.sampling = sampling_defaults(sampling) if isinstance(sampling, Mapping) else {}
        if sampling is not None and self.sampling != sampling:
            raise LoadError("sampling= takes temperature, top_p, top_k, min_p and the three penalties, each in range")
        self.name = name
        self.limits = limits
        self.special_tokens = {key: _token(key, token) for key, token in special_tokens.items() if token is not None}
        ends = self.special_tokens.get("eos_token"), *(_token("end_tokens", token) for token in end_tokens if token)
        self.end_tokens = tuple(dict.fromkeys(filter(None, ends)))
        # The pipeline has copies, so that no change to an attribute can reach what is learned.
        settings = name, _read_format(format), limits, dict(self.special_tokens), self.end_tokens
        self._pipeline = Pipeline(dict(self.sources), *settings, dict(self.sampling), tokenizer)
        if self._pipeline.has_default:
            self._pipeline.program(with_tools=False)  # Bad syntax is reported at once.

    @classmethod
    def load(
        cls,
        model: str | Path,
        revision: str | None = None,
        name: str | None = None,
        *,
        token: str | bool | None = None,
        cache_dir: str | Path | None = None,
        template: str | Mapping[str, str] | None = None,
        **settings: Any,
    ) -> Self:
        """From a Hub id, a folder, or a `.gguf`, `.jinja` or `tokenizer_config.json` file.

        `template` is Jinja text to use in place of the model's own. The other settings are those of the constructor.
        """
        hub: Json = {"revision": revision, "token": token, "cache_dir": cache_dir}
        found = read_model(model, **hub)
        place = Path(model).absolute() if os.path.exists(model) else model
        settings = {"name": name, "tokenizer": partial(load_tokenizer, place, **hub), **settings}
        return cls._from_source(found, str(model), template, settings)

    @classmethod
    def from_tokenizer(cls, obj: Any, *, template: str | Mapping[str, str] | None = None, **settings: Any) -> Self:
        """From a transformers tokenizer or processor, or a `llama_cpp.Llama`."""
        settings = {"tokenizer": obj, **settings}
        return cls._from_source(read_object(obj), f"this {type(obj).__name__}", template, settings)

    @classmethod
    def _from_source(cls, found: ModelSource, what: str, template: Any, settings: Json) -> Self:
        if template is None and not found.templates:
            raise LoadError(
                f"{what} has no chat template. Supply one with template=TEXT, or with --template FILE on the command "
                "line; a base model's instruction-tuned sibling usually has one"
            )
        chosen = found.templates if template is None else template
        settings = {**found.special_tokens, "end_tokens": found.end_tokens, "sampling": found.sampling, **settings}
        loaded = cls(chosen, **settings)
        if not all(map(str.strip, loaded.sources.values())):
            raise LoadError(f"the chat template for {what} is empty")
        return loaded

    @property
    def format(self) -> Format:
        """How the model writes a turn."""
        return self._pipeline.profile().format

    @cached_property
    def capabilities(self) -> Capabilities:
        """What the template does by itself."""
        return find_capabilities(self._pipeline)

    @property
    def tokenizer(self) -> Tokenizer:
        """The loaded model's own tokenizer."""
        return self._pipeline.tokenizer

    def render(
        self,
        messages: Sequence[Any] | RenderInput,
        tools: Sequence[Any] | None = None,
        documents: Sequence[Json] | None = None,
        add_generation_prompt: bool = False,
        continue_final_message: bool | str = False,
        now: datetime | None = None,
        **template_kwargs: Any,
    ) -> str:
        """The bytes of transformers' `apply_chat_template(tokenize=False)`. Nothing is adapted; see `apply`."""
        if type(messages) is not list and isinstance(messages, RenderInput):
            named: Json = {"tools": tools, "documents": documents, "add_generation_prompt": add_generation_prompt}
            named |= {"continue_final_message": continue_final_message}
            given = {key: value for key, value in named.items() if value}
            arguments: Json = _render_arguments(messages) | given | template_kwargs | {"now": now}
            return self.render(**arguments)
        variables, tool_list_cache = template_kwargs, None
        if variables or documents is not None:
            refuse_template(variables)
            variables = plain(variables | {"documents": documents})
        if tools is not None:
            tool_list_cache = self._tool_list_cache(tools)
            variables["tools"] = tool_list_cache.tools
        variables["messages"] = prepared = exact.prepare(messages, continue_final_message is not False)
        variables["add_generation_prompt"] = add_generation_prompt
        program = self._pipeline.programs.get(tools is not None) or self._pipeline.program(tools is not None)
        if not continue_final_message:
            return program.run(variables, now, False, tool_list_cache)[0]
        if add_generation_prompt:
            raise RequestError("cannot go with add_generation_prompt", "continue_final_message")
        exact.leave_open(prepared, continue_final_message)
        return exact.cut_open(program.run(variables, now, False, tool_list_cache)[0])

    def _tool_list_cache(self, tools: Any) -> ToolListCache:
        key = self._pipeline.token, cache_key(tools)
        return _TOOL_LISTS.get(key) or _TOOL_LISTS.put(key, ToolListCache(exact.tool_list(tools)))

    def apply(
        self, request: Any = None, now: datetime | None = None, trusted_roles: Collection[str] = (), **fields: Any
    ) -> ChatParams:
        """Fit an OpenAI chat request, given as a dict or as keywords, to the template.

        Control tokens in the text of `trusted_roles` stay control tokens. All other request text is plain text.
        """
        if isinstance(request, (list, tuple)):
            request = {"messages": request}
        if fields or request is None:
            request = fields if request is None else request_fields(request) | fields
        pipeline = self._pipeline
        checked = read_request(request, pipeline.limits)
        trusted = indices_of(checked.messages, trusted_roles) if trusted_roles else ()
        return ChatParams(pipeline, pipeline.prepare(checked, now, trusted))

    def encode(
        self, messages: Sequence[Any], tools: Sequence[Any] | None = None, tokenizer: Any = None, **options: Any
    ) -> Encoded:
        """A whole conversation as one training sample. The options are those of `chatcodec.masks.SampleMaker`."""
        return encode(self._pipeline, messages, tools, tokenizer, **options)

    def encode_turns(
        self, messages: Sequence[Any], tools: Sequence[Any] | None = None, tokenizer: Any = None, **options: Any
    ) -> list[Encoded]:
        """Samples in which each assistant turn has exactly the context that it has at inference."""
        return encode_turns(self._pipeline, messages, tools, tokenizer, **options)


def pipeline_of(template: ChatTemplate) -> Pipeline:
    """For the rest of the package. It is no attribute, since what it holds is shared between requests."""
    return template._pipeline


def _render_arguments(request: RenderInput) -> Json:
    fields = request.to_dict()
    options = fields.pop("chat_template_kwargs", None) or {}
    if not isinstance(options, dict):
        raise RequestError("must be an object", "chat_template_kwargs")
    return {str(key): value for key, value in (fields | options).items() if key != "self"}


def _token(name: str, token: Any) -> str:
    """A token is text, or an object or dict with its text as `content`."""
    text = token.get("content") if isinstance(token, Mapping) else getattr(token, "content", token)
    if not isinstance(text, str):
        raise LoadError(f"{name}= is no setting of a template, and as a special token it must be text")
    return text


def _read_format(format: Format | str | Path | None) -> Format | None:
    if isinstance(format, str | os.PathLike):
        return Format.from_json(read_text(format))
    if isinstance(format, Format):
        format.validate()
    elif format is not None:
        raise LoadError("format= must be a Format, or the path of a Format file")
    return format
