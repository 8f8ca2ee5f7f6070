"""Reads templates and named tokens from a GGUF file's metadata. Weights are never touched, and lists only stepped over.

Every length is checked against the size of the file before it is used, so the work is bounded by that size.
"""

import mmap
import struct
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from chatcodec.base.errors import LoadError
from chatcodec.loading.files import unreadable
from chatcodec.loading.model import ModelSource, sampling_defaults

_MAGIC = b"GGUF"
_VERSIONS = (2, 3)
_STRING, _ARRAY = 8, 9
_NUMBERS = {0: "B", 1: "b", 2: "H", 3: "h", 4: "I", 5: "i", 6: "f", 7: "?", 10: "Q", 11: "q", 12: "d"}
_MAX_KEYS = 100_000
_MAX_STRINGS = 5_000_000
_MAX_TEXT = 16 << 20
_STRIDE = 1024

_TEMPLATE = "tokenizer.chat_template"
_TOKENS = "tokenizer.ggml.tokens"
_SAMPLING = {
    "temperature": "temp",
    "top_p": "top_p",
    "top_k": "top_k",
    "min_p": "min_p",
    "repetition_penalty": "penalty_repeat",
}
_MERGES = "tokenizer.ggml.merges"
_TEXTS = (_TEMPLATE, "tokenizer.ggml.model", "tokenizer.ggml.pre")
_NAMED = {
    "bos_token": "bos",
    "eos_token": "eos",
    "unk_token": "unknown",
    "sep_token": "seperator",  # The format's own spelling.
    "pad_token": "padding",
    "mask_token": "mask",
}
_ENDS = ("eos", "eot", "eom")


def is_gguf(path: Path) -> bool:
    """By its name or, as Ollama's blobs have no suffix, by its first bytes. A buffer would read 128 KB for these 4."""
    try:
        if not path.is_file():  # A pipe can be read only once.
            return False
        with path.open("rb", buffering=0) as file:
            return path.suffix.lower() == ".gguf" or file.read(len(_MAGIC)) == _MAGIC
    except OSError as error:
        raise unreadable(path, error) from None


def read_gguf(path: Path, overrides: Mapping[str, object] | None = None) -> ModelSource:
    """`overrides` replace metadata values, as llama.cpp's `kv_overrides` do."""
    with _mapped(path) as data:
        return scan(data, str(path), overrides)


def check_vocabulary(path: Path) -> None:
    """Refuse a vocabulary on which llama.cpp would abort the process, or fail without a reason."""
    with _mapped(path) as data:
        header = _Header(data, str(path))
        header.read_values()
        # llama.cpp reads a token up to its first NUL, and names the empty ones itself.
        tokens = [text for token in header.texts(_TOKENS) if (text := token.partition(b"\0")[0])]
        if not tokens:
            raise LoadError(f"{path} has no vocabulary")
        if len(set(tokens)) < len(tokens):
            raise header.corrupt("its vocabulary lists a token twice")


def read_merges(path: Path) -> tuple[dict[str, object], list[str], list[str]]:
    """The metadata by key, the tokens, and the merges. Bytes that are not UTF-8 are escaped."""
    with _mapped(path) as data:
        header = _Header(data, str(path))
        values = header.read_values()
        tokens, merges = (
            [text.decode(errors="backslashreplace") for text in header.texts(key)] for key in (_TOKENS, _MERGES)
        )
        return values, tokens, merges


@contextmanager
def _mapped(path: Path) -> Iterator[mmap.mmap]:
    try:
        with path.open("rb", buffering=0) as file:
            if file.read(len(_MAGIC)) != _MAGIC:
                raise LoadError(f"{path} is not a GGUF file: it does not start with 'GGUF'; download it again")
            with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
                yield data
    except OSError as error:
        raise unreadable(path, error) from None


def scan(data: bytes | mmap.mmap, name: str, overrides: Mapping[str, object] | None = None) -> ModelSource:
    header = _Header(data, name)
    values = header.read_values() | dict(overrides or {})

    def token(kind: str) -> str | None:
        return header.token(values.get(f"tokenizer.ggml.{kind}_token_id"))

    templates = {}
    for key, value in values.items():
        if key == _TEMPLATE or key.startswith(f"{_TEMPLATE}."):
            if not isinstance(value, str):
                raise header.corrupt("a chat template is not text")
            templates[key[len(_TEMPLATE) + 1 :] or "default"] = value
    named = {variable: text for variable, kind in _NAMED.items() if (text := token(kind)) is not None}
    sampling = sampling_defaults({name: values.get(f"general.sampling.{key}") for name, key in _SAMPLING.items()})
    return ModelSource(templates, named, tuple(dict.fromkeys(filter(None, map(token, _ENDS)))), sampling)


class _Header:
    def __init__(self, data: bytes | mmap.mmap, name: str) -> None:
        self._data = data
        self._name = name
        self._at = len(_MAGIC)
        # Only the version, a small number, shows the byte order.
        self._order = ">" if data[4:6] == b"\0\0" else "<"
        self._lists: dict[str, tuple[int, list[int]]] = dict.fromkeys((_TOKENS, _MERGES), (0, [0]))
        """How many texts each has, and where every `_STRIDE`th starts, so that one is found without reading all."""

    def read_values(self) -> dict[str, object]:
        """The tokenizer's numbers and texts by key. A list's value is None."""
        if (version := self._number("I")) not in _VERSIONS:
            raise LoadError(f"{self._name} has GGUF version {version}; only versions 2 and 3 can be read")
        self._number("Q")  # The count of tensors.
        if (count := self._number("Q")) > _MAX_KEYS:
            raise self.corrupt(f"it claims {count} metadata keys")
        values: dict[str, object] = {}
        for _ in range(count):
            key, kind = self._text(), self._number("I")
            if kind == _ARRAY:
                self._skip_list(key)
                values[key] = None
            elif kind != _STRING:
                values[key] = self._number(self._code(kind))
            elif key.startswith(_TEXTS):
                values[key] = self._text()
            else:
                self._skip_texts(1)
        return values

    def token(self, number: object) -> str | None:
        """Converters write an id outside the vocabulary for a token that the model lacks."""
        count, offsets = self._lists[_TOKENS]
        if type(number) is not int or not 0 <= number < count:
            return None
        self._at = offsets[number // _STRIDE]
        self._skip_texts(number % _STRIDE)
        return self._text()

    def texts(self, key: str) -> Iterator[bytes]:
        length, data = struct.Struct(self._order + "Q").unpack_from, self._data
        count, (at, *_) = self._lists[key]
        for _ in range(count):
            start = at + 8
            at = start + length(data, at)[0]
            yield data[start:at]

    def corrupt(self, reason: str) -> LoadError:
        return LoadError(f"{self._name} is a corrupt GGUF file: {reason}; download or convert it again")

    def _truncated(self) -> LoadError:
        return LoadError(f"{self._name} is a truncated or corrupt GGUF file: it ends mid-header; download it again")

    def _advance(self, size: int) -> int:
        start = self._at
        self._at += size
        if self._at > len(self._data):
            raise self._truncated()
        return start

    def _code(self, kind: int) -> str:
        if kind not in _NUMBERS:
            raise self.corrupt(f"unexpected value type {kind} before byte {self._at}")
        return _NUMBERS[kind]

    def _number(self, code: str) -> int:
        layout = self._order + code
        number: int = struct.unpack_from(layout, self._data, self._advance(struct.calcsize(layout)))[0]
        return number

    def _text(self) -> str:
        size = self._number("Q")
        start = self._advance(size)
        if size > _MAX_TEXT:
            raise self.corrupt(f"the text at byte {start} claims {size} bytes")
        try:
            return self._data[start : self._at].decode()
        except UnicodeDecodeError:
            raise self.corrupt(f"the text at byte {start} is not UTF-8") from None

    def _skip_list(self, key: str) -> None:
        kind, count = self._number("I"), self._number("Q")
        if kind != _STRING:
            self._advance(count * struct.calcsize(self._order + self._code(kind)))
            return
        if count > _MAX_STRINGS:
            raise self.corrupt(f"the list before byte {self._at} claims {count} texts")
        offsets = []
        for done in range(0, count, _STRIDE):
            offsets.append(self._at)
            self._skip_texts(min(_STRIDE, count - done))
        if key in self._lists:
            self._lists[key] = count, offsets or [0]

    def _skip_texts(self, count: int) -> None:
        length, data, at = struct.Struct(self._order + "Q").unpack_from, self._data, self._at
        try:
            for _ in range(count):
                at += length(data, at)[0] + 8
        except struct.error, OverflowError:
            raise self._truncated() from None
        self._advance(at - self._at)
