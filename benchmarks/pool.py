"""Keep-alive connections that lie idle or carry requests at a fixed rate, to an app that says hello."""

import select
import socket
import time
from collections import deque
from typing import Self

from benchmarks.apps.plain import GREETING
from benchmarks.processes import HOST, open_socket
from benchmarks.report import MeasurementError

PATIENCE = 10


def _request(path: str) -> bytes:
    return f"GET {path} HTTP/1.1\r\nHost: {HOST}\r\n\r\n".encode()


class Pool:
    def __init__(self, port: int) -> None:
        self._port = port
        self._sockets: dict[int, socket.socket] = {}
        self._partial_answers: dict[int, bytes] = {}
        self._poller = select.epoll()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._poller.close()
        for sock in self._sockets.values():
            sock.close()

    def grow(self, count: int, path: str = "/") -> None:
        """Open more connections, and have one request answered on each."""
        for _ in range(count):
            sock = open_socket(self._port, PATIENCE)
            self._sockets[sock.fileno()] = sock
            self._poller.register(sock, select.EPOLLIN)
            sock.sendall(_request(path))
            while not self._read_answer(sock.fileno()):
                pass

    def check_all_open(self) -> None:
        if closed := self._poller.poll(0, len(self._sockets)):
            raise MeasurementError(f"it closed {len(closed)} idle connections")

    def latencies(self, rate: int, seconds: float, path: str = "/") -> list[float]:
        """Each counts from when its request was due, so a server gains nothing by holding the client up."""
        request, total = _request(path), max(round(rate * seconds), 2)
        idle, due_times, latencies = deque(self._sockets), {}, []
        started, sent = time.perf_counter(), 0
        # This spins, since a timer's lateness would be larger than what is measured.
        while len(latencies) < total:
            now, due = time.perf_counter(), started + sent / rate
            if now > started + seconds + PATIENCE:
                raise MeasurementError(f"it did not keep up with {rate:,} requests a second")
            if idle and sent < total and due <= now:
                due_times[descriptor := idle.popleft()] = due
                self._sockets[descriptor].sendall(request)
                sent += 1
            for descriptor, _ in self._poller.poll(0, 64):
                if self._read_answer(descriptor):
                    latencies.append(time.perf_counter() - due_times.pop(descriptor))
                    idle.append(descriptor)
        return latencies

    def _read_answer(self, descriptor: int) -> bool:
        """Whether it is now complete."""
        if not (more := self._sockets[descriptor].recv(4096)):
            raise MeasurementError("it closed a connection")
        answer = self._partial_answers.pop(descriptor, b"") + more
        if not answer.startswith(b"HTTP/1.1 200"[: len(answer)]):
            raise MeasurementError(f"wrong response: {answer[:80]!r}")
        if not answer.endswith(GREETING):
            self._partial_answers[descriptor] = answer
        return descriptor not in self._partial_answers
