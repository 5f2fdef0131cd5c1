"""The websockets package's handshake, state machine and compression, with frames cut and joined in place.

The package's own reader passes each frame through a stack of generators and copies it several times, and it
cannot stop between two frames when the app falls behind.
"""

import struct

from websockets.exceptions import PayloadTooBig, ProtocolError
from websockets.frames import Frame, Opcode, apply_mask  # type: ignore[attr-defined]
from websockets.server import ServerProtocol

_FINAL, _MASKED, _RESERVED = 0x80, 0x80, 0x70
_LONGEST_CONTROL = 125
_CLOSE = Opcode.CLOSE
# This maps a frame's first byte to its opcode, its final bit and its three reserved bits.
_MEANINGS = {
    bits | opcode: (opcode, bool(bits & _FINAL), bool(bits & 0x40), bool(bits & 0x20), bool(bits & 0x10))
    for opcode in Opcode
    for bits in range(0, 0x100, 0x10)
}
_short, _medium, _long = (struct.Struct(layout).pack for layout in ("!BB", "!BBH", "!BBQ"))


class WebSocketProtocol(ServerProtocol):
    def read_frame(self, data: bytes | bytearray, start: int) -> tuple[Frame | None, int]:
        """The frame at `start` and its end, or None and how far the data must reach for another try.

        Raises ProtocolError, PayloadTooBig or UnicodeDecodeError.
        """
        available = len(data)
        if (mask := start + 2) > available:
            return None, mask
        first, size = data[start], data[start + 1] - _MASKED
        if size < 0 or (meaning := _MEANINGS.get(first)) is None:
            raise ProtocolError("a frame is not masked, or has an unknown opcode")
        opcode, final, first_bit, second_bit, third_bit = meaning
        is_control = opcode >= _CLOSE
        if is_control and (size > _LONGEST_CONTROL or not final):
            raise ProtocolError("a control frame is too long or fragmented")
        if size > 125:
            if (mask := mask + (2 if size == 126 else 8)) > available:
                return None, mask
            size = int.from_bytes(data[start + 2 : mask])
        room = (self.max_message_size or 0) - (self.current_size or 0)
        if size > room and not is_control:
            raise PayloadTooBig(size, room)
        if (end := mask + 4 + size) > available:
            return None, end
        payload = data[mask + 4 : end] if size < 4096 else memoryview(data)[mask + 4 : end]
        frame = Frame(
            opcode, apply_mask(payload, data[mask : mask + 4]), final, first_bit, second_bit, third_bit
        )
        for extension in self.extensions:
            frame = extension.decode(frame, max_size=room or 1)  # To zlib, zero means no limit.
            if len(frame.data) > room and not is_control:
                raise PayloadTooBig(None, room)
        if first & _RESERVED:
            frame.check()
        if opcode is _CLOSE:
            self.current_size = None  # A close may interrupt a fragmented message (RFC 6455, 5.4).
        self.recv_frame(frame)
        self.events.clear()
        return frame, end

    def frame_message(self, opcode: Opcode, payload: bytes) -> tuple[bytes, bytes]:
        """The head and the payload of the one frame that carries a message."""
        first = _FINAL | opcode
        for extension in self.extensions:
            frame = extension.encode(Frame(opcode, payload))
            first, payload = first | frame.rsv1 << 6, bytes(frame.data)
        if (size := len(payload)) < 126:
            return _short(first, size), payload
        return _medium(first, 126, size) if size < 65536 else _long(first, 127, size), payload
