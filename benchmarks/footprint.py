"""What a server costs when it is far from busy. The figures are medians.

latency      5,000 hello requests a second go to one worker on 64 connections, whether or not earlier ones
             are answered. The client has one core and the server another. The servers take turns.
connections  The growth in the tree's PSS when one worker holds 10,000 connections, each idle after one
             request. Timeouts that would close them are raised. Kernel memory is left out.
idle         The CPU time of the whole tree with 4 workers and no connections, over 5 s.
launch       From starting the command to the first right answer, asked for every 2 ms.
status       `supervisor status` on 4 workers, from start to exit, beside a Python that does nothing.
"""

import os
import statistics
import subprocess
import sys
import time
from contextlib import ExitStack, suppress

from benchmarks.loads import LOADS, Load
from benchmarks.options import Options, run
from benchmarks.pool import Pool
from benchmarks.processes import allow_many_files, on_core
from benchmarks.report import (
    BEST_PEER,
    OURS,
    MeasurementError,
    Row,
    Target,
    print_heading,
    print_results,
    recording_failure,
)
from benchmarks.rounds import cores
from benchmarks.servers import PROGRAMS, PYTHON_DEFAULTS, SERVERS, Server, serving, starting
from benchmarks.wrk import CONNECTIONS, WARM_UP_SECONDS

LEAST = [Target("at most", 1, BEST_PEER)]
HELLO = LOADS["hello"]
RATE = 5000
IDLE_CONNECTIONS = 10_000
WORKERS = 4
IDLE_SECONDS = 5


def measure_latency(options) -> list[Row]:
    rows = {
        percent: Row(f"p{percent} at {RATE:,} requests a second, µs", targets)
        for percent, targets in [(50, []), (99, LEAST)]
    }
    client_core, server_core = cores()
    ports = {}
    with ExitStack() as running, on_core(client_core):
        for name in options.servers:
            with recording_failure(name, *rows.values()):
                ports[name] = running.enter_context(serving(name, HELLO.app, core=server_core)).port
        for name in [*ports] * options.rounds:
            with recording_failure(name, *rows.values()), Pool(ports[name]) as pool:
                pool.grow(CONNECTIONS)
                pool.latencies(RATE, WARM_UP_SECONDS)
                percentiles = statistics.quantiles(pool.latencies(RATE, options.seconds), n=100)
                for percent, row in rows.items():
                    row.add(name, percentiles[percent - 1] * 1e6)
    return list(rows.values())


def measure_connections(options) -> list[Row]:
    row = Row(f"Memory per idle connection at {IDLE_CONNECTIONS:,}, KiB", LEAST, decimals=2)
    for name in options.servers:
        with (
            recording_failure(name, row),
            serving(name, HELLO.app, extra=SERVERS[name].hold_idle.split()) as server,
            Pool(server.port) as pool,
        ):
            pool.grow(CONNECTIONS)  # What the first requests set up is no connection's cost.
            before = server.program.pss_bytes()
            pool.grow(IDLE_CONNECTIONS)
            row.add(name, (server.program.pss_bytes() - before) / IDLE_CONNECTIONS / 1024)
            pool.check_all_open()
    return [row]


def measure_idling(options) -> list[Row]:
    row = Row(f"Idle CPU with {WORKERS} workers, ms a second", LEAST, decimals=2)
    servers = []
    with ExitStack() as running:
        for name in options.servers:
            with recording_failure(name, row):
                server = running.enter_context(serving(name, HELLO.app, workers=WORKERS))
                HELLO.verify(server.port)
                servers.append(server)
        time.sleep(1)  # The last of them finishes starting.
        before = [server.program.cpu_seconds() for server in servers]
        time.sleep(IDLE_SECONDS)
        for server, earlier in zip(servers, before, strict=True):
            with recording_failure(server.name, row):
                row.add(server.name, (server.program.cpu_seconds() - earlier) / IDLE_SECONDS * 1000)
    return [row]


def answers(server: Server, load: Load) -> bool:
    with suppress(ConnectionError):
        load.verify(server.port)
        return True
    return False


def seconds_to_first_answer(name: str, load: Load, workers: int) -> float:
    started = time.perf_counter()
    with starting(name, load.app, workers=workers) as server:
        server.program.wait_until(lambda: answers(server, load), "it answered", interval=0.002)
        return time.perf_counter() - started


def measure_launches(options) -> list[Row]:
    rows = []
    for label, load, workers in [("hello, 1 worker", HELLO, 1), ("FastAPI, 2 workers", LOADS["fastapi"], 2)]:
        rows.append(row := Row(f"Launch to first answer: {label}, ms", LEAST))
        for name in options.servers * options.rounds:
            with recording_failure(name, row):
                row.add(name, seconds_to_first_answer(name, load, workers) * 1000)
    return rows


def seconds_to_run(*command: str | os.PathLike) -> float:
    started = time.perf_counter()
    done = subprocess.run(
        command, capture_output=True, text=True, env={**os.environ, **PYTHON_DEFAULTS}, timeout=30
    )
    if done.returncode:
        raise MeasurementError(f"exit status {done.returncode}: {done.stderr.strip()}")
    return time.perf_counter() - started


def measure_status(options) -> list[Row]:
    if OURS not in options.servers:
        return []
    rows = status, bare = [Row("`supervisor status`, ms"), Row("`python -c pass`, ms")]
    with recording_failure(OURS, *rows), serving(OURS, HELLO.app, workers=WORKERS) as server:
        for _ in range(options.rounds * 3):
            status.add(OURS, seconds_to_run(PROGRAMS / OURS, "status", "--control", server.control) * 1000)
            bare.add(OURS, seconds_to_run(sys.executable, "-c", "pass") * 1000)
    return rows


PARTS = {
    "latency": measure_latency,
    "connections": measure_connections,
    "idle": measure_idling,
    "launch": measure_launches,
    "status": measure_status,
}


def main() -> int:
    parser = Options(__doc__, rounds=3, seconds=1)
    parser.add_filter("--parts", PARTS)
    options = parser.parse_args()
    allow_many_files()
    print_heading("Footprint", options.servers)
    rows = [row for part in options.parts for row in PARTS[part](options)]
    return print_results("Measure", options.servers, rows)


if __name__ == "__main__":
    run(main)
