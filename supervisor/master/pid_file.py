"""--pid-file. A lock on it, not the number in it, tells whether its server still runs."""

import errno
import fcntl
import os
import stat
from contextlib import suppress
from pathlib import Path

from supervisor.settings import StartupError


class PidFile:
    def __init__(self, path: Path) -> None:
        self._path = path
        try:
            while not self._lock():
                os.close(self._descriptor)
            os.ftruncate(self._descriptor, 0)
            os.write(self._descriptor, b"%d\n" % os.getpid())
        except BlockingIOError:
            raise StartupError(
                f"a running server holds the pid file {path}: stop it, or name another"
            ) from None
        except OSError as error:
            reason = "it is a symlink" if error.errno == errno.ELOOP else error.strerror or error
            raise StartupError(f"cannot write the pid file {path}: {reason}") from None

    def close(self) -> None:
        # After --user the file may be out of reach to remove, so it is emptied of our pid first.
        with suppress(OSError):
            os.ftruncate(self._descriptor, 0)
            if self._is_in_place():
                self._path.unlink()
        os.close(self._descriptor)

    def _lock(self) -> bool:
        """False if the last holder removed the file just as we opened it."""
        self._descriptor = os.open(self._path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o644)
        status = os.fstat(self._descriptor)
        if not stat.S_ISREG(status.st_mode) or status.st_nlink > 1:
            raise OSError("it is not a plain file with one name")
        fcntl.flock(self._descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        if (content := os.pread(self._descriptor, 64, 0).strip()) and not content.isdigit():
            raise OSError("it holds something other than a pid")
        return self._is_in_place()

    def _is_in_place(self) -> bool:
        with suppress(FileNotFoundError):
            return os.path.samestat(self._path.lstat(), os.fstat(self._descriptor))
        return False
