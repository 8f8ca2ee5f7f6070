"""The next turn of a rollout: the old ids, the sampled ids, and then the template's text for the new messages.

A fresh render could trim, respell or drop what the model wrote. So the longer conversation is rendered with a
stand-in for the sampled turn, and only what follows that turn is taken from it (see `bridges`). Most steps render only
a few of the messages (see `window`).
"""

from array import array
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from itertools import groupby
from operator import index
from typing import Any, NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from chatcodec.base.errors import ChatError, ParseError, RequestError
from chatcodec.base.records import Json
from chatcodec.jinja import spans
from chatcodec.learning import Pipeline, Rendered
from chatcodec.masks.bridges import STAND_IN, after_turn, bridge_to
from chatcodec.masks.records import Encoded, Sample
from chatcodec.masks.traits import traits_of
from chatcodec.masks.turns import Span
from chatcodec.masks.window import Window
from chatcodec.request.dialect import Notes
from chatcodec.request.fields import Request, indices_of
from chatcodec.request.messages import calling, say
from chatcodec.request.typed import plain
from chatcodec.tokens import Tokenizer


class Rollout(Struct, frozen=True):
    """The record of a rollout: the ids of its latest prompt, and which of them were sampled."""

    ids: array[int]
    calls: int
    """How many calls it has had."""
    trusted: frozenset[int]
    """The messages whose control tokens count."""
    trusted_roles: frozenset[str]
    sampled: tuple[Span, ...] = ()
    window: Window = Window()

    @classmethod
    def start(cls, rendered: Rendered, ids: list[int]) -> Rollout:
        messages = rendered.request.messages
        trusted = frozenset(at for at in range(len(messages)) if at in rendered.trusted)
        return cls(array("I", ids), _count_calls(messages), trusted, frozenset(messages[at]["role"] for at in trusted))

    def encoded(self, rendered: Rendered, prompt: list[int], completion_ids: Any, tokenizer: Tokenizer) -> Encoded:
        """With the ids that were sampled after the latest prompt. `prompt` is its ids, with any BOS that was added."""
        last, size = _read_ids(completion_ids, tokenizer), len(self.ids)
        turns = [*self.sampled, Span(size, size + len(last), len(_history(rendered.request)))]
        lead = len(prompt) - size
        trained = [Span(start + lead, end + lead, at) for start, end, at in turns]
        return Sample(prompt + last, trained, [], rendered.notes).encoded(tokenizer)


class _Step(NamedTuple):
    """What a render with a stand-in for the sampled turn tells."""

    fresh: Rendered
    closing: str
    """The template's text that ends the turn."""
    following: str


def extend(
    pipeline: Pipeline,
    rendered: Rendered,
    rollout: Rollout,
    parse: Callable[[list[int]], Json],
    completion_ids: Sequence[int],
    new_messages: Sequence[Any],
    tokenizer: Tokenizer,
) -> tuple[Rendered, Rollout]:
    """The next turn's prompt and record. `parse` reads the message in what was sampled after `rendered`."""
    old, sampled, added = rendered.request, _read_ids(completion_ids, tokenizer), _read_messages(new_messages)
    if not (old.add_generation_prompt or old.continued):
        raise RequestError("is false, so this prompt opens no turn to extend", "add_generation_prompt")
    turn = _sampled_message(parse, sampled, old.messages[-1] if old.continued else {})
    calls, history, traits = turn.get("tool_calls") or [], _history(old), traits_of(rendered.profile)
    kind = _kind(turn, added, _link(calls, added))
    window = rollout.window.over(history, traits)
    render = partial(_step, pipeline, rendered, history, turn, added)
    if window.is_usable and kind in window.proven:
        step = render(window.kept)
    else:
        step = render(range(len(history)))
        if window.is_usable and kind is not None:
            try:
                window = window.after(kind, render(window.kept)[1:] == step[1:])
            except ChatError:
                window = window.after(kind, False)
    fresh, at = step.fresh, len(history)
    trusted = rollout.trusted | {at + place for place in indices_of([turn, *added], rollout.trusted_roles)}
    bridge = bridge_to(fresh, sampled, tokenizer, step.closing, step.following, added[0]["role"])
    ids = rollout.ids + array("I", sampled)
    spans_so_far = (*rollout.sampled, Span(len(rollout.ids), len(ids), at))
    ids.extend(tokenizer.encode(spans.prompt_parts([bridge], trusted), after=ids[-1] if ids else None))
    pieces = [*_as_pieces(sampled, tokenizer), bridge]
    if fresh.request.demand != old.demand:
        fresh.notes.add("tool_choice went back to auto, as it forces one turn only")
    request = replace(fresh.request, messages=[*history, turn, *added])
    text, count = rendered.text + "".join(pieces), rollout.calls + _count_calls([turn, *added])
    return (
        replace(fresh, request=request, trusted=trusted, pieces=rendered.pieces + pieces, text=text),
        replace(rollout, ids=ids, calls=count, trusted=trusted, sampled=spans_so_far, window=window),
    )


def _count_calls(messages: list[Json]) -> int:
    return sum(len(message.get("tool_calls") or ()) for message in messages)


def _history(request: Request) -> list[Json]:
    return request.messages[:-1] if request.continued else request.messages


def _kind(turn: Json, added: list[Json], are_ids_ours: bool) -> Hashable:
    """What sets a step apart for a template, or None if it reaches back past its own turn."""
    calls = turn.get("tool_calls") or []
    ids, roles = [None, *(each["id"] for each in calls)], [str(message.get("role")) for message in added]
    if any(message.get("tool_call_id") not in ids for message in added) or ("tool" in roles and not calls):
        return None
    if not {"user", "tool"}.issuperset(roles):
        return None
    return min(len(calls), 2), are_ids_ours, *(role for role, _ in groupby(roles))


def _step(
    pipeline: Pipeline, rendered: Rendered, history: list[Json], turn: Json, added: list[Json], kept: Sequence[int]
) -> _Step:
    """Render the `kept` messages of the history, and what is new. The result counts messages as the rollout does."""
    calls, at = turn.get("tool_calls"), len(kept)
    stand_in = calling(*calls) if calls else say("assistant", STAND_IN)
    request = _next_request(rendered, [*map(history.__getitem__, kept), stand_in, *added])
    try:
        fresh = pipeline.prepare(request, rendered.now, (), range(len(request.messages)))
    except RequestError as error:
        raise RequestError(error.reason, _as_new(error.path, at + 1, len(added))) from None
    closing, following = after_turn(fresh, at, turn)
    places = [*kept, *range(len(history), len(history) + 1 + len(added))]
    fresh.notes = Notes({change: [places[each] for each in found] for change, found in fresh.notes.items()})
    leaves = spans.flatten([following])
    leaves = [spans.tag(leaf, places[leaf.message]) if type(leaf) is spans.Tagged else leaf for leaf in leaves]
    return _Step(fresh, closing, spans.join(leaves))


def _read_ids(given: Any, tokenizer: Tokenizer) -> list[int]:
    try:
        ids = list(map(index, given.tolist() if hasattr(given, "tolist") else given))
    except TypeError:
        raise RequestError("must be one flat list of token ids", "completion_ids") from None
    try:
        tokenizer.decode(ids)
    except RequestError as error:
        raise RequestError(error.reason, "completion_ids") from None
    return ids


def _read_messages(given: Any) -> list[Json]:
    added = plain(given) if isinstance(given, (list, tuple)) else None
    if not added or not all(type(message) is dict for message in added):
        raise RequestError("must be a list of at least one message", "new_messages")
    if added[0].get("role") == "assistant":
        raise RequestError("the assistant's turn is `completion_ids`; give only what follows it", "new_messages[0]")
    return list(added)


def _as_new(path: str, first: int, count: int) -> str:
    for place in range(count):
        if path.startswith(name := f"messages[{first + place}]"):
            return f"new_messages[{place}]{path.removeprefix(name)}"
    return path


def _sampled_message(parse: Callable[[list[int]], Json], ids: list[int], prefilled: Json) -> Json:
    """A broken or cut call stays in the ids, and the rollout goes on: what to answer is the caller's choice."""
    try:
        message = parse(ids)
    except ParseError as error:
        message = error.message
    for key in ("content", "reasoning_content"):
        if type(prefilled.get(key)) is str:
            message[key] = prefilled[key] + (message.get(key) or "")
    return message


def _link(calls: list[Json], added: list[Json]) -> bool:
    """A result with an id of the caller's own making answers the next open call to its tool. True if none has one."""
    ids = {each["id"] for each in calls}
    results = [
        message for message in added if message.get("role") == "tool" and type(message.get("tool_call_id")) is str
    ]
    answered = {message["tool_call_id"] for message in results}
    waiting = [each for each in calls if each["id"] not in answered]
    for message in results:
        if message["tool_call_id"] not in ids and waiting:
            call = next((each for each in waiting if each["function"]["name"] == message.get("name")), waiting[0])
            waiting.remove(call)
            call["id"] = message["tool_call_id"]
            ids.add(call["id"])
    return len(ids) == len(calls)


def _next_request(rendered: Rendered, messages: list[Json]) -> Request:
    """A forced call is forced once. Otherwise the model could never answer."""
    old = rendered.request
    demand, variables = old.demand, old.variables
    if demand.tool_choice == "required":
        demand = replace(demand, tool_choice="auto", tool_name=None)
        variables = {name: value for name, value in variables.items() if name != "tool_choice"}
    tools = rendered.toolkit.given if rendered.toolkit else None
    return Request(messages, tools, old.documents, True, False, variables, demand)


def _as_pieces(ids: list[int], tokenizer: Tokenizer) -> list[str]:
    """The sampled text, in which only what the model wrote as a control token counts as one."""
    controls = set(tokenizer.controls.values())
    runs = groupby(ids, controls.__contains__)
    return [
        spans.TemplateText(tokenizer.decode(run)) if is_control else tokenizer.decode(run) for is_control, run in runs
    ]
