"""What `chatcodec serve` adds to an engine, against a mock engine on 127.0.0.1. Each of the three is its own process.

latency: the time added before the first token, on the next turn of a 30-step agent request.
streams: rounds of 200 concurrent streams, each checked against its own text, and the server's memory after each round.
"""

import argparse
import asyncio
import inspect
import json
import multiprocessing
import random
import sys
import time
from contextlib import contextmanager
from pathlib import Path
from statistics import median, quantiles

import aiohttp
import msgspec
import psutil

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

import serving
import upstreams
from chatcodec import ChatTemplate
from chatcodec.engines.engine import Facts, Job
from chatcodec.engines.upstream import APIS

TESTS = Path(serving.__file__).parent
STEPS = 30
CONTEXT = 1 << 17
WORDS = 100
CODE = inspect.getsource(argparse)
PARAMETERS = {
    "type": "object",
    "properties": {
        "path": {"type": "string"},
        "limit": {"type": "integer"},
        "tags": {"type": "array", "items": {"type": "string"}},
    },
    "required": ["path"],
}
TOOLS = [
    {"type": "function", "function": {"name": f"tool_{n}", "description": f"Does job {n}.", "parameters": PARAMETERS}}
    for n in range(16)
]


def conversation(rng):
    """No text is shared with another conversation, so only a turn's own history can be in a cache."""
    messages = [{"role": "system", "content": f"You are agent {rng.random()}."}, {"role": "user", "content": "Fix it."}]
    for n in range(STEPS):
        arguments, at = json.dumps({"path": f"src/{rng.random()}.py", "limit": n}), rng.randrange(len(CODE) - 2000)
        call = {"id": f"call_{n}", "type": "function", "function": {"name": f"tool_{n % 16}", "arguments": arguments}}
        messages.append({"role": "assistant", "content": "", "tool_calls": [call]})
        messages.append(
            {"role": "tool", "tool_call_id": f"call_{n}", "content": f"{rng.random()}{CODE[at : at + 2000]}"}
        )
    return messages


def words_of(number):
    return [f" {number}:{place}é" for place in range(WORDS)]


def run_mock(model, pipe):
    """A short prompt names a stream, and is answered slowly with that stream's words."""
    template = ChatTemplate.load(model)
    mock = upstreams.Mock(template.tokenizer, CONTEXT, incremental=True)

    def script(prompt):
        mock.bodies.clear()
        mock.seen.clear()
        if len(prompt) > 1000:
            yield from ("OK", 0.02)
        else:
            for word in words_of(template.tokenizer.decode(prompt).split("#")[1]):
                yield from (word, 0.02)
        yield template.end_tokens[0]

    mock.script = script
    with upstreams.running(mock):
        pipe.send(mock.url)
        pipe.recv()


@contextmanager
def mock_engine(model):
    ours, theirs = multiprocessing.Pipe()
    process = multiprocessing.get_context("spawn").Process(target=run_mock, args=(model, theirs))
    process.start()
    theirs.close()
    try:
        yield ours.recv()
    finally:
        process.kill()


async def first_token(session, url, body):
    """Seconds until the event with the first token."""
    start = time.perf_counter()
    async with session.post(url, data=body) as response:
        response.raise_for_status()
        received = await response.content.readany()
        while b"\n\n" not in received:
            received += await response.content.readany()
        elapsed = time.perf_counter() - start
        assert b'"content":"O' in received or "/chat/" not in url, received
        await response.read()
    return elapsed


async def latency(session, server, engine_url, options):
    template, rng = ChatTemplate.load(options.model, template=options.template.read_text()), random.Random(0)
    protocol, url = APIS[options.engine](template.tokenizer), f"{server.url}/chat/completions"
    added, direct = [], []
    for _ in range(options.turns):
        request = {"messages": conversation(rng), "tools": TOOLS, "stream": True, "max_tokens": 100}
        params = template.apply(request)
        job = Job(
            params,
            Facts(CONTEXT, model="upstream"),
            template.tokenizer.encode_json(params.prompt_parts),
            100,
            frozenset(),
            {},
        )
        ready, body = msgspec.json.encode(protocol.body(job)), json.dumps(request).encode()
        await first_token(session, url, json.dumps(request | {"messages": request["messages"][:-2]}).encode())
        through = await first_token(session, url, body)
        direct.append(await first_token(session, engine_url + protocol.path, ready) * 1000)
        added.append(through * 1000 - direct[-1])
    size = f"{len(body):,} bytes and {job.prompt.count:,} tokens"
    print(f"A request of {size}; the mock alone takes {median(direct):.2f} ms")
    print(f"Added: median {median(added):.2f} ms, 90th percentile {quantiles(added, n=10)[-1]:.2f} ms")


async def streams(session, server, engine_url, options):
    active, peak = 0, 0

    async def is_intact(number):
        nonlocal active, peak
        request = {"messages": [{"role": "user", "content": f"#{number}#"}], "stream": True}
        async with session.post(f"{server.url}/chat/completions", json=request) as response:
            peak = max(peak, active := active + 1)
            lines = (await response.text()).splitlines()
            active -= 1
        chunks = [json.loads(line[6:]) for line in lines if line.startswith("data: {")]
        text = "".join(chunk["choices"][0]["delta"].get("content", "") for chunk in chunks if "choices" in chunk)
        ids = {chunk.get("id") for chunk in chunks}
        return text == "".join(words_of(number)) and len(ids) == 1 and "data: [DONE]" in lines

    broken, memory = 0, []
    for first in range(0, options.rounds * options.streams, options.streams):
        results = await asyncio.gather(*map(is_intact, range(first, first + options.streams)))
        broken += results.count(False)
        memory.append(psutil.Process(server.pid).memory_info().rss / 2**20)
    print(
        f"{options.rounds} rounds of {options.streams} streams, at most {peak} at once: {broken} lost or crossed text"
    )
    print("Memory after each round, in MiB:", *(f"{each:.1f}" for each in memory))
    assert not broken and peak == options.streams and memory[-1] < 1.05 * memory[0]


async def measure(part, *arguments):
    headers = {"content-type": "application/json"}
    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0), headers=headers) as session:
        await part(session, *arguments)


def main():
    parts = {"latency": latency, "streams": streams}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="whose tokenizer to use")
    parser.add_argument("--template", type=Path, default=TESTS / "templates" / "tagged_json.jinja")
    parser.add_argument("--engine", choices=upstreams.KINDS, default="vllm")
    parser.add_argument("--part", choices=parts)
    parser.add_argument("--turns", type=int, default=100)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--streams", type=int, default=200)
    options = parser.parse_args()
    with mock_engine(options.model) as url:
        for name in [options.part] if options.part else parts:
            gateway = ["--template", options.template, "--upstream", url, "--engine", options.engine]
            with serving.command(options.model, *gateway) as server:
                asyncio.run(measure(parts[name], server, url, options))


if __name__ == "__main__":
    main()
