"""Reading each engine's stream, from its bytes."""

import json
import math

import pytest

from chatcodec.engines import Facts, Job, Logprob, Sampling
from chatcodec.engines.apis import APIS
from chatcodec.engines.http_api import UpstreamFault
from serving import HELLO, small_template

TOKENIZER = small_template().tokenizer
OPENER = TOKENIZER.controls["<tool_call>"]


def job(**settings):
    return Job.create(small_template(), small_template().apply(messages=HELLO), Facts(4096), **settings)


def wire(*events):
    return b"".join(b"data: %b\r\n\r\n: ping\n" % json.dumps(event).encode() for event in events)


def read(kind, *events, **settings):
    return APIS[kind](job(**settings), TOKENIZER).feed(wire(*events))


def sglang(ids, count, ending=None):
    return {"output_ids": ids, "meta_info": {"completion_tokens": count, "finish_reason": ending and {"type": ending}}}


def llama(text, ids, count):
    return {"content": text, "tokens": ids, "tokens_predicted": count}


def vllm(ids, reason=None):
    return {"choices": [{"token_ids": ids, "finish_reason": reason}]}


STREAMS = {
    "empty": ("vllm", [vllm([]), vllm([7]), vllm([8, 9], "length"), {"choices": []}]),
    "repeated": ("sglang", [sglang([7], 1), sglang([7], 1), sglang([7, 8, 9], 3, "length")]),
    "incremental": ("sglang", [sglang([7], 1), sglang([], 1), sglang([8, 9], 3), sglang([], 3, "length")]),
    "ids ahead of the count": ("sglang", [sglang([7, 8], 1), sglang([7, 8, 9], 2), sglang([7, 8, 9], 3, "length")]),
    "a last event with no token": (
        "llama.cpp",
        [*(llama("", [id], id - 6) for id in (7, 8, 9)), llama("", [], 3) | {"stop": True, "stop_type": "limit"}],
    ),
}


@pytest.mark.parametrize(("kind", "events"), STREAMS.values(), ids=STREAMS)
def test_events_that_are_ready_together_are_one_output_however_they_are_cut(kind, events):
    data = wire(*events)
    for cut in range(len(data)):
        api = APIS[kind](job(), TOKENIZER)
        output, *rest = filter(None, [api.feed(data[:cut]), api.feed(data[cut:])])
        for later in rest:
            output.absorb(later)
        assert (output.chunk, output.total, output.is_cut, api.is_finished) == ([7, 8, 9], 3, True, True)


def test_sglang_is_held_to_a_limit_that_it_was_not_told():
    output = read("sglang", sglang([7, 8, 9], 3, "stop"), max_tokens=2)
    assert (output.chunk, output.total, output.is_cut) == ([7, 8], 2, True)


def test_a_jump_in_llama_servers_count_keeps_a_marker():
    """It counts all the accepted tokens of a draft model before it sends the first."""
    assert read("llama.cpp", llama("<tool_call>", [OPENER], 2), llama("<tool_call>", [OPENER], 2)).chunk == [OPENER] * 2


def test_text_whose_ids_llama_server_lost_never_becomes_a_marker():
    chunk = read("llama.cpp", llama("🙂<tool_call>", [9], 5)).chunk
    assert (TOKENIZER.decode(chunk), OPENER in chunk) == ("🙂<tool_call>", False)


@pytest.mark.parametrize(("kind", "event"), [("vllm", vllm([], "abort")), ("sglang", sglang([7], 1, "abort"))])
def test_an_abort_is_a_fault(kind, event):
    with pytest.raises(UpstreamFault, match="abort"):
        read(kind, event)


def test_logprobs_are_finite_and_ranked():
    logprob = Logprob.of(7, -math.inf, [(7, None), (8, -2.0), (9, -1.0), (10, math.nan)], 3)
    assert logprob == Logprob(7, -9999, [(9, -1), (8, -2), (7, -9999)])


def test_each_choice_has_a_seed_of_its_own():
    assert [job(sampling=Sampling(seed=5)).choice(index).sampling["seed"] for index in range(3)] == [5, 6, 7]
    assert "seed" not in job(sampling=Sampling(seed=-1)).choice(1).sampling
