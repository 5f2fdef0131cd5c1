"""P1: a close never destroys what either side has sent, however slow the client or the app.

Each test takes some seconds of slowness, so its cases run side by side.
"""

import signal
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.protocols.http2 import client as http2
from tests.protocols.tls.certificates import write_certificate
from tests.support.denial import tells_unsent_bytes
from tests.support.server import wait_until
from tests.support.slow import NarrowLink, download_slowly, read_slowly, send_slowly
from tests.support.wire import BINARY, CLOSE, TEXT, CutShort, Wire, frame, open_websocket, post, request

SIZE = 2_000_000
RATE = 400_000


def all_of(*cases):
    with ThreadPoolExecutor(len(cases)) as pool:
        for outcome in [pool.submit(case) for case in cases]:
            outcome.result()


@pytest.fixture(params=[False, True], ids=["plain", "tls"])
def tls(request):
    return request.param


@pytest.fixture
def start(project, tls):
    return lambda *flags: project.serve(
        "--http2", *(write_certificate(project.folder) if tls else ()), *flags
    )


@pytest.mark.parametrize("number", [signal.SIGHUP, signal.SIGTERM], ids=["reload", "stop"])
def test_p1_slow_transfers_outlast_their_worker(project, start, tls, number):
    if number == signal.SIGTERM and not tells_unsent_bytes():
        pytest.skip("a stop waits for a slow reader only if the kernel tells of it")
    server = start()
    link = NarrowLink(server, tls=tls)
    downloads = [Wire(link, request(f"/large?{SIZE}")) for _ in range(2)]
    upload = Wire(link, post("/", "Content-Length: 400000"))
    refused = Wire(link, post("/refuse", "Content-Length: 400000", "Connection: close"))
    client = http2.Client(NarrowLink(server, tls=tls, protocol="h2"))
    stream = client.open(http2.fields(f"/large?{SIZE}"))
    websocket = open_websocket(link, "/tally?slow")
    websocket.frame()
    websocket.send(frame(BINARY, bytes(1000)) * 1000)
    wait_until(lambda: server.workers()[0].requests == 6)
    server.signal(number)

    def download():
        with downloads[0] as wire:
            wire.head()
            assert read_slowly(wire, SIZE, RATE) == bytes(SIZE)

    def download_with_a_stray_line():
        with downloads[1] as wire:
            wire.head()
            read_slowly(wire, SIZE * 3 // 4, RATE)
            wire.send(b"\r\n")
            assert read_slowly(wire, SIZE // 4, RATE) == bytes(SIZE // 4)

    def send(wire, status):
        with wire:
            send_slowly(wire, 400_000, 4)
            assert wire.response().status == status

    def download_over_http2():
        with client:
            assert download_slowly(client, stream, RATE).body == bytes(SIZE)

    def talk():
        with websocket:
            assert websocket.close_code() == (1012 if number == signal.SIGHUP else 1001)
            websocket.send(frame(TEXT, b"sent before it saw the close") + frame(CLOSE))
            project.wait_for("tally-slow-1001")

    all_of(
        download,
        download_with_a_stray_line,
        lambda: send(upload, 200),
        lambda: send(refused, 413),
        download_over_http2,
        talk,
    )
    if number == signal.SIGTERM:
        assert server.wait() == 0
    else:
        assert server.wait_settled(1)[0].release == 2
    assert "WARNING" not in server.log and "ERROR" not in server.log


def test_p1_an_http2_client_that_holds_the_whole_response_unread_outlasts_a_reload(start, tls):
    server = start()
    with http2.Client(NarrowLink(server, tls=tls, protocol="h2", buffer=2**20)) as client:
        stream = client.open(http2.fields("/large?150000"))
        wait_until(lambda: server.workers()[0].requests)
        server.signal(signal.SIGHUP)
        client.until(lambda: client.answers[stream].body)
        time.sleep(4)
        assert download_slowly(client, stream, RATE, grant_every=1).body == bytes(150_000)


def test_an_early_answer_reaches_a_client_that_reads_only_once_it_has_sent_all(start, tls):
    server = start("--body-timeout", 2, "--send-timeout", 2)
    link = NarrowLink(server, tls=tls)

    def upload(path, status, *headers):
        with Wire(link, post(path, "Content-Length: 20000000", *headers)) as wire:
            send_slowly(wire, 20_000_000, 3.5)
            assert wire.response().status == status

    def upload_over_http2():
        with http2.Client(NarrowLink(server, tls=tls, protocol="h2")) as client:
            stream = client.open(http2.fields("/refuse", method="POST"), end=False)
            for _ in range(18):
                client.send(http2.frame(http2.DATA, 0, stream, b"x"))
                time.sleep(0.2)
            client.sync()
            assert (client.answer(stream).status, client.answer(stream).reset) == (413, None)

    all_of(
        lambda: upload("/refuse", 413),
        lambda: upload("/refuse", 413, "Connection: close"),
        lambda: upload("/refuse?8000000", 413),
        upload_over_http2,
    )


@pytest.mark.skipif(not tells_unsent_bytes(), reason="the kernel has to tell what it holds")
def test_no_deadline_runs_while_a_client_is_still_reading(start, tls):
    server = start("--timeout-keep-alive", 1, "--ws-ping-interval", 0.5, "--ws-ping-timeout", 1)
    link = NarrowLink(server, tls=tls)

    def keep_alive():
        with Wire(link, request("/large?1200000")) as wire:
            wire.head()
            read_slowly(wire, 1_200_000, RATE)
            assert wire.ask(request()).status == 200

    def websocket():
        with open_websocket(link, "/large?1200000") as wire:
            wire.frame()
            read_slowly(wire, 1_200_010, RATE)
            assert wire.frame()[0] == 9
            wire.send(frame(CLOSE, (4000).to_bytes(2)))
            assert wire.close_code() == 4000

    all_of(keep_alive, websocket)


def test_a_response_that_fails_midway_does_not_destroy_the_one_before_it(project):
    with Wire(NarrowLink(project.serve()), request("/large?500000") + request("/fail_midway")) as wire:
        wire.head()
        read_slowly(wire, 100_000, RATE)
        wire.send(request())
        assert read_slowly(wire, 400_000, RATE) == bytes(400_000)
        with pytest.raises(CutShort):
            wire.response()


def test_p9_a_refused_client_cannot_stay_by_dripping(project):
    with (
        Wire(project.serve("--body-timeout", 0.5), b"nonsense\0\r\n\r\n") as wire,
        pytest.raises(ConnectionError),
    ):
        assert wire.response().status == 400
        for _ in range(200):
            wire.send(b"x")
            time.sleep(0.1)
