"""A folder with an app whose code a test can change."""

import textwrap

from tests.support.server import ROOT, wait_until


class Project:
    def __init__(self, folder, serve):
        self.folder = folder
        self._serve = serve
        self._notes = folder / "notes"
        self._notes.touch()
        self.write("v1")

    def write(self, version, *, on_import="", startup="pass", shutdown="pass", ready="200", to="."):
        """Each argument is a piece of code for that moment of the app's life."""
        (self.folder / to).mkdir(exist_ok=True)
        draft = self.folder / to / "draft"
        draft.write_text(
            "import asyncio, os, time\n"
            "from supervisor import cluster\n"
            "from tests.support.sample import build, note, wait_for_file\n"
            f"{textwrap.dedent(on_import)}\n"
            f"async def startup():\n    {startup}\n"
            f"async def shutdown():\n    {shutdown}\n"
            f"app = build({version!r}, startup, shutdown, lambda: {ready})\n"
        )
        draft.rename(self.folder / to / "shop.py")

    def serve(self, *flags, cwd=None, env=None, **options):
        variables = {"PYTHONPATH": str(ROOT), "NOTES": str(self._notes)} | (env or {})
        return self._serve("shop:app", *flags, cwd=cwd or self.folder, env=variables, **options)

    def gate(self, name="gate"):
        """A path that the app can wait for, and the test opens with `touch`."""
        return self.folder / name

    def notes(self, event):
        """The pids that have noted an event, in order."""
        lines = [line.split() for line in self._notes.read_text().splitlines()]
        return [int(pid) for name, pid in lines if name == event]

    def wait_for(self, event, count=1):
        return wait_until(lambda: len(pids := self.notes(event)) >= count and pids, what=f"{count} x {event}")
