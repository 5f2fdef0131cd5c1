"""Driving h2load over HTTP/1.1, for the Unix sockets that wrk cannot reach."""

import re
import subprocess
from pathlib import Path

from benchmarks.processes import pinned
from benchmarks.report import MeasurementError
from benchmarks.wrk import Result

ALL_SUCCEEDED = re.compile(r"([1-9]\d*) succeeded, 0 failed, 0 errored, 0 timeout\n.* 0 3xx, 0 4xx, 0 5xx")


def run_h2load(socket_path: Path, path: str, seconds: float, *, connections: int, core: int) -> Result:
    """Any failed request or error status fails the measurement."""
    command = [
        *("h2load", "--h1", f"--clients={connections}", f"--duration={seconds * 1000:.0f}ms"),
        *(f"--base-uri=unix:{socket_path}", f"http://localhost{path}"),
    ]
    done = subprocess.run(pinned(command, core), capture_output=True, text=True, timeout=seconds + 30)
    if not (report := ALL_SUCCEEDED.search(done.stdout)):
        counts = re.findall("(?:requests|status codes): .*", done.stdout)
        raise MeasurementError(f"h2load reports {counts} {done.stderr.strip()}")
    return Result(int(report[1]), seconds)
