"""Raw HTTP/1 and WebSocket clients, for saying what a well-behaved client never would."""

import json
import socket
import struct
from typing import NamedTuple

CONTINUATION, TEXT, BINARY, CLOSE, PING, PONG = 0, 1, 2, 8, 9, 10
COMPRESSED = 0x40
HANDSHAKE = {
    "Connection": "Upgrade",
    "Upgrade": "websocket",
    "Sec-WebSocket-Version": "13",
    "Sec-WebSocket-Key": "dGhlIHNhbXBsZSBub25jZQ==",
}


class CutShort(Exception):
    """The connection ended, or was reset, inside a message."""


class Response(NamedTuple):
    status: int
    fields: list[tuple[str, str]]
    body: bytes

    @property
    def headers(self):
        return dict(self.fields)

    def json(self):
        assert self.status == 200, self
        return json.loads(self.body)


def request(target="/", *headers, method="GET", version="1.1", body=None):
    lines = [f"{method} {target} HTTP/{version}", "Host: test", *headers]
    if body is not None:
        lines.append(f"Content-Length: {len(body)}")
    return "\r\n".join([*lines, "", ""]).encode("latin-1") + (body or b"")


def post(target, *headers, **options):
    return request(target, *headers, method="POST", **options)


def handshake(target, changes=None, **options):
    headers = HANDSHAKE | (changes or {})
    return request(target, *(f"{name}: {value}" for name, value in headers.items() if value), **options)


def frame(opcode, payload=b"", final=True):
    """A client's frame. Its mask is all zeros, which leaves the payload as it is."""
    size = len(payload)
    if size < 126:
        length = bytes([0x80 | size])
    else:
        length = struct.pack("!BH", 0xFE, size) if size < 2**16 else struct.pack("!BQ", 0xFF, size)
    return bytes([0x80 * final | opcode]) + length + bytes(4) + payload


class Wire:
    def __init__(self, server, first=b""):
        self.socket = server.connect()
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._input = self.socket.makefile("rb")
        self.send(first)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def close(self):
        self._input.close()
        self.socket.close()

    def reset(self):
        self.socket.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        self.close()

    def half_close(self):
        self.socket.shutdown(socket.SHUT_WR)

    def send(self, data):
        if data:
            self.socket.sendall(data)

    def flood(self, data, limit, patience=0.25):
        """Repeat `data` up to `limit` bytes, or until the server takes no more. Returns the bytes sent."""
        self.socket.settimeout(patience)
        view, sent = memoryview(data), 0
        try:
            while sent < limit:
                sent += self.socket.send(view[sent % len(data) :][: limit - sent])
        except TimeoutError:
            pass
        self.socket.settimeout(20)
        return sent

    def read(self, size=-1):
        """Exactly `size` bytes, or else everything up to an orderly close."""
        try:
            data = self._input.read(size)
        except ConnectionResetError as error:
            raise CutShort from error
        if len(data) < size:
            raise CutShort(data[-200:])
        return data

    def _line(self):
        try:
            line = self._input.readline()
        except ConnectionResetError as error:
            raise CutShort from error
        if not line.endswith(b"\r\n"):
            raise CutShort(line)
        return line[:-2].decode("latin-1")

    def head(self):
        version, status, _reason = self._line().split(" ", 2)
        assert version == "HTTP/1.1"
        pairs = [line.split(":", 1) for line in iter(self._line, "")]
        return Response(int(status), [(name.lower(), value.strip()) for name, value in pairs], b"")

    def chunk(self):
        data = self.read(int(self._line(), 16))
        assert self._line() == ""
        return data

    def response(self):
        head = self.head()
        if head.status < 200 or head.status in (204, 304):
            return head
        if "transfer-encoding" in head.headers:
            assert "content-length" not in head.headers
            return head._replace(body=b"".join(iter(self.chunk, b"")))
        return head._replace(body=self.read(int(head.headers.get("content-length", -1))))

    def ask(self, data):
        self.send(data)
        return self.response()

    def frame(self):
        first, size = self.read(2)
        assert size < 0x80, "a server must not mask"
        if size >= 126:
            size = int.from_bytes(self.read(2 if size == 126 else 8))
        return first & 0x4F, self.read(size)

    def close_code(self):
        opcode, payload = self.frame()
        assert opcode == CLOSE
        return int.from_bytes(payload[:2])


def ask(server, data):
    with Wire(server) as wire:
        return wire.ask(data)


def open_websocket(server, target, changes=None):
    wire = Wire(server, handshake(target, changes))
    assert wire.head().status == 101
    return wire
