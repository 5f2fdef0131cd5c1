"""HTTP/1.1 requests a second over TLS, from one worker.

The method is that of the throughput benchmark, with a P-256 certificate and each server's own defaults for
versions and ciphers. With a new connection for each request, the key exchange sets the pace, and the
system's OpenSSL configuration picks its curve.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from benchmarks.loads import LOADS, Load
from benchmarks.options import Options, run
from benchmarks.report import AHEAD, Row, print_heading, print_results
from benchmarks.rounds import Drive, cores, take_turns
from benchmarks.wrk import run_wrk


@contextmanager
def client(load: Load, port: int) -> Iterator[Drive]:
    load.verify(port, tls=True)
    yield partial(run_wrk, port, load.request, core=cores()[0], tls=True)


def main() -> int:
    parser = Options(__doc__, rounds=3, seconds=1.5)
    parser.add_filter("--loads", ["hello", "connect", "upload", "download"])
    options = parser.parse_args()
    print_heading("TLS", options.servers, tools=["wrk"])
    rows, notes = [], []
    for load in map(LOADS.get, options.loads):
        rows.append(row := Row(load.label, AHEAD))
        timing = options.rounds, options.seconds
        notes += take_turns(row, options.servers, *timing, partial(client, load), load.app, tls=True)
    return print_results("Requests a second", options.servers, rows, notes)


if __name__ == "__main__":
    run(main)
