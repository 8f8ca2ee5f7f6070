"""CPU-time measurement, and the rows of the report."""

import subprocess
import sys
import time
from statistics import median


def cost(action, inputs):
    """The median CPU seconds of one call, less the cost of reading the clock. No input is used twice."""
    return _median(action, inputs) - _median(lambda _: None, range(51))


def _median(action, inputs):
    times = []
    for item in inputs:
        start = time.process_time_ns()
        action(item)
        times.append(time.process_time_ns() - start)
    return median(times) / 1e9


def process_seconds(*arguments, runs=5):
    """The median wall-clock seconds of a new Python process."""
    times = []
    for _ in range(runs):
        start = time.perf_counter()
        subprocess.run([sys.executable, *map(str, arguments)], check=True, capture_output=True)
        times.append(time.perf_counter() - start)
    return median(times)


def duration(seconds):
    unit, scale = next(
        (unit, scale)
        for unit, scale in (("s", 1), ("ms", 1e3), ("µs", 1e6), ("ns", 1e9))
        if seconds * scale >= 1 or unit == "ns"
    )
    return f"{seconds * scale:.3g} {unit}"


def row(what, ours, note="", **peers):
    """Print our time, and how many times as long each peer took."""
    ratios = ", ".join(f"{theirs / ours:.1f}x {peer}" for peer, theirs in peers.items())
    print(f"| {what} | {duration(ours)} | {'; '.join(filter(None, (ratios, note)))} |", flush=True)
