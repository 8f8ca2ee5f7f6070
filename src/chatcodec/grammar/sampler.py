"""Masks logits so that sampling follows a grammar, on llguidance. It fails closed.

llama-cpp-python swallows an exception in a logits processor and samples on unconstrained. So on any fault the processor
first leaves only the end tokens in the scores that it was given, keeps the fault in `error`, and only then raises it.
"""

import re
from copy import copy
from operator import index
from typing import Any, Self

import numpy as np
from llguidance import LLMatcher, LLParserLimits, LLTokenizer
from numpy.typing import NDArray

from chatcodec.base.cache import MB
from chatcodec.base.errors import ChatError, LimitError, RequestError

# llguidance's own limits suit small grammars. Ours are bounded by `Limits`, and a thousand tools must load.
_LIMITS = LLParserLimits(
    max_items_in_row=200_000,
    initial_lexer_fuel=100_000_000,
    step_lexer_fuel=20_000_000,
    step_max_items=20_000_000,
    max_grammar_size=20_000_000,
    precompute_large_lexemes=False,
    verbose_errors=False,
)
_MOST_BYTES = 256 * MB
_LARGE_COUNT = re.compile(r"(?<!\\x)\{(?:\d*,)?\d{3,}[,\d]*\}")


class GrammarSampler:
    """Follows one generation, from the first token after the prompt. Use `copy` for another thread.

    In a loop of your own, call `mask` and then `accept`. As a logits processor it is called with all ids so far and
    the scores, for one sequence or a batch, and works out what was accepted.
    """

    def __init__(self, tokenizer: LLTokenizer, lark: str) -> None:
        self._size = tokenizer.vocab_size
        self._bytes = self._size + _loaded_size(lark)
        if self._bytes > _MOST_BYTES:
            raise LimitError(f"llguidance would need over {_MOST_BYTES // MB} MB for this grammar; simplify it")
        self._ends = frozenset(tokenizer.eos_tokens)
        self._only_ends = np.ones(self._size, dtype=np.bool_)
        self._only_ends[list(self._ends)] = False
        self._start = LLMatcher(tokenizer, lark, log_level=0, limits=_LIMITS)
        if self._start.is_error():
            raise RequestError(f"llguidance cannot load the grammar: {self._start.get_error()[:300]}", "grammar")
        self.reset()

    def reset(self) -> None:
        """Go back to the start of the output."""
        self._matcher: LLMatcher | None = self._start.deep_copy()
        """None once an end token is accepted."""
        self._prompts: NDArray[Any] | None = None
        self._rows: dict[bytes, LLMatcher | None] = {}
        self.error: ChatError | None = None
        """The fault that ended the generation, if one did."""

    def copy(self) -> Self:
        """An independent sampler in the same state."""
        other = copy(self)
        other._matcher = self._matcher and self._matcher.deep_copy()
        other._rows = {ids: matcher and matcher.deep_copy() for ids, matcher in self._rows.items()}
        return other

    @property
    def nbytes(self) -> int:
        """Its size when new, for caches."""
        return self._bytes

    @property
    def is_done(self) -> bool:
        """Whether an end token has been accepted."""
        return self._matcher is None

    @property
    def is_complete(self) -> bool:
        """Whether the output may end here."""
        return self._matcher is None or self._matcher.is_accepting()

    def mask(self, logits: Any) -> Any:
        """Set the logits of the tokens that cannot come next to minus infinity, in place, and return them."""
        _fill(logits, self._refused(self._matcher, logits.shape[-1]))
        return logits

    def accept(self, token: int) -> None:
        """Move past a token. One that the mask refuses is a RequestError, and changes nothing."""
        if self._matcher is not None:
            if not self._consumes(self._matcher, token := index(token)):
                raise RequestError(f"the grammar does not allow the token {token} here; sample from the masked logits")
            self._matcher = None if token in self._ends else self._matcher

    def __call__(self, input_ids: Any, scores: Any) -> Any:
        """The first call's ids are the prompt. So are later ones that do not go on from it."""
        width = scores.shape[-1]
        scores = scores if isinstance(scores, np.ndarray) else scores.clone()  # transformers may return the raw logits.
        try:
            rows = self._follow(np.atleast_2d(np.asarray(input_ids.cpu() if hasattr(input_ids, "cpu") else input_ids)))
            refused = [self._refused(matcher, width) for matcher in rows]
            _fill(scores, refused[0] if len(refused) == 1 else np.stack(refused))
        except BaseException as fault:
            _fill(scores, self._refused(None, width))
            self.error = fault if isinstance(fault, ChatError) else RequestError(f"the sampler failed: {fault!r}")
            raise
        return scores

    def _follow(self, ids: NDArray[Any]) -> list[LLMatcher | None]:
        """Each row's matcher. Rows are known by what they have generated, since beams change places."""
        prompts = self._prompts
        if prompts is None or not np.array_equal(ids[:, : prompts.shape[1]], prompts):
            return self._restart(ids)
        generated = ids[:, prompts.shape[1] :].astype(np.int64)
        keys = [row.tobytes() for row in generated]
        parents = [key[: -generated.itemsize] for key in keys]
        rows: dict[bytes, LLMatcher | None] = {}
        for row, key, parent in zip(generated, keys, parents, strict=True):
            if key in rows:
                continue
            if key and parent in self._rows:
                matcher, tokens = self._rows[parent], row[-1:].tolist()
                is_shared = len({other for other, its in zip(keys, parents, strict=True) if its == parent}) > 1
                matcher = matcher.deep_copy() if matcher and is_shared else matcher
            else:
                # Speculative decoding steps back, and a caller may skip ahead: such a row is read from its start.
                matcher, tokens = self._start.deep_copy(), row.tolist()
            for token in tokens:
                if matcher is None:
                    if not (key and parent in self._rows) and token not in self._ends and len(ids) == 1:
                        return self._restart(ids)
                    break
                if not self._consumes(matcher, token):
                    # Where too few tokens are allowed, a beam search takes refused ones. Those beams are dead.
                    if len(ids) == 1:
                        raise RequestError(f"the token {token} was sampled although the grammar refused it")
                    matcher = None
                elif token in self._ends:
                    matcher = None
            rows[key] = matcher
        self._rows = rows
        return [rows[key] for key in keys]

    def _restart(self, prompts: NDArray[Any]) -> list[LLMatcher | None]:
        self.reset()
        self._prompts = prompts.copy()
        self._rows = {b"": self._start.deep_copy()}
        return [self._rows[b""]] * len(prompts)

    def _consumes(self, matcher: LLMatcher, token: int) -> bool:
        if token in self._ends:
            return matcher.is_accepting()
        return 0 <= token < self._size and matcher.try_consume_tokens([token]) == 1

    def _refused(self, matcher: LLMatcher | None, width: int) -> NDArray[np.bool_]:
        refused = self._only_ends
        if matcher is not None:
            bits = np.frombuffer(matcher.compute_bitmask(), dtype=np.uint8)
            if matcher.is_error():
                raise RequestError(f"llguidance cannot follow the grammar: {matcher.get_error()[:300]}", "grammar")
            refused = np.unpackbits(~bits, count=self._size, bitorder="little").view(np.bool_)
        # Models pad their output layer, and no id past the vocabulary is a token.
        return (
            refused[:width] if width <= self._size else np.concatenate([refused, np.ones(width - self._size, np.bool_)])
        )


def _loaded_size(lark: str) -> int:
    """llguidance does not tell a grammar's size, so these rates are measured. A count takes rules for each digit."""
    return 200_000 + 70 * len(lark) + 12_000 * sum(map(len, _LARGE_COUNT.findall(lark)))


def _fill(scores: Any, refused: NDArray[np.bool_]) -> None:
    if isinstance(scores, np.ndarray):
        np.copyto(scores, -np.inf, where=refused)
    else:
        import torch

        scores.masked_fill_(torch.from_numpy(refused).to(scores.device), -np.inf)
