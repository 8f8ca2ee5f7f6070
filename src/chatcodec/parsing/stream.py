"""The incremental parser. Chunks of text or token ids go in, and OpenAI deltas come out.

A chunk costs the same however long the output is, any chunking gives the same message, nothing sent is taken back,
and no output makes a stream raise.
"""

import codecs
import inspect
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from operator import index
from typing import Any, Protocol

from chatcodec.base.errors import ParseError, RequestError
from chatcodec.base.limits import DEFAULT_LIMITS, Limits
from chatcodec.base.records import Tool
from chatcodec.formats.opening import Opening
from chatcodec.formats.records import Format
from chatcodec.parsing.calls import CallReader
from chatcodec.parsing.cursor import ARGUMENTS, EAGER, RAW_ARGUMENTS, Cursor, Wait
from chatcodec.parsing.message import CONTENT, REASONING, Message, Text, arguments_delta
from chatcodec.parsing.syntax import syntax_of
from chatcodec.parsing.turn import Turn
from chatcodec.parsing.values import escaped

Chunk = str | int | Sequence[int]

# Nested tags are read by generators inside generators, and Python's stack must hold them all.
_DEEPEST = 200


class Vocabulary(Protocol):
    """What the parser needs of a tokenizer."""

    @property
    def controls(self) -> Mapping[str, int]: ...

    @property
    def end_ids(self) -> frozenset[int]: ...

    def token_bytes(self, id: int, /) -> bytes: ...


class Stream:
    """Parses one turn. `feed` and `finish` return the new deltas; `message` is what they add up to.

    A call is sent once it is whole. With `partial_calls`, its arguments are sent as they come.
    """

    def __init__(
        self,
        format: Format,
        opening: Opening,
        tools: Mapping[str, Tool],
        new_id: Callable[[str, int], str],
        vocabulary: Callable[[], Vocabulary],
        partial_calls: bool = False,
        limits: Limits = DEFAULT_LIMITS,
    ) -> None:
        self._syntax = syntax_of(format, bool(tools))
        self._cursor = cursor = Cursor(opening.written, len(opening.written))
        deltas: list[dict[str, Any]] = []
        content, reasoning = Text(CONTENT, deltas, [], [], cursor.prefilled), Text(REASONING, deltas)
        self._message = message = Message(deltas, content, reasoning, tools, new_id, partial_calls)
        nesting = limits.nesting if limits.nesting < _DEEPEST else _DEEPEST
        calls = CallReader(self._syntax.calls, cursor, message, tools, nesting) if self._syntax.calls else None
        self._turn = Turn(self._syntax, cursor, message, calls)
        self._reader = self._turn.read(opening)
        self._vocabulary = vocabulary
        self._tokens: _Tokens | None = None
        self._pending: list[str] = []
        self._wake, self._field, self._parts = EAGER
        self._index: int | None = None
        self._done = False
        self._end_token = False

    @property
    def ended(self) -> bool:
        """Whether an end-of-turn marker has been seen. Whatever comes after it is ignored."""
        return self._end_token or self._turn.ended

    @property
    def message(self) -> dict[str, Any]:
        """The message so far. It holds whole calls only."""
        if self._field:
            self._advance("")
        return self._message.to_dict()

    def feed(self, chunk: Chunk) -> list[dict[str, Any]]:
        """Take text, a token id, or a sequence of ids."""
        if type(chunk) is not str:
            return self._feed_other(chunk)
        if self._wake(chunk) is None:
            self._pending.append(chunk)
            field = self._field
            if field is None or not chunk:
                return []
            if self._index is None:
                return [{field: chunk}]
            return [arguments_delta(self._index, chunk if field is ARGUMENTS else escaped(chunk))]
        if self._tokens is None or not self._tokens.feeding:
            self._cursor.controls = None  # In text, a control token cannot be told from its spelling.
        self._advance(chunk)
        return self._deltas()

    def finish(self) -> list[dict[str, Any]]:
        """Say that the output is over, and get what was held back."""
        self._advance(self._tokens.decode(b"", True) if self._tokens else "", final=True)
        return self._deltas()

    def _deltas(self) -> list[dict[str, Any]]:
        deltas = self._message.deltas
        sent = deltas[:]
        deltas.clear()
        return sent

    def _advance(self, chunk: str, final: bool = False, control: bool = False) -> None:
        """Run the parser over the chunks that have piled up, and this one."""
        if self._done:
            return
        cursor, pending = self._cursor, self._pending
        piled = "".join(pending)
        pending.clear()
        if self._parts is not None:
            self._parts.append(escaped(piled) if self._field is RAW_ARGUMENTS else piled)
        cursor.extend(piled + chunk, 0 if self._parts is None else len(piled), len(chunk) if control else 0)
        cursor.final = final
        wait: Wait | None = next(self._reader, None)
        self._done = wait is None
        self._wake, self._field, self._parts = wait or EAGER
        self._index = self._message.announced - 1 if self._field in (ARGUMENTS, RAW_ARGUMENTS) else None

    def _feed_other(self, chunk: Any) -> list[dict[str, Any]]:
        if isinstance(chunk, str):
            return self.feed("".join(chunk))
        ids = (chunk,) if type(chunk) is int else _ids(chunk)
        tokens = self._tokens or self._start_tokens()
        deltas: list[dict[str, Any]] = []
        run: list[bytes] = []
        tokens.feeding = True
        try:
            for token in ids:
                if token not in tokens.special:
                    run.append(tokens.token_bytes(token))
                    continue
                deltas += self.feed(tokens.decode(b"".join(run), True))
                run.clear()
                text = tokens.token_bytes(token).decode(errors="replace")
                if token in tokens.end_ids and not (text and text in self._syntax.inner_stops):
                    self._end_token = True
                    stop = text if text in self._syntax.format.stops else ""
                    self._advance(stop, final=True, control=True)
                else:
                    self._advance(text, control=True)
                deltas += self._deltas()
            return deltas + self.feed(tokens.decode(b"".join(run), False))
        finally:
            tokens.feeding = False

    def _start_tokens(self) -> _Tokens:
        vocabulary = self._vocabulary()
        literals = self._syntax.all_literals
        used = sorted((text for text in vocabulary.controls if text.strip() and text in literals), key=len)
        self._tokens = _Tokens(vocabulary, map(vocabulary.controls.__getitem__, used))
        if used and inspect.getgeneratorstate(self._reader) == inspect.GEN_CREATED:
            self._cursor.controls = re.compile("|".join(map(re.escape, reversed(used))))
        return self._tokens


class _Tokens:
    """Turns ids into text, keeping back the bytes of a character that is not yet whole."""

    def __init__(self, vocabulary: Vocabulary, markers: Iterable[int]) -> None:
        self.token_bytes = vocabulary.token_bytes
        self.end_ids = vocabulary.end_ids
        self.special = self.end_ids.union(markers)
        self.decode = codecs.getincrementaldecoder("utf-8")("replace").decode
        self.feeding = False


def _ids(chunk: Any) -> list[int]:
    """Takes what engines hand out too: numpy's and torch's integers and arrays."""
    try:
        if isinstance(chunk, bytes | bytearray):
            raise TypeError
        chunk = chunk.tolist() if hasattr(chunk, "tolist") else chunk
        return [chunk] if isinstance(chunk, int) else list(map(index, chunk))
    except TypeError:
        raise RequestError(
            f"output must be text, a token id or a list of ids, not this {type(chunk).__name__}"
        ) from None


def parse(stream: Stream, output: Chunk, is_partial: bool = False) -> dict[str, Any]:
    """The message in a whole output, read with a new stream. Raises ParseError if a call is broken or cut.

    With `is_partial` more output may come: the call that is under way is shown, with its arguments so far.
    """
    if is_partial:
        stream._message.partial_calls = True
        stream.feed(output)
    elif type(output) is str:
        stream._advance(output, final=True)
    else:
        stream.feed(output)
        stream.finish()
    if stream._field:
        stream._advance("")
    message = stream._message.to_dict(with_drafts=is_partial)
    if invalid := message.get("invalid_tool_calls"):
        raise ParseError(
            f"the output holds an invalid call ({invalid[0]['error']}): {invalid[0]['raw'][:80]!r}", message
        )
    return message
