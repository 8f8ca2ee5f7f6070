"""`apply_chat_template` of a wrapped tokenizer beside the original's: to text and to ids, singly and in batches."""

import os

os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
os.environ.setdefault("TOKENIZERS_PARALLELISM", "false")

import sys
from functools import partial
from statistics import geometric_mean

import chatcodec
from timing import cost, row
from workloads import agent, chat, templates, transformers_tokenizer

BATCH = 8
HISTORIES = {"17 turns": chat, "24 tool steps": agent}


def call(tokenizer, options, request):
    return tokenizer.apply_chat_template(request["messages"], request.get("tools"), **options)


def batch(make):
    requests = [make() for _ in range(BATCH)]
    return requests[0] | {"messages": [request["messages"] for request in requests]}


def compare(what, make, count, tokenize, chosen):
    """On each template that transformers can render the request with. No history is used twice."""
    times, ratios = [], {}
    for name, source, tokens, has_tools in chosen:
        options = {"chat_template": source, "add_generation_prompt": True, "tokenize": tokenize, **tokens}
        theirs, ours, first = partial(call, PLAIN, options), partial(call, WRAPPED, options), make()
        try:
            theirs(first)
        except Exception:
            continue
        if has_tools or "tools" not in first:
            ours(first)
            inputs = [make() for _ in range(count)]
            times.append(cost(ours, inputs))
            ratios[name] = cost(theirs, inputs) / times[-1]
    time, worst = geometric_mean(times), min(ratios, key=ratios.get)
    row(what, time, f"least {ratios[worst]:.1f}x ({worst})", transformers=geometric_mean(ratios.values()) * time)


if __name__ == "__main__":
    PLAIN = transformers_tokenizer()
    WRAPPED = chatcodec.wrap(PLAIN)
    chosen = [each for each in templates() if each[0] in sys.argv[1:] or not sys.argv[1:]]
    for target, tokenize in (("text", False), ("ids", True)):
        for history, make in HISTORIES.items():
            compare(f"Wrapped, to {target}, {history}", make, 9, tokenize, chosen)
            compare(f"Wrapped, to {target}, {BATCH} of {history}", partial(batch, make), 3, tokenize, chosen)
