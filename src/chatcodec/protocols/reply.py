"""One turn as a client may have it: the parser's events, cut at the request's stops and checked against its demands.

A cut or broken call must never be run. The parser gives a call's last brace only with its end, and here that piece
waits until the call is valid too. Some clients complete partial JSON, so in a stream, a call that fails after it has
begun is an error.
"""

import secrets
from typing import Literal

from msgspec.structs import replace

from chatcodec.engines import ApiError, Output
from chatcodec.params import ChatParams
from chatcodec.parsing.events import (
    ArgumentText,
    CallBegun,
    CallEnded,
    CallFailed,
    ContentText,
    Event,
    ReasoningText,
    TurnEnded,
)
from chatcodec.protocols.checks import Checks
from chatcodec.protocols.logprobs import ContentLogprobs, Logprobs
from chatcodec.protocols.request import ClientRequest
from chatcodec.protocols.stops import Stops
from chatcodec.protocols.tools import CustomInput

type ReplyEvent = Event | ContentLogprobs
type FinishReason = Literal["stop", "length", "tool_calls", "invalid_tool_call"]

_QUICK_TOKENS = 256


class Reply:
    """`feed` takes an engine's outputs until `is_over`, and `finish` ends the turn. Both give events for a `Writer`.

    Invalid output ends the turn, and `finish` raises an ApiError for it, so the events before it can still be sent.
    """

    def __init__(
        self,
        params: ChatParams,
        request: ClientRequest,
        prompt_tokens: int = 0,
        checks: Checks | None = None,
    ) -> None:
        """The choices of one request can share their `checks`."""
        self._parser = params.events(partial_calls=request.stream)
        self._parser.feed([])  # It sets itself up for ids here, and not in the first `feed`.
        self._request = request
        self._has_tools = bool(params.tools)
        self._checks = checks or Checks(params)
        self._stops = Stops(request.stops)
        self._logprobs = None if request.top_logprobs is None else Logprobs(params.tokenizer)
        self._content: list[str] = []
        self._last_piece = ""
        self._custom: CustomInput | None = None
        self._call_id = ""
        self._is_cut = False
        self.fault: ApiError | None = None
        self._counted = 0
        """The tokens up to the last event. Those from there to a `ReasoningText` count as reasoning."""
        self.prompt_tokens = prompt_tokens
        self.cached_tokens = self.tokens = self.reasoning_tokens = self.calls = self.repairs = 0
        self.failed: list[CallFailed] = []

    @property
    def is_over(self) -> bool:
        """Whether the rest of the generation would be thrown away."""
        return self._parser.ended or self._stops.found is not None or self.fault is not None

    @property
    def stop(self) -> str | None:
        """The request's stop string that ended the turn."""
        return self._stops.found

    @property
    def finish_reason(self) -> FinishReason:
        if self._is_cut and not self.is_over:
            return "length"
        return "invalid_tool_call" if self.failed else "tool_calls" if self.calls else "stop"

    def is_quick(self, output: Output) -> bool:
        """Whether `feed` will surely be quick. A call's values are read by their schema, repaired and validated."""
        return len(output.chunk) <= _QUICK_TOKENS and (not self._has_tools or self._parser.is_plain(output.chunk))

    def feed(self, output: Output) -> list[ReplyEvent]:
        if output.cached or output.prompt_tokens:
            self.cached_tokens = max(self.cached_tokens, output.cached)
            self.prompt_tokens = output.prompt_tokens or self.prompt_tokens
        sent: list[ReplyEvent] = []
        if self._logprobs:
            for logprob in output.logprobs:
                self._logprobs.add(logprob)
        # One token at a time, so that the counts do not depend on which tokens came together.
        for total, token in enumerate(output.chunk, output.total - len(output.chunk) + 1):
            self.tokens = total
            if events := self._parser.feed(token):
                if type(events[0]) is ReasoningText:
                    self.reasoning_tokens += total - self._counted
                self._counted = total
                try:
                    self._forward(events, sent)
                except ApiError as fault:
                    self.fault = fault
                if self.is_over:
                    return sent
        self.tokens, self._is_cut = output.total, output.is_cut
        return sent

    def finish(self) -> list[ReplyEvent]:
        """This can be slow, like a `feed` that is not quick."""
        if self.fault:
            raise self.fault
        sent: list[ReplyEvent] = []
        self._forward(self._parser.finish(), sent)
        if self.finish_reason != "length":
            broken = [{"raw": call.raw, "error": call.error} for call in self.failed]
            try:
                self._checks.turn("".join(self._content), bool(self.calls), broken)
            except ApiError:
                if self.stop is not None:
                    raise ApiError(400, "a stop cut the output before it was valid; remove it", param="stop") from None
                raise
        return sent

    def _forward(self, events: list[Event], sent: list[ReplyEvent]) -> None:
        for after, event in enumerate(events, 1):
            if self._stops.found is not None:
                return
            if type(event) is ContentText:  # Stops count in content only, so they never cut reasoning or a call.
                self._write(self._stops.feed(event.text), sent)
            elif type(event) is ArgumentText:
                if not self._custom and after < len(events) and type(events[after]) is CallEnded:
                    self._last_piece = event.text
                elif text := self._custom.feed(event.text) if self._custom else event.text:
                    sent.append(ArgumentText(event.index, text))
            else:
                self._write(self._stops.release(), sent)
                if type(event) is CallBegun:
                    self._call_id, self._last_piece = event.id or f"call_{secrets.token_hex(12)}", ""
                    self._custom = CustomInput() if self._request.tool(event.name).is_custom else None
                    sent.append(replace(event, id=self._call_id))
                elif type(event) is CallEnded:
                    self._end_call(event, sent)
                elif type(event) is CallFailed:
                    self._fail_call(event, sent)
                else:
                    if type(event) is TurnEnded:  # It also has the repairs that were made between calls.
                        self.repairs = len(event.repairs)
                    sent.append(event)

    def _write(self, text: str, sent: list[ReplyEvent]) -> None:
        if text:
            self._content.append(text)
            if self._logprobs:
                sent.append(self._logprobs.take(text))
            sent.append(ContentText(text))

    def _end_call(self, call: CallEnded, sent: list[ReplyEvent]) -> None:
        rest = self._custom.rest(call.arguments) if self._custom else self._last_piece
        if rest is None:
            return self._fail_call(CallFailed(call.index, call.arguments, "its one argument must be `input`"), sent)
        try:
            self._checks.call(call.to_dict() | {"index": self.calls})
        except ApiError as error:
            self.failed.append(CallFailed(call.index, call.arguments, str(error)))
            raise
        self.calls += 1
        self.repairs += len(call.repairs)
        sent += [ArgumentText(call.index, rest)] * bool(rest) + [replace(call, id=self._call_id)]
        return None

    def _fail_call(self, call: CallFailed, sent: list[ReplyEvent]) -> None:
        self.failed.append(call)
        if self._request.stream and call.index is not None:
            if self.finish_reason == "length":
                raise ApiError(502, "the tokens ran out in the middle of a call; allow more", code="incomplete_call")
            raise ApiError(502, f"the model's output has a broken call ({call.error:.200})", code="invalid_output")
        sent.append(call)
