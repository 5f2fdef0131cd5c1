"""`cluster.local()`: the master's engine in a thread, behind the same kind of channel."""

from typing import Self

from supervisor.cluster.in_worker.current import install, is_attached
from supervisor.cluster.in_worker.threads import LinkThread
from supervisor.settings import parse_settings


class local:
    """Gives this process a fresh, private back end, as if it were the only worker. For an app's tests.

    Use it with `with` or `async with`. It serves every thread and event loop in the process.
    """

    def __init__(
        self, *, state_memory: int | str | None = None, rate_limit_memory: int | str | None = None
    ) -> None:
        self._settings = parse_settings(
            {"app": "local:app", "state_memory": state_memory, "rate_limit_memory": rate_limit_memory}
        )

    def drain(self) -> None:
        """Act as a worker that has been told to retire."""
        self._thread.link.draining.set()

    def __enter__(self) -> Self:
        if is_attached():
            raise RuntimeError("cluster.local() cannot be used in a worker or inside another cluster.local()")
        # Only the assembly knows which features share the engine. A worker never needs this import.
        from supervisor.assembly.local import own_engine

        self._thread = LinkThread("cluster.local", own_engine(self._settings))
        install(self._thread.link)
        return self

    def __exit__(self, *_: object) -> None:
        install(None)
        self._thread.close()

    async def __aenter__(self) -> Self:
        return self.__enter__()

    async def __aexit__(self, *_: object) -> None:
        self.__exit__()
