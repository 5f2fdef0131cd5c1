"""Status lines, and the responses that the server writes for requests it refuses."""

from http import HTTPStatus

from supervisor.protocols.exchange import PLAIN_TEXT
from supervisor.protocols.host import Host
from supervisor.protocols.http1.head import Refusal

_PHRASES = {status.value: status.phrase for status in HTTPStatus}
STATUS_LINES = {code: f"HTTP/1.1 {code} {_PHRASES.get(code, '')}\r\n".encode() for code in range(100, 600)}


def refusal_content(host: Host, refusal: Refusal) -> tuple[bytes, bytes]:
    """The header lines and the body."""
    lines, _, _ = host.render([PLAIN_TEXT], host.date_line)
    return lines, f"{_PHRASES[refusal.status]}: {refusal.reason}\n".encode()


def refusal_response(host: Host, refusal: Refusal, head_only: bool) -> bytes:
    lines, body = refusal_content(host, refusal)
    framing = b"content-length: %d\r\nconnection: close\r\n\r\n" % len(body)
    return STATUS_LINES[refusal.status] + lines + framing + (b"" if head_only else body)
