"""The wire format: a frame is a four-byte length and a MessagePack array of messages."""

import functools
import struct
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import msgspec

LENGTH = struct.Struct("!I")
MAX_FRAME_SIZE = 64 * 1024 * 1024

_SMALL_FRAME = 4096
_EMPTY_BYTES, _LONG_BYTES = b"\xc4\x00", b"\xc6"  # MessagePack's bin 8 and bin 32.
_UNREADABLE = (msgspec.DecodeError, UnicodeDecodeError, RecursionError)
_LENGTH_SIZE = LENGTH.size
_read_length = LENGTH.unpack_from
_encode_into = msgspec.msgpack.Encoder().encode_into


class Message(msgspec.Struct, tag=True, array_like=True, gc=False):
    """Base of everything sent over a channel."""


class DescriptorNames(Message):
    """Leads a frame that carries descriptors, so that neither side depends on their order."""

    names: list[str]


class FrameError(ConnectionError):
    """The peer sent something that is not a frame of the expected messages, or ours would not be one."""


def encode_frame(messages: Sequence[Message]) -> bytearray:
    """Raises FrameError."""
    frame = bytearray()
    try:
        try:
            _encode_into(messages, frame, _LENGTH_SIZE)
        except UnicodeEncodeError:
            _encode_into(_escaped(messages), frame, _LENGTH_SIZE)
    except (TypeError, ValueError, OverflowError, RecursionError, msgspec.EncodeError) as error:
        raise FrameError(str(error)) from None
    if (size := len(frame) - _LENGTH_SIZE) > MAX_FRAME_SIZE:
        raise _too_large(size)
    LENGTH.pack_into(frame, 0, size)
    return frame


def _escaped(value: object) -> object:
    """File names and the app's texts may hold lone surrogates, for which MessagePack has no form."""
    match value:
        case str():
            return value.encode(errors="backslashreplace").decode()
        case list() | tuple():
            return [_escaped(each) for each in value]
        case dict():
            return {_escaped(key): _escaped(each) for key, each in value.items()}
        case msgspec.Struct():
            fields = {name: _escaped(each) for name, each in msgspec.structs.asdict(value).items()}
            return msgspec.structs.replace(value, **fields)
    return value


def _too_large(size: int) -> FrameError:
    return FrameError(f"a frame of {size} bytes is over the limit of {MAX_FRAME_SIZE}")


def encode_frame_head(message: Message, size: int) -> bytearray:
    """The frame of one message, up to `size` bytes that take the place of its empty last field."""
    head = encode_frame([message]).removesuffix(_EMPTY_BYTES) + _LONG_BYTES + LENGTH.pack(size)
    LENGTH.pack_into(head, 0, len(head) - _LENGTH_SIZE + size)
    return head


@functools.cache
def _decoder(expected: Any) -> msgspec.msgpack.Decoder[Any]:
    return msgspec.msgpack.Decoder(expected)


class FrameReader:
    """Turns a byte stream, cut anywhere, back into messages of the `expected` union."""

    __slots__ = ("_buffer", "_decode", "_expected", "_on_unreadable", "missing")

    def __init__(self, expected: Any, on_unreadable: Callable[[str], object] | None = None) -> None:
        """With `on_unreadable`, a message of the wrong shape is reported and skipped, and the rest go on."""
        self.expect(expected)
        self._on_unreadable = on_unreadable
        self._buffer = bytearray()
        self.missing = _LENGTH_SIZE
        """How many more bytes complete the next length or frame."""

    def expect(self, expected: Any) -> None:
        self._decode = _decoder(list[expected]).decode
        self._expected = expected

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
                raise _too_large(size)
            if (end := end + size) > available:
                break
            # Copying a small frame is quicker than making a view of it.
            source = stream if size < _SMALL_FRAME else memoryview(stream)
            try:
                messages += self._decode(source[start + _LENGTH_SIZE : end])
            except _UNREADABLE as error:
                messages += self._salvage(bytes(source[start + _LENGTH_SIZE : end]), error)
            del source  # A view would keep the buffer from being resized.
            start = end
        self.missing = end - available
        if stream is not data:
            del self._buffer[:start]
        elif start < available:
            self._buffer += memoryview(data)[start:]
        return messages

    def _salvage(self, frame: bytes, cause: Exception) -> list[Any]:
        if self._on_unreadable:
            with suppress(*_UNREADABLE):
                messages = []
                for each in _decoder(list[msgspec.Raw]).decode(frame):
                    try:
                        messages.append(_decoder(self._expected).decode(each))
                    except _UNREADABLE as error:
                        self._on_unreadable(f"{bytes(each)[:40]!r}: {error}")
                return messages
        raise FrameError(f"unreadable frame: {cause}") from None
