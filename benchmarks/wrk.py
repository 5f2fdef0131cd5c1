"""Driving wrk and reading its result."""

import json
import math
import secrets
import signal
import subprocess
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from benchmarks.processes import HOST, pinned
from benchmarks.report import MeasurementError

UNIQUE = "UNIQUE"  # In a path or a header, this becomes a new value in every request.
CONNECTIONS = 64
WARM_UP_SECONDS = 0.3
SCRIPT = Path(__file__).with_suffix(".lua")


@dataclass(frozen=True)
class Request:
    path: str = "/"
    headers: Mapping[str, str] = field(default_factory=dict)
    body: bytes = b""

    @property
    def method(self) -> str:
        return "POST" if self.body else "GET"


class Result(NamedTuple):
    requests: int
    seconds: float

    @property
    def rate(self) -> float:
        return self.requests / self.seconds


def run_wrk(
    port: int,
    request: Request,
    seconds: float,
    *,
    connections: int = CONNECTIONS,
    core: int | None = None,
    tls: bool = False,
) -> Result:
    """Any socket error, timeout or error status fails the measurement."""
    with tempfile.NamedTemporaryFile() as body:
        body.write(request.body)
        body.flush()
        command = [
            *("wrk", "--threads=1", f"--connections={connections}", f"--duration={math.ceil(seconds)}"),
            *(f"--header={name}: {value}" for name, value in request.headers.items()),
            *(f"--script={SCRIPT}", f"{'https' if tls else 'http'}://{HOST}:{port}{request.path}"),
            *("--", request.method, body.name, UNIQUE, secrets.token_hex(4)),
        ]
        with subprocess.Popen(
            pinned(command, core), stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
        ) as wrk:
            try:
                # wrk takes only whole seconds, but reports as usual when it is interrupted.
                output, _ = wrk.communicate(timeout=seconds if seconds % 1 else None)
            except subprocess.TimeoutExpired:
                wrk.send_signal(signal.SIGINT)
                output, _ = wrk.communicate()
    if wrk.returncode:
        raise MeasurementError(f"wrk exited with status {wrk.returncode}: {output.strip()}")
    summary = json.loads(output.splitlines()[-1])
    errors = {kind: count for kind, count in summary["errors"].items() if count}
    if errors or not summary["requests"]:
        raise MeasurementError(f"wrk completed {summary['requests']} requests, with errors {errors}")
    return Result(summary["requests"], summary["microseconds"] / 1e6)
