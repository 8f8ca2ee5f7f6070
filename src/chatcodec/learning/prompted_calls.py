"""Reads a call syntax from the example that a template's own instructions give the model.

The example's placeholders become slots, and the tags around it the opener and the closer:
`<call>{"name": <function-name>, "arguments": <json>}</call>` gives `<call>{object}</call>`. It knows JSON objects, a
name with JSON arguments, tag pairs and Python calls. The caller verifies each reading.
"""

import re
from collections.abc import Iterator
from itertools import islice, pairwise

from chatcodec.formats.records import GENERIC_CALLS, SLOTS, Block, Calls, Pairs, fill, markers_in, split_markers
from chatcodec.learning.prober import INPUT, Prober
from chatcodec.learning.samples import TOOLS, chat
from chatcodec.learning.units import are_partners, leading_space, trailing_space

_LONGEST = 1000
"""Of an example."""
_NAME_KEY = re.compile(r"""["']((?:tool_|function_)?name|tool|function|action)["']\s*:(?!\s*0)""")
_ARGUMENTS_KEY = re.compile(r"""["']((?:tool_|function_|action_)?(?:arguments|parameters|params|args|input))["']\s*:""")
_WRAPPER = re.compile(r'\{\s*(?:"\w+": ?"\w+",\s*)*"\w+":\s*\Z')
_AS_WORDS = dict(zip(SLOTS, ("function_name", "ID", "0", "{...}", "{...}", "parameter_name", "value"), strict=True))
"""Placeholders that are spelled as the slots of a pattern, and so must not get into one."""
_OBJECT_START = re.compile(r"""\{\s*["']""")
_MORE = re.compile(r"\s*,?\s*(?:(\.\.\.|…)|(?=\{))")


def _placeholder(words: str) -> re.Pattern[str]:
    """Such as `example_function_name`, `$NAME_1` or `{function-name}`, but not the name of a tag or an attribute."""
    word = rf"(?:(?:example|your|the)[_-])?(?:{words})(?:[_-]?\d)?"
    return re.compile(rf"\{{{word}\}}|(?<![\w</:-])\$?{word}(?![\w-]|=[\"'\w{{$<]+>)", re.IGNORECASE)


_NAME = _placeholder("(?:function|func|tool)[_-]?name")
_KEY = _placeholder(r"(?:parameter|params?|argument|arg)[_-]?(?:name|key|(?=[_-]?\d))|key(?=[_-]?\d)")
_VALUE = _placeholder(r"(?:(?:parameter|params?|argument|arg)[_-]?)?value")


def prompted_calls(prober: Prober) -> Iterator[Calls]:
    """The readings of what is said when tools are listed, likeliest first."""
    text = re.sub(f"{INPUT}+", INPUT, prober.text(chat("u"), tools=TOOLS, generate=True, as_skeleton=True))[:20_000]
    text = fill(text, **_AS_WORDS)
    turns = prober.text(chat("suau"), as_skeleton=True).partition(INPUT)
    # The markers of turns may stand beside an example, and are no part of it.
    for marker in {*markers_in(turns[0])[-1:], *markers_in(turns[2]), *prober.end_tokens} - {""}:
        text = text if re.search("(?i)call|function", marker) else text.replace(marker, INPUT)
    readings = [*_objects(text), *_named(text)]
    yield from (calls for calls in readings if markers_in(calls.openers()[0]))
    if "json" in text.lower() or readings:  # The tags may be named apart from the example, or with none.
        markers = markers_in(text)
        for opener, closer in pairwise(markers):
            if "call" in opener.lower() and are_partners(opener, closer):
                written = next((calls.object for calls in readings if calls.object), GENERIC_CALLS.object)
                yield Calls(call=(f"{opener}\n{{object}}\n{closer}",), object=written, separator="\n", gap="\n")
    yield from readings


def _closing_brace(text: str, start: int) -> int | None:
    depth = 0
    for at, character in enumerate(text[start : start + _LONGEST], start):
        depth += (character == "{") - (character == "}")
        if not depth:
            return at + 1
    return None


def _objects(text: str) -> Iterator[Calls]:
    """Examples that are a JSON object with a name and arguments, alone or in a list."""
    for found in islice(_OBJECT_START.finditer(text), 200):
        end = _closing_brace(text, found.start()) or 0
        written = text[found.start() : end]
        own = written[1:]  # With a 0 for each object inside it.
        while (flatter := re.sub(r"\{[^{}]*\}", "0", own)) != own:
            own = flatter
        name, arguments = _NAME_KEY.search(own), _ARGUMENTS_KEY.search(own)
        if not (name and arguments) or INPUT in written or '"description"' in own:
            continue
        before, after, repeats = text[: found.start()], text[end:], False
        while more := _MORE.match(after):
            after, repeats = after[more.end() if more[1] else _closing_brace(after, more.end()) or len(after) :], True
        shape = f'{{"{name[1]}": "{{name}}", "{arguments[1]}": {{args}}}}'
        head, tail = ("[", "]") if before.rstrip().endswith("[") and after.lstrip().startswith("]") else ("", "")
        before, after, is_list = (before.rstrip()[:-1], after.lstrip()[1:], True) if head else (before, after, False)
        if (wrapper := _WRAPPER.search(before[-200:])) and after.lstrip().startswith("}"):
            before, after, start = before.removesuffix(wrapper[0]), after.lstrip()[1:], " ".join(wrapper[0].split())
            head, tail, shape = (f"{start} [", "]}", shape) if is_list else ("", "", f"{start} {shape}}}")
        opener, closer = _frame(before, after, is_list)
        if is_list or (repeats and opener and closer):
            section = Block(open=(opener + head,), close=(tail + closer,))
            separator = ", " if is_list else "\n"
            yield Calls(call=("{object}",), object=shape, section=section, separator=separator, anchored=not opener)
        else:
            call, gap = f"{opener}{{object}}{closer}", "\n" if opener else ""
            yield Calls(call=(call,), object=shape, separator=gap or None, gap=gap, anchored=not opener)


def _frame(before: str, after: str, is_list: bool) -> tuple[str, str]:
    """The opener that `before` ends with and the closer that `after` starts with, if they have any."""
    *_, opener, gap = ["", *split_markers(before)]
    space, closer, *_ = [*split_markers(after), ""]
    if opener and not gap.strip() and "/" not in opener:
        return opener + gap, space + closer if not space.strip() and are_partners(opener, closer) else ""
    fence = re.search(r"```\w*(?:tool|call|function)\w*\s*\Z", before[-40:])  # A plain fence only sets the example off.
    if fence and after.lstrip().startswith("```"):
        return fence[0], f"{leading_space(after)}```"
    word = re.search(r"[a-z_]+\Z", before[-40:])
    return word[0] if word and is_list else "", ""


def _named(text: str) -> Iterator[Calls]:
    """Examples that have a placeholder for the name, and then the arguments."""
    for name in list(_NAME.finditer(text))[:8]:
        before, after = text[: name.start()][-_LONGEST:], text[name.end() :].partition(INPUT)[0][:_LONGEST]
        if python := re.match(r"\((?:\w+=[^()]*)\)(?:,\s*(?:\w+\([^()]*\)|\.\.\.))*(\]?)", after):
            is_list = bool(python[1]) and before.endswith("[")
            opener, closer = _frame(before.removesuffix("[" * is_list), after[python.end() :], is_list)
            if is_list or (opener and closer):
                words = "True", "False", "None"
                pairs = Pairs(
                    pair="{key}={value}", separator=", ", quote='"', escape="backslash", words=words, notation="python"
                )
                section = Block(open=(opener + "[" * is_list,), close=("]" * is_list + closer,))
                separator = ", " if is_list else "\n"
                yield Calls(
                    call=("{name}({args})",), pairs=pairs, section=section, separator=separator, anchored=not opener
                )
        elif head := re.search(r"(?:<[^<>/\n]+>\s*)*(?:<[^<>/\n]+)?\Z", before)[0]:  # type: ignore[index]
            yield from _tagged(head, after)


def _tagged(head: str, after: str) -> Iterator[Calls]:
    """`head` is the open tags before the name. The call ends where the first of them that is closed is."""
    tags = re.findall(r"<([^\s<>=]+)", head)
    outer = next((tag for tag in tags if f"</{tag}>" in after), None)
    if outer is None:
        return
    head = head[head.rindex(f"<{outer}", 0, head.index(f"<{outer}") + len(outer) + 1) :]
    body = after[: after.index(f"</{outer}>")] + f"</{outer}>"
    closers = "|".join(map(re.escape, tags))
    tail = re.search(rf"(?:</(?:{closers})>\s*)+\Z", body)
    inside, key = body[: tail.start()] if tail else "", _KEY.search(body)
    if not tail:
        return
    if arguments := re.fullmatch(
        r"(?s)([^{]{0,40})\{.*\}(\s*)", inside if not key or "{" in inside[: key.start()] else ""
    ):
        yield Calls(call=(f"{head}{{name}}{arguments[1]}{{args}}{arguments[2]}{tail[0]}",), separator="\n", gap="\n")
    elif (
        key
        and (value := _VALUE.search(inside, key.end()))
        and (end := re.match(r"\s*</[^<>]+>", inside[value.end() :]))
    ):
        start = inside.rfind("<", 0, key.start())
        lead, space = inside[:start], trailing_space(inside[:start])
        pair = f"{inside[start : key.start()]}{{key}}{inside[key.end() : value.start()]}{{value}}{end[0]}{space}"
        yield Calls(call=(f"{head}{{name}}{lead}{{args}}{tail[0]}",), pairs=Pairs(pair=pair), separator="\n", gap="\n")
