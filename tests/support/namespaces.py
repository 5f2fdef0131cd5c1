"""Runs programs in namespaces of their own, so that nothing they mount or bind touches the machine."""

import os
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from tests.cluster.backends import require
from tests.support.server import ROOT

_NAMED = [Path(each) for each in (sys.base_prefix, sys.prefix, ROOT)]
# Python goes on using the path by which it was found, which may be a symlink inside a private home.
PYTHON_FOLDERS = sorted({*_NAMED, *(each.resolve() for each in _NAMED)})


def need_programs(*names):
    for name in names:
        require(name)


def need_namespaces(*flags):
    need_programs("unshare")
    if (tried := subprocess.run(["unshare", *flags, "true"], capture_output=True, text=True)).returncode:
        pytest.skip(f"this machine allows no namespaces: {tried.stderr.strip()}")


def command_for_any_user(folder):
    """A `supervisor` command that another user can go on running, even if Python is in a private home."""
    if os.geteuid() != 0:
        pytest.skip("only root can become another user")
    closed = {level for each in PYTHON_FOLDERS for level in each.parents if not level.stat().st_mode & 0o001}
    lines = ["set -e"]
    for number, level in enumerate(closed):
        need_namespaces("-m")
        (aside := folder / f"aside{number}").mkdir()
        lines.append(f"mount -t tmpfs -o mode=755 none {aside}")
        for each in (each for each in PYTHON_FOLDERS if each.is_relative_to(level)):
            target = aside / each.relative_to(level)
            lines += [f"mkdir -p {target}", f"mount --bind {each} {target}"]
        lines.append(f"mount --rbind {aside} {level}")
    lines.append(f'exec {sys.executable} -m supervisor "$@"')
    start = f'exec {"unshare -m" if closed else ""} sh -c {shlex.quote("; ".join(lines))} sh "$@"'
    (script := folder / "supervisor").write_text(f"#!/bin/sh\n{start}\n")
    script.chmod(0o755)
    folder.chmod(0o755)
    return str(script)
