"""Stored responses, in memory and in a real Valkey."""

import asyncio
import shutil
import subprocess
import time
from contextlib import contextmanager
from tempfile import TemporaryDirectory

import pytest

from chatcodec.server import MemoryStore, ValkeyStore
from serving import END, Scripted, client_of

PATH = "/v1/responses"


@contextmanager
def valkey(folder):
    """A server on a Unix socket in `folder`. Gives its URL."""
    program = shutil.which("valkey-server") or pytest.skip("valkey-server is not on PATH; `make test-clients` gets it")
    command = [program, "--port", "0", "--unixsocket", f"{folder}/socket", "--save", "", "--dir", folder]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            assert any("ready to accept" in line.lower() for line in process.stdout)
            yield f"unix://{folder}/socket"
        finally:
            process.terminate()


@pytest.fixture
def folder():
    with TemporaryDirectory() as name:  # pytest's own can be too long for a socket's address.
        yield name


@pytest.fixture(params=["memory", "valkey"])
def make_store(request, folder):
    if request.param == "memory":
        yield lambda seconds=60: MemoryStore(seconds=seconds)
    else:
        with valkey(folder) as url:
            yield lambda seconds=60: ValkeyStore(url, seconds)


def create(client, **fields):
    return client.post(PATH, json={"input": "hello", **fields})


def assert_gone(client, made):
    reference = {"type": "item_reference", "id": made["output"][0]["id"]}
    for response in (
        client.get(f"{PATH}/{made['id']}"),
        client.delete(f"{PATH}/{made['id']}"),
        create(client, previous_response_id=made["id"]),
        create(client, input=[reference]),
    ):
        assert (response.status_code, "is not stored" in response.json()["error"]["message"]) == (404, True)


def test_a_chain_outlives_its_start(make_store):
    engine = Scripted()
    with client_of(engine, store=make_store()) as client:
        first = create(client, input="one", instructions="Only once.").json()
        second = create(client, input="two", previous_response_id=first["id"]).json()
        assert client.get(f"{PATH}/{first['id']}").json() == first
        assert client.delete(f"{PATH}/{first['id']}").json()["deleted"] is True
        assert_gone(client, first)
        create(client, input="three", previous_response_id=second["id"])
        assert_gone(client, create(client, store=False).json())
        assert_gone(client, {"id": f"{second['id']}:input", "output": [{"id": second["output"][0]["id"] + "9"}]})
    turns = "".join(f"<|im_start|>user\n{text}{END}\n<|im_start|>assistant\nHello.{END}\n" for text in ("one", "two"))
    assert engine.prompts[2] == f"{turns}<|im_start|>user\nthree{END}\n<|im_start|>assistant\n"


def test_a_response_expires(make_store):
    with client_of(Scripted(), store=make_store(0.05)) as client:
        made = create(client).json()
        time.sleep(0.1)
        assert_gone(client, made)


def test_memory_is_bounded_in_bytes():
    async def fill():
        store = MemoryStore(size=100_000)
        for number in range(100):
            await store.put({str(number): bytes(10_000)})
        return list(await store.get([str(number) for number in range(100)]))

    assert asyncio.run(fill()) == [str(number) for number in range(91, 100)]


def test_a_history_counts_toward_the_size_limit():
    with client_of(Scripted(), max_body=3000) as client:
        made = create(client, input="x" * 2000).json()
        assert create(client, input="x" * 2000, previous_response_id=made["id"]).status_code == 413
        assert create(client, input=[{"id": made["output"][0]["id"]}] * 2).status_code == 400


def test_gateways_share_a_valkey_and_survive_its_restart(folder):
    url, engine = f"unix://{folder}/socket", Scripted()
    with client_of(Scripted(), store=ValkeyStore(url)) as one, client_of(engine, store=ValkeyStore(url)) as other:
        with valkey(folder):
            made = create(one, input="Paris").json()
            assert create(other, previous_response_id=made["id"]).status_code == 200
            assert "Paris" in engine.prompts[0]
        down = create(one, previous_response_id=made["id"])
        assert (down.status_code, folder in down.text, create(one).status_code) == (503, False, 200)
        with valkey(folder):
            assert_gone(other, made)
            assert other.get(f"{PATH}/{create(one).json()['id']}").status_code == 200
