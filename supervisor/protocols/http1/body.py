"""Finds a request's body in the bytes that follow its head."""

import httptools

from supervisor.protocols.http1.httptools_internals import new_chunk_parser
from supervisor.protocols.refusal import Refusal


class SizedBody:
    __slots__ = ("_remaining", "complete")

    def __init__(self, length: int) -> None:
        self._remaining = length
        self.complete = False

    def feed(self, data: bytes) -> tuple[bytes, bytes]:
        """Split `data` into content and what follows the body."""
        wanted = self._remaining
        self._remaining -= len(data)
        self.complete = self._remaining <= 0
        return data[:wanted], data[wanted:]


class ChunkedBody:
    """Chunk extensions and trailers are checked and dropped: ASGI has no place for them."""

    def __init__(self, max_overhead: int) -> None:
        self.complete = False
        self._max_overhead = max_overhead
        self._overhead = 0
        self._content = bytearray()  # A list would weigh far more than its content if the chunks are tiny.
        self.on_body = self._content.extend
        self._parser = new_chunk_parser(self)

    def on_message_complete(self) -> None:
        self.complete = True

    def feed(self, data: bytes) -> tuple[bytes, bytes]:
        """Split `data` into content and what follows the body. Raises Refusal."""
        view = memoryview(data)
        start = 0
        while start < len(data) and not self.complete:
            # httptools cannot stop at the end of a message, so it gets one piece up to each place where
            # the body could end: an empty line, which may have begun in the previous read.
            found = start - 2 if start < 2 else data.find(b"\n\r\n", start - 2)
            end = found + 3 if start < 2 or found >= 0 else len(data)
            try:
                self._parser.feed_data(view[start:end])
            except (httptools.HttpParserError, httptools.HttpParserUpgrade) as error:
                raise Refusal(400, f"malformed chunked body: {error}") from None
            start = end
        content = bytes(self._content)
        self._content.clear()
        self._overhead = 0 if content else self._overhead + start
        if self._overhead > self._max_overhead:
            raise Refusal(431, f"the trailers or chunk extensions are larger than {self._max_overhead} bytes")
        if self.complete:
            del self._parser  # The parser refers back to this object, which would delay freeing both.
        return content, data[start:]
