"""Refuses a data set's row whose sample would teach something else than the row holds."""

from chatcodec.base.errors import RequestError
from chatcodec.masks.conversation import Conversation, calls_of
from chatcodec.masks.policy import MaskPolicy
from chatcodec.masks.records import Sample
from chatcodec.masks.repairs import APART
from chatcodec.masks.thoughts import LEFT_OUT, split_reasoning, tags_in, text_of


def check_answers(chat: Conversation, turns: list[int]) -> None:
    """An empty turn would teach the model to stop at once."""
    if not turns:
        roles = list(dict.fromkeys(message["role"] for message in chat.messages))
        if "assistant" in roles:
            raise RequestError("each assistant turn is left out of the loss")
        raise RequestError(f"there is no assistant turn to train on; its roles are {str(roles)[1:-1]:.200}")
    for at in turns:
        message = chat.messages[at]
        text = message.get("content")
        if text and type(text) is str and not text.isspace() and not chat.kinds[at][0]:
            continue
        reasoning, rest = split_reasoning(message, chat.inline)
        path, text = f"messages[{chat.sources[at]}]", text_of(rest)
        opener, closer = tags_in(text, chat.inline)
        if opener and not (closer or reasoning):
            raise RequestError("its reasoning is never closed, so it has no answer; it may have been cut short", path)
        has_media = type(rest) is list and any(type(part) is dict and "text" not in part for part in rest)
        if not (text.strip() or has_media or calls_of(message) or message.get("refusal")):
            raise RequestError("has no answer, and would teach the model to stop at once", path)
    if chat.messages[-1]["role"] == "user":
        chat.notes.add("the last user message has no answer")


def check_losses(samples: list[Sample], policy: MaskPolicy) -> None:
    for sample in (sample for sample in samples if sample.notes):
        for at in sample.notes.get(APART, ()) if policy.stop else ():
            raise RequestError(
                "has text before its calls, which this model cannot write in one turn, so it would learn to stop after "
                "the text. Remove the text, or to train on two turns, pass --no-per-turn",
                f"messages[{at}]",
            )
        for at in sample.notes.get(LEFT_OUT, ()) if policy.reasoning else ():
            raise RequestError(
                "its reasoning would be lost, as the template has no place for it or thinking is turned off. "
                "To train on the rest, pass --no-train-reasoning",
                f"messages[{at}]",
            )
