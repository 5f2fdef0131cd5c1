import shutil
import tempfile
from pathlib import Path

import pytest
from hypothesis import settings

from tests.support.denial import IS_DENIED, deny_linux_calls
from tests.support.project import Project
from tests.support.server import Server

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_configure(config):
    if IS_DENIED and not hasattr(config, "workerinput"):  # The processes of xdist inherit the filter.
        deny_linux_calls()


@pytest.fixture
def folder():
    """A private folder with a path short enough for Unix sockets."""
    path = Path(tempfile.mkdtemp(prefix="sv"))
    yield path.resolve()
    shutil.rmtree(path)


@pytest.fixture
def serve():
    """Start servers, as Server does, that end with the test."""
    servers = []

    def start(*arguments, wait=True, **options):
        servers.append(server := Server(*arguments, **options))
        if wait:
            server.wait_ready()
        return server

    yield start
    for server in servers:
        print(server.log)
        server.close()


@pytest.fixture
def project(folder, serve):
    return Project(folder, serve)
