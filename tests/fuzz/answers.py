"""Checks what a server wrote, with parsers that it does not use itself."""

from collections import defaultdict

import h11
import hpack
from hyperframe import frame as frames

REFUSALS = {400, 405, 414, 417, 421, 431, 501, 505}
BODY_FAULTS = (b"Bad Request: malformed chunked body", b"Request Header Fields Too Large: the trailers")


def read_response(data, method):
    """The final status, the body (None if it is cut short), and the bytes that follow."""
    client = h11.Connection(h11.CLIENT)
    headers = [("host", "a"), ("connection", "upgrade"), ("upgrade", "websocket")]
    client.send(h11.Request(method=method, target="/", headers=headers))
    client.send(h11.EndOfMessage())
    client.receive_data(data)
    while (head := client.next_event()) is not h11.NEED_DATA and head.status_code in (100, 103):
        pass
    if head is h11.NEED_DATA:
        assert not client.trailing_data[0], "a head is incomplete"
        return None, None, b""
    body = b""
    if head.status_code != 101:
        while isinstance(event := client.next_event(), h11.Data):
            body += event.data
        if event is h11.NEED_DATA:
            assert not client.trailing_data[0], "a chunk is incomplete"
            return head.status_code, None, b""
    return head.status_code, body, client.trailing_data[0]


def check_http1(sent, written, served):
    """Each request that the app saw has one answer, in order. A refusal may follow, and is the last word."""
    assert len(served) <= sent.count(b"\r\n\r\n")
    for exchange in served:
        if not written:
            return
        status, body, written = read_response(written, exchange.method)
        if status == 101:
            assert exchange.scope["type"] == "websocket"
            check_control_frames(written)
            return
        if status not in (200, None):
            assert status in (400, 431) and exchange is served[-1] and not written
            assert exchange.method == b"HEAD" or body.startswith(BODY_FAULTS), "the app saw a bad head"
    if written:
        is_bare = written.endswith(b"\r\n\r\n")
        assert not is_bare or b"HEAD " in sent
        status, body, rest = read_response(written, b"HEAD" if is_bare else b"GET")
        assert status in REFUSALS and body is not None and not rest
        assert b"\r\nconnection: close\r\n" in written


def check_control_frames(written):
    """The app sends no message, so a WebSocket carries only pongs and then at most one close."""
    while written:
        first, size = written[:2]
        payload, written = written[2 : 2 + size], written[2 + size :]
        assert first in (0x8A, 0x88) and len(payload) == size <= 125
        if first == 0x88:
            assert not written
            assert not payload or 1000 <= int.from_bytes(payload[:2]) < 5000
            payload[2:].decode()


def check_http2(written, served):
    methods = {exchange.wire.id: exchange.method for exchange in served}
    assert len(methods) == len(served), "the app saw a stream twice"
    decoder, view = hpack.Decoder(), memoryview(written)
    heads, sizes, closed = {}, defaultdict(int), set()
    while view:
        frame, size = frames.Frame.parse_frame_header(view[:9], strict=True)
        assert len(view) >= 9 + size
        frame.parse_body(view[9 : 9 + size])
        view, number = view[9 + size :], frame.stream_id
        if isinstance(frame, frames.RstStreamFrame):
            closed.add(number)
        elif isinstance(frame, frames.GoAwayFrame) and frame.error_code:
            assert not view and frame.last_stream_id >= max(methods, default=0)
        if not isinstance(frame, frames.HeadersFrame | frames.DataFrame):
            continue
        assert number not in closed
        if isinstance(frame, frames.DataFrame):
            assert number in heads
            sizes[number] += len(frame.data)
        else:
            fields = dict(decoder.decode(frame.data))
            assert all(name == name.lower() for name in fields) and "connection" not in fields
            if number in heads:
                assert ":status" not in fields and "END_STREAM" in frame.flags, "a second answer"
            elif (status := int(fields[":status"])) >= 200:
                assert status == 200 if number in methods else status in REFUSALS
                heads[number] = fields
        if "END_STREAM" in frame.flags:
            closed.add(number)
            stated = heads[number].get("content-length")
            may_be_head = methods.get(number, b"HEAD") == b"HEAD"
            assert stated in (None, str(sizes[number])) or (may_be_head and not sizes[number])
