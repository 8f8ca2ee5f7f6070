"""Runs a check under atheris, so that a slow input or a large one is a finding, as an exception is.

Importing this module also puts the tests' helpers on the path.
"""

import resource
import sys
import time
from pathlib import Path

import atheris

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

MEGABYTES = 400
"""What the process may grow by."""
SECONDS = 5
"""CPU time for one input. Instrumented code is several times slower, so this is stricter than the product's promise."""


def fuzz(check, *options):
    """`check` takes the input's bytes. `options` are libFuzzer's, and those on the command line win."""

    def timed(data):
        start = time.process_time()
        check(data)
        assert time.process_time() - start < SECONDS, f"one input took more than {SECONDS} s"

    resident = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10
    # libFuzzer's own timeout counts wall time, so it is only for an input that never ends.
    limits = f"-rss_limit_mb={resident + MEGABYTES}", f"-timeout={12 * SECONDS}"
    atheris.Setup([sys.argv[0], *limits, *options, *sys.argv[1:]], timed)
    atheris.Fuzz()
