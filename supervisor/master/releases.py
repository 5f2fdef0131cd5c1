"""Pins a release to its settings, its variables, and the folders that its symlinks name as it begins."""

import os
import socket
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

from supervisor.ipc.messages import TEMPLATE_CHANNEL, Load
from supervisor.master import systemd
from supervisor.master.interpreter import logical_python
from supervisor.settings import StartupError
from supervisor.settings.sources import Configuration
from supervisor.system.signals import CHILD_SIGNALS
from supervisor.system.spawning import python_command, spawn
from supervisor.system.terminal import is_background_job


class Pinned(NamedTuple):
    python: str
    load: Load
    variables: dict[str, str]


class Releases:
    def __init__(
        self,
        folder: Path,
        configuration: Configuration,
        host_path: list[bytes],
        fork_template: Callable[[int, dict[str, str]], int] | None = None,
    ) -> None:
        """`folder` is the one in which the server started, with its symlinks unresolved. `host_path`
        is where a host program imports from. `fork_template` takes the place of a new interpreter when the
        app is an object."""
        self._host_path = host_path
        self._fork_template = fork_template
        self._started_ahead: tuple[int, socket.socket] | None = None
        self._folder = folder
        self._pinned: dict[int, Pinned] = {}
        # This is found now, since by the next release the symlink that leads to this interpreter has moved.
        self._python = logical_python(self._folders(configuration)[::-1])
        self.stage(configuration)

    @property
    def working_directory(self) -> str:
        return os.path.realpath(self._folders(self._staged)[0])

    @property
    def app_directory(self) -> str:
        return os.path.realpath(self._folders(self._staged)[1])

    def stage(self, configuration: Configuration) -> None:
        """Use this for the releases that begin from now on. Raises StartupError."""
        for flag, folder in zip(("--chdir", "--app-dir"), self._folders(configuration), strict=True):
            if not os.path.isdir(folder):
                raise StartupError(f"{flag} {folder} is not a folder")
        self._staged = configuration

    def pin(self, release: int) -> Pinned:
        if release not in self._pinned:
            settings, _, variables = self._staged
            folders = os.fsencode(self.working_directory), os.fsencode(self.app_directory)
            load = Load(settings, release, time.time(), *folders, self._host_path)
            # The last link stays: it is what makes a virtual environment's interpreter find its packages.
            python = os.path.join(os.path.realpath(self._python.parent), self._python.name)
            self._pinned[release] = Pinned(python, load, variables)
        return self._pinned[release]

    def start_first_template(self) -> None:
        """Ahead of the `start_template` that will ask for it."""
        with suppress(OSError):  # That call will meet the error again, and report it.
            self._started_ahead = self.start_template(1)

    def start_template(self, release: int) -> tuple[int, socket.socket]:
        """Its pid and its channel. A new interpreter, not a fork: the master may run an older version."""
        if started := self._started_ahead:
            self._started_ahead = None
            return started
        if fork := self._fork_template:
            return _with_channel(lambda channel: fork(channel, self._environment(release)))
        return self.spawn(release, "supervisor.worker")

    def spawn(self, release: int, module: str) -> tuple[int, socket.socket]:
        return _with_channel(partial(self._spawn, release, module))

    def _spawn(self, release: int, module: str, channel: int) -> int:
        command = python_command(module, self.pin(release).python)
        with open(os.devnull, "rb") as nothing:
            # A child is outside job control, so by reading the terminal it would take the shell's keys.
            keyboard = {0: nothing.fileno()} if os.isatty(0) and is_background_job() else {}
            return spawn(
                command, self._environment(release), {TEMPLATE_CHANNEL: channel} | keyboard, CHILD_SIGNALS
            )

    def forget(self, release: int) -> None:
        self._pinned.pop(release, None)

    def _environment(self, release: int) -> dict[str, str]:
        # The app gets the env file's own bytes, even under a locale that could not encode its text.
        added = self.pin(release).variables.items()
        inherited = {name: value for name, value in os.environ.items() if name not in systemd.VARIABLES}
        return {os.fsdecode(name.encode()): os.fsdecode(value.encode()) for name, value in added} | inherited

    def _folders(self, configuration: Configuration) -> tuple[Path, Path]:
        working = self._folder / configuration.settings.chdir
        return working, working / configuration.settings.app_dir


def _with_channel(start: Callable[[int], int]) -> tuple[int, socket.socket]:
    ours, theirs = socket.socketpair()
    with ours, theirs:
        return start(theirs.fileno()), socket.socket(fileno=ours.detach())
