"""HTTP/2 requests a second from one worker.

h2load runs on one core with 16 connections of 8 streams each, and the whole server on another. The servers
take turns, round by round, and the figure is the median round. A failed request, an error status or a body
of the wrong size voids it. The loads are those of the throughput benchmark, by prior knowledge unless the
name ends in -tls.
"""

import re
import subprocess
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import partial

from benchmarks.loads import LOADS, Load
from benchmarks.options import Options, run
from benchmarks.processes import HOST, pinned
from benchmarks.report import MeasurementError, Row, Target, print_heading, print_results
from benchmarks.rounds import Drive, cores, take_turns
from benchmarks.servers import HTTP2_SERVERS
from benchmarks.wrk import Result

CONNECTIONS, STREAMS = 16, 8
TARGETS = [Target("at least", 2, "hypercorn")]


class Http2Options(Options):
    def add_filter(self, flag: str, choices: Iterable[str]) -> None:
        super().add_filter(flag, HTTP2_SERVERS if flag == "--servers" else choices)


def h2load(arguments: list[str], body_size: int | None) -> int:
    """The number of responses."""
    done = subprocess.run(
        pinned(["h2load", *arguments], cores()[0]), capture_output=True, text=True, timeout=60
    )
    report = re.search(
        r"(\d+) succeeded, 0 failed, 0 errored, 0 timeout\n.* 0 3xx, 0 4xx, 0 5xx\n.*\((\d+)\) data",
        done.stdout,
    )
    if not report or not int(report[1]) or "Application protocol: h2" not in done.stdout:
        raise MeasurementError(
            f"h2load reports {re.findall('requests: .*', done.stdout)} {done.stderr.strip()}"
        )
    if body_size not in (None, int(report[2])):
        raise MeasurementError(f"the body has {report[2]} bytes, not {body_size}")
    return int(report[1])


@contextmanager
def client(load: Load, tls: bool, port: int) -> Iterator[Drive]:
    request = load.request
    with tempfile.NamedTemporaryFile() as body:
        body.write(request.body)
        body.flush()
        arguments = [
            *(f"--header={name}: {value}" for name, value in request.headers.items()),
            *([f"--data={body.name}"] if request.body else []),
            f"{'https' if tls else 'http'}://{HOST}:{port}{request.path}",
        ]
        h2load(["-n1", *arguments], len(load.expected_body))

        def drive(seconds: float) -> Result:
            shape = [f"-c{CONNECTIONS}", f"-m{STREAMS}", f"--duration={seconds * 1000:.0f}ms"]
            return Result(h2load([*shape, *arguments], None), seconds)

        yield drive


def main() -> int:
    parser = Http2Options(__doc__, rounds=3, seconds=1.5)
    parser.add_filter("--loads", ["hello", "hello-tls", "headers", "fastapi", "upload", "download"])
    options = parser.parse_args()
    print_heading("HTTP/2", options.servers)
    rows, notes = [], []
    for name in options.loads:
        load, tls = LOADS[name.removesuffix("-tls")], name.endswith("-tls")
        rows.append(row := Row(load.label + ", over TLS" * tls, TARGETS))
        timing = options.rounds, options.seconds
        notes += take_turns(
            row, options.servers, *timing, partial(client, load, tls), load.app, tls=tls, http2=True
        )
    return print_results("Requests a second", options.servers, rows, notes)


if __name__ == "__main__":
    run(main)
