"""A real redis-server, and fixtures that run a test on both back ends."""

import asyncio
import os
import shutil
import socket
import subprocess

import pytest
import redis

from supervisor import cluster
from supervisor.cluster.in_worker.current import current_link
from supervisor.cluster.in_worker.loops import run_on
from supervisor.cluster.messages import RedisConfig
from supervisor.throttle.rate_limit.in_worker.middleware import share_rate_limits
from tests.support.server import wait_until

BOTH = ["master", pytest.param("redis", marks=pytest.mark.outside)]


def require(*names):
    """The path of the first of these programs that is installed."""
    paths = [path for name in names if (path := shutil.which(name))]
    if not paths:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{names[0]} is not installed")
    return paths[0]


class RedisServer:
    def __init__(self, folder):
        self.path = str(folder / "redis.sock")
        self.url = f"unix://{self.path}"
        self.client = redis.Redis(unix_socket_path=self.path)
        self._folder = folder
        self.start()

    def start(self):
        command = [require("redis-server", "valkey-server"), "--port", "0", "--unixsocket", self.path]
        self.process = subprocess.Popen(
            [*command, "--bind", "127.0.0.1", "--save", ""], cwd=self._folder, stdout=subprocess.DEVNULL
        )
        wait_until(self._accepts, what="redis-server")

    def listen_on_tcp(self):
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        self.client.config_set("port", port)
        return f"redis://127.0.0.1:{port}"

    def listen_with_tls(self, certificate, authority):
        """`certificate` is a file that also holds the key. Clients must show one from `authority`."""
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        files = ["tls-cert-file", certificate, "tls-key-file", certificate, "tls-ca-cert-file", authority]
        self.client.config_set("tls-port", port, *map(str, files))
        return port

    def kill(self):
        self.client.close()
        self.process.kill()
        self.process.wait()

    def _accepts(self):
        with socket.socket(socket.AF_UNIX) as probe:
            return probe.connect_ex(self.path) == 0


@pytest.fixture
def redis_server(folder):
    server = RedisServer(folder)
    yield server
    server.kill()


def move_to_redis(url, *, namespace="test", lease=10.0, rate_limit_memory=1024**2):
    """Inside cluster.local(), switch to Redis as a worker does."""
    link = current_link()
    run_on(link.loop, link.use_redis, RedisConfig(url, namespace, lease))
    wait_until(lambda: link.redis)
    share_rate_limits(link, rate_limit_memory)


@pytest.fixture(params=BOTH)
def backend(request):
    """Attaches this process. Each back end has 1 MiB for rate limits."""
    server = request.getfixturevalue("redis_server") if request.param == "redis" else None
    with cluster.local(rate_limit_memory="1M") as local:
        if server:
            move_to_redis(server.url)
        yield local


@pytest.fixture(params=BOTH)
def state_flags(request):
    """The flags that put a real server on each back end."""
    return ["--state", request.getfixturevalue("redis_server").url] if request.param == "redis" else []


async def eventually(condition):
    """Return the first true result of `await condition()`."""
    async with asyncio.timeout(20):
        while not (value := await condition()):
            await asyncio.sleep(0.005)
    return value
