"""The HTTP server: routes, access, stored responses and metrics. The protocols and the library do the chat's work.

    body ──frontend──▶ request, Job ──▶ Engine ──▶ Outputs ──generation──▶ stream events, or one whole reply

The event loop only moves bytes and tokens. `workers` runs all that can be slow.
"""

from chatcodec.engines import ApiError, Engine, Facts, Job, Logprob, Output, Sampling
from chatcodec.engines.embedded import Embedded
from chatcodec.engines.upstream import Upstream
from chatcodec.server.app import create_app, create_routes
from chatcodec.server.store import MemoryStore, Store, ValkeyStore

__all__ = [
    "ApiError",
    "Embedded",
    "Engine",
    "Facts",
    "Job",
    "Logprob",
    "MemoryStore",
    "Output",
    "Sampling",
    "Store",
    "Upstream",
    "ValkeyStore",
    "create_app",
    "create_routes",
]
