"""How to start, await, reload and stop each server.

Each runs on uvloop, with its access log off unless a load asks for it, and otherwise on its defaults.
"""

import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from http.client import HTTPConnection
from pathlib import Path
from typing import Any

import psutil
import trustme
from cryptography.hazmat.primitives import serialization

from benchmarks.apps import roster
from benchmarks.processes import HOST, Address, Program, free_port, is_listening, launched, pinned
from benchmarks.report import OURS, MeasurementError

PROGRAMS = Path(sys.executable).parent
# Container images often set these. Without cached bytecode, start-up time and memory are the compiler's.
PYTHON_DEFAULTS = {"PYTHONDONTWRITEBYTECODE": "", "PYTHONUNBUFFERED": ""}


@dataclass(frozen=True)
class Flags:
    always: str
    tcp: str = "--host {host} --port {address}"
    unix: str = "--bind unix:{address}"
    log_on: str = "--access-log"
    log_off: str = "--no-access-log"
    preload: str | None = None
    tls: str = "--certfile {certificate} --keyfile {key}"
    http2: str | None = None
    hold_idle: str = "--timeout-keep-alive 300"


_SSL_FLAGS = "--ssl-certfile {certificate} --ssl-keyfile {key}"
SERVERS = {
    OURS: Flags(
        "run --control {control}",
        preload="--preload",
        tls=_SSL_FLAGS,
        http2="--http2",
    ),
    "uvicorn": Flags("--loop uvloop --http httptools", unix="--uds {address}", tls=_SSL_FLAGS),
    # This worker class picks uvloop and httptools by itself.
    "gunicorn": Flags(
        "--worker-class uvicorn_worker.UvicornWorker --control-socket {control}",
        tcp="--bind {host}:{address}",
        log_on="--access-logfile -",
        log_off="",
        preload="--preload",
        hold_idle="--keep-alive 300",
    ),
    # Alone among these, granian exits when a worker dies unless it is told to replace it.
    "granian": Flags(
        "--interface asgi --loop uvloop --respawn-failed-workers",
        unix="--uds {address}",
        tls="--ssl-certificate {certificate} --ssl-keyfile {key}",
        http2="",
        hold_idle="--http1-header-read-timeout 60000",
    ),
    "h2corn": Flags("--loop uvloop", http2=""),
}
# hypercorn joins only here, as the one Python peer with HTTP/2.
HTTP2_SERVERS = {name: flags for name, flags in SERVERS.items() if flags.http2 is not None} | {
    "hypercorn": Flags(
        "--worker-class uvloop --config file:benchmarks/apps/hypercorn_settings.py",
        tcp="--bind {host}:{address}",
        log_on="--access-logfile -",
        log_off="",
        http2="",
    )
}
IMPORT_MODES = {"default": "Each worker imports the app", "preload": "With --preload"}


def servers_for(import_mode: str, names: list[str]) -> list[str]:
    return [name for name in names if import_mode == "default" or SERVERS[name].preload]


@dataclass(frozen=True)
class Server:
    name: str
    address: Address
    workers: int
    program: Program
    control: Path
    roster: Path

    @property
    def port(self) -> int:
        assert isinstance(self.address, int)
        return self.address

    def worker_pids(self) -> set[int]:
        """The live workers that have reached lifespan start-up."""
        pids = set()
        for entry in self.roster.iterdir():
            with suppress(psutil.NoSuchProcess):
                if psutil.Process(int(entry.name)).status() != psutil.STATUS_ZOMBIE:
                    pids.add(int(entry.name))
                    continue
            entry.unlink()  # A later process may get the same pid.
        return pids

    def await_workers(self, replacing: set[int] | frozenset[int] = frozenset()) -> None:
        def in_place() -> bool:
            pids = self.worker_pids()
            return len(pids) == self.workers and pids.isdisjoint(replacing)

        self.program.wait_until(in_place, f"it had {self.workers} new workers and no others")

    def reload(self) -> None:
        """Return once the new workers have started and the old ones have exited."""
        old = self.worker_pids()
        if self.name == OURS:
            command = [PROGRAMS / OURS, "reload", "--control", self.control]
            done = subprocess.run(command, capture_output=True, text=True, timeout=180)
            if done.returncode:
                raise MeasurementError(f"the reload failed: {done.stderr.strip()}")
        else:
            self.program.process.send_signal(signal.SIGHUP)
        self.await_workers(replacing=old)


def scrape(admin_address: str) -> None:
    with closing(HTTPConnection(admin_address, timeout=10)) as connection:
        connection.request("GET", "/metrics")
        response = connection.getresponse()
        if not response.read() or response.status != 200:
            raise MeasurementError(f"/metrics answered {response.status}")


def _make_certificate(folder: str) -> dict[str, str]:
    files = {"certificate": f"{folder}/certificate.pem", "key": f"{folder}/key.pem"}
    issued = trustme.CA().issue_cert(HOST)
    issued.cert_chain_pems[0].write_to_path(files["certificate"])
    key = serialization.load_pem_private_key(issued.private_key_pem.bytes(), None)
    # granian reads only PKCS #8.
    pem = key.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    Path(files["key"]).write_bytes(pem)
    return files


@contextmanager
def starting(
    name: str,
    app: str,
    *,
    workers: int = 1,
    core: int | None = None,
    preload: bool = False,
    access_log: bool = False,
    tls: bool = False,
    http2: bool = False,
    unix: bool = False,
    extra: Sequence[str] = (),
) -> Iterator[Server]:
    """Launch a server for an app from benchmarks.apps, and wait for nothing."""
    flags = (HTTP2_SERVERS if http2 else SERVERS)[name]
    with tempfile.TemporaryDirectory(prefix="benchmark-") as scratch:
        control, roster_folder = Path(scratch, "control"), Path(scratch, "roster")
        roster_folder.mkdir()
        address, bind = (Path(scratch, "socket"), flags.unix) if unix else (free_port(), flags.tcp)
        command = [
            str(PROGRAMS / name),
            *(
                word.format(host=HOST, address=address, control=control)
                for word in f"{flags.always} {bind}".split()
            ),
            *(flags.log_on if access_log else flags.log_off).split(),
            *([flags.preload] if preload else []),
            *(flags.tls.format(**_make_certificate(scratch)).split() if tls else []),
            *([flags.http2] if http2 and flags.http2 else []),
            *extra,
            f"--workers={workers}",
            f"benchmarks.apps.{app}",
        ]
        variables = {**PYTHON_DEFAULTS, roster.FOLDER_VARIABLE: str(roster_folder), "TMPDIR": scratch}
        with launched(pinned(command, core), Path(scratch, "log"), variables) as program:
            yield Server(name, address, workers, program, control, roster_folder)


@contextmanager
def serving(name: str, app: str, **how: Any) -> Iterator[Server]:
    """Start a server and wait for it. The app must sign in on the roster, which is how readiness is seen."""
    with starting(name, app, **how) as server:
        server.await_workers()
        server.program.wait_until(lambda: is_listening(server.address), "it listened")
        yield server
