"""The engines that generate tokens, behind one interface: an `Engine` runs a `Job`, and yields `Output`s.

`embedded` runs a GGUF file in this process. `upstream` reaches an engine over HTTP, with a module for each one's API:
`llama_server`, `vllm` and `sglang`. `upstream` needs an optional library, so it is not imported here.
"""

from chatcodec.engines.apis import ENGINE_FIELDS
from chatcodec.engines.engine import Engine
from chatcodec.engines.errors import ApiError, past_context
from chatcodec.engines.job import Facts, Job, Logprob, Output
from chatcodec.engines.sampling import Sampling

__all__ = ["ENGINE_FIELDS", "ApiError", "Engine", "Facts", "Job", "Logprob", "Output", "Sampling", "past_context"]
