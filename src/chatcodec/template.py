"""`ChatTemplate`: a model's template, and the way in to all that chatcodec does with it."""

import marshal
import os
from collections.abc import Collection, Container, Mapping, Sequence
from datetime import datetime
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from chatcodec.base.cache import Cache
from chatcodec.base.errors import LoadError, RequestError
from chatcodec.base.limits import DEFAULT_LIMITS, Limits
from chatcodec.base.records import Json
from chatcodec.formats.records import Format
from chatcodec.jinja import Program, ToolListCache
from chatcodec.params import ChatParams
from chatcodec.request import exact
from chatcodec.request.dialect import Notes
from chatcodec.request.fields import Request, indices_of, read_request, refuse_template, request_fields
from chatcodec.request.thinking import set_thinking
from chatcodec.request.typed import RenderInput, plain

if TYPE_CHECKING:
    from chatcodec.learning.capabilities import Capabilities
    from chatcodec.learning.profile import Profile, Rendered
    from chatcodec.loading import ModelSource
    from chatcodec.masks.samples import Encoded
    from chatcodec.tokens import Tokenizer

_PROFILES = 16
_TOOL_BYTES = 2_000_000


class ChatTemplate:
    """Thread-safe and picklable. What it learns about its template is worked out on first use, and kept.

    `source` is Jinja text, or several by name. Unless `name` picks one, `tool_use` serves requests with tools and
    `default` the rest. `format` is a Format, or the path of a Format file, to use in place of the learned one.
    `end_tokens` are the tokens besides `eos_token` that end a generation.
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
        self.name = name
        self.limits = limits
        self.special_tokens = {key: _token(key, token) for key, token in special_tokens.items() if token is not None}
        ends = self.special_tokens.get("eos_token"), *(_token("end_tokens", token) for token in end_tokens if token)
        self.end_tokens = tuple(dict.fromkeys(filter(None, ends)))
        self._format = _read_format(format)
        self._tokenizer = tokenizer
        self._programs: dict[bool, Program] = {}
        self._profiles: dict[Program, Profile] = {}
        self._tool_list_caches: Cache[bytes, ToolListCache] = Cache(_TOOL_BYTES)
        self._variants: Cache[Any, Profile] = Cache(_PROFILES)
        if name or "default" in self.sources:
            self._program(with_tools=False)  # Bad syntax is reported at once.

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
        from chatcodec.loading import read_model
        from chatcodec.tokens import load_tokenizer

        hub: Json = {"revision": revision, "token": token, "cache_dir": cache_dir}
        found = read_model(model, **hub)
        place = Path(model).absolute() if os.path.exists(model) else model
        settings = {"name": name, "tokenizer": partial(load_tokenizer, place, **hub), **settings}
        return cls._from_source(found, str(model), template, settings)

    @classmethod
    def from_tokenizer(cls, obj: Any, *, template: str | Mapping[str, str] | None = None, **settings: Any) -> Self:
        """From a transformers tokenizer or processor, or a `llama_cpp.Llama`."""
        from chatcodec.loading import read_object

        return cls._from_source(
            read_object(obj), f"this {type(obj).__name__}", template, {"tokenizer": obj, **settings}
        )

    @classmethod
    def _from_source(cls, found: ModelSource, what: str, template: Any, settings: Json) -> Self:
        if template is None and not found.templates:
            raise LoadError(
                f"{what} has no chat template. Supply one with template=TEXT, or with --template FILE on the command "
                "line; a base model's instruction-tuned sibling usually has one"
            )
        chosen = found.templates if template is None else template
        settings = {**found.special_tokens, "end_tokens": found.end_tokens, **settings}
        loaded = cls(chosen, **settings)
        if not all(map(str.strip, loaded.sources.values())):
            raise LoadError(f"the chat template for {what} is empty")
        return loaded

    def __reduce__(self) -> tuple[Any, ...]:
        tokenizer = self._tokenizer
        if isinstance(tokenizer, partial):  # An access token stays in this process.
            tokenizer = partial(tokenizer, token=None)
        elif tokenizer is not None:
            tokenizer = self.tokenizer
        settings: Json = {
            "name": self.name,
            "format": self._format,
            "limits": self.limits,
            "end_tokens": self.end_tokens,
        }
        settings |= self.special_tokens
        return partial(type(self), tokenizer=tokenizer, **settings), (self.sources,)

    @property
    def format(self) -> Format:
        """How the model writes a turn."""
        return self.profile().format

    @cached_property
    def capabilities(self) -> Capabilities:
        """What the template does by itself."""
        from chatcodec.learning.capabilities import find_capabilities

        has_default = bool(self.name) or "default" in self.sources
        return find_capabilities(self.profile(with_tools=not has_default).adapter, self.profile().adapter)

    @cached_property
    def tokenizer(self) -> Tokenizer:
        """The loaded model's own tokenizer."""
        from chatcodec.tokens import as_tokenizer

        if self._tokenizer is None:
            raise LoadError("this template came with no tokenizer: pass one, such as load_tokenizer(MODEL)")
        return as_tokenizer(self._tokenizer() if isinstance(self._tokenizer, partial) else self._tokenizer)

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
        program = self._programs.get(tools is not None) or self._program(tools is not None)
        if not continue_final_message:
            return program.run(variables, now, False, tool_list_cache)[0]
        if add_generation_prompt:
            raise RequestError("cannot go with add_generation_prompt", "continue_final_message")
        exact.leave_open(prepared, continue_final_message)
        return exact.cut_open(program.run(variables, now, False, tool_list_cache)[0])

    def _tool_list_cache(self, tools: Any) -> ToolListCache:
        try:
            # It takes only built-in types, and unlike JSON tells them all apart. It also tells which objects are
            # shared, so equal tools may have a few keys.
            key = marshal.dumps(tools)
        except ValueError:
            return ToolListCache(exact.tool_list(tools), 0)
        known = self._tool_list_caches.get(key)
        return known or self._tool_list_caches.put(
            key, ToolListCache(exact.tool_list(tools), len(key)), len(key) + 1000
        )

    def apply(
        self,
        request: Any = None,
        now: datetime | None = None,
        trusted_roles: Collection[str] = (),
        **fields: Any,
    ) -> ChatParams:
        """Fit an OpenAI chat request, given as a dict or as keywords, to the template.

        Control tokens in the text of `trusted_roles` stay control tokens. All other request text is plain text.
        """
        if isinstance(request, (list, tuple)):
            request = {"messages": request}
        if fields or request is None:
            request = fields if request is None else request_fields(request) | fields
        checked = read_request(request, self.limits)
        trusted = indices_of(checked.messages, trusted_roles) if trusted_roles else ()
        return ChatParams(self, self.prepare(checked, now, trusted))

    def encode(
        self, messages: Sequence[Any], tools: Sequence[Any] | None = None, tokenizer: Any = None, **options: Any
    ) -> Encoded:
        """A whole conversation as one training sample. For the options, see `chatcodec.masks.samples.encode`."""
        from chatcodec.masks.samples import encode

        return encode(self, messages, tools, tokenizer, **options)

    def encode_turns(
        self, messages: Sequence[Any], tools: Sequence[Any] | None = None, tokenizer: Any = None, **options: Any
    ) -> list[Encoded]:
        """Samples in which each assistant turn has exactly the context that it has at inference."""
        from chatcodec.masks.samples import encode_turns

        return encode_turns(self, messages, tools, tokenizer, **options)

    def prepare(
        self, request: Request, now: datetime | None, trusted: Container[int], tagged: Container[int] | None = None
    ) -> Rendered:
        """Adapt and render a checked request. `trusted` and `tagged` are messages; the trusted must be tagged."""
        notes, variables, mute = Notes(), request.variables, None
        profile = self.profile(bool(request.tools))
        if variables:
            variables = dict(variables)
            if set_thinking(profile.dialect, profile.program.survey.variables, variables, notes):
                mute = profile.dialect.mute
            profile = self._variant(profile, variables)
        if tagged is None:
            last = len(request.messages) - 1
            tagged = {n for n in range(last) if n in trusted} | {last} if request.continued else trusted
        return profile.render(request, variables, notes, trusted, tagged, mute, now)

    def profile(self, with_tools: bool = True) -> Profile:
        """What is learned about the template that serves such requests."""
        program = self._programs.get(with_tools) or self._program(with_tools)
        return self._profiles.get(program) or self._profiles.setdefault(program, self._learn(program, {}))

    def _learn(self, program: Program, options: Json) -> Profile:
        from chatcodec.learning.profile import Profile

        return Profile(program, options, self.end_tokens, self._format)

    def _variant(self, profile: Profile, variables: Json) -> Profile:
        """An option can change the syntax, so each setting of the options that select has its own profile."""
        survey, switch = profile.program.survey, profile.dialect.switch or ("",)
        options = {
            name: value
            for name, value in variables.items()
            if name in survey.variables
            and name not in (switch[0], "tool_choice")
            and (isinstance(value, bool) or (isinstance(value, str) and value in survey.literals))
        }
        if not options:
            return profile
        key = profile.program, frozenset(options.items())
        known = self._variants.get(key)
        return known or self._variants.put(key, self._learn(profile.program, options))

    def _program(self, with_tools: bool) -> Program:
        name = self.name or ("tool_use" if with_tools and "tool_use" in self.sources else "default")
        if name not in self.sources:
            raise LoadError(f"this model has no default template: pass name= with one of {', '.join(self.sources)}")
        source = self.sources[name]
        same = (program for program in list(self._programs.values()) if program.source == source)
        return self._programs.setdefault(
            with_tools, next(same, None) or Program(source, self.special_tokens, self.limits)
        )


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
    from chatcodec.loading import read_text

    if isinstance(format, str | os.PathLike):
        return Format.from_json(read_text(format))
    if isinstance(format, Format):
        format.validate()
    elif format is not None:
        raise LoadError("format= must be a Format, or the path of a Format file")
    return format
