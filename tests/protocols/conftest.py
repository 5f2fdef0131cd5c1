import uuid

import pytest

from tests.protocols.probing import Probe


@pytest.fixture(scope="session")
def probe():
    with Probe() as server:
        yield server


@pytest.fixture
def key():
    """A name for a note or a gate that no other test uses."""
    return uuid.uuid4().hex
