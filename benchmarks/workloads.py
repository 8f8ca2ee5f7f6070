"""Requests that never repeat, made of the standard library's prose and code, and the templates to run them on."""

import difflib
import email.message
import inspect
import json
import logging
import random
import sys
import tarfile
from functools import cache
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))
import corpus
import families

MODULES = (difflib, email.message, logging, tarfile)
CODE = "".join(map(inspect.getsource, MODULES))
PROSE = [" ".join(text.split()) for text in CODE.split('"""')[1::2] if len(text) > 150]
rng = random.Random(7)


def templates():
    """(name, source, special tokens, has tools): the corpus if it is there, else the project's own templates."""
    if corpus.SLUGS:
        return [(s, corpus.source(s), corpus.special_tokens(s), s in corpus.TOOL_SLUGS) for s in corpus.SLUGS]
    return [(family, families.source(family), {}, True) for family in families.FORMATS]


@cache
def transformers_tokenizer():
    from transformers import AutoTokenizer

    return AutoTokenizer.from_pretrained(corpus.SMALL_MODEL)


def prose(size=1):
    return " ".join(f"{rng.choice(PROSE)} ({rng.randrange(10**6)})" for _ in range(size))


def code(size):
    start = rng.randrange(len(CODE) - size)
    return CODE[start : start + size]


def tool(name):
    """No two have the same schema."""

    def described(**schema):
        return {**schema, "description": "What the name says."}

    properties = {
        "text": described(type="string"),
        "line": described(type="integer"),
        "mode": described(type="string", enum=["read", f"write_{name}"]),
        f"{name}_labels": described(type="array", items={"type": "string"}),
    }
    parameters = {"type": "object", "properties": properties, "required": ["text"]}
    return {"type": "function", "function": {"name": name, "description": "Does a job.", "parameters": parameters}}


def tools(count, prefix="tool"):
    """New objects each time, as from a JSON body."""
    return json.loads(json.dumps([tool(f"{prefix}_{n}") for n in range(count)]))


def step(number):
    name, id = f"tool_{number % 12}", f"call{number:05d}"
    call = {
        "id": id,
        "type": "function",
        "function": {"name": name, "arguments": {"text": prose()[:60], "line": number}},
    }
    return [
        {"role": "assistant", "content": "", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": id, "name": name, "content": code(1500)},
    ]


def short():
    return {"messages": [{"role": "system", "content": prose()}, {"role": "user", "content": prose()}]}


def chat(turns=17):
    return {"messages": [{"role": "assistant" if n % 2 else "user", "content": prose()} for n in range(turns)]}


def agent(steps=24):
    return {
        "messages": short()["messages"] + [message for n in range(steps) for message in step(n)],
        "tools": tools(12),
    }


# Each with how many requests to time.
REQUESTS = {
    "2 messages": (short, 41),
    "17 turns": (chat, 15),
    "171 turns": (lambda: chat(171), 5),
    "24 tool steps": (agent, 7),
    "240 tool steps": (lambda: agent(240), 7),
}
