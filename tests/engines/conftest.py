"""Fixtures that start real engines on a real model. A missing engine fails its tests; it never skips them."""

import os
import runpy
import shlex
import shutil
import signal
import socket
import subprocess
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx
import pytest

import families

# With no address given, vLLM and SGLang look for this machine's own by way of an outside host.
_OFFLINE = dict.fromkeys(("VLLM_HOST_IP", "SGLANG_HOST_IP"), "127.0.0.1")
_OFFLINE |= dict.fromkeys(("VLLM_NO_USAGE_STATS", "DO_NOT_TRACK", "HF_HUB_DISABLE_TELEMETRY"), "1")


@pytest.fixture(scope="session")
def examples():
    return Path(__file__).parents[2] / "examples"


@pytest.fixture(scope="session")
def hub_id():
    return "HuggingFaceTB/SmolLM2-135M-Instruct"


@pytest.fixture(scope="session")
def threads():
    """On a busy machine, one thread is much faster than two that wait for each other."""
    return int(os.environ.get("CHATCODEC_THREADS", "2"))


@pytest.fixture(scope="session")
def gguf(examples, tmp_path_factory):
    if given := os.environ.get("CHATCODEC_GGUF"):
        return Path(given)
    return runpy.run_path(examples / "make_gguf.py")["make_gguf"](tmp_path_factory.mktemp("model") / "smol.gguf")


@pytest.fixture(scope="session")
def granite(examples, tmp_path_factory):
    if given := os.environ.get("CHATCODEC_GRANITE_GGUF"):
        return Path(given)
    make_gguf = runpy.run_path(examples / "make_gguf.py")["make_gguf"]
    return make_gguf(tmp_path_factory.mktemp("model") / "granite.gguf", model="granite")


@pytest.fixture(scope="session")
def special_template(tmp_path_factory):
    """A template file whose call markers are special tokens of SmolLM2. It opens the reasoning if thinking is on."""
    source = families.source("tagged_json").replace("</tool_call>", "<file_sep>").replace("<tool_call>", "<repo_name>")
    path = tmp_path_factory.mktemp("template") / "special.jinja"
    path.write_text(source.rstrip() + "{{ '<think>\\n' if add_generation_prompt and enable_thinking }}")
    return path


@pytest.fixture(scope="session")
def start(tmp_path_factory):
    """A context manager that runs a server, and gives the process, with its address in `url`."""

    @contextmanager
    def start(*line, port=None, env=None, ready="/health"):
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = port or probe.getsockname()[1]
        line = [*map(str, line), "--host", "127.0.0.1", "--port", str(port)]
        log = tmp_path_factory.mktemp("engine") / "log"
        with log.open("w") as out, subprocess.Popen(line, stdout=out, stderr=out, env=env, process_group=0) as process:
            try:
                process.url, process.port = f"http://127.0.0.1:{port}", port
                _wait_until_ready(process, ready, log)
                yield process
            finally:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)

    return start


def _wait_until_ready(process, path, log):
    for _ in range(3000):
        assert process.poll() is None, log.read_text()
        with suppress(httpx.TransportError):
            if httpx.get(process.url + path, trust_env=False).is_success:
                return
        time.sleep(0.3)
    pytest.fail(f"the engine did not start: {log.read_text()}")


@pytest.fixture(scope="session")
def start_llama_server(start, request, threads):
    """`model` are the options that say what to serve, if not SmolLM2."""
    program = shutil.which("llama-server")
    assert program, "llama-server must be on PATH; conda-forge's llama.cpp has it"

    def start_llama_server(slots=1, port=None, model=()):
        model = model or ("-m", request.getfixturevalue("gguf"))
        return start(program, *model, "-t", threads, "--parallel", slots, "--ctx-size", 1024 * slots, port=port)

    return start_llama_server


@pytest.fixture(scope="session")
def named_engine():
    """The Python that has vLLM or SGLang, the options that it needs on this machine, and its environment."""
    python = os.environ.get("ENGINE_PYTHON")
    assert python, "set ENGINE_PYTHON to the Python of the engine's environment"
    return python, shlex.split(os.environ.get("ENGINE_OPTIONS", "")), os.environ | _OFFLINE


@pytest.fixture(scope="module")
def vllm(start, named_engine, hub_id, special_template):
    """It has the plugin, which leaves the routes that the gateway uses as they are. Its key is "key"."""
    python, options, env = named_engine
    env = env | {"VLLM_PLUGINS": ",".join(filter(None, [env.get("VLLM_PLUGINS"), "chatcodec"]))}
    line = [python, "-m", "vllm.entrypoints.cli.main", "serve", hub_id, "--max-model-len", 1024, "--api-key", "key"]
    with start(*line, "--chat-template", special_template, *options, env=env) as process:
        yield process.url


@pytest.fixture(scope="module")
def sglang(start, named_engine, hub_id):
    """Its cache is smaller than its context."""
    python, options, env = named_engine
    line = [python, "-m", "sglang.launch_server", "--model-path", hub_id, "--context-length", 1024]
    with start(*line, "--max-total-tokens", 768, *options, env=env) as process:
        yield process.url


@pytest.fixture(scope="session")
def llama_server(start_llama_server):
    with start_llama_server(slots=4) as process:
        yield process.url


@pytest.fixture
def report(capsys):
    """Shows a measured figure even when the test passes."""

    def show(line):
        with capsys.disabled():
            print(f"\n{line}")

    return show
