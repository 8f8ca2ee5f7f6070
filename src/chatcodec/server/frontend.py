"""All the work on a request that comes before the engine: from its bytes to token ids and a grammar.

It runs in a thread, or for a large body in another process (see `workers`). So it keeps no state, and what it returns
pickles and leaves the conversation behind.
"""

from collections.abc import Callable, Mapping
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from chatcodec.base.errors import LimitError, RequestError
from chatcodec.base.records import Json, PromptPart
from chatcodec.engines import ApiError, Facts, Job, Sampling, past_context
from chatcodec.protocols import ClientRequest, responses
from chatcodec.protocols.request import convert, decode, present
from chatcodec.template import ChatTemplate
from chatcodec.tokens.tokenizer import JsonIds

LARGE_BYTES = 256 << 10
"""Up to this size, no single step of decoding, rendering or encoding keeps the interpreter for long."""
CONTAINERS = 1_000_000
"""Of a body. An empty list takes 3 bytes there, and 64 in memory."""
SETTINGS_BYTES = 2 << 20
"""Of a request's fields besides the conversation, such as its tools. The server's own process has to hold these."""
MESSAGES = 100_000
COUNTED_TOKENS = 1 << 18
"""A text is tokenized for a client if it has about this many tokens at most, or twice the context."""
_SLICE = 1 << 16
_CONVERSATION = frozenset(("content", "documents", "input", "instructions", "messages", "prompt", "system", "tokens"))

type Read = Callable[[Json, type[Sampling], Json | None], ClientRequest]


class Asked(Struct, frozen=True):
    """A request as it came in."""

    body: bytes
    read: Read
    facts: Facts | ApiError
    """Or why the engine did not give them. A bad request is the first fault to report, so that is raised late."""
    stored: Mapping[str, bytes] | None = None
    """The stored records that it refers to, once they have been fetched."""

    @property
    def is_large(self) -> bool:
        return len(self.body) + (sum(map(len, self.stored.values())) if self.stored else 0) > LARGE_BYTES


class Wanted(Struct, frozen=True):
    """Ask again with these records."""

    keys: list[str]


class Prepared(Struct, frozen=True):
    request: ClientRequest
    job: Job


class Answer(Struct, frozen=True):
    """Of a route that needs no generation."""

    json: bytes
    ignored: list[str] = []


class _Text(Struct, frozen=True):
    prompt: str | None = None
    content: str | None = None
    add_special_tokens: bool = False
    add_special: bool = False
    parse_special: bool = False


class _Tokens(Struct, frozen=True):
    tokens: list[Annotated[int, Meta(ge=0)]]


class Frontend(Struct, frozen=True):
    template: ChatTemplate
    sampling: type[Sampling]
    defaults: Json

    def prepare(self, asked: Asked) -> Prepared | Wanted:
        request = self._read(asked, _decode(asked))
        if isinstance(request, Wanted):
            return request
        params, request.fields = self.template.apply(request.fields), {}
        facts = _facts(asked)
        if self._is_far_past(params.prompt, facts.context):
            raise past_context(facts.context, "it has far more; shorten it")
        job = Job.create(
            self.template,
            params.without_history() if asked.is_large else params,
            facts,
            max_tokens=request.max_tokens,
            sampling=request.sampling,
            top_logprobs=request.top_logprobs,
            thinking_budget=request.thinking_budget,
            images=request.images_for(params),
            model=request.model,
        )
        return Prepared(request, job)

    def render(self, asked: Asked) -> Answer:
        prepared = self.prepare(asked)
        assert isinstance(prepared, Prepared)  # Chat Completions refers to nothing.
        params = prepared.job.params
        answer = {
            "token_ids": prepared.job.prompt.json,
            "grammar": params.grammar,
            "grammar_lazy": params.grammar_lazy,
            "grammar_triggers": params.grammar_triggers,
            "preserved_tokens": params.preserved_tokens,
            "additional_stops": params.additional_stops,
        }
        return Answer(msgspec.json.encode(answer), prepared.request.ignored)

    def count_tokens(self, asked: Asked) -> Answer | Wanted:
        request = self._read(asked, _decode(asked))
        if isinstance(request, Wanted):
            return request
        ids = self._encode(asked, self.template.apply(request.fields).prompt_parts, _facts(asked).add_bos)
        kind = {"object": "response.input_tokens"} if asked.read is responses.read else {}
        return Answer(msgspec.json.encode({**kind, "input_tokens": ids.count}), request.ignored)

    def tokenize(self, asked: Asked) -> Answer:
        """Takes vLLM's fields and llama-server's. Text is input, and gives no control token, unless `parse_special`."""
        fields = present(_decode(asked))
        if "messages" in fields:
            fields.pop("add_special_tokens", None)  # A chat's prompt has what the engine would be sent.
            request = self._read(asked, fields)
            assert isinstance(request, ClientRequest)
            ids = self._encode(asked, self.template.apply(request.fields).prompt_parts, _facts(asked).add_bos)
        else:
            given = convert(fields, _Text)
            if (text := given.content if given.prompt is None else given.prompt) is None:
                raise RequestError("must be the text to tokenize, unless there are `messages`", "prompt")
            add_bos = (given.add_special_tokens or given.add_special) and _facts(asked).add_bos
            ids = self._encode(asked, [PromptPart(text, not given.parse_special)], add_bos)
        context = asked.facts.context if isinstance(asked.facts, Facts) else None
        return Answer(msgspec.json.encode({"tokens": ids.json, "count": ids.count, "max_model_len": context}))

    def detokenize(self, asked: Asked) -> Answer:
        tokenizer = self.template.tokenizer
        tokens = convert({"tokens": _decode(asked).get("tokens")}, _Tokens).tokens
        if max(tokens, default=0) >= tokenizer.size:
            raise RequestError(f"must be token ids, from 0 to {tokenizer.size - 1}", "tokens")
        if len(tokens) > CONTAINERS:
            raise LimitError(f"at most {CONTAINERS} tokens are decoded at once")
        text = tokenizer.decode(tokens)
        return Answer(msgspec.json.encode({"prompt": text, "content": text}))

    def _read(self, asked: Asked, body: Json) -> ClientRequest | Wanted:
        if asked.read is not responses.read:
            request = asked.read(body, self.sampling, self.defaults)
        elif asked.stored is None and (keys := responses.stored_keys(body)):
            return Wanted(keys)
        else:
            request = responses.read(body, self.sampling, self.defaults, asked.stored)
        if type(messages := request.fields["messages"]) is list and len(messages) > MESSAGES:
            raise LimitError(f"the request has more than {MESSAGES} messages")
        request.ignored = [name[:60] for name in request.ignored[:20]]
        return request

    def _is_far_past(self, text: str, limit: int) -> bool:
        """Megabytes of text take seconds and a gigabyte to tokenize. So a long one is first counted in slices, until it
        is past the limit by more than the cuts could explain. A text that may fit, as most do, is not counted here.
        """
        count, tokenizer = 0, self.template.tokenizer
        for start in range(0, len(text), _SLICE) if len(text) > max(5 * limit, LARGE_BYTES) else ():
            count += tokenizer.encode_json([PromptPart(text[start : start + _SLICE], False)]).count
            if count > limit * 1.25 + 1000:
                return True
        return False

    def _encode(self, asked: Asked, parts: list[PromptPart], add_bos: bool) -> JsonIds:
        limit = max(COUNTED_TOKENS, 2 * asked.facts.context if isinstance(asked.facts, Facts) else 0)
        if asked.is_large and self._is_far_past("".join([part.text for part in parts]), limit):
            raise LimitError(f"the text has far more than {limit} tokens, which is the most that this server counts")
        return self.template.tokenizer.encode_json(parts, add_bos, bos=self.template.special_tokens.get("bos_token"))


def _facts(asked: Asked) -> Facts:
    if isinstance(asked.facts, ApiError):
        raise asked.facts
    return asked.facts


def _decode(asked: Asked) -> dict[str, Any]:
    if not asked.is_large:
        return decode(asked.body)
    texts = asked.body, *(asked.stored or {}).values()
    if sum(text.count(b"[") + text.count(b"{") for text in texts) > CONTAINERS:
        raise LimitError(f"the request has more than {CONTAINERS} opening brackets and braces")
    body = decode(asked.body)
    if len(msgspec.json.encode({key: body[key] for key in body if key not in _CONVERSATION})) > SETTINGS_BYTES:
        raise LimitError(
            f"the request's tools, schemas and other settings are past the limit of {SETTINGS_BYTES} bytes"
        )
    return body
