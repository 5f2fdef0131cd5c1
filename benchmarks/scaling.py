"""Whether the master's cost grows faster than its work. Only our server runs, with --preload and --admin.

1x is 10,000 keys of 100 bytes with an expiry, 60 subscribers to one topic and 500 open connections; 10x is
ten times each. The load is the same in every case: 500 requests a second, spread over the connections. Each
increments a shared counter, and every tenth publishes to all subscribers. The figures are medians, of the
master process alone. Nothing is pinned.

A cost may grow by the factor by which the workers or the rest grew, and by the larger when both did.
"""

import time
from collections.abc import Callable
from functools import partial

import psutil

from benchmarks.options import Options, run
from benchmarks.pool import Pool
from benchmarks.processes import HOST, allow_many_files, cpu_seconds_of, free_port
from benchmarks.report import (
    OURS,
    Row,
    Target,
    print_heading,
    print_results,
    print_verdicts,
    recording_failure,
)
from benchmarks.servers import scrape, serving

FEW, MANY = 6, 64
SCALES = (1, 10)
KEYS, SUBSCRIBERS, CONNECTIONS = 10_000, 60, 500
RATE = 500
SCRAPES = 5


def column(workers: int, scale: int) -> str:
    return f"{workers} workers, {scale}x"


def measure(workers: int, rows: list[Row], rounds: int, seconds: float) -> None:
    idle, loaded, scraped, idle_memory, loaded_memory = rows
    admin = f"{HOST}:{free_port()}"
    with (
        serving(OURS, "scaling:app", workers=workers, preload=True, extra=["--admin", admin]) as server,
        Pool(server.port) as pool,
    ):
        master = psutil.Process(server.program.process.pid)

        def milliseconds_during(action: Callable[[], object]) -> float:
            before = cpu_seconds_of(master.pid)
            action()
            return (cpu_seconds_of(master.pid) - before) * 1000

        for earlier, scale in zip((0, *SCALES), SCALES, strict=False):
            name, added = column(workers, scale), scale - earlier
            pool.grow(1, f"/fill?{KEYS * scale}")
            pool.grow(SUBSCRIBERS * added, "/subscribe")
            pool.grow((CONNECTIONS - SUBSCRIBERS) * added - 1)
            idle_memory.add(name, master.memory_info().rss / 1024**2)
            for _ in range(rounds):
                idle.add(name, milliseconds_during(partial(time.sleep, seconds)) / seconds)
            for _ in range(rounds):
                loaded.add(
                    name, milliseconds_during(partial(pool.latencies, RATE, seconds, "/work")) / seconds
                )
                loaded_memory.add(name, master.memory_info().rss / 1024**2)
            for _ in range(SCRAPES):
                scraped.add(name, milliseconds_during(partial(scrape, admin)))
            pool.check_all_open()


def growth_rows(row: Row) -> list[Row]:
    measure_name, base = row.label.rpartition(",")[0], row.figures[column(FEW, 1)]
    rows = []
    for workers, scale in [(MANY, 1), (FEW, 10), (MANY, 10)]:
        name, work = column(workers, scale), round(max(workers / FEW, scale), 1)
        rows.append(growth := Row(f"{measure_name}: {name}", [Target("at most", work)], decimals=2))
        growth.add(OURS, row.figures[name] / base)
    return rows


def main() -> int:
    options = Options(__doc__, rounds=3, seconds=1, servers=()).parse_args()
    allow_many_files()
    print_heading("The master's cost", [OURS])
    rows = [
        Row("CPU when idle, ms a second", decimals=2),
        Row("CPU under load, ms a second", decimals=1),
        Row("CPU for a scrape, ms", decimals=2),
        Row("Resident memory when idle, MiB", decimals=1),
        Row("Resident memory under load, MiB", decimals=1),
    ]
    with recording_failure(OURS, *rows):
        for workers in FEW, MANY:
            measure(workers, rows, options.rounds, options.seconds)
    if status := print_results(
        "Master", [column(each, scale) for each in (FEW, MANY) for scale in SCALES], rows
    ):
        return status
    print_verdicts(f"Growth from {column(FEW, 1)}", [growth for row in rows for growth in growth_rows(row)])
    return 0


if __name__ == "__main__":
    run(main)
