"""What the parser remembers of earlier requests must never show in a later one."""

import tracemalloc

from hypothesis import given, settings
from hypothesis import strategies as st

from supervisor.protocols.http1.head import HeadParser
from supervisor.protocols.refusal import Refusal
from supervisor.settings import Settings

LINES = [
    *(b"Host: a", b"host: b", b"Host: a b", b"Cookie: 1", b"Cookie: 2", b"COOKIE:2", b"X-Id: 7", b"X-Id:"),
    *(b"Content-Length: 1", b"Content-Length: 2", b"Content-Length: x", b"Transfer-Encoding: chunked"),
    *(b"Connection: close", b"Connection: upgrade", b"Upgrade: websocket", b"Expect: 100-continue"),
    *(b"Accept-Encoding: gzip", b"Accept-Encoding: identity", b"X-Forwarded-For: 10.0.0.1"),
    *(b"X-Forwarded-For: 10.0.0.2", b"X-Forwarded-Proto: https", b"X-Long: " + b"x" * 3000),
    *(b"Cookie : 1", b" folded", b"Cookie", b": nameless", b"Cookie: 1\nX-Id: 7", b"Cookie: 1\n"),
]


def block_of(version, lines):
    return b"\r\n".join([version, *lines, b"", b""])


@st.composite
def similar_blocks(draw):
    """Each differs from the one before in a line or two, as one client's requests do."""
    lines = [b"Host: a", *draw(st.lists(st.sampled_from(LINES), max_size=3))]
    changes = st.lists(st.tuples(st.integers(0, len(lines) - 1), st.sampled_from(LINES)), max_size=2)
    blocks = []
    for _ in range(draw(st.integers(2, 10))):
        changed = [*lines]
        for index, line in draw(changes):
            changed[index] = line
        blocks.append(block_of(draw(st.sampled_from([b"HTTP/1.1", b"HTTP/1.1", b"HTTP/1.0"])), changed))
    return blocks


def new_parser():
    return HeadParser(Settings(app="a:b"))


def outcome(parser, block):
    try:
        _, _, headers, summary = parser.parse(b"GET / " + block)
    except Refusal as refusal:
        return refusal.status, refusal.reason
    return [*headers], summary


@settings(max_examples=500)
@given(similar_blocks())
def test_a_block_is_read_as_a_new_parser_would_read_it(blocks):
    parser = new_parser()
    for block in blocks * 2:
        assert outcome(parser, block) == outcome(new_parser(), block)


def test_a_bare_line_feed_is_refused_even_under_a_known_name():
    parser = new_parser()
    parser.parse(b"GET / " + block_of(b"HTTP/1.1", [b"Host: a", b"Cookie: 1", b"X-Id: 7"]))
    assert outcome(parser, block_of(b"HTTP/1.1", [b"Host: a", b"Cookie: 1\nX-Id: 7"]))[0] == 400


def test_p9_blocks_of_every_shape_leave_little_behind():
    parser = new_parser()
    tracemalloc.start()
    try:
        for number in range(1500):
            count, size = number % 99 + 1, [1000, 7500, 60_000][number % 7 % 3]
            lines = [b"n%d-%d: %b" % (number, each, b"x" * (size // count)) for each in range(count)]
            parser.parse(b"GET / " + block_of(b"HTTP/1.1", [b"Host: a", *lines]))
        assert tracemalloc.get_traced_memory()[0] < 8 * 1024**2
    finally:
        tracemalloc.stop()
