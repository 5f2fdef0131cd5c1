import json
import os

import pytest
from starlette.testclient import TestClient
from websockets.exceptions import ConnectionClosed, InvalidStatus
from websockets.sync.client import connect

from sample_app.routes import create_app
from supervisor import cluster
from tests.support.server import is_running, wait_until

ELSEWHERE = "http://elsewhere.example"


@pytest.fixture
def client(monkeypatch):
    monkeypatch.delenv("SAMPLE_APP_FAULTS", raising=False)
    with cluster.local():
        yield TestClient(create_app())


def test_the_counter_counts_only_its_own_sites_posts(client):
    assert client.post("/counter").json()["count"] == 1
    assert client.post("/counter", headers={"origin": "http://testserver"}).json()["count"] == 2
    for origin in [ELSEWHERE, "null", "http://testserver:81"]:
        assert client.post("/counter", headers={"origin": origin}).status_code == 403
    assert client.get("/counter").json()["count"] == 2


def test_the_export(client):
    lines = client.get("/export.csv?rows=2500").text.splitlines()
    assert (len(lines), lines[0], lines[-1]) == (2501, "number,square", f"2499,{2499**2}")
    for rows in ["-1", "x", "²", "9" * 5000, "10000001"]:
        assert client.get("/export.csv", params={"rows": rows}).status_code == 400


def test_faults_do_not_exist_by_default(client):
    assert {client.post(f"/faults/{name}").status_code for name in ["crash", "block", "overload/on"]} == {404}


def test_a_report_names_its_process(client):
    report = client.get("/reports/7").json()
    assert (report["id"], report["slot"], report["pid"]) == ("7", 0, os.getpid())


def test_the_overload_switch_spares_those_who_have_seen_the_page(client, monkeypatch):
    monkeypatch.setenv("SAMPLE_APP_FAULTS", "1")
    visitor, newcomer = TestClient(create_app()), TestClient(create_app())
    visitor.get("/")
    assert visitor.post("/faults/overload/maybe").status_code == 400
    assert visitor.post("/faults/overload/on").json() == {"overload": "on"}
    assert (visitor.get("/counter").status_code, newcomer.get("/").status_code) == (200, 503)


def test_a_crash_takes_a_same_origin_post_and_spares_the_counter(serve):
    server = serve("sample_app:app", env={"SAMPLE_APP_FAULTS": "1"})
    pid = server.json("/counter", "POST")["pid"]
    for path in ["/faults/crash", "/faults/block", "/faults/overload/on"]:
        assert server.request(path)[0] == 405
        assert server.request(path, "POST", headers={"Origin": ELSEWHERE})[0] == 403
    assert server.json("/faults/crash", "POST")["pid"] == pid
    wait_until(lambda: not is_running(pid))
    assert server.json("/counter")["count"] == 1


def test_the_chat_refuses_other_sites_and_other_messages(serve):
    server = serve("sample_app:app")
    url = f"ws://{server.addresses[0]}/live"
    with pytest.raises(InvalidStatus, match="403"), connect(url, origin=ELSEWHERE):
        pass
    for message in ["x" * 501, b"binary"]:
        with connect(url) as socket:
            assert "joined" in json.loads(socket.recv(20))
            socket.send(message)
            with pytest.raises(ConnectionClosed, match="1008"):
                socket.recv(20)
    assert "Traceback" not in server.log
