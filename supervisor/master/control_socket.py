"""Opens the control socket, in a place where only its owner can reach or replace it."""

import os
import time
from contextlib import suppress

from supervisor.ipc.control_path import FOLDER_PREFIX, SOCKET_NAME, discover, homes, why_unsafe
from supervisor.master.listeners import SocketFile, explain, is_abandoned
from supervisor.settings import StartupError

_BACKLOG = 128
_SETTLING = 60.0


class ControlSocket:
    def __init__(self, path: str | None) -> None:
        self._folder: str | None = None
        self.file = self._open_at(path) if path else self._open_anywhere()
        """None if there is no place for it: the server runs on, and signals still work."""

    def close(self) -> None:
        if self.file:
            self.file.close()
        self._remove_folder()

    def _open_at(self, path: str) -> SocketFile:
        try:
            if reason := why_unsafe(path, os.geteuid()):
                raise OSError(
                    f"{reason}, so a false socket could be planted there; choose a folder that "
                    "belongs to the user who starts the server, even with --user"
                )
            return SocketFile(path, 0o600, _BACKLOG)
        except OSError as error:
            raise StartupError(f"cannot use {path} as the control socket: {explain(error)}") from None

    def _open_anywhere(self) -> SocketFile | None:
        _remove_abandoned()
        for home in homes():
            try:
                # A random name, so that another user cannot take it first.
                os.mkdir(folder := f"{home}/{FOLDER_PREFIX}{os.getpid()}-{os.urandom(4).hex()}", 0o700)
                self._folder = folder
                return self._open_at(os.path.join(self._folder, SOCKET_NAME))
            except OSError, StartupError:
                self._remove_folder()
        return None

    def _remove_folder(self) -> None:
        if self._folder:
            with suppress(OSError):
                os.rmdir(self._folder)
            self._folder = None


def _remove_abandoned() -> None:
    """Remove what killed masters left behind."""
    for path in discover():
        with suppress(OSError):
            # A young one may be between bind and listen. Its pid would tell nothing from another container.
            is_old = time.time() - path.lstat().st_mtime > _SETTLING
            if is_old and path.parent.name.startswith(FOLDER_PREFIX) and is_abandoned(str(path)):
                path.unlink()
                path.parent.rmdir()
