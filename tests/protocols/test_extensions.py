import gzip
import os
import random

import psutil
import pytest

from supervisor.protocols.response_headers import ResponseRules
from supervisor.settings import StartupError
from tests.protocols.probing import Probe
from tests.support.server import wait_until
from tests.support.wire import Wire, ask, handshake, post, request

CONTENT = random.Random(0).randbytes(12_000_000)
PATHSEND, TRAILERS, HINTS = (f"http.response.{name}" for name in ("pathsend", "trailers", "early_hint"))


@pytest.fixture
def path(folder):
    (folder / "file").write_bytes(CONTENT)
    return folder / "file"


@pytest.mark.parametrize(
    ("data", "offered"),
    [
        (request("/who"), {PATHSEND, TRAILERS, HINTS}),
        (request("/who", "Accept-Encoding: identity"), {PATHSEND, TRAILERS, HINTS}),
        (request("/who", "Accept-Encoding: gzip, br"), {TRAILERS, HINTS}),
        (request("/who", version="1.0"), {PATHSEND}),
    ],
)
def test_only_what_will_work_is_offered(probe, data, offered):
    assert set(ask(probe, data).json()["extensions"]) == offered


@pytest.mark.parametrize("size", [0, 1, 65536, 65537, len(CONTENT)])
def test_a_file_is_sent_whole_however_it_is_framed(probe, path, size):
    os.truncate(path, size)
    with Wire(probe) as wire:
        for data in (
            request(f"/file?{path}"),
            request(f"/file?{path}", f"X-Length: {size}"),
            post(f"/file?{path}"),
        ):
            assert wire.ask(data).body == CONTENT[:size]
        wire.send(request(f"/file?{path}", method="HEAD"))
        assert wire.head().headers["content-length"] == str(size)
        assert wire.ask(request("/say?x")).body == b"x"


def test_starlette_still_compresses_files(probe, path):
    path.write_bytes(text := b"words " * 50_000)
    assert ask(probe, request(f"/starlette_file?{path}")).body == text
    assert (
        gzip.decompress(ask(probe, request(f"/starlette_file?{path}", "Accept-Encoding: gzip")).body) == text
    )


def test_a_slow_reader_blocks_nobody_and_its_file_is_closed_when_it_leaves(probe, path):
    worker = psutil.Process(probe.json("/who")["pid"])
    with probe.logging_nothing():
        with Wire(probe, request(f"/file?{path}")) as wire:
            assert wire.head().status == 200
            assert probe.request("/say?x") == (200, b"x")
        wait_until(lambda: str(path) not in [each.path for each in worker.open_files()])


def test_a_file_that_shrinks_never_looks_complete(probe, path):
    os.truncate(path, 2**30)
    with Wire(probe, request(f"/file?{path}")) as wire:
        wire.head()
        os.truncate(path, 1)
        assert len(wire.read()) < 2**30
    probe.wait_for_log("has shrunk")


def test_a_file_that_cannot_be_sent_is_a_500(probe, path):
    os.mkfifo(fifo := path.with_name("fifo"))
    for data in request(f"/file?{path}x"), request(f"/file?{fifo}"), request(f"/file?{path}", "X-Length: 5"):
        assert ask(probe, data).status == 500


def test_trailers_go_to_a_client_that_asks_for_them(probe):
    with Wire(probe) as wire:
        assert wire.ask(request("/trailers")).body == b"hello"
        wire.send(request("/trailers", "TE: trailers", "Connection: close"))
        assert wire.head().headers["transfer-encoding"] == "chunked"
        assert wire.read() == b"5\r\nhello\r\n0\r\na: 1\r\nb: 2\r\n\r\n"
    assert ask(probe, request("/trailers", "TE: trailers", version="1.0")).body == b"hello"


def test_early_hints_come_first_but_never_to_http_1_0(probe):
    with Wire(probe) as wire:
        assert wire.ask(request("/hints"))[:2] == (103, [("link", "</a.css>; rel=preload; as=style")])
        assert wire.response().status == 200
    assert ask(probe, request("/hints", version="1.0")).status == 200


def test_default_headers_join_each_response_that_lacks_them():
    with Probe("--header", "x-frame-options: DENY") as server:
        for data in request("/"), b"nonsense\r\n\r\n", handshake("/who_by_websocket"):
            assert ask(server, data).headers["x-frame-options"] == "DENY"
        fields = ask(server, request("/hints", version="1.0")).fields
        assert [value for name, value in fields if name == "x-frame-options"] == ["SAMEORIGIN"]
    with pytest.raises(StartupError, match="--header cannot set Content-Length"):
        ResponseRules(["Content-Length:5"])
