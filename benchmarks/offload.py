"""What a slow handler costs everyone else, and what offloading costs. Two workers; nothing is pinned.

mix    500 light requests and ten of 50 ms CPU arrive each second at random moments, whether or not earlier
       ones are answered, on a pool of 32 keep-alive connections that grows when all are busy. The first
       three seconds are not counted. Ours runs with --offload '/reports/*', and again with --offload auto.
burst  200 heavy requests arrive at once, amid the same light traffic, which is timed until all are answered.
calls  offload.run beside ProcessPoolExecutor, each with two processes, called from the same worker.
       The job given 30 MB reads a byte of each page. The executor, having no shared buffer, gets bytes.
admin  The slowest of 100 answers from each --admin page while every worker is blocked.
"""

import asyncio
import json
import random
import statistics
import time
import urllib.request
from collections import deque

from benchmarks.client import Connection, connect, drive, random_arrivals
from benchmarks.options import Options, run
from benchmarks.processes import HOST, free_port
from benchmarks.report import BEST_PEER, OURS, Row, Target, print_heading, print_results, recording_failure
from benchmarks.servers import serving

LIGHT_RATE, HEAVY_RATE = 500, 10
WARM_UP_SECONDS = 3
EXECUTOR = "ProcessPoolExecutor"
MODES = {"explicit route": "/reports/*", "auto": "auto"}


class Pool:
    def __init__(self, port: int) -> None:
        self._port = port
        self._idle: deque[Connection] = deque()

    async def fill(self, size: int) -> None:
        self._idle.extend([await connect(self._port) for _ in range(size)])

    async def milliseconds(self, path: bytes, start: float) -> float:
        while self._idle and not self._idle[0].is_open:  # Past the server's keep-alive limit.
            self._idle.popleft()
        connection = self._idle.popleft() if self._idle else await connect(self._port)
        await connection.ask_pid(path, patience=60)
        self._idle.append(connection)
        return (time.perf_counter() - start) * 1000


async def arrivals(pool: Pool, path: bytes, rate: float, until: asyncio.Future) -> list[float]:
    chance = random.Random(rate)
    requests = []
    async for due in random_arrivals(rate, seed=int(rate)):
        if until.done():
            break
        target = path.replace(b"ID", b"%d" % chance.randrange(10**6))
        requests.append(asyncio.create_task(pool.milliseconds(target, due)))
    return await asyncio.gather(*requests)


async def mix(port: int, seconds: float) -> tuple[list[float], list[float]]:
    await (pool := Pool(port)).fill(32)
    for length in (WARM_UP_SECONDS, seconds):
        end = asyncio.create_task(asyncio.sleep(length))
        light, heavy = await asyncio.gather(
            arrivals(pool, b"/pid", LIGHT_RATE, end), arrivals(pool, b"/reports/ID", HEAVY_RATE, end)
        )
    return light, heavy


async def burst(port: int) -> list[float]:
    await (light_pool := Pool(port)).fill(32)
    await (heavy_pool := Pool(port)).fill(200)
    now = time.perf_counter()
    heavy = asyncio.gather(*(heavy_pool.milliseconds(b"/reports/%d" % each, now) for each in range(200)))
    light, _ = await asyncio.gather(arrivals(light_pool, b"/pid", LIGHT_RATE, heavy), heavy)
    return light


def p99(latencies: list[float]) -> float:
    return statistics.quantiles(latencies, n=100)[-1]


def measure_handlers(options) -> int:
    light = {mode: Row(f"Mix, {mode}: light p99", [Target("at most", 0.05, BEST_PEER)], 1) for mode in MODES}
    heavy = {
        mode: Row(f"Mix, {mode}: heavy median", [Target("at most", 1.2, BEST_PEER)], 1) for mode in MODES
    }
    bursting = Row("Burst of 200 heavy: light p99", [Target("under", 10)], 1)
    rows = [*light.values(), *heavy.values(), bursting]
    for name in options.servers:
        # A peer has no such option, so one run of it stands in both rows.
        for modes in [[mode] for mode in MODES] if name == OURS else [list(MODES)]:
            extra = ["--offload", MODES[modes[0]]] if name == OURS else []
            with recording_failure(name, *rows), serving(name, "mixed:app", workers=2, extra=extra) as server:
                for _ in range(options.rounds):
                    light_times, heavy_times = drive(mix(server.port, options.seconds))
                    for mode in modes:
                        light[mode].add(name, p99(light_times))
                        heavy[mode].add(name, statistics.median(heavy_times))
                if "explicit route" in modes:
                    bursting.add(name, p99(drive(burst(server.port))))
    return print_results("Milliseconds", options.servers, rows)


def measure_calls(options) -> int:
    rows = {
        "empty": Row("Empty calls, one at a time", [Target("at least", 2, EXECUTOR)]),
        "crowd": Row("Empty calls, 64 at a time", [Target("at least", 2, EXECUTOR)]),
        "shared": Row("Calls with a 30 MB SharedBuffer", [Target("at least", 5, EXECUTOR)]),
        "bytes": Row("Calls with 30 MB of bytes", [Target("at least", 5, EXECUTOR)]),
    }
    with serving(OURS, "mixed:app", extra=["--offload-processes", "2"]) as server:
        for _ in range(options.rounds + 1):
            with urllib.request.urlopen(f"http://{HOST}:{server.port}/calls") as response:
                for name, timings in zip((OURS, EXECUTOR), json.load(response), strict=True):
                    for kind, seconds in timings.items():
                        rows[kind].add(name, 1 / seconds)
    return print_results("Calls a second", [OURS, EXECUTOR], list(rows.values()))


def measure_admin(options) -> int:
    address = f"{HOST}:{free_port()}"

    def fetch(page: str) -> float:
        start = time.perf_counter()
        urllib.request.urlopen(f"http://{address}{page}").read()
        return (time.perf_counter() - start) * 1000

    async def while_blocked(port: int) -> list[Row]:
        blocked = []
        for _ in range(2):
            blocked.append(asyncio.create_task((await connect(port)).ask_pid(b"/block?4")))
            await asyncio.sleep(0.1)
        rows = [Row(page, [Target("under", 50)], 1, max) for page in ("/healthz", "/readyz", "/metrics")]
        for row in rows * 100:
            row.add(OURS, fetch(row.label))
        await asyncio.gather(*blocked)
        return rows

    with serving(OURS, "plain:pid", workers=2, extra=["--admin", address]) as server:
        return print_results("Milliseconds, all workers blocked", [OURS], drive(while_blocked(server.port)))


PARTS = {"handlers": measure_handlers, "calls": measure_calls, "admin": measure_admin}


def main() -> int:
    parser = Options(__doc__, rounds=1, seconds=8)
    parser.add_filter("--parts", PARTS)
    options = parser.parse_args()
    print_heading("Slow handlers", options.servers)
    return max(PARTS[part](options) for part in options.parts)


if __name__ == "__main__":
    run(main)
