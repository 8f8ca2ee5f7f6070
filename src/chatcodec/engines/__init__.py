"""The engines that generate tokens, behind one interface, `Engine`.

`embedded` runs a GGUF file in this process. `upstream` reaches an engine over HTTP, with a module for each one's API:
`llama_server`, `vllm` and `sglang`. Those two need optional libraries, so they are not imported here.
"""

from chatcodec.engines.engine import Engine, Facts, Job, Output, Sampling
from chatcodec.engines.errors import ApiError, past_context

__all__ = ["ApiError", "Engine", "Facts", "Job", "Output", "Sampling", "past_context"]
