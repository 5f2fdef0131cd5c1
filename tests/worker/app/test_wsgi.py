import hashlib
import random
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from tests.support.clients import Traffic
from tests.support.server import Server, wait_until
from tests.support.wire import CutShort, Wire, ask, handshake, post, request

APPS = "tests.worker.apps"
CONTENT = random.Random(1).randbytes(3_000_000)
DIGEST = hashlib.sha256(CONTENT).hexdigest().encode()


@pytest.fixture(scope="module")
def flask():
    with Server(f"{APPS}.wsgi_apps:flask", "--root-path", "/shop", "--wsgi-threads", 3) as server:
        yield server


@pytest.fixture(scope="module")
def bare():
    """With one thread, so that a request that kept it would hold up all others."""
    with Server(f"{APPS}.wsgi_apps:bare", "--wsgi-threads", 1) as server:
        yield server


def upload_form(server):
    with httpx.Client(trust_env=False, timeout=20) as client:
        return client.post(f"{server.url}/upload", files={"file": CONTENT}).content


def events(server):
    return server.request("/events")[1].decode().split()


def test_the_environ_describes_the_request(flask):
    environ = ask(flask, request("/environ/caf%C3%A9%2F%FF?q=%20", "X-User: ann", "X_User: root")).json()
    assert environ["SCRIPT_NAME"] == "/shop"
    assert environ["PATH_INFO"].encode("latin-1") == b"/environ/caf\xc3\xa9/\xff"
    assert environ["RAW_URI"] == "/shop/environ/caf%C3%A9%2F%FF?q=%20"
    assert (environ["QUERY_STRING"], environ["REMOTE_ADDR"]) == ("q=%20", "127.0.0.1")
    assert environ["HTTP_X_USER"] == "ann"


def test_uploads_arrive_intact(flask):
    assert flask.request("/upload", "POST", CONTENT) == (200, DIGEST)
    assert flask.request("/upload", "POST", iter([CONTENT[:9], CONTENT[9:]])) == (200, DIGEST)
    assert upload_form(flask) == DIGEST


def test_requests_run_side_by_side(flask):
    with ThreadPoolExecutor(3) as pool:
        assert {body for _, body in pool.map(flask.request, ["/meet"] * 3)} == {b"0", b"1", b"2"}


def test_a_websocket_is_refused(flask):
    assert ask(flask, handshake("/")).status == 403


def test_a_reload_fails_no_request_and_lets_a_stream_finish(flask, folder):
    gate = folder / "gate"
    with Wire(flask, request(f"/stream?gate={gate}")) as wire, Traffic(flask, clients=4) as traffic:
        assert (wire.head().status, wire.chunk()) == (200, b"first")
        traffic.wait_for_more()
        flask.command("reload")
        wait_until(lambda: len(traffic.pids) == 2)
        gate.touch()
        assert [wire.chunk(), wire.chunk()] == [b"second", b""]
        flask.wait_settled(1)
    assert traffic.failures == []


def test_django_runs_under_the_prefix_that_script_name_gives(serve):
    server = serve(f"{APPS}.django_wsgi:application", env={"SCRIPT_NAME": "/shop"})
    assert server.request("/shop/stream?q=%C3%A9") == (200, "/shop/streamé".encode())
    assert upload_form(server) == DIGEST
    assert server.stop() == 0
    assert "Traceback" not in server.log


def test_the_body_is_read_as_it_arrives(bare):
    with Wire(bare, post("/lines", "Content-Length: 8") + b"one\n") as wire:
        assert (wire.head().status, wire.chunk()) == (200, b"ONE\n")
        wire.send(b"two\n")
        assert [wire.chunk(), wire.chunk()] == [b"TWO\n", b""]


def test_a_cut_upload_does_not_look_complete(bare):
    with Wire(bare) as wire:
        assert wire.ask(post("/store", "Expect: 100-continue", "Transfer-Encoding: chunked")).status == 100
        wire.send(b"4\r\npart\r\n")
    assert "refused" in events(bare)


def test_a_response_that_cannot_be_sent_gives_back_its_thread(bare):
    assert bare.request("/too-long")[0] == 500
    assert "closed/too-long" in events(bare)
    bare.wait_for_log("its Content-Length is 1")


def test_a_failure_before_the_first_bytes_changes_the_status(bare):
    assert bare.request("/replaced") == (503, b"sorry")
    assert bare.request("/fails-early")[0] == 500


def test_a_failure_after_the_first_bytes_cuts_the_response(bare, folder):
    with Wire(bare, request(f"/fails-late?{folder}/gate")) as wire:
        assert (wire.head().status, wire.chunk()) == (200, b"part")
        (folder / "gate").touch()
        with pytest.raises(CutShort):
            wire.chunk()


def test_a_stop_ends_a_stream_that_nobody_reads_without_a_kill(serve):
    server = serve(f"{APPS}.wsgi_apps:bare", "--graceful-timeout", "100ms")
    with Wire(server, request("/endless")) as wire:
        assert wire.head().status == 200
        assert server.stop() == 0
    assert "aborting 1 unfinished" in server.log
    assert "kill" not in server.log.lower()


def test_a_worker_whose_threads_all_hang_is_replaced_but_not_for_a_slow_client(serve, folder):
    server = serve(f"{APPS}.wsgi_apps:bare", "--wsgi-threads", 1, "--hang-timeout", 1)
    [first] = server.workers()
    with Wire(server, post("/lines", "Content-Length: 8") + b"one\n") as wire:
        assert (wire.head().status, wire.chunk()) == (200, b"ONE\n")
        assert server.request("/events")[0] == 503
        assert "has hung" not in server.log
    with Wire(server, request(f"/hang?{folder}/gate")) as wire:
        assert (wire.head().status, wire.chunk()) == (200, b"begun")
        server.wait_for_log(r"Every WSGI thread has hung for 1s \(GET /hang\)")
        wait_until(lambda: first.pid not in [worker.pid for worker in server.workers()])
        assert server.request("/events")[0] == 200
        (folder / "gate").touch()
        assert wire.chunk() == b"done"
