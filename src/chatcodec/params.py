"""`ChatParams`: all that an engine needs for one turn, and the parser for what it writes."""

__lazy_modules__ = [
    "chatcodec.display",
    "chatcodec.grammar",
    "chatcodec.grammar.sampler",
    "chatcodec.masks",
    "chatcodec.tokens",
]

from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cached_property, partial
from typing import Any

import msgspec
from msgspec.structs import replace

from chatcodec.base.errors import LoadError
from chatcodec.base.records import Json, PromptPart, Tool
from chatcodec.display import html, reports
from chatcodec.formats.opening import Opening
from chatcodec.formats.records import Format
from chatcodec.grammar import Constraint, GrammarTrigger, sampler_triggers
from chatcodec.grammar.sampler import GrammarSampler
from chatcodec.jinja import spans
from chatcodec.learning import Pipeline, Rendered
from chatcodec.learning.rendering import toolkit_for
from chatcodec.masks import Encoded, Rollout, extend
from chatcodec.parsing import Parser, Stream
from chatcodec.request.fields import Demand
from chatcodec.request.reading import MEDIA
from chatcodec.request.spelling import new_id
from chatcodec.request.typed import plain
from chatcodec.tokens import Tokenizer

_FIELDS = (
    *("prompt", "generation_prompt", "prompt_parts", "adaptations"),
    *("grammar", "grammar_lazy", "grammar_triggers", "preserved_tokens", "additional_stops"),
    *("supports_thinking", "thinking_start_tag", "thinking_end_tags", "format", "format_name"),
)


class ChatParams:
    """Made by `ChatTemplate.apply`. A `tokenizer` that is left out is the one last used here, or the model's own."""

    _constraint: Constraint | None = None

    def __init__(
        self, pipeline: Pipeline, rendered: Rendered, rollout: Rollout | None = None, tokenizer: Any = None
    ) -> None:
        """`rollout` fixes the prompt's ids under `tokenizer`, for a turn that continues sampled ones."""
        self._pipeline = pipeline
        self._rendered = rendered
        self._rollout = rollout
        self._tokenizer: Tokenizer | None = tokenizer
        self._call_ids: dict[tuple[str, int], str] = {}
        self.prompt = rendered.text
        demand = rendered.request.demand
        if rendered.toolkit or demand.tool_choice == "required" or demand.schema is not None or demand.grammar:
            self._constraint = rendered.constraint(self._opening)

    def __getstate__(self) -> Json:
        """What is cached stays behind: the other side finds it again from the template's options and the tools."""
        rendered = self._rendered
        request = replace(rendered.request, tools=rendered.toolkit and rendered.toolkit.given)
        bare = replace(rendered, profile=rendered.profile.prober.options, request=request, toolkit=None)
        return vars(self) | {"_rendered": bare}

    def __setstate__(self, state: Json) -> None:
        vars(self).update(state)
        rendered, tools = self._rendered, self._rendered.request.tools
        rendered.profile = self._pipeline.profile(bool(tools), state["_rendered"].profile)
        rendered.toolkit = tools and toolkit_for(rendered.profile, tools)

    def __repr__(self) -> str:
        return f"<ChatParams: a prompt of {len(self.prompt):,} characters; {self.format_name}>"

    @cached_property
    def prompt_parts(self) -> list[PromptPart]:
        """Runs of the template's text and of input, which join to the prompt."""
        return spans.prompt_parts(self._rendered.pieces, self._rendered.trusted)

    @cached_property
    def generation_prompt(self) -> str:
        """The end of the prompt that `add_generation_prompt` is the cause of."""
        return self._rendered.generation_prompt()

    @property
    def adaptations(self) -> list[str]:
        """Each change made to the request, and each schema keyword that the grammar does not enforce."""
        return [*self._rendered.notes.lines(), *(self._constraint.notes if self._constraint else ())]

    def tokenize_prompt(self, tokenizer: Any = None, add_bos: bool = False) -> list[int]:
        """The prompt's ids. Only the template's text can be a control token. `add_bos` gives exactly one BOS."""
        resolved, bos = self._resolve(tokenizer), self._pipeline.special_tokens.get("bos_token")
        if self._rollout is None:
            return resolved.encode(self.prompt_parts, add_bos, bos=bos)
        start, ids = resolved.encode([], add_bos, bos=bos), self._rollout.ids.tolist()
        return ids if start == ids[: len(start)] else start + ids

    @property
    def grammar(self) -> str:
        """GBNF for llama.cpp, or "" if the output is free."""
        return self._constraint.gbnf if self._constraint else ""

    @property
    def grammar_lazy(self) -> bool:
        """Whether `grammar` applies only from one of `grammar_triggers` on."""
        return bool(self._constraint and self._constraint.lazy)

    @property
    def grammar_triggers(self) -> list[GrammarTrigger]:
        return list(self._constraint.triggers) if self._constraint else []

    @property
    def eager_grammar(self) -> str:
        """GBNF for the whole output, for engines that have no triggers."""
        return self._constraint.eager_gbnf if self._constraint else ""

    def lark_grammar(self, tokenizer: Any = None) -> str:
        """`eager_grammar` for llguidance. Only with a tokenizer can a marker be written as its special token."""
        if not self._constraint:
            return ""
        return self._constraint.lark(None if tokenizer is None else self._resolve(tokenizer))

    def sampler_triggers(self) -> tuple[list[str], list[int]]:
        """The patterns and token ids for llama.cpp's lazy grammar sampler."""
        return sampler_triggers(self.grammar_triggers)

    def grammar_sampler(self, tokenizer: Any = None) -> GrammarSampler | None:
        """A new logits processor that holds one generation to the grammar, or None if the output is free."""
        return self._constraint.sampler(self._resolve(tokenizer)) if self._constraint else None

    def llama_server_body(
        self, tokenizer: Any = None, add_bos: bool = False, ids: list[int] | msgspec.Raw | None = None
    ) -> Json:
        """A request for llama-server's `/completion`. Add the sampling fields. `ids` are the prompt's, if known."""
        body = {"prompt": ids or self.tokenize_prompt(tokenizer, add_bos), "preserved_tokens": self.preserved_tokens}
        fields = self._constraint.llama_server_fields() if self._constraint else {}
        return {**body, "stop": self.additional_stops, **fields}

    @cached_property
    def tools(self) -> Mapping[str, Tool]:
        """The offered tools by name, with the caller's own schemas. They are copies, which no other request shares."""
        shared = self._rendered.toolkit.by_name if self._rendered.toolkit else {}
        return {name: replace(tool, parameters=plain(tool.parameters)) for name, tool in shared.items()}

    @property
    def demand(self) -> Demand:
        """What the request demands of the output: its tool choice, response schema or grammar."""
        return self._rendered.request.demand

    @property
    def tokenizer(self) -> Tokenizer:
        """The one last used here, or the model's own."""
        return self._resolve(None)

    @property
    def sampling(self) -> dict[str, float]:
        """The model's own sampling defaults, from its `generation_config.json` or GGUF file."""
        return dict(self._pipeline.sampling)

    @property
    def format(self) -> Format:
        return self._rendered.profile.format

    @property
    def format_name(self) -> str:
        return self.format.name

    @property
    def preserved_tokens(self) -> list[str]:
        """The markers that an engine must keep in its text."""
        return list(self.format.markers)

    @property
    def additional_stops(self) -> list[str]:
        """Texts at which an engine may stop. A stop that also occurs inside a turn is left to the parser."""
        return list(self.format.engine_stops)

    @property
    def supports_thinking(self) -> bool:
        return self.format.reasoning is not None

    @property
    def thinking_start_tag(self) -> str:
        return self.format.reasoning.open[0].strip() if self.format.reasoning else ""

    @property
    def thinking_end_tags(self) -> list[str]:
        return list(dict.fromkeys(map(str.strip, self.format.reasoning.close))) if self.format.reasoning else []

    def to_dict(self) -> Json:
        """All the data, ready for JSON."""
        data: Json = msgspec.json.decode(msgspec.json.encode({name: getattr(self, name) for name in _FIELDS}))
        return data

    def parse(
        self, output: str | Sequence[int], is_partial: bool = False, tokenizer: Any = None, repair: bool = True
    ) -> Json:
        """The OpenAI message in the model's text or ids. Raises ParseError for a call that is broken, or cut.

        A slip of one marker is mended and listed under "repairs". Without `repair`, its call is broken.
        """
        return self.events(False, tokenizer, repair).parse(output, is_partial)

    def stream(self, partial_calls: bool = False, tokenizer: Any = None, repair: bool = True) -> Stream:
        """A parser that takes the output in chunks and gives OpenAI deltas."""
        return Stream(self.events(partial_calls, tokenizer, repair))

    def events(self, partial_calls: bool = False, tokenizer: Any = None, repair: bool = True) -> Parser:
        """A parser that takes the output in chunks and gives events, in the order in which the model wrote."""
        rendered, vocabulary = self._rendered, partial(self._resolve, tokenizer)
        tools = rendered.toolkit.by_name if rendered.toolkit and rendered.request.demand.tool_choice != "none" else {}
        format, limits = rendered.profile.format, self._pipeline.limits
        return Parser(format, self._opening, tools, self._new_id, vocabulary, partial_calls, limits, repair)

    def extend(self, completion_ids: Sequence[int], new_messages: Sequence[Any], tokenizer: Any = None) -> ChatParams:
        """The next turn. Its ids start with this prompt's and the sampled ones, unchanged."""
        resolved = self._resolve(tokenizer)
        so_far, parse = self._record(resolved), partial(self.parse, tokenizer=resolved)
        extended = extend(self._pipeline, self._rendered, so_far, parse, completion_ids, new_messages, resolved)
        return ChatParams(self._pipeline, *extended, resolved)

    def rollout(self, completion_ids: Sequence[int] = (), tokenizer: Any = None, add_bos: bool = False) -> Encoded:
        """This prompt's ids and then `completion_ids`, with a mask of those and of all that `extend` was given."""
        resolved = self._resolve(tokenizer)
        prompt = self.tokenize_prompt(resolved, add_bos)
        return self._record(resolved).encoded(self._rendered, prompt, completion_ids, resolved)

    def _record(self, tokenizer: Tokenizer) -> Rollout:
        return self._rollout or Rollout.start(self._rendered, self.tokenize_prompt(tokenizer))

    def without_history(self) -> ChatParams:
        """A copy that holds the prompt and not the messages. It has grammars and parses, but cannot extend."""
        rendered, copy = self._rendered, ChatParams.__new__(ChatParams)
        request = replace(rendered.request, messages=[], documents=None)
        vars(copy).update(vars(self), _opening=self._opening, _past_calls=self._past_calls)
        copy._rendered = replace(rendered, request=request, variables={})
        return copy

    @property
    def image_sources(self) -> list[str]:
        """The text that each image part of the messages has as its source, in the order that the template got them."""
        contents = [message.get("content") for message in self._rendered.variables["messages"]]
        parts = [part for content in contents if type(content) is list for part in content]
        sources = [part.get(part["type"]) for part in parts if part.get("type") in MEDIA["image"]]
        return [str(source.get("url") if type(source) is dict else source) for source in sources]

    def after_reasoning(self) -> ChatParams:
        """The same turn, with the grammar and parser for what follows its reasoning, once the caller has closed it."""
        rest = ChatParams.__new__(ChatParams)
        vars(rest).update(vars(self), _opening=Opening(reasoned=True))
        if self._constraint:
            rest._constraint = self._rendered.constraint(rest._opening)
        return rest

    def _repr_html_(self) -> str:
        with suppress(LoadError):
            self._tokenizer = self._resolve(None)
        tokens = (self.tokenize_prompt(), self._tokenizer) if self._tokenizer else None
        return html([reports.prompt_report(self.prompt_parts, self.format, self.adaptations, tokens)])

    @cached_property
    def _opening(self) -> Opening:
        return self._rendered.opening()

    def _new_id(self, name: str, index: int) -> str:
        """Parsing an output again gives the same ids, which is how `extend` ties results to calls."""
        ids, dialect = self._call_ids, self._rendered.profile.dialect
        return ids.get((name, index)) or ids.setdefault((name, index), new_id(dialect, name, self._past_calls + index))

    @cached_property
    def _past_calls(self) -> int:
        if self._rollout:
            return self._rollout.calls
        return sum(len(message.get("tool_calls") or ()) for message in self._rendered.request.messages)

    def _resolve(self, tokenizer: Any) -> Tokenizer:
        if tokenizer is not None:
            self._tokenizer = self._pipeline.adapt(tokenizer)
        return self._tokenizer or self._pipeline.tokenizer
