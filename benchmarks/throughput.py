"""HTTP/1.1 requests a second from one worker.

wrk runs on one core with 64 connections, and the whole server, with all its threads, on another.
Each server's response is checked in full and the server is warmed up. The servers then take turns, round
by round, so that a drift in the machine's speed touches all alike. The figure is the median round.
A socket error, a timeout or an error status voids it. Access logs, when on, go to a file.
The slow loads (streamed chunks, the file, Django) have 8 connections.
On the Unix socket, which wrk cannot reach, h2load drives.

A note marks each figure for which the server left its core partly idle, since something else set the pace.
With a new connection for each request, that is usually wrk's search for a free port: if the server is slow
to close, wrk closes first, and its own ports fill up with TIME_WAIT.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from benchmarks.h2load import run_h2load
from benchmarks.loads import LOADS, Load
from benchmarks.options import Options, run
from benchmarks.processes import Address
from benchmarks.report import AHEAD, Row, print_heading, print_results
from benchmarks.rounds import Drive, cores, take_turns
from benchmarks.wrk import Result, run_wrk

CHART_BASELINE = "uvicorn"


@contextmanager
def client(load: Load, address: Address) -> Iterator[Drive]:
    load.verify(address)
    if load.unix:
        arguments = ["--h1", f"--clients={load.connections}", f"--base-uri=unix:{address}"]
        arguments.append(f"http://localhost{load.request.path}")
        yield lambda seconds: Result(run_h2load(arguments, cores()[0], seconds).responses, seconds)
    else:
        yield partial(run_wrk, address, load.request, connections=load.connections, core=cores()[0])


def spread_note(rows: list[Row]) -> list[str]:
    spreads = [
        ((max(row.samples[name]) - min(row.samples[name])) / median, name, row.label)
        for row in rows
        for name, median in row.figures.items()
        if len(row.samples[name]) > 1
    ]
    return ["The widest spread between rounds was {:.0%} ({}, {}).".format(*max(spreads))] if spreads else []


def main() -> int:
    parser = Options(__doc__, rounds=5, seconds=0.35)
    parser.add_filter("--loads", LOADS)
    parser.add_argument("--chart", type=Path, metavar="PATH", help="also draw the figures, as SVG")
    options = parser.parse_args()
    if options.chart and CHART_BASELINE not in options.servers:
        parser.error(f"--chart shows multiples of {CHART_BASELINE}. Add it to --servers.")
    if options.chart and (options.chart.suffix != ".svg" or not options.chart.parent.is_dir()):
        parser.error("--chart needs a name that ends in .svg, in a folder that exists.")
    print_heading("Throughput", options.servers, tools=["wrk"])
    rows, notes = [], []
    for load in map(LOADS.get, options.loads):
        rows.append(row := Row(load.label, [*load.targets, *AHEAD]))
        timing, how = (options.rounds, options.seconds), {"access_log": load.access_log, "unix": load.unix}
        notes += take_turns(row, options.servers, *timing, partial(client, load), load.app, **how)
    status = print_results("Requests a second", options.servers, rows, notes + spread_note(rows))
    if options.chart:
        from benchmarks.chart import draw  # matplotlib is slow to load.

        draw(options.chart, rows, options.servers, CHART_BASELINE)
    return status


if __name__ == "__main__":
    run(main)
