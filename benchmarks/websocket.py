"""WebSocket messages a second from one worker, without compression.

The client runs on one core and the whole server on another. It sends frames that it made beforehand and only
counts the bytes that return, after it has checked one answer on each socket in full. For an echo, each socket
has one message on its way at a time. For a broadcast, one socket sends a message and the client waits until
all have it; the figure counts deliveries. The servers take turns, and the figure is the median round.
"""

import os
import select
import socket
import struct
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import NamedTuple

from websockets.frames import Frame, Opcode

from benchmarks.options import Options, run
from benchmarks.processes import HOST, allow_many_files
from benchmarks.report import AHEAD, MeasurementError, Row, print_heading, print_results
from benchmarks.rounds import Drive, cores, take_turns
from benchmarks.wrk import Result

PATIENCE = 10
HANDSHAKE = (
    f"GET / HTTP/1.1\r\nHost: {HOST}\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n"
    "Sec-WebSocket-Version: 13\r\nSec-WebSocket-Key: dGhlIHNhbXBsZSBub25jZQ==\r\n\r\n"
).encode()


class Load(NamedTuple):
    label: str
    app: str
    sockets: int
    message: Frame


LOADS = {
    "small": Load("Echo of 64 bytes of text", "plain:echo", 64, Frame(Opcode.TEXT, b"x" * 64)),
    "large": Load("Echo of 1 MiB", "plain:echo", 4, Frame(Opcode.BINARY, b"x" * 1024**2)),
    "broadcast": Load("Broadcast to 5,000 sockets", "plain:broadcast", 5000, Frame(Opcode.TEXT, b"x" * 64)),
}


class Client:
    def __init__(self, load: Load, sockets: list[socket.socket], poller: select.epoll) -> None:
        self._sockets = {each.fileno(): each for each in sockets}
        self._poller = poller
        self._is_echo = load.app == "plain:echo"
        self._senders = sockets if self._is_echo else sockets[:1]
        self._question = load.message.serialize(mask=True)
        self._answer = load.message.serialize(mask=False)
        for each in sockets:
            poller.register(each, select.EPOLLIN)

    def verify(self) -> None:
        for each in self._sockets.values():
            if each in self._senders:
                each.sendall(self._question)
            if each.recv(len(self._answer), socket.MSG_WAITALL) != self._answer:
                raise MeasurementError("a message came back changed")

    def drive(self, seconds: float) -> Result:
        started = time.monotonic()
        count = 0
        while time.monotonic() < started + seconds:
            for each in self._senders:
                each.sendall(self._question)
            count += self._collect(repeat_until=started + seconds if self._is_echo else 0)
        return Result(count, time.monotonic() - started)

    def _collect(self, repeat_until: float) -> int:
        size = len(self._answer)
        buffer = bytearray(size)
        missing = dict.fromkeys(self._sockets, size)
        count = 0
        while missing:
            if not (ready := self._poller.poll(PATIENCE)):
                raise MeasurementError(f"{len(missing)} messages did not arrive")
            repeats = time.monotonic() < repeat_until
            for descriptor, _ in ready:
                each = self._sockets[descriptor]
                if descriptor not in missing or not (received := each.recv_into(buffer, missing[descriptor])):
                    raise MeasurementError("a socket was closed, or got more than its message")
                missing[descriptor] -= received
                if not missing[descriptor]:
                    count += 1
                    if repeats:
                        each.sendall(self._question)
                        missing[descriptor] = size
                    else:
                        del missing[descriptor]
        return count


def open_socket(port: int) -> socket.socket:
    sock = socket.create_connection((HOST, port))
    sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    for timeout in socket.SO_RCVTIMEO, socket.SO_SNDTIMEO:  # Python's own would poll before each call.
        sock.setsockopt(socket.SOL_SOCKET, timeout, struct.pack("ll", PATIENCE, 0))
    sock.sendall(HANDSHAKE)
    head = b""
    while not head.endswith(b"\r\n\r\n") and (more := sock.recv(4096)):
        head += more
    if not head.startswith(b"HTTP/1.1 101"):
        sock.close()
        raise MeasurementError(f"the handshake got {head[:40]!r}")
    return sock


@contextmanager
def client(load: Load, port: int) -> Iterator[Drive]:
    """New sockets for each round, so that none rests long enough for a ping."""
    with ExitStack() as opened:
        sockets = [opened.enter_context(open_socket(port)) for _ in range(load.sockets)]
        driver = Client(load, sockets, opened.enter_context(select.epoll()))
        driver.verify()
        yield driver.drive


def main() -> int:
    parser = Options(__doc__, rounds=3, seconds=0.7)
    parser.add_filter("--loads", LOADS)
    options = parser.parse_args()
    allow_many_files()
    print_heading("WebSocket", options.servers)
    os.sched_setaffinity(0, {cores()[0]})
    rows, notes = [], []
    for load in map(LOADS.get, options.loads):
        rows.append(row := Row(load.label, AHEAD))
        notes += take_turns(
            row, options.servers, options.rounds, options.seconds, partial(client, load), load.app
        )
    return print_results("Messages a second", options.servers, rows, notes)


if __name__ == "__main__":
    run(main)
