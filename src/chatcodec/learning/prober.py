"""Learns a template's dialect by trial: render marked messages one way after another until the marks show."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import datetime
from functools import cache, lru_cache, partial
from itertools import product
from time import thread_time
from typing import Any

from chatcodec.base.errors import LimitError, RequestError, TemplateError
from chatcodec.base.records import Json
from chatcodec.jinja import Program, TooDeep
from chatcodec.jinja.spans import TemplateText
from chatcodec.learning.samples import TOOLS, call, calling, is_whole, lists_tools, result, say, text_parts
from chatcodec.request import thinking
from chatcodec.request.dialect import ABSENT, STANDARD_ROLES, Dialect, Notes
from chatcodec.request.reading import CALLING, MEDIUM, Reader
from chatcodec.request.spelling import link_results, spell
from chatcodec.request.tools import hand_over

CLOCK = datetime(2025, 1, 2, 3, 4, 5)
_UNDEFINED = re.compile(r"'(\w+)' is undefined")
_RESULT_ROLES = ("tool", "ipython", "function", "observation", "tool_response", "tool_results", "environment")
_ASK = say("user", "Zq1")
_CHAT = [_ASK, say("assistant", "Zq2"), say("user", "Zq3")]
_CALL = [_ASK, calling(call(1))]
_LOOP = [*_CALL, result(1)]


class Prober:
    """Renders plain OpenAI messages in the template's dialect, turn for turn, under fixed template `options`."""

    def __init__(self, program: Program, options: Mapping[str, Any], end_tokens: tuple[str, ...]) -> None:
        self.program = program
        self.source = program.source
        self.options = options
        self.end_tokens = end_tokens
        self._seconds = 0.0
        survey = program.survey
        self.words = survey.literals | survey.attributes
        self.dialect = Dialect(roles={role: TemplateText(role) for role in (*survey.roles, *STANDARD_ROLES)})
        self._shows_role = cache(self._try_role)
        self._shows_part = lru_cache(256)(self._try_part)
        self.readers = [
            Reader(self.dialect, program.limits, self.shows_role, partial(self.shows_part, with_tools=with_tools))
            for with_tools in (False, True)
        ]
        self._learn_chat()
        self._learn_tools()
        self._learn_calls()
        thinking.learn_switch(self.dialect, survey, self._head)
        self._learn_reasoning()

    def render(
        self,
        messages: Sequence[Json],
        *,
        tools: Sequence[Json] | None = None,
        add_generation_prompt: bool = False,
        thinking: bool | None = None,
        arrange: Callable[[list[Json]], list[Json]] | None = None,
        options: Json | None = None,
        **variables: Any,
    ) -> str:
        dialect, notes = self.dialect, Notes()
        variables = {
            **self.blank_variables(),
            **self.options,
            **(options or {}),
            **variables,
            "add_generation_prompt": add_generation_prompt,
        }
        if thinking is not None and dialect.switch:
            variables[dialect.switch[0]] = dialect.switch[1 if thinking else 2]
        elif thinking is False and dialect.mute:
            messages = [say("system", dialect.mute), *messages]
        turns = [self.readers[False].read(message, at, notes) for at, message in enumerate(messages)]
        for message in turns:
            if message.get("content") == "" and "tool_calls" in message:
                del message["content"]  # Some templates write an empty block for "", which no model would.
        link_results(dialect, turns, notes)
        turns = arrange(turns) if arrange else turns
        if dialect.needs_system and turns[0]["role"] != "system":
            turns.insert(0, say("system", ""))
        if tools and dialect.tools_key:
            hand_over(dialect, list(tools), turns, variables)
        elif tools:
            variables["tools"] = list(tools)
        spell(dialect, turns, notes)
        if self._seconds > self.program.limits.seconds:
            raise LimitError("the template is too slow to probe; if that is intended, raise Limits.seconds")
        start = thread_time()
        try:
            return self.program.run({**variables, "messages": turns}, CLOCK)[0]
        finally:
            self._seconds += thread_time() - start

    def blank_variables(self, now: datetime | None = CLOCK) -> Json:
        variables: Json = {}
        for name, value in self.dialect.fillers.items():
            variables[name] = (now or datetime.now()).strftime("%d %b %Y") if value is CLOCK else value
        return variables

    def attempt(self, messages: Sequence[Json], **options: Any) -> str | None:
        """The prompt, or None if the template refuses. A runaway template is not tried again."""
        try:
            return self.render(messages, **options)
        except TemplateError, RequestError, TooDeep:
            return None

    def shows(self, messages: Sequence[Json], **options: Any) -> bool:
        return is_whole(self.attempt(messages, **options), messages)

    def _settle(self, test: Callable[[], Any], **choices: Iterable[Any]) -> bool:
        """Keep the first combination of settings that passes, or else those from before."""
        before = {name: getattr(self.dialect, name) for name in choices}
        for values in product(*choices.values()):
            vars(self.dialect).update(zip(choices, values, strict=True))
            if test():
                return True
        vars(self.dialect).update(before)
        return False

    def _learn_chat(self) -> None:
        dialect, every = self.dialect, frozenset(STANDARD_ROLES)
        self._find_missing_variables()
        reasoning = [(None, False), *((key, True) for key in self._reasoning_keys())]
        for messages, (dialect.reasoning, dialect.needs_reasoning) in product((_CHAT, [_ASK]), reasoning):
            fillers = [dialect.fillers, *(dialect.fillers | {name: []} for name in ("tools", "documents"))]
            settings = {"fillers": fillers, "needs_system": (False, True), "wrapped": (frozenset(), every)}
            if self._settle(lambda: self.shows(messages), **settings):  # noqa: B023
                break
        else:
            dialect.reasoning, dialect.needs_reasoning = None, False
        dialect.converses = self.shows(_CHAT)
        dialect.developer = "developer" in self.words
        self._learn_content("user", lambda content: [say("user", content)])
        self._learn_content("assistant", lambda content: [_ASK, say("assistant", content), _CHAT[2]])
        self._learn_content("system", lambda content: [say("system", content), _ASK])
        if dialect.developer:
            dialect.developer = self._learn_content("developer", lambda content: [say("developer", content), _ASK])
        self._settle(lambda: self.shows([say("user", ""), say("assistant", ""), _ASK]), blank=("", " ", "..."))

    def _find_missing_variables(self) -> None:
        """Firefunction, for one, fails without `datetime` and `functions`."""
        while True:
            try:
                self.render([_ASK], add_generation_prompt=True)
                return
            except TemplateError as error:
                match = _UNDEFINED.fullmatch(error.reason)
                name = match[1] if match else ""
                if not re.search("date|today|tool|function|_token$", name) or name in self.dialect.fillers:
                    return
                self.dialect.fillers[name] = CLOCK if re.search("date|today", name) else ""

    def _learn_content(self, role: str, conversation: Callable[[Any], list[Json]], **options: Any) -> bool:
        """Find the forms that a role's content may take. Returns whether it is shown in any."""
        dialect = self.dialect
        dialect.wrapped -= {role}
        dialect.parts |= {role}
        as_string = self.shows(conversation("Zq7"), **options)
        as_parts = self.shows(conversation(text_parts("Zq7", "Zq8")), **options)
        as_one_part = as_parts or (not as_string and self.shows(conversation(text_parts("Zq7")), **options))
        if not as_parts:
            dialect.parts -= {role}
        if as_one_part and not as_string:
            dialect.wrapped |= {role}
        return as_string or as_one_part

    def shows_role(self, role: str) -> bool:
        return self._shows_role(role if role in self.words else "narrator")

    def _try_role(self, role: str) -> bool:
        def renamed(turns: list[Json]) -> list[Json]:
            return [turn | {"role": role} if turn.get("content") == "Zq4" else turn for turn in turns]

        turn = say("user", "Zq4")
        return any(self.shows(each, arrange=renamed) for each in ([*_CHAT[:2], turn], [_ASK, turn], [turn, _ASK]))

    def shows_part(self, role: str, kind: str, with_tools: bool = False) -> bool:
        """`role` is CALLING for an assistant turn that has calls."""
        if kind == "text" and not with_tools and role != CALLING:
            return role in self.dialect.parts
        is_known = kind == "text" or kind in MEDIUM or kind in self.words
        return is_known and (role in self.dialect.roles or role == CALLING) and self._shows_part(role, kind, with_tools)

    def _try_part(self, role: str, kind: str, with_tools: bool) -> bool:
        turn = {"tool": result(1), CALLING: _CALL[1]}.get(role, {"role": role}) | {"content": "Zq7"}
        before = {"user": [], "system": [], "developer": [], "tool": _CALL}.get(role, [_ASK])
        turns = [*before, turn, *([_ASK] if role in ("system", "developer") else [])]

        def prompt(*parts: Json) -> str | None:
            def insert(turns: list[Json]) -> list[Json]:
                turns[len(before)]["content"] = [*parts, *text_parts("Zq7")]
                return turns

            text = self.attempt(turns, tools=TOOLS if with_tools else None, arrange=insert)
            return text if is_whole(text, [turn, *(part for part in parts if kind == "text")]) else None

        if kind == "text":
            return prompt(*text_parts("Zq8")) is not None
        shown = prompt({"type": kind, kind: {"url": "Zp"} if kind.endswith("_url") else "Zp"})
        if shown is None or shown == prompt() or f"'type': {kind!r}" in shown:  # That is the part printed as Python.
            return False
        # A template that treats every other part alike shows only the one medium that it names.
        return shown != prompt({"type": "unheard_of"}) or (MEDIUM.get(kind) == "image" and "image" in shown.lower())

    def _learn_tools(self) -> None:
        def lists() -> bool:
            text = self.attempt([_ASK], tools=TOOLS, add_generation_prompt=True) or ""
            return "Zq1" in text and lists_tools(text)

        survey = self.program.survey
        others = sorted(name for name in survey.variables if re.search("(tool|function)s$", name) and name != "tools")
        others = [name for name in others if not survey.bindings[name] or name in self.dialect.fillers]
        forms = ("wrapped", "flat", "text")
        if not self._settle(lists, tools_key=["tools", *others], tools_as=forms):
            keys = [key for key in ("tools", "functions") if key in self.words]
            self._settle(lists, tools_in_system=[True], tools_key=keys, tools_as=forms)

    def _learn_calls(self) -> None:
        dialect = self.dialect

        def prompt(turns: list[Json] = _CALL, **settings: Any) -> str | None:
            """How a call is shown under these settings, if it is."""
            before = dict(vars(dialect))
            vars(dialect).update(settings)
            text = self.attempt(turns, tools=TOOLS)
            vars(dialect).update(before)
            return text if is_whole(text, _CALL) else None

        def is_alike(empty: Any, turns: list[Json]) -> bool:
            """Absent content can raise, print as "None" or leave the call out."""
            usual, text = prompt(turns), prompt(turns, beside_calls=(empty,))
            return usual is None or (text is not None and len(text) <= len(usual))

        empties = ("", ABSENT, None, (), " ")
        dialect.calls = self._settle(prompt, beside_calls=[(each,) for each in empties], arguments=("object", "text"))
        if dialect.calls:
            if dialect.beside_calls == ("",) and is_alike(ABSENT, _CALL) and is_alike(ABSENT, [*_LOOP, *_CHAT[1:]]):
                dialect.beside_calls = ("", ABSENT)
            usual = prompt() or ""
            if dialect.arguments == "object" and _same_json(prompt(arguments="text"), usual):
                dialect.arguments = "either"
            self._learn_ids(usual)
        conversation = _LOOP if dialect.calls else [*_CHAT[:2], result(1)]
        roles = [role for role in _RESULT_ROLES if role in self.words or (role == "tool" and dialect.calls)]

        def answered(content: Any) -> list[Json]:
            return [*conversation[:-1], result(1) | {"content": content}]

        if not self._settle(lambda: self._learn_content("tool", answered, tools=TOOLS), result_role=roles):
            dialect.parts -= {"tool"}
            return
        named, nameless, generic = (
            self.attempt([*conversation[:-1], result(1) | {"name": name}], tools=TOOLS)
            for name in ("zq_tool", None, "tool")
        )
        dialect.result_names = nameless not in (named, generic)
        if dialect.ids == "unused" and result(1)["tool_call_id"] in (named or ""):
            dialect.ids = "any"

    def _learn_ids(self, usual: str) -> None:
        def with_id(given: str | None) -> str | None:
            return self.attempt([_ASK, calling(call(1) | {"id": given})], tools=TOOLS)

        turn = usual[usual.rfind("Zq1") :]
        long = "call_0123456789abcdefghijklmn"
        if call(1)["id"] in turn and "zq_tool" not in turn:
            self.dialect.ids = "named"
        elif (text := with_id(long)) is None or (call(1)["id"] in turn and long not in text):
            self.dialect.ids = "nine"
        elif with_id(None) != usual or "tool_call_id" in self.words:
            self.dialect.ids = "any"

    def _reasoning_keys(self) -> list[str]:
        keys = {word for word in self.words if re.fullmatch(r"\w*(reasoning|think|thought|plan)\w*", word)}
        return sorted(keys, key=lambda key: (key != "reasoning_content", key != "thinking", len(key), key))[:8]

    def _learn_reasoning(self) -> None:
        turns = [say("assistant", "Zq2"), *(_CALL[1:] if self.dialect.calls else [])]

        def shown() -> bool:
            for on in (None, True) if self.dialect.switch else (None,):
                reasoned = [[_ASK, turn | {"reasoning_content": "Zq9"}] for turn in turns]
                texts = [self.attempt(each, tools=TOOLS if n else None, thinking=on) for n, each in enumerate(reasoned)]
                if "Zq2" in (texts[0] or "") and any(map(is_whole, texts, reasoned, strict=False)):
                    return True
            return False

        self._settle(shown, reasoning_part=(False, True), reasoning=self._reasoning_keys())

    def _head(self, variables: Json, system: str = "") -> str | None:
        first = [say("system", system)] if system else []
        return self.attempt([*first, _ASK], add_generation_prompt=True, options=variables)


def _same_json(one: str | None, other: str) -> bool:
    """Whether two prompts differ at most in the spacing of JSON."""
    return one is not None and "".join(one.split()) == "".join(other.split())
