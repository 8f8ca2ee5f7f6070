"""The pool keeps the order, and a worker's death is an error, whenever it comes."""

import os
import signal
import sys
import threading
from multiprocessing.connection import Connection

import pytest

from chatcodec import LoadError
from chatcodec.training.workers import mapping

pytestmark = [
    pytest.mark.skipif(sys.platform != "linux", reason="The functions reach the workers by a fork."),
    pytest.mark.filterwarnings("ignore:.*fork"),
]


def die():
    os.kill(os.getpid(), signal.SIGKILL)


def die_while_sending():
    def send(pipe, _):
        os.write(pipe.fileno(), (1000).to_bytes(4) + b"half of a result")
        die()

    Connection.send = send


def test_results_keep_their_order():
    with mapping(lambda size: bytes(size), 3) as run:
        assert list(map(len, run(range(400_000, 0, -10_000)))) == list(range(400_000, 0, -10_000))


def test_an_error_of_ours_comes_back_as_it_is():
    def refuse(_):
        raise LoadError("a cause")

    with pytest.raises(LoadError, match=r"^a cause$"), mapping(refuse, 2) as run:
        list(run(range(9)))


@pytest.mark.parametrize(
    ("end", "cause"), [(die, "was killed"), (die_while_sending, "was killed"), (lambda: 1 / 0, "failed")]
)
def test_a_dead_worker_is_an_error(end, cause):
    threads = threading.active_count()
    with pytest.raises(LoadError, match=f"a worker {cause}"), mapping(lambda n: n == 5 and end(), 2) as run:
        list(run(range(1000)))
    assert threading.active_count() == threads
