"""A model and some rows, for the tests of data sets."""

import json

import pyarrow

import families
from chatcodec import ChatTemplate
from conversations import TOOLS, calling, raw_tokenizer, result, say

RAW = raw_tokenizer(["<|im_start|>", "<|im_end|>", "<tool_call>", "</tool_call>", "<|endoftext|>"])
TEMPLATE = ChatTemplate(families.source("tagged_json"), tokenizer=RAW, eos_token="<|im_end|>")
CLOCK = {"name": "clock", "parameters": {"type": "object", "properties": {"zone": {"type": "string", "enum": ["UTC"]}}}}
ASKING = say(
    "assistant", "", tool_calls=[{"type": "function", "function": {"name": "clock", "arguments": {"zone": "UTC"}}}]
)
ROWS = [
    {"messages": [say("user", "Héllo\u2028"), say("assistant", "Hi.")]},
    {"messages": [say("user", "Ask"), calling("Qa"), result("Qa", "Res"), say("assistant", "Ans")], "tools": TOOLS},
    {"messages": [say("user", "Time?"), ASKING], "tools": [{"type": "function", "function": CLOCK}]},
]
MANY = [
    {"messages": [say("user", f"Ask {number}"), say("assistant", "A" * (number % 7 or 7))]} for number in range(300)
]


def expected(rows):
    samples = [TEMPLATE.encode(row["messages"], row.get("tools")) for row in rows]
    return [{"input_ids": s.input_ids, "assistant_masks": s.assistant_mask, "labels": s.labels} for s in samples]


def lines(rows):
    return "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows).encode()


def table(rows):
    return pyarrow.Table.from_struct_array(pyarrow.array(rows))


def texts(written):
    """What each sample trains on."""
    return [TEMPLATE.tokenizer.decode(label for label in row["labels"] if label >= 0) for row in written]
