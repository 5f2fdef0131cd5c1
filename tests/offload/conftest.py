import pytest


@pytest.fixture
def heavy(project, serve):
    """Serve the heavy app. Its notes go to `project`."""

    def start(*flags, env=None, **options):
        variables = {"NOTES": str(project.folder / "notes")} | (env or {})
        return serve("tests.offload.apps.heavy:app", "--preload", *flags, env=variables, **options)

    return start
