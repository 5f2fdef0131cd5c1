"""Where control sockets live, and how to be sure that nobody else put one there."""

import grp
import os
import pwd
import stat
from contextlib import suppress
from pathlib import Path

FOLDER_PREFIX = "asgi-supervisor-"
SOCKET_NAME = "control.sock"
SERVICES = Path("/run")
"""Where systemd makes the folders of the shipped units."""


def homes() -> list[Path]:
    """The folders in which an instance makes a private one for its socket, best first."""
    named = (os.environ.get("XDG_RUNTIME_DIR"), f"/run/user/{os.geteuid()}", "/tmp", os.environ.get("TMPDIR"))
    return [
        Path(folder) for folder in dict.fromkeys((*named, "/dev/shm")) if folder and os.path.isabs(folder)
    ]


def why_unsafe(path: str, owner: int) -> str | None:
    """Why someone other than `owner` or root could put a socket at `path`. Raises OSError."""
    folder = Path(os.path.realpath(os.path.dirname(os.path.abspath(path))))
    for level in (folder, *folder.parents):
        status = level.stat()
        if status.st_uid not in (0, owner):
            return f"{level} belongs to another user"
        is_shared = status.st_mode & stat.S_IWOTH or (
            status.st_mode & stat.S_IWGRP and not _is_private_group(status.st_gid, owner)
        )
        # The sticky bit protects what exists already, such as our folder in /tmp, but no new name.
        if is_shared and (level == folder or not status.st_mode & stat.S_ISVTX):
            return f"other users can write to {level}"
    return None


def _is_private_group(gid: int, owner: int) -> bool:
    with suppress(KeyError):
        group = grp.getgrgid(gid)
        return gid == 0 or (group.gr_name == pwd.getpwuid(owner).pw_name and not group.gr_mem)
    return False


def folders_in(home: Path) -> list[Path]:
    with suppress(OSError):
        return [home / name for name in sorted(os.listdir(home)) if name.startswith(FOLDER_PREFIX[:-1])]
    return []


def discover() -> list[Path]:
    """This user's control sockets in the default places, whether or not anything listens."""
    found = []
    for home in (*homes(), SERVICES):
        for folder in folders_in(home):
            with suppress(OSError):
                owner = (path := folder / SOCKET_NAME).lstat().st_uid
                # Root also gets those of services, since only root can have made a folder there.
                is_ours = owner == os.geteuid() or (os.geteuid() == 0 and home == SERVICES)
                if is_ours and folder.lstat().st_uid == owner and not why_unsafe(str(path), owner):
                    found.append(path.resolve())
    return list(dict.fromkeys(found))
