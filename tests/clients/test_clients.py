"""Real clients run their own tool loops against a scripted engine, with their default settings (`make test-clients`).

CHATCODEC_CLIENTS is a folder with the clients in `venv` and `node_modules`. Their telemetry, tracing and update checks
are off. To show that, every host but 127.0.0.1 leads to a proxy here, which notes the attempt and goes nowhere.
"""

import json
import os
import socketserver
import subprocess
import threading
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest

from serving import END, Scripted, call, client_of

pytestmark = pytest.mark.clients

HERE = Path(__file__).parent
PYTHON_CLIENTS = "openai_chat openai_responses anthropic_runner agents_sdk pydantic_ai langchain litellm"
THOUGHT = "<think>\nLook it up.\n</think>\n\nChecking.\n"
QUIET = {"OPENAI_AGENTS_DISABLE_TRACING": "1", "LANGSMITH_TRACING": "false", "LITELLM_LOCAL_MODEL_COST_MAP": "True"}
CODEX_CONFIG = """
model = "small"
model_provider = "chatcodec"
check_for_update_on_startup = false
analytics.enabled = false
feedback.enabled = false
otel.metrics_exporter = "none"
features.plugins = false  # It updates its list of them at each start.

[model_providers.chatcodec]
name = "chatcodec"
base_url = "{}/v1"
env_key = "OPENAI_API_KEY"
"""


def script_for(whole):
    """A model that makes this call, or for the tasks that say so, only a part of it that a client could complete."""
    part = whole[: whole.index("Oslo") + 3]

    def script(prompt):
        if "<|im_start|>tool\n" in prompt:
            return f"It is cold.{END}"
        return THOUGHT + (part if "task-cut" in prompt else part + END if "task-broken" in prompt else whole + END)

    return script


@pytest.fixture(scope="module")
def home():
    return Path(os.environ["CHATCODEC_CLIENTS"])


@pytest.fixture
def engine():
    engine = Scripted(context=1_000_000)
    with client_of(engine, api_key="sesame") as client:
        engine.url = str(client.base_url)
        yield engine


@pytest.fixture
def run(engine, home):
    attempts = []

    class Proxy(socketserver.StreamRequestHandler):
        def handle(self):
            attempts.append(self.rfile.readline())

    def run(*command, **more):
        address = f"http://127.0.0.1:{proxy.server_address[1]}"
        environment = {"PATH": os.environ["PATH"], "OPENAI_BASE_URL": f"{engine.url}/v1", "OPENAI_API_KEY": "sesame"}
        environment |= {
            "HTTP_PROXY": address,
            "HTTPS_PROXY": address,
            "NO_PROXY": "127.0.0.1",
            "NODE_USE_ENV_PROXY": "1",
        }
        settings = {"stdin": subprocess.DEVNULL, "capture_output": True, "text": True, "timeout": 600}
        return subprocess.run(command, cwd=home, env=environment | QUIET | more, **settings)

    with socketserver.TCPServer(("127.0.0.1", 0), Proxy) as proxy:
        threading.Thread(target=proxy.serve_forever, daemon=True).start()
        yield run
        proxy.shutdown()
    assert not attempts


@pytest.mark.parametrize("name", [*PYTHON_CLIENTS.split(), "ai_sdk"])
def test_a_tool_loop_runs_and_a_cut_call_does_not(engine, home, run, name):
    engine.script = script_for(call(city="Oslo"))
    command = (
        ["node", HERE / "run_ai_sdk.mjs"]
        if name == "ai_sdk"
        else [home / "venv/bin/python", HERE / "run_client.py", name]
    )
    done = run(*command, engine.url, "task-whole", "task-cut", "task-broken")
    outcomes = [json.loads(line) for line in done.stdout.splitlines() if line.startswith('{"task"')]
    assert len(outcomes) == 6, done.stderr
    for outcome in outcomes[:2]:
        assert (outcome["ran"], outcome.get("answer")) == (["Oslo"], "It is cold.")
    for outcome in outcomes[2:]:
        assert (outcome["ran"], "<tool_call>" in (outcome.get("answer") or "")) == ([], False)
        assert "call" in outcome.get("error", "") or not outcome["stream"]
    for task in ("task-cut", "task-broken"):
        assert sum(task in prompt for prompt in engine.prompts) >= 2
    seconds = [prompt for prompt in engine.prompts if "<|im_start|>tool\n" in prompt]
    assert len(seconds) == 2 and all(call(city="Oslo") in prompt and "4 degrees" in prompt for prompt in seconds)
    # LangChain's OpenAI client drops `reasoning_content`, which is not in OpenAI's own API.
    assert all((THOUGHT in prompt) == (name != "langchain") for prompt in seconds)


@pytest.mark.parametrize("task", ["task-whole", "task-cut"])
def test_codex(engine, home, run, task):
    engine.script = script_for(call("exec_command", cmd="echo $((40 + 2)) in Oslo"))
    with TemporaryDirectory(dir=home) as own:
        Path(own, "config.toml").write_text(CODEX_CONFIG.format(engine.url))
        done = run(
            home / "node_modules/.bin/codex", "exec", "--skip-git-repo-check", "--json", task, CODEX_HOME=own, HOME=own
        )
    results = [prompt.rpartition(task)[2] for prompt in engine.prompts if "<|im_start|>tool\n" in prompt]
    if task == "task-whole":
        assert (done.returncode, "42 in Oslo" in done.stdout, "It is cold." in done.stdout) == (0, True, True)
        assert len(results) == 1 and THOUGHT in results[0] and "42 in Oslo" in results[0]
    else:
        assert (results, "command_execution" in done.stdout, "in the middle of a call" in done.stdout) == (
            [],
            False,
            True,
        )
