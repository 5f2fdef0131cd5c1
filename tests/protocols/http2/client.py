"""A raw HTTP/2 client. It shares no code with the server: its header compression is the hpack package's."""

import json
import struct
from dataclasses import dataclass, field

import hpack

from tests.support.wire import Wire

PREFACE = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"
DATA, HEADERS, PRIORITY, RESET, SETTINGS, PUSH, PING, GOAWAY, WINDOW, CONTINUATION = range(10)
END, END_HEADERS, PADDED = 1, 4, 8
LARGEST = 2**31 - 1


def frame(kind, flags=0, stream=0, payload=b""):
    return len(payload).to_bytes(3) + struct.pack("!BBI", kind, flags, stream) + payload


def setting(key, value):
    return frame(SETTINGS, payload=struct.pack("!HI", key, value))


def fields(path="/", *more, method="GET"):
    return [(":method", method), (":scheme", "http"), (":authority", "test"), (":path", path), *more]


@dataclass
class Answer:
    blocks: list = field(default_factory=list)
    body: bytearray = field(default_factory=bytearray)
    ended: bool = False
    reset: int | None = None
    granted: int = 0

    @property
    def status(self):
        return int(self.blocks[0][":status"])

    def json(self):
        assert self.status == 200
        return json.loads(self.body)


class Client(Wire):
    def __init__(self, server, window=2**30):
        settings = frame(SETTINGS) if window is None else setting(4, window)
        greeting = PREFACE + settings + frame(WINDOW, payload=(2**30).to_bytes(4))
        super().__init__(server, greeting)
        self.encoder, self.decoder = hpack.Encoder(), hpack.Decoder()
        self.answers = {0: Answer()}
        self.goaways = []
        self.pings = []
        self._next = 1
        self._block = b""
        self._pongs = 0

    def opening(self, headers, end=True):
        """The number and the frames of a new stream."""
        stream, self._next = self._next, self._next + 2
        self.answers[stream] = Answer()
        block = self.encoder.encode(headers, huffman=False)
        pieces = [block[start : start + 16384] for start in range(0, len(block), 16384)]
        return stream, b"".join(
            frame(
                CONTINUATION if n else HEADERS,
                (end and not n) | END_HEADERS * (n + 1 == len(pieces)),
                stream,
                piece,
            )
            for n, piece in enumerate(pieces)
        )

    def open(self, headers, end=True):
        stream, data = self.opening(headers, end)
        self.send(data)
        return stream

    def upload(self, stream, body):
        answer, sent = self.answers[stream], 0
        while sent < len(body):
            while not (room := min(65535 + answer.granted - sent, 16384, len(body) - sent)):
                self.step()
            self.send(frame(DATA, sent + room == len(body), stream, body[sent : sent + room]))
            sent += room

    def step(self):
        size = int.from_bytes(self.read(3))
        kind, flags, stream = struct.unpack("!BBI", self.read(6))
        payload = self.read(size)
        assert size <= 16384
        answer = self.answers.setdefault(stream, Answer())
        if kind in (HEADERS, CONTINUATION):
            self._block += payload
            if flags & END_HEADERS:
                answer.blocks.append(dict(self.decoder.decode(self._block)))
                self._block = b""
        elif kind == DATA:
            answer.body += payload
        elif kind == RESET:
            answer.reset = int.from_bytes(payload)
        elif kind == WINDOW:
            answer.granted += int.from_bytes(payload)
        elif kind == GOAWAY:
            self.goaways.append(struct.unpack_from("!II", payload))
        elif kind == PING and flags:
            self._pongs += 1
        elif kind == PING:
            self.pings.append(payload)
        answer.ended |= kind in (DATA, HEADERS) and bool(flags & END)

    def until(self, condition):
        while not condition():
            self.step()

    def sync(self):
        """Take in all that the server has to say about what was sent so far."""
        before = self._pongs
        self.send(frame(PING, payload=bytes(8)))
        self.until(lambda: self._pongs > before)

    def answer(self, stream):
        answer = self.answers[stream]
        self.until(lambda: (answer.ended and not self._block) or answer.reset is not None)
        return answer

    def get(self, path, *more, **options):
        return self.answer(self.open(fields(path, *more, **options)))

    def error(self):
        self.until(lambda: self.goaways)
        assert self.read() == b""
        return self.goaways[0][1]
