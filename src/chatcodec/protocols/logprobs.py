"""Log probabilities of the tokens that make up the content, in OpenAI's form."""

from collections import deque

import msgspec
from msgspec import Struct

from chatcodec.base.records import Json
from chatcodec.engines import Logprob
from chatcodec.tokens import Tokenizer


class ContentLogprobs(Struct):
    """Comes just before the `ContentText` that it belongs to.

    Each entry is encoded already: a long reply has a million objects in them, which would stall the collector.
    """

    entries: list[msgspec.Raw]


class Logprobs:
    """Lines the sampled tokens up with the content, which the parser gives later and without markers.

    After the tokens `</think>`, `\\n\\n` and `Hi`, the content "Hi" gets the last entry, and the others are dropped.
    """

    def __init__(self, tokenizer: Tokenizer) -> None:
        self._tokenizer = tokenizer
        self._written = bytearray()
        self._read = 0
        self._waiting: deque[tuple[int, int, Logprob]] = deque()

    def add(self, logprob: Logprob) -> None:
        start = len(self._written)
        self._written += logprob.lead + self._bytes(logprob.token)
        self._waiting.append((start, len(self._written), logprob))

    def take(self, content: str) -> ContentLogprobs:
        """The entries of the tokens that this content is made of. A token goes with the first piece of it."""
        text, written = content.encode(), self._written
        start = self._read if written.startswith(text, self._read) else written.rfind(text, self._read)
        # Bytes that are no UTF-8 have become U+FFFD, and then the content is not found.
        start, self._read = (self._read, len(written)) if start < 0 else (start, start + len(text))
        entries = []
        while self._waiting and self._waiting[0][0] < self._read:
            _, end, logprob = self._waiting.popleft()
            if end > start:
                top = [self._entry(*each) for each in logprob.top]
                entry = self._entry(logprob.token, logprob.logprob, logprob.lead) | {"top_logprobs": top}
                entries.append(msgspec.Raw(msgspec.json.encode(entry)))
        return ContentLogprobs(entries)

    def _bytes(self, token: int) -> bytes:
        """A model can have more outputs than tokens, and sample one that has no text."""
        return self._tokenizer.token_bytes(token) if token < self._tokenizer.size else b""

    def _entry(self, token: int, logprob: float, lead: bytes = b"") -> Json:
        data = lead + self._bytes(token)
        return {"token": data.decode(errors="replace"), "logprob": logprob, "bytes": list(data)}
