"""jh2's connection, set up for a server and given one frame at a time.

Given a whole read, jh2 ends the connection for faults that concern one stream, and for any GOAWAY, and the
events of the frames before are lost. So each frame is looked at between its parser and its state machine.
"""

# mypy: disable-error-code="import-untyped, misc"

import re
from collections.abc import Iterator
from typing import Any

from jh2.config import H2Configuration
from jh2.connection import Decoder, H2Connection, HPACKError, OversizedHeaderListError
from jh2.errors import ErrorCodes
from jh2.exceptions import ProtocolError
from jh2.frame_buffer import FrameBuffer
from jh2.hyperframe.exceptions import InvalidPaddingError
from jh2.hyperframe.frame import FRAME_MAX_LEN, Frame, GoAwayFrame, SettingsFrame
from jh2.settings import SettingCodes, Settings

from supervisor.protocols.http2.fields import Field

LARGEST_ID: int = H2Connection.HIGHEST_ALLOWED_STREAM_ID

_FRAME_HEAD_SIZE = 9
_LARGEST_SETTING = 2**31 - 1
_KNOWN_SETTINGS = frozenset(SettingCodes)
# jh2 starts from a browser's values, even for the peer, and would overrun a client that names no window.
_PROTOCOL_DEFAULTS = {SettingCodes.HEADER_TABLE_SIZE: 4096, SettingCodes.INITIAL_WINDOW_SIZE: 65535}
# Headers are checked in fields.py, so that a bad one ends only its stream.
_CONFIGURATION = H2Configuration(
    client_side=False,
    validate_inbound_headers=False,
    normalize_inbound_headers=False,
    validate_outbound_headers=False,
    normalize_outbound_headers=False,
)
_is_all_indexed = re.compile(rb"[\x80-\xfe]*").fullmatch


class Violation(Exception):
    """The client broke the protocol, or passed a limit, in a way that ends the connection."""

    def __init__(self, code: int, reason: str) -> None:
        self.code = code
        self.reason = reason


def goaway(last_stream: int, code: int, reason: str = "") -> bytes:
    """jh2's `close_connection` would stop it from serving the streams that are open."""
    return GoAwayFrame(0, last_stream, code, reason.encode()).serialize()


class Reader(FrameBuffer):
    """jh2's parser, which by itself checks a size only once it holds the whole."""

    def __init__(self, largest_block: int) -> None:
        super().__init__(server=True)
        self.max_frame_size = FRAME_MAX_LEN
        self._largest_block = largest_block

    @property
    def is_within_headers(self) -> bool:
        return bool(self._headers_buffer)

    def frames(self, data: bytes) -> Iterator[Frame]:
        """With each header block joined into one frame. Raises Violation."""
        try:
            self.add_data(data)
            yield from self
        except ProtocolError as error:
            raise Violation(error.error_code, str(error)) from None
        except InvalidPaddingError as error:
            raise Violation(ErrorCodes.PROTOCOL_ERROR, str(error)) from None
        if len(self._data) > _FRAME_HEAD_SIZE + FRAME_MAX_LEN:
            raise Violation(ErrorCodes.FRAME_SIZE_ERROR, "a frame is too large")
        if sum(len(frame.data) for frame in self._headers_buffer) > self._largest_block:
            raise Violation(ErrorCodes.ENHANCE_YOUR_CALM, "the headers are far too large")


class _Parsed(list[Frame]):
    """Takes the place of the connection's own parser."""

    def add_data(self, data: bytes) -> None:
        """The frame is here already."""


class Session(H2Connection):
    MAX_CLOSED_STREAMS = 1024

    def __init__(self, max_streams: int, max_header_size: int, largest_block: int) -> None:
        super().__init__(_CONFIGURATION)
        limits = {
            SettingCodes.MAX_CONCURRENT_STREAMS: min(max_streams, _LARGEST_SETTING),
            SettingCodes.MAX_HEADER_LIST_SIZE: min(max_header_size, _LARGEST_SETTING),
        }
        self.local_settings = Settings(client=False, initial_values=_PROTOCOL_DEFAULTS | limits)
        self.remote_settings = Settings(client=True, initial_values=_PROTOCOL_DEFAULTS)
        self.decoder = Decoder(largest_block)
        self.incoming_buffer = _Parsed()
        self.initiate_connection()
        # jh2 would end the connection over one stream too many, so the caller enforces this limit.
        del self.local_settings[SettingCodes.MAX_CONCURRENT_STREAMS]

    def discard(self) -> None:
        """The session refers to itself, so its tables would stay until a full garbage collection."""
        self.__dict__.clear()

    def receive_frame(self, frame: Frame) -> list[Any]:
        """The events that it causes. Raises Violation."""
        self.incoming_buffer.append(frame)
        try:
            events: list[Any] = self.receive_data(b"")
        except ProtocolError as error:
            raise Violation(error.error_code, f"{type(error).__name__}: {error}") from None
        self.incoming_buffer.clear()
        return events

    def receive_settings(self, frame: SettingsFrame) -> None:
        """jh2 would keep each unknown setting, and as large a header table as the client allows."""
        frame.settings = {key: value for key, value in frame.settings.items() if key in _KNOWN_SETTINGS}
        if frame.settings.get(SettingCodes.HEADER_TABLE_SIZE, -1) >= self.remote_settings.header_table_size:
            del frame.settings[SettingCodes.HEADER_TABLE_SIZE]
        self.receive_frame(frame)

    def take_fields(self, frame: Any) -> list[Field]:
        """Empty a HEADERS frame, since jh2 ends the connection over a wrong Content-Length. Every block must
        pass here, in order, even one that is then ignored. Raises Violation."""
        block, frame.data = frame.data, b""
        try:
            if _is_whole_block(block):
                fields: list[Field] = self.decoder.decode(block, True)
                return fields
        except OversizedHeaderListError:
            raise Violation(ErrorCodes.ENHANCE_YOUR_CALM, "the headers are far too large") from None
        except HPACKError:
            pass
        raise Violation(ErrorCodes.COMPRESSION_ERROR, "a header block is damaged")


def _is_whole_block(block: bytes) -> bool:
    """jh2 panics, with a report on standard error, at a block that ends inside a field."""
    try:
        return bool(_is_all_indexed(block)) or _end_of_fields(block) == len(block)
    except IndexError, ValueError:
        return False


def _end_of_fields(block: bytes) -> int:
    position = 0
    has_fields = False
    while position < len(block):
        first = block[position]
        if 0x20 <= first < 0x40:
            if has_fields:
                raise ValueError("a table size follows a field")
            _, position = _integer(block, position, 0x1F)
            continue
        has_fields = True
        index, position = _integer(
            block, position, 0x7F if first >= 0x80 else 0x3F if first >= 0x40 else 0x0F
        )
        if first < 0x80:
            for _ in range(1 if index else 2):
                size, position = _integer(block, position, 0x7F)
                position += size
    return position


def _integer(block: bytes, position: int, mask: int) -> tuple[int, int]:
    if (value := block[position] & mask) < mask:
        return value, position + 1
    for shift in (0, 7, 14, 21):
        position += 1
        value += (block[position] & 0x7F) << shift
        if block[position] < 0x80:
            return value, position + 1
    raise ValueError("a number is too large")
