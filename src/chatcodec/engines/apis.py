"""The engines that `Upstream` can reach, by the names that `--engine` takes."""

from chatcodec.engines.http_api import HttpApi
from chatcodec.engines.llama_server import LlamaServer
from chatcodec.engines.sampling import Sampling
from chatcodec.engines.sglang import Sglang
from chatcodec.engines.vllm import Vllm

APIS: dict[str, type[HttpApi]] = {"llama.cpp": LlamaServer, "vllm": Vllm, "sglang": Sglang}
ENGINE_FIELDS = frozenset(name for api in APIS.values() for name in api.sampling.__struct_fields__).difference(
    Sampling.__struct_fields__
)
"""The sampling fields that only some engines take."""
