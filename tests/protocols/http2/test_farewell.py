import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import httpx

from tests.protocols.http2.client import LARGEST, PING, Client, fields, frame
from tests.protocols.probing import Probe
from tests.protocols.tls.certificates import TlsProbe, client_context


def answer_ping(client):
    client.until(lambda: client.pings)
    client.send(frame(PING, 1, 0, client.pings.pop()))


def test_p1_a_request_that_crosses_the_first_goaway_is_served():
    with Probe("--http2") as server, Client(server) as client:
        old = client.get("/who").json()["pid"]
        server.command("reload")
        answer_ping(client)
        client.until(lambda: client.goaways)
        crossing = client.open(fields("/sleep?0.1"))
        answer_ping(client)
        assert client.answer(crossing).body == b"ok"
        assert client.goaways == [(LARGEST, 0), (crossing, 0)] and client.read() == b""
        client.close()
        assert server.wait_settled(1)[0].pid != old


def test_a_stop_lets_open_streams_finish(key):
    with Probe("--http2") as server, Client(server) as busy, Client(server) as resting:
        gated = busy.open(fields(f"/gated?{key}"))
        busy.sync()
        resting.get("/")
        server.signal(signal.SIGTERM)
        resting.until(lambda: resting.goaways)
        resting.get(f"/open_gate?{key}")
        assert busy.answer(gated).body == key.encode()
        for client in busy, resting:
            client.until(lambda client=client: len(client.goaways) == 2)
            client.close()
        assert server.wait() == 0


def test_p1_reloads_fail_no_request_of_httpx(folder):
    done = threading.Event()

    def post(client):
        seen = client.post(f"https://127.0.0.1:{server.port}/who", content=b"x").json()
        assert (seen["http_version"], seen["scheme"]) == ("2", "https")
        return seen["pid"]

    def keep_posting():
        with httpx.Client(http2=True, verify=client_context(), trust_env=False) as client:
            return {post(client) for _ in iter(lambda: done.wait(0.002), True)}

    with (
        TlsProbe(folder, "--http2") as server,
        ThreadPoolExecutor(3) as pool,
        httpx.Client(http2=True, verify=client_context(), trust_env=False) as resting,
    ):
        first = post(resting)
        clients = [pool.submit(keep_posting) for _ in range(3)]
        try:
            for _ in range(2):
                server.command("reload")
            assert post(resting) and post(resting) != first
            server.wait_settled(1)
        finally:
            done.set()
        assert all(len(client.result()) > 1 for client in clients)
