"""A profile: all that is learned about one template under one set of options.

The dialect is learned at once. All else is learned when a request first needs it, and is the same whenever that is.
"""

__lazy_modules__ = ["chatcodec.learning.learner", "chatcodec.learning.schema_probes"]

import re
from collections.abc import Callable, Hashable
from functools import cache, cached_property, partial

from chatcodec.base.cache import MB, Cache
from chatcodec.base.records import Json
from chatcodec.formats.records import Format, markers_in
from chatcodec.jinja import Program
from chatcodec.learning.dialect import learn_dialect
from chatcodec.learning.learner import learn
from chatcodec.learning.prober import Prober
from chatcodec.learning.samples import (
    AGAIN,
    ASK,
    CONTENT,
    IDS,
    OTHER,
    REASONING,
    TEXT,
    TOOLS,
    chat,
    is_whole,
    lists_tools,
    result,
)
from chatcodec.learning.schema_probes import needed_repairs
from chatcodec.request import structure
from chatcodec.request.adapter import Adapter
from chatcodec.request.messages import say, text_parts
from chatcodec.request.reading import CALLING, MEDIUM, Reader
from chatcodec.request.reasoning import InlineReasoning
from chatcodec.request.structure import Arranger

_ANSWERS: Cache[Hashable, bool] = Cache(MB)
"""Whether a template shows a role or a kind of part."""


class Profile:
    """`format`, if given, is used in place of the learned one."""

    def __init__(self, program: Program, options: Json, end_tokens: tuple[str, ...], format: Format | None) -> None:
        self.prober = Prober(program, options, end_tokens)
        self.program, self.limits, self.end_tokens = program, program.limits, end_tokens
        self.dialect = learn_dialect(self.prober)
        self.token, self.reads_clock = self.prober.token, "strftime_now" in program.survey.variables
        self._given_format = format
        self.arranger = cache(self._arranger)

    @cached_property
    def format(self) -> Format:
        return self._given_format or learn(self.prober)

    @cached_property
    def adapter(self) -> Adapter:
        """What fits requests to this template."""
        dialect, format = self.dialect, self.format
        explains = dialect.calls or bool(dialect.tools_key)
        if format.origins.calls == "generic" and format.calls:
            explains = format.calls.openers()[0].strip() in self.prober.text(chat("u"), tools=TOOLS)
        repairs = cache(lambda: needed_repairs(self.prober) if dialect.tools_key else [])
        parts = (partial(self.shows_part, with_tools=with_tools) for with_tools in (False, True))
        readers = [Reader(dialect, self.limits, self.shows_role, shows_part) for shows_part in parts]
        return Adapter(dialect, self.limits, format, self.inline, explains, repairs, self.arranger, readers)

    def _arranger(self, with_tools: bool) -> Arranger:
        """Takes each rule whose example is not shown whole under the rules before it."""
        dialect, tools = self.dialect, TOOLS if with_tools and self.dialect.tools_key else None
        rules, certain = [], [] if dialect.result_role else [structure.RESULTS_AS_TEXT]
        if self.format.origins.calls == "guessed":  # The history would contradict the template's own instructions.
            certain.append(structure.CALLS_AS_TEXT)
        if not dialect.calls or IDS[1] not in self.prober.text([*chat("uc"), result(1)], tools=tools):
            rules.append(structure.CALL_ORDER)  # Only their order ties results to calls.

        def is_needed(rule: structure.Rearrangement) -> bool:
            example, arrange = chat(rule.example), Arranger(rules, self.format).arrange
            if not re.search(rule.pattern, "".join(map(structure.letter, arrange(example)))):
                return False
            prompt = partial(self.prober.attempt, tools=tools, arrange=arrange)
            text, first = prompt(example), example[0]
            if tools and first["role"] == "assistant" and text == prompt([first | {"role": "user"}, *example[1:]]):
                return True  # Llama 3.1 puts its tools in the first turn, and calls that the user's.
            return not is_whole(text, example) or bool(tools and not lists_tools(text))

        for rule in structure.RULES:
            if rule in certain or is_needed(rule):
                rules.append(rule)

        def keeps_reasoning(shape: str, *first: structure.Rearrangement) -> bool:
            example, arrange = chat(shape), Arranger([*first, *rules], self.format).arrange
            example[1]["reasoning_content"] = REASONING
            return self.prober.shows(example, tools=tools, thinking=True, arrange=arrange)

        for rule in structure.KEEP_REASONING if dialect.reasoning and dialect.calls else ():
            if not keeps_reasoning(rule.example) and keeps_reasoning(rule.example, rule):
                rules.insert(0, rule)
        return Arranger(rules, self.format)

    @cached_property
    def inline(self) -> InlineReasoning:
        prober, block, content = self.prober, self.format.reasoning, self.format.content
        inline = InlineReasoning(block, keyed=self.dialect.reasoning is not None)
        if block:
            heads = (prober.text(chat("u"), generate=True, thinking=on).rstrip() for on in (None, True))
            inline.pre_opened = any(head.endswith(tuple(map(str.strip, block.open))) for head in heads)
            whole = f"{block.open[0]}{REASONING}{block.close[0]}{CONTENT}"
            answers = say("assistant", whole.removeprefix(block.open[0])), say("assistant", whole)
            lone, tagged, keyed = (
                [prober.text([*chat("u"), answer, *later]) for later in ([], [say("user", AGAIN)])]
                for answer in (*answers, say("assistant", CONTENT) | {"reasoning": REASONING})
            )
            inline.passed_on = REASONING in tagged[0]
            inline.understood = all(keyed) and lone == keyed, all(keyed) and tagged == keyed
        inline.cut_roles = frozenset(filter(partial(self._cuts, inline.tags), ("assistant", "user", "system", "tool")))
        lead, _, ending = prober.text(chat("ua")).rpartition(ASK)[2].partition(CONTENT)
        openers = content.open if content.open and markers_in(content.open[0]) and content.open[0] in lead else ()
        closers = [text for text in content.close if text.strip() in ending]
        inline.frame(openers, [*closers, *filter(markers_in, self.format.stops)])
        return inline

    def _cuts(self, tags: list[str], role: str) -> bool:
        """Whether the template drops or changes such a message's text if it mentions these tags."""
        shapes = {"assistant": ("ua", "uau"), "user": ("u", "uau"), "system": ("su",), "tool": ("uct",)}[role]
        for shape in shapes if tags else ():
            turns, text = chat(shape), f" {TEXT} ".join(["", *tags, *tags, ""]).strip()
            place = next(at for at, turn in enumerate(turns) if turn["role"] == role)
            plain, marked = (
                self.prober.text([*turns[:place], turns[place] | {"content": each}, *turns[place + 1 :]])
                for each in (TEXT, text)
            )
            if TEXT in plain and marked and marked != plain.replace(TEXT, text):
                return True
        return False

    def _asked[*A](self, question: Callable[[Profile, *A], bool], *arguments: *A) -> bool:
        known = _ANSWERS.get(key := (self.token, question, *arguments))
        return _ANSWERS.put(key, question(self, *arguments)) if known is None else known

    def shows_role(self, role: str) -> bool:
        return self._asked(Profile._role, role if role in self.prober.words else "narrator")

    def _role(self, role: str) -> bool:
        turn = say(role, TEXT)
        return any(map(self.prober.shows, ([*chat("ua"), turn], [*chat("u"), turn], [turn, *chat("u")])))

    def shows_part(self, role: str, kind: str, with_tools: bool = False) -> bool:
        if self.dialect.refuses_samples:
            return kind in self.prober.words
        if kind == "text" and not with_tools and role != CALLING:
            return role in self.dialect.parts
        is_known = kind == "text" or kind in MEDIUM or kind in self.prober.words
        return (
            is_known
            and (role in self.dialect.roles or role == CALLING)
            and self._asked(Profile._part, role, kind, with_tools)
        )

    def _part(self, role: str, kind: str, with_tools: bool) -> bool:
        turn = {"tool": result(), CALLING: chat("c")[0]}.get(role, {"role": role}) | {"content": TEXT}
        before = chat({"user": "", "system": "", "developer": "", "tool": "uc"}.get(role, "u"))
        turns = [*before, turn, *chat("u" if role in ("system", "developer") else "")]

        def prompt(*parts: Json) -> str | None:
            def insert(turns: list[Json]) -> list[Json]:
                turns[len(before)]["content"] = [*parts, *text_parts(TEXT)]
                return turns

            return self.prober.attempt(turns, tools=TOOLS if with_tools else None, arrange=insert)

        if kind == "text":
            return is_whole(prompt(*text_parts(OTHER)), [turn, *text_parts(OTHER)])
        shown = prompt({"type": kind, kind: {"url": "a.bin"} if kind.endswith("_url") else "a.bin"})
        if shown is None or shown == prompt() or f"'type': {kind!r}" in shown:  # That is the part printed as Python.
            return False
        # A template for speech may show no text at all. One that does must still show it beside the part.
        if not is_whole(shown, [turn]) and (role != "user" or self.prober.shows(chat("u")) or TEXT in shown):
            return False
        # A template that treats every other part alike shows only the one medium that it names.
        return shown != prompt({"type": "unheard_of"}) or (MEDIUM.get(kind) == "image" and "image" in shown.lower())
