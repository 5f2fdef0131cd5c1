import asyncio
import importlib.util

import pytest

from supervisor.cluster.in_master.engine import Engine
from supervisor.cluster.redis_config import check_settings
from supervisor.settings import Settings, StartupError


@pytest.mark.parametrize(
    "url",
    [
        "localhost:6379",
        "http://:hunter2@host",
        "redis://",
        "redis://:hunter2/x@host",
        "redis://:hunter2@host:port",
        "redis://host/zero",
        "redis://[::1",
        "redis://host?retry_on_timeout=1&password=hunter2",
        "unix://relative",
    ],
)
def test_a_bad_url_is_refused_without_showing_it(url):
    with pytest.raises(StartupError, match="invalid value for --state") as caught:
        check_settings(Settings(app="a:b", state=url))
    assert "hunter2" not in str(caught.value)


def test_a_missing_extra_names_the_install_command(monkeypatch):
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    with pytest.raises(StartupError, match=r"pip install 'redis\[hiredis\]'"):
        check_settings(Settings(app="a:b", state="redis://127.0.0.1"))


async def test_status_shows_no_password():
    settings = Settings(app="a:b", state="rediss://user:hunter2@127.0.0.1:6380/2?password=hunter2")
    check_settings(settings)
    Engine(asyncio.get_running_loop(), settings, []).add_status(status := {})
    assert status["shared_state"]["backend"] == "rediss://127.0.0.1:6380/2"
