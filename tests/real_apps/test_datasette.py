import socket
import sqlite3
from contextlib import closing

import httpx
import pytest

from tests.real_apps.needs import need

pytestmark = pytest.mark.outside

ROWS = 12_000


def test_an_export_and_a_pooled_client_outlast_a_reload(serve_real, folder):
    need("datasette")
    with closing(sqlite3.connect(folder / "shop.db")) as database, database:
        database.execute("create table orders (id integer primary key, note text)")
        database.executemany("insert into orders values (?, ?)", ((n, "x" * 1000) for n in range(ROWS)))
    server = serve_real(f"datasette_site:create_app('{folder}/shop.db')")
    # A small window keeps the export from fitting into the kernel's buffers.
    narrow = httpx.HTTPTransport(socket_options=[(socket.SOL_SOCKET, socket.SO_RCVBUF, 65536)])
    with httpx.Client(base_url=server.url, transport=narrow, timeout=20) as client:
        with client.stream("GET", "/shop/orders.csv?_stream=on&_size=max") as export:
            assert "orders" in client.get("/shop").text
            assert client.get("/-/static/app.css").headers["content-type"] == "text/css"
            server.command("reload")
            assert len(server.status().workers) == 2
            assert client.get("/shop/orders/7.json?_shape=array").json()[0]["id"] == 7
            assert [line.partition(",")[0] for line in export.iter_lines()] == ["id", *map(str, range(ROWS))]
        server.wait_settled(1)
        assert client.head("/shop/orders").status_code == 200
