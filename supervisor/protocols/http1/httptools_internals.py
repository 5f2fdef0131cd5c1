"""All that relies on more of httptools than it documents. A test fails if the library changes any of it."""

import httptools


def is_version_error(error: httptools.HttpParserError) -> bool:
    """Only its text tells this error apart. If the text changes, a 505 becomes the general 400."""
    return str(error) == "Invalid HTTP version"


def new_chunk_parser(callbacks: object) -> httptools.HttpRequestParser:
    """A parser that expects a chunked body. httptools has no way to start at one but a made-up head."""
    parser = httptools.HttpRequestParser(callbacks)
    parser.feed_data(b"POST / HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n")
    return parser
