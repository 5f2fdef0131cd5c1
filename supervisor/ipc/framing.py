"""The wire format: a frame is a four-byte length and a MessagePack array of messages."""

import functools
import struct
from collections.abc import Sequence
from typing import Any

import msgspec

LENGTH = struct.Struct("!I")
MAX_FRAME_SIZE = 64 * 1024 * 1024

_SMALL_FRAME = 4096
_EMPTY_BYTES, _LONG_BYTES = b"\xc4\x00", b"\xc6"  # MessagePack's bin 8 and bin 32.
_LENGTH_SIZE = LENGTH.size
_read_length = LENGTH.unpack_from
_encode_into = msgspec.msgpack.Encoder().encode_into


class Message(msgspec.Struct, tag=True, array_like=True, gc=False):
    """Base of everything sent over a channel."""


class FrameError(ConnectionError):
    """The peer sent something that is not a frame of the expected messages."""


def encode_frame(messages: Sequence[Message]) -> bytearray:
    frame = bytearray()
    _encode_into(messages, frame, _LENGTH_SIZE)
    LENGTH.pack_into(frame, 0, len(frame) - _LENGTH_SIZE)
    return frame


def encode_frame_head(message: Message, size: int) -> bytearray:
    """The frame of one message, up to `size` bytes that take the place of its empty last field."""
    head = encode_frame([message]).removesuffix(_EMPTY_BYTES) + _LONG_BYTES + LENGTH.pack(size)
    LENGTH.pack_into(head, 0, len(head) - _LENGTH_SIZE + size)
    return head


@functools.cache
def _decoder(expected: Any) -> msgspec.msgpack.Decoder[list[Any]]:
    return msgspec.msgpack.Decoder(list[expected])


class FrameReader:
    """Turns a byte stream, cut anywhere, back into messages of the `expected` union."""

    __slots__ = ("_buffer", "_decode", "missing")

    def __init__(self, expected: Any) -> None:
        self._decode = _decoder(expected).decode
        self._buffer = bytearray()
        self.missing = _LENGTH_SIZE
        """How many more bytes complete the next length or frame."""

    def feed(self, data: bytes) -> list[Any]:
        stream: bytes | bytearray = data
        if self._buffer:
            self._buffer += data
            stream = self._buffer
        messages: list[Any] = []
        start, available = 0, len(stream)
        while (end := start + _LENGTH_SIZE) <= available:
            size = _read_length(stream, start)[0]
            if size > MAX_FRAME_SIZE:
                raise FrameError(f"a frame of {size} bytes is over the limit of {MAX_FRAME_SIZE}")
            if (end := end + size) > available:
                break
            try:
                # Copying a small frame is quicker than making a view of it.
                source = stream if size < _SMALL_FRAME else memoryview(stream)
                messages += self._decode(source[start + _LENGTH_SIZE : end])
                del source  # A view would keep the buffer from being resized.
            except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
                raise FrameError(f"unreadable frame: {error}") from None
            start = end
        self.missing = end - available
        if stream is not data:
            del self._buffer[:start]
        elif start < available:
            self._buffer += memoryview(data)[start:]
        return messages
