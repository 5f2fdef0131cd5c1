"""Driving h2load: over HTTP/2, and over HTTP/1.1 for the Unix sockets that wrk cannot reach."""

import re
import subprocess
from typing import NamedTuple

from benchmarks.processes import pinned
from benchmarks.report import MeasurementError

_ALL_SUCCEEDED = re.compile(
    r"([1-9]\d*) succeeded, 0 failed, 0 errored, 0 timeout\n.* 0 3xx, 0 4xx, 0 5xx\n.*\((\d+)\) data"
)


class Received(NamedTuple):
    responses: int
    body_bytes: int


def run_h2load(arguments: list[str], core: int, seconds: float | None = None) -> Received:
    """A failed request, an error status or a protocol other than the one asked for fails the measurement."""
    command = ["h2load", *([f"--duration={seconds * 1000:.0f}ms"] if seconds else []), *arguments]
    done = subprocess.run(pinned(command, core), capture_output=True, text=True, timeout=(seconds or 0) + 60)
    report = _ALL_SUCCEEDED.search(done.stdout)
    if not report or ("--h1" not in arguments and "Application protocol: h2" not in done.stdout):
        counts = re.findall("(?:protocol|requests|status codes): .*", done.stdout)
        raise MeasurementError(f"h2load reports {counts} {done.stderr.strip()}")
    return Received(int(report[1]), int(report[2]))
