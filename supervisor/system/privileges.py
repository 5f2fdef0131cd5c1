"""--user, --group and --umask."""

import grp
import os
import pwd
from collections.abc import MutableMapping
from contextlib import suppress
from typing import NamedTuple

from supervisor.settings import Settings, StartupError

_LARGEST_ID = 2**32 - 2  # The next one means "leave as it is".


class Identity(NamedTuple):
    uid: int
    gid: int
    account: pwd.struct_passwd | None


def look_up(settings: Settings) -> Identity | None:
    if settings.user is None and settings.group is None:
        return None
    uid, gid, account = os.geteuid(), None, None
    if settings.user is not None:
        with suppress(KeyError):
            account = pwd.getpwnam(settings.user)
        uid = account.pw_uid if account else _number("user", settings.user)
        with suppress(KeyError):
            account = account or pwd.getpwuid(uid)
            gid = account.pw_gid
    if settings.group is not None:
        try:
            gid = grp.getgrnam(settings.group).gr_gid
        except KeyError:
            gid = _number("group", settings.group)
    if gid is None:
        raise StartupError(f"user {uid} has no account, and so no group of its own: give --group too")
    return Identity(uid, gid, account)


def _number(kind: str, text: str) -> int:
    if not (text.isascii() and text.isdigit() and len(text) < 12 and int(text) <= _LARGEST_ID):
        raise StartupError(f"there is no {kind} {text!r}: create it, or correct --{kind}")
    return int(text)


def assume_identity(settings: Settings, environment: MutableMapping[str, str]) -> None:
    """Become the user for good, and name it in `environment`. This clears the death signal."""
    if settings.umask:
        os.umask(int(settings.umask, 8))
    if not (identity := look_up(settings)):
        return
    uid, gid, account = identity
    if os.geteuid() == 0 or (os.getuid(), os.geteuid(), os.getgid(), os.getegid()) != (uid, uid, gid, gid):
        try:
            os.setgroups([])
            os.setregid(gid, gid)
            os.setreuid(uid, uid)
        except OSError as error:
            raise StartupError(
                f"cannot become user {uid} and group {gid}: {error.strerror}; start as root, or leave out "
                "--user and --group"
            ) from None
    if settings.user is not None:
        # Libraries look in HOME for their files, and fail on a folder that they may not read.
        name, home = (account.pw_name, account.pw_dir) if account else (str(uid), "/")
        environment.update({"USER": name, "LOGNAME": name, "HOME": home})
