"""The chaos run's clients. Each function lives through one connection, and raises if anything goes wrong."""

import itertools
import json
import threading
import time
from collections import Counter
from typing import NamedTuple

from tests.protocols.http2 import client as http2
from tests.support.slow import NarrowLink, download_slowly, read_slowly, send_slowly
from tests.support.wire import BINARY, CLOSE, Wire, frame, open_websocket, post, request

LARGE = 1_500_000
RATE = 1_000_000


class Failure(NamedTuple):
    client: str
    error: str
    port: int | None
    at: float


class Crowd:
    def __init__(self, server, tls):
        self.answers = Counter()
        self.failures = []
        self.versions = set()
        self.websockets = {}
        """How many messages each one sent before it answered the close."""
        self._done = threading.Event()
        self._lock = threading.Lock()
        self._numbers = itertools.count()
        kinds = [self.pooled] * 4 + [
            self.pipelining,
            self.counting,
            self.offloaded_call,
            self.offloaded_route,
        ]
        kinds += [self.slow_download, self.slow_upload, self.refused_upload, self.websocket]
        kinds += [self.http2_posts, self.http2_download]
        self.names = {kind.__name__ for kind in kinds}
        self._threads = [
            threading.Thread(
                target=self._repeat,
                args=(
                    kind,
                    NarrowLink(server, tls=tls, protocol="h2" if "http2" in kind.__name__ else "http/1.1"),
                ),
            )
            for kind in kinds
        ]

    def __enter__(self):
        for thread in self._threads:
            thread.start()
        return self

    def __exit__(self, *_):
        self._done.set()
        for thread in self._threads:
            thread.join()

    def _repeat(self, kind, link):
        while not self._done.wait(0.01):
            try:
                for _ in kind(link):
                    with self._lock:
                        self.answers[kind.__name__] += 1
            except Exception as error:
                self.failures.append(Failure(kind.__name__, repr(error)[:200], link.port, time.monotonic()))

    def _turns(self, pause=0.005):
        return iter(lambda: self._done.wait(pause), True)

    def _check(self, status, body, size):
        assert status == 200, f"status {status}"
        answer = json.loads(body)
        assert answer["size"] == size
        self.versions.add(answer["version"])

    def pooled(self, link, path="/", pause=0.005):
        with Wire(link) as wire:
            for _ in self._turns(pause):
                response = wire.ask(post(path, body=bytes(100)))
                yield self._check(response.status, response.body, 100)
                if "connection" in response.headers:
                    return

    def counting(self, link):
        return self.pooled(link, "/count")

    def offloaded_call(self, link):
        return self.pooled(link, "/job", 0.02)

    def offloaded_route(self, link):
        return self.pooled(link, "/heavy", 0.02)

    def pipelining(self, link):
        """It is always three requests ahead. The size of each body tells the answers apart."""
        with Wire(link, b"".join(post("/", body=bytes(size)) for size in range(3))) as wire:
            for number, _ in enumerate(self._turns()):
                wire.send(post("/", body=bytes((number + 3) % 5000)))
                response = wire.response()
                yield self._check(response.status, response.body, number % 5000)
                if "connection" in response.headers:
                    return

    def slow_download(self, link):
        with Wire(link) as wire:
            for _ in self._turns():
                wire.send(request(f"/large?{LARGE}"))
                head = wire.head()
                assert read_slowly(wire, LARGE, RATE) == bytes(LARGE)
                yield
                if "connection" in head.headers:
                    return

    def slow_upload(self, link):
        with Wire(link, post("/", "Content-Length: 400000")) as wire:
            send_slowly(wire, 400_000, 1)
            response = wire.response()
            yield self._check(response.status, response.body, 400_000)

    def refused_upload(self, link):
        with Wire(link, post("/refuse", "Content-Length: 400000", "Connection: close")) as wire:
            send_slowly(wire, 400_000, 3)
            assert wire.response().status == 413
            yield

    def websocket(self, link):
        """It sends faster than the app reads, and only then looks for a close."""
        name = next(self._numbers)
        with open_websocket(link, f"/tally?{name}") as wire:
            wire.frame()
            wire.send(frame(BINARY, bytes(1000)) * 300)
            time.sleep(1)
            wire.send(frame(BINARY, b"last") + frame(CLOSE, (1000).to_bytes(2)))
            assert wire.close_code() in (1000, 1012)
            self.websockets[name] = 301
            yield

    def http2_posts(self, link):
        with http2.Client(link) as client:
            for _ in self._turns():
                streams = [client.open(http2.fields("/", method="POST"), end=False) for _ in range(3)]
                for stream in streams:
                    client.upload(stream, bytes(100))
                for stream in streams:
                    answer = download_slowly(client, stream, RATE)
                    yield self._check(answer.status, answer.body, 100)
                    del client.answers[stream]
                if client.goaways:
                    return

    def http2_download(self, link):
        with http2.Client(link, window=2**20) as client:
            answer = download_slowly(client, client.open(http2.fields(f"/large?{LARGE}")), RATE)
            assert answer.body == bytes(LARGE)
            yield
