"""Drives the installed command as a real process."""

import contextlib
import http.client
import json
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

from supervisor.cli.client import Client

ROOT = Path(__file__).resolve().parents[2]
COMMAND = str(Path(sys.executable).with_name("supervisor"))


def wait_until(condition, timeout=20, what=None):
    """Return the first true value of `condition()`."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"timed out waiting for {what or condition}"
        time.sleep(0.01)
    return value


def is_running(pid):
    try:
        process = psutil.Process(pid)
        # It shows as a zombie once its first thread has ended, while another may still hold its sockets.
        return process.status() != psutil.STATUS_ZOMBIE or process.num_threads() > 1
    except psutil.NoSuchProcess:
        return False


class Server:
    """`supervisor run APP FLAGS...`, by default from the checkout's root and on a free loopback port."""

    def __init__(
        self, app, *flags, workers=1, bind="127.0.0.1:0", cwd=ROOT, env=None, command=COMMAND, **popen
    ):
        self.folder = Path(tempfile.mkdtemp(prefix="sv"))
        self.cwd = Path(cwd)
        self.control = str(self.folder / "control.sock")
        arguments = [command, "run", app, "--control", self.control, *map(str, flags)]
        arguments += ["--workers", str(workers)] if workers else []
        arguments += ["--bind", bind] if bind else []
        with open(self.folder / "out", "wb") as out, open(self.folder / "err", "wb") as err:
            self.process = subprocess.Popen(
                arguments,
                cwd=cwd,
                env=os.environ | {"PWD": str(cwd)} | (env or {}),
                **{"stdin": subprocess.DEVNULL, "stdout": out, "stderr": err, "start_new_session": True}
                | popen,
            )
        self.pid = self.process.pid

    def __enter__(self):
        try:
            self.wait_ready()
        except BaseException:
            self.close()
            raise
        return self

    def __exit__(self, *_):
        self.close()

    @property
    def log(self):
        return (self.folder / "err").read_text(errors="replace")

    @property
    def output(self):
        """Standard output: the access log and whatever the app prints."""
        return (self.folder / "out").read_text(errors="replace")

    def wait_for_log(self, pattern, timeout=20):
        return wait_until(lambda: re.search(pattern, self.log), timeout, f"{pattern!r} in the log")

    def wait_ready(self):
        def ready_status():
            assert self.process.poll() is None, f"the server exited:\n{self.log}"
            with contextlib.suppress(ConnectionError):
                return (status := self.status()).ready and status

        self.addresses = wait_until(ready_status, 60, "readiness").addresses
        if match := re.fullmatch(r"\[?(.*?)\]?:(\d+)", self.addresses[0]):
            self.host, self.port = match[1], int(match[2])
            self.url = f"http://{self.addresses[0]}"

    def status(self):
        with Client(self.control) as client:
            return client.status()

    def workers(self, state="serving"):
        return [worker for worker in self.status().workers if worker.state == state]

    def descendants(self, title=""):
        """Those with this in their title. Groups also find the ones that the master may not adopt."""
        groups = {each.pid for each in psutil.Process(self.pid).children()}
        found = []
        for process in psutil.process_iter():
            with contextlib.suppress(psutil.NoSuchProcess, ProcessLookupError):
                if process.pid in groups or os.getpgid(process.pid) in groups:
                    if is_running(process.pid) and title in " ".join(process.cmdline()):
                        found.append(process)
        return found

    def wait_settled(self, count):
        """Wait until `count` workers serve and there is no other; return them."""

        def settled():
            workers = self.status().workers
            return [worker.state for worker in workers] == ["serving"] * count and workers

        return wait_until(settled, what=f"exactly {count} serving workers")

    def command(self, *arguments, check=True, **options):
        """Run a control command, such as `reload`, against this server."""
        line = [COMMAND, *map(str, arguments), "--control", self.control]
        result = subprocess.run(line, capture_output=True, text=True, timeout=60, **options)
        assert not check or result.returncode == 0, result.stdout + result.stderr
        return result

    def connect(self):
        return socket.create_connection((self.host, self.port), timeout=20)

    def http(self):
        """A keep-alive client that never retries."""
        return http.client.HTTPConnection(self.host, self.port, timeout=20)

    def request(self, path="/", method="GET", body=None, headers=None):
        """One request on a new connection; returns the status and the body."""
        with contextlib.closing(self.http()) as connection:
            connection.request(method, path, body, headers or {})
            response = connection.getresponse()
            return response.status, response.read()

    def json(self, path="/", method="GET", body=None):
        status, content = self.request(path, method, body)
        assert status == 200, content
        return json.loads(content)

    def signal(self, number):
        self.process.send_signal(number)

    def wait(self, timeout=20):
        return self.process.wait(timeout)

    def stop(self):
        self.signal(signal.SIGTERM)
        return self.wait()

    def close(self):
        # The group is the session that this object started. The master's guard ends the others.
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.pid, signal.SIGKILL)
        self.process.wait()
        shutil.rmtree(self.folder, ignore_errors=True)
