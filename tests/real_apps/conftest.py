"""Apps and clients from tests/real_apps/requirements.txt. Each test imports its own client."""

import re
from pathlib import Path

import pytest


@pytest.fixture
def serve_real(serve):
    """Whatever the test did, the server then stops cleanly and has logged no complaint."""
    started = []

    def start(app, *flags, complaints="(?i)kill|traceback|error|exception", **options):
        server = serve(app, "--app-dir", Path(__file__).with_name("apps"), *flags, **options)
        started.append((server, complaints))
        return server

    yield start
    for server, complaints in started:
        assert server.stop() == 0
        assert not re.search(complaints, server.log), server.log
