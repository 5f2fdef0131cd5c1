"""What known users get while newcomers bring the load to three times a server's capacity.

One worker has a core to itself and spends 5 ms of CPU on each request. 100 known users, each with a session
token, keep it half busy over pooled connections. Then newcomers join, each with a new token on a new
connection, and leave after one request. All arrive at random and never wait for an earlier answer, and a
latency counts from when the request was due. The surge is measured from its first moment, and lasts past the
cooldown, after which newcomers are let in again. No answer in 2 s is an error, and counts as 2 s.

Ours runs throttle.Admission on its defaults. The peers have nothing like it, and run the bare app.
"""

import asyncio
import os
import random
import statistics
import time
from collections.abc import Callable, Coroutine
from dataclasses import dataclass, field

from benchmarks.apps.overload import WORK_SECONDS
from benchmarks.client import Connection, connect, drive, random_arrivals
from benchmarks.options import Options, run
from benchmarks.report import OURS, Row, Target, print_heading, print_results, recording_failure
from benchmarks.servers import serving

CAPACITY = 1 / WORK_SECONDS
KNOWN_RATE = 0.5 * CAPACITY
NEWCOMER_RATE = 3 * CAPACITY - KNOWN_RATE
KNOWN_USERS = 100
PATIENCE_SECONDS = 2
NORMAL_SHARE = 0.4


@dataclass
class Outcomes:
    latencies: list[float] = field(default_factory=list)
    errors: int = 0

    def percentile_ms(self, percent: int) -> float:
        return statistics.quantiles(self.latencies, n=100)[percent - 1] * 1000


class Crowd:
    def __init__(self, port: int) -> None:
        self._port = port
        self._idle: list[Connection] = []

    async def sign_in(self) -> None:
        for user in range(KNOWN_USERS):
            await self._ask(b"known-%d" % user, self._idle)

    async def known_user(self) -> None:
        await self._ask(b"known-%d" % random.randrange(KNOWN_USERS), self._idle)

    async def newcomer(self) -> None:
        await self._ask(random.randbytes(16).hex().encode(), None)

    def close(self) -> None:
        for connection in self._idle:
            connection.close()

    async def _ask(self, session: bytes, pool: list[Connection] | None) -> None:
        while pool and not pool[-1].is_open:
            pool.pop()
        connection = pool.pop() if pool else await connect(self._port)
        try:
            await connection.ask_pid(b"/pid?" + session)
            if pool is not None:
                pool.append(connection)
        finally:
            if not pool or pool[-1] is not connection:
                connection.close()


async def arrivals(request: Callable[[], Coroutine], rate: float, seconds: float, seed: int) -> Outcomes:
    outcomes = Outcomes()

    async def timed(due: float) -> None:
        try:
            async with asyncio.timeout(PATIENCE_SECONDS):
                await request()
        except OSError:
            outcomes.errors += 1
        outcomes.latencies.append(time.perf_counter() - due)

    end = time.perf_counter() + seconds
    async with asyncio.TaskGroup() as group:
        async for due in random_arrivals(rate, seed):
            if due >= end:
                break
            group.create_task(timed(due))
    return outcomes


async def measure(port: int, seconds: float, seed: int) -> tuple[Outcomes, Outcomes, Outcomes]:
    crowd = Crowd(port)
    try:
        await crowd.sign_in()
        normal = await arrivals(crowd.known_user, KNOWN_RATE, seconds * NORMAL_SHARE, 3 * seed)
        known, newcomers = await asyncio.gather(
            arrivals(crowd.known_user, KNOWN_RATE, seconds, 3 * seed + 1),
            arrivals(crowd.newcomer, NEWCOMER_RATE, seconds, 3 * seed + 2),
        )
    finally:
        crowd.close()
    return normal, known, newcomers


def main() -> int:
    options = Options(__doc__, rounds=1, seconds=5.5).parse_args()
    print_heading("Overload", options.servers)
    rows = [
        Row("Known users' p99 before the surge, ms", decimals=1),
        Row("Known users' median in the surge, ms", decimals=1),
        Row("Known users' p99 in the surge, ms", decimals=1),
        Row("Known users' p99, surge over normal", [Target("at most", 3)], decimals=2),
        Row("Known users' errors", [Target("at most", 0)], summary=sum),
        Row("Newcomers served"),
        Row("Newcomers' median wait for any outcome, ms", decimals=1),
    ]
    *client_cores, server_core = sorted(os.sched_getaffinity(0))
    os.sched_setaffinity(0, client_cores or [server_core])
    for seed in range(options.rounds):
        for name in options.servers:
            app = "overload_guarded:app" if name == OURS else "overload:plain"
            with recording_failure(name, *rows), serving(name, app, core=server_core) as server:
                normal, known, newcomers = drive(measure(server.port, options.seconds, seed))
                figures = [
                    normal.percentile_ms(99),
                    known.percentile_ms(50),
                    known.percentile_ms(99),
                    known.percentile_ms(99) / normal.percentile_ms(99),
                    normal.errors + known.errors,
                    len(newcomers.latencies) - newcomers.errors,
                    newcomers.percentile_ms(50),
                ]
                for row, figure in zip(rows, figures, strict=True):
                    row.add(name, figure)
                server.program.process.kill()  # A peer would first work off its backlog.
    return print_results("At 3x capacity", options.servers, rows)


if __name__ == "__main__":
    run(main)
