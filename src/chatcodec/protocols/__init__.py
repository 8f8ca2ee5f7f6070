"""The wire protocols, with no I/O: `chat` (Chat Completions), `responses` and `messages` (Anthropic's).

Each has `read`, from a client's JSON to a `ClientRequest`, and a `Writer`, from events to its replies:

    body ──read──▶ request ──apply──▶ engine ──Reply──▶ events ──Writer──▶ stream events, or one whole reply
"""

from chatcodec.protocols import chat, messages, responses
from chatcodec.protocols.errors import as_api_error
from chatcodec.protocols.reply import Reply
from chatcodec.protocols.request import ClientRequest
from chatcodec.protocols.writer import Writer

__all__ = ["ClientRequest", "Reply", "Writer", "as_api_error", "chat", "messages", "responses"]
