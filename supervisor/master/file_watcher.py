"""For --reload: tells the master when a source file, the config file or the env file changes."""

import importlib.util
import os
import threading
from collections.abc import Callable
from pathlib import Path

from supervisor.settings import StartupError
from supervisor.system.log import logger

_QUIET_MS = 50
_START_WAIT = 10.0


def check_available() -> None:
    if importlib.util.find_spec("watchfiles") is None:
        raise StartupError("--reload needs the watchfiles package: pip install watchfiles")


class FileWatcher:
    def __init__(self, directory: str, files: list[str], on_change: Callable[[str], object]) -> None:
        """`on_change` is called from another thread, with a changed file."""
        self._directory = directory
        # Only regular files are watched, since /dev/null changes with each write on the machine.
        self._files = [os.path.realpath(each) for each in files if os.path.isfile(each)]
        self._on_change = on_change
        self._stop = threading.Event()
        self._threads: list[threading.Thread] = []
        self._start([directory], has_sources=True)
        # A watch on a file would end when an editor saves by replacing it, so its folder is watched.
        if outside := {
            os.path.dirname(each) for each in self._files if not Path(each).is_relative_to(directory)
        }:
            self._start(list(outside), has_sources=False)

    def close(self) -> None:
        self._stop.set()
        for thread in self._threads:
            thread.join(1)

    def _start(self, folders: list[str], has_sources: bool) -> None:
        watching = threading.Event()
        arguments = (folders, has_sources, watching)
        thread = threading.Thread(target=self._run, args=arguments, name="file watcher", daemon=True)
        self._threads.append(thread)
        thread.start()
        watching.wait(_START_WAIT)  # Without this wait, a save just after the import could be missed.

    def _run(self, folders: list[str], has_sources: bool, watching: threading.Event) -> None:
        import watchfiles

        is_source = watchfiles.PythonFilter()

        def matters(change: watchfiles.Change, path: str) -> bool:
            return path in self._files or (
                has_sources and is_source(change, os.path.relpath(path, self._directory))
            )

        try:
            for changes in watchfiles.watch(
                *folders,
                recursive=has_sources,
                watch_filter=matters,
                step=_QUIET_MS,
                stop_event=self._stop,
                rust_timeout=_QUIET_MS,
                yield_on_timeout=True,
                ignore_permission_denied=True,
            ):
                watching.set()
                if changes:
                    self._on_change(min(path for _, path in changes))
        except OSError as error:
            logger.error("--reload cannot watch for changes: %s", error)
        finally:
            watching.set()
