"""What the server refuses, and whom."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from chatcodec import ChatTemplate
from chatcodec.server import Upstream, create_app
from serving import HELLO, PATH, WEATHER, ask, client_of, gateway, small_template

JSON = {"content-type": "application/json"}


ROUTES = [
    (method, route.path.format(id="x") if "{id}" in route.path else route.path)
    for route in create_app(small_template(), None, "small", context=9).routes
    for method in sorted(route.methods - {"HEAD"})
    if route.path != "/health"
]


@pytest.fixture(scope="module")
def keyed(running_mock):
    with gateway(running_mock.url, api_key="sesame", max_body=1000) as client:
        yield client


def saying(*parts):
    return {"messages": [{"role": "user", "content": list(parts)}]}


BAD = [
    ({"messages": [{"content": "hi"}]}, "messages[0].role"),
    ({"messages": None}, "messages"),
    ({"messages": [7]}, "messages[0]"),
    ({"n": 65}, "n"),
    ({"top_logprobs": 21}, "top_logprobs"),
    ({"modalities": ["text", "audio"]}, "modalities"),
    ({"mirostat": 2}, "mirostat"),
    ({"guided_json": {}}, "guided_json"),
    ({"tools": [{"type": "web_search"}], "tool_choice": {"type": "web_search"}}, "tool_choice"),
    ({"trusted_roles": ["user"]}, "trusted_roles"),
    ({"functions": [WEATHER["function"]]}, "functions"),
    ({"thinking": {"type": "enabled", "budget_tokens": "9"}}, "thinking"),
    ({"chat_template": "{{ 1 }}"}, "chat_template"),
    ({"chat_template_kwargs": {"chat_template": "{{ 1 }}"}}, "chat_template_kwargs.chat_template"),
    ({"temperature": "hot"}, "temperature"),
    ({"temperature": -1}, "temperature"),
    ({"max_tokens": 0}, "max_tokens"),
    ({"stop": [1]}, "stop"),
    ({"stop": "x" * 1000}, "stop"),
    ({"stream": "yes"}, "stream"),
    ({"logit_bias": {"word": 1}}, "logit_bias"),
    ({"logit_bias": {"99999": 1}}, "logit_bias"),
    ({"tool_choice": "required"}, "tool_choice"),
    ({"grammar": "root ::= ("}, "grammar"),
    (saying("look", {"type": "image_url", "image_url": {"url": "data:,"}}), "messages[0].content[1]"),
    (saying({"image": "cat.png"}), "messages[0].content[0]"),
    (saying({"type": "file", "file": {}}), "messages[0].content[0]"),
    ({"messages": [{"role": "user", "content": "look", "images": ["AAAA"]}]}, "messages[0].images"),
]


@pytest.mark.parametrize(("fields", "param"), BAD)
def test_a_bad_request_is_a_400(client, mock, stream, fields, param):
    response = client.post(PATH, json={"messages": HELLO, "stream": stream, **fields})
    error = response.json()["error"]
    assert (response.status_code, error["type"], error["param"]) == (400, "invalid_request_error", param)
    assert not mock.bodies


def test_fields_that_change_nothing_pass(client, mock):
    fields = {"n": 1, "logprobs": False, "user": "u", "metadata": {}, "audio": None, "stop": None, "store": False}
    fields |= {"verbosity": "low", "max_tokens": -1, "prompt_cache_options": {}, "never_heard_of": [1]}
    assert ask(client, **fields)["content"] == "Hello."


@pytest.mark.parametrize("body", [b"", b"{", b"[]", b"\xff", b'{"messages": ' + b"[" * 100_000, b'{"user": "\\ud800"}'])
def test_a_body_that_is_no_object(client, body):
    response = client.post(PATH, content=body, headers=JSON)
    assert (response.status_code, "JSON object" in response.json()["error"]["message"]) == (400, True)


def test_a_saved_file_as_the_body(client, mock):
    body = json.dumps({"messages": HELLO}, indent=1).replace("\n", "\r\n").encode("utf-8-sig")
    assert client.post(PATH, content=body, headers=JSON).status_code == 200


def test_a_prompt_past_the_context(each_client, mock, stream):
    error = ask(each_client, stream, messages=[{"role": "user", "content": "hello " * 5000}])
    assert (error["status"], error["code"], mock.bodies) == (400, "context_length_exceeded", [])


def test_the_body_limit(mock):
    with gateway(mock.url, max_body=1000) as client:
        assert ask(client, user="x" * 2000)["status"] == 413
        assert client.post(PATH, content=iter([b" " * 600] * 2), headers=JSON).status_code == 413
        assert ask(client)["content"] == "Hello."


def test_other_routes_answer_in_openais_shape(client):
    for response, status in [(client.get("/v1/embeddings"), 404), (client.get(PATH), 405)]:
        assert (response.status_code, response.json()["error"]["type"]) == (status, "invalid_request_error")


@pytest.mark.parametrize("key", ["$ref", "$schema"])
def test_a_schema_makes_it_fetch_nothing(client, mock, key):
    mock.script = ["1<|im_end|>"]
    reply = ask(client, response_format={"type": "json_schema", "schema": {key: f"{mock.url}/schema.json"}})
    assert reply.get("status") == (400 if key == "$ref" else None)
    assert "/schema.json" not in [path for path, _ in mock.seen]


@pytest.mark.parametrize(("method", "path"), ROUTES)
def test_every_route_has_the_guards(keyed, client, mock, method, path):
    assert keyed.request(method, path, json={}).status_code == 401
    assert client.request(method, path, json={}, headers={"host": "page.example"}).status_code == 403
    key = {"x-api-key": "sesame"}
    assert keyed.request(method, path, json={}, headers=key).status_code in (200, 400, 404)
    if method == "POST":
        assert keyed.post(path, content=b"{}", headers=key).status_code == 415
        assert keyed.post(path, json={"user": "x" * 2000}, headers=key).status_code == 413


def test_the_key(mock):
    with gateway(mock.url, api_key="sesame") as client:
        for header in (b"", b"Bearer", b"Bearer sesam", b"Basic sesame", "Bearer sésame".encode()):
            client.headers = {b"authorization": header}
            assert (ask(client)["status"], client.get("/v1/models").status_code) == (401, 401)
        assert (client.get("/health").json(), mock.bodies) == ({"status": "ok"}, [])
        client.headers = {"authorization": "bearer sesame", "host": "models.example"}
        assert ask(client)["content"] == "Hello."
        assert "sesame" not in str(mock.seen)


def test_a_web_page_cannot_drive_a_keyless_server(client, mock):
    body = json.dumps({"messages": HELLO})
    for headers in ({}, {"content-type": "text/plain"}, {"content-type": "text/plain; application/json"}):
        assert client.post(PATH, content=body, headers=headers).status_code == 415
    for host in ("page.example", "localhost.page.example:80", "127.0.0.1.page.example", "[::1"):
        assert client.post(PATH, content=body, headers=JSON | {"host": host}).status_code == 403
    preflight = client.options(PATH, headers={"origin": "http://page.example", "access-control-request-method": "POST"})
    assert "access-control-allow-origin" not in preflight.headers
    assert not mock.bodies
    for host in ("localhost:8000", "LOCALHOST", "[::1]:8000"):
        assert client.post(PATH, content=body, headers=JSON | {"host": host}).status_code == 200


def test_slow_work_on_one_request_holds_up_no_other(mock):
    began, may_end = threading.Event(), threading.Event()

    class Slow(ChatTemplate):
        def apply(self, request):
            if "documents" in request:
                began.set()
                assert may_end.wait(10)
            return super().apply(request)

    tokenizer = small_template().tokenizer
    template = Slow(small_template().sources, tokenizer=tokenizer, eos_token="<|im_end|>")
    with client_of(Upstream(mock.url, "vllm", tokenizer), template) as client, ThreadPoolExecutor() as pool:
        slow = pool.submit(ask, client, documents=[])
        assert began.wait(10)
        assert (ask(client)["content"], slow.done()) == ("Hello.", False)
        may_end.set()
        assert slow.result()["content"] == "Hello."


def test_a_temperature_that_would_overflow_is_zero(client, mock):
    ask(client, temperature=1e-40)
    assert mock.bodies[-1]["temperature"] == 0


def test_one_model_by_its_name(client):
    (card,) = client.get("/v1/models").json()["data"]
    assert client.get(f"/v1/models/{card['id']}").json() == card
    assert client.get("/v1/models/some/other").json()["error"]["code"] == "model_not_found"
