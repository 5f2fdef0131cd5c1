"""Requests lost, and the worst latency, while a server with two workers reloads again and again.

48 clients each hold a keep-alive connection and POST without a pause and without retries, directly or
through nginx. A client reconnects at no cost in failures if a response says "Connection: close" or if it
sees the close before it sends. Anything else short of a right answer within 10 s is a failure.
Latency includes connecting. Nothing is pinned: the clients, nginx and the server share the cores.

A reload counts once every old worker has exited and a new worker's pid has come back in a response.
Peers get fewer reloads, since theirs are slow and a few are enough to show a loss.
"""

import asyncio
import time
from collections import Counter
from contextlib import nullcontext

from benchmarks.client import Connection, connect, drive
from benchmarks.nginx import proxying
from benchmarks.options import Options, run
from benchmarks.report import OURS, Row, Target, print_heading, print_results, recording_failure
from benchmarks.servers import Server, serving

CLIENTS = 48
WORKERS = 2
ROUTES = {"direct": ("Direct", nullcontext), "nginx": ("Behind nginx", proxying)}


class Traffic:
    def __init__(self, port: int) -> None:
        self.port = port
        self.running = True
        self.requests = 0
        self.failures: Counter[str] = Counter()
        self.worst_seconds = 0.0
        self.answering_pids: set[int] = set()

    async def client(self) -> None:
        connection: Connection | None = None
        while self.running:
            self.requests += 1
            start = time.perf_counter()
            try:
                if not (connection and connection.is_open):
                    connection = await connect(self.port)
                self.answering_pids.add(await connection.ask_pid())
            except OSError as error:
                self.failures[str(error) or type(error).__name__] += 1
                await asyncio.sleep(0.01)  # Spinning on a closed port would inflate the count.
            else:
                self.worst_seconds = max(self.worst_seconds, time.perf_counter() - start)
        if connection:
            connection.close()


def reload_repeatedly(server: Server, traffic: Traffic, reloads: int) -> None:
    time.sleep(0.5)  # The pool fills first.
    for _ in range(reloads):
        server.reload()
        server.program.wait_until(
            lambda: server.worker_pids() & traffic.answering_pids, "a new worker answered", timeout=10
        )


async def reload_under_traffic(server: Server, port: int, reloads: int) -> Traffic:
    traffic = Traffic(port)
    clients = asyncio.gather(*(traffic.client() for _ in range(CLIENTS)))
    try:
        await asyncio.to_thread(reload_repeatedly, server, traffic, reloads)
    finally:
        traffic.running = False
        await clients
    return traffic


def measure(route: str, reloads: dict[str, int], rounds: int) -> tuple[list[Row], list[str]]:
    label, front = ROUTES[route]
    rows = reloaded, sent, failed, worst = [
        Row(f"{label}: reloads", summary=sum),
        Row(f"{label}: requests", summary=sum),
        Row(f"{label}: failed requests", [Target("at most", 0)], summary=sum),
        Row(f"{label}: worst latency, ms", [Target("under", 50)], decimals=1, summary=max),
    ]
    notes = []
    for name in [*reloads] * rounds:
        with (
            recording_failure(name, *rows),
            serving(name, "plain:pid", workers=WORKERS) as server,
            front(server.port) as port,
        ):
            traffic = drive(reload_under_traffic(server, port, reloads[name]))
            reloaded.add(name, reloads[name])
            sent.add(name, traffic.requests)
            failed.add(name, traffic.failures.total())
            worst.add(name, traffic.worst_seconds * 1000)
            if traffic.failures:
                causes = ", ".join(f"{cause} ({count})" for cause, count in traffic.failures.most_common())
                notes.append(f"{label}, {name}: {causes}")
    return rows, notes


def main() -> int:
    parser = Options(__doc__, rounds=1)
    parser.add_filter("--routes", ROUTES)
    parser.add_number("--reloads", 100, "reloads of our server in a round")
    parser.add_number("--peer-reloads", 3, "reloads of a peer in a round")
    options = parser.parse_args()
    print_heading("Reloads under load", options.servers, tools=["nginx"] if "nginx" in options.routes else [])
    reloads = {name: options.reloads if name == OURS else options.peer_reloads for name in options.servers}
    rows, notes = [], []
    for route in options.routes:
        route_rows, route_notes = measure(route, reloads, options.rounds)
        rows += route_rows
        notes += route_notes
    return print_results(f"{CLIENTS} pooled clients", options.servers, rows, notes)


if __name__ == "__main__":
    run(main)
