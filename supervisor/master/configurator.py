"""Reads the settings for each release, and keeps those that only a restart can change."""

from collections.abc import Mapping
from pathlib import Path

from msgspec.structs import replace

from supervisor.master import file_watcher
from supervisor.settings import OPTIONS, Settings
from supervisor.settings.sources import Configuration, Sources


class Configurator:
    def __init__(self, arguments: Mapping[str, object]) -> None:
        self._sources = Sources(arguments)
        self.folder: Path = self._sources.folder
        self.first = self._sources.read()
        if self.first.settings.reload:
            file_watcher.check_available()

    @property
    def files(self) -> list[str]:
        """Those that a reload reads again."""
        settings = self.first.settings
        named = [(self.folder, settings.config), (self.folder / settings.chdir, settings.env_file)]
        return [str(folder / name) for folder, name in named if name]

    def reread(self, running: Settings) -> tuple[Configuration, list[str], list[str]]:
        """With the keys of the changes that it has, and of those that need a restart. Raises StartupError."""
        fresh = self._sources.read()
        changed = [name for name in OPTIONS if getattr(fresh.settings, name) != getattr(running, name)]
        held = {name: getattr(running, name) for name in changed if OPTIONS[name].restart}
        return (
            fresh._replace(settings=replace(fresh.settings, **held)),
            [name.replace("_", "-") for name in changed if name not in held],
            [name.replace("_", "-") for name in held],
        )
