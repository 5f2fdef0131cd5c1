"""A server that runs the probe app, and ways to ask it what it saw."""

import contextlib
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.server import Server, wait_until


class Probe(Server):
    def __init__(self, *flags, **options):
        super().__init__("tests.protocols.apps.extensions:app", *flags, **options)

    def note(self, key):
        return self.json(f"/note?{key}")

    def wait_for_note(self, key, value):
        wait_until(lambda: self.note(key) == value, what=f"the app to note {value!r}")

    def open_gate(self, key):
        self.request(f"/open_gate?{key}")

    def settled_log(self):
        """The log, once all that the worker has written so far has reached it."""
        self.request(f"/mark?{(mark := uuid.uuid4().hex)}")
        self.wait_for_log(f"mark {mark}\n")
        return self.log

    @contextlib.contextmanager
    def logging_nothing(self):
        start = len(self.settled_log())
        yield
        assert self.settled_log()[start:].splitlines()[:-1] == []


class SideBySide:
    """Decorates tests that mostly wait, so that they all wait at once. Each gets the `server` fixture."""

    def __init__(self):
        self._checks = {}
        self._outcomes = {}

    def __call__(self, check):
        self._checks[check.__name__] = check

        def test(server, request):
            if check.__name__ not in self._outcomes:
                chosen = {item.name for item in request.session.items} & self._checks.keys()
                with ThreadPoolExecutor(len(chosen)) as pool:
                    self._outcomes = {name: pool.submit(self._checks[name], server) for name in chosen}
            self._outcomes[check.__name__].result()

        return pytest.mark.timeout(120)(test)
