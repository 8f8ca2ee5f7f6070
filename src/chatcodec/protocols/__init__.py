"""The wire protocols, with no I/O: `chat` (Chat Completions), `responses` and `messages` (Anthropic's).

Each has `read`, which turns a client's JSON into one `Request`, and a `Writer`, which turns events into its replies:

    body ──read──▶ Request ──apply──▶ engine ──Reply──▶ events ──Writer──▶ stream events, or one whole reply
"""

from chatcodec.protocols import chat, messages, responses
from chatcodec.protocols.errors import as_api_error
from chatcodec.protocols.reply import Reply
from chatcodec.protocols.request import Request
from chatcodec.protocols.writer import Writer

__all__ = ["Reply", "Request", "Writer", "as_api_error", "chat", "messages", "responses"]
