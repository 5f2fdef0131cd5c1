"""Clients on slow links. Their sleeps are their slowness, not waits for the server."""

import socket
import time

from tests.protocols.http2 import client as http2
from tests.protocols.tls.certificates import client_context


class NarrowLink:
    """Stands in for a server wherever a client takes one. Its sockets hold little that has not been read."""

    def __init__(self, server, *, tls=False, protocol="http/1.1", buffer=32 * 1024):
        self.port = None
        """The client's own, of the last connection."""
        self._address = server.host, server.port
        self._context = client_context(protocol) if tls else None
        self._buffer = buffer

    def connect(self):
        sock = socket.socket()
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, self._buffer)
        sock.settimeout(40)
        sock.connect(self._address)
        self.port = sock.getsockname()[1]
        return self._context.wrap_socket(sock, server_hostname="localhost") if self._context else sock


def read_slowly(wire, size, rate):
    pieces = []
    while size:
        pieces.append(piece := wire.read(min(size, 32 * 1024)))
        size -= len(piece)
        time.sleep(len(piece) / rate)
    return b"".join(pieces)


def send_slowly(wire, size, seconds):
    for _ in range(20):
        wire.send(bytes(size // 20))
        time.sleep(seconds / 20)


def download_slowly(client, stream, rate, grant_every=64 * 1024):
    """Over HTTP/2, answering pings and granting window as a browser does. Returns the answer."""
    answer, granted = client.answers[stream], 0
    while not answer.ended and answer.reset is None:
        before = len(answer.body)
        client.step()
        time.sleep((len(answer.body) - before) / rate)
        while client.pings:
            client.send(http2.frame(http2.PING, 1, 0, client.pings.pop()))
        if (owed := len(answer.body) - granted) >= grant_every and not answer.ended:
            granted += owed
            client.send(
                b"".join(http2.frame(http2.WINDOW, 0, each, owed.to_bytes(4)) for each in (0, stream))
            )
    return answer
