"""An OpenAI-compatible server over the library. It holds no chat logic: `apply` and `stream` do that work.

request ──▶ Completion ──▶ Job ──▶ Engine ──▶ Outputs ──▶ Reply ──▶ chunks, or one message
"""

from chatcodec.engines.embedded import Embedded
from chatcodec.engines.upstream import Upstream
from chatcodec.server.app import create_app

__all__ = ["Embedded", "Upstream", "create_app"]
