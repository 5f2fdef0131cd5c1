import json

import httpx
import pytest
from websockets.exceptions import ConnectionClosed, InvalidStatus
from websockets.sync.client import connect

from tests.real_apps.needs import need
from tests.support.clients import Traffic
from tests.support.server import wait_until

pytestmark = pytest.mark.outside


def test_sessions_and_groups_work_across_a_reload(serve_real, folder):
    need("channels")
    server = serve_real("channels_site:application", env={"DATABASE": str(folder / "site.db")})
    cookie = httpx.get(f"{server.url}/sign-in/ann", trust_env=False).cookies["sessionid"]

    def join(origin=server.url):
        headers = {"Cookie": f"sessionid={cookie}"}
        return connect(
            f"ws://{server.addresses[0]}/chat", origin=origin, additional_headers=headers, proxy=None
        )

    with pytest.raises(InvalidStatus, match="403"), join("http://elsewhere.test"):
        pass
    with join() as speaker, join() as listener, Traffic(server, clients=2) as traffic:
        speaker.send('"hello"')
        before = json.loads(listener.recv(20))
        traffic.wait_for_more(10)
        server.command("reload")
        with pytest.raises(ConnectionClosed, match="1012"):
            listener.recv(20)
        server.wait_settled(1)
        wait_until(lambda: len(traffic.pids) == 2)
    with join() as speaker:
        speaker.send('"hello"')
        after = json.loads(speaker.recv(20))
    assert before["text"] == after["text"] == "ann: hello"
    assert before["pid"] != after["pid"]
    assert server.output.count("left with 1012") == 2
    assert traffic.failures == []
