"""The time from SIGKILL of every worker to the first answer from a new one.

Each server runs a FastAPI app on two workers. After the kill a new connection tries every 5 ms, without
waiting for the earlier ones, so a server with a queue for each worker is timed by its first worker back.
The servers take turns while the others idle. Workers are at least 6 s old when they die, which keeps
every server out of its crash-loop handling. The figure is the median.
"""

import asyncio
import os
import random
import signal
import time
from contextlib import ExitStack, suppress

from benchmarks.client import ask_on_new_connection, drive
from benchmarks.options import Options, run
from benchmarks.report import (
    BEST_PEER,
    MeasurementError,
    Row,
    Target,
    print_heading,
    print_results,
    recording_failure,
)
from benchmarks.servers import IMPORT_MODES, Server, servers_for, serving

WORKERS = 2
WORKER_AGE_SECONDS = 6
PROBE_INTERVAL_SECONDS = 0.005
TIMEOUT_SECONDS = 10
TARGETS = {"default": Target("at most", 1, BEST_PEER), "preload": Target("at most", 0.5, "gunicorn")}


async def seconds_to_recover(port: int, victims: set[int]) -> float:
    answer_times: list[float] = []

    async def probe() -> None:
        with suppress(OSError):
            if await ask_on_new_connection(port) not in victims:
                answer_times.append(time.perf_counter())

    await ask_on_new_connection(port)
    start = time.perf_counter()
    for pid in victims:
        os.kill(pid, signal.SIGKILL)
    probes = []
    while not answer_times and time.perf_counter() - start < TIMEOUT_SECONDS:
        probes.append(asyncio.create_task(probe()))
        await asyncio.sleep(PROBE_INTERVAL_SECONDS)
    if not answer_times:
        raise MeasurementError(f"no answer within {TIMEOUT_SECONDS} s of the kill")
    return answer_times[0] - start


class Subject:
    """A server under test, and the row that its samples go to."""

    def __init__(self, server: Server, row: Row) -> None:
        self.server = server
        self.row = row
        self.workers_started = time.monotonic()

    def sample(self) -> None:
        time.sleep(max(0, self.workers_started + WORKER_AGE_SECONDS - time.monotonic()))
        # uvicorn looks for dead workers twice a second. The kill must not fall in step with that.
        time.sleep(random.uniform(0, 0.5))
        victims = self.server.worker_pids()
        self.row.add(self.server.name, drive(seconds_to_recover(self.server.port, victims)) * 1000)
        self.server.await_workers(replacing=victims)
        self.workers_started = time.monotonic()


def main() -> int:
    parser = Options(__doc__, rounds=3)
    parser.add_filter("--modes", IMPORT_MODES)
    options = parser.parse_args()
    print_heading("Recovery from a crash", options.servers)
    rows = {mode: Row(IMPORT_MODES[mode], [TARGETS[mode]], decimals=1) for mode in options.modes}
    subjects = []
    with ExitStack() as running:
        for mode, row in rows.items():
            for name in servers_for(mode, options.servers):
                with recording_failure(name, row):
                    server = serving(name, "fastapi_app:app", workers=WORKERS, preload=mode == "preload")
                    subjects.append(Subject(running.enter_context(server), row))
        for subject in subjects * options.rounds:
            if subject.server.name not in subject.row.failures:
                with recording_failure(subject.server.name, subject.row):
                    subject.sample()
    return print_results("From the kill to an answer, ms", options.servers, list(rows.values()))


if __name__ == "__main__":
    run(main)
