"""How connections are shared among workers, and what the sharing costs. Nothing is pinned.

burst    64 connections open at once on 4 workers, ask for their worker's pid and stay open. The figure is
         the busiest worker's count over its even share of 16. A round is 5 bursts.
blocked  One of 2 workers blocks its loop for 1 s while 100 new connections arrive 4 ms apart. One that
         takes over 100 ms to be answered has waited. The figures are those of the worst round.
accept   Each request comes on a new connection, from wrk with 64 at a time and then with one at a time,
         where waking idle workers costs the most. CPU time is that of the server's whole process tree,
         idle timers included, with 2 workers and with 32. The figures are medians.
"""

import asyncio
import time
from collections import Counter

from benchmarks.client import ask_on_new_connection, ask_on_new_pool, drive
from benchmarks.loads import LOADS
from benchmarks.options import Options, run
from benchmarks.report import Row, Target, print_heading, print_results, recording_failure
from benchmarks.servers import Server, serving
from benchmarks.wrk import WARM_UP_SECONDS, run_wrk

POOL_SIZE = 64
BURSTS_PER_ROUND = 5
WAIT_SECONDS = 0.1
FEW_WORKERS, MANY_WORKERS = 2, 32
CONCURRENCIES = (64, 1)
NEW_CONNECTIONS = LOADS["connect"]


def measure_bursts(options) -> list[Row]:
    even = [Target("at most", 1.1)]
    rows = [
        Row("Busiest worker's share of a burst: median", even, decimals=2),
        Row("Busiest worker's share of a burst: worst", even, decimals=2, summary=max),
    ]
    for name in options.servers:
        with recording_failure(name, *rows), serving(name, "plain:pid", workers=4) as server:
            for _ in range(options.rounds * BURSTS_PER_ROUND):
                time.sleep(0.15)  # Every worker is accepting, and has seen the last pool close.
                held = Counter(drive(ask_on_new_pool(server.port, POOL_SIZE)))
                for row in rows:
                    row.add(name, max(held.values()) / (POOL_SIZE / server.workers))
    return rows


async def latencies_beside_a_blocked_worker(port: int) -> list[float]:
    async def arrive(delay: float) -> float:
        await asyncio.sleep(delay)
        start = time.perf_counter()
        await ask_on_new_connection(port)
        return time.perf_counter() - start

    arrivals = [arrive(0.05 + index * 0.004) for index in range(100)]
    _, *latencies = await asyncio.gather(ask_on_new_connection(port, b"/block?1"), *arrivals)
    return latencies


def measure_blocking(options) -> list[Row]:
    rows = waited, worst = [
        Row("One worker blocked: connections of 100 that wait", [Target("at most", 0)], summary=max),
        Row("One worker blocked: worst wait, ms", decimals=1, summary=max),
    ]
    for name in options.servers:
        with recording_failure(name, *rows), serving(name, "plain:pid", workers=2) as server:
            for _ in range(options.rounds):
                time.sleep(0.15)  # Both workers are accepting.
                latencies = drive(latencies_beside_a_blocked_worker(server.port))
                waited.add(name, sum(latency > WAIT_SECONDS for latency in latencies))
                worst.add(name, max(latencies) * 1000)
    return rows


def cost_and_rate(server: Server, concurrency: int, seconds: float) -> tuple[float, float]:
    """Microseconds of the server's CPU time for each connection, and connections a second."""
    before = server.program.cpu_seconds()
    result = run_wrk(server.port, NEW_CONNECTIONS.request, seconds, connections=concurrency)
    return (server.program.cpu_seconds() - before) / result.requests * 1e6, result.rate


def growth_row(concurrency: int, few: Row, many: Row) -> Row:
    label = f"CPU per connection, {concurrency} at a time: {MANY_WORKERS} workers over {FEW_WORKERS}"
    row = Row(label, [Target("at most", 1.5)], decimals=2)
    for name in few.figures.keys() & many.figures.keys():
        row.add(name, many.figures[name] / few.figures[name])
    return row


def measure_accepting(options) -> list[Row]:
    rate_row = Row(f"New connections a second, {max(CONCURRENCIES)} at a time, {FEW_WORKERS} workers")
    costs = {
        workers: {
            concurrency: Row(f"CPU per connection, {concurrency} at a time: {workers} workers, µs")
            for concurrency in CONCURRENCIES
        }
        for workers in (FEW_WORKERS, MANY_WORKERS)
    }
    for name in options.servers:
        for workers, cost_rows in costs.items():
            with (
                recording_failure(name, *cost_rows.values()),
                serving(name, NEW_CONNECTIONS.app, workers=workers) as server,
            ):
                NEW_CONNECTIONS.verify(server.port)
                run_wrk(server.port, NEW_CONNECTIONS.request, WARM_UP_SECONDS)
                for concurrency in CONCURRENCIES * options.rounds:
                    cost, rate = cost_and_rate(server, concurrency, options.seconds)
                    cost_rows[concurrency].add(name, cost)
                    if (workers, concurrency) == (FEW_WORKERS, max(CONCURRENCIES)):
                        rate_row.add(name, rate)
    rows = []
    for concurrency in CONCURRENCIES:
        few, many = costs[FEW_WORKERS][concurrency], costs[MANY_WORKERS][concurrency]
        rows += [few, many, growth_row(concurrency, few, many)]
    return [*rows, rate_row]


PARTS = {"burst": measure_bursts, "blocked": measure_blocking, "accept": measure_accepting}


def main() -> int:
    parser = Options(__doc__, rounds=3, seconds=0.35)
    parser.add_filter("--parts", PARTS)
    options = parser.parse_args()
    print_heading("Balance", options.servers, tools=["wrk"])
    rows = [row for part in options.parts for row in PARTS[part](options)]
    return print_results("Measure", options.servers, rows)


if __name__ == "__main__":
    run(main)
