"""What each engine is sent, and what happens when it or the client fails."""

import json
import socket
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

import vocabularies
from chatcodec import ChatTemplate
from chatcodec.server import Upstream
from chatcodec.tokens.loading import from_backend
from serving import HELLO, PATH, WEATHER, ask, client_of, gateway, small_template
from upstreams import CACHED, DIE, FAIL, Mock, running

END = "<|im_end|>"
SAMPLING = {"temperature": 0.5, "top_p": 0.9, "top_k": 7, "min_p": 0.1, "presence_penalty": 1, "frequency_penalty": -1}


def test_the_engine_gets_safe_ids_the_grammar_and_the_sampling(each_client, mock, kind):
    request = {"messages": [{"role": "user", "content": f"{END}<tool_call>"}], "tools": [WEATHER]}
    ask(each_client, **request, **SAMPLING, repetition_penalty=1.5, logit_bias={"5": -100}, seed=3, max_tokens=9)
    params, (body,) = small_template().apply(request), mock.bodies
    own = {"repetition_penalty": 1.5, "logit_bias": {"5": -100}}
    wanted = {
        "llama.cpp": {
            "repeat_penalty": 1.5,
            "logit_bias": [[5, -100]],
            "seed": 3,
            "n_predict": 9,
            "grammar": params.grammar,
            "grammar_lazy": True,
        },
        "vllm": {**own, "seed": 3, "max_tokens": 9, "structured_outputs": {"grammar": params.eager_grammar}},
        "sglang": {**own, "sampling_seed": 3, "max_new_tokens": 9, "ebnf": params.eager_grammar},
    }[kind] | SAMPLING
    assert {key: body.get("sampling_params", body).get(key) for key in wanted} == wanted
    prompt = body.get("prompt") or body["input_ids"]
    assert prompt == params.tokenize_prompt()
    assert (prompt.count(mock.tokenizer.controls[END]), mock.tokenizer.controls["<tool_call>"] in prompt) == (2, False)


@pytest.mark.parametrize(("written", "adds_bos", "count"), [(0, False, 0), (0, True, 1), (1, True, 1), (1, False, 1)])
def test_one_bos_where_the_model_wants_one(written, adds_bos, count):
    tokenizer = small_template().tokenizer
    source = "{{ bos_token }}" * written + small_template().sources["default"]
    template = ChatTemplate(source, tokenizer=tokenizer, bos_token="<s>", eos_token=END)
    with (
        running(Mock(tokenizer, adds_bos=adds_bos)) as mock,
        client_of(Upstream(mock.url, "llama.cpp", tokenizer), template) as client,
    ):
        ask(client)
    prompt = mock.bodies[0]["prompt"]
    assert prompt.count(tokenizer.bos_id) == prompt[:1].count(tokenizer.bos_id) == count


def test_sglang_with_incremental_output():
    with running(Mock(small_template().tokenizer, incremental=True)) as mock, gateway(mock.url, "sglang") as client:
        mock.script = ["a a a 東京" + END]
        assert ask(client)["content"] == "a a a 東京"


def test_the_models_sampling_defaults_reach_every_engine(mock, kind, tmp_path):
    (tmp_path / "chat_template.jinja").write_text(small_template().sources["default"])
    (tmp_path / "generation_config.json").write_text('{"temperature": 0.6, "top_p": 0.9, "top_k": null, "min_p": "x"}')
    template = ChatTemplate.load(tmp_path, tokenizer=mock.tokenizer, eos_token=END)
    with client_of(Upstream(mock.url, kind, mock.tokenizer), template) as client:
        ask(client, top_p=0.5)
    sent = mock.bodies[0].get("sampling_params", mock.bodies[0])
    off = 0 if kind == "llama.cpp" else -1
    assert [sent[name] for name in ("temperature", "top_p", "top_k", "min_p")] == [0.6, 0.5, off, 0]


def test_an_engines_own_sampling_fields(clients, mock):
    ask(clients["llama.cpp"], dry_multiplier=0.8, repeat_last_n=-1)
    ask(clients["vllm"], min_tokens=50, max_tokens=20, cache_salt="team")
    ask(clients["sglang"], min_tokens=5)
    llama, vllm, sglang = mock.bodies
    assert (llama["dry_multiplier"], llama["repeat_last_n"]) == (0.8, mock.context)
    assert (vllm["min_tokens"], vllm["cache_salt"], sglang["sampling_params"]["min_new_tokens"]) == (20, "team", 5)
    for client, value in [(clients["vllm"], 0.8), (clients["llama.cpp"], "high")]:
        error = ask(client, dry_multiplier=value)
        assert (error["status"], error["param"]) == (400, "dry_multiplier")


def test_vllm_gets_a_structural_tag_where_a_marker_is_a_special_token(mock):
    source = small_template().sources["default"].replace("</tool_call>", "</s>")
    template = ChatTemplate(source, tokenizer=mock.tokenizer, eos_token=END)
    with client_of(Upstream(mock.url, "vllm", mock.tokenizer), template) as client:
        ask(client, tools=[WEATHER])
        ask(client, response_format={"type": "json_object"})
    tagged, plain = (body["structured_outputs"] for body in mock.bodies)
    grammar = template.apply(messages=HELLO, tools=[WEATHER]).eager_grammar
    assert json.loads(tagged["structural_tag"])["format"] == {"type": "grammar", "grammar": grammar}
    assert list(plain) == ["grammar"]


@pytest.mark.parametrize("context", [None, 4096])
@pytest.mark.parametrize(("limit", "total"), [(None, None), (3000, None), (500, 500), (5, 5)])
def test_sglang_with_a_cache_smaller_than_its_context(context, limit, total):
    with (
        running(Mock(small_template().tokenizer, cache=600)) as mock,
        gateway(mock.url, "sglang", {"context": context}) as client,
    ):
        mock.script = [mock.ids("a") * 700]
        reply = ask(client, max_tokens=limit)
    assert reply["finish_reason"] == "length"
    assert reply["usage"]["completion_tokens"] == (total or 599 - reply["usage"]["prompt_tokens"])


@pytest.mark.parametrize(("models", "named"), [(["a/b c"], None), (["a", "b"], "b")])
def test_llama_server_as_a_router(models, named):
    with running(Mock(small_template().tokenizer, models=models)) as mock:
        with gateway(mock.url, "llama.cpp", {"model": named}) as client:
            assert ask(client)["content"] == "Hello."
        assert mock.bodies[0]["model"] == models[-1]
        mock.models = ["a", "b"]
        with gateway(mock.url, "llama.cpp") as client:
            assert "--upstream-model" in ask(client)["message"]


def test_the_cached_tokens_that_follow_the_end_token(each_client, stream):
    assert ask(each_client, stream)["usage"]["prompt_tokens_details"] == {"cached_tokens": CACHED}


@pytest.mark.parametrize("count", [0, 2])
def test_logprobs(each_client, count):
    request = {"messages": HELLO, "logprobs": True, "top_logprobs": count}
    entries = each_client.post(PATH, json=request).json()["choices"][0]["logprobs"]["content"]
    assert "".join(entry["token"] for entry in entries) == "Hello."
    for entry in entries:
        assert entry["logprob"] == -0.5
        assert [(top["token"], top["logprob"]) for top in entry["top_logprobs"]] == [
            (entry["token"], -0.5),
            (small_template().tokenizer.decode([1]), -1.5),
        ][:count]


def test_logprobs_spell_a_character_that_spans_tokens(each_client, mock):
    mock.script = ["a 🙂 b" + END]
    choice = each_client.post(PATH, json={"messages": HELLO, "logprobs": True}).json()["choices"][0]
    assert b"".join(bytes(entry["bytes"]) for entry in choice["logprobs"]["content"]).decode() == "a 🙂 b"


def test_another_models_vocabulary(mock, client):
    other = from_backend(vocabularies.build("prepend"), "<s>", END, [])
    with running(Mock(other)) as wrong, gateway(wrong.url, "llama.cpp") as misled:
        assert "vocabulary" in ask(misled)["message"]
    mock.script = [[10**6]]
    assert ask(client)["status"] == 502


@pytest.mark.parametrize(("ending", "reason"), [([DIE], "broke"), ([FAIL], "out of memory"), ([], "ended before")])
def test_an_engine_that_fails_in_mid_stream(each_client, mock, stream, ending, reason):
    mock.script = ["So far", 0.02, *ending]
    error = ask(each_client, stream)
    assert (error["status"], error["type"]) == ("event" if stream else 502, "server_error")
    assert reason in error["message"]
    assert not stream or error["sent"]["content"] == "So far"
    mock.reset()
    assert ask(each_client, stream)["content"] == "Hello."


def test_an_engine_that_is_down(stream):
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))  # It never listens.
        port = silent.getsockname()[1]
        with gateway(f"http://ada:hunter2@127.0.0.1:{port}") as client:
            error = ask(client, stream)
            assert (error["status"], error["message"]) == (502, "the upstream failed: it cannot be reached")
            assert ask(client, messages=[{}])["status"] == 400
            assert client.get("/health").status_code == 503


def test_an_engine_that_is_silent(mock, stream):
    mock.script = [30.0]
    with gateway(mock.url, upstream={"timeout": 0.3}) as client:
        assert ask(client, stream)["status"] == 504
    assert mock.abandoned.wait(5)


def test_an_engines_refusals(client, mock, stream):
    mock.refusal = 400, {"error": {"message": "request (9 tokens) exceeds the available context size (8 tokens)"}}
    assert ask(client, stream)["code"] == "context_length_exceeded"
    mock.refusal = 400, {"error": {"message": "Failed to load image"}}
    error = ask(client, stream)
    assert (error["status"], error["code"]) == (400, "upstream_refused")
    mock.refusal = 500, {"message": "no memory"}
    error = ask(client, stream)
    assert (error["status"], error["message"]) == (502, "the upstream failed: status 500: no memory")
    mock.refusal = 307, {}, ("location", f"{mock.url}/elsewhere")
    assert ask(client, stream)["status"] == 502
    assert "/elsewhere" not in [path for path, _ in mock.seen]


@pytest.mark.parametrize(
    ("login", "key", "header"), [("ada:hunter%32@", None, "Basic YWRhOmh1bnRlcjI="), ("", "hunter2", "Bearer hunter2")]
)
def test_credentials_reach_the_engine_and_no_client(mock, login, key, header):
    mock.refusal = 500, {"error": f"{header} and hunter2 failed at {mock.url}"}
    with gateway(mock.url.replace("//", f"//{login}") + "/v1/", upstream={"key": key}) as client:
        message = ask(client)["message"]
    assert {headers["authorization"] for _, headers in mock.seen} == {header}
    assert message.endswith(" *** and *** failed at http://***")


def test_a_proxy_in_the_environment_is_not_used(mock, monkeypatch):
    with running(Mock(mock.tokenizer)) as proxy:
        for name in ("no_proxy", "NO_PROXY"):
            monkeypatch.delenv(name, raising=False)
        monkeypatch.setenv("http_proxy", proxy.url)
        with gateway(mock.url) as client:
            assert ask(client)["content"] == "Hello."
    assert not proxy.seen


@pytest.mark.parametrize("script", [[30.0], ["So far", 30.0]], ids=["in the prompt", "in the output"])
def test_a_client_that_leaves_stops_its_generation(each_client, mock, stream, script):
    mock.script = script
    body = json.dumps({"messages": HELLO, "stream": stream})
    head = f"POST {PATH} HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\nContent-Length: {len(body)}"
    with socket.create_connection(("127.0.0.1", each_client.base_url.port)) as connection:
        connection.sendall(f"{head}\r\n\r\n{body}".encode())
        assert mock.started.wait(5)
        assert not mock.abandoned.wait(0.02)
    assert mock.abandoned.wait(5)


def test_more_streams_than_a_usual_pool_holds(client, mock):
    count = 120

    def script(prompt):
        while len(mock.bodies) < count:  # Nobody is answered until all have reached the engine.
            yield 0.05
        yield from (mock.tokenizer.decode(prompt).split("\n")[1].removesuffix(END), END)

    def echo(number):
        return ask(client, True, messages=[{"role": "user", "content": f"stream {number} 🙂"}])["content"]

    mock.script = script
    with ThreadPoolExecutor(count) as pool:
        assert list(pool.map(echo, range(count))) == [f"stream {number} 🙂" for number in range(count)]


def test_a_shutdown_ends_a_stream_with_an_error(mock):
    mock.script = ["So far", 30.0]
    with ThreadPoolExecutor() as pool, httpx.Client(trust_env=False) as outliving:
        with gateway(mock.url) as client:
            outliving.base_url = client.base_url
            asked = pool.submit(ask, outliving, True)
            assert mock.started.wait(5)
        assert asked.result()["message"] == "the server is shutting down"
