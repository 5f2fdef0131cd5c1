"""What stall watching, metrics and the access log cost our server on plain hello, with one worker.

wrk runs on one core and the servers on another. In a round, a server of each kind starts afresh, since two
processes of one kind differ a little for life. They then take turns of 0.2 s until each has had its time.
The server with --admin is scraped once for each second of its own turns.

A cost is the share of requests lost for each second of CPU time, that of the whole tree. Counting CPU time
keeps the timers of the waiting servers out of the figure. Each round gives one cost, and the figure is their
median. The last row compares two servers of one kind: a cost no larger than that, or than its own standard
error, is noise.
"""

import math
import statistics
from collections import Counter
from contextlib import ExitStack

from benchmarks.loads import LOADS
from benchmarks.options import Options, run
from benchmarks.processes import HOST, free_port
from benchmarks.report import OURS, Row, Target, print_heading, print_results, recording_failure
from benchmarks.rounds import cores
from benchmarks.servers import scrape, serving
from benchmarks.wrk import WARM_UP_SECONDS, run_wrk

HELLO = LOADS["hello"]
TURNS_A_SECOND = 5
TURN_SECONDS = 1 / TURNS_A_SECOND - 0.01  # wrk runs on to its next tenth of a second.
# The kind that pays, the kind that it is compared with, and the bound in percent.
COSTS = {
    "Stall watching": ("default", "unwatched", [Target("under", 1)]),
    "Stall watching and --admin, scraped each second": ("scraped", "unwatched", [Target("under", 3)]),
    "Access log, to a file": ("logged", "default", [Target("under", 20)]),
    "No change": ("twin", "default", []),
}


def requests_per_cpu_second(seconds: float) -> dict[str, float]:
    client_core, server_core = cores()
    admin = f"{HOST}:{free_port()}"
    kinds = {
        "scraped": {"extra": ["--admin", admin]},
        "unwatched": {"extra": ["--stall-threshold", "0"]},
        "default": {},
        "twin": {},
        "logged": {"access_log": True},
    }
    requests, cpu_seconds, servers = Counter(), Counter(), []
    with ExitStack() as running:
        for kind, how in kinds.items():
            server = running.enter_context(serving(OURS, HELLO.app, core=server_core, **how))
            HELLO.verify(server.port)
            run_wrk(server.port, HELLO.request, WARM_UP_SECONDS, core=client_core)
            servers.append((kind, server))
        scrape(admin)  # The first one loads code.
        for turn in range(math.ceil(seconds * TURNS_A_SECOND)):
            for kind, server in servers:
                before = server.program.cpu_seconds()
                if kind == "scraped" and turn % TURNS_A_SECOND == 0:
                    scrape(admin)
                requests[kind] += run_wrk(server.port, HELLO.request, TURN_SECONDS, core=client_core).requests
                cpu_seconds[kind] += server.program.cpu_seconds() - before
            servers.reverse()
    return {kind: requests[kind] / cpu_seconds[kind] for kind in kinds}


def error_note(row: Row) -> str:
    costs = row.samples[OURS]
    error = 1.25 * statistics.stdev(costs) / math.sqrt(len(costs))  # A median's is 1.25 times a mean's.
    return f"{row.label}: the standard error is {error:.1f} points."


def main() -> int:
    options = Options(__doc__, rounds=20, seconds=1, servers=()).parse_args()
    print_heading("The cost of watching", [OURS], tools=["wrk"])
    rows = {(kind, base): Row(label, targets, decimals=1) for label, (kind, base, targets) in COSTS.items()}
    with recording_failure(OURS, *rows.values()):
        for _ in range(options.rounds):
            rates = requests_per_cpu_second(options.seconds)
            for (kind, base), row in rows.items():
                row.add(OURS, (1 - rates[kind] / rates[base]) * 100)
    notes = [error_note(row) for row in rows.values() if len(row.samples[OURS]) > 1]
    return print_results("Throughput lost, %", [OURS], list(rows.values()), notes)


if __name__ == "__main__":
    run(main)
