"""Token ids as the parser's input. They become text, but a control token stays apart from its mere spelling."""

import codecs
import re
from collections.abc import Iterable, Iterator, Mapping
from operator import index
from typing import Any, Protocol
from weakref import WeakKeyDictionary

from chatcodec.base.errors import RequestError


class TokenSource(Protocol):
    """What the parser needs of a tokenizer."""

    @property
    def controls(self) -> Mapping[str, int]: ...

    @property
    def size(self) -> int: ...

    @property
    def end_ids(self) -> frozenset[int]: ...

    def token_bytes(self, id: int, /) -> bytes: ...


_LAST_USED: WeakKeyDictionary[TokenSource, tuple[str, list[str]]] = WeakKeyDictionary()
"""For each tokenizer: a Format's literals, and the control tokens in them. Some tokenizers have thousands to try."""


class TokenDecoder:
    """Turns one turn's ids into text, keeping back the bytes of a character that is not yet whole."""

    def __init__(self, source: TokenSource, literals: str) -> None:
        known, used = _LAST_USED.get(source, (None, []))
        if known != literals:
            used = sorted((text for text in source.controls if text.strip() and text in literals), key=len)
            _LAST_USED[source] = literals, used
        self.source = source
        self.markers = source.end_ids.union(map(source.controls.__getitem__, used))
        self.controls = re.compile("|".join(map(re.escape, reversed(used)))) if used else None
        self._size, self._token_bytes = source.size, source.token_bytes
        self._decode = codecs.getincrementaldecoder("utf-8")("replace").decode

    def text_of(self, token: int) -> str:
        """What a token that is no marker adds."""
        return self._decode(self._bytes(token))

    def peek(self, ids: Iterable[int]) -> str:
        """The text of ids that are not fed yet. A part of a character is U+FFFD."""
        return b"".join(map(self._bytes, ids)).decode(errors="replace")

    def pieces(self, ids: Iterable[int]) -> Iterator[tuple[str, int | None]]:
        """Each marker's text with its id, and the runs of text between them."""
        run: list[bytes] = []
        for token in ids:
            if token in self.markers:
                yield self._decode(b"".join(run), True), None
                yield self._token_bytes(token).decode(errors="replace"), token
                run.clear()
            else:
                run.append(self._bytes(token))
        yield self._decode(b"".join(run)), None

    def rest(self) -> str:
        return self._decode(b"", True)

    def _bytes(self, token: int) -> bytes:
        # An embedding may be padded past the vocabulary, so a model can sample an id that has no token.
        return self._token_bytes(token) if token < self._size else b""


def ids_of(chunk: Any) -> list[int]:
    """Takes what engines hand out too: numpy's and torch's integers and arrays."""
    if type(chunk) is list and len(chunk) == 1 and type(chunk[0]) is int:
        return chunk
    try:
        if isinstance(chunk, bytes | bytearray):
            raise TypeError
        chunk = chunk.tolist() if hasattr(chunk, "tolist") else chunk
        return [chunk] if isinstance(chunk, int) else list(map(index, chunk))
    except TypeError:
        raise RequestError(
            f"output must be text, a token id or a list of ids, not this {type(chunk).__name__}"
        ) from None
