"""Mocks of llama-server, vLLM and SGLang on 127.0.0.1. Each keeps its engine's habits, and writes a script.

They load no grammar, so they also stand for an engine that fails open.
"""

import asyncio
import codecs
import json
import threading
from contextlib import contextmanager

from aiohttp import web

from chatcodec import PromptPart

KINDS = ["llama.cpp", "vllm", "sglang"]
DIE = object()
"""In a script: drop the connection, as a killed engine does."""
FAIL = object()
"""In a script: report an error in the stream."""

_SGLANG_SAMPLING = {
    *("max_new_tokens", "stop", "stop_token_ids", "temperature", "top_p", "top_k", "min_p", "frequency_penalty"),
    *("presence_penalty", "repetition_penalty", "logit_bias", "sampling_seed", "json_schema", "regex", "ebnf"),
    *("structural_tag", "skip_special_tokens", "no_stop_trim"),
}


class Mock:
    """`script` is a list, or a function from the prompt's ids to one. Text in it is written with its markers as tokens,
    a list as those ids, and a float is a pause. `refusal` is a status and a body to answer generations with instead.
    """

    def __init__(self, tokenizer, context=4096, adds_bos=False, incremental=False):
        self.tokenizer, self.context, self.adds_bos, self.incremental = tokenizer, context, adds_bos, incremental
        self.reset()

    def reset(self):
        self.script = ["Hello.<|im_end|>"]
        self.refusal = None
        self.bodies = []
        self.seen = []
        """Each request's path and headers."""
        self.started = threading.Event()
        self.abandoned = threading.Event()

    def ids(self, text):
        return self.tokenizer.encode([PromptPart(text, False)])

    def app(self):
        @web.middleware
        async def record(request, handler):
            self.seen.append((request.path, request.headers))
            return await handler(request)

        app = web.Application(middlewares=[record], client_max_size=64 << 20)
        app.router.add_get("/props", self._props)
        app.router.add_get("/v1/models", self._models)
        app.router.add_post("/tokenize", self._tokenize)
        for path, write in [("/completion", self._llama), ("/v1/completions", self._vllm), ("/generate", self._sglang)]:
            app.router.add_post(path, self._streaming(write))
        return app

    async def _props(self, request):
        return web.json_response({"default_generation_settings": {"n_ctx": self.context}})

    async def _models(self, request):
        return web.json_response({"object": "list", "data": [{"id": "upstream", "max_model_len": self.context}]})

    async def _tokenize(self, request):
        body = await request.json()
        bos = [self.tokenizer.bos_id] if self.adds_bos and body.get("add_special") else []
        return web.json_response({"tokens": bos + self.ids(body["content"])})

    def _streaming(self, write):
        async def handle(request):
            body = await request.json()
            self.bodies.append(body)
            if self.refusal:
                status, answer, *headers = self.refusal
                return web.json_response(answer, status=status, headers=dict(headers))
            assert body["stream"] is True
            response = web.StreamResponse(headers={"content-type": "text/event-stream"})
            await response.prepare(request)
            self.started.set()
            abandoned = self.abandoned
            try:
                async for event in write(body):
                    data = event if isinstance(event, str) else json.dumps(event, ensure_ascii=False)
                    await response.write(f"data: {data}\n\n".encode())
            except _Died:
                request.transport.close()
            except _Failed:
                await response.write(b'data: {"error": {"message": "out of memory", "code": 500}}\n\n')
            except asyncio.CancelledError, ConnectionError:
                abandoned.set()
                raise
            return response

        return handle

    async def _sample(self, prompt, limit, stop_ids=()):
        """Each token, with the reason if it is the last."""
        assert all(type(token) is int for token in prompt)
        count = 0
        for step in self.script(prompt) if callable(self.script) else self.script:
            if step is DIE or step is FAIL:
                raise _Died if step is DIE else _Failed
            if isinstance(step, float):
                await asyncio.sleep(step)
                continue
            for token in self.ids(step) if isinstance(step, str) else step:
                count += 1
                ends = token in self.tokenizer.end_ids or token in stop_ids
                reason = "stop" if ends else "length" if count == limit else None
                yield token, reason
                if reason:
                    return

    async def _llama(self, body):
        assert not body.get("grammar_lazy") or body["grammar_triggers"]
        hidden = {token for text, token in self.tokenizer.controls.items() if text not in body["preserved_tokens"]}
        decoder, text, count = codecs.getincrementaldecoder("utf-8")("replace"), "", 0
        async for token, reason in self._sample(body["prompt"], body.get("n_predict", -1)):
            count += 1
            text += decoder.decode(b"" if token in hidden else self.tokenizer.token_bytes(token))
            if not decoder.getstate()[0]:  # The earlier ids of a character are never sent.
                yield {"content": text, "tokens": [token], "stop": False, "tokens_predicted": count}
                text = ""
            if reason:
                kind = "limit" if reason == "length" else "eos"
                yield {"content": "", "tokens": [], "stop": True, "stop_type": kind, "tokens_predicted": count}

    async def _vllm(self, body):
        assert body["model"] == "upstream"
        assert len(body["prompt"]) + body.get("max_tokens", 16) <= self.context
        extra = {"prompt_token_ids": body["prompt"]}
        async for token, reason in self._sample(body["prompt"], body.get("max_tokens", 16), body["stop_token_ids"]):
            ids = [token] if body.get("return_token_ids") else None
            yield {"choices": [{"index": 0, "text": "?", "token_ids": ids, "finish_reason": reason, **extra}]}
            extra = {}
        yield "[DONE]"

    async def _sglang(self, body):
        sampling, ids = body["sampling_params"], []
        limit = sampling.get("max_new_tokens", 128)
        assert sampling.keys() <= _SGLANG_SAMPLING
        assert len(body["input_ids"]) + limit < self.context
        async for token, reason in self._sample(body["input_ids"], limit, sampling["stop_token_ids"]):
            ids.append(token)
            info = {"completion_tokens": len(ids), "finish_reason": reason and {"type": reason}}
            yield {"text": "?", "output_ids": ids[-1:] if self.incremental else ids, "meta_info": info}
        yield "[DONE]"


class _Died(Exception):
    pass


class _Failed(Exception):
    pass


@contextmanager
def running(mock):
    """Serve the mock in a thread, with its address in `mock.url`."""
    loop = asyncio.new_event_loop()
    runner = web.AppRunner(mock.app(), handler_cancellation=True, shutdown_timeout=0.1, access_log=None)
    loop.run_until_complete(runner.setup())
    loop.run_until_complete(web.TCPSite(runner, "127.0.0.1", 0, backlog=1024).start())
    mock.url = f"http://127.0.0.1:{runner.addresses[0][1]}"
    thread = threading.Thread(target=loop.run_forever, daemon=True)
    thread.start()
    try:
        yield mock
    finally:
        asyncio.run_coroutine_threadsafe(runner.cleanup(), loop).result()
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.close()
