"""The sample messages and tools that all probes are made of.

Their texts are *marks*: words with `qx` in them, which no template would write itself, so that each can be found again
in a render. No mark is the start of another.
"""

import re
from collections.abc import Sequence
from typing import Any

from chatcodec.base.records import Json
from chatcodec.request.messages import calling, say
from chatcodec.schema import type_of

ASK, AGAIN, SYSTEM, LATE = "Uqxask", "Uqxagain", "Sqxfirst", "Sqxlate"
CONTENT, MORE, BESIDE, REASONING = "Cqxanswer", "Cqxmore", "Cqxbeside", "Rqxthought"
TEXT, OTHER = "Xqxtext", "Xqxother"
NAMES = ("fqxone", "fqxtwo")
IDS = ("iQx7aBcDe", "iQx8fGhJk", "iQx9mNpRs")
KEYS = ("kqxa", "kqxb")
VALUES = ("Vqxa", "Vqxb", "Vqxc")
RESULTS = ("Tqxa", "Tqxb", "Tqxc")

TEXT_MARKS = re.compile(
    "|".join((ASK, AGAIN, SYSTEM, LATE, CONTENT, MORE, BESIDE, REASONING, TEXT, OTHER, *VALUES, *RESULTS))
)
"""The marks that a template must show if it is to lose nothing. Names, ids and keys are not among them."""
TURN_MARKS = re.compile("|".join((AGAIN, CONTENT, REASONING, *NAMES, *IDS, *KEYS, *VALUES)))
"""The marks in and after an assistant's turn."""
_GARBLE = re.compile(
    r"""['"]type\\?['"]: ?\\?['"](?:text|\w*(?:think|thought|reason|plan))|\\"kqxa\\+"|&#34;|\{'kqxa': 'Vqx"""
)
"""Parts or arguments printed as Python, encoded twice, or escaped as HTML."""
_SPEAKERS = {"s": ("system", SYSTEM, LATE), "u": ("user", ASK, AGAIN, OTHER), "a": ("assistant", CONTENT, MORE)}

type Call = tuple[str, Json]
"""A tool's name, and arguments."""


def chat(shape: str) -> list[Json]:
    """A conversation with a message for each letter of `structure.letter`. `R` is a `C` that also has reasoning.

    `chat("uct")` is a question, a call and its result. Each message has marks of its own.
    """
    messages = []
    for at, letter in enumerate(shape):
        answered = shape.count("t", 0, at)
        if letter in _SPEAKERS:
            role, *marks = _SPEAKERS[letter]
            messages.append(say(role, marks[shape.count(letter, 0, at)]))
        elif letter == "t":
            messages.append(result(answered))
        else:
            calls = map(call, range(3) if letter == "p" else [answered])
            reasoning = {"reasoning_content": "Hm."} if letter == "R" else {}
            messages.append(calling(*calls, content=BESIDE if letter in "CR" else "") | reasoning)
    return messages


def call(number: int = 0, name: str = NAMES[0], arguments: Json | str | None = None) -> Json:
    arguments = {KEYS[0]: VALUES[number]} if arguments is None else arguments
    return {"id": IDS[number], "type": "function", "function": {"name": name, "arguments": arguments}}


def result(number: int = 0, name: str | None = NAMES[0]) -> Json:
    return {"role": "tool", "tool_call_id": IDS[number], "name": name, "content": RESULTS[number]}


def schema_of(value: Any) -> Json:
    """A schema of the kind that any template can list."""
    schema: Json = {"type": "string" if value is None else type_of(value), "description": "A value."}
    if isinstance(value, dict):
        schema |= {"properties": {key: schema_of(member) for key, member in value.items()}, "required": list(value)}
    elif isinstance(value, list):
        schema["items"] = schema_of(value[0])
    return schema


def tool(name: str = NAMES[0], **fields: Any) -> Json:
    return {"type": "function", "function": {"name": name, **fields}}


def tools_for(calls: Sequence[Call]) -> list[Json]:
    """Tools that suit the calls, since a template may take an argument's type from the schema."""
    usual = dict(zip(KEYS, VALUES, strict=False))
    arguments = dict.fromkeys(NAMES, usual) | {name: usual | given for name, given in calls}
    return [tool(name, description="A tool.", parameters=schema_of(given)) for name, given in arguments.items()]


TOOLS = tools_for(())


def is_whole(prompt: str | None, messages: Sequence[Json]) -> bool:
    """Whether the prompt shows every text of the messages, ungarbled."""
    if prompt is None or not all(mark in prompt for mark in TEXT_MARKS.findall(str(messages))):
        return False
    return not any(TEXT_MARKS.search(prompt, found.start(), found.end() + 80) for found in _GARBLE.finditer(prompt))


def lists_tools(prompt: str | None) -> bool:
    """Whether `TOOLS` is shown, and not as JSON inside JSON."""
    return prompt is not None and NAMES[1] in prompt and KEYS[0] in prompt and f'\\"{KEYS[0]}' not in prompt
