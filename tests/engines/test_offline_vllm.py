"""`to_vllm` on the real vLLM, by way of its example."""

import json
import subprocess

import pytest

pytestmark = pytest.mark.vllm


def test_two_turns_of_a_batch(named_engine, examples, hub_id):
    python, options, env = named_engine
    line = [python, examples / "vllm_offline.py", "--model", hub_id, "--max-model-len", "1024", *options]
    done = subprocess.run(line, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    messages = [json.loads(line) for line in done.stdout.splitlines() if line.startswith('{"role"')]
    assert len(messages) == 4
    for message in messages[:2]:
        (call,) = message["tool_calls"]
        assert json.loads(call["function"]["arguments"])["city"] in ("Oslo", "Lima")
