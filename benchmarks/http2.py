"""HTTP/2 requests a second from one worker.

h2load runs on one core with 16 connections of 8 streams each, and the whole server on another. The servers
take turns, round by round, and the figure is the median round. A failed request, an error status or a body
of the wrong size voids it. The loads are those of the throughput benchmark, by prior knowledge unless the
name ends in -tls. The 1 MiB response has one stream a connection, so that a slow server finishes some.
"""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from benchmarks.h2load import run_h2load
from benchmarks.loads import LOADS, Load
from benchmarks.options import Options, run
from benchmarks.processes import HOST
from benchmarks.report import MeasurementError, Row, Target, print_heading, print_results
from benchmarks.rounds import Drive, cores, take_turns
from benchmarks.servers import HTTP2_SERVERS
from benchmarks.wrk import Result

CONNECTIONS, STREAMS = 16, 8
TARGETS = [Target("at least", 2, "hypercorn")]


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
        if (size := run_h2load(["-n1", *arguments], cores()[0]).body_bytes) != len(load.expected_body):
            raise MeasurementError(f"the body has {size} bytes, not {len(load.expected_body)}")

        def drive(seconds: float) -> Result:
            shape = [f"-c{CONNECTIONS}", f"-m{1 if load is LOADS['download'] else STREAMS}"]
            return Result(run_h2load([*shape, *arguments], cores()[0], seconds).responses, seconds)

        yield drive


def main() -> int:
    parser = Options(__doc__, rounds=3, seconds=1.5, servers=HTTP2_SERVERS)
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
