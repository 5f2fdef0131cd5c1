"""Each framework runs unchanged. The apps offer the same routes, so the same tests drive them all."""

import hashlib
import random
import re
from pathlib import Path

import httpx
import pytest

from tests.frameworks.apps import common
from tests.support.server import Server, wait_until
from tests.support.wire import CLOSE, TEXT, Wire, ask, frame, open_websocket, post, request

CONTENT = random.Random(1).randbytes(3_000_000)
DIGEST = hashlib.sha256(CONTENT).hexdigest().encode()
FORM_READERS = ("django", "litestar", "quart")  # The other two need a further package for forms.


@pytest.fixture(scope="module", params=["django", "fastapi", "litestar", "quart", "starlette"])
def framework(request):
    return request.param


@pytest.fixture(scope="module")
def server(framework):
    """Whatever the tests did, the server then stops cleanly and has logged no complaint."""
    with Server(f"tests.frameworks.apps.{framework}_app:app") as server:
        yield server
        assert server.stop() == 0
        assert not re.search("traceback|error|warning|exception", server.log, re.IGNORECASE), server.log


def test_a_synchronous_view_is_reached_through_middleware(server):
    response = ask(server, request("/hello/caf%C3%A9?q=a%20b"))
    assert response.json() == ["hello", "café", "a b"]
    assert response.headers["x-middleware"] == "yes"


def test_a_stream_is_sent_as_it_is_made(server):
    with Wire(server, request("/stream")) as wire:
        assert (wire.head().status, wire.chunk()) == (200, b"first")
        server.request("/release")
        assert [wire.chunk(), wire.chunk()] == [b"second", b""]


def test_a_silent_stream_ends_when_its_client_leaves(server):
    with Wire(server, request("/silent")) as wire:
        assert (wire.head().status, wire.chunk()) == (200, b"first")
    wait_until(lambda: "stream closed" in server.json("/events"))


def test_a_background_task_holds_up_neither_the_response_nor_the_next_request(server):
    with Wire(server) as wire:
        assert wire.ask(request("/job")).status == 200
        assert "job done" not in wire.ask(request("/events")).json()
    server.request("/release")
    wait_until(lambda: "job done" in server.json("/events"))


def test_a_file_is_downloaded(server):
    assert server.request("/file") == (200, Path(common.__file__).read_bytes())


def test_uploads_arrive_intact(server, framework):
    with Wire(server) as wire:
        assert wire.ask(post("/upload", "Expect: 100-continue", f"Content-Length: {len(CONTENT)}"))[0] == 100
        assert wire.ask(CONTENT).body == DIGEST
    assert server.request("/upload", "POST", iter([CONTENT[:9], CONTENT[9:]])) == (200, DIGEST)
    if framework in FORM_READERS:
        with httpx.Client(trust_env=False, timeout=20) as client:
            assert client.post(f"{server.url}/upload", files={"file": CONTENT}).content == DIGEST


def test_an_abandoned_upload_leaves_the_server_well(server):
    with Wire(server) as wire:
        assert wire.ask(post("/upload", "Expect: 100-continue", "Content-Length: 9")).status == 100
        wire.send(b"part")
    assert server.request("/events")[0] == 200


def test_a_websocket_talks_until_the_app_closes(server):
    with open_websocket(server, "/socket") as wire:
        wire.send(frame(TEXT, b"hello") + frame(TEXT, b"bye"))
        assert wire.frame() == (TEXT, b"hello")
        assert wire.close_code() == 4000


def test_a_websocket_is_closed_by_the_client(server):
    with open_websocket(server, "/socket") as wire:
        wire.send(frame(CLOSE, (1001).to_bytes(2)))
        assert wire.close_code() == 1001
