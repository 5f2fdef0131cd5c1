"""These fail when httptools changes something that it never promised and that we rely on."""

from types import SimpleNamespace

import httptools
import pytest

from supervisor.protocols.http1.head import new_validator
from supervisor.protocols.http1.httptools_internals import is_version_error, new_chunk_parser


@pytest.mark.parametrize(
    ("start", "expected"),
    [(b"GET / HTTP/3.0", True), (b"GET / HTTP/1.2", True), (b"GET / HTTX", False), (b"GET /\x80", False)],
)
def test_an_unknown_version_is_told_from_other_errors(start, expected):
    with pytest.raises(httptools.HttpParserError) as caught:
        new_validator().feed_data(start)
    assert is_version_error(caught.value) == expected


def test_a_chunk_parser_starts_at_the_body_and_reports_its_end_with_the_last_byte():
    seen = []
    parser = new_chunk_parser(
        SimpleNamespace(on_body=seen.append, on_message_complete=lambda: seen.append(None))
    )
    parser.feed_data(b"2\r\nab\r\n0\r\nt: 1\r\n\r")
    assert seen == [b"ab"]
    parser.feed_data(b"\n")
    assert seen == [b"ab", None]
