"""An OpenAI-compatible server over the library. It holds no chat logic: `apply` and `stream` do that work.

request ──▶ Completion ──▶ Job ──▶ Engine ──▶ Outputs ──▶ Reply ──▶ chunks, or one message
"""

from chatcodec.server.app import create_app
from chatcodec.server.embedded import Embedded
from chatcodec.server.upstream import Upstream

__all__ = ["Embedded", "Upstream", "create_app"]
