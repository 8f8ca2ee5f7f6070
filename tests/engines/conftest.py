"""Real engines on a real model. A missing engine fails these tests; it never skips them."""

import os
import runpy
import shutil
import socket
import subprocess
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx
import pytest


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
def start_llama_server(gguf, threads, tmp_path_factory):
    """A context manager that gives the process, with its address in `url`."""
    program = shutil.which("llama-server")
    assert program, "llama-server must be on PATH; conda-forge's llama.cpp has it"

    @contextmanager
    def start(slots=1, port=None):
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = port or probe.getsockname()[1]
        line = f"--host 127.0.0.1 --port {port} -t {threads} --parallel {slots} --ctx-size {1024 * slots}".split()
        log = tmp_path_factory.mktemp("llama-server") / "log"
        with log.open("w") as out, subprocess.Popen([program, "-m", gguf, *line], stdout=out, stderr=out) as process:
            try:
                process.url, process.port = f"http://127.0.0.1:{port}", port
                _wait_until_ready(process, log)
                yield process
            finally:
                process.kill()

    return start


def _wait_until_ready(process, log):
    for _ in range(600):
        assert process.poll() is None, log.read_text()
        with suppress(httpx.TransportError):
            if httpx.get(f"{process.url}/health", trust_env=False).is_success:
                return
        time.sleep(0.1)
    pytest.fail(f"llama-server did not start: {log.read_text()}")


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
