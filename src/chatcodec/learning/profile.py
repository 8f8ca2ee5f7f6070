"""A profile: all that is learned about one template under one set of options.

The dialect is learned at once. All else is learned when a request first needs it, and is the same whenever that is.
"""

__lazy_modules__ = ["chatcodec.learning.learner", "chatcodec.learning.schema_probes"]

import re
from functools import cache, cached_property, partial

from chatcodec.base.records import Json
from chatcodec.formats.records import Format
from chatcodec.jinja import Program
from chatcodec.learning.dialect import learn_dialect
from chatcodec.learning.learner import learn
from chatcodec.learning.prober import Prober
from chatcodec.learning.samples import CONTENT, IDS, OTHER, REASONING, TEXT, TOOLS, chat, is_whole, lists_tools, result
from chatcodec.learning.schema_probes import needed_repairs
from chatcodec.request import structure
from chatcodec.request.adapter import Adapter
from chatcodec.request.messages import say, text_parts
from chatcodec.request.reading import CALLING, MEDIUM, Reader
from chatcodec.request.reasoning import InlineReasoning
from chatcodec.request.structure import Arranger


class Profile:
    """`format`, if given, is used in place of the learned one."""

    def __init__(self, program: Program, options: Json, end_tokens: tuple[str, ...], format: Format | None) -> None:
        self.prober = Prober(program, options, end_tokens)
        self.program, self.limits, self.end_tokens = program, program.limits, end_tokens
        self.dialect = learn_dialect(self.prober)
        self.token = object()
        """Stands for the profile in the keys of caches, which are not to keep it alive."""
        self._given_format = format
        # Only words of the template are asked about, so these stay as small as it is.
        self.arranger, self._shows_role, self._shows_part = cache(self._arranger), cache(self._role), cache(self._part)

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
        rules = []
        if not dialect.calls or IDS[1] not in self.prober.text([*chat("uc"), result(1)], tools=tools):
            rules.append(structure.CALL_ORDER)  # Only their order ties results to calls.

        def is_needed(rule: structure.Rule) -> bool:
            example, arrange = chat(rule.example), Arranger(rules, self.format).arrange
            if not re.search(rule.pattern, "".join(map(structure.letter, arrange(example)))):
                return False
            prompt = partial(self.prober.attempt, tools=tools, arrange=arrange)
            text, first = prompt(example), example[0]
            if tools and first["role"] == "assistant" and text == prompt([first | {"role": "user"}, *example[1:]]):
                return True  # Llama 3.1 puts its tools in the first turn, and calls that the user's.
            return not is_whole(text, example) or bool(tools and not lists_tools(text))

        for rule in structure.RULES:
            if (rule is structure.RESULTS_AS_TEXT and not dialect.result_role) or is_needed(rule):
                rules.append(rule)
        return Arranger(rules, self.format)

    @cached_property
    def inline(self) -> InlineReasoning:
        prober, block = self.prober, self.format.reasoning
        inline = InlineReasoning(block, keyed=self.dialect.reasoning is not None)
        if block:
            heads = (prober.text(chat("u"), generate=True, thinking=on).rstrip() for on in (None, True))
            inline.pre_opened = any(head.endswith(tuple(map(str.strip, block.open))) for head in heads)
            tagged = prober.text([*chat("u"), say("assistant", str.__str__(inline.written(REASONING, CONTENT)))])
            keyed = prober.text([*chat("u"), say("assistant", CONTENT) | {"reasoning": REASONING}])
            inline.passed_on, inline.understood = REASONING in tagged, bool(tagged) and tagged == keyed
        return inline

    def shows_role(self, role: str) -> bool:
        return self._shows_role(role if role in self.prober.words else "narrator")

    def _role(self, role: str) -> bool:
        turn = say(role, TEXT)
        return any(map(self.prober.shows, ([*chat("ua"), turn], [*chat("u"), turn], [turn, *chat("u")])))

    def shows_part(self, role: str, kind: str, with_tools: bool = False) -> bool:
        if kind == "text" and not with_tools and role != CALLING:
            return role in self.dialect.parts
        is_known = kind == "text" or kind in MEDIUM or kind in self.prober.words
        return is_known and (role in self.dialect.roles or role == CALLING) and self._shows_part(role, kind, with_tools)

    def _part(self, role: str, kind: str, with_tools: bool) -> bool:
        turn = {"tool": result(), CALLING: chat("c")[0]}.get(role, {"role": role}) | {"content": TEXT}
        before = chat({"user": "", "system": "", "developer": "", "tool": "uc"}.get(role, "u"))
        turns = [*before, turn, *chat("u" if role in ("system", "developer") else "")]

        def prompt(*parts: Json) -> str | None:
            def insert(turns: list[Json]) -> list[Json]:
                turns[len(before)]["content"] = [*parts, *text_parts(TEXT)]
                return turns

            text = self.prober.attempt(turns, tools=TOOLS if with_tools else None, arrange=insert)
            return text if is_whole(text, [turn, *parts]) else None

        if kind == "text":
            return prompt(*text_parts(OTHER)) is not None
        shown = prompt({"type": kind, kind: {"url": "a.bin"} if kind.endswith("_url") else "a.bin"})
        if shown is None or shown == prompt() or f"'type': {kind!r}" in shown:  # That is the part printed as Python.
            return False
        # A template that treats every other part alike shows only the one medium that it names.
        return shown != prompt({"type": "unheard_of"}) or (MEDIUM.get(kind) == "image" and "image" in shown.lower())
