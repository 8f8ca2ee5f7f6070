import pytest

import serving
import upstreams


@pytest.fixture(scope="session")
def running_mock():
    with upstreams.running(upstreams.Mock(serving.small_template().tokenizer)) as mock:
        yield mock


@pytest.fixture
def mock(running_mock):
    running_mock.reset()
    return running_mock


@pytest.fixture(scope="session")
def clients(running_mock):
    """A gateway for each kind of engine."""
    with (
        serving.gateway(running_mock.url, "llama.cpp", keep_alive=0.2) as llama,
        serving.gateway(running_mock.url, "vllm", keep_alive=0.2) as vllm,
        serving.gateway(running_mock.url, "sglang", keep_alive=0.2) as sglang,
    ):
        yield {"llama.cpp": llama, "vllm": vllm, "sglang": sglang}


@pytest.fixture(params=upstreams.KINDS)
def kind(request):
    return request.param


@pytest.fixture
def each_client(clients, kind):
    return clients[kind]


@pytest.fixture
def client(clients):
    return clients["vllm"]


@pytest.fixture(params=[False, True], ids=["whole", "streamed"])
def stream(request):
    return request.param


@pytest.fixture(scope="session")
def running_scripted():
    engine = serving.Scripted()
    with serving.client_of(engine, keep_alive=0.1) as engine.client:
        engine.url = str(engine.client.base_url)
        yield engine


@pytest.fixture
def engine(running_scripted):
    """An engine in the server's process, with a `client` of that server."""
    running_scripted.reset()
    return running_scripted
