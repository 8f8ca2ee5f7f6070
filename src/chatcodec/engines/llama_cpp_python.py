"""One job on a `llama_cpp.Llama`, in the calling thread. The embedded engine and the chat handler both run this."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from chatcodec.engines.errors import no_images
from chatcodec.engines.job import Facts, Job, Logprob, Output

type Scores = NDArray[np.float32]
type Processor = Callable[[Any, Scores], Scores]

RANDOM_SEED = 0xFFFFFFFF
_NAMES = {"temperature": "temp", "repetition_penalty": "repeat_penalty", "mirostat": "mirostat_mode"}


def facts_of(llama: Any) -> Facts:
    import llama_cpp

    return Facts(llama.n_ctx(), llama_cpp.llama_vocab_get_add_bos(llama_cpp.llama_model_get_vocab(llama.model)))


class Generation:
    """Making one loads the grammar, and leaves the model alone.

    `processors` and `grammar` are a caller's own logits processors and `LlamaGrammar`.
    """

    def __init__(self, llama: Any, job: Job, processors: Sequence[Processor] = (), grammar: Any = None) -> None:
        if job.images:
            raise no_images("a GGUF file runs here on text alone; serve it with llama-server and --mmproj")
        self._llama = llama
        self._job = job
        self._options = options = {_NAMES.get(key, key): value for key, value in job.sampling.items()}
        options["grammar"] = grammar
        self._seed = options.pop("seed", RANDOM_SEED)
        self._bias: dict[int, float] = options.pop("logit_bias", {})
        sampler = job.params.grammar_sampler()
        self._processors: Sequence[Processor] = [*processors, sampler] if sampler else processors
        self._logprobs: Scores | None = None
        self._fault: Exception | None = None
        # Its own temperature comes after `top_p` and `min_p`, and other engines' before. So ours is applied first, and
        # the penalties that it then subtracts are scaled to match.
        self._temperature = options["temp"] or 1.0
        options["temp"] /= self._temperature
        for penalty in options.keys() & {"frequency_penalty", "presence_penalty"}:
            options[penalty] /= self._temperature

    def outputs(self, is_abandoned: Callable[[], bool] = lambda: False) -> Iterator[Output]:
        """An output for each token."""
        llama, job, prompt = self._llama, self._job, self._job.prompt_ids
        # A long prompt is read a batch at a time, so that it can be given up. `generate` reuses what it has read.
        known = min(llama.longest_token_prefix(llama.eval_tokens, prompt), len(prompt) - 1)
        for end in range(known + llama.n_batch, len(prompt), llama.n_batch):
            if is_abandoned():
                return
            next(llama.generate(prompt[:end], temp=0))
        llama.set_seed(self._seed)
        for total, token in enumerate(llama.generate(prompt, logits_processor=[self._steer], **self._options), 1):
            if self._fault:
                raise self._fault
            is_cut = total == job.max_tokens and token not in job.end_ids
            yield Output([token], total, is_cut, self._logprob(token), known)
            if total == job.max_tokens or token in job.end_ids or is_abandoned():
                return

    def _steer(self, ids: Any, scores: Scores) -> Scores:
        """llama-cpp-python would only print a processor's exception, and sample on. So it is kept for `outputs`."""
        try:
            if self._job.top_logprobs is not None:
                shifted = scores - scores.max()
                self._logprobs = shifted - np.log(np.exp(shifted).sum())
            if self._bias:
                scores[list(self._bias)] += list(self._bias.values())
            for processor in self._processors:
                scores = processor(ids, scores)
            return scores / np.float32(self._temperature)
        except Exception as fault:
            self._fault = fault
            return scores

    def _logprob(self, token: int) -> list[Logprob]:
        """The model's own figures, before any bias, grammar or temperature, as vLLM and llama-server give them."""
        logprobs, count = self._logprobs, self._job.top_logprobs or 0
        if logprobs is None:
            return []
        top = ((int(other), float(logprobs[other])) for other in np.argpartition(-logprobs, count)[:count])
        return [Logprob.of(token, float(logprobs[token]), top, count)]
