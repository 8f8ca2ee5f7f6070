"""The next turn of a rollout: the old ids, the sampled ids, and then the template's text for the new messages.

A fresh render could trim, respell or drop what the model wrote. So the longer conversation is rendered with a
stand-in for the sampled turn, and only what follows that turn is taken from it.
"""

from collections.abc import Callable, Sequence
from itertools import groupby
from operator import index
from typing import Any

from msgspec.structs import replace

from chatcodec.base.errors import ParseError, RequestError
from chatcodec.base.records import Json, PromptPart
from chatcodec.formats.records import Format
from chatcodec.jinja import spans
from chatcodec.learning import Pipeline, Rendered
from chatcodec.masks.turns import Turns
from chatcodec.request.fields import Request, indices_of
from chatcodec.request.messages import calling, say
from chatcodec.request.typed import plain
from chatcodec.tokens import Tokenizer

_STAND_IN = "Zq2"
_AFRESH = "call `apply` on the whole conversation instead"


def extend(
    pipeline: Pipeline,
    rendered: Rendered,
    prompt_ids: list[int],
    parse: Callable[[list[int]], Json],
    completion_ids: Sequence[int],
    new_messages: Sequence[Any],
    tokenizer: Tokenizer,
) -> tuple[Rendered, list[int]]:
    """The next turn's prompt and its ids. `parse` reads the message in what was sampled after `rendered`."""
    old, sampled, added = rendered.request, _read_ids(completion_ids, tokenizer), _read_messages(new_messages)
    if not (old.add_generation_prompt or old.continued):
        raise RequestError("is false, so this prompt opens no turn to extend", "add_generation_prompt")
    turn = _sampled_message(parse, sampled, old.messages[-1] if old.continued else {})
    calls = turn.get("tool_calls") or []
    _link(calls, added)
    history = old.messages[:-1] if old.continued else old.messages
    request = _next_request(rendered, [*history, calling(*calls) if calls else say("assistant", _STAND_IN), *added])
    at = len(history)
    trusted_roles = {message["role"] for n, message in enumerate(old.messages) if n in rendered.trusted}
    trusted = indices_of(request.messages, trusted_roles)
    try:
        fresh = pipeline.prepare(request, rendered.now, trusted, range(len(request.messages)))
    except RequestError as error:
        raise RequestError(error.reason, _as_new(error.path, at + 1, len(added))) from None

    bridge = _bridge(fresh, sampled, tokenizer, *_after_turn(fresh, at, turn), added[0]["role"])
    ids = [*prompt_ids, *sampled]
    ids += tokenizer.encode(spans.prompt_parts([bridge], trusted), after=ids[-1] if ids else None)
    pieces = [*rendered.pieces, *_as_pieces(sampled, tokenizer), bridge]
    if request.demand != old.demand:
        fresh.notes.add("tool_choice went back to auto, as it forces one turn only")
    request = replace(request, messages=[*history, turn, *added])
    return replace(fresh, request=request, pieces=pieces, text="".join(pieces)), ids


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


def _link(calls: list[Json], added: list[Json]) -> None:
    """A result may have an id of the caller's own making. It answers the next open call to its tool."""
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


def _next_request(rendered: Rendered, messages: list[Json]) -> Request:
    """A forced call is forced once. Otherwise the model could never answer."""
    old = rendered.request
    demand, variables = old.demand, old.variables
    if demand.tool_choice == "required":
        demand = replace(demand, tool_choice="auto", tool_name=None)
        variables = {name: value for name, value in variables.items() if name != "tool_choice"}
    tools = rendered.toolkit.given if rendered.toolkit else None
    return Request(messages, tools, old.documents, True, False, variables, demand)


def _after_turn(fresh: Rendered, at: int, turn: Json) -> tuple[str, str]:
    """The template's text that ends the turn at `at`, and all that comes after it."""
    turns = Turns(spans.flatten(fresh.pieces), fresh.request.messages, edges := fresh.edges())
    written = [span for span in turns.written if span.message == at]
    if not written:
        raise RequestError(f"this template does not show where the sampled turn ends; {_AFRESH}")
    start, end, _ = written[-1]
    for span in turns.context:
        if span.message > at and span.start < end:
            where = "between the sampled calls" if span.start > written[0].start else "before the sampled turn"
            raise RequestError(f"this template puts it {where}; {_AFRESH}", f"new_messages[{span.message - at - 1}]")
    own = turns.skeleton
    stop = edges.ending.search(own, start, end)
    if not turn.get("tool_calls") and (turn.get("content") or not stop):
        closing = own[fresh.text.rfind(_STAND_IN, start, end) + len(_STAND_IN) : end]
    else:
        closing = own[start + len(own[start : stop.start()].rstrip()) : end] if stop else ""
    return closing, spans.cut(spans.join(fresh.pieces), [(end, len(own))])[0]


def _bridge(fresh: Rendered, ids: list[int], tokenizer: Tokenizer, closing: str, following: str, next_role: str) -> str:
    """What must come after the sampled ids: any part of `closing` that they lack, and then `following`."""
    format, edges = fresh.profile.format, fresh.edges()
    text, stops = tokenizer.decode(ids), (*format.stops, *fresh.profile.end_tokens)
    found = _first_stop(stops, format, ids, text, tokenizer)
    if found is None:
        fresh.notes.add("the sampled turn had no stop, and was closed")
        return spans.join([spans.TemplateText(_unwritten(closing, ids, text, tokenizer)), following])
    stop, rest = found
    if stop.strip() in closing:
        closing = closing.partition(stop.strip())[2]
    elif stop.strip() in edges.leading_stops and (edges.ending.search(closing) or next_role in ("system", "developer")):
        raise RequestError(
            f"ends with {stop.strip()}, which opens another kind of message; {_AFRESH}", "completion_ids"
        )
    elif closing.strip() not in edges.leading_stops:
        closing = ""  # The model's own stop does as well as the template's.
    bridge = spans.join([spans.TemplateText(closing), following])
    if bridge.startswith(rest):
        return spans.cut(bridge, [(len(rest), len(bridge))])[0]
    if rest.strip() in ("", *stops):
        return bridge
    raise RequestError(f"goes on after {stop.strip()}, which ends the turn; cut it there", "completion_ids")


def _unwritten(closing: str, ids: list[int], text: str, tokenizer: Tokenizer) -> str:
    """`closing` without the start that the sampled text ends with. A control token counts only as that token."""
    tokens = tokenizer.encode([PromptPart(closing, False)], continues=True)
    missing = set(tokenizer.controls.values()).difference(ids)
    for count in range(len(tokens), 0, -1):
        if text.endswith(written := tokenizer.decode(tokens[:count])) and missing.isdisjoint(tokens[:count]):
            return closing.removeprefix(written)
    return closing


def _first_stop(
    stops: Sequence[str], format: Format, ids: list[int], text: str, tokenizer: Tokenizer
) -> tuple[str, str] | None:
    """The stop that ends the turn, and the text after it. A stop that has a token counts only as that token."""
    found = []
    for stop in stops:
        token = tokenizer.controls.get(stop)
        if stop not in format.stops or format.can_hold(stop):
            at = len(text) - len(stop) if text.endswith(stop) else -1
        elif token is None:
            at = text.find(stop)
        else:
            at = len(tokenizer.decode(ids[: ids.index(token)])) if token in ids else -1
        if at >= 0:
            found.append((at, stop))
    if found:
        at, stop = min(found)
        return stop, text[at + len(stop) :]
    return (tokenizer.decode(ids[-1:]), "") if ids and ids[-1] in tokenizer.end_ids else None


def _as_pieces(ids: list[int], tokenizer: Tokenizer) -> list[str]:
    """The sampled text, in which only what the model wrote as a control token counts as one."""
    controls = set(tokenizer.controls.values())
    runs = groupby(ids, controls.__contains__)
    return [
        spans.TemplateText(tokenizer.decode(run)) if is_control else tokenizer.decode(run) for is_control, run in runs
    ]
