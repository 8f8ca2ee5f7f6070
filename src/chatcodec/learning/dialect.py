"""Learns a template's dialect by trial: renders marked messages one way after another, until the marks show.

For example, if `chat("uc")` shows its arguments only when they are given as JSON text, `arguments` is "text".
"""

import re
from collections.abc import Callable, Iterable
from itertools import product
from math import inf
from typing import Any

from chatcodec.base.errors import TemplateError
from chatcodec.base.records import Json
from chatcodec.learning import samples
from chatcodec.learning.prober import Prober
from chatcodec.learning.samples import ASK, IDS, NAMES, OTHER, TEXT, TOOLS, call, chat, is_whole, result
from chatcodec.learning.units import solid
from chatcodec.request.dialect import ABSENT, STANDARD_ROLES, TODAY, Dialect
from chatcodec.request.messages import calling, say, text_parts
from chatcodec.request.thinking import EFFORTS

_UNDEFINED = re.compile(r"'(\w+)' is undefined")
_RESULT_ROLES = ("tool", "ipython", "function", "observation", "tool_response", "tool_results", "environment")
_ON_AND_OFF = (("enabled", "disabled"), ("on", "off"), ("thinking", "chat"), ("high", "no_think"), ("high", "none"))
_ABOUT_HISTORY = re.compile("clear|drop|keep|preserve|truncate|history|content|token|start|end$")


def learn_dialect(prober: Prober) -> Dialect:
    """Fills in the prober's own dialect. Each step probes under what the steps before it found."""
    for step in (_find_variables, _learn_chat, _learn_tools, _learn_calls, _learn_results, _learn_switch, _learn_key):
        step(prober)
    return prober.dialect


def _settle(prober: Prober, test: Callable[[], Any], **choices: Iterable[Any]) -> bool:
    """Keep the first combination of settings that passes, or else those from before."""
    before = {name: getattr(prober.dialect, name) for name in choices}
    for values in product(*choices.values()):
        vars(prober.dialect).update(zip(choices, values, strict=True))
        if test():
            return True
    vars(prober.dialect).update(before)
    return False


def _find_variables(prober: Prober) -> None:
    """Firefunction, for one, fails without `datetime` and `functions`."""
    try:
        prober.render(chat("u"), generate=True)
    except TemplateError as error:
        match = _UNDEFINED.fullmatch(error.reason)
        name = match[1] if match else ""
        if re.search("date|today|tool|function|_token$", name) and name not in prober.dialect.fillers:
            prober.dialect.fillers[name] = TODAY if re.search("date|today", name) else ""
            _find_variables(prober)


def _learn_chat(prober: Prober) -> None:
    dialect, (ask, _, again) = prober.dialect, chat("uau")
    reasoning = [(None, False), *((key, True) for key in _reasoning_keys(prober))]
    fillers = [dialect.fillers, *(dialect.fillers | {name: []} for name in ("tools", "documents"))]
    settings = {"fillers": fillers, "needs_system": (False, True), "wrapped": (frozenset(), frozenset(STANDARD_ROLES))}
    for shape, (dialect.reasoning, dialect.needs_reasoning) in product(("uau", "u"), reasoning):
        if _settle(prober, lambda: prober.shows(chat(shape)), **settings):  # noqa: B023
            break
    else:
        dialect.reasoning, dialect.needs_reasoning = None, False
    dialect.converses = prober.shows(chat("uau"))
    dialect.developer = "developer" in prober.words
    _learn_content(prober, [], ask, [])
    _learn_content(prober, [ask], {"role": "assistant"}, [again])
    _learn_content(prober, [], {"role": "system"}, [ask])
    dialect.developer = dialect.developer and _learn_content(prober, [], {"role": "developer"}, [ask])
    dialect.shows_names = TEXT in prober.text([ask | {"name": TEXT}])
    wrapping = prober.assuming(wrapped=frozenset({"user"}))
    dialect.refuses_samples = not any(other.attempt(chat("u")) is not None for other in (prober, wrapping))
    _settle(prober, lambda: prober.shows([say("user", ""), say("assistant", ""), ask]), blank=("", " ", "..."))


def _learn_content(prober: Prober, before: list[Json], message: Json, after: list[Json], **options: Any) -> bool:
    """Find the forms that the content of such a message may take. Returns whether it is shown in any."""

    def shows(content: Any) -> bool:
        return prober.shows([*before, message | {"content": content}, *after], **options)

    dialect, role = prober.dialect, {message["role"]}
    dialect.wrapped -= role
    dialect.parts |= role
    as_string, as_parts = shows(TEXT), shows(text_parts(TEXT, OTHER))
    as_one_part = as_parts or (not as_string and shows(text_parts(TEXT)))
    if not as_parts:
        dialect.parts -= role
    if as_one_part and not as_string:
        dialect.wrapped |= role
    return as_string or as_one_part


def _learn_tools(prober: Prober) -> None:
    def lists() -> bool:
        text = prober.text(chat("u"), tools=TOOLS, generate=True)
        return ASK in text and samples.lists_tools(text)

    dialect, survey = prober.dialect, prober.program.survey
    others = sorted(name for name in survey.variables if re.search("(tool|function)s$", name) and name != "tools")
    others = [name for name in others if not survey.bindings[name] or name in dialect.fillers]
    forms = ("wrapped", "flat", "text")
    if not _settle(prober, lists, tools_key=["tools", *others], tools_as=forms):
        keys = [key for key in ("tools", "functions") if key in prober.words]
        _settle(prober, lists, tools_in_system=[True], tools_key=keys, tools_as=forms)
    blank = prober.attempt([say("system", ""), *chat("u")], tools=TOOLS)
    dialect.blank_system_hides_tools = blank is not None and not samples.lists_tools(blank) and lists()
    options = {"documents": [{"title": OTHER, "text": TEXT}]}
    dialect.shows_documents = tuple(TEXT in prober.text(chat("u"), tools=t, options=options) for t in (None, TOOLS))
    dialect.shows_any_field = TEXT in _prompt(prober, {"documents": [{OTHER: TEXT}]})


def _learn_calls(prober: Prober) -> None:
    def prompt(shape: str = "uc", **settings: Any) -> str:
        """How a call is shown under these settings, if it is."""
        text = prober.assuming(**settings).text(chat(shape), tools=TOOLS)
        return text if is_whole(text, chat("uc")) else ""

    def growth(empty: Any, shape: str) -> float:
        """How much longer the prompt is with this for no content, which can raise, print as "None" or lose the stop."""
        usual, text = prompt(shape), prompt(shape, beside_calls=(empty,))
        return 0 if not usual else len(text) - len(usual) if solid(text)[-1:] == solid(usual)[-1:] else inf

    def with_id(given: str | None) -> str:
        return prober.text([*chat("u"), calling(call() | {"id": given})], tools=TOOLS)

    dialect, empties = prober.dialect, [(each,) for each in ("", ABSENT, None, (), " ")]
    dialect.calls = _settle(prober, prompt, beside_calls=empties, arguments=("object", "text"))
    if not dialect.calls:
        return
    if dialect.beside_calls == ("",):
        absent, null = (max(growth(empty, "uc"), growth(empty, "uctau")) for empty in (ABSENT, None))
        if null < min(absent, -1):  # Only null avoids an empty block, which no model would write.
            dialect.beside_calls = None, ""
        elif absent <= 0:
            dialect.beside_calls = "", ABSENT
    usual = prompt()
    if dialect.arguments == "object" and "".join(prompt(arguments="text").split()) == "".join(usual.split()):
        dialect.arguments = "either"  # The two differ at most in the spacing of JSON.
    turn, long = usual.rpartition(ASK)[2], "call_0123456789abcdefghijklmn"
    if IDS[0] in turn and NAMES[0] not in turn:
        dialect.ids = "named"
    elif not (text := with_id(long)) or (IDS[0] in turn and long not in text):
        dialect.ids = "nine"
    elif with_id(None) != usual or "tool_call_id" in prober.words:
        dialect.ids = "any"


def _learn_results(prober: Prober) -> None:
    dialect = prober.dialect
    before = chat("uc" if dialect.calls else "ua")
    roles = [role for role in _RESULT_ROLES if role in prober.words or (role == "tool" and dialect.calls)]
    if not _settle(prober, lambda: _learn_content(prober, before, result(), [], tools=TOOLS), result_role=roles):
        dialect.parts -= {"tool"}
        return
    named, nameless, generic = (prober.text([*before, result(name=n)], tools=TOOLS) for n in (NAMES[0], None, "tool"))
    dialect.result_names = nameless not in (named, generic)
    if dialect.ids == "unused" and IDS[0] in named:
        dialect.ids = "any"


def _learn_switch(prober: Prober) -> None:
    """The variable that turns thinking on and off is one whose two values give two prompts."""
    dialect, survey = prober.dialect, prober.program.survey
    names = [name for name in survey.variables if re.search("think|reason", name) and not _ABOUT_HISTORY.search(name)]
    words = [(on, off) for on, off in _ON_AND_OFF if off in survey.literals]
    for name in sorted(names, key=lambda name: (name != "enable_thinking", len(name), name)):
        is_level = re.search("effort|strength|level", name)
        for on, off in [(-1, 0)] if "budget" in name else words if is_level else [*words, (True, False)]:
            if not dialect.switch and len({_prompt(prober, {name: on}), _prompt(prober, {name: off})} - {""}) == 2:
                dialect.switch = name, on, off
        if is_level and not dialect.effort:
            _learn_efforts(prober, name)
    for literal in () if dialect.switch else sorted(filter(re.compile(r"/no_?think\w*").fullmatch, survey.literals)):
        muted, usual = (prober.text([say("system", text), *chat("u")], generate=True) for text in (literal, TEXT))
        if muted.rpartition(ASK)[2] != usual.rpartition(ASK)[2]:
            dialect.mute = literal


def _prompt(prober: Prober, options: Json) -> str:
    return prober.text(chat("u"), generate=True, options=options)


def _learn_efforts(prober: Prober, name: str) -> None:
    dialect = prober.dialect
    thinks = {dialect.switch[0]: dialect.switch[1]} if dialect.switch else {}
    prompts = {level: _prompt(prober, thinks | {name: level}) for level in (*EFFORTS[1:], TEXT)}
    if len(set(prompts.values())) > 1:
        dialect.effort = name
        named = tuple(level for level in EFFORTS[1:] if level in prober.program.survey.literals and prompts[level])
        if TEXT in prompts[TEXT]:  # It prints whatever it is given, and models know these three.
            dialect.efforts = tuple(level for level in EFFORTS if level in (*named, "low", "medium", "high"))
        elif not prompts[TEXT] or len(named) > 1:
            dialect.efforts = named


def _reasoning_keys(prober: Prober) -> list[str]:
    keys = {word for word in prober.words if re.fullmatch(r"\w*(reasoning|think|thought|plan)\w*", word)}
    return sorted(keys, key=lambda key: (key != "reasoning_content", key != "thinking", len(key), key))[:8]


def _learn_key(prober: Prober) -> None:
    """The key, or the type of part, from which reasoning is shown."""
    shapes = ("ua", "uc") if prober.dialect.calls else ("ua",)
    reasoned = [[ask, turn | {"reasoning_content": samples.REASONING}] for ask, turn in map(chat, shapes)]

    def shown(thinking: bool | None) -> bool:
        texts = [prober.text(each, tools=TOOLS if n else None, thinking=thinking) for n, each in enumerate(reasoned)]
        return samples.CONTENT in texts[0] and any(map(is_whole, texts, reasoned, strict=True))

    _settle(prober, lambda: shown(None) or shown(True), reasoning_part=(False, True), reasoning=_reasoning_keys(prober))
