"""Conversations to train on, and a tokenizer with a token for each byte, under which a mask is exact to the letter."""

from itertools import groupby

from tokenizers import AddedToken

import vocabularies
from chatcodec import PromptPart
from chatcodec.formats.records import markers_in
from chatcodec.tokens import as_tokenizer

PARAMETERS = {"type": "object", "properties": {"query": {"type": "string", "description": "Words."}}, "required": []}
TOOLS = [{"type": "function", "function": {"name": "find", "description": "Finds.", "parameters": PARAMETERS}}]


def say(role, content, **more):
    return {"role": role, "content": content, **more}


def calling(*queries, content="", **more):
    functions = {query: {"name": "find", "arguments": {"query": query} if query else {}} for query in queries}
    calls = [{"id": f"call{query:x<5}", "type": "function", "function": functions[query]} for query in queries]
    return say("assistant", content, tool_calls=calls, **more)


def result(query, content):
    return say("tool", content, tool_call_id=f"call{query:x<5}")


def raw_tokenizer(markers):
    tokenizer = vocabularies.bytes_only()
    tokenizer.add_special_tokens([AddedToken(marker, normalized=False) for marker in sorted(set(markers))])
    return tokenizer


def tokenizer_for(template):
    format = template.format
    return as_tokenizer(raw_tokenizer([*format.markers, *markers_in(format.header), *template.special_tokens.values()]))


def trained(encoded):
    """The text of each run of the mask, with the messages that it belongs to."""
    tokens = zip(encoded.assistant_mask, encoded.message_indices, encoded.input_ids, strict=True)
    runs = groupby(tokens, lambda token: token[:2])
    return [(at, encoded.tokenizer.decode(token[2] for token in run)) for (on, at), run in runs if on]


def ids_of(text, tokenizer):
    return tokenizer.encode([PromptPart(text, False)])


def completion(template, tokenizer, messages, turn):
    """The ids that a model writes for this turn if it keeps to its template."""
    sample = template.encode_turns([*messages, turn], TOOLS, tokenizer)[-1]
    tokens = zip(sample.labels, sample.message_indices, strict=True)
    return [label for label, at in tokens if label >= 0 and at == len(messages)]


STEPS = [
    (calling("Qa"), result("Qa", "Res1")),
    (calling("Qb"), result("Qb", "Res2")),
    (say("assistant", "Ans1"), say("user", "Ask2")),
    (calling("Qc"), result("Qc", "Res3")),
    (say("assistant", "Ans2"), say("user", "Ask3")),
]
"""A rollout: each sampled turn, and the message that follows it."""
