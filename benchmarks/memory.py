"""The memory of a whole server with eight FastAPI workers, after traffic.

The figure is the sum of PSS, which divides each shared page among the processes that map it, over every
process in the server's tree. Servers run one at a time. Each gets 10 bursts of 64 connections with 20
requests on each, and more bursts if it takes more for every worker to have answered 100 requests.
"""

import time
from collections import Counter

from benchmarks.client import ask_on_new_pool, drive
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

WORKERS = 8
LEAST_BURSTS, MOST_BURSTS = 10, 200
REQUESTS_PER_WORKER = 100
TARGETS = {
    "default": [Target("at most", 1, BEST_PEER)],
    "preload": [Target("at most", 0.8, "gunicorn"), Target("at most", 0.6, "gunicorn")],
}


async def exercise_every_worker(server: Server) -> None:
    answers: Counter[int] = Counter()
    workers = server.worker_pids()
    for burst in range(1, MOST_BURSTS + 1):
        answers.update(await ask_on_new_pool(server.port, 64, requests_each=20))
        if burst >= LEAST_BURSTS and all(answers[pid] >= REQUESTS_PER_WORKER for pid in workers):
            return
    raise MeasurementError(f"{MOST_BURSTS} bursts did not reach every worker")


def mebibytes_after_traffic(name: str, mode: str) -> float:
    with serving(name, "fastapi_app:app", workers=WORKERS, preload=mode == "preload") as server:
        drive(exercise_every_worker(server))
        time.sleep(0.2)  # The workers close the last connections.
        return server.program.pss_bytes() / 1024**2


def main() -> int:
    parser = Options(__doc__, rounds=1)
    parser.add_filter("--modes", IMPORT_MODES)
    options = parser.parse_args()
    print_heading("Memory", options.servers)
    rows = {mode: Row(IMPORT_MODES[mode], TARGETS[mode], decimals=1) for mode in options.modes}
    for mode, row in rows.items():
        for name in servers_for(mode, options.servers) * options.rounds:
            with recording_failure(name, row):
                row.add(name, mebibytes_after_traffic(name, mode))
    return print_results(f"Total PSS with {WORKERS} workers, MiB", options.servers, list(rows.values()))


if __name__ == "__main__":
    run(main)
