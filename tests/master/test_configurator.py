"""What a reload reads again."""

import re
import shutil
import signal
from pathlib import Path

from tests.support.server import wait_until


def test_a_reload_applies_the_file_and_names_what_needs_a_restart(project, folder):
    (config := folder / "asgi-supervisor.toml").write_text('workers = 1\nenv-file = ".env"')
    (folder / ".env").write_text("COLOUR=red")
    server = project.serve(workers=None)
    assert server.json("/env?COLOUR")["value"] == "red"

    config.write_text('workers = 2\nenv-file = ".env"\nbacklog = 9\nmax-url-size = 64')
    (folder / ".env").write_text("SHAPE=round")
    said = server.command("reload").stdout
    assert "Changed settings: workers, max-url-size" in said
    assert "These changes need a restart: backlog" in said
    server.wait_settled(2)
    assert [server.json(f"/env?{name}")["value"] for name in ("COLOUR", "SHAPE")] == [None, "round"]
    assert server.request("/" + "x" * 100)[0] == 414

    server.command("scale", 1)
    server.command("reload")
    assert server.status().wanted_workers == 1, "an unchanged count must not undo a scale"


def test_a_bad_file_or_a_bad_release_changes_nothing(project, folder):
    (config := folder / "asgi-supervisor.toml").write_text("workers = 1")
    server = project.serve(workers=None)
    pid = server.json()["pid"]

    config.write_text("wokers = 2")
    result = server.command("reload", check=False)
    assert result.returncode == 1
    assert "Release 1 keeps serving" in result.stderr and "did you mean 'workers'" in result.stderr
    config.write_text('chdir = "absent"')
    server.signal(signal.SIGHUP)
    wait_until(lambda: "absent is not a folder" in server.status().last_reload_error)

    config.write_text("workers = 2")
    project.write("v2", on_import="raise ValueError")
    assert server.command("reload", check=False).returncode == 1
    assert (server.json()["pid"], server.status().wanted_workers) == (pid, 1)


def test_chdir_follows_a_symlink_and_takes_app_dir_and_env_file_along(project, folder):
    for version in ("v1", "v2"):
        (folder / version).mkdir()
        project.write(version, to=f"{version}/src", on_import="os.environ['CWD'] = os.getcwd()")
        (folder / version / ".env").write_text(f"NAME={version}")
    (current := folder / "current").symlink_to("v1")
    server = project.serve("--chdir", "current", "--app-dir", "src", "--env-file", ".env")
    assert server.json("/env?CWD")["value"] == str(folder / "v1")
    current.unlink()
    current.symlink_to("v2")
    server.command("reload")
    shutil.rmtree(folder / "v1")
    answer = server.json("/env?NAME")
    assert (answer["version"], answer["value"]) == ("v2", "v2")


def test_watching_survives_a_syntax_error_and_sees_the_env_file(project, folder):
    (folder / ".env").write_text("NAME=first")
    server = project.serve("--reload", "--env-file", ".env")
    project.write("v2", on_import="def (")
    server.wait_for_log("SyntaxError")
    assert server.json()["version"] == "v1"
    project.write("v3")
    wait_until(lambda: server.json()["version"] == "v3")
    (folder / ".env").write_text("NAME=second")
    wait_until(lambda: server.json("/env?NAME")["value"] == "second")


def test_watching_follows_a_file_outside_the_app_that_saves_replace(project, folder):
    project.write("v1", to="src")
    (folder / ".env").touch()
    server = project.serve("--reload", "--app-dir", "src", "--env-file", ".env", "--config", "/dev/null")
    for name in ("first", "second"):
        Path("/dev/null").write_text("noise")
        project.write("beside the env file")
        (folder / "draft").write_text(f"NAME={name}")
        (folder / "draft").rename(folder / ".env")
        wait_until(lambda name=name: server.json("/env?NAME")["value"] == name)
    assert set(re.findall(r"(\S+) changed$", server.log, re.MULTILINE)) == {str(folder / ".env")}


def test_the_env_file_reaches_the_app_under_an_ascii_locale(project, folder):
    (folder / ".env").write_text("NAME=Zoë", encoding="utf-8")
    locale = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    value = project.serve("--env-file", ".env", env=locale).json("/env?NAME")["value"]
    assert value.encode(errors="surrogateescape") == "Zoë".encode()
