"""A read of wsgi.input waits for the client only when nothing is left of what has arrived."""

from supervisor.settings import parse_settings
from supervisor.worker.app.wsgi import from_wsgi


async def test_each_read_gives_all_that_has_arrived_and_waits_for_no_more():
    pieces = [b"a" * 100, b"", b"b" * 300, b"c"]
    reads = []

    def wsgi_app(environ, start_response):
        while data := environ["wsgi.input"].read1(200):
            reads.append((len(data), len(pieces)))
        start_response("200 OK", [])
        return []

    async def receive():
        return {"type": "http.request", "body": pieces.pop(0), "more_body": bool(pieces)}

    async def send(message):
        pass

    scope = {"type": "http", "http_version": "1.1", "method": "POST", "headers": []}
    scope |= {"path": "/", "raw_path": b"/", "query_string": b""}
    await from_wsgi(wsgi_app, parse_settings({"app": "a:b"}))(scope, receive, send)
    # The first byte of each piece comes alone, since its size is unknown until then.
    assert reads == [(1, 3), (99, 3), (1, 1), (200, 1), (99, 1), (1, 0)]
