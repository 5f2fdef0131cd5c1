"""Clients that never retry."""

import http.client
import json
import threading
import time
from contextlib import closing
from typing import NamedTuple

from tests.support.server import wait_until

_LONGEST_RUN = 900


def ask(connection, path="/", method="GET", body=None):
    connection.request(method, path, body)
    response = connection.getresponse()
    content = response.read()
    assert response.status == 200, (response.status, content)
    return json.loads(content)


def begin(server, path):
    """Send a request, and leave its response to be fetched with `getresponse`."""
    connection = server.http()
    connection.request("GET", path)
    return connection


class Failure(NamedTuple):
    error: str
    port: int | None
    """The client's, which tells its connection."""


class Traffic:
    """Pooled keep-alive clients that POST for as long as the block runs."""

    def __init__(self, server, clients=8, pause=0.002, path="/"):
        self.answers = 0
        self.versions = set()
        self.pids = set()
        self.failures = []
        self.connections = 0
        self._server = server
        self._pause = pause
        self._path = path
        self._done = threading.Event()
        self._lock = threading.Lock()
        self._threads = [threading.Thread(target=self._run) for _ in range(clients)]

    def __enter__(self):
        for thread in self._threads:
            thread.start()
        return self

    def __exit__(self, *_):
        self._done.set()
        for thread in self._threads:
            thread.join()

    def wait_for_more(self, count=50):
        goal = self.answers + count
        wait_until(lambda: self.answers >= goal, 60, f"{count} more answers")

    def _run(self):
        deadline = time.monotonic() + _LONGEST_RUN
        with closing(self._server.http()) as connection:
            while not self._done.wait(self._pause) and time.monotonic() < deadline:
                is_new = connection.sock is None
                port = None
                try:
                    if is_new:
                        connection.connect()
                    port = connection.sock.getsockname()[1]
                    answer = ask(connection, self._path, "POST", b"x" * 100)
                    assert answer["size"] == 100
                except (OSError, http.client.HTTPException, AssertionError) as error:
                    self.failures.append(Failure(repr(error), port))
                    connection.close()
                    continue
                with self._lock:
                    self.answers += 1
                    self.connections += is_new
                    self.versions.add(answer["version"])
                    self.pids.add(answer["pid"])
