"""sse-starlette ends every stream when it sees uvicorn's `should_exit`. We do not pose as uvicorn, since a
finite stream would be cut on each reload and still look complete."""

from contextlib import contextmanager

import httpx
import pytest

from tests.real_apps.needs import need
from tests.support.server import wait_until

pytestmark = pytest.mark.outside


@contextmanager
def listen(server, gate):
    connect_sse = need("httpx_sse").connect_sse
    with (
        httpx.Client(trust_env=False, timeout=20) as client,
        connect_sse(client, "GET", server.url, params={"gate": str(gate)}) as source,
    ):
        yield (event.data for event in source.iter_sse())


def test_a_stream_runs_to_its_end_across_a_reload(serve_real, folder):
    need("sse_starlette")
    server = serve_real("sse_site:app")
    with listen(server, folder / "gate") as events:
        before = next(events)
        server.command("reload")
        with listen(server, folder / "never") as abandoned:
            assert next(abandoned) != before
        wait_until(lambda: "stream closed" in server.output)
        (folder / "gate").touch()
        assert list(events) == ["done"]
    server.wait_settled(1)


def test_an_endless_stream_is_cut_visibly_when_its_time_is_up(serve_real, folder):
    need("sse_starlette")
    server = serve_real("sse_site:app", "--retire-timeout", "200ms")
    with listen(server, folder / "never") as events:
        next(events)
        server.command("reload")
        with pytest.raises(httpx.TransportError):
            next(events)
    server.wait_settled(1)
    assert "stream closed" in server.output


def test_the_recipe_in_the_docs_ends_streams_when_draining_begins(serve_real, folder):
    need("sse_starlette")
    server = serve_real("sse_site:prompt_app")
    with listen(server, folder / "never") as events:
        next(events)
        server.command("reload")
        assert list(events) == []
    server.wait_settled(1)
