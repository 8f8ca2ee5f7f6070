"""One turn as the client gets it: the parser's deltas, cut at the request's stops and checked against its demands."""

from collections.abc import Iterator

from chatcodec.base.errors import RequestError
from chatcodec.base.records import Json
from chatcodec.engines import ApiError, Output
from chatcodec.params import ChatParams
from chatcodec.protocols.checks import Checks
from chatcodec.protocols.stops import Stops


class Reply:
    """`message` is what the deltas add up to. Stops count in content only, so they never cut reasoning or a call."""

    def __init__(self, params: ChatParams, stops: list[str]) -> None:
        self._stream = params.stream()
        self._checks = Checks(params)
        self._stops = Stops(stops)
        self._content: list[str] = []
        self._reasoning: list[str] = []
        self._calls: list[Json] = []
        self._is_cut = False
        self.tokens = 0

    @property
    def is_over(self) -> bool:
        """Whether the rest of the generation would be thrown away."""
        return self._stops.found or self._stream.ended

    @property
    def finish_reason(self) -> str:
        if self._is_cut and not self.is_over:
            return "length"
        return "tool_calls" if self._calls else "stop"

    @property
    def message(self) -> Json:
        content = "".join(self._content) or (None if self._calls else "")
        message: Json = {"role": "assistant", "content": content, "refusal": None}
        if self._reasoning:
            message["reasoning_content"] = "".join(self._reasoning)
        if self._calls:
            message["tool_calls"] = self._calls
        return message

    def feed(self, output: Output) -> Iterator[Json]:
        self.tokens, self._is_cut = output.total, output.is_cut
        try:
            deltas = self._stream.feed(output.chunk)
        except RequestError as error:
            raise ApiError(502, f"the engine's vocabulary is not this model's: {error}") from None
        return self._forward(deltas)

    def finish(self) -> Iterator[Json]:
        broken = []
        if not self._stops.found:
            yield from self._forward(self._stream.finish())
        if not self._stops.found:
            yield from self._write(self._stops.release())
            broken = self._stream.message.get("invalid_tool_calls", [])
        if self.finish_reason != "length":
            self._check(broken)
        for call in broken:
            yield from self._write("\n" * bool(self._content) + call["raw"])

    def _check(self, broken: list[Json]) -> None:
        try:
            self._checks.turn("".join(self._content), bool(self._calls), broken)
        except ApiError:
            if self._stops.found:
                raise ApiError(400, "a stop cut the output before it was valid; remove it", param="stop") from None
            raise

    def _forward(self, deltas: list[Json]) -> Iterator[Json]:
        for delta in deltas:
            if "content" in delta:
                yield from self._write(self._stops.feed(delta["content"]))
                if self._stops.found:
                    return
                continue
            yield from self._write(self._stops.release())
            if "reasoning_content" in delta:
                self._reasoning.append(delta["reasoning_content"])
                yield delta
            for call in delta.get("tool_calls", ()):
                self._checks.call(call)
                self._calls.append({key: call[key] for key in ("id", "type", "function")})
                yield {"tool_calls": [{"index": call["index"], **self._calls[-1]}]}

    def _write(self, text: str) -> Iterator[Json]:
        if text:
            self._content.append(text)
            yield {"content": text}
