"""Logs, metrics, embedding in FastAPI, large requests, and many streams at once."""

import asyncio
import json
import logging
import re
import threading

import aiohttp
import psutil
import pytest
from fastapi import BackgroundTasks, FastAPI, Request
from prometheus_client.parser import text_string_to_metric_families

from chatcodec.server import create_app, create_routes
from chatcodec.server.frontend import LARGE_BYTES
from serving import END, HELLO, PATH, WEATHER, Scripted, ask, call, client_of, client_of_app, small_template


def test_the_log_and_the_metrics(caplog):
    engine = Scripted()
    caplog.set_level(logging.INFO, "chatcodec.server")
    with client_of(engine, api_key="sesame") as client:
        client.headers["authorization"] = "Bearer sesame"
        secret = {"messages": [{"role": "user", "content": "a secret"}], "tools": [WEATHER, {"type": "web_search"}]}
        engine.script = call(city="a secret") + END
        usage = ask(client, **secret, **{"new\nline\x1b\u2028": "a secret"})["usage"]
        engine.script = call(city="a secret").removesuffix("\n</tool_call>") + END
        assert ask(client, **secret)["finish_reason"] == "tool_calls"
        ask(client, True, max_tokens=usage["completion_tokens"] - 8, **secret)
        client.get('/a secret"\\')
        text = client.get("/metrics").text
    lines = [record.getMessage() for record in caplog.records if record.name == "chatcodec.server"]
    assert len(lines) == 5 and all(line.isascii() and line.isprintable() for line in lines)
    assert not re.search("secret|sesame", "".join(lines) + text)
    assert f"prompt_tokens={usage['prompt_tokens']} " in lines[0]
    assert json.loads(lines[0].partition("ignored=")[2]) == ["new\nline\x1b\u2028", "tools.web_search"]
    families = text_string_to_metric_families(text)
    values = {
        (each.name.removeprefix("chatcodec_"), *each.labels.values()): each.value
        for family in families
        for each in family.samples
    }
    wanted = {
        ("requests_total", PATH, "200"): 2,
        ("requests_total", PATH, "502"): 1,
        ("requests_total", "other", "404"): 1,
        ("tokens_total", "prompt"): 3 * usage["prompt_tokens"],
        ("time_to_first_token_seconds_count",): 3,
        ("tool_calls_total",): 2,
        ("repairs_total",): 1,
        ("invalid_calls_total",): 1,
    }
    assert {key: values[key] for key in wanted} == wanted


def test_inside_fastapi(stream):
    outer, inner, done = FastAPI(), create_app(small_template(), Scripted(), "small"), []
    outer.mount("/mounted", inner)
    outer.router.routes[:0] = create_routes(small_template(), Scripted(), "small", guard=False)

    @outer.post(f"/wrapped{PATH}")
    async def wrapped(request: Request, tasks: BackgroundTasks):
        tasks.add_task(done.append, True)
        response = await inner.routes[0].endpoint(request)
        response.headers["x-wrapped"] = "yes"
        return response

    @outer.middleware("http")
    async def passing(request, rest):
        return await rest(request)

    with client_of_app(outer) as client:
        root = client.base_url
        for client.base_url in (root, f"{root}/mounted", f"{root}/wrapped"):
            assert ask(client, stream)["content"] == "Hello."
            assert ask(client, stream, temperature=-1)["status"] == 400
        assert client.post(PATH, json={"messages": HELLO, "stream": stream}).headers["x-wrapped"] == "yes"
        assert client.get(f"{root}/v1/models", headers={"host": "models.example"}).status_code == 200
    assert done


def test_a_large_request_is_read_in_another_process_with_the_same_result(stream):
    engine, before = Scripted(), set(psutil.Process().children())
    engine.script = f"<think>\nhm\n</think>\n\n{call(city='Oslo')}{END}"
    request = {"tools": [WEATHER], "tool_choice": "required", "temperature": 0.5, "thinking_budget": 50}
    padded = {**request, "messages": [{**HELLO[0], "unread": "x" * LARGE_BYTES}]}
    with client_of(engine) as client:
        small, large = ask(client, stream, **request), ask(client, stream, **padded)
        (worker,) = set(psutil.Process().children()) - before
        assert small["tool_calls"][0]["function"] == large["tool_calls"][0]["function"]
        first, second = ((job.prompt_ids, job.sampling, job.params.grammar) for job in engine.jobs)
        assert first == second
        assert ask(client, stream, **padded | {"temperature": -1})["param"] == "temperature"
        worker.kill()
        while worker.status() != psutil.STATUS_ZOMBIE:
            client.get("/health")
        assert ask(client, stream, **padded)["finish_reason"] == "tool_calls"
    assert set(psutil.Process().children()) <= before


@pytest.mark.parametrize(
    ("fields", "limit"),
    [
        ({"messages": [{**HELLO[0], "unread": [[]] * 1_000_000}]}, "brackets"),
        ({"messages": HELLO * 100_001}, "100000 messages"),
        ({"messages": [{"role": "user", "content": "a" * 10**7}]}, "far more"),
        ({"user": "x" * (2 << 20)}, "settings"),
    ],
)
def test_a_request_that_would_fill_memory_is_refused(engine, fields, limit):
    error = ask(engine.client, **fields)
    assert (error["status"], limit in error["message"], ask(engine.client)["content"]) == (400, True, "Hello.")


@pytest.mark.parametrize("depth", [2000, 30_000, 60_000, 120_000])
def test_deep_nesting_is_never_the_servers_fault(engine, depth):
    deep = "[" * depth + "]" * depth
    for body in (
        f'{{"input": "hi", "metadata": {deep}}}',
        f'{{"input": [{{"role": "user", "content": "hi", "a": {deep}}}]}}',
    ):
        assert engine.client.post(
            "/v1/responses", content=body, headers={"content-type": "application/json"}
        ).status_code in (200, 400)


@pytest.mark.parametrize("size", [1, 1000])
def test_no_schema_is_read_on_the_event_loop(engine, stream, size):
    """All of a schema's work, for the grammar, the parser and validation, is in one package."""
    threads = set()

    def note(frame, event, argument):
        if frame.f_globals.get("__name__", "").startswith("chatcodec.schema"):
            threads.add(threading.current_thread().name.partition("_")[0])

    engine.script, engine.size = call(city="Oslo").removesuffix("</tool_call>") + END, size
    threading.setprofile_all_threads(note)
    try:
        assert ask(engine.client, stream, tools=[WEATHER], tool_choice="required")["finish_reason"] == "tool_calls"
    finally:
        threading.setprofile_all_threads(None)
    assert threads == {"chatcodec-request", "chatcodec-reply"}


def test_200_streams_lose_and_cross_no_text(engine):
    def words(number):
        return [f" {number}-{place}" for place in range(20)]

    async def stream(session, number):
        path, key = [(PATH, "messages"), ("/v1/responses", "input"), ("/v1/messages", "messages")][number % 3]
        body = {key: [{"role": "user", "content": f"#{number}#"}], "stream": True}
        async with session.post(engine.url + path, json=body) as response:
            return "".join(re.findall(r'"(?:content|delta|text_delta","text)":"([^"]*)"', await response.text()))

    async def everyone():
        async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as session:
            return await asyncio.gather(*(stream(session, number) for number in range(200)))

    engine.script = lambda prompt: ["go", 0.5, *words(prompt.split("#")[1]), END]
    assert asyncio.run(everyone()) == ["go" + "".join(words(number)) for number in range(200)]
