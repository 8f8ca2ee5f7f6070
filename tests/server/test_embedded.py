"""The embedded engine's queue and thread, on a stand-in for `llama_cpp.Llama`. tests/engines runs the real one."""

import threading
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import suppress

import numpy as np
import pytest

from chatcodec import PromptPart
from chatcodec.engines import Facts
from chatcodec.server import Embedded
from serving import HELLO, PATH, ask, client_of, small_template


class Model:
    """Repeats one token, once for each permit. Like the real one, it swallows a logits processor's faults."""

    n_batch, eval_tokens, width = 64, (), small_template().tokenizer.size

    def __init__(self):
        self.permits, self.began, self.ended = threading.Semaphore(0), threading.Semaphore(0), threading.Semaphore(0)
        self.prompts = []
        self.token = small_template().tokenizer.encode([PromptPart("a", True)])[0]

    def generate(self, prompt, logits_processor=None, **options):
        self.prompts.append(prompt)
        self.began.release()
        ids = list(prompt)
        try:
            while True:
                assert self.permits.acquire(timeout=10)
                for processor in logits_processor or ():
                    with suppress(Exception):
                        processor(np.array(ids), np.zeros(self.width, np.float32))
                ids.append(self.token)
                yield self.token
        finally:
            self.ended.release()

    def longest_token_prefix(self, cached, prompt):
        return 0

    def set_seed(self, seed):
        pass

    def close(self):
        pass


@pytest.fixture
def model():
    return Model()


@pytest.fixture
def client(model):
    with client_of(Embedded(model, Facts(4096), queue=1), keep_alive=0.02) as client:
        yield client
        model.permits.release(10_000)


def test_requests_queue_to_a_bound(client, model):
    with ThreadPoolExecutor() as pool:
        asked = as_completed([pool.submit(ask, client, max_tokens=2) for _ in range(3)])
        refused = next(asked).result()
        assert (refused["status"], refused["code"]) == (503, "queue_full")
        assert client.get("/health").status_code == 200
        model.permits.release(6)
        assert [each.result()["finish_reason"] for each in asked] == ["length", "length"]
    assert ask(client, max_tokens=2)["usage"]["completion_tokens"] == 2


def leave(client, messages=HELLO):
    """Hang up after the first event, which comes while the request waits."""
    with client.stream("POST", PATH, json={"messages": messages, "stream": True}) as response:
        assert next(response.iter_lines()).startswith("data: ")


def has_left(client):
    """The server has seen a disconnection once it has answered two later requests."""
    return all(client.get("/health").is_success for _ in range(2))


def test_a_client_that_leaves_stops_its_generation(client, model):
    leave(client)
    assert model.began.acquire(timeout=5) and has_left(client)
    model.permits.release(3)
    assert model.ended.acquire(timeout=5)


def test_a_client_that_leaves_the_queue_is_never_run(client, model):
    with ThreadPoolExecutor() as pool:
        first = pool.submit(ask, client, max_tokens=1)
        assert model.began.acquire(timeout=5)
        for _ in range(3):
            leave(client)
            assert has_left(client)
        model.permits.release(2)
        assert first.result()["finish_reason"] == ask(client, max_tokens=1)["finish_reason"] == "length"
    assert len(model.prompts) == 2


def test_a_long_prompt_is_given_up_between_batches(client, model):
    leave(client, [{"role": "user", "content": "hello " * 500}])
    assert model.began.acquire(timeout=5) and has_left(client)
    model.permits.release(2)
    ask(client, max_tokens=1)
    assert [len(prompt) for prompt in model.prompts[:-1]] == [model.n_batch]


def test_a_fault_in_the_sampler_ends_the_request(client, model):
    model.permits.release(10)
    assert "grammar refused" in ask(client, grammar='root ::= "123"', max_tokens=5)["message"]
