"""What `chatcodec serve` adds to an engine, against a mock engine on 127.0.0.1. Each of the three is its own process.

latency: the time added before the first token, on the next turn of a 30-step agent request.
streams: rounds of 200 concurrent streams, each checked against its own text, and the server's memory after each round.
costly: the costliest requests that the limits allow, and how long each holds up /health and another client's stream.
"""

import argparse
import asyncio
import inspect
import io
import json
import multiprocessing
import random
import sys
import time
from contextlib import contextmanager
from itertools import batched
from pathlib import Path
from statistics import median, quantiles

import aiohttp
import msgspec
import psutil

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

import serving
import upstreams
from chatcodec import ChatTemplate
from chatcodec.engines import Facts, Job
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
SELF = {"$ref": "#"}
NODES = [{"properties": {"left": SELF, "op": {"const": op}}, "required": ["left", "op"]} for op in "+-*/"]
CHAIN = {f"d{n}": {"allOf": [{"$ref": f"#/$defs/d{n + 1}"}] * 2} for n in range(40)} | {"d40": {"type": "string"}}
ANSWERS = [
    (
        {"anyOf": [*({"type": "object", **each} for each in NODES), {"type": "number"}]},
        '{"left": ' * 60 + "null" + ', "op": "/"}' * 60,
    ),
    ({"$defs": CHAIN, "$ref": "#/$defs/d0"}, '"a"'),
    ({"type": "array", "items": SELF}, "[" * 20000 + "]" * 20000),
    ({"type": "array", "uniqueItems": True}, json.dumps([[n] for n in range(10000)])),
]
"""Schemas, each with an answer that is costly to validate."""


def costly_requests():
    """By name. Large ones are just within --max-body, and small ones just within what is read in a thread."""

    def saying(content, **more):
        return {"messages": [{"role": "user", "content": content, **more}]}

    def offering(schemas):
        tools = [{"function": {"name": f"f{n}", "parameters": each}} for n, each in enumerate(schemas)]
        return saying("Hi.") | {"tools": tools, "tool_choice": "required"}

    def field(**schema):
        return {"type": "object", "properties": {"a": schema}, "required": ["a"]}

    rng = random.Random(0)
    for size, room in (("large", 16_000_000), ("small", 250_000)):
        yield f"{size}: one text", saying(rng.randbytes(room // 2).hex())
        yield f"{size}: one word", saying("a" * room)
        yield f"{size}: control tokens' text", saying("<|im_end|>" * (room // 10))
        yield f"{size}: many messages", {"messages": [{"role": "user", "content": "a"}] * (room // 30)}
        yield f"{size}: unread lists", saying("Hi.", unread=[[]] * min(room // 3, 999_000))
        yield f"{size}: unread strings", saying("Hi.", unread=["ab"] * (room // 5))
        made = {"id": "a", "function": {"name": "f", "arguments": json.dumps({"a": [1] * (room // 3)})}}
        yield (
            f"{size}: arguments",
            {"messages": [*saying("Hi.")["messages"], {"role": "assistant", "tool_calls": [made]}]},
        )
        room = min(room, 2_000_000)
        yield f"{size}: many tools", offering(field(type="integer", maximum=n) for n in range(room // 150))
        names = [rng.randbytes(8).hex() for _ in range(room // 19)]
        yield (
            f"{size}: an enum",
            saying("Hi.") | {"response_format": {"type": "json_schema", "schema": {"enum": names}}},
        )
        yield f"{size}: a grammar", saying("Hi.") | {"grammar": "root ::= " + "|".join(f"[{each}]" for each in names)}
    yield "bounded formats", offering(field(type="string", format="uri", maxLength=200 + n) for n in range(300))
    yield "a pattern", offering([field(type="string", pattern="^[ab]*a[ab]{18}$", maxLength=99)])
    yield "64 choices", saying(CODE[:8000]) | {"n": 64}
    for number, (schema, _) in enumerate(ANSWERS):
        yield (
            f"answer {number}",
            saying(f"#say#{number}#") | {"response_format": {"type": "json_schema", "schema": schema}},
        )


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
        if len(prompt) > 1000 or "#" not in (text := template.tokenizer.decode(prompt)):
            yield from ("OK", 0.02)
        elif "#say#" in text:
            for piece in batched(ANSWERS[int(text.split("#")[2])][1], 50, strict=False):
                yield from ("".join(piece), 0.001)  # With no pause, the mock would hold up its own health route.
        else:
            for word in words_of(text.split("#")[1]):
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
        while "/chat/" in url and b'"content":"O' not in received and not response.content.at_eof():
            received += await response.content.readany()
        elapsed = time.perf_counter() - start
        assert b'"content":"O' in received or "/chat/" not in url, received
        await response.read()
    return elapsed


async def latency(session, server, engine_url, options):
    template, rng = ChatTemplate.load(options.model, template=options.template.read_text()), random.Random(0)
    url = f"{server.url}/chat/completions"
    added, direct = [], []
    for _ in range(options.turns):
        request = {"messages": conversation(rng), "tools": TOOLS, "stream": True, "max_tokens": 100}
        params = template.apply(request)
        job = Job.create(template, params, Facts(CONTEXT, model="upstream"), max_tokens=100)
        path, sent = APIS[options.engine](job, template.tokenizer).request()
        ready, body = msgspec.json.encode(sent), json.dumps(request).encode()
        await first_token(session, url, json.dumps(request | {"messages": request["messages"][:-2]}).encode())
        through = await first_token(session, url, body)
        direct.append(await first_token(session, engine_url + path, ready) * 1000)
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


async def costly(session, server, engine_url, options):
    url, waits, gaps = f"{server.url}/chat/completions", [], []

    async def poll():
        while True:
            start = time.perf_counter()
            async with session.get(server.url.removesuffix("/v1") + "/health") as response:
                response.raise_for_status()
            waits.append(time.perf_counter() - start)
            await asyncio.sleep(0.02)

    async def listen():
        while True:
            request = {"messages": [{"role": "user", "content": "#1#"}], "stream": True}
            last = time.perf_counter()
            async with session.post(url, json=request, raise_for_status=True) as response:
                async for _ in response.content.iter_any():
                    gaps.append(-last + (last := time.perf_counter()))

    def cpu():
        return sum(sum(each.cpu_times()[:2]) for each in [process, *process.children()])

    def peak(process):
        """In MiB. Linux only."""
        return int(Path(f"/proc/{process.pid}/status").read_text().partition("VmHWM:")[2].split()[0]) >> 10

    await first_token(session, url, json.dumps({"messages": [{"role": "user", "content": "Hi."}], "stream": True}))
    print("request | status | CPU seconds | /health, ms | a stream's gap, ms (20 at rest) | peak MiB: server, workers")
    process = psutil.Process(server.pid)
    for name, request in costly_requests():
        if options.only not in name:
            continue
        body, waits[:], gaps[:] = io.BytesIO(msgspec.json.encode(request)), [0], [0]
        start = cpu()
        async with asyncio.TaskGroup() as tasks:
            others = [tasks.create_task(poll()), tasks.create_task(listen())]
            async with session.post(url, data=body, headers={"content-type": "application/json"}) as response:
                reason = "" if response.ok else (await response.json())["error"]["message"][:60]
            seconds = cpu() - start
            await asyncio.sleep(0.2)
            for task in others:
                task.cancel()
        times = f"{seconds:.1f} | {max(waits) * 1000:.0f} | {max(gaps) * 1000:.0f}"
        print(
            name, "|", response.status, "|", times, "|", *map(peak, [process, *process.children()]), reason, flush=True
        )


async def measure(part, *arguments):
    headers = {"content-type": "application/json"}
    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0), headers=headers) as session:
        await part(session, *arguments)


def main():
    parts = {"latency": latency, "streams": streams, "costly": costly}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="whose tokenizer to use")
    parser.add_argument("--template", type=Path, default=TESTS / "templates" / "tagged_json.jinja")
    parser.add_argument("--engine", choices=upstreams.KINDS, default="vllm")
    parser.add_argument("--part", choices=parts)
    parser.add_argument("--only", default="", help="part of the names of the costly requests to send")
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
