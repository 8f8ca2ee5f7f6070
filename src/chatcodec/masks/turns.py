"""Finds the assistant's turns in one render of a conversation: the text that the model would have written.

The render knows which message each run of input came from. Such a run is an *anchor*. From an assistant's anchors, the
search goes back to the header and on to the stop. It looks only in the *skeleton*, the render with its input blanked
out, so no input can pass for either. Here `Hi` is the anchor, and the brackets show the turn:

    <|im_start|>assistant\\n[Hi<|im_end|>]\\n
"""

from typing import NamedTuple

from chatcodec.base.records import Json
from chatcodec.formats.records import atoms
from chatcodec.jinja.spans import Tagged, TemplateText
from chatcodec.learning.prober import INPUT
from chatcodec.learning.turn_edges import TurnEdges


class Span(NamedTuple):
    """Characters of a render, and the message that they belong to."""

    start: int
    end: int
    message: int


class Turns:
    """`leaves` is a render in which all of `messages` are tagged.

    A message can have several spans, where it was split into turns, or none, where the template does not show it.
    """

    def __init__(self, leaves: list[str], messages: list[Json], edges: TurnEdges) -> None:
        self.written: list[Span] = []
        """What the model writes, in order."""
        self.context: list[Span] = []
        """The text of the other messages, in order."""
        self.is_stopped = False
        """Whether the last of `written` ends with a stop."""
        self._leaves = leaves
        self._messages = messages
        self._edges = edges
        self._is_assistant = [message["role"] == "assistant" for message in messages]
        self._anchors: list[Span] = []
        own, at = [], 0
        for leaf in leaves:
            end = at + len(leaf)
            if type(leaf) is TemplateText:
                own.append(leaf)
            else:
                own.append(INPUT * (end - at))  # type: ignore[arg-type]
                if type(leaf) is Tagged:
                    self._anchors.append(tuple.__new__(Span, (at, end, leaf.message)))
            at = end
        self.skeleton = "".join(own)
        self.text = ""
        """The whole render, if the skeleton was not enough to tell the turns by."""
        self._done = 0
        """The end of the last span of either kind."""
        self._find()

    def close(self) -> int | None:
        """Add the last turn's stop to the leaves, if the template has not written it. Returns that turn's message."""
        if self.is_stopped or not self.written:
            return None
        start, end, at = self.written[-1]
        message, rest = self._messages[at], self.skeleton[end:]
        has_calls = message.get("tool_calls") or message.get("function_call")
        ending = self._edges.call_ending if has_calls else self._edges.text_ending
        if not ending or rest.strip():
            return None
        self._leaves.append(TemplateText(ending.removeprefix(rest)))
        self.written[-1] = Span(start, len(self.skeleton) + len(self._leaves[-1]), at)
        return at

    def _find(self) -> None:
        anchors, is_assistant = self._anchors, self._is_assistant
        place, latest = 0, -1
        while place < len(anchors):
            start, end, message = anchor = anchors[place]
            for skipped in range(latest + 1, message):
                if is_assistant[skipped]:
                    self._add_empty(skipped, place, start)
            place += 1
            if not is_assistant[message]:
                self.context.append(anchor)
                self._done = end
            elif (opened := self._start(anchor, message <= latest)) is not None:
                place = self._add(opened, place - 1)
                message = self.written[-1].message
            elif message > latest:
                message -= 1  # Only its name has been seen.
            if message > latest:
                latest = message
        for skipped in range(latest + 1, len(is_assistant)):
            if is_assistant[skipped]:
                self._add_empty(skipped, place, len(self.skeleton))

    def _start(self, anchor: Span, is_repeat: bool) -> int | None:
        """Where the turn that holds this anchor starts, or None if the anchor is in no turn."""
        own, edges, done = self.skeleton, self._edges, self._done
        start, _, message = anchor
        if is_repeat and own.endswith(edges.result_leads, 0, start):
            return None
        at = own.rfind(edges.header, done, start) if edges.header else -1
        if at < 0 or self._is_before_result(at, message, start):
            return None if self._is_label(anchor, is_repeat) else self._without_header(message, start)
        # A turn can have several segments, each under the header, of which the first are empty.
        while (earlier := own.rfind(edges.header, done, at)) >= 0 and self._is_one_turn(earlier, at):
            at = earlier
        return self._past_prefill(at + len(edges.header), message, start)

    def _is_before_result(self, header: int, message: int, limit: int) -> bool:
        """An empty result has no anchor, so a header that the template wrote before it would pass for this turn's."""
        tail = self._edges.after_result.tail
        if self._edges.header in tail or not tail.strip() or not self._follows_result(message):
            return False
        return self.skeleton.endswith(tail, header + len(self._edges.header), limit)

    def _is_one_turn(self, header: int, next_header: int) -> bool:
        own, edges = self.skeleton, self._edges
        between = own[header + len(edges.header) : next_header]
        return between.rstrip().endswith(edges.closers) and INPUT not in between and not edges.ending.search(between)

    def _is_label(self, anchor: Span, is_repeat: bool) -> bool:
        """Whether this is a speaker's name in a header, or the name or id of a call, repeated beside its result."""
        self.text = self.text or "".join(self._leaves)
        text, message = self.text[anchor.start : anchor.end], self._messages[anchor.message]
        if not is_repeat:
            return text == message.get("name")
        calls = message.get("tool_calls") or [message.get("function_call") or {}]
        names = [(each.get("function") or each).get("name") for each in calls]
        # An id can have been made up for the template, so only the call's own text is known not to be one.
        if text not in names and (text in str(message.get("content")) or not text.isascii() or " " in text):
            return False
        before = "".join(self.text[self._done : anchor.start].split())
        return not any(opener in before for opener in self._edges.call_openers)

    def _follows_result(self, message: int) -> bool:
        last = self.context[-1].message if self.context and self.context[-1].end == self._done else -1
        return any(self._messages[at]["role"] in ("tool", "function") for at in (message - 1, last) if at >= 0)

    def _without_header(self, message: int, limit: int) -> int:
        """After the last piece of the generation prompt that is here, or else straight after what came before."""
        own, edges, done = self.skeleton, self._edges, self._done
        is_greeting = not message or self._messages[message - 1]["role"] in ("system", "developer")
        if is_greeting:
            done = max(done, own.rfind(INPUT, done, limit) + 1)
        cue = edges.after_result if self._follows_result(message) else edges.after_user
        # A header that holds a speaker's name is not found, but its prefill is.
        for piece in (*filter(None, [cue.prefill.strip()]), *reversed(atoms(cue.tail))):
            if (at := own.rfind(piece, done, limit)) >= 0:
                return self._past(cue.tail.rpartition(piece)[2], at + len(piece), limit)
        return self._traced_back(message, limit) if is_greeting else done

    def _traced_back(self, message: int, start: int) -> int:
        """A greeting can follow any amount of the template's text, so it has only the openers next to its anchor."""
        own, edges, done = self.skeleton, self._edges, self._done
        if self._messages[message].get("tool_calls") and not self._messages[message].get("content"):
            places = [own.rfind(atoms(opener)[0], done, start) for opener in edges.call_openers]
            start = max((at for at in places if at >= 0), default=start)
        while atom := next(filter((before := own[done:start].rstrip()).endswith, edges.opening_atoms), ""):
            start = done + len(before) - len(atom)
        return start

    def _past_prefill(self, at: int, message: int, limit: int) -> int:
        edges = self._edges
        prefill = edges.after_user.prefill
        if edges.after_result.prefill != prefill and edges.header in edges.after_result.tail:
            prefill = edges.after_result.prefill if self._follows_result(message) else prefill
        return self._past(prefill, at, limit)

    def _past(self, prefill: str, at: int, limit: int) -> int:
        """Skip as much of the prefill as this turn has. An old turn may have lost all or half of its reasoning."""
        own = self.skeleton
        if own.startswith(prefill, at, limit):
            return at + len(prefill)
        rest = prefill
        for atom in atoms(prefill):
            ahead = own[at:limit].lstrip()
            if ahead.startswith(atom):
                at, rest = limit - len(ahead) + len(atom), rest.partition(atom)[2]
        space = rest[: len(rest) - len(rest.lstrip())]
        return at + next((size for size in range(len(space), 0, -1) if own.startswith(space[:size], at, limit)), 0)

    def _add(self, start: int, place: int) -> int:
        """Add the turn whose first anchor is at `place`. Returns the place of the first anchor after the turn."""
        own, edges, anchors = self.skeleton, self._edges, self._anchors
        _, end, message = anchors[place]
        while True:
            place += 1
            limit, next_end, other = anchors[place] if place < len(anchors) else (len(own), 0, -1)
            goes_on = other >= message and self._is_assistant[other]
            is_handed_on = other != message and (goes_on or any(self._is_assistant[message + 1 : message + 2]))
            if is_handed_on and edges.header and (header := own.find(edges.header, end, limit)) >= 0:
                goes_on, limit = False, header
            elif goes_on and other > message + 1:  # An empty message between them has no anchor.
                goes_on = all(self._is_assistant[message + 1 : other])
            stop = edges.ending.search(own, end, limit)
            if stop and (edges.call_ending or self._is_stop_of(message, end, stop.start())):
                self.is_stopped, end = True, stop.end()
                break
            if stop or not goes_on:
                self.is_stopped, end = False, self._past_closer(end, stop.start() if stop else limit)
                break
            if other != message:  # Messages that were joined into one turn.
                self.written.append(Span(start, end, message))
                start, message = end, other
            end = next_end
        self.written.append(tuple.__new__(Span, (start, end, message)))
        self._done = end
        return place

    def _is_stop_of(self, message: int, end: int, stop: int) -> bool:
        """Where calls have no stop, one that is found after them may end some later text of the template's."""
        if not self._messages[message].get("tool_calls"):
            return True
        closed = self._past_closer(end, stop)
        return closed == end or not self.skeleton[closed:stop].strip()

    def _past_closer(self, end: int, limit: int) -> int:
        own = self.skeleton
        return max([end, *(at + len(text) for text in self._edges.closers if (at := own.find(text, end, limit)) >= 0)])

    def _is_assistant_at(self, place: int) -> bool:
        return place < len(self._anchors) and self._is_assistant[self._anchors[place].message]

    def _add_empty(self, message: int, place: int, limit: int) -> None:
        """Add a turn that has no anchor, if the template wrote one for it before `limit`."""
        own, edges = self.skeleton, self._edges
        at = own.find(edges.header, self._done, limit) if edges.header else -1
        stop = edges.ending.search(own, self._done if at < 0 else at + len(edges.header), limit)
        end = stop.start() if stop else limit
        if stop and at >= 0 and (next_header := own.find(edges.header, at + len(edges.header), end)) >= 0:
            stop, end, limit = None, next_header, next_header  # The stop is that of a later turn.
        if at >= 0:
            start = self._past_prefill(at + len(edges.header), message, end)
        elif stop:
            start = self._without_header(message, end)
        else:
            return
        if not stop:
            end = self._past_closer(start, limit)
            # With no end of its own, the header may be that of the next message.
            if (end == start or own.find(edges.header, end, limit) < 0) and self._is_assistant_at(place):
                return
        self.is_stopped, self._done = bool(stop), stop.end() if stop else end
        self.written.append(Span(start, self._done, message))
