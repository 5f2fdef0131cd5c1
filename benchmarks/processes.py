"""Running a program that listens on loopback, and measuring its process tree."""

import os
import resource
import signal
import socket
import subprocess
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from benchmarks.report import MeasurementError

HOST = "127.0.0.1"
ROOT = Path(__file__).parent.parent

Address = int | Path
"""A port on loopback, or a Unix socket."""


def free_port() -> int:
    with socket.create_server((HOST, 0)) as probe:
        return probe.getsockname()[1]


def open_socket(address: Address, timeout: float) -> socket.socket:
    is_unix = isinstance(address, Path)
    sock = socket.socket(socket.AF_UNIX if is_unix else socket.AF_INET)
    sock.settimeout(timeout)
    try:
        sock.connect(str(address) if is_unix else (HOST, address))
    except OSError:
        sock.close()
        raise
    return sock


def is_listening(address: Address) -> bool:
    with suppress(OSError), open_socket(address, timeout=1):
        return True
    return False


def pinned(command: Sequence[str], core: int | None) -> list[str]:
    return [*command] if core is None else ["taskset", "--cpu-list", str(core), *command]


@contextmanager
def on_core(core: int) -> Iterator[None]:
    """Pin this process."""
    usable = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {core})
    try:
        yield
    finally:
        os.sched_setaffinity(0, usable)


def allow_many_files() -> None:
    """For this process and the servers that it starts."""
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))


def cpu_seconds_of(pid: int) -> float:
    # psutil counts in 10 ms ticks, too coarse for dozens of workers that each do little.
    return time.clock_gettime(~pid << 3 | 2)  # Linux's clock_getcpuclockid(3), which Python does not expose.


class Program:
    def __init__(self, process: subprocess.Popen, log: Path) -> None:
        self.process = process
        self.log = log

    def wait_until(
        self, condition: Callable[[], object], what: str, timeout: float = 60, interval: float = 0.02
    ) -> None:
        deadline = time.monotonic() + timeout
        while not condition():
            if self.process.poll() is not None:
                raise self._error(f"exited with status {self.process.returncode} before {what}")
            if time.monotonic() > deadline:
                raise self._error(f"{timeout:g} s passed before {what}")
            time.sleep(interval)

    def tree(self) -> list[psutil.Process]:
        root = psutil.Process(self.process.pid)
        return [root, *root.children(recursive=True)]

    def cpu_seconds(self) -> float:
        return sum(cpu_seconds_of(process.pid) for process in self.tree())

    def settle(self) -> None:
        """Wait for the tree to go quiet, for a second or so at most."""
        used = self.cpu_seconds()
        for _ in range(100):
            time.sleep(0.01)
            earlier, used = used, self.cpu_seconds()
            if used - earlier < 0.002:
                return

    def pss_bytes(self) -> int:
        return sum(process.memory_full_info().pss for process in self.tree())

    def _error(self, problem: str) -> MeasurementError:
        last_lines = self.log.read_text(errors="replace").strip().splitlines()[-3:]
        return MeasurementError(f"{problem}; its log ends: {' / '.join(last_lines)}")


@contextmanager
def launched(command: Sequence[str], log: Path, variables: Mapping[str, str] = {}) -> Iterator[Program]:
    """Run the command in a process group of its own, and leave nothing of that group behind."""
    with log.open("ab") as output:
        process = subprocess.Popen(
            command,
            cwd=ROOT,
            env={**os.environ, **variables},
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            process_group=0,
        )
    try:
        yield Program(process, log)
    finally:
        process.terminate()
        with suppress(subprocess.TimeoutExpired):
            process.wait(3)
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()
