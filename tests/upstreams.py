"""Mocks of llama-server, vLLM and SGLang on 127.0.0.1. Each keeps its engine's habits, and writes a script.

What they refuse, and the shape of their events, follow llama.cpp b9222, vLLM 0.36 and SGLang 1.0, on which
tests/engines runs. They load no grammar, so they also stand for an engine that fails open.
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
    *("structural_tag", "skip_special_tokens", "no_stop_trim", "min_new_tokens"),
}
MEDIA_MARKER = "<__media_x7__>"
CACHED = 3
"""How many tokens of every prompt come from the cache."""
IMAGE_TOKENS = 64
"""What each image adds to a prompt."""


class Mock:
    """`script` is a list, or a function from the prompt's ids to one. Text in it is written with its markers as tokens,
    a list as those ids, and a float is a pause. `refusal` is a status and a body to answer generations with instead.

    `cache` is the tokens that SGLang has room for, if fewer than its context. With `models`, llama-server is a router.
    """

    def __init__(self, tokenizer, context=4096, adds_bos=False, incremental=False, cache=None, models=(), vision=True):
        self.tokenizer, self.context, self.adds_bos, self.incremental = tokenizer, context, adds_bos, incremental
        self.longest, self.models, self.vision = min(context, cache or context) - 1, models, vision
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
        app.router.add_get("/server_info", self._server_info)
        app.router.add_get("/model_info", self._model_info)
        app.router.add_post("/tokenize", self._tokenize)
        for path, write in [
            ("/completion", self._llama),
            ("/v1/completions", self._vllm),
            ("/inference/v1/generate", self._vllm_tokens),
            ("/generate", self._sglang),
        ]:
            app.router.add_post(path, self._streaming(write))
        return app

    async def _props(self, request):
        if self.models and "model" not in request.query:
            return web.json_response({"role": "router", "default_generation_settings": {"n_ctx": 0}})
        self._route(request.query)
        media = {"modalities": {"vision": self.vision}, "media_marker": MEDIA_MARKER}
        return web.json_response({"default_generation_settings": {"n_ctx": self.context}, **media})

    def _route(self, fields):
        if self.models and fields.get("model") not in self.models:
            raise web.HTTPBadRequest(text='{"error": {"code": 400, "message": "model name is missing or not found"}}')

    async def _models(self, request):
        cards = [{"id": name} for name in self.models] or [{"id": "upstream", "max_model_len": self.context}]
        return web.json_response({"object": "list", "data": cards})

    async def _server_info(self, request):
        return web.json_response({"max_req_len": self.longest})

    async def _model_info(self, request):
        return web.json_response({"has_image_understanding": self.vision})

    async def _tokenize(self, request):
        body = await request.json()
        self._route(body)
        bos = [self.tokenizer.bos_id] if self.adds_bos and body.get("add_special") else []
        return web.json_response({"tokens": bos + self.ids(body.get("content") or body["prompt"])})

    def _streaming(self, write):
        async def handle(request):
            body = await request.json()
            self._route(body)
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
        prompt, images = body["prompt"], []
        if isinstance(prompt, dict):
            pieces, images = prompt["prompt_string"].split(MEDIA_MARKER), prompt["multimodal_data"]
            assert len(pieces) == len(images) + 1
            prompt = [token for piece in pieces for token in self.ids(piece)]
        decoder, text, count = codecs.getincrementaldecoder("utf-8")("replace"), "", 0
        async for token, reason in self._sample(prompt, body.get("n_predict", -1)):
            count += 1
            counts = {"tokens_predicted": count, "tokens_evaluated": len(prompt) + IMAGE_TOKENS * len(images)}
            text += decoder.decode(b"" if token in hidden else self.tokenizer.token_bytes(token))
            if not decoder.getstate()[0]:  # The earlier ids of a character are never sent.
                event, text = {"content": text, "tokens": [token], "stop": False, **counts}, ""
                if body.get("n_probs"):
                    top = [{"id": id, "logprob": value} for id, value in likeliest(token, body["n_probs"])]
                    event["completion_probabilities"] = [top[0] | {"top_logprobs": top}]
                yield event
            if reason:
                await asyncio.sleep(0.001)  # The last event is a write of its own.
                ending = {"stop_type": "limit" if reason == "length" else "eos", "timings": {"cache_n": CACHED}}
                yield {"content": "", "tokens": [], "stop": True, **ending, **counts}

    async def _vllm(self, body):
        assert len(body["prompt"]) + body.get("max_tokens", 16) <= self.context

        def choice(token):
            fields = {"text": "?", "token_ids": [token] if body.get("return_token_ids") else None}
            if body.get("logprobs") is None:
                return fields
            assert body["return_tokens_as_token_ids"]
            top = {f"token_id:{id}": value for id, value in likeliest(token, max(body["logprobs"], 1))}
            return fields | {"logprobs": {"token_logprobs": [max(top.values())], "top_logprobs": [top]}}

        async for event in self._vllm_events(body, body["prompt"], body, choice):
            yield event

    async def _vllm_tokens(self, body):
        def choice(token):
            if (count := body["sampling_params"].get("logprobs")) is None:
                return {"token_ids": [token], "logprobs": None}
            top = [{"token_id": id, "logprob": value} for id, value in likeliest(token, max(count, 1))]
            return {"token_ids": [token], "logprobs": {"content": [top[0] | {"top_logprobs": top}]}}

        async for event in self._vllm_events(body, body["token_ids"], body["sampling_params"], choice):
            yield event

    async def _vllm_events(self, body, prompt, sampling, choice):
        assert body["model"] == "upstream"
        extra = {"prompt_token_ids": prompt} if body.get("return_token_ids") else {}
        async for token, reason in self._sample(prompt, sampling.get("max_tokens", 16), sampling["stop_token_ids"]):
            yield {"choices": [{"index": 0, **choice(token), "finish_reason": reason, **extra}]}
            extra = {}
        if body.get("stream_options", {}).get("include_usage"):
            await asyncio.sleep(0.001)
            count = len(prompt) + IMAGE_TOKENS * len(body.get("content_parts", ()))
            yield {"choices": [], "usage": {"prompt_tokens": count, "prompt_tokens_details": {"cached_tokens": CACHED}}}
        yield "[DONE]"

    async def _sglang(self, body):
        sampling, ids = body["sampling_params"], []
        count = len(body["input_ids"]) + IMAGE_TOKENS * len(body.get("image_data", ()))
        limit = sampling.get("max_new_tokens", 128) or self.longest - count
        assert sampling.keys() <= _SGLANG_SAMPLING
        if not 0 < limit <= self.longest - count:  # It has answered 200 by now.
            yield {"error": {"message": "Requested token count exceeds the maximum context length", "code": 400}}
            return
        async for token, reason in self._sample(body["input_ids"], limit, sampling["stop_token_ids"]):
            ids.append(token)
            sent = ids[-1:] if self.incremental else ids
            info = {"completion_tokens": len(ids), "finish_reason": reason and {"type": reason}}
            info |= {"prompt_tokens": count, "cached_tokens": CACHED}
            if body.get("return_logprob"):
                width = body["top_logprobs_num"]
                tops = [[[value, id, None] for id, value in likeliest(each, max(width, 1))] for each in sent]
                info["output_token_logprobs"] = [top[0] for top in tops]
                info |= {"output_top_logprobs": tops} if width else {}
            yield {"text": "?", "output_ids": sent, "meta_info": info}
        yield "[DONE]"


def likeliest(token, count):
    """Ids and logprobs: the sampled token at -0.5, and then the tokens 1, 2, ... at -1.5, -2.5, ..."""
    return [(rank or token, -0.5 - rank) for rank in range(count)]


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
