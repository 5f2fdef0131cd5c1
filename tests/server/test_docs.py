"""The examples in the docs run."""

import os
import re
import subprocess
import sys

import pytest

from supervisor.settings.sources import Sources
from tests.support.server import ROOT


def examples(page, language):
    return re.findall(rf"(?s)```{language}\n(.*?)```", (ROOT / "docs" / page).read_text())


APP, *PROGRAMS = examples("embedding.md", "python")


@pytest.mark.parametrize("code", PROGRAMS, ids=lambda code: code.partition("\n")[0].strip("# "))
def test_embedding(folder, code):
    (folder / "shop.py").write_text(APP)
    (path := folder / code.partition("\n")[0].strip("# ")).write_text(code)
    command = [sys.executable, *["-m", "pytest", "-q"] * path.name.startswith("test_"), path]
    # A free port for an example that names none, and no plugins, which are slow to load.
    variables = {"ASGI_SUPERVISOR_PORT": "0", "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    with subprocess.Popen(command, cwd=folder, env=os.environ | variables, stderr=subprocess.PIPE) as program:
        try:
            if "server.run(" in code:
                assert any(b"Serving" in line for line in program.stderr)
                program.terminate()
            errors = program.communicate(timeout=60)[1]
        finally:
            program.kill()
    assert program.returncode == 0, errors.decode()


@pytest.mark.parametrize("text", examples("configuration.md", "toml"), ids=["own file", "pyproject"])
def test_configuration(folder, text):
    (folder / "config.toml").write_text(text)
    assert Sources({"config": folder / "config.toml"}).read().settings.app == "shop:app"
