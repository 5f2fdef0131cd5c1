import json
import random
import ssl
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from tests.protocols.tls.certificates import TlsProbe, client_context
from tests.support.server import wait_until
from tests.support.wire import BINARY, Wire, ask, frame, open_websocket, post, request

LARGE = random.Random(0).randbytes(3_000_000)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with TlsProbe(tmp_path_factory.mktemp("tls"), "--ssl-handshake-timeout", "1s") as server:
        yield server


@pytest.mark.parametrize(("version", "number"), [("TLSv1_2", 0x0303), ("TLSv1_3", 0x0304)])
def test_the_scope_describes_the_session(server, monkeypatch, version, number):
    monkeypatch.setattr(server, "context", client_context("h2", "http/1.1"))
    server.context.maximum_version = ssl.TLSVersion[version]
    seen = ask(server, request("https://test/who")).json()
    tls = seen["extensions"]["tls"]
    assert (seen["scheme"], tls["tls_version"], tls["client_cert_chain"]) == ("https", number, [])
    assert tls["server_cert"] == server.authority.with_name("cert.pem").read_text()
    assert tls["cipher_suite"] >> 8 in (0x13, 0xC0, 0xCC)


def test_large_bodies_files_and_pipelining(server, folder):
    (folder / "file").write_bytes(LARGE)
    with Wire(
        server, post("/echo", body=LARGE) + request(f"/file?{folder}/file") + request("/say?x")
    ) as wire:
        assert [wire.response().body for _ in range(3)] == [LARGE, LARGE, b"x"]


@pytest.mark.parametrize("last", [request("/stream", version="1.0"), request("/stream", "Connection: close")])
def test_a_whole_response_ends_with_close_notify(server, last):
    with Wire(server, last) as wire:
        assert wire.response().body == b"onetwothree"
        assert wire.read() == b""


def test_a_cut_response_does_not(server):
    with server.connect() as sock, pytest.raises((ssl.SSLEOFError, ConnectionResetError)):
        sock.sendall(request("/breaks_midway", version="1.0"))
        while sock.recv(65536):
            pass


def test_a_websocket(server):
    with open_websocket(server, "/who_by_websocket") as wire:
        seen = json.loads(wire.frame()[1])
        assert seen["scheme"] == "wss" and "tls" in seen["extensions"]
        wire.send(frame(BINARY, LARGE))
        assert wire.frame() == (BINARY, LARGE)


def test_a_disconnect_reaches_the_app(server, key):
    with Wire(server, request(f"/until_disconnect?{key}")):
        server.wait_for_note(key, "waiting")
    server.wait_for_note(key, "told")


def test_p9_a_client_that_does_not_read_holds_the_app_back(server, key):
    with Wire(server, request(f"/counted_export?{key}")) as wire:
        wait_until(lambda: (count := server.note(key)) and count == server.note(key))
        assert server.note(key) < 256
        assert len(wire.response().body) == 512 * 65536


def test_a_failed_or_silent_handshake_ends_quietly(server):
    with server.logging_nothing(), server.connect_plain() as silent, server.connect_plain() as plain:
        plain.sendall(request("/"))
        assert b"HTTP" not in plain.makefile("rb").read()
        assert silent.recv(1) == b""


def test_p1_reloads_fail_no_request_under_tls(folder):
    done = threading.Event()

    def keep_posting():
        pids = set()
        with closing(server.http()) as connection:
            while not done.wait(0.001):
                connection.request("POST", "/who", b"x")
                pids.add(json.load(connection.getresponse())["pid"])
        return pids

    with TlsProbe(folder) as server, ThreadPoolExecutor(4) as pool, Wire(server) as resting:
        old = resting.ask(request("/who")).json()["pid"]
        clients = [pool.submit(keep_posting) for _ in range(4)]
        try:
            for _ in range(2):
                server.command("reload")
            last = resting.ask(post("/who", body=b"x"))
            assert (last.json()["pid"], last.headers["connection"]) == (old, "close")
            resting.close()
            server.wait_settled(1)
        finally:
            done.set()
        assert all(len(client.result()) > 1 for client in clients)
        with server.connect_plain():
            assert server.stop() == 0
