"""A tokenizer that no input can make emit a control token.

A prompt is split at the template's control tokens, and each piece between them is encoded whole, as plain text. So
ordinary text gets the tokenizer's own ids, and a piece that an earlier turn already had comes from a cache.

A control token is an added token that is flagged special, or shaped `<|…|>`, or written by the template or its Format.
Any other added token is a *word*, which input may use. A tokenizer that was given no template cannot tell the two
apart, so it takes them all for control tokens.
"""

__lazy_modules__ = ["chatcodec.tokens.guidance", "llguidance"]

import re
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache, cached_property, lru_cache, partial
from itertools import accumulate
from types import MappingProxyType
from typing import Any

import msgspec
from llguidance import LLTokenizer

from chatcodec.base.errors import RequestError
from chatcodec.base.records import PromptPart
from chatcodec.tokens.cache import TextCache
from chatcodec.tokens.guidance import guidance_tokenizer
from chatcodec.tokens.splitting import Finder, Splitter, fit
from chatcodec.tokens.vocabulary import AFTER_TOKEN, JOINED_RIGHT, MID_TEXT, TEXT_START, PlainEncoder, Vocabulary

_CACHE_BYTES = 64 << 20
_BYTES_PER_ID = 40
_GUIDANCES = 4
_TEMPLATES = 64
_VARIANTS = 8
_BARRED = re.compile(r"<[|｜].*[|｜]>", re.DOTALL)
_CONTEXT = 64
"""Characters before a cut that are enough for a normalizer to treat what follows as it does in the whole piece."""


type _Encoders = Callable[[int], PlainEncoder]


class JsonIds(msgspec.Struct, frozen=True):
    """A list of ids as JSON text, which msgspec writes as it is."""

    count: int
    json: msgspec.Raw


class _Caches[Ids](dict[int, TextCache[Ids]]):
    """By edges, a cache of pieces' ids in some form. Edges that are encoded alike share one."""

    def __init__(self, encoder: _Encoders, form: Callable[[list[int]], Ids], weigh: Callable[[Ids], int]) -> None:
        self._encoder = encoder
        self._form = form
        self._weigh = weigh
        self._by_encoder: dict[PlainEncoder, TextCache[Ids]] = {}

    def __missing__(self, edges: int) -> TextCache[Ids]:
        encode, form = _checked(encoder := self._encoder(edges)), self._form
        pieces = TextCache(lambda piece: form(encode(piece)), self._weigh, _CACHE_BYTES)
        return self.setdefault(edges, self._by_encoder.setdefault(encoder, pieces))


class Tokenizer:
    """Made by `load_tokenizer` or `as_tokenizer`. It is thread-safe, and pickles without its caches."""

    def __init__(
        self, vocabulary: Vocabulary, bos_id: int | None, end_ids: Iterable[int], words: frozenset[int] = frozenset()
    ) -> None:
        self.size = vocabulary.size
        """One more than the highest id."""
        self.bos_id = bos_id
        self.end_ids = frozenset(number for number in end_ids if 0 <= number < self.size)
        """The ids that end a generation, as far as the model's files say."""
        controls = [marker for marker in vocabulary.markers if marker.id not in words]
        self.controls: Mapping[str, int] = MappingProxyType({control.text: control.id for control in controls})
        """The id of each control token, by its text."""
        self.special_ids = vocabulary.special_ids
        """The added tokens that are flagged special."""
        fixed = {*self.special_ids, *self.end_ids, bos_id}
        self.unflagged = frozenset(
            m.id for m in vocabulary.markers if m.id not in fixed and not _BARRED.fullmatch(m.text)
        )
        """The added tokens that are control tokens only for a template that writes them."""
        self.splitter = Splitter(controls)
        self._vocabulary, self._words, self._plain = vocabulary, words, self
        self._controls_by_id = {control.id: control for control in controls}
        by_edges = cache(partial(vocabulary.encoders, frozenset(self._controls_by_id)))
        self.encoder: _Encoders = lambda edges: by_edges()(edges)
        """Given some edges, the encoder of pieces that have them."""
        self.cache = _Caches(self.encoder, lambda ids: ids, lambda ids: len(ids) * _BYTES_PER_ID).__getitem__
        """Given some edges, the ids of pieces that have them."""
        self._json_caches = _Caches(self.encoder, _as_json, lambda ids: len(ids[1]))

    def __reduce__(self) -> tuple[Any, ...]:
        return _restore, (self._vocabulary, self.bos_id, tuple(sorted(self.end_ids)), tuple(sorted(self._words)))

    def for_template(self, written: str) -> Tokenizer:
        """This vocabulary under a template that writes the given text: the unflagged tokens that it lacks are words.

        Templates that write the same tokens get the same tokenizer, and so share its caches.
        """
        plain = self._plain
        return plain._with_words(plain._words_of(written))

    @cached_property
    def _words_of(self) -> Callable[[str], frozenset[int]]:
        layout, unflagged = Finder(self._vocabulary.markers).layout, self.unflagged
        return lru_cache(_TEMPLATES)(lambda written: unflagged - {control.id for control, _ in layout(written)[1]})

    @cached_property
    def _with_words(self) -> Callable[[frozenset[int]], Tokenizer]:
        def variant(words: frozenset[int]) -> Tokenizer:
            made = Tokenizer(self._vocabulary, self.bos_id, self.end_ids, words) if words else self
            made._plain = self
            return made

        return lru_cache(_VARIANTS)(variant)

    def encode(
        self,
        parts: Sequence[PromptPart],
        add_bos: bool = False,
        *,
        bos: str | None = None,
        continues: bool = False,
        after: int | None = None,
    ) -> list[int]:
        """The ids of a prompt. Only text that is not input can become a control token.

        With `add_bos` they start with exactly one BOS: the token named `bos`, or else the tokenizer's, if it has one.
        With `continues` the text follows earlier ids, and no space is put before it. Better still is to give the last
        of those ids as `after`: text that follows a control token is then encoded just as in a whole prompt.
        """
        pieces, controls = self.splitter.split(parts)
        edges = MID_TEXT if continues or after is not None else TEXT_START
        before = None if after is None else self._controls_by_id.get(after)
        ids: list[int] = []
        if self.splitter.is_simple:
            if pieces[0]:
                ids += self.cache(AFTER_TOKEN if before else edges)[pieces[0]]
            cached = self.cache(AFTER_TOKEN)
            for control, piece in zip(controls, pieces[1:], strict=True):
                ids.append(control.id)
                ids += cached[piece]
        else:
            for _, piece, piece_edges, _, closer in fit(pieces, controls, edges, before):
                ids += self.cache(piece_edges)[piece]
                if closer:
                    ids.append(closer.id)
        if add_bos:
            self._start_with_bos(ids, bos)
        return ids

    def encode_json(self, parts: Sequence[PromptPart], add_bos: bool = False, *, bos: str | None = None) -> JsonIds:
        """The ids of `encode`, ready to send. Pieces are cached as text, so a known one costs nothing for each id."""
        head: list[int] = []
        texts, count = [], 0
        for _, piece, edges, _, closer in fit(*self.splitter.split(parts), TEXT_START, None):
            if piece:
                size, text = self._json_caches[edges][piece]
                count += size
                texts.append(text)
            if closer and not count:
                head.append(closer.id)
            elif closer:
                count += 1
                texts.append(b"%d" % closer.id)
        if add_bos:
            self._start_with_bos(head, bos)
        listed = b",".join(filter(None, [_as_json(head)[1], *texts]))
        return JsonIds(len(head) + count, msgspec.Raw(b"[%b]" % listed))

    def encode_cut(
        self, parts: Sequence[PromptPart], cuts: Sequence[int], add_bos: bool = False, *, bos: str | None = None
    ) -> tuple[list[int], list[tuple[int, int]]]:
        """The ids, and for each ascending character offset, how many tokens end at or before it and start before it.

        The two counts differ where a token lies across the offset. Whitespace that a token swallows belongs to none.
        """
        ids: list[int] = []
        counts: list[tuple[int, int]] = []
        for start, piece, edges, control_start, control in fit(*self.splitter.split(parts), TEXT_START, None):
            piece_ids, done = self.cache(edges)[piece], len(ids)
            counts += [(done, done)] * (bisect_right(cuts, start, len(counts)) - len(counts))
            if inside := cuts[len(counts) : bisect_left(cuts, start + len(piece), len(counts))]:
                located = self._locate(piece, edges, piece_ids, [cut - start for cut in inside])
                counts += [(done + ended, done + started) for ended, started in located]
            ids += piece_ids
            if control:
                done = len(ids)
                while len(counts) < len(cuts) and (cut := cuts[len(counts)]) < control_start + len(control.text):
                    counts.append((done, done + (cut > control_start)))
                ids.append(control.id)
        counts += [(len(ids), len(ids))] * (len(cuts) - len(counts))
        if add_bos and (added := self._start_with_bos(ids, bos)):
            counts = [(max(ended + added, 0), max(started + added, 0)) for ended, started in counts]
        return ids, counts

    def token_bytes(self, token: int) -> bytes:
        """What a token adds to a text. A control token gives its own text."""
        try:
            if token >= 0:
                return self._table[token]
        except IndexError, TypeError:
            pass
        raise RequestError(f"{token!r:.40} is not a token id of this tokenizer, whose ids are 0 to {self.size - 1}")

    def decode(self, ids: Iterable[int]) -> str:
        """The text that the ids add to a prompt, with control tokens and any leading space."""
        return b"".join(map(self.token_bytes, ids)).decode(errors="replace")

    def guidance(self, end_ids: frozenset[int]) -> LLTokenizer:
        """This vocabulary for llguidance. Every control token is special there, and `end_ids` end a grammar."""
        if not end_ids:
            raise RequestError("no token is known to end the output: give the template an eos_token")
        return self._guidance(end_ids)

    @cached_property
    def _guidance(self) -> Callable[[frozenset[int]], LLTokenizer]:
        table, controls, encode = self._table, list(self._controls_by_id), self.encoder(MID_TEXT)
        return lru_cache(_GUIDANCES)(lambda end_ids: guidance_tokenizer(table, controls, end_ids, encode))

    @cached_property
    def _table(self) -> list[bytes]:
        table = self._vocabulary.token_table()
        for text, number in self.controls.items():
            table[number] = text.encode()
        return table

    def _start_with_bos(self, ids: list[int], bos: str | None) -> int:
        """Returns how many ids that added, which is negative where the prompt had several."""
        number = self.controls.get(bos or "", self.bos_id)
        if number is None:
            return 0
        present = next((index for index, token in enumerate(ids) if token != number), len(ids))
        ids[:present] = [number]
        return 1 - present

    def _locate(self, piece: str, edges: int, ids: list[int], cuts: list[int]) -> list[tuple[int, int]]:
        """The counts of `encode_cut` within one piece, by finding each cut in the bytes that the tokens spell."""
        data = piece.encode()
        # A cut is usually near the start. A token spells at least one byte, so later tokens cannot matter.
        tokens = list(map(self._table.__getitem__, ids[: len(piece[: cuts[-1]].encode()) + 2]))
        spelled = b"".join(tokens)
        spans = zip([0, *cuts], cuts, strict=False)
        fits = bytes.startswith if len(tokens) < len(ids) and spelled.strip() else bytes.__eq__
        if (is_same := fits(data, spelled)) or fits(b" " + data, spelled):
            steps = [len(piece[start:end].encode()) for start, end in spans]
            steps[0] += not is_same
        else:
            tokens = list(map(self._table.__getitem__, ids))
            # A normalizer or a dropped byte came between, so measure what each stretch adds to its context.
            encode, table = self.encoder(edges | JOINED_RIGHT), self._table
            steps = []
            for start, end in spans:
                anchor = max(start - _CONTEXT, 0)
                sizes = [sum(len(table[token]) for token in encode(piece[anchor:stop])) for stop in (end, start)]
                steps.append(max(sizes[0] - sizes[1], 0))
        bounds = [0, *accumulate(map(len, tokens))]
        return [(bisect_right(bounds, at) - 1, min(bisect_left(bounds, at), len(ids))) for at in accumulate(steps)]


def _checked(encoder: PlainEncoder) -> Callable[[str], list[int]]:
    def encode(piece: str) -> list[int]:
        if not piece.isascii():
            try:
                piece.encode()
            except UnicodeEncodeError as error:
                near = ascii(piece[max(error.start - 20, 0) : error.start + 1])
                raise RequestError(
                    f"the text {near} ends in a lone surrogate, which is not Unicode; remove it"
                ) from None
        return encoder(piece) if piece else []

    return encode


def _as_json(ids: list[int]) -> tuple[int, bytes]:
    return len(ids), msgspec.json.encode(ids)[1:-1]


_restored = lru_cache(maxsize=2)(Tokenizer)


def _restore(vocabulary: Vocabulary, bos_id: int | None, end_ids: tuple[int, ...], words: tuple[int, ...]) -> Tokenizer:
    """A worker unpickles the same tokenizer with every task, and builds it once. dill would copy a cached function."""
    return _restored(vocabulary, bos_id, end_ids)._with_words(frozenset(words))
