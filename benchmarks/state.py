"""Shared state beside redis.asyncio with hiredis on a Unix socket.

Both clients run in the same workers, on uvloop, in alternating rounds. Redis keeps nothing on disk and gets
raw bytes, where ours also checks and encodes each value. Each Redis subscriber has its own connection.

A pause is the longest round trip of a small request that another process sends every millisecond. It
includes any wait for a core, so it is an upper bound on how long the master or Redis held its loop.
"""

import json
import shutil
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from pathlib import Path

import psutil
import redis

from benchmarks.apps.state import MILLION
from benchmarks.apps.state_clients import OPERATIONS, SOCKET_VARIABLE
from benchmarks.options import Options, run
from benchmarks.processes import HOST, free_port, is_listening, launched
from benchmarks.report import OURS, MeasurementError, Row, Target, print_heading, print_results
from benchmarks.servers import PROGRAMS
from supervisor.cli.client import Client
from supervisor.cluster.messages import ClusterReply, Get
from supervisor.ipc.blocking import BlockingChannel

REDIS = "redis"
BOTH = [OURS, REDIS]
WORKERS = 4
WITHOUT_VALUE = {"incr", "lock and release", "list a prefix"}


class Bench:
    """A supervisor and a Redis, and connections to both."""

    def __init__(self, port: int, control: Client, peer: redis.Redis) -> None:
        self.port = port
        self.control = control
        self.peer = peer

    def measure(self, measurement: str, name: str, *arguments: object) -> float:
        with closing(HTTPConnection(HOST, self.port, timeout=120)) as connection:
            connection.request("POST", "/", json.dumps([measurement, name, *arguments]).encode())
            if (response := connection.getresponse()).status != 200:
                raise MeasurementError(f"{measurement} {arguments} failed for {name}")
            return json.load(response)

    @contextmanager
    def watching_pauses(self, name: str, row: Row) -> Iterator[None]:
        done = threading.Event()
        channel = BlockingChannel(self.control.channel.socket, ClusterReply)

        def watch() -> None:
            while not done.wait(0.001):
                started = time.perf_counter()
                if name == OURS:
                    channel.send(Get(1, "probe"))
                    channel.receive()
                else:
                    self.peer.get("probe")
                row.add(name, (time.perf_counter() - started) * 1000)

        watcher = threading.Thread(target=watch)
        watcher.start()
        try:
            yield
        finally:
            done.set()
            watcher.join()

    def master_status(self):
        with Client(self.control.path) as client:
            return client.status()


@contextmanager
def bench() -> Iterator[Bench]:
    with tempfile.TemporaryDirectory(prefix="benchmark-") as scratch:
        port, control, peer_path = free_port(), f"{scratch}/control", f"{scratch}/redis"
        peer_command = ["redis-server", "--port", "0", "--unixsocket", peer_path, "--save", ""]
        command = [str(PROGRAMS / OURS), "run", "benchmarks.apps.state:app", f"--workers={WORKERS}"]
        command += [f"--port={port}", f"--control={control}", "--state-memory=1G", "--no-access-log"]
        with (
            launched(peer_command, Path(scratch, "redis.log")) as peer,
            launched(command, Path(scratch, "log"), {SOCKET_VARIABLE: peer_path}) as ours,
        ):
            peer.wait_until(lambda: is_listening(Path(peer_path)), "it listened")
            ours.wait_until(lambda: is_listening(Path(control)), "it listened")
            with Client(control) as client, redis.Redis(unix_socket_path=peer_path) as peer_client:
                ours.wait_until(
                    lambda: [each.state for each in client.status().workers] == ["serving"] * WORKERS,
                    "its workers served",
                )
                yield Bench(port, client, peer_client)


def pause_row(label: str) -> Row:
    return Row(f"Longest pause {label}, ms", [Target("at most", 10)], decimals=1, summary=max)


def throughput(bench: Bench, rounds: int, seconds: float) -> None:
    cases = [
        ("Increments, one at a time", 1.5, "increments", [1, seconds]),
        ("Increments, 64 tasks", 10, "increments", [64, seconds]),
        ("Deliveries to 40 subscribers, 1 publishing task", 3, "broadcast", [WORKERS, 10, 1, 2000]),
        ("Deliveries to 4 subscribers, 1 publishing task", 3, "broadcast", [WORKERS, 1, 1, 5000]),
        ("Deliveries to 4 subscribers, 64 publishing tasks", 3, "broadcast", [WORKERS, 1, 64, 16_000]),
    ]
    rows = []
    for label, factor, measurement, arguments in cases:
        rows.append(row := Row(label, [Target("at least", factor, REDIS)]))
        for name in BOTH * rounds:
            row.add(name, bench.measure(measurement, name, *arguments))
    print_results(f"Per second, {WORKERS} workers", BOTH, rows)


def latencies(bench: Bench, size: int, population: int, seconds: float, pauses: Row) -> list[Row]:
    rows = []
    for operation in OPERATIONS:
        if size > 100 and operation in WITHOUT_VALUE:
            continue
        rows.append(row := Row(operation))
        # Redis has no ask, and walks every key to list a prefix.
        only_ours = operation == "ask" or (population and operation == "list a prefix")
        for name in [OURS] if only_ours else BOTH:
            row.add(name, bench.measure("latency", name, operation, size, population, seconds))
            with bench.watching_pauses(name, pauses):
                bench.measure("latency", name, operation, size, population, seconds / 3)
    return rows


def values(bench: Bench, rounds: int, seconds: float) -> None:
    for label, size in [("100-byte values", 100), ("1 MiB values", 1024**2)]:
        pauses = pause_row(f"with {label}")
        rows = latencies(bench, size, 0, seconds / 3, pauses)
        print_results(f"Microseconds a call, {label}", BOTH, [*rows, pauses])


def million(bench: Bench, rounds: int, seconds: float) -> None:
    filling, listing = Row("Writing them, 1,000 a call, s", decimals=1), Row("Listing them, s", decimals=1)
    memory = Row("Resident memory, MiB")
    pauses = {phase: pause_row(f"while {phase}") for phase in ["writing", "listing", "in use", "all expire"]}
    for name in BOTH:
        with bench.watching_pauses(name, pauses["writing"]):
            filling.add(name, bench.measure("fill", name))
        with bench.watching_pauses(name, pauses["listing"]):
            listing.add(name, bench.measure("list_all", name))
    memory.add(OURS, psutil.Process(bench.master_status().pid).memory_info().rss / 1024**2)
    memory.add(REDIS, bench.peer.info("memory")["used_memory_rss"] / 1024**2)
    calls = latencies(bench, 100, MILLION, seconds / 3, pauses["in use"])
    with bench.watching_pauses(OURS, pauses["all expire"]):
        time.sleep(bench.measure("expire_together", OURS, 2.5 * filling.figures[OURS]))
        deadline = time.monotonic() + 60
        while bench.master_status().shared_state.keys > 100:
            if time.monotonic() > deadline:
                raise MeasurementError("the keys did not expire")
            time.sleep(0.5)
    print_results("Microseconds a call, among a million keys", BOTH, calls)
    print_results("A million keys of 100 bytes", BOTH, [filling, listing, memory, *pauses.values()])


PARTS: dict[str, Callable[[Bench, int, float], None]] = {
    part.__name__: part for part in (throughput, values, million)
}


def main() -> int:
    parser = Options(__doc__, rounds=3, seconds=1)
    parser.add_filter("--parts", PARTS)
    options = parser.parse_args()
    if not shutil.which("redis-server"):
        parser.error("redis-server is missing. On Debian or Ubuntu: apt-get install redis-server")
    print_heading("Shared state", [OURS, REDIS, "hiredis"], ["redis-server"])
    with bench() as running:
        for part in options.parts:
            PARTS[part](running, options.rounds, options.seconds)
    return 0


if __name__ == "__main__":
    run(main)
