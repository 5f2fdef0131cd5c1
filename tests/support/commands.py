"""Runs the command to its end."""

import os
import subprocess

from tests.support.server import COMMAND, ROOT


def supervisor(*arguments, cwd=ROOT, env=None, command=COMMAND, **options):
    variables = os.environ | {"PYTHONPATH": str(ROOT), "PWD": str(cwd)} | (env or {})
    line = [command, *map(str, arguments)]
    return subprocess.run(line, cwd=cwd, env=variables, capture_output=True, text=True, timeout=60, **options)


def error_of(*arguments, **options):
    """The one line with which the command fails."""
    result = supervisor(*arguments, **options)
    assert result.returncode != 0 and result.stderr.count("\n") == 1, result.stdout + result.stderr
    return result.stderr
