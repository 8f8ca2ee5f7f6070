"""The examples, and how often a small model's call is valid on each engine, with the grammar and without."""

import json
import os
import runpy
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from itertools import count, islice

import jsonschema
import pytest

from chatcodec import ChatTemplate

pytestmark = pytest.mark.engines

CALLS = 30
BATCH = 10
MAX_TOKENS = 64


def closed(**properties):
    return {"type": "object", "properties": properties, "required": list(properties), "additionalProperties": False}


SCHEMAS = {
    "get_weather": closed(city={"type": "string", "maxLength": 24}, unit={"enum": ["celsius", "fahrenheit"]}),
    "set_alarm": closed(hour={"type": "integer", "minimum": 0, "maximum": 23}, repeat={"type": "boolean"}),
    "tag_photo": closed(tags={"type": "array", "items": {"type": "string", "pattern": "^[a-z]{1,9}$"}, "maxItems": 3}),
}
TASKS = {
    "get_weather": "Call get_weather for Oslo, in celsius.",
    "set_alarm": "Call set_alarm for seven each morning.",
    "tag_photo": "Call tag_photo for my photo of a dog on a beach.",
}


class Watched:
    """A turn's ChatParams, which keeps the streams that it makes, and can leave the grammar out."""

    def __init__(self, params, has_grammar):
        self._params, self._has_grammar, self.streams = params, has_grammar, []
        self.tokenize_prompt = params.tokenize_prompt

    def stream(self):
        self.streams.append(stream := self._params.stream())
        return stream

    def grammar_sampler(self):
        return self._params.grammar_sampler() if self._has_grammar else None

    def llama_server_body(self):
        body = self._params.llama_server_body()
        return {key: value for key, value in body.items() if self._has_grammar or not key.startswith("grammar")}


@pytest.fixture
def on_llama_cpp_python(examples, gguf, threads):
    import llama_cpp

    generate = runpy.run_path(examples / "llama_cpp_python.py")["generate"]
    llama = llama_cpp.Llama(str(gguf), n_ctx=1024, n_threads=threads, n_threads_batch=threads, verbose=False)

    def sample(params, seeds):
        for seed in seeds:
            llama.set_seed(seed)
            generate(llama, params, MAX_TOKENS, temp=0.8)

    return ChatTemplate.from_tokenizer(llama), sample


@pytest.fixture
def on_llama_server(examples, hub_id, llama_server):
    generate = runpy.run_path(examples / "llama_server.py")["generate"]

    def sample(params, seeds):
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(lambda seed: generate(llama_server, params, MAX_TOKENS, temperature=0.8, seed=seed), seeds))

    return ChatTemplate.load(hub_id), sample


@pytest.fixture
def on_transformers(examples, hub_id, threads):
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer

    torch.set_num_threads(threads)
    generate = runpy.run_path(examples / "transformers_generate.py")["generate"]
    model = AutoModelForCausalLM.from_pretrained(hub_id, dtype=torch.float32)

    def sample(params, seeds):
        torch.manual_seed(seeds[0])
        generate(model, params, MAX_TOKENS, do_sample=True, temperature=0.8, num_return_sequences=len(seeds))

    return ChatTemplate.from_tokenizer(AutoTokenizer.from_pretrained(hub_id)), sample


def turns(template, sample, has_grammar):
    """Each sampled turn's tool and stream, a batch for each tool in rotation."""
    for batch in count():
        name = list(SCHEMAS)[batch % len(SCHEMAS)]
        tools = [{"type": "function", "function": {"name": name, "parameters": SCHEMAS[name]}}]
        messages = [{"role": "user", "content": TASKS[name]}]
        params = Watched(
            template.apply(messages, tools=tools, tool_choice="required", parallel_tool_calls=False), has_grammar
        )
        sample(params, range(batch * BATCH, (batch + 1) * BATCH))
        yield from ((name, stream) for stream in params.streams)


def is_valid(name, message, schema=None):
    calls = [call["function"] for call in message["tool_calls"] or ()]
    return (
        "invalid_tool_calls" not in message
        and [call["name"] for call in calls] == [name]
        and jsonschema.Draft202012Validator(schema or SCHEMAS[name]).is_valid(json.loads(calls[0]["arguments"]))
    )


@pytest.mark.parametrize("engine", ["llama_cpp_python", "llama_server", "transformers"])
def test_every_forced_call_that_finishes_is_valid(engine, request, report):
    template, sample = request.getfixturevalue(f"on_{engine}")
    finished, cut = [], 0
    for name, stream in islice(turns(template, sample, has_grammar=True), 2 * CALLS):
        finished += [(name, stream.message)] * stream.ended
        cut += not stream.ended
        if len(finished) == CALLS:
            break
    invalid = [message for name, message in finished if not is_valid(name, message)]
    free = sum(is_valid(name, stream.message) for name, stream in islice(turns(template, sample, False), CALLS))
    report(
        f"{engine}: {len(finished) - len(invalid)} of {len(finished)} forced calls that finished are valid "
        f"({cut} more were cut at {MAX_TOKENS} tokens); with no grammar, {free} of {CALLS}"
    )
    assert (len(finished), invalid) == (CALLS, [])


@pytest.mark.parametrize("script", ["llama_cpp_python.py", "llama_server.py", "transformers_generate.py"])
def test_an_example_prints_a_valid_call(script, examples, hub_id, request):
    model = request.getfixturevalue("gguf") if script == "llama_cpp_python.py" else hub_id
    url = [request.getfixturevalue("llama_server")] if script == "llama_server.py" else []
    line = [sys.executable, examples / script, model, examples / "weather.json", *url]
    printed = subprocess.check_output(line, env=os.environ | {"OMP_NUM_THREADS": "1"})
    tool = json.loads((examples / "weather.json").read_bytes())["tools"][0]["function"]
    assert is_valid(tool["name"], json.loads(printed), tool["parameters"])
