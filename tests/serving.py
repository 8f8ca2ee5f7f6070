"""Runs the server on 127.0.0.1, in a thread or as the command, and reads its answers."""

import asyncio
import json
import re
import subprocess
import sys
import threading
from contextlib import contextmanager
from functools import cache
from itertools import batched

import httpx

import families
import vocabularies
from chatcodec import ChatTemplate, PromptPart
from chatcodec.server import Engine, Facts, Logprob, Output, Upstream, create_app
from chatcodec.server.listening import bind, server_for, url_of
from chatcodec.tokens.loading import from_backend

PATH = "/v1/chat/completions"
END = "<|im_end|>"
HELLO = [{"role": "user", "content": "hello"}]
CITY = {
    "type": "object",
    "properties": {"city": {"type": "string", "maxLength": 24}, "unit": {"enum": ["celsius", "fahrenheit"]}},
    "required": ["city"],
    "additionalProperties": False,
}
WEATHER = {
    "type": "function",
    "function": {"name": "get_weather", "description": "Get the weather.", "parameters": CITY},
}


@cache
def small_template():
    tokenizer = from_backend(vocabularies.build(), "<s>", "<|im_end|>", [])
    return ChatTemplate(families.source("tagged_json"), tokenizer=tokenizer, bos_token="<s>", eos_token="<|im_end|>")


def call(name="get_weather", **arguments):
    return f"<tool_call>\n{json.dumps({'name': name, 'arguments': arguments}, ensure_ascii=False)}\n</tool_call>"


class Scripted(Engine):
    """Writes `script`, `size` tokens at a time. It is a text, a list of texts and pauses, or a function from the
    prompt's text to either. If it has no end token, the tokens have run out.
    """

    def __init__(self, context=100_000):
        self.context = context
        self.reset()

    def reset(self):
        self.script, self.size, self.jobs = "Hello." + END, 1, []

    @property
    def prompts(self):
        return [job.params.tokenizer.decode(job.prompt_ids) for job in self.jobs]

    async def facts(self, refresh=False):
        return Facts(self.context)

    async def generate(self, job):
        self.jobs.append(job)
        tokenizer, total = job.params.tokenizer, 0
        script = self.script(tokenizer.decode(job.prompt_ids)) if callable(self.script) else self.script
        for step in [script] if isinstance(script, str) else script:
            await asyncio.sleep(step if isinstance(step, float) else 0)
            ids = [] if isinstance(step, float) else tokenizer.encode([PromptPart(step, False)], continues=True)
            for chunk in batched(ids[: job.max_tokens - total], self.size, strict=False):
                total += len(chunk)
                wanted = () if job.top_logprobs is None else chunk
                logprobs = [Logprob(id, -0.5, [(id, -0.5), (10**6, -2.0)][: job.top_logprobs]) for id in wanted]
                yield Output(list(chunk), total, logprobs=logprobs, cached=2)
        yield Output([], total, is_cut=True)


def client_of(engine, template=None, **settings):
    return client_of_app(create_app(template or small_template(), engine, "small", **settings))


@contextmanager
def client_of_app(app):
    server = server_for(app, grace=0)
    with bind("127.0.0.1", 0, has_key=False) as listener:
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        url = url_of(listener)
        thread.start()
        try:
            limits = httpx.Limits(max_connections=None, max_keepalive_connections=2, keepalive_expiry=1)
            with httpx.Client(base_url=url, timeout=20, trust_env=False, limits=limits) as client:
                yield client
        finally:
            server.should_exit = True
            thread.join()


def gateway(url, kind="vllm", upstream=None, **settings):
    return client_of(Upstream(url, kind, small_template().tokenizer, **(upstream or {})), **settings)


@contextmanager
def command(*arguments):
    """`chatcodec serve` on a free port. Gives the process, with the root of its API in `url` and its later lines in `log`."""
    line = [sys.executable, "-m", "chatcodec", "serve", *map(str, arguments), "--port", "0"]
    with subprocess.Popen(line, stderr=subprocess.PIPE, text=True) as process:
        try:
            said = []
            while not (found := re.search(r"at (http://127\.0\.0\.1:\d+/v1)$", said[-1] if said else "")):
                said.append(process.stderr.readline())
                assert said[-1], "".join(said)
            process.url = found[1]
            process.log = []
            threading.Thread(target=process.log.extend, args=(process.stderr,), daemon=True).start()
            yield process
        finally:
            process.terminate()


def events(response):
    return [json.loads(line[6:]) for line in response.text.splitlines() if line.startswith("data: {")]


def ask(client, stream=False, **fields):
    """The message with its `finish_reason` and `usage`, or the error with its `status`, however it was sent."""
    options = {"stream": True, "stream_options": {"include_usage": True}} if stream else {}
    response = client.post(PATH, json={"model": "any", "messages": HELLO, **options, **fields})
    if response.status_code != 200:
        return {**response.json()["error"], "status": response.status_code}
    if not stream:
        (choice,) = response.json()["choices"]
        message = {key: value for key, value in choice["message"].items() if value}
        return {**message, "finish_reason": choice["finish_reason"], "usage": response.json()["usage"]}
    *chunks, last = events(response)
    message = {}
    for chunk in chunks:
        (choice,) = chunk["choices"]
        assert "finish_reason" not in message
        for key, value in {**choice["delta"], "finish_reason": choice["finish_reason"]}.items():
            if key == "tool_calls":
                _add_to_calls(message.setdefault(key, []), *value)
            elif value:
                message[key] = message[key] + value if key in message else value
    if "error" in last:
        assert "[DONE]" not in response.text
        return {**last["error"], "status": "event", "sent": message}
    assert response.text.endswith("data: [DONE]\n\n")
    return {**message, "usage": last["usage"]}


def _add_to_calls(calls, part):
    index = part.pop("index")
    if "id" in part:
        assert index == len(calls)
        calls.append(part)
    else:
        ((kind, fields),) = part.items()
        ((key, text),) = fields.items()
        calls[index][kind][key] += text
