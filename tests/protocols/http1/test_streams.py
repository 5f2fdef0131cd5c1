"""Generated request streams: packet boundaries and other connections never matter, and h11 agrees."""

import asyncio
import re
from unittest import mock

import h11
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from tests.fuzz import targets
from tests.protocols.http1.bench import Bench, Served

HEADERS = [b"Accept: */*", b"A:", b"b:\t c \t", b"Cookie: \xe9", b"Connection: keep-alive", b"Upgrade: h2c"]
HEADERS += [b"Connection: upgrade"]
SPLINTERS = [b"\r", b"\n", b"\r\n", b"\r\n\r\n", b" ", b"\t", b"\0", b"\x0b", b"\xff", b":", b";", b",", b'"']
SPLINTERS += [b"0", b"1", b"f", b"-", b"0\r\n\r\n", b""]
LINES = [b"Content-Length: 3", b"Content-Length: 0", b"Transfer-Encoding: chunked", b"Transfer-Encoding:"]
LINES += [b"Transfer-Encoding: identity", b"Connection: close", b"Host: b", b" folded", b"Upgrade: h2c", b""]

contents = st.sampled_from([b"a", b"\r\n\r\n", b"0\r\n\r\n", b"GET /x HTTP/1.1\r\nHost: a\r\n\r\n"])
contents |= st.binary(min_size=1, max_size=20)


@st.composite
def requests(draw):
    method = draw(st.sampled_from([b"GET", b"POST", b"HEAD", b"PUT"]))
    target = draw(st.sampled_from([b"/", b"/a?b=c", b"/%20"]))
    lines = [b"Host: a", *draw(st.lists(st.sampled_from(HEADERS), max_size=3))]
    pieces = draw(st.lists(contents, max_size=3))
    body = b"".join(pieces)
    if draw(st.booleans()):
        lines.append(b"Transfer-Encoding: chunked")
        extension = draw(st.sampled_from([b"", b";a", b';a="b"']))
        body = b"".join(b"%x%b\r\n%b\r\n" % (len(piece), extension, piece) for piece in pieces)
        body += b"0\r\n" + draw(st.sampled_from([b"", b"Digest: a\r\n"])) + b"\r\n"
    elif body:
        lines.append(b"Content-Length: %d" % len(body))
    return b"\r\n".join([b"%b %b HTTP/1.1" % (method, target), *draw(st.permutations(lines)), b"", body])


valid_streams = st.lists(requests(), min_size=1, max_size=3).map(b"".join)


@st.composite
def mutated_streams(draw):
    stream = draw(valid_streams)
    for _ in range(draw(st.integers(1, 2))):
        line_ends = [match.start() for match in re.finditer(b"\r\n", stream)] or [0]
        at = draw(st.sampled_from(line_ends) | st.integers(0, len(stream)))
        added = draw(st.sampled_from(SPLINTERS) | st.sampled_from(LINES).map(b"\r\n".__add__))
        stream = stream[:at] + added + stream[at + draw(st.integers(0, 2)) :]
    return stream


@pytest.fixture(scope="module")
def loop():
    loop = asyncio.new_event_loop()
    yield loop
    loop.close()


def outcome(result):
    """What was served, and whether a refusal followed. Which fault a refusal names may depend on the cut."""
    served, written = result
    statuses = re.findall(rb"^HTTP/1\.1 (\d+) ", written, re.MULTILINE)
    assert statuses[: len(served)] == [b"204"] * len(served)
    assert len(statuses) <= len(served) + 1
    assert b"500" not in statuses
    return served, len(statuses) > len(served)


def read_with_h11(stream):
    """The requests that h11 finds, and whether it then met one that it refuses."""
    found = []
    while stream := stream.lstrip(b"\r\n"):
        parser = h11.Connection(h11.SERVER)
        parser.receive_data(stream)
        body = b""
        try:
            if (head := parser.next_event()) is h11.NEED_DATA:
                break
            while isinstance(event := parser.next_event(), h11.Data):
                body += event.data
        except h11.RemoteProtocolError:
            return found, True
        if event is h11.NEED_DATA:
            break
        found.append(Served(head.method, head.target.rstrip(b"?"), list(head.headers), body))
        stream = parser.trailing_data[0]
    return found, False


@settings(max_examples=100)
@given(valid_streams)
def test_a_valid_stream_is_read_as_h11_reads_it(loop, stream):
    assert outcome(*Bench(loop).run([stream])) == read_with_h11(stream)


@settings(max_examples=500)
@given(mutated_streams())
@example(b"GET /\r\nA:b HTTP/1.1\r\nHost: a\r\n\r\n")
def test_no_accepted_request_is_one_that_h11_refuses_or_reads_differently(loop, stream):
    ours, _ = outcome(*Bench(loop).run([stream]))
    theirs, _ = read_with_h11(stream)
    assert ours == theirs[: len(ours)]


@settings(max_examples=300, derandomize=True)
@given(mutated_streams(), st.integers(0, 200))
def test_a_damaged_stream_gets_answers_that_fit(stream, cut):
    targets.http1(stream, cut)


@settings(max_examples=60)
@given(valid_streams | mutated_streams())
def test_a_cut_at_any_byte_changes_nothing(loop, stream):
    bench = Bench(loop)
    whole = outcome(*bench.run([stream]))
    for at in range(1, len(stream)):
        assert outcome(*bench.run([stream[:at], stream[at:]])) == whole, f"cut at {at}"


@given(
    streams=st.lists(requests(), min_size=1, max_size=4), size=st.integers(1, 400), room=st.integers(0, 80)
)
def test_input_that_is_held_back_is_all_served(loop, streams, size, room):
    packets = in_packets(b"".join(streams), size)
    expected = outcome(Bench(loop).run(packets)[0])
    with mock.patch("supervisor.protocols.http1.connection._READ_AHEAD", room):
        assert outcome(Bench(loop).run(packets)[0]) == expected


def in_packets(stream, size):
    return [stream[at : at + size] for at in range(0, len(stream), size)]


@settings(max_examples=150)
@given(mutated_streams(), st.integers(1, 7))
def test_tiny_packets_change_nothing(loop, stream, size):
    bench = Bench(loop)
    assert outcome(*bench.run(in_packets(stream, size))) == outcome(*bench.run([stream]))


@settings(max_examples=150)
@given(mutated_streams(), valid_streams, st.sampled_from([9, 40, 1000]))
def test_bad_input_on_one_connection_never_affects_another(loop, bad, good, size):
    bench = Bench(loop)
    _, beside = bench.run(in_packets(bad, size), in_packets(good, size))
    assert outcome(beside) == outcome(*bench.run([good])) == read_with_h11(good)


def test_a_request_that_resembles_the_http2_preface_does_not_affect_the_next_connection(loop):
    good = b"GET / HTTP/1.1\r\nHost: a\r\n\r\n"
    _, beside = Bench(loop).run([b"PRI / HTTP/1.0\r\n\r\n"], [good])
    assert outcome(beside) == read_with_h11(good)
