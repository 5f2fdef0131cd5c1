"""Finds the path by which each new release reaches its own virtual environment."""

import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path


def logical_python(folders: Sequence[Path]) -> Path:
    """This interpreter's path, through the symlinks that a deploy would move.

    `sys.executable` comes from the first line of the command, where the installer has resolved them all.
    `folders` are the release's, innermost first.
    """
    python = Path(sys.executable)
    programs = Path(os.path.realpath(python.parent))
    for route in _routes(folders):
        if programs.is_relative_to(target := os.path.realpath(route)):
            return route / programs.relative_to(target) / python.name
    return python


def _routes(folders: Sequence[Path]) -> Iterator[Path]:
    for folder in folders:
        levels = [folder, *folder.parents]
        links = [level for level in levels if level.is_symlink()]
        # The environment may be a link itself, anywhere from the app's folder up to the release's.
        for level in levels[: levels.index(links[-1]) + 1] if links else [folder]:
            yield from _links_to_environment(level)
        yield from links
    # Otherwise the command may have been found through a link elsewhere.
    command = Path(sys.argv[0]).parent
    if command.is_absolute() and os.path.realpath(command) == os.path.realpath(Path(sys.executable).parent):
        yield command


def _links_to_environment(folder: Path) -> list[Path]:
    with suppress(OSError), os.scandir(folder) as entries:
        links = [Path(each) for each in entries if each.is_symlink()]
        matching = [each for each in links if os.path.realpath(each) == os.path.realpath(sys.prefix)]
        # Of .venv and .venv-previous, the first is the one that a deploy moves.
        return sorted(matching, key=lambda each: len(each.name))
    return []
