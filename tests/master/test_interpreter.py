"""A reload uses the release's own virtual environment, however that is linked."""

import os
import sysconfig
import venv

import pytest

from tests.support.server import ROOT

LINKS = {
    "inside the release": ({"current": "v{}"}, "v{}/.venv", "v1/.venv"),
    "a link in the release": ({"current": "v{}", "v{}/.venv": "../env{}"}, "env{}", "env1"),
    "a link in a fixed folder": ({"current": "v1", "v1/.venv": "../env{}"}, "env{}", "env1"),
    "a link elsewhere": ({"current": "v{}", "live": "env{}"}, "env{}", "live"),
}


def make_environment(path, version):
    venv.create(path, symlinks=True)
    packages = next(path.glob("lib/*/site-packages"))
    (packages / "borrowed.pth").write_text(f"{sysconfig.get_path('purelib')}\n{ROOT}\n")
    (packages / "dependency.py").write_text(f"import os; os.environ['DEPENDENCY'] = '{version}'")
    (command := path / "bin/supervisor").write_text(
        f"#!{path}/bin/python\nfrom supervisor.cli import main; main()"
    )
    command.chmod(0o755)


@pytest.mark.parametrize("layout", LINKS)
def test_a_reload_runs_on_the_new_dependencies(project, folder, layout):
    links, environment, started_from = LINKS[layout]

    def deploy(number):
        project.write(f"v{number}", on_import="import dependency", to=f"v{number}")
        make_environment(folder / environment.format(number), number)
        for name, target in links.items():
            (link := folder / name.format(number)).unlink(missing_ok=True)
            os.symlink(target.format(number), link)

    deploy(1)
    server = project.serve(cwd=folder / "current", command=folder / started_from / "bin/supervisor")
    assert server.json("/env?DEPENDENCY")["value"] == "1"
    deploy(2)
    server.command("reload")
    assert server.json("/env?DEPENDENCY")["value"] == "2"
