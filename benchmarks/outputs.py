"""Parsing each family of calls, building grammars, and sampling under them."""

import ctypes
import json
import sys
import tempfile
from functools import partial
from pathlib import Path
from statistics import median

import numpy as np
from transformers.utils.chat_parsing import ResponseParser

from chatcodec import ChatTemplate, PromptPart, json_schema_to_gbnf, load_tokenizer
from chatcodec.formats.writing import write_calls
from timing import cost, row
from workloads import code, corpus, families, prose, short, tool, tools

FIELDS = {
    "reasoning_content": {"open": "<think>", "close": "</think>", "content": "text"},
    "tool_calls": {"open": "<tool_call>", "close": "</tool_call>", "repeats": True, "content": "json"},
    "content": {"content": "text"},
}


PAIRS = {
    "open_pattern": r"<tool_call>\s*<function=(?P<name>\w+)>",
    "close": "</tool_call>",
    "repeats": True,
    "content": "xml-inline",
    "content_args": {
        "tag_pattern": r"<parameter=(?P<key>\w+)>\n(?P<value>.*?)\n</parameter>",
        "value_parser": {"name": "json", "args": {"allow_non_json": True}},
    },
    "transform": {"type": "function", "function": {"name": "{name}", "arguments": "{content}"}},
}


def params_for(family, **fields):
    return ChatTemplate(families.source(family)).apply({**short(), "tools": tools(12), **fields})


def output(format, size):
    """Half reasoning (or content, if the Format has no reasoning), and half a call."""
    text, block = prose(size // 200)[:size], format.reasoning
    call = "".join(
        part.text for part in write_calls(format, [("abc123def", "tool_0", {"text": code(size), "line": 7})])
    )
    return (
        f"{block.open[0]}{text}{block.close[0]}{call}"
        if block
        else call
        if format.calls.anchored
        else f"{text}\n{call}"
    )


def chunked(text):
    return [text[at : at + 4] for at in range(0, len(text), 4)]


def their_stream(fields, chunks):
    parser = ResponseParser({"start_anchor": "assistant\n", "fields": fields}, prefix="assistant\n")
    for chunk in chunks:
        parser.feed(chunk)
    assert parser.finalize()[0]["tool_calls"]


def our_stream(params, **options):
    def run(chunks):
        stream = params.stream(**options)
        for chunk in chunks:
            stream.feed(chunk)
        stream.finish()
        assert stream.message["tool_calls"]

    return run


def parsing_round(params, their_format, theirs, size):
    """Our time for a chunk and theirs, then the same for a whole text. One round is too short to outlast noise."""
    texts = [output(their_format, size) for _ in range(21)]
    their_chunk = cost(theirs, map(chunked, texts[:3])) / (len(texts[0]) / 4)
    their_whole = cost(theirs, [[text] for text in texts]) / len(texts[0])
    texts = [output(params.format, size) for _ in range(21)]
    chunk = cost(our_stream(params), map(chunked, texts[:3])) / (len(texts[0]) / 4)
    return chunk, their_chunk, cost(params.parse, texts), their_whole * len(texts[0])


def parsing():
    """transformers parses the same turn as tagged JSON or, for the families that write pairs, as keys in tags."""
    tagged = params_for("tagged_json")
    peers = {False: (tagged.format, FIELDS), True: (params_for("key_in_tag").format, FIELDS | {"tool_calls": PAIRS})}
    for size in (2_000, 20_000):
        for family in families.FORMATS:
            params = params_for(family)
            format, fields = peers[bool(params.format.calls.pairs)]
            rounds = [parsing_round(params, format, partial(their_stream, fields), size) for _ in range(5)]
            chunk, their_chunk, whole, their_whole = map(median, zip(*rounds, strict=True))
            row(f"Stream, {family}, {size // 2:,} chunks (each)", chunk, transformers=their_chunk)
            row(f"Parse, {family}, {size // 500} KB", whole, transformers=their_whole)
    tokenizer = load_tokenizer(corpus.SMALL_MODEL)
    ids = [tokenizer.encode([PromptPart(output(tagged.format, 2_000), True)]) for _ in range(9)]
    row("Stream, token ids (per token)", cost(our_stream(tagged, tokenizer=tokenizer), ids) / len(ids[0]))


def record(name, count):
    properties = {f"{name}_{n}": {"type": ("string", "integer", "boolean")[n % 3]} for n in range(count)}
    return {"type": "object", "properties": properties, "required": list(properties)[::2]}


def model(name):
    """As Pydantic writes one."""
    schema = record(name, 3) | {"$defs": {"Home": record(f"{name}_home", 3), "Kind": {"enum": ["a", name]}}}
    schema["properties"] |= {
        "kind": {"$ref": "#/$defs/Kind"},
        "homes": {"type": "array", "items": {"$ref": "#/$defs/Home"}},
        "note": {"anyOf": [{"type": "string"}, {"type": "null"}], "default": None},
    }
    return schema


def bounded(name):
    properties = {
        name: {"type": "string", "minLength": 1, "maxLength": 40},
        "code": {"type": "string", "pattern": f"^{name}[a-z]{{2,8}}$"},
        "sizes": {"type": "array", "items": {"type": "integer"}, "minItems": 1, "maxItems": 5},
        "day": {"type": "string", "format": "date"},
    }
    return {"type": "object", "properties": properties, "required": ["code"]}


SCHEMAS = {
    "4 properties": lambda name: tool(name)["function"]["parameters"],
    "4 properties with bounds, a pattern and a format": bounded,
    "9 properties with `$defs`": model,
    "40 properties": partial(record, count=40),
    "a union of 16 objects": lambda name: {"anyOf": [each["function"]["parameters"] for each in tools(16, name)]},
}


def grammars():
    for family in ("tagged_json", "key_in_tag"):
        template = ChatTemplate(families.source(family))
        template.apply({**short(), "tools": tools(1)})
        for count in (16, 160, 1000):
            requests = [{**short(), "tools": tools(count, f"new{count}_{n}")} for n in range(5)]
            row(f"`apply` with {count:,} new tools, {family}", cost(template.apply, requests))
        requests = [{**short(), "tools": tools(16, "new16_0")} for _ in range(15)]
        row(f"`apply` with 16 known tools, {family}", cost(template.apply, requests))
    try:
        from llama_cpp.llama_grammar import json_schema_to_gbnf as theirs
    except ImportError:
        return
    for what, make in SCHEMAS.items():
        json_schema_to_gbnf(make("first")), theirs(json.dumps(make("first")))
        schemas = [make(f"own{n}") for n in range(41)]
        peer = cost(theirs, map(json.dumps, schemas))
        row(f"`json_schema_to_gbnf`, {what}", cost(json_schema_to_gbnf, schemas), **{"llama-cpp-python": peer})


def sampling():
    """One mask and one accept for each token of a forced call."""
    try:
        import llama_cpp as llama
    except ImportError:
        return print("| Sampling | | needs llama-cpp-python: run `make test-engines` first |")
    sys.path.insert(0, str(Path(__file__).parent.parent / "examples"))
    from make_gguf import make_gguf

    params, tokenizer = params_for("tagged_json", tool_choice="required"), load_tokenizer(corpus.SMALL_MODEL)
    ids = tokenizer.encode(
        write_calls(params.format, [("", "tool_3", {"text": prose()[:300], "line": 12, "mode": "read"})])
    )
    with tempfile.TemporaryDirectory() as folder:
        model = llama.Llama(str(make_gguf(Path(folder) / "v.gguf", vocab_only=True)), vocab_only=True, verbose=False)
    candidates = np.zeros(tokenizer.size, dtype=[("id", "<i4"), ("logit", "<f4"), ("p", "<f4")])
    candidates["id"] = np.arange(tokenizer.size)
    pointer = candidates.ctypes.data_as(llama.llama_token_data_p)
    logits = np.zeros(tokenizer.size, dtype=np.float32)

    def theirs(_):
        sampler = llama.llama_sampler_init_grammar(
            llama.llama_model_get_vocab(model.model), params.grammar.encode(), b"root"
        )
        for token in ids:
            candidates["logit"] = 0
            llama.llama_sampler_apply(
                sampler, ctypes.byref(llama.llama_token_data_array(pointer, tokenizer.size, -1, False))
            )
            assert candidates["logit"][token] == 0
            llama.llama_sampler_accept(sampler, token)
        llama.llama_sampler_free(sampler)

    def ours(_):
        sampler = params.grammar_sampler(tokenizer)
        for token in ids:
            logits[:] = 0
            sampler.mask(logits)
            sampler.accept(token)

    ours(None)
    return row(
        "Sampling under a grammar (per token)",
        cost(ours, range(5)) / len(ids),
        **{"llama.cpp": cost(theirs, range(3)) / len(ids)},
    )
